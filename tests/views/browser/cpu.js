// Scenarios for a profile of `examples/columns.c`.

import assert from "node:assert/strict";
import {
  SELECTED,
  SELECTED_INSTRUCTION,
  SELECTED_LINE,
  addressMatches,
  boxOf,
  goByClick,
  goByKey,
  goTo,
  survivesReload,
  textOf,
  textsOf,
  travel,
} from "./steps.js";

/** @import { Page } from "puppeteer-core" */

/** @param {Page} page */
export async function codeTabOpensTheFirstPlace(page) {
  const address = await page.$eval("nav a::-p-text(Code)", (tab) => tab.getAttribute("href"));
  assert.match(address ?? "", /^#code\?function=0&.*line=17/);
}

/** @param {Page} page */
export async function searchAndSort(page) {
  await goByKey(page, "2");
  assert.match(await textOf(page, ".rows .row"), /add_columns/);
  assert.match(await textOf(page, ".key"), /< an upper bound/);
  await page.click(".head button::-p-text(name)");
  assert.match(await textOf(page, '[aria-sort="ascending"]'), /name/);
  assert.doesNotMatch(await textOf(page, ".rows .row"), /add_columns/);
  await page.keyboard.type("/fill S.c");
  assert.equal((await page.$$(".rows .row")).length, 1);
  await page.keyboard.press("Enter");
  await goByKey(page, "Enter");
  assert.equal(await textOf(page, "h1"), "fill");

  await travel(page, -1);
  assert.match(await textOf(page, SELECTED), /fill/);
  await survivesReload(page, /sort=name.*search=fill/, ".rows .row, [aria-sort], .count");
  await travel(page, -1);
  assert.equal(await page.$("[aria-sort]"), null);
  await travel(page, 2);
  assert.equal(await textOf(page, "h1"), "fill");
}

/** @param {Page} page */
export async function tabsKeepTheFunction(page) {
  await goByKey(page, "1");
  await goByClick(page, "nav a::-p-text(Code)");
  assert.equal(await textOf(page, "h1"), "fill");
  await survivesReload(page, /^#code\?function=1&file=.*&line=\d+$/, `h1, ${SELECTED_LINE}`);
}

/** @param {Page} page */
export async function linkedPanes(page) {
  await goByKey(page, "1");
  await goByClick(page, ".card .item");
  assert.match(await textOf(page, SELECTED_LINE), /101M.*±.*17.*sums\[column\] \+=/);
  assert.match(await textOf(page, SELECTED_INSTRUCTION), /add edx, \[rax\]/);
  assert.ok((await boxOf(page, `${SELECTED_LINE} .whiskers`)).width > 0);
  await page.keyboard.press("Enter");
  await page.keyboard.press("ArrowDown");
  assert.match(await textOf(page, SELECTED_LINE), /16.*for \(int row/);
  await page.keyboard.type("/jne");
  assert.match(await textOf(page, SELECTED_INSTRUCTION), /jne 0x1240.*taken >99%/);
  await page.keyboard.press("Enter");
  assert.match(await textOf(page, ".count"), /^2 of \d found/);
  await survivesReload(page, /address=0x12(?!4d).*search=jne/, `${SELECTED}, .count`);
  await goTo(page, "#code?function=0&line=999");
  assert.match(await textOf(page, ".detail"), /Line 999 is not in this code/);
}

/** @param {Page} page */
export async function callersAndCallees(page) {
  await goByClick(page, ".toolbar a::-p-text(Callers)");
  assert.match(await textOf(page, '[aria-label="callers"] .rows .row'), /^\d\d%main/);
  await goByClick(page, '[aria-label="callers"] .name a');
  const callees = await textsOf(page, '[aria-label="callees"] .name');
  assert.deepEqual(callees.slice(0, 2), ["add_columns", "fill"]);
  await goByClick(page, '[aria-label="callees"] .row:nth-child(2) .below a');
  assert.equal(await textOf(page, "h1"), "fill");
  await travel(page, -1);
  assert.match(await textOf(page, SELECTED), /fill/);
}

/** @param {Page} page */
export async function flameGraph(page) {
  await goByKey(page, "5");
  await page.keyboard.type("/add_col");
  assert.match(await textOf(page, ".matched"), /^\d\d% matches/);
  const before = await boxOf(page, ".flame .match");
  await page.click(".flame .match");
  assert.ok((await boxOf(page, ".flame .match")).width > before.width);
  await survivesReload(page, /search=add_col&zoom=\d/, ".flame button, .status");
  await page.keyboard.press("ArrowUp");
  assert.match(await textOf(page, ".status"), /· main/);
  await goByClick(page, ".status a");
  assert.equal(await textOf(page, "h1"), "main");

  // It has under a thousandth of the time, so it is drawn only because it is searched for.
  await goTo(page, "#flame?search=check_match");
  assert.equal(await textOf(page, ".flame .match"), "check_match");
  await goByClick(page, ".suggestions a");
  assert.match(await textOf(page, '[aria-label="callers"] .name'), /do_lookup_x/);
}

/** @param {Page} page */
export async function boundsSortLast(page) {
  await goTo(page, "#lines?search=columns.c&sort=cycles+each");
  const column = (await textsOf(page, ".head > *")).indexOf("cycles each") + 1;
  const cells = await textsOf(page, `.rows .row > :nth-child(${column})`);
  const valueOf = (/** @type {string} */ text) =>
    parseFloat(text.replace(/[<,]/g, "")) * 1000 ** ("kMG".indexOf(text.at(-1) ?? "") + 1);
  const bounds = cells.filter((text) => text.startsWith("<")).map(valueOf);
  assert.match(cells.map((text) => text[0]).join(""), /^\d+<{3,}–*$/);
  assert.deepEqual(
    bounds,
    bounds.toSorted((a, b) => b - a),
  );
}

/** @param {Page} page */
export async function codeThatIsLeftOut(page) {
  await page.$eval("#listing1", (block) => block.remove());
  await goTo(page, "#functions");
  assert.match(await textOf(page, ".rows .row:nth-child(2) .name"), /^fillcode left out$/);
  await goByClick(page, ".rows .row:nth-child(2) .name a");
  assert.match(await textOf(page, ".absent"), /left out.*--filter 'fill'/);
  await goByClick(page, ".heading a");
  assert.match(await textOf(page, '[aria-label="callers"] .name'), /main/);
}

/** @param {Page} page */
export async function legibility(page) {
  const letters = () =>
    page.$eval(SELECTED_LINE, (row) => {
      const [pane, gutter] = [row.closest(".grid"), row.querySelector(".gutter")];
      const room = (pane?.clientWidth ?? 0) - (gutter?.getBoundingClientRect().right ?? 0);
      return room / (0.6 * parseFloat(getComputedStyle(row).fontSize));
    });
  await goTo(page, "#code?function=0");
  assert.ok((await letters()) > 75);
  const [source, divider] = [await boxOf(page, ".grid"), await boxOf(page, ".divider")];
  await page.mouse.move(100, divider.y + 3);
  await page.mouse.down();
  await page.mouse.move(100, divider.y + 103);
  await page.mouse.up();
  assert.ok((await boxOf(page, ".grid")).height > source.height + 90);
  await page.select("select", "beside");
  assert.ok((await boxOf(page, '[aria-label="assembly"]')).x > 400);
  await page.select("select", "stacked");

  await page.setViewport({ width: 390, height: 780 });
  await goTo(page, "#code?function=0&line=16");
  assert.ok((await letters()) > 36);
  await goTo(page, "#lines");
  const isCut = (/** @type {Element} */ it) => it.getBoundingClientRect().right > innerWidth;
  assert.equal(await page.$eval(".file", isCut), false);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
  await page.setViewport({ width: 1280, height: 720 });
}

/**
 * Browsers throttle a page that changes its address hundreds of times in a row.
 * @param {Page} page
 */
export async function heldKey(page) {
  await goTo(page, "#lines?row=0");
  await page.$eval(".grid", (grid) => {
    for (let press = 0; press < 220; press++) {
      grid.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowDown" }));
    }
  });
  await addressMatches(page, /row=220$/);
}
