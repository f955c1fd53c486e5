"""Spark Structured Streaming in local mode. One JVM runs every query, on either state store."""

import os
import time
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession, functions
from workloads import PARTITIONS

from suite.answers import Answer
from suite.case import DELAY_SECONDS, Case, Query, Settings
from suite.results import Figures, TooSlow

STREAMING = "spark.sql.streaming"
CLASSES = "org.apache.spark.sql.execution.streaming"

# What it takes to run the benchmark at all.
NEEDED = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.parquet.inferTimestampNTZ.enabled": "false",
    f"{STREAMING}.numRecentProgressUpdates": "1000",
}
TUNED = {
    "spark.driver.memory": "6g",
    "spark.driver.extraJavaOptions": "-Xms6g -XX:+UseParallelGC",
    "spark.sql.shuffle.partitions": str(PARTITIONS),
    "spark.shuffle.compress": "false",
    f"{STREAMING}.checkpoint.fileChecksum.enabled": "false",
    f"{STREAMING}.checkpointFileManagerClass": f"{CLASSES}.checkpointing.FileSystemBasedCheckpointFileManager",
    f"{STREAMING}.maxBatchesToRetainInMemory": "1",
    f"{STREAMING}.stateStore.rocksdb.changelogCheckpointing.enabled": "true",
    f"{STREAMING}.stateStore.rocksdb.trackTotalNumberOfRows": "false",
}


class Engine:
    def __init__(self, settings: Settings) -> None:
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        self.settings = TUNED | settings
        builder = SparkSession.builder.master(f"local[{PARTITIONS}]")
        self.session = builder.config(map={**NEEDED, **self.settings}).getOrCreate()
        self.session.sparkContext.setLogLevel("OFF")
        self.jvm: Any = self.session._jvm

    def describe(self) -> tuple[int, str, Settings]:
        version = f"{self.session.version} on Java {self.jvm.System.getProperty('java.version')}"
        return self.jvm.ProcessHandle.current().pid(), version, self.settings

    def tidy(self) -> None:
        """Frees the state of earlier queries, which would otherwise stay loaded and be snapshotted beside later ones."""
        self.session.catalog.clearCache()
        self.jvm.org.apache.spark.sql.execution.streaming.state.StateStore.stop()
        self.jvm.System.gc()

    def timed(self, case: Case, data: Path, scratch: Path, limit: float, rocksdb: bool = False) -> Figures:
        query, frame = self._plan(case, data, rocksdb)
        return run(frame.writeStream.format("noop"), query, scratch, limit)

    def answer(self, case: Case, data: Path, scratch: Path, limit: float) -> Answer:
        def write(rows: DataFrame, epoch: int) -> None:
            writer = rows.withColumn("_epoch", functions.lit(epoch)).write
            writer.json(str(scratch / "out" / str(epoch)), timestampFormat="yyyy-MM-dd HH:mm:ss.SSSSSS")

        query, frame = self._plan(case, data, rocksdb=False)
        run(frame.writeStream.foreachBatch(write), query, scratch, limit)
        files = sorted(scratch.glob("out/*/*.json"))
        return Answer(files, frame.columns, key=query.key, order="(json->>'_epoch')::INT", drained=False)

    def _plan(self, case: Case, data: Path, rocksdb: bool) -> tuple[Query, DataFrame]:
        assert isinstance(case.spark, Query)
        store = "RocksDB" if rocksdb else "HDFSBacked"
        self.session.conf.set(f"{STREAMING}.stateStore.providerClass", f"{CLASSES}.state.{store}StateStoreProvider")
        for view, (name, stream) in case.streams.items():
            reader = self.session.readStream.format(stream.format).schema(stream.columns)
            frame = reader.option("maxFilesPerTrigger", PARTITIONS).load(str(data / name))
            frame.withWatermark("ts", f"{DELAY_SECONDS} seconds").createOrReplaceTempView(view)
        for name, table in case.tables.items():
            static = self.session.read.schema(table.columns).json(str(data / f"{name}.json"))
            static.cache().createOrReplaceTempView(name)
        return case.spark, self.session.sql(case.spark.sql)


def run(writer: Any, query: Query, scratch: Path, limit: float) -> Figures:
    writer = writer.outputMode(query.output_mode).option("checkpointLocation", str(scratch / "ck"))
    began = time.perf_counter()
    running = writer.trigger(availableNow=True).start()
    if not running.awaitTermination(limit):
        running.stop()
        raise TooSlow
    seconds = time.perf_counter() - began
    epochs = running.recentProgress
    return {
        "seconds": seconds,
        "rows_out": sum(epoch.sink.numOutputRows for epoch in epochs),
        "stateful": int(any(epoch.stateOperators for epoch in epochs)),
    }
