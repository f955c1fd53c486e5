//! Gathers what the tasks of an epoch made.

use std::collections::BTreeMap;

use rillway_driver::progress::{Figures, NodeRows, OperatorProgress};
use rillway_driver::{Finishing, Outcome, TableChanges};
use rillway_operators::Chunk;
use rillway_state::Change;

use crate::{Delivery, Stages};

/// What some tasks of one epoch have made so far.
#[derive(Default)]
pub struct Tally {
    /// By the number of their outlet: the sink, how many rows it got, and the writer.
    writers: BTreeMap<usize, (String, u64, Finishing)>,
    state: BTreeMap<String, TableChanges>,
    /// Its operators are numbered by stage.
    pub(crate) counted: Figures,
}

impl Tally {
    /// Counts a delivery in. Rows for a stage go to `receive`, with the stage, the partition and the input.
    pub fn deliver(&mut self, delivery: Delivery, mut receive: impl FnMut(usize, usize, usize, Vec<Chunk>)) {
        match delivery {
            Delivery::Stage { stage, input, shuffled } => {
                self.count_late(stage, shuffled.late);
                let shares = shuffled.shares.into_iter().enumerate().filter(|(_, share)| !share.is_empty());
                shares.for_each(|(partition, share)| receive(stage, partition, input, share));
            }
            Delivery::Sink { name, task, rows, writer } => drop(self.writers.insert(task, (name, rows, writer))),
            Delivery::Figures(figures) => self.add_figures(figures),
        }
    }

    /// Counts in the tally of other tasks.
    pub fn add(&mut self, other: Self) {
        self.writers.extend(other.writers);
        for (name, table) in other.state {
            self.state.entry(name).or_default().add_partition(table.changes, table.rows);
        }
        self.add_figures(other.counted);
    }

    /// Counts in the figures of tasks that ran elsewhere.
    pub fn add_figures(&mut self, figures: Figures) {
        self.counted.add(figures);
    }

    /// Takes the figures out, to be sent to another tally.
    pub fn take_figures(&mut self) -> Figures {
        std::mem::take(&mut self.counted)
    }

    /// Takes the changes to the state out, by table, to be written elsewhere.
    pub fn take_state(&mut self) -> BTreeMap<String, TableChanges> {
        std::mem::take(&mut self.state)
    }

    /// What the epoch came to, once all its tasks are counted in.
    pub fn into_outcome(self, stages: &Stages) -> Outcome {
        let named = |(stage, figures): (usize, OperatorProgress)| OperatorProgress {
            node: stages.stages[stage].id,
            operator_name: stages.stages[stage].label.clone(),
            ..figures
        };
        let Figures { mut nodes, mut tasks, operators } = self.counted;
        nodes.resize(stages.nodes, NodeRows::default());
        tasks.sort_by_key(|task| (task.node, task.task));
        let stateful = operators.into_iter().rev().filter(|(_, figures)| figures.num_shuffle_partitions > 0);
        Outcome {
            rows_out: self.writers.values().filter(|(sink, ..)| *sink == stages.sink).map(|(_, rows, _)| rows).sum(),
            writers: self.writers.into_values().map(|(sink, _, writer)| (sink, writer)).collect(),
            state: self.state,
            operators: stateful.map(named).collect(),
            nodes,
            tasks,
        }
    }

    pub(crate) fn figures(&mut self, stage: usize) -> &mut OperatorProgress {
        self.counted.operators.entry(stage).or_default()
    }

    pub(crate) fn count_late(&mut self, stage: usize, rows: u64) {
        self.figures(stage).num_rows_dropped_by_watermark += rows;
    }

    /// Counts in the changes to one partition of a table, which then has `rows` rows.
    pub(crate) fn count_changes(&mut self, stage: usize, table: &str, changes: Vec<Change>, rows: u64) {
        let figures = self.figures(stage);
        for change in &changes {
            match change {
                Change::Put(rows) => figures.num_rows_updated += rows.num_rows() as u64,
                Change::Delete(rows) => figures.num_rows_removed += rows.num_rows() as u64,
            }
        }
        self.state.entry(table.to_owned()).or_default().add_partition(changes, rows);
    }
}
