// The first view: the totals, what is doubtful, and where to look.

import { element, titled } from "./dom.js";
import { figureCell, heatBar, percent } from "./figures.js";
import { codeLink } from "./links.js";
import { roofline } from "./roofline.js";
import { barScale } from "./tables.js";

/** @import { DevicePart, Finding, Page } from "./types.js" */

/**
 * @param {Page} page
 * @param {DevicePart | undefined} device
 */
export function overview(page, device) {
  const facts = page.facts.map(({ label, value, note }) =>
    element("div", "", element("dt", "", label), element("dd", "", value), element("dd", "", note)),
  );
  const findings = (device?.findings ?? []).map(findingItem);
  const warnings = page.warnings.map((text) => element("p", "warning", text));
  return element(
    "section",
    "overview",
    element("dl", "facts card", ...facts),
    card("The whole job", "wide", page.job.map(accountItem)),
    card("Where to look", "", findings),
    card("Functions", "ranking", device ? rankedFunctions(page, device) : []),
    card("Roofline", "wide", page.roofline ? [roofline(page.roofline)] : []),
    card("Kernels", "wide", page.kernels.map(kernelItem)),
    card("On the CPU", "wide", page.accounts.map(accountItem)),
    card("Read with care", "wide", warnings),
  );
}

/**
 * @param {string} title
 * @param {string} classes
 * @param {HTMLElement[]} items
 */
function card(title, classes, items) {
  return items.length > 0 && element("div", `card ${classes}`, element("h2", "", title), ...items);
}

/** @param {Page["accounts"][0]} account */
function accountItem([label, text]) {
  return element("p", "account", element("span", "faint", label), element("span", "", text));
}

/** @param {Finding} finding */
function findingItem({ text, remedy, source, place, share, target }) {
  const badge = element("b", "badge", percent(share));
  badge.style.setProperty("--heat", String(Math.sqrt(share)));
  const body = [source && element("code", "", source), element("span", "", text)];
  const below = remedy ?? place;
  const where = below && element("span", "faint", below);
  return codeLink(target, "item", badge, element("span", "stack", ...body, where));
}

/**
 * @param {Page} page
 * @param {DevicePart} device
 */
function rankedFunctions(page, device) {
  const top = device.hottest.filter(({ cells }) => cells[0]?.[1]);
  const scale = barScale(top);
  return top.map(({ target, cells }) => {
    const { name, short } = page.functions[target.function];
    const bar = heatBar(cells[0], scale, device.total);
    const label = titled(element("code", "", short), name);
    return codeLink(target, "item", bar, label, figureCell(cells[0]));
  });
}

/** @param {Page["kernels"][0]} kernel */
function kernelItem({ name, notes, target }) {
  const lines = notes.map((note) => element("span", "faint", note));
  const body = element("span", "stack", element("code", "", name), ...lines);
  return codeLink(target, "item", body);
}
