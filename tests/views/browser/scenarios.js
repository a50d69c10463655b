// Usage: node scenarios.js SCENARIO PAGE.html
// Uses the page as a person would. Any error, dialog or request on the way is a failure.

import assert from "node:assert/strict";
import { navigate, withPage } from "./browser.js";

/** @import { KeyInput, Page } from "puppeteer-core" */

const SELECTED_LINE = '[aria-label="source"] [aria-selected="true"]';
const SELECTED_INSTRUCTION = '[aria-label="assembly"] [aria-selected="true"]';

/**
 * @param {Page} page
 * @param {string} selector
 */
const textOf = (page, selector) => page.$eval(selector, (node) => node.textContent ?? "");

/**
 * Presses a key that leads to another view.
 * @param {Page} page
 * @param {KeyInput} key
 */
const goByKey = (page, key) => navigate(page, () => page.keyboard.press(key));

/**
 * @param {Page} page
 * @param {string} selector
 */
const goByClick = (page, selector) => navigate(page, () => page.click(selector));

/** @param {Page} page */
async function searchAndSort(page) {
  await goByKey(page, "2");
  assert.match(await textOf(page, ".rows .row"), /add_columns/);
  await page.focus(".head button");
  await page.keyboard.press("Enter");
  assert.equal(await textOf(page, '[aria-sort="ascending"]'), "name");
  assert.doesNotMatch(await textOf(page, ".rows .row"), /add_columns/);
  await page.keyboard.type("/fill COLUMNS.c");
  assert.equal((await page.$$(".rows .row")).length, 1);
  await page.keyboard.press("Enter");
  await page.keyboard.press("ArrowDown");
  await goByKey(page, "Enter");
  assert.equal(await textOf(page, "h1"), "fill");
}

/** @param {Page} page */
async function linkedPanes(page) {
  await goByKey(page, "1");
  await goByClick(page, ".card .item");
  assert.match(await textOf(page, SELECTED_LINE), /101M.*±.*17.*sums\[column\] \+=/);
  assert.match(await textOf(page, SELECTED_INSTRUCTION), /add edx, \[rax\]/);
  assert.ok(await page.$eval(`${SELECTED_LINE} .whiskers`, (node) => node.clientWidth > 0));
  await page.keyboard.press("Enter");
  await page.keyboard.press("ArrowDown");
  assert.match(await textOf(page, SELECTED_LINE), /16.*for \(int row/);
  await page.focus('[aria-label="source"]');
  await page.keyboard.press("ArrowUp");
  assert.match(page.url(), /columns\.c&line=15$/);
  await navigate(page, () => page.reload());
  assert.match(await textOf(page, SELECTED_LINE), /15.*for \(int column/);
}

/** @param {Page} page */
async function flameGraph(page) {
  await goByKey(page, "5");
  await page.keyboard.type("/add_columns");
  assert.match(await textOf(page, ".status"), /^\d\d% matches/);
  const width = () => page.$eval(".flame .match", (node) => node.getBoundingClientRect().width);
  const before = await width();
  await page.click(".flame .match");
  assert.ok((await width()) > before);
  await page.keyboard.press("ArrowUp");
  assert.match(await textOf(page, ".status"), /· main/);
  await goByClick(page, ".status a");
  assert.equal(await textOf(page, "h1"), "main");
}

/** @param {Page} page */
async function themes(page) {
  const isDark = () =>
    page.evaluate(() => parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 128);
  assert.equal(await isDark(), false);
  await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: "dark" }]);
  assert.equal(await isDark(), true);
  await page.click("#theme");
  assert.equal(await isDark(), false);
}

/** @param {Page} page */
async function waitToCause(page) {
  assert.match(await textOf(page, ".card .item"), /32 sectors per request where 4 would do/);
  await goByClick(page, ".card .item");
  assert.ok(await page.$(`${SELECTED_INSTRUCTION} .stall[title^="long_scoreboard"]`));
  assert.match(await textOf(page, ".detail"), /Holds up/);
  await goByClick(page, ".detail a::-p-text(FADD)");
  assert.match(await textOf(page, ".detail"), /Waits for/);
  assert.doesNotMatch(await textOf(page, SELECTED_INSTRUCTION), /LDG/);
  await goByClick(page, `${SELECTED_INSTRUCTION} .cause`);
  assert.match(await textOf(page, SELECTED_INSTRUCTION), /LDG/);
}

/** @param {Page} page */
async function timelines(page) {
  await goByClick(page, 'nav a[href^="#timeline"]');
  const watch = ".timeline:last-child";
  assert.equal(await textOf(page, `${watch} h2`), "watch run");
  await page.$eval(watch, (node) => node.scrollIntoView());
  const box = await (await page.$(`${watch} canvas`))?.boundingBox();
  assert.ok(box);
  await page.mouse.move(box.x + box.width / 2, box.y + 60);
  assert.match(await textOf(page, `${watch} .status`), /µs at .* · watched/);
  await page.mouse.move(box.x + box.width / 2, box.y + 130);
  assert.equal(await textOf(page, `${watch} .status`), "42 % · dram_utilization on GPU 0");
  await page.click(`${watch} button + button`);
  await page.mouse.move(box.x + 5, box.y + 60);
  assert.match(await textOf(page, `${watch} .status`), /watched/);
}

/** @param {Page} page */
async function hostileText(page) {
  const addresses = await page.$$eval("nav a", (tabs) => tabs.map((tab) => tab.href));
  assert.ok(addresses.length >= 7);
  for (const address of [...addresses, `${addresses[0]}?device=9`, `${addresses[5]}?function=x`]) {
    await navigate(page, () => page.goto(address));
    assert.equal(await page.$("img"), null);
    assert.match(await textOf(page, "body"), /<\/script><img src=x/);
  }
}

/** @type {Record<string, ((page: Page) => Promise<void>)[]>} */
const SCENARIOS = {
  cpu: [searchAndSort, linkedPanes, flameGraph, themes],
  gpu: [waitToCause, timelines],
  hostile: [hostileText],
};

const [scenario, path] = process.argv.slice(2);
const faults = await withPage(path, async (page, url) => {
  await navigate(page, () => page.goto(url));
  for (const step of SCENARIOS[scenario]) await step(page);
});
assert.deepEqual(faults, []);
