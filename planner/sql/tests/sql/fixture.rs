//! Catalogs over rows in memory, and batch runs on them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::json::ReaderBuilder;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::datasource::MemTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::collect;
use rillway_sql::{Catalog, Result, Statement, parse_job};
use serde_json::Value;

/// Adds the relations and views of `job`. Each relation holds the rows that `rows` gives for its name.
pub(crate) fn declare(catalog: &mut Catalog, job: &str, rows: impl Fn(&str) -> Vec<Value>) -> Result<()> {
    for statement in parse_job(job, "job.sql")?.statements {
        match statement {
            Statement::Source(relation) | Statement::Table(relation) => {
                let fields: Vec<_> =
                    catalog.stored_columns(&relation)?.into_iter().map(|column| column.field).collect();
                let schema = Arc::new(Schema::new(fields));
                let text: String = rows(&relation.name).iter().map(|row| format!("{row}\n")).collect();
                let batches =
                    ReaderBuilder::new(schema.clone()).build(text.as_bytes()).unwrap().map(|batch| batch.unwrap());
                catalog.add_relation(&relation, Arc::new(MemTable::try_new(schema, vec![batches.collect()])?))?;
            }
            Statement::View(view) => catalog.add_view(&view)?,
            Statement::Insert(insert) => drop(catalog.optimize(catalog.plan_insert(&insert)?)?),
            Statement::Sink(_) | Statement::Set { .. } => {}
        }
    }
    Ok(())
}

/// The tables of `answers/tables.json`.
pub(crate) fn catalog_in(zone: &str) -> Catalog {
    let tables: Value = serde_json::from_str(include_str!("answers/tables.json")).unwrap();
    let mut catalog = Catalog::new(zone).unwrap();
    for (name, table) in tables.as_object().unwrap() {
        let watermark = table["time"].as_str().map(|time| format!(", WATERMARK FOR {time} DELAY '5 seconds'"));
        let columns = table["columns"].as_str().unwrap();
        let job = format!("CREATE SOURCE {name} ({columns}{}) WITH ()", watermark.unwrap_or_default());
        declare(&mut catalog, &job, |_| table["rows"].as_array().unwrap().clone()).unwrap();
    }
    catalog
}

pub(crate) fn catalog() -> Catalog {
    catalog_in("UTC")
}

pub(crate) fn run(catalog: &Catalog, plan: LogicalPlan) -> Result<Vec<RecordBatch>> {
    let streaming = catalog.optimize(plan.clone())?;
    let plan = catalog.batch_plan(plan)?;
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let physical = catalog.state().create_physical_plan(&plan).await?;
        let types = |schema: &Schema| schema.fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>();
        assert_eq!(types(&physical.schema()), types(streaming.schema().as_arrow()), "{streaming}");
        Ok(collect(physical, catalog.state().task_ctx()).await?)
    })
}

/// One line for each row, with ` | ` between its values.
pub(crate) fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut lines = Vec::new();
    for batch in batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        let line = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(" | ");
        lines.extend((0..batch.num_rows()).map(line));
    }
    lines
}
