// One function's source and its assembly. Selecting in one marks the other.

import { detailOf, findingsAt, targetOf } from "./detail.js";
import { element, titled } from "./dom.js";
import { barScale, columnWidths, figureCell, heatBar, stallBar, textsOf } from "./figures.js";
import { Grid } from "./grid.js";
import { headingOf, waysFromCode } from "./heading.js";
import { addressOf, amend, codeLink, currentAddress, visit } from "./links.js";
import { Panes } from "./panes.js";
import { profile } from "./profile.js";
import { Search } from "./search.js";

/** @import { Costed, Instruction, Line, Listing } from "./types.js" */
/** @typedef {{ banner: string, aside?: string }} Banner A row that names a file or a loop. */

/** In characters: the longest text that a pane scrolls to show, and what comes before a text. */
const MAX_TEXT_WIDTH = 160;
const MARGIN_WIDTH = 18;

export class CodeView {
  selected = /** @type {Line | Instruction | null} */ (null);
  /** The index of the selected line, or of the selected instruction's line. */
  line = /** @type {number | null} */ (null);
  matches = /** @type {(Line | Instruction)[]} */ ([]);
  detail = element("aside", "detail");

  /**
   * @param {number} index
   * @param {Listing} listing
   */
  constructor(index, listing) {
    this.index = index;
    this.listing = listing;
    const { lines, instructions } = listing;
    const onSearch = () => {
      this.#find();
      if (!this.selected || !this.matches.includes(this.selected)) this.#step(1);
    };
    this.search = new Search("Search this code", onSearch, (step) => this.#step(step));
    this.source = this.#pane("source", lines, (line) => this.#sourceCell(line));
    this.assembly = this.#pane("assembly", instructions, (at) => this.#assemblyCell(at));
    const onSelect = (/** @type {Line | Instruction | Banner} */ row) => {
      if (!("banner" in row)) this.#select(row);
    };
    this.source.onSelect = onSelect;
    this.assembly.onSelect = onSelect;
    this.source.onOpen = () => this.assembly.node.focus();
    this.assembly.onOpen = (row) => {
      const address = "banner" in row ? null : (row.jumps_to ?? row.waits_for?.[0]?.address);
      if (address) visit(addressOf("code", { function: index, address }));
    };
    const reselect = () => this.selected && this.#select(this.selected, true);
    const hasBoth = lines.length > 0 && instructions.length > 0;
    const panes = hasBoth && new Panes(this.source.node, this.assembly.node, reselect);
    const alone = lines.length > 0 ? this.source : this.assembly;
    const body = panes ? panes.node : element("div", "panes", alone.node);
    this.source.node.classList.toggle(
      "textless",
      lines.every(({ text }) => !text),
    );
    this.detail.ariaLive = "polite";
    const { node, suggestions } = this.search;
    this.node = element(
      "section",
      "fill",
      headingOf(profile.functions[index], listing.summary),
      element("div", "toolbar", node, panes && panes.chooser, ...waysFromCode(index), suggestions),
      element("div", "code", body, this.detail),
    );
    this.source.show(sourceRows(listing));
    this.assembly.show(instructions.flatMap(withLoopBanner));
  }

  /** Selects what the address names, or else the hottest line. */
  arrive() {
    const { lines, files, instructions } = this.listing;
    const { parameters } = currentAddress();
    const [address, file, number] = ["address", "file", "line"].map((it) => parameters.get(it));
    const instruction = instructions.find((it) => it.address === address);
    const onLine = lines.filter((at) => String(at.number) === number);
    const pathOf = (/** @type {Line} */ at) => files[at.file].path;
    // A file may be given by its name alone.
    const line =
      onLine.find((at) => !file || pathOf(at) === file) ??
      onLine.find((at) => pathOf(at).endsWith(`/${file}`));
    const row = instruction ?? line ?? hottest(lines) ?? hottest(instructions);
    if (!row) return;
    this.search.read();
    this.selected = row;
    this.#find();
    this.#select(row, true);
    if ((address || number) && !instruction && !line) {
      const text = `${address ?? `Line ${number}`} is not in this code. This is its hottest part.`;
      this.detail.prepend(element("p", "warning", text));
    }
    ("address" in row ? this.assembly : this.source).node.focus();
  }

  #find() {
    const { search, listing } = this;
    const lines = listing.lines.filter(({ text }) => search.matches(text));
    const instructions = listing.instructions.filter(({ address, text }) =>
      search.matches(`${address} ${text}`),
    );
    this.matches = [...lines, ...instructions];
    search.advance(this.matches, this.#position(), 0);
    search.suggest("code", (index) => index !== this.index && this.matches.length === 0);
    this.source.draw();
    this.assembly.draw();
  }

  #position() {
    return this.selected ? this.matches.indexOf(this.selected) : -1;
  }

  /** @param {number} step */
  #step(step) {
    const match = this.search.advance(this.matches, this.#position(), step);
    if (match) this.#select(match, true);
  }

  /**
   * @param {Line | Instruction} row
   * @param {boolean} arriving From another place, and not from a neighbouring row.
   */
  #select(row, arriving = false) {
    const { lines, instructions } = this.listing;
    this.selected = row;
    this.line = "address" in row ? row.line : lines.indexOf(row);
    const own = instructions.filter(({ line }) => line === this.line);
    const instruction = "address" in row ? row : hottest(own);
    this.detail.replaceChildren(...detailOf(this.index, this.listing, row));
    this.source.reveal(
      this.line === null ? -1 : this.source.items.indexOf(lines[this.line]),
      arriving,
    );
    this.assembly.reveal(instruction ? this.assembly.items.indexOf(instruction) : -1, arriving);
    amend({ file: null, line: null, address: null, ...targetOf(this.index, this.listing, row) });
  }

  /**
   * @template {Line | Instruction} Row
   * @param {string} title
   * @param {Row[]} rows
   * @param {(row: Row) => HTMLElement} textCell
   * @returns {Grid<Row | Banner>}
   */
  #pane(title, rows, textCell) {
    const { columns } = this.listing;
    const titles = columns.map(({ short }) => short ?? "");
    const isShown = (/** @type {number} */ at) => titles[at] && rows.some((it) => it.cells?.[at]);
    const shown = [...columns.keys()].filter(isShown);
    const [scale, widths] = [barScale(rows), columnWidths(titles, rows.map(textsOf))];
    const length = (/** @type {Row} */ row) => [row.text, ...this.#remarks(row)].join("   ").length;
    const longest = rows.reduce((most, row) => Math.max(most, length(row)), 0);
    const stalled = rows.some((row) => row.stalls);
    const textWidth = `minmax(${Math.min(longest, MAX_TEXT_WIDTH) + MARGIN_WIDTH}ch, 1fr)`;
    const template = [...shown.map((column) => widths[column]), stalled ? "6ch" : "", textWidth];
    const headings = [
      titled(element("span", "", "share"), "Of the function's time, with its 95% interval"),
      ...shown.map((at) => titled(element("span", "figure", titles[at]), columns[at].hint)),
      ...(stalled ? [element("span", "stalls", "causes")] : []),
      element("span", "", title),
    ];
    const grid = new Grid(
      title,
      template.join(" "),
      headings,
      (/** @type {Row | Banner} */ row) => {
        if ("banner" in row) {
          const text = element("span", "", row.banner, element("span", "faint", row.aside));
          return element("div", "banner", titled(text, `${row.banner} ${row.aside ?? ""}`));
        }
        const { cells } = row;
        const figures = shown.map((at) =>
          cells ? figureCell(cells[at]) : element("span", "figure"),
        );
        // The upper bounds of code that was given no time would bury the costs that matter.
        const heat = heatBar(cells?.[0]?.[1] ? cells[0] : null, scale);
        const node = element("div", cells ? "" : "cold", heat, ...figures);
        if (stalled) node.append(stallBar(row.stalls));
        const remarks = this.#remarks(row).map((remark) => element("span", "remark", remark));
        node.appendChild(textCell(row)).append(...remarks);
        node.style.setProperty("--warmth", String((cells?.[0]?.[1] ?? 0) / (scale || 1)));
        node.classList.toggle(
          "kin",
          "address" in row && row.line !== null && row.line === this.line,
        );
        node.classList.toggle("flagged", findingsAt(this.listing, row).length > 0);
        node.classList.toggle("match", this.matches.includes(row));
        return node;
      },
    );
    grid.node.style.setProperty("--text", textWidth);
    return grid;
  }

  /**
   * What goes after a row's text: its findings, which say more than its remarks, or else those.
   * @param {Line | Instruction} row
   */
  #remarks(row) {
    const causes = findingsAt(this.listing, row).map(({ cause }) => cause);
    // The link before an instruction says what it waits for.
    const isLinked = (/** @type {string} */ it) => "cause" in row && it.startsWith("waits for");
    return causes.length > 0 ? causes : (row.remarks ?? []).filter((it) => !isLinked(it));
  }

  /** @param {Line} line */
  #sourceCell(line) {
    const target = targetOf(this.index, this.listing, line);
    const text = line.text.trimStart();
    const indent = element("span", "indent", line.text.slice(0, line.text.length - text.length));
    const number = codeLink(target, "gutter", String(line.number));
    return titled(element("span", "text", number, indent, text), text);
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
      const cut = path.lastIndexOf("/") + 1;
      const aside = `${note ? ` (${note})` : ""}${cut > 0 ? ` in ${path.slice(0, cut)}` : ""}`;
      return [{ banner: path.slice(cut), aside }, line];
    }
    return previous.number + 1 === line.number ? [line] : [{ banner: "⋯" }, line];
  });
}

/**
 * @param {Instruction} instruction
 * @returns {(Instruction | Banner)[]}
 */
function withLoopBanner(instruction) {
  if (!instruction.starts_loop) return [instruction];
  // Rows do not wrap, so a loop's figures take as many as a pane needs.
  const room = Math.max(44, innerWidth / 12);
  const lines = ["↻ loop:"];
  for (const part of instruction.starts_loop.split(/(?<=,) /)) {
    if (`${lines.at(-1)} ${part}`.length > room) lines.push("\u00a0");
    lines[lines.length - 1] += ` ${part}`;
  }
  return [...lines.map((banner) => ({ banner })), instruction];
}
