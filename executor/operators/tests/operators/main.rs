//! What operators do only with many rows, and what they write to state. Their answers are tested in the workspace's
//! `tests`.

mod single;

use std::collections::BTreeSet;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use rillway_connector::OutputMode;
use rillway_operators::Chunk;
use rillway_operators::processor::read_rows;

use self::single::{Single, events};

fn batches(rows: i64, row: impl Fn(i64) -> (i64, i64)) -> Vec<RecordBatch> {
    (0..rows).step_by(8_000).map(|start| events((start..rows.min(start + 8_000)).map(&row))).collect()
}

fn numbers(chunks: &[Chunk]) -> Vec<i64> {
    chunks.iter().flat_map(|chunk| chunk.rows.column(0).as_primitive::<Int64Type>().values().to_vec()).collect()
}

fn rows_written(single: &mut Single) -> usize {
    let tables = single.operators.values_mut().flat_map(|(_, tables)| tables);
    tables.flat_map(|table| table.take_changes()).map(|change| change.rows().num_rows()).sum()
}

#[test]
fn an_aggregate_that_stops_reducing_before_the_shuffle_still_counts_every_row() {
    let mut single =
        Single::new("SELECT count(*) + sum(k) FILTER (WHERE k < 5) AS n FROM events GROUP BY k", OutputMode::Update);
    let output = single.epoch(&batches(160_000, |row| (row % 80_000, 0)), 0);
    assert_eq!(output.iter().map(|chunk| chunk.rows.num_rows()).sum::<usize>(), 80_000);
    let values = output.iter().flat_map(|chunk| chunk.rows.column(0).as_primitive::<Int64Type>().iter().flatten());
    assert_eq!(Vec::from_iter(values), [2, 4, 6, 8, 10]);
}

#[test]
fn a_session_that_spans_several_gatherings_is_one() {
    let mut single =
        Single::new("SELECT count(*) FROM events GROUP BY k, session_window(ts, '1 second')", OutputMode::Append);
    assert_eq!(numbers(&single.epoch(&batches(100_000, |row| (row % 2, row)), 200_000)), [50_000, 50_000]);
}

#[test]
fn a_join_of_a_hot_key_yields_every_pair_in_bounded_batches() {
    let sql =
        "SELECT a.k FROM events a JOIN events b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 2 MILLISECONDS";
    let output = Single::new(sql, OutputMode::Append).epoch(&batches(20_000, |row| (7, row)), 0);
    assert_eq!(numbers(&output).len(), 3 * 20_000 - 3);
    assert!(output.iter().all(|chunk| chunk.rows.num_rows() <= 8_192));
}

#[test]
fn an_epoch_writes_only_what_its_rows_change() {
    let queries = [
        ("SELECT count(*) FROM events GROUP BY k", OutputMode::Update, 1),
        ("SELECT count(DISTINCT k) FROM events", OutputMode::Update, 1),
        ("SELECT a.k FROM events a JOIN events b ON a.k = b.k", OutputMode::Append, 2),
    ];
    for (sql, mode, expected) in queries {
        let mut single = Single::new(sql, mode);
        single.epoch(&batches(10_000, |row| (row, 1)), 0);
        single.epoch(&batches(1, |_| (5, 1)), 0);
        assert_eq!(rows_written(&mut single), expected, "{sql}");
    }
}

#[test]
fn windows_that_close_in_their_first_epoch_are_never_stored() {
    let mut single =
        Single::new("SELECT count(*) FROM events GROUP BY window(ts, '2 seconds', '1 second')", OutputMode::Append);
    assert_eq!(numbers(&single.epoch(&batches(10_000, |row| (0, row)), 10_000)).len(), 10);
    assert_eq!(rows_written(&mut single), 1);
}

#[test]
fn a_leaderboard_stays_right_when_its_leaders_fall_and_costs_little_when_they_do_not() {
    // Each key's score is its count modulo 7, so leaders keep dropping to the bottom.
    let sql = "SELECT k, n FROM (SELECT k, count(*) % 7 AS n FROM events GROUP BY k) ORDER BY n DESC, k LIMIT 5";
    let (mut single, mut counts, mut shown) = (Single::new(sql, OutputMode::Changelog), [0i64; 600], BTreeSet::new());
    for epoch in 0..40i64 {
        let keys: Vec<_> =
            (0..600).filter(|key| epoch % 3 == 0 || (key * 31 + epoch * 17) % (2 + epoch % 5) == 0).collect();
        keys.iter().for_each(|&key| counts[key as usize] += 1);
        for chunk in single.epoch(&[events(keys.into_iter().map(|key| (key, 0)))], 0) {
            for (key, score, sign) in read_rows::<(i64, i64, String)>(&chunk.rows).unwrap() {
                assert!(if sign == "+" { shown.insert((-score, key)) } else { shown.remove(&(-score, key)) });
            }
        }
        let all: BTreeSet<_> = (0..).zip(counts).map(|(key, count)| (-(count % 7), key)).collect();
        assert!(shown.iter().eq(all.iter().take(5)), "epoch {epoch}");
    }
    single.epoch(&[events([(600, 0)].into_iter())], 0);
    assert_eq!(rows_written(&mut single), 2);
    let heads = single
        .operators
        .iter()
        .filter(|(name, _)| name.starts_with("top"))
        .map(|(_, (_, tables))| tables[0].store().rows());
    assert!(heads.sum::<usize>() <= 5 + 64);
}

#[test]
fn a_top_orders_the_two_zeros_as_a_batch_does() {
    let order = "OVER (ORDER BY DOUBLE(IF(k = 2, '-0.0', '0.0')), k)";
    let sql = format!("SELECT k FROM (SELECT k, row_number() {order} AS r FROM events) WHERE r <= 1");
    assert_eq!(numbers(&Single::new(&sql, OutputMode::Changelog).epoch(&batches(2, |row| (row + 1, 0)), 0)), [2]);
}

#[test]
fn a_top_of_appended_rows_ranks_ties_and_repeats() {
    for ranking in ["row_number", "rank", "dense_rank"] {
        let order = "OVER (PARTITION BY k % 3 ORDER BY ts DESC)";
        let sql = format!("SELECT k, BIGINT(r) FROM (SELECT k, {ranking}() {order} AS r FROM events) WHERE r <= 5");
        let (mut single, mut all, mut shown) = (Single::new(&sql, OutputMode::Changelog), Vec::new(), Vec::new());
        for epoch in 0..25i64 {
            let rows =
                Vec::from_iter((0..epoch % 7 * 9).map(|row| ((row * row + epoch) % 6, (row * 5 % 7 + epoch) / 2)));
            for chunk in single.epoch(&Vec::from_iter(rows.chunks(20).map(|it| events(it.iter().copied()))), 0) {
                for (key, rank, sign) in read_rows::<(i64, i64, String)>(&chunk.rows).unwrap() {
                    match sign.as_str() {
                        "+" => shown.push((key, rank)),
                        _ => drop(shown.remove(shown.iter().position(|it| *it == (key, rank)).unwrap())),
                    }
                }
            }
            all.extend(rows.into_iter().map(|(key, time)| (key % 3, -time, key)));
            all.sort_unstable();
            let rank = |place: usize| {
                let earlier = all[..place].iter().filter(|other| other.0 == all[place].0);
                let better = earlier.clone().map(|other| other.1).filter(|&time| time < all[place].1);
                1 + match ranking {
                    "row_number" => earlier.count(),
                    "rank" => better.count(),
                    _ => BTreeSet::from_iter(better).len(),
                }
            };
            let ranked = (0..all.len()).map(|place| (all[place].2, rank(place) as i64));
            let mut expected = Vec::from_iter(ranked.filter(|(_, rank)| *rank <= 5));
            expected.sort_unstable();
            shown.sort_unstable();
            assert_eq!(shown, expected, "{ranking}, epoch {epoch}");
        }
    }
}

#[test]
fn a_join_yields_the_same_whether_its_store_is_read_whole_or_by_key() {
    let sql = "SELECT a.k * 1000 + coalesce(b.k, 999) FROM events a LEFT JOIN events b \
               ON a.k + 1 = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 SECOND";
    // Many rows in the second epoch make it cheaper to read all that the first has stored.
    for others in [0, 5_000] {
        let mut single = Single::new(sql, OutputMode::Append);
        let mut output = single.epoch(&[events([(1, 100), (3, 100), (5, 900), (7, 900)].into_iter())], 0);
        let rows = [(2, 500), (6, 1_500)].into_iter().chain((0..others).map(|row| (1_000 + 2 * row, 1_500)));
        output.extend(single.epoch(&[events(rows)], 1_200));
        output.extend(single.epoch(&[], 10_000));
        let mut pairs = Vec::from_iter(numbers(&output).into_iter().filter(|&pair| pair < 1_000_000));
        pairs.sort_unstable();
        assert_eq!(pairs, [1_002, 2_999, 3_999, 5_006, 6_999, 7_999]);
    }
}
