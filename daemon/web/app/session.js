// Keeps the page in step with the daemon, and watches its journal.

import { enableCards, showCards } from "./cards.js";
import { Offline, checkCard, pause, send } from "./client.js";
import { byId, describe, say, showScreen } from "./dom.js";
import { showLists } from "./lists.js";
import { showPush, tidyNotifications } from "./push.js";
import { load, save } from "./store.js";

const RETRY_MS = 1500;
/** Keeps a busy machine from pushing this phone over the rate limit. */
const PACE_MS = 100;

/** Ends the wait for news, which a phone that has slept cannot rely on. */
let wait = new AbortController();
for (const event of ["online", "offline", "visibilitychange"]) addEventListener(event, () => wait.abort());

/**
 * @param {"" | "Live" | "Offline"} state
 * @param {string} problem
 */
function showConnection(state, problem = "") {
  byId("connection").className = state === "Live" ? "good" : "wary";
  say("connection", state);
  say("problem", problem);
  enableCards(state === "Live");
}

async function showWarning() {
  const warning = (await load("warning")) ?? "";
  byId("journal").hidden = !warning;
  say("journal-warning", warning);
}

byId("journal-seen").onclick = () => save("warning", undefined).then(showWarning);

/**
 * A warning is stored first, so that the new head cannot hide it.
 * @param {Head | undefined} remembered
 * @param {Extract<Reply, { outcome: "view" }>} reply
 */
async function watchJournal(remembered, { head, journal }) {
  const gone = `The journal no longer contains entry ${remembered?.seq}, which this phone saw.`;
  if (journal === "lost") {
    await save("warning", `${gone} It was cut, rewritten or replaced. Run warden audit verify on the machine.`);
  } else if (journal === "pruned" && !(await load("warning"))) {
    await save("warning", `${gone} The machine says that its size limit removed it.`);
  }
  if (head.hash !== remembered?.hash) await save("head", head);
  await showWarning();
}

/**
 * @param {Identity} identity
 * @param {View} view
 */
async function show(identity, view) {
  const cards = await Promise.all(view.cards.map((card) => checkCard(identity, card)));
  const { name, id, users } = view.device;
  say("host", view.host);
  say("device", `${name} (${id}) answers for ${users.join(", ")}.`);
  say("alerts", view.alerts.length > 0 ? `On the machine, ${view.alerts.join("; ")}. Run wardend status there.` : "");
  showScreen("paired");
  showConnection("Live");
  showCards(identity, cards, view.more_cards);
  showLists(identity, view);
  showPush(identity, view);
  tidyNotifications(cards);
}

/**
 * Returns why the daemon has turned this phone away, unless `signal` ends it first.
 * @param {Identity} identity
 * @param {AbortSignal} signal
 */
export async function follow(identity, signal) {
  /** @type {string | null} */
  let seen = null;
  byId("pairing").hidden = byId("unpaired").hidden = true;
  await showWarning();
  for (; !signal.aborted; await pause(PACE_MS)) {
    try {
      wait = new AbortController();
      const head = await load("head");
      const reply = await send(identity, { op: "sync", seen, head }, [signal, wait.signal]);
      if (reply.outcome === "view") {
        await watchJournal(head, reply);
        await show(identity, reply.view);
        seen = reply.digest;
      } else if (reply.outcome === "refused") {
        if (reply.cause !== "revoked" && reply.cause !== "unknown") throw new Error(`Refused: ${reply.reason}.`);
        showCards(identity, [], 0);
        showConnection("");
        return reply.cause;
      }
    } catch (error) {
      // A broken wait proves little. The next request is answered at once, or shows that the machine has gone.
      const isCertain = !signal.aborted && !wait.signal.aborted && (seen === null || !(error instanceof Offline));
      seen = null;
      if (!isCertain) continue;
      const advice = error instanceof Offline ? " Trying again; nothing can be answered until then." : "";
      showConnection("Offline", describe(error) + advice);
      await pause(RETRY_MS);
    }
  }
}
