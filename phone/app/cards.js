// The waiting cards, and their answers.

import { Offline, now, order } from "./client.js";
import { byId, code, confirm, describe, element, fill, plain, say, toast } from "./dom.js";

/** How long a card that has appeared or moved ignores taps, which were meant for what was there before. */
const SETTLE_MS = 600;
/** How many characters of a long text show until more are asked for. */
const FOLD = { command: 400, parent: 120 };

/** @type {Record<Answer, string>} */
export const ANSWERED = {
  deny: "Denied",
  once: "Allowed once",
  run: "Allowed for the run",
  always: "Always allowed",
  folder: "Folder allowed",
  always_folder: "Folder always allowed",
};

/** @type {WeakMap<Element, { top: number, settled: number, isBusy: boolean, expires: number }>} */
const states = new WeakMap();
/** @type {string[]} */
let announced = [];
let isLive = false;

/**
 * The text, and a button that unfolds it if it is long.
 * @param {string} text
 * @param {number} limit
 * @returns {[HTMLElement, HTMLElement | false]}
 */
function folded(text, limit) {
  const characters = Array.from(text);
  if (characters.length <= limit) return [code(text), false];
  const shown = code(`${characters.slice(0, limit).join("")}…`);
  const button = element("button", { type: "button" }, `Show ${(characters.length - limit).toLocaleString()} more characters`);
  button.onclick = () => {
    shown.replaceChildren(...plain(text));
    button.remove();
    shown.tabIndex = -1;
    shown.focus({ preventScroll: true });
  };
  return [shown, button];
}

/** @param {Record<string, (Node | string | false)[]>} facts */
function table(facts) {
  const rows = Object.entries(facts).filter(([, value]) => value.length);
  return element("dl", {}, ...rows.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, ...value)]));
}

/**
 * @param {Identity} identity
 * @param {CheckedCard} card
 * @param {Answer} answer
 */
async function give(identity, card, answer) {
  const rule = answer === "always" ? card.always : answer === "always_folder" && card.wider_always;
  const warning = element("p", {}, "This rule is added, and you will not be asked again:");
  if (rule && !(await confirm("Always allow this?", [warning, code(rule)], "Add the rule"))) return;
  try {
    await order(identity, { op: "answer", card: card.id, hash: card.hash, answer });
    toast(ANSWERED[answer]);
  } catch (error) {
    toast(error instanceof Offline ? `${error.message} Your answer may not have arrived.` : describe(error));
  }
}

/**
 * @param {Identity} identity
 * @param {CheckedCard} card
 */
function build(identity, card) {
  const state = { top: NaN, settled: Infinity, isBusy: false, expires: Date.parse(card.expires) };
  /** @type {(answer: Answer, label: string, className?: string) => HTMLElement} */
  const button = (answer, label, className = "") => {
    const made = element("button", { type: "button", className }, label);
    made.onclick = async () => {
      if (made.ariaDisabled !== "false") return;
      state.isBusy = true;
      refresh();
      await give(identity, card, answer);
      state.isBusy = false;
      refresh();
    };
    return made;
  };
  /** @param {string} text */
  const note = (text) => element("p", { className: "banner" }, text);
  const [command, unfold] = folded(card.what, FOLD.command);
  const cut = / … \[(\d+) more bytes\]$/.exec(card.what);
  const article = element(
    "article",
    { className: `card ${card.risk}`, ariaLabel: `Card ${card.id}, ${card.risk} risk` },
    element(
      "div",
      { className: "top" },
      element("span", { className: "chip reason" }, `${card.risk} risk`),
      element("span", { className: "left", role: "timer" }),
    ),
    element("h3", {}, command),
    unfold,
    cut !== null && note(`This is too long to show whole: its last ${Number(cut[1]).toLocaleString()} bytes are cut.`),
    element("p", { className: "reason" }, ...plain(card.reason)),
    table({
      Folder: [code(card.folder)],
      "Started by": card.parents.flatMap((parent) => folded(parent, FOLD.parent)),
      Variables: card.environment.map(code),
      "A yes grants": plain(card.grants),
    }),
    element(
      "details",
      { ontoggle: refresh },
      element("summary", {}, "Account, program and rule"),
      table({ Account: [card.user], Program: [code(card.program)], Rule: [code(card.rule)], Run: [code(card.run)] }),
    ),
    !card.waiting && note("The command has stopped waiting. A yes covers its next identical try."),
    !card.may_approve && note("The policy does not let a phone say yes to this."),
    element(
      "div",
      { className: "answers" },
      button("deny", "Deny", "danger"),
      card.may_approve && button("once", "Allow once", "primary"),
      card.may_approve && button("run", "Allow for this run"),
      card.may_approve && card.always !== null && button("always", "Always allow"),
    ),
    ...(card.may_approve && card.wider !== null
      ? [
          table({ "Or all of": [code(card.wider)] }),
          element(
            "div",
            { className: "answers" },
            button("folder", "Folder, this run"),
            card.wider_always !== null && button("always_folder", "Folder, always"),
          ),
        ]
      : []),
  );
  states.set(article, state);
  return article;
}

/** @param {number} ms */
function timeLeft(ms) {
  const seconds = Math.ceil(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  if (seconds <= 0) return "Expired";
  // A card with no timer still ends after a week.
  if (minutes > 6 * 24 * 60) return "";
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min left`;
  return `${minutes}:${String(seconds % 60).padStart(2, "0")} left`;
}

/** Brings each card's time, and whether it can be answered, up to date. */
function refresh() {
  for (const article of byId("cards").querySelectorAll("article")) {
    const [state, timer] = [states.get(article), article.querySelector(".left")];
    if (!state || !timer) continue;
    if (state.top !== article.offsetTop) {
      Object.assign(state, { top: article.offsetTop, settled: performance.now() + SETTLE_MS });
      setTimeout(refresh, SETTLE_MS + 10);
    }
    const left = state.expires - now();
    timer.textContent = timeLeft(left);
    const isReady = isLive && left > 0 && !state.isBusy && performance.now() >= state.settled;
    for (const button of article.querySelectorAll(".answers button")) button.ariaDisabled = String(!isReady);
  }
}

setInterval(refresh, 1000);

/** @param {boolean} isConnected */
export function enableCards(isConnected) {
  isLive = isConnected;
  refresh();
}

/**
 * @param {Identity} identity
 * @param {CheckedCard[]} cards
 * @param {number} more
 */
export function showCards(identity, cards, more) {
  fill(byId("cards"), cards, (card) => card.hash, (card) => build(identity, card));
  const count = cards.length + more;
  byId("no-cards").hidden = count > 0;
  say("more-cards", more ? `${more} more will appear as you answer these.` : "");
  document.title = count ? `(${count}) warden` : "warden";
  navigator.setAppBadge?.(count).catch(() => {});

  const news = cards.find((card) => !announced.includes(card.id));
  announced = cards.map((card) => card.id);
  if (news || !count) byId("announcer").textContent = news ? `New ${news.risk}-risk card. ${count} waiting.` : "";
  refresh();
}
