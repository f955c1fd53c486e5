//! Unions, intersections and differences, and matching columns by name.

use arrow::datatypes::{DataType, Field, Fields};
use datafusion::sql::sqlparser::ast::Expr;
use rillway_sql::frame::{Column, Frame, SetOperation, same_name};

use super::rows::not_among;
use super::step::Step;
use super::syntax::{
    aliased, call, case, cast, identifier, is_not_null, kept, lambda, null, part, repeat_number, text,
};
use super::types::entry;
use super::{Error, Result};
use crate::proto;
use crate::proto::set_operation::SetOpType;

impl Step<'_> {
    pub(super) fn combine(&self, given: &proto::SetOperation) -> Result<Frame> {
        let mut sides = [self.input(0)?.clone(), self.input(1)?.clone()];
        if given.by_name() {
            let fields = |side: &Frame| -> Result<Fields> {
                Ok(side.columns()?.into_iter().map(|it| Field::new(it.name, it.data_type, true)).collect())
            };
            let all = merged(&fields(&sides[0])?, &fields(&sides[1])?, given.allow_missing_columns())?;
            for side in &mut sides {
                let values = by_name(&side.columns()?, &all)?.into_iter().zip(&all);
                *side =
                    side.select(self.catalog, &Vec::from_iter(values.map(|(value, it)| aliased(value, it.name()))))?;
            }
        }
        let operation = match given.set_op_type() {
            SetOpType::Union => SetOperation::Union,
            SetOpType::Intersect => SetOperation::Intersect,
            SetOpType::Except => SetOperation::Except,
            SetOpType::Unspecified => return Err(Error::invalid("the plan lacks the kind of a set operation")),
        };
        // With each repeat of a row numbered, the operation on distinct rows counts them.
        let counts = given.is_all() && operation != SetOperation::Union;
        for side in sides.iter_mut().filter(|_| counts) {
            let columns = side.columns()?;
            let number = aliased(repeat_number(columns.iter().map(Column::reference).collect()), "repeat");
            *side = side.select(self.catalog, &[vec![number], kept(&columns)].concat())?;
        }
        let rows = sides[0].combine(self.catalog, &sides[1], operation)?;
        Ok(match operation {
            _ if counts => rows.without(&[rows.columns()?[0].id]),
            SetOperation::Union if !given.is_all() => rows.distinct()?,
            _ => rows,
        })
    }
}

/// The fields of `left`, and then those that only `right` has, at every depth.
fn merged(left: &Fields, right: &Fields, may_lack: bool) -> Result<Fields> {
    let find = |fields: &Fields, name: &str| fields.iter().find(|field| same_name(field.name(), name)).cloned();
    for (own, others) in [(left, right), (right, left)] {
        if let Some(lone) = own.iter().find(|field| !may_lack && find(others, field.name()).is_none()) {
            return Err(not_among(lone.name(), others.iter().map(|field| field.name().as_str())));
        }
    }
    let mut fields = Vec::new();
    for own in left {
        let ty = match find(right, own.name()) {
            Some(other) => merged_type(own.data_type(), other.data_type(), may_lack)?,
            None => own.data_type().clone(),
        };
        fields.push(Field::new(own.name(), ty, true));
    }
    fields.extend(right.iter().filter(|field| find(left, field.name()).is_none()).map(|field| Field::clone(field)));
    Ok(fields.into())
}

fn merged_type(left: &DataType, right: &DataType, may_lack: bool) -> Result<DataType> {
    Ok(match (left, right) {
        (DataType::Struct(left), DataType::Struct(right)) => DataType::Struct(merged(left, right, may_lack)?),
        (DataType::List(left), DataType::List(right)) => {
            DataType::new_list(merged_type(left.data_type(), right.data_type(), may_lack)?, true)
        }
        _ => left.clone(),
    })
}

/// For each of `wanted` the column of its name, or null. Structs get their fields by name too; no value is converted.
pub(super) fn by_name(columns: &[Column], wanted: &Fields) -> Result<Vec<Expr>> {
    let value =
        |field: &Field| match Vec::from_iter(columns.iter().filter(|column| same_name(&column.name, field.name())))[..]
        {
            [] => Ok(cast(null(), field.data_type())),
            [only] => Ok(reshaped(only.reference(), &only.data_type, field.data_type(), 0).unwrap_or(only.reference())),
            _ => Err(Error::analysis(
                "COLUMN_ALREADY_EXISTS",
                format!("several columns are called `{}`, so they cannot be matched by name. Rename one", field.name()),
            )),
        };
    wanted.iter().map(|field| value(field)).collect()
}

/// `None` if the fields are in place already.
fn reshaped(value: Expr, from: &DataType, to: &DataType, depth: usize) -> Option<Expr> {
    let (key, item) = (format!("key {depth}"), format!("item {depth}"));
    let inner = |from: &Field, to: &Field| {
        reshaped(identifier(std::slice::from_ref(&item)), from.data_type(), to.data_type(), depth + 1)
    };
    if let Some(((_, from), (_, to))) = entry(from).zip(entry(to)) {
        return Some(call("transform_values", [value, lambda([key, item.clone()], inner(from, to)?)]));
    }
    match (from, to) {
        (DataType::List(from), DataType::List(to)) => {
            Some(call("transform", [value, lambda([item.clone()], inner(from, to)?)]))
        }
        (DataType::Struct(from), DataType::Struct(to)) => {
            let (mut differs, mut args) =
                (!from.iter().map(|it| it.name()).eq(to.iter().map(|it| it.name())), Vec::new());
            for wanted in to {
                let field = from.iter().find(|own| same_name(own.name(), wanted.name())).map(|own| {
                    let field = part(value.clone(), text(own.name()));
                    let changed = reshaped(field.clone(), own.data_type(), wanted.data_type(), depth);
                    differs |= changed.is_some();
                    changed.unwrap_or(field)
                });
                args.extend([text(wanted.name()), field.unwrap_or_else(|| cast(null(), wanted.data_type()))]);
            }
            differs.then(|| case([(is_not_null(value), call("named_struct", args))], None))
        }
        _ => None,
    }
}
