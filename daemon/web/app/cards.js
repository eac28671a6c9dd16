// The waiting cards, and their answers.

import { Offline, now, order } from "./client.js";
import { byId, code, confirm, describe, diff, element, fill, folded, input, origin, plain, remark, say, toast } from "./dom.js";
import { currentScreen, showScreen } from "./screens.js";
import { TapGuard, isInView, watchScreen } from "./taps.js";

/** @typedef {import("./machine.js").Machine} Machine */

/** How many characters of a long text show until more are asked for. */
const FOLD = { command: 400, parent: 120, call: 160 };
const MAX_MESSAGE = 300;

const UNDO = {
  possible: ["Undo can take it back", "good"],
  impossible: ["Undo cannot take it back", "danger"],
  needless: ["It only reads", ""],
};

/** @type {Record<Answer, string>} */
export const ANSWERED = {
  deny: "Denied",
  once: "Allowed once",
  run: "Allowed for the run",
  always: "Always allowed",
  folder: "Folder allowed",
  always_folder: "Folder always allowed",
};

/** @type {WeakMap<Element, { machine: Machine, guard: TapGuard, isBusy: boolean, expires: number, waitsUntil: number }>} */
const states = new WeakMap();
/** @type {string[]} */
let announced = [];

/** @param {Record<string, (Node | string | false)[]>} facts */
function table(facts) {
  const rows = Object.entries(facts).filter(([, value]) => value.length);
  return element("dl", {}, ...rows.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, ...value)]));
}

/** Gives `undefined` if the owner thinks better of it. */
async function askForMessage() {
  const field = input({ type: "text", ariaLabel: "What to tell the agent", maxLength: MAX_MESSAGE });
  return (await confirm("Tell the agent why not", [field], "Deny and send")) ? field.value : undefined;
}

/**
 * @param {Machine} machine
 * @param {CheckedCard} card
 * @param {Answer | "tell"} choice
 */
async function give(machine, card, choice) {
  const answer = choice === "tell" ? "deny" : choice;
  const message = choice === "tell" ? await askForMessage() : undefined;
  if (choice === "tell" && message === undefined) return;
  const rule = answer === "always" ? card.always : answer === "always_folder" && card.wider_always;
  const warning = element("p", {}, "This adds the rule");
  if (rule && !(await confirm("Always allow this?", [warning, code(rule)], "Add the rule"))) return;
  try {
    await order(machine.identity, { op: "answer", card: card.id, hash: card.hash, answer, message });
    await machine.noteAnswered(card);
    toast(ANSWERED[answer]);
  } catch (error) {
    toast(error instanceof Offline ? `${error.message} Your answer may not have arrived.` : describe(error));
    machine.refresh();
  }
}

/**
 * @param {Card} card
 * @returns {HTMLElement | false}
 */
function stakes({ stakes: lines, diff: changes, stakes_incomplete: isIncomplete }) {
  if (!lines.length && !changes.length && !isIncomplete) return false;
  /** @param {string} line */
  const row = (line) => (line.startsWith(" ") ? code(line.trim()) : element("strong", {}, ...plain(line)));
  const doubt = isIncomplete && element("strong", {}, "warden could not measure all that is at stake");
  return element("div", { className: "stakes" }, doubt, ...lines.map(row), changes.length > 0 && diff(changes));
}

/**
 * @param {Machine} machine
 * @param {CheckedCard} card
 */
function build(machine, card) {
  const article = element("article", { className: `card ${card.risk}`, ariaLabel: `Card ${card.id}, ${card.risk} risk` });
  const times = { expires: Date.parse(card.expires), waitsUntil: card.waiting ? Date.parse(card.waits_until) : 0 };
  const state = { machine, guard: new TapGuard(article, refresh), isBusy: false, ...times };
  /** @type {(choice: Answer | "tell", label: string, className?: string) => HTMLElement} */
  const button = (choice, label, className = "") => {
    const made = element("button", { type: "button", className }, label);
    made.onclick = async (click) => {
      refresh();
      const counts = state.guard.accepts(click) && made.ariaDisabled === "false";
      if (!counts && !showsCommand(article)) article.scrollIntoView({ block: "nearest" });
      state.isBusy ||= counts;
      restartAll();
      if (!counts) return;
      await give(machine, card, choice);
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
      card.undo !== null && element("span", { className: `chip undo ${UNDO[card.undo][1]}` }, UNDO[card.undo][0]),
      element("span", { className: "left", role: "timer" }),
    ),
    element("p", { className: "origin" }, ...plain(origin(card.agent, card.project, machine.name))),
    element("h3", {}, command),
    unfold,
    cut !== null && note(`This is too long to show whole: its last ${Number(cut[1]).toLocaleString()} bytes are cut.`),
    element("p", { className: "reason" }, ...plain(card.reason)),
    stakes(card),
    card.tool_call !== null && table({ "Tool call": folded(card.tool_call, FOLD.call) }),
    card.environment.length > 0 && remark(`With changed ${card.environment.map((entry) => entry.split("=")[0]).join(", ")}`),
    table({ "A yes grants": plain(card.grants) }),
    element(
      "details",
      { ontoggle: refresh },
      element("summary", {}, "Details"),
      table({
        "Runs in": [code(card.folder)],
        "Started by": card.parents.flatMap((parent) => folded(parent, FOLD.parent)),
        Variables: card.environment.map(code),
        Account: [card.user],
        Program: [code(card.program)],
        Rule: [code(card.rule)],
        Run: [code(card.run)],
      }),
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
      button("tell", "Deny and say why"),
    ),
    ...(card.may_approve && card.wider !== null && (card.run_active || card.wider_always !== null)
      ? [
          table({ "Or the folder": [code(card.wider)] }),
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
    const time = now(state.machine.identity);
    const left = state.expires - time;
    // While the agent waits, that time counts. Afterwards the question is kept.
    timer.textContent = timeLeft(state.waitsUntil > time ? state.waitsUntil - time : left);
    pinCommand(article);
    state.guard.update(!hasDialog && showsCommand(article));
    const isReady = state.machine.isReachable && left > 0 && !state.isBusy && state.guard.isReady;
    for (const button of article.querySelectorAll(".answers button")) button.ariaDisabled = String(!isReady);
  }
  byId("to-cards").hidden = !firstUnseen();
}

/** A card of which nothing is on the screen. */
function firstUnseen() {
  /** @param {Element} article */
  const isUnseen = (article) => article.getBoundingClientRect().bottom <= 0 || article.getBoundingClientRect().top >= innerHeight;
  return Array.from(byId("cards").children).find(isUnseen);
}

/** No card can be answered until the owner has had time to look at it again. */
function restartAll() {
  for (const article of byId("cards").children) states.get(article)?.guard.restart();
  refresh();
}

setInterval(refresh, 1000);
watchScreen(refresh, restartAll);
byId("dialog").addEventListener("close", restartAll);
addEventListener("screenchange", restartAll);

byId("to-cards").onclick = () => {
  if (currentScreen() !== "inbox") showScreen("inbox");
  else firstUnseen()?.scrollIntoView({ block: "start" });
};

/**
 * All machines' cards are in one list, the oldest first.
 * @param {Machine[]} machines
 */
export function showCards(machines) {
  const all = machines.flatMap((machine) => machine.cards.map((card) => ({ machine, card })));
  all.sort((one, other) => Date.parse(one.card.created) - Date.parse(other.card.created));
  fill(byId("cards"), all, ({ machine, card }) => `${card.hash} ${machine.identity.key} ${machine.name}`, ({ machine, card }) => build(machine, card));
  const more = machines.reduce((sum, machine) => sum + machine.missingCards + (machine.memory.moreCards ?? 0), 0);
  const count = all.length + more;
  byId("no-cards").hidden = count > 0;
  byId("to-cards").textContent = `${count} waiting`;
  say("more-cards", more ? `${more} more will appear as you answer these.` : "");
  document.title = count ? `(${count}) warden` : "warden";
  navigator.setAppBadge?.(count).catch(() => {});

  const news = all.find(({ card }) => !announced.includes(card.id))?.card;
  announced = all.map(({ card }) => card.id);
  if (news || !count) byId("announcer").textContent = news ? `New ${news.risk}-risk card. ${count} waiting.` : "";
  refresh();
}
