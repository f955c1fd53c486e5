// Browses the state and the memory sinks of one query.

import { ask, listTables, quoted, reason } from "./api.js";
import { app, link, place, typed } from "./app.js";
import { h } from "./dom.js";
import { counted, whole } from "./format.js";
import { answerTable, empty, panel, problem } from "./parts.js";
import { openInSqlBox } from "./sql.js";

/** @import {Rows, Table} from "./types.js" */

const PAGE = 100;

/** One visit to one table. An answer to an earlier visit finds its own object, and so is never shown. */
function visit() {
  return {
    /** @type {Table[] | null} */
    tables: null,
    /** @type {Table | undefined} */
    table: undefined,
    /** @type {Rows | null} */
    rows: null,
    /** @type {string | null} */
    error: null,
    condition: "",
    order: { column: "", isDescending: false },
    page: 0,
    loads: 0,
  };
}

let shown = visit();

/** @param {typeof shown} browser */
function statement({ table, condition, order }) {
  const where = condition.trim() && `\nWHERE ${condition.trim()}`;
  const by = order.column && `\nORDER BY ${quoted(order.column)}${order.isDescending ? " DESC" : ""}`;
  return `SELECT * FROM ${quoted(table?.name ?? "")}${where}${by}`;
}

/** @param {Partial<typeof shown>} change */
async function load(change) {
  const [browser, { query, table, node }] = [Object.assign(shown, change), place()];
  const number = ++browser.loads;
  try {
    const tables = (await listTables()).filter((it) => it.query.toLowerCase() === query?.toLowerCase());
    const label = app.open?.live?.view?.pipeline.nodes[Number(node)]?.label;
    const wanted = tables.find((it) => it.name === table) ?? tables.find((it) => it.label === label);
    Object.assign(browser, { tables, table: wanted ?? tables.find(({ kind }) => kind === "state") ?? tables[0] });
    const sql = `${statement(browser)}\nLIMIT ${PAGE + 1} OFFSET ${browser.page * PAGE}`;
    const rows = browser.table ? await ask(sql, PAGE) : null;
    if (number === browser.loads) Object.assign(browser, { rows, error: null });
  } catch (error) {
    if (number === browser.loads) Object.assign(browser, { rows: null, error: reason(error) });
  }
  app.redraw();
}

export function enterState() {
  shown = visit();
  load({});
}

/** @param {string} column */
function sorter(column) {
  const { column: present, isDescending } = shown.order;
  const order = { column, isDescending: present === column && !isDescending };
  const arrow = present === column && (isDescending ? " ↓" : " ↑");
  return h("button.plain", { title: "Sort", onclick: () => load({ order, page: 0 }) }, column, arrow);
}

export function stateTab() {
  const { tables, table, rows, error, page, condition } = shown;
  if (!tables || !table) {
    const text = tables ? "This query keeps no state, and has no memory sink." : "Loading…";
    return panel("State", null, problem(error) || empty(text));
  }
  const entry = (/** @type {Table} */ it) => {
    const href = link({ query: place().query, tab: "state", table: it.name });
    const note = [it.kind, it.rows !== null && counted(it.rows, "row")].filter(Boolean).join(" · ");
    return h("a", { href, "aria-current": it === table && "true" }, h("b", {}, it.name), h("small", {}, note));
  };
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    load({ page: 0 });
  };
  const field = { placeholder: "a condition, such as key = 'a'", spellcheck: "false", value: condition };
  const filter = h("form.toolbar", { onsubmit: submit }, [
    h("label", { for: "where" }, "WHERE"),
    h("input.code", { id: "where", ...field, oninput: typed((text) => (shown.condition = text)) }),
    h("button.primary", {}, "Show"),
  ]);
  const tools = [
    !!rows?.rows.length && h("span.quiet", {}, `${whole(page * PAGE + 1)}–${whole(page * PAGE + rows.rows.length)}`),
    h("button", { disabled: page === 0, onclick: () => load({ page: page - 1 }) }, "Previous"),
    h("button", { disabled: !rows?.truncated, onclick: () => load({ page: page + 1 }) }, "Next"),
    h("button", { onclick: () => openInSqlBox(`${statement(shown)}\nLIMIT ${PAGE}`) }, "Open in SQL"),
  ];
  const body = panel(table.label || table.name, tools, filter, problem(error), rows && answerTable(rows, sorter));
  return h("div.split", {}, h("nav.panel.list", { "aria-label": "Tables" }, tables.map(entry)), body);
}
