#!/usr/bin/env python3
"""The outside systems under Spark's names for their formats, options and columns, each against its test server."""

import os
from pathlib import Path
from typing import Any

import boto3
import pyarrow as pa
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]
from connected import connected, refusal
from google.cloud.pubsub_v1 import PublisherClient, SubscriberClient
from harness import main, wait_until
from programs import expect
from pyarrow import flight
from pyspark.errors import AnalysisException, UnsupportedOperationException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery
from services import free_port, kafka, moto, postgres, pubsub, running

EMULATOR = "PUBSUB_EMULATOR_HOST"


def remember(frame: DataFrame) -> StreamingQuery:
    return frame.writeStream.format("memory").queryName("got").start()


def receives(spark: SparkSession, frame: DataFrame, *rows: tuple[Any, ...]) -> None:
    query = remember(frame)
    wait_until(lambda: query.exception() or spark.table("got").count() >= len(rows), "the rows")
    query.processAllAvailable()
    query.stop()
    expect(spark.table("got"), *rows)


def kafka_has_keys_and_values(binary: Path) -> None:
    with running(kafka.Service) as broker, connected(binary) as (spark, _):
        admin, servers = AdminClient({"bootstrap.servers": broker.address}), {"kafka.bootstrap.servers": broker.address}
        for made in admin.create_topics([NewTopic("in", 2), NewTopic("out", 1)]).values():
            made.result()
        writer = spark.createDataFrame([("k", "old", 0)], "key STRING, value STRING, other INT").write
        writer.format("kafka").options(**servers, topic="in").save()
        stream = spark.readStream.format("kafka").options(**servers, subscribe="in", maxOffsetsPerTrigger=1).load()
        assert stream.columns == ["key", "value", "topic", "partition", "offset", "timestamp", "timestampType"]
        copy = stream.writeStream.format("kafka").options(**servers, topic="out", checkpointLocation="ck")
        query = copy.start()
        spark.sql("SELECT 'in' AS topic, 'k' AS key, 'new' AS value").write.format("kafka").options(**servers).save()
        query.processAllAvailable()
        copied = spark.read.format("kafka").options(**servers, subscribe="out").load()
        expect(copied.selectExpr("CAST(key AS STRING)", "CAST(value AS STRING)"), ("k", "new"))
        reader = spark.readStream.format("kafka").options(**servers, subscribePattern="i.", startingOffsets="earliest")
        receives(spark, reader.load().selectExpr("CAST(value AS STRING) AS text"), ("old",), ("new",))


def postgres_is_jdbc(binary: Path) -> None:
    with running(postgres.Service) as server, connected(binary) as (spark, _):
        url, frame = f"jdbc:{server.url()}", spark.createDataFrame([(1, "a")], "n INT, text STRING")
        frame.write.jdbc(url, "Things", properties={"driver": "org.postgresql.Driver"})
        assert "exists" in refusal(AnalysisException, lambda: frame.write.jdbc(url, "things"))
        frame.write.jdbc(url, "things", mode="append")
        assert server.psql("SELECT count(*) FROM things") == ["2"]
        frame.selectExpr("2 AS n", "text").write.jdbc(url, "things", mode="overwrite")
        expect(spark.read.jdbc(url, "things"), (2, "a"))
        assert "query" in refusal(UnsupportedOperationException, spark.read.jdbc(url, "(SELECT 1) t").collect)


def kinesis_and_dynamodb_take_their_usual_options(binary: Path) -> None:
    with running(moto.Service) as server, connected(binary) as (spark, _):
        boto3.client("kinesis", endpoint_url=server.endpoint).create_stream(StreamName="s", ShardCount=1)
        boto3.client("dynamodb", endpoint_url=server.endpoint).create_table(
            TableName="users",
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        stream = {"streamName": "s", "endpointUrl": server.endpoint}
        table = {"tableName": "users", "endpointUrl": server.endpoint}
        spark.sql("SELECT 'ann' AS partitionKey, 'hello' AS data").write.format("kinesis").options(**stream).save()
        packed = spark.sql("SELECT 'ann' AS partitionKey, X'1F8B' AS data").write.format("kinesis").options(**stream)
        assert "not UTF-8" in refusal(Exception, packed.save)
        spark.sql("SELECT 'ann' AS id, 30 AS age").write.format("dynamodb").options(**table).mode("append").save()
        records = spark.readStream.format("kinesis").options(**stream, initialPosition="earliest").load()
        users = spark.read.format("dynamodb").schema("id STRING, age INT").options(**table).load()
        joined = records.join(users, records.partitionKey == users.id)
        receives(spark, joined.selectExpr("CAST(data AS STRING) AS text", "age"), ("hello", 30))


def pubsub_has_payloads_and_attributes(binary: Path) -> None:
    with running(pubsub.Service) as server, connected(binary, env={EMULATOR: server.address}) as (spark, _):
        os.environ[EMULATOR] = server.address
        PublisherClient().create_topic(name="projects/p/topics/greetings")
        SubscriberClient().create_subscription(
            name="projects/p/subscriptions/reader", topic="projects/p/topics/greetings"
        )
        message = spark.sql("SELECT 'hello' AS payload, map('a', 'b') AS attributes")
        message.write.format("pubsub").options(projectId="p", topicId="greetings").save()
        messages = (
            spark.readStream.format("pubsub")
            .options(projectId="p", topicId="greetings", subscriptionId="reader")
            .load()
        )
        columns = ("CAST(payload AS STRING) AS text", "attributes", "publishTimestampInMillis > 0 AS dated")
        receives(spark, messages.selectExpr(*columns), ("hello", {"a": "b"}, True))


def flight_takes_pushed_batches(binary: Path) -> None:
    port = free_port()
    with connected(binary) as (spark, _), flight.connect(f"grpc://127.0.0.1:{port}") as client:
        remember(spark.readStream.format("flight").schema("n BIGINT").option("listen", port).load())
        rows = pa.table({"n": [1, 2]})
        client.wait_for_available(60)
        writer, _ = client.do_put(flight.FlightDescriptor.for_path("rows"), rows.schema)
        with writer:
            writer.write_table(rows)
        spark.streams.active[0].processAllAvailable()
        expect(spark.table("got"), (1,), (2,))


if __name__ == "__main__":
    main(
        None,
        [
            kafka_has_keys_and_values,
            postgres_is_jdbc,
            kinesis_and_dynamodb_take_their_usual_options,
            pubsub_has_payloads_and_attributes,
            flight_takes_pushed_batches,
        ],
    )
