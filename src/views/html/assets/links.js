// Every view and every line has an address, such as `#code?function=3&file=sort.c&line=12`.

import { element } from "./dom.js";

/** @import { Target } from "./types.js" */
/** @import { Child } from "./dom.js" */

/**
 * @param {string} view
 * @param {object} parameters
 */
export function addressOf(view, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters)));
  return query ? `#${view}?${query}` : `#${view}`;
}

export function currentAddress() {
  const [view, query] = location.hash.slice(1).split("?");
  return { view, parameters: new URLSearchParams(query) };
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
    : element("div", classes, ...children);
}
