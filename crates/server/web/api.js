// Requests to the server.

/** @import {Rows, Table} from "./types.js" */

/** A number as the server spelled it. JavaScript's own would round a BIGINT or a DECIMAL. */
export class Digits {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/** An answer that is not a success. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options) {
  const answer = await fetch(`api/${path}`, options);
  const text = await answer.text();
  if (answer.ok) return text;
  const isJson = answer.headers.get("content-type")?.includes("json");
  throw new Refusal(answer.status, isJson ? JSON.parse(text).error : `the server answered ${answer.status}`);
}

/**
 * @param {string} path
 * @returns {Promise<any>}
 */
export async function get(path) {
  return JSON.parse(await request(path, { signal: AbortSignal.timeout(15_000) }));
}

/**
 * @param {string} path
 * @param {object} body
 * @param {AbortSignal} [signal]
 */
export function post(path, body, signal) {
  const headers = { "content-type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(body), signal });
}

/** @param {string} name */
export function queryPath(name) {
  return `queries/${encodeURIComponent(name)}`;
}

/**
 * @param {string} sql
 * @param {number} limit
 * @param {AbortSignal} [signal]
 * @returns {Promise<Rows>}
 */
export async function ask(sql, limit, signal) {
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const keepDigits = (_, value, context) =>
    typeof value === "number" ? new Digits(context?.source ?? String(value)) : value;
  return JSON.parse(await post("sql", { sql, limit }, signal), keepDigits);
}

/** @returns {Promise<Table[]>} */
export async function listTables() {
  /** @type {Rows} */
  const { columns, rows } = JSON.parse(await post("sql", { sql: "SHOW TABLES", limit: 10_000 }));
  return rows.map((row) => /** @type {Table} */ (Object.fromEntries(columns.map(({ name }, at) => [name, row[at]]))));
}

/**
 * A name as SQL takes it.
 * @param {string} name
 */
export function quoted(name) {
  return `\`${name.replaceAll("`", "``")}\``;
}

/** @param {unknown} error */
export function reason(error) {
  return error instanceof Error ? error.message : String(error);
}
