// The runs of all machines, going and ended, and what can be done with each.

import { order } from "./client.js";
import { byId, code, confirm, counted, describe, element, list, origin, plain, remark, toast, when } from "./dom.js";
import { showReview } from "./review.js";

/** @typedef {import("./machine.js").Machine} Machine */

const MAX_ENDED = 10;
const MEGABYTES = new Intl.NumberFormat(undefined, { style: "unit", unit: "megabyte", maximumFractionDigits: 0 });

/** @param {number} seconds */
function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${seconds} s`;
}

/**
 * Its words, and their tone.
 * @param {Run} run
 * @param {boolean} isStale
 */
function stateOf({ ended, exit_status: status, paused, waiting }, isStale) {
  if (ended) return status === 0 ? ["Ended", "good"] : [status === null ? "Cut off" : `Ended, status ${status}`, "danger"];
  if (isStale) return ["Not known", "wary"];
  if (paused) return [paused === "owner" ? "Paused" : "Paused at a ceiling", "wary"];
  return waiting ? ["Waits for you", "danger"] : ["Working", "good"];
}

/** @param {Run} run */
function figures({ cards, refusals, changed_files: files, usage, ended }) {
  const counts = [counted(cards, "card"), counted(refusals, "refusal"), ...(files === null ? [] : [`${counted(files, "file")} changed`])];
  if (!usage) return [counts];
  const memory = MEGABYTES.format((ended ? usage.peak_memory : usage.memory) / 1e6);
  return [counts, [duration(usage.seconds), `CPU ${duration(usage.cpu_seconds)}`, memory, counted(usage.requests, "request")]];
}

/**
 * @param {Machine} machine
 * @param {Run} run
 * @param {"pause" | "resume" | "stop"} op
 */
async function control(machine, run, op) {
  const warning = [code(run.command), element("p", {}, `Every process of this run on ${machine.name} is ended.`)];
  if (op === "stop" && !(await confirm("Stop this run?", warning, "Stop the run"))) return;
  const done = { pause: "Paused", resume: "Resumed", stop: "Stopping the run" }[op];
  toast(await order(machine.identity, { op, run: run.id }).then(() => done, describe));
  machine.refresh();
}

/**
 * @param {Machine} machine
 * @param {Run} run
 * @param {string} asOf is empty while the machine reports each change
 */
function row(machine, run, asOf) {
  /** @type {(label: string, onclick: () => void, className?: string) => HTMLElement} */
  const button = (label, onclick, className = "") => element("button", { type: "button", className, onclick, ariaLabel: `${label} run ${run.id}` }, label);
  const [state, tone] = stateOf(run, machine.standing === "unreachable");
  const isPaused = run.paused === "owner";
  return element(
    "li",
    { className: "run" },
    element("div", { className: "top" }, element("strong", {}, ...plain(origin(run.agent, run.folder, machine.name))), element("span", { className: `chip ${tone}` }, state)),
    code(run.ended ? run.command : (run.doing ?? run.command)),
    ...figures(run).map((parts) => remark(parts.join(" · "))),
    remark(`Run ${run.id} of ${run.user}, ${run.ended ? `ended ${when(run.ended)}` : `since ${when(run.started)}${asOf}`}`),
    element(
      "div",
      { className: "controls" },
      button("Review", () => showReview(machine, run)),
      !run.ended && button(isPaused ? "Resume" : "Pause", () => control(machine, run, isPaused ? "resume" : "pause")),
      !run.ended && button("Stop", () => control(machine, run, "stop"), "danger"),
    ),
  );
}

/** @param {Machine[]} machines */
export function showRuns(machines) {
  /** @param {"runs" | "ended_runs"} kind */
  const rowsOf = (kind) =>
    machines.flatMap((machine, index) => {
      const { view, viewTime = 0 } = machine.memory;
      const asOf = machine.identity.relay || machine.standing !== "live" ? `. As of ${when(viewTime)}` : "";
      // Behind the relay, the cards are newer than the runs.
      const waits = (/** @type {Run} */ { id }) => machine.cards.some((card) => card.run === id && card.waiting);
      return (view?.[kind] ?? []).map((run) => ({ run: { ...run, waiting: waits(run) }, index, asOf, of: [machine.identity.key, machine.name, machine.standing] }));
    });
  /** @param {ReturnType<typeof rowsOf>[number]} item */
  const build = ({ run, index, asOf }) => row(machines[index], run, asOf);
  const isCurrent = machines.every(({ standing, identity }) => standing === "live" && !identity.relay);
  const hasUnlisted = machines.some(({ cards }) => cards.some((card) => card.run_active));
  const doubt = hasUnlisted ? "An agent has started since the last status." : "No agent was running when last asked.";
  list("runs", rowsOf("runs"), isCurrent ? "No agent is running." : doubt, build);
  const ended = rowsOf("ended_runs").sort((one, other) => Date.parse(other.run.ended ?? "") - Date.parse(one.run.ended ?? ""));
  list("ended", ended.slice(0, MAX_ENDED), "No run has ended since the pairing.", build);
  byId("refresh").hidden = !machines.some(({ identity }) => identity.relay);
  byId("refresh").onclick = () => {
    toast("Asking for the status…");
    machines.forEach((machine) => machine.refresh());
  };
}
