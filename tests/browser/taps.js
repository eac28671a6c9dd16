// Stray taps. Each lands by its position on the screen, as a finger does, and must send no answer.

import assert from "node:assert/strict";

import { button, guarded, inspect, open, pair, sh, shows, tap } from "./rig.js";

const page = await open({ ignoreHTTPSErrors: true });
await pair(page);
sh("touch one two three four five six seven; git add .");

/** The ids of the cards that the page has sent an answer to. */
const answered = [];
page.on("request", (request) => {
  const wish = request.method() === "POST" && JSON.parse(request.postDataJSON().text);
  if (wish?.op === "answer") answered.push(wish.card);
});

const waiting = () => JSON.parse(sh("warden approve list --json"));
const idOf = (name) => waiting().find(({ what }) => what.endsWith(name)).id;
const card = (name) => page.getByRole("article").filter({ hasText: `git checkout-index -fq ${name}` });
const allow = (name) => button(card(name), "Allow once");
const isReady = (name) => allow(name).and(page.locator("[aria-disabled=false]")).waitFor();

const runs = [];
async function raise(name) {
  runs.push(guarded("git", "checkout-index", "-fq", name));
  await card(name).waitFor();
}

/** Scrolls until a card's buttons are `y` pixels from the top, and gives the middle of "Allow once". */
async function place(name, y) {
  return allow(name).evaluate((made, y) => {
    scrollBy(0, made.getBoundingClientRect().top - y);
    const { left, top, width, height } = made.getBoundingClientRect();
    return [left + width / 2, top + height / 2];
  }, y);
}

/**
 * Does `change` in the page and clicks the card's button in the same task, so that a slow machine cannot let
 * the card settle in between.
 */
async function clickAtOnceAfter(name, change) {
  await place(name, 600);
  await isReady(name);
  await allow(name).evaluate((made, change) => {
    if (change === "scroll") scrollBy(0, 40);
    else if (change === "banner") Object.assign(document.querySelector("article").style, { zoom: "1.1" });
    else document.dispatchEvent(new Event(change, { bubbles: true }));
    made.click();
  }, change);
  await isReady(name);
  assert.deepEqual(answered, [], `a tap just after ${change}`);
}

/** Clicks whichever "Allow once" buttons there are in the very moment that the list of cards next changes. */
function clickAllAtNextChange() {
  return page.evaluateHandle(() => ({
    done: new Promise((resolve) => {
      const all = () => Array.from(document.querySelectorAll("article .primary"));
      const tops = new Map(all().map((made) => [made, made.getBoundingClientRect().top]));
      new MutationObserver((_, observer) => {
        observer.disconnect();
        const moved = all().filter((made) => Math.abs(made.getBoundingClientRect().top - (tops.get(made) ?? -1e6)) > 2);
        for (const made of moved) made.click();
        resolve(moved.length);
      }).observe(document.getElementById("cards"), { childList: true });
    }),
  }));
}

for (const name of ["one", "two", "three", "four", "five"]) await raise(name);

// A double tap answers the card that was under the first, and no other.
const third = idOf("three");
let point = await place("three", 600);
await isReady("three");
await page.touchscreen.tap(...point);
await card("three").waitFor({ state: "detached" });
await page.touchscreen.tap(...point);
await shows(page, "Allowed once");
assert.deepEqual(answered.splice(0), [third]);

// A card is answered elsewhere, and another slides into its place.
await place("four", 600);
await isReady("four");
let clicks = await clickAllAtNextChange();
sh(`warden deny ${idOf("four")}`);
assert.ok((await clicks.evaluate(({ done }) => done)) > 0);

// A new card comes.
clicks = await clickAllAtNextChange();
await raise("six");
assert.ok((await clicks.evaluate(({ done }) => done)) > 0);

// The page scrolls or changes, or the owner comes back from another tab or a notification.
for (const change of ["scroll", "banner", "visibilitychange", "focus", "pageshow"]) {
  await clickAtOnceAfter(change === "banner" ? "one" : "two", change);
}

// The phone is turned.
await page.evaluate(() => addEventListener("resize", () => document.querySelectorAll("article .primary").forEach((made) => made.click())));
await page.setViewportSize({ width: 700, height: 800 });
await page.waitForFunction(() => innerWidth === 700);
await page.setViewportSize({ width: 390, height: 844 });
await page.reload();

// The buttons are in view and have been still, but the command is not. The tap only brings it back.
point = await place("two", 20);
await isReady("five");
assert.equal(await allow("two").getAttribute("aria-disabled"), "true");
if (process.env.WARDEN_SCREENSHOTS) await page.screenshot({ path: `${process.env.WARDEN_SCREENSHOTS}/taps.png` });
await page.touchscreen.tap(...point);
await isReady("two");

// A finger that came down on a moving card is lifted after the card has settled.
await place("two", 600);
await allow("two").evaluate((made) => {
  scrollBy(0, 3);
  made.dispatchEvent(new PointerEvent("pointerdown", { bubbles: true }));
});
await isReady("two");
await allow("two").evaluate((made) => made.click());
await isReady("two");

// A double tap on "Always allow" does not confirm its dialog.
await button(card("two"), "Always allow").evaluate((made) => {
  made.click();
  document.getElementById("dialog-yes").click();
});
await shows(page, "for this project only (/var/lib/rig/home/project)");
await inspect(page, "taps-dialog");
await button(page, "Cancel").click();
assert.deepEqual(answered, []);

// A card that is taller than the screen keeps its command in view, and can be answered.
for (const name of ["one", "two", "five"]) sh(`warden deny ${idOf(name)}`);
await card("five").waitFor({ state: "detached" });
await page.setViewportSize({ width: 844, height: 300 });
await place("six", 200);
await isReady("six");
if (process.env.WARDEN_SCREENSHOTS) await page.screenshot({ path: `${process.env.WARDEN_SCREENSHOTS}/taps-tall.png` });
await tap(page, "Allow once");
await shows(page, "Nothing is waiting");
assert.deepEqual(await Promise.all(runs), [126, 126, 0, 126, 126, 0]);

// The card of a run that has ended has no answer for that run, and an "always" that fails says so.
await page.setViewportSize({ width: 390, height: 844 });
const run = guarded("git", "checkout-index", "-fq", "seven");
await button(page, "Allow for this run").waitFor();
sh(`warden stop ${waiting()[0].run}`);
await run;
await button(page, "Allow for this run").waitFor({ state: "detached" });
sh("chmod a-w ~/.config/warden");
await tap(page, "Always allow");
await tap(page, "Add the rule");
await shows(page, "cannot add the rule");
sh("chmod u+w ~/.config/warden");
await tap(page, "Always allow");
await tap(page, "Add the rule");
await shows(page, "Always allowed");
assert.match(sh("cat ~/.config/warden/policy.toml"), /git checkout-index -fq seven/);
await page.context().close();
