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
 * @param {string} label
 * @param {(words: string[]) => void} onInput Gets the words, in lower case.
 */
export function searchBox(label, onInput) {
  const box = element("input");
  box.type = "search";
  box.placeholder = `${label}   /`;
  box.ariaLabel = label;
  box.addEventListener("input", () => onInput(box.value.toLowerCase().match(/\S+/g) ?? []));
  return box;
}

/** @param {string} selector */
export function required(selector) {
  const node = document.querySelector(selector);
  if (!(node instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return node;
}

/**
 * Reads one of the page's blocks of data: JSON, compressed with gzip, in Base64.
 * @param {string} id
 * @returns {Promise<any>} Null if there is no such block.
 */
export async function unpack(id) {
  const packed = document.getElementById(id)?.textContent;
  if (!packed) return null;
  const binary = atob(packed);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(json).json();
}
