// One query.

import { get, post, queryPath, reason } from "./api.js";
import { app, link, place } from "./app.js";
import { h } from "./dom.js";
import { NONE, bytes, counted, duration, rate, short, whole } from "./format.js";
import { graph } from "./graph.js";
import { charts } from "./history.js";
import { isWarning, logTab } from "./log.js";
import { nodePanel } from "./node.js";
import { causeName, empty, panel, problem, prose, tile, tone } from "./parts.js";
import { stateTab } from "./state.js";

/** @import {Info, Live, LogLine, View} from "./types.js" */

export const TABS = ["pipeline", "state", "log", "definition"];
/** The causes that a warning may explain, as when a source cannot be reached. */
const UNEXPLAINED = ["starting", "stuck", "no-input"];

/** @type {{name: string, verb: string | null, error: string | null} | null} The last button that was pressed. */
let action = null;
/** @type {Info | null} */
let definition = null;

export async function enterDefinition() {
  definition = await get(queryPath(place().query ?? "")).catch(() => null);
  app.redraw();
}

/**
 * @param {string} name
 * @param {string} verb
 */
async function act(name, verb) {
  if (verb === "Stop" && !confirm(`Stop ${name}? It stays stopped until it is started again.`)) return;
  action = { name, verb, error: null };
  app.redraw();
  const error = await post(`${queryPath(name)}/${verb.toLowerCase()}`, {}).then(() => null, reason);
  action = { name, verb: null, error };
  app.refresh();
}

/** @param {Live} live */
function title({ info, view }) {
  const isActive = !["failed", "stopped", "finished"].includes(info.status);
  const verbs = info.isStored ? (isActive ? ["Restart", "Stop"] : ["Start"]) : isActive ? ["Stop"] : [];
  const disabled = action?.name === info.name && action.verb !== null;
  const buttons = verbs.map((verb) => h("button", { disabled, onclick: () => act(info.name, verb) }, verb));
  const facts = [
    info.status === "running" && view ? `running for ${duration(view.now - view.startedAt)}` : info.status,
    info.executor,
    info.trigger !== "default" && `trigger ${info.trigger}`,
    counted(info.partitions, "partition"),
    view?.restarts && counted(view.restarts, "restart"),
  ];
  return h("header.title", {}, [
    h("h1", {}, info.name),
    h("p.quiet.facts", {}, facts.filter(Boolean).join(" · ")),
    h("div.tools", {}, app.server?.readOnly === false && buttons),
  ]);
}

/**
 * @param {Live} live
 * @param {LogLine[]} lines
 */
function answer({ info, verdict, view }, lines) {
  const warning = UNEXPLAINED.includes(verdict.cause) && lines.findLast(isWarning);
  const age = warning && view ? Math.max(0, view.now - Date.parse(warning.time) / 1000) : Infinity;
  const isFresh = warning && view && age < Math.min(view.checkpointAge, view.now - view.startedAt);
  const retry = info.retryAt && view && Math.max(1, Math.ceil(Date.parse(info.retryAt) / 1000 - view.now));
  const cure = retry ? `It is tried again in ${duration(retry)}, and goes on from its last commit.` : verdict.cure;
  const about = link({ query: place().query, node: String(verdict.node) });
  return h("section.verdict", { class: tone(verdict), "aria-label": "Why is there no output?" }, [
    h("strong", { role: "status" }, h("i.dot"), causeName(verdict)),
    h("div", {}, [
      h("p.sentence", {}, prose(verdict.sentence)),
      cure && h("p.cure", {}, prose(cure)),
      isFresh && h("p.cure", {}, `Logged ${duration(age)} ago: `, prose(warning.message)),
    ]),
    verdict.node !== null && h("a.button", { href: about }, "Show"),
  ]);
}

/** @param {View} view */
function tiles(view) {
  const units = [...new Set(view.sources.flatMap(({ backlogUnit }) => backlogUnit ?? []))];
  const backlog = view.sources.reduce((sum, source) => sum + (source.backlog ?? 0), 0);
  const isBehind = view.sources.some(({ hasBacklog }) => hasBacklog);
  const unread = backlog ? `${units.join(" and ")} unread` : isBehind ? "catching up" : "caught up";
  const lag = view.watermark === null ? NONE : duration(view.now - view.watermark);
  const committed = view.checkpointAge < 1 ? "just now" : `${duration(view.checkpointAge)} ago`;
  return h("dl.tiles", {}, [
    tile("Input", rate(view.rowsIn.rate), counted(view.rowsIn.total, "row")),
    tile("Output", rate(view.rowsOut.rate), counted(view.rowsOut.total, "row")),
    tile("Watermark lag", lag, view.heldBy ? `waits for ${view.heldBy}` : "waits for nothing"),
    tile("Backlog", isBehind && !backlog ? "some" : short(backlog), unread),
    tile("State", bytes(view.stateBytes), counted(view.stateRows, "row")),
    tile(
      "Dropped",
      short(view.lateRows.total + view.badRows.total),
      `${short(view.lateRows.total)} late, ${short(view.badRows.total)} bad`,
    ),
    tile(
      "Epoch",
      view.epoch === null ? NONE : whole(view.epoch),
      view.epoch === null ? "none yet" : `committed ${committed}`,
    ),
  ]);
}

/**
 * @param {Live} live
 * @param {LogLine[]} lines
 */
function pipelineTab({ view, verdict, history }, lines) {
  if (!view?.nodes.length) return panel("Pipeline", null, empty("The query has not run since the server started."));
  const node = view.pipeline.nodes[Number(place().node)];
  const picture = h("section.panel.canvas", { "aria-label": "Pipeline" }, graph(view, verdict));
  return [tiles(view), picture, node && nodePanel(node, view, lines), charts(history)];
}

/** @param {Info} info */
function definitionTab({ name }) {
  const { sql, plan } = definition?.name === name ? definition : {};
  const text = (/** @type {string} */ it) => h("pre.code", { tabindex: 0 }, it);
  return [sql && panel("Job", null, text(sql)), panel("Plan", null, plan ? text(plan) : empty("It has no plan yet."))];
}

export function queryView() {
  const { query, tab = TABS[0] } = place();
  const { open } = app;
  if (!open || open.name !== query) return [];
  const { live, lines } = open;
  if (!live) return [h("header.title", {}, h("h1", {}, query)), empty("There is no query of this name.")];
  const warnings = lines.filter(isWarning).length;
  const tabs = TABS.map((name) => {
    const props = { href: link({ query, tab: name }), "aria-current": name === tab && "page" };
    return h("a", props, name, name === "log" && warnings > 0 && h("span.badge.warn", {}, warnings));
  });
  const body = { state: stateTab, log: () => logTab(lines), definition: () => definitionTab(live.info) }[tab];
  return [
    title(live),
    problem(action?.name === live.info.name ? action.error : null),
    answer(live, lines),
    h("nav.tabs", { "aria-label": "Parts of the query" }, tabs),
    h("div.stack", { key: tab }, body ? body() : pipelineTab(live, lines)),
  ];
}
