//! Plans a join of a stream with a static table.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, NullEquality};
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use rillway_upgrade::Meaning;

use crate::error::{Result, refuse};
use crate::facts::Facts;
use crate::plan::{Condition, JoinKind, Pairing, Side, Step, TableJoin};
use crate::planner::{Input, Planner, Want};
use crate::shape::pair_test;
use crate::stream::{Stream, compile, positional};

/// Compiles a test of a pair of rows, to run on just the columns that it reads.
pub(crate) fn condition(test: &Expr, left: &DFSchema, right: &DFSchema) -> Result<Condition> {
    let read = test.column_refs();
    let (mut columns, mut fields) = (Vec::new(), Vec::new());
    for (side, names) in [(Side::Left, left), (Side::Right, right)] {
        for (index, (qualifier, field)) in names.iter().enumerate() {
            if read.iter().any(|column| names.maybe_index_of_column(column) == Some(index)) {
                columns.push((side, index));
                fields.push((qualifier.cloned(), Arc::clone(field)));
            }
        }
    }
    let schema = positional(fields.iter().map(|(_, field)| field.data_type().clone()));
    let predicate = compile(test, &DFSchema::new_with_metadata(fields, Default::default())?)?;
    Ok(Condition { predicate, columns, schema })
}

/// The names of the tables that `plan` reads.
fn scanned_names(plan: &LogicalPlan) -> Result<String> {
    let mut names = Vec::new();
    plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            names.push(scan.table_name.table().to_lowercase());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(names.join(" "))
}

impl Planner<'_> {
    pub(crate) fn table_join(&mut self, join: &Join, want: Want) -> Result<Stream> {
        let is_swapped = self.is_stream(&join.right);
        let (stream, table) = if is_swapped { (&join.right, &join.left) } else { (&join.left, &join.right) };
        let kind = match if is_swapped { join.join_type.swap() } else { join.join_type } {
            JoinType::Inner => JoinKind::Inner,
            JoinType::Left => JoinKind::Left,
            JoinType::LeftSemi => JoinKind::Semi,
            JoinType::LeftAnti => JoinKind::Anti,
            JoinType::LeftMark => JoinKind::Mark,
            _ => {
                return refuse(format!(
                    "this {} join keeps rows of a static table by whether a stream matches them, which a later row may \
                     always change. Put the stream on the side that is kept, or use an inner join",
                    join.join_type.to_string().to_lowercase()
                ));
            }
        };
        let input = self.stream(stream, Want { rank: None, ..want })?;
        if input.flow.retraction().is_some() && self.reads(table, |input| input == Input::RefreshingTable) {
            return refuse("rows that may be taken back cannot join a table that refreshes. Join before aggregating");
        }
        let on: Vec<_> = join.on.iter().cloned().map(|(a, b)| if is_swapped { (b, a) } else { (a, b) }).collect();
        let test = join.filter.clone();
        if input.flow.retraction().is_some() && test.as_ref().is_some_and(crate::costly::is_unsteady) {
            return refuse(
                "the condition of a join must give the same answer each time for rows that may be taken back. Join \
                 before aggregating",
            );
        }
        if join.null_aware {
            return refuse("a null-aware join cannot run on a stream. Write NOT IN, or an anti join");
        }

        let table_names = table.schema();
        let ours: Vec<_> = on.iter().map(|(ours, _)| ours.clone()).collect();
        // One table may be joined twice, as airports are by origin and by destination.
        let found = input.meaning(&scanned_names(table)?, &ours);
        let table_facts = |field: &arrow::datatypes::FieldRef| {
            let name = field.name().to_lowercase();
            Facts { meaning: Meaning::call(&name, &[&found]), ..Facts::computed(name) }
        };
        let theirs = Vec::from_iter(table_names.fields().iter().map(table_facts));
        let tested = pair_test(test.as_ref(), (&input.names, &input.columns), (table_names, &theirs));
        let selection = Meaning::call(&format!("{kind:?}"), &[&found, &tested]);
        let mut output: Vec<_> = input
            .types()
            .zip(input.columns.clone())
            .enumerate()
            .map(|(at, column)| ((Side::Left, at), column))
            .collect();
        if kind.yields_pairs() {
            let fields = table_names.fields().iter().enumerate();
            output
                .extend(fields.map(|(at, field)| ((Side::Right, at), (field.data_type().clone(), table_facts(field)))));
            output.rotate_left(if is_swapped { input.columns.len() } else { 0 });
        } else if kind == JoinKind::Mark {
            output.push((
                (Side::Right, 0),
                (DataType::Boolean, Facts { meaning: selection.clone(), ..Facts::computed("exists".to_owned()) }),
            ));
        }
        let tested = ours.iter().chain(&test).flat_map(Expr::column_refs);
        let varies =
            tested.filter_map(|column| input.names.maybe_index_of_column(column)).any(|at| input.columns[at].varies);
        let (output, columns): (Vec<_>, Vec<_>) = output.into_iter().unzip();
        let step = TableJoin {
            table: self.tables.len(),
            stream_keys: ours.iter().map(|key| input.compile(key)).collect::<Result<_>>()?,
            table_keys: on.iter().map(|(_, key)| compile(key, table_names)).collect::<Result<_>>()?,
            pairing: Pairing {
                kind,
                nulls_match: join.null_equality == NullEquality::NullEqualsNull,
                condition: test.map(|test| condition(&test, &input.names, table_names)).transpose()?,
                output,
            },
        };
        self.tables.push(table.as_ref().clone());

        let by =
            if ours.is_empty() { "testing every pair".to_owned() } else { format!("on {}", input.describe(&ours)) };
        let label = format!("{} join with a table, {by}", format!("{kind:?}").to_lowercase());
        let row_keys = if kind.yields_pairs() { Vec::new() } else { input.row_keys.clone() };
        let mut stream = input.then(Step::TableJoin(Box::new(step)), Some(label));
        let (types, columns): (Vec<_>, _) = columns.into_iter().unzip();
        stream.node.schema = positional(types);
        stream.select_by(&selection);
        if varies {
            stream.flow = stream.flow.deleting("a row that changes may stop matching a table's row");
        }
        Ok(Stream { columns, row_keys, ..stream })
    }
}
