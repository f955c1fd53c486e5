//! The text formats. An input's first byte picks the options, its second the size of chunks, and the rest is a file.
//!
//! The rows and the bad records must not depend on where the file is cut into chunks.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use rillway_connector::{Column, Error, OnError, Options, Report, Result, Scan, SourceDefinition};
use rillway_formats::json::{Rules, parse_column};
use rillway_formats::{Format, MessageFormat, Messages, Payload, ReadFormat};
use rillway_time::Zone;

use crate::Target;

type Pairs = &'static [(&'static str, &'static str)];

const ZONE: &str = "Europe/Paris";
const SPELLINGS: [Pairs; 5] = [
    &[],
    &[("timestamp_unit", "milliseconds"), ("null_value", "NA")],
    &[("decimal_separator", ","), ("thousands_separator", "."), ("date_format", "dd/MM/yyyy")],
    &[("max_record_bytes", "64"), ("rest_column", "s"), ("header", "false"), ("allow_sparse_deletes", "true")],
    &[("encoding", "windows-1252"), ("header", "true"), ("timestamp_format", "d MMM yyyy[ HH:mm]")],
];

const OBJECT: &str = r#"{"i":-7,"s":"aé\ud83d\ude00\n","b":true,"f":1.5e3,"n":12.25,"d":"2024-02-29","t":"2024-01-31T08:00:00.25+01:00","x":"AQI=","l":[{"i":1,"s":null},{}],"m":{"1":[2.5],"2":[]},"other":[{"a":null}]}"#;

pub(crate) const JSON: Target = Target {
    name: "json",
    // Only lines without structs are decoded in runs.
    run: |input| run(Format::Json, if input.get(1) >= Some(&0x80) { flat_schema() } else { nested_schema() }, input),
    seeds: || {
        let nested = [format!("{OBJECT}\n{{\"I\":\"3\"}}\r\n"), format!("\u{feff}[\n {OBJECT},\n {{\n\"i\": 1\n}}\n]")];
        let line = |n| format!("{{\"i\":{n},\"s\":\"a{n}\",\"t\":\"2024-03-31T0{n}:00:00.5Z\",\"u\":[]}}\n");
        let like = [&[0, 0x86], String::from_iter((0..8).map(line)).as_bytes()].concat();
        [seeds(&[&nested[0], &nested[1]]), vec![like]].concat()
    },
};

pub(crate) const CSV: Target = Target {
    name: "csv",
    run: |input| run(Format::Csv, flat_schema(), input),
    seeds: || {
        seeds(&[
            "i,s,b,f,n,d,t,x\n1,\"a,\"\"\nb\",true,1.5,12.25,2024-02-29,2024-01-31 08:00:00,AQI=\n2,,,,,,,\n",
            "sep=;\r\ni;s;b;f;n;d;t;x\r\n\r\n3; é;no;NaN;1e2;;;\r\n",
        ])
    },
};

pub(crate) const TEXT: Target = Target {
    name: "text",
    run: |input| run(Format::Text, Arc::new(Schema::new(vec![Field::new("value", DataType::Utf8, true)])), input),
    seeds: || [seeds(&["one\n\ntwo é\r\nthree"]), vec![b"\0\0\xff\xfea\0\r\0\n\0\x3d\xd8\0\xde".to_vec()]].concat(),
};

pub(crate) const DEBEZIUM: Target = Target {
    name: "debezium",
    run: |input| run(Format::DebeziumJson, nested_schema(), input),
    seeds: || {
        seeds(&[
            &format!("{{\"before\":{OBJECT},\"after\":{OBJECT},\"op\":\"u\",\"ts_ms\":1}}\nnull\n"),
            r#"{"schema":{},"payload":{"op":"c","before":null,"after":{"i":1,"d":19000},"source":{"ts_ms":5}}}"#,
        ])
    },
};

fn seeds(files: &[&str]) -> Vec<Vec<u8>> {
    files.iter().map(|file| [&[0, 6], file.as_bytes()].concat()).collect()
}

pub(crate) fn flat_schema() -> SchemaRef {
    let types = [
        ("i", DataType::Int32),
        ("s", DataType::Utf8),
        ("b", DataType::Boolean),
        ("f", DataType::Float64),
        ("n", DataType::Decimal128(10, 2)),
        ("d", DataType::Date32),
        ("t", DataType::Timestamp(TimeUnit::Microsecond, Some(ZONE.into()))),
        ("x", DataType::Binary),
    ];
    Arc::new(Schema::new(types.map(|(name, ty)| Field::new(name, ty, true)).to_vec()))
}

pub(crate) fn nested_schema() -> SchemaRef {
    let mut fields = flat_schema().fields().to_vec();
    let list = DataType::new_list(DataType::Struct(fields[..2].into()), true);
    let key = Field::new("key", DataType::Int64, false);
    let value = Field::new("value", DataType::new_list(DataType::Float32, true), true);
    fields.push(Field::new("l", list, true).into());
    fields.push(Field::new_map("m", "entries", key, value, false, true).into());
    Arc::new(Schema::new(fields))
}

/// Keeps bad records, and reads the columns whose bits are clear in `skipped`.
pub(crate) fn scan(schema: &Schema, skipped: u8) -> Scan {
    let columns = (0..schema.fields().len()).filter(|column| skipped >> (column % 8) & 1 == 0).collect();
    Scan { columns, report: Report::new(OnError::Keep), ..Scan::default() }
}

/// All rows, once they have proved to be sound Arrow data.
pub(crate) fn checked(batches: &[RecordBatch]) -> Option<RecordBatch> {
    for column in batches.iter().flat_map(RecordBatch::columns) {
        column.to_data().validate_full().expect("a sound array");
    }
    Some(concat_batches(batches.first()?.schema_ref(), batches).expect("batches of one schema"))
}

/// The lines of a file, as messages.
pub(crate) struct Lines<'a>(pub(crate) Vec<&'a [u8]>);

impl Messages for Lines<'_> {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn payload(&self, index: usize) -> Payload<'_> {
        Payload::Bytes(self.0[index])
    }

    fn place(&self, index: usize) -> String {
        format!("message {index}")
    }

    fn metadata(&self, key: &str) -> Result<ArrayRef> {
        Err(Error::Invalid(format!("there is no {key}")))
    }
}

impl Lines<'_> {
    /// Whether they give a row.
    pub(crate) fn decode(&self, format: Format, schema: &Schema, mut options: Options) -> bool {
        let columns = schema.fields().iter().map(|field| Column { field: field.as_ref().clone(), metadata_key: None });
        let definition =
            SourceDefinition { name: "a".into(), columns: columns.collect(), is_table: false, time_zone: ZONE.into() };
        let Ok(format) = MessageFormat::new(Some(format), &definition, &mut options, &[]) else { return false };
        let batches = format.decoder(&scan(format.schema(), 0)).decode(self);
        checked(&batches.expect("bad messages are kept")).is_some()
    }
}

fn run(format: Format, schema: SchemaRef, input: &[u8]) -> bool {
    let [choice, chunk, file @ ..] = input else { return false };
    let options = Options::new(SPELLINGS[usize::from(choice & 7) % SPELLINGS.len()].iter().copied()).expect("options");
    let reader = ReadFormat::new(format, &mut options.clone(), schema.clone(), ZONE).expect("valid options");
    let [whole, cut] = [usize::MAX, usize::from(chunk & 0x7f) + 1].map(|chunk| {
        let scan = scan(&schema, choice >> 3);
        let mut decoder = reader.decoder("in", &scan);
        // So that a socket's short first line need not wait, fewer than four bytes may decide the encoding.
        let (head, rest) = file.split_at(file.len().min(chunk.max(4)));
        let mut batches = Vec::new();
        let mut read = || -> Result<()> {
            [head].into_iter().chain(rest.chunks(chunk)).try_for_each(|it| decoder.push(it))?;
            decoder.finish()?;
            while let Some(batch) = decoder.next_batch()? {
                batches.push(batch);
            }
            Ok(())
        };
        match read() {
            Ok(()) => (checked(&batches), Vec::from_iter(scan.report.take().kept.into_iter().map(|it| it.place))),
            // A bad record that may hide good ones is never skipped.
            Err(Error::BadRecord(record)) => (None, vec![record.place]),
            Err(other) => panic!("{other}"),
        }
    });
    assert_eq!(whole, cut);
    if let Ok(Some(preamble)) = reader.preamble("in", file, true) {
        let (mut splitter, records) = (preamble.splitter(), &file[preamble.bytes() as usize..]);
        splitter.push(records, 2);
        assert!(splitter.boundary().bytes <= records.len() as u64);
    }
    Lines(file.split(|byte| *byte == b'\n').collect()).decode(format, &schema, options);
    if format == Format::Json {
        let texts = StringArray::from_iter(String::from_utf8_lossy(file).lines().map(Some));
        let rules = Rules::new(Zone::parse(ZONE).expect("a zone"));
        let (values, _) = parse_column(&texts, &DataType::Struct(schema.fields().clone()), &rules).expect("no stop");
        assert_eq!(values.len(), texts.len());
    }
    whole.0.is_some() && whole.1.is_empty()
}
