// What a person does with a page, and what they see.

import assert from "node:assert/strict";
import { navigate } from "./browser.js";

/** @import { KeyInput, Page } from "puppeteer-core" */

export const SELECTED = '[aria-selected="true"]';
export const SELECTED_LINE = `[aria-label="source"] ${SELECTED}`;
export const SELECTED_INSTRUCTION = `[aria-label="assembly"] ${SELECTED}`;

/**
 * @param {Page} page
 * @param {string} selector
 */
export const textOf = (page, selector) => page.$eval(selector, (node) => node.textContent ?? "");

/**
 * @param {Page} page
 * @param {string} selector
 */
export const textsOf = (page, selector) =>
  page.$$eval(selector, (nodes) => nodes.map((node) => node.textContent ?? ""));

/**
 * @param {Page} page
 * @param {string} selector
 */
export const boxOf = (page, selector) =>
  page.$eval(selector, (node) => {
    const { x, y, width, height } = node.getBoundingClientRect();
    return { x, y, width, height };
  });

/**
 * Presses a key that leads to another view.
 * @param {Page} page
 * @param {KeyInput} key
 */
export const goByKey = (page, key) => navigate(page, () => page.keyboard.press(key));

/**
 * @param {Page} page
 * @param {string} selector
 */
export const goByClick = (page, selector) => navigate(page, () => page.click(selector));

/**
 * @param {Page} page
 * @param {string} address
 */
export const goTo = (page, address) =>
  navigate(page, () => page.evaluate((hash) => void (location.hash = hash), address));

/**
 * @param {Page} page
 * @param {number} steps
 */
export const travel = (page, steps) =>
  navigate(page, () => page.evaluate((by) => history.go(by), steps));

/**
 * Waits until the address matches, which may lag behind a burst of keys.
 * @param {Page} page
 * @param {RegExp} pattern
 */
export const addressMatches = (page, pattern) =>
  page.waitForFunction((source) => new RegExp(source).test(location.hash), {}, pattern.source);

/**
 * Loads the address anew, as a colleague's browser would, and checks that it shows the same.
 * @param {Page} page
 * @param {RegExp} address What it must have come to.
 * @param {string} selector
 */
export async function survivesReload(page, address, selector) {
  await addressMatches(page, address);
  const before = await textsOf(page, selector);
  assert.notDeepEqual(before, []);
  await navigate(page, () => page.reload());
  assert.deepEqual(await textsOf(page, selector), before);
}
