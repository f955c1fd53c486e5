#!/usr/bin/env python3
"""What PySpark programs do around their streams: local data, files, views, settings and the catalog."""

import gzip
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pandas as pd
from connected import refusal, run_programs
from programs import expect
from pyspark.errors import (
    AnalysisException,
    ArithmeticException,
    ArrayIndexOutOfBoundsException,
    DateTimeException,
    NumberFormatException,
    ParseException,
    PySparkException,
    UnsupportedOperationException,
)
from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F

NOON = datetime(2024, 1, 31, 12)


def every_type_comes_back_as_it_went(spark: SparkSession, work: Path) -> None:
    row = Row(
        flag=True, n=2**40, x=0.5, exact=Decimal("1.25"), text="é", raw=b"\0\xff", day=date(2024, 1, 31), at=NOON,
        span=timedelta(hours=3), items=[1, None], pairs={"a": [1.5]}, inner=Row(at=NOON, name="z"),
    )  # fmt: skip
    frame = spark.createDataFrame([row])
    assert frame.collect() == [row] and frame.limit(0).collect() == []
    assert pd.DataFrame(frame.toPandas()).at[0, "at"] == NOON and frame.toArrow().num_rows == 1
    assert spark.createDataFrame([], "a INT, b ARRAY<STRING>").dtypes == [("a", "int"), ("b", "array<string>")]
    table = pd.DataFrame({"n": [1, 2], "text": ["a", None], "at": [NOON, NOON]})
    pd.testing.assert_frame_equal(spark.createDataFrame(table).toPandas(), table)
    spans = spark.sql("SELECT INTERVAL 25 HOURS, DATE '2024-01-03' - DATE '2024-01-01'")
    expect(spans, (timedelta(hours=25), timedelta(days=2)))
    assert frame.select("n", "n").collect()[0].__fields__ == ["n", "n"]


def large_data_travels_in_parts_and_in_order(spark: SparkSession, work: Path) -> None:
    table = pd.DataFrame({"n": range(30_000), "text": [f"{n:0800}" for n in range(30_000)]})
    frame = spark.createDataFrame(table)
    pd.testing.assert_frame_equal(frame.toPandas(), table)
    assert [row.n for row in frame.select("n").toLocalIterator()] == list(range(30_000))
    assert frame.select("n").localCheckpoint().cache().count() == 30_000


def a_union_keeps_its_order(spark: SparkSession, work: Path) -> None:
    rows = spark.range(20_000).union(spark.range(1)).where("id <> 5").collect()
    assert [row.id for row in rows] == [n for n in range(20_000) if n != 5] + [0]


def functions_import_what_the_client_sent(spark: SparkSession, work: Path) -> None:
    (work / "sent_ahead.py").write_text("FACTOR = 7")
    spark.addArtifact(str(work / "sent_ahead.py"), pyfile=True)
    spark.udf.register("times", lambda n: n * __import__("sent_ahead").FACTOR, "long")
    expect(spark.sql("SELECT times(6)"), (42,))
    assert "pyfile" in refusal(PySparkException, lambda: spark.addArtifact(str(work / "sent_ahead.py"), file=True))


def long_plans_run(spark: SparkSession, work: Path) -> None:
    frame = spark.range(1).withColumn("n", F.lit(0))
    for _ in range(60):
        frame = frame.withColumn("n", F.col("n") + 1)
    expect(frame, (0, 60))


def json_columns_are_inferred(spark: SparkSession, work: Path) -> None:
    (work / "a.json").write_text('{"z": 1, "a": {"tags": []}, "mixed": 1, "none": null, "empty": {}}\n')
    (work / "b.json.gz").write_bytes(gzip.compress(b'{"z": 2.5, "a": {"tags": ["x"], "n": 1}, "mixed": "x"}'))
    (work / "c.json").write_text('[\n {"z": 3,\n  "late": true}\n]\n')
    frame = spark.read.json(str(work), multiLine=True)
    columns = "struct<a:struct<n:bigint,tags:array<string>>,late:boolean,mixed:string,none:string,z:double>"
    assert frame.schema.simpleString() == columns, frame.schema.simpleString()
    expect(frame.select("z", "mixed"), (1.0, "1"), (2.5, "x"), (3.0, None))
    expect(spark.read.json([str(work / "a.json"), str(work / "c.json")]).select("z"), (1,), (3,))
    expect(spark.read.json(str(work), pathGlobFilter="a.*").select("z"), (1,))


def csv_columns_are_inferred(spark: SparkSession, work: Path) -> None:
    (work / "a.csv").write_text('n,big,x,day,at,ok,text\n1,1,1,2024-01-31,2024-01-31 12:00:00,true,"a,\\"b"\n')
    (work / "b.csv").write_text("n,big,x,day,at,ok,text\n,9999999999,0.5,,,FALSE,7\n")
    frame = spark.read.csv(str(work), header=True, inferSchema=True)
    assert [kind for _, kind in frame.dtypes] == ["int", "bigint", "double", "date", "timestamp", "boolean", "string"]
    expect(frame, (1, 1, 1.0, NOON.date(), NOON, True, 'a,"b'), (None, 9999999999, 0.5, None, None, False, "7"))
    assert spark.read.csv(str(work), header=True).dtypes[0] == ("n", "string")
    expect(spark.read.csv(str(work / "b.csv")).select("_c1"), ("big",), ("9999999999",))


def whole_numbers_past_a_long_are_inferred_exactly(spark: SparkSession, work: Path) -> None:
    large = 2**64 - 1
    (work / "a.csv").write_text(f"1\n{large}\n2\n")
    (work / "a.json").write_text(f'{{"n": 1}}\n{{"n": {large}}}\n{{"n": 2}}\n')
    for frame in (spark.read.csv(str(work / "a.csv"), inferSchema=True), spark.read.json(str(work / "a.json"))):
        assert frame.dtypes[0][1] == "decimal(20,0)", frame.dtypes
        expect(frame, (Decimal(1),), (Decimal(large),), (Decimal(2),))


def a_bad_record_fails_or_is_dropped_or_kept(spark: SparkSession, work: Path) -> None:
    (work / "a.json").write_text('{"n": 1, "at": 1706702400}\nnot json\n{"n": 2, "at": "2024-01-31T12:00:00Z"}\n')
    reader = spark.read.schema("n INT, at TIMESTAMP")
    assert "line 2" in refusal(PySparkException, reader.json(str(work)).collect)
    expect(reader.json(str(work), mode="DROPMALFORMED"), (1, NOON), (2, NOON))
    expect(reader.json(str(work), mode="PERMISSIVE"), (1, NOON), (None, None), (2, NOON))
    expect(spark.read.schema("n INT, _corrupt_record STRING").json(str(work)), (1, None), (None, "not json"), (2, None))


def each_format_reads_what_it_wrote(spark: SparkSession, work: Path) -> None:
    rows = [(1, 'say "a,b"', NOON), (2, None, None)]
    frame = spark.createDataFrame(rows, "n INT, text STRING, at TIMESTAMP")
    for name in ("json", "csv", "parquet", "avro"):
        frame.write.format(name).save(str(work / name))
        expect(spark.read.format(name).schema(frame.schema).load(str(work / name)), *rows)
    frame.select(F.col("n").cast("string")).write.text(str(work / "text"), compression="gzip")
    expect(spark.read.text(str(work / "text")), ("1",), ("2",))
    frame.limit(0).write.parquet(str(work / "empty"))
    assert spark.read.parquet(str(work / "empty")).columns == frame.columns


def save_modes_and_partitions(spark: SparkSession, work: Path) -> None:
    def write(mode: str, *rows: tuple[str, int], **options: str) -> None:
        frame = spark.createDataFrame(list(rows), "name STRING, year INT")
        frame.write.mode(mode).options(**options).partitionBy("year").parquet(path)

    path = str(work / "out")
    write("error", ("a", 2023))
    assert "already exists" in refusal(AnalysisException, lambda: write("error", ("b", 2023)))
    write("ignore", ("c", 2023))
    write("append", ("d", 2024))
    expect(spark.read.parquet(path), ("a", 2023), ("d", 2024))
    write("overwrite", ("e", 2024), partitionOverwriteMode="dynamic")
    expect(spark.sql(f"SELECT * FROM parquet.`{path}`"), ("a", 2023), ("e", 2024))
    write("overwrite", ("f", 0))
    failing = spark.read.parquet(path).select(F.expr("1 div year").alias("x"))
    refusal(PySparkException, lambda: failing.write.mode("overwrite").parquet(path))
    expect(spark.read.parquet(path), ("f", 0))


def views_and_the_catalog(spark: SparkSession, work: Path) -> None:
    spark.range(3).createTempView("Numbers")
    assert "exists" in refusal(AnalysisException, lambda: spark.range(1).createTempView("numbers"))
    spark.table("numbers").where("id > 0").createOrReplaceTempView("numbers")
    spark.sql("-- twice\ncreate temporary view doubled (n) as select id * ? from numbers;", [2])
    spark.range(1).createOrReplaceGlobalTempView("shared")
    assert [(table.name, table.isTemporary) for table in spark.catalog.listTables()] == [
        ("doubled", True),
        ("numbers", True),
    ]
    assert [(column.name, column.dataType) for column in spark.catalog.listColumns("doubled")] == [("n", "bigint")]
    assert spark.catalog.dropTempView("numbers") and not spark.catalog.tableExists("numbers")
    expect(spark.sql("SELECT n + id FROM doubled, global_temp.shared"), (2,), (4,))
    expect(spark.sql("SELECT count(*) FROM {frame}", frame=spark.range(5)), (5,))
    expect(spark.sql("SHOW TABLES LIKE 'd*'"), ("", "doubled", True))
    expect(spark.sql("DESCRIBE doubled"), ("n", "bigint", None))
    assert spark.sql("DROP VIEW doubled").collect() == [] and spark.catalog.dropGlobalTempView("shared")
    assert spark.catalog.currentDatabase() == spark.catalog.listDatabases()[0].name == "default"
    assert "doubled" in refusal(AnalysisException, lambda: spark.table("doubled").columns)


def settings_are_obeyed_or_refused(spark: SparkSession, work: Path) -> None:
    for key in ("spark.sql.shuffle.partitions", "spark.executor.memory", "my.own"):
        spark.conf.set(key, "8")
        assert spark.conf.get(key) == spark.conf.getAll[key] == "8"
    spark.conf.unset("my.own")
    assert spark.conf.get("my.own", "none") == "none" and spark.version.startswith("4.")
    assert "my.own" in refusal(PySparkException, lambda: spark.conf.get("my.own"))
    spark.sql("SET spark.sql.session.timeZone = Asia/Tokyo")
    expect(spark.createDataFrame([(NOON,)], "at TIMESTAMP").select(F.hour("at"), "at"), (21, NOON))
    assert "Mars" in refusal(PySparkException, lambda: spark.conf.set("spark.sql.session.timeZone", "Mars"))
    assert "ansi" in refusal(UnsupportedOperationException, lambda: spark.conf.set("spark.sql.ansi.enabled", False))
    assert "sizeOfNull" in refusal(
        UnsupportedOperationException, lambda: spark.sql("SET spark.sql.legacy.sizeOfNull=true")
    )
    assert "state.backend" in refusal(PySparkException, lambda: spark.conf.set("spark.rillway.state.bakend", "memory"))


def errors_have_their_classes(spark: SparkSession, work: Path) -> None:
    refusal(ParseException, lambda: spark.sql("SELEC 1"))
    for kind, expression in (
        (ArithmeticException, "1 div id"),
        (ArithmeticException, "CAST(id + 1e30 AS INT)"),
        (NumberFormatException, "CAST('x' || id AS INT)"),
        (DateTimeException, "CAST('x' || id AS DATE)"),
        (ArrayIndexOutOfBoundsException, "array(1)[id + 1]"),
    ):
        refusal(kind, spark.range(1).selectExpr(expression).collect)
    long = "é" * 20_000
    assert long in refusal(AnalysisException, spark.range(1).select(long).collect)
    assert "MERGE" in refusal(UnsupportedOperationException, lambda: spark.sql("MERGE INTO a USING b ON true"))
    assert "InputFiles" in refusal(UnsupportedOperationException, spark.range(1).inputFiles)
    assert "cannot name a table" in refusal(AnalysisException, lambda: spark.range(1).write.saveAsTable("`a/b`"))


if __name__ == "__main__":
    run_programs(
        [
            every_type_comes_back_as_it_went,
            large_data_travels_in_parts_and_in_order,
            a_union_keeps_its_order,
            functions_import_what_the_client_sent,
            long_plans_run,
            json_columns_are_inferred,
            csv_columns_are_inferred,
            whole_numbers_past_a_long_are_inferred_exactly,
            a_bad_record_fails_or_is_dropped_or_kept,
            each_format_reads_what_it_wrote,
            save_modes_and_partitions,
            views_and_the_catalog,
            settings_are_obeyed_or_refused,
            errors_have_their_classes,
        ]
    )
