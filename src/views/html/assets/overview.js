// The first view: the totals, what is doubtful, and where to look.

import { adviceOf } from "./detail.js";
import { element, titled } from "./dom.js";
import { barScale, figureCell, heatBar } from "./figures.js";
import { absence, codeLink } from "./links.js";
import { profile } from "./profile.js";
import { roofline } from "./roofline.js";

/** @import { DevicePart, Page, Spot, View } from "./types.js" */

/**
 * @param {DevicePart | undefined} device
 * @returns {View}
 */
export function overview(device) {
  const facts = profile.facts.map(({ label, value, note }) =>
    element("div", "", element("dt", "", label), element("dd", "", value), element("dd", "", note)),
  );
  const warnings = profile.warnings.map((text) => element("p", "warning", text));
  const node = element(
    "section",
    "overview",
    element("dl", "facts card", ...facts),
    card("The whole job", "wide", profile.job.map(accountItem)),
    card("Where to look", "spots", (device?.spots ?? []).map(spotItem)),
    card("Functions", "ranking", device ? rankedFunctions(device) : []),
    device && element("p", "wide faint", device.legend),
    card("Roofline", "wide", profile.roofline ? [roofline(profile.roofline)] : []),
    card("Kernels", "wide", profile.kernels.map(kernelItem)),
    card("On the CPU", "wide", profile.accounts.map(accountItem)),
    card("Read with care", "wide", warnings),
  );
  return { node };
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

/** @param {Spot} spot */
function spotItem({ code, place, share, figures, findings, target }) {
  const badge = element("b", "badge", share?.[0] ?? "–");
  badge.style.setProperty("--heat", String(Math.sqrt((parseFloat(share?.[0] ?? "") || 0) / 100)));
  const body = element(
    "span",
    "stack",
    titled(element("code", "", code), code),
    element("span", "faint", place.join(" "), absence(target?.function)),
    element("span", "", figures.join(" · ")),
    ...findings.map(adviceOf),
  );
  return codeLink(target, "item", badge, body);
}

/** @param {DevicePart} device */
function rankedFunctions(device) {
  const top = device.hottest.filter(({ cells }) => cells[0]?.[1]);
  const scale = barScale(top);
  return top.map(({ target, cells, remarks = [] }) => {
    const { name, short } = profile.functions[target.function];
    const notes = remarks.map((remark) => element("span", "faint", remark));
    const label = element("span", "stack", titled(element("code", "", short), name), ...notes);
    const figures = [absence(target.function), figureCell(cells[1])];
    return codeLink(target, "item", heatBar(cells[0], scale), label, ...figures);
  });
}

/** @param {Page["kernels"][0]} kernel */
function kernelItem({ name, notes, target }) {
  const lines = notes.map((note) => element("span", "faint", note));
  const body = element("span", "stack", element("code", "", name), ...lines);
  return codeLink(target, "item", body, absence(target?.function));
}
