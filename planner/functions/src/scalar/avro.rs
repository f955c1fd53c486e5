//! `from_avro`: a struct from one datum of a record.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, StructArray};
use arrow::datatypes::DataType::{Binary, Null, Struct, Utf8};
use datafusion::common::{Result, exec_datafusion_err, plan_datafusion_err};
use rillway_connector::{OnError, Report, Scan, SourceDefinition};
use rillway_formats::{Format, MessageFormat, Messages, Payload};

use super::options::{Options, with_options};
use crate::cast::{OnFailure, cast};
use crate::function::{Args, Call, Library};
use crate::session::Session;

pub(super) fn register(library: &mut Library) {
    // The check reports what is wrong with a schema, so the typing lets a wrong one through.
    let typing = |call: &Call<'_>| {
        let ty = format(call.text(1)?, call.session).map_or(Null, |format| Struct(format.schema().fields().clone()));
        Some((with_options(call, vec![Binary, Utf8]), call.session.canonical(&ty)))
    };
    library.add("from_avro", typing, read).check(|call| {
        format(call.text(1).unwrap_or_default(), call.session)?;
        fails_fast(Options::planned(call, 2)?).map(drop)
    });
}

fn format(schema: &str, session: &Session) -> Result<MessageFormat> {
    let time_zone = session.zone.to_string();
    let definition = SourceDefinition { name: "from_avro".to_owned(), columns: Vec::new(), is_table: false, time_zone };
    rillway_connector::Options::new([("avro_schema", schema)])
        .and_then(|mut options| MessageFormat::new(Some(Format::Avro), &definition, &mut options, &[]))
        .map_err(|error| plan_datafusion_err!("from_avro cannot use its schema: {error}"))
}

fn fails_fast(mut options: Options) -> Result<bool> {
    let fails = options.fails_fast(true)?;
    options.finish("from_avro").map(|()| fails)
}

/// Those in `unread` give a struct of nulls.
struct Datums<'a> {
    values: &'a BinaryArray,
    unread: &'a [usize],
}

impl Messages for Datums<'_> {
    fn count(&self) -> usize {
        self.values.len()
    }

    fn payload(&self, index: usize) -> Payload<'_> {
        match self.values.is_null(index) || self.unread.binary_search(&index).is_ok() {
            true => Payload::Absent,
            false => Payload::Bytes(self.values.value(index)),
        }
    }

    fn place(&self, index: usize) -> String {
        index.to_string()
    }

    fn metadata(&self, key: &str) -> rillway_connector::Result<ArrayRef> {
        Err(rillway_connector::Error::Invalid(format!("a datum has no metadata '{key}'")))
    }
}

fn read(args: &Args<'_>) -> Result<ArrayRef> {
    let format = format(args.values[1].as_string::<i32>().value(0), args.session)?;
    let (values, report) = (args.values[0].as_binary::<i32>(), Report::new(OnError::Keep));
    let scan =
        Scan { columns: (0..format.schema().fields().len()).collect(), report: report.clone(), ..Scan::default() };
    let decode = |unread| {
        format.decoder(&scan).decode(&Datums { values, unread }).map_err(|error| exec_datafusion_err!("{error}"))
    };
    let mut batches = decode(&[])?;
    let bad = report.take().kept;
    let unread: Vec<usize> = bad.iter().filter_map(|record| record.place.parse().ok()).collect();
    if let Some(first) = bad.first() {
        if fails_fast(Options::given(args, 2)?)? {
            let cure = "Correct it, or set the option `mode` to PERMISSIVE";
            return Err(exec_datafusion_err!("from_avro cannot read a value: {}. {cure}", first.reason));
        }
        batches = decode(&unread)?;
    }
    let (schema, columns, _) = arrow::compute::concat_batches(format.schema(), &batches)?.into_parts();
    let rows: ArrayRef = Arc::new(StructArray::try_new(schema.fields().clone(), columns, values.nulls().cloned())?);
    cast(&rows, args.result, OnFailure::Error, args.session)
}
