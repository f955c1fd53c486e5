// One node of a pipeline: its partitions, its tasks, their workers and their log.

import { link, place } from "./app.js";
import { h } from "./dom.js";
import { NONE, bytes, duration, instant, rate, short, whole } from "./format.js";
import { logTable } from "./log.js";
import { busy, empty, meter, panel, table } from "./parts.js";

/** @import {GraphNode, Input, LogLine, Source, Task, View} from "./types.js" */

/**
 * The sources and operators in whose tasks `node` runs.
 * @param {GraphNode} node
 * @param {GraphNode[]} nodes
 * @returns {GraphNode[]}
 */
function hosts(node, nodes) {
  if (node.kind === "source" || node.kind === "operator") return [node];
  return [...new Set(node.inputs.flatMap((input) => hosts(nodes[input], nodes)))];
}

/** @param {Source} source */
function partitions(source) {
  const backlog = (/** @type {Input} */ { backlog, hasBacklog }) =>
    backlog === null ? (hasBacklog ? "some" : "none") : whole(backlog);
  const note = (/** @type {Input} */ { holdsWatermark, isIdle }) =>
    holdsWatermark ? h("span.badge.warn", {}, "holds the watermark") : isIdle && h("span.badge.off", {}, "idle");
  const inputs = source.partitions.length > 1 ? source.partitions : [source];
  return table(inputs, [
    [inputs.length > 1 ? "Partition" : "Source", ({ name }) => name || "(top)"],
    ["Rows", ({ rows }) => whole(rows.total), "number"],
    ["Rate", ({ rows }) => rate(rows.rate), "number"],
    [source.backlogUnit ? `Backlog, ${source.backlogUnit}` : "Backlog", backlog, "number"],
    ["Last row", ({ rows, silence }) => (rows.total ? `${duration(silence)} ago` : "none yet"), "number"],
    ["Watermark", ({ watermark }) => instant(watermark), "quiet"],
    ["", note, "wide"],
  ]);
}

/**
 * @param {Task[]} tasks
 * @param {GraphNode[]} owners
 * @param {GraphNode} node
 */
function taskTable(tasks, owners, node) {
  if (tasks.length === 0) return empty("No task has run yet.");
  const { query, task: chosen } = place();
  const isChosen = (/** @type {Task} */ task) => task.node === node.id && String(task.task) === chosen;
  const to = (/** @type {Task} */ task) =>
    link({ query, node: String(task.node), task: isChosen(task) ? undefined : String(task.task) });
  const most = Math.max(...tasks.map(({ rowsIn }) => rowsIn.total));
  const hasState = owners.some(({ kind }) => kind === "operator");
  return table(
    tasks,
    [
      ["Task", (task) => h("a", { href: to(task) }, `task ${task.task}`)],
      owners[0] !== node && ["Of", (task) => h("span.clipped", {}, owners.find(({ id }) => id === task.node)?.label)],
      ["Worker", ({ worker }) => h("a", { href: link({ view: "workers", worker }) }, worker)],
      ["Rows in", ({ rowsIn }) => meter(rowsIn.total / most, short(rowsIn.total)), "number"],
      ["In", ({ rowsIn }) => rate(rowsIn.rate), "number"],
      ["Out", ({ rowsOut }) => rate(rowsOut.rate), "number"],
      ["Busy", (task) => busy(task.busy.rate), "number"],
      hasState && ["State rows", ({ stateRows }) => whole(stateRows), "number"],
      hasState && ["State size", ({ stateBytes }) => (stateBytes ? bytes(stateBytes) : NONE), "number"],
    ],
    isChosen,
  );
}

/**
 * @param {GraphNode} node
 * @param {View} view
 * @param {LogLine[]} lines
 */
export function nodePanel(node, view, lines) {
  const { query, task } = place();
  const { rowsIn, rowsOut, lateRows, stateRows } = view.nodes[node.id];
  const owners = hosts(node, view.pipeline.nodes);
  const isOwner = (/** @type {number | undefined} */ id) => owners.some((owner) => owner.id === id);
  const source = node.kind === "source" && view.sources.find(({ name }) => name === node.name);
  const isSink = node.kind === "sink" || node.kind === "sideSink";
  const totals = [
    `${whole(rowsIn.total)} in`,
    !isSink && `${whole(rowsOut.total)} out`,
    lateRows.total > 0 && `${whole(lateRows.total)} late`,
    source && source.badRows.total > 0 && `${whole(source.badRows.total)} bad`,
  ];
  const tools = [
    h("span.quiet.totals", {}, totals.filter(Boolean).join(" · ")),
    stateRows > 0 && h("a.button", { href: link({ query, tab: "state", node: String(node.id) }) }, "Browse state"),
    h("a.button", { href: link({ query }), title: "Escape" }, "Close"),
  ];
  const tasks = view.tasks.filter((it) => isOwner(it.node));
  // What is said of a source as a whole comes from no task.
  const namesIt = (/** @type {LogLine} */ { message }) => source && message.includes(`\`${source.name}\``);
  const own = lines.filter(
    (line) => (isOwner(line.node) || namesIt(line)) && (task === undefined || String(line.task) === task),
  );
  return h("div.drill", {}, [
    panel(
      node.label,
      tools,
      h(
        "div.details",
        {},
        node.details.map((detail) => h("p", {}, detail)),
      ),
      source && partitions(source),
      h("h3", {}, owners[0] === node ? "Tasks" : "The tasks that it runs in"),
      taskTable(tasks, owners, node),
      h("h3", {}, task === undefined ? "Log" : `Log of task ${task}`),
      logTable(own),
    ),
  ]);
}
