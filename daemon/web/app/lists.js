// The active runs, and the recent history.

import { ANSWERED } from "./cards.js";
import { order } from "./client.js";
import { byId, code, confirm, describe, element, fill, plain, toast } from "./dom.js";

const WHEN = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });

/**
 * @param {string} command
 * @param {string} remark
 * @param {Node} aside
 */
function row(command, remark, aside) {
  const text = element("div", {}, code(command), element("p", { className: "quiet" }, ...plain(remark)));
  return element("li", {}, text, aside);
}

/**
 * @template Item
 * @param {string} id
 * @param {Item[]} items
 * @param {string} none
 * @param {(item: Item) => HTMLElement} build
 */
function list(id, items, none, build) {
  /** @param {Item | null} item */
  const buildAny = (item) => (item ? build(item) : element("li", { className: "quiet" }, none));
  fill(byId(id), items.length ? items : [null], (item) => JSON.stringify(item), buildAny);
}

/**
 * @param {Identity} identity
 * @param {Run} run
 */
async function stop(identity, run) {
  const text = [code(run.command), element("p", {}, "Every process of this run is ended.")];
  if (!(await confirm("Stop this run?", text, "Stop the run"))) return;
  toast(await order(identity, { op: "stop", run: run.id }).then(() => "Stopping the run", describe));
}

/**
 * @param {Identity} identity
 * @param {View} view
 */
export function showLists(identity, { runs, history }) {
  list("runs", runs, "No agent is running.", (run) => {
    const ariaLabel = `Stop run ${run.id}`;
    const button = element("button", { type: "button", className: "danger", ariaLabel }, "Stop");
    button.onclick = () => stop(identity, run);
    return row(run.command, `${run.user} in ${run.folder}, since ${WHEN.format(new Date(run.started))}`, button);
  });
  list("history", history, "No card has been answered.", ({ what, time, answer, by }) => {
    const tone = answer === null ? "wary" : answer === "deny" ? "danger" : "good";
    const chip = element("span", { className: `chip ${tone}` }, answer ? ANSWERED[answer] : "Expired");
    return row(what, WHEN.format(new Date(time)) + (by ? `, by ${by}` : ""), chip);
  });
}
