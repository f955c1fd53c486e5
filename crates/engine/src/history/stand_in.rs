//! What a query reads in the place of a source during a backfill.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use futures::StreamExt;
use rillway_connector::{BatchStream, Budget, Cursor, Error, Position, Range, Result, Scan, Source, Split, Status};
use serde_json::Value;

use crate::relation::Relation;

/// Has a source's columns, and the rows of its history, if any is given.
pub(super) struct StandIn {
    live: Arc<dyn Source>,
    history: Option<Arc<dyn Source>>,
    /// The history's column for each of the source's.
    columns: Vec<usize>,
}

impl StandIn {
    pub(super) fn silent(live: &Relation) -> Self {
        Self { live: Arc::clone(&live.source), history: None, columns: Vec::new() }
    }

    pub(super) fn new(live: &Relation, history: &Relation) -> Result<Self> {
        let (wanted, found) = (live.source.schema(), history.source.schema());
        let refusal =
            |why: &str| Error::Invalid(format!("`{}` cannot stand in for `{}`: {why}", history.name, live.name));
        if history.source.consumes_input() {
            return Err(refusal("it keeps no history. Name a table, or a source that can be read again"));
        }
        if history.source.is_changelog() && !live.source.is_changelog() {
            return Err(refusal("it takes rows back, and the source only adds them"));
        }
        let column = |field: &Arc<Field>| {
            let name = field.name();
            match found.fields().iter().position(|own| own.name().eq_ignore_ascii_case(name)) {
                Some(at) if found.field(at).data_type() == field.data_type() => Ok(at),
                Some(_) => {
                    Err(refusal(&format!("its column `{name}` has another type. Declare it as the source does")))
                }
                None => Err(refusal(&format!("it has no column `{name}`. Declare each column that the source stores"))),
            }
        };
        let columns = wanted.fields().iter().map(column).collect::<Result<_>>()?;
        Ok(Self { live: Arc::clone(&live.source), history: Some(Arc::clone(&history.source)), columns })
    }

    fn history(&self) -> Result<&dyn Source> {
        self.history.as_deref().ok_or_else(|| Error::Failed(format!("{} has no history", self.live.describe())))
    }
}

#[async_trait]
impl Source for StandIn {
    fn schema(&self) -> SchemaRef {
        self.live.schema()
    }

    fn describe(&self) -> String {
        self.history.as_ref().unwrap_or(&self.live).describe()
    }

    fn is_changelog(&self) -> bool {
        self.live.is_changelog()
    }

    fn join(&self, earlier: &Range, later: &Range) -> Option<Range> {
        self.history.as_ref()?.join(earlier, later)
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        match &self.history {
            Some(history) => history.open(position).await,
            None => Ok(Box::new(Silence)),
        }
    }

    async fn split(&self, range: &Range, tasks: usize) -> Result<Vec<Split>> {
        self.history()?.split(range, tasks).await
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        let (history, schema) = (self.history()?, self.live.schema());
        let mut columns = Vec::from_iter(scan.columns.iter().map(|&column| self.columns[column]));
        let mut picks = columns.clone();
        columns.sort_unstable();
        picks.iter_mut().for_each(|pick| *pick = columns.partition_point(|column| column < pick));
        picks.extend(history.is_changelog().then_some(columns.len()));
        let sign = self.is_changelog().then(|| Field::new("_op", DataType::Utf8, true));
        let fields = scan.columns.iter().map(|&column| schema.field(column).clone()).chain(sign);
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let conform = move |rows: Result<RecordBatch>| {
            let rows = rows?;
            let mut arrays = Vec::from_iter(picks.iter().map(|&pick| Arc::clone(rows.column(pick))));
            arrays.resize_with(schema.fields().len(), || Arc::new(StringArray::from(vec!["+"; rows.num_rows()])));
            let size = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), arrays, &size)?)
        };
        let scan = Scan { columns, report: scan.report.clone(), ..Scan::default() };
        Ok(history.read(split, &scan).await?.map(conform).boxed())
    }

    async fn confirm(&self, ranges: &[&Range]) -> Result<()> {
        self.history()?.confirm(ranges).await
    }
}

struct Silence;

#[async_trait]
impl Cursor for Silence {
    async fn next(&mut self, _budget: Budget) -> Result<Option<Range>> {
        Ok(None)
    }

    fn advance(&mut self, _range: &Range) -> Result<()> {
        Ok(())
    }

    async fn resume(&mut self, _range: &Range) -> Result<Option<Range>> {
        Ok(None)
    }

    async fn freeze(&mut self) -> Result<()> {
        Ok(())
    }

    fn position(&self) -> Position {
        Position(Value::Null)
    }

    fn status(&self) -> Status {
        Status { finished: true, ..Status::default() }
    }

    async fn ready(&mut self) {}
}
