//! Groups the rows of a batch by key, and finds other rows' keys among them. Nothing here is ever stored.

use std::hash::{BuildHasher, Hash};

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Int32Type};
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::Result;
use crate::chunk::take_columns;

/// No group.
pub(crate) const NO_GROUP: u32 = u32::MAX;

/// Keys in a form that hashes and compares fast. All but the last are for columns without nulls.
enum Encoded {
    Numbers(ScalarBuffer<i64>),
    Pairs([ScalarBuffer<i64>; 2]),
    Texts(StringArray),
    Rows(RowConverter, Rows),
}

pub(crate) struct KeyIndex {
    encoded: Encoded,
    table: Groups,
    /// The group of each row. Groups are numbered in the order that they first appear.
    pub(crate) groups: Vec<u32>,
}

#[derive(Default)]
struct Groups {
    hasher: DefaultHashBuilder,
    numbers: HashTable<u32>,
    first_rows: Vec<u32>,
}

impl Groups {
    fn intern<K: Hash + Eq>(&mut self, rows: usize, key: impl Fn(usize) -> K) -> Vec<u32> {
        let Self { hasher, numbers, first_rows } = self;
        *numbers = HashTable::with_capacity(rows);
        let intern = |row: usize| {
            let (wanted, key_of) = (key(row), |group: &u32| key(first_rows[*group as usize] as usize));
            match numbers.entry(
                hasher.hash_one(&wanted),
                |group| key_of(group) == wanted,
                |group| hasher.hash_one(key_of(group)),
            ) {
                Entry::Occupied(entry) => *entry.get(),
                Entry::Vacant(entry) => {
                    first_rows.push(row as u32);
                    *entry.insert(first_rows.len() as u32 - 1).get()
                }
            }
        };
        (0..rows).map(intern).collect()
    }

    fn find<K: Hash + Eq>(&self, wanted: impl Iterator<Item = K>, key: impl Fn(usize) -> K) -> Vec<u32> {
        let find = |wanted: K| {
            let is_it = |group: &u32| key(self.first_rows[*group as usize] as usize) == wanted;
            self.numbers.find(self.hasher.hash_one(&wanted), is_it).copied().unwrap_or(NO_GROUP)
        };
        wanted.map(find).collect()
    }
}

impl KeyIndex {
    /// Groups rows by `keys`, of which there is at least one. Null equals null.
    pub(crate) fn new(keys: &[ArrayRef]) -> Result<Self> {
        let is_number = |key: &ArrayRef| {
            // An interval of eight bytes is two numbers, and may be aligned as one of them.
            matches!(key.data_type().primitive_width(), Some(4 | 8))
                && !matches!(key.data_type(), DataType::Interval(_))
                && key.null_count() == 0
        };
        let encoded = match keys {
            [key] if is_number(key) => Encoded::Numbers(bits(key)),
            [first, second] if keys.iter().all(is_number) => Encoded::Pairs([first, second].map(bits)),
            [key] if *key.data_type() == DataType::Utf8 && key.null_count() == 0 => {
                Encoded::Texts(key.as_string().clone())
            }
            _ => {
                let converter =
                    RowConverter::new(keys.iter().map(|key| SortField::new(key.data_type().clone())).collect())?;
                let rows = converter.convert_columns(keys)?;
                Encoded::Rows(converter, rows)
            }
        };
        let (mut table, count) = (Groups::default(), keys[0].len());
        let groups = match &encoded {
            Encoded::Numbers(numbers) => table.intern(count, |row| numbers[row]),
            Encoded::Pairs([first, second]) => table.intern(count, |row| (first[row], second[row])),
            Encoded::Texts(texts) => table.intern(count, |row| texts.value(row).as_bytes()),
            Encoded::Rows(_, rows) => table.intern(count, |row| rows.row(row).data()),
        };
        Ok(Self { encoded, table, groups })
    }

    /// How many groups there are.
    pub(crate) fn len(&self) -> usize {
        self.table.first_rows.len()
    }

    /// The first row of each group.
    pub(crate) fn first_rows(&self) -> &[u32] {
        &self.table.first_rows
    }

    /// The values of `columns` in the first row of each group.
    pub(crate) fn firsts(&self, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        take_columns(columns, self.first_rows())
    }

    /// The group of each of `keys`, or [`NO_GROUP`]. A single key may be a dictionary, whose values are then sought once.
    pub(crate) fn find(&self, keys: &[ArrayRef], nulls_match: bool) -> Result<Vec<u32>> {
        if let ([_], Some(dictionary), false) = (keys, keys[0].as_dictionary_opt::<Int32Type>(), nulls_match) {
            let of_value = self.find(std::slice::from_ref(dictionary.values()), false)?;
            return Ok(dictionary
                .keys()
                .iter()
                .map(|value| value.map_or(NO_GROUP, |value| of_value[value as usize]))
                .collect());
        }
        let mut groups = match &self.encoded {
            Encoded::Numbers(ours) => self.table.find(bits(&keys[0]).iter().copied(), |row| ours[row]),
            Encoded::Pairs([first, second]) => {
                let theirs = [&keys[0], &keys[1]].map(bits);
                let wanted = theirs[0].iter().copied().zip(theirs[1].iter().copied());
                self.table.find(wanted, |row| (first[row], second[row]))
            }
            Encoded::Texts(ours) => {
                let theirs = keys[0].as_string::<i32>();
                self.table
                    .find((0..theirs.len()).map(|row| theirs.value(row).as_bytes()), |row| ours.value(row).as_bytes())
            }
            Encoded::Rows(converter, ours) => self
                .table
                .find(converter.convert_columns(keys)?.iter().map(|row| row.data()), |row| ours.row(row).data()),
        };
        if let Some(nulls) = any_null(keys).filter(|_| !nulls_match || !matches!(self.encoded, Encoded::Rows(..))) {
            groups.iter_mut().zip(&nulls).filter(|(_, is_valid)| !is_valid).for_each(|(group, _)| *group = NO_GROUP);
        }
        Ok(groups)
    }
}

/// The bits of each value of a column that has four or eight bytes for each.
fn bits(key: &ArrayRef) -> ScalarBuffer<i64> {
    let data = key.to_data();
    let buffer = data.buffers()[0].clone();
    if key.data_type().primitive_width() == Some(4) {
        return ScalarBuffer::<i32>::new(buffer, data.offset(), data.len()).iter().map(|&bits| bits.into()).collect();
    }
    ScalarBuffer::new(buffer, data.offset(), data.len())
}

/// Marks as null the rows in which any of `keys` is.
pub(crate) fn any_null(keys: &[ArrayRef]) -> Option<NullBuffer> {
    let all = keys
        .iter()
        .fold(None, |all: Option<NullBuffer>, key| NullBuffer::union(all.as_ref(), key.logical_nulls().as_ref()));
    all.filter(|nulls| nulls.null_count() > 0)
}

/// The rows of each group, side by side.
pub(crate) struct Buckets {
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl Buckets {
    /// Sorts the rows that are `wanted` into `count` groups, keeping their order.
    pub(crate) fn new(groups: &[u32], count: usize, wanted: impl Fn(usize) -> bool) -> Self {
        let members = || groups.iter().enumerate().filter(|(row, _)| wanted(*row));
        let mut starts = vec![0u32; count + 2];
        members().for_each(|(_, &group)| starts[group as usize + 2] += 1);
        for group in 2..starts.len() {
            starts[group] += starts[group - 1];
        }
        let mut rows = vec![0; starts[count + 1] as usize];
        for (row, &group) in members() {
            let next = &mut starts[group as usize + 1];
            rows[*next as usize] = row as u32;
            *next += 1;
        }
        starts.pop();
        Self { starts, rows }
    }

    /// The rows of `group`, which may be [`NO_GROUP`].
    pub(crate) fn of(&self, group: u32) -> &[u32] {
        if group == NO_GROUP {
            return &[];
        }
        &self.rows[self.starts[group as usize] as usize..self.starts[group as usize + 1] as usize]
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u32]> {
        (0..self.starts.len() as u32 - 1).map(|group| self.of(group))
    }

    /// Sorts the rows within each group. Ties keep their order.
    pub(crate) fn sorted_by<K: Ord>(mut self, key: impl Fn(usize) -> K) -> Self {
        for bounds in self.starts.windows(2).filter(|bounds| bounds[1] - bounds[0] > 1) {
            self.rows[bounds[0] as usize..bounds[1] as usize].sort_by_key(|&row| key(row as usize));
        }
        self
    }
}
