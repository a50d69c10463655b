// The roofline: how fast each kernel computes, against what its traffic to DRAM would allow.

import { element, titled } from "./dom.js";
import { percent } from "./figures.js";
import { absence, codeLink } from "./links.js";

/** @import { Roofline } from "./types.js" */

const PLOT = { width: 680, height: 380, left: 64, right: 20, top: 12, bottom: 44 };

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/**
 * A logarithmic axis over whole decades, with some room around the values.
 * @param {number[]} values
 * @param {number} from
 * @param {number} to
 */
function decades(values, from, to) {
  const low = Math.floor(Math.log10(Math.min(...values) / 1.5));
  const high = Math.ceil(Math.log10(Math.max(...values) * 1.5));
  return {
    least: 10 ** low,
    ticks: Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step)),
    at: (/** @type {number} */ it) => from + ((Math.log10(it) - low) / (high - low)) * (to - from),
  };
}

/** @param {Roofline} roofline */
function plot({ slope, roofs, points }) {
  const [right, bottom] = [PLOT.width - PLOT.right, PLOT.height - PLOT.bottom];
  const peaks = roofs.map((roof) => roof.peak);
  const ridges = peaks.flatMap((peak) => [peak / slope.peak / 10, (peak / slope.peak) * 5]);
  const x = decades([...points.map((it) => it.intensity), ...ridges], PLOT.left, right);
  const y = decades(
    [...points.map((it) => it.flops), ...peaks, Math.min(...peaks) / 10],
    bottom,
    PLOT.top,
  );
  /** @type {(kind: string, x1: number, y1: number, x2: number, y2: number) => Element} */
  const line = (kind, x1, y1, x2, y2) => shape("line", { class: kind, x1, y1, x2, y2 });
  /** @type {(words: string, x: number, y: number, anchor: string, turn?: number) => Element} */
  const text = (words, x, y, anchor, turn = 0) =>
    shape(
      "text",
      { "text-anchor": anchor, transform: `translate(${x} ${y}) rotate(${turn})` },
      words,
    );
  const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 1 })
    .format;

  const [start, end] = [Math.max(x.least, y.least / slope.peak), Math.max(...peaks) / slope.peak];
  const [x1, y1, x2, y2] = [
    x.at(start),
    y.at(start * slope.peak),
    x.at(end),
    y.at(end * slope.peak),
  ];
  const dots = points.map(({ name, note, intensity, flops, share }, index) =>
    shape(
      "g",
      { class: "dot", transform: `translate(${x.at(intensity)} ${y.at(flops)})` },
      shape("title", {}, `${name}\n${note}`),
      shape("circle", { r: 8.5 + 9 * Math.sqrt(share) }),
      text(String(index + 1), 0, 3.5, "middle"),
    ),
  );
  return shape(
    "svg",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": "Roofline" },
    ...x.ticks.flatMap((it) => [
      line("tick", x.at(it), PLOT.top, x.at(it), bottom),
      text(brief(it), x.at(it), bottom + 16, "middle"),
    ]),
    ...y.ticks.flatMap((it) => [
      line("tick", PLOT.left, y.at(it), right, y.at(it)),
      text(brief(it / 1e12), PLOT.left - 6, y.at(it) + 4, "end"),
    ]),
    text("FLOPs for each byte of DRAM traffic", (PLOT.left + right) / 2, PLOT.height - 6, "middle"),
    text("TFLOP/s", 12, (PLOT.top + bottom) / 2, "middle", -90),
    line("roof", x1, y1, x2, y2),
    text(
      slope.label,
      (x1 + x2) / 2 - 5,
      (y1 + y2) / 2 - 6,
      "middle",
      (Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI,
    ),
    ...roofs.flatMap(({ label, peak }) => [
      line("roof", x.at(peak / slope.peak), y.at(peak), right, y.at(peak)),
      text(label, right - 4, y.at(peak) - 4, "end"),
    ]),
    ...dots.reverse(),
  );
}

/** @param {Roofline} data */
export function roofline(data) {
  const keys = data.points.map(({ name, note, share, target }, index) => {
    const label = [
      element("b", "", String(index + 1)),
      titled(element("code", "", name), `${name}\n${note}`),
    ];
    return codeLink(
      target,
      "item",
      ...label,
      absence(target?.function),
      element("span", "faint", percent(share)),
    );
  });
  return element("div", "roofline", plot(data), element("div", "", ...keys));
}
