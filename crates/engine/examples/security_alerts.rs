//! Joins two security logs: a login from a new place, followed within ten minutes by a large download, is an alert.

use std::sync::mpsc;
use std::time::Duration;

use rillway::functions::{col, interval, lit};
use rillway::processor::{UserResult, write_rows};
use rillway::{JoinType, Registry, RunOptions, Session, Settings};
use rillway_basic::MemoryConnector;
use serde::Deserialize;
use serde_json::json;

#[derive(Debug, PartialEq, Deserialize)]
struct Alert {
    user: String,
    country: String,
    megabytes: f64,
}

#[tokio::main]
async fn main() -> UserResult {
    let memory = MemoryConnector::default();
    let session = Session::new(Registry::default().with(memory.clone()), Settings::default())?;
    let log = |name, columns| session.read_stream(name).connector("memory").schema(columns).load();
    let logins = log("logins", "user STRING, country STRING, is_new_place BOOLEAN, ts TIMESTAMP").await?;
    let downloads = log("downloads", "user STRING, bytes BIGINT, ts TIMESTAMP").await?;
    let (login_columns, download_columns) = (logins.schema(), downloads.schema());

    // The time bound lets the watermark free both logs' rows.
    let soon_after =
        col("downloads.ts").between(col("logins.ts"), col("logins.ts") + interval(Duration::from_secs(600)));
    let large = downloads.with_watermark("ts", "1 minute")?.filter(col("bytes").gt(lit(100_000_000)))?;
    let alerts = logins
        .with_watermark("ts", "1 minute")?
        .filter(col("is_new_place"))?
        .join(large, JoinType::Inner, col("logins.user").eq(col("downloads.user")).and(soon_after))?
        .select([col("logins.user"), col("country"), (col("bytes") / lit(1_000_000)).alias("megabytes")])?;

    let (pager, pages) = mpsc::channel();
    let query = alerts
        .write_stream("alerts")
        .foreach(move |alert: Alert| Ok(pager.send(alert)?))
        .start(&RunOptions::default())
        .await?;

    let at = |time| format!("2025-03-01T{time}:00Z");
    let rows = [("ana", "NZ", true, "09:00"), ("bo", "SE", false, "09:01"), ("cy", "BR", true, "09:02")];
    let rows = rows.map(|(user, country, is_new, time)| json!({"user": user, "country": country, "is_new_place": is_new, "ts": at(time)}));
    memory.push("logins", write_rows(&login_columns, &rows)?);
    let rows = [("ana", 750_500_000, "09:04"), ("bo", 900_000_000, "09:05"), ("cy", 800_000_000, "09:30")];
    memory.push(
        "downloads",
        write_rows(
            &download_columns,
            &rows.map(|(user, bytes, time)| json!({"user": user, "bytes": bytes, "ts": at(time)})),
        )?,
    );
    memory.close("logins");
    memory.close("downloads");
    query.await_termination().await?;

    let alerts: Vec<_> = pages.try_iter().collect();
    println!("{alerts:#?}");
    assert_eq!(alerts, [Alert { user: "ana".into(), country: "NZ".into(), megabytes: 750.5 }]);
    Ok(())
}
