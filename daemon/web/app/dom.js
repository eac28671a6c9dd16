// Building the page. Text only ever becomes text nodes.

import { TapGuard } from "./taps.js";

const TOAST_MS = 5000;
/** Characters that do not show as themselves, and the escapes that the daemon writes for them. */
const ODD = /([\p{Cc}\p{Default_Ignorable_Code_Point}\p{Cf}\p{Zl}\p{Zp}]|[^\P{Zs} ]|\\x[0-9a-f]{2}|\\u[0-9a-f]{4}|\\U[0-9a-f]{8})/u;

/** A word in a script that is written from right to left. */
const RIGHT_TO_LEFT = /((?:(?=\p{L})[\p{scx=Arabic}\p{scx=Hebrew}\p{scx=Syriac}\p{scx=Thaana}\p{scx=Nko}]\p{M}*)+)/u;
const WHEN = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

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
 * Text that an agent may have written, with hidden characters as marked escapes. Each word that runs from right to
 * left is set apart, so that it reads normally and moves nothing around it.
 * @param {string} text
 */
export function plain(text) {
  /** @param {string} odd */
  const escape = (odd) => (odd.startsWith("\\") ? odd : `\\u{${odd.codePointAt(0)?.toString(16)}}`);
  /** @param {string} part */
  const words = (part) => part.split(RIGHT_TO_LEFT).map((word, index) => (index % 2 ? element("bdi", {}, word) : word));
  return text.split(ODD).flatMap((part, index) => (index % 2 ? [element("mark", {}, escape(part))] : words(part)));
}

/** @param {string} text */
export const code = (text) => element("code", {}, ...plain(text));

/** @param {string} text */
export const remark = (text) => element("p", { className: "quiet" }, ...plain(text));

/** @type {(properties: object) => HTMLInputElement} */
export const input = (properties) => Object.assign(document.createElement("input"), properties);

/** @param {string | number} time */
export const when = (time) => WHEN.format(new Date(time));

/** @type {(count: number, thing: string) => string} */
export const counted = (count, thing) => `${count.toLocaleString()} ${thing}${count === 1 ? "" : "s"}`;

/**
 * Who is at work, as in "claude in shop on desk".
 * @param {string | null | undefined} agent
 * @param {string | null | undefined} folder
 * @param {string} machine
 */
export const origin = (agent, folder, machine) => `${agent ?? "An agent"}${folder ? ` in ${folder.split("/").pop() || folder}` : ""} on ${machine}`;

/**
 * The text, and a button that unfolds it if it is long.
 * @param {string} text
 * @param {number} limit
 * @returns {[HTMLElement, HTMLElement | false]}
 */
export function folded(text, limit) {
  const characters = Array.from(text);
  if (characters.length <= limit) return [code(text), false];
  const shown = code(`${characters.slice(0, limit).join("")}…`);
  const button = element("button", { type: "button" }, `Show ${counted(characters.length - limit, "more character")}`);
  button.onclick = () => {
    shown.replaceChildren(...plain(text));
    button.remove();
    shown.tabIndex = -1;
    shown.focus({ preventScroll: true });
  };
  return [shown, button];
}

/** @param {string[]} lines */
export function diff(lines) {
  /** @type {Record<string, string>} */
  const tones = { "+": "good", "-": "danger", "@": "quiet" };
  return element("div", { className: "diff" }, ...lines.map((line) => element("code", { className: tones[line[0]] ?? "" }, ...plain(line.replaceAll("\t", "    ")))));
}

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
  const field = dialog.querySelector("input");
  field?.focus();
  field?.addEventListener("keydown", (key) => {
    if (key.key !== "Enter" || key.isComposing) return;
    // Otherwise it would also press the button that gets the focus back.
    key.preventDefault();
    dialog.close("yes");
  });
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
  if (hadFocus && !list.contains(document.activeElement)) document.getElementById(`${list.id}-title`)?.focus({ preventScroll: true });
}

/**
 * Fills a list whose rows are built anew when their items change.
 * @template Item
 * @param {string} id
 * @param {Item[]} items
 * @param {string} none what it says with no item
 * @param {(item: Item) => HTMLElement} build
 */
export function list(id, items, none, build) {
  /** @param {Item | null} item */
  const buildAny = (item) => (item ? build(item) : element("li", { className: "quiet" }, none));
  fill(byId(id), items.length ? items : [null], (item) => JSON.stringify(item ?? none), buildAny);
}
