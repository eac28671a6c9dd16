// A relay that repeats, reorders, invents and drops messages, is down, or is full. No yes comes of it, and no card is lost.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { build, machine, relay, until } from "./lab.js";
import { button, shows, tap } from "./rig.js";

const page = await build();
const desk = await machine("desk");
await desk.pair(page);
const cards = () => JSON.parse(desk.sh("warden approve list --json"));
const reset = () => {
  desk.sh("echo uncommitted work > file");
  return desk.run("--", "git", "reset", "--hard");
};

let run = reset();
await tap(page, "Allow once");
assert.equal((await run).status, 0);

// All that was ever sent comes again, backwards, altered, turned round and among noise, while the same question waits.
run = reset();
await button(page, "Allow once").waitFor();
const [history, sent] = [relay.stored(), desk.status().relay.messages_today];
const topics = [...new Set(history.map(({ topic }) => topic))];
for (const { topic, message } of history.reverse()) {
  relay.inject(topic, message);
  relay.inject(topic, message.slice(0, 40) + (message[40] === "A" ? "B" : "A") + message.slice(41));
  for (const other of topics.filter((other) => other !== topic)) relay.inject(other, message);
}
for (const topic of topics) for (const noise of [randomBytes(300).toString("base64"), '{"op":"answer"}', "x"]) relay.inject(topic, noise);
await sleep(1500);
assert.ok(desk.hasWork());
assert.equal(desk.status().relay.messages_today, sent);
assert.equal(await page.getByRole("article").count(), 1);
await shows(page, "Live");
await tap(page, "Deny");
assert.equal((await run).status, 126);

// The next daemon takes no old request either, and goes on with the day's count.
await sleep(1000);
const [beforeRestart, refusals] = [desk.status(), () => desk.sh("warden audit query --event device_refused || :")];
process.kill(beforeRestart.pid, "SIGKILL");
desk.sh("warden run -- true");
desk.adoptDaemon();
assert.ok(desk.status().relay.messages_today >= beforeRestart.relay.messages_today);
await sleep(1000);
for (const { topic, message } of history) relay.inject(topic, message);
await sleep(1500);
assert.equal(refusals(), "");

// A card is raised while the relay is down.
await relay.stop();
await shows(page, "The relay cannot be reached");
run = reset();
await until("the status says so", () => /cannot (receive|send)/.test(desk.sh("wardend status || [ $? = 1 ]")));
await relay.start();
await button(page, "Deny").waitFor({ timeout: 60_000 });
await until("all is well", () => desk.status().relay.error === null);

// The relay has lost its messages, and the phone never got the card.
desk.sh(`warden deny ${cards()[0].id}`);
await run;
await shows(page, "Nothing is waiting");
await page.goto("about:blank");
const before = desk.status().relay.messages_today;
run = reset();
await until("the card has been sent", () => desk.status().relay.messages_today > before);
await relay.stop();
await relay.start("--cache-file=another.db");
await until("all is well", () => desk.status().relay.error === null);
await page.goBack();
await button(page, "Refresh").click();
await tap(page, "Deny");
assert.equal((await run).status, 126);

// Near the end of the day's allowance a status is refused, and a card still comes.
const spent = desk.status().relay.messages_today;
desk.sh(`echo daily_messages = ${Math.floor(spent / 3) * 5} >> ~/.config/warden/phone.toml; wardend reload`);
assert.match(desk.sh("wardend status || [ $? = 1 ]"), /kept for cards/);
run = reset();
await tap(page, "Deny");
assert.equal((await run).status, 126);

// The server takes no more.
await relay.stop();
await relay.start("--cache-file=another.db", "--visitor-message-daily-limit=1");
run = desk.run("--", "sh", "-c", "git checkout-index -f a & sleep 1; git checkout-index -f b; wait");
await until("the status says so", () => /429.*daily message quota/.test(desk.sh("wardend status || [ $? = 1 ]")));
await until("both cards wait", () => cards().length === 2);
desk.sh("warden deny --all");
await run;
await page.context().close();
