//! Avro. An input is a container file, or else a line with a schema and then one datum.

use std::sync::Arc;

use rillway_connector::Options;
use rillway_formats::{AvroFile, AvroSchema, Format, ReadFormat, WriteFormat};

use crate::Target;
use crate::records::{Lines, checked, nested_schema, scan};

pub(crate) const AVRO: Target = Target { name: "avro", run, seeds };

/// Lower than the default, so that an input that claims a large record stays quick.
const LIMIT: (&str, &str) = ("max_record_bytes", "1 MB");

fn seeds() -> Vec<Vec<u8>> {
    let schema = Arc::new(nested_schema().project(&Vec::from_iter(0..9)).expect("nine columns"));
    let json = ReadFormat::new(Format::Json, &mut Options::default(), schema.clone(), "UTC").expect("a format");
    let mut decoder = json.decoder("seed", &scan(&schema, 0));
    let rows = br#"{"i":1,"s":"a","b":true,"f":2,"n":3.5,"d":"2024-01-01","t":"2024-01-01 01:00:00","l":[{"i":1}]}"#;
    decoder.push(rows).and_then(|()| decoder.finish()).expect("a valid row");
    let rows = decoder.next_batch().expect("a valid row").expect("one batch");
    let file = |codec| {
        let (mut options, mut bytes) = (Options::new([("compression", codec)]).expect("options"), Vec::new());
        let format = WriteFormat::new(Format::Avro, &mut options, schema.clone(), "UTC").expect("a format");
        let mut encoder = format.encoder().expect("an encoder");
        encoder.write(&rows, &mut bytes).and_then(|()| encoder.finish(&mut bytes)).expect("rows that Avro holds");
        bytes
    };
    let schema = r#"{"type":"record","name":"a.R","fields":[{"name":"i","type":["null","int","string"]},
        {"name":"e","type":{"type":"enum","name":"E","symbols":["x","y"]}},
        {"name":"n","type":{"type":"fixed","name":"F","size":2,"logicalType":"decimal","precision":4,"scale":1}},
        {"name":"t","type":{"type":"long","logicalType":"timestamp-millis"}},
        {"name":"m","type":{"type":"map","values":{"type":"array","items":"E"}}}]}"#;
    let datum = [schema.replace('\n', "").as_bytes(), b"\n\x02\x04\x02\x01\x02\x08\x02\x02k\x02\0\0\0"].concat();
    ["none", "deflate", "snappy", "zstd"].into_iter().map(file).chain([datum]).collect()
}

fn run(input: &[u8]) -> bool {
    if let Ok(Some(file)) = AvroFile::open("in", input, true) {
        let own = file.schema().columns("UTC").ok().map(Arc::new);
        let read = |schema| read_file(&file, schema, &input[file.header_bytes() as usize..]);
        return own.into_iter().chain([nested_schema()]).filter_map(read).count() > 0;
    }
    let mut parts = input.splitn(2, |byte| *byte == b'\n');
    let (json, datum) = (String::from_utf8_lossy(parts.next().unwrap_or_default()), parts.next().unwrap_or_default());
    let Ok(schema) = AvroSchema::parse(&json) else { return false };
    let options = Options::new([("avro_schema", &*json), LIMIT]).expect("options");
    let read = |columns: &Arc<_>| Lines(vec![datum]).decode(Format::Avro, columns, options.clone());
    schema.columns("UTC").ok().map(Arc::new).into_iter().chain([nested_schema()]).filter(read).count() > 0
}

/// Something, if the blocks give a row.
fn read_file(file: &AvroFile, schema: arrow::datatypes::SchemaRef, blocks: &[u8]) -> Option<()> {
    let format = ReadFormat::new(Format::Avro, &mut Options::new([LIMIT]).ok()?, schema.clone(), "UTC").ok()?;
    let mut decoder = format.avro_decoder("in", &scan(&schema, 0), file).ok()?;
    let (mut cutter, mut batches) = (file.blocks(&format, file.header_bytes()), Vec::new());
    cutter.push(blocks);
    while let Some(block) = cutter.next_block(true) {
        decoder.push(&block, 0..block.records).expect("bad blocks are kept");
        batches.extend(std::iter::from_fn(|| decoder.next_batch().expect("bad records are kept")));
    }
    decoder.flush().expect("sound rows");
    batches.extend(std::iter::from_fn(|| decoder.next_batch().expect("bad records are kept")));
    checked(&batches).map(drop)
}
