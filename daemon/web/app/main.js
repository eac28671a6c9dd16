// Starts the app: its machines, and a pairing if the address holds a link.

import { byId, describe, say } from "./dom.js";
import { changes, machines, open } from "./fleet.js";
import { showInbox } from "./inbox.js";
import { begin, cancel, finish } from "./pairing.js";
import { showScreen } from "./screens.js";
import { showSettings } from "./settings.js";

// A host of static files may not forbid framing, and a page around this one could draw the owner's taps to a card.
if (top !== self) throw new Error("warden does not run in a frame.");

let pairing = new AbortController();

/** @param {string} link */
async function pair(link) {
  pairing.abort();
  const { signal } = (pairing = new AbortController());
  say("pairing-problem", "");
  try {
    if (link) await begin(link);
    await finish(signal);
  } catch (error) {
    say("pairing-problem", describe(error));
  }
  if (!signal.aborted) showScreen("inbox");
}

/** The link's secret is kept out of the browser's history. */
function takeLink() {
  const link = location.hash;
  history.replaceState(null, "", location.pathname);
  return link;
}

for (const form of document.querySelectorAll("form")) {
  form.onsubmit = (event) => {
    event.preventDefault();
    pair(String(new FormData(form).get("link")));
    form.reset();
  };
}
byId("pairing-cancel").onclick = () => cancel().then(() => pair(""));
byId("open-settings").onclick = () => showScreen("settings");
changes.addEventListener("change", () => {
  showInbox(machines());
  showSettings(machines());
});
addEventListener("hashchange", () => pair(takeLink()));
const link = takeLink();
open().then(() => pair(link), (error) => say("pairing-problem", describe(error)));
