// All that is known about the selected line or instruction, and about its function.

import { element, titled } from "./dom.js";
import { figureCell, percent, stallBar, stallSwatch } from "./figures.js";
import { codeLink } from "./links.js";

/** @import { Advice, Found, Instruction, Line, Link, Listing, Target } from "./types.js" */

const SHOWN_REASONS = 4;

/** @param {Advice} advice */
export function adviceOf({ cause, remedy }) {
  return element("span", "advice", element("b", "", cause), element("span", "", remedy));
}

/**
 * @param {Listing} listing
 * @param {Line | Instruction} row
 */
export function findingsAt({ findings, lines }, row) {
  return findings.filter(({ address, line }) =>
    "address" in row ? address === row.address : line !== null && lines[line] === row,
  );
}

/**
 * @param {number} index The function's.
 * @param {Listing} listing
 * @param {Line | Instruction} row
 * @returns {Target}
 */
export function targetOf(index, listing, row) {
  if ("address" in row) return { function: index, address: row.address };
  return { function: index, file: listing.files[row.file].path, line: row.number };
}

/**
 * @param {Listing} listing
 * @param {Line} line
 */
function positionOf(listing, line) {
  return `${listing.files[line.file].path.split("/").at(-1)}:${line.number}`;
}

/**
 * @param {number} index The function's.
 * @param {Listing} listing
 * @param {Line | Instruction} row
 */
export function detailOf(index, listing, row) {
  const line = "address" in row ? listing.lines[row.line ?? -1] : row;
  const name = ["address" in row && row.address, line && positionOf(listing, line)];
  const { cells } = row;
  const figures = listing.columns.map(({ title, hint }, column) => {
    const value = element("dd", "", figureCell(cells?.[column]));
    return titled(element("div", "", element("dt", "", title), value), hint);
  });
  const here = findingsAt(listing, row);
  const isNew = (/** @type {string} */ note) => !here.some(({ cause }) => cause.startsWith(note));
  const notes = [...(row.remarks ?? []), ...(row.notes ?? [])].filter(isNew);
  const selected = element(
    "div",
    "selected",
    element("b", "", name.filter(Boolean).join(" · ")),
    element("code", "", row.text.trim()),
    ...here.map(adviceOf),
    cells ? element("dl", "", ...figures) : element("p", "faint", "Nothing was seen to run here."),
    ...notes.map((note) => element("p", "", note)),
    stallLegend(listing, row.stalls),
    relatives("Waits for", index, listing, row.waits_for),
    relatives("Holds up", index, listing, row.holds_up),
  );
  const others = listing.findings.filter((found) => !here.includes(found));
  const about = [
    ...others.map((found) => findingElsewhere(index, listing, found)),
    ...listing.notes.map((note) => element("p", "", note)),
  ];
  const title = about.length > 0 && element("h2", "", "In this function");
  const legend = element("p", "faint", `Shares here are of the function. ${listing.legend}`);
  return [selected, element("div", "", title, ...about, legend)];
}

/**
 * @param {number} index
 * @param {Listing} listing
 * @param {Found} found
 */
function findingElsewhere(index, listing, found) {
  const line = listing.lines[found.line ?? -1];
  if (!line && !found.address) return adviceOf(found);
  const target = line
    ? targetOf(index, listing, line)
    : { function: index, address: found.address };
  const place = line ? positionOf(listing, line) : found.address;
  return element(
    "span",
    "advice",
    element("span", "", codeLink(target, "", place), `: ${found.cause}`),
  );
}

/**
 * @param {Listing} listing
 * @param {[string, number][] | undefined} stalls
 */
function stallLegend({ reasons }, stalls) {
  if (!stalls) return null;
  const sum = stalls.reduce((total, [, cycles]) => total + cycles, 0);
  const entry = (/** @type {[string, number]} */ [reason, cycles]) => {
    const meaning = element("span", "faint", reasons[reason]);
    return element(
      "span",
      "",
      stallSwatch(reason),
      ` ${percent(cycles / sum)} ${reason} `,
      meaning,
    );
  };
  const entries = stalls.slice(0, SHOWN_REASONS).map(entry);
  return element("span", "legend", element("b", "", "Causes"), stallBar(stalls), ...entries);
}

/**
 * @param {string} label
 * @param {number} index
 * @param {Listing} listing
 * @param {Link[] | undefined} links
 */
function relatives(label, index, { instructions, lines }, links) {
  if (!links) return null;
  const entries = links.map(({ address, share }) => {
    const other = instructions.find((instruction) => instruction.address === address);
    const line = typeof other?.line === "number" ? `, line ${lines[other.line].number}` : "";
    const text = element("code", "", other?.text || address);
    return codeLink({ function: index, address }, "", text, ` (${percent(share)}${line})`);
  });
  return element("span", "legend", element("b", "", label), ...entries);
}
