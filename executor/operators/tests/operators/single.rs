//! Runs the plan of a query in one partition, without an executor. The benchmarks use it too.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use datafusion::datasource::empty::EmptyTable;
use rillway_connector::{Epoch, EventTime, OutputMode};
use rillway_operators::{Chunk, Exchange, JoinTable, Operator, Pipeline, StepContext, Task, Tick, operator};
use rillway_planner::plan::{Kind, Node, Step};
use rillway_planner::{Input, Plan, Request};
use rillway_sql::{Catalog, Statement, parse_job};
use rillway_state::{MemoryBackend, Partitioner, Table};

const RELATIONS: &str = "
    CREATE SOURCE events (k BIGINT, name STRING, ts TIMESTAMP, WATERMARK FOR ts DELAY '0 seconds') WITH (connector = 'x');
    CREATE TABLE names (name STRING) WITH (connector = 'x');";

/// Rows of `events` with these keys and times in milliseconds. The name is `n` and the key's last digit.
pub(crate) fn events(rows: impl Iterator<Item = (i64, i64)>) -> RecordBatch {
    let (keys, millis): (Vec<_>, Vec<_>) = rows.unzip();
    let names = StringArray::from_iter_values(keys.iter().map(|key| format!("n{}", key % 10)));
    let times =
        TimestampMicrosecondArray::from_iter_values(millis.iter().map(|millis| millis * 1_000)).with_timezone("UTC");
    RecordBatch::try_from_iter([
        ("k", Arc::new(Int64Array::from(keys)) as ArrayRef),
        ("name", Arc::new(names)),
        ("ts", Arc::new(times)),
    ])
    .unwrap()
}

pub(crate) struct Single {
    plan: Plan,
    pub(crate) operators: HashMap<String, (Arc<dyn Operator>, Vec<Table>)>,
    tables: HashMap<usize, Arc<JoinTable>>,
    tick: Tick,
}

impl Single {
    /// Plans `sql` over the source `events`, and the table `names`, which holds `n0` to `n4`.
    pub(crate) fn new(sql: &str, mode: OutputMode) -> Self {
        let mut catalog = Catalog::new("UTC").unwrap();
        for statement in parse_job(RELATIONS, "job").unwrap().statements {
            let (Statement::Source(relation) | Statement::Table(relation)) = statement else { continue };
            let fields: Vec<_> =
                catalog.stored_columns(&relation).unwrap().into_iter().map(|column| column.field).collect();
            catalog
                .add_relation(&relation, Arc::new(EmptyTable::new(Arc::new(arrow::datatypes::Schema::new(fields)))))
                .unwrap();
        }
        let query = catalog.optimize(catalog.plan_sql(sql).unwrap()).unwrap();
        let mut request = Request::new(&query, mode, catalog.state());
        request.inputs = &|scan| {
            if scan.table_name.table() == "names" { Input::Table } else { Input::Stream("events".to_owned()) }
        };
        let plan = rillway_planner::plan(&request).unwrap();
        let operators = plan.stateful().into_iter().map(|(node, stateful)| {
            let operator = operator(node, stateful).unwrap();
            let backend = MemoryBackend::default();
            let tables = operator.tables().iter().map(|spec| Table::new(spec, &backend).unwrap()).collect();
            (stateful.name.clone(), (operator, tables))
        });
        let never = EventTime::MIN;
        let tick = Tick {
            epoch: Epoch(0),
            step: 0,
            previous_watermark: never,
            watermark: never,
            processing_time: EventTime(0),
        };
        Self { operators: operators.collect(), plan, tables: HashMap::new(), tick }
    }

    /// Runs one epoch over `batches`, after which the watermark is at `millis`.
    pub(crate) fn epoch(&mut self, batches: &[RecordBatch], millis: i64) -> Vec<Chunk> {
        (self.tick.previous_watermark, self.tick.watermark) = (self.tick.watermark, EventTime(millis * 1_000));
        self.tick.epoch = self.tick.epoch.next();
        self.operators.values_mut().flat_map(|(_, tables)| tables).for_each(|table| drop(table.take_changes()));
        self.run(&self.plan.root.clone(), batches)
    }

    fn run(&mut self, node: &Node, batches: &[RecordBatch]) -> Vec<Chunk> {
        let inputs: Vec<_> = node.inputs.iter().map(|input| self.run(input, batches)).collect();
        let mut output = Vec::new();
        let mut out = |chunk| {
            output.push(chunk);
            Ok(())
        };
        match &node.kind {
            Kind::Scan(source) => {
                return batches
                    .iter()
                    .map(|rows| Chunk::insert(rows.project(&self.plan.sources[source].columns).unwrap()))
                    .collect();
            }
            Kind::Union | Kind::Seed(_) => return inputs.concat(),
            Kind::Step(step) => {
                if let Step::TableJoin(join) = step {
                    let names = || events((0..5).map(|key| (key, 0))).project(&[1]).unwrap();
                    self.tables.entry(join.table).or_insert_with(|| Arc::new(JoinTable::new(join, names()).unwrap()));
                }
                let (steps, mut context) = (
                    Pipeline::default().preceded_by(step.clone(), node.schema.clone()),
                    StepContext::new(self.tick, &self.tables),
                );
                inputs.concat().into_iter().for_each(|chunk| steps.run(chunk, &mut context, &mut out).unwrap());
            }
            Kind::Stateful(stateful) => {
                let (operator, tables) = self.operators.get_mut(&stateful.name).unwrap();
                let shuffle = |(input, chunks): (usize, Vec<Chunk>)| {
                    let mut exchange =
                        Exchange::new(operator.as_ref(), stateful, input, Partitioner::new(1), &self.tick).unwrap();
                    chunks.into_iter().for_each(|chunk| exchange.push(chunk).unwrap());
                    exchange.finish().unwrap().shares.remove(0)
                };
                let inputs = inputs.into_iter().enumerate().map(shuffle).collect();
                operator
                    .process(Task { inputs, tables, tick: self.tick, is_first: true, late: &mut 0 }, &mut out)
                    .unwrap();
            }
        }
        output
    }
}
