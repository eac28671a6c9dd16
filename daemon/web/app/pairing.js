// Pairing: a new key, the proof that this phone has the link's secret, and the wait for the owner's yes.

import { Offline, pause, send } from "./client.js";
import { say } from "./dom.js";
import { channelOf } from "./envelope.js";
import { add } from "./fleet.js";
import { beginExchange, bytes, finishExchange, mac, makeIdentity, sign } from "./keys.js";
import { RelayTrouble } from "./relay.js";
import { showScreen } from "./screens.js";
import { load, loadIdentities, save } from "./store.js";

const PAIR = /^([0-9a-f]{32})\.([0-9a-f]{32})$/;
const DEVICES = ["iPhone", "iPad", "Android", "Mac", "Windows", "Linux"];
const PAUSE_MS = { direct: 700, relay: 5000 };
/** A link lasts for five minutes, and its owner then has five more. */
const LIFETIME_MS = 10 * 60_000;

/**
 * Stores a new key for the link. A key in use stays until the new one is confirmed.
 * @param {string} link
 */
export async function begin(link) {
  const url = new URL(link.trim(), location.href);
  const fields = new URLSearchParams(url.hash.slice(1));
  const [, secret, service] = PAIR.exec(fields.get("pair")?.toLowerCase() ?? "") ?? [];
  const server = fields.get("relay");
  if (!secret || !(server ?? "https://").startsWith("https://")) {
    throw new Error("That is not a whole pairing link. Copy all of it from the terminal.");
  }
  if ((await load("pairing"))?.secret === secret) return;
  const [keys, exchange] = await Promise.all([makeIdentity(service), server ? beginExchange() : undefined]).catch(() => {
    throw new Error("This browser cannot make Ed25519 and X25519 keys. Open the link over HTTPS, in a current browser.");
  });
  const route = server ? { relay: { server, token: fields.get("token"), channel: await channelOf(bytes(secret)) } } : { url: new URL(".", url).href };
  await save("pairing", { ...keys, ...route, secret, exchange, began: Date.now() });
}

export const cancel = () => save("pairing", undefined);

/** @param {Pairing} pairing */
async function application(pairing) {
  const earlier = (await loadIdentities()).find(({ service }) => service === pairing.service);
  return {
    op: "pair",
    name: DEVICES.find((device) => navigator.userAgent.includes(device)) ?? "Phone",
    proof: await mac(pairing, "pair"),
    exchange: pairing.exchange?.key,
    replaces: earlier && (await sign(earlier, "replace", pairing.key)),
  };
}

/**
 * The machine listens on the phone's own channel once the owner has said yes, and then finds the request there.
 * @param {Pairing} pairing
 * @param {string | null} theirs
 */
async function moveToOwnChannel(pairing, theirs) {
  if (!pairing.relay || !pairing.exchange || !theirs) return;
  pairing.relay.channel = await channelOf(await finishExchange(pairing.exchange, theirs));
  pairing.exchange = undefined;
  await save("pairing", pairing);
}

/**
 * Returns once a pairing that was begun is confirmed, and throws if it is not.
 * @param {AbortSignal} signal
 */
export async function finish(signal) {
  const pairing = await load("pairing");
  if (!pairing) return;
  const number = parseInt((await mac(pairing, "code")).slice(0, 8), 16) % 1e6;
  const wish = await application(pairing);
  say("code", String(number).padStart(6, "0").replace(/.../, "$& "));
  say("pairing-step", "Reaching the machine…");
  showScreen("pairing");

  while (!signal.aborted && Date.now() - pairing.began < LIFETIME_MS) {
    const reply = await send(pairing, wish, [signal]).catch((error) => error);
    if (reply instanceof RelayTrouble) {
      say("pairing-step", reply.message);
    } else if (reply instanceof Offline) {
      const isUnconfirmed = pairing.relay && !pairing.exchange;
      if (!isUnconfirmed) say("pairing-step", "Offline: the machine cannot be reached. Is wardend pair still waiting?");
    } else if (reply.outcome === "unconfirmed") {
      say("pairing-step", "Check that the terminal shows this code, and confirm it there.");
      await moveToOwnChannel(pairing, reply.exchange);
      if (pairing.relay) continue;
    } else if (reply.outcome === "done") {
      const { privateKey, key, service, url, relay } = pairing;
      await add({ privateKey, key, service, url, relay });
      navigator.storage.persist?.();
      return cancel();
    } else {
      await cancel();
      throw reply instanceof Error ? reply : new Error(`Not paired: ${reply.reason}.`);
    }
    await pause(PAUSE_MS[pairing.relay ? "relay" : "direct"]);
  }
  if (signal.aborted) return;
  await cancel();
  throw new Error("Not paired: the link has expired.");
}
