//! Joins a stream with a slow service, in SQL, and prints how many look-ups a second one task makes.
//!
//! The service is a TCP server on loopback that takes one key a request and answers after 50 ms.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rillway::arrow::array::{AsArray, Int64Array, RecordBatch};
use rillway::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use rillway::connector::{self, Lookup, LookupOptions};
use rillway::processor::{UserResult, read_rows};
use rillway::{Registry, RunOptions, Session, Settings, Trigger};
use rillway_basic::MemoryConnector;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const ORDERS: i64 = 5_000;

/// Answers each customer's id with their credit, which is twice the id.
async fn serve(listener: TcpListener) -> std::io::Result<()> {
    loop {
        let (mut client, _) = listener.accept().await?;
        tokio::spawn(async move {
            let customer = client.read_i64().await?;
            tokio::time::sleep(Duration::from_millis(50)).await;
            client.write_i64(customer * 2).await
        });
    }
}

struct Credit(SocketAddr);

#[async_trait]
impl Lookup for Credit {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(["customer", "credit"].map(|name| Field::new(name, DataType::Int64, true)).to_vec()))
    }

    fn key(&self) -> Vec<usize> {
        vec![0]
    }

    async fn get(&self, keys: RecordBatch) -> connector::Result<RecordBatch> {
        let ask = async |customer: i64| {
            let mut server = TcpStream::connect(self.0).await?;
            server.write_i64(customer).await?;
            server.read_i64().await
        };
        let mut credits = Vec::new();
        for &customer in keys.column(0).as_primitive::<Int64Type>().values() {
            credits.push(ask(customer).await.map_err(|error| connector::Error::Failed(error.to_string()))?);
        }
        Ok(RecordBatch::try_new(self.schema(), vec![keys.column(0).clone(), Arc::new(Int64Array::from(credits))])?)
    }
}

#[tokio::main]
async fn main() -> UserResult {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let service = Credit(listener.local_addr()?);
    tokio::spawn(serve(listener));

    let memory = MemoryConnector::default();
    let mut session = Session::new(Registry::default().with(memory.clone()), Settings::default())?;
    let mut calls = LookupOptions::default();
    (calls.batch_size, calls.concurrency) = (1, 100);
    session.register_lookup("credit", service, calls)?;
    let sql = "CREATE SOURCE orders (customer BIGINT) WITH (connector = 'memory', max_rows_per_epoch = 1000);
               CREATE SINK checked WITH (connector = 'memory');
               INSERT INTO checked SELECT customer, credit FROM orders JOIN credit USING (customer);";
    let job = session.execute(sql).await?;
    memory.push(
        "orders",
        RecordBatch::try_from_iter([("customer", Arc::new(Int64Array::from_iter_values(0..ORDERS)) as _)])?,
    );

    let (mut options, began) = (RunOptions::default(), Instant::now());
    options.trigger = Trigger::AvailableNow;
    job.start(&options).await?[0].await_termination().await?;
    println!("{:.0} look-ups a second in one task", ORDERS as f64 / began.elapsed().as_secs_f64());

    let mut rows: Vec<(i64, i64)> = Vec::new();
    for batch in memory.rows("checked").ok_or("the sink was not opened")?.1 {
        rows.extend(read_rows::<(i64, i64)>(&batch)?);
    }
    assert!(rows.into_iter().eq((0..ORDERS).map(|customer| (customer, customer * 2))), "every row is there, in order");
    Ok(())
}
