// The call tree, with callers above callees and width for time.

import { button, element, searchBox, titled } from "./dom.js";
import { duration, hueOf, percent } from "./figures.js";
import { codeLink } from "./links.js";

/** @import { Flame, Page } from "./types.js" */

/** Frames narrower than this share of the view are not drawn. */
const NARROWEST = 0.001;
const FRAME_HEIGHT = 20;

/**
 * @param {Page} page
 * @param {Flame} flame
 */
export function flameView(page, { names, nodes }) {
  /** @type {number[][]} */
  const children = nodes.map(() => []);
  nodes.forEach(([parent], node) => node > 0 && children[parent].push(node));
  const timeOf = (/** @type {number} */ node) => nodes[node][2];
  for (const siblings of children) siblings.sort((a, b) => timeOf(b) - timeOf(a));
  const [graph, status] = [element("div", "flame"), element("span", "status")];
  /** @type {Map<number, HTMLElement>} */
  const drawn = new Map();
  let [zoomed, matches] = [0, names.map(() => false)];

  const describe = (/** @type {number} */ node) =>
    `${percent(timeOf(node) / timeOf(0))} · ${duration(timeOf(node), 2)} · ${names[nodes[node][1]]}`;

  /**
   * @param {number} node
   * @param {number} depth
   * @param {number} left
   * @param {number} width
   */
  function drawFrame(node, depth, left, width) {
    const [, name, , owner] = nodes[node];
    const frame = titled(
      button(width > 0.015 ? names[name] : "", () => zoom(node)),
      describe(node),
    );
    Object.assign(frame.style, { left: `${100 * left}%`, width: `${100 * width}%` });
    frame.style.top = `${depth * FRAME_HEIGHT}px`;
    const module = owner === null ? null : page.functions[owner].module;
    if (module !== null)
      frame.style.setProperty("--hue", String(hueOf(module) + hueOf(names[name]) / 12));
    frame.classList.toggle("group", module === null);
    frame.classList.toggle("match", matches[name]);
    frame.tabIndex = node === zoomed ? 0 : -1;
    frame.addEventListener("keydown", (event) => step(event, node));
    frame.addEventListener("focus", () => {
      const open = owner !== null && codeLink({ function: owner }, "", "Open its code");
      status.replaceChildren(element("span", "", describe(node)), open || "");
    });
    drawn.set(node, frame);
  }

  function draw() {
    drawn.clear();
    const path = [];
    for (let node = zoomed; node > 0; node = nodes[node][0]) path.unshift(nodes[node][0]);
    path.forEach((node, depth) => drawFrame(node, depth, 0, 1));
    const pending = [{ node: zoomed, depth: path.length, left: 0 }];
    const widthOf = (/** @type {number} */ node) => timeOf(node) / timeOf(zoomed);
    for (const { node, depth, left } of pending) {
      drawFrame(node, depth, left, widthOf(node));
      let edge = left;
      for (const child of children[node].filter((at) => widthOf(at) >= NARROWEST)) {
        pending.push({ node: child, depth: depth + 1, left: edge });
        edge += widthOf(child);
      }
    }
    graph.replaceChildren(...drawn.values());
  }

  /** @param {number} node */
  function zoom(node) {
    zoomed = node;
    draw();
    drawn.get(node)?.focus();
  }

  /**
   * @param {KeyboardEvent} event
   * @param {number} node
   */
  function step(event, node) {
    if (event.key === "Escape") zoom(0);
    const siblings = children[nodes[node][0]];
    /** @type {Record<string, number | undefined>} */
    const neighbours = {
      ArrowUp: nodes[node][0],
      ArrowDown: children[node][0],
      ArrowLeft: siblings[siblings.indexOf(node) - 1],
      ArrowRight: siblings[siblings.indexOf(node) + 1],
    };
    const next = drawn.get(neighbours[event.key] ?? -1);
    if (next) event.preventDefault();
    next?.focus();
  }

  /** The time under matching frames, with nested matches counted once. */
  function matchedTime() {
    const covered = nodes.map(() => false);
    return nodes.reduce((sum, [parent, name, time], node) => {
      const inside = node > 0 && covered[parent];
      covered[node] = inside || matches[name];
      return matches[name] && !inside ? sum + time : sum;
    }, 0);
  }

  const hint = "Click a frame to zoom. Arrow keys move, and Escape zooms out.";
  const search = searchBox("Highlight frames", (words) => {
    const has = (/** @type {string} */ name) => words.every((word) => name.includes(word));
    matches = names.map((name) => words.length > 0 && has(name.toLowerCase()));
    status.textContent = words.length ? `${percent(matchedTime() / timeOf(0))} matches` : hint;
    draw();
  });
  status.textContent = hint;
  draw();
  return element("section", "fill", element("div", "toolbar", search, status), graph);
}
