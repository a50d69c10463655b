// The address holds all of a view's state, as in `#code?function=3&file=sort.c&line=12`.

import { element } from "./dom.js";
import { hasBlock, profile } from "./profile.js";

/** @import { Target } from "./types.js" */
/** @import { Child } from "./dom.js" */

/** Browsers refuse an address that changes all the time, so after a burst, changes wait. */
const BURST = { changes: 30, ms: 10_000, waitMs: 250 };
/** @type {number[]} */
const changeTimes = [];
/** @type {{ from: string, to: string } | null} */
let pendingChange = null;

/**
 * @param {string} view
 * @param {object} parameters Those that are null or empty are left out.
 */
export function addressOf(view, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return given.length > 0 ? `#${view}?${new URLSearchParams(given)}` : `#${view}`;
}

/** @param {string} address */
export function parseAddress(address) {
  const [view, query] = address.slice(address.indexOf("#") + 1).split("?");
  return { view, parameters: new URLSearchParams(query) };
}

export function currentAddress() {
  return parseAddress(pendingChange?.from === location.hash ? pendingChange.to : location.hash);
}

/**
 * A parameter that is an index into a list, or null if it is none.
 * @param {string} name
 * @param {number} length
 */
export function indexParameter(name, length) {
  const text = currentAddress().parameters.get(name) ?? "";
  return /^\d+$/.test(text) && Number(text) < length ? Number(text) : null;
}

/** Brings the address up to date. */
export function settleAddress() {
  if (pendingChange?.from === location.hash) history.replaceState(null, "", pendingChange.to);
  pendingChange = null;
}

/**
 * Records in the address what the view already shows.
 * @param {object} changes
 * @param {boolean} isStep Whether Back undoes it.
 */
export function amend(changes, isStep = false) {
  const { view, parameters } = currentAddress();
  const to = addressOf(view, { ...Object.fromEntries(parameters), ...changes });
  if (isStep) {
    settleAddress();
    if (to !== location.hash) history.pushState(null, "", to);
    return;
  }
  const isWaiting = pendingChange !== null;
  pendingChange = { from: location.hash, to };
  if (isWaiting) return;
  changeTimes.unshift(performance.now());
  const [before] = changeTimes.splice(BURST.changes);
  if (changeTimes[0] - before < BURST.ms) setTimeout(settleAddress, BURST.waitMs);
  else settleAddress();
}

/** @param {string} address */
export function visit(address) {
  settleAddress();
  location.hash = address;
}

/**
 * @param {string} address
 * @param {string} classes
 * @param {Child[]} children
 */
export function link(address, classes, ...children) {
  const node = element("a", classes, ...children);
  node.href = address;
  return node;
}

/**
 * @param {Target | null} target
 * @param {string} classes
 * @param {Child[]} children
 */
export function codeLink(target, classes, ...children) {
  return target
    ? link(addressOf("code", target), classes, ...children)
    : element("span", classes, ...children);
}

/**
 * @param {number} node A function's number, or another node of the calls.
 * @param {Child[]} children
 */
export function callsLink(node, ...children) {
  return link(addressOf("calls", { function: node }), "", ...children);
}

/**
 * What goes beside a link to a function's code, if the page lacks that.
 * @param {number | undefined} index
 */
export function absence(index) {
  if (index === undefined || hasBlock(`listing${index}`)) return null;
  return element("span", "tag", profile.functions[index].known ? "code left out" : "no code");
}

/** @param {Target} target */
export function openCodeLink(target) {
  return codeLink(target, "", absence(target.function) ?? "Open its code");
}
