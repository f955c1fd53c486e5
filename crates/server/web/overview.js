// All queries, with those that need a person first.

import { app, link, shownQueries } from "./app.js";
import { spark } from "./chart.js";
import { h } from "./dom.js";
import { NONE, bytes, counted, duration, rate } from "./format.js";
import { badge, empty, needsAttention, prose, table, tile } from "./parts.js";
import { openInSqlBox } from "./sql.js";

/** @import {Summary} from "./types.js" */

const EXAMPLE = `CREATE SOURCE ticks (timestamp TIMESTAMP, value BIGINT, WATERMARK FOR timestamp DELAY '1 second')
  WITH (connector = 'rate', rows_per_second = 1000);
CREATE SINK example WITH (connector = 'noop');
INSERT INTO example
SELECT value % 10 AS digit, count(*) AS ticks FROM ticks GROUP BY value % 10, window(timestamp, '5 seconds');`;

/** @param {Summary} query */
function named({ name, verdict }) {
  const why = !["flowing", "ended"].includes(verdict.cause) && h("p.why", {}, prose(verdict.sentence));
  return [h("a.name", { href: link({ query: name }) }, name), why];
}

export function overview() {
  const title = h("header.title", {}, h("h1", {}, "Overview"));
  if (!app.queries) return [title];
  if (app.queries.length === 0) {
    const example = h("button.primary", { onclick: () => openInSqlBox(EXAMPLE) }, "Start an example");
    const offer = app.server?.readOnly === false && [" Send a job from the SQL box.", h("br"), example];
    return [title, h("section.panel", {}, empty("No query is running.", offer))];
  }
  const queries = shownQueries().toSorted((a, b) => +needsAttention(b.verdict) - +needsAttention(a.verdict));
  const sum = (/** @type {(figures: NonNullable<Summary["figures"]>) => number} */ read) =>
    queries.reduce((total, { figures }) => total + (figures ? read(figures) : 0), 0);
  const troubled = queries.filter(({ verdict }) => needsAttention(verdict));
  const tiles = h("dl.tiles", {}, [
    tile("Running", String(queries.filter(({ status }) => status === "running").length), `of ${queries.length}`),
    tile("Need attention", String(troubled.length), troubled.map(({ name }) => name).join(", ") || "all is well"),
    tile(
      "Input",
      rate(sum((it) => it.rowsIn.rate)),
      counted(
        sum((it) => it.rowsIn.total),
        "row",
      ),
    ),
    tile(
      "Output",
      rate(sum((it) => it.rowsOut.rate)),
      counted(
        sum((it) => it.rowsOut.total),
        "row",
      ),
    ),
    tile("State", bytes(sum((it) => it.stateBytes)), "in memory"),
  ]);
  const list = table(queries, [
    ["Status", ({ verdict }) => badge(verdict)],
    ["Query", named, "wide"],
    ["Recent input", (query) => spark(query.spark)],
    ["In", ({ figures }) => (figures ? rate(figures.rowsIn.rate) : NONE), "number"],
    ["Out", ({ figures }) => (figures ? rate(figures.rowsOut.rate) : NONE), "number"],
    ["Watermark lag", ({ figures }) => duration(figures?.watermarkLag), "number"],
    ["State", ({ figures }) => (figures?.stateBytes ? bytes(figures.stateBytes) : NONE), "number"],
  ]);
  return [title, tiles, h("section.panel.queries", {}, queries.length > 0 ? list : empty("No name holds the filter."))];
}
