#!/usr/bin/env python3
"""Named tables, and Delta tables at paths, from PySpark."""

from pathlib import Path

from connected import refusal, run_programs
from deltalake import DeltaTable
from programs import arrive, events, expect
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession


def streams_flow_through_tables(spark: SparkSession, work: Path) -> None:
    bronze = events(spark, work / "in").writeStream.option("checkpointLocation", str(work / "a")).toTable("bronze")
    totals = spark.readStream.table("bronze").groupBy("user").sum("amount").toDF("user", "total")
    gold = totals.writeStream.outputMode("complete").toTable("gold", checkpointLocation=str(work / "b"))
    for total in (2, 4, 6):
        arrive(work / "in", ("ann", 2, 0))
        bronze.processAllAvailable()
        gold.processAllAvailable()
        expect(spark.read.table("gold"), ("ann", total))
    assert [table.name for table in spark.catalog.listTables(pattern="gold|bronze")] == ["bronze", "gold"]


def batches_make_change_and_drop_tables(spark: SparkSession, work: Path) -> None:
    frame = spark.createDataFrame([(1, "a")], "n BIGINT, text STRING")
    frame.write.saveAsTable("things")
    assert "exists" in refusal(AnalysisException, lambda: frame.write.saveAsTable("default.Things"))
    spark.createDataFrame([("b", 2)], "text STRING, n INT").write.mode("append").saveAsTable("things")
    spark.createDataFrame([(3, "c")]).write.insertInto("things")
    spark.sql("INSERT INTO things VALUES (4, 'd')")
    expect(spark.table("things"), (1, "a"), (2, "b"), (3, "c"), (4, "d"))
    spark.table("things").where("n > 2").write.mode("overwrite").saveAsTable("things")
    spark.table("things").select("text").writeTo("things").createOrReplace()
    spark.sql("CREATE TABLE copied USING delta AS SELECT * FROM things")
    spark.sql("DROP TABLE things")
    expect(spark.table("copied"), ("c",), ("d",))
    spark.sql("CREATE TABLE IF NOT EXISTS things (n DECIMAL(5, 2), day DATE) USING parquet PARTITIONED BY (day)")
    assert spark.table("things").dtypes == [("n", "decimal(5,2)"), ("day", "date")] and spark.table("things").isEmpty()


def paths_have_versions_and_keys(spark: SparkSession, work: Path) -> None:
    def store(batch: DataFrame, _: int) -> None:
        batch.write.format("delta").mode("append").option("key", "user").save(path)

    path = str(work / "table")
    for amount in (1, 2):
        arrive(work / "in", ("ann", amount, 0))
        writer = events(spark, work / "in").drop("ts").writeStream.foreachBatch(store).trigger(availableNow=True)
        writer.start(checkpointLocation=str(work / "ck")).awaitTermination()
    table = DeltaTable(path)
    expect(spark.read.format("delta").load(path), ("ann", 2))
    expect(spark.read.format("delta").option("versionAsOf", table.version() - 1).load(path), ("ann", 1))
    assert "exists" in refusal(AnalysisException, lambda: spark.range(1).write.format("delta").save(path))


if __name__ == "__main__":
    run_programs([streams_flow_through_tables, batches_make_change_and_drop_tables, paths_have_versions_and_keys])
