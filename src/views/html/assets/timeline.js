// Kernels, copies and counters over the time of a run, by mouse, keyboard or touch.

import { button, clamp, element } from "./dom.js";
import { duration, legendOf, rounded } from "./figures.js";
import { addressOf, amend, currentAddress, openCodeLink, visit } from "./links.js";
import { Search } from "./search.js";
import { SHORTEST_PERIOD, drawTracks, extent, nearestMark, tracksOf } from "./tracks.js";

/** @import { Period } from "./tracks.js" */
/** @import { Timeline, View } from "./types.js" */
/** @typedef {{ track: number, mark: number }} Pick */

/** In pixels: how far a finger may miss, or move during a tap. */
const SLACK = 8;

/**
 * @param {Timeline[]} timelines
 * @returns {View}
 */
export function timelineView(timelines) {
  /**
   * @param {number} step
   * @returns {number} The position among the matches of what was selected before, or -1.
   */
  function goToMatch(step) {
    const found = runs.flatMap((run) => run.matches().map((pick) => ({ run, pick })));
    const at = found.findIndex(({ run, pick }) => run.isSelected(pick));
    const match = search.advance(found, at, step);
    search.suggest("code", () => found.length === 0);
    for (const run of runs) {
      if (step !== 0 && match) run.select(run === match.run ? match.pick : null, true);
      else run.draw();
    }
    if (step !== 0) match?.run.node.scrollIntoView({ block: "nearest" });
    return at;
  }
  const showMatch = () => goToMatch(0) < 0 && goToMatch(1);
  const search = new Search("Search kernels and calls", showMatch, goToMatch);
  const runs = timelines.map((timeline, index) => new RunView(timeline, index, search));
  const legend = legendOf(
    "Drag to move. Scroll, pinch or press + and − to zoom. ↑ and ↓ pick a track, ← and → step " +
      "along it, and Escape lets go. A click, a second tap or Enter opens a kernel's code.",
  );
  const toolbar = element("div", "toolbar", search.node, search.suggestions);
  const list = element("div", "runs", ...runs.map((run) => run.node));
  return {
    node: element("section", "fill", toolbar, list, legend),
    arrive() {
      const selected = runs.find((run) => run.selected);
      (selected ?? runs[0])?.canvas.focus({ preventScroll: !selected });
      // A link from another view has words, and nothing else yet.
      if (selected || runs.some((run) => run.period !== run.whole)) goToMatch(0);
      else showMatch();
    },
    repaint: () => runs.forEach((run) => run.draw()),
  };
}

class RunView {
  canvas = element("canvas");
  status = element("span", "status");
  selected = /** @type {Pick | null} */ (null);
  /** @type {Map<number, number>} Where each finger or button that is down was last. */
  pointers = new Map();
  /** How far they have moved since the first went down. */
  travel = 0;

  /**
   * @param {Timeline} timeline
   * @param {number} index Tells its parameters in the address from those of other runs.
   * @param {Search} search
   */
  constructor(timeline, index, search) {
    this.timeline = timeline;
    this.index = index;
    this.search = search;
    this.tracks = tracksOf(timeline);
    this.whole = extent(this.tracks);
    const pair = (/** @type {string} */ name) =>
      (currentAddress().parameters.get(name + index) ?? "").split("_").map(parseFloat);
    const [[start, length], [track, mark]] = [pair("zoom"), pair("at")];
    this.period = Number.isFinite(start + length) ? this.#within({ start, length }) : this.whole;
    if (this.tracks[track]?.marks[mark]) this.selected = { track, mark };

    const last = this.tracks[this.tracks.length - 1];
    this.canvas.style.height = `${last.top + last.height + 8}px`;
    Object.assign(this.canvas, { tabIndex: 0, role: "application", ariaLabel: timeline.title });
    this.status.ariaLive = "polite";
    this.#listen();
    this.#explain(this.selected);
    const streams = this.tracks.filter(({ title }) => /GPU \d+, stream/.test(title));
    const zoom = (/** @type {string} */ sign, /** @type {string} */ ariaLabel, scale = 1) =>
      Object.assign(
        button(sign, () => this.#move(0, scale)),
        { ariaLabel },
      );
    const toolbar = element(
      "div",
      "toolbar",
      element("h2", "", timeline.title),
      element("span", "steps", zoom("+", "Zoom in", 0.5), zoom("−", "Zoom out", 2)),
      button("Show all", () => this.#show(this.whole, true)),
      streams.length > 0 && button("Show GPU work", () => this.#show(extent(streams), true)),
    );
    const foot = element("div", "toolbar foot", this.status);
    this.node = element("div", "timeline", toolbar, this.canvas, foot);
  }

  #listen() {
    const { canvas, pointers } = this;
    new ResizeObserver(() => this.draw()).observe(canvas);
    canvas.addEventListener("wheel", (event) => {
      if (event.shiftKey) return;
      event.preventDefault();
      const width = canvas.clientWidth;
      this.#move(event.deltaX / width, 1.002 ** event.deltaY, event.offsetX / width);
    });
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.travel = pointers.size > 0 ? Infinity : 0;
      pointers.set(event.pointerId, event.offsetX);
      canvas.setPointerCapture(event.pointerId);
    });
    canvas.addEventListener("pointermove", (event) => {
      if (pointers.has(event.pointerId)) return this.#drag(event);
      const pick = this.#pickAt(event);
      canvas.style.cursor = this.#kernelOf(pick) === null ? "" : "pointer";
      this.#explain(pick ?? this.selected);
    });
    canvas.addEventListener("pointerup", (event) => {
      if (!pointers.delete(event.pointerId) || this.travel > SLACK) return;
      const pick = this.#pickAt(event);
      // A finger cannot hover, so its first tap only says what is there.
      const opens = event.pointerType !== "touch" || this.isSelected(pick);
      this.select(pick);
      if (opens) this.#open();
    });
    canvas.addEventListener("pointercancel", (event) => pointers.delete(event.pointerId));
    canvas.addEventListener("keydown", (event) => this.#press(event));
  }

  /**
   * What is under each pointer stays under it.
   * @param {PointerEvent} event
   */
  #drag({ pointerId, offsetX: to }) {
    const [from, width] = [this.pointers.get(pointerId) ?? to, this.canvas.clientWidth];
    this.pointers.set(pointerId, to);
    this.travel += Math.abs(to - from);
    const other = [...this.pointers].find(([id]) => id !== pointerId)?.[1];
    if (other === undefined) return this.#move((from - to) / width, 1);
    const gap = (/** @type {number} */ x) => Math.max(Math.abs(x - other), SLACK);
    this.#move(0, gap(from) / gap(to), other / width);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { selected, tracks } = this;
    const along = (/** @type {number} */ step) => {
      if (!selected || event.shiftKey) return this.#move(0.2 * step, 1);
      const mark = clamp(selected.mark + step, 0, tracks[selected.track].marks.length - 1);
      this.select({ ...selected, mark });
    };
    const across = (/** @type {number} */ step) => {
      const filled = [...tracks.keys()].filter((track) => tracks[track].marks.length > 0);
      const track = filled[selected ? filled.indexOf(selected.track) + step : 0];
      if (track === undefined) return;
      const time = this.period.start + this.#focus() * this.period.length;
      this.select({ track, mark: nearestMark(tracks[track], time).index });
    };
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowLeft: () => along(-1),
      ArrowRight: () => along(1),
      ArrowUp: () => across(-1),
      ArrowDown: () => across(1),
      "+": () => this.#move(0, 0.5),
      "=": () => this.#move(0, 0.5),
      "-": () => this.#move(0, 2),
      Home: () => this.#show(this.whole, true),
      Escape: () => this.select(null),
      Enter: () => this.#open(),
    };
    if (actions[event.key]) event.preventDefault();
    actions[event.key]?.();
  }

  /** The share of the width at which the selection is, or else the middle. */
  #focus() {
    const [from, to] = this.selected ? this.#markOf(this.selected) : [NaN, NaN];
    const share = ((from + to) / 2 - this.period.start) / this.period.length;
    return share >= 0 && share <= 1 ? share : 0.5;
  }

  /**
   * @param {number} shift In widths of the view.
   * @param {number} scale
   * @param {number} anchor The share of the width that stays in place.
   */
  #move(shift, scale, anchor = this.#focus()) {
    const { start, length: before } = this.period;
    const length = clamp(before * scale, SHORTEST_PERIOD, this.whole.length);
    this.#show({ start: start + before * (shift + anchor) - length * anchor, length });
  }

  /** @param {Period} period */
  #within(period) {
    const { whole } = this;
    const length = clamp(period.length, SHORTEST_PERIOD, whole.length);
    const start = clamp(period.start, whole.start, whole.start + whole.length - length);
    return length === whole.length ? whole : { start, length };
  }

  /**
   * @param {Period} period
   * @param {boolean} isStep Whether Back undoes it.
   */
  #show(period, isStep = false) {
    this.period = this.#within(period);
    const zoom = [this.period.start, this.period.length].map(Math.round).join("_");
    amend({ [`zoom${this.index}`]: this.period === this.whole ? null : zoom }, isStep);
    this.draw();
  }

  /** @param {Pick} pick */
  #markOf({ track, mark }) {
    return this.tracks[track].marks[mark];
  }

  /** @param {Pick | null} pick */
  #kernelOf(pick) {
    const isSpan = pick && this.tracks[pick.track].unit === null;
    return isSpan ? this.timeline.functions[this.#markOf(pick)[2]] : null;
  }

  /** @param {PointerEvent} event */
  #pickAt({ offsetX, offsetY, pointerType }) {
    const track = this.tracks.findIndex((it) => it.top <= offsetY && offsetY < it.top + it.height);
    if (track < 0) return null;
    const pixel = this.period.length / this.canvas.clientWidth;
    const nearest = nearestMark(this.tracks[track], this.period.start + offsetX * pixel);
    const reach = pixel * (pointerType === "touch" ? SLACK : 2);
    return nearest.distance <= reach ? { track, mark: nearest.index } : null;
  }

  /** @param {Pick | null} pick */
  isSelected(pick) {
    return pick?.track === this.selected?.track && pick?.mark === this.selected?.mark;
  }

  /**
   * @param {Pick | null} pick It is brought into sight.
   * @param {boolean} closely Whether to zoom until it is wide enough to read.
   */
  select(pick, closely = false) {
    this.selected = pick;
    amend({ [`at${this.index}`]: pick && `${pick.track}_${pick.mark}` });
    this.#explain(pick);
    if (!pick) return this.draw();
    const [[from, to], { start, length: before }] = [this.#markOf(pick), this.period];
    const length = closely ? clamp(before, to - from, 8 * (to - from)) : before;
    const isInSight = length === before && to > start && from < start + length;
    this.#show(isInSight ? this.period : { start: (from + to - length) / 2, length });
  }

  #open() {
    const kernel = this.#kernelOf(this.selected);
    if (kernel !== null) visit(addressOf("code", { function: kernel }));
  }

  /** @param {Pick | null} pick */
  #explain(pick) {
    if (!pick) return this.status.replaceChildren();
    const [{ title, unit }, [from, to, value]] = [this.tracks[pick.track], this.#markOf(pick)];
    const text =
      unit === null
        ? `${duration(to - from)} at ${duration(from, 6)} · ${this.timeline.names[value]}`
        : `${rounded(value)} ${unit} · ${title}`;
    const kernel = this.#kernelOf(pick);
    const open = kernel === null ? "" : openCodeLink({ function: kernel });
    this.status.replaceChildren(element("span", "", text), open);
  }

  /** The spans whose names match, the earliest first. */
  matches() {
    const found = this.timeline.names.map((name) => this.search.matches(name));
    if (!found.includes(true)) return [];
    const picks = this.tracks.flatMap(({ unit, marks }, track) =>
      unit === null ? marks.flatMap((it, mark) => (found[it[2]] ? { track, mark } : [])) : [],
    );
    return picks.sort((a, b) => this.#markOf(a)[0] - this.#markOf(b)[0]);
  }

  draw() {
    const { timeline, search, selected } = this;
    const dim = timeline.names.map((name) => search.words.length > 0 && !search.matches(name));
    drawTracks(this.canvas, this.tracks, this.period, {
      names: timeline.names,
      isDim: (name) => dim[name],
      selected: selected ? [this.tracks[selected.track], this.#markOf(selected)] : undefined,
    });
  }
}
