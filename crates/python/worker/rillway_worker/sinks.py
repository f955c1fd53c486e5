"""`foreach` and `foreachBatch`."""

import os
from typing import Any

import pyarrow as pa
from pyspark.sql.conversion import ArrowTableToRowsConversion
from pyspark.taskcontext import TaskContext

from rillway_worker.calls import Call, Definition
from rillway_worker.channel import Header, Reply
from rillway_worker.values import spark_schema


def make(definition: Definition) -> Call:
    return foreach(definition) if definition.options["sink"] == "foreach" else foreach_batch(definition)


def foreach(definition: Definition) -> Call:
    def rows(batch: pa.RecordBatch) -> Any:
        table, schema = pa.Table.from_batches([batch]), spark_schema(batch.schema)
        return ArrowTableToRowsConversion.convert(table, schema, binary_as_bytes=definition.binary_as_bytes)

    def call(request: Header, batches: list[pa.RecordBatch]) -> Reply:
        # The client's wrapper finds the epoch here. As in Spark, each epoch has a new copy of the writer.
        TaskContext._getOrCreate()._localProperties = {"streaming.sql.batchId": str(request["batch_id"])}
        definition.load()[0](0, (row for batch in batches for row in rows(batch)))
        return {}, []

    return call


def foreach_batch(definition: Definition) -> Call:
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    from pyspark.sql.connect.session import SparkSession

    # The function may hold the session or its DataFrames, which look for an active session as they are unpickled.
    spark = SparkSession.builder.remote(definition.options["url"]).getOrCreate()
    function = definition.load()

    def call(request: Header, _: list[pa.RecordBatch]) -> Reply:
        function(spark._create_remote_dataframe(request["relation"]), request["batch_id"])
        return {}, []

    return call
