#!/usr/bin/env python3
"""DataFrames give the names, types and rows that Spark gave, and streams the plans of their twins in SQL.

check_frames.py BINARY [FILTER...]
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from connected import refusal, run_programs
from frames.cases import ARROW, answer, names, printed
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.avro.functions import from_avro

COLUMNS = "user STRING, amount INT, tags ARRAY<STRING>, ms BIGINT, ts TIMESTAMP"


def as_recorded(spark: SparkSession, file: str) -> None:
    known, failures = names(spark), []
    lines = (Path(__file__).parent / "frames" / file).read_text(encoding="utf-8").splitlines()
    for line in (line for line in lines if line and not line.startswith("#")):
        code, *answers = line.split(ARROW)
        got, wanted = answer(code, known), answers[-1].removeprefix("here ")
        if got != wanted:
            failures.append(f"{code}\n  got    {got}\n  wanted {wanted}")
    assert not failures, "\n".join([f"{len(failures)} cases differ", *failures])


def columns_are_sparks(spark: SparkSession, work: Path) -> None:
    as_recorded(spark, "columns.txt")


def functions_are_sparks(spark: SparkSession, work: Path) -> None:
    as_recorded(spark, "functions.txt")


def operations_are_sparks(spark: SparkSession, work: Path) -> None:
    as_recorded(spark, "operations.txt")


def watermarked(frame: DataFrame) -> DataFrame:
    return frame.withWatermark("ts", "10 seconds")


def interval_join(views: DataFrame, buys: DataFrame) -> DataFrame:
    views, buys = watermarked(views), watermarked(buys)
    is_soon = (buys.ts >= views.ts) & (buys.ts <= views.ts + F.expr("INTERVAL 30 SECONDS"))
    return views.join(buys, (views.user == buys.user) & is_soon, "leftOuter").select(views.user, buys.amount)


# The output mode that the query is explained in, the query over `a` and `b`, and its twin.
TWINS: list[tuple[str, str, Callable[[DataFrame, DataFrame], DataFrame]]] = [
    (
        "append",
        "SELECT upper(user) AS who, amount * 2 AS twice FROM a WHERE amount > 1",
        lambda a, _: (
            watermarked(a)
            .withColumn("twice", a.amount * 2)
            .withColumn("unused", F.md5("user"))
            .filter(a.amount > 1)
            .select(F.upper("user").alias("who"), "twice")
        ),
    ),
    (
        "update",
        "SELECT user, count(*) AS count FROM a GROUP BY user",
        lambda a, _: watermarked(a).groupBy("user").count(),
    ),
    (
        "append",
        "SELECT window.start, user, sum(amount) AS total FROM a GROUP BY window(ts, '1 hour', '5 minutes'), user",
        lambda a, _: (
            watermarked(a)
            .toDF("who", "paid", "tags", "ms", "at")
            .alias("e")
            .groupBy(F.window("e.at", "1 hour", "5 minutes"), "who")
            .agg(F.sum("paid").alias("total"))
            .select("window.start", F.col("who").alias("user"), "total")
        ),
    ),
    (
        "append",
        "SELECT session_window, user, count(*) AS count FROM a GROUP BY session_window(ts, '30 seconds'), user",
        lambda a, _: (
            watermarked(a)
            .select(F.session_window("ts", "30 seconds"), "user")
            .groupBy("session_window", "user")
            .count()
        ),
    ),
    (
        "append",
        (
            "SELECT window, max(n) AS peak FROM (SELECT window, count(*) AS n FROM a GROUP BY window(ts, '1 minute')) "
            "GROUP BY window(window_time(window), '1 hour')"
        ),
        lambda a, _: (
            watermarked(a)
            .groupBy(F.window("ts", "1 minute"))
            .agg(F.count("*").alias("n"))
            .groupBy(F.window(F.window_time("window"), "1 hour"))
            .agg(F.max("n").alias("peak"))
        ),
    ),
    (
        "append",
        "SELECT DISTINCT ON (user, ts) user, amount FROM a",
        lambda a, _: watermarked(a).dropDuplicates(["user", "ts"]).select("user", "amount"),
    ),
    (
        "append",
        "SELECT * FROM dedup_within_watermark(a, user)",
        lambda a, _: watermarked(a).dropDuplicatesWithinWatermark(["user"]),
    ),
    (
        "append",
        (
            "SELECT a.user, b.amount FROM a LEFT JOIN b "
            "ON a.user = b.user AND b.ts >= a.ts AND b.ts <= a.ts + INTERVAL 30 SECONDS"
        ),
        interval_join,
    ),
    (
        "update",
        (
            "SELECT tag, sum(amount) AS total FROM (SELECT explode(tags) AS tag, amount FROM "
            "(SELECT tags, amount FROM a UNION ALL SELECT tags, amount FROM b)) GROUP BY tag"
        ),
        lambda a, b: (
            watermarked(a)
            .select("tags", "amount")
            .unionByName(watermarked(b).select("amount", "tags"))
            .withColumn("tag", F.explode("tags"))
            .groupBy("tag")
            .agg(F.sum("amount").alias("total"))
        ),
    ),
]


def stream(spark: SparkSession, work: Path, name: str) -> DataFrame:
    (work / name).mkdir(exist_ok=True)
    return spark.readStream.name(name).schema(COLUMNS).json(str(work / name))


def explained_in_sql(work: Path, mode: str, query: str, watermark: str) -> str:
    sources = (
        f"CREATE SOURCE {name} ({COLUMNS}, {watermark} DELAY '10 seconds') "
        f"WITH (connector = 'file', path = '{work / name}', format = 'json');"
        for name in "ab"
    )
    sink = f"CREATE SINK query WITH (connector = 'noop', output_mode = '{mode}');"
    (work / "job.sql").write_text("\n".join([*sources, sink, f"INSERT INTO query {query};"]))
    command = [sys.argv[1], "explain", str(work / "job.sql")]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def explained(frame: DataFrame) -> str:
    return printed(frame.explain).removeprefix("== Physical Plan ==").strip()


def streams_have_the_plans_of_their_twins(spark: SparkSession, work: Path) -> None:
    sources = stream(spark, work, "a"), stream(spark, work, "b")
    for mode, query, twin in TWINS:
        got, wanted = explained(twin(*sources)), explained_in_sql(work, mode, query, "WATERMARK FOR ts")
        assert got == wanted, f"{query}\n{got}\n{wanted}"


def a_watermark_can_be_on_a_computed_column(spark: SparkSession, work: Path) -> None:
    timed = stream(spark, work, "a").withColumn("at", F.timestamp_millis("ms")).withWatermark("at", "10 seconds")
    stream(spark, work, "b")
    query = "SELECT window, count(*) AS count FROM a GROUP BY window(at, '1 minute')"
    wanted = explained_in_sql(work, "append", query, "at AS timestamp_millis(ms), WATERMARK FOR at")
    got = explained(timed.groupBy(F.window("at", "1 minute")).count())
    assert got == wanted, f"{got}\n{wanted}"


def a_stream_is_refused_where_all_its_rows_are_needed(spark: SparkSession, work: Path) -> None:
    rows = stream(spark, work, "a")
    assert "writeStream" in refusal(AnalysisException, rows.show)
    assert "pivot" in refusal(AnalysisException, lambda: rows.groupBy("user").pivot("amount").count().schema)
    assert "uuid" in refusal(AnalysisException, lambda: rows.select(F.monotonically_increasing_id()).schema)
    assert "NOT_ON_TIMESTAMP" in refusal(AnalysisException, lambda: rows.withWatermark("ms", "1 second").schema)


def an_order_lasts_through_later_steps(spark: SparkSession, work: Path) -> None:
    rows = spark.range(40_000).orderBy(F.desc("id")).withColumn("text", F.col("id").cast("string")).drop("id")
    assert [row.text for row in rows.filter("text <> '7'").collect()] == [
        str(number) for number in reversed(range(40_000)) if number != 7
    ]
    latest = spark.range(40_000).withColumn("key", F.col("id") % 2).orderBy(F.desc("id")).dropDuplicates(["key"])
    assert sorted(row.id for row in latest.collect()) == [39_998, 39_999]


def a_filter_protects_the_steps_after_it(spark: SparkSession, work: Path) -> None:
    rows = spark.range(4).filter("id <> 0").withColumn("share", 6 / F.col("id")).filter("share > 2")
    assert sorted(row.share for row in rows.collect()) == [3.0, 6.0]


def a_filter_after_many_steps_is_not_multiplied_by_them(spark: SparkSession, work: Path) -> None:
    rows, values = spark.range(5), list(range(5))
    for step in range(30):
        rows = rows.withColumn("id", F.when(rows.id > step, rows.id - 1).otherwise(rows.id + 2))
        values = [value - 1 if value > step else value + 2 for value in values]
    assert [row.id for row in rows.filter("id > 29").collect()] == [value for value in values if value > 29]


def the_parts_of_a_split_hold_each_row_once(spark: SparkSession, work: Path) -> None:
    rows = spark.range(1_000).union(spark.range(1_000))
    small, large = ([row.id for row in part.collect()] for part in rows.randomSplit([1.0, 3.0], 5))
    assert sorted(small + large) == sorted(2 * list(range(1_000)))
    assert 400 < len(small) < 600


def avro_values_are_read(spark: SparkSession, work: Path) -> None:
    schema = """{"type": "record", "name": "r", "fields":
        [{"name": "n", "type": "long"}, {"name": "s", "type": ["null", "string"]}]}"""
    values = spark.createDataFrame([(1, b"\x06\x02\x04hi"), (2, None), (3, b"\x06\x02\x7f")], "id INT, value BINARY")
    lenient = values.orderBy("id").select(from_avro("value", schema, {"mode": "PERMISSIVE"}).alias("v"))
    assert lenient.schema.simpleString() == "struct<v:struct<n:bigint,s:string>>"
    assert [row.v and tuple(row.v) for row in lenient.collect()] == [(3, "hi"), None, (None, None)]
    assert "PERMISSIVE" in refusal(PySparkException, values.select(from_avro("value", schema)).collect)


def what_is_not_supported_is_named(spark: SparkSession, work: Path) -> None:
    rows = spark.range(3)
    for name, frame in [
        ("Transpose", rows.transpose()),
        ("observe", rows.observe("seen", F.count("*"))),
        ("replacement", rows.sample(True, 0.5)),
        ("allowComments", rows.select(F.from_json(F.lit("{}"), "a INT", {"allowComments": "true"}))),
        ("parse_json", rows.select(F.parse_json(F.lit("{}")))),
    ]:
        assert name in refusal(PySparkException, frame.collect), name


if __name__ == "__main__":
    run_programs(
        [
            columns_are_sparks,
            functions_are_sparks,
            operations_are_sparks,
            streams_have_the_plans_of_their_twins,
            a_watermark_can_be_on_a_computed_column,
            a_stream_is_refused_where_all_its_rows_are_needed,
            an_order_lasts_through_later_steps,
            a_filter_protects_the_steps_after_it,
            a_filter_after_many_steps_is_not_multiplied_by_them,
            the_parts_of_a_split_hold_each_row_once,
            avro_values_are_read,
            what_is_not_supported_is_named,
        ]
    )
