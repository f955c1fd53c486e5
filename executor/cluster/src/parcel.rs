//! What goes through Ballista's shuffle: rows of any shape, each lot wrapped as one row.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch, StringArray, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use datafusion::common::hash_utils::create_hashes;
use datafusion::physical_plan::repartition::REPARTITION_RANDOM_STATE;
use rillway_driver::Result;
use serde::{Deserialize, Serialize};

use crate::protocol::{Note, Report, garbled};

/// The column that Ballista hashes.
pub(crate) const ROUTE: &str = "route";

pub(crate) static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let columns = [(ROUTE, DataType::UInt32), ("to", DataType::UInt32), ("label", DataType::Utf8)];
    let fields = columns.into_iter().chain([("body", DataType::LargeBinary)]);
    Arc::new(Schema::new(Vec::from_iter(fields.map(|(name, kind)| Field::new(name, kind, false)))))
});

#[derive(Clone)]
pub(crate) struct Parcel {
    /// The task of the next round that gets it.
    pub(crate) to: usize,
    pub(crate) label: Label,
    pub(crate) body: Bytes,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Label {
    /// A chunk for a stage. `rank` puts a stage's chunks in the order of the sources.
    Rows {
        stage: usize,
        input: usize,
        retracts: bool,
        rank: [usize; 3],
    },
    Note(Note),
    Report(Box<Report>),
    /// The `number`th batch that an outlet has for a sink of the driver's.
    Output {
        sink: String,
        outlet: usize,
        number: usize,
    },
}

impl Parcel {
    pub(crate) fn bare(to: usize, label: Label) -> Self {
        Self { to, label, body: Bytes::new() }
    }

    pub(crate) fn of_rows(to: usize, label: Label, rows: &RecordBatch) -> Result<Self> {
        Ok(Self { to, label, body: encode(rows)? })
    }
}

pub(crate) fn encode(rows: &RecordBatch) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref()).map_err(garbled)?;
    writer.write(rows).and_then(|()| writer.into_inner()).map(Bytes::from).map_err(garbled)
}

pub(crate) fn decode(bytes: &[u8]) -> Result<RecordBatch> {
    let first = StreamReader::try_new(bytes, None).map_err(garbled)?.next();
    first.ok_or_else(|| garbled("it has no rows"))?.map_err(garbled)
}

/// For each of `tasks` tasks, a value that Ballista's hash sends there.
fn routes(tasks: usize) -> Result<Vec<u32>> {
    let (mut routes, mut first) = (vec![None; tasks], 0);
    while routes.contains(&None) {
        let candidates = first..first + 4 * tasks as u32;
        let (column, mut hashes) = (UInt32Array::from_iter_values(candidates.clone()), vec![0; candidates.len()]);
        create_hashes(&[Arc::new(column) as ArrayRef], REPARTITION_RANDOM_STATE.random_state(), &mut hashes)
            .map_err(garbled)?;
        first = candidates.end;
        candidates.zip(hashes).for_each(|(value, hash)| routes[(hash % tasks as u64) as usize] = Some(value));
    }
    Ok(routes.into_iter().flatten().collect())
}

/// `parcels` as a batch of [`SCHEMA`], for a round whose tasks are in the bundles `bundles`.
pub(crate) fn pack(parcels: &[Parcel], bundles: &[usize]) -> Result<RecordBatch> {
    let (routes, tasks) = (routes(bundles.iter().max().map_or(0, |last| last + 1))?, bundles.len());
    let labels = parcels.iter().map(|parcel| serde_json::to_string(&parcel.label));
    let columns: Vec<ArrayRef> = vec![
        Arc::new(UInt32Array::from_iter_values(parcels.iter().map(|parcel| routes[bundles[parcel.to % tasks]]))),
        Arc::new(UInt32Array::from_iter_values(parcels.iter().map(|parcel| (parcel.to % tasks) as u32))),
        Arc::new(StringArray::from(labels.collect::<Result<Vec<_>, _>>().map_err(garbled)?)),
        Arc::new(LargeBinaryArray::from_iter_values(parcels.iter().map(|parcel| &parcel.body))),
    ];
    RecordBatch::try_new(SCHEMA.clone(), columns).map_err(garbled)
}

/// One parcel's body, left where the shuffle put it.
struct Body(LargeBinaryArray);

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        self.0.value(0)
    }
}

pub(crate) fn unpack(batches: &[RecordBatch]) -> Result<Vec<Parcel>> {
    let mut parcels = Vec::new();
    for batch in batches {
        if batch.schema_ref().fields() != SCHEMA.fields() {
            return Err(garbled("it has other columns"));
        }
        let (to, labels) = (batch.column(1).as_primitive::<UInt32Type>(), batch.column(2).as_string::<i32>());
        let bodies = batch.column(3).as_binary::<i64>();
        for row in 0..batch.num_rows() {
            parcels.push(Parcel {
                to: to.value(row) as usize,
                label: serde_json::from_str(labels.value(row)).map_err(garbled)?,
                body: Bytes::from_owner(Body(bodies.slice(row, 1))),
            });
        }
    }
    Ok(parcels)
}
