// The keyboard, and the choice of theme.

import { link, place, shownQueries } from "./app.js";
import { draw, h } from "./dom.js";
import { TABS } from "./query.js";

/** @param {import("./app.js").Place} to */
function go(to) {
  location.hash = link(to);
}

/** @param {number} step */
function walk(step) {
  const [queries, { query, tab }] = [shownQueries(), place()];
  const at = queries.findIndex(({ name }) => name === query);
  const next = queries.at(at < 0 ? Math.min(0, step) : (at + step) % queries.length);
  if (next) go({ query: next.name, tab });
}

export function switchTheme() {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = isDark ? "light" : "dark";
  try {
    localStorage.setItem("theme", root.theme);
  } catch {
    // A browser that stores nothing keeps the theme for this visit.
  }
}

export function showKeys() {
  const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("keys"));
  const rows = KEYS.flatMap(([key, what]) => [h("dt", {}, h("kbd", {}, key)), h("dd", {}, what)]);
  draw(dialog, h("h2", {}, "Keys"), h("dl", {}, rows), h("button", { onclick: () => dialog.close() }, "Close"));
  dialog.showModal();
}

/** @typedef {[string, string, () => unknown]} Key */

/** @type {Key[]} */
const KEYS = [
  ["/", "Find a query", () => document.getElementById("filter")?.focus()],
  ["j", "The next query", () => walk(1)],
  ["k", "The previous query", () => walk(-1)],
  ...TABS.map((tab, at) => {
    const open = () => place().query !== undefined && go({ query: place().query, tab });
    return /** @type {Key} */ ([String(at + 1), `The query's ${tab}`, open]);
  }),
  ["Escape", "Leave a field, or close a node", () => place().node && go({ query: place().query })],
  ["o", "Overview", () => go({})],
  ["w", "Workers", () => go({ view: "workers" })],
  ["s", "SQL", () => go({ view: "sql" })],
  ["t", "Light or dark", switchTheme],
  ["?", "These keys", showKeys],
];

export function listen() {
  try {
    document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
  } catch {
    // The system's theme holds.
  }
  document.addEventListener("keydown", (event) => {
    const { key, target, ctrlKey, metaKey, altKey } = event;
    if (target instanceof HTMLInputElement || target instanceof HTMLTextAreaElement) {
      if (key === "Escape") target.blur();
      return;
    }
    const known = KEYS.find(([name]) => name === key);
    if (!known || ctrlKey || metaKey || altKey || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    known[2]();
  });
}
