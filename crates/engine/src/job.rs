//! A job: queries that run side by side.

use std::collections::BTreeMap;

use rillway_connector::{OutputMode, Registry};
use rillway_sql::{Statement, parse_job};

use crate::place::Place;
use crate::relation::Relation;
use crate::script::Script;
use crate::{Error, Query, QueryHandle, Result, RunOptions, Session, Settings, owner};

/// The `INSERT`s of a job file. Each is a query with its own checkpoint, in a folder named after it.
pub struct Job {
    queries: Vec<Query>,
}

impl Job {
    /// Reads the job file `file`, whose contents are `sql`. `settings` override its `SET` statements.
    pub async fn load(sql: &str, file: &str, registry: Registry, settings: Vec<(String, String)>) -> Result<Self> {
        let statements = parse_job(sql, file)?.statements;
        let mut session = session(registry, &statements, settings)?;
        let scripts = Script::each(sql, file, &statements)?;
        let mut job = session.declare(statements).await?;
        job.queries.iter_mut().zip(scripts).for_each(|(query, script)| query.script = Some(script));
        if job.queries.is_empty() {
            return Err(Error::Refused(format!("{file} has no query. Add INSERT INTO sink SELECT …")));
        }
        Ok(job)
    }

    /// Names each query after its sink, and where queries share one, after its sources too.
    pub(crate) fn new(mut queries: Vec<Query>) -> Result<Self> {
        let sinks: Vec<_> = queries.iter().map(|query| query.name.clone()).collect();
        for query in queries.iter_mut().filter(|query| sinks.iter().filter(|sink| **sink == query.name).count() > 1) {
            let mut sources: Vec<_> = Relation::sources_in(&query.logical).into_iter().map(|it| it.name).collect();
            sources.sort();
            query.name = [vec![query.name.clone()], sources].concat().join("+");
            if query.sink.mode == OutputMode::Complete {
                return Err(Error::refused("two queries would replace each other's result. Give each its own sink")
                    .at(&query.place));
            }
        }
        let has_twin = |query: &&Query| queries.iter().filter(|other| other.name == query.name).count() > 1;
        if let Some(query) = queries.iter().find(has_twin) {
            let reason = "two queries have the same sink and sources, so their checkpoints could not be told apart. \
                          Join them with UNION ALL, or declare a sink for each";
            return Err(Error::refused(reason).at(&query.place));
        }
        Ok(Self { queries })
    }

    /// Its queries, in the order of their `INSERT`s.
    pub fn queries(&self) -> &[Query] {
        &self.queries
    }

    /// Starts every query, or none if any is refused.
    pub async fn start(&self, options: &RunOptions) -> Result<Vec<QueryHandle>> {
        start(&self.queries, options).await
    }
}

/// An empty session with the settings of `statements` and then `overrides`.
fn session(registry: Registry, statements: &[Statement], overrides: Vec<(String, String)>) -> Result<Session> {
    let (mut pairs, mut places) = (Vec::new(), BTreeMap::new());
    for statement in statements {
        if let Statement::Set { key, value, place } = statement {
            pairs.push((key.clone(), value.clone()));
            places.insert(key.to_lowercase(), place.clone());
        }
    }
    places.retain(|key, _| overrides.iter().all(|(other, _)| !other.eq_ignore_ascii_case(key)));
    let places = Place::new("", places.into_iter().collect());
    let placed = |place: Option<String>, error: Error| place.iter().fold(error, Error::at);
    let settings = Settings::from_pairs(pairs.into_iter().chain(overrides));
    let settings = settings.map_err(|error| placed(places.option_in(&error.to_string()), error))?;
    Session::new(registry, settings).map_err(|error| placed(places.part("time_zone"), error))
}

/// A query that holds its checkpoint and its state, and has read no input. Dropping it gives the checkpoint back.
pub struct Ready(Box<dyn FnOnce() -> QueryHandle + Send>);

impl Ready {
    /// Starts its epochs.
    pub fn run(self) -> QueryHandle {
        (self.0)()
    }
}

pub(crate) async fn start(queries: &[Query], options: &RunOptions) -> Result<Vec<QueryHandle>> {
    Ok(recover(queries, options).await?.into_iter().map(Ready::run).collect())
}

pub(crate) async fn recover(queries: &[Query], options: &RunOptions) -> Result<Vec<Ready>> {
    let mut built = Vec::new();
    for query in queries {
        built.push(query.build(&query.plan()?, options).await?);
    }
    if let Some(folder) = &options.checkpoint {
        owner::check_owner(folder, queries).await?;
    }
    // No checkpoint changes until every query is known to fit its own. A lone query's sources are asked as it recovers.
    let mut takeovers = Vec::new();
    for (planned, built) in queries.iter().zip(&mut built) {
        takeovers.push(planned.takeover(&mut built.0, options, queries.len() > 1).await?.accepted()?);
    }
    let mut recovered = Vec::new();
    for (((query, latest), takeover), planned) in built.into_iter().zip(takeovers).zip(queries) {
        takeover.begin().await?;
        let (name, tables) = (query.name.clone(), crate::state_tables::Tables::of(&query, &planned.session.catalog));
        let query = query.recover().await.map_err(|error| planned.unfit(error))?;
        planned.keep_script(options).await?;
        recovered.push((name, tables(query.inspector()), query, latest));
    }
    let ready =
        |(name, tables, query, latest)| Ready(Box::new(move || QueryHandle::spawn(name, tables, query, latest)));
    Ok(recovered.into_iter().map(ready).collect())
}
