// What outlasts the page. IndexedDB can keep a key without exporting it.

const VERSION = 1;
const STORE = "state";

/** @type {Promise<IDBDatabase>} */
const database = new Promise((resolve, reject) => {
  const request = indexedDB.open("warden", VERSION);
  request.onupgradeneeded = () => request.result.createObjectStore(STORE);
  request.onsuccess = () => resolve(request.result);
  request.onerror = () => reject(request.error);
});

/**
 * @template T
 * @param {IDBTransactionMode} mode
 * @param {(store: IDBObjectStore) => IDBRequest<T>} act
 * @returns {Promise<T>}
 */
async function transact(mode, act) {
  const transaction = (await database).transaction(STORE, mode);
  const request = act(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

/** Where the app is. One proxy may serve the apps of several machines, each under a path of its own. */
export const home = new URL(".", location.href);
const place = home.pathname;

/** @type {<K extends keyof Stored>(name: K) => Promise<Stored[K] | undefined>} */
export const load = (name) => transact("readonly", (store) => store.get([place, name]));

/** @type {<K extends keyof Stored>(name: K, value: Stored[K] | undefined) => Promise<unknown>} */
export const save = (name, value) => transact("readwrite", (store) => store.put(value, [place, name]));

/** The paired machines. Release 0.1.0 stored one, which was the one that served the app. */
export async function loadIdentities() {
  const single = await load("identity");
  if (single) {
    await save(`memory ${single.service}`, { head: await load("head"), warning: await load("warning") });
    await save("identities", [{ ...single, url: home.href }]);
    await save("identity", undefined);
  }
  return (await load("identities")) ?? [];
}
