// A table of any length. Only the rows in sight exist, and the keyboard moves a cursor.

import { clamp, element } from "./dom.js";
import { visit } from "./links.js";

/** In pixels: a row of one line, and of two. */
const ROW_HEIGHTS = [24, 40];
const SPARE_ROWS = 8;
let gridsMade = 0;

/** @template Item */
export class Grid {
  /** @type {Item[]} */
  items = [];
  cursor = -1;
  /** @type {(item: Item) => void} Called when the user moves the cursor. */
  onSelect = () => {};
  /** @type {(item: Item) => void} Called on Enter, and on a double click. */
  onOpen = () => {};

  /**
   * @param {string} label
   * @param {string} columns A CSS grid template.
   * @param {HTMLElement[]} headings
   * @param {(item: Item) => HTMLElement} drawRow
   * @param {1 | 2} lines In each row.
   */
  constructor(label, columns, headings, drawRow, lines = 1) {
    this.rowHeight = ROW_HEIGHTS[lines - 1];
    this.drawRow = drawRow;
    this.body = element("div", "rows");
    const head = element("div", "row head", ...headings);
    head.role = "row";
    for (const heading of headings) heading.role = "columnheader";
    this.node = element("div", lines > 1 ? "grid tall" : "grid", head, this.body);
    Object.assign(this.node, { id: `grid${gridsMade++}`, role: "grid", ariaLabel: label });
    this.node.tabIndex = 0;
    this.node.style.setProperty("--columns", columns);
    this.node.style.setProperty("--row", `${this.rowHeight}px`);
    this.node.addEventListener("scroll", () => this.draw());
    this.node.addEventListener("keydown", (event) => this.#press(event));
    this.body.addEventListener("click", (event) => this.#click(event));
    new ResizeObserver(() => this.draw()).observe(this.node);
  }

  /** @param {Item[]} items */
  show(items) {
    this.items = items;
    this.cursor = -1;
    this.node.style.setProperty("--rows", String(items.length));
    this.node.ariaRowCount = String(items.length + 1);
    this.node.scrollTop = 0;
    this.draw();
  }

  /**
   * Puts the cursor on a row, and brings the row into sight.
   * @param {number} index
   * @param {boolean} roomy Whether what follows the row must be in sight too.
   */
  reveal(index, roomy = false) {
    this.cursor = index;
    const height = this.node.clientHeight - ROW_HEIGHTS[0] - this.rowHeight;
    const offset = index * this.rowHeight - this.node.scrollTop;
    if (index >= 0 && (offset < 0 || offset > (roomy ? height / 2 : height))) {
      const near = !roomy && offset >= -this.rowHeight && offset <= height + this.rowHeight;
      const wanted = near ? clamp(offset, 0, height) : clamp(height / 3, 0, 4 * this.rowHeight);
      this.node.scrollTop += offset - wanted;
    }
    this.draw();
  }

  draw() {
    const top = Math.floor(this.node.scrollTop / this.rowHeight);
    const first = Math.max(0, top - SPARE_ROWS);
    const last = top + Math.ceil(this.node.clientHeight / this.rowHeight) + SPARE_ROWS;
    const rows = this.items.slice(first, last).map((item, offset) => {
      const [row, index] = [this.drawRow(item), first + offset];
      row.classList.add("row");
      row.style.top = `${index * this.rowHeight}px`;
      Object.assign(row, { id: `${this.node.id}-${index}`, role: "row" });
      row.ariaRowIndex = String(index + 2);
      row.ariaSelected = String(index === this.cursor);
      for (const cell of row.children) cell.role = "gridcell";
      for (const anchor of row.querySelectorAll("a")) anchor.tabIndex = -1;
      return row;
    });
    this.body.replaceChildren(...rows);
    this.node.setAttribute("aria-activedescendant", `${this.node.id}-${this.cursor}`);
  }

  /** @param {number} index */
  select(index) {
    if (this.items.length === 0) return;
    this.reveal(clamp(index, 0, this.items.length - 1));
    this.onSelect(this.items[this.cursor]);
  }

  /** @param {MouseEvent} event */
  #click(event) {
    const anchor = event.target instanceof Element ? event.target.closest("a") : null;
    if (anchor && (event.ctrlKey || event.metaKey || event.shiftKey)) return;
    if (!anchor && getSelection()?.isCollapsed === false && event.detail < 2) return;
    const row = event.target instanceof Element ? event.target.closest(".row") : null;
    if (!row) return;
    // The row is selected before its link is followed, so that Back returns to it.
    event.preventDefault();
    this.select(Number(row.ariaRowIndex) - 2);
    if (anchor) visit(anchor.hash);
    else if (event.detail === 2) this.onOpen(this.items[this.cursor]);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.target !== this.node || event.altKey || event.ctrlKey || event.metaKey) return;
    const page = Math.max(1, Math.floor(this.node.clientHeight / this.rowHeight) - 2);
    const all = this.items.length;
    /** @type {Record<string, number | undefined>} */
    const steps = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: page,
      PageUp: -page,
      End: all,
      Home: -all,
    };
    const step = steps[event.key];
    if (step !== undefined) this.select(this.cursor + step);
    else if (event.key === "Enter" && this.cursor >= 0) this.onOpen(this.items[this.cursor]);
    else return;
    event.preventDefault();
  }
}
