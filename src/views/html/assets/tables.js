// Functions, loops and lines, sortable and searchable.

import { button, element, titled } from "./dom.js";
import { barScale, columnWidths, figureCell, heatBar, legendOf, textsOf } from "./figures.js";
import { Grid } from "./grid.js";
import {
  absence,
  addressOf,
  amend,
  callsLink,
  codeLink,
  currentAddress,
  indexParameter,
  visit,
} from "./links.js";
import { profile } from "./profile.js";
import { Search } from "./search.js";

/** @import { Entry, Table, View } from "./types.js" */
/** @import { Child } from "./dom.js" */
/** @typedef {(entry: Entry) => [tier: number, value: string | number]} SortKey */

/**
 * A row's name, over a line of smaller print.
 * @param {Child[]} name
 * @param {Child[]} below
 */
export function namedCell(name, below) {
  const lines = [element("span", "name", ...name), element("span", "faint below", ...below)];
  return element("span", "named", ...lines);
}

/**
 * The width of a column of those cells.
 * @param {string[]} files The starts of the lines below, which are never cut.
 */
export function namedWidth(files) {
  const longest = files.reduce((most, file) => Math.max(most, file.length), 0);
  return `minmax(max(${longest + 2}ch, min(48ch, 100cqw - 12ch)), 1fr)`;
}

/**
 * Whichever way a column is sorted, measured figures come first, then upper bounds by their bound,
 * and then what is not known.
 * @param {number} column
 * @returns {SortKey}
 */
function figureKey(column) {
  return ({ cells }) => {
    const cell = cells[column];
    if (!cell) return [2, 0];
    if (/^[a-z]/.test(cell[0])) return [0, cell[0]];
    return cell[0].startsWith("<") ? [1, cell[3]] : [0, cell[1]];
  };
}

/**
 * @param {string} noun
 * @param {Table} table
 * @returns {View}
 */
export function tableView(noun, table) {
  const owner = (/** @type {Entry} */ entry) => profile.functions[entry.target.function];
  const nameOf = (/** @type {Entry} */ entry) => entry.text ?? owner(entry).short;
  const titles = table.columns.map(({ title }) => title);
  const keys = new Map(titles.map((title, column) => [title, figureKey(column)]));
  keys.set("name", (entry) => [0, nameOf(entry).toLowerCase()]);
  keys.set("where", (entry) => [0, entry.place.join(" ")]);
  const scale = barScale(table.entries);
  const listed = new Set(table.entries.map(({ target }) => target.function));
  const { parameters } = currentAddress();
  let [sort, rises] = [parameters.get("sort") ?? "", parameters.get("order") === "ascending"];
  /** @type {Map<string, HTMLElement>} */
  const sorters = new Map();

  function refresh() {
    const textOf = (/** @type {Entry} */ it) =>
      [it.text, owner(it).name, ...it.place, ...(it.remarks ?? [])].join(" ");
    const entries = table.entries.filter((it) => !search.words[0] || search.matches(textOf(it)));
    const key = keys.get(sort);
    if (key) {
      entries.sort((a, b) => {
        const [[tierA, valueA], [tierB, valueB]] = [key(a), key(b)];
        const order = Number(valueA > valueB) - Number(valueA < valueB);
        return tierA - tierB || (rises ? order : -order);
      });
    }
    for (const [title, sorter] of sorters) {
      sorter.dataset.order = title !== sort ? "" : rises ? "ascending" : "descending";
    }
    for (const cell of headings) {
      const sorted = cell.querySelector('[data-order$="ing"]');
      cell.ariaSort = sorted?.getAttribute("data-order") ?? null;
    }
    grid.show(entries);
    const omitted = table.omitted ? `; the ${table.omitted} coldest are not in this page` : "";
    search.count.textContent = `${entries.length} of ${table.entries.length} ${noun}${omitted}`;
    search.suggest("code", (it) => (noun === "functions" ? !listed.has(it) : !entries[0]));
  }

  /** @param {string} title */
  function sorter(title) {
    const node = button(title, () => {
      rises = sort === title ? !rises : !titles.includes(title);
      sort = title;
      amend({ sort, order: rises ? "ascending" : null, row: null }, true);
      refresh();
    });
    sorters.set(title, node);
    return node;
  }

  /** @param {Entry} entry */
  function drawRow(entry) {
    const { target, cells, place, remarks = [] } = entry;
    const name = titled(codeLink(target, "", nameOf(entry)), entry.text ?? owner(entry).name);
    const below = [
      place[0] && element("span", "file", place[0]),
      place[1] && titled(element("span", "", place[1]), owner(entry).name),
      ...remarks.map((remark) => titled(element("span", "remark", remark), remark)),
    ];
    const calls = noun === "functions" && callsLink(target.function, "callers");
    const named = namedCell([name, absence(target.function)], [...below, calls]);
    return element("div", "", heatBar(cells[0], scale), named, ...cells.slice(1).map(figureCell));
  }

  const headings = table.columns.map(({ title, hint }, column) =>
    titled(element("span", column > 0 ? "figure" : "", sorter(title)), hint),
  );
  headings.splice(1, 0, element("span", "", sorter("name"), " · ", sorter("where")));
  const [, ...widths] = columnWidths(titles, table.entries.map(textsOf));
  const names = namedWidth(table.entries.map(({ place }) => place[0]));
  const grid = new Grid(noun, `${names} ${widths.join(" ")}`, headings, drawRow, 2);
  grid.onSelect = (entry) => amend({ row: table.entries.indexOf(entry) });
  grid.onOpen = (entry) => visit(addressOf("code", entry.target));
  const onSearch = () => {
    amend({ row: null });
    refresh();
  };
  const search = new Search(`Search ${noun}`, onSearch, (step) => {
    grid.select(grid.cursor + step);
    grid.node.focus();
  });
  refresh();
  const toolbar = element("div", "toolbar", search.node, search.suggestions);
  const legend = legendOf(`${table.legend} Whiskers on a bar span its interval.`);
  return {
    node: element("section", "fill", toolbar, grid.node, legend),
    arrive() {
      const row = indexParameter("row", table.entries.length);
      if (row === null) return;
      grid.reveal(grid.items.indexOf(table.entries[row]), true);
      grid.node.focus();
    },
  };
}
