// The first screen: how the machines stand, and all their cards, runs and history.

import { showCards } from "./cards.js";
import { byId, counted, say, when } from "./dom.js";
import { showHistory } from "./history.js";
import { tidyNotifications } from "./push.js";
import { showRuns } from "./runs.js";

/** @typedef {import("./machine.js").Machine} Machine */

/**
 * A line for each machine that has something to say. With several, each line names its own.
 * @param {string} id
 * @param {Machine[]} machines
 * @param {(machine: Machine) => string | undefined} lineOf
 */
function sayOfEach(id, machines, lineOf) {
  const lines = machines.map((machine) => lineOf(machine) && (machines.length > 1 ? `${machine.name}: ` : "") + lineOf(machine));
  say(id, lines.filter(Boolean).join("\n"));
}

/** @param {Machine} machine */
function problemOf({ standing, problem, memory: { cardsTime } }) {
  return standing === "unreachable" && cardsTime ? `${problem} What you see of it is from ${when(cardsTime)}.` : problem;
}

/** @param {Machine[]} machines */
function showConnection(machines) {
  const away = machines.filter(({ standing }) => standing !== "live" && standing !== "connecting").length;
  const isConnecting = machines.some(({ standing }) => standing === "connecting");
  let state = isConnecting ? "Connecting" : "Live";
  if (away) state = away === machines.length ? "Offline" : `${away} offline`;
  byId("connection").className = state === "Live" ? "good" : "wary";
  say("connection", machines.length ? state : "");
  say("host", machines.length === 1 ? machines[0].name : machines.length ? counted(machines.length, "machine") : "");
}

/** @param {Machine[]} machines */
function showQuiet(machines) {
  const isCurrent = machines.every(({ standing }) => standing === "live");
  const isIdle = machines.every(({ memory }) => memory.view?.runs.length === 0);
  say("quiet-title", isCurrent ? "Nothing is waiting" : "No card is known");
  if (!isCurrent) say("quiet-detail", "A machine that has not answered may have some.");
  else if (!isIdle) say("quiet-detail", "An agent’s questions appear here.");
  else if (!machines.some(({ identity }) => identity.relay)) say("quiet-detail", "All is idle.");
  else say("quiet-detail", `All was idle at ${when(Math.min(...machines.map(({ memory }) => memory.viewTime ?? 0)))}.`);
}

/** @param {Machine[]} machines */
export function showInbox(machines) {
  const lost = machines.filter((machine) => machine.needsPairing);
  const usable = machines.filter((machine) => !machine.needsPairing);
  byId("unpaired").hidden = machines.length > 0 && !lost.length;
  byId("paired").hidden = !usable.length;
  byId("open-settings").hidden = !machines.length;
  say("unpaired-title", lost.length ? "Pair again" : "Not paired");
  showConnection(machines);
  sayOfEach("problem", machines, problemOf);
  sayOfEach("alerts", machines, ({ memory: { view } }) => (view?.alerts.length ? `On the machine, ${view.alerts.join("; ")}. Run wardend status there.` : ""));
  sayOfEach("journal-warning", machines, ({ memory }) => memory.warning);
  byId("journal").hidden = byId("journal-warning").hidden;
  byId("journal-seen").onclick = () => machines.forEach((machine) => machine.remember({ warning: undefined }));
  showQuiet(usable);
  showCards(usable);
  showRuns(usable);
  showHistory(usable);
  tidyNotifications(usable);
}
