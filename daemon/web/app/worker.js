// The service worker: shows push messages, and keeps the app's files so that it opens when offline.

const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));
const MODULES = "main cards client dom envelope fleet history inbox keys machine pairing push relay review runs screens session settings store taps".split(" ");
const FILES = ["./", "style.css", "manifest.json", "icon.svg", ...MODULES.map((name) => `${name}.js`)];
const TIMEOUT_MS = 2500;
/** After a fetch has failed, the page's other files come straight from the cache. */
let unreachableUntil = 0;

/** @param {Request} request */
async function newest(request) {
  const cache = await caches.open("warden");
  if (Date.now() > unreachableUntil) {
    const response = await fetch(request.url, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => null);
    if (response?.ok) {
      await cache.put(request, response.clone());
      return response;
    }
    unreachableUntil = Date.now() + TIMEOUT_MS;
  }
  return (await cache.match(request)) ?? fetch(request);
}

worker.addEventListener("install", (event) => {
  event.waitUntil(caches.open("warden").then((cache) => cache.addAll(FILES)).then(() => worker.skipWaiting()));
});

worker.addEventListener("fetch", (event) => {
  const [address] = event.request.url.split("#");
  if (FILES.some((name) => new URL(name, location.href).href === address)) event.respondWith(newest(new Request(address)));
});

worker.addEventListener("push", (event) => {
  const { title, body, card } = event.data?.json() ?? {};
  event.waitUntil(worker.registration.showNotification(title, { body, tag: card, icon: "icon.png" }));
});

worker.addEventListener("notificationclick", (event) => {
  event.notification.close();
  const windows = worker.clients.matchAll({ type: "window", includeUncontrolled: true });
  event.waitUntil(windows.then(([open]) => open?.focus() ?? worker.clients.openWindow("./")));
});
