// What stands above a function's code, and above its callers and callees.

import { element, titled } from "./dom.js";
import { addressOf, callsLink, link } from "./links.js";
import { hasBlock, profile } from "./profile.js";

/** @import { FunctionName, View } from "./types.js" */

/**
 * @param {Pick<FunctionName, "name" | "short" | "module">} named
 * @param {string} summary
 * @param {HTMLElement[]} links
 */
export function headingOf({ name, short, module }, summary, ...links) {
  const about = element("span", "faint", summary ? `${module} · ${summary}` : module);
  return element("div", "heading", titled(element("h1", "", short), name), about, ...links);
}

/**
 * The links from a function's code to the other views of it.
 * @param {number} index
 */
export function waysFromCode(index) {
  const { device } = profile.functions[index];
  return [callsLink(index, device === "gpu" ? "Launched from" : "Callers and callees")].concat(
    waysToSearch(index),
  );
}

/**
 * The links that look a function up in the flame graph and on the timeline.
 * @param {number} index
 */
export function waysToSearch(index) {
  const { device } = profile.functions[index];
  // A function that the CPU's samples never saw is here because it launches kernels.
  const part = Math.max(
    0,
    profile.devices.findIndex((it) => it.device === device),
  );
  const search = plainName(index);
  const flame = link(
    addressOf("flame", { device: part || null, search }),
    "",
    "In the flame graph",
  );
  const timeline = link(addressOf("timeline", { search }), "", "On the timeline");
  return [
    ...(hasBlock(`flame${part}`) ? [flame] : []),
    ...(hasBlock("timeline") && device === "gpu" ? [timeline] : []),
  ];
}

/**
 * The last word of a function's name before its arguments. It needs no quotes in a shell.
 * @param {number} index
 */
function plainName(index) {
  const name = profile.functions[index].short.replaceAll("(anonymous namespace)", "");
  const words = (name.replace(/(?<=\w)[(<].*| \[.*/s, "").match(/\w[\w.+]*/g) ?? []).slice(-1);
  return words.join("");
}

/**
 * Says why the page has no code for a function.
 * @param {number} index
 * @returns {View}
 */
export function absentCode(index) {
  const named = profile.functions[index];
  const command = `cyclemap html FILE --filter '${plainName(index).replaceAll("+", ".")}' -o PAGE.html`;
  const reason = named.known
    ? ["Its code was left out to keep this page small. For a page with it, run:"]
    : ["Its code is not in the profile."];
  const text = element("p", "absent", ...reason, named.known && element("code", "", command));
  return { node: element("section", "", headingOf(named, "", ...waysFromCode(index)), text) };
}
