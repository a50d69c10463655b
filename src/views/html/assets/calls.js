// A function between its callers and its callees, however little time passes through each.

import { element, titled } from "./dom.js";
import { columnWidths, figureCell, heatBar, legendOf } from "./figures.js";
import { Grid } from "./grid.js";
import { headingOf, waysToSearch } from "./heading.js";
import {
  absence,
  addressOf,
  amend,
  codeLink,
  currentAddress,
  link,
  openCodeLink,
  visit,
} from "./links.js";
import { profile } from "./profile.js";
import { Search } from "./search.js";
import { namedCell, namedWidth } from "./tables.js";

/** @import { CallList, Calls, Launches, View } from "./types.js" */
/**
 * @typedef {object} Relation
 * @property {string} name
 * @property {string} file
 * @property {string[]} figures The first is its share.
 * @property {string | null} address
 * @property {number} [code] The function that it is, or is in.
 */

const LAUNCH_HEADINGS = ["share", "duration", "launches", "each"];

/**
 * @param {Calls} calls
 * @param {number} node
 */
function nodeName({ others }, node) {
  if (node < profile.functions.length) return profile.functions[node];
  const [module, name] = others[node - profile.functions.length];
  return { module, name, short: name };
}

/**
 * @param {Calls} calls
 * @param {CallList} list
 * @returns {Relation[]}
 */
function relationsOf(calls, [relatives, omitted, rest]) {
  const note = (/** @type {string} */ name, /** @type {string[]} */ figures) => [
    { name, file: "", figures, address: null },
  ];
  return [
    ...relatives.map(([node, figures]) => ({
      name: nodeName(calls, node).short,
      file: nodeName(calls, node).module,
      figures: calls.figures[figures],
      address: addressOf("calls", { function: node }),
      code: node < profile.functions.length ? node : undefined,
    })),
    ...(omitted ? note(`${omitted} more are not in this page`, []) : []),
    ...(rest ? note(rest[0], calls.figures[rest[1]]) : []),
  ];
}

/**
 * @param {Launches[] | undefined} all
 * @returns {Relation[]}
 */
function launchRelations(all = []) {
  return all.map(({ place, operation, target, figures }) => {
    const name = target && profile.functions[target.function].short;
    const by = operation ? `${place} (${operation})` : place;
    const address = target && addressOf("code", target);
    const shown = name ? { name, file: by } : { name: by, file: "" };
    return { ...shown, figures, address, code: target?.function };
  });
}

/**
 * @param {string} title
 * @param {string[]} titles
 * @param {Relation[]} relations
 * @param {Relation[]} all Those of every list, so that columns and bars line up.
 */
function relationGrid(title, titles, relations, all) {
  const shareOf = (/** @type {Relation} */ it) => parseFloat(it.figures[0]) || 0;
  const scale = all.reduce((most, it) => Math.max(most, shareOf(it)), 0);
  const [, ...widths] = columnWidths(
    titles,
    all.map(({ figures }) => figures),
  );
  const headings = titles.map((text, column) => element("span", column ? "figure" : "", text));
  headings.splice(1, 0, element("b", "", title));
  const drawRow = (/** @type {Relation} */ relation) => {
    const { name, file, figures, address, code } = relation;
    const label = titled(address ? link(address, "", name) : element("span", "faint", name), name);
    const isToCode = address?.startsWith("#code");
    const toCode = code !== undefined && !isToCode && codeLink({ function: code }, "", "open code");
    const named = namedCell([label], [element("span", "file", file), absence(code) ?? toCode]);
    const share = shareOf(relation);
    const cells = widths.map((_, at) => figureCell([figures[at + 1] ?? "", 1, 1, 1]));
    return element("div", "", heatBar([figures[0], share, share, share], scale), named, ...cells);
  };
  const template = [namedWidth(relations.map(({ file }) => file)), ...widths].join(" ");
  const grid = new Grid(title, template, headings, drawRow, 2);
  grid.onSelect = (relation) => amend({ row: `${title} ${relations.indexOf(relation)}` });
  grid.onOpen = ({ address }) => address && visit(address);
  return { title, relations, grid };
}

/**
 * @param {Calls} calls
 * @param {number} index
 * @returns {View}
 */
export function callsView(calls, index) {
  const node = calls.nodes[index];
  const [callers = [], callees = []] = (node?.lists ?? []).map((list) => relationsOf(calls, list));
  const [sites, kernels] = [node?.launched_by, node?.launches].map(launchRelations);
  const ofCalls = [...callers, ...callees];
  const lists = [
    relationGrid("callers", calls.headings, callers, ofCalls),
    relationGrid("callees", calls.headings, callees, ofCalls),
    relationGrid("launched from", LAUNCH_HEADINGS, sites, sites),
    relationGrid("kernels that it launches", LAUNCH_HEADINGS, kernels, kernels),
  ].filter(({ relations }) => relations.length > 0);

  const isFound = (/** @type {Relation} */ it) => search.matches(`${it.name} ${it.file}`);
  function refresh() {
    for (const { relations, grid } of lists) {
      grid.show(search.words.length > 0 ? relations.filter(isFound) : relations);
    }
    search.advance(
      lists.flatMap(({ grid }) => grid.items),
      -1,
      0,
    );
    search.suggest("calls", (other) => other !== index);
  }
  const search = new Search("Search functions", refresh, (step) => {
    const grid = lists.find((it) => it.grid.items.length > 0)?.grid;
    grid?.select(grid.cursor + step);
    (grid?.node ?? search.suggestions.querySelector("a"))?.focus();
  });
  refresh();

  const figures = calls.figures[node?.whole ?? -1] ?? [];
  const parts = calls.headings.map(
    (title, at) => /\d/.test(figures[at]) && `${title} ${figures[at]}`,
  );
  const ways = profile.functions[index]
    ? [openCodeLink({ function: index }), ...waysToSearch(index)]
    : [];
  const isKernel = profile.functions[index]?.device === "gpu";
  const none = isKernel
    ? "No launch of it has a stack. Stacks come from timing runs."
    : "No call of it, or by it, was sampled or counted.";
  const legend = [
    ofCalls.length > 0 || (lists.length === 0 && !isKernel) ? calls.legend : "",
    node?.launches || node?.launched_by ? "Kernels' shares are of all kernels' durations." : "",
  ];
  return {
    node: element(
      "section",
      "fill",
      headingOf(nodeName(calls, index), parts.filter(Boolean).join(", ")),
      element("div", "toolbar", search.node, ...ways, search.suggestions),
      element("div", "relations", ...lists.map(({ grid }) => grid.node)),
      lists.length > 0
        ? legendOf(legend.join(" "))
        : element("p", "absent", none, legend[0] && " ", legend[0]),
    ),
    arrive() {
      const row = currentAddress().parameters.get("row");
      for (const { title, relations, grid } of lists) {
        const relation = relations.find((_, at) => row === `${title} ${at}`);
        if (!relation) continue;
        grid.reveal(grid.items.indexOf(relation), true);
        grid.node.focus();
      }
    },
  };
}
