// The call tree, with callers above callees and width for time.

import { button, element, titled } from "./dom.js";
import { duration, hueOf, percent } from "./figures.js";
import { amend, callsLink, indexParameter, openCodeLink } from "./links.js";
import { profile } from "./profile.js";
import { Search } from "./search.js";

/** @import { Flame, View } from "./types.js" */

/** Frames narrower than this share of the view are not drawn. */
const NARROWEST = 0.001;
const FRAME_HEIGHT = 20;

/**
 * @param {Flame} flame
 * @returns {View}
 */
export function flameView({ names: named, nodes, is_pruned }) {
  const names = named.map(([name]) => name);
  /** @type {number[][]} */
  const children = nodes.map(() => []);
  nodes.forEach(([parent], node) => node > 0 && children[parent].push(node));
  const timeOf = (/** @type {number} */ node) => nodes[node][2];
  for (const siblings of children) siblings.sort((a, b) => timeOf(b) - timeOf(a));
  const [graph, status] = [element("div", "flame"), element("span", "status")];
  /** @type {Map<number, HTMLElement>} */
  const drawn = new Map();
  let zoomed = indexParameter("zoom", nodes.length) ?? 0;
  /** Where the reader has zoomed to. A search leaves it for matches that it does not show. */
  let chosen = zoomed;
  let matches = names.map(() => false);
  /** @type {number[]} The nodes that match, the widest first. */
  let found = [];

  const describe = (/** @type {number} */ node) =>
    `${percent(timeOf(node) / timeOf(0))} · ${duration(timeOf(node), 2)} · ${names[nodes[node][1]]}`;

  /** @param {number} node */
  function ownerOf(node) {
    const [, name, , owner] = nodes[node];
    const call = named[name][1];
    return owner ?? (call !== null && profile.functions[call] ? call : null);
  }

  /** @param {number} node */
  function explain(node) {
    const owner = ownerOf(node);
    const call = named[nodes[node][1]][1] ?? owner;
    // From a launch down, a frame's name ends in its line.
    const [, file, line] = names[nodes[node][1]].match(/([^ (]+):(\d+)\)?$/) ?? [];
    const place = file ? { file, line: Number(line) } : {};
    status.replaceChildren(
      element("span", "", describe(node)),
      owner === null ? "" : openCodeLink({ function: owner, ...place }),
      call === null ? "" : callsLink(call, "Callers and callees"),
    );
  }

  /**
   * @param {number} node
   * @param {number} depth
   * @param {number} left
   * @param {number} width
   */
  function drawFrame(node, depth, left, width) {
    const [name, owner] = [nodes[node][1], ownerOf(node)];
    const frame = titled(
      button(width > 0.015 ? names[name] : "", () => zoom(node)),
      describe(node),
    );
    Object.assign(frame.style, { left: `${100 * left}%`, width: `${100 * width}%` });
    frame.style.top = `${depth * FRAME_HEIGHT}px`;
    const module = owner === null ? null : profile.functions[owner].module;
    if (module !== null)
      frame.style.setProperty("--hue", String(hueOf(module) + hueOf(names[name]) / 12));
    frame.classList.toggle("group", module === null);
    frame.classList.toggle("match", matches[name]);
    frame.tabIndex = node === zoomed ? 0 : -1;
    frame.addEventListener("keydown", (event) => step(event, node));
    frame.addEventListener("focus", () => explain(node));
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
    [zoomed, chosen] = [node, node];
    amend({ zoom: node || null }, true);
    draw();
    drawn.get(node)?.focus();
  }

  /**
   * Brings a frame into sight, and leaves the keyboard in the search box.
   * @param {number} node
   */
  function show(node) {
    drawn.get(node)?.scrollIntoView({ block: "center" });
    explain(node);
  }

  /**
   * @param {KeyboardEvent} event
   * @param {number} node
   */
  function step(event, node) {
    if (event.altKey) return;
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
      covered[node] = inside || (node > 0 && matches[name]);
      return node > 0 && matches[name] && !inside ? sum + time : sum;
    }, 0);
  }

  function find() {
    matches = names.map((name) => search.matches(name));
    found = [...nodes.keys()].filter((node) => node > 0 && matches[nodes[node][1]]);
    search.advance(found, found.indexOf(zoomed), 0);
    search.suggest("calls", () => true);
    const share = `${is_pruned ? "At least " : ""}${percent(matchedTime() / timeOf(0))} matches`;
    matched.textContent = found.length > 0 ? share : "";
    status.textContent = "Click a frame to zoom. Arrow keys move, and Escape zooms out.";
    draw();
  }

  /** Shows the widest match, and zooms to it only if no match is drawn. */
  function showFirstMatch() {
    const first = found.find((node) => drawn.has(node));
    if (first === undefined && found.length > 0) {
      zoomed = found[0];
      draw();
    }
    amend({ zoom: zoomed || null });
    if (found.length > 0) show(first ?? zoomed);
  }

  const onSearch = () => {
    zoomed = chosen;
    find();
    showFirstMatch();
  };
  const search = new Search("Search frames", onSearch, (step) => {
    const next = search.advance(found, found.indexOf(zoomed), step);
    if (next === undefined) return;
    zoomed = next;
    amend({ zoom: next });
    draw();
    show(next);
  });
  const matched = element("span", "faint matched");
  const reset = button("Show all", () => zoom(0));
  find();
  const toolbar = element("div", "toolbar", search.node, matched, reset, search.suggestions);
  return {
    node: element("section", "fill", toolbar, graph, element("div", "toolbar foot", status)),
    arrive: () => (zoomed > 0 ? drawn.get(zoomed)?.focus() : showFirstMatch()),
  };
}
