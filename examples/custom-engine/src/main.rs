//! An engine made of the planner and the micro-batch executor, with a source and a state store of its own.
//!
//! `custom-engine QUERY END CHECKPOINT` keeps a query over `numbers (n BIGINT)` current, as they count up to `END`.

mod source;
mod store;

use std::sync::Arc;

use rillway_basic::ConsoleConnector;
use rillway_connector::{Connector, Numbered, Options, OutputMode, SinkDefinition, Source};
use rillway_driver::{Query, QuerySource, Trigger};
use rillway_microbatch::MicroBatch;
use rillway_planner::Request;
use rillway_sql::{Catalog, Statement, parse_job};
use rillway_stages::Setup;
use rillway_storage::Folder;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [sql, end, checkpoint] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: custom-engine QUERY END CHECKPOINT".into());
    };
    let mut catalog = Catalog::new("UTC")?;
    for statement in parse_job("CREATE SOURCE numbers (n BIGINT) WITH (connector = 'own')", "numbers")?.statements {
        if let Statement::Source(source) = statement {
            catalog.declare(&source)?;
        }
    }
    let (logical, mode) = (catalog.optimize(catalog.plan_sql(sql)?)?, OutputMode::Update);
    let plan = rillway_planner::plan(&Request::new(&logical, mode, catalog.state()))?;

    let numbers: Arc<dyn Source> = Arc::new(Numbered::new(source::Below(end.parse()?)));
    let setup = Setup::new([("numbers".to_owned(), Arc::clone(&numbers))], "answer", Arc::new(store::Trees));
    let schema = Arc::clone(&plan.root.schema);
    let answer = SinkDefinition { name: "answer".into(), schema, mode, key: None, time_zone: "UTC".into() };
    let sink = ConsoleConnector::default().sink(&answer, &mut Options::new([("format", "json")])?).await?;

    let mut query = Query::new("answer", sink, mode, Box::new(MicroBatch::new(&plan, setup)?));
    query.sources.insert("numbers".to_owned(), QuerySource::new(numbers, None));
    (query.checkpoint, query.trigger) = (Some(Folder::open(checkpoint)?), Trigger::AvailableNow);
    let (_stop, stopped) = tokio::sync::watch::channel(false);
    Ok(query.recover().await?.run(stopped).await?)
}
