// The SQL box.

import { ask, listTables, quoted, reason } from "./api.js";
import { app, link, typed } from "./app.js";
import { h } from "./dom.js";
import { counted, duration, whole } from "./format.js";
import { answerTable, empty, panel, problem } from "./parts.js";

/** @import {Rows, Table} from "./types.js" */

const [MAX_ROWS, MAX_RECENT] = [1_000, 10];

const box = {
  text: "",
  /** @type {AbortController | null} Ends the statement that is running. */
  running: null,
  /** @type {{rows: Rows, took: number} | null} */
  answer: null,
  /** @type {string | null} */
  error: null,
  /** @type {string[]} They may hold secrets, so they are not stored. */
  recent: [],
  /** @type {Table[]} */
  tables: [],
};

export async function enterSql() {
  document.querySelector("textarea")?.focus();
  // The list is only a help. A statement says for itself what is wrong.
  box.tables = await listTables().catch(() => box.tables);
  app.redraw();
}

/** @param {string} text */
export function openInSqlBox(text) {
  location.hash = link({ view: "sql" });
  run(text);
}

/** @param {string} text */
async function run(text) {
  if (!text.trim() || box.running) return;
  const [running, began] = [new AbortController(), performance.now()];
  Object.assign(box, { text, running, recent: [...new Set([text, ...box.recent])].slice(0, MAX_RECENT) });
  app.redraw();
  try {
    const rows = await ask(text, MAX_ROWS, running.signal);
    Object.assign(box, { answer: { rows, took: (performance.now() - began) / 1000 }, error: null });
  } catch (error) {
    Object.assign(box, { answer: null, error: running.signal.aborted ? "Cancelled." : reason(error) });
  }
  box.running = null;
  app.redraw();
  enterSql();
}

/** @param {NonNullable<typeof box.answer>} answer */
function result({ rows, took }) {
  const count = rows.truncated ? `The first ${whole(rows.rows.length)} rows` : counted(rows.rows.length, "row");
  return panel(count, h("span.quiet", {}, duration(took)), answerTable(rows));
}

export function sqlView() {
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run(box.text);
  };
  const hint = `SELECT from memory sinks and live state${app.server?.readOnly ? "" : ", or send a whole job to start it"}`;
  const field = { "aria-label": "SQL", placeholder: hint, spellcheck: "false", rows: 7, value: box.text };
  const editor = h("section.panel", {}, [
    h("textarea.code", { ...field, onkeydown, oninput: typed((text) => (box.text = text)) }),
    h("div.toolbar", {}, [
      h("button.primary", { disabled: !!box.running, onclick: () => run(box.text) }, "Run"),
      box.running && h("button", { onclick: () => box.running?.abort() }, "Cancel"),
      h("span.quiet", {}, h("kbd", {}, "Ctrl"), " ", h("kbd", {}, "Enter")),
    ]),
  ]);
  const tables = box.tables.map(({ name, kind, columns }) => {
    const onclick = () => run(`SELECT * FROM ${quoted(name)} LIMIT 100`);
    return h("button", { onclick, title: columns }, h("b", {}, name), h("small", {}, `${kind} · ${columns}`));
  });
  // A statement may change something, so one that is picked again waits to be run.
  const recall = (/** @type {string} */ text) => () => {
    box.text = text;
    app.redraw();
  };
  const recent = box.recent.map((text) => h("button", { onclick: recall(text), title: text }, h("small", {}, text)));
  const lists = h("nav.panel.list", { "aria-label": "Tables" }, [
    h("h3", {}, "Tables"),
    h("div", {}, tables.length > 0 ? tables : empty("No query has state or a memory sink.")),
    recent.length > 0 && h("h3", {}, "Recent"),
    recent,
  ]);
  const work = h("div.stack", {}, editor, problem(box.error), box.answer && result(box.answer));
  return [h("header.title", {}, h("h1", {}, "SQL")), h("div.split", {}, lists, work)];
}
