// Kernels, copies and counters over the time of one run.

import { button, element } from "./dom.js";
import { duration, hueOf, rounded } from "./figures.js";

/** @import { Timeline } from "./types.js" */

const AXIS_HEIGHT = 28;
const LANE_HEIGHT = 46;
const COUNTER_HEIGHT = 76;
/** The room above each track, for its title. */
const TITLE_HEIGHT = 20;

export class TimelineView {
  canvas = element("canvas");
  status = element("span", "status", "Scroll or press + and − to zoom. Drag or press ← → to move.");

  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    this.whole = extent(timeline);
    this.window = { ...this.whole };
    const { lanes, counters } = timeline;
    const height = AXIS_HEIGHT + lanes.length * LANE_HEIGHT + counters.length * COUNTER_HEIGHT;
    this.canvas.style.height = `${height + 8}px`;
    Object.assign(this.canvas, { tabIndex: 0, role: "img", ariaLabel: timeline.title });
    this.#listen();
    const reset = button("Show all", () => this.#move(0, Infinity, 0.5));
    const streams = lanes.filter(({ title }) => /GPU \d+, stream/.test(title));
    const toGpu = () => {
      this.window = extent({ lanes: streams, counters: [] });
      this.#draw();
    };
    const toolbar = element(
      "div",
      "toolbar",
      element("h2", "", timeline.title),
      reset,
      streams.length > 0 && button("Show GPU work", toGpu),
      this.status,
    );
    this.node = element("div", "timeline", toolbar, this.canvas);
  }

  #listen() {
    const { canvas } = this;
    new ResizeObserver(() => this.#draw()).observe(canvas);
    canvas.addEventListener("wheel", (event) => {
      if (event.shiftKey) return;
      event.preventDefault();
      const width = canvas.clientWidth;
      this.#move(event.deltaX / width, 1.002 ** event.deltaY, event.offsetX / width);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (event.buttons) this.#move(-event.movementX / canvas.clientWidth, 1, 0);
      else this.status.textContent = this.#describe(event.offsetX, event.offsetY);
    });
    canvas.addEventListener("keydown", (event) => {
      /** @type {Record<string, number[] | undefined>} */
      const moves = {
        ArrowLeft: [-0.2, 1],
        ArrowRight: [0.2, 1],
        "+": [0, 0.5],
        "=": [0, 0.5],
        "-": [0, 2],
      };
      const move = moves[event.key];
      if (move && !event.ctrlKey && !event.metaKey) this.#move(move[0], move[1], 0.5);
    });
  }

  /**
   * @param {number} shift In widths of the view.
   * @param {number} scale
   * @param {number} anchor The share of the width that stays in place.
   */
  #move(shift, scale, anchor) {
    const { whole, window: before } = this;
    const length = Math.min(Math.max(before.length * scale, 100), whole.length);
    const start = before.start + before.length * (shift + anchor) - length * anchor;
    const last = whole.start + whole.length - length;
    this.window = { start: Math.min(Math.max(start, whole.start), last), length };
    this.#draw();
  }

  /** @param {number} time */
  #x(time) {
    return ((time - this.window.start) / this.window.length) * this.canvas.clientWidth;
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  #describe(x, y) {
    const { lanes, counters, names } = this.timeline;
    const covers = (/** @type {number} */ from, /** @type {number} */ to) =>
      this.#x(from) - 1 <= x && x <= this.#x(to) + 1;
    const lane = lanes[Math.floor((y - AXIS_HEIGHT) / LANE_HEIGHT)];
    const span = lane?.spans.find(([start, length]) => covers(start, start + length));
    if (span) return `${duration(span[1])} at ${duration(span[0], 6)} · ${names[span[2]]}`;
    const below = y - AXIS_HEIGHT - lanes.length * LANE_HEIGHT;
    const counter = counters[Math.floor(below / COUNTER_HEIGHT)];
    const point = counter?.points.find(([start, end]) => covers(start, end));
    return point ? `${rounded(point[2])} ${counter.unit} · ${counter.title}` : "";
  }

  #draw() {
    const { canvas, timeline } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d");
    if (!pen) return;
    pen.scale(devicePixelRatio, devicePixelRatio);
    const { color: ink, font } = getComputedStyle(canvas);
    pen.font = font;
    this.#drawAxis(pen, ink);
    pen.translate(0, AXIS_HEIGHT);
    const title = (/** @type {string} */ text) => {
      pen.fillStyle = ink;
      pen.fillText(text, 8, TITLE_HEIGHT - 6);
    };
    for (const lane of timeline.lanes) {
      title(lane.title);
      this.#drawSpans(pen, lane.spans);
      pen.translate(0, LANE_HEIGHT);
    }
    for (const counter of timeline.counters) {
      const peak = counter.points.reduce((most, [, , value]) => Math.max(most, value), 0);
      title(`${counter.title} · up to ${rounded(peak)} ${counter.unit}`);
      pen.fillStyle = `oklch(0.68 0.12 ${hueOf(counter.title)})`;
      const top = Math.max(peak, counter.unit === "%" ? 100 : 0) || 1;
      for (const [start, end, value] of counter.points) {
        const height = (value / top) * (COUNTER_HEIGHT - TITLE_HEIGHT - 4);
        const left = Math.floor(this.#x(start));
        pen.fillRect(left, COUNTER_HEIGHT - 4, Math.ceil(this.#x(end)) - left, -height);
      }
      pen.translate(0, COUNTER_HEIGHT);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {string} ink
   */
  #drawAxis(pen, ink) {
    const { start, length } = this.window;
    const least = (length * 120) / Math.max(this.canvas.clientWidth, 120);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    const first = Math.ceil(start / step);
    for (let tick = 0; tick <= length / step; tick++) {
      const time = (first + tick) * step;
      pen.fillStyle = "#8883";
      pen.fillRect(Math.round(this.#x(time)), 0, 1, this.canvas.clientHeight);
      pen.fillStyle = ink;
      pen.fillText(duration(time, 12), this.#x(time) + 5, 16);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {Timeline["lanes"][0]["spans"]} spans
   */
  #drawSpans(pen, spans) {
    let edge = -1;
    for (const [start, length, index] of spans) {
      const left = Math.max(0, this.#x(start));
      const right = Math.min(this.canvas.clientWidth, this.#x(start + length));
      if (right < left || right < edge) continue;
      const [name, width] = [this.timeline.names[index], Math.max(1, right - left - 0.5)];
      edge = left + width;
      pen.fillStyle = `oklch(0.78 0.11 ${hueOf(name)})`;
      pen.fillRect(left, TITLE_HEIGHT, width, LANE_HEIGHT - TITLE_HEIGHT - 4);
      const room = Math.floor((width - 8) / pen.measureText("m").width);
      pen.fillStyle = "#15181d";
      if (room > 2) pen.fillText(name.slice(0, room), left + 4, TITLE_HEIGHT + 15);
    }
  }
}

/** @param {Pick<Timeline, "lanes" | "counters">} tracks */
function extent({ lanes, counters }) {
  let [start, end] = [Infinity, 0];
  for (const [from, length] of lanes.flatMap((lane) => lane.spans)) {
    [start, end] = [Math.min(start, from), Math.max(end, from + length)];
  }
  for (const [from, to] of counters.flatMap((counter) => counter.points)) {
    [start, end] = [Math.min(start, from), Math.max(end, to)];
  }
  return { start, length: Math.max(end - start, 100) };
}
