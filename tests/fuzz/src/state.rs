//! A state file. The input is the file, and its manifest has the right length and checksum, so that it is read.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::Int32Type;
use rillway_state::{Change, Manifest, MemoryBackend, Table, TableSpec, write_changes};
use rillway_storage::Folder;
use serde_json::json;

use crate::{Target, block_on};

pub(crate) const STATE: Target = Target { name: "state", run, seeds };

fn rows() -> (TableSpec, RecordBatch) {
    let columns: [(&str, ArrayRef); 3] = [
        ("key", Arc::new(StringArray::from(vec![Some("a"), None]))),
        ("time", Arc::new(Int64Array::from(vec![Some(1), None]))),
        ("items", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None]), None]))),
    ];
    let rows = RecordBatch::try_from_iter(columns).expect("columns of one length");
    (TableSpec::new("table", rows.schema(), 1).expiring_by(Some(1)), rows)
}

fn seeds() -> Vec<Vec<u8>> {
    block_on(async {
        let ((spec, rows), folder) = (rows(), Folder::memory());
        let deleted = rows.slice(0, 1).project(&[0]).expect("a key");
        let files = write_changes(folder.clone(), spec, "1-a", vec![Change::Put(rows), Change::Delete(deleted)]).await;
        vec![folder.get(&files.expect("memory")[0].name).await.expect("memory").to_vec()]
    })
}

fn run(input: &[u8]) -> bool {
    let file = json!({"name": "file", "rows": 3, "bytes": input.len(), "crc32": crc32fast::hash(input), "level": 0});
    let manifest: Manifest = serde_json::from_value(json!([file])).expect("a manifest");
    let (spec, folder) = (rows().0, Folder::memory());
    let mut table = Table::new(&spec, &MemoryBackend::default()).expect("a table");
    block_on(async {
        folder.put("file", input.to_vec().into()).await.expect("memory");
        let has_schema = manifest.schema(&folder).await.is_ok() & manifest.check_version(&folder).await.is_ok();
        let is_read = manifest.replay(&folder, &spec, |change| table.restore(&change)).await.is_ok();
        table.store().scan().for_each(|rows| drop(rows.expect("what was stored can be read")));
        has_schema && is_read
    })
}
