//! One DataFrame, with a table join, a window and two functions of its own, run as a stream and as a batch.

use std::sync::Arc;

use rillway::arrow::array::{ArrayRef, AsArray, StringArray};
use rillway::arrow::datatypes::{DataType, Int64Type};
use rillway::arrow::util::pretty::pretty_format_batches;
use rillway::datafusion::common::{Result as Evaluated, ScalarValue};
use rillway::datafusion::logical_expr::{Accumulator, ColumnarValue, Volatility, create_udaf, create_udf};
use rillway::functions::{call, col, sum, window};
use rillway::processor::{UserResult, write_rows};
use rillway::{JoinType, OutputMode, Registry, RunOptions, Session, Settings, Trigger};
use rillway_basic::MemoryConnector;
use serde_json::json;

/// The sum of squares. Its state is that sum, so states merge by adding.
#[derive(Debug, Default)]
struct SumOfSquares(i64);

impl Accumulator for SumOfSquares {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Evaluated<()> {
        self.0 += values[0].as_primitive::<Int64Type>().iter().flatten().map(|value| value * value).sum::<i64>();
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Evaluated<()> {
        self.0 += states[0].as_primitive::<Int64Type>().iter().flatten().sum::<i64>();
        Ok(())
    }

    fn state(&mut self) -> Evaluated<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn evaluate(&mut self) -> Evaluated<ScalarValue> {
        Ok(self.0.into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

fn shout(arguments: &[ColumnarValue]) -> Evaluated<ColumnarValue> {
    let texts = &ColumnarValue::values_to_arrays(arguments)?[0];
    let loud: StringArray =
        texts.as_string::<i32>().iter().map(|text| text.map(|text| text.to_uppercase() + "!")).collect();
    Ok(ColumnarValue::Array(Arc::new(loud)))
}

#[tokio::main]
async fn main() -> UserResult {
    let memory = MemoryConnector::default();
    let mut session = Session::new(Registry::default().with(memory.clone()), Settings::default())?;
    let (text, number, fixed) = (DataType::Utf8, DataType::Int64, Volatility::Immutable);
    session.register_udf(create_udf("shout", vec![text.clone()], text, fixed, Arc::new(shout)))?;
    let start = Arc::new(|_: rillway::datafusion::logical_expr::function::AccumulatorArgs<'_>| {
        Ok(Box::new(SumOfSquares::default()) as _)
    });
    session.register_udaf(create_udaf(
        "sum_of_squares",
        vec![number.clone()],
        number.clone().into(),
        fixed,
        start,
        vec![number].into(),
    ))?;

    let sales = session.read_stream("sales").connector("memory").schema("sku INT, qty BIGINT, ts TIMESTAMP");
    let sales = sales.option("max_rows_per_epoch", 2).load().await?;
    let rows = [(1, 2, "10:05"), (2, 1, "10:20"), (1, 3, "10:50"), (1, 4, "11:10")];
    let rows = rows.map(|(sku, qty, time)| json!({"sku": sku, "qty": qty, "ts": format!("2025-03-01T{time}:00Z")}));
    memory.push("sales", write_rows(&sales.schema(), &rows)?);
    let items = session.sql("SELECT * FROM VALUES (1, 'tea'), (2, 'jam') AS items(sku, name)")?.alias("items")?;

    let hourly = sales
        .with_watermark("ts", "10 minutes")?
        .join(items, JoinType::Inner, col("sales.sku").eq(col("items.sku")))?
        .group_by([call("shout", [col("name")]).alias("item"), window(col("ts"), "1 hour")])
        .agg([sum(col("qty")).alias("sold"), call("sum_of_squares", [col("qty")]).alias("squares")])?
        .select([col("item"), col("window.start"), col("sold"), col("squares")])?
        .order_by([col("start").sort(true, true), col("item").sort(true, true)])?;

    let mut options = RunOptions::default();
    options.trigger = Trigger::AvailableNow;
    let query = hourly
        .clone()
        .write_stream("hourly")
        .connector("memory")
        .output_mode(OutputMode::Complete)
        .start(&options)
        .await?;
    query.await_termination().await?;
    let streamed = pretty_format_batches(&memory.rows("hourly").ok_or("the sink was not opened")?.1)?.to_string();
    println!("after epoch {}:\n{streamed}", query.last_progress().ok_or("no epoch ran")?.batch_id);

    assert_eq!(streamed, pretty_format_batches(&hourly.collect().await?)?.to_string(), "the batch answer is the same");
    Ok(())
}
