// A benchmark: how long a card takes to show on a phone that has 20 machines, all behind a relay.

import { setTimeout as sleep } from "node:timers/promises";

import { build, machine } from "./lab.js";

const MACHINES = 20;

// The public server's rate allows a phone two pairings a minute, which is enough for a person.
const page = await build("--visitor-request-limit-burst=1000");
const machines = [];
while (machines.length < MACHINES) {
  machines.push(await machine(`box${String(machines.length).padStart(2, "0")}`));
  await machines.at(-1).pair(page);
}

const delays = [];
for (const one of machines) {
  await sleep(500);
  const shown = page.evaluate(() => new Promise((resolve) => {
    new MutationObserver(() => requestAnimationFrame(() => resolve(Date.now()))).observe(document.getElementById("cards"), { childList: true });
  }));
  const startedAt = Date.now();
  const run = one.run("--", "git", "reset", "--hard");
  delays.push((await shown) - startedAt);
  one.sh("warden deny --all");
  await run;
  await page.getByRole("article").waitFor({ state: "detached" });
}
delays.sort((one, other) => one - other);
console.log(`from starting \`warden run\` to its card on the screen, with ${MACHINES} machines: median ${delays[MACHINES / 2]} ms, most ${delays.at(-1)} ms`);
await page.context().close();
