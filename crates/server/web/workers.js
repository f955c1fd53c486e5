// The workers, and each one's share of each query.

import { app, link, place } from "./app.js";
import { h } from "./dom.js";
import { bytes, counted, duration, rate } from "./format.js";
import { busy, empty, panel, table } from "./parts.js";

/** @import {WorkerShare} from "./types.js" */

/**
 * @param {string} worker
 * @param {(WorkerShare & {query: string})[]} shares
 */
function workerPanel(worker, shares) {
  const sum = (/** @type {(share: WorkerShare) => number} */ read) => shares.reduce((all, it) => all + read(it), 0);
  const facts = [
    counted(
      sum(({ tasks }) => tasks),
      "task",
    ),
    `${(sum((share) => share.busy.rate) / 1e6).toFixed(2)} threads busy`,
    `${bytes(sum(({ stateBytes }) => stateBytes))} of state`,
  ];
  const list = table(shares, [
    ["Query", ({ query }) => h("a.name", { href: link({ query }) }, query), "wide"],
    ["Tasks", ({ tasks }) => tasks, "number"],
    ["Rows in", ({ rowsIn }) => rate(rowsIn.rate), "number"],
    ["Busy", (share) => busy(share.busy.rate), "number"],
    ["State", ({ stateBytes }) => bytes(stateBytes), "number"],
    ["Last task", ({ silence }) => (silence < 1 ? "just now" : `${duration(silence)} ago`), "number"],
    ["", ({ query }) => h("a", { href: link({ query, tab: "log", worker }) }, "Log")],
  ]);
  return panel(worker, h("span.quiet", {}, facts.join(" · ")), list);
}

export function workersView() {
  const shares = (app.queries ?? []).flatMap(({ name, figures }) =>
    Object.entries(figures?.workers ?? {}).map(([worker, share]) => ({ ...share, worker, query: name })),
  );
  const { worker: only } = place();
  const names = [...new Set(shares.map(({ worker }) => worker))].filter((name) => (only ?? name) === name).sort();
  const all = only !== undefined && h("a.button", { href: link({ view: "workers" }) }, "All workers");
  return [
    h("header.title", {}, h("h1", {}, "Workers"), h("div.tools", {}, all)),
    ...names.map((name) =>
      workerPanel(
        name,
        shares.filter(({ worker }) => worker === name),
      ),
    ),
    names.length === 0 && h("section.panel", {}, empty("No task has run yet.")),
  ];
}
