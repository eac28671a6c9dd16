// Signed requests to the daemon. Nothing that comes back is believed without its signature.

import { hash, isAuthentic, sign } from "./keys.js";

const LIFE_MS = 60_000;
/** A sync is answered within 20 seconds. */
const TIMEOUT_MS = { sync: 28_000, other: 8_000 };

export class Offline extends Error {
  message = "The machine cannot be reached.";
}

export class Forged extends Error {
  message = "A reply was not signed by the machine that this phone knows. If warden was set up afresh there, pair again.";
}

/** How far the machine's clock is ahead of the phone's. */
let skew = 0;

/** The time on the machine. */
export const now = () => Date.now() + skew;

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * @param {Signed} request
 * @param {AbortSignal} signal
 * @returns {Promise<Signed>}
 */
async function post(request, signal) {
  try {
    const headers = { "Content-Type": "application/json" };
    const response = await fetch("request", { method: "POST", headers, body: JSON.stringify(request), signal });
    return await response.json();
  } catch {
    throw new Offline();
  }
}

/**
 * @param {Identity} identity
 * @param {{ op: string } & Record<string, unknown>} wish
 * @param {AbortSignal[]} signals
 * @returns {Promise<Reply>}
 */
export async function send(identity, wish, signals = []) {
  const attempt = async () => {
    const nonce = crypto.randomUUID();
    const text = JSON.stringify({ v: 1, nonce, expires: new Date(now() + LIFE_MS), ...wish });
    const timeout = AbortSignal.timeout(wish.seen ? TIMEOUT_MS.sync : TIMEOUT_MS.other);
    const signed = await post(await sign(identity, text), AbortSignal.any([timeout, ...signals]));
    if (!(await isAuthentic(identity, "reply", signed))) throw new Forged();
    const reply = /** @type {Reply} */ (JSON.parse(signed.text));
    if (reply.nonce !== nonce) throw new Forged();
    skew = Date.parse(reply.now) - Date.now();
    return reply;
  };
  const reply = await attempt();
  return reply.outcome === "refused" && reply.cause === "expired" ? attempt() : reply;
}

/**
 * Sends a request that changes something, and throws unless it was carried out.
 * @param {Identity} identity
 * @param {{ op: string } & Record<string, unknown>} wish
 */
export async function order(identity, wish) {
  const reply = await send(identity, wish);
  if (reply.outcome === "refused") throw new Error(`Refused: ${reply.reason}.`);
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
