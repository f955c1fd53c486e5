// The charts of one query.

import { app } from "./app.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { bytes, duration, rate, short } from "./format.js";
import { choice, empty, panel } from "./parts.js";

/** @import {Point} from "./types.js" */

/** @type {(from: number, to: number) => (point: Point) => number | null} The time of some of an epoch's phases. */
const phases =
  (from, to) =>
  ({ phases: times }) =>
    times && times.slice(from, to).reduce((sum, time) => sum + time, 0);

/** @type {import("./chart.js").Chart[]} */
const CHARTS = [
  { title: "Input", format: rate, lines: [{ name: "rows", color: "teal", read: (point) => point.rowsIn }] },
  { title: "Output", format: rate, lines: [{ name: "rows", color: "good", read: (point) => point.rowsOut }] },
  {
    title: "Epoch",
    format: duration,
    isStacked: true,
    lines: [
      { name: "run", color: "teal", read: phases(0, 3) },
      { name: "wait", color: "amber", read: phases(3, 5) },
      { name: "commit", color: "violet", read: phases(5, 9) },
    ],
  },
  { title: "Watermark", format: duration, lines: [{ name: "lag", color: "blue", read: (it) => it.watermarkLag }] },
  { title: "State", format: bytes, lines: [{ name: "size", color: "violet", read: (point) => point.stateBytes }] },
  { title: "Backlog", format: short, lines: [{ name: "unread", color: "blue", read: (point) => point.backlog }] },
  {
    title: "Dropped",
    format: rate,
    lines: [
      { name: "late", color: "amber", read: (point) => point.lateRows },
      { name: "bad", color: "red", read: (point) => point.badRows },
    ],
  },
];

/** Rows come in bursts, as windows close, so a rate is drawn as the mean of this many points. */
const SMOOTHED = 4;

/**
 * @param {Point} point
 * @param {number} at
 * @param {Point[]} points
 * @returns {Point}
 */
function smoothed(point, at, points) {
  const recent = points.slice(Math.max(0, at + 1 - SMOOTHED), at + 1);
  const mean = (/** @type {"rowsIn" | "rowsOut" | "lateRows" | "badRows"} */ name) =>
    recent.reduce((sum, it) => sum + it[name], 0) / recent.length;
  return {
    ...point,
    rowsIn: mean("rowsIn"),
    rowsOut: mean("rowsOut"),
    lateRows: mean("lateRows"),
    badRows: mean("badRows"),
  };
}

/** @param {Point[]} points */
export function charts(points) {
  const spans = choice("How far back", ["5m", "1h", "24h"], app.span, (span) => {
    app.span = span;
    app.refresh();
  });
  if (points.length === 0) return panel("Over time", spans, empty("Too little time has passed for this chart."));
  const rows = app.width > 1080 ? [3, 4] : app.width > 720 ? [2, 2, 3] : CHARTS.map(() => 1);
  const widths = rows.flatMap((across) => Array(across).fill(Math.floor((app.width - 2) / across)));
  const drawn = points.map(smoothed);
  const all = CHARTS.map((one, at) => chart(one, drawn, widths[at]));
  return panel("Over time", spans, h("div.charts", {}, all));
}
