use std::collections::BTreeSet;
use std::ops::Range as Span;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{Int64Type, SchemaRef};
use async_trait::async_trait;
use rillway_connector::*;
use rillway_storage::{Faulty, Folder};
use tokio::sync::watch;

const ALL: Budget = Budget::Limited { rows: None, bytes: u64::MAX };
const TWO: Budget = Budget::Limited { rows: Some(2), bytes: u64::MAX };

/// A service that sends each connection whatever is not acknowledged, three messages at a time.
#[derive(Clone, Default)]
struct Broker {
    name: &'static str,
    waiting: watch::Sender<BTreeSet<i64>>,
}

impl Broker {
    fn with(ids: Span<i64>) -> Self {
        let broker = Self::default();
        broker.send(ids);
        broker
    }

    fn send(&self, ids: Span<i64>) {
        self.waiting.send_modify(|waiting| waiting.extend(ids));
    }

    fn waiting(&self) -> Vec<i64> {
        self.waiting.borrow().iter().copied().collect()
    }

    fn spool(&self, options: &[(&str, &str)]) -> Spool {
        let options = SpoolOptions::read_with_ids(&mut Options::new(options.iter().copied()).unwrap());
        Spool::new(self.clone(), options.unwrap())
    }

    fn source(&self, folder: &Folder, options: &[(&str, &str)]) -> Arc<dyn Source> {
        self.spool(options).for_query(&context("query", folder)).unwrap()
    }
}

fn context(query: &str, folder: &Folder) -> SourceContext {
    SourceContext { query: query.into(), scratch: folder.clone(), is_continuous: false, is_read_elsewhere: false }
}

fn batch(ids: impl IntoIterator<Item = i64>) -> RecordBatch {
    RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from_iter_values(ids)) as _)]).unwrap()
}

#[async_trait]
impl Feed for Broker {
    fn schema(&self) -> SchemaRef {
        batch([]).schema()
    }

    fn describe(&self) -> String {
        self.identity()
    }

    fn identity(&self) -> String {
        format!("broker {}", self.name)
    }

    async fn connect(&self) -> Result<Box<dyn Inbox>> {
        Ok(Box::new(Connection { broker: self.clone(), sent: Vec::new(), is_frozen: false }))
    }

    fn decode(&self, records: &RecordBatch, scan: &Scan) -> Result<Vec<RecordBatch>> {
        let (bad, good): (Vec<_>, _) = ids(std::slice::from_ref(records)).into_iter().partition(|id| *id < 0);
        for id in bad {
            let (place, reason) = (format!("message {id}"), "it is negative".into());
            scan.report.bad_record(BadRecord { place, column: None, reason, record: None })?;
        }
        Ok(vec![batch(good).project(&scan.columns)?])
    }
}

struct Connection {
    broker: Broker,
    sent: Vec<i64>,
    is_frozen: bool,
}

#[async_trait]
impl Inbox for Connection {
    async fn receive(&mut self) -> Result<Option<Messages>> {
        drop(self.broker.waiting.subscribe().wait_for(|waiting| self.is_frozen || !waiting.is_empty()).await);
        self.sent = self.broker.waiting.borrow().iter().copied().take(3).collect();
        let mut messages = Messages::new(batch(self.sent.clone()));
        self.sent.iter().enumerate().for_each(|(row, id)| messages.identify(&id.to_le_bytes(), row..row + 1));
        Ok((!self.sent.is_empty()).then_some(messages))
    }

    async fn acknowledge(&mut self) -> Result<()> {
        self.broker.waiting.send_modify(|waiting| self.sent.iter().for_each(|id| _ = waiting.remove(id)));
        Ok(())
    }

    fn freeze(&mut self) {
        self.is_frozen = true;
    }
}

fn ids(batches: &[RecordBatch]) -> Vec<i64> {
    batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec()).collect()
}

async fn read(source: &dyn Source, range: &Range) -> Result<Vec<i64>> {
    Ok(ids(&kit::read(source, range, 3, &Scan { columns: vec![0], ..Scan::default() }).await?))
}

async fn until(holds: impl AsyncFn() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.expect("the condition comes true");
}

async fn names(folder: &Folder, ending: &str) -> Vec<String> {
    let names = folder.list().await.unwrap().into_iter().map(|file| file.name);
    BTreeSet::from_iter(names.filter(|name| name.ends_with(ending))).into_iter().collect()
}

/// What a query has committed, and the range that it has only planned.
#[derive(Default)]
struct Log {
    position: Option<Position>,
    planned: Option<Range>,
    rows: Vec<i64>,
}

impl Log {
    /// Commits and discards all that exists now.
    async fn run(&mut self, source: &dyn Source) -> Result<()> {
        let mut cursor = source.open(self.position.as_ref()).await?;
        if let Some(range) = &self.planned {
            assert_eq!(cursor.resume(range).await?.as_ref(), Some(range));
        }
        cursor.freeze().await?;
        loop {
            if self.planned.is_none() {
                self.planned = cursor.next(TWO).await?;
            }
            let Some(range) = self.planned.clone() else { return Ok(()) };
            tokio::task::yield_now().await;
            self.rows.extend(read(source, &range).await?);
            (self.position, self.planned) = (Some(cursor.position()), None);
            cursor.discard(&range).await?;
        }
    }
}

#[tokio::test]
async fn it_keeps_the_contract() {
    kit::check_source(&*Broker::with(0..8).source(&Folder::memory(), &[]), &batch(0..8)).await;
    let broker = Broker::default();
    let append = async |ids: Span<i64>| {
        broker.send(ids.clone());
        batch(ids)
    };
    kit::check_recovery(async || Arc::new(broker.spool(&[])) as _, append).await;
}

#[tokio::test]
async fn a_crash_at_any_two_writes_loses_and_repeats_nothing() {
    // The tiny spool makes receiving, reading and sweeping take turns.
    let options = [("max_spool_size", "1"), ("dedup_window", "9")];
    for applied in [false, true] {
        for first in 1.. {
            let mut has_crashed = false;
            for second in [1, 2, 3, 4, 6, 9] {
                let (folder, broker, mut log) = (Folder::memory(), Broker::with(0..20), Log::default());
                for (write, is_first) in [(first, true), (second, false)] {
                    let faulty = Faulty::new(folder.clone());
                    faulty.crash_at(write, applied);
                    let result = log.run(&*broker.source(&Folder::new(faulty.clone()), &options)).await;
                    assert!(result.is_ok() || faulty.has_crashed(), "{result:?}");
                    has_crashed |= is_first && faulty.has_crashed();
                    // The last acknowledgements never arrived.
                    let acknowledged = broker.waiting().first().copied().unwrap_or(20);
                    broker.send((acknowledged - 3).max(0)..acknowledged);
                }
                log.run(&*broker.source(&folder, &options)).await.unwrap();
                assert_eq!(log.rows, Vec::from_iter(0..20), "crashes at {first} and {second}, applied: {applied}");
            }
            if !has_crashed {
                assert!(first > 15, "only {first} writes were tried");
                break;
            }
        }
    }
}

#[tokio::test]
async fn nothing_is_written_or_acknowledged_before_the_cursor_is_used() {
    let (faulty, broker) = (Faulty::new(Folder::memory()), Broker::with(0..3));
    let mut cursor = broker.source(&Folder::new(faulty.clone()), &[]).open(None).await.unwrap();
    tokio::time::sleep(Duration::from_millis(20)).await;
    assert_eq!((faulty.writes(), broker.waiting().len()), (0, 3));
    cursor.ready().await;
    assert!(cursor.next(ALL).await.unwrap().is_some());
}

#[tokio::test]
async fn a_full_disk_fails_the_query_and_acknowledges_nothing() {
    let (faulty, broker) = (Faulty::new(Folder::memory()), Broker::default());
    let mut cursor = broker.source(&Folder::new(faulty.clone()), &[]).open(None).await.unwrap();
    assert_eq!(cursor.next(ALL).await.unwrap(), None);
    faulty.set_full(true);
    broker.send(0..2);
    cursor.ready().await;
    assert!(cursor.next(ALL).await.unwrap_err().to_string().contains("the disk is full"));
    assert_eq!(broker.waiting(), [0, 1]);
}

#[tokio::test]
async fn a_paused_run_acknowledges_nothing_even_where_its_file_name_is_free_again() {
    for later_messages in [0, 6] {
        let (folder, to_old, to_new, mut log) =
            (Folder::memory(), Broker::default(), Broker::default(), Log::default());
        let mut old = to_old.source(&folder, &[]).open(None).await.unwrap();
        assert_eq!(old.next(ALL).await.unwrap(), None);
        to_new.send(0..later_messages);
        log.run(&*to_new.source(&folder, &[])).await.unwrap();

        to_old.send(100..102);
        old.ready().await;
        assert!(old.next(ALL).await.unwrap_err().to_string().contains("another run has taken over"));
        assert_eq!(to_old.waiting(), [100, 101]);
        log.run(&*to_old.source(&folder, &[])).await.unwrap();
        assert_eq!(log.rows, Vec::from_iter((0..later_messages).chain(100..102)));
    }
}

#[tokio::test]
async fn a_running_cursor_takes_in_what_a_paused_run_wrote_late() {
    let (folder, to_old, to_new) = (Folder::memory(), Broker::default(), Broker::default());
    let source = to_new.source(&folder, &[]);
    let (mut old, mut new) = (to_old.source(&folder, &[]).open(None).await.unwrap(), source.open(None).await.unwrap());
    assert_eq!((old.next(ALL).await.unwrap(), new.next(ALL).await.unwrap()), (None, None));
    to_old.send(0..2);
    old.ready().await;
    to_new.send(1..4);
    new.freeze().await.unwrap();
    let range = new.next(Budget::Unlimited).await.unwrap().unwrap();
    assert_eq!(read(&*source, &range).await.unwrap(), [0, 1, 2, 3]);
}

#[tokio::test]
async fn repeats_are_dropped_within_the_window_across_restarts_and_nothing_grows() {
    let (folder, broker, mut log) = (Folder::memory(), Broker::default(), Log::default());
    let options = [("dedup_window", "12")];
    for round in 0..100 {
        broker.send((round * 5 - 6).max(0)..round * 5 + 5);
        log.run(&*broker.source(&folder, &options)).await.unwrap();
        assert!(folder.list().await.unwrap().len() <= 6, "{:?}", names(&folder, "").await);
    }
    assert_eq!(log.rows, Vec::from_iter(0..500));
    assert!(log.position.as_ref().unwrap().0.to_string().len() < 60);
    for (id, is_repeat) in [(488, true), (487, false)] {
        broker.send(id..id + 1);
        log.run(&*broker.source(&folder, &options)).await.unwrap();
        assert_eq!(log.rows.last() != Some(&id), is_repeat);
    }
}

#[tokio::test]
async fn files_go_when_all_their_records_are_discarded() {
    let (folder, broker) = (Folder::memory(), Broker::with(0..9));
    let source = broker.source(&folder, &[]);
    let mut cursor = source.open(None).await.unwrap();
    cursor.ready().await;
    until(async || broker.waiting().is_empty()).await;
    let (first, second) = (cursor.next(TWO).await.unwrap().unwrap(), cursor.next(TWO).await.unwrap().unwrap());
    assert_eq!(source.join(&second, &first), None);
    let joined = source.join(&first, &second).unwrap();
    assert_eq!(read(&*source, &joined).await.unwrap(), [0, 1, 2, 3]);
    cursor.discard(&joined).await.unwrap();
    until(async || names(&folder, ".spool").await.len() == 2).await;
    assert!(read(&*source, &first).await.unwrap_err().to_string().contains("missing"));
    assert_eq!(read(&*source, &cursor.next(ALL).await.unwrap().unwrap()).await.unwrap(), [4, 5, 6, 7, 8]);
}

#[tokio::test]
async fn receiving_pauses_while_too_much_is_unread_except_for_a_single_epoch() {
    let broker = Broker::with(0..30);
    let source = broker.source(&Folder::memory(), &[("max_spool_size", "6 KB")]);
    let mut cursor = source.open(None).await.unwrap();
    for waiting in [24, 18] {
        cursor.ready().await;
        until(async || broker.waiting().len() <= waiting).await;
        tokio::time::sleep(Duration::from_millis(20)).await;
        assert_eq!(broker.waiting().len(), waiting);
        cursor.next(ALL).await.unwrap().unwrap();
    }
    cursor.freeze().await.unwrap();
    let rest = cursor.next(Budget::Unlimited).await.unwrap().unwrap();
    assert_eq!(read(&*source, &rest).await.unwrap(), Vec::from_iter(12..30));
}

#[tokio::test]
async fn a_large_range_is_shared_among_tasks_and_can_be_read_without_a_cursor() {
    let (folder, broker) = (Folder::memory(), Broker::with(0..8300));
    let mut cursor = broker.source(&folder, &[]).open(None).await.unwrap();
    cursor.freeze().await.unwrap();
    let (range, elsewhere) = (cursor.next(Budget::Unlimited).await.unwrap().unwrap(), broker.source(&folder, &[]));
    assert_eq!(elsewhere.split(&range, 4).await.unwrap().len(), 2);
    assert_eq!(read(&*elsewhere, &range).await.unwrap(), Vec::from_iter(0..8300));
}

#[tokio::test]
async fn a_bad_record_is_named_and_can_be_skipped_by_a_later_run() {
    let (folder, broker) = (Folder::memory(), Broker::with(-1..1));
    let error = Log::default().run(&*broker.source(&folder, &[])).await.unwrap_err();
    assert_eq!(error.to_string(), "message -1: it is negative, or set on_error = 'skip'");
    let source = broker.source(&folder, &[]);
    let range = source.open(None).await.unwrap().next(ALL).await.unwrap().unwrap();
    let scan = Scan { columns: vec![0], report: Report::new(OnError::Skip), ..Scan::default() };
    assert_eq!(ids(&kit::read(&*source, &range, 1, &scan).await.unwrap()), [0]);
    assert_eq!(scan.report.take().skipped, 1);
}

#[tokio::test]
async fn a_missing_or_damaged_file_is_named() {
    for (file, how) in [(0, "missing"), (1, "missing"), (2, "missing"), (1, "damaged")] {
        let (folder, broker) = (Folder::memory(), Broker::with(0..9));
        let mut cursor = broker.source(&folder, &[]).open(None).await.unwrap();
        cursor.freeze().await.unwrap();
        let planned = cursor.next(Budget::Unlimited).await.unwrap();
        let name = &names(&folder, ".spool").await[file];
        let mut bytes = folder.get(name).await.unwrap().to_vec();
        folder.delete(name).await.unwrap();
        if how == "damaged" {
            bytes[300] ^= 1;
            folder.put(name, bytes.into()).await.unwrap();
        }
        let mut log = Log { planned, ..Log::default() };
        let message = log.run(&*broker.source(&folder, &[])).await.unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(how), "{message}");
    }
}

#[tokio::test]
async fn a_checkpoint_of_other_input_or_with_an_older_log_is_refused() {
    let (folder, mut log) = (Folder::memory(), Log::default());
    log.run(&*Broker::with(0..3).source(&folder, &[])).await.unwrap();
    let other = Broker { name: "other", ..Broker::default() }.source(&folder, &[]);
    assert!(log.run(&*other).await.unwrap_err().to_string().contains("now reads broker other"));
    let older = Log::default().run(&*Broker::default().source(&folder, &[])).await;
    assert!(older.unwrap_err().to_string().contains("those before 3 have been removed"));
}

#[tokio::test]
async fn a_batch_and_a_second_query_are_refused() {
    let spool = Broker::default().spool(&[]);
    assert!(spool.open(None).await.err().unwrap().to_string().contains("a batch cannot read it"));
    let [first, second] = ["a", "b"].map(|query| spool.for_query(&context(query, &Folder::memory())).unwrap());
    assert!(first.open(None).await.err().unwrap().to_string().contains("both `a` and `b`"));
    drop(second);
    assert!(first.open(None).await.is_ok());
}
