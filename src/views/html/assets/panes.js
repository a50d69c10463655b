// Source and assembly: stacked, side by side or alone, with a divider that can be moved.

import { clamp, element, preference } from "./dom.js";

const LAYOUTS = {
  stacked: "Stacked",
  beside: "Side by side",
  source: "Source",
  assembly: "Assembly",
};
/** In pixels. A narrower window has too little room for two panes side by side. */
const WIDE_WINDOW = 2000;
/** @type {Record<string, number | undefined>} Where the reader has put each layout's divider. */
const splits = {};

export class Panes {
  chooser = element("select");
  divider = element("div", "divider");

  /**
   * @param {HTMLElement} source
   * @param {HTMLElement} assembly
   * @param {() => void} onLayout
   */
  constructor(source, assembly, onLayout) {
    const { chooser, divider } = this;
    this.source = source;
    this.node = element("div", "panes", source, divider, assembly);
    chooser.append(...Object.entries(LAYOUTS).map(([name, label]) => new Option(label, name)));
    chooser.ariaLabel = "Layout";
    chooser.value = preference("layout") ?? "";
    chooser.value ||= innerWidth < WIDE_WINDOW ? "stacked" : "beside";
    chooser.addEventListener("change", () => {
      preference("layout", chooser.value);
      this.#arrange();
      onLayout();
    });
    Object.assign(divider, { role: "separator", tabIndex: 0, ariaLabel: "Size of the source" });
    divider.addEventListener("pointerdown", (event) => {
      event.preventDefault();
      divider.setPointerCapture(event.pointerId);
    });
    divider.addEventListener("pointermove", (event) => {
      if (divider.hasPointerCapture(event.pointerId)) this.#split(event.clientX, event.clientY);
    });
    divider.addEventListener("keydown", (event) => {
      if (!event.key.startsWith("Arrow") || event.altKey) return;
      event.preventDefault();
      const step = ["ArrowUp", "ArrowLeft"].includes(event.key) ? -48 : 48;
      const { x, y } = divider.getBoundingClientRect();
      this.#split(x + step, y + step);
    });
    this.#arrange();
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  #split(x, y) {
    const [box, layout] = [this.node.getBoundingClientRect(), this.chooser.value];
    const share = layout === "beside" ? (x - box.x) / box.width : (y - box.y) / box.height;
    splits[layout] = Math.round(clamp(100 * share, 10, 90));
    this.#arrange();
  }

  #arrange() {
    const layout = this.chooser.value;
    const split = splits[layout];
    this.node.dataset.layout = layout;
    this.source.style.flexBasis = split ? `${split}%` : "";
    this.divider.ariaOrientation = layout === "beside" ? "vertical" : "horizontal";
    this.divider.ariaValueNow = String(split ?? 50);
  }
}
