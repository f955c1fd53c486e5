//! A query with its input, its storage and a few choices of settings, which many schedules share.

use std::sync::Arc;

use proptest::collection::vec;
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rillway::OutputMode::{self, Append, Changelog, Complete, Update};
use rillway::{Folder, Job, Registry};
use rillway_file::FileConnector;

use super::disk::OUTPUT;
use super::mount::Mount;
use super::schedule::in_runtime;
use super::scheduler::{dice, simulate};
use super::victim::{Hazards, Site, Victim};
use crate::grammar::Query;
use crate::history::{History, Producer, event, table};
use crate::operators::{OPERATORS, STATELESS};
use crate::world::{World, alone};

const MODES: [OutputMode; 4] = [Append, Update, Complete, Changelog];
/// Each run takes one of this many choices of settings.
const VARIANTS: usize = 3;

/// The options of a source: how it is cut into epochs, and whether what has been read is deleted.
macro_rules! cut {
    ($options:literal) => {
        concat!($options, ", max_poll_interval = '40 milliseconds', quiet_time = '0 seconds'")
    };
}
const CUTS: [&str; 4] = [
    cut!("max_files_per_epoch = 1"),
    cut!("max_files_per_epoch = 1, after_read = 'delete'"),
    cut!("max_files_per_epoch = 2"),
    cut!("max_rows_per_epoch = 3"),
];

#[derive(Debug, Clone)]
pub(super) struct Variant {
    settings: Vec<(String, String)>,
    sink_options: &'static str,
}

pub(super) struct Scenario {
    pub(super) query: Query,
    pub(super) plan: String,
    /// It has the input, and gives the batch answers.
    pub(super) world: World,
    pub(super) has_null_times: bool,
    /// Whether it has epochs enough for state files to be merged, and for the log to be compacted.
    pub(super) is_long: bool,
    /// Whether a file of the sink may hold several commits.
    pub(super) rolls: bool,
    pub(super) mount: Arc<Mount>,
    pub(super) variants: Vec<(Variant, rillway::Query)>,
    /// The job, for the report of a failure.
    pub(super) text: String,
}

impl Scenario {
    /// Whether an epoch may be spread over a file that rolls and one that does not.
    pub(super) fn mixes_files(&self) -> bool {
        self.variants.iter().any(|(variant, _)| variant.sink_options.contains("roll_size"))
    }

    pub(super) fn new(number: u64) -> Self {
        let mut dice = dice(&[number]);
        std::iter::repeat_with(|| Self::draw(number, &mut dice)).flatten().next().unwrap()
    }

    /// Gives `None` if the planner refuses the query.
    fn draw(number: u64, dice: &mut SmallRng) -> Option<Self> {
        let (mode, is_remote, is_long) = (MODES[number as usize % 4], number % 8 >= 4, number % 45 == 18);
        let operator = dice.random_range(0..OPERATORS.len());
        let mut links = vec![(operator, dice.random())];
        links.extend(dice.random_ratio(1, 4).then(|| (dice.random_range(STATELESS..OPERATORS.len()), dice.random())));
        let query = Query::chain(mode, &links);
        // The batch answers are the dearest part, and their number grows with that of the sources.
        if !OPERATORS[operator].modes.contains(&mode) || query.sources.len() > if is_long { 1 } else { 2 } {
            return None;
        }
        let cut = *CUTS[..if is_long || query.sources.len() > 1 { 2 } else { CUTS.len() }].choose(dice).unwrap();
        let has_null_times = dice.random();
        let history = History { rounds: Vec::new(), drains: Vec::new(), cut, has_null_times, has_last_word: false };
        let declarations = history.declarations(&query.sources) + &query.views.join("\n");

        let rolls = mode != Complete && dice.random_ratio(1, 3);
        let variants = Vec::from_iter((0..VARIANTS).map(|_| Variant::draw(dice, rolls, is_long)));
        let text = format!(
            "{declarations}\nCREATE SINK result WITH (connector = 'file', path = '{OUTPUT}', format = 'json', \
             output_mode = '{mode}'/* more */);\nINSERT INTO result {}",
            query.select
        );
        let (mount, sql) = (Mount::new(is_remote), text.clone());
        let storage = Arc::clone(&mount);
        // Planning too asks for the number of cores and for random bytes.
        let (plan, variants) = simulate(number, move || in_runtime(load(&sql, storage, variants))).unwrap()?;

        let mut world = World::new(&declarations, &query.select, mode);
        alone(fill(&mut world, &query, if is_long { 96 } else { 6 }, has_null_times, dice));
        Some(Self { query, plan, world, has_null_times, is_long, rolls, mount, variants, text })
    }
}

impl Variant {
    fn draw(dice: &mut SmallRng, rolls: bool, is_long: bool) -> Self {
        let commits = [("commit_every", "1 epoch"), ("commit_every", "2 epochs"), ("commit_every", "40 milliseconds")];
        let commits = [&commits[..], &[("background", "false"), ("background", "true")]].concat();
        let mut settings =
            vec![*commits.choose(dice).unwrap(), ("retain", *["0", "1", "3", "100"].choose(dice).unwrap())];
        if is_long && dice.random_ratio(2, 3) {
            // Two entries for each epoch, and no reason to keep them.
            settings = vec![("background", "false"), ("retain", "1")];
        }
        let period = *["2 epochs", "30 milliseconds", "1 hour"].choose(dice).unwrap();
        settings.extend(dice.random_ratio(1, 2).then_some(("state_every", period)));
        let settings = settings.into_iter().map(|(key, value)| (format!("checkpoint.{key}"), value.to_owned()));
        let rolling = ["", ", roll_interval = '50 milliseconds'", ", roll_interval = '1 hour'", ", roll_size = '60'"];
        Self { settings: settings.collect(), sink_options: if rolls { rolling.choose(dice).unwrap() } else { "" } }
    }
}

/// The plan as text, and the query under each of `variants`.
async fn load(
    sql: &str,
    mount: Arc<Mount>,
    variants: Vec<Variant>,
) -> Option<(String, Vec<(Variant, rillway::Query)>)> {
    mount.admit(&Victim::new(&Arc::new(Site::default()), Hazards::default(), dice(&[]), None));
    let (root, mut queries) = (Folder::new(mount), Vec::new());
    for variant in variants {
        let sql = sql.replace("/* more */", variant.sink_options);
        let registry = Registry::default().with(FileConnector::within(root.clone()));
        let job = Job::load(&sql, "job.sql", registry, variant.settings.clone()).await.unwrap();
        match job.queries()[0].clone().planned() {
            Ok(query) => queries.push((variant, query)),
            Err(error) if ["mode", "needs"].iter().any(|word| error.to_string().contains(word)) => return None,
            Err(error) => panic!("planning failed: {error}\n{sql}"),
        }
    }
    Some((queries[0].1.explain().await.unwrap(), queries))
}

async fn fill(world: &mut World, query: &Query, files: usize, has_null_times: bool, dice: &mut SmallRng) {
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &dice.random::<[u8; 32]>());
    let mut runner = TestRunner::new_with_rng(Config::default(), rng);
    let mut producers = Vec::from_iter(query.sources.iter().map(|source| (*source, Producer::new())));
    world.add("t", &table()).await;
    for file in 0..files {
        let (source, producer) = &mut producers[file % query.sources.len()];
        let events = vec(event(), 1..5).new_tree(&mut runner).unwrap().current();
        world.add(source, &producer.records(source, &events, has_null_times)).await;
    }
}
