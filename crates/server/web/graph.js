// A query's pipeline, with the rows that flow on each edge.

import { app, link, place } from "./app.js";
import { h } from "./dom.js";
import { bytes, counted, rate, short } from "./format.js";
import { layOut } from "./layout.js";
import { needsAttention, tone } from "./parts.js";

/** @import {GraphNode, Verdict, View} from "./types.js" */

const [HEIGHT, LOW, LANE, MARGIN, GAP] = [84, 64, 102, 16, 58];
const [NARROWEST, WIDEST] = [108, 220];

/**
 * What heads a node's card, what follows, and its one figure.
 * @param {GraphNode} node
 * @param {View} view
 * @returns {[string, string, string]}
 */
function wording({ id, kind, label, name }, view) {
  const { rowsIn, rowsOut, stateRows, stateBytes } = view.nodes[id];
  const [verb, ...rest] = label.split(" ");
  if (kind === "source") {
    const source = view.sources.find((it) => it.name === name);
    const behind = source?.backlog ? `${short(source.backlog)} behind` : source?.hasBacklog && "behind";
    const standing = (source?.isPaused && "paused") || (source?.isIdle && "idle") || behind;
    return ["source", name ?? "", standing || counted(rowsOut.total, "row")];
  }
  if (kind === "sink") return ["sink", name ?? "", counted(rowsIn.total, "row")];
  if (kind === "sideSink") return [rest.slice(0, 2).join(" "), name ?? "", counted(rowsIn.total, "row")];
  const joined = /^(\S+ join),? (.*)$/s.exec(label);
  const [head, text] = joined ? [joined[1], joined[2]] : [verb, rest.join(" ")];
  if (kind === "operator") return [head, text, stateRows ? `${short(stateRows)} · ${bytes(stateBytes)}` : "no state"];
  const loses = rowsOut.total < rowsIn.total;
  return [head, text, loses ? `${short((100 * rowsOut.total) / rowsIn.total)}% pass` : ""];
}

/**
 * @param {View} view
 * @param {Verdict} verdict
 */
export function graph(view, verdict) {
  const { nodes } = view.pipeline;
  const { spots, edges, columns, lanes } = layOut(nodes);
  const room = app.width - 2 * MARGIN - 2;
  const width = Math.min(WIDEST, Math.max(NARROWEST, (room - GAP * (columns - 1)) / columns));
  const gap = Math.min(2.5 * GAP, Math.max(GAP, (room - width * columns) / Math.max(1, columns - 1)));
  const left = (/** @type {number} */ id) => MARGIN + spots[id].column * (width + gap);
  const middle = (/** @type {number} */ lane) => MARGIN + lane * LANE + HEIGHT / 2;
  /** @type {(x: number, from: number, to: number) => string} */
  const bend = (x, from, to) => `C${x + gap / 2},${from} ${x + gap / 2},${to} ${x + gap},${to}`;

  const drawnEdges = edges.map(({ from, to, lane }) => {
    const flow = nodes[to].kind === "sideSink" ? view.nodes[to].rowsIn.rate : view.nodes[from].rowsOut.rate;
    const [x1, y1, x2, y2] = [left(from) + width, middle(spots[from].lane), left(to), middle(spots[to].lane)];
    const [isLong, y] = [spots[to].column - spots[from].column > 1, middle(lane)];
    const d = `M${x1},${y1} ${isLong ? `${bend(x1, y1, y)} H${x2 - gap} ${bend(x2 - gap, y, y2)}` : bend(x1, y1, y2)}`;
    const size = Math.log10(1 + flow);
    const pace = flow > 0 && (size < 2 ? "slow" : size < 4 ? "brisk" : "fast");
    // On a bend the label stands on the outer side of the end that no other edge shares.
    const forks = edges.some((edge) => edge.from === from && edge.to !== to);
    const [own, other] = forks ? [y2, y1] : [y1, y2];
    const top = isLong ? y - 18 : own + (own > other ? 18 : -18);
    const at = { left: `${(x1 + x2) / 2}px`, top: `${top}px` };
    const bed = h("path.bed", { d, "stroke-width": 2 + Math.round(size * 2) });
    return {
      line: h("g.edge", { class: pace }, bed, h("path.flow", { d })),
      label: h("span.edge-rate", { class: pace, style: at }, rate(flow)),
    };
  });

  const { query, node: chosen } = place();
  const cards = nodes.map((node) => {
    const [[head, text, figure], isChosen] = [wording(node, view), chosen === String(node.id)];
    const holds = node.kind === "source" && view.sources.some((it) => it.name === node.name && it.holdsWatermark);
    const { lateRows } = view.nodes[node.id];
    const height = node.kind === "step" && !figure ? LOW : HEIGHT;
    const top = middle(spots[node.id].lane) - height / 2;
    const props = {
      class: `${node.kind} ${verdict.node === node.id && needsAttention(verdict) ? `blamed ${tone(verdict)}` : ""}`,
      href: link({ query, node: isChosen ? undefined : String(node.id) }),
      title: node.label,
      "aria-current": isChosen && "true",
      style: { left: `${left(node.id)}px`, top: `${top}px`, width: `${width}px`, height: `${height}px` },
    };
    const flag = holds ? "holds watermark" : lateRows.total > 0 && `${short(lateRows.total)} late`;
    const lines = [h("span.head", {}, head), h("span.text", {}, text), h("span.figure", {}, figure)];
    return h("a.node", props, lines, flag && h("span.flag", { class: !holds && "warn" }, flag));
  });

  const size = { width: 2 * MARGIN + columns * (width + gap) - gap, height: middle(lanes - 1) + HEIGHT / 2 + MARGIN };
  const lines = h(
    "svg",
    { ...size, "aria-hidden": "true" },
    drawnEdges.map(({ line }) => line),
  );
  const style = { width: `${size.width}px`, height: `${size.height}px` };
  return h(
    "div.scrolls",
    {},
    h(
      "div.graph",
      { style },
      lines,
      cards,
      drawnEdges.map(({ label }) => label),
    ),
  );
}
