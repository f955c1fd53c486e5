// Places a pipeline's nodes in columns and lanes. It is a tree, but that a source may feed several nodes.

/** @import {GraphNode} from "./types.js" */

/** @typedef {{column: number, lane: number}} Spot */
/** @typedef {{from: number, to: number, lane: number}} Edge `lane` is where it runs between distant columns. */

/**
 * @param {GraphNode[]} nodes
 * @returns {{spots: Spot[], edges: Edge[], columns: number, lanes: number}}
 */
export function layOut(nodes) {
  const spots = nodes.map(() => ({ column: 0, lane: 0 }));
  /** @type {Edge[]} */
  const edges = [];
  let lanes = 0;
  const sideSinks = (/** @type {number} */ id) =>
    nodes.filter(({ kind, inputs }) => kind === "sideSink" && inputs.includes(id));

  /**
   * Gives the lane in which the rows of `node` leave it. Columns count back from the sink's, which is 0.
   * @type {(node: GraphNode, column: number) => number}
   */
  const visit = (node, column) => {
    const spot = spots[node.id];
    if (node.inputs.length === 0) {
      const lane = lanes++;
      if (!edges.some(({ from }) => from === node.id)) {
        spot.lane = lane;
        for (const { id } of sideSinks(node.id)) {
          spots[id].lane = lanes++;
          edges.push({ from: node.id, to: id, lane: spots[id].lane });
        }
      }
      spot.column = Math.min(spot.column, column);
      return lane;
    }
    const fed = node.inputs.map((from) => {
      const lane = visit(nodes[from], column - 1);
      edges.push({ from, to: node.id, lane });
      return lane;
    });
    Object.assign(spot, { column, lane: (fed[0] + fed[fed.length - 1]) / 2 });
    return spot.lane;
  };
  nodes.filter(({ kind }) => kind === "sink").forEach((sink) => visit(sink, 0));
  for (const { id, kind, inputs } of nodes) {
    if (kind === "sideSink") spots[id].column = spots[inputs[0]].column + 1;
  }

  const first = Math.min(0, ...spots.map(({ column }) => column));
  /** @type {Map<number, number>} */
  const lowest = new Map();
  for (const spot of spots.toSorted((a, b) => a.lane - b.lane)) {
    spot.column -= first;
    spot.lane = Math.max(spot.lane, (lowest.get(spot.column) ?? -1) + 1);
    lowest.set(spot.column, spot.lane);
  }
  return { spots, edges, columns: 1 - first, lanes: Math.max(lanes - 1, ...lowest.values()) + 1 };
}
