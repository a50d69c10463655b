// A timeline's lanes and counters, and how a part of them is drawn.

import { duration, hueOf, rounded } from "./figures.js";

/** @import { Timeline } from "./types.js" */
/** @typedef {{ start: number, length: number }} Period */
/** @typedef {[start: number, end: number, value: number]} Mark A span's value is its name. */
/**
 * @typedef {object} Track
 * @property {string} title
 * @property {string | null} unit A lane has none.
 * @property {Mark[]} marks In order.
 * @property {number} peak
 * @property {number} top In pixels, as the height is.
 * @property {number} height
 */

const AXIS_HEIGHT = 28;
const LANE_HEIGHT = 46;
const COUNTER_HEIGHT = 76;
/** The room above each track, for its title. */
const TITLE_HEIGHT = 20;
/** In nanoseconds. */
export const SHORTEST_PERIOD = 100;

/**
 * @param {Timeline} timeline
 * @returns {Track[]}
 */
export function tracksOf({ lanes, counters }) {
  let bottom = AXIS_HEIGHT;
  /** @type {(title: string, unit: string | null, marks: Mark[], height: number) => Track} */
  const track = (title, unit, marks, height) => {
    const peak = marks.reduce((most, mark) => Math.max(most, mark[2]), 0);
    return { title, unit, marks, peak, height, top: (bottom += height) - height };
  };
  /** @type {(span: Mark) => Mark} */
  const markOf = ([start, length, name]) => [start, start + length, name];
  return [
    ...lanes.map(({ title, spans }, at) => {
      const name = title === lanes[at - 1]?.title ? `${title}, overlapping` : title;
      return track(name, null, spans.map(markOf), LANE_HEIGHT);
    }),
    ...counters.map(({ title, unit, points }) => track(title, unit, points, COUNTER_HEIGHT)),
  ];
}

/**
 * @param {Track[]} tracks
 * @returns {Period}
 */
export function extent(tracks) {
  const ends = tracks.flatMap(({ marks }) =>
    marks[0] ? [marks[0][0], marks[marks.length - 1][1]] : [],
  );
  const start = ends.length > 0 ? Math.min(...ends) : 0;
  return { start, length: Math.max(SHORTEST_PERIOD, ...ends.map((end) => end - start)) };
}

/**
 * The index of the mark that is nearest to an instant, and how far away it is.
 * @param {Track} track
 * @param {number} time
 */
export function nearestMark({ marks }, time) {
  const distanceOf = (/** @type {Mark | undefined} */ mark) =>
    mark ? Math.max(mark[0] - time, time - mark[1], 0) : Infinity;
  const found = marks.findIndex((mark) => mark[1] >= time);
  const after = found < 0 ? marks.length : found;
  const index = distanceOf(marks[after - 1]) < distanceOf(marks[after]) ? after - 1 : after;
  return { index, distance: distanceOf(marks[index]) };
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Track[]} tracks
 * @param {Period} period
 * @param {{ names: string[], isDim: (name: number) => boolean, selected?: [Track, Mark] }} look
 */
export function drawTracks(canvas, tracks, period, { names, isDim, selected }) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  if (!pen) return;
  pen.scale(devicePixelRatio, devicePixelRatio);
  const { color: ink, fontSize, fontFamily } = getComputedStyle(canvas);
  pen.font = `${fontSize} ${fontFamily}`;
  const letter = pen.measureText("m").width;
  const hues = names.map(hueOf);
  const xOf = (/** @type {number} */ time) => ((time - period.start) / period.length) * width;
  const edges = (/** @type {Mark} */ [from, to]) => [
    Math.max(-2, xOf(from)),
    Math.min(width + 2, xOf(to)),
  ];

  const least = (period.length * 120) / Math.max(width, 120);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  for (let tick = 0; tick <= period.length / step; tick++) {
    const time = (Math.ceil(period.start / step) + tick) * step;
    pen.fillStyle = "#8883";
    pen.fillRect(Math.round(xOf(time)), 0, 1, height);
    pen.fillStyle = ink;
    pen.fillText(duration(time, 12), xOf(time) + 5, 16);
  }

  for (const track of tracks) {
    const { title, unit, peak } = track;
    const [top, room] = [track.top + TITLE_HEIGHT, track.height - TITLE_HEIGHT - 4];
    pen.fillStyle = ink;
    pen.fillText(unit === null ? title : `${title} · up to ${rounded(peak)} ${unit}`, 8, top - 6);
    pen.fillStyle = `oklch(0.68 0.12 ${hueOf(title)})`;
    const full = Math.max(peak, unit === "%" ? 100 : 0) || 1;
    // Of the spans in one pixel, the first is drawn, and over it the first that is not dim.
    const reached = [-Infinity, -Infinity];
    for (const mark of track.marks) {
      const [left, right] = edges(mark);
      if (right < left) continue;
      if (unit !== null) {
        const x = Math.floor(left);
        pen.fillRect(x, top + room, Math.ceil(right) - x, (-mark[2] / full) * room);
        continue;
      }
      const [dim, length] = [isDim(mark[2]), Math.max(1, right - left - 0.5)];
      if (right < reached[Number(dim)]) continue;
      reached.fill(left + length, Number(dim));
      pen.fillStyle = dim ? "#8884" : `oklch(0.78 0.11 ${hues[mark[2]]})`;
      pen.fillRect(left, top, length, room);
      const letters = Math.floor((length - 8) / letter);
      pen.fillStyle = dim ? ink : "#15181d";
      if (letters > 2) pen.fillText(names[mark[2]].slice(0, letters), left + 4, top + 15);
    }
    if (selected?.[0] === track) {
      const [left, right] = edges(selected[1]);
      Object.assign(pen, { strokeStyle: ink, lineWidth: 2 });
      if (right >= left) pen.strokeRect(left - 1, top - 1, right - left + 2, room + 2);
    }
  }
}
