//! Sources and tables that Debezium feeds.

use crate::fixture::*;

const TIME: &str = "changed TIMESTAMP METADATA FROM 'source.ts_ms'";

/// A change of a price at a second. A row is written as `sku=price`, or as nothing.
fn change(op: &str, before: &str, after: &str, second: u64) -> String {
    let row = |row: &str| {
        row.split_once('=').map_or("null".into(), |(sku, price)| format!(r#"{{"sku":"{sku}","price":{price}}}"#))
    };
    let (before, after) = (row(before), row(after));
    format!(r#"{{"before":{before},"after":{after},"source":{{"ts_ms":{second}000}},"op":"{op}"}}"#) + "\n"
}

/// Tea costs 2 from second 10 and 3 from second 20. Jam costs 5 from second 10 until second 30. Oil costs 7 from 40.
fn history() -> [String; 2] {
    [
        change("r", "", "tea=2", 10) + &change("c", "", "jam=5", 10),
        change("u", "tea=2", "tea=3", 20) + &change("d", "jam=5", "", 30) + "null\n" + &change("c", "", "oil=7", 40),
    ]
}

fn prices(kind: &str, columns: &str) -> String {
    format!(
        "CREATE {kind} prices (sku STRING, price INT, {columns})
         WITH (connector = 'file', path = 'prices', format = 'debezium-json');"
    )
}

#[test]
fn orders_join_the_price_of_their_time() {
    let prices = prices("SOURCE", &format!("{TIME}, WATERMARK FOR changed DELAY '0 seconds'"));
    let orders = source("id BIGINT, sku STRING, ts AS timestamp_seconds(id), WATERMARK FOR ts DELAY '0 seconds'", "");
    let query = "SELECT o.id, o.sku, p.price, second(p.changed) AS since FROM events o
                 LEFT JOIN prices FOR SYSTEM_TIME AS OF o.ts AS p ON p.sku = o.sku";
    let work = Work::new(&format!("{prices} {orders} {SINK} INSERT INTO result {query};"));
    let orders = [(5, "tea"), (15, "tea"), (20, "tea"), (29, "jam"), (31, "jam"), (45, "oil")];
    let [first, second] = history();
    work.write("in/a", orders.map(|(id, sku)| format!("{{\"id\":{id},\"sku\":\"{sku}\"}}\n")).concat());
    work.write("prices/a", first).run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["5 tea"]);
    work.write("prices/b", second).run(DRAIN).ok();
    let expected = ["15 tea 2 10", "20 tea 3 20", "29 jam 5 10", "31 jam", "45 oil 7 40", "5 tea"];
    assert_eq!(work.rows("out"), expected);
    // A batch sees only the rows that are left, so it would give other prices.
    work.run("batch job.sql").exits(2, &["`prices`", "--drain"]);
}

#[test]
fn aggregates_and_changelog_output_follow_the_changes() {
    let cases = [
        ("complete", "SELECT count(*) AS n, sum(price) AS total, min(price) AS least FROM prices", &["2 10 3"][..]),
        (
            "changelog",
            "SELECT sku, price FROM prices",
            &["jam 5 +", "jam 5 -", "oil 7 +", "tea 2 +", "tea 2 -", "tea 3 +"],
        ),
    ];
    for (mode, query, expected) in cases {
        let work = Work::new(&format!("{} {} INSERT INTO result {query};", prices("SOURCE", TIME), sink(mode)));
        for (name, changes) in ["prices/a", "prices/b"].into_iter().zip(history()) {
            work.write(name, changes).run(CATCH_UP).ok();
        }
        assert_eq!(work.rows("out"), expected);
    }
}

#[test]
fn the_time_of_a_change_is_refused_wherever_a_delete_would_miss_its_row() {
    let job = |query: &str| {
        let prices = prices("SOURCE", &format!("{TIME}, WATERMARK FOR changed DELAY '0 seconds'"));
        let work = Work::new(&format!("{prices} {} INSERT INTO result {query};", sink("complete")));
        work.write("prices/a", history().concat());
        work
    };
    let misuses = [
        "SELECT * FROM prices",
        "SELECT sku, max(changed) AS last FROM prices GROUP BY sku",
        "SELECT sku FROM (SELECT sku, second(changed) AS s FROM prices) WHERE s < 15",
        "SELECT count(*) AS n FROM prices GROUP BY window(changed, '10 seconds')",
        "SELECT a.sku FROM prices a JOIN prices b ON a.sku = b.sku AND a.changed < b.changed",
    ];
    for query in misuses {
        job(query).run(CATCH_UP).exits(2, &["`changed` is metadata of a change"]);
    }
    let uses = [
        "SELECT sku, price FROM prices WHERE price > 0",
        "SELECT sku, max(price) AS price FROM prices GROUP BY sku",
        "SELECT a.sku, b.price FROM prices a JOIN prices b ON a.sku = b.sku",
        "SELECT DISTINCT sku, price FROM (SELECT * FROM prices UNION ALL SELECT * FROM prices)",
    ];
    for query in uses {
        let work = job(query);
        work.run(CATCH_UP).ok();
        assert_eq!(work.rows("out"), ["oil 7", "tea 3"], "{query}");
    }
}

#[test]
fn a_table_holds_the_rows_that_its_changes_leave() {
    let prices = prices("TABLE", &format!("{TIME}, file STRING METADATA FROM 'file_name'"));
    let query = "SELECT sku, price, unix_timestamp(changed) AS second FROM events CROSS JOIN prices";
    let work = Work::new(&format!("{prices} {} {SINK} INSERT INTO result {query};", source("id BIGINT", "")));
    let [first, second] = history();
    work.write("prices/a", first).write("prices/b", second).write("in/a", records(0..1)).run(CATCH_UP).ok();
    assert_eq!(work.rows("out"), ["oil 7 40", "tea 3 20"]);
}

#[test]
fn changes_are_refused_in_append_mode_and_without_their_old_rows() {
    let work = Work::new(&format!("{} {SINK} INSERT INTO result SELECT sku FROM prices;", prices("SOURCE", TIME)));
    work.write("prices/a", change("u", "", "tea=3", 20)).run(CATCH_UP).exits(2, &["changelog"]);
    work.edit_job(SINK, &sink("changelog"));
    work.run(CATCH_UP).exits(1, &["prices/a line 1", "REPLICA IDENTITY FULL"]);
}
