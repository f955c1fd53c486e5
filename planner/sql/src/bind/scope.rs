//! Finds what a name in an expression stands for.

use std::rc::Rc;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, DFSchemaRef, ScalarValue};
use datafusion::logical_expr::expr::LambdaVariable;
use datafusion::logical_expr::planner::{PlannerResult, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, lit};
use datafusion::sql::sqlparser::ast::{Ident, NamedWindowDefinition};
use rillway_functions::type_name;

use super::{Attribute, Binder, Rows};
use crate::error::{Result, refuse, unknown};
use crate::limits::check_expression;
use crate::plans::{fresh_column, replace, same_name};

const AMBIGUOUS: &str = "AMBIGUOUS_REFERENCE";
const NOT_NESTED: &str = "INVALID_EXTRACT_BASE_FIELD_TYPE";

/// The names that the expressions of one clause can use, in the order that they are tried.
pub(super) struct Scope<'a> {
    pub(super) binder: &'a Binder<'a>,
    /// Inner ones come last.
    pub(super) lambda_parameters: Vec<FieldRef>,
    pub(super) lambda_depth: usize,
    /// The time window that the query groups by.
    pub(super) window: Option<Attribute>,
    pub(super) attributes: &'a [Attribute],
    /// The items of the select list so far. They come before the attributes if `aliases_first`.
    pub(super) aliases: Vec<Attribute>,
    pub(super) aliases_first: bool,
    pub(super) schema: DFSchemaRef,
    pub(super) named_windows: &'a [NamedWindowDefinition],
    /// Inside an aggregate or a time window's call, a name means a column of the input if there is one.
    pub(super) input_first: bool,
    pub(super) depth: usize,
}

impl<'a> Scope<'a> {
    pub(super) fn new(binder: &'a Binder<'a>, rows: &'a Rows) -> Self {
        Self::over(binder, &rows.attributes, rows.plan.schema().clone())
    }

    pub(super) fn over(binder: &'a Binder<'a>, attributes: &'a [Attribute], schema: DFSchemaRef) -> Self {
        Self {
            binder,
            lambda_parameters: Vec::new(),
            lambda_depth: 0,
            window: None,
            attributes,
            aliases: Vec::new(),
            aliases_first: false,
            schema,
            named_windows: &[],
            input_first: false,
            depth: 0,
        }
    }

    pub(super) fn type_of(&self, expr: &Expr) -> Result<DataType> {
        let class = match expr {
            Expr::BinaryExpr(_) => "DATATYPE_MISMATCH.BINARY_OP_DIFF_TYPES",
            _ => "DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE",
        };
        expr.get_type(&self.schema).map_err(|error| crate::Error::from(error).of_class(class))
    }

    /// Declares a column that a later step of the query adds, and returns its name.
    pub(super) fn reserve(&mut self, name: &str, data_type: DataType) -> Result<String> {
        let name = fresh_column(name, &self.schema);
        let added = DFSchema::from_unqualified_fields(vec![Field::new(&name, data_type, true)].into(), <_>::default())?;
        self.schema = Arc::new(self.schema.join(&added)?);
        Ok(name)
    }

    /// The binder for a subquery in one of this scope's expressions.
    pub(super) fn inner_binder(&self) -> Binder<'a> {
        Binder { outer: Some(Rc::new((self.attributes.to_vec(), self.schema.clone()))), ..self.binder.clone() }
    }

    pub(super) fn name(&mut self, parts: &[Ident]) -> Result<Expr> {
        match self.find(parts)? {
            Some((root, fields)) => fields.iter().try_fold(root, |expr, field| self.field(expr, field)),
            None => self.niladic(parts).unwrap_or_else(|| Err(self.not_found(parts))),
        }
    }

    /// The column that the first parts name, and the parts that are left over as fields.
    pub(super) fn find<'parts>(&self, parts: &'parts [Ident]) -> Result<Option<(Expr, &'parts [Ident])>> {
        let Some((first, rest)) = parts.split_first() else { return Ok(None) };
        if let Some(field) = self.lambda_parameters.iter().rfind(|field| same_name(field.name(), &first.value)) {
            return Ok(Some((
                Expr::LambdaVariable(LambdaVariable::new(field.name().clone(), Some(field.clone()))),
                rest,
            )));
        }
        if let Some(found) = qualified(self.attributes, parts)? {
            return Ok(Some(found));
        }
        let (window, aliases) = (self.window.as_slice(), self.aliases.as_slice());
        let order = match (self.input_first, self.aliases_first) {
            (true, _) => [self.attributes, window, aliases],
            (false, true) => [aliases, window, self.attributes],
            (false, false) => [window, self.attributes, aliases],
        };
        for attributes in order {
            if let Some(found) = lookup(attributes, parts)? {
                check_expression(&found.0)?;
                return Ok(Some(found));
            }
        }
        let Some((attributes, schema)) = self.binder.outer.as_deref() else { return Ok(None) };
        let Some((expr, fields)) = lookup(attributes, parts)? else { return Ok(None) };
        let outer = replace(expr, |part| match part {
            Expr::Column(column) => Ok(Some(Expr::OuterReferenceColumn(part.to_field(schema)?.1, column.clone()))),
            _ => Ok(None),
        })?;
        Ok(Some((outer, fields)))
    }

    /// Functions that need no parentheses, unless a column has their name.
    fn niladic(&self, parts: &[Ident]) -> Option<Result<Expr>> {
        let [Ident { value, quote_style: None, .. }] = parts else { return None };
        let name = ["current_date", "current_timestamp"].into_iter().find(|name| same_name(name, value))?;
        Some(self.scalar(name, vec![]))
    }

    pub(super) fn not_found(&self, parts: &[Ident]) -> crate::Error {
        let outer = self.binder.outer.iter().flat_map(|outer| &outer.0);
        let known: Vec<_> = self.attributes.iter().chain(&self.window).chain(&self.aliases).chain(outer).collect();
        let names = known.iter().map(|attribute| attribute.name.as_str());
        match parts {
            [table, name, ..] if known.iter().any(|attribute| attribute.belongs_to(&table.value)) => {
                let own = known.iter().filter(|attribute| attribute.belongs_to(&table.value));
                unknown("column", &name.value, own.map(|attribute| attribute.name.as_str()))
            }
            [table, _, ..] => {
                let tables = known.iter().filter_map(|attribute| attribute.qualifier.as_deref());
                unknown("table or column", &table.value, names.chain(tables))
            }
            _ => unknown("column", parts.first().map_or("", |name| &name.value), names),
        }
    }

    /// `expr.name`: a field of a struct, the same field of each struct in an array, or a value of a map.
    pub(super) fn field(&mut self, expr: Expr, name: &Ident) -> Result<Expr> {
        match self.type_of(&expr)? {
            DataType::Struct(fields) => {
                let names = || fields.iter().map(|field| field.name().as_str());
                match names().filter(|field| same_name(field, &name.value)).collect::<Vec<_>>()[..] {
                    [field] => self.exact_field(expr, field),
                    [] => Err(unknown("field", &name.value, names())),
                    _ => {
                        refuse!(@"AMBIGUOUS_REFERENCE_TO_FIELDS", "the field `{}` is ambiguous: the struct has several of that name", name.value)
                    }
                }
            }
            DataType::List(item) if matches!(item.data_type(), DataType::Struct(_)) => {
                self.map_items(expr, item.data_type(), |scope, item| scope.field(item, name))
            }
            DataType::Map(..) => self.subscript(expr, lit(name.value.as_str())),
            other => {
                refuse!(@NOT_NESTED, "cannot take the field `{}` of {}, which is not a struct", name.value, type_name(&other))
            }
        }
    }

    pub(super) fn exact_field(&self, expr: Expr, name: &str) -> Result<Expr> {
        self.access(expr, GetFieldAccess::NamedStructField { name: ScalarValue::from(name) })
    }

    /// `expr[key]`.
    pub(super) fn subscript(&mut self, expr: Expr, key: Expr) -> Result<Expr> {
        match (self.type_of(&expr)?, key) {
            (DataType::Struct(_), Expr::Literal(ScalarValue::Utf8(Some(name)), _)) => {
                self.field(expr, &Ident::new(name))
            }
            (DataType::List(item), Expr::Literal(ScalarValue::Utf8(Some(name)), _))
                if matches!(item.data_type(), DataType::Struct(_)) =>
            {
                self.field(expr, &Ident::new(name))
            }
            (DataType::Map(..), Expr::Literal(name @ ScalarValue::Utf8(Some(_)), _)) => {
                self.access(expr, GetFieldAccess::NamedStructField { name })
            }
            (DataType::Map(..) | DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..), key) => {
                self.access(expr, GetFieldAccess::ListIndex { key: Box::new(key) })
            }
            (other, _) => refuse!(@NOT_NESTED, "[…] needs an array or a map, not {}", type_name(&other)),
        }
    }

    fn access(&self, expr: Expr, field_access: GetFieldAccess) -> Result<Expr> {
        let mut raw = RawFieldAccessExpr { expr, field_access };
        for planner in self.binder.catalog.state().expr_planners() {
            match planner.plan_field_access(raw, &self.schema)? {
                PlannerResult::Planned(expr) => return Ok(expr),
                PlannerResult::Original(original) => raw = original,
            }
        }
        refuse!("this session cannot read a part of {}", raw.expr)
    }

    /// The names and values that `*`, `table.*` or `struct.*` stands for.
    pub(super) fn star(&mut self, parts: &[Ident]) -> Result<Vec<Attribute>> {
        let chosen = |attribute: &&Attribute| match parts {
            [] => !attribute.hidden,
            [table] => attribute.belongs_to(&table.value),
            _ => false,
        };
        let columns: Vec<_> = self.attributes.iter().filter(chosen).cloned().collect();
        match (columns.is_empty(), parts.is_empty()) {
            (false, _) => Ok(columns),
            (true, true) => refuse!("* has no columns to stand for. Add a FROM clause"),
            (true, false) => {
                let root = self.name(parts)?;
                self.fields(root)
            }
        }
    }

    pub(super) fn fields(&self, expr: Expr) -> Result<Vec<Attribute>> {
        let fields = match self.type_of(&expr)? {
            DataType::Struct(fields) => fields,
            other => refuse!(".* needs a table or a struct, not {}", type_name(&other)),
        };
        let attribute = |name: &String| Ok(Attribute::new(None, name.clone(), self.exact_field(expr.clone(), name)?));
        fields.iter().map(|field| attribute(field.name())).collect()
    }
}

/// As in Spark, `a.b` is the column `b` of the table `a` before it is the field `b` of the column `a`.
pub(super) fn lookup<'a>(attributes: &[Attribute], parts: &'a [Ident]) -> Result<Option<(Expr, &'a [Ident])>> {
    if let Some(found) = qualified(attributes, parts)? {
        return Ok(Some(found));
    }
    let [name, fields @ ..] = parts else { return Ok(None) };
    let found = attributes.iter().filter(|own| !own.hidden && same_name(&own.name, &name.value));
    Ok(only(found)?.map(|expr| (expr, fields)))
}

fn qualified<'a>(attributes: &[Attribute], parts: &'a [Ident]) -> Result<Option<(Expr, &'a [Ident])>> {
    let [table, name, fields @ ..] = parts else { return Ok(None) };
    let found = attributes.iter().filter(|own| own.belongs_to(&table.value) && same_name(&own.name, &name.value));
    Ok(only(found)?.map(|expr| (expr, fields)))
}

fn only<'a>(mut found: impl Iterator<Item = &'a Attribute>) -> Result<Option<Expr>> {
    let Some(first) = found.next() else { return Ok(None) };
    let Some(second) = found.find(|other| other.expr != first.expr) else { return Ok(Some(first.expr.clone())) };
    let name = &first.name;
    match (&first.qualifier, &second.qualifier) {
        (Some(a), Some(b)) if !same_name(a, b) => {
            refuse!(@AMBIGUOUS, "`{name}` is ambiguous. Write `{a}.{name}` or `{b}.{name}`")
        }
        _ => refuse!(@AMBIGUOUS, "`{name}` is ambiguous: several columns have that name. Tell them apart with aliases"),
    }
}
