// Chooses between pairing, following the daemon, and asking for a link.

import { byId, describe, say, showScreen, toast } from "./dom.js";
import { begin, finish } from "./pairing.js";
import { follow } from "./session.js";
import { load } from "./store.js";

let current = new AbortController();

/** @param {string} link */
async function start(link) {
  current.abort();
  const { signal } = (current = new AbortController());
  let problem = "";
  say("problem", problem);
  try {
    if (link) await begin(link);
    await finish(signal);
  } catch (error) {
    problem = describe(error);
  }
  const identity = await load("identity");
  if (identity && problem) toast(problem);
  const cause = identity && (await follow(identity, signal));
  if (signal.aborted) return;
  say("problem", problem);
  say("unpaired-title", cause === "revoked" ? "This phone was revoked" : "Not paired");
  showScreen("unpaired");
}

/** The link's secret is kept out of the browser's history. */
function startFromAddress() {
  const link = location.hash;
  history.replaceState(null, "", location.pathname);
  start(link).catch((error) => say("problem", describe(error)));
}

byId("paste").onsubmit = (event) => {
  event.preventDefault();
  start(/** @type {HTMLInputElement} */ (byId("link")).value);
  /** @type {HTMLFormElement} */ (event.target).reset();
};
addEventListener("hashchange", startFromAddress);
startFromAddress();
