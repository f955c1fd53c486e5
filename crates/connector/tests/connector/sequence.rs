use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use rillway_connector::{Budget, Numbered, Report, Result, Scan, Sequence, Source, kit};

#[derive(Clone)]
struct Tape {
    name: &'static str,
    length: Arc<AtomicU64>,
}

impl Tape {
    fn of(length: u64) -> Self {
        Self { name: "a tape", length: Arc::new(length.into()) }
    }
}

#[async_trait]
impl Sequence for Tape {
    fn schema(&self) -> SchemaRef {
        kit::numbered(0..0).schema()
    }

    fn describe(&self) -> String {
        self.name.to_owned()
    }

    async fn count(&self, _known: u64) -> Result<u64> {
        Ok(self.length.load(Relaxed))
    }

    async fn read(&self, numbers: Range<u64>, _report: &Report) -> Result<RecordBatch> {
        Ok(kit::numbered(numbers.start as i64..numbers.end as i64))
    }
}

#[tokio::test]
async fn it_keeps_the_contract() {
    kit::check_source(&Numbered::new(Tape::of(9)), &kit::numbered(0..9)).await;
    let tape = Tape::of(0);
    let append = async |ids: Range<i64>| {
        tape.length.store(ids.end as u64, Relaxed);
        kit::numbered(ids)
    };
    kit::check_recovery(async || Arc::new(Numbered::new(tape.clone())) as _, append).await;
}

#[tokio::test]
async fn a_large_range_is_shared_among_tasks_and_read_in_bounded_batches() {
    let source = Numbered::new(Tape::of(30_001));
    let range = source.open(None).await.unwrap().next(Budget::Unlimited).await.unwrap().unwrap();
    let weights = Vec::from_iter(source.split(&range, 2).await.unwrap().iter().map(|split| split.weight));
    assert_eq!(weights, [15_001, 15_000]);
    let batches = kit::read(&source, &range, 2, &Scan { columns: vec![0, 1], ..Scan::default() }).await.unwrap();
    assert!(batches.iter().all(|batch| batch.num_rows() <= 8192));
    assert_eq!(kit::rows(&batches), kit::rows(&[kit::numbered(0..30_001)]));
}

#[tokio::test]
async fn another_input_or_one_that_has_shrunk_is_an_error() {
    let mut cursor = Numbered::new(Tape::of(5)).open(None).await.unwrap();
    let range = cursor.next(Budget::Unlimited).await.unwrap().unwrap();
    let other = Numbered::new(Tape { name: "another tape", ..Tape::of(5) });
    kit::fails_with(other.open(Some(&cursor.position())).await, "has read a tape, not another tape");

    let shorter = Numbered::new(Tape::of(4));
    kit::fails_with(shorter.open(None).await.unwrap().resume(&range).await, "had 5 records, and now has 4");
    let mut cursor = shorter.open(Some(&cursor.position())).await.unwrap();
    kit::fails_with(cursor.next(Budget::Unlimited).await, "had 5 records, and now has 4");
}
