// The pieces that several views are made of.

import { Digits } from "./api.js";
import { h } from "./dom.js";

/** @import {Child} from "./dom.js" */
/** @import {Rows, Verdict} from "./types.js" */

/** @type {Record<string, [string, string]>} The tone of each cause, and what it is called. */
const CAUSES = {
  flowing: ["good", "Flowing"],
  open: ["calm", "Collecting"],
  starting: ["calm", "Starting"],
  "no-input": ["calm", "No input"],
  ended: ["off", "Not running"],
  held: ["warn", "Held back"],
  swallowed: ["warn", "Nothing passes"],
  "all-late": ["warn", "All late"],
  "all-bad": ["warn", "All bad"],
  poisoned: ["bad", "All late"],
  stuck: ["bad", "Stuck"],
  failed: ["bad", "Failed"],
};

/** @param {Verdict} verdict */
export function tone({ cause }) {
  return CAUSES[cause]?.[0] ?? "calm";
}

/** @param {Verdict} verdict */
export function needsAttention(verdict) {
  return ["warn", "bad"].includes(tone(verdict));
}

/** @param {Verdict} verdict */
export function causeName({ cause }) {
  return CAUSES[cause]?.[1] ?? cause;
}

/** @param {Verdict} verdict */
export function badge(verdict) {
  return h("span.badge", { class: tone(verdict) }, h("i.dot"), causeName(verdict));
}

/**
 * Text in which what stands between backticks is set as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", {}, part) : part));
}

/**
 * @param {Child} title
 * @param {Child} tools
 * @param {Child[]} body
 */
export function panel(title, tools, ...body) {
  return h("section.panel", {}, h("header", {}, h("h2", {}, title), h("div.tools", {}, tools)), ...body);
}

/**
 * @param {string} name
 * @param {string} value
 * @param {string} note
 */
export function tile(name, value, note) {
  return h("div.tile", {}, h("dt", {}, name), h("dd.value", {}, value), h("dd.note", { title: note }, note));
}

/** @param {Child[]} text */
export function empty(...text) {
  return h("p.empty", {}, ...text);
}

/** @param {string | null} text */
export function problem(text) {
  return text && h("p.problem", { role: "alert" }, text);
}

/**
 * Buttons of which one is chosen.
 * @param {string} name
 * @param {string[]} options
 * @param {string} chosen
 * @param {(option: string) => void} choose
 */
export function choice(name, options, chosen, choose) {
  const button = (/** @type {string} */ option) =>
    h("button", { "aria-pressed": String(option === chosen), onclick: () => choose(option) }, option);
  return h("div.choice", { role: "group", "aria-label": name }, options.map(button));
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {([string, (row: Row) => Child, string?] | false)[]} columns Each one's heading, cell and class.
 * @param {(row: Row) => boolean} [isChosen]
 */
export function table(rows, columns, isChosen = () => false) {
  const shown = columns.filter((column) => column !== false);
  const headings = shown.map(([name, , kind]) => h("th", { scope: "col", class: kind }, name));
  const cells = (/** @type {Row} */ row) => shown.map(([, cell, kind]) => h("td", { class: kind }, cell(row)));
  const body = rows.map((row) => h("tr", { class: isChosen(row) && "chosen" }, cells(row)));
  return h("div.scrolls", {}, h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body)));
}

/**
 * A figure with a bar behind it.
 * @param {number} share From 0 to 1.
 * @param {string} text
 */
export function meter(share, text) {
  const width = `${Math.min(100, 100 * (share || 0))}%`;
  return h("span.meter", {}, h("span", {}, text), h("span.track", {}, h("i", { style: { width } })));
}

/**
 * The share of its time that something was busy.
 * @param {number} microsPerSecond
 */
export function busy(microsPerSecond) {
  const share = microsPerSecond / 1e6;
  return meter(share, `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`);
}

/**
 * @param {unknown} value
 * @returns {string}
 */
function spelled(value) {
  if (value instanceof Digits) return value.text;
  if (Array.isArray(value)) return `[${value.map(spelled).join(", ")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const fields = Object.entries(value).map(([name, field]) => `${name}: ${spelled(field)}`);
  return `{${fields.join(", ")}}`;
}

/** @param {unknown} value */
function cell(value) {
  const kind = value === null ? "null" : value instanceof Digits && "number";
  return h("td", { class: kind }, value === null ? "NULL" : typeof value === "string" ? value : spelled(value));
}

/**
 * The answer to a statement.
 * @param {Rows} answer
 * @param {(name: string) => Child} [heading]
 */
export function answerTable({ columns, rows }, heading = (name) => name) {
  const headings = columns.map(({ name, type }, at) => {
    const kind = rows.some((row) => row[at] instanceof Digits) && "number";
    return h("th", { scope: "col", class: kind }, heading(name), h("small", { title: type }, type));
  });
  const body = rows.map((row) => h("tr", {}, row.map(cell)));
  const grid = h("table.data", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, body));
  return h("div.scrolls.tall", { tabindex: 0 }, grid, rows.length === 0 && empty("No rows."));
}
