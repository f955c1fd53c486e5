// A query's last log lines, newest first.

import { app, link, place, typed } from "./app.js";
import { h } from "./dom.js";
import { clock } from "./format.js";
import { choice, empty, panel, prose, table } from "./parts.js";

/** @import {LogLine} from "./types.js" */

const wanted = { level: "all", text: "" };

/** @param {LogLine} line */
export function isWarning({ level }) {
  return level === "warn" || level === "error";
}

/** @param {LogLine[]} lines */
export function logTable(lines) {
  if (lines.length === 0) return empty("Nothing has been logged here.");
  const { query } = place();
  const task = (/** @type {LogLine} */ { node, operator, task }) =>
    node !== undefined &&
    h("a.clipped", { href: link({ query, node: String(node), task: task?.toString() }), title: operator }, [
      task === undefined ? "" : `task ${task} of `,
      operator,
    ]);
  return h("div.log", {}, [
    table(lines.toReversed(), [
      ["Time", ({ time }) => h("time", { title: time }, clock(Date.parse(time) / 1000)), "quiet"],
      ["Level", ({ level }) => h("span.level", { class: { warn: "warn", error: "bad" }[level] ?? "off" }, level)],
      ["Epoch", ({ epoch }) => epoch, "number quiet"],
      ["Task", task],
      lines.some(({ worker }) => worker) && ["Worker", ({ worker }) => worker ?? "local", "quiet"],
      ["Message", ({ message }) => prose(message), "wide"],
    ]),
  ]);
}

/** @param {LogLine[]} lines */
export function logTab(lines) {
  const { query, worker } = place();
  const isWanted = (/** @type {LogLine} */ line) =>
    (wanted.level === "all" || isWarning(line)) &&
    (worker === undefined || (line.worker ?? "local") === worker) &&
    line.message.toLowerCase().includes(wanted.text.toLowerCase());
  const search = { type: "search", placeholder: "Search", "aria-label": "Search the log", value: wanted.text };
  const tools = [
    worker !== undefined && h("a", { href: link({ query, tab: "log" }) }, "All workers"),
    h("input", { ...search, oninput: typed((text) => (wanted.text = text)) }),
    choice("Level", ["all", "warnings"], wanted.level, (level) => {
      wanted.level = level;
      app.redraw();
    }),
  ];
  return panel(worker === undefined ? "Log" : `Log of ${worker}`, tools, logTable(lines.filter(isWanted)));
}
