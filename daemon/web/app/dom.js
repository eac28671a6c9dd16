// Building the page. Text only ever becomes text nodes.

import { TapGuard } from "./taps.js";

const TOAST_MS = 5000;
/** Characters that do not show as themselves, and the escapes that the daemon writes for them. */
const ODD = /([\p{Cc}\p{Default_Ignorable_Code_Point}\p{Cf}\p{Zl}\p{Zp}]|[^\P{Zs} ]|\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U[0-9a-f]{8})/u;

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string | false)[]} children
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child !== false));
  return made;
}

/**
 * Text that an agent may have written, with hidden characters as marked escapes.
 * @param {string} text
 */
export function plain(text) {
  /** @param {string} odd */
  const escape = (odd) => (odd.startsWith("\\") ? odd : `\\u{${odd.codePointAt(0)?.toString(16)}}`);
  return text.split(ODD).map((part, index) => (index % 2 ? element("mark", {}, escape(part)) : part));
}

/** @param {string} text */
export const code = (text) => element("code", {}, ...plain(text));

/**
 * Shows an element with this text, or hides it if there is none.
 * @param {string} id
 * @param {string} text
 */
export function say(id, text) {
  const target = byId(id);
  target.hidden = !text;
  if (target.textContent !== text) target.textContent = text;
}

/** @param {"pairing" | "unpaired" | "paired"} wanted */
export function showScreen(wanted) {
  for (const id of ["pairing", "unpaired", "paired"]) byId(id).hidden = id !== wanted;
}

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
}

/** @param {unknown} error */
export const describe = (error) => (error instanceof Error ? error.message : String(error));

const dialog = /** @type {HTMLDialogElement} */ (byId("dialog"));
/** The second half of a double tap must not confirm what the first half opened. */
const dialogGuard = new TapGuard(dialog, refreshDialog);

function refreshDialog() {
  dialogGuard.update(dialog.open);
  byId("dialog-yes").ariaDisabled = String(!dialogGuard.isReady);
}

/**
 * @param {string} title
 * @param {Node[]} text
 * @param {string} yes
 * @returns {Promise<boolean>}
 */
export function confirm(title, text, yes) {
  refreshDialog();
  say("dialog-title", title);
  say("dialog-yes", yes);
  byId("dialog-text").replaceChildren(...text);
  byId("dialog-yes").onclick = (click) => {
    if (dialogGuard.accepts(click)) dialog.close("yes");
    refreshDialog();
  };
  byId("dialog-no").onclick = () => dialog.close();
  dialog.returnValue = "";
  dialog.showModal();
  refreshDialog();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/**
 * Makes `list` hold one element for each item. Those that stay are not touched, and so keep the focus.
 * @template Item
 * @param {HTMLElement} list
 * @param {Item[]} items
 * @param {(item: Item) => string} keyOf
 * @param {(item: Item) => HTMLElement} build
 */
export function fill(list, items, keyOf, build) {
  const hadFocus = list.contains(document.activeElement);
  const present = new Map(Array.from(list.children, (child) => [child.getAttribute("data-key"), child]));
  const wanted = items.map((item) => present.get(keyOf(item)) ?? build(item));
  for (const child of present.values()) if (!wanted.includes(child)) child.remove();
  wanted.forEach((child, index) => {
    child.setAttribute("data-key", keyOf(items[index]));
    if (list.children[index] !== child) list.insertBefore(child, list.children[index] ?? null);
  });
  if (hadFocus && !list.contains(document.activeElement)) byId(`${list.id}-title`).focus({ preventScroll: true });
}
