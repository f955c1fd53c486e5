//! Which columns identify a row, and how that passes through a projection.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use crate::facts::Form;
use crate::rank::uncast;
use crate::stream::Stream;

/// No more are followed, so that selecting a key many times over cannot blow them up.
const MAX_KEYS: usize = 32;

/// Sets of columns, each of which identifies a row. The most natural one comes first.
pub(crate) type RowKeys = Vec<Vec<usize>>;

/// The keys of `input` in terms of `exprs`.
pub(crate) fn through(input: &Stream, exprs: &[Expr]) -> RowKeys {
    let mut all = RowKeys::new();
    for key in &input.row_keys {
        all.extend(key.iter().fold(vec![Vec::new()], |starts, &column| {
            let ends = stand_ins(input, exprs, column);
            let both = starts.iter().flat_map(|start| ends.iter().map(move |end| [&start[..], end].concat()));
            both.take(MAX_KEYS).collect()
        }));
    }
    all.truncate(MAX_KEYS);
    all
}

/// `keys`, once `count` columns have been put before theirs.
pub(crate) fn shifted(keys: &RowKeys, count: usize) -> RowKeys {
    keys.iter().map(|key| key.iter().map(|column| column + count).collect()).collect()
}

/// The sets of `exprs` that tell rows apart just as `column` does: itself, or either or both ends of a window.
fn stand_ins(input: &Stream, exprs: &[Expr], column: usize) -> RowKeys {
    let places = (0..exprs.len()).filter(|&at| is_same(input, &exprs[at], column));
    let mut found = Vec::from_iter(places.map(|at| vec![at]));
    if input.columns[column].form != Form::Plain {
        let place = |name| exprs.iter().position(|expr| is_field(input, expr, column, name));
        let ends = Vec::from_iter(["start", "end"].into_iter().filter_map(place));
        found.extend(ends.iter().map(|&at| vec![at]));
        found.extend((ends.len() == 2).then_some(ends));
    }
    found
}

/// Whether `expr` is `column`, or that integer as another integer type. Such a cast fails rather than merge two values.
fn is_same(input: &Stream, expr: &Expr, column: usize) -> bool {
    match uncast(expr) {
        Some(inner) => input.node.schema.field(column).data_type().is_integer() && is_same(input, inner, column),
        None => input.index_of(expr) == Some(column),
    }
}

fn is_field(input: &Stream, expr: &Expr, column: usize, name: &str) -> bool {
    match expr {
        Expr::Alias(alias) => is_field(input, &alias.expr, column, name),
        Expr::ScalarFunction(call) if call.name() == "get_field" && call.args.len() == 2 => {
            input.index_of(&call.args[0]) == Some(column)
                && call.args[1].as_literal().and_then(ScalarValue::try_as_str).flatten() == Some(name)
        }
        _ => false,
    }
}
