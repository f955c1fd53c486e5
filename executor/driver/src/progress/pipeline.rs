//! A query's pipeline as a graph of plain data.

use serde::{Deserialize, Serialize};

/// The way that a query's rows take, from its sources to its sinks.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pipeline {
    /// The nodes, by id. Each comes after those that feed it.
    pub nodes: Vec<Node>,
}

/// A place where rows are read, changed, kept or written.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    /// Its place in [`Pipeline::nodes`]. It holds for as long as the query's text does.
    pub id: usize,
    /// What it is.
    pub kind: NodeKind,
    /// What `explain` calls it.
    pub label: String,
    /// The name of the source, of the sink, or of the operator's state.
    pub name: Option<String>,
    /// More about it, for people: what it reads or writes, or what it keeps and what frees that.
    pub details: Vec<String>,
    /// The nodes that feed it.
    pub inputs: Vec<usize>,
    /// Whether it holds rows until the watermark has passed them.
    pub waits_for_watermark: bool,
}

/// What a node is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum NodeKind {
    /// A source. It is one node however often the query names it.
    Source,
    /// A step that remembers nothing. It runs in the tasks of the source or operator before it.
    #[default]
    Step,
    /// An operator that brings rows together by key, with a task for each partition.
    Operator,
    /// The sink that gets the query's answer.
    Sink,
    /// A sink for one source's bad records or late rows.
    SideSink,
}
