// Scenarios for a profile of `examples/rows.cu`, with a run of `watch` added.

import assert from "node:assert/strict";
import { navigate } from "./browser.js";
import {
  SELECTED_INSTRUCTION,
  SELECTED_LINE,
  addressMatches,
  boxOf,
  goByClick,
  goByKey,
  goTo,
  survivesReload,
  textOf,
  travel,
} from "./steps.js";

/** @import { Page } from "puppeteer-core" */

/** From the top of a timeline to its first lane. */
const FIRST_LANE = 60;

/** @param {Page} page */
export async function waitToCause(page) {
  assert.match(await textOf(page, ".card .item"), /32 sectors per request where 4 would do/);
  await goByClick(page, ".card .item");
  assert.match(await textOf(page, `${SELECTED_LINE}.flagged`), /32 sectors per request/);
  assert.match(await textOf(page, ".detail .advice"), /That would save about/);
  assert.ok(await page.$(`${SELECTED_INSTRUCTION} .stall[title^="long_scoreboard"]`));
  assert.match(await textOf(page, ".detail"), /waiting for memory.*Holds up/);
  await goByClick(page, ".detail a::-p-text(FADD)");
  assert.match(await textOf(page, ".detail"), /Waits for/);
  assert.doesNotMatch(await textOf(page, SELECTED_INSTRUCTION), /LDG/);
  await goByClick(page, `${SELECTED_INSTRUCTION} .cause`);
  assert.match(await textOf(page, SELECTED_INSTRUCTION), /LDG/);
}

/** @param {Page} page */
export async function kernelsOnTheTimeline(page) {
  await goByClick(page, ".toolbar a::-p-text(timeline)");
  assert.match(await textOf(page, ".status"), /s at .* · add_rows/);
  await page.click('[aria-label="Zoom in"]');
  await survivesReload(page, /at0=.*zoom0=/, ".status");
  const { x, y, width } = await boxOf(page, "canvas");
  await navigate(page, () => page.mouse.click(x + width / 2, y + FIRST_LANE));
  assert.match(await textOf(page, "h1"), /^add_rows/);

  await travel(page, -1);
  const first = await textOf(page, ".status");
  await page.keyboard.press("ArrowLeft");
  assert.notEqual(await textOf(page, ".status"), first);
  await page.keyboard.press("ArrowRight");
  assert.equal(await textOf(page, ".status"), first);
  await goByKey(page, "Enter");
  assert.match(await textOf(page, "h1"), /^add_rows/);
}

/** @param {Page} page */
export async function counters(page) {
  await goTo(page, "#timeline");
  const watch = ".timeline:last-child";
  assert.equal(await textOf(page, `${watch} h2`), "watch run");
  await page.focus(`${watch} canvas`);
  for (let lane = 0; lane < 2; lane++) {
    await page.keyboard.press("ArrowDown");
    assert.match(await textOf(page, `${watch} .status`), /µs at .* · watched$/);
  }
  await page.keyboard.press("ArrowDown");
  assert.equal(await textOf(page, `${watch} .status`), "42 % · dram_utilization on GPU 0");
}

/** @param {Page} page */
export async function overlappingLanes(page) {
  await goTo(page, "#overview");
  await page.evaluate(() => {
    const { dataset } = document.body;
    const pen = CanvasRenderingContext2D.prototype;
    const { fillText } = pen;
    pen.fillText = function (text, x, y) {
      dataset.drawn = `${dataset.drawn ?? ""}${text}|`;
      fillText.call(this, text, x, y);
    };
  });
  await goTo(page, "#timeline");
  await page.waitForSelector('[data-drawn*="stream 0|"][data-drawn*="stream 0, overlapping|"]');
}

/** @param {Page} page */
export async function touch(page) {
  await goTo(page, "#timeline?search=add_rows");
  await page.click('[aria-label="Zoom in"]');
  await addressMatches(page, /zoom0=/);
  const length = Number((await page.evaluate(() => location.hash)).split("_").at(-1));
  const box = await boxOf(page, "canvas");
  const [x, y] = [box.x + box.width / 2, box.y + FIRST_LANE];
  const fingers = [
    await page.touchscreen.touchStart(x, y),
    await page.touchscreen.touchStart(x + 100, y),
  ];
  await fingers[1].move(x + 400, y);
  await page.waitForFunction(
    (before) => Math.abs(before / Number(location.hash.split("_").at(-1)) - 4) < 0.05,
    {},
    length,
  );
  for (const finger of fingers) await finger.end();

  await page.focus("canvas");
  await page.keyboard.press("Escape");
  await page.touchscreen.tap(x, y);
  await page.waitForSelector(".status a");
  await navigate(page, () => page.touchscreen.tap(x, y));
  assert.match(await textOf(page, "h1"), /^add_rows/);
}

/** @param {Page} page */
export async function themes(page) {
  await goTo(page, "#timeline");
  // The axis has nothing opaque but its labels.
  const hasInk = (/** @type {boolean} */ light) =>
    page.waitForFunction(
      (light) => {
        const copy = new OffscreenCanvas(innerWidth, 20).getContext("2d");
        copy?.drawImage(document.getElementsByTagName("canvas")[0], 0, 0);
        const pixels = copy?.getImageData(0, 0, innerWidth, 20).data ?? [];
        const alpha = pixels.findIndex((value, at) => at % 4 === 3 && value > 200);
        return alpha > 0 && pixels[alpha - 1] > 128 === light;
      },
      {},
      light,
    );
  await hasInk(false);
  await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: "dark" }]);
  await hasInk(true);
  await page.click("#theme");
  await hasInk(false);
}

/** @param {Page} page */
export async function hostileText(page) {
  const tabs = await page.$$eval("nav a", (tabs) => tabs.map((tab) => tab.hash));
  assert.ok(tabs.length >= 8);
  const search = `search=${encodeURIComponent("</script><img src=x")}`;
  const searches = tabs.map((tab) => `${tab}${tab.includes("?") ? "&" : "?"}${search}`);
  const damaged = [
    "#overview?device=9",
    "#code?function=x",
    "#calls?function=99999",
    "#flame?zoom=-1",
    "#lines?sort=constructor&row=1e9",
    "#timeline?zoom0=1e99_-5&at0=0.5_length",
    "#%?%",
  ];
  for (const address of [...searches, ...damaged]) {
    await goTo(page, address);
    assert.equal(await page.$("img"), null);
    assert.match(await textOf(page, "body"), /<\/script><img src=x/);
  }
}
