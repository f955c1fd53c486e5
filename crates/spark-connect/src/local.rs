//! Rows that travel between the client and the server, as Arrow streams.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    DataType, DurationMicrosecondType, Fields, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, Schema,
    SchemaRef, TimeUnit,
};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::limits::UPLOADED_BYTES;
use crate::plan::{Error, Result, types};
use crate::proto::add_artifacts_request::{ArtifactChunk, Payload};
use crate::proto::add_artifacts_response::ArtifactSummary;
use crate::status::lacking;

/// What the names of the parts of local data start with.
const CACHE: &str = "cache/";
/// The same for the modules and archives of `addArtifact(pyfile=True)`.
const PYTHON_FILES: &str = "pyfiles/";

/// What a client has sent ahead: the parts of large local data, by name, and Python files.
#[derive(Default)]
pub(crate) struct Uploads {
    parts: HashMap<String, Arc<[u8]>>,
    bytes: usize,
    /// It is removed with the session.
    python_folder: Option<TempDir>,
    archives: BTreeSet<PathBuf>,
}

impl Uploads {
    /// What the session's Python functions can import from.
    pub(crate) fn python_paths(&self) -> Vec<PathBuf> {
        self.python_folder.iter().map(|folder| folder.path().to_owned()).chain(self.archives.iter().cloned()).collect()
    }

    fn keep_python_file(&mut self, name: &str, contents: &[u8]) -> std::io::Result<()> {
        if Path::new(name).file_name() != Some(name.as_ref()) {
            return Err(std::io::Error::other("it is no plain name of a file"));
        }
        let folder = self.python_folder.take().map_or_else(|| TempDir::with_prefix("rillway-python-"), Ok)?;
        let path = self.python_folder.insert(folder).path().join(name);
        std::fs::write(&path, contents)?;
        self.archives.extend((!name.ends_with(".py")).then_some(path));
        Ok(())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.parts.contains_key(name)
    }

    pub(crate) fn part(&self, hash: &str) -> Result<Arc<[u8]>> {
        let unknown = || Error::invalid("this DataFrame's rows were sent to another session. Create it again");
        self.parts.get(&format!("{CACHE}{hash}")).cloned().ok_or_else(unknown)
    }
}

/// Puts parts together from the messages of one call.
#[derive(Default)]
pub(crate) struct Receiver {
    name: String,
    data: Vec<u8>,
    chunks_left: i64,
}

impl Receiver {
    /// Gives the parts that `payload` completes.
    pub(crate) fn take(&mut self, payload: Option<Payload>, uploads: &Mutex<Uploads>) -> Result<Vec<ArtifactSummary>> {
        let chunks = match payload.ok_or_else(|| lacking("artifact"))? {
            Payload::Batch(batch) => batch.artifacts.into_iter().map(|it| (Some((it.name, 1)), it.data)).collect(),
            Payload::BeginChunk(begin) => vec![(Some((begin.name, begin.num_chunks)), begin.initial_chunk)],
            Payload::Chunk(chunk) => vec![(None, Some(chunk))],
        };
        let mut done = Vec::new();
        for (start, chunk) in chunks {
            if let Some((name, chunks_left)) = start {
                *self = Self { name, data: Vec::new(), chunks_left };
            }
            done.extend(self.add(chunk.unwrap_or_default(), &mut uploads.lock())?);
        }
        Ok(done)
    }

    fn add(&mut self, chunk: ArtifactChunk, uploads: &mut Uploads) -> Result<Option<ArtifactSummary>> {
        if !self.name.starts_with(CACHE) && !self.name.starts_with(PYTHON_FILES) {
            let name = &self.name;
            return Err(Error::unsupported(format!("addArtifact of anything but a pyfile ({name})")));
        }
        if i64::from(crc32fast::hash(&chunk.data)) != chunk.crc {
            return Err(Error::invalid("local data was damaged on its way to the server. Create the DataFrame again"));
        }
        if uploads.bytes + self.data.len() + chunk.data.len() > UPLOADED_BYTES {
            let most = UPLOADED_BYTES >> 20;
            return Err(Error::invalid(format!("a session keeps at most {most} MB of local data. Read it from files")));
        }
        self.data.extend(chunk.data);
        self.chunks_left = self.chunks_left.saturating_sub(1);
        if self.chunks_left > 0 {
            return Ok(None);
        }
        let Self { name, data, .. } = std::mem::take(self);
        uploads.bytes += data.len();
        match name.strip_prefix(PYTHON_FILES) {
            Some(file) => uploads
                .keep_python_file(file, &data)
                .map_err(|error| Error::invalid(format!("cannot keep {name}: {error}")))?,
            None => uploads.bytes -= uploads.parts.insert(name.clone(), data.into()).map_or(0, |earlier| earlier.len()),
        }
        Ok(Some(ArtifactSummary { name, is_crc_successful: true }))
    }
}

/// The columns that `text` lists, in DDL or in Spark's JSON. A plain type is the one column `value`.
pub(crate) fn columns(text: &str, zone: &str) -> Result<Fields> {
    Ok(match types::parse(text, zone)? {
        DataType::Struct(fields) => fields,
        other => vec![arrow::datatypes::Field::new("value", other, true)].into(),
    })
}

/// The rows of the Arrow `streams`, in the types of `declared`, or else in Spark's for their own.
pub(crate) fn decode(streams: &[&[u8]], declared: Option<&str>, zone: &str) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let damaged = |error| Error::invalid(format!("the local data cannot be read: {error}"));
    let readers = streams.iter().map(|&bytes| StreamReader::try_new(bytes, None));
    let readers = readers.collect::<std::result::Result<Vec<_>, _>>().map_err(damaged)?;
    let fields = match (declared, readers.first()) {
        (Some(text), _) => columns(text, zone)?,
        (None, Some(reader)) => match types::to_arrow(&types::schema_to_proto(&reader.schema()), zone)? {
            DataType::Struct(fields) => fields,
            _ => return Err(lacking("list of columns")),
        },
        (None, None) => return Err(lacking("local data")),
    };
    let schema = Arc::new(Schema::new(fields));
    let batches = readers.into_iter().flatten().map(|batch| conform(&batch?, &schema));
    Ok((Arc::clone(&schema), batches.collect::<std::result::Result<_, _>>().map_err(damaged)?))
}

/// The type in which a column goes to the client, whose Arrow has no intervals.
pub(crate) fn for_client(own: &DataType) -> DataType {
    if matches!(own, DataType::Interval(_)) { DataType::Duration(TimeUnit::Microsecond) } else { own.clone() }
}

fn durations(intervals: &ArrayRef) -> arrow::error::Result<ArrayRef> {
    let intervals = arrow::compute::cast(intervals, &DataType::Interval(IntervalUnit::MonthDayNano))?;
    let micros = |it: IntervalMonthDayNano| {
        let days = i64::from(it.days).checked_mul(rillway_time::MICROS_PER_DAY).filter(|_| it.months == 0);
        let refusal = || ArrowError::CastError("Python has no value for this interval. Cast it to STRING".to_owned());
        days.and_then(|days| days.checked_add(it.nanoseconds / 1_000)).ok_or_else(refusal)
    };
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    Ok(Arc::new(intervals.try_unary::<_, DurationMicrosecondType, _>(micros)?))
}

/// `rows` with the names and types of `schema`, by position.
pub(crate) fn conform(rows: &RecordBatch, schema: &SchemaRef) -> arrow::error::Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let columns = rows.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| match (column.data_type(), field.data_type()) {
        (DataType::Interval(_), DataType::Duration(_)) => durations(column),
        (_, wanted) => cast_with_options(column, wanted, &strict),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<arrow::error::Result<_>>()?, &options)
}

pub(crate) fn encode(rows: &RecordBatch) -> Result<Vec<u8>> {
    let write = || {
        let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
        writer.write(rows)?;
        writer.into_inner()
    };
    Ok(write().map_err(rillway::Error::from)?)
}
