#!/usr/bin/env python3
"""PySpark streaming programs: those of programs.py, and more of the kinds in Spark's guide."""

import contextlib
import io
import json
import socket
import threading
from datetime import datetime
from pathlib import Path
from typing import Any

from connected import refusal, run_programs
from harness import wait_until
from programs import PROGRAMS, arrive, catch_up, events, expect
from pyspark.errors import (
    AnalysisException,
    IllegalArgumentException,
    StreamingQueryException,
    UnsupportedOperationException,
)
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.streaming.listener import StreamingQueryListener
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.types import IntegerType, StringType, StructType


def remember(frame: DataFrame, name: str, mode: str = "append") -> StreamingQuery:
    return frame.writeStream.format("memory").queryName(name).outputMode(mode).start()


def words_from_a_socket(spark: SparkSession, work: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as server:
        lines = spark.readStream.format("socket").options(host="127.0.0.1", port=server.getsockname()[1]).load()
        words = lines.select(F.explode(F.split(lines.value, " ")).alias("word"))
        query = remember(words.groupBy("word").count(), "words", "complete")
        with server.accept()[0] as client:
            client.sendall(b"apache spark\napache arrow\n")
            wait_until(lambda: spark.table("words").count() == 3, "three words")
            query.stop()
    expect(spark.table("words"), ("apache", 2), ("spark", 1), ("arrow", 1))


def two_rates_are_two_sources(spark: SparkSession, work: Path) -> None:
    def rate(prefix: str, delay: str) -> DataFrame:
        ticks = spark.readStream.format("rate").option("rowsPerSecond", 500).option("numPartitions", 1).load()
        return ticks.selectExpr(f"value AS {prefix}Ad", f"timestamp AS {prefix}At").withWatermark(f"{prefix}At", delay)

    near = F.expr("shownAd = clickAd AND clickAt BETWEEN shownAt - INTERVAL 1 HOUR AND shownAt + INTERVAL 1 HOUR")
    query = remember(rate("shown", "2 hours").join(rate("click", "3 hours"), near), "clicks")
    wait_until(lambda: spark.table("clicks").count() >= 10, "ten clicks")
    # A source that never runs dry is still caught up with.
    query.processAllAvailable()
    query.stop()
    assert query.lastProgress and len(query.lastProgress.sources) == 2
    expect(spark.sql("SELECT clickAd FROM clicks ORDER BY 1 LIMIT 2"), (0,), (1,))


def rate_batches_go_on_from_a_checkpoint(spark: SparkSession, work: Path) -> None:
    reader = spark.readStream.format("rate-micro-batch").options(rowsPerBatch=2, advanceMillisPerBatch=5000)
    for _ in range(2):
        catch_up(reader.load().select("value", F.unix_seconds("timestamp").alias("at")), work)
    expect(spark.read.parquet(str(work / "out")), (0, 0), (1, 0), (2, 5), (3, 5))


def csv_files_one_at_a_time(spark: SparkSession, work: Path) -> None:
    for number, text in enumerate(("name;age\nann;30\n", "name;age\nbob;NA", "name;age\ncy;50\n")):
        (work / f"{number}.csv").write_text(text)
    schema = StructType().add("who", StringType()).add("age", IntegerType())
    reader = spark.readStream.option("sep", ";").option("maxFilesPerTrigger", 1).schema(schema)
    people = reader.csv(str(work), header=True, nullValue="NA")
    assert people.isStreaming and people.schema == schema
    query = remember(people, "people")
    query.processAllAvailable()
    expect(spark.table("people"), ("ann", 30), ("bob", None), ("cy", 50))
    assert [progress["numInputRows"] for progress in query.recentProgress] == [1, 1, 1]


def each_wait_sees_each_file(spark: SparkSession, work: Path) -> None:
    query = remember(events(spark, work).agg(F.sum("amount")), "total", "complete")
    for count in range(1, 21):
        arrive(work, ("ann", 1, 0))
        query.processAllAvailable()
        assert sum(progress.numInputRows for progress in query.recentProgress) == count
        expect(spark.table("total"), (count,))


def sql_over_views_in_update_mode(spark: SparkSession, work: Path) -> None:
    events(spark, work).createOrReplaceTempView("updates")
    spark.sql("CREATE OR REPLACE TEMP VIEW updates AS SELECT * FROM updates WHERE amount > 0")
    totals = spark.sql(
        "SELECT user, sum(amount) AS total FROM updates WHERE user <> :skip GROUP BY user", {"skip": "cy"}
    )
    writer = totals.writeStream.format("memory").queryName("totals").outputMode("update")
    query = writer.trigger(processingTime="100 milliseconds").start()
    for rows in ([("ann", 2, 0), ("bob", -1, 0), ("cy", 1, 0)], [("ann", 3, 0)]):
        arrive(work, *rows)
        query.processAllAvailable()
    expect(spark.table("totals"), ("ann", 2), ("ann", 5))


def sliding_session_and_chained_windows(spark: SparkSession, work: Path) -> None:
    arrive(work, ("ann", 1, 10), ("ann", 2, 25), ("ann", 4, 70), ("bob", 0, 1000))
    stream = events(spark, work).withWatermark("ts", "10 seconds")
    sliding = stream.groupBy(F.window(stream.ts, "1 minute", "30 seconds")).agg(F.sum("amount").alias("total"))
    visits = stream.groupBy(F.session_window("ts", "20 seconds"), "user").count()
    halves = stream.groupBy(F.window("ts", "30 seconds"), "user").count()
    chained = halves.groupBy(F.window(F.window_time("window"), "2 minutes")).count()
    for name, frame in {"sliding": sliding, "visits": visits, "chained": chained}.items():
        remember(frame, name).processAllAvailable()
    expect(spark.sql("SELECT second(window.end), total FROM sliding"), (30, 3), (0, 3), (30, 4), (0, 4))
    expect(spark.table("visits").select("user", "count"), ("ann", 2), ("ann", 1))
    (row,) = spark.table("chained").collect()
    assert (row.window.end, row["count"]) == (datetime(2024, 1, 1, 0, 2), 2)


def partitioned_output_and_nested_json(spark: SparkSession, work: Path) -> None:
    (work / "in").mkdir()
    (work / "in/a.txt").write_text('{"day": 7, "device": {"id": "x", "tags": ["a", "b"]}}')
    schema = "day INT, device STRUCT<id: STRING, tags: ARRAY<STRING>>"
    parsed = spark.readStream.text(str(work / "in")).select(F.from_json("value", schema).alias("it")).select("it.*")
    tags = parsed.select("day", "device.id", F.explode("device.tags").alias("tag"))
    writer = tags.writeStream.partitionBy("day").trigger(once=True).option("path", str(work / "out"))
    assert writer.start(format="json", checkpointLocation=f"file://{work}/ck").awaitTermination(600)
    assert (work / "out/day=7").is_dir()
    expect(spark.read.json(str(work / "out")), ("x", "a", 7), ("x", "b", 7))


def an_output_without_rows_can_be_read(spark: SparkSession, work: Path) -> None:
    arrive(work / "in", ("ann", 1, 0))
    counts = events(spark, work / "in").withWatermark("ts", "1 hour").groupBy(F.window("ts", "1 minute")).count()
    catch_up(counts, work)
    output = spark.read.parquet(str(work / "out"))
    assert output.dtypes == counts.dtypes and output.collect() == []


def a_restart_survives_edits(spark: SparkSession, work: Path) -> None:
    arrive(work / "a", ("ann", 1, 0))
    arrive(work / "b", ("bob", 2, 0), ("bob", 3, 0))
    catch_up(events(spark, work / "a").union(events(spark, work / "b")).select("user", "amount"), work)
    arrive(work / "a", ("cy", 4, 0), ("dee", 0, 0))
    swapped = events(spark, work / "b").unionByName(events(spark, work / "a")).where("amount > 0")
    catch_up(swapped.select("user", "amount"), work)
    expect(spark.read.parquet(str(work / "out")), ("ann", 1), ("bob", 2), ("bob", 3), ("cy", 4))


def a_second_start_on_a_checkpoint_stops_the_first(spark: SparkSession, work: Path) -> None:
    spark.conf.set("spark.sql.streaming.checkpointLocation", str(work))
    writer = events(spark, work / "in").writeStream.format("noop")
    first = writer.queryName("one").start()
    assert "already active" in refusal(IllegalArgumentException, writer.start)
    second = writer.queryName("two").start(checkpointLocation=str(work / "one"))
    assert (first.isActive, second.isActive, first.id) == (False, True, second.id)


def continuous_triggers_show_rows_before_the_checkpoint(spark: SparkSession, work: Path) -> None:
    trigger: dict[str, Any]
    for name, trigger in (("a", {"continuous": "1 hour"}), ("b", {"realTime": "1 hour"})):
        ticks = spark.readStream.format("rate").option("rowsPerSecond", 100).load()
        query = ticks.writeStream.format("memory").queryName(name).outputMode("update").trigger(**trigger).start()
        wait_until(spark.table(name).count, "a row")
        query.stop()


def the_handle_and_the_manager(spark: SparkSession, work: Path) -> None:
    counts = events(spark, work).withWatermark("ts", "5 seconds").groupBy(F.window("ts", "1 minute")).count()
    query = remember(counts, "counts", "update")
    assert query.lastProgress is None and query.awaitTermination(1) is False
    arrive(work, ("ann", 1, 10))
    query.processAllAvailable()
    progress = query.lastProgress
    assert progress and (progress.batchId, progress.name, str(progress.runId)) == (0, "counts", query.runId)
    assert (progress.stateOperators[0].numRowsTotal, progress.sink.numOutputRows) == (1, 1)
    assert progress.eventTime["watermark"] == "2024-01-01T00:00:05.000Z"
    assert json.loads(progress.prettyJson)["sources"][0]["numInputRows"] == 1
    wait_until(lambda: not query.status["isTriggerActive"], "the query to rest")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        query.explain()
        counts.explain(True)
    assert printed.getvalue().count("== Physical Plan ==") == 2 and "ggregate" in printed.getvalue()
    found = spark.streams.get(query.id)
    assert found and found.runId == query.runId and spark.streams.awaitAnyTermination(0.01) is False
    query.stop()
    spark.streams.awaitAnyTermination()
    assert query.status["message"] == "Stopped" and spark.streams.get(query.id) is None and not spark.streams.active
    spark.streams.resetTerminated()
    assert spark.streams.awaitAnyTermination(0.01) is False


def listeners_hear_everything_in_order(spark: SparkSession, work: Path) -> None:
    heard: list[object] = []
    ended = threading.Event()

    class Listener(StreamingQueryListener):
        def onQueryStarted(self, event: Any) -> None:
            heard.append(event.name)

        def onQueryProgress(self, event: Any) -> None:
            heard.append(event.progress.numInputRows)

        def onQueryTerminated(self, event: Any) -> None:
            heard.append(event.exception)
            ended.set()

    spark.streams.addListener(listener := Listener())
    arrive(work, ("ann", 1, 0), ("bob", 1, 0))
    events(spark, work).writeStream.format("noop").queryName("heard").trigger(
        availableNow=True
    ).start().awaitTermination()
    wait_until(ended.is_set, "the last event")
    spark.streams.removeListener(listener)
    assert heard == ["heard", 2, None], heard


def a_failure_is_told_everywhere(spark: SparkSession, work: Path) -> None:
    query = remember(events(spark, work).select(F.expr("1 div amount").alias("x")), "inverses")
    arrive(work, ("ann", 0, 0))
    for wait in (query.processAllAvailable, query.awaitTermination, spark.streams.awaitAnyTermination):
        assert "zero" in refusal(StreamingQueryException, wait).lower()
    assert query.id in str(query.exception()) and not query.isActive


def wrong_streams_are_refused_by_name(spark: SparkSession, work: Path) -> None:
    stream, reader = events(spark, work / "in"), spark.readStream.schema("a INT")
    assert "writeStream" in refusal(AnalysisException, stream.collect)
    assert "writeStream" in refusal(AnalysisException, stream.show)
    assert "streaming" in refusal(AnalysisException, spark.range(1).writeStream.format("noop").start)
    assert "checkpointLocation" in refusal(AnalysisException, lambda: stream.writeStream.start(str(work / "out")))
    assert "queryName" in refusal(AnalysisException, stream.writeStream.format("memory").start)
    assert "sideways" in refusal(IllegalArgumentException, stream.writeStream.outputMode("sideways").start)
    assert "orc" in refusal(AnalysisException, lambda: reader.orc(str(work)).schema)
    assert "PATH_NOT_FOUND" in refusal(AnalysisException, lambda: reader.json(str(work / "none")).schema)
    assert "Schema must" in refusal(IllegalArgumentException, lambda: spark.readStream.json(str(work)).schema)
    for option in ("latestFirst", "allowComments"):
        frame = spark.readStream.schema("a INT").option(option, True).json(str(work))
        assert option in refusal(UnsupportedOperationException, frame.printSchema)
    (work / "metadata").write_text('{"id": "made by Spark"}')
    writer = stream.writeStream.format("noop").option("checkpointLocation", str(work))
    assert "Spark's own checkpoint" in refusal(UnsupportedOperationException, writer.start)


MORE = [
    words_from_a_socket,
    two_rates_are_two_sources,
    rate_batches_go_on_from_a_checkpoint,
    csv_files_one_at_a_time,
    each_wait_sees_each_file,
    sql_over_views_in_update_mode,
    sliding_session_and_chained_windows,
    partitioned_output_and_nested_json,
    an_output_without_rows_can_be_read,
    a_restart_survives_edits,
    a_second_start_on_a_checkpoint_stops_the_first,
    continuous_triggers_show_rows_before_the_checkpoint,
    the_handle_and_the_manager,
    listeners_hear_everything_in_order,
    a_failure_is_told_everywhere,
    wrong_streams_are_refused_by_name,
]

if __name__ == "__main__":
    run_programs([*PROGRAMS, *MORE])
