// Draws numbers: cells, heat bars with their intervals, and stall breakdowns.

import { element, titled } from "./dom.js";

/** @import { Cells, Figure } from "./types.js" */

/** The usual stall reasons have a colour each, which is the same everywhere on the page. */
const STALL_HUES = new Map([
  ["long_scoreboard", 25],
  ["short_scoreboard", 70],
  ["math_pipe_throttle", 110],
  ["selected", 150],
  ["not_selected", 195],
  ["wait", 240],
  ["branch_resolving", 270],
  ["lg_throttle", 300],
  ["barrier", 325],
  ["mio_throttle", 355],
]);

/** @param {number} share */
export function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${(100 * share).toFixed(share < 0.0995 ? 1 : 0)}%`;
}

/**
 * A number that has no interval, to three digits.
 * @param {number} value
 */
export function rounded(value) {
  const [number, suffix] = inThousands(value, ["", "k", "M", "G", "T"], 3);
  return number + suffix;
}

/**
 * @param {number} ns
 * @param {number} digits
 */
export function duration(ns, digits = 3) {
  return inThousands(ns, ["ns", "µs", "ms", "s"], digits).join(" ");
}

/**
 * @param {number} value
 * @param {string[]} units Each is a thousand times the one before.
 * @param {number} digits
 */
function inThousands(value, units, digits) {
  const power = Math.floor(Math.log10(Math.abs(value) || 1) / 3);
  const step = Math.min(units.length - 1, Math.max(0, power));
  return [String(Number((value / 1000 ** step).toPrecision(digits))), units[step]];
}

/** @param {string} name */
export function hueOf(name) {
  let hash = 7;
  for (const character of name) hash = (hash * 131 + character.charCodeAt(0)) % 1_000_003;
  return (hash * 47) % 360;
}

/**
 * The value in full strength, and its interval faint.
 * @param {Figure | null | undefined} figure
 */
export function figureCell(figure) {
  if (!figure) return element("span", "figure faint", "–");
  const [text, value] = figure;
  const [number, error, unit] = text.split(/( [±+]\S+)/);
  const faintError = error && element("small", "", error);
  return element("span", value ? "figure" : "figure faint", number, faintError, unit);
}

/**
 * A share, and a bar as long as its time, with whiskers over the 95% interval.
 * @param {Figure | null | undefined} share
 * @param {number} scale The time that fills the bar.
 */
export function heatBar(share, scale) {
  const cell = element("span", "heat");
  if (!share) return cell;
  const [text, value, low, high] = share;
  cell.append(element("span", value ? "share" : "share faint", text));
  if (!value) return cell;
  const at = (/** @type {number} */ ns) => `${Math.min(100, (100 * ns) / scale)}%`;
  const [bar, whiskers] = [element("i", "bar"), element("i", "whiskers")];
  bar.style.width = at(value);
  bar.style.setProperty("--heat", String(Math.sqrt(value / scale)));
  whiskers.style.left = at(low);
  whiskers.style.width = at(Math.min(high, scale) - low);
  cell.append(element("span", "track", bar, whiskers));
  return cell;
}

/**
 * The time at which a bar is full: the largest upper bound.
 * @param {{ cells: Cells | null }[]} rows
 */
export function barScale(rows) {
  return rows.reduce((most, { cells }) => Math.max(most, cells?.[0]?.[1] ? cells[0][3] : 0), 0);
}

/**
 * A CSS width for each column, which fits its longest text.
 * @param {string[]} titles
 * @param {(string | undefined)[][]} rows
 */
export function columnWidths(titles, rows) {
  return titles.map((title, index) => {
    const longest = rows.reduce((most, row) => Math.max(most, row[index]?.length ?? 0), 0);
    return `${Math.max(longest, title.length) + 1}ch`;
  });
}

/** @param {{ cells: Cells | null }} row */
export function textsOf({ cells }) {
  return (cells ?? []).map((cell) => cell?.[0]);
}

/**
 * How to read a view's figures. A small screen has it folded.
 * @param {string} text
 */
export function legendOf(text) {
  const node = element("details", "key", element("summary", "", "Legend"), text);
  node.open = innerWidth > 700;
  return node;
}

/** @param {string} reason */
export function stallSwatch(reason) {
  const swatch = element("i", "stall");
  swatch.style.setProperty("--hue", String(STALL_HUES.get(reason) ?? hueOf(reason)));
  return swatch;
}

/** @param {[string, number][]} stalls */
export function stallBar(stalls = []) {
  const bar = element("span", "stalls");
  const sum = stalls.reduce((total, [, cycles]) => total + cycles, 0);
  for (const [reason, cycles] of stalls) {
    const part = titled(stallSwatch(reason), `${reason}: ${percent(cycles / sum)}`);
    part.style.width = `${(100 * cycles) / sum}%`;
    bar.append(part);
  }
  return bar;
}
