// What the inbox shows of odd names, of cards out of view, and of a machine that has gone or lost its keys.

import assert from "node:assert/strict";

import { button, guarded, inspect, killDaemon, open, pair, sh, shows, tap } from "./rig.js";

const page = await open({ ignoreHTTPSErrors: true });
await pair(page);

// A phone that release 0.1.0 paired stays paired.
await page.evaluate(async () => {
  const { load, save } = await import("./store.js");
  const [{ privateKey, key, service }] = await load("identities");
  await Promise.all([save("identities", undefined), save(`memory ${service}`, undefined), save("identity", { privateKey, key, service })]);
});
await page.reload();
await shows(page, "Live");

// A name that is written from right to left reads so, and stays in its place in the command.
const NAME = "تقارير";
sh(`mkdir ~/${NAME}; echo report > ~/${NAME}/one`);
let run = guarded("sh", "-c", `rm -rf ~/${NAME} 12`);
const command = page.getByRole("article").getByRole("heading");
await shows(command, NAME);
const [slash, first, last, digit] = await command.evaluate((heading, name) => {
  const word = heading.querySelector("bdi");
  const leftOf = (node, index) => {
    const range = new Range();
    range.setStart(node, index);
    range.setEnd(node, index + 1);
    return range.getBoundingClientRect().left;
  };
  heading.querySelector("code").style.whiteSpace = "nowrap";
  const before = word.previousSibling;
  return [leftOf(before, before.length - 1), leftOf(word.firstChild, 0), leftOf(word.firstChild, name.length - 1), leftOf(word.nextSibling, 1)];
}, NAME);
assert.ok(slash < last && last < first && first < digit, `drawn at ${[slash, first, last, digit]}`);
await page.reload();
await shows(page, "Live");
await inspect(page, "right-to-left");
await tap(page, "Deny");
await run;

// A card that comes while another screen is up is counted, and the count leads to it.
await button(page, "Settings").click();
run = guarded("sh", "-c", "git reset --hard; exec sleep 1000");
await button(page, "1 waiting").click();
await button(page, "1 waiting").waitFor({ state: "hidden" });
await tap(page, "Deny");

// So is one that lies above the view.
await page.setViewportSize({ width: 390, height: 300 });
const second = guarded("git", "checkout", "--", "file");
await page.getByRole("article").waitFor();
await page.locator("#history li").last().scrollIntoViewIfNeeded();
await button(page, "1 waiting").click();
await button(page, "1 waiting").waitFor({ state: "hidden" });
await page.setViewportSize({ width: 390, height: 844 });
await tap(page, "Deny");
await second;

// A run that ends while the phone is cut off is marked as old, and nothing claims that all is quiet.
await page.context().setOffline(true);
await shows(page, "Offline");
sh("warden stop --all");
await run;
await shows(page.locator("#runs"), /As of /);
await shows(page, "No card is known");
await inspect(page, "stale");
await page.context().setOffline(false);
await shows(page, "All is idle");

// A machine that has lost its keys gets the form.
sh("mv ~/.local/state/warden/phone/devices.json ~/lost");
killDaemon();
sh(`echo 'url = "${page.url()}"' > ~/.config/warden/phone.toml; warden run -- true`);
await shows(page, "Pair again");
await page.getByRole("textbox", { name: "Or paste its link" }).waitFor();
await inspect(page, "lost");
await page.context().close();
