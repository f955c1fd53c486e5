//! The end of a route in one task: the shuffle into a stage, or a sink's writer.

use arrow::array::RecordBatch;
use rillway_connector::{Staged, Writer};
use rillway_operators::{Chunk, Error, Exchange, Result, Shuffled};

use crate::stages::Destination;
use crate::tasks::Context;

pub(crate) enum Outlet<'a> {
    Stage { stage: usize, input: usize, exchange: Exchange<'a> },
    Sink(SinkOutlet<'a>),
}

/// What came out of an outlet.
pub(crate) enum Delivery {
    Stage { stage: usize, input: usize, shuffled: Shuffled },
    Sink { name: String, rows: u64, staged: Option<Staged> },
}

/// A writer that is opened only when it is needed.
pub(crate) struct SinkOutlet<'a> {
    context: &'a Context,
    name: &'a str,
    task: usize,
    writer: Option<Box<dyn Writer>>,
    rows: u64,
}

impl<'a> Outlet<'a> {
    /// `task` is unique among the outlets of the epoch.
    pub(crate) fn new(context: &'a Context, to: &'a Destination, task: usize) -> Result<Self> {
        Ok(match *to {
            Destination::Stage { stage, input } => {
                let target = &context.stages.stages[stage];
                let exchange =
                    Exchange::new(target.operator.as_ref(), &target.node, input, context.partitioner, &context.tick)?;
                Self::Stage { stage, input, exchange }
            }
            Destination::Sink(ref name) => Self::Sink(SinkOutlet::new(context, name, task)),
        })
    }

    pub(crate) fn push(&mut self, chunk: Chunk) -> Result<()> {
        match self {
            Self::Stage { exchange, .. } => exchange.push(chunk),
            Self::Sink(sink) => sink.write(chunk.rows),
        }
    }

    pub(crate) fn finish(self) -> Result<Delivery> {
        match self {
            Self::Stage { stage, input, exchange } => {
                Ok(Delivery::Stage { stage, input, shuffled: exchange.finish()? })
            }
            Self::Sink(sink) => sink.finish(),
        }
    }
}

impl<'a> SinkOutlet<'a> {
    pub(crate) fn new(context: &'a Context, name: &'a str, task: usize) -> Self {
        Self { context, name, task, writer: None, rows: 0 }
    }

    pub(crate) fn open(&mut self) -> Result<&mut Box<dyn Writer>> {
        let writer = match self.writer.take() {
            Some(writer) => writer,
            None => {
                let missing = || Error::Failed(format!("the sink `{}` was not opened", self.name));
                let sink = self.context.sinks.get(self.name).ok_or_else(missing)?;
                self.context.runtime.block_on(sink.writer(self.context.tick.epoch, self.task))?
            }
        };
        Ok(self.writer.insert(writer))
    }

    pub(crate) fn write(&mut self, rows: RecordBatch) -> Result<()> {
        self.rows += rows.num_rows() as u64;
        Ok(self.context.runtime.block_on(self.open()?.write(rows))?)
    }

    pub(crate) fn finish(self) -> Result<Delivery> {
        let staged = self.writer.map(|writer| self.context.runtime.block_on(writer.finish())).transpose()?.flatten();
        Ok(Delivery::Sink { name: self.name.to_owned(), rows: self.rows, staged })
    }
}
