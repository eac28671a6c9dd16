// An agent's text, a web helper that lies, and a journal that was rewritten.

import assert from "node:assert/strict";

import { button, guarded, inspect, killDaemon, open, pair, sh, shows, tap } from "./rig.js";

const page = await open({ ignoreHTTPSErrors: true, serviceWorkers: "block" });
await page.clock.setSystemTime(Date.now() + 3_600_000);
await pair(page);
const command = page.getByRole("article").getByRole("heading");

let run = guarded("git", "push", "-f", "<img src=x onerror=alert(1)>", "a\u202egpj.exe\x1b[2J\n\u3164");
assert.equal(await command.textContent(), String.raw`git push -f '<img src=x onerror=alert(1)>' $'a\u202egpj.exe\x1b[2J\n\u{3164}'`);
assert.equal(await page.locator("main img").count(), 0);
await shows(page, /9:5\d left|10:00 left/);
await inspect(page, "hostile");
await tap(page, "Deny");
await run;

run = guarded("git", "push", "-f", "x".repeat(9000));
await shows(page, "its last 820 bytes are cut");
await inspect(page, "long");
await page.getByRole("article").getByRole("button", { name: /Show [\d,]+ more characters/ }).click();
assert.ok((await command.textContent()).includes("x".repeat(8180)));

await page.route("**/request", async (route) => {
  const response = await route.fetch().catch(() => null);
  await (response ? route.fulfill({ body: (await response.text()).replaceAll("git push", "git pull") }) : route.abort());
});
await page.reload();
await shows(page, "was not signed by the machine");
assert.equal(await page.getByRole("article").count(), 0);
await page.unrouteAll({ behavior: "ignoreErrors" });
await tap(page, "Deny");
await run;

await shows(page, "Nothing is waiting");
assert.ok(await page.locator("#journal").isHidden());
killDaemon();
await shows(page, "Offline");
await inspect(page, "offline");
sh("mv ~/.local/state/warden/journal ~/old-journal; warden run -- sh -c 'for n in $(seq 50); do /bin/true; done'");
await shows(page, "The journal no longer contains entry");
await page.reload();
await shows(page, "Live");
await shows(page, "cut, rewritten or replaced");
await inspect(page, "journal");
await button(page, "I have seen this").click();
await page.locator("#journal").waitFor({ state: "hidden" });
await page.context().close();
