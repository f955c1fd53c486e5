//! Functions that make rows. Each becomes a column of lists, which is then unnested.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{Column, NullHandling, ScalarValue, UnnestOptions, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Unnest, Volatility,
    cast, lit,
};
use datafusion::sql::sqlparser::ast::{self, Ident};
use rillway_functions::type_name;

use super::scope::Scope;
use super::{Attribute, Binder, Rows};
use crate::error::{Result, refuse};
use crate::plans::{column, contains, extend};

pub(super) const NAMES: [&str; 8] =
    ["explode", "explode_outer", "posexplode", "posexplode_outer", "inline", "inline_outer", "stack", "json_tuple"];

pub(super) struct Generator {
    /// Gives each row's list.
    pub(super) list: Expr,
    /// The column that holds the list, and then each of its items.
    pub(super) column: String,
    /// Whether a row with no items is kept, with nulls.
    outer: bool,
}

impl Generator {
    pub(super) fn apply(self, input: LogicalPlan) -> Result<LogicalPlan> {
        let nulls = if self.outer { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        let input = Arc::new(extend(input, [self.list.alias(&self.column)])?);
        let columns = vec![Column::new_unqualified(self.column)];
        Ok(LogicalPlan::Unnest(Unnest::try_new(input, columns, UnnestOptions::new().with_null_handling(nulls))?))
    }
}

impl Binder<'_> {
    /// Adds the rows and columns of a generator in `FROM` to `rows`.
    pub(super) fn lateral(
        &self,
        mut rows: Rows,
        (name, args): (&str, &[&ast::Expr]),
        outer: bool,
        qualifier: Option<&str>,
        aliases: &[Ident],
    ) -> Result<Rows> {
        let (mut generator, outputs) = Scope::new(self, &rows).generator(name, args, aliases)?;
        if contains(&generator.list, |part| matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_))) {
            refuse!("{name}() in FROM cannot hold an aggregate. Compute it in a subquery");
        }
        generator.outer |= outer;
        rows.attributes.extend(outputs.into_iter().map(|output| Attribute::new(qualifier, output.name, output.expr)));
        Ok(Rows { plan: generator.apply(rows.plan)?, attributes: rows.attributes })
    }
}

impl Scope<'_> {
    /// The generator, and its outputs as expressions over the column that it will add.
    pub(super) fn generator(
        &mut self,
        name: &str,
        args: &[&ast::Expr],
        aliases: &[Ident],
    ) -> Result<(Generator, Vec<Attribute>)> {
        let args = self.exprs(args.iter().copied())?;
        let types = args.iter().map(|arg| self.type_of(arg)).collect::<Result<Vec<_>>>()?;
        let is_struct = |item: &Field| matches!(item.data_type(), DataType::Struct(_));
        let entries = |numbered| ScalarUDF::from(Entries::new(numbered)).call(args.clone());
        let base = name.trim_end_matches("_outer");
        let list = match (base, &types[..]) {
            ("explode", [DataType::List(_)]) => args[0].clone(),
            ("inline", [DataType::List(item)]) if is_struct(item) => args[0].clone(),
            ("explode", [DataType::Map(..)]) => entries(false),
            ("posexplode", [DataType::List(_) | DataType::Map(..)]) => entries(true),
            ("stack", [_, _, ..]) => self.stack(&args, &types)?,
            ("json_tuple", [_, _, ..]) => self.json_tuple(&args)?,
            ("explode" | "posexplode", [other]) => {
                refuse!("{name}() takes an array or a map, not {}", type_name(other))
            }
            ("explode" | "posexplode", _) => refuse!("{name}() takes one array or map"),
            ("inline", _) => refuse!("{name}() takes one array of structs"),
            ("stack" | "json_tuple", _) => refuse!("{name}() takes at least two arguments"),
            _ => return Err(crate::error::unknown("table function", name, NAMES)),
        };
        let DataType::List(item) = self.type_of(&list)? else { refuse!("{name}() cannot make rows of these values") };
        let is_single = base == "explode" && matches!(types[..], [DataType::List(_)]);
        let wanted = if is_single { aliases.first().map_or("col", |alias| &alias.value) } else { base };
        let name_in_plan = self.reserve(wanted, item.data_type().clone())?;
        let mut outputs = match is_single {
            true => vec![Attribute::new(None, "col".to_owned(), column(&name_in_plan))],
            false => self.fields(column(&name_in_plan))?,
        };
        if !aliases.is_empty() && aliases.len() != outputs.len() {
            refuse!("{name}() gives {} columns here, but {} names are given", outputs.len(), aliases.len());
        }
        outputs.iter_mut().zip(aliases).for_each(|(output, alias)| output.name.clone_from(&alias.value));
        Ok((Generator { list, column: name_in_plan, outer: base != name }, outputs))
    }

    /// `stack(n, a, b, …)` deals the values into `n` rows.
    fn stack(&self, args: &[Expr], types: &[DataType]) -> Result<Expr> {
        let (values, types) = (&args[1..], &types[1..]);
        let rows = match args[0] {
            Expr::Literal(ScalarValue::Int32(Some(rows @ 1..=10_000)), _) => rows as usize,
            _ => refuse!("the first argument of stack() is the number of rows, from 1 to 10000"),
        };
        let width = values.len().div_ceil(rows);
        let type_of = |field| {
            self.binder.catalog.common_type(&types.iter().skip(field).step_by(width).cloned().collect::<Vec<_>>())
        };
        let types = (0..width).map(type_of).collect::<Result<Vec<_>>>()?;
        let row = |row: usize| {
            let value =
                |field: usize| cast(values.get(row * width + field).cloned().unwrap_or_default(), types[field].clone());
            self.scalar(
                "named_struct",
                (0..width).flat_map(|field| [lit(format!("col{field}")), value(field)]).collect(),
            )
        };
        self.scalar("array", (0..rows).map(row).collect::<Result<_>>()?)
    }

    fn json_tuple(&self, args: &[Expr]) -> Result<Expr> {
        let mut fields = Vec::new();
        for (index, key) in args[1..].iter().enumerate() {
            let path = match key.as_literal().and_then(ScalarValue::try_as_str) {
                Some(Some(key)) if !key.contains(['\'', '?']) && key != "*" => format!("$['{key}']"),
                _ => refuse!("the keys of json_tuple() must be string literals without ', ? or *. Use from_json()"),
            };
            fields
                .extend([lit(format!("c{index}")), self.scalar("get_json_object", vec![args[0].clone(), lit(path)])?]);
        }
        self.scalar("array", vec![self.scalar("named_struct", fields)?])
    }
}

/// Turns an array or a map into an array of structs, without copying its values.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Entries {
    numbered: bool,
    signature: Signature,
}

impl Entries {
    fn new(numbered: bool) -> Self {
        Self { numbered, signature: Signature::any(1, Volatility::Immutable) }
    }

    fn fields(&self, collection: &DataType) -> datafusion::common::Result<Fields> {
        let named = |name, field: &Arc<Field>| Field::new(name, field.data_type().clone(), true);
        let own = match collection {
            DataType::List(item) => vec![named("col", item)],
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair) => {
                    ["key", "value"].into_iter().zip(pair).map(|(n, field)| named(n, field)).collect()
                }
                other => return exec_err!("a map cannot have entries of {other}"),
            },
            other => return exec_err!("{other} has no entries"),
        };
        Ok(self.numbered.then(|| Field::new("pos", DataType::Int32, true)).into_iter().chain(own).collect())
    }
}

impl ScalarUDFImpl for Entries {
    fn name(&self) -> &str {
        if self.numbered { "numbered_entries" } else { "entries" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arg_types: &[DataType]) -> datafusion::common::Result<DataType> {
        Ok(DataType::new_list(DataType::Struct(self.fields(arg_types.first().unwrap_or(&DataType::Null))?), true))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::common::Result<ColumnarValue> {
        let [collection] = crate::nodes::exactly(call.args)?;
        let collection = collection.to_array(call.number_rows)?;
        let fields = self.fields(collection.data_type())?;
        let (offsets, values) = match collection.as_map_opt() {
            Some(map) => (map.offsets(), map.entries().columns()),
            None => (collection.as_list::<i32>().offsets(), std::slice::from_ref(collection.as_list::<i32>().values())),
        };
        // A slice of an array shares all the values of the whole.
        let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        let positions = self.numbered.then(|| {
            Arc::new(Int32Array::from_iter_values(offsets.lengths().flat_map(|length| 0..length as i32))) as ArrayRef
        });
        let columns = positions.into_iter().chain(values.iter().map(|values| values.slice(first, last - first)));
        let entries = StructArray::try_new(fields, columns.collect(), None)?;
        let item = Arc::new(Field::new_list_field(entries.data_type().clone(), true));
        let offsets = OffsetBuffer::from_lengths(offsets.lengths());
        let lists = ListArray::try_new(item, offsets, Arc::new(entries), collection.nulls().cloned())?;
        Ok(ColumnarValue::Array(Arc::new(lists)))
    }
}
