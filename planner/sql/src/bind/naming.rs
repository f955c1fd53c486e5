//! The names that Spark gives to expressions without an alias.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
    Ident, Subscript, UnaryOperator, Value, WindowSpec, WindowType,
};

use super::frame::MARK;
use super::parts;
use super::scope::Scope;
use crate::limits::EXPRESSION_DEPTH;

const LONGEST: usize = 200;

const IN_CAPITALS: &str = "sqrt cbrt exp expm1 log log2 log10 log1p power floor ceil signum sin cos tan cot sec csc \
    asin acos atan atan2 sinh cosh tanh asinh acosh atanh degrees radians hypot e pi rlike regexp regexp_like \
    spark_partition_id";

/// Functions that show only their first argument.
const WITH_OPTIONS: &str = "first last first_value last_value any_value mode approx_count_distinct shuffle from_json \
    to_json from_csv to_csv from_avro schema_of_json";

/// A function, a number of arguments, and what it shows for those that are then left out.
const DEFAULTS: [(&str, usize, &str); 17] = [
    ("round", 1, "0"),
    ("bround", 1, "0"),
    ("substr", 2, "2147483647"),
    ("substring", 2, "2147483647"),
    ("split", 2, "-1"),
    ("locate", 2, "1"),
    ("position", 2, "1"),
    ("replace", 2, ""),
    ("regexp_replace", 3, "1"),
    ("regexp_instr", 2, "0"),
    ("sort_array", 1, "true"),
    ("months_between", 2, "true"),
    ("from_unixtime", 1, "yyyy-MM-dd HH:mm:ss"),
    ("unix_timestamp", 0, "current_timestamp(), yyyy-MM-dd HH:mm:ss"),
    ("unix_timestamp", 1, "yyyy-MM-dd HH:mm:ss"),
    ("to_unix_timestamp", 1, "yyyy-MM-dd HH:mm:ss"),
    ("percentile_approx", 2, "10000"),
];

/// The name of a column or a field. A cast keeps it.
pub(super) fn own_name(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Identifier(name) | Expr::Named { name, .. } => Some(&name.value),
        Expr::CompoundIdentifier(parts) => parts.last().map(|name| name.value.as_str()),
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => own_name(inner),
        _ => None,
    }
}

/// The text of a subscript that is a string.
pub(super) fn key_of(access: &AccessExpr) -> Option<&str> {
    let AccessExpr::Subscript(Subscript::Index { index: Expr::Value(key) }) = access else { return None };
    super::expr::text(key).ok()
}

impl Scope<'_> {
    pub(super) fn output_name(&mut self, expr: &Expr) -> String {
        match own_name(expr) {
            Some(name) => name.to_owned(),
            None => self.pretty(expr, 0).chars().take(LONGEST).collect(),
        }
    }

    fn pretty(&mut self, expr: &Expr, depth: usize) -> String {
        if depth > EXPRESSION_DEPTH {
            return "…".to_owned();
        }
        let mut inner = |expr: &Expr| self.pretty(expr, depth + 1);
        let negate = |negated: bool, text: String| if negated { format!("(NOT {text})") } else { text };
        match expr {
            Expr::Identifier(name) => self.shown_path(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(parts) => self.shown_path(parts),
            Expr::Nested(expr) => inner(expr),
            Expr::Named { expr, name } => format!("{} AS {}", inner(expr), name.value),
            Expr::Value(value) => match &value.value {
                Value::SingleQuotedString(text) => text.clone(),
                Value::Number(text, _) => text.trim_end_matches(char::is_alphabetic).to_owned(),
                other => other.to_string(),
            },
            Expr::TypedString(typed) => match typed.data_type.to_string().to_uppercase() {
                name if name == "DATE" || name.starts_with("TIMESTAMP") => format!("{name} {}", typed.value),
                _ => super::expr::text(&typed.value).unwrap_or_default().to_owned(),
            },
            Expr::BinaryOp { left, op, right } => match (inner(left), op, inner(right)) {
                (left, BinaryOperator::StringConcat, right) => format!("concat({left}, {right})"),
                (left, BinaryOperator::NotEq, right) => format!("(NOT ({left} = {right}))"),
                (left, op, right) => format!("({left} {op} {right})"),
            },
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } if matches!(**expr, Expr::Value(_)) => {
                format!("-{}", inner(expr))
            }
            Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => format!("~{}", inner(expr)),
            Expr::UnaryOp { op, expr } => format!("({op} {})", inner(expr)),
            Expr::IsNull(expr) => format!("({} IS NULL)", inner(expr)),
            Expr::IsNotNull(expr) => format!("({} IS NOT NULL)", inner(expr)),
            Expr::InList { expr, list, negated } => {
                let (value, list) = (inner(expr), Vec::from_iter(list.iter().take(LONGEST).map(inner)));
                negate(*negated, format!("({value} IN ({}))", list.join(", ")))
            }
            Expr::Between { expr, negated, low, high } => {
                negate(*negated, format!("between({}, {}, {})", inner(expr), inner(low), inner(high)))
            }
            Expr::Like { negated, expr, pattern, escape_char, .. } => {
                let escape = escape_char.as_ref().map(|escape| format!(" ESCAPE {escape}")).unwrap_or_default();
                negate(*negated, format!("{} LIKE {}{escape}", inner(expr), inner(pattern)))
            }
            Expr::ILike { negated, expr, pattern, .. } => {
                negate(*negated, format!("ilike({}, {})", inner(expr), inner(pattern)))
            }
            Expr::Case { operand: None, conditions, else_result, .. } => {
                let arms =
                    conditions.iter().map(|arm| format!(" WHEN {} THEN {}", inner(&arm.condition), inner(&arm.result)));
                let arms: String = arms.collect();
                let otherwise = else_result.as_deref().map(|otherwise| format!(" ELSE {}", inner(otherwise)));
                format!("CASE{arms}{} END", otherwise.unwrap_or_default())
            }
            Expr::Cast { expr, data_type, .. } => {
                let text = data_type.to_string();
                let name = self.binder.data_type(&text).map_or(text, |known| rillway_functions::type_name(&known));
                format!("CAST({} AS {name})", self.pretty(expr, depth + 1))
            }
            Expr::Struct { values, .. } => format!("struct({})", Vec::from_iter(values.iter().map(inner)).join(", ")),
            Expr::Lambda(lambda) => {
                let (outer, mut shown) = (self.lambda_parameters.len(), String::new());
                for parameter in lambda.params.iter() {
                    let field = arrow::datatypes::Field::new(&parameter.name.value, DataType::Null, true);
                    self.lambda_parameters.push(field.into());
                    shown += ", namedlambdavariable()";
                }
                let body = self.pretty(&lambda.body, depth + 1);
                self.lambda_parameters.truncate(outer);
                format!("lambdafunction({body}{shown})")
            }
            Expr::CompoundFieldAccess { root, access_chain } => self.shown_parts(root, access_chain, depth),
            Expr::Function(call) => self.shown_call(call, depth),
            Expr::Subquery(_) => "scalarsubquery()".to_owned(),
            Expr::Exists { .. } => "exists()".to_owned(),
            Expr::InSubquery { expr, negated, .. } => negate(*negated, format!("({} IN (listquery()))", inner(expr))),
            other => other.to_string(),
        }
    }

    /// A column and its fields, without its table.
    fn shown_path(&self, path: &[Ident]) -> String {
        let (root, fields) = self.find(path).ok().flatten().unwrap_or_default();
        let mut names: Vec<_> = path[path.len() - fields.len() - 1..].iter().map(|name| name.value.as_str()).collect();
        if self.is_lambda_parameter(&root) {
            names[0] = "namedlambdavariable()";
        }
        names.join(".")
    }

    fn shown_parts(&mut self, root: &Expr, chain: &[AccessExpr], depth: usize) -> String {
        let mut text = self.pretty(root, depth + 1);
        for (place, access) in chain.iter().enumerate() {
            text += &match (access, key_of(access)) {
                (_, Some(field)) if !self.is_map(root, &chain[..place]) => format!(".{field}"),
                (AccessExpr::Subscript(Subscript::Index { index }), _) => {
                    format!("[{}]", self.pretty(index, depth + 1))
                }
                (other, _) => other.to_string(),
            };
        }
        text
    }

    pub(super) fn is_map(&mut self, root: &Expr, chain: &[AccessExpr]) -> bool {
        matches!(self.path(root, chain).and_then(|whole| self.type_of(&whole)), Ok(DataType::Map(..)))
    }

    fn shown_call(&mut self, call: &Function, depth: usize) -> String {
        let written = parts(&call.name).pop().map(|name| name.value).unwrap_or_default();
        let attached = written.strip_prefix(MARK).and_then(|name| name.split_once(' '));
        let (name, mut args, mut distinct) = (written.to_lowercase(), Vec::new(), "");
        if let FunctionArguments::List(list) = &call.args {
            distinct = if list.duplicate_treatment == Some(DuplicateTreatment::Distinct) { "DISTINCT " } else { "" };
            args.extend(list.args.iter().map(|arg| match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.pretty(expr, depth + 1),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" => "1".to_owned(),
                other => other.to_string(),
            }));
        }
        let is_among = |names: &str| names.split(' ').any(|other| other == name);
        let omitted = DEFAULTS.iter().find(|(other, count, _)| *other == name && *count == args.len());
        args.extend(omitted.map(|(.., shown)| (*shown).to_owned()));
        if is_among(WITH_OPTIONS) {
            args.truncate(1);
        }
        let shown = match (name.as_str(), attached) {
            (_, Some((_, shown))) => shown.to_owned(),
            ("floor" | "ceil", _) if args.len() > 1 => name.clone(),
            _ if is_among(IN_CAPITALS) => name.to_uppercase(),
            ("array_agg", _) => "collect_list".to_owned(),
            ("dateadd", _) => "date_add".to_owned(),
            ("curdate", _) => "current_date".to_owned(),
            _ => name.clone(),
        };
        let mut text = match (name.as_str(), &args[..]) {
            ("isnull", [value]) => format!("({value} IS NULL)"),
            ("isnotnull", [value]) => format!("({value} IS NOT NULL)"),
            ("positive", [value]) => format!("(+ {value})"),
            ("extract" | "datepart", [field, value]) => format!("{name}({field} FROM {value})"),
            ("trim", [cut, value]) => format!("TRIM(BOTH {cut} FROM {value})"),
            ("ltrim", [cut, value]) => format!("TRIM(LEADING {cut} FROM {value})"),
            ("rtrim", [cut, value]) => format!("TRIM(TRAILING {cut} FROM {value})"),
            ("with_field", [whole, _, value]) => format!("update_fields({whole}, WithField({value}))"),
            ("drop_field", [whole, _]) => format!("update_fields({whole}, dropfield())"),
            _ => format!("{shown}({distinct}{})", args.join(", ")),
        };
        if let Some(filter) = &call.filter {
            text += &format!(" FILTER (WHERE {})", self.pretty(filter, depth + 1));
        }
        match &call.over {
            Some(WindowType::WindowSpec(spec)) => format!("{text} OVER ({})", self.shown_window(&name, spec, depth)),
            Some(named) => format!("{text} OVER {named}"),
            None => text,
        }
    }

    fn shown_window(&mut self, function: &str, spec: &WindowSpec, depth: usize) -> String {
        let mut text = String::new();
        for (place, key) in spec.partition_by.iter().enumerate() {
            text += &format!("{}{}", if place == 0 { " PARTITION BY " } else { ", " }, self.pretty(key, depth + 1));
        }
        for (place, key) in spec.order_by.iter().enumerate() {
            let ascending = key.options.asc.unwrap_or(true);
            let nulls = if key.options.nulls_first.unwrap_or(ascending) { "FIRST" } else { "LAST" };
            text += if place == 0 { " ORDER BY " } else { ", " };
            text += &format!(
                "{} {} NULLS {nulls}",
                self.pretty(&key.expr, depth + 1),
                if ascending { "ASC" } else { "DESC" }
            );
        }
        let ranks = matches!(function, "row_number" | "rank" | "dense_rank" | "percent_rank" | "ntile");
        text += &match &spec.window_frame {
            Some(frame) => {
                let end = frame.end_bound.as_ref().map_or("CURRENT ROW".to_owned(), ToString::to_string);
                format!(" {} BETWEEN {} AND {end}", frame.units, frame.start_bound)
            }
            None if spec.order_by.is_empty() => " ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING".to_owned(),
            None => format!(" {} BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW", if ranks { "ROWS" } else { "RANGE" }),
        };
        text.trim_start().to_owned()
    }
}
