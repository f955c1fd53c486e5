//! Whole values from and to JSON text.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::DataType::{self, Boolean, Float64, Int64, List, Null, Struct, Utf8};
use arrow::datatypes::Field;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, plan_err};
use rillway_formats::json::{Rules, format_column, parse_column};
use serde_json::Value;

use super::options::{OnMalformed, Options, with_options};
use crate::cast::{OnFailure, cast};
use crate::function::{Call, Library, Str, Typed, define};
use crate::session::Session;
use crate::types::{array_of, parse_ddl_type, type_name, with_zone};

pub(super) fn register(library: &mut Library) {
    let external = |error| DataFusionError::External(Box::new(error));
    library
        .add("from_json", by_schema, move |args| {
            let (rules, on_malformed) = reading(Options::given(args, 2)?, args.session)?;
            let (parsed, malformed) =
                parse_column(args.values[0].as_string(), args.result, &rules).map_err(external)?;
            on_malformed.apply(cast(&parsed, args.result, OnFailure::Error, args.session)?, &malformed, args)
        })
        .check(|call| {
            let schema = call.text(1).unwrap_or_default();
            if !parse_ddl_type(schema)?.is_nested() {
                return plan_err!(
                    "from_json reads a struct, array or map, not {schema}. Write it like 'a INT, b STRING'"
                );
            }
            reading(Options::planned(call, 2)?, call.session).map(drop)
        });
    let nested = |call: &Call<'_>| {
        call.types.first().filter(|ty| ty.is_nested()).map(|ty| (with_options(call, vec![ty.clone()]), Utf8))
    };
    library
        .add("to_json", nested, move |args| {
            let rules = writing(Options::given(args, 1)?, args.session)?;
            Ok(Arc::new(format_column(&args.values[0], &rules).map_err(external)?))
        })
        .check(|call| writing(Options::planned(call, 1)?, call.session).map(drop));
    define!(library, "schema_of_json", |json: Str| -> Str {
        let value =
            serde_json::from_str(json).map_err(|error| exec_datafusion_err!("'{json}' is not JSON: {error}"))?;
        type_name(&settled(type_of(&value)))
    });
}

/// Types a call on a text and a schema. Its check reports what is wrong with a schema, so this lets a wrong one through.
pub(super) fn by_schema(call: &Call<'_>) -> Option<Typed> {
    let ty = parse_ddl_type(call.text(1)?).unwrap_or(Null);
    Some((with_options(call, vec![Utf8, Utf8]), with_zone(ty, &call.session.zone.to_string())))
}

fn reading(mut options: Options, session: &Session) -> Result<(Rules, OnMalformed)> {
    let settings = (options.times(session)?, options.on_malformed()?);
    options.finish("from_json").map(|()| settings)
}

fn writing(mut options: Options, session: &Session) -> Result<Rules> {
    let mut rules = options.times(session)?;
    rules.writes_nulls = options.flag("ignoreNullFields")? == Some(false);
    options.finish("to_json").map(|()| rules)
}

fn type_of(value: &Value) -> DataType {
    match value {
        Value::Null => Null,
        Value::Bool(_) => Boolean,
        Value::Number(number) if number.is_i64() => Int64,
        Value::Number(_) => Float64,
        Value::String(_) => Utf8,
        Value::Array(items) => array_of(items.iter().map(type_of).fold(Null, merged)),
        Value::Object(members) => sorted_struct(members.iter().map(|(key, value)| (key.clone(), type_of(value)))),
    }
}

fn sorted_struct(members: impl Iterator<Item = (String, DataType)>) -> DataType {
    let mut types = BTreeMap::new();
    for (name, ty) in members {
        let known = types.remove(&name).unwrap_or(Null);
        types.insert(name, merged(known, ty));
    }
    Struct(types.into_iter().map(|(name, ty)| Field::new(name, ty, true)).collect())
}

fn merged(first: DataType, second: DataType) -> DataType {
    match (first, second) {
        (Null, other) | (other, Null) => other,
        (Int64, Float64) | (Float64, Int64) => Float64,
        (List(a), List(b)) => array_of(merged(a.data_type().clone(), b.data_type().clone())),
        (Struct(a), Struct(b)) => {
            sorted_struct(a.iter().chain(&b).map(|field| (field.name().clone(), field.data_type().clone())))
        }
        (a, b) if a == b => a,
        _ => Utf8,
    }
}

/// What was only ever null is a string.
fn settled(ty: DataType) -> DataType {
    match ty {
        Null => Utf8,
        List(item) => array_of(settled(item.data_type().clone())),
        Struct(fields) => sorted_struct(fields.iter().map(|it| (it.name().clone(), settled(it.data_type().clone())))),
        other => other,
    }
}
