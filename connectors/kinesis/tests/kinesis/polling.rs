use std::time::Duration;

use arrow::datatypes::{DataType, TimeUnit};
use rillway_connector::{Budget, OnError, Report, Scan, kit};

use crate::fixture::{ANY, Checkpoint, PATIENCE, Run, aggregate, assert_fails, rows, sorted, source};
use crate::server::{ARN, Server};

#[tokio::test]
async fn the_source_keeps_the_contract_within_aggregates_and_across_a_split() {
    let server = Server::start(1).await;
    server.stream().put(0, 0..1);
    server.stream().put_data(0, "k", Some(aggregate(1..4)));
    server.stream().reshard(&[0], 2);
    server.stream().put(2, 4..6);
    kit::check_source(&*server.source(&[]).await, &kit::numbered(0..6)).await;
}

#[tokio::test]
async fn the_source_gives_each_row_once_whenever_its_process_dies() {
    let server = Server::start(2).await;
    let append = async |ids: std::ops::Range<i64>| {
        server.stream().put(0, ids.start..ids.start + 1);
        server.stream().put_data(1, "k", Some(aggregate(ids.start + 1..ids.end)));
        kit::numbered(ids)
    };
    kit::check_recovery(async || server.source(&[("poll_interval", "10 milliseconds")]).await, append).await;
}

#[tokio::test]
async fn empty_pages_are_not_the_end_and_calls_keep_to_five_a_second() {
    let server = Server::start(1).await;
    for id in 0..3 {
        (0..4).for_each(|_| _ = server.stream().put_data(0, "", None));
        server.stream().put(0, id..id + 1);
    }
    assert_eq!(server.run(&mut Checkpoint::new(), &[("stream", ARN)]).await.unwrap(), rows(0..3));
    let calls = server.stream().calls("GetRecords");
    assert_eq!(calls.len(), 16);
    assert!(calls.windows(6).all(|six| six[5].0 - six[0].0 >= Duration::from_secs(1)));
}

#[tokio::test]
async fn expired_iterators_throttling_and_failures_neither_lose_nor_repeat() {
    let server = Server::start(1).await;
    server.stream().put(0, 0..3);
    let mut run = server.open(&Checkpoint::new(), &[("poll_interval", "10 milliseconds")]).await.unwrap();
    assert_eq!(run.follow(3).await.unwrap(), rows(0..3));
    {
        let mut stream = server.stream();
        stream.iterator_generation += 1;
        stream.fail("GetShardIterator", &["ProvisionedThroughputExceededException", "InternalFailure"]);
        stream.put(0, 3..5);
    }
    assert_eq!(run.follow(2).await.unwrap(), rows(3..5));
    server.stream().fail("GetRecords", &["ProvisionedThroughputExceededException", "KMSThrottlingException"]);
    server.stream().put(0, 5..6);
    assert_eq!(run.follow(1).await.unwrap(), rows(5..6));
}

#[tokio::test]
async fn failures_that_last_or_cannot_pass_stop_the_query() {
    let server = Server::start(1).await;
    server.stream().fail("GetRecords", &["AccessDeniedException"]);
    assert_fails(server.run(&mut Checkpoint::new(), &[]).await, "IAM policy");
    server.stream().fail("GetRecords", &["InternalFailure"; 100]);
    assert_fails(server.run(&mut Checkpoint::new(), &[("retry_timeout", "1 second")]).await, "after trying for");
    server.stream().fail("DescribeStreamSummary", &["UnrecognizedClientException"]);
    assert_fails(server.run(&mut Checkpoint::new(), &[]).await, "credentials were rejected");
    assert_fails(server.run(&mut Checkpoint::new(), &[("stream", "other")]).await, "or create it");
    for (key, value) in [("starting_position", "soon"), ("buffer_size", "1"), ("poll_interval", "1 hour")] {
        assert_fails(source(server.options(&[(key, value)]), &[]).await, key);
    }
}

#[tokio::test]
async fn latest_and_times_go_by_the_services_clock() {
    for skew_hours in [-3, 3] {
        let server = Server::start(2).await;
        server.stream().pass_hours(skew_hours - 1);
        server.stream().put(0, 0..2);
        server.stream().pass_hours(1);
        let (mut latest, at_latest) = (Checkpoint::new(), [("starting_position", "latest")]);
        assert!(server.run(&mut latest, &at_latest).await.unwrap().is_empty());
        server.stream().pass_hours(1);
        server.stream().put(1, 2..4);
        server.stream().pass_hours(1);
        assert_eq!(server.run(&mut latest, &at_latest).await.unwrap(), rows(2..4));

        let now = chrono::DateTime::from_timestamp_millis(server.stream().now()).unwrap();
        let from = async |hours| {
            let time = (now + chrono::Duration::hours(hours)).to_rfc3339();
            server.run(&mut Checkpoint::new(), &[("starting_position", &time)]).await
        };
        assert_eq!(from(-2).await.unwrap(), rows(2..4));
        assert_eq!(from(-4).await.unwrap(), rows(0..4));
        assert_fails(from(1).await, "in the future");
        assert_fails(from(-25).await, "fail_on_data_loss");
    }
}

#[tokio::test]
async fn metadata_describes_each_part_of_an_aggregate() {
    let server = Server::start(1).await;
    server.stream().put(0, 0..1);
    server.stream().put_data(0, "outer", Some(aggregate(0..0)));
    server.stream().put_data(0, "outer", Some(aggregate(1..3)));
    let text = ["partition_key", "shard_id", "sequence_number"].map(|key| (key, DataType::Utf8));
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let others = [("sub_sequence_number", DataType::Int64), ("data", DataType::Utf8), ("timestamp", time)];
    let source = source(server.options(&[]), &[text, others].concat()).await.unwrap();
    let found = Run { cursor: source.open(None).await.unwrap(), source }.finish(ANY).await.unwrap();
    let (values, times): (Vec<_>, Vec<_>) = found.iter().map(|row| row.rsplit_once('|').unwrap()).unzip();
    let expected = [
        r#"0|n0|k|shardId-000000000000|97|0|{"id":0,"name":"n0"}"#,
        r#"1|n1|a|shardId-000000000000|101|0|{"id":1,"name":"n1"}"#,
        r#"2|n2|b|shardId-000000000000|101|1|{"id":2,"name":"n2"}"#,
    ];
    assert_eq!(values, expected);
    let arrival = chrono::DateTime::parse_from_rfc3339(times[2]).unwrap().timestamp_millis();
    assert_eq!(arrival, server.stream().shards[0].records[2].arrival);
}

#[tokio::test]
async fn a_bad_message_or_a_damaged_aggregate_is_named_or_skipped() {
    let (server, mut damaged) = (Server::start(1).await, aggregate(5..7));
    damaged[30] ^= 1;
    server.stream().put_data(0, "k", Some(damaged));
    server.stream().put_data(0, "k", Some(b"{".to_vec()));
    server.stream().put(0, 0..1);
    let mut run = server.open(&Checkpoint::new(), &[]).await.unwrap();
    let range = run.cursor.next(Budget::Unlimited).await.unwrap().unwrap();
    assert_fails(run.read(&range).await, "shardId-000000000000 sequence number 97: it is an aggregated record");
    let scan = Scan { columns: vec![0, 1], report: Report::new(OnError::Skip), ..Scan::default() };
    assert_eq!(kit::rows(&kit::read(&*run.source, &range, 1, &scan).await.unwrap()), rows(0..1));
    assert_eq!(scan.report.take().skipped, 2);
}

#[tokio::test]
async fn planned_ranges_cost_no_second_call_and_join_into_one_that_replays() {
    let server = Server::start(2).await;
    for (shard, ids) in [(1, 0..2), (0, 2..4), (1, 4..6)] {
        server.stream().put(shard, ids);
        server.stream().pass_hours(1);
    }
    let mut run = server.open(&Checkpoint::new(), &[]).await.unwrap();
    run.cursor.freeze().await.unwrap();
    let mut ranges = Vec::new();
    for expected in [0..3, 3..6] {
        let range = run.cursor.next(Budget::Limited { rows: Some(3), bytes: u64::MAX }).await.unwrap().unwrap();
        assert_eq!(run.read(&range).await.unwrap(), rows(expected), "shards are cut at the same arrival time");
        ranges.push(range);
    }
    assert_eq!(server.stream().calls("GetShardIterator").len(), 2);

    let joined = run.source.join(&ranges[0], &ranges[1]).unwrap();
    let mut again = server.open(&Checkpoint::new(), &[]).await.unwrap();
    again.cursor.advance(&joined).unwrap();
    assert_eq!(again.cursor.position(), run.cursor.position());
    assert_eq!(sorted(again.read(&joined).await.unwrap()), rows(0..6));
}

#[tokio::test]
async fn reading_ahead_stops_at_the_buffers_size_and_a_range_may_still_be_larger() {
    let (server, small) = (Server::start(1).await, [("buffer_size", "64 KB")]);
    server.stream().page_records = 400;
    server.stream().put(0, 0..4000);
    let mut run = server.open(&Checkpoint::new(), &small).await.unwrap();
    run.cursor.freeze().await.unwrap();
    run.cursor.next(Budget::Limited { rows: Some(1), bytes: 0 }).await.unwrap().unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert!(server.stream().calls("GetRecords").len() <= 3);
    assert!(run.cursor.status().has_backlog());

    let range = run.cursor.next(Budget::Unlimited).await.unwrap().unwrap();
    assert_eq!(run.read(&range).await.unwrap(), rows(1..4000));
    assert_eq!(server.stream().calls("GetShardIterator").len(), 2, "what did not fit was read again");
}

#[tokio::test]
async fn frozen_input_leaves_later_records_to_the_next_run() {
    let (server, mut checkpoint) = (Server::start(1).await, Checkpoint::new());
    server.stream().put(0, 0..2);
    let mut run = server.open(&checkpoint, &[]).await.unwrap();
    run.cursor.freeze().await.unwrap();
    server.stream().pass_hours(1);
    server.stream().put(0, 2..4);
    assert_eq!(run.finish(ANY).await.unwrap(), rows(0..2));
    checkpoint.position = Some(run.cursor.position());
    assert_eq!(server.run(&mut checkpoint, &[]).await.unwrap(), rows(2..4));
}

#[tokio::test]
async fn a_shard_that_does_not_answer_is_not_taken_for_idle() {
    let server = Server::start(1).await;
    let mut run = server.open(&Checkpoint::new(), &[("poll_interval", "10 milliseconds")]).await.unwrap();
    for unsettled in [0, 1] {
        let settle = async {
            while run.cursor.survey().await.unwrap().is_none_or(|names| names.len() != unsettled) {
                assert!(run.cursor.next(ANY).await.unwrap().is_none());
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(PATIENCE, settle).await.unwrap();
        server.stream().fail("GetRecords", &["InternalFailure"; 100]);
    }
}
