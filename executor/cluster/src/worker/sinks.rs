//! A run's sinks as a worker has them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use parking_lot::Mutex;
use rillway_connector::{Commit, Epoch, OpenSink, Reach, Sink, SinkContext, Staged, StagedEpoch, Writer};
use rillway_driver::{Finishing, Result};
use rillway_storage::Folder;
use tokio::sync::OnceCell;

use super::desk::Desk;
use crate::chore::{Reply, SinkCall};
use crate::parcel::{Label, Parcel};
use crate::protocol::{Run, Written, garbled};

type Open = BTreeMap<String, Arc<dyn OpenSink>>;

pub(super) struct Sinks {
    declared: BTreeMap<String, Declared>,
    /// Those whose writers run here.
    joined: OnceCell<Open>,
}

pub(super) struct Declared {
    sink: Arc<dyn Sink>,
    context: SinkContext,
    /// Has it while this worker publishes.
    pub(super) desk: Desk<Arc<dyn OpenSink>>,
}

impl Sinks {
    pub(super) fn new(sinks: BTreeMap<String, Arc<dyn Sink>>, run: &Run, folder: &Folder) -> Self {
        let declare = |(name, sink): (String, _)| {
            let context = run.sink_context(folder, &name);
            (name, Declared { sink, context, desk: Desk::default() })
        };
        Self { declared: sinks.into_iter().map(declare).collect(), joined: OnceCell::new() }
    }

    pub(super) async fn for_task(&self, carried: &Carried) -> Result<Arc<Open>> {
        let join = || async {
            let mut joined = Open::new();
            for (name, it) in self.declared.iter().filter(|(_, it)| it.sink.reach() > Reach::Driver) {
                joined.insert(name.clone(), it.sink.join(it.context.clone()).await?);
            }
            Ok::<_, rillway_connector::Error>(joined)
        };
        let mut all = self.joined.get_or_try_init(join).await?.clone();
        for sink in self.declared.keys() {
            let carrier = || Arc::new(Carrier { sink: sink.clone(), outlet: 0, carried: carried.clone() }) as _;
            all.entry(sink.clone()).or_insert_with(carrier);
        }
        Ok(Arc::new(all))
    }

    pub(super) fn of(&self, name: &str) -> Result<&Declared> {
        self.declared.get(name).ok_or_else(|| garbled("it names an unknown sink"))
    }

    pub(super) fn drop_expired(&self) {
        self.declared.values().for_each(|declared| declared.desk.drop_if_expired());
    }
}

impl Declared {
    pub(super) async fn open(&self, host: IpAddr, attempt: u64) -> Result<Reply> {
        tracing::info!("this worker now publishes to {}", self.sink.describe());
        let open = async { Ok(self.sink.open_on_worker(self.context.clone(), host).await?) };
        self.desk.open(attempt, false, open).await
    }

    /// Makes one call as `attempt`, and says when the sink is to be tended.
    pub(super) async fn call(
        &self,
        retained_from: Option<Epoch>,
        call: SinkCall,
        base: Option<u64>,
        attempt: u64,
    ) -> Reply {
        let make = |open: Arc<dyn OpenSink>| async move {
            if let Some(from) = retained_from {
                open.retain(from).await?;
            }
            match call {
                SinkCall::Publish(id, epochs) => {
                    let epochs = epochs.into_iter().map(|(epoch, parts)| StagedEpoch { epoch, parts }).collect();
                    open.publish(&Commit { id, epochs }).await?;
                }
                SinkCall::Tend => open.tend().await?,
                SinkCall::Close => open.close().await?,
            }
            let due = open.due_in();
            Ok((open, Reply::DueIn(due)))
        };
        self.desk.call(base, attempt, make).await
    }
}

/// Waits for writers, given with their sink, outlet and rows.
pub(super) async fn finish(writers: Vec<(String, usize, u64, Finishing)>) -> Result<Vec<Written>> {
    let mut written = Vec::new();
    for (sink, outlet, rows, writer) in writers {
        written.push(Written { sink, outlet, rows, staged: writer.await? });
    }
    Ok(written)
}

/// The batches that one task has for the driver's own sinks, each with its sink and outlet.
#[derive(Clone, Default)]
pub(super) struct Carried(Arc<Mutex<Vec<(String, usize, RecordBatch)>>>);

impl Carried {
    pub(super) fn take(&self, to: usize) -> Result<Vec<Parcel>> {
        let parcel =
            |(number, (sink, outlet, rows))| Parcel::of_rows(to, Label::Output { sink, outlet, number }, &rows);
        std::mem::take(&mut *self.0.lock()).into_iter().enumerate().map(parcel).collect()
    }
}

#[derive(Clone)]
struct Carrier {
    sink: String,
    outlet: usize,
    carried: Carried,
}

#[async_trait]
impl OpenSink for Carrier {
    async fn writer(&self, _epoch: Epoch, outlet: usize) -> rillway_connector::Result<Box<dyn Writer>> {
        Ok(Box::new(Self { outlet, ..self.clone() }))
    }

    async fn publish(&self, _commit: &Commit) -> rillway_connector::Result<()> {
        Ok(())
    }

    async fn abort(&self) -> rillway_connector::Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Writer for Carrier {
    async fn write(&mut self, batch: RecordBatch) -> rillway_connector::Result<()> {
        self.carried.0.lock().push((self.sink.clone(), self.outlet, batch));
        Ok(())
    }

    async fn finish(self: Box<Self>) -> rillway_connector::Result<Option<Staged>> {
        Ok(None)
    }
}
