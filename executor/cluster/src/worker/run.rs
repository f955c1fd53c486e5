//! What a worker keeps of one run: its plan, its static tables, and its partitions' state.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use parking_lot::Mutex;
use rillway_connector::{Epoch, EventTime, Generation};
use rillway_driver::{Error, Result, StateTable, folder_name};
use rillway_planner::Plan;
use rillway_stages::{Context, Parts, Setup, Stages, StaticTables, Statics};
use rillway_state::Backend;
use rillway_storage::{Folder, in_directory};

use super::chores::Chores;
use super::cursors::Cursors;
use super::epoch::Slot;
use super::sinks::{Carried, Sinks};
use super::{Loader, poll_on_own_thread};
use crate::driver::TABLES;
use crate::parcel::decode;
use crate::protocol::{Run, Step, plan_digest};

type Slots = HashMap<(usize, usize), (Epoch, Arc<tokio::sync::Mutex<Slot>>)>;

pub(super) struct LoadedRun {
    /// The query's folder in the checkpoint.
    pub(super) folder: Folder,
    pub(super) generation: Generation,
    pub(super) query: String,
    pub(super) backend: Arc<dyn Backend>,
    pub(super) sinks: Sinks,
    pub(super) cursors: Cursors,
    pub(super) chores: Chores,
    plan: Plan,
    /// The plan as it is cut for the number of partitions in the setup.
    stages: Mutex<(Setup, Arc<Stages>)>,
    /// With the names of the files that they were made from.
    statics: tokio::sync::Mutex<Option<(Vec<String>, Arc<Statics>)>>,
    /// By round and task, with the last epoch that used each.
    slots: Mutex<Slots>,
}

impl LoadedRun {
    pub(super) async fn new(loader: &dyn Loader, run: &Run) -> Result<Self> {
        let load = async {
            let checkpoint = Folder::open(run.job.checkpoint()?).map_err(|error| Error::Refused(error.to_string()))?;
            let folder = checkpoint.child(&folder_name(&run.query));
            if folder.child("writers").list().await.map_err(rillway_connector::Error::from)?.is_empty() {
                return Err(Error::Refused(format!(
                    "the checkpoint {folder} is not there. Put it on storage that all machines share"
                )));
            }
            Ok((loader.load(&run.job, &run.query, checkpoint, run.is_continuous).await?, folder))
        };
        let (Parts { plan, setup, sinks, .. }, folder) = in_directory(run.job.directory.clone(), load).await?;
        let stages = Arc::new(Stages::new(&plan, &setup)?);
        if plan_digest(&plan, &stages) != run.plan {
            let reason = "the job comes to another plan than on the driver. Run one release on all machines, and \
                          declare the columns of each source";
            return Err(Error::Refused(reason.to_owned()));
        }
        Ok(Self {
            sinks: Sinks::new(sinks, run, &folder),
            cursors: Cursors::new(&stages),
            chores: Chores::default(),
            folder,
            generation: run.generation,
            query: run.query.clone(),
            backend: Arc::clone(&setup.backend),
            plan,
            stages: Mutex::new((setup, stages)),
            statics: Default::default(),
            slots: Mutex::default(),
        })
    }

    pub(super) fn stages(&self, partitions: usize) -> Result<Arc<Stages>> {
        let (setup, stages) = &mut *self.stages.lock();
        if std::mem::replace(&mut setup.partitions, partitions) != partitions {
            *stages = Arc::new(Stages::new(&self.plan, setup)?);
        }
        Ok(Arc::clone(stages))
    }

    pub(super) fn tables(&self) -> Vec<StateTable> {
        self.stages.lock().1.tables()
    }

    /// The slot of a task of `epoch`. Those that the last two epochs did not use have moved to other workers.
    pub(super) fn slot(&self, round: usize, task: usize, epoch: Epoch) -> Result<Arc<tokio::sync::Mutex<Slot>>> {
        let mut slots = self.slots.lock();
        slots.retain(|_, (last, _)| last.0 + 2 >= epoch.0);
        let (last, slot) = slots.entry((round, task)).or_default();
        if *last > epoch {
            return Err(Error::Failed(format!("epoch {epoch} is over")));
        }
        *last = epoch;
        Ok(Arc::clone(slot))
    }

    /// The context for a task of `step`. Rows for the driver's own sinks gather in `carried`.
    pub(super) async fn context(
        &self,
        stages: &Stages,
        step: &Step,
        watermark: EventTime,
        carried: &Carried,
    ) -> Result<Context> {
        let mut kept = self.statics.lock().await;
        let statics = match kept.take().filter(|(files, _)| *files == step.tables) {
            Some((_, statics)) => statics,
            None => {
                let files = TableFiles { folder: self.folder.child(TABLES), names: step.tables.clone() };
                let (mut statics, now) = (Statics::new(Arc::new(files), stages), step.processing_time);
                poll_on_own_thread(async move { statics.refresh(now).await.map(|()| Arc::new(statics)) }).await?
            }
        };
        *kept = Some((step.tables.clone(), Arc::clone(&statics)));
        drop(kept);
        Ok(Context::at(step.tick(watermark), self.sinks.for_task(carried).await?, &statics))
    }
}

/// The static tables as the driver has read them.
struct TableFiles {
    folder: Folder,
    names: Vec<String>,
}

#[async_trait]
impl StaticTables for TableFiles {
    async fn load(&self, index: usize) -> Result<RecordBatch> {
        let name = self.names.get(index).map_or("", String::as_str);
        tracing::info!("reading the static table {}", self.folder.describe(name));
        decode(&self.folder.get(name).await.map_err(rillway_connector::Error::from)?)
    }

    fn refresh_interval(&self, _index: usize) -> Option<Duration> {
        None
    }
}
