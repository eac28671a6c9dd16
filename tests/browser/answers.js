// The main job from a phone, with the certificate that warden makes.

import assert from "node:assert/strict";

import { button, guarded, hasWork, inspect, killDaemon, open, pair, sh, shows, tap } from "./rig.js";

const page = await open({ ignoreHTTPSErrors: true });
await pair(page);
assert.ok(!page.url().includes("pair="));
const identity = () => import("./store.js").then(({ load }) => load("identities")).then(([first]) => first);
const key = `(${identity})().then(({ privateKey }) => [privateKey.algorithm.name, privateKey.extractable])`;
assert.deepEqual(await page.evaluate(key), ["Ed25519", false]);

let run = guarded("git", "reset", "--hard");
await page.getByRole("heading", { name: "git reset --hard" }).waitFor();
assert.ok(hasWork());
await tap(page, "Allow once");
assert.equal(await run, 0);
assert.ok(!hasWork());

sh("echo uncommitted work > file");
run = guarded("git", "reset", "--hard");
await tap(page, "Deny");
assert.equal(await run, 126);
assert.ok(hasWork());

// The pairing and a waiting card outlast the daemon, and the page.
sh("git init -q --bare /var/lib/rig/home/project/.git/remote && git remote add origin .git/remote");
sh("printf 'release:\\n\\tgit push --force origin main\\n' > Makefile");
run = guarded("make", "release");
await page.getByRole("heading", { name: "git push --force origin main" }).waitFor();
for (const text of ["high risk", "make in project on", "Publishes up to 1 commit as origin/main", "its own helpers", /^9:5\d left|10:00 left/]) {
  await shows(page.getByRole("article"), text);
}
await page.reload();
await shows(page, "Live");
await inspect(page, "card");
const broken = page.waitForEvent("requestfailed");
killDaemon();
await broken;
await page.waitForResponse("**/request");
await tap(page, "Always allow");
await inspect(page, "always");
await tap(page, "Add the rule");
assert.equal(await run, 0);
assert.equal(await guarded("make", "release"), 0);

run = guarded("sh", "-c", "git checkout-index -f && git checkout-index -f && exec sleep 1000");
await tap(page, "Allow for this run");
await shows(page, "Allowed for the run");
await page.getByRole("button", { name: /^Stop run/ }).click();
await tap(page, "Stop the run");
assert.ok((await run) >= 128);
await shows(page, "No agent is running");
assert.deepEqual(await page.locator("#history .chip").allTextContents(), ["Allowed for the run", "Always allowed", "Denied", "Allowed once"]);
await inspect(page, "history");
assert.match(sh("warden audit verify"), /device Phone \(\w+\) signed 3 yes and 1 no/);

// The app withdraws its buttons once it is revoked, so its answer is made ready beforehand.
run = guarded("git", "reset", "--hard");
await button(page, "Allow once").click({ trial: true });
const request = await page.evaluateHandle(async () => {
  const [{ send }, { load }] = [await import("./client.js"), await import("./store.js")];
  const { hash } = await import("./keys.js");
  const [identity] = await load("identities");
  const [{ text }] = (await send(identity, { op: "sync" })).view.cards;
  const wish = { op: "answer", card: JSON.parse(text).id, hash: await hash(text), answer: "once" };
  return () => send(identity, wish);
});
sh("wardend devices revoke Phone");
await shows(page, "This phone was revoked");
await inspect(page, "revoked");
assert.equal((await request.evaluate((send) => send())).cause, "revoked");
assert.match(sh("warden audit query --event device_refused"), /revoked/);
sh(`warden deny ${JSON.parse(sh("warden approve list --json"))[0].id}`);
assert.equal(await run, 126);
assert.ok(hasWork());
await page.context().close();
