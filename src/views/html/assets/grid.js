// A table of any length. Only the rows in sight exist, and the keyboard moves a cursor.

import { element } from "./dom.js";

const ROW_HEIGHT = 24;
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
   */
  constructor(label, columns, headings, drawRow) {
    this.drawRow = drawRow;
    this.body = element("div", "rows");
    const head = element("div", "row head", ...headings);
    head.role = "row";
    for (const heading of headings) heading.role = "columnheader";
    this.node = element("div", "grid", head, this.body);
    Object.assign(this.node, { id: `grid${gridsMade++}`, role: "grid", ariaLabel: label });
    this.node.tabIndex = 0;
    this.node.style.setProperty("--columns", columns);
    this.node.style.setProperty("--row", `${ROW_HEIGHT}px`);
    this.node.addEventListener("scroll", () => this.draw());
    this.node.addEventListener("keydown", (event) => this.#press(event));
    this.body.addEventListener("click", (event) => this.#click(event));
    new ResizeObserver(() => this.draw()).observe(this.node);
  }

  /** @param {Item[]} items */
  show(items) {
    this.items = items;
    this.cursor = -1;
    this.body.style.height = `${items.length * ROW_HEIGHT}px`;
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
    const height = this.node.clientHeight - 2 * ROW_HEIGHT;
    const offset = index * ROW_HEIGHT - this.node.scrollTop;
    if (index >= 0 && (offset < 0 || offset > (roomy ? height / 2 : height))) {
      const near = !roomy && offset >= -ROW_HEIGHT && offset <= height + ROW_HEIGHT;
      const wanted = near ? Math.min(Math.max(offset, 0), height) : 4 * ROW_HEIGHT;
      this.node.scrollTop += offset - wanted;
    }
    this.draw();
  }

  draw() {
    const top = Math.floor(this.node.scrollTop / ROW_HEIGHT);
    const first = Math.max(0, top - SPARE_ROWS);
    const last = top + Math.ceil(this.node.clientHeight / ROW_HEIGHT) + SPARE_ROWS;
    const rows = this.items.slice(first, last).map((item, offset) => {
      const [row, index] = [this.drawRow(item), first + offset];
      row.classList.add("row");
      row.style.top = `${index * ROW_HEIGHT}px`;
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
  #select(index) {
    if (this.items.length === 0) return;
    this.reveal(Math.min(Math.max(index, 0), this.items.length - 1));
    this.onSelect(this.items[this.cursor]);
  }

  /** @param {MouseEvent} event */
  #click(event) {
    if (event.target instanceof Element && event.target.closest("a")) return;
    if (getSelection()?.isCollapsed === false && event.detail < 2) return;
    this.#select(Math.floor((event.clientY - this.body.getBoundingClientRect().top) / ROW_HEIGHT));
    if (event.detail === 2) this.onOpen(this.items[this.cursor]);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.target !== this.node || event.altKey || event.ctrlKey || event.metaKey) return;
    const page = Math.floor(this.node.clientHeight / ROW_HEIGHT) - 2;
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
    if (step !== undefined) this.#select(this.cursor + step);
    else if (event.key === "Enter" && this.cursor >= 0) this.onOpen(this.items[this.cursor]);
    else return;
    event.preventDefault();
  }
}
