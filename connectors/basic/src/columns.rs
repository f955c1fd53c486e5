//! The columns of a source that decides them itself.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use rillway_connector::{Error, Result, Scan, SourceDefinition};

/// The declared columns, or `own` if there are none. A declared one must be one of `own`, each given with its SQL type.
pub(crate) fn choose(connector: &str, definition: &SourceDefinition, own: &[(Field, &str)]) -> Result<SchemaRef> {
    let mut fields = Vec::new();
    for column in &definition.columns {
        let (name, declared) = (column.field.name(), column.field.data_type());
        let fits = |(field, _): &(Field, &str)| {
            let both_instants =
                [field.data_type(), declared].iter().all(|it| matches!(it, DataType::Timestamp(_, Some(_))));
            field.name().eq_ignore_ascii_case(name) && (both_instants || field.data_type() == declared)
        };
        if column.metadata_key.is_some() || !own.iter().any(fits) {
            let own = Vec::from_iter(own.iter().map(|(field, kind)| format!("{} {kind}", field.name()))).join(", ");
            return Err(Error::Invalid(format!(
                "a {connector} source cannot fill the column `{name}` as declared. Declare ({own}), or no columns"
            )));
        }
        fields.push(column.field.clone());
    }
    if fields.is_empty() {
        fields.extend(own.iter().map(|(field, _)| field.clone()));
    }
    Ok(Arc::new(Schema::new(fields)))
}

/// A batch of the scan's columns, each as `values` gives it for its name and in its declared type.
pub(crate) fn batch(
    schema: &Schema,
    scan: &Scan,
    rows: usize,
    values: impl Fn(&str) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let schema = Arc::new(schema.project(&scan.columns)?);
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let column = |field: &Arc<Field>| {
        cast_with_options(&values(field.name())?, field.data_type(), &strict).map_err(|cause| {
            Error::Failed(format!(
                "the column `{}` gets values of another type ({cause}). Declare theirs",
                field.name()
            ))
        })
    };
    let columns = schema.fields().iter().map(column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}
