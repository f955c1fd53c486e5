//! The tables of one query, and their names.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::execution::SessionState;
use rillway_driver::{Inspector, StateTable};
use rillway_sql::Catalog;

use super::provider::{Provider, Subject};
use super::snapshot::Origin;
use super::view::View;
use super::{QueryTable, TableKind};

/// The tables of one query. The names of its state lack the query's own, which comes before them.
#[derive(Debug, Default)]
pub(crate) struct Tables(Vec<QueryTable>);

impl Tables {
    /// Gives what makes the tables of `query` once it has recovered, which consumes it.
    pub(crate) fn of(query: &rillway_driver::Query, catalog: &Catalog) -> impl FnOnce(Inspector) -> Self + use<> {
        let state = views(query.executor.tables(), &query.hints, catalog.state());
        let (name, sinks, folder) = (query.name.clone(), query.sinks.clone(), query.checkpoint.clone());
        let time_zone = catalog.time_zone().to_owned();
        move |inspector| {
            let origin = Arc::new(Origin::new(name, time_zone, Some(inspector), folder, None));
            let sinks = sinks.into_iter().filter_map(|(name, sink)| {
                let (label, schema) = (sink.describe(), Arc::clone(sink.contents()?.schema()));
                Some(table(name, label, &origin, Subject::Sink(sink, schema)))
            });
            Self(sinks.chain(Self::of_state(state, &origin).0).collect())
        }
    }

    /// The tables of a checkpoint's query, as `origin` reads them.
    pub(super) fn stored(
        origin: Origin,
        tables: Vec<StateTable>,
        hints: &BTreeMap<String, serde_json::Value>,
        functions: &SessionState,
    ) -> Self {
        Self::of_state(views(tables, hints, functions), &Arc::new(origin))
    }

    /// Tables of one kind are numbered in the order of their names in the checkpoint, which no edit elsewhere changes.
    fn of_state(mut state: Vec<(StateTable, View)>, origin: &Arc<Origin>) -> Self {
        state.sort_by(|(a, _), (b, _)| a.spec.name.cmp(&b.spec.name));
        let mut names = Names::default();
        let table = |(stored, view): (StateTable, View)| {
            let name = names.unique(&format!("{} {}", stored.kind().replace("de-duplicate", "dedup"), stored.part()));
            table(name, stored.label, origin, Subject::State(Arc::new(view)))
        };
        Self(state.into_iter().map(table).collect())
    }

    pub(crate) fn named(&self, query: &str) -> Vec<QueryTable> {
        let prefix = typeable(query);
        let named = |table: &QueryTable| {
            let mut named = QueryTable { query: query.to_owned(), ..table.clone() };
            if table.kind == TableKind::State {
                named.name = format!("{prefix}_{}", table.name);
            }
            named
        };
        self.0.iter().map(named).collect()
    }
}

fn views(
    tables: Vec<StateTable>,
    hints: &BTreeMap<String, serde_json::Value>,
    functions: &SessionState,
) -> Vec<(StateTable, View)> {
    let with_view = |table: StateTable| {
        let view = View::new(table.spec.clone(), hints.get(&table.spec.name), functions);
        (table, view)
    };
    tables.into_iter().map(with_view).collect()
}

fn table(name: String, label: String, origin: &Arc<Origin>, subject: Subject) -> QueryTable {
    let kind = if matches!(subject, Subject::State(_)) { TableKind::State } else { TableKind::Sink };
    let provider = Arc::new(Provider { origin: Arc::clone(origin), subject });
    QueryTable { name, query: origin.query.clone(), kind, label, provider }
}

/// `text` as a name that needs no quotes: `sum(amount)` becomes `sum_amount`.
pub(super) fn typeable(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let name = Vec::from_iter(words).join("_");
    if name.starts_with(|c: char| !c.is_ascii_digit()) { name } else { format!("_{name}") }
}

/// Hands out typeable names, numbering those that repeat in any letter case.
#[derive(Default)]
pub(super) struct Names(std::collections::HashSet<String>);

impl Names {
    pub(super) fn unique(&mut self, text: &str) -> String {
        let name = typeable(text);
        let mut numbered = std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}_{number}")));
        numbered.find(|name| self.0.insert(name.to_lowercase())).unwrap_or_default()
    }
}
