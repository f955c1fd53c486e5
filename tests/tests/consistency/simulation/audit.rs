//! Holds all that readers of the sink could ever see against the durable log, and against the batch answers.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use rillway::{EventTime, OutputMode};
use serde_json::Value;

use super::disk::{Happening, is_output};
use super::scenario::Scenario;
use super::schedule::Record;
use crate::verdict::{Judge, Tally};
use crate::world::{Outcome, Prefix, Sighting, rows_of};

/// What some number of epochs have read, and whether the last of them drained the stream.
type Reach = (Prefix, bool);

/// What the sink holds at some point.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    reach: Reach,
    text: Vec<u8>,
    /// Whether that is all that it should hold there. If not, it need only hold nothing else.
    is_whole: bool,
}

pub(super) struct Auditor<'a> {
    scenario: &'a Scenario,
    judge: Judge<'a>,
    /// Most schedules of a scenario make the same claims.
    upheld: BTreeSet<Claim>,
}

/// What the story of a schedule has told so far.
#[derive(Default)]
struct Ledger {
    entries: BTreeSet<String>,
    /// Where each committed epoch ended, and how many epochs there were after each commit.
    epochs: Vec<Reach>,
    commits: BTreeSet<usize>,
    /// Each file of the sink, with its first epoch.
    shown: BTreeMap<String, (usize, Bytes)>,
    claims: Vec<Claim>,
    generation: u64,
    /// Whether the saved state lacks committed epochs.
    is_behind: bool,
    replays: usize,
}

impl<'a> Auditor<'a> {
    pub(super) fn new(scenario: &'a Scenario, tally: &'a mut Tally) -> Self {
        let judge = Judge::new(&scenario.query, &scenario.plan, scenario.has_null_times, tally);
        Self { scenario, judge, upheld: BTreeSet::new() }
    }

    pub(super) async fn audit(&mut self, record: &Record) -> Result<(), String> {
        if let Some(complaint) = record.complaints.lock().pop() {
            return Err(complaint);
        }
        let (claims, world) = (self.claims(record)?, &self.scenario.world);
        // A long scenario has too many prefixes to work out the answer of each.
        for claim in claims.into_iter().filter(|claim| !self.scenario.is_long || claim.reach.1) {
            if !self.upheld.contains(&claim) {
                let ((prefix, is_drained), rows) = (claim.reach.clone(), rows_of(&claim.text)?);
                let epochs = u64::from(!prefix.is_empty() || is_drained);
                let seen = Sighting { epochs, prefix, is_drained, needs_replay: false, rows };
                let (sightings, wreck) = if claim.is_whole { (vec![seen], None) } else { (Vec::new(), Some(seen)) };
                self.judge.run(world, &Outcome { sightings, wreck, ..Outcome::default() }).await?;
                self.upheld.insert(claim);
            }
        }
        let reports = std::mem::take(&mut *record.reports.lock());
        self.judge.run(world, &Outcome { reports, ..Outcome::default() }).await
    }

    fn claims(&self, record: &Record) -> Result<Vec<Claim>, String> {
        let (disk, mut ledger) = (record.site.disk.lock(), Ledger::default());
        for happening in &disk.story {
            match happening {
                // A writer that has been fenced may fill a number that compaction has freed.
                Happening::Logged(name, _) if !ledger.entries.insert(name.clone()) => {}
                Happening::Logged(_, entry) => ledger.log(&serde_json::from_slice::<Value>(entry).unwrap()["body"])?,
                Happening::Shown { name, origin, contents } => ledger.show(self.scenario, name, origin, contents)?,
                Happening::Finished => ledger.claim(ledger.epochs.len(), true),
            }
        }
        record.site.count("restarts with epochs to replay", ledger.replays);
        record.site.count("compacted logs", usize::from(ledger.entries.iter().any(|it| !disk.files.contains_key(it))));
        let left = disk.files.iter().filter(|(name, _)| is_output(name)).map(|(name, file)| (name, &file.contents));
        if !left.eq(ledger.shown.iter().map(|(name, (_, contents))| (name, contents))) {
            return Err("a file that the sink has shown is gone".to_owned());
        }
        if let Some(name) = disk.files.keys().find(|name| name.ends_with(".staged")) {
            return Err(format!("{name} is left over"));
        }
        if ledger.epochs.last().is_none_or(|(_, is_drained)| !is_drained) {
            return Err("the stream was never drained".to_owned());
        }
        let ends = match self.scenario.query.mode {
            OutputMode::Complete => BTreeSet::new(),
            _ if self.scenario.mixes_files() => BTreeSet::new(),
            _ if self.scenario.rolls => ledger.shown.values().map(|(first, _)| *first).collect(),
            _ => ledger.commits.clone(),
        };
        ends.into_iter().chain([ledger.epochs.len()]).for_each(|epochs| ledger.claim(epochs, true));
        Ok(ledger.claims)
    }
}

impl Ledger {
    fn log(&mut self, entry: &Value) -> Result<(), String> {
        let commit = &entry["commit"];
        // The first entry of a run comes before its replay.
        let generation = entry["generation"].as_u64().unwrap();
        self.replays += usize::from(self.is_behind && generation > self.generation);
        self.generation = generation;
        let Some(epochs) = commit["epochs"].as_array() else { return Ok(()) };
        self.is_behind = !commit["replay_from"].is_null();
        for epoch in epochs {
            if epoch["plan"]["epoch"] != self.epochs.len() {
                return Err(format!(
                    "epoch {} is committed after {} epochs",
                    epoch["plan"]["epoch"],
                    self.epochs.len()
                ));
            }
            let (mut prefix, _) = self.epochs.last().cloned().unwrap_or_default();
            for (source, ranges) in epoch["plan"]["ranges"].as_object().unwrap() {
                for piece in ranges.as_array().unwrap().iter().flat_map(|range| range["files"].as_array().unwrap()) {
                    let name = format!("in/{source}/{}", piece["name"].as_str().unwrap());
                    prefix.insert(name, piece["to"].as_u64().unwrap() as usize);
                }
            }
            self.epochs.push((prefix, epoch["watermark"] == EventTime::MAX.0));
        }
        self.commits.insert(self.epochs.len());
        Ok(())
    }

    fn show(&mut self, scenario: &Scenario, name: &str, origin: &str, contents: &Bytes) -> Result<(), String> {
        let epoch = origin.rsplit('/').next().and_then(|file| file.split('-').nth(1)?.parse::<usize>().ok());
        let Some(epoch) = epoch.filter(|epoch| *epoch < self.epochs.len()) else {
            return Err(format!("{origin} is shown as {name} while {} epochs are committed", self.epochs.len()));
        };
        let (mode, before) = (scenario.query.mode, self.shown.insert(name.to_owned(), (epoch, contents.clone())));
        match before {
            Some((later, _)) if later > epoch => return Err(format!("{name} goes back from epoch {later} to {epoch}")),
            _ if mode == OutputMode::Complete => self.claim(epoch + 1, true),
            Some((_, other)) if other != *contents => return Err(format!("{name} has changed")),
            _ if mode == OutputMode::Append && scenario.rolls => self.claim(self.epochs.len(), false),
            _ => {}
        }
        Ok(())
    }

    /// Claims that the files which begin within the first `epochs` are the answer over what those have read.
    fn claim(&mut self, epochs: usize, is_whole: bool) {
        let files = Vec::from_iter(self.shown.values().filter(|(first, _)| *first < epochs).map(|(_, text)| &text[..]));
        let reach = self.epochs[..epochs].last().cloned().unwrap_or_default();
        self.claims.push(Claim { reach, text: files.concat(), is_whole });
    }
}
