//! Arrays as JSON text.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use rillway_connector::Result;

use super::search::special;
use crate::write::{Cells, Style, Written};

/// Writes any row of one array.
pub(crate) struct JsonWriter<'a> {
    nulls: Option<NullBuffer>,
    shape: Shape<'a>,
}

enum Shape<'a> {
    Scalar(Cells<'a>),
    List(OffsetBuffer<i32>, Box<JsonWriter<'a>>),
    Map(OffsetBuffer<i32>, Box<JsonWriter<'a>>, Box<JsonWriter<'a>>),
    /// Each field with its `"name":`, and whether those that are null are written.
    Struct(Vec<(Vec<u8>, JsonWriter<'a>)>, bool),
}

impl<'a> JsonWriter<'a> {
    pub(crate) fn new(array: &ArrayRef, style: &'a Style) -> Result<Self> {
        let child = |array| Self::new(array, style).map(Box::new);
        let shape = match array.data_type() {
            DataType::Dictionary(_, values) => return Self::new(&cast(array, values)?, style),
            DataType::RunEndEncoded(_, values) => return Self::new(&cast(array, values.data_type())?, style),
            DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::ListView(item)
            | DataType::LargeListView(item) => return Self::new(&cast(array, &DataType::List(item.clone()))?, style),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Shape::List(list.offsets().clone(), child(list.values())?)
            }
            DataType::Map(..) => {
                let map = array.as_map();
                Shape::Map(map.offsets().clone(), child(map.keys())?, child(map.values())?)
            }
            DataType::Struct(fields) => {
                let columns = fields.iter().zip(array.as_struct().columns());
                let members = columns.map(|(field, column)| member(field.name(), column, style));
                Shape::Struct(members.collect::<Result<_>>()?, style.writes_nulls)
            }
            _ => Shape::Scalar(Cells::new(array, style)?),
        };
        Ok(Self { nulls: array.logical_nulls(), shape })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub(crate) fn write(&self, row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        match &self.shape {
            _ if self.is_null(row) => out.extend_from_slice(b"null"),
            Shape::Scalar(Cells::Text(strings)) => write_string(strings.value(row).as_bytes(), out),
            Shape::Scalar(cells) => {
                if cells.write(row, out) == Written::Text {
                    quote_tail(start, out);
                }
            }
            Shape::List(offsets, items) => {
                for item in offsets[row]..offsets[row + 1] {
                    out.push(b',');
                    items.write(item as usize, out);
                }
                enclose(start, *b"[]", out);
            }
            Shape::Map(offsets, keys, items) => {
                for entry in offsets[row]..offsets[row + 1] {
                    out.push(b',');
                    let key = out.len();
                    keys.write(entry as usize, out);
                    if out[key] != b'"' {
                        quote_tail(key, out);
                    }
                    out.push(b':');
                    items.write(entry as usize, out);
                }
                enclose(start, *b"{}", out);
            }
            Shape::Struct(members, writes_nulls) => {
                for (key, member) in members.iter().filter(|(_, member)| *writes_nulls || !member.is_null(row)) {
                    out.push(b',');
                    out.extend_from_slice(key);
                    member.write(row, out);
                }
                enclose(start, *b"{}", out);
            }
        }
    }
}

/// What writes any one row of a changelog as a Debezium change event. Nulls are written, as a reader takes a row that
/// lacks a column for one that is not whole.
pub(crate) fn change_events<'a>(
    schema: &Schema,
    batch: &RecordBatch,
    style: &'a Style,
) -> Result<impl Fn(usize, &mut Vec<u8>) + use<'a>> {
    let (values, signs) = batch.columns().split_at(batch.num_columns() - 1);
    let signs = cast(&signs[0], &DataType::Utf8)?.as_string::<i32>().clone();
    let members = schema.fields().iter().zip(values).map(|(field, array)| member(field.name(), array, style));
    let members = members.collect::<Result<Vec<_>>>()?;
    Ok(move |row: usize, out: &mut Vec<u8>| {
        let (opening, ending) = match signs.value(row) {
            "-" => (r#"{"before":"#, r#","after":null,"op":"d"}"#),
            _ => (r#"{"before":null,"after":"#, r#","op":"c"}"#),
        };
        out.extend_from_slice(opening.as_bytes());
        let start = out.len();
        for (key, member) in &members {
            out.push(b',');
            out.extend_from_slice(key);
            member.write(row, out);
        }
        enclose(start, *b"{}", out);
        out.extend_from_slice(ending.as_bytes());
    })
}

/// A field's `"name":` and its writer.
fn member<'a>(name: &str, array: &ArrayRef, style: &'a Style) -> Result<(Vec<u8>, JsonWriter<'a>)> {
    let mut key = Vec::new();
    write_string(name.as_bytes(), &mut key);
    key.push(b':');
    Ok((key, JsonWriter::new(array, style)?))
}

/// Puts brackets around the members from `start` on, each of which has a comma before it.
fn enclose(start: usize, [open, close]: [u8; 2], out: &mut Vec<u8>) {
    match out.get_mut(start) {
        Some(comma) => *comma = open,
        None => out.push(open),
    }
    out.push(close);
}

/// Makes a string of the text from `start` on.
fn quote_tail(start: usize, out: &mut Vec<u8>) {
    if special(out, start) == out.len() {
        out.insert(start, b'"');
        out.push(b'"');
    } else {
        write_string(&out.split_off(start), out);
    }
}

pub(super) fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    let mut start = 0;
    loop {
        let stop = special(text, start);
        out.extend_from_slice(&text[start..stop]);
        match text.get(stop) {
            None => return out.push(b'"'),
            Some(&byte @ (b'"' | b'\\')) => out.extend([b'\\', byte]),
            Some(&byte @ (8..=10 | 12 | 13)) => out.extend([b'\\', b"btn_fr"[usize::from(byte - 8)]]),
            Some(byte) => out.extend_from_slice(format!("\\u{byte:04X}").as_bytes()),
        }
        start = stop + 1;
    }
}
