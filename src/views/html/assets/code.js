// One function's source beside its assembly. Selecting on one side marks the other.

import { detailOf } from "./detail.js";
import { element, titled } from "./dom.js";
import { figureCell, heatBar, stallBar } from "./figures.js";
import { Grid } from "./grid.js";
import { addressOf, codeLink } from "./links.js";
import { barScale, columnWidths } from "./tables.js";

/** @import { Costed, Instruction, Line, Listing, Page, Target } from "./types.js" */
/** @typedef {{ banner: string }} Banner A row that names a file or a loop. */

/** In characters: the longest text that a pane scrolls to show, and what comes before a text. */
const MAX_TEXT_WIDTH = 160;
const MARGIN_WIDTH = 18;

export class CodeView {
  /** The index of the selected line, or of the selected instruction's line. */
  line = /** @type {number | null} */ (null);
  detail = element("footer", "detail");

  /**
   * @param {Page} page
   * @param {number} index
   * @param {Listing} listing
   */
  constructor(page, index, listing) {
    this.index = index;
    this.listing = listing;
    this.source = this.#pane("source", listing.lines, (line) => this.#sourceCell(line));
    this.assembly = this.#pane("assembly", listing.instructions, (at) => this.#assemblyCell(at));
    const onSelect = (/** @type {Line | Instruction | Banner} */ row) => {
      if ("banner" in row) return;
      this.#select(row);
      history.replaceState(null, "", addressOf("code", this.#targetOf(row)));
    };
    this.source.onSelect = onSelect;
    this.assembly.onSelect = onSelect;
    this.source.onOpen = () => this.assembly.node.focus();
    this.assembly.onOpen = (row) => {
      const address = "banner" in row ? null : (row.jumps_to ?? row.waits_for?.[0]?.address);
      if (address) location.hash = addressOf("code", { function: index, address });
    };
    const { name, short, module } = page.functions[index];
    const title = titled(element("h1", "", short), name);
    const summary = element("span", "faint", `${module} · ${listing.summary}`);
    const panes = element("div", "panes", listing.lines.length > 0 && this.source.node);
    if (listing.instructions.length > 0) panes.append(this.assembly.node);
    this.detail.ariaLive = "polite";
    const toolbar = element("div", "toolbar", title, summary);
    this.node = element("section", "fill", toolbar, panes, this.detail);
    if (listing.lines.every(({ text }) => !text)) this.source.node.style.flexGrow = "0.6";
    this.source.show(sourceRows(listing));
    this.assembly.show(listing.instructions.flatMap(withLoopBanner));
  }

  /**
   * Selects what an address names, or else the hottest line.
   * @param {URLSearchParams} parameters
   */
  go(parameters) {
    const { lines, files, instructions } = this.listing;
    const instruction = instructions.find(({ address }) => address === parameters.get("address"));
    const file = parameters.get("file");
    const line = lines.find(
      (at) =>
        String(at.number) === parameters.get("line") && (!file || files[at.file].path === file),
    );
    const row = instruction ?? line ?? hottest(lines) ?? hottest(instructions);
    if (!row) return;
    this.#select(row, true);
    ("address" in row ? this.assembly : this.source).node.focus();
  }

  /**
   * @param {Line | Instruction} row
   * @param {boolean} arriving From another place, and not from a neighbouring row.
   */
  #select(row, arriving = false) {
    const { lines, instructions } = this.listing;
    this.line = "address" in row ? row.line : lines.indexOf(row);
    const own = instructions.filter(({ line }) => line === this.line);
    const instruction = "address" in row ? row : hottest(own);
    this.source.reveal(
      this.line === null ? -1 : this.source.items.indexOf(lines[this.line]),
      arriving,
    );
    this.assembly.reveal(instruction ? this.assembly.items.indexOf(instruction) : -1, arriving);
    this.detail.replaceChildren(...detailOf(this.index, this.listing, row));
  }

  /**
   * @param {Line | Instruction} row
   * @returns {Target}
   */
  #targetOf(row) {
    if ("address" in row) return { function: this.index, address: row.address };
    return { function: this.index, file: this.listing.files[row.file].path, line: row.number };
  }

  /**
   * @template {Line | Instruction} Row
   * @param {string} title
   * @param {Row[]} rows
   * @param {(row: Row) => HTMLElement} textCell
   * @returns {Grid<Row | Banner>}
   */
  #pane(title, rows, textCell) {
    const { time } = this.listing;
    const columns = this.listing.columns.map((column) => ({
      ...column,
      title: column.short ?? "",
    }));
    const shown = [...columns.keys()].filter((column) => columns[column].short);
    const [scale, widths] = [barScale(rows), columnWidths(columns, rows)];
    const longest = rows.reduce((most, { text }) => Math.max(most, text.length), 0);
    const stalled = rows.some((row) => row.stalls);
    const template = [
      "12ch",
      ...shown.map((column) => widths[column]),
      stalled ? "6ch" : "",
      `minmax(${Math.min(longest, MAX_TEXT_WIDTH) + MARGIN_WIDTH}ch, 1fr)`,
    ];
    const headings = [
      titled(element("span", "", "share"), "Of the function's time, with its 95% interval"),
      ...shown.map((at) => titled(element("span", "figure", columns[at].title), columns[at].hint)),
      ...(stalled ? [element("span", "", "stalls")] : []),
      element("span", "", title),
    ];
    return new Grid(title, template.join(" "), headings, (/** @type {Row | Banner} */ row) => {
      if ("banner" in row) return element("div", "banner", element("span", "", row.banner));
      const { cells } = row;
      const figures = shown.map((at) => (cells ? figureCell(cells[at]) : element("span")));
      const node = element(
        "div",
        cells ? "" : "cold",
        heatBar(cells?.[0], scale, time),
        ...figures,
      );
      if (stalled) node.append(stallBar(row.stalls));
      node.append(textCell(row));
      node.style.setProperty("--warmth", String((cells?.[0]?.[1] ?? 0) / (scale || 1)));
      if ("address" in row && row.line !== null && row.line === this.line)
        node.classList.add("kin");
      return node;
    });
  }

  /** @param {Line} line */
  #sourceCell(line) {
    const number = codeLink(this.#targetOf(line), "gutter", String(line.number));
    return titled(element("span", "text", number, line.text), line.text.trim());
  }

  /** @param {Instruction} instruction */
  #assemblyCell(instruction) {
    const { address, text, depth, jumps_to, cause } = instruction;
    const to = (/** @type {string} */ at) => ({ function: this.index, address: at });
    const cell = element(
      "span",
      "text",
      codeLink(to(address), "gutter", address.slice(2)),
      ...Array.from({ length: depth }, () => element("i", "nesting")),
      cause &&
        titled(codeLink(to(cause), "cause", `↖${cause.slice(2)}`), "Go to what it waits for"),
      jumps_to ? codeLink(to(jumps_to), "", text) : text,
    );
    return titled(cell, text);
  }
}

/**
 * @template {Costed} Row
 * @param {Row[]} rows
 * @returns {Row | undefined}
 */
function hottest(rows) {
  const time = (/** @type {Row} */ row) => (row.cells ? (row.cells[0]?.[1] ?? 0) : -1);
  return rows.reduce((best, row) => (time(row) > time(best) ? row : best), rows[0]);
}

/**
 * The lines, with a banner where a file starts and where lines are left out.
 * @param {Listing} listing
 * @returns {(Line | Banner)[]}
 */
function sourceRows({ lines, files }) {
  return lines.flatMap((line, index) => {
    const previous = lines[index - 1];
    if (previous?.file !== line.file) {
      const { path, note } = files[line.file];
      return [{ banner: note ? `${note}: ${path}` : path }, line];
    }
    return previous.number + 1 === line.number ? [line] : [{ banner: "⋯" }, line];
  });
}

/**
 * @param {Instruction} instruction
 * @returns {(Instruction | Banner)[]}
 */
function withLoopBanner(instruction) {
  const { starts_loop } = instruction;
  return starts_loop ? [{ banner: `↻ loop: ${starts_loop}` }, instruction] : [instruction];
}
