// Charts over time. They share one cursor, which the pointer or the arrow keys move.

import { app, then } from "./app.js";
import { h } from "./dom.js";
import { NONE, clock } from "./format.js";

/** @import {Point} from "./types.js" */
/** @typedef {{name: string, color: string, read: (point: Point) => number | null}} Line */
/** @typedef {{title: string, format: (value: number) => string, lines: Line[], isStacked?: boolean}} Chart */

const [HEIGHT, TOP, BOTTOM, LEFT, RIGHT] = [128, 8, 22, 54, 14];
/** A young query's charts are this many points wide, so that they grow from the right. */
const FEWEST_POINTS = 60;

/** @type {number | null} The instant under the cursor. */
let cursor = null;

/**
 * The least round number that is not below `value`.
 * @param {number} value
 */
function roundUp(value) {
  if (value <= 0) return 0;
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}

/**
 * A line and the area under it. Points without a value are passed over.
 * @param {[number, number][]} tops
 * @param {[number, number][]} bottoms
 * @param {string} color
 */
function shape(tops, bottoms, color) {
  const spell = (/** @type {[number, number][]} */ all) => all.map((at) => at.map((it) => it.toFixed(1))).join("L");
  // A line of one point shows as a dot.
  const [line, area] = [`M${spell(tops)}h0`, `M${spell([...tops, ...bottoms.toReversed()])}Z`];
  return tops.length > 0 && h("g", { class: color }, h("path.area", { d: area }), h("path.line", { d: line }));
}

/**
 * @param {Chart} chart
 * @param {Point[]} points At least one.
 * @param {number} width
 */
export function chart({ title, format, lines, isStacked }, points, width) {
  const values = lines.map(({ read }) => points.map(read));
  /** @type {(line: number, at: number) => number} The sum of the lines below. */
  const base = (line, at) => values.slice(0, isStacked ? line : 0).reduce((sum, it) => sum + (it[at] ?? 0), 0);
  const tops = values.flatMap((all, line) => all.map((value, at) => (value ?? 0) + base(line, at)));
  const [least, most] = [-roundUp(-Math.min(...tops)) || 0, roundUp(Math.max(...tops))];
  const step = (width - LEFT - RIGHT) / (Math.max(points.length, FEWEST_POINTS) - 1);
  const x = (/** @type {number} */ at) => width - RIGHT - (points.length - 1 - at) * step;
  const y = (/** @type {number} */ value) =>
    HEIGHT - BOTTOM - ((value - least) / (most - least || 1)) * (HEIGHT - TOP - BOTTOM);

  const shapes = values.map((all, line) => {
    const known = all.flatMap((value, at) => (value === null ? [] : [{ value, at, below: base(line, at) }]));
    const upper = known.map(({ value, at, below }) => /** @type {[number, number]} */ ([x(at), y(below + value)]));
    const lower = known.map(({ at, below }) => /** @type {[number, number]} */ ([x(at), y(below)]));
    return shape(upper, lower, lines[line].color);
  });
  const grid = [...new Set([least, (least + most) / 2, most])].flatMap((value) => [
    h("line.rule", { x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
    h("text", { x: LEFT - 8, y: y(value) + 3.5, "text-anchor": "end" }, value ? format(value) : "0"),
  ]);
  const last = points.length - 1;
  const pointed = points.findIndex(({ at }) => at === cursor);
  /** @type {(at: number, anchor: string) => import("./dom.js").Shape} */
  const time = (at, anchor) => h("text", { x: x(at), y: HEIGHT - 6, "text-anchor": anchor }, clock(points[at].at));
  const times =
    pointed >= 0
      ? [time(pointed, x(pointed) > width - 40 ? "end" : "middle")]
      : [x(last) - x(0) > 130 && time(0, "start"), time(last, "end")];
  const rule = pointed >= 0 && h("line.cursor", { x1: x(pointed), x2: x(pointed), y1: TOP, y2: HEIGHT - BOTTOM });

  const legend = lines.map(({ name, color }, line) => {
    const value = pointed >= 0 ? values[line][pointed] : values[line].findLast((it) => it !== null);
    return h("span", { class: color }, h("i.dot"), name, h("b", {}, typeof value === "number" ? format(value) : NONE));
  });
  const point = (/** @type {number} */ at) => (cursor = points[Math.max(0, Math.min(last, Math.round(at)))].at);
  const leave = then(() => (cursor = null));
  const handlers = {
    onpointermove: then((/** @type {PointerEvent} */ event) => point(last - (width - RIGHT - event.offsetX) / step)),
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!move) return;
      event.preventDefault();
      point(pointed < 0 ? last : pointed + move);
      app.redraw();
    },
    onpointerleave: leave,
    onblur: leave,
  };
  const props = { width, height: HEIGHT, tabindex: 0, role: "img", "aria-label": title, ...handlers };
  const caption = h("figcaption", {}, h("h3", {}, title), h("div.legend", {}, legend));
  const drawing = h("svg", props, h("g", {}, grid), shapes, h("g", {}, times), rule);
  return h("figure.chart", { class: isStacked && "stacked", style: { width: `${width}px` } }, caption, drawing);
}

/**
 * A chart the size of a word.
 * @param {number[]} values
 */
export function spark(values) {
  const [width, height, most] = [120, 24, Math.max(1, ...values)];
  const x = (/** @type {number} */ at) => width - 1 - (values.length - 1 - at) * ((width - 2) / (FEWEST_POINTS - 1));
  const at = (/** @type {(value: number) => number} */ y) =>
    values.map((value, place) => /** @type {[number, number]} */ ([x(place), y(value)]));
  const line = shape(
    at((value) => height - 2 - (value / most) * (height - 6)),
    at(() => height),
    "teal",
  );
  return h("svg.spark", { width, height, "aria-hidden": "true" }, line);
}
