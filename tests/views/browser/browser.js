// Opens a headless browser, and notes all that a page must not do.

import { execFileSync } from "node:child_process";
import puppeteer from "puppeteer-core";

/** @import { LaunchOptions, Page } from "puppeteer-core" */

/** @type {Record<string, LaunchOptions>} By command. Neither can look up a host. */
const BROWSERS = {
  chromium: {
    args: ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"].concat(
      process.getuid?.() === 0 ? ["--no-sandbox"] : [],
    ),
    pipe: true,
  },
  "firefox-esr": {
    browser: "firefox",
    extraPrefsFirefox: { "network.dns.disabled": true, "network.trr.mode": 5 },
  },
};

/**
 * @param {string} command
 * @param {(page: Page) => Promise<void>} use
 * @returns {Promise<string[]>} The page's errors, dialogs and requests for anything but a page.
 */
export async function withPage(command, use) {
  const path = execFileSync("sh", ["-c", 'command -v "$0"', command], { encoding: "utf8" });
  const browser = await puppeteer.launch({
    ...BROWSERS[command],
    executablePath: path.trim(),
    defaultViewport: { width: 1280, height: 720 },
    timeout: 120_000,
  });
  try {
    const page = await browser.newPage();
    /** @type {string[]} */
    const faults = [];
    page.setDefaultTimeout(120_000);
    page.on("pageerror", (error) => faults.push(`error: ${error}`));
    page.on("console", (message) => faults.push(`console: ${message.text()}`));
    page.on("dialog", (dialog) => faults.push("dialog") && dialog.dismiss());
    page.on("request", (request) => {
      if (!/^(file:[^#]*\.html(#|$)|data:)/.test(request.url()))
        faults.push(`request: ${request.url()}`);
    });
    await use(page);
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
