//! The options that reading and writing an outside system share.

use super::Options;
use crate::plan::{Error, Result};

/// Properties of Kafka's Java client that only size its buffers, and which librdkafka lacks.
const JAVA_TUNING: [&str; 5] = [
    "kafka.max.poll.records",
    "kafka.buffer.memory",
    "kafka.max.block.ms",
    "kafka.receive.buffer.bytes",
    "kafka.send.buffer.bytes",
];

pub(super) fn kafka(options: &mut Options) -> Result<()> {
    options.rename(&[
        ("kafka.bootstrap.servers", "bootstrap_servers"),
        ("kafka.max.request.size", "kafka.message.max.bytes"),
    ]);
    options.pass_over(&JAVA_TUNING);
    let Some(login) = options.take("kafka.sasl.jaas.config") else { return Ok(()) };
    for key in ["username", "password"] {
        let pattern = regex::Regex::new(&format!(r#"\b{key}\s*=\s*(?:"([^"\\]*)"|'([^'\\]*)')"#)).expect("it is valid");
        let found = pattern.captures(&login).map(|found| found.extract::<1>().1[0]);
        let refusal = || Error::unsupported("a kafka.sasl.jaas.config without a plain username and password");
        options.set(&format!("kafka.sasl.{key}"), found.ok_or_else(refusal)?);
    }
    Ok(())
}

fn aws(options: &mut Options) {
    options.rename(&[
        ("endpointUrl", "endpoint"),
        ("awsAccessKey", "access_key_id"),
        ("awsAccessKeyId", "access_key_id"),
        ("awsSecretKey", "secret_access_key"),
        ("awsSessionToken", "session_token"),
    ]);
}

pub(super) fn kinesis(options: &mut Options) {
    aws(options);
    options.rename(&[
        ("streamName", "stream"),
        ("kinesis.streamName", "stream"),
        ("kinesis.region", "region"),
        ("kinesis.endpointUrl", "endpoint"),
    ]);
}

pub(super) fn dynamodb(options: &mut Options) {
    aws(options);
    options.rename(&[("tableName", "table")]);
}

pub(super) fn pubsub(options: &mut Options) {
    options.rename(&[("projectId", "project"), ("subscriptionId", "subscription")]);
}

pub(super) fn jdbc(options: &mut Options) -> Result<()> {
    if let Some(url) = options.take("url") {
        let url = url.strip_prefix("jdbc:").unwrap_or(&url);
        if !url.starts_with("postgres") {
            return Err(Error::unsupported("jdbc with a `url` of any database but PostgreSQL"));
        }
        options.set("url", url);
    }
    let table = options.take("dbtable");
    if options.take("query").is_some() || table.as_ref().is_some_and(|table| table.contains('(')) {
        return Err(Error::unsupported("a `query` for jdbc, rather than a table or a view,"));
    }
    if let Some(table) = table {
        // Spark puts the name into SQL as it is, where what is not in quotes has no letter case.
        let parts = table
            .split('"')
            .enumerate()
            .map(|(place, it)| if place % 2 == 0 { it.to_lowercase() } else { it.to_owned() });
        options.set("table", Vec::from_iter(parts).join("\""));
    }
    // These share the work out, or size it.
    options.pass_over(&[
        "driver",
        "fetchsize",
        "batchsize",
        "numPartitions",
        "partitionColumn",
        "lowerBound",
        "upperBound",
    ]);
    options.pass_over(&["isolationLevel", "queryTimeout", "truncate", "stringtype", "reWriteBatchedInserts"]);
    Ok(())
}
