//! JSON files under Spark's `PERMISSIVE`, in which what does not fit is null. Lines are read as text and go through
//! `from_json`, which has those rules. That is slower and hides faults, so a program must ask for it.

use arrow::datatypes::{DataType, Field};
use rillway::connector::Column;
use rillway_functions::type_name;

use super::Options;
use crate::tables::quoted;

const LINE: &str = "_line";

pub(super) struct Lenient {
    /// The column that gets a bad line.
    corrupt: String,
}

fn text(value: &str) -> String {
    format!("'{}'", value.replace('\\', "\\\\").replace('\'', "\\'"))
}

impl Lenient {
    /// A program asks for it by naming the mode, or by declaring the column for bad lines.
    pub(super) fn if_asked(options: &mut Options, columns: &[Column]) -> Option<Self> {
        let corrupt = options.take("columnNameOfCorruptRecord").unwrap_or_else(|| "_corrupt_record".to_owned());
        let is = |key, wanted| options.get(key).map(|value| value.eq_ignore_ascii_case(wanted));
        let is_asked = is("mode", "permissive").unwrap_or_else(|| columns.iter().any(|it| *it.field.name() == corrupt));
        (is_asked && is("multiline", "true") != Some(true)).then_some(Self { corrupt })
    }

    /// Makes the source one of lines, and gives the query that turns those into `columns`, of which the last `keys`
    /// come from folders.
    pub(super) fn apply(&self, options: &mut Options, columns: &mut Vec<Column>, keys: usize) -> String {
        let line = Column { field: Field::new(LINE, DataType::Utf8, true), metadata_key: None };
        let own = Vec::from_iter(columns.splice(..columns.len() - keys, [line]).map(|column| column.field));
        let schema =
            Vec::from_iter(own.iter().map(|it| format!("{} {}", quoted(it.name()), type_name(it.data_type()))));
        let mut rules = vec![text("columnNameOfCorruptRecord"), text(&self.corrupt)];
        for (theirs, ours) in [("timestampFormat", "timestamp_format"), ("dateFormat", "date_format")] {
            rules.extend(options.withdraw(ours).into_iter().flat_map(|pattern| [text(theirs), text(&pattern)]));
        }
        options.withdraw("timestamp_unit");
        options.set("format", "text");
        let keys: String = columns[1..].iter().map(|column| format!(", {}", quoted(column.field.name()))).collect();
        let fields = Vec::from_iter(own.iter().map(|field| format!("_record.{0} AS {0}", quoted(field.name()))));
        let (fields, schema, rules) = (fields.join(", "), text(&schema.join(", ")), rules.join(", "));
        format!(
            "SELECT {fields}{keys} FROM \
             (SELECT from_json({LINE}, {schema}, map({rules})) AS _record{keys} FROM this WHERE trim({LINE}) <> '')"
        )
    }
}
