//! Plans queries over two sources with watermarks, one without, a changelog and a static table.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::TableScan;
use rillway_connector::OutputMode;
use rillway_planner::{Input, Plan, Request, Result};
use rillway_sql::{Catalog, Statement, parse_job};

const RELATIONS: &str = "
    CREATE SOURCE a (k STRING, v BIGINT, ts TIMESTAMP, WATERMARK FOR ts DELAY '5 seconds') WITH (connector = 'x');
    CREATE SOURCE b (k STRING, v BIGINT, ts TIMESTAMP, WATERMARK FOR ts DELAY '5 seconds') WITH (connector = 'x');
    CREATE SOURCE untimed (k STRING, v BIGINT, ts TIMESTAMP) WITH (connector = 'x');
    CREATE SOURCE changes (k STRING, v BIGINT) WITH (connector = 'x');
    CREATE TABLE t (k STRING, w BIGINT) WITH (connector = 'x');";

pub(crate) fn plan_with(mode: OutputMode, query: &str, time_to_live: Option<i64>) -> Result<Plan> {
    plan_in("UTC", mode, query, time_to_live)
}

pub(crate) fn plan_in(zone: &str, mode: OutputMode, query: &str, time_to_live: Option<i64>) -> Result<Plan> {
    let mut catalog = Catalog::new(zone).unwrap();
    for statement in parse_job(RELATIONS, "job.sql").unwrap().statements {
        let (Statement::Source(relation) | Statement::Table(relation)) = statement else { unreachable!() };
        let fields = Vec::from_iter(catalog.stored_columns(&relation).unwrap().into_iter().map(|column| column.field));
        catalog.add_relation(&relation, Arc::new(EmptyTable::new(Arc::new(Schema::new(fields))))).unwrap();
    }
    let inputs = |scan: &TableScan| match scan.table_name.table() {
        "t" => Input::Table,
        "changes" => Input::Changelog("changes".to_owned()),
        name => Input::Stream(name.to_owned()),
    };
    let query = &catalog.optimize(catalog.plan_sql(query).unwrap()).unwrap();
    let mut request = Request::new(query, mode, catalog.state());
    (request.inputs, request.time_to_live) = (&inputs, time_to_live);
    rillway_planner::plan(&request)
}

pub(crate) fn plan(mode: OutputMode, query: &str) -> Plan {
    plan_with(mode, query, None).unwrap_or_else(|error| panic!("{query}: {error}"))
}
