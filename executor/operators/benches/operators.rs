//! Each operator's cost for an epoch of 65,536 rows over 1,000 keys, a millisecond apart, in one partition.

#[path = "../tests/operators/single.rs"]
mod single;

use criterion::{BatchSize, Criterion, Throughput};
use rillway_connector::OutputMode::{Append, Changelog, Update};

use self::single::{Single, events};

const BATCH: i64 = 8_192;
const ROWS: i64 = 8 * BATCH;

fn main() {
    let queries = [
        ("filter", Append, "SELECT k + 1 FROM events WHERE name = 'n3'"),
        ("table join", Append, "SELECT k FROM events JOIN names USING (name)"),
        ("aggregate", Update, "SELECT k, count(*), max(ts) FROM events GROUP BY k"),
        ("tumbling window", Append, "SELECT k, count(*) FROM events GROUP BY k, window(ts, '10 seconds')"),
        ("sliding window", Append, "SELECT k, count(*) FROM events GROUP BY k, window(ts, '2 minutes', '10 seconds')"),
        ("sessions", Append, "SELECT k, count(*) FROM events GROUP BY k, session_window(ts, '1500 milliseconds')"),
        ("de-duplication", Append, "SELECT * FROM dedup_within_watermark(events, k)"),
        ("count distinct", Append, "SELECT count(DISTINCT k) FROM events GROUP BY window(ts, '10 seconds')"),
        (
            "interval join",
            Append,
            "SELECT a.k FROM events a JOIN events b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 SECOND",
        ),
        (
            "top 3",
            Changelog,
            "SELECT k, ts FROM events QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC) <= 3",
        ),
        ("lag", Append, "SELECT lag(name) OVER (PARTITION BY k ORDER BY ts) FROM events"),
    ];
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("operators");
    group.throughput(Throughput::Elements(ROWS as u64));
    for (name, mode, sql) in queries {
        let (mut single, mut end) = (Single::new(sql, mode), 0);
        let mut next_epoch = || {
            end += ROWS;
            let batch = |start: i64| {
                events(
                    (start..start + BATCH).map(|row| ((row as u64).wrapping_mul(0x9E37_79B9) as i64 / 7 % 1_000, row)),
                )
            };
            (Vec::from_iter((end - ROWS..end).step_by(BATCH as usize).map(batch)), end - 1_000)
        };
        group.bench_function(name, |bencher| {
            bencher.iter_batched(
                &mut next_epoch,
                |(batches, watermark)| single.epoch(&batches, watermark),
                BatchSize::PerIteration,
            );
        });
    }
    group.finish();
    criterion.final_summary();
}
