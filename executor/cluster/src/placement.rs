//! Which worker gets each task: the one that has its state, as far as that keeps the load even and the worker is quick.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::serde::protobuf::{AvailableVcores, job_status};
use ballista_core::serde::scheduler::TaskKey;
use ballista_scheduler::cluster::{BoundTask, DistributionPolicy};
use ballista_scheduler::state::execution_graph::{ExecutionGraphBox, TaskDescription, create_task_info};
use ballista_scheduler::state::execution_stage::RunningStage;
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::error::Result;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::prelude::SessionConfig;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::original::Original;
use crate::protocol::Grant;
use crate::round::RoundExec;

/// A worker offers Ballista more slots than it has cores, and runs as many at once as it has cores. So a task can
/// always go to the worker that has its state, and a long-lived task holds up no other.
pub(crate) const SLOTS_PER_CORE: usize = 16;
/// How often Ballista tries a task that fails on its storage.
pub(crate) const TRIES: usize = 4;
/// A round that gets no more than this from the shuffle is not worth a second worker.
const FEW_BYTES: u64 = 512 << 10;
/// Ballista lists every setting of a session for each task. Workers know their own, so this has as few as can be.
static SETTINGS: LazyLock<Arc<SessionConfig>> = LazyLock::new(Arc::default);

/// What the driver knows that bears on placement.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Hints {
    /// The same in all jobs that do the same work.
    pub(crate) work: u64,
    pub(crate) role: Role,
    pub(crate) owners: Vec<Option<String>>,
    pub(crate) may_gather: bool,
    pub(crate) usual_millis: Option<u64>,
    /// Whether its tasks take no slot, as they may wait for long without computing.
    pub(crate) is_free: bool,
    /// Workers that were slow lately.
    pub(crate) avoid: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Role {
    #[default]
    Original,
    /// Each task goes where the original's did, whose worker answers from memory.
    Repeat,
    /// The same, but the tasks that lag go elsewhere.
    Backup,
}

/// What Ballista calls a worker. Each registration needs an id of its own.
pub(crate) fn executor_id(name: &str, cores: usize) -> String {
    format!("{name}/{cores}/{}", uuid::Uuid::new_v4().simple())
}

pub(crate) fn name_and_cores(executor_id: &str) -> (&str, usize) {
    let mut parts = executor_id.rsplitn(3, '/').skip(1);
    let cores = parts.next().and_then(|cores| cores.parse().ok()).unwrap_or(1_usize);
    (parts.next().unwrap_or(executor_id), cores.max(1))
}

#[derive(Debug)]
struct Candidate<'a> {
    name: &'a str,
    cores: usize,
    /// How many tasks of any job it has.
    busy: usize,
}

/// The place in `workers` of each task's worker. A task stays with its owner, unless that has more than its share.
fn assign(owners: &[Option<String>], workers: &[Candidate<'_>]) -> Vec<usize> {
    let (cores, mut loads) = (workers.iter().map(|worker| worker.cores).sum(), vec![0; workers.len()]);
    let mut keep = |owner: &Option<String>| {
        let at = workers.iter().position(|worker| Some(worker.name) == owner.as_deref())?;
        (loads[at] < (owners.len() * workers[at].cores).div_ceil(cores)).then(|| loads[at] += 1).map(|()| at)
    };
    let kept = Vec::from_iter(owners.iter().map(&mut keep));
    let mut least_loaded = || {
        let load = |at: usize| [loads[at], workers[at].busy].map(|tasks| ((tasks + 1) << 16) / workers[at].cores);
        (0..workers.len()).min_by_key(|&at| load(at)).inspect(|&at| loads[at] += 1)
    };
    kept.into_iter().filter_map(|at| at.or_else(&mut least_loaded)).collect()
}

/// Tasks of one round that Ballista places as one.
pub(crate) struct Bundle {
    pub(crate) tasks: Vec<usize>,
    pub(crate) owner: Option<String>,
}

/// Shares tasks among `workers`, and bundles them for each core. The first bundle has the first task.
pub(crate) fn bundle(owners: &[Option<String>], workers: &[(String, usize)]) -> Vec<Bundle> {
    let workers = Vec::from_iter(workers.iter().map(|(name, cores)| Candidate { name, cores: *cores, busy: 0 }));
    // Where nothing ties them, the scheduler chooses, as it knows of other queries.
    let (is_tied, mut shares) = (owners.iter().any(Option::is_some), vec![Vec::new(); workers.len()]);
    assign(owners, &workers).into_iter().enumerate().for_each(|(task, at)| shares[at].push(task));
    let mut bundles = Vec::new();
    for (worker, tasks) in workers.iter().zip(shares) {
        for core in 0..worker.cores.min(tasks.len()) {
            let tasks = tasks.iter().copied().skip(core).step_by(worker.cores).collect();
            bundles.push(Bundle { tasks, owner: is_tied.then(|| worker.name.to_owned()) });
        }
    }
    bundles.sort_by_key(|bundle| bundle.tasks[0]);
    bundles
}

fn hints_of(graph: &ExecutionGraphBox) -> Option<&Hints> {
    graph.stages().values().find_map(|stage| Some(&RoundExec::in_stage(stage.plan())?.round.hints))
}

/// The jobs that are no copies, by their work.
async fn originals(jobs: &HashMap<JobId, JobInfoCache>) -> HashMap<u64, &JobInfoCache> {
    let mut originals = HashMap::new();
    for job in jobs.values() {
        let graph = job.execution_graph.read().await;
        originals.extend(hints_of(&graph).filter(|hints| hints.role == Role::Original).map(|hints| (hints.work, job)));
    }
    originals
}

#[derive(Debug)]
pub(crate) struct Placement;

#[async_trait]
impl DistributionPolicy for Placement {
    async fn bind_tasks(
        &self,
        mut budgets: Vec<&mut AvailableVcores>,
        jobs: Arc<HashMap<JobId, JobInfoCache>>,
    ) -> Result<Vec<BoundTask>> {
        budgets.sort_by(|a, b| a.executor_id.cmp(&b.executor_id));
        let (mut bound, by_work) = (Vec::new(), OnceCell::new());
        for (id, job) in jobs.iter().filter(|(_, job)| matches!(job.status, Some(job_status::Status::Running(_)))) {
            // Ballista asks at each event, so what cannot be placed must cost little.
            if budgets.iter().all(|budget| budget.vcores == 0) {
                break;
            }
            if job.execution_graph.write().await.fetch_running_stage(&[]).is_none() {
                continue;
            }
            let hints = hints_of(&*job.execution_graph.read().await).map(|hints| (hints.work, hints.role));
            let mut original = Original::default();
            if let Some((work, role @ (Role::Repeat | Role::Backup))) = hints
                && let Some(first) = by_work.get_or_init(|| originals(&jobs)).await.get(&work)
            {
                original = Original::of(&*first.execution_graph.read().await);
                original.laggards.retain(|_| role == Role::Backup);
            }
            let (mut graph, mut seen) = (job.execution_graph.write().await, Vec::new());
            let session = graph.session_id().to_owned();
            while let Some(stage) = graph.fetch_running_stage(&seen) {
                seen.push(stage.stage_id);
                bound.extend(bind(id, &session, stage, &original, &mut budgets)?);
            }
        }
        Ok(bound)
    }

    fn name(&self) -> &str {
        "rillway"
    }
}

fn gets_few_bytes(stage: &RunningStage) -> bool {
    let files = stage.inputs.values().flat_map(|input| input.partition_locations.values().flatten());
    files.map(|file| file.partition_stats.num_bytes()).sum::<Option<u64>>().is_some_and(|bytes| bytes <= FEW_BYTES)
}

fn bind(
    job: &JobId,
    session: &str,
    stage: &mut RunningStage,
    original: &Original,
    budgets: &mut [&mut AvailableVcores],
) -> Result<Vec<BoundTask>> {
    let plan = Arc::clone(&stage.plan);
    // Any other job is not rillway's, and is left to wait.
    let Some(round) = RoundExec::in_stage(plan.as_ref()) else { return Ok(Vec::new()) };
    let Hints { owners, may_gather, avoid, is_free, .. } = &round.round.hints;
    let ids = Vec::from_iter(budgets.iter().map(|budget| budget.executor_id.clone()));
    let candidate = |at: usize| {
        let (name, cores) = name_and_cores(&ids[at]);
        Candidate { name, cores, busy: (cores * SLOTS_PER_CORE).saturating_sub(budgets[at].vcores as usize) }
    };
    let is_slow = |name: &str| avoid.contains(name) || original.laggards.contains(name);
    let mut quick = Vec::from_iter((0..ids.len()).filter(|&at| !is_slow(name_and_cores(&ids[at]).0)));
    if quick.is_empty() {
        quick.extend(0..ids.len());
    }
    let workers = Vec::from_iter(quick.iter().map(|&at| candidate(at)));
    let mut places = assign(owners, &workers);
    if let Some(&first) = places.first().filter(|_| *may_gather && gets_few_bytes(stage)) {
        places.fill(first);
    }

    let (mut bound, mut waiting) = (Vec::new(), Vec::new());
    for task in stage.pending.next_slice(usize::MAX) {
        let (failures, earlier) = (stage.task_failure_numbers[task], original.workers.get(&(stage.stage_id, task)));
        // A laggard would be as slow to hand over what it has finished.
        let stays = earlier.filter(|worker| !original.laggards.contains(*worker));
        let same = stays.and_then(|worker| ids.iter().position(|id| name_and_cores(id).0 == worker));
        // A task that has failed tries the next worker.
        let place = same.filter(|_| failures == 0).or(places.get(task).map(|at| quick[(at + failures) % quick.len()]));
        let Some(at) = place.filter(|&at| budgets[at].vcores > 0) else {
            waiting.push(task);
            continue;
        };
        let slots = u32::from(!is_free);
        budgets[at].vcores -= slots;
        let (task_id, slow) = (stage.task_infos.len(), earlier.filter(|_| stays.is_none()));
        let granted = round.granted(Grant {
            workers: workers.iter().filter(|_| task == 0).map(|it| (it.name.to_owned(), it.cores)).collect(),
            instead_of: slow.cloned().filter(|worker| worker != name_and_cores(&ids[at]).0),
            is_repeated: task_id >= owners.len() || stage.stage_attempt_num > 0,
            is_last_try: failures + 1 >= TRIES,
        });
        let mut info = create_task_info(ids[at].clone(), task_id);
        (info.global_input_partition_ids, info.vcores_consumed) = (vec![task], slots);
        stage.task_infos.push(info);
        let description = TaskDescription {
            session_id: session.to_owned(),
            key: TaskKey { job_id: job.clone(), stage_id: stage.stage_id, task_id },
            stage_attempt_num: stage.stage_attempt_num,
            task_attempt: failures,
            global_input_partition_ids: vec![task],
            vcores_consumed: slots,
            plan: replace_children_if_necessary(Arc::clone(&plan), vec![granted])?,
            session_config: Arc::clone(&SETTINGS),
        };
        bound.push((ids[at].clone(), description));
    }
    stage.pending.reschedule(waiting);
    Ok(bound)
}
