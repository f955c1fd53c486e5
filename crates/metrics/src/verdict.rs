//! Answers "why is there no output?".

use rillway_driver::progress::{Node, NodeKind};
use serde::Serialize;

use crate::view::{InputView, Loss, QueryView, Run, SourceView};

/// An epoch is stuck once it has taken this many seconds more than two of the query's periods.
const STUCK: f64 = 30.0;
/// Input must have been lost for this many seconds, so that one late row in an epoch of its own is no verdict.
const LASTING_LOSS: f64 = 3.0;
/// A watermark that is this many seconds ahead of the clock was moved there by a wrong date.
const FUTURE: f64 = 3_600.0;

/// Why a query has output, or has none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Cause {
    /// Its sink has had rows of late.
    Flowing,
    /// It reads its checkpoint, or has not yet heard from its sources.
    Starting,
    /// It is not running.
    Ended,
    /// It failed.
    Failed,
    /// An epoch does not end.
    Stuck,
    /// Its sources have nothing new.
    NoInput,
    /// Every record is skipped as bad.
    AllBad,
    /// Every row is late.
    AllLate,
    /// Every row is late, since one from the future moved the watermark.
    Poisoned,
    /// A step or an operator passes no row on.
    Swallowed,
    /// Rows wait for a watermark that an input without rows holds back.
    Held,
    /// Rows wait for a watermark that moves as it should.
    Open,
}

/// What a query is doing, in a sentence. Names are in backticks.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Verdict {
    /// The kind of answer.
    pub cause: Cause,
    /// The answer.
    pub sentence: String,
    /// What to do about it, if anything.
    pub cure: Option<String>,
    /// The node of the pipeline that it is about, if it is about one.
    pub node: Option<usize>,
}

impl Verdict {
    /// That of a query that failed with `error`.
    pub fn failed(error: &str) -> Self {
        Self::new(Cause::Failed, format!("The query failed: {error}"))
            .cure("Mend that, and restart it. It goes on from its last commit.")
    }

    /// That of a query that is not running.
    pub fn ended() -> Self {
        Self::new(Cause::Ended, "The query is not running.")
    }

    /// That of a query that is about to run.
    pub fn starting() -> Self {
        Self::new(Cause::Starting, "The query is opening its checkpoint, sources and sinks.")
    }

    fn new(cause: Cause, sentence: impl Into<String>) -> Self {
        Self { cause, sentence: sentence.into(), cure: None, node: None }
    }

    fn cure(self, cure: impl Into<String>) -> Self {
        Self { cure: Some(cure.into()), ..self }
    }

    fn about(self, node: Option<&Node>) -> Self {
        Self { node: node.map(|node| node.id), ..self }
    }
}

/// The input that the watermark waits for.
struct Holder<'a> {
    source: &'a SourceView,
    input: &'a InputView,
    name: String,
    /// Whether the watermark would be further without it.
    is_behind: bool,
}

impl QueryView {
    /// Says whether there is output, and if not, why.
    pub fn verdict(&self) -> Verdict {
        let lasting_loss = self.loss.as_ref().filter(|loss| self.now - loss.since >= LASTING_LOSS);
        self.of_run().or_else(|| lasting_loss.map(|loss| self.of_loss(loss))).unwrap_or_else(|| match self.output_age {
            Some(age) if age <= self.window => Verdict::new(Cause::Flowing, "Rows are reaching the sink."),
            _ => self.of_silence(),
        })
    }

    fn of_run(&self) -> Option<Verdict> {
        Some(match self.run {
            Run::Failed => Verdict::failed(self.error.as_deref().unwrap_or_default()),
            Run::Ended => Verdict::ended(),
            Run::Starting => Verdict::starting(),
            Run::Running if self.pending_age > STUCK + 2.0 * self.period => {
                let time = spoken(self.pending_age);
                Verdict::new(
                    Cause::Stuck,
                    format!("An epoch has been under way for {time}, and nothing was committed."),
                )
                .cure(
                    "Look in the log for a source, sink or checkpoint that cannot be reached. If the epoch is only \
                         large, set `max_rows_per_epoch` on its source.",
                )
            }
            Run::Running if self.sources.is_empty() => {
                Verdict::new(Cause::Starting, "The query is reading its first input.")
            }
            Run::Running => return None,
        })
    }

    fn of_loss(&self, Loss { is_late, source, rows, .. }: &Loss) -> Verdict {
        if !is_late {
            let sentence =
                format!("Every record of `{source}` is skipped as bad: {} in a row.", counted(*rows, "record"));
            return Verdict::new(Cause::AllBad, sentence).about(self.node_of(source)).cure(
                "Compare the source's columns and format with its records. A `dead_letter` sink keeps each with the reason.",
            );
        }
        let (rows, watermark) = (counted(*rows, "row"), self.watermark.map(dated).unwrap_or_default());
        let verdict = if self.watermark.is_some_and(|watermark| watermark > self.now + FUTURE) {
            let sentence = format!(
                "A row from the future moved the watermark to {watermark}, so every row of `{source}` is late."
            );
            Verdict::new(Cause::Poisoned, sentence).cure(
                "Stop the query, move the watermark back with `rillway repair --watermark`, and set `max_future = '1 hour'` on the source.",
            )
        } else {
            let sentence =
                format!("Every row of `{source}` is behind the watermark, {watermark}: {rows} in a row were dropped.");
            Verdict::new(Cause::AllLate, sentence)
                .cure("A longer `DELAY` takes such rows in, and a `late_rows` sink keeps them.")
        };
        verdict.about(self.node_of(source))
    }

    /// A running query whose sink has had nothing of late.
    fn of_silence(&self) -> Verdict {
        let nodes = || self.pipeline.nodes.iter().zip(&self.nodes);
        let waiting = nodes().filter(|(node, _)| node.waits_for_watermark).max_by_key(|(_, view)| view.state_rows);
        let held = waiting.zip(self.holder()).filter(|((_, view), holder)| {
            view.state_rows > 0 || (holder.input.watermark.is_none() && holder.input.rows.total == 0)
        });
        let held = held.map(|((node, view), holder)| self.of_holder(&holder, node, view.state_rows));
        let has_input = self.sources.iter().any(|source| source.whole.rows.total > 0 && !self.is_silent(&source.whole));
        let swallower = nodes().rfind(|(node, view)| {
            let may_pass_on = matches!(node.kind, NodeKind::Step | NodeKind::Operator) && !node.waits_for_watermark;
            may_pass_on && view.unanswered > 0 && ((has_input && view.rows_in.rate > 0.0) || view.rows_out.total == 0)
        });
        match (held, swallower) {
            (Some(held), None) => held,
            (Some(held), Some(_)) if held.cause == Cause::Held && waiting.is_some_and(|(_, it)| it.state_rows > 0) => {
                held
            }
            (_, Some((node, view))) => {
                let sentence = format!(
                    "Rows stop at `{}`: it has taken {} and passed none on.",
                    node.label,
                    counted(view.unanswered, "row")
                );
                Verdict::new(Cause::Swallowed, sentence)
                    .about(Some(node))
                    .cure("Compare its condition or its keys with the data.")
            }
            (None, None) => self.of_no_input(),
        }
    }

    fn of_no_input(&self) -> Verdict {
        let names = Vec::from_iter(self.sources.iter().map(|source| format!("`{}`", source.whole.name))).join(", ");
        let have = if self.sources.len() == 1 { "has" } else { "have" };
        let silence = spoken(self.sources.iter().map(|source| source.whole.silence).fold(f64::MAX, f64::min));
        let verdict =
            Verdict::new(Cause::NoInput, format!("There is no input: {names} {have} had no row for {silence}."));
        if self.rows_in.total == 0 {
            verdict.cure("If there should be, check where the source reads.")
        } else {
            verdict
        }
    }

    /// `rows` of the node `waiting` wait for `holder`.
    fn of_holder(&self, holder: &Holder<'_>, waiting: &Node, rows: u64) -> Verdict {
        let Holder { source, input, name, is_behind } = holder;
        let pass_over = if source.may_idle {
            "It is passed over once it has been silent for its `idle_timeout`.".to_owned()
        } else {
            format!("Send it a row, or set `idle_timeout = '1 minute'` on `{}`.", source.whole.name)
        };
        let waits = format!("`{}` keeps {} until the watermark passes.", waiting.label, counted(rows, "row"));
        let verdict = match input.watermark {
            _ if input.has_backlog => {
                Verdict::new(Cause::Open, format!("The watermark waits for {name} to catch up with its backlog."))
                    .cure(waits)
            }
            None if input.rows.total > 0 => {
                let sentence = format!(
                    "The watermark is held back by {name}: none of its rows has had an event time that counts."
                );
                Verdict::new(Cause::Held, sentence)
                    .cure("Check that the watermark's column is not null, nor beyond `max_future`.")
            }
            None => {
                let sentence = format!("The watermark is held back by {name}, which has never had a row.");
                let verdict = Verdict::new(
                    if self.rows_in.total > 0 || rows > 0 { Cause::Held } else { Cause::NoInput },
                    sentence,
                );
                verdict.cure(if self.watermarked().count() > 1 {
                    pass_over
                } else {
                    "Check where the source reads.".to_owned()
                })
            }
            Some(time) if self.is_silent(input) => {
                let (time, silence) = (dated(time), spoken(input.silence));
                let sentence =
                    format!("The watermark is held at {time} by {name}, which has had no row for {silence}.");
                if *is_behind {
                    Verdict::new(Cause::Held, sentence).cure(pass_over)
                } else {
                    let cure = format!("{waits} Only a later row moves it, or `--drain` at the end of the stream.");
                    Verdict::new(Cause::NoInput, sentence).cure(cure)
                }
            }
            Some(time) => {
                let (time, delay) = (dated(time), spoken(source.delay.unwrap_or_default()));
                let sentence =
                    format!("Rows wait for the watermark. It is at {time}, {delay} behind the newest row of {name}.");
                Verdict::new(Cause::Open, sentence).cure(format!("{waits} Update mode writes them as they change."))
            }
        };
        verdict.about(self.node_of(&source.whole.name))
    }

    /// Each source or partition that has a watermark of its own.
    fn watermarked(&self) -> impl Iterator<Item = (&SourceView, &InputView)> {
        self.sources.iter().filter(|source| source.delay.is_some()).flat_map(|source| {
            let is_split = source.per_partition && source.partitions.len() > 1;
            let inputs = if is_split { &source.partitions[..] } else { std::slice::from_ref(&source.whole) };
            inputs.iter().map(move |input| (source, input))
        })
    }

    fn holder(&self) -> Option<Holder<'_>> {
        let (source, input) = self.watermarked().find(|(_, input)| input.holds_watermark)?;
        let name = if std::ptr::eq(input, &source.whole) {
            format!("the source `{}`", input.name)
        } else {
            format!("partition `{}` of `{}`", input.name, source.whole.name)
        };
        // Inputs that fall silent together are always a little apart, and none of them is to blame.
        let is_ahead = |(_, other): (_, &InputView)| {
            let margin = if self.is_silent(other) { self.window } else { 0.0 };
            other.watermark.map(|time| time - margin) > input.watermark
        };
        Some(Holder { source, input, name, is_behind: self.watermarked().any(is_ahead) })
    }

    fn is_silent(&self, input: &InputView) -> bool {
        input.silence > self.window
    }

    fn node_of(&self, source: &str) -> Option<&Node> {
        self.pipeline.nodes.iter().find(|node| node.kind == NodeKind::Source && node.name.as_deref() == Some(source))
    }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn spoken(seconds: f64) -> String {
    match seconds.round() as u64 {
        0 if seconds > 0.0 => "under a second".to_owned(),
        whole @ ..120 => counted(whole, "second"),
        whole @ ..7_200 => counted(whole / 60, "minute"),
        whole @ ..172_800 => counted(whole / 3_600, "hour"),
        whole => counted(whole / 86_400, "day"),
    }
}

fn dated(seconds: f64) -> String {
    let time = chrono::DateTime::from_timestamp(seconds.floor() as i64, 0);
    time.map_or_else(
        || format!("{seconds} seconds after 1970"),
        |time| time.format("%Y-%m-%d %H:%M:%S UTC").to_string(),
    )
}
