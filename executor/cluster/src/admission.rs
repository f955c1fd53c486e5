//! Keeps a job that comes just as a worker is lost from hanging the scheduler for good.
//!
//! At a loss, Ballista awaits each job while it holds a blocking lock on its table of jobs. A new job needs that lock right
//! after [`JobState::submit_job`], and would block the thread that the holder needs in order to go on.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};

use async_trait::async_trait;
use ballista_core::error::Result;
use ballista_core::serde::protobuf::JobStatus;
use ballista_core::{JobId, JobStatusSubscriber};
use ballista_scheduler::cluster::{JobState, JobStateEventStream};
use ballista_scheduler::state::execution_graph::ExecutionGraphBox;
use datafusion::prelude::{SessionConfig, SessionContext};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Mutex;

/// The runtime that [`Admission`] needs.
pub(crate) fn runtime() -> std::io::Result<Runtime> {
    Builder::new_multi_thread().worker_threads(1).thread_name("scheduler").enable_all().build()
}

/// Gives the runtime's tasks to another thread, so that the caller may block until it next awaits. As the runtime has one
/// worker, a task that runs shows that the other thread has taken over.
async fn step_aside(turn: &Mutex<()>) {
    // Otherwise this thread could end by taking the tasks that the next caller has just put down.
    let _turn = turn.lock().await;
    tokio::task::block_in_place(|| {
        let (sender, has_run) = mpsc::channel::<()>();
        tokio::spawn(async move { drop(sender) });
        let _ = has_run.recv();
    });
}

/// Ballista's state of jobs, where each new one steps aside.
pub(crate) struct Admission {
    jobs: Arc<dyn JobState>,
    turn: Mutex<()>,
}

impl Admission {
    pub(crate) fn new(jobs: Arc<dyn JobState>) -> Self {
        Self { jobs, turn: Mutex::default() }
    }
}

#[async_trait]
impl JobState for Admission {
    async fn submit_job(&self, id: JobId, graph: &ExecutionGraphBox, to: Option<JobStatusSubscriber>) -> Result<()> {
        self.jobs.submit_job(id, graph, to).await?;
        step_aside(&self.turn).await;
        Ok(())
    }

    fn accept_job(&self, id: &JobId, name: &str, queued_at: u64) -> Result<()> {
        self.jobs.accept_job(id, name, queued_at)
    }

    fn pending_job_number(&self) -> usize {
        self.jobs.pending_job_number()
    }

    async fn get_jobs(&self) -> Result<HashSet<JobId>> {
        self.jobs.get_jobs().await
    }

    async fn get_all_jobs(&self) -> Result<HashSet<JobId>> {
        self.jobs.get_all_jobs().await
    }

    async fn get_job_status(&self, id: &JobId) -> Result<Option<JobStatus>> {
        self.jobs.get_job_status(id).await
    }

    async fn get_execution_graph(&self, id: &JobId) -> Result<Option<ExecutionGraphBox>> {
        self.jobs.get_execution_graph(id).await
    }

    async fn save_job(&self, id: &JobId, graph: &ExecutionGraphBox) -> Result<()> {
        self.jobs.save_job(id, graph).await
    }

    async fn fail_unscheduled_job(&self, id: &JobId, reason: String) -> Result<()> {
        self.jobs.fail_unscheduled_job(id, reason).await
    }

    async fn remove_job(&self, id: &JobId) -> Result<()> {
        self.jobs.remove_job(id).await
    }

    async fn try_acquire_job(&self, id: &JobId) -> Result<Option<ExecutionGraphBox>> {
        self.jobs.try_acquire_job(id).await
    }

    async fn job_state_events(&self) -> Result<JobStateEventStream> {
        self.jobs.job_state_events().await
    }

    async fn create_or_update_session(&self, id: &str, config: &SessionConfig) -> Result<Arc<SessionContext>> {
        self.jobs.create_or_update_session(id, config).await
    }

    async fn remove_session(&self, id: &str) -> Result<()> {
        self.jobs.remove_session(id).await
    }

    fn produce_config(&self) -> SessionConfig {
        self.jobs.produce_config()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_runtime_goes_on_while_tasks_that_stepped_aside_are_blocked() {
        static TABLE: RwLock<usize> = RwLock::new(0);
        static TURN: Mutex<()> = Mutex::const_new(());
        let (runtime, (sender, added)) = (runtime().unwrap(), mpsc::channel());
        let table = TABLE.read().unwrap();
        let (release, released) = mpsc::channel();
        for _ in 0..20 {
            let sender = sender.clone();
            runtime.spawn(async move {
                step_aside(&TURN).await;
                *TABLE.write().unwrap() += 1;
                sender.send(()).unwrap();
            });
        }
        runtime.spawn(async move {
            tokio::time::sleep(Duration::from_millis(50)).await;
            release.send(()).unwrap();
        });
        let has_gone_on = released.recv_timeout(Duration::from_secs(60)).is_ok();
        drop((table, sender));
        assert!(has_gone_on);
        assert_eq!(added.iter().count(), 20);
    }
}
