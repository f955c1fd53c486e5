//! A plan under construction, with all that is known of its rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Column, DFSchema, DFSchemaRef};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, SortExpr};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion::physical_expr::expressions::Column as Position;
use datafusion::physical_expr::{PhysicalSortExpr, create_physical_expr, create_physical_sort_exprs};
use rillway_upgrade::Meaning;

use crate::error::{Result, refuse};
use crate::facts::Facts;
use crate::operation::{Call, Operation};
use crate::plan::{Expression, Kind, Node, Step};
use crate::row_keys::{self, RowKeys};

/// What a node's rows mean.
#[derive(Debug, Clone)]
pub(crate) enum Flow {
    /// Each is final.
    Append,
    /// Some are taken back later.
    Retract(Retraction),
    /// Each replaces the last one of its key. Only stateless steps lie between here and the sink. It holds why a row
    /// may leave the result, if one may: as in Spark, the sink then keeps it.
    Upsert(Option<String>),
    /// Each epoch has the whole result. Only stateless steps and sorts lie between here and the sink.
    Snapshot,
}

#[derive(Debug, Clone)]
pub(crate) struct Retraction {
    /// Why rows are not final, and what would make them so.
    pub(crate) cause: String,
    /// Why a row may be taken back with none to replace it, if one may.
    pub(crate) deletion: Option<String>,
}

impl Flow {
    pub(crate) fn retraction(&self) -> Option<&Retraction> {
        match self {
            Self::Retract(retraction) => Some(retraction),
            _ => None,
        }
    }

    pub(crate) fn deletion(&self) -> Option<String> {
        match self {
            Self::Retract(Retraction { deletion, .. }) | Self::Upsert(deletion) => deletion.clone(),
            Self::Append | Self::Snapshot => None,
        }
    }

    /// This flow, with rows that may now be deleted for `reason` if any are replaced.
    pub(crate) fn deleting(mut self, reason: &str) -> Self {
        if let Self::Retract(Retraction { deletion, .. }) | Self::Upsert(deletion) = &mut self {
            deletion.get_or_insert_with(|| reason.to_owned());
        }
        self
    }

    /// The flow of two streams' rows together.
    pub(crate) fn merged(&self, other: &Self) -> Self {
        let flow = match (self, other) {
            (Self::Retract(_), _) => self,
            (_, Self::Retract(_)) | (Self::Append, _) => other,
            _ => self,
        };
        self.deletion().or(other.deletion()).map_or_else(|| flow.clone(), |reason| flow.clone().deleting(&reason))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Stream {
    pub(crate) node: Node,
    /// The names by which logical expressions know the node's columns.
    pub(crate) names: DFSchemaRef,
    pub(crate) columns: Vec<Facts>,
    pub(crate) flow: Flow,
    /// How far the operators so far hold the watermark back.
    pub(crate) lag: i64,
    pub(crate) sources: BTreeSet<String>,
    /// If some rows are taken back, where those come from and which of them get this far.
    pub(crate) selection: Option<Meaning>,
    pub(crate) row_keys: RowKeys,
}

/// A schema of nullable columns that are known by position alone.
pub(crate) fn positional(types: impl IntoIterator<Item = DataType>) -> SchemaRef {
    let fields = types.into_iter().enumerate().map(|(index, kind)| Field::new(format!("#{index}"), kind, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(crate) fn compile(expr: &Expr, names: &DFSchema) -> Result<Expression> {
    let compiled = create_physical_expr(expr, names, &ExecutionProps::new(), &PhysicalPlanningContext::default())?;
    Ok(crate::shifts::as_additions(compiled, names.as_arrow())?)
}

impl Stream {
    pub(crate) fn column(&self, index: usize) -> Expr {
        Expr::Column(Column::from(self.names.qualified_field(index)))
    }

    pub(crate) fn all_columns(&self) -> Vec<Expr> {
        (0..self.columns.len()).map(|index| self.column(index)).collect()
    }

    pub(crate) fn types(&self) -> impl Iterator<Item = DataType> + '_ {
        self.node.schema.fields().iter().map(|field| field.data_type().clone())
    }

    /// The column that `expr` merely names, if it does.
    pub(crate) fn index_of(&self, expr: &Expr) -> Option<usize> {
        index_of(expr, &self.names)
    }

    pub(crate) fn facts(&self, expr: &Expr) -> Facts {
        Facts::of(expr, &self.names, &self.columns)
    }

    /// The origins of `exprs`, as a list.
    pub(crate) fn describe(&self, exprs: &[Expr]) -> String {
        Vec::from_iter(exprs.iter().map(|expr| self.facts(expr).origin)).join(", ")
    }

    /// Compiles `expr`, which must give a retracted row the value that it gave the inserted one.
    pub(crate) fn compile(&self, expr: &Expr) -> Result<Expression> {
        if self.flow.retraction().is_some() && crate::costly::is_unsteady(expr) {
            return refuse(format!(
                "{} differs each time that it is computed, so a row that holds it could not be taken back when its \
                 inputs change. Compute it from the source's rows, before the aggregate or join",
                self.facts(expr).origin
            ));
        }
        compile(expr, &self.names)
    }

    pub(crate) fn compile_order(&self, order: &[SortExpr]) -> Result<Vec<PhysicalSortExpr>> {
        Ok(create_physical_sort_exprs(order, &self.names, &ExecutionProps::new(), &PhysicalPlanningContext::default())?)
    }

    pub(crate) fn compile_call(&self, call: &Expr) -> Result<Call> {
        self.compile_check(call)?;
        let (props, context) = (ExecutionProps::new(), PhysicalPlanningContext::default());
        let lowered = LoweredAggregateBuilder::new(call, &self.names, &self.node.schema, &props, &context).build()?;
        Ok(Call { function: lowered.aggregate, filter: lowered.filter })
    }

    fn compile_check(&self, call: &Expr) -> Result<()> {
        match call {
            Expr::Alias(alias) => self.compile_check(&alias.expr),
            Expr::AggregateFunction(call) => {
                let params = &call.params;
                let order = params.order_by.iter().map(|sort| &sort.expr);
                let mut parts = params.args.iter().chain(params.filter.as_deref()).chain(order);
                parts.try_for_each(|part| self.compile(part).map(drop))
            }
            _ => Ok(()),
        }
    }

    /// Adds a step that yields columns like its input's.
    pub(crate) fn then(self, step: Step, label: Option<String>) -> Self {
        let schema = self.node.schema.clone();
        Self { node: Node { kind: Kind::Step(step), inputs: vec![self.node], schema, label }, ..self }
    }

    /// Computes `exprs`, as columns known by position.
    pub(crate) fn project(self, exprs: &[Expr]) -> Result<Self> {
        let compiled = exprs.iter().map(|expr| self.compile(expr)).collect::<Result<Vec<_>>>()?;
        let types: Vec<_> = compiled.iter().map(|expr| expr.data_type(&self.node.schema)).collect::<Result<_, _>>()?;
        let row_keys = row_keys::through(&self, exprs);
        let columns = exprs.iter().map(|expr| self.facts(expr)).collect();
        let schema = positional(types);
        let names = Arc::new(DFSchema::try_from(schema.clone())?);
        Ok(Self { node: projected(self.node, compiled, schema), names, columns, row_keys, ..self })
    }

    /// Puts `exprs` before the columns, which keep their names.
    pub(crate) fn prefix(self, exprs: Vec<Expr>) -> Result<Self> {
        let (count, old) = (exprs.len(), self.names.clone());
        let all: Vec<_> = exprs.into_iter().chain(self.all_columns()).collect();
        self.project(&all)?.keep_names(count, &old)
    }

    /// Moves the columns from `start` on before the others.
    pub(crate) fn rotated(self, start: usize) -> Result<Self> {
        let mut all = self.all_columns();
        all.rotate_left(start);
        self.project(&all)
    }

    /// Gives the columns after the first `count` the names `old`.
    pub(crate) fn keep_names(self, count: usize, old: &DFSchema) -> Result<Self> {
        // A name is new if it holds the width, which grows with each prefix.
        let field = |(index, kind)| Field::new(format!("#{}.{index}", self.columns.len()), kind, true);
        let new = self.types().take(count).enumerate().map(|column| (None, field(column).into()));
        let fields = new.chain(old.iter().map(|(qualifier, field)| (qualifier.cloned(), field.clone())));
        Ok(Self { names: Arc::new(DFSchema::new_with_metadata(fields.collect(), Default::default())?), ..self })
    }

    /// Gives the columns the names and types that the logical plan has for them.
    pub(crate) fn named(mut self, names: &DFSchemaRef) -> Self {
        let wanted = positional(names.fields().iter().map(|field| field.data_type().clone()));
        if wanted != self.node.schema {
            self.node = converted(self.node, wanted);
        }
        Self { names: names.clone(), ..self }
    }
}

pub(crate) fn index_of(expr: &Expr, names: &DFSchema) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => index_of(&alias.expr, names),
        Expr::Column(column) => names.maybe_index_of_column(column),
        _ => None,
    }
}

/// `input` with the schema `wanted`. A projection casts each column to the type that its schema gives it.
pub(crate) fn converted(input: Node, wanted: SchemaRef) -> Node {
    let all = (0..wanted.fields().len()).map(|index| Arc::new(Position::new("", index)) as _).collect();
    Node { kind: Kind::Step(Step::Project(all)), inputs: vec![input], schema: wanted, label: None }
}

/// `input` followed by a projection. Nodes that copy rows are first told to copy only the columns that it reads.
fn projected(mut input: Node, exprs: Vec<Expression>, schema: SchemaRef) -> Node {
    let picks: Option<Vec<_>> = exprs.iter().map(|expr| expr.downcast_ref::<Position>().map(Position::index)).collect();
    if let Some(picks) = picks
        && (picks.iter().copied().eq(0..input.schema.fields().len()) || narrow(&mut input.kind, &picks))
    {
        return Node { schema, ..input };
    }
    Node { kind: Kind::Step(Step::Project(exprs)), inputs: vec![input], schema, label: None }
}

fn narrow(kind: &mut Kind, picks: &[usize]) -> bool {
    fn pick<T: Copy>(output: &mut Vec<T>, picks: &[usize]) -> bool {
        // A column that is wanted twice is better copied once and shared.
        let is_distinct = picks.iter().collect::<BTreeSet<_>>().len() == picks.len();
        if is_distinct {
            *output = picks.iter().map(|&index| output[index]).collect();
        }
        is_distinct
    }
    match kind {
        Kind::Step(Step::Filter { output, .. }) => pick(output, picks),
        Kind::Step(Step::TableJoin(join)) => pick(&mut join.pairing.output, picks),
        Kind::Stateful(stateful) => match &mut stateful.operation {
            Operation::Join(join) => pick(&mut join.pairing.output, picks),
            _ => false,
        },
        _ => false,
    }
}
