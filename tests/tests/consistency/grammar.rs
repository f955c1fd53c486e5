//! Builds queries as chains of views. Every view has the columns `k`, `v`, `n` and `ts`, so any operator can follow
//! any other, and its batch answer does not depend on the order of its input.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rillway::OutputMode;

use crate::history::SOURCES;
use crate::operators::{OPERATORS, Operator};

/// Which rows of the batch answer over a prefix the sink holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shown {
    All,
    /// Those whose `ts` is at least this many microseconds behind the watermark.
    Closed(i64),
    /// Some. The test does not model how long the others wait.
    Unstated,
}

/// A view, and what the test knows of it without asking the planner.
#[derive(Debug, Clone)]
pub(crate) struct View {
    pub(crate) name: String,
    pub(crate) shown: Shown,
    /// Whether operators after it may close their groups later than the watermark says.
    pub(crate) holds_back: bool,
    /// Columns that identify a row.
    pub(crate) key: Option<Vec<&'static str>>,
}

/// An operator, by its place in [`OPERATORS`], and the seed of its details.
pub(crate) type Link = (usize, u64);

#[derive(Debug, Clone)]
pub(crate) struct Query {
    pub(crate) mode: OutputMode,
    pub(crate) views: Vec<String>,
    pub(crate) select: String,
    pub(crate) result: View,
    pub(crate) sources: Vec<&'static str>,
    pub(crate) has_outer_join: bool,
    /// Whether an operator may get rows without a time, even if every source row has one.
    pub(crate) makes_null_times: bool,
    pub(crate) is_ordered: bool,
    dice: StdRng,
}

impl Query {
    /// The operators of `links`, one after the other, over the source `a`.
    pub(crate) fn chain(mode: OutputMode, links: &[Link]) -> Self {
        let mut query = Self {
            mode,
            views: Vec::new(),
            select: String::new(),
            result: View { name: "a0".to_owned(), shown: Shown::All, holds_back: false, key: None },
            sources: Vec::new(),
            has_outer_join: false,
            makes_null_times: false,
            is_ordered: false,
            dice: StdRng::seed_from_u64(0),
        };
        let mut view = query.result.clone();
        for &(operator, seed) in links {
            query.makes_null_times |= query.has_outer_join;
            query.dice = StdRng::seed_from_u64(seed);
            view = (OPERATORS[operator].build)(&mut query, view);
            if query.one_in(4) {
                view = query.any_of(|operator| !operator.is_stateful, view);
            }
        }
        query.is_ordered = mode == OutputMode::Complete && query.one_in(3);
        let order = if query.is_ordered { " ORDER BY v DESC, k, n NULLS LAST, ts" } else { "" };
        query.select = format!("SELECT k, v, n, unix_micros(ts) AS ts FROM {}{order}", view.name);
        let text = query.views.concat();
        query.sources = SOURCES.into_iter().filter(|name| text.contains(&format!("{name}0"))).collect();
        Self { result: view, ..query }
    }

    fn any_of(&mut self, test: impl Fn(&Operator) -> bool, input: View) -> View {
        let builders: Vec<_> = OPERATORS.iter().filter(|it| test(it)).map(|operator| operator.build).collect();
        self.pick(&builders)(self, input)
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.dice.random_range(0..choices.len())]
    }

    pub(crate) fn one_in(&mut self, count: u32) -> bool {
        self.dice.random_ratio(1, count)
    }

    pub(crate) fn source(&mut self) -> View {
        let name = self.pick(&["b", "b", "b", "c", "a"]);
        View { name: format!("{name}0"), shown: Shown::All, holds_back: false, key: None }
    }

    /// A second input: a source, at times behind an operator of its own.
    pub(crate) fn branch(&mut self) -> View {
        let source = self.source();
        if self.one_in(3) { self.any_of(|operator| !operator.name.contains("join"), source) } else { source }
    }

    /// Adds a view of `select`, of which `facts` are known.
    pub(crate) fn view(&mut self, select: String, facts: View) -> View {
        let name = format!("v{}", self.views.len());
        self.views.push(format!("CREATE VIEW {name} (k, v, n, ts) AS {select};"));
        View { name, ..facts }
    }

    /// What is shown of groups that append mode holds until the watermark is `behind` past their `ts`. Without
    /// `behind`, they close by their input's `ts`.
    pub(crate) fn closing(&self, input: &View, behind: Option<i64>) -> Shown {
        match (self.mode, input.shown) {
            (OutputMode::Append, _) => waiting(input, behind),
            (_, Shown::All) => Shown::All,
            _ => Shown::Unstated,
        }
    }
}

/// The same for an operator that waits in every mode.
pub(crate) fn waiting(input: &View, behind: Option<i64>) -> Shown {
    match input.shown {
        Shown::All if !input.holds_back => Shown::Closed(behind.unwrap_or(0)),
        Shown::Closed(before) if !input.holds_back => Shown::Closed(behind.unwrap_or(before)),
        _ => Shown::Unstated,
    }
}

/// What is shown of rows that follow from all of `inputs` at once, and do not keep their times.
pub(crate) fn prompt(inputs: &[&View]) -> Shown {
    if inputs.iter().all(|input| input.shown == Shown::All) { Shown::All } else { Shown::Unstated }
}
