//! The source and the static table: a snapshot, and then what each version adds.

mod cursor;
mod logged;
mod read;
mod steps;

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use rillway_connector::versioned::Versioned;
use rillway_connector::{
    BatchStream, Cursor, Error, Move, Options, Position, Range, Result, Scan, Source, SourceDefinition, Split,
};

use self::cursor::DeltaCursor;
use self::logged::{Piece, Place, Span, Work};
use crate::data::OpenFile;
use crate::log::{Metadata, Snapshot, check_readable};
use crate::table::Table;
use crate::types::{Fields, fits, in_zone, sql_name};

/// A piece of fewer rows is not worth a look at its row groups.
const SHARED_ROWS: u64 = 1 << 20;

/// What becomes of a version that deletes or updates rows.
#[derive(Clone, Copy, PartialEq)]
enum OnChange {
    Fail,
    Skip,
    Changelog,
}

#[derive(Clone, Copy, PartialEq)]
enum Start {
    /// All rows of this version, or of the newest.
    Snapshot(Option<u64>),
    /// The rows that this version and later ones add.
    Version(u64),
    /// The rows of versions that are yet to come.
    Latest,
}

pub(crate) struct DeltaSource(Arc<Shared>);

struct Shared {
    table: Table,
    /// The table as it was when the job started.
    metadata: Metadata,
    first_seen: u64,
    schema: SchemaRef,
    /// The columns of `schema` that hold a row's version.
    version_columns: Vec<usize>,
    /// Whether the columns were left out.
    is_inferred: bool,
    is_table: bool,
    start: Start,
    on_change: OnChange,
    max_files: Option<u64>,
    max_change_bytes: u64,
    max_poll_interval: Option<Duration>,
}

impl DeltaSource {
    pub(crate) async fn new(definition: &SourceDefinition, options: &mut Options) -> Result<Self> {
        // The options of a stream are unknown to a static table, and the reverse.
        let mut none = Options::default();
        let (stream, fixed) = if definition.is_table { (&mut none, &mut *options) } else { (&mut *options, &mut none) };
        let number = |text: &str| text.trim().parse::<u32>().ok().map(u64::from);
        let version = fixed.parsed("version", "a version of the table", number)?;
        let start = stream.parsed("starting_version", "a version of the table, or 'latest'", |text| {
            if text.eq_ignore_ascii_case("latest") { Some(Start::Latest) } else { number(text).map(Start::Version) }
        })?;
        let choices = [("fail", OnChange::Fail), ("skip", OnChange::Skip), ("changelog", OnChange::Changelog)];
        let on_change = stream.choice("on_change", &choices)?.unwrap_or(OnChange::Fail);
        let max_files = stream.positive("max_files_per_epoch")?;
        let max_change_bytes = stream.bytes("max_change_size")?.unwrap_or(256 << 20);
        let max_poll_interval = stream.duration("max_poll_interval")?;

        let table = Table::open(options).await?;
        let snapshot = snapshot(&table, version).await?;
        check_readable(&table, Some(&snapshot.protocol), Some(&snapshot.metadata))?;
        let is_inferred = definition.columns.iter().all(|column| column.metadata_key.is_some());
        let (mut fields, mut version_columns) = (Vec::new(), Vec::new());
        for column in snapshot.metadata.columns.iter().filter(|_| is_inferred) {
            let (name, ty) = (&column.name, sql_name(&column.ty));
            let unknown =
                || table.refused(format!("has `{name}` as {ty}, which cannot be read. Declare the other columns"));
            fields.push(Field::new(
                name,
                in_zone(&column.arrow_type().ok_or_else(unknown)?, &definition.time_zone),
                true,
            ));
        }
        for column in &definition.columns {
            if let Some(key) = &column.metadata_key {
                if key != "version" || *column.field.data_type() != DataType::Int64 {
                    return Err(Error::Invalid(format!(
                        "a Delta table cannot fill the column `{}`. Its only metadata is BIGINT METADATA FROM 'version'",
                        column.field.name()
                    )));
                }
                version_columns.push(fields.len());
            }
            fields.push(column.field.clone());
        }
        let shared = Shared {
            table,
            metadata: snapshot.metadata,
            first_seen: snapshot.version,
            schema: Arc::new(Schema::new(fields)),
            version_columns,
            is_inferred,
            is_table: definition.is_table,
            start: start.unwrap_or(Start::Snapshot(version)),
            on_change,
            max_files,
            max_change_bytes,
            max_poll_interval,
        };
        shared.check_columns(&shared.metadata, shared.first_seen)?;
        Ok(Self(Arc::new(shared)))
    }
}

/// The table at `version`, or at its newest.
async fn snapshot(table: &Table, version: Option<u64>) -> Result<Snapshot> {
    let missing =
        || Error::Invalid(format!("there is no Delta table at {}. Name the folder that has _delta_log", table.folder));
    let latest = Snapshot::latest(table).await?.ok_or_else(missing)?;
    match version {
        Some(version) if version > latest.version => {
            Err(table.refused(format!("has no version {version}. Its newest is {}", latest.version)))
        }
        Some(version) if version < latest.version => Snapshot::at(table, version).await,
        _ => Ok(latest),
    }
}

impl Shared {
    /// Refuses a schema whose rows the declared columns cannot hold. An earlier one may lack columns that came later.
    fn check_columns(&self, metadata: &Metadata, version: u64) -> Result<()> {
        let fields = if version < self.first_seen { Fields::Any } else { Fields::Some };
        let declared = self.schema.fields().iter().enumerate().filter(|(at, _)| !self.version_columns.contains(at));
        for (_, field) in declared {
            let name = field.name();
            let why = match metadata.column(name) {
                Some(column) if column.arrow_type().is_some_and(|ty| fits(&ty, field.data_type(), fields)) => continue,
                Some(column) => format!(
                    "has `{name}` as {0}, which the job's type cannot hold. Declare it as {0}",
                    sql_name(&column.ty)
                ),
                None if fields == Fields::Any => continue,
                None => format!("has no column `{name}`. Declare only some of {}", metadata.column_names()),
            };
            return Err(self.table.refused(format!("at version {version} {why}")));
        }
        Ok(())
    }

    fn check_snapshot(&self, snapshot: &Snapshot) -> Result<()> {
        check_readable(&self.table, Some(&snapshot.protocol), Some(&snapshot.metadata))?;
        self.check_columns(&snapshot.metadata, snapshot.version)
    }

    fn check_id(&self, id: &str) -> Result<()> {
        if id == self.metadata.id {
            return Ok(());
        }
        Err(self
            .table
            .refused("is not the table that was read before: it was replaced, or `path` changed. Use a new checkpoint"))
    }

    async fn beginning(&self) -> Result<Place> {
        let table = &self.table;
        Ok(match self.start {
            Start::Snapshot(version) => {
                let snapshot = snapshot(table, version).await?;
                // A static table has no position to lose, so it may be replaced between two reads.
                if !self.is_table {
                    self.check_id(&snapshot.metadata.id)?;
                }
                Place::before(&snapshot.metadata.id, snapshot.version, true)
            }
            Start::Latest => Place::before(&self.metadata.id, snapshot(table, None).await?.version + 1, false),
            Start::Version(version) => {
                if version != self.first_seen + 1 {
                    self.check_snapshot(&snapshot(table, Some(version)).await?)?;
                }
                Place::before(&self.metadata.id, version, false)
            }
        })
    }
}

#[async_trait]
impl Source for DeltaSource {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn describe(&self) -> String {
        format!("delta {}", self.0.table.folder)
    }

    fn is_changelog(&self) -> bool {
        self.0.on_change == OnChange::Changelog
    }

    fn can_replay(&self) -> bool {
        true
    }

    fn starts_from_now(&self) -> bool {
        self.0.start == Start::Latest
    }

    fn join(&self, earlier: &Range, later: &Range) -> Option<Range> {
        let (mut pieces, later) = (Span::from_json(&earlier.0).ok()?.pieces, Span::from_json(&later.0).ok()?);
        for piece in later.pieces {
            match (pieces.last_mut(), piece) {
                (Some(Piece::Rows { file, to, .. }), Piece::Rows { file: same, from, to: end, .. })
                    if *file == same && *to == from =>
                {
                    *to = end;
                }
                (_, piece) => pieces.push(piece),
            }
        }
        Some(Range(Span { pieces, end: later.end }.to_json()))
    }

    async fn open(&self, position: Option<&Position>) -> Result<Box<dyn Cursor>> {
        let Some(position) = position else {
            return Ok(Box::new(DeltaCursor::new(Arc::clone(&self.0), self.0.beginning().await?)));
        };
        let place = Place::from_json(&position.0)?;
        self.0.check_id(&place.table_id)?;
        Ok(Box::new(DeltaCursor::new(Arc::clone(&self.0), place)))
    }

    async fn moved(&self, _position: &Position, to: &Move) -> Result<Position> {
        let next = snapshot(&self.0.table, None).await?.version + 1;
        let version = match to {
            Move::Latest => Some(next),
            Move::Offsets(text) => text.trim().parse().ok().filter(|&version| version <= next),
            _ => None,
        };
        let cure = format!("can only be moved to a version. Give --offsets latest, or the next to read, up to {next}");
        let version = version.ok_or_else(|| self.0.table.refused(cure))?;
        Ok(Position(Place::before(&self.0.metadata.id, version, false).to_json()))
    }

    async fn split(&self, range: &Range, tasks: usize) -> Result<Vec<Split>> {
        let split =
            |pieces, weight| Split { work: Work { pieces }.to_json(), weight, partition: cursor::PARTITION.into() };
        let pieces = Span::from_json(&range.0)?.pieces;
        // One task takes them all, so that no delete overtakes its insert.
        if pieces.iter().any(|piece| matches!(piece, Piece::Change { .. })) {
            return Ok(vec![split(pieces, 1)]);
        }
        let (is_few, mut splits) = (tasks > 1 && pieces.len() < 4 * tasks, Vec::new());
        for piece in pieces {
            let Piece::Rows { table_version, file, from, to, of } = piece else { continue };
            let mut ends = Vec::new();
            if is_few && to - from > SHARED_ROWS {
                let groups = OpenFile::open(&self.0.table, &file).await?.row_groups();
                ends.extend(groups.iter().map(|group| group.end).filter(|end| (from + 1..to).contains(end)));
            }
            let mut from = from;
            for to in ends.into_iter().chain([to]) {
                splits.push(split(vec![Piece::Rows { table_version, file: file.clone(), from, to, of }], to - from));
                from = to;
            }
        }
        Ok(splits)
    }

    async fn read(&self, split: &Split, scan: &Scan) -> Result<BatchStream> {
        Ok(read::start(Arc::clone(&self.0), Work::from_json(&split.work)?, scan))
    }
}
