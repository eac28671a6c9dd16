// How the latest cards of all machines ended.

import { ANSWERED } from "./cards.js";
import { element, folded, list, origin, remark, when } from "./dom.js";

const MAX_ROWS = 30;
const FOLD = 100;

/** @param {import("./machine.js").Machine[]} machines */
export function showHistory(machines) {
  const endings = machines.flatMap(({ name, memory }) => (memory.view?.history ?? []).map((ending) => ({ ...ending, machine: name })));
  endings.sort((one, other) => Date.parse(other.time) - Date.parse(one.time));
  list("history", endings.slice(0, MAX_ROWS), "No card has been answered.", ({ what, time, answer, by, agent, project, run, machine }) => {
    const tone = answer === null ? "wary" : answer === "deny" ? "danger" : "good";
    const chip = element("span", { className: `chip ${tone}` }, answer ? ANSWERED[answer] : "Expired");
    const facts = [remark(`${origin(agent, project, machine)}, run ${run}`), remark(when(time) + (by ? `, by ${by}` : ""))];
    return element("li", {}, element("div", {}, ...folded(what, FOLD), ...facts), chip);
  });
}
