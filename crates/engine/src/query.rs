//! One query, from its logical plan to a run.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use rillway_connector::{OutputMode, Sink, SourceContext};
use rillway_continuous::{Continuous, Tuning};
use rillway_driver::{Clock, Listener, Progress, QuerySource, SystemClock, Trigger, folder_name};
use rillway_microbatch::MicroBatch;
use rillway_planner::{Plan, Request};
use rillway_stages::{Parts, Setup, Site, SourceSetup, dead_letter_schema};
use rillway_state::KeyGroup;
use rillway_storage::Folder;
use rillway_time::duration_micros;
use tokio::sync::watch;

use crate::place::Place;
use crate::relation::Relation;
use crate::sink::DeclaredSink;
use crate::table::Statics;
use crate::{Error, QueryHandle, Result, Session};

/// What runs a query's operators. A checkpoint that one wrote serves the other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Executor {
    /// Tasks for each epoch.
    #[default]
    MicroBatch,
    /// Long-lived tasks that move rows on as they arrive.
    Continuous,
}

/// How to run a job or a query.
#[derive(Clone)]
#[non_exhaustive]
pub struct RunOptions {
    /// Where logs and state are kept. Without it, every run starts from nothing.
    pub checkpoint: Option<Folder>,
    /// When epochs start.
    pub trigger: Trigger,
    /// What runs the operators.
    pub executor: Executor,
    /// Into how many partitions work is cut, from 1 to 1,024. The number of cores by default.
    pub partitions: usize,
    /// Whether the stream ends when the run does, so that every window is written.
    pub drain: bool,
    /// Whether a changed query may drop state that it no longer computes, or start without state that it would need.
    pub allow_drop: bool,
    /// The source of processing time.
    pub clock: Arc<dyn Clock>,
    /// Who gets each epoch's report.
    pub listener: Option<Listener>,
    /// Who is told all that happens to each query, also between epochs. `rillway-metrics` has one.
    pub observer: Option<crate::Observer>,
    /// Where the operators run, if not in this process. `rillway-cluster` has one.
    pub site: Option<Arc<dyn Site>>,
}

impl Default for RunOptions {
    fn default() -> Self {
        let partitions = std::thread::available_parallelism().map_or(1, NonZero::get).min(KeyGroup::COUNT);
        Self {
            checkpoint: None,
            trigger: Trigger::default(),
            executor: Executor::default(),
            partitions,
            drain: false,
            allow_drop: false,
            clock: Arc::new(SystemClock),
            listener: None,
            observer: None,
            site: None,
        }
    }
}

/// A query and the sink that gets its answer.
#[derive(Clone)]
pub struct Query {
    pub(crate) name: String,
    /// What reports call it, if not its name.
    title: Option<String>,
    pub(crate) session: Session,
    pub(crate) logical: LogicalPlan,
    pub(crate) sink: DeclaredSink,
    /// Where it is written, for messages.
    pub(crate) place: Place,
    pub(crate) script: Option<crate::script::Script>,
    /// What stands in for which source, if it is run as a backfill.
    pub(crate) backfill: Option<String>,
    /// The plan of `logical` that all its runs share, if they do.
    pub(crate) planned: Option<Arc<Plan>>,
}

impl Query {
    pub(crate) fn new(session: Session, logical: LogicalPlan, sink: DeclaredSink, place: Place) -> Result<Self> {
        let mut names: Vec<_> = logical.schema().fields().iter().map(|field| field.name().to_lowercase()).collect();
        names.extend((sink.mode == OutputMode::Changelog).then(|| "_op".to_owned()));
        if let Some(name) = names.iter().find(|name| names.iter().filter(|other| other == name).count() > 1) {
            return Err(Error::Refused(format!(
                "{place}: the sink would get two columns named `{name}`. Rename one with AS"
            )));
        }
        Ok(Self {
            name: sink.name.clone(),
            script: None,
            title: None,
            session,
            logical,
            sink,
            place,
            backfill: None,
            planned: None,
        })
    }

    /// Its name, which is that of its folder in a checkpoint.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same query, called `title` by its handle, its reports and its logs. Its checkpoint keeps its name.
    #[must_use]
    pub fn shown_as(self, title: &str) -> Self {
        Self { title: Some(title.to_owned()), ..self }
    }

    /// The same query, planned now rather than at each start. Its runs then share the series of a `rand(seed)` or a
    /// `monotonically_increasing_id()`, which otherwise begin anew in each.
    pub fn planned(self) -> Result<Self> {
        Ok(Self { planned: Some(Arc::new(self.plan()?)), ..self })
    }

    /// The incremental plan as text: what is kept in state, and what frees it. It refuses whatever a start would,
    /// short of reading the checkpoint.
    pub async fn explain(&self) -> Result<String> {
        let plan = self.plan()?;
        let (query, _) = self.build(&plan, &RunOptions::default()).await?;
        let sink = query.sinks[&query.sink].describe();
        Ok(format!("{}: write {sink} in {} mode\n{plan}", self.name, self.sink.mode))
    }

    /// The graph that the figures of its [`Progress`] refer to.
    pub async fn pipeline(&self) -> Result<Arc<crate::progress::Pipeline>> {
        Ok(self.build(&self.plan()?, &RunOptions::default()).await?.0.pipeline)
    }

    /// Starts the query by itself.
    pub async fn start(&self, options: &RunOptions) -> Result<QueryHandle> {
        Ok(crate::job::start(std::slice::from_ref(self), options).await?.remove(0))
    }

    /// Does all of a start that can be refused, so that several queries can start together or not at all.
    pub async fn recover(&self, options: &RunOptions) -> Result<crate::Ready> {
        Ok(crate::job::recover(std::slice::from_ref(self), options).await?.remove(0))
    }

    pub(crate) fn plan(&self) -> Result<Plan> {
        if let Some(plan) = &self.planned {
            return Ok(Plan::clone(plan));
        }
        let catalog = &self.session.catalog;
        let whole = |source: &Relation| {
            let all = self.session.select_all(&source.name)?;
            Ok((source.name.clone(), catalog.optimize(all)?))
        };
        let late_rows = Relation::sources_in(&self.logical)
            .iter()
            .filter(|source| source.late_rows.is_some())
            .map(whole)
            .collect::<Result<Vec<_>>>()?;
        let query = catalog.optimize(self.logical.clone()).map_err(|error| Error::from(error).at(&self.place))?;
        let mut request = Request::new(&query, self.sink.mode, catalog.state());
        (request.inputs, request.late_rows) = (&Relation::input, &late_rows);
        request.time_to_live = self.session.settings.time_to_live.map(duration_micros);
        crate::change_metadata::check(request.query).map_err(|error| error.at(&self.place))?;
        rillway_planner::plan(&request).map_err(|error| self.unplannable(&error.to_string()))
    }

    /// Makes the sinks for bad and late rows. `wanted` gives each one's name with the columns that it gets.
    pub(crate) async fn side_sinks(&self, wanted: Vec<(String, SchemaRef)>) -> Result<BTreeMap<String, Arc<dyn Sink>>> {
        let mut sinks = BTreeMap::new();
        for (name, schema) in &wanted {
            let declared = self.session.sink(name)?;
            let is_shared =
                *name == self.sink.name || wanted.iter().any(|(other, columns)| other == name && columns != schema);
            if is_shared || declared.mode != OutputMode::Append {
                let reason = "a sink for dead letters or late rows is in append mode, and gets no other kind of row. Declare one for them";
                return Err(Error::refused(reason).at(&declared.place));
            }
            sinks.insert(name.clone(), declared.make(schema.clone(), &[], &self.session.settings.time_zone).await?);
        }
        Ok(sinks)
    }

    /// What an executor of the query is made from, for a process that runs its operators and does not drive it.
    pub async fn parts(&self, options: &RunOptions) -> Result<Parts> {
        Ok(self.assemble(&self.plan()?, options).await?.0)
    }

    /// The parts of the executor, and the sources and connectors as the driver has them.
    async fn assemble(
        &self,
        plan: &Plan,
        options: &RunOptions,
    ) -> Result<(Parts, BTreeMap<String, QuerySource>, rillway_driver::Connectors)> {
        if !(1..=KeyGroup::COUNT).contains(&options.partitions) {
            return Err(Error::Refused(format!("the number of partitions must be from 1 to {}", KeyGroup::COUNT)));
        }
        let catalog = &self.session.catalog;
        let checkpoint = self.own_checkpoint(options);
        let (is_continuous, shows_at_once) = (options.executor == Executor::Continuous, self.sink.is_at_once);
        let is_read_elsewhere = options.site.is_some();
        let (mut sources, mut setups, mut side_sinks) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for relation in Relation::sources_in(&self.logical) {
            let Relation { name, source, on_error, dead_letter, late_rows, max_rows, max_bytes, place, .. } = relation;
            let Some(used) = plan.sources.get(&name) else { continue };
            if let (None, Some(option)) = (used.delay, relation.needs_watermark) {
                return Err(Error::Refused(format!(
                    "{}: it has {option} but no watermark. Add WATERMARK FOR … DELAY '…'",
                    place.near(option)
                )));
            }
            for (option, sink) in [("dead_letter", &dead_letter), ("late_rows", &late_rows)] {
                sink.as_ref()
                    .map(|sink| self.session.sink(sink))
                    .transpose()
                    .map_err(|it| it.at(place.near(option)))?;
            }
            let scratch = checkpoint.clone().unwrap_or_else(Folder::memory).child("sources").child(&folder_name(&name));
            let context = SourceContext { query: self.name.clone(), scratch, is_continuous, is_read_elsewhere };
            let source = source.for_query(&context).unwrap_or(source);
            side_sinks.extend(dead_letter.clone().map(|sink| (sink, dead_letter_schema())));
            side_sinks.extend(late_rows.clone().zip(plan.late_rows.get(&name).map(|branch| branch.schema.clone())));
            let (mut setup, mut input) = (SourceSetup::new(Arc::clone(&source)), QuerySource::new(source, None));
            (setup.on_error, setup.dead_letter, setup.late_rows) = (on_error, dead_letter, late_rows);
            (input.max_rows, input.max_bytes) = (max_rows, max_bytes);
            if let Some(delay) = used.delay {
                input.watermark.insert(relation.watermark).delay = delay;
            }
            setups.insert(name.clone(), setup);
            if sources.insert(name.clone(), input).is_some() {
                return Err(Error::Refused(format!("two sources are named `{name}`. Rename one")));
            }
        }
        let mut sinks = self.side_sinks(side_sinks.clone()).await?;
        sinks.insert(
            self.sink.name.clone(),
            self.sink.make(plan.root.schema.clone(), &plan.keys, &self.session.settings.time_zone).await?,
        );

        let connectors = crate::history::connectors(self, plan, &side_sinks, &sinks)?;
        let plans = plan.tables.iter().map(|table| catalog.static_plan(table.clone())).collect::<Result<_, _>>()?;
        let mut setup = Setup::new([], &self.sink.name, Arc::clone(&self.session.settings.backend));
        (setup.sources, setup.partitions) = (setups, options.partitions);
        setup.tables = Arc::new(Statics { catalog: catalog.clone(), plans });
        Ok((Parts { plan: plan.clone(), setup, sinks, checkpoint, is_continuous, shows_at_once }, sources, connectors))
    }

    /// Everything that the driver needs, and the channel of its latest report. Nothing outside the process changes.
    pub(crate) async fn build(
        &self,
        plan: &Plan,
        options: &RunOptions,
    ) -> Result<(rillway_driver::Query, watch::Receiver<Option<Progress>>)> {
        self.check_feedback(options)?;
        let (parts, sources, connectors) = self.assemble(plan, options).await?;
        let (catalog, shows_at_once) = (&self.session.catalog, parts.shows_at_once);
        let (checkpoint, sinks) = (parts.checkpoint.clone(), parts.sinks.clone());
        let pipeline = Arc::new(rillway_stages::pipeline(plan, &parts.setup, &sinks));
        let mut tuning = Tuning::default();
        (tuning.shows_at_once, tuning.stack_bytes) = (shows_at_once, rillway_sql::STACK_BYTES);
        let executor = match (&options.site, options.executor) {
            (Some(site), _) => site.executor(&self.name, parts),
            (None, Executor::MicroBatch) => MicroBatch::new(plan, parts.setup).map(|it| Box::new(it) as _),
            (None, Executor::Continuous) => Continuous::new(plan, parts.setup, tuning).map(|it| Box::new(it) as _),
        };
        let executor: Box<dyn rillway_driver::Executor> =
            executor.map_err(|error| Error::refused(error).at(&self.place))?;
        let hints = crate::state_tables::hints(plan, &executor.tables(), catalog.time_zone());
        let ((latest, receiver), listener) = (watch::channel(None), options.listener.clone());
        let (own, mode) = (&self.sink.name, self.sink.mode);
        let mut query = rillway_driver::Query::new(own, Arc::clone(&sinks[own]), mode, executor);
        query.name = self.title.clone().unwrap_or_else(|| self.name.clone());
        (query.checkpoint, query.sources, query.sinks, query.connectors) = (checkpoint, sources, sinks, connectors);
        (query.shows_at_once, query.hints, query.pipeline) = (shows_at_once, hints, pipeline);
        (query.unrepeatable, query.backfill) = (plan.unrepeatable.clone(), self.backfill.clone());
        (query.succession, query.cadence) = (self.succession(plan, options), self.session.settings.cadence);
        (query.trigger, query.drain) = (options.trigger, options.drain);
        (query.clock, query.observer) = (Arc::clone(&options.clock), options.observer.clone());
        query.listener = Arc::new(move |progress| {
            latest.send_replace(Some(progress.clone()));
            listener.as_ref().map_or(Ok(()), |listener| listener(progress))
        });
        Ok((query, receiver))
    }
}
