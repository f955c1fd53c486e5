//! The options of a file source and a file sink, and so of every format. An input has one `key=value` a line.

use rillway_connector::{Column, Connector, Options, OutputMode, Result, SinkDefinition, SourceDefinition};
use rillway_file::FileConnector;
use rillway_storage::Folder;

use crate::records::flat_schema;
use crate::{Target, block_on, texts};

pub(crate) const OPTIONS: Target = Target { name: "options", run, seeds };

fn seeds() -> Vec<Vec<u8>> {
    texts(&[
        "path=in/**/[a-c]?{x,y}*.csv\nformat=csv\nheader=true\ndelimiter=;\nquote='\nnull_value=${A}$${\nencoding=utf-8",
        "path=in\nformat=json\ntimestamp_format=dd/MM/yyyy HH:mm\ndecimal_separator=,\nmax_record_bytes=4 kb\nrest_column=s",
        "path=in\nformat=avro\nsettle_time=2 seconds\nmax_files_per_epoch=3\nafter_read=archive\narchive_path=done",
        "path=out\nformat=parquet\ncompression=zstd\npartition_by=s, `d`\nroll_interval=1 minute\nroll_size=64 MB",
    ])
}

fn run(input: &[u8]) -> bool {
    let input = String::from_utf8_lossy(input);
    let options = Options::new(input.lines().filter_map(|line| line.split_once('=')));
    let Ok(options) = options.and_then(|it| it.expand(|name| (name == "A").then(|| "${A}".to_owned()))) else {
        return false;
    };
    let (name, schema, time_zone) = ("a".to_owned(), flat_schema(), "UTC".to_owned());
    let columns = schema.fields().iter().map(|field| Column { field: field.as_ref().clone(), metadata_key: None });
    let source = SourceDefinition {
        name: name.clone(),
        columns: columns.collect(),
        is_table: false,
        time_zone: time_zone.clone(),
    };
    let sink = SinkDefinition { name, schema, mode: OutputMode::Append, key: None, time_zone };
    let connector = FileConnector::within(Folder::memory());
    let (mut reading, mut writing) = (options.clone(), options);
    let made: [Result<()>; 2] = block_on(async {
        [
            connector.source(&source, &mut reading).await.and_then(|_| reading.finish()),
            connector.sink(&sink, &mut writing).await.and_then(|_| writing.finish()),
        ]
    });
    made.iter().any(Result::is_ok)
}
