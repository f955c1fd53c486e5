"""Functions without state."""

import datetime as dt
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.errors import PythonException
from pyspark.sql import DataFrame, Row, SparkSession, Window
from pyspark.sql import functions as F

from workers import Program, arrive, arrow_udf, catch_up, events, expect, failure, pandas_udf, written

TYPED: dict[str, Any] = {
    "boolean": True,
    "tinyint": -3,
    "bigint": 2**62 + 1,
    "float": 1.5,
    "double": float("inf"),
    "decimal(10,2)": Decimal("1.25"),
    "string": "né",
    "binary": b"\x00\xff",
    "date": dt.date(2024, 2, 29),
    "timestamp": dt.datetime(2024, 3, 1, 2, 3, 4, 5),
    "timestamp_ntz": dt.datetime(2024, 3, 1, 2, 3),
    "interval day to second": dt.timedelta(days=1, microseconds=2),
    "array<int>": [1, None],
    "map<string,array<date>>": {"a": [dt.date(2020, 1, 1)]},
    "struct<a:int,b:struct<c:string>>": Row(a=1, b=Row(c="x")),
}


def sales(spark: SparkSession) -> DataFrame:
    return spark.createDataFrame([("ann", 1), ("ann", 4), ("bob", None), (None, 2)], "user STRING, amount INT")


def every_type_passes_through_a_udf(spark: SparkSession, _: Path) -> None:
    schema = ", ".join(f"c{place} {kind}" for place, kind in enumerate(TYPED))
    rows = [tuple(TYPED.values()), (None,) * len(TYPED)]
    frame = spark.createDataFrame(rows, schema)
    for arrow in (False, True):
        same = [F.udf(lambda x: x, kind, useArrow=arrow)(f"c{place}") for place, kind in enumerate(TYPED)]
        expect(frame.select(same), *rows)
        seen = F.udf(lambda *values: repr(values), "string", useArrow=arrow)
        expect(frame.select(seen(*frame.columns)), *[(repr(row),) for row in rows])


def results_are_converted_as_in_spark(spark: SparkSession, _: Path) -> None:
    def giving(value: Any, kind: str, arrow: bool) -> Any:
        return F.udf(lambda: value, kind, useArrow=arrow)()

    plain: list[tuple[Any, str, Any]] = [
        (1, "double", None),
        (1.5, "int", None),
        ("1", "int", None),
        (True, "int", None),
        (300, "tinyint", 44),
        (True, "string", "true"),
        (1e10, "string", "1.0E10"),
        ([1, None], "string", "[1, null]"),
        (Decimal("1.005"), "decimal(5,2)", Decimal("1.01")),
        ((1, "x"), "array<int>", [1, None]),
        ({"b": 2}, "struct<a:int,b:int>", Row(a=None, b=2)),
        (float("nan"), "double", float("nan")),
    ]
    with_arrow: list[tuple[Any, str, Any]] = [(1, "double", 1.0), (7, "string", "7"), ("1", "int", 1), plain[-1]]
    for cases, arrow in ((plain, False), (with_arrow, True)):
        columns = [giving(value, kind, arrow) for value, kind, _ in cases]
        expect(spark.range(1).select(columns), tuple(result for *_, result in cases))


def udfs_take_keywords_and_serve_sql(spark: SparkSession, _: Path) -> None:
    label: Any = F.udf(lambda user, amount=0, mark="": f"{user}{mark}{amount}")
    expect(sales(spark).filter("amount = 4").select(label("user", mark=F.lit(":"), amount="amount")), ("ann:4",))
    spark.udf.register("addOne", lambda n: None if n is None else n + 1, "int")
    sales(spark).createOrReplaceTempView("sales")
    query = "SELECT addOne(amount) % 2 AS odd, sum(ADDONE(amount)) FROM sales WHERE addOne(amount) > 1 GROUP BY 1"
    expect(spark.sql(query), (0, 2), (1, 8))
    double, triple = F.udf(lambda n: 2 * (n or 0), "int"), F.udf(lambda n: 3 * (n or 0), "int")
    expect(sales(spark).agg(F.sum(double("amount")), F.sum(triple("amount"))), (14, 21))


def pandas_udfs_of_every_kind(spark: SparkSession, _: Path) -> None:
    @pandas_udf("low INT, text STRING")
    def parts(pair: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({"text": pair.user.str.upper(), "low": pair.amount - 1})

    @pandas_udf("long")
    def summed(pairs: Iterator[tuple[pd.Series, pd.Series]]) -> Iterator[pd.Series]:
        for a, b in pairs:
            yield a + b

    @pandas_udf("long")
    def reading_ahead(numbers: Iterator[pd.Series]) -> Iterator[pd.Series]:
        yield pd.concat(list(numbers)) * 2

    @pandas_udf("double")
    def mean(amount: pd.Series) -> float:
        return float(amount.mean())

    @arrow_udf("long")
    def negated(n: pa.Array) -> pa.Array:
        return pc.negate(n)

    split = sales(spark).select(parts(F.struct("user", "amount")).alias("p")).select("p.*")
    expect(split, (0, "ANN"), (3, "ANN"), (None, "BOB"), (1, None))
    many = spark.range(25_000).select(summed("id", F.lit(1)) + reading_ahead("id") + negated("id") - 2 * F.col("id"))
    expect(many.distinct(), (1,))
    expect(sales(spark).groupBy("user").agg(mean("amount")), ("ann", 2.5), ("bob", None), (None, 2.0))
    over = sales(spark).filter("user = 'ann'").select("amount", mean("amount").over(Window.partitionBy("user")))
    expect(over, (1, 2.5), (4, 2.5))
    expect(
        spark.range(3).select(mean("id").over(Window.partitionBy(F.lit(0)).orderBy("id").rowsBetween(-1, 0))),
        (0.0,),
        (0.5,),
        (1.5,),
    )


def pandas_sees_the_sessions_time_zone(spark: SparkSession, _: Path) -> None:
    shown = pandas_udf(lambda ts: ts.dt.strftime("%H:%M"), "string")
    later = pandas_udf(lambda ts: ts + pd.Timedelta(hours=1), "timestamp")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Kolkata")
    try:
        ts = F.timestamp_seconds(F.col("id"))
        expect(spark.range(1).select(shown(ts), F.unix_seconds(later(ts))), ("05:30", 3600))
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")


def frames_are_mapped_and_grouped(spark: SparkSession, _: Path) -> None:
    def total(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        yield pd.DataFrame({"n": [sum(len(frame) for frame in frames)]})

    def twice(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield from (batch, batch)

    def describe(key: tuple[Any, ...], rows: pd.DataFrame) -> pd.DataFrame:
        rows["amount"] *= 2
        return pd.DataFrame([(key[0], str(rows.amount.dtype), rows.amount.max(), rows.index[0])])

    def sizes(key: tuple[Any, ...], left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({"user": [key[0]], "left": [len(left)], "right": [" ".join(right.plan)]})

    expect(spark.range(25_000).coalesce(1).mapInPandas(total, "n LONG"), (25_000,))
    expect(spark.range(2).mapInArrow(twice, "id LONG"), (0,), (0,), (1,), (1,))
    by_user = sales(spark).groupBy("user")
    described = by_user.applyInPandas(describe, "user STRING, kind STRING, top INT, first INT")
    expect(described, ("ann", "int32", 8, 0), ("bob", "float64", None, 0), (None, "int32", 4, 0))
    expect(by_user.applyInArrow(lambda rows: pa.table({"n": [rows.num_rows]}), "n LONG"), (2,), (1,), (1,))
    expect(sales(spark).groupBy().applyInPandas(lambda rows: pd.DataFrame({"n": [len(rows)]}), "n INT"), (4,))
    plans = spark.createDataFrame([("ann", "pro"), ("cy", "free")], "user STRING, plan STRING").groupBy("user")
    paired = by_user.cogroup(plans).applyInPandas(sizes, "user STRING, left INT, right STRING")
    expect(paired, ("ann", 2, "pro"), ("bob", 1, ""), ("cy", 0, "free"), (None, 1, ""))


def mistakes_come_back_with_their_traceback(spark: SparkSession, _: Path) -> None:
    def invert(n: int) -> float:
        return 1 / n

    def error(frame: DataFrame) -> str:
        return failure(frame.collect, PythonException)

    message = error(spark.range(1).select(F.udf(invert, "double", useArrow=True)("id")))
    assert all(part in message for part in ("ZeroDivisionError", "functions.py", "in invert", "return 1 / n")), message
    short = pandas_udf(lambda n: n[:1], "long")
    assert "RESULT_ROWS_MISMATCH" in error(spark.range(5).coalesce(1).select(short("id")))
    renamed = sales(spark).groupBy("user").applyInPandas(lambda rows: rows, "user STRING, total INT")
    assert "Missing: total" in error(renamed)
    assert "int8" in error(spark.range(1).select(pandas_udf(lambda n: n + 300, "tinyint")("id")))


def streams_call_functions_around_aggregates(spark: SparkSession, work: Path) -> None:
    initial, stars = F.udf(lambda user: user[0]), F.udf(lambda n: "*" * n)
    counts = events(spark, work).groupBy(initial("user").alias("letter")).count().select("letter", stars("count"))
    queries = [
        counts.writeStream.format("memory").queryName(f"stars_{mode}").outputMode(mode).start()
        for mode in ("update", "complete")
    ]
    for rows in ([("ann", 1, 0), ("bob", 1, 0)], [("al", 1, 0)]):
        arrive(work, *rows)
        for query in queries:
            query.processAllAvailable()
    expect(spark.table("stars_update"), ("a", "*"), ("b", "*"), ("a", "**"))
    expect(spark.table("stars_complete"), ("b", "*"), ("a", "**"))
    for query in queries:
        query.stop()


def mapped_streams_take_a_watermark(spark: SparkSession, work: Path) -> None:
    def repeated(frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        for frame in frames:
            yield frame.loc[frame.index.repeat(frame.amount)]

    stream = events(spark, work)
    mapped = stream.mapInPandas(repeated, stream.schema).withWatermark("ts", "0 seconds")
    arrive(work, ("ann", 3, 10), ("bob", 0, 10), ("cy", 1, 100))
    catch_up(mapped.groupBy(F.window("ts", "1 minute"), "user").count().drop("window"), work)
    expect(written(spark, work), ("ann", 3))


def foreach_takes_a_function_or_a_writer(spark: SparkSession, work: Path) -> None:
    class Writer:
        def __init__(self) -> None:
            self.users: list[str] = []

        def open(self, partition_id: int, epoch_id: int) -> bool:
            self.epoch = epoch_id
            return epoch_id != 1

        def process(self, row: Row) -> None:
            self.users.append(row.user)

        def close(self, error: Exception | None) -> None:
            with (work / "writer").open("a") as file:
                file.writelines(f"{self.epoch} {user} {error}\n" for user in self.users)

    def note(row: Row) -> None:
        with (work / "function").open("a") as file:
            file.write(f"{row.user} {row.ts.second}\n")

    queries = [events(spark, work).writeStream.foreach(sink).start() for sink in (Writer(), note)]
    for second, user in enumerate(("ann", "bob", "cy")):
        arrive(work, (user, 1, second))
        for query in queries:
            query.processAllAvailable()
    for query in queries:
        query.stop()
    assert (work / "writer").read_text() == "0 ann None\n2 cy None\n"
    assert (work / "function").read_text() == "ann 0\nbob 1\ncy 2\n"


def foreach_batch_uses_its_session(spark: SparkSession, work: Path) -> None:
    spark.createDataFrame([("ann", "pro")], "user STRING, plan STRING").createOrReplaceTempView("plans")

    def store(batch: DataFrame, batch_id: int) -> None:
        batch.persist()
        batch.createOrReplaceTempView("batch")
        joined = batch.sparkSession.sql("SELECT plan, amount FROM batch JOIN plans USING (user)")
        tagged = joined.select(F.udf(str.upper)("plan").alias("plan"), "amount", F.lit(batch_id + 10 * batch.count()))
        tagged.toDF("plan", "amount", "tag").write.mode("append").parquet(str(work / "out"))
        batch.unpersist()

    query = events(spark, work).writeStream.foreachBatch(store).start()
    for rows in ([("ann", 3, 0), ("bob", 1, 0)], [("ann", 8, 0)]):
        arrive(work, *rows)
        query.processAllAvailable()
    query.stop()
    expect(written(spark, work), ("PRO", 3, 20), ("PRO", 8, 11))


PROGRAMS: list[Program] = [
    every_type_passes_through_a_udf,
    results_are_converted_as_in_spark,
    udfs_take_keywords_and_serve_sql,
    pandas_udfs_of_every_kind,
    pandas_sees_the_sessions_time_zone,
    frames_are_mapped_and_grouped,
    mistakes_come_back_with_their_traceback,
    streams_call_functions_around_aggregates,
    mapped_streams_take_a_watermark,
    foreach_takes_a_function_or_a_writer,
    foreach_batch_uses_its_session,
]
