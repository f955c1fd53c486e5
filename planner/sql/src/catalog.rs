//! The names that queries can use, and the steps from a query to a plan.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::datasource::empty::EmptyTable;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{LogicalPlan, ReturnFieldArgs};
use datafusion::prelude::SessionConfig;
use rillway_time::Zone;

use crate::bind::{Binder, Table};
use crate::error::{Error, Result, refuse};
use crate::frame::Function;
use crate::job::{ColumnKind, Insert, Relation, View};
use crate::limits::{check_merged_depth, check_plan, check_width, with_stack};
use crate::plans::same_name;
use crate::{rewrite, syntax, window};

/// A declared column that a connector supplies.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredColumn {
    /// Its name, type and nullability.
    pub field: Field,
    /// The key of `METADATA FROM`, if the value comes from the source's metadata and not from the record.
    pub metadata_key: Option<String>,
}

/// The relations, views and functions of a job.
#[derive(Debug, Clone)]
pub struct Catalog {
    state: SessionState,
    time_zone: Arc<str>,
    pub(crate) tables: Vec<(String, Table)>,
    pub(crate) attached: Vec<(String, Function)>,
}

impl Catalog {
    /// An empty catalog whose `TIMESTAMP`s are in `time_zone`: a name such as `Europe/Paris`, or an offset.
    pub fn new(time_zone: &str) -> Result<Self> {
        // Arrow does not know all of Spark's spellings, such as `PST`.
        let zone = Zone::parse(time_zone).map_err(|error| Error::new(error.to_string()))?.to_string();
        let time_zone = zone.as_str();
        let mut config = SessionConfig::new();
        let options = config.options_mut();
        options.execution.time_zone = Some(time_zone.to_owned());
        options.sql_parser.map_string_types_to_utf8view = false;
        options.sql_parser.parse_float_as_decimal = true;
        options.sql_parser.default_null_ordering = "nulls_min".to_owned();
        let builder = SessionStateBuilder::new().with_config(config).with_default_features();
        let mut builder = rillway_functions::install(builder, time_zone)?.with_optimizer_rules(rewrite::rules());
        builder.scalar_functions().get_or_insert_default().extend(window::functions());
        Ok(Self { state: builder.build(), time_zone: time_zone.into(), tables: Vec::new(), attached: Vec::new() })
    }

    /// The session that holds the functions and the settings, and makes physical plans.
    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// The session, to register functions in.
    pub fn state_mut(&mut self) -> &mut SessionState {
        &mut self.state
    }

    /// The zone of `TIMESTAMP` values.
    pub fn time_zone(&self) -> &str {
        &self.time_zone
    }

    /// The declared columns that are not computed, in order. Empty where the source has to describe itself.
    pub fn stored_columns(&self, relation: &Relation) -> Result<Vec<StoredColumn>> {
        check_width(relation.columns.len()).map_err(|error| error.within(&relation.place))?;
        let binder = Binder::new(self, &relation.file);
        let mut stored = Vec::new();
        for column in &relation.columns {
            if let ColumnKind::Stored { data_type, nullable, metadata_key } = &column.kind {
                let data_type = binder.data_type(data_type).map_err(|error| binder.place(error, column.name.span))?;
                let field = Field::new(&column.name.value, data_type, *nullable);
                stored.push(StoredColumn { field, metadata_key: metadata_key.clone() });
            }
        }
        Ok(stored)
    }

    /// Makes the relation's name stand for a scan of `provider`, then its computed columns, then its watermark.
    ///
    /// The provider's schema is that of [`Self::stored_columns`], or its own where none are declared.
    pub fn add_relation(&mut self, relation: &Relation, provider: Arc<dyn TableProvider>) -> Result<()> {
        let table = with_stack(|| Binder::new(self, &relation.file).declared(relation, provider));
        self.add(&relation.name, table).map_err(|error| error.within(&relation.place))
    }

    /// Adds a relation with the columns that it declares and no rows, for a caller that reads the rows itself.
    pub fn declare(&mut self, relation: &Relation) -> Result<()> {
        let fields = Vec::from_iter(self.stored_columns(relation)?.into_iter().map(|column| column.field));
        self.add_relation(relation, Arc::new(EmptyTable::new(Arc::new(Schema::new(fields)))))
    }

    /// Makes the view's name stand for its query, which may use the names that were added before it.
    pub fn add_view(&mut self, view: &View) -> Result<()> {
        let table = with_stack(|| Binder::new(self, &view.file).query(&view.query)?.renamed(&view.columns));
        self.add(&view.name, table).map_err(|error| error.within(&view.place))
    }

    /// Makes `name` stand for a plan that was built without SQL.
    pub fn add_plan(&mut self, name: &str, plan: LogicalPlan) -> Result<()> {
        self.add(name, Ok(Table::of(plan)))
    }

    /// The type that values of all of `types` widen to, which by Spark's rules is that of their `coalesce`.
    pub(crate) fn common_type(&self, types: &[DataType]) -> Result<DataType> {
        let widened = |a: &DataType, b: &DataType| {
            let arg_fields = &[a, b].map(|data_type| Arc::new(Field::new("", data_type.clone(), true)));
            let call = ReturnFieldArgs { arg_fields, scalar_arguments: &[None, None] };
            let result = self.state.scalar_functions().get("coalesce")?.return_field_from_args(call).ok()?;
            Some(result.data_type().clone())
        };
        types.iter().try_fold(DataType::Null, |common, next| match &common {
            _ if common == *next || *next == DataType::Null => Ok(common),
            DataType::Null => Ok(next.clone()),
            _ => widened(&common, next).ok_or_else(|| {
                let [a, b] = [&common, next].map(rillway_functions::type_name);
                Error::new(format!("{a} and {b} have no common type. Cast one to the other"))
                    .of_class("DATATYPE_MISMATCH.DATA_DIFF_TYPES")
            }),
        })
    }

    fn add(&mut self, name: &str, table: Result<Table>) -> Result<()> {
        if self.tables.iter().any(|(other, _)| same_name(name, other)) {
            refuse!("`{name}` is declared twice. Give each source, table and view a name of its own");
        }
        self.tables.push((name.to_owned(), table?));
        Ok(())
    }

    /// The plan of an `INSERT`'s query, neither analyzed nor optimized.
    pub fn plan_insert(&self, insert: &Insert) -> Result<LogicalPlan> {
        with_stack(|| Binder::new(self, &insert.file).query(&insert.query)?.into_result())
            .map_err(|error: Error| error.within(&insert.place))
    }

    /// The plan of one query, neither analyzed nor optimized.
    pub fn plan_sql(&self, query: &str) -> Result<LogicalPlan> {
        const FILE: &str = "query";
        with_stack(|| Binder::new(self, FILE).query(&*syntax::parse_query(query, FILE)?)?.into_result())
    }

    /// Lowers windows and subqueries, coerces types, and optimizes in ways that are sound for a stream.
    ///
    /// The result keeps the output's names, every watermark, every call of a volatile function or the clock, and
    /// the order of joins. It holds no subquery, and every scan reads only the columns that the query needs.
    pub fn optimize(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        with_stack(|| {
            check_plan(&plan)?;
            check_merged_depth(&plan)?;
            Ok(rewrite::optimize(plan, self)?)
        })
    }

    /// Turns a plan that is not yet optimized into one that the session runs as a batch.
    pub fn batch_plan(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.static_plan(self.optimize(plan)?)
    }

    /// Turns a part of an optimized plan into one with the same columns that the session runs as a batch.
    pub fn static_plan(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        with_stack(|| Ok(rewrite::to_batch(plan)?))
    }
}
