// Keeps what the phone knows of a machine up to date: by waiting for news, or through the relay by asking sparingly.

import { Forged, Offline, checkReply, pause, send } from "./client.js";
import { describe } from "./dom.js";
import { serverOf } from "./relay.js";
import { load, save } from "./store.js";

/** @typedef {import("./machine.js").Machine} Machine */

const RETRY_MS = 1500;
/** Keeps a busy machine from pushing this phone over the rate limit. */
const PACE_MS = 100;
/** Through the relay, opening the app asks a machine for its status no more often than this. */
const FRESH_MS = 5 * 60_000;
/** The public relay takes 250 messages a day from a phone. Those beyond this many are kept for what its owner taps. */
const UNASKED_PER_DAY = 100;
/** How long a card that the relay may only have delayed is waited for. */
const LATE_MS = 2000;

/** Ends the waits for news, which a phone that has slept cannot rely on. */
let wait = new AbortController();
for (const event of ["online", "offline", "visibilitychange"]) {
  addEventListener(event, () => {
    wait.abort();
    wait = new AbortController();
  });
}

/**
 * Gives the digest of the view, or nothing if the machine has turned this phone away.
 * @param {Machine} machine
 * @param {string | null} seen
 * @param {AbortSignal[]} signals
 */
async function sync(machine, seen, signals) {
  const askedAt = Date.now();
  const reply = await send(machine.identity, { op: "sync", seen, head: machine.memory.head }, signals);
  if (reply.outcome !== "refused") {
    await machine.learn(reply, askedAt);
    machine.setStanding("live", true);
  } else if (reply.cause === "revoked" || reply.cause === "unknown") {
    machine.setStanding(reply.cause, false, reply.cause === "revoked" ? "This phone was revoked." : "This phone is not paired.");
  } else if (reply.cause === "spent") {
    machine.setStanding("live", true, `No status: ${reply.reason}.`);
  } else {
    throw new Error(`Refused: ${reply.reason}.`);
  }
  return reply.outcome === "view" ? reply.digest : null;
}

/**
 * @param {Machine} machine
 * @param {AbortSignal} signal
 */
async function followDirectly(machine, signal) {
  /** @type {string | null} */
  let seen = null;
  for (; !signal.aborted && machine.standing !== "revoked" && machine.standing !== "unknown"; await pause(PACE_MS)) {
    const woken = wait.signal;
    try {
      seen = await sync(machine, seen, [signal, woken]);
    } catch (error) {
      // A broken wait proves little. The next request is answered at once, or shows that the machine has gone.
      const isCertain = !signal.aborted && !woken.aborted && (seen === null || !(error instanceof Offline));
      seen = null;
      if (!isCertain) continue;
      machine.setStanding(error instanceof Forged ? "forged" : "unreachable", false, describe(error));
      await pause(RETRY_MS);
    }
  }
}

/** @type {Promise<{ day: string, count: number }>} */
const unasked = load("unasked").then((stored) => stored ?? { day: "", count: 0 });

async function mayAskUnasked() {
  const [spent, day] = [await unasked, new Date().toISOString().slice(0, 10)];
  if (spent.day !== day) Object.assign(spent, { day, count: 0 });
  const may = ++spent.count <= UNASKED_PER_DAY;
  await save("unasked", spent);
  return may;
}

/**
 * @param {Machine} machine
 * @param {Route} route
 * @param {AbortSignal} signal
 */
function followThroughRelay(machine, route, signal) {
  const server = serverOf(route);
  let isAsking = false;
  machine.refresh = async () => {
    if (isAsking) return;
    isAsking = true;
    await sync(machine, null, [signal]).then(
      () => machine.remember({ askedAt: Date.now() }),
      (error) => signal.aborted || machine.setStanding("unreachable", server.isConnected, describe(error)),
    );
    isAsking = false;
  };
  const onConnection = async () => {
    if (machine.needsPairing) return;
    if (!server.isConnected) return machine.setStanding("unreachable", false, "The relay cannot be reached.");
    const isFresh = Date.now() - (machine.memory.askedAt ?? 0) < FRESH_MS && !machine.missingCards;
    machine.setStanding(isFresh ? "live" : "connecting", true);
    if (isFresh || isAsking) return;
    if (await mayAskUnasked()) machine.refresh();
    else machine.setStanding("live", true);
  };
  /** @param {Signed} signed */
  const onMessage = async (signed) => {
    const reply = await checkReply(machine.identity, signed);
    const isNews = Date.parse(reply.now) > (machine.memory.cardsTime ?? 0) && reply.outcome === "cards";
    await machine.learn(reply);
    if (isNews && machine.standing === "unreachable") machine.setStanding("live", true);
    if (isNews && machine.missingCards) setTimeout(() => machine.missingCards && machine.refresh(), LATE_MS);
  };
  server.listen(route.channel, { onMessage, onConnection }, signal);
  if (server.isConnected) onConnection();
}

/**
 * @param {Machine} machine
 * @param {AbortSignal} signal ends it
 */
export function follow(machine, signal) {
  const { relay } = machine.identity;
  if (relay) followThroughRelay(machine, relay, signal);
  else followDirectly(machine, signal);
}
