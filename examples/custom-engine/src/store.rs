//! A state store on B-trees. Checkpoints are the engine's job, so a store only holds rows.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, ArrayRef, RecordBatch};
use rillway_state::codec::{Parts, RowCodec};
use rillway_state::{Backend, Found, Result, Store, TableSpec};

const BATCH_ROWS: usize = 8192;

/// A row's encoded key and id.
type Identity = (Vec<u8>, Vec<u8>);

#[derive(Debug)]
pub struct Trees;

impl Backend for Trees {
    fn create(&self, spec: &TableSpec) -> Result<Box<dyn Store>> {
        Ok(Box::new(Tree { codec: RowCodec::new(spec)?, rows: BTreeMap::new(), by_time: BTreeSet::new() }))
    }
}

struct Tree {
    codec: RowCodec,
    /// Each row's values, and when it expires.
    rows: BTreeMap<Identity, (Vec<u8>, Option<i64>)>,
    by_time: BTreeSet<(i64, Identity)>,
}

impl Tree {
    fn find(&self, columns: &[ArrayRef], is_exact: bool) -> Result<Found> {
        let (wanted, mut keys, mut rows) = (self.codec.encode(columns)?, Vec::new(), Vec::new());
        for index in 0..wanted.rows() {
            let from = (wanted.key(index).to_vec(), wanted.id(index).to_vec());
            let fits = |(key, id): &Identity| *key == from.0 && (!is_exact || *id == from.1);
            rows.extend(self.rows.range::<Identity, _>(&from..).map(|row| row.0).take_while(|found| fits(found)));
            keys.resize(rows.len(), index);
        }
        Ok(Found { rows: self.decode(rows)?, keys })
    }

    fn decode<'a>(&'a self, rows: impl IntoIterator<Item = &'a Identity>) -> Result<RecordBatch> {
        let parts = |row: &'a Identity| -> Parts<'a> { [&row.0, &row.1, &self.rows[row].0] };
        self.codec.decode(&Vec::from_iter(rows.into_iter().map(parts)))
    }

    fn remove(&mut self, row: Identity) {
        if let Some((_, Some(time))) = self.rows.remove(&row) {
            self.by_time.remove(&(time, row));
        }
    }

    fn take(&mut self, rows: Vec<Identity>) -> Result<Option<RecordBatch>> {
        let taken = self.decode(&rows)?;
        rows.into_iter().for_each(|row| self.remove(row));
        Ok(Some(taken).filter(|taken| taken.num_rows() > 0))
    }
}

impl Store for Tree {
    fn get(&self, keys: &[ArrayRef]) -> Result<Found> {
        self.find(keys, false)
    }

    fn get_exact(&self, identities: &[ArrayRef]) -> Result<Found> {
        self.find(identities, true)
    }

    fn put(&mut self, rows: &RecordBatch) -> Result<()> {
        let (encoded, times) = (self.codec.encode(rows.columns())?, self.codec.expiries(rows)?);
        for index in 0..encoded.rows() {
            let [key, id, values] = encoded.parts(index).map(<[u8]>::to_vec);
            let time = times.as_ref().filter(|times| times.is_valid(index)).map(|times| times.value(index));
            self.remove((key.clone(), id.clone()));
            self.by_time.extend(time.map(|time| (time, (key.clone(), id.clone()))));
            self.rows.insert((key, id), (values, time));
        }
        Ok(())
    }

    fn delete(&mut self, identities: &[ArrayRef]) -> Result<()> {
        let rows = self.codec.encode(identities)?;
        (0..rows.rows()).for_each(|index| self.remove((rows.key(index).to_vec(), rows.id(index).to_vec())));
        Ok(())
    }

    fn expire(&mut self, time: i64) -> Result<Option<RecordBatch>> {
        let due = self.by_time.iter().take_while(|(at, _)| *at <= time).take(BATCH_ROWS);
        self.take(due.map(|(_, row)| row.clone()).collect())
    }

    fn drain(&mut self) -> Result<Option<RecordBatch>> {
        self.take(self.rows.keys().take(BATCH_ROWS).cloned().collect())
    }

    fn next_expiry(&self) -> Option<i64> {
        self.by_time.first().map(|(time, _)| *time)
    }

    fn scan(&self) -> Box<dyn Iterator<Item = Result<RecordBatch>> + '_> {
        Box::new((!self.rows.is_empty()).then(|| self.decode(self.rows.keys())).into_iter())
    }

    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn bytes(&self) -> usize {
        // It is asked in every epoch, so it does not look at the rows.
        self.rows.len() * 200
    }
}
