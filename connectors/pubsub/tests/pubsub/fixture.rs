//! Sources and sinks, and a topic of the emulator with a subscription.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use arrow::datatypes::{DataType, Field, SchemaRef};
use google_cloud_auth::credentials::anonymous;
use google_cloud_pubsub::client::{Publisher, Subscriber, SubscriptionAdmin, TopicAdmin};
use google_cloud_pubsub::model::{Message, PushConfig};
use rillway_connector::*;
use rillway_pubsub::PubSubConnector;
use rillway_storage::Folder;

pub(crate) type Pairs<'a> = &'a [(&'a str, &'a str)];

pub(crate) fn column(name: &str, kind: DataType, key: Option<&str>) -> Column {
    Column { field: Field::new(name, kind, true), metadata_key: key.map(str::to_owned) }
}

/// The columns of `kit::numbered`.
pub(crate) fn numbered() -> Vec<Column> {
    vec![column("id", DataType::Int64, None), column("name", DataType::Utf8, None)]
}

pub(crate) async fn source(columns: Vec<Column>, options: Pairs<'_>) -> Result<Arc<dyn Source>> {
    let definition = SourceDefinition { name: "events".into(), columns, is_table: false, time_zone: "UTC".into() };
    let mut options = Options::new(options.iter().copied())?;
    let source = PubSubConnector::default().source(&definition, &mut options).await?;
    options.finish().map(|()| source)
}

pub(crate) fn in_folder(source: Arc<dyn Source>, folder: &Folder) -> Arc<dyn Source> {
    source
        .for_query(&SourceContext {
            query: "query".into(),
            scratch: folder.clone(),
            is_continuous: false,
            is_read_elsewhere: false,
        })
        .unwrap()
}

pub(crate) async fn sink(schema: SchemaRef, options: Pairs<'_>) -> Result<Arc<dyn Sink>> {
    let (name, mode, time_zone) = ("result".into(), OutputMode::Append, "UTC".into());
    let mut options = Options::new(options.iter().copied())?;
    let definition = SinkDefinition { name, schema, mode, key: None, time_zone };
    let sink = PubSubConnector::default().sink(&definition, &mut options).await?;
    options.finish().map(|()| sink)
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("a failure").to_string();
    assert!(message.contains(words) && !message.contains("secret"), "{message}");
}

pub(crate) struct Topic {
    pub(crate) endpoint: String,
    pub(crate) name: String,
    pub(crate) subscription: String,
    publisher: Publisher,
}

macro_rules! client {
    ($builder:expr, $endpoint:expr) => {
        $builder.with_endpoint($endpoint).with_credentials(anonymous::Builder::new().build()).build().await.unwrap()
    };
}

impl Topic {
    pub(crate) async fn new() -> Self {
        Self::with(false, false).await
    }

    /// One whose subscription has message ordering, exactly-once delivery, or both.
    pub(crate) async fn with(is_ordered: bool, is_exactly_once: bool) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let endpoint = format!("http://{}", std::env::var("RILLWAY_TEST_PUBSUB").expect("the emulator's address"));
        let id = format!("test-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let (name, subscription) = (format!("projects/p/topics/{id}"), format!("projects/p/subscriptions/{id}"));
        client!(TopicAdmin::builder(), &endpoint).create_topic().set_name(&name).send().await.unwrap();
        let create = client!(SubscriptionAdmin::builder(), &endpoint).create_subscription();
        let create = create.set_enable_message_ordering(is_ordered).set_enable_exactly_once_delivery(is_exactly_once);
        create.set_name(&subscription).set_topic(&name).send().await.unwrap();
        let publisher = client!(Publisher::builder(&name), &endpoint);
        Self { endpoint, name, subscription, publisher }
    }

    pub(crate) async fn delete(&self) {
        let admin = client!(SubscriptionAdmin::builder(), &self.endpoint);
        admin.delete_subscription().set_subscription(&self.subscription).send().await.unwrap();
        client!(TopicAdmin::builder(), &self.endpoint).delete_topic().set_topic(&self.name).send().await.unwrap();
    }

    /// Ends all pulls and their leases. The emulator would go on leasing messages to a pull whose client has died.
    pub(crate) async fn forget_pulls(&self) {
        let admin = client!(SubscriptionAdmin::builder(), &self.endpoint);
        let push =
            |config| admin.modify_push_config().set_subscription(&self.subscription).set_push_config(config).send();
        // It ends the pulls of a push subscription. Nothing takes the pushes.
        let closed = tokio::net::TcpSocket::new_v4().unwrap();
        closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
        push(PushConfig::new().set_push_endpoint(format!("http://{}", closed.local_addr().unwrap()))).await.unwrap();
        tokio::time::sleep(Duration::from_millis(250)).await;
        push(PushConfig::new()).await.unwrap();
        admin.seek().set_subscription(&self.subscription).set_time(Box::default()).send().await.unwrap();
    }

    /// Gives the message's id.
    pub(crate) async fn publish(&self, message: Message) -> String {
        self.publisher.publish(message).await.unwrap()
    }

    pub(crate) async fn subscribe(&self) -> google_cloud_pubsub::subscriber::MessageStream {
        client!(Subscriber::builder(), &self.endpoint).subscribe(&self.subscription).build()
    }

    pub(crate) async fn source(&self, columns: Vec<Column>, others: Pairs<'_>) -> Arc<dyn Source> {
        let own = [("endpoint", self.endpoint.as_str()), ("subscription", &self.subscription)];
        source(columns, &[&own, others].concat()).await.unwrap()
    }

    pub(crate) async fn sink(&self, schema: SchemaRef, others: Pairs<'_>) -> Arc<dyn Sink> {
        sink(schema, &[&[("endpoint", self.endpoint.as_str()), ("topic", &self.name)], others].concat()).await.unwrap()
    }
}
