// Two machines and one phone, which can reach only the relay and the app's files.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { build, machine, relay, until } from "./lab.js";
import { button, inspect, sh, shows, tap } from "./rig.js";

const page = await build();
const [desk, laptop] = [await machine("desktower", "storefront"), await machine("travelbook", "ledgerapp")];
await desk.pair(page, "relay-pairing");
await laptop.pair(page);
await shows(page, "2 machines");
await shows(page, "All was idle");
assert.equal(desk.sh("ss -Hltn"), "");
assert.throws(() => sh(`timeout 1 bash -c ': > /dev/tcp/${desk.address}/22'`), ({ status }) => status === 124);

// One list has the cards of both, each with its machine and its stakes.
desk.sh("seq 41 > file");
laptop.sh("git init -q --bare .git/remote; git remote add origin .git/remote; git push -q origin main; git commit -qam 'Round the totals'");
const reset = desk.run("--", "sh", "-c", "seq 3000 > numbers; echo '<b>hello</b>' > greeting; git reset --hard");
const card = (text) => page.getByRole("article").filter({ hasText: text });
await card("sh in storefront on desktower").waitFor();
const push = laptop.run("--", "git", "push", "origin", "main");
for (const text of ["Loses 42 uncommitted lines in 1 file", "file  +41 −1", "Undo can take it back"]) await shows(card("desktower"), text);
for (const text of ["git in ledgerapp on travelbook", "Adds 1 commit to origin/main", "Round the totals", "Undo cannot"]) await shows(card("travelbook"), text);
await inspect(page, "relay-inbox");
await tap(card("desktower"), "Allow once");
assert.equal((await reset).status, 0);
assert.equal(desk.sh("cat file"), "committed");
await tap(card("travelbook"), "Deny and say why");
await page.getByRole("textbox", { name: "What to tell the agent" }).fill("Open a pull request instead.");
await inspect(page, "relay-deny");
await tap(page, "Deny and send");
assert.match((await push).output, /The owner said no, and adds: Open a pull request instead\./);

// A run is paused, resumed and stopped.
const worker = laptop.run("--", "sh", "-c", "echo a > notes; echo b > plan; while :; do date +%N > .git/tick; sleep 0.1; done");
await until("it works", () => laptop.sh("cat .git/tick"));
await button(page, "Refresh").click();
await shows(page, "2 files changed");
await page.getByRole("button", { name: /^Pause run/ }).click();
await page.getByRole("button", { name: /^Resume run/ }).waitFor();
assert.match(laptop.sh("warden runs"), /paused/);
await inspect(page, "relay-runs");
await page.getByRole("button", { name: /^Resume run/ }).click();
await page.getByRole("button", { name: /^Pause run/ }).waitFor();
assert.doesNotMatch(laptop.sh("warden runs"), /paused/);
await page.getByRole("button", { name: /^Stop run/ }).click();
await tap(page, "Stop the run");
assert.ok((await worker).status >= 128);

// The review of a run that has ended, with its diffs. A long one is cut, and says so.
await page.locator("#ended li", { hasText: "desktower" }).getByRole("button", { name: /^Review/ }).click();
await page.getByText("created greeting").click();
await shows(page, "+<b>hello</b>");
await inspect(page, "relay-review");
await page.getByText("created numbers").click();
await shows(page, /This diff is cut: [\d,]+ lines not shown/);
await button(page, "Back").click();

// Nothing is sent while all is idle, and the relay has learnt nothing.
await sleep(1000);
const stored = relay.stored();
await page.reload();
await shows(page, "Live");
await sleep(3000);
assert.equal(relay.stored().length, stored.length);
const everything = JSON.stringify(stored) + stored.map(({ message }) => Buffer.from(message, "base64").toString("latin1")).join();
assert.doesNotMatch(everything, /desktower|travelbook|storefront|ledgerapp|git reset|greeting|nobody|warden/);
assert.ok(stored.every(({ message, attachment_name: attachment }) => message.length < 4096 && !attachment));
assert.equal(desk.status().relay.messages_today, stored.filter(({ sender }) => sender === desk.address).length);

// With no connection the app opens, and says from when its knowledge is.
await page.context().setOffline(true);
await page.reload();
await shows(page, /travelbook: The relay cannot be reached. What you see of it is from/);
await shows(page, "sh in storefront on desktower");
await inspect(page, "relay-offline");
await page.context().setOffline(false);
await shows(page, "Live");

// Pairing again replaces the key. The settings rename and unpair.
await desk.pair(page);
assert.equal(JSON.parse(desk.sh("wardend devices --json")).length, 1);
await button(page, "Settings").click();
const settings = (name) => page.locator("#machines section", { hasText: name });
await button(settings("desktower"), "Rename phone").click();
await page.getByRole("textbox", { name: "Name" }).fill("Pocket");
await page.keyboard.press("Enter");
await shows(page, "Pocket (");
assert.match(desk.sh("wardend devices"), /Pocket/);
await inspect(page, "relay-settings");
await button(settings("travelbook"), "Unpair").click();
await tap(page.getByRole("dialog"), "Unpair");
await shows(page, "Unpaired");
assert.deepEqual(JSON.parse(laptop.sh("wardend devices --json")), []);
await page.context().close();
