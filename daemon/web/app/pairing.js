// Pairing: a new key, the proof that this phone has the link's secret, and the wait for the owner's yes.

import { Offline, pause, send } from "./client.js";
import { say, showScreen } from "./dom.js";
import { mac, makeIdentity } from "./keys.js";
import { load, save } from "./store.js";

const LINK = /#pair=([0-9a-f]{32})\.([0-9a-f]{32})\s*$/;
const DEVICES = ["iPhone", "iPad", "Android", "Mac", "Windows", "Linux"];
const POLL_MS = 700;

/**
 * Stores a new key for the link. The key in use stays until the new one is confirmed.
 * @param {string} link
 */
export async function begin(link) {
  const [, secret, service] = LINK.exec(link.toLowerCase()) ?? [];
  if (!secret) throw new Error("That is not a whole pairing link. Copy all of it from the terminal.");
  if ((await load("pairing"))?.secret === secret) return;
  const identity = await makeIdentity(service).catch(() => {
    throw new Error("This browser cannot make an Ed25519 key. Open the link over HTTPS, in a current browser.");
  });
  await save("pairing", { ...identity, secret });
}

/**
 * Returns once a pairing that was begun is confirmed, and throws if it is not.
 * @param {AbortSignal} signal
 */
export async function finish(signal) {
  const pairing = await load("pairing");
  if (!pairing) return;
  const number = parseInt((await mac(pairing, "code")).slice(0, 8), 16) % 1e6;
  const name = DEVICES.find((device) => navigator.userAgent.includes(device)) ?? "Phone";
  const wish = { op: "pair", name, proof: await mac(pairing, "pair") };
  say("code", String(number).padStart(6, "0").replace(/.../, "$& "));
  showScreen("pairing");

  for (; !signal.aborted; await pause(POLL_MS)) {
    const reply = await send(pairing, wish, [signal]).catch((error) => (error instanceof Offline ? null : error));
    if (reply === null) {
      say("pairing-step", "Offline: the machine cannot be reached. Is wardend pair still waiting?");
    } else if (reply.outcome === "unconfirmed") {
      say("pairing-step", "Check that the terminal shows this code, and confirm it there.");
    } else if (reply.outcome === "done") {
      const { privateKey, key, service } = pairing;
      if ((await load("identity"))?.service !== service) await save("head", undefined);
      await save("identity", { privateKey, key, service });
      await save("pairing", undefined);
      navigator.storage.persist?.();
      return;
    } else {
      await save("pairing", undefined);
      throw reply instanceof Error ? reply : new Error(`Not paired: ${reply.reason}.`);
    }
  }
}
