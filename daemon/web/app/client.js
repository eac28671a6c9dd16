// Signed requests to a daemon, directly or through the relay. Nothing that comes back is believed without its signature.

import { hash, isAuthentic, sign } from "./keys.js";
import { serverOf } from "./relay.js";

const LIFE_MS = 60_000;
/** A sync is answered within 20 seconds, and a review within 25. */
const DIRECT_MS = { slow: 28_000, quick: 8_000 };
const RELAYED_MS = { slow: 45_000, quick: 15_000 };

export class Offline extends Error {
  message = "The machine cannot be reached.";
}

export class Forged extends Error {
  message = "A reply was not signed by the machine that this phone knows. If warden was set up afresh there, pair again.";
}

/**
 * How far each machine's clock is ahead of the phone's.
 * @type {Map<string, number>}
 */
const skews = new Map();

/**
 * The time on a machine.
 * @param {Identity} identity
 */
export const now = ({ service }) => Date.now() + (skews.get(service) ?? 0);

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * @param {Identity} identity
 * @param {Signed} signed
 * @returns {Promise<Reply>}
 */
export async function checkReply(identity, signed) {
  if (!(await isAuthentic(identity, "reply", signed))) throw new Forged();
  return JSON.parse(signed.text);
}

/**
 * @param {Identity} identity
 * @param {Signed} signed
 * @returns {Promise<CheckedCard>}
 */
export async function checkCard(identity, signed) {
  if (!(await isAuthentic(identity, "card", signed))) throw new Forged();
  return { ...JSON.parse(signed.text), hash: await hash(signed.text) };
}

/**
 * @param {Identity} identity
 * @param {Signed} request
 * @param {AbortSignal} signal
 */
async function askDirectly(identity, request, signal) {
  const response = fetch(new URL("request", identity.url), { method: "POST", body: JSON.stringify(request), signal });
  const signed = await response.then((answer) => answer.json()).catch(() => Promise.reject(new Offline()));
  return checkReply(identity, signed);
}

/**
 * @param {Identity} identity
 * @param {Route} route
 * @param {Signed} request
 * @param {string} nonce
 * @param {AbortSignal} signal
 * @returns {Promise<Reply>}
 */
function askThroughRelay(identity, route, request, nonce, signal) {
  const done = new AbortController();
  /** @type {Promise<Reply>} */
  const replied = new Promise((resolve, reject) => {
    /** @param {Signed} signed */
    const onMessage = async (signed) => {
      const reply = await checkReply(identity, signed);
      if (reply.nonce === nonce) resolve(reply);
    };
    serverOf(route).listen(route.channel, { onMessage }, done.signal);
    signal.addEventListener("abort", () => reject(new Offline()));
    serverOf(route).publish(route.channel, request).catch(reject);
  });
  return replied.finally(() => done.abort());
}

/**
 * @param {Identity} identity
 * @param {Wish} wish
 * @param {AbortSignal[]} signals
 * @returns {Promise<Reply>}
 */
export async function send(identity, wish, signals = []) {
  const { relay } = identity;
  const isSlow = Boolean(wish.seen) || wish.op === "review" || (relay && wish.op === "pair");
  const attempt = async () => {
    const nonce = crypto.randomUUID();
    const request = await sign(identity, "request", JSON.stringify({ v: 1, nonce, expires: new Date(now(identity) + LIFE_MS), ...wish }));
    const signal = AbortSignal.any([AbortSignal.timeout((relay ? RELAYED_MS : DIRECT_MS)[isSlow ? "slow" : "quick"]), ...signals]);
    const reply = await (relay ? askThroughRelay(identity, relay, request, nonce, signal) : askDirectly(identity, request, signal));
    if (reply.nonce !== nonce) throw new Forged();
    skews.set(identity.service, Date.parse(reply.now) - Date.now());
    return reply;
  };
  const reply = await attempt();
  return reply.outcome === "refused" && reply.cause === "expired" ? attempt() : reply;
}

/**
 * Sends a request, and throws unless it was carried out.
 * @param {Identity} identity
 * @param {Wish} wish
 */
export async function order(identity, wish) {
  const reply = await send(identity, wish);
  if (reply.outcome === "refused") throw new Error(`Refused: ${reply.reason}.`);
  return reply;
}
