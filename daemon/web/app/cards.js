// The waiting cards, and their answers.

import { Offline, now, order } from "./client.js";
import { byId, code, confirm, describe, element, fill, plain, say, toast } from "./dom.js";
import { TapGuard, isInView, watchScreen } from "./taps.js";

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

/** @type {WeakMap<Element, { guard: TapGuard, isBusy: boolean, expires: number, waitsUntil: number }>} */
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
  const warning = element("p", {}, "This adds the rule");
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
  const article = element("article", { className: `card ${card.risk}`, ariaLabel: `Card ${card.id}, ${card.risk} risk` });
  const times = { expires: Date.parse(card.expires), waitsUntil: Date.parse(card.waits_until) };
  const state = { guard: new TapGuard(article, refresh), isBusy: false, ...times };
  /** @type {(answer: Answer, label: string, className?: string) => HTMLElement} */
  const button = (answer, label, className = "") => {
    const made = element("button", { type: "button", className }, label);
    made.onclick = async (click) => {
      refresh();
      const counts = state.guard.accepts(click) && made.ariaDisabled === "false";
      if (!counts && !showsCommand(article)) article.scrollIntoView({ block: "nearest" });
      state.isBusy ||= counts;
      restartAll();
      if (!counts) return;
      await give(identity, card, answer);
      state.isBusy = false;
      restartAll();
    };
    return made;
  };
  /** @param {string} text */
  const note = (text) => element("p", { className: "banner" }, text);
  const [command, unfold] = folded(card.what, FOLD.command);
  const cut = / … \[(\d+) more bytes\]$/.exec(card.what);
  const parts = [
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
      card.may_approve && card.run_active && button("run", "Allow for this run"),
      card.may_approve && card.always !== null && button("always", "Always allow"),
    ),
    ...(card.may_approve && card.wider !== null && (card.run_active || card.wider_always !== null)
      ? [
          table({ "Or all of": [code(card.wider)] }),
          element(
            "div",
            { className: "answers" },
            card.run_active && button("folder", "Folder, this run"),
            card.wider_always !== null && button("always_folder", "Folder, always"),
          ),
        ]
      : []),
  ];
  article.append(...parts.filter((part) => part !== false));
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

/** @param {Element} article */
function showsCommand(article) {
  const command = article.querySelector("h3");
  return command !== null && isInView(command, byId("toast"));
}

/**
 * On a card that is too tall for the screen, the command stays at the top while the rest scrolls.
 * @param {HTMLElement} article
 */
function pinCommand(article) {
  const command = article.querySelector("h3");
  if (!command) return;
  const overflow = command.scrollHeight - command.clientHeight;
  article.classList.toggle("tall", article.offsetHeight + overflow > innerHeight);
  // A keyboard has to be able to scroll it.
  if (command.scrollHeight > command.clientHeight) command.tabIndex = 0;
  else command.removeAttribute("tabindex");
}

/** Brings each card's time, and whether it can be answered, up to date. */
function refresh() {
  const hasDialog = byId("dialog").hasAttribute("open");
  for (const article of byId("cards").querySelectorAll("article")) {
    const [state, timer] = [states.get(article), article.querySelector(".left")];
    if (!state || !timer) continue;
    const left = state.expires - now();
    // While the agent waits, that time counts. Afterwards the question is kept.
    timer.textContent = timeLeft(state.waitsUntil > now() ? state.waitsUntil - now() : left);
    pinCommand(article);
    state.guard.update(!hasDialog && showsCommand(article));
    const isReady = isLive && left > 0 && !state.isBusy && state.guard.isReady;
    for (const button of article.querySelectorAll(".answers button")) button.ariaDisabled = String(!isReady);
  }
}

/** No card can be answered until the owner has had time to look at it again. */
function restartAll() {
  for (const article of byId("cards").children) states.get(article)?.guard.restart();
  refresh();
}

setInterval(refresh, 1000);
watchScreen(refresh, restartAll);
byId("dialog").addEventListener("close", restartAll);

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
