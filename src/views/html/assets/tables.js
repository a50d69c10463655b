// Functions, loops and lines, sortable and searchable.

import { button, element, searchBox, titled } from "./dom.js";
import { figureCell, heatBar } from "./figures.js";
import { Grid } from "./grid.js";
import { addressOf, codeLink } from "./links.js";

/** @import { Entry, Page, Table } from "./types.js" */
/** @typedef {(entry: Entry) => string | number} SortKey */

/**
 * The time at which a bar is full: the largest upper bound.
 * @param {{ cells: import("./types.js").Cells | null }[]} rows
 */
export function barScale(rows) {
  return rows.reduce((most, { cells }) => Math.max(most, cells?.[0]?.[1] ? cells[0][3] : 0), 0);
}

/**
 * A CSS width for each column, which fits its longest text.
 * @param {import("./types.js").Column[]} columns
 * @param {{ cells: import("./types.js").Cells | null }[]} rows
 */
export function columnWidths(columns, rows) {
  return columns.map(({ title }, index) => {
    const longest = (/** @type {number} */ most, /** @type {(typeof rows)[0]} */ row) =>
      Math.max(most, row.cells?.[index]?.[0].length ?? 0);
    return `${rows.reduce(longest, title.length) + 1}ch`;
  });
}

/**
 * @param {Page} page
 * @param {string} noun
 * @param {Table} table
 * @param {number} total
 */
export function tableView(page, noun, table, total) {
  const owner = (/** @type {Entry} */ entry) => page.functions[entry.target.function];
  const nameOf = (/** @type {Entry} */ entry) => entry.text ?? owner(entry).short;
  const scale = barScale(table.entries);
  const count = element("span", "faint");
  /** @type {{ words: string[], key: SortKey | null, descending: boolean }} */
  const state = { words: [], key: null, descending: true };

  function refresh() {
    const { words, key, descending } = state;
    const entries = table.entries.filter((entry) => {
      if (words.length === 0) return true;
      const text = `${entry.text ?? ""} ${owner(entry).name} ${entry.place}`.toLowerCase();
      return words.every((word) => text.includes(word));
    });
    const sign = descending ? -1 : 1;
    if (key) entries.sort((a, b) => sign * (Number(key(a) > key(b)) - Number(key(a) < key(b))));
    grid.show(entries);
    const omitted = table.omitted ? `; the ${table.omitted} coldest are not in this page` : "";
    count.textContent = `${entries.length} of ${table.entries.length} ${noun}${omitted}`;
  }

  /**
   * @param {string} title
   * @param {SortKey} key
   * @param {boolean} numeric
   */
  function heading(title, key, numeric) {
    const cell = element("span", numeric ? "figure" : "");
    const sort = () => {
      state.descending = state.key === key ? !state.descending : numeric;
      state.key = key;
      for (const other of headings) other.ariaSort = null;
      cell.ariaSort = state.descending ? "descending" : "ascending";
      refresh();
    };
    cell.append(button(title, sort));
    return cell;
  }

  const headings = [
    element("span", "", "share"),
    heading("name", (entry) => nameOf(entry).toLowerCase(), false),
    heading("where", (entry) => entry.place, false),
    ...table.columns.map(({ title, hint }, index) =>
      titled(
        heading(title, (entry) => entry.cells[index]?.[1] ?? -1, true),
        hint,
      ),
    ),
  ];
  const widths = ["20ch", "minmax(24ch, 2fr)", "minmax(14ch, 1fr)"];
  const template = [...widths, ...columnWidths(table.columns, table.entries)].join(" ");
  const grid = new Grid(noun, template, headings, (/** @type {Entry} */ entry) =>
    element(
      "div",
      "",
      heatBar(entry.cells[0], scale, total),
      titled(element("span", "", codeLink(entry.target, "", nameOf(entry))), owner(entry).name),
      titled(element("span", "faint", entry.place), entry.place),
      ...entry.cells.map(figureCell),
    ),
  );
  grid.onOpen = (entry) => (location.hash = addressOf("code", entry.target));
  const search = searchBox(`Search ${noun}`, (words) => {
    state.words = words;
    refresh();
  });
  refresh();
  return element("section", "fill", element("div", "toolbar", search, count), grid.node);
}
