// The service worker, and the two switches for Web Push.

import { order } from "./client.js";
import { byId, describe, toast } from "./dom.js";

const [push, details] = ["push", "push-details"].map((id) => /** @type {HTMLInputElement} */ (byId(id)));
/** A browser refuses a worker where it only tolerates the certificate. */
const worker = navigator.serviceWorker?.register("worker.js").then(() => navigator.serviceWorker.ready, () => undefined);

/** @param {string} key */
async function subscribe(key) {
  if ((await Notification.requestPermission()) !== "granted") {
    throw new Error("Notifications are blocked in this browser's settings.");
  }
  const { pushManager } = await navigator.serviceWorker.ready;
  await (await pushManager.getSubscription())?.unsubscribe();
  const { endpoint, keys } = (await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: key })).toJSON();
  return { endpoint, ...keys };
}

/**
 * @param {Identity} identity
 * @param {View} view
 */
export async function showPush(identity, view) {
  const [registration, { device, push_key: key }] = [await worker, view];
  byId("untrusted").hidden = Boolean(registration?.pushManager);
  Object.assign(push, { checked: device.push, disabled: !registration?.pushManager });
  Object.assign(details, { checked: device.push_details, disabled: !device.push });
  push.onchange = details.onchange = async () => {
    const [isOn, hasDetails] = [push.checked, details.checked];
    try {
      const subscription = isOn && key ? await subscribe(key) : null;
      await order(identity, { op: "push", subscription, details: isOn && hasDetails });
    } catch (error) {
      toast(describe(error));
      await showPush(identity, view);
    }
  };
}

/**
 * Takes down the notifications of cards that have been settled.
 * @param {Card[]} waiting
 */
export async function tidyNotifications(waiting) {
  for (const notification of (await (await worker)?.getNotifications?.()) ?? []) {
    if (!waiting.some((card) => card.id === notification.tag)) notification.close();
  }
}
