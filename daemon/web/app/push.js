// The service worker, and Web Push.

import { pause } from "./client.js";
import { home } from "./store.js";

const ACTIVATION_POLL_MS = 50;
/** A browser refuses a worker where it only tolerates the certificate. */
const worker = navigator.serviceWorker?.register("worker.js").then(() => navigator.serviceWorker.ready, () => undefined);

export const canPush = Promise.resolve(worker).then((registration) => Boolean(registration?.pushManager));

/**
 * A registration has one subscription, for one machine's key. The machine that serves the app has the app's own.
 * @param {Identity} identity
 */
const scopeOf = ({ url, service }) => (url === home.href ? home.href : new URL(`push/${service}/`, home).href);

/**
 * @param {Identity} identity
 * @param {string} key
 */
export async function subscribe(identity, key) {
  if ((await Notification.requestPermission()) !== "granted") {
    throw new Error("Notifications are blocked in this browser's settings.");
  }
  const registration = await navigator.serviceWorker.register("worker.js", { scope: scopeOf(identity) });
  while (!registration.active && (registration.installing ?? registration.waiting)) await pause(ACTIVATION_POLL_MS);
  const { pushManager } = registration;
  await (await pushManager.getSubscription())?.unsubscribe();
  const { endpoint, keys } = (await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: key })).toJSON();
  return { endpoint, ...keys };
}

/**
 * Takes down the notifications of cards that have been settled.
 * @param {import("./machine.js").Machine[]} machines
 */
export async function tidyNotifications(machines) {
  if (!(await canPush)) return;
  for (const registration of await navigator.serviceWorker.getRegistrations()) {
    const machine = machines.find(({ identity, standing }) => standing === "live" && scopeOf(identity) === registration.scope);
    for (const notification of (machine && (await registration.getNotifications?.())) ?? []) {
      if (notification.tag && !machine?.cards.some((card) => card.id === notification.tag)) notification.close();
    }
  }
}
