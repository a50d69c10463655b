// Shows the view that the address names.

import { callsView } from "./calls.js";
import { CodeView } from "./code.js";
import { element, preference, required } from "./dom.js";
import { flameView } from "./flame.js";
import { absentCode } from "./heading.js";
import {
  addressOf,
  amend,
  currentAddress,
  indexParameter,
  link,
  parseAddress,
  settleAddress,
  visit,
} from "./links.js";
import { overview } from "./overview.js";
import { hasBlock, profile, unpack } from "./profile.js";
import { tableView } from "./tables.js";
import { timelineView } from "./timeline.js";

/** @import { View } from "./types.js" */

const VIEWS = [
  ["overview", "Overview"],
  ["functions", "Functions"],
  ["loops", "Loops"],
  ["lines", "Lines"],
  ["sites", "Launch sites"],
  ["operators", "Operators"],
  ["flame", "Flame graph"],
  ["code", "Code"],
  ["calls", "Callers"],
  ["timeline", "Timeline"],
  ["waits", "System and waiting"],
];
const OF_ONE_FUNCTION = ["code", "calls"];

const stage = required("main");
const darkness = matchMedia("(prefers-color-scheme: dark)");
/** @type {{ view: View, key: string } | null} The key is a view's name and its device. */
let shown = null;
let deviceIndex = 0;
/** @type {Map<string, { address: string, top: number }>} How each view was left, by its key. */
const departures = new Map();
/** @type {number[]} For each device, the function that was last looked at. */
const subjects = profile.devices.map(
  ({ spots, hottest }) => (spots[0]?.target ?? hottest[0]?.target)?.function ?? 0,
);
let wantsSearch = false;

/**
 * The id of the block of data without which a view has nothing to show.
 * @param {string} view
 */
function blockOf(view, device = deviceIndex) {
  if (view === "overview") return "profile";
  if (view === "timeline" || view === "calls") return view;
  return (view === "code" ? "functions" : view) + device;
}

/**
 * Leads to a view as it was left. Those of one function go on with the last function.
 * @param {string} view
 * @param {number} device
 */
function tabAddress(view, device) {
  if (!hasBlock(blockOf(view, device))) view = "overview";
  const isOfOne = OF_ONE_FUNCTION.includes(view);
  const subject = isOfOne ? String(subjects[device]) : null;
  const left = view + device === shown?.key ? null : departures.get(view + device)?.address;
  if (left && parseAddress(left).parameters.get("function") === subject) return left;
  const isNamed = device > 0 || (isOfOne && profile.devices.length > 1);
  const first = profile.devices[device].spots[0]?.target;
  const place = view === "code" && String(first?.function) === subject ? first : null;
  return addressOf(view, { function: subject, ...place, device: isNamed ? device : null });
}

/** @param {string} current */
function drawTabs(current) {
  const tab = (/** @type {string} */ address, /** @type {string} */ title, active = false) =>
    Object.assign(link(address, "", title), { ariaCurrent: active ? "page" : null });
  const available = VIEWS.filter(([view]) => hasBlock(blockOf(view)));
  const tabs = available.map(([view, title]) =>
    tab(tabAddress(view, deviceIndex), title, view === current),
  );
  const devices = profile.devices.map((part, device) =>
    tab(tabAddress(current, device), part.device.toUpperCase(), device === deviceIndex),
  );
  required("nav").replaceChildren(...tabs);
  required(".devices").replaceChildren(...(devices.length > 1 ? devices : []));
  required("nav [aria-current]").scrollIntoView({ block: "nearest", inline: "center" });
}

/**
 * @param {string} view
 * @returns {Promise<View>}
 */
async function buildForFunction(view) {
  const calls = view === "calls" && (await unpack("calls"));
  const count = profile.functions.length + (calls ? calls.others.length : 0);
  const isNamed = currentAddress().parameters.has("function");
  const index = isNamed ? indexParameter("function", count) : subjects[deviceIndex];
  if (index === null) {
    const text = "This page has no such function. The address may be one of another page.";
    return { node: element("p", "absent", text) };
  }
  amend({ function: index, device: profile.devices.length > 1 ? deviceIndex : null });
  if (profile.functions[index]) subjects[deviceIndex] = index;
  if (calls) return callsView(calls, index);
  if (shown?.view instanceof CodeView && shown.view.index === index) return shown.view;
  const listing = await unpack(`listing${index}`);
  return listing ? new CodeView(index, listing) : absentCode(index);
}

/**
 * @param {string} view
 * @returns {Promise<View>}
 */
async function build(view) {
  if (view === "overview") return overview(profile.devices[deviceIndex]);
  if (OF_ONE_FUNCTION.includes(view)) return buildForFunction(view);
  const data = await unpack(blockOf(view));
  if (view === "flame" || view === "waits") return flameView(data);
  return view === "timeline" ? timelineView(data) : tableView(view, data);
}

/** @param {string} from The address that was left. */
async function route(from) {
  if (shown && from.includes("#")) {
    departures.set(shown.key, { address: from.slice(from.indexOf("#")), top: stage.scrollTop });
  }
  const asked = currentAddress().view || (profile.devices.length > 0 ? "overview" : "timeline");
  // A link to a function leaves the tabs as they are, whichever device the function ran on.
  const usual = OF_ONE_FUNCTION.includes(asked) ? deviceIndex : 0;
  deviceIndex = indexParameter("device", profile.devices.length) ?? usual;
  const name = VIEWS.some(([it]) => it === asked && hasBlock(blockOf(it))) ? asked : "overview";
  if (currentAddress().view !== name) {
    history.replaceState(null, "", addressOf(name, { device: deviceIndex || null }));
  }
  const address = location.hash;
  // Unpack first: a view that is built while the address moves on would amend the wrong one.
  await unpack(
    name === "code"
      ? `listing${indexParameter("function", Infinity) ?? subjects[deviceIndex]}`
      : blockOf(name),
  );
  if (location.hash !== address) return;
  const view = await build(name);
  shown = { view, key: name + deviceIndex };
  if (!view.node.isConnected) stage.replaceChildren(view.node);
  stage.scrollTop = departures.get(shown.key)?.top ?? 0;
  drawTabs(name);
  view.arrive?.();
  if (wantsSearch) stage.querySelector("input")?.focus();
  wantsSearch = false;
  stage.dataset.shown = name;
}

let routed = Promise.resolve();
/**
 * Views take time to unpack, so they take turns, or an earlier one might be shown last.
 * @param {string} from
 */
function routeInTurn(from) {
  const next = () => route(from);
  routed = routed.then(next, next);
}

/** @param {string | null} theme Any but light and dark follows the system's. */
function setTheme(theme) {
  document.documentElement.style.colorScheme = theme === "light" || theme === "dark" ? theme : "";
  shown?.view.repaint?.();
}

function switchTheme() {
  const preferred = darkness.matches ? "dark" : "light";
  const next =
    (document.documentElement.style.colorScheme || preferred) === "dark" ? "light" : "dark";
  setTheme(preference("theme", next === preferred ? "system" : next));
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
  const typing = event.target instanceof HTMLInputElement;
  if (typing && event.key === "Escape") return event.target.blur();
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    stage.querySelector("input")?.focus();
    wantsSearch = !stage.querySelector("input") && profile.devices.length > 0;
    if (wantsSearch) visit(tabAddress("functions", deviceIndex));
  } else if (/^[1-9]$/.test(event.key)) {
    const tabs = [...required("header").querySelectorAll("a")].slice(1);
    tabs[Number(event.key) - 1]?.click();
  }
}

document.title = `${profile.command} · cyclemap`;
Object.assign(required("#command"), { textContent: profile.command, title: profile.command });
setTheme(preference("theme"));
required("#theme").addEventListener("click", switchTheme);
darkness.addEventListener("change", () => shown?.view.repaint?.());
addEventListener("keydown", shortcut);
addEventListener("click", settleAddress, { capture: true });
addEventListener("hashchange", (event) => routeInTurn(event.oldURL));
routeInTurn("");
