// The settings of each machine: names, notifications, and unpairing.

import { order } from "./client.js";
import { byId, confirm, describe, element, fill, input, plain, remark, toast } from "./dom.js";
import { forget } from "./fleet.js";
import { canPush, subscribe } from "./push.js";

/** @typedef {import("./machine.js").Machine} Machine */

const MAX_NAME = 64;

/**
 * @param {string} title
 * @param {string} value
 */
async function askForName(title, value) {
  const field = input({ type: "text", ariaLabel: "Name", maxLength: MAX_NAME, value });
  return (await confirm(title, [field], "Rename")) ? field.value.trim() : undefined;
}

/**
 * Has the machine change what it keeps of this phone, and shows the result without asking for it.
 * @param {Machine} machine
 * @param {Wish} wish
 * @param {Partial<Device>} result
 */
async function change(machine, wish, result) {
  await order(machine.identity, wish);
  const { view } = machine.memory;
  await machine.remember({ view: view && { ...view, device: { ...view.device, ...result } } });
}

/** @param {Machine} machine */
async function unpair(machine) {
  const text = element("p", {}, `This phone will no longer get or answer the cards of ${machine.name}.`);
  if (!(await confirm("Unpair this machine?", [text], "Unpair"))) return;
  const failure = machine.needsPairing ? "" : await order(machine.identity, { op: "unpair" }).then(() => "", describe);
  await forget(machine);
  toast(failure ? `${failure} This phone has dropped its key. Also run wardend devices revoke there.` : "Unpaired");
}

/**
 * @param {Machine} machine
 * @param {View} view
 */
function switches(machine, { device, push_key: key }) {
  const push = input({ type: "checkbox", role: "switch", checked: device.push, disabled: true });
  const details = input({ type: "checkbox", role: "switch", checked: device.push_details, disabled: !device.push });
  canPush.then((can) => (push.disabled = !can));
  push.onchange = details.onchange = async () => {
    const result = { push: push.checked, push_details: push.checked && details.checked };
    try {
      const subscription = result.push && key ? await subscribe(machine.identity, key) : null;
      await change(machine, { op: "push", subscription, details: result.push_details }, result);
    } catch (error) {
      toast(describe(error));
      [push.checked, details.checked] = [device.push, device.push_details];
    }
  };
  return [element("label", {}, "Notifications", push), element("label", {}, "Show the command in them", details)];
}

/** @param {Machine} machine */
function panel(machine) {
  const { identity, memory, name } = machine;
  const view = machine.needsPairing ? undefined : memory.view;
  /** @type {(label: string, act: () => Promise<unknown>, className?: string) => HTMLElement} */
  const button = (label, act, className = "") =>
    element("button", { type: "button", className, onclick: () => act().catch((error) => toast(describe(error))) }, label);
  const renameMachine = async () => {
    const given = await askForName("This machine’s name on this phone", name);
    if (given !== undefined) await machine.remember({ name: given });
  };
  const renamePhone = async () => {
    const given = await askForName(`This phone’s name on ${name}`, view?.device.name ?? "");
    if (given) await change(machine, { op: "rename", name: given }, { name: given });
  };
  return element(
    "section",
    { className: "panel rows", ariaLabel: `${name}, ${identity.key.slice(0, 8)}` },
    element(
      "div",
      {},
      element("h3", {}, ...plain(name)),
      remark(identity.relay ? `Through ${identity.relay.server}` : `At ${identity.url}`),
      view !== undefined && remark(`${view.device.name} (${view.device.id}) answers for ${view.device.users.join(", ")}.`),
    ),
    ...(view ? switches(machine, view) : []),
    element(
      "div",
      { className: "controls" },
      button("Rename machine", renameMachine),
      view !== undefined && button("Rename phone", renamePhone),
      button("Unpair", () => unpair(machine), "danger"),
    ),
  );
}

/** @param {Machine[]} machines */
export function showSettings(machines) {
  /** @param {Machine} machine */
  const keyOf = ({ identity, name, needsPairing, memory: { view } }) => JSON.stringify([identity.key, name, needsPairing, view?.device, view?.push_key]);
  fill(byId("machines"), machines, keyOf, panel);
}

canPush.then((can) => (byId("untrusted").hidden = can));
