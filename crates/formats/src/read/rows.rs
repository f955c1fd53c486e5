//! Whole records into batches.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use rillway_connector::{Report, Result, Scan};

use super::format::Settings;
use super::{Framing, Preamble};
use crate::avro::{AvroRecords, AvroSchema};
use crate::csv::{CsvRecords, Layout};
use crate::json::{Bounds, Changes, JsonRecords, Run};
use crate::values::{Column, Values};
use crate::{BATCH_ROWS, Format};

/// Long records end a batch early, once they add up to this.
const BATCH_BYTES: usize = 32 << 20;

/// What is wrong with a record.
pub(crate) struct Problem {
    /// The offset in the record, which tells the line of one that has several.
    pub(crate) at: usize,
    pub(crate) column: Option<String>,
    pub(crate) reason: String,
    /// Whether a CSV quote opens at `at` and is not closed, so that any later lines are records of their own.
    pub(crate) is_open_quote: bool,
}

impl Problem {
    #[cold]
    pub(crate) fn at(at: usize, reason: impl Into<String>) -> Box<Self> {
        Box::new(Self { at, column: None, reason: reason.into(), is_open_quote: false })
    }

    #[cold]
    pub(crate) fn in_column(column: &str, reason: impl Into<String>) -> Box<Self> {
        Box::new(Self { at: 0, column: Some(column.to_owned()), reason: reason.into(), is_open_quote: false })
    }

    #[cold]
    pub(crate) fn open_quote(at: usize, reason: String) -> Box<Self> {
        Box::new(Self { at, column: None, reason, is_open_quote: true })
    }
}

enum Records {
    Json(Box<JsonRecords>),
    Changes(Box<Changes>),
    Csv(Box<CsvRecords>),
    Avro(AvroRecords),
    Text,
}

impl Records {
    fn avro(&mut self) -> Result<&mut AvroRecords, Box<Problem>> {
        match self {
            Self::Avro(avro) => Ok(avro),
            _ => Err(Problem::at(0, "this is Avro. Set format = 'avro'")),
        }
    }
}

/// The batch being built, and those that wait to be taken.
pub(crate) struct Rows {
    records: Records,
    schema: SchemaRef,
    columns: Vec<Column>,
    /// For each column of a batch, its place in `columns`.
    places: Vec<usize>,
    report: Report,
    len: usize,
    bytes: usize,
    pub(crate) batches: VecDeque<RecordBatch>,
}

impl Rows {
    pub(super) fn new(settings: &Settings, scan: &Scan) -> Self {
        let (declared, spelling) = (settings.schema.fields(), &settings.spelling);
        let mut wanted = Vec::from_iter(scan.columns.iter().map(|&index| declared[index].clone()));
        let times = Vec::from_iter(scan.columns.iter().map(|&index| settings.change_times[index]));
        // A row's own columns come first, as one object fills them together.
        let mut order = Vec::from_iter(0..wanted.len());
        order.sort_by_key(|&column| times[column].is_some());
        let records = match settings.format {
            Format::Json => Records::Json(
                JsonRecords::new(declared, &scan.columns, settings.rest_field, spelling, &scan.report).into(),
            ),
            Format::DebeziumJson => {
                let own = Vec::from_iter((0..declared.len()).filter(|&index| settings.change_times[index].is_none()));
                let picked = Vec::from_iter(scan.columns.iter().filter_map(|index| own.binary_search(index).ok()));
                let own = own.iter().map(|&index| declared[index].clone()).collect();
                let times = times.into_iter().flatten().collect();
                order.push(wanted.len());
                wanted.push(Arc::new(Field::new("_op", DataType::Utf8, false)));
                let changes = Changes::new(own, &picked, times, settings.allows_sparse_deletes, spelling, &scan.report);
                Records::Changes(changes.into())
            }
            Format::Csv => {
                let layout = Layout::positional(settings.csv.dialect(b','), declared.len());
                Records::Csv(CsvRecords::new(declared, &scan.columns, &settings.csv, spelling, layout).into())
            }
            Format::Avro => Records::Avro(AvroRecords::new(declared, &scan.columns, settings.max_record_bytes)),
            Format::Text | Format::Parquet => Records::Text,
        };
        Self {
            records,
            // `ReadFormat::new` has refused the types that have no column.
            columns: order.iter().flat_map(|&column| Column::new(&wanted[column])).collect(),
            places: (0..order.len()).filter_map(|column| order.iter().position(|&it| it == column)).collect(),
            schema: Arc::new(Schema::new(wanted)),
            report: scan.report.clone(),
            len: 0,
            bytes: 0,
            batches: VecDeque::new(),
        }
    }

    pub(super) fn adopt(&mut self, preamble: &Preamble) {
        let is_in_documents = matches!(preamble.framing, Framing::Documents { .. });
        match (&mut self.records, &preamble.layout) {
            (Records::Json(json), _) => json.is_in_documents = is_in_documents,
            (Records::Changes(changes), _) => changes.rows.is_in_documents = is_in_documents,
            (Records::Csv(csv), Some(layout)) => csv.set_layout(layout.clone()),
            _ => {}
        }
    }

    /// Decodes a record of valid UTF-8, and gives how many rows it made. A bad one leaves no trace in the columns.
    #[inline]
    pub(super) fn decode(&mut self, record: &[u8]) -> Result<usize, Box<Problem>> {
        let decoded = match &mut self.records {
            Records::Json(json) => {
                let decoded = json.decode(record, &mut self.columns, self.len);
                self.bytes += json.take_item_bytes();
                decoded.map(|()| 1)
            }
            Records::Changes(changes) => {
                let decoded = changes.decode(record, &mut self.columns, self.len);
                self.bytes += changes.rows.take_item_bytes();
                decoded
            }
            Records::Csv(csv) => csv.decode(record, &mut self.columns).map(usize::from),
            Records::Avro(_) => Err(Problem::at(0, "the Avro datum comes without a schema. Check what wrote it")),
            Records::Text => {
                if let [Column { values: Values::String(bytes), .. }] = &mut self.columns[..] {
                    bytes.push(record);
                }
                Ok(1)
            }
        };
        match decoded {
            Ok(rows @ 1..) => (self.len, self.bytes) = (self.len + rows, self.bytes + record.len()),
            _ => self.columns.iter_mut().for_each(|column| column.truncate(self.len)),
        }
        decoded
    }

    /// Decodes some lines of up to `line_bytes` at the start of `text`, which is valid UTF-8, if the format can do that
    /// faster than one at a time. Each makes one row.
    #[inline]
    pub(super) fn decode_run(&mut self, text: &[u8], line_bytes: usize) -> Run {
        let Records::Json(json) = &mut self.records else { return Run::default() };
        let bounds = Bounds { lines: BATCH_ROWS.saturating_sub(self.len), line_bytes };
        let run = json.decode_run(text, bounds, &mut self.columns, self.len);
        (self.len, self.bytes) = (self.len + run.lines, self.bytes + run.bytes);
        run
    }

    /// Refuses an Avro schema that cannot fill the columns.
    pub(super) fn check_avro(&mut self, schema: &AvroSchema) -> Result<(), Box<Problem>> {
        self.records.avro()?.check(schema)
    }

    /// Decodes the datum at the start of `bytes`, which `is_alone` if nothing may follow it, and moves past it. A bad
    /// one leaves no trace in the columns.
    #[inline]
    pub(crate) fn decode_avro(
        &mut self,
        schema: &AvroSchema,
        bytes: &mut &[u8],
        is_alone: bool,
    ) -> Result<(), Box<Problem>> {
        let problem = match self.records.avro()?.decode(schema, bytes, &mut self.columns) {
            Ok(_) if is_alone && !bytes.is_empty() => Problem::at(
                0,
                "bytes follow the Avro datum, so it is of another schema or has a registry's header. Check what wrote it",
            ),
            Ok(size) => {
                (self.len, self.bytes) = (self.len + 1, self.bytes + size);
                return Ok(());
            }
            Err(problem) => problem,
        };
        self.columns.iter_mut().for_each(|column| column.truncate(self.len));
        Err(problem)
    }

    /// Adds the row of a message that has no value.
    pub(crate) fn push_nulls(&mut self) -> Result<(), Box<Problem>> {
        if let Some(column) = self.columns.iter().find(|column| !column.field.is_nullable()) {
            let reason = "the message has no value, but the column is NOT NULL. Drop the NOT NULL";
            return Err(Problem::in_column(column.field.name(), reason));
        }
        self.columns.iter_mut().for_each(Column::push_null);
        self.len += 1;
        Ok(())
    }

    #[inline]
    pub(crate) fn flush_if_full(&mut self) -> Result<()> {
        if self.len < BATCH_ROWS && self.bytes < BATCH_BYTES { Ok(()) } else { self.flush() }
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        match &mut self.records {
            Records::Json(json) => json.report_unknown_keys(&mut self.columns),
            Records::Changes(changes) => changes.rows.report_unknown_keys(&mut self.columns),
            Records::Csv(csv) => csv.report_unknown_columns(&self.report, self.len),
            Records::Avro(avro) => avro.report_missing(&self.report),
            Records::Text => {}
        }
        if self.len > 0 {
            let arrays = self.places.iter().map(|&place| self.columns[place].finish()).collect::<Result<_, _>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(self.len));
            self.batches.push_back(RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?);
        }
        (self.len, self.bytes) = (0, 0);
        Ok(())
    }
}
