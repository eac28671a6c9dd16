// The machines that this phone is paired with.

import { Machine } from "./machine.js";
import { follow } from "./session.js";
import { load, loadIdentities, save } from "./store.js";

/**
 * Each with what ends its session.
 * @type {Map<Machine, AbortController>}
 */
const sessions = new Map();
/** It sends `change` when anything of any machine has changed. */
export const changes = new EventTarget();

const announce = () => void changes.dispatchEvent(new Event("change"));

export const machines = () => [...sessions.keys()];

/** @param {Identity[]} identities */
async function start(identities) {
  const memories = await Promise.all(identities.map(({ service }) => load(`memory ${service}`)));
  identities.forEach((identity, index) => {
    const [machine, session] = [new Machine(identity, memories[index] ?? {}, announce), new AbortController()];
    sessions.set(machine, session);
    follow(machine, session.signal);
  });
  announce();
}

export const open = async () => start(await loadIdentities());

/** @param {(identity: Identity) => boolean} isGone */
async function drop(isGone) {
  for (const [machine, session] of sessions) {
    if (!isGone(machine.identity)) continue;
    session.abort();
    sessions.delete(machine);
  }
  return (await loadIdentities()).filter((identity) => !isGone(identity));
}

/**
 * It takes the place of the same machine, and of one that had its address.
 * @param {Identity} added
 */
export async function add(added) {
  const others = await drop(({ service, url }) => service === added.service || (url !== undefined && url === added.url));
  const { name, head, warning } = (await load(`memory ${added.service}`)) ?? {};
  await save(`memory ${added.service}`, { name, head, warning });
  await save("identities", [...others, added]);
  await start([added]);
}

/** @param {Machine} machine */
export async function forget({ identity }) {
  await save("identities", await drop(({ service }) => service === identity.service));
  await save(`memory ${identity.service}`, undefined);
  announce();
}
