//! Spark's recorded streaming queries: all of them plan, and a batch gives Spark's rows where it can.

use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::json::ReaderBuilder;
use rillway_sql::{Catalog, Result};
use serde_json::Value;

use crate::fixture::{declare, lines, run};

/// The refusals that need no knowledge of streams.
const REFUSED_HERE: [&str; 4] =
    ["slide_longer_than_window", "unknown_column", "unknown_function", "window_of_zero_length"];

fn items(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

fn catalog_of(case: &Value) -> Result<Catalog> {
    let mut catalog = Catalog::new("UTC")?;
    for (name, relation) in ["sources", "tables"].iter().filter_map(|kind| case[kind].as_object()).flatten() {
        let mut columns = relation["columns"].as_str().unwrap().to_owned();
        if let (Some(time), Some(delay)) =
            (relation["watermark"]["column"].as_str(), relation["watermark"]["delay"].as_str())
        {
            columns += &format!(", WATERMARK FOR {time} DELAY '{delay}'");
        }
        let added = items(&case["steps"]).into_iter().flat_map(|step| items(&step["add"][name]));
        let rows: Vec<_> = items(&relation["rows"]).into_iter().chain(added).collect();
        declare(&mut catalog, &format!("CREATE SOURCE {name} ({columns}) WITH ()"), |_| rows.clone())?;
    }
    Ok(catalog)
}

/// Doubles are compared to the precision of a float.
fn comparable(batches: Vec<RecordBatch>, ordered: bool) -> Vec<String> {
    let rounded = |batch: &RecordBatch| {
        let columns = batch.columns().iter().map(|column| match column.data_type() {
            DataType::Float64 => ("", arrow::compute::cast(column, &DataType::Float32).unwrap()),
            _ => ("", column.clone()),
        });
        RecordBatch::try_from_iter(columns).unwrap()
    };
    let mut lines = lines(&batches.iter().map(rounded).collect::<Vec<_>>());
    if !ordered {
        lines.sort();
    }
    lines
}

fn read(rows: &[Value], schema: SchemaRef) -> Vec<RecordBatch> {
    let text: String = rows.iter().map(|row| format!("{row}\n")).collect();
    let reader = ReaderBuilder::new(schema).with_strict_mode(true).build(text.as_bytes()).unwrap();
    reader.map(|batch| batch.unwrap()).collect()
}

fn check(folder: &str, name: &str, case: &Value) -> Result<(), String> {
    let catalog = catalog_of(case).map_err(|error| error.to_string())?;
    let planned = catalog.plan_sql(case["query"].as_str().unwrap());
    let optimized = planned.clone().and_then(|plan| catalog.optimize(plan));
    if folder == "rejected" && REFUSED_HERE.contains(&name) {
        let message = optimized.err().ok_or("it was not refused")?.to_string();
        return if message.contains(case["mentions"].as_str().unwrap()) { Ok(()) } else { Err(message) };
    }
    let schema = optimized.map_err(|error| error.to_string())?.schema().inner().clone();
    let got = planned.and_then(|plan| run(&catalog, plan)).map_err(|error| error.to_string())?;
    let mut steps: Vec<_> = items(&case["steps"]).iter().map(|step| items(&step["expect"])).collect();
    let is_stateless =
        folder == "stateless" || (folder == "static_join" && !case["query"].to_string().contains("sum("));
    let wanted = match case["output_mode"].as_str() {
        Some("complete") if folder != "rejected" => steps.pop().unwrap_or_default(),
        _ if is_stateless => steps.concat(),
        _ => return Ok(()),
    };
    let ordered = case["ordered"] == true;
    let (got, wanted) = (comparable(got, ordered), comparable(read(&wanted, schema), ordered));
    if got == wanted { Ok(()) } else { Err(format!("got {got:?}, wanted {wanted:?}")) }
}

#[test]
fn recorded_queries_plan_and_give_sparks_rows_as_a_batch() {
    let root = Path::new("../..").join("tests/conformance");
    let folders = root.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    let files = folders.flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
    let (mut count, mut failures) = (0, Vec::new());
    for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "json")) {
        let case = serde_json::from_str(&std::fs::read_to_string(&file).unwrap()).unwrap();
        let (folder, name) = (file.parent().unwrap().file_name().unwrap(), file.file_stem().unwrap());
        let (folder, name) = (folder.to_str().unwrap(), name.to_str().unwrap());
        failures.extend(check(folder, name, &case).err().map(|problem| format!("{folder}/{name}: {problem}")));
        count += 1;
    }
    assert!(count > 100 && failures.is_empty(), "{} of {count} failed:\n{}", failures.len(), failures.join("\n"));
}
