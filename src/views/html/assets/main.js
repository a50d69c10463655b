// Shows the view that the address names.

import { CodeView } from "./code.js";
import { element, required, unpack } from "./dom.js";
import { flameView } from "./flame.js";
import { addressOf, currentAddress, link } from "./links.js";
import { overview } from "./overview.js";
import { tableView } from "./tables.js";
import { TimelineView } from "./timeline.js";

/** @import { Listing, Page, Timeline } from "./types.js" */

/** @type {Page} */
const profile = await unpack("profile");
const stage = required("main");
/** @type {CodeView | null} Kept, so that going back to it finds it as it was. */
let openCode = null;
let deviceIndex = 0;

const VIEWS = [
  ["overview", "Overview"],
  ["functions", "Functions"],
  ["loops", "Loops"],
  ["lines", "Lines"],
  ["sites", "Launch sites"],
  ["operators", "Operators"],
  ["flame", "Flame graph"],
  ["code", "Code"],
  ["timeline", "Timeline"],
  ["waits", "System and waiting"],
];

/**
 * The id of the block of data without which a view has nothing to show.
 * @param {string} view
 */
function blockOf(view) {
  if (view === "overview") return "profile";
  if (view === "timeline") return view;
  return (view === "code" ? "functions" : view) + deviceIndex;
}

function availableViews() {
  return VIEWS.filter(([view]) => document.getElementById(blockOf(view)));
}

/** @param {string} current */
function drawTabs(current) {
  const tab = (/** @type {string} */ address, /** @type {string} */ title, active = false) => {
    const node = link(address, "", title);
    node.ariaCurrent = active ? "page" : null;
    return node;
  };
  const tabs = availableViews().map(([view, title]) =>
    tab(addressOf(view, deviceIndex ? { device: deviceIndex } : {}), title, view === current),
  );
  const devices = profile.devices.map((part, device) =>
    tab(addressOf(current, { device }), part.device.toUpperCase(), device === deviceIndex),
  );
  const switcher = devices.length > 1 ? [element("span", "devices", ...devices)] : [];
  required("nav").replaceChildren(...tabs, ...switcher);
}

/** @param {URLSearchParams} parameters */
async function showCode(parameters) {
  const last = openCode?.listing.device === deviceIndex ? openCode.index : null;
  const first = profile.devices[deviceIndex].hottest[0].target.function;
  const index = Number(parameters.get("function") ?? last ?? first);
  if (openCode?.index !== index) {
    /** @type {Listing | null} */
    const listing = await unpack(`listing${index}`);
    if (!listing) {
      const text =
        `This page has no code for ${profile.functions[index]?.short ?? "that function"}. ` +
        "Either its code is not known, or it was left out to keep the page small: " +
        "`cyclemap html --filter REGEX` puts the functions that match first.";
      return stage.replaceChildren(element("p", "absent", text));
    }
    openCode = new CodeView(profile, index, listing);
  }
  deviceIndex = openCode.listing.device;
  if (!openCode.node.isConnected) stage.replaceChildren(openCode.node);
  openCode.go(parameters);
}

/** @param {string} view */
async function build(view) {
  const device = profile.devices[deviceIndex];
  if (view === "overview") return overview(profile, device);
  const data = await unpack(blockOf(view));
  if (view === "flame" || view === "waits") return flameView(profile, data);
  if (view !== "timeline") return tableView(profile, view, data, device.total);
  const timelines = /** @type {Timeline[]} */ (data);
  return element("section", "", ...timelines.map((run) => new TimelineView(run).node));
}

async function route() {
  const { view: asked, parameters } = currentAddress();
  const device = Number(parameters.get("device"));
  deviceIndex = profile.devices[device] ? device : 0;
  const wanted = asked || (profile.devices.length > 0 ? "overview" : "timeline");
  const view = availableViews().some(([name]) => name === wanted) ? wanted : "overview";
  if (view === "code") await showCode(parameters);
  else stage.replaceChildren(await build(view));
  drawTabs(view);
  stage.dataset.shown = location.hash;
}

let routed = Promise.resolve();
/** Views take time to unpack, so they take turns, or an earlier one might be shown last. */
function routeInTurn() {
  routed = routed.then(route, route);
}

function switchTheme() {
  const root = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.style.colorScheme = (root.style.colorScheme || preferred) === "dark" ? "light" : "dark";
  if (stage.querySelector("canvas")) routeInTurn();
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
  const typing = event.target instanceof HTMLInputElement;
  if (typing && event.key === "Enter") {
    return stage.querySelector(".grid") && required(".grid").focus();
  }
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "/") {
    event.preventDefault();
    stage.querySelector("input")?.focus();
  } else if (/^[1-9]$/.test(event.key)) {
    required("nav").querySelectorAll("a")[Number(event.key) - 1]?.click();
  }
}

document.title = `${profile.command} · cyclemap`;
Object.assign(required("#command"), { textContent: profile.command, title: profile.command });
required("#theme").addEventListener("click", switchTheme);
addEventListener("keydown", shortcut);
addEventListener("hashchange", routeInTurn);
routeInTurn();
