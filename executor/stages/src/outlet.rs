//! The end of a route in one task: the shuffle into a stage, or a sink's writer.

use futures::FutureExt;
use rillway_connector::Writer;
use rillway_driver::Finishing;
use rillway_driver::progress::Figures;
use rillway_operators::{Chunk, Error, Exchange, Result, Shuffled, Tick};

use crate::context::failure;
use crate::stages::Destination;
use crate::{Context, Stages};

/// The end of a route in one task. It opens with its first rows, and may be used again once it has been emptied.
pub struct Outlet<'a> {
    stages: &'a Stages,
    to: &'a Destination,
    /// Unique among the outlets of an epoch, and rising in the order of their rows.
    task: usize,
    exchange: Option<Exchange<'a>>,
    writer: Option<Box<dyn Writer>>,
    rows: u64,
}

/// What came out of an outlet.
pub enum Delivery {
    /// Rows for a stage.
    Stage {
        /// The stage.
        stage: usize,
        /// Which of its inputs they are.
        input: usize,
        /// The rows of each partition.
        shuffled: Shuffled,
    },
    /// Rows that a sink was given.
    Sink {
        /// The sink.
        name: String,
        /// The number of the outlet.
        task: usize,
        /// How many there were.
        rows: u64,
        /// Their writer.
        writer: Finishing,
    },
    /// What a task has counted.
    Figures(Figures),
}

impl<'a> Outlet<'a> {
    /// The outlet of a task of `stage`. `task` is unique among the outlets of an epoch, and rises in the order of their
    /// rows.
    pub fn of_stage(stages: &'a Stages, stage: usize, task: usize) -> Self {
        Self::new(stages, &stages.stages[stage].route.to, task)
    }

    pub(crate) fn new(stages: &'a Stages, to: &'a Destination, task: usize) -> Self {
        Self { stages, to, task, exchange: None, writer: None, rows: 0 }
    }

    pub(crate) fn push(&mut self, context: &Context, chunk: Chunk) -> Result<()> {
        let Destination::Stage { stage, input } = *self.to else {
            self.open_writer(context)?;
            self.rows += chunk.rows.num_rows() as u64;
            return self
                .writer
                .as_mut()
                .map_or(Ok(()), |writer| Ok(context.runtime.block_on(writer.write(chunk.rows))?));
        };
        let (target, partitioner) = (&self.stages.stages[stage], self.stages.partitioner);
        match &mut self.exchange {
            Some(exchange) => exchange,
            none => {
                none.insert(Exchange::new(target.operator.as_ref(), &target.node, input, partitioner, &context.tick)?)
            }
        }
        .push(chunk)
    }

    /// See [`Exchange::move_to`].
    pub(crate) fn move_to(&mut self, tick: &Tick) -> bool {
        self.exchange.as_mut().is_none_or(|exchange| exchange.move_to(tick))
    }

    /// Forgets the rows that are bound for a stage.
    pub(crate) fn clear(&mut self) {
        self.exchange = None;
    }

    /// Opens the writer now, if the route ends in a sink.
    pub(crate) fn open_writer(&mut self, context: &Context) -> Result<()> {
        if let (Destination::Sink(name), None) = (self.to, &self.writer) {
            let missing = || Error::Failed(format!("the sink `{name}` was not opened"));
            let sink = context.sinks.get(name).ok_or_else(missing)?;
            self.writer = Some(context.runtime.block_on(sink.writer(context.tick.epoch, self.task))?);
        }
        Ok(())
    }

    /// Gives the rows that are bound for a stage. A sink's writer stays open.
    pub fn pass_on(&mut self) -> rillway_driver::Result<Option<Delivery>> {
        let (Some(exchange), &Destination::Stage { stage, input }) = (self.exchange.take(), self.to) else {
            return Ok(None);
        };
        Ok(Some(Delivery::Stage { stage, input, shuffled: exchange.finish().map_err(failure)? }))
    }

    /// Ends the epoch. A sink's writer finishes on another thread, so that no row waits for a sync.
    pub fn finish(&mut self, context: &Context) -> rillway_driver::Result<Option<Delivery>> {
        let (Some(writer), Destination::Sink(name)) = (self.writer.take(), self.to) else { return self.pass_on() };
        let (runtime, span) = (context.runtime.clone(), context.span.clone());
        let finishing = context.runtime.spawn_blocking(move || span.in_scope(|| runtime.block_on(writer.finish())));
        let stopped = |error: tokio::task::JoinError| rillway_driver::Error::Failed(error.to_string());
        let writer = async move { Ok(finishing.await.map_err(stopped)??) }.boxed();
        Ok(Some(Delivery::Sink { name: name.clone(), task: self.task, rows: std::mem::take(&mut self.rows), writer }))
    }
}
