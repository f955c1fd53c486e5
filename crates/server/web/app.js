// What the page knows, and where in it the reader is. The address holds the place, so every view can be linked to.

/** @import {Live, LogLine, Summary} from "./types.js" */

export const app = {
  /** @type {{version: string, readOnly: boolean} | null} */
  server: null,
  /** @type {Summary[] | null} */
  queries: null,
  /** @type {{name: string, live: Live | null, lines: LogLine[]} | null} The open query. Without `live` it is gone. */
  open: null,
  /** @type {string | null} Why the server cannot be reached. */
  outage: null,
  /** The width of the views, in pixels. */
  width: 0,
  filter: "",
  span: "5m",
  /** Draws the page again. */
  redraw() {},
  /** Asks the server again. */
  refresh() {},
};

/** @typedef {Partial<Record<"view" | "query" | "tab" | "node" | "task" | "worker" | "table", string>>} Place */

/** @returns {Place} */
export function place() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** @param {Place} to */
export function link(to) {
  return `#${new URLSearchParams(Object.entries(to).filter(([, value]) => value !== undefined))}`;
}

/** The queries whose names hold the filter. */
export function shownQueries() {
  return (app.queries ?? []).filter(({ name }) => name.toLowerCase().includes(app.filter.toLowerCase()));
}

/**
 * A handler that makes a change, and shows it.
 * @template {Event} E
 * @param {(event: E) => unknown} change
 * @returns {(event: E) => void}
 */
export function then(change) {
  return (event) => {
    change(event);
    app.redraw();
  };
}

/**
 * A handler for a field that is typed in.
 * @param {(text: string) => unknown} change
 */
export function typed(change) {
  return then((event) => change(/** @type {HTMLInputElement} */ (event.target).value));
}
