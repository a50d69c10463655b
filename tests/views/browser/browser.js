// Opens a page in headless Chromium, and notes all that it must not do.

import { execFileSync } from "node:child_process";
import { pathToFileURL } from "node:url";
import puppeteer from "puppeteer-core";

/** @import { Page } from "puppeteer-core" */

/**
 * @param {string} path
 * @param {(page: Page, url: string) => Promise<void>} use
 * @returns {Promise<string[]>} The page's errors, dialogs and requests.
 */
export async function withPage(path, use) {
  const browser = await puppeteer.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"],
    defaultViewport: { width: 1360, height: 720 },
    pipe: true,
    timeout: 120_000,
  });
  try {
    const [page, url] = [await browser.newPage(), pathToFileURL(path).href];
    /** @type {string[]} */
    const faults = [];
    page.setDefaultTimeout(120_000);
    page.on("pageerror", (error) => faults.push(`error: ${error}`));
    page.on("console", (message) => faults.push(`console: ${message.text()}`));
    page.on("dialog", (dialog) => faults.push("dialog") && dialog.dismiss());
    page.on("request", (request) => {
      if (!request.url().startsWith(url)) faults.push(`request: ${request.url()}`);
    });
    await use(page, url);
    return faults;
  } finally {
    await browser.close();
  }
}

/**
 * Does something that changes the address, and waits until the page shows it.
 * @param {Page} page
 * @param {() => Promise<unknown>} action
 */
export async function navigate(page, action) {
  await page.evaluate(() => delete document.querySelector("main")?.dataset.shown);
  await action();
  await page.waitForSelector("main[data-shown]");
  await page.evaluate(
    () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))),
  );
}
