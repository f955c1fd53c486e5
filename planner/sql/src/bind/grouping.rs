//! `GROUP BY`, `HAVING` and the aggregates of a query.

use std::collections::HashSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, GroupingSet, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, GroupByWithModifier, Spanned};

use super::items::{SelectList, window_name};
use super::scope::Scope;
use crate::error::{Error, Result, refuse};
use crate::limits::GROUPING_SETS;
use crate::plans::{aggregate, column, contains, extend, fresh_name, replace};

/// Each set is the positions of its keys.
type Sets = Vec<Vec<usize>>;

#[derive(Default)]
pub(super) struct Grouping {
    /// No two are the same.
    keys: Vec<Expr>,
    /// Present with `ROLLUP`, `CUBE` or `GROUPING SETS`.
    sets: Option<Sets>,
    explicit: bool,
}

fn is_call(expr: &Expr) -> bool {
    matches!(expr, Expr::AggregateFunction(_))
}

impl Grouping {
    pub(super) fn bind(scope: &mut Scope, group_by: &GroupByExpr, list: &SelectList) -> Result<Self> {
        let mut grouping = Self::default();
        let (mut sets, modifiers) = match group_by {
            GroupByExpr::All(modifiers) => {
                let is_key =
                    |expr: &&Expr| !contains(expr, |part| is_call(part) || matches!(part, Expr::WindowFunction(_)));
                let keys = list.items.iter().map(|item| &item.expr).filter(is_key).filter(|key| key.any_column_refs());
                (vec![keys.map(|key| grouping.add(key.clone())).collect()], modifiers)
            }
            GroupByExpr::Expressions(keys, modifiers) => {
                grouping.explicit = !keys.is_empty();
                let mut sets = vec![Vec::new()];
                for key in keys {
                    sets = product(&sets, &grouping.element(scope, list, key)?)?;
                }
                (sets, modifiers)
            }
        };
        for modifier in modifiers {
            let each: Sets = (0..grouping.keys.len()).map(|key| vec![key]).collect();
            sets = match modifier {
                GroupByWithModifier::Rollup => rollup(&each),
                GroupByWithModifier::Cube => cube(&each)?,
                GroupByWithModifier::GroupingSets(sets) => grouping.element(scope, list, sets)?,
                GroupByWithModifier::Totals => refuse!("WITH TOTALS is not supported. Use WITH ROLLUP"),
            };
        }
        if sets.len() > 1 && grouping.keys.len() > 31 {
            refuse!("ROLLUP, CUBE and GROUPING SETS take at most 31 keys");
        } else if (0..grouping.keys.len()).any(|key| !sets.iter().flatten().any(|used| *used == key)) {
            refuse!("a key of GROUP BY is in none of its GROUPING SETS. Leave it out");
        }
        grouping.explicit |= !grouping.keys.is_empty();
        grouping.sets = (sets.len() > 1 && !grouping.keys.is_empty()).then_some(sets);
        Ok(grouping)
    }

    fn add(&mut self, key: Expr) -> usize {
        self.keys.iter().position(|known| *known == key).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }

    fn element(&mut self, scope: &mut Scope, list: &SelectList, element: &ast::Expr) -> Result<Sets> {
        let mut bind = |sets: &[Vec<ast::Expr>]| -> Result<Sets> {
            sets.iter().map(|set| set.iter().map(|key| self.key(scope, list, key)).collect()).collect()
        };
        match element {
            ast::Expr::Rollup(sets) => Ok(rollup(&bind(sets)?)),
            ast::Expr::Cube(sets) => cube(&bind(sets)?),
            ast::Expr::GroupingSets(sets) => bind(sets),
            ast::Expr::Tuple(keys) => bind(std::slice::from_ref(keys)),
            key => Ok(vec![vec![self.key(scope, list, key)?]]),
        }
    }

    fn key(&mut self, scope: &mut Scope, list: &SelectList, key: &ast::Expr) -> Result<usize> {
        let bound = list.key(scope, key)?;
        if contains(&bound, |part| is_call(part) || matches!(part, Expr::WindowFunction(_))) {
            return Err(scope.binder.place(Error::new("GROUP BY cannot hold an aggregate or OVER"), key.span()));
        }
        Ok(self.add(bound))
    }

    pub(super) fn is_explicit(&self) -> bool {
        self.explicit
    }

    /// In `HAVING` a name is a key of the grouping, or else an alias, or else a column.
    pub(super) fn having(&self, scope: &mut Scope, condition: &ast::Expr) -> Result<Expr> {
        let is_key = |name: &str| {
            let mut columns = scope.attributes.iter().filter(|column| crate::plans::same_name(&column.name, name));
            columns.any(|column| self.keys.contains(&column.expr))
        };
        let visible = scope.aliases.iter().filter(|alias| !is_key(&alias.name)).cloned().collect();
        let all = std::mem::replace(&mut scope.aliases, visible);
        scope.aliases_first = true;
        let bound = scope.expr(condition);
        (scope.aliases, scope.aliases_first) = (all, false);
        let bound = bound?;
        if contains(&bound, |part| matches!(part, Expr::WindowFunction(_))) {
            return Err(scope.binder.place(Error::new("HAVING cannot hold OVER. Use QUALIFY"), condition.span()));
        }
        scope.condition(bound, condition)
    }

    /// How many of the deferred items have to be computed before the aggregation, because it uses the last of them.
    pub(super) fn needs<'a>(&'a self, deferred: &[(String, Expr)], later: impl Iterator<Item = &'a Expr>) -> usize {
        let mut used: HashSet<_> = self.keys.iter().flat_map(Expr::column_refs).collect();
        for expr in later {
            used.extend(calls_in(expr).into_iter().flat_map(Expr::column_refs));
        }
        let is_used = |name: &String| used.iter().any(|column| column.relation.is_none() && column.name == *name);
        deferred.iter().rposition(|(name, _)| is_used(name)).map_or(0, |last| last + 1)
    }

    /// Aggregates `input`, and rewrites `exprs` to use the result.
    ///
    /// Later steps add the columns in `added`. `names` are the select list's, which make a plan easier to read.
    pub(super) fn apply(
        self,
        mut input: LogicalPlan,
        exprs: &mut [&mut Expr],
        added: &[String],
        names: &[(String, Expr)],
    ) -> Result<LogicalPlan> {
        let mut calls: Vec<Expr> = Vec::new();
        for call in exprs.iter().flat_map(|expr| calls_in(expr)) {
            if !calls.contains(call) {
                calls.push(call.clone());
            }
        }
        if self.keys.iter().chain(&calls).flat_map(Expr::column_refs).any(|used| !input.schema().has_column(used)) {
            refuse!("a query cannot aggregate the rows that its own select list makes. Use LATERAL VIEW");
        } else if self.keys.is_empty() && calls.is_empty() {
            refuse!("this query has neither a key nor an aggregate. Use WHERE in place of HAVING");
        }
        let fields = input.schema().fields().iter().map(|field| field.name());
        let mut taken: HashSet<_> = fields.chain(added).cloned().collect();
        let mut aliased = |expr: &Expr, computed: Expr| {
            let given = || names.iter().find(|(_, item)| item == expr).map(|(name, _)| name.clone());
            let wanted = window_name(expr).map(str::to_owned).or_else(given);
            let name =
                fresh_name(&wanted.unwrap_or_else(|| expr.human_display().to_string()), |name| taken.contains(name));
            taken.insert(name.clone());
            (computed.alias(&name), column(name))
        };
        let as_key = |key: &Expr| {
            if key.try_as_col().is_some() { (key.clone(), key.clone()) } else { aliased(key, key.clone()) }
        };
        let (mut keys, key_columns): (Vec<_>, Vec<_>) = self.keys.iter().map(as_key).unzip();
        let whole_key = |expr: &Expr| self.keys.iter().position(|key| key == expr).map(|key| key_columns[key].clone());
        // A literal inside an expression may be an argument that has to stay one, such as a field's name.
        let key_column = |part: &Expr| whole_key(part).filter(|_| part.as_literal().is_none());

        let (mut computed, mut call_columns) = (Vec::new(), Vec::new());
        for call in &calls {
            let mut own = self.with_grouping_arguments(call.clone())?;
            if self.sets.is_some() {
                own = replace(own, |part| Ok(key_column(part)))?;
            }
            let (own, column) = aliased(call, own);
            computed.push(own);
            call_columns.push(column);
        }
        if let Some(sets) = &self.sets {
            // A grouping set can hold only columns, as DataFusion finds its members again by name.
            input = extend(input, keys.into_iter().filter(|key| key.try_as_col().is_none()))?;
            let members = |set: &Vec<usize>| {
                (0..key_columns.len()).filter(|key| set.contains(key)).map(|key| key_columns[key].clone()).collect()
            };
            keys = vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets.iter().map(members).collect()))];
        }

        for expr in exprs {
            if let Some(key) = whole_key(expr) {
                **expr = key;
                continue;
            }
            **expr = replace(std::mem::take(*expr), |part| {
                let found = key_column(part)
                    .or_else(|| Some(call_columns[calls.iter().position(|call| call == part)?].clone()));
                let used = match part {
                    Expr::Column(column) => vec![column],
                    _ => correlated_columns(part),
                };
                let is_known = |used: &&datafusion::common::Column| {
                    key_columns.iter().any(|key| key.try_as_col() == Some(used))
                        || (used.relation.is_none() && added.contains(&used.name))
                };
                match used.into_iter().find(|used| found.is_none() && !is_known(used)) {
                    Some(column) => refuse!(
                        @if key_columns.is_empty() { "MISSING_GROUP_BY" } else { "MISSING_AGGREGATION" },
                        "`{0}` is neither in GROUP BY nor inside an aggregate. Group by it, or write first({0})",
                        column.name
                    ),
                    None => Ok(found),
                }
            })?;
        }
        Ok(aggregate(input, keys, computed)?)
    }

    /// Checks a call of `grouping`, and gives `grouping_id()` all the keys.
    fn with_grouping_arguments(&self, mut call: Expr) -> Result<Expr> {
        if let Expr::AggregateFunction(call) = &mut call
            && call.func.name() == "grouping"
        {
            if call.params.args == [all_keys()] {
                call.params.args.clone_from(&self.keys);
            }
            if self.keys.is_empty() || call.params.args.iter().any(|arg| !self.keys.contains(arg)) {
                refuse!("grouping() and grouping_id() take keys of ROLLUP, CUBE or GROUPING SETS");
            }
        }
        Ok(call)
    }
}

/// Stands for the keys in `grouping_id()`, since a call without arguments has no type. SQL cannot spell it.
pub(super) fn all_keys() -> Expr {
    Expr::Literal(datafusion::common::ScalarValue::UInt64(None), None)
}

fn calls_in(expr: &Expr) -> Vec<&Expr> {
    let mut calls = Vec::new();
    // The visitor cannot fail.
    let _ = expr.apply(|part| {
        calls.extend(is_call(part).then_some(part));
        Ok(TreeNodeRecursion::Continue)
    });
    calls
}

/// The columns of the enclosing query that a subquery uses.
fn correlated_columns(expr: &Expr) -> Vec<&datafusion::common::Column> {
    let subquery = match expr {
        Expr::ScalarSubquery(subquery) => subquery,
        Expr::Exists(exists) => &exists.subquery,
        Expr::InSubquery(within) => &within.subquery,
        _ => return Vec::new(),
    };
    let references = subquery.outer_ref_columns.iter();
    references
        .filter_map(|used| if let Expr::OuterReferenceColumn(_, column) = used { Some(column) } else { None })
        .collect()
}

fn product(left: &Sets, right: &Sets) -> Result<Sets> {
    if left.len() * right.len() > GROUPING_SETS {
        refuse!("GROUP BY makes more than {GROUPING_SETS} grouping sets. List the needed ones in GROUPING SETS");
    }
    Ok(left.iter().flat_map(|a| right.iter().map(move |b| [a.as_slice(), b].concat())).collect())
}

fn rollup(levels: &Sets) -> Sets {
    (0..=levels.len()).rev().map(|kept| levels[..kept].concat()).collect()
}

fn cube(dimensions: &Sets) -> Result<Sets> {
    dimensions.iter().try_fold(vec![Vec::new()], |sets, dimension| product(&sets, &vec![dimension.clone(), Vec::new()]))
}
