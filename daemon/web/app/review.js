// The review of one run, with its diffs. It is fetched when it is asked for, and not stored.

import { order } from "./client.js";
import { byId, code, counted, describe, diff, element, origin, plain, remark } from "./dom.js";
import { showScreen } from "./screens.js";

/** Only the latest request may fill the screen. */
let latest = 0;

/** @param {ReviewedFile} file */
function fileRow({ title, diff: lines, cut }) {
  const name = code(title.replace(/ +/, " "));
  if (!lines.length && !cut) return element("li", {}, name);
  const note = cut > 0 && element("p", { className: "banner" }, `This diff is cut: ${counted(cut, "line")} not shown. warden diff on the machine has all.`);
  return element("li", {}, element("details", {}, element("summary", {}, name), lines.length > 0 && diff(lines), note));
}

/** @param {Review} review */
function parts({ state, summary, sections, files, more_files: more }) {
  /** @type {(title: string, rows: HTMLElement[]) => HTMLElement[]} */
  const section = (title, rows) => [element("h3", {}, title), element("ul", { className: "panel rows" }, ...rows)];
  const beyond = more ? [element("li", { className: "quiet" }, `and ${counted(more, "more file")}`)] : [];
  return [
    element("div", { className: "panel" }, element("strong", { className: "reason" }, ...plain(state)), ...summary.map(remark)),
    ...sections.flatMap(({ title, lines }) => section(title, lines.map((line) => element("li", {}, code(line))))),
    ...(files.length ? section("Changes", [...files.map(fileRow), ...beyond]) : []),
  ];
}

/**
 * @param {import("./machine.js").Machine} machine
 * @param {Run} run
 */
export async function showReview(machine, run) {
  const number = ++latest;
  byId("review-title").replaceChildren(...plain(`${origin(run.agent, run.folder, machine.name)}, run ${run.id}`));
  byId("review-content").replaceChildren(remark("Asking the machine…"));
  showScreen("review");
  const content = await order(machine.identity, { op: "review", run: run.id }).then(
    (reply) => (reply.outcome === "review" ? parts(reply.review) : []),
    (error) => [element("p", { className: "banner" }, ...plain(describe(error)))],
  );
  if (number === latest) byId("review-content").replaceChildren(...content);
}
