// Usage: node scenarios.js BROWSER SCENARIO...
// Uses each SCENARIO.html as a person would. Any error, dialog or request on the way is a failure.

import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { navigate, withPage } from "./browser.js";
import * as cpu from "./cpu.js";
import * as gpu from "./gpu.js";

const [browser, ...scenarios] = process.argv.slice(2);

/** @type {Record<string, ((page: import("puppeteer-core").Page) => Promise<void>)[]>} */
const SCENARIOS = {
  cpu: [
    cpu.codeTabOpensTheFirstPlace,
    cpu.searchAndSort,
    cpu.tabsKeepTheFunction,
    cpu.linkedPanes,
    cpu.callersAndCallees,
    cpu.flameGraph,
    cpu.boundsSortLast,
    cpu.legibility,
    cpu.heldKey,
    cpu.codeThatIsLeftOut,
  ],
  gpu: [gpu.waitToCause, gpu.kernelsOnTheTimeline, gpu.counters, gpu.overlappingLanes].concat(
    // Only Chromium can be told to have fingers, and a system whose theme changes.
    browser === "chromium" ? [gpu.touch, gpu.themes] : [],
  ),
  hostile: [gpu.hostileText],
};

const faults = await withPage(browser, async (page) => {
  for (const scenario of scenarios) {
    await navigate(page, () => page.goto(pathToFileURL(`${scenario}.html`).href));
    for (const step of SCENARIOS[scenario]) await step(page);
  }
});
assert.deepEqual(faults, []);
