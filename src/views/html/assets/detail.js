// All that is known about the selected line or instruction.

import { element, titled } from "./dom.js";
import { figureCell, percent, stallBar, stallSwatch } from "./figures.js";
import { codeLink } from "./links.js";

/** @import { Instruction, Line, Link, Listing } from "./types.js" */

const SHOWN_REASONS = 4;

/**
 * @param {number} index The function's.
 * @param {Listing} listing
 * @param {Line | Instruction} row
 */
export function detailOf(index, listing, row) {
  const name = "address" in row ? row.address : `Line ${row.number}`;
  const title = element("div", "subject", element("b", "", name), element("code", "", row.text));
  const { cells } = row;
  if (!cells) return [title, element("span", "faint", "Nothing was seen to run here.")];
  const figures = listing.columns.map(({ title: label, hint }, column) => {
    const value = element("dd", "", figureCell(cells[column]));
    return titled(element("div", "", element("dt", "", label), value), hint);
  });
  const remarks = element(
    "div",
    "remarks",
    stallLegend(row.stalls),
    relatives("Waits for", index, listing, row.waits_for),
    relatives("Holds up", index, listing, row.holds_up),
    ...(row.notes ?? []).map((note) => element("span", "faint", note)),
  );
  return [title, element("dl", "", ...figures), remarks];
}

/** @param {[string, number][] | undefined} stalls */
function stallLegend(stalls) {
  if (!stalls) return null;
  const sum = stalls.reduce((total, [, cycles]) => total + cycles, 0);
  const entry = (/** @type {[string, number]} */ [reason, cycles]) =>
    element("span", "", stallSwatch(reason), ` ${reason} ${percent(cycles / sum)}`);
  return element("span", "legend", stallBar(stalls), ...stalls.slice(0, SHOWN_REASONS).map(entry));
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
