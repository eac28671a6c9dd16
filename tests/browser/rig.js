// What the browser tests share. They run as root inside the rig of tests/e2e/browser.rs.

import assert from "node:assert/strict";
import { execSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";

import axe from "axe-core";
import { chromium } from "playwright-core";

const USER = { uid: 65534, gid: 65534 };

export const sh = (script) => execSync(script, { ...USER, encoding: "utf8", stdio: "pipe" }).trim();
export const hasWork = () => readFileSync("file", "utf8") === "uncommitted work\n";
export const button = (page, name) => page.getByRole("button", { name, exact: true });
export const shows = (page, text) => page.getByText(text).filter({ visible: true }).first().waitFor();

/** Scrolls to a card's button, and taps it once it can be. */
export async function tap(page, name) {
  // A card is drawn anew when its call asks a restarted daemon again.
  const scroll = () => button(page, name).scrollIntoViewIfNeeded();
  await scroll().catch(scroll);
  // Each time that Playwright has to try a click again it scrolls, and the app then ignores the click.
  await button(page, name).and(page.locator("[aria-disabled=false]")).waitFor();
  await button(page, name).click();
}

/** Starts a guarded command, and promises its exit status. */
export async function guarded(...command) {
  const [status] = await once(spawn("warden", ["run", "--", ...command], { ...USER, stdio: "ignore" }), "exit");
  return status;
}

export function killDaemon() {
  process.kill(JSON.parse(sh("wardend status --json || [ $? = 1 ]")).pid, "SIGKILL");
}

/** A phone's screen. Any error in the page fails the test. */
export async function open({ args = [], ...options } = {}) {
  const home = mkdtempSync("/var/lib/rig/browser");
  const context = await chromium.launchPersistentContext(home, {
    executablePath: sh("command -v chromium"),
    env: { HOME: home },
    args,
    viewport: { width: 390, height: 844 },
    deviceScaleFactor: 2,
    hasTouch: true,
    ...options,
  });
  const [page] = context.pages();
  page.on("pageerror", assert.ifError);
  return page;
}

export async function pair(page) {
  const child = spawn("wardend", ["pair", "--json", "--name", "Phone"], { ...USER, stdio: ["pipe", "pipe", "ignore"] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const line = async () => JSON.parse((await lines.next()).value);
  await page.goto((await line()).link);
  await shows(page, (await line()).code);
  await shows(page, "confirm it there");
  await inspect(page, "pairing");
  child.stdin.write("y\n");
  assert.equal((await line()).paired, true);
  await shows(page, "Live");
}

/** In light and dark: no accessibility fault, and nothing wider than the screen. */
export async function inspect(page, name) {
  await page.evaluate(axe.source);
  await page.waitForFunction(() => {
    const front = document.querySelector("dialog[open]") ?? document.querySelector("#inbox:not([hidden]) article");
    return !front?.querySelector("[aria-disabled=true]") || document.querySelector("#problem:not([hidden])");
  });
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate(() => window.axe.run());
    assert.deepEqual(violations.map(({ id, nodes }) => `${name}, ${colorScheme}: ${id} at ${nodes[0].html}`), []);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
    const folder = process.env.WARDEN_SCREENSHOTS;
    if (folder) await page.screenshot({ path: `${folder}/${name}-${colorScheme}.png`, fullPage: true });
  }
}
