//! A cluster, with plain clients as the other party.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{DefaultProducerContext, FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use rillway_connector::{
    Budget, Column, Connector, Cursor, OpenSink, Options, OutputMode, Result, Scan, Sink, SinkDefinition, Source,
    SourceContext, SourceDefinition, kit,
};
use rillway_kafka::KafkaConnector;
use rillway_storage::Folder;

/// Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) type Pairs<'a> = &'a [(&'a str, &'a str)];
pub(crate) type Record<'a> = FutureRecord<'a, [u8], [u8]>;

pub(crate) struct Kafka {
    pub(crate) servers: String,
    /// A name that no other test uses. The test's topic has it.
    pub(crate) topic: String,
    producer: FutureProducer,
    mock: Option<MockCluster<'static, DefaultProducerContext>>,
}

impl Kafka {
    pub(crate) fn mock(partitions: i32) -> Self {
        Self::mock_of(1, partitions)
    }

    pub(crate) fn mock_of(brokers: i32, partitions: i32) -> Self {
        let mock = MockCluster::new(brokers).unwrap();
        mock.create_topic("orders", partitions, 1).unwrap();
        mock.create_topic("_rillway_commits", 1, 1).unwrap();
        Self::at(mock.bootstrap_servers(), "orders".into(), Some(mock))
    }

    pub(crate) async fn real(name: &str, partitions: i32, settings: Pairs<'_>) -> Self {
        let servers = std::env::var("RILLWAY_TEST_KAFKA").expect("RILLWAY_TEST_KAFKA names a broker");
        let unique = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros();
        let kafka = Self::at(servers, format!("{name}-{unique}"), None);
        kafka.create(&kafka.topic, partitions, settings).await;
        kafka
    }

    fn at(servers: String, topic: String, mock: Option<MockCluster<'static, DefaultProducerContext>>) -> Self {
        let producer = config(&servers, &[("linger.ms", "1"), ("enable.idempotence", "true")]).create().unwrap();
        Self { servers, topic, producer, mock }
    }

    pub(crate) fn faults(&self) -> &MockCluster<'static, DefaultProducerContext> {
        self.mock.as_ref().unwrap()
    }

    pub(crate) fn config(&self, settings: Pairs<'_>) -> ClientConfig {
        config(&self.servers, settings)
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config(&[]).create().unwrap()
    }

    pub(crate) async fn create(&self, name: &str, partitions: i32, settings: Pairs<'_>) {
        let topic =
            NewTopic { config: settings.to_vec(), ..NewTopic::new(name, partitions, TopicReplication::Fixed(1)) };
        self.admin().create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        self.await_partition(name, partitions - 1).await;
    }

    pub(crate) async fn grow(&self, partitions: i32) {
        let more = NewPartitions::new(&self.topic, partitions as usize);
        self.admin().create_partitions([&more], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        self.await_partition(&self.topic, partitions - 1).await;
    }

    async fn await_partition(&self, topic: &str, partition: i32) {
        let admin = self.admin();
        until(async || admin.inner().fetch_watermarks(topic, partition, Duration::from_secs(1)).is_ok()).await;
    }

    pub(crate) async fn delete(&self) {
        let admin = self.admin();
        admin.delete_topics(&[&self.topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        let exists =
            || admin.inner().fetch_metadata(None, PATIENCE).unwrap().topics().iter().any(|it| it.name() == self.topic);
        until(async || !exists()).await;
    }

    pub(crate) async fn delete_below(&self, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, 0, Offset::Offset(offset)).unwrap();
        self.admin().delete_records(&list, &AdminOptions::new()).await.unwrap();
    }

    /// The same cluster with a new producer, which knows `topic` as it is now.
    pub(crate) fn on(&self, topic: &str) -> Self {
        Self::at(self.servers.clone(), topic.into(), None)
    }

    pub(crate) fn record(&self) -> Record<'_> {
        Record::to(&self.topic).partition(0)
    }

    pub(crate) async fn send<'a>(&self, records: impl IntoIterator<Item = Record<'a>>) {
        send(&self.producer, records).await;
    }

    /// Writes the rows of [`kit::numbered`] as JSON.
    pub(crate) async fn fill(&self, partition: i32, ids: Range<i64>) {
        let values = Vec::from_iter(ids.map(json));
        self.send(values.iter().map(|value| self.record().partition(partition).payload(value.as_bytes()))).await;
    }

    /// All that a reader of committed messages finds in the topic, by partition.
    pub(crate) fn messages(&self) -> Vec<OwnedMessage> {
        let settings = [("group.id", "test"), ("enable.partition.eof", "true"), ("fetch.wait.max.ms", "10")];
        let consumer: BaseConsumer = self.config(&settings).set("enable.auto.commit", "false").create().unwrap();
        let mut open = consumer.fetch_metadata(Some(&self.topic), PATIENCE).unwrap().topics()[0].partitions().len();
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.topic, 0, open as i32 - 1);
        list.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&list).unwrap();
        let mut messages = Vec::new();
        while open > 0 {
            match consumer.poll(PATIENCE).expect("the topic ends") {
                Err(KafkaError::PartitionEOF(_)) => open -= 1,
                message => messages.push(message.unwrap().detach()),
            }
        }
        messages.sort_by_key(Message::partition);
        messages
    }

    /// Each message as `key=value`, once there are at least `count`. A transaction shows a moment after its commit.
    pub(crate) async fn texts(&self, count: usize) -> Vec<String> {
        let text = |bytes: Option<&[u8]>| bytes.map_or("NULL".into(), |it| String::from_utf8_lossy(it).into_owned());
        let mut messages = Vec::new();
        until(async || {
            messages = self.messages();
            messages.len() >= count
        })
        .await;
        Vec::from_iter(messages.iter().map(|it| format!("{}={}", text(it.key()), text(it.payload()))))
    }

    /// `given`, with the address and the topic unless it has others. An empty value leaves an option out.
    pub(crate) fn options(&self, given: Pairs<'_>) -> Options {
        let own = [("bootstrap_servers", &*self.servers), ("topic", &self.topic)];
        let own = own.into_iter().filter(|(key, _)| given.iter().all(|(other, _)| other != key));
        Options::new(own.chain(given.iter().copied().filter(|(_, value)| !value.is_empty()))).unwrap()
    }

    pub(crate) async fn relation(
        &self,
        is_table: bool,
        columns: Vec<Column>,
        options: Pairs<'_>,
    ) -> Result<Arc<dyn Source>> {
        let definition = SourceDefinition { name: "input".into(), columns, is_table, time_zone: "UTC".into() };
        KafkaConnector::default().source(&definition, &mut self.options(options)).await
    }

    /// A query's source of what [`Self::fill`] writes.
    pub(crate) async fn source(&self, options: Pairs<'_>) -> Arc<dyn Source> {
        let source = self.relation(false, numbered_columns(), &[&[("format", "json")], options].concat()).await;
        in_query(&*source.unwrap(), false)
    }

    pub(crate) async fn sink(&self, definition: &SinkDefinition, options: Pairs<'_>) -> Result<Arc<dyn Sink>> {
        KafkaConnector::default().sink(definition, &mut self.options(options)).await
    }

    /// Publishes `batches` as the one commit of a new query.
    pub(crate) async fn write(
        &self,
        definition: &SinkDefinition,
        options: Pairs<'_>,
        batches: &[RecordBatch],
    ) -> Result<()> {
        let query = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos().to_string();
        let sink = self.sink(definition, options).await?.open(kit::context(&query, 1, &Folder::memory())).await?;
        publish(&*sink, 0, batches).await
    }
}

fn config(servers: &str, settings: Pairs<'_>) -> ClientConfig {
    let all = [("bootstrap.servers", servers)].into_iter().chain(settings.iter().copied());
    all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub(crate) async fn send<'a>(producer: &FutureProducer, records: impl IntoIterator<Item = Record<'a>>) {
    for delivery in Vec::from_iter(records.into_iter().map(|record| producer.send_result(record).unwrap())) {
        delivery.await.unwrap().unwrap();
    }
}

pub(crate) async fn publish(sink: &dyn OpenSink, number: u64, batches: &[RecordBatch]) -> Result<()> {
    sink.publish(&kit::commit(number, [kit::stage(sink, number, batches).await?])).await
}

pub(crate) async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !condition().await {
        assert!(began.elapsed() < PATIENCE, "the condition never held");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub(crate) fn json(id: i64) -> String {
    format!(r#"{{"id":{id},"name":"n{id}"}}"#)
}

pub(crate) fn numbered(ids: Range<i64>) -> Vec<String> {
    kit::rows(&[kit::numbered(ids)])
}

pub(crate) fn column(name: &str, kind: DataType) -> Column {
    Column { field: Field::new(name, kind, true), metadata_key: None }
}

pub(crate) fn metadata(key: &str, kind: DataType) -> Column {
    Column { metadata_key: Some(key.into()), ..column(&format!("its_{key}"), kind) }
}

pub(crate) fn numbered_columns() -> Vec<Column> {
    vec![column("id", DataType::Int64), column("name", DataType::Utf8)]
}

pub(crate) fn output(rows: &RecordBatch, mode: OutputMode, key: Option<Vec<usize>>) -> SinkDefinition {
    SinkDefinition { name: "output".into(), schema: rows.schema(), mode, key, time_zone: "UTC".into() }
}

pub(crate) fn appended(rows: &RecordBatch) -> SinkDefinition {
    output(rows, OutputMode::Append, None)
}

pub(crate) fn in_query(source: &dyn Source, is_continuous: bool) -> Arc<dyn Source> {
    source
        .for_query(&SourceContext {
            query: "query".into(),
            scratch: Folder::memory(),
            is_continuous,
            is_read_elsewhere: false,
        })
        .unwrap()
}

pub(crate) fn whole(source: &dyn Source) -> Scan {
    Scan { columns: (0..source.schema().fields().len()).collect(), ..Scan::default() }
}

pub(crate) fn by_rows(rows: u64) -> Budget {
    Budget::Limited { rows: Some(rows), bytes: u64::MAX }
}

pub(crate) async fn rows(source: &dyn Source, range: &rillway_connector::Range) -> Result<Vec<String>> {
    Ok(kit::rows(&kit::read(source, range, 1, &whole(source)).await?))
}

/// All rows from the cursor's position to the end.
pub(crate) async fn rest(source: &dyn Source, cursor: &mut dyn Cursor) -> Result<Vec<String>> {
    cursor.freeze().await?;
    match cursor.next(Budget::Unlimited).await? {
        Some(range) => rows(source, &range).await,
        None => Ok(Vec::new()),
    }
}

pub(crate) async fn all(source: &dyn Source) -> Result<Vec<String>> {
    rest(source, &mut *source.open(None).await?).await
}

/// Reads as a running query does, until it has `count` rows.
pub(crate) async fn follow(source: &dyn Source, cursor: &mut dyn Cursor, count: usize) -> Result<Vec<String>> {
    let mut found = Vec::new();
    let read = async {
        while found.len() < count {
            match cursor.next(by_rows(1000)).await? {
                Some(range) => found.extend(rows(source, &range).await?),
                None => cursor.ready().await,
            }
        }
        Ok(())
    };
    let ended: Result<()> = tokio::time::timeout(PATIENCE, read).await.expect("the rows come");
    ended.map(|()| found)
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T>, part: &str) -> String {
    let message = result.err().unwrap_or_else(|| panic!("it should have failed with: {part}")).to_string();
    assert!(message.contains(part), "{message}");
    message
}
