//! Administrative calls on a consumer. `rdkafka` gives no topic ids, and its admin client never renews a token.
//!
//! Each call blocks. The pointers that a reply gives are valid until the reply is dropped.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::time::Duration;

use rdkafka::bindings as c;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::producer::Producer as _;

use super::{Attempt, Consumer, Fault, Producer};

/// A topic as it is now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Topic {
    /// What tells it from an earlier topic of the same name. Brokers before 2.8 give none.
    pub(crate) id: Option<String>,
    pub(crate) partitions: i32,
}

/// Something of librdkafka's, with the function that frees it.
pub(super) struct Owned<T>(pub(super) *mut T, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `pointer` is null, or is the caller's to free with `free`.
    pub(super) unsafe fn new(pointer: *mut T, free: unsafe extern "C" fn(*mut T)) -> Attempt<Self> {
        if pointer.is_null() {
            return Err(Fault::lasting("librdkafka refuses the topic's name or settings"));
        }
        Ok(Self(pointer, free))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.1)(self.0) }
    }
}

/// A broker that is up.
pub(super) fn live_broker(consumer: &Consumer, timeout: Duration) -> Attempt<i32> {
    unsafe extern "C" fn free(metadata: *mut c::rd_kafka_metadata_t) {
        // SAFETY: passed on from `Owned`.
        unsafe { c::rd_kafka_metadata_destroy(metadata) }
    }
    let (client, mut metadata) = (consumer.client().native_ptr(), ptr::null());
    // SAFETY: `client` lives as long as `consumer`, and the reply outlives all that is read from it.
    unsafe {
        match c::rd_kafka_metadata(client, 0, ptr::null_mut(), &mut metadata, timeout.as_millis() as i32).into() {
            RDKafkaErrorCode::NoError => {}
            code => return Err(fault(consumer, code, ptr::null())),
        }
        let metadata = Owned::new(metadata.cast_mut(), free)?;
        match *metadata.0 {
            c::rd_kafka_metadata_t { orig_broker_id: id @ 0.., .. } => Ok(id),
            // An address in bootstrap_servers has no id.
            c::rd_kafka_metadata_t { broker_cnt: 1.., brokers, .. } => Ok((*brokers).id),
            _ => Err(Fault::passing("the cluster names no broker")),
        }
    }
}

/// Each of the topics `names` that exists. No name may come twice.
pub(super) fn describe(
    consumer: &Consumer,
    broker: i32,
    names: &[String],
    timeout: Duration,
) -> Attempt<Vec<(String, Topic)>> {
    let names = names.iter().map(|name| c_string(name)).collect::<Attempt<Vec<_>>>()?;
    let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    let mut found = Vec::new();
    // SAFETY: the request copies its arguments, and the reply outlives all that is read from it.
    unsafe {
        let topics = c::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned::new(topics, c::rd_kafka_TopicCollection_destroy)?;
        let reply = ask(consumer, Some(broker), timeout, |client, options, queue| {
            c::rd_kafka_DescribeTopics(client, topics.0, options, queue);
        })?;
        let result = c::rd_kafka_event_DescribeTopics_result(reply.0);
        for &topic in list(|count| c::rd_kafka_DescribeTopics_result_topics(result, count)) {
            let name = text(c::rd_kafka_TopicDescription_name(topic));
            let error = c::rd_kafka_TopicDescription_error(topic);
            match c::rd_kafka_error_code(error).into() {
                RDKafkaErrorCode::UnknownTopicOrPartition => continue,
                RDKafkaErrorCode::NoError => {}
                code => return Err(fault(consumer, code, ptr::null()).about(&format!("the topic '{name}'"))),
            }
            let id = c::rd_kafka_TopicDescription_topic_id(topic);
            let has_id = c::rd_kafka_Uuid_most_significant_bits(id) | c::rd_kafka_Uuid_least_significant_bits(id) != 0;
            // Kafka's own tools print an id in the alphabet for URLs.
            let id = has_id.then(|| text(c::rd_kafka_Uuid_base64str(id)).replace('+', "-").replace('/', "_"));
            let partitions = list(|count| c::rd_kafka_TopicDescription_partitions(topic, count)).len() as i32;
            found.push((name, Topic { id, partitions }));
        }
    }
    Ok(found)
}

/// The `cleanup.policy` of a topic.
pub(super) fn cleanup_policy(consumer: &Consumer, broker: i32, topic: &str, timeout: Duration) -> Attempt<String> {
    let name = c_string(topic)?;
    // SAFETY: the request copies its arguments, and the reply outlives all that is read from it.
    unsafe {
        let resource =
            c::rd_kafka_ConfigResource_new(c::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, name.as_ptr());
        let mut resource = Owned::new(resource, c::rd_kafka_ConfigResource_destroy)?;
        let reply = ask(consumer, Some(broker), timeout, |client, options, queue| {
            c::rd_kafka_DescribeConfigs(client, &raw mut resource.0, 1, options, queue);
        })?;
        let result = c::rd_kafka_event_DescribeConfigs_result(reply.0);
        let resources = list(|count| c::rd_kafka_DescribeConfigs_result_resources(result, count));
        let mut entries = resources.iter().flat_map(|&it| list(|count| c::rd_kafka_ConfigResource_configs(it, count)));
        let policy = entries.find(|&&entry| text(c::rd_kafka_ConfigEntry_name(entry)) == "cleanup.policy");
        let policy = policy.ok_or_else(|| Fault::lasting("the broker does not tell the topic's cleanup.policy"))?;
        Ok(text(c::rd_kafka_ConfigEntry_value(*policy)))
    }
}

/// Creates a topic of one partition with the brokers' default replication, unless it exists.
pub(super) fn create(consumer: &Consumer, topic: &str, settings: &[(&CStr, &CStr)], timeout: Duration) -> Attempt<()> {
    let (name, mut reason) = (c_string(topic)?, [0; 256]);
    // SAFETY: the request copies its arguments, and the reply outlives all that is read from it.
    unsafe {
        let topic = c::rd_kafka_NewTopic_new(name.as_ptr(), 1, -1, reason.as_mut_ptr(), reason.len());
        let mut topic = Owned::new(topic, c::rd_kafka_NewTopic_destroy)?;
        for (name, value) in settings {
            c::rd_kafka_NewTopic_set_config(topic.0, name.as_ptr(), value.as_ptr());
        }
        let reply = ask(consumer, None, timeout, |client, options, queue| {
            c::rd_kafka_CreateTopics(client, &raw mut topic.0, 1, options, queue);
        })?;
        let result = c::rd_kafka_event_CreateTopics_result(reply.0);
        for &topic in list(|count| c::rd_kafka_CreateTopics_result_topics(result, count)) {
            match c::rd_kafka_topic_result_error(topic).into() {
                RDKafkaErrorCode::NoError | RDKafkaErrorCode::TopicAlreadyExists => {}
                code => return Err(fault(consumer, code, c::rd_kafka_topic_result_error_string(topic))),
            }
        }
    }
    Ok(())
}

/// Has `producer` send all that it holds now, and waits for the answers. `rdkafka`'s flush would poll for them.
pub(crate) fn hurry(producer: &Producer, timeout: Duration) {
    // SAFETY: the client lives as long as `producer`. Failures come as reports of delivery.
    unsafe { c::rd_kafka_flush(producer.client().native_ptr(), timeout.as_millis() as i32) };
}

/// Sends one request to `broker` or else to the controller, and waits for a reply that is no error.
fn ask(
    consumer: &Consumer,
    broker: Option<i32>,
    timeout: Duration,
    send: impl FnOnce(*mut c::rd_kafka_t, *const c::rd_kafka_AdminOptions_t, *mut c::rd_kafka_queue_t),
) -> Attempt<Owned<c::rd_kafka_event_t>> {
    let (client, millis, mut reason) = (consumer.client().native_ptr(), timeout.as_millis() as i32, [0; 256]);
    // SAFETY: `client` lives as long as `consumer`, and all else is made here.
    unsafe {
        let queue = Owned::new(c::rd_kafka_queue_new(client), c::rd_kafka_queue_destroy)?;
        let options = c::rd_kafka_AdminOptions_new(client, c::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let options = Owned::new(options, c::rd_kafka_AdminOptions_destroy)?;
        c::rd_kafka_AdminOptions_set_request_timeout(options.0, millis, reason.as_mut_ptr(), reason.len());
        if let Some(broker) = broker {
            c::rd_kafka_AdminOptions_set_broker(options.0, broker, reason.as_mut_ptr(), reason.len());
        }
        send(client, options.0, queue.0);
        let reply = Owned::new(c::rd_kafka_queue_poll(queue.0, 2 * millis), c::rd_kafka_event_destroy);
        let reply = reply.map_err(|_| fault(consumer, RDKafkaErrorCode::OperationTimedOut, ptr::null()))?;
        match c::rd_kafka_event_error(reply.0).into() {
            RDKafkaErrorCode::NoError => Ok(reply),
            code => Err(fault(consumer, code, c::rd_kafka_event_error_string(reply.0))),
        }
    }
}

/// # Safety
///
/// `reason` is null or a C string.
unsafe fn fault(consumer: &Consumer, code: RDKafkaErrorCode, reason: *const c_char) -> Fault {
    // SAFETY: promised by the caller.
    let reason = if reason.is_null() { code.to_string() } else { unsafe { text(reason) } };
    consumer.context().fault(code, &reason)
}

/// # Safety
///
/// `get` gives null, or an array that lives for `'reply` and whose length it stores.
unsafe fn list<'reply, T>(get: impl FnOnce(*mut usize) -> *mut *const T) -> &'reply [*const T] {
    let mut count = 0;
    let items = get(&raw mut count);
    // SAFETY: promised by the caller.
    if items.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(items, count) } }
}

/// # Safety
///
/// `text` is null or a C string.
pub(super) unsafe fn text(text: *const c_char) -> String {
    // SAFETY: promised by the caller.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

pub(super) fn c_string(name: &str) -> Attempt<CString> {
    CString::new(name).map_err(|_| Fault::lasting("a topic's name holds a NUL character"))
}
