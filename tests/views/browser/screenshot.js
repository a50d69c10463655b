// Usage: node screenshot.js PAGE.html light|dark [VIEW OUT.png]...
// Prints the milliseconds from asking for the page to its first view being drawn.

import { pathToFileURL } from "node:url";
import { navigate, withPage } from "./browser.js";

const [path, scheme, ...shots] = process.argv.slice(2);
const url = pathToFileURL(path).href;
const faults = await withPage("chromium", async (page) => {
  await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: scheme }]);
  await navigate(page, () => page.goto(url));
  console.log(Math.round(await page.evaluate(() => performance.now())));
  for (let index = 0; index < shots.length; index += 2) {
    await navigate(page, () => page.goto(`${url}#${shots[index]}`));
    await page.screenshot({ path: shots[index + 1] });
  }
});
if (faults.length) throw new Error(faults.join("\n"));
