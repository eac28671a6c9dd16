// Which screen shows. The phone's back button leads from the settings and from a review to the inbox.

import { byId } from "./dom.js";

/** @typedef {"pairing" | "inbox" | "settings" | "review"} ScreenName */

/** @type {ScreenName[]} */
const SCREENS = ["pairing", "inbox", "settings", "review"];
/** @type {ScreenName} */
let current = "inbox";

export const currentScreen = () => current;

/** @param {ScreenName} wanted */
export function showScreen(wanted) {
  if (wanted === current) return;
  const hasBack = wanted === "settings" || wanted === "review";
  if (hasBack && current === "inbox") history.pushState(wanted, "");
  current = wanted;
  for (const id of SCREENS) byId(id).hidden = id !== wanted;
  scrollTo(0, 0);
  if (hasBack) byId(`${wanted}-title`).focus({ preventScroll: true });
  dispatchEvent(new Event("screenchange"));
}

addEventListener("popstate", () => current === "pairing" || showScreen("inbox"));
for (const button of document.querySelectorAll(".back")) button.addEventListener("click", () => history.back());
