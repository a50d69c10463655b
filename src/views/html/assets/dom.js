// Builds elements. Text enters the page only as text nodes, so it can never become markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} classes
 * @param {Child[]} children
 */
export function element(tag, classes = "", ...children) {
  const node = document.createElement(tag);
  if (classes) node.className = classes;
  for (const child of children) if (child) node.append(child);
  return node;
}

/**
 * @template {HTMLElement} Node
 * @param {Node} node
 * @param {string} title
 */
export function titled(node, title) {
  node.title = title;
  return node;
}

/**
 * @param {string} label
 * @param {() => void} action
 */
export function button(label, action) {
  const node = element("button", "", label);
  node.type = "button";
  node.addEventListener("click", action);
  return node;
}

/**
 * How the reader likes pages to look. It is no part of an address, which others may be sent.
 * @param {string} name
 * @param {string} [choice] Is stored, if the browser allows that.
 */
export function preference(name, choice) {
  try {
    if (choice) localStorage.setItem(`cyclemap.${name}`, choice);
    return localStorage.getItem(`cyclemap.${name}`);
  } catch {
    return choice ?? null;
  }
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
export function clamp(value, least, most) {
  return Math.min(Math.max(value, least), most);
}

/** @param {string} selector */
export function required(selector) {
  const node = document.querySelector(selector);
  if (!(node instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return node;
}
