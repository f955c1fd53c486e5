// The server's answers. Lengths of time are in seconds, and instants in seconds since 1970.

/** @typedef {{total: number, rate: number}} Counted */
/** @typedef {{cause: string, sentence: string, cure: string | null, node: number | null}} Verdict */
/** @typedef {{tasks: number, rowsIn: Counted, busy: Counted, stateBytes: number, silence: number}} WorkerShare */

/**
 * @typedef {object} Summary
 * @property {string} name
 * @property {string} status
 * @property {Verdict} verdict
 * @property {number[]} spark
 * @property {{rowsIn: Counted, rowsOut: Counted, watermarkLag: number | null, stateBytes: number,
 *   workers: Record<string, WorkerShare>} | null} figures
 */

/**
 * @typedef {object} Info
 * @property {string} name
 * @property {string} status
 * @property {boolean} isStored
 * @property {string | null} error
 * @property {string | null} retryAt
 * @property {string} trigger
 * @property {string} executor
 * @property {number} partitions
 * @property {string} [sql]
 * @property {string} [plan]
 */

/**
 * @typedef {object} GraphNode
 * @property {number} id
 * @property {"source" | "step" | "operator" | "sink" | "sideSink"} kind
 * @property {string} label
 * @property {string | null} name
 * @property {string[]} details
 * @property {number[]} inputs
 */

/** @typedef {{rowsIn: Counted, rowsOut: Counted, lateRows: Counted, stateRows: number, stateBytes: number}} NodeFigures */

/**
 * A source, or one of its partitions.
 * @typedef {object} Input
 * @property {string} name
 * @property {Counted} rows
 * @property {boolean} hasBacklog
 * @property {number | null} backlog
 * @property {number | null} watermark
 * @property {number} silence
 * @property {boolean} isIdle
 * @property {boolean} holdsWatermark
 */

/** @typedef {Input & {badRows: Counted, backlogUnit: string | null, isPaused: boolean, partitions: Input[]}} Source */

/**
 * @typedef {object} Task
 * @property {number} node
 * @property {number} task
 * @property {string} worker
 * @property {Counted} rowsIn
 * @property {Counted} rowsOut
 * @property {Counted} busy In microseconds.
 * @property {number} stateRows
 * @property {number} stateBytes
 */

/**
 * @typedef {object} View
 * @property {number} now
 * @property {number} startedAt
 * @property {number} restarts
 * @property {number | null} epoch
 * @property {Counted} epochs
 * @property {Counted} rowsIn
 * @property {Counted} rowsOut
 * @property {Counted} lateRows
 * @property {Counted} badRows
 * @property {number} checkpointAge
 * @property {number | null} watermark
 * @property {string | null} heldBy
 * @property {number} stateRows
 * @property {number} stateBytes
 * @property {{nodes: GraphNode[]}} pipeline
 * @property {NodeFigures[]} nodes
 * @property {Source[]} sources
 * @property {Task[]} tasks
 */

/**
 * @typedef {object} Point
 * @property {number} at
 * @property {number} rowsIn
 * @property {number} rowsOut
 * @property {number} lateRows
 * @property {number} badRows
 * @property {number[] | null} phases
 * @property {number} stateRows
 * @property {number} stateBytes
 * @property {number} backlog
 * @property {number | null} watermarkLag
 */

/** @typedef {{info: Info, verdict: Verdict, view: View | null, history: Point[]}} Live */

/**
 * @typedef {object} LogLine
 * @property {string} time
 * @property {string} level
 * @property {string} message
 * @property {number} [epoch]
 * @property {number} [node]
 * @property {string} [operator]
 * @property {number} [task]
 * @property {string} [worker]
 */

/** @typedef {{columns: {name: string, type: string}[], rows: unknown[][], truncated: boolean}} Rows */
/** @typedef {{name: string, query: string, kind: string, label: string, columns: string, rows: number | null}} Table */

export {};
