#!/usr/bin/env python3
"""The lives of Spark Connect sessions: their ends, their clients' and their server's, and who may have one."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from connected import connected, refusal, serving, session
from harness import main
from programs import arrive, catch_up, events, expect
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql.connect.client.core import RpcDeadlines

CLIENT = """
import sys
from pyspark.sql import SparkSession
spark = SparkSession.builder.remote(sys.argv[1]).config("spark.rillway.session.linger", "0 seconds").getOrCreate()
rows = spark.readStream.schema("user STRING, amount INT, ts TIMESTAMP").json(sys.argv[2] + "/in").select("amount")
writer = rows.writeStream.queryName("orphan").option("checkpointLocation", sys.argv[2] + "/ck")
writer.start(sys.argv[2] + "/out").awaitTermination()
"""


def a_killed_clients_query_stops_and_goes_on_from_its_checkpoint(binary: Path) -> None:
    with serving(binary) as served:
        work = served.folder
        arrive(work / "in", ("ann", 1, 0))
        (work / "client.py").write_text(CLIENT)
        with subprocess.Popen([sys.executable, work / "client.py", served.addresses["spark-connect"], work]) as client:
            try:
                served.wait_until(lambda: list(work.glob("out/*.parquet")), "the first row")
                assert served.query("orphan")["status"] == "running"
            finally:
                client.kill()
        served.wait_until(lambda: served.query("orphan")["status"] == "stopped", "the query to stop")
        arrive(work / "in", ("ann", 2, 0))
        with session(served) as spark:
            catch_up(events(spark, work / "in").select("amount"), work)
            expect(spark.read.parquet(str(work / "out")), (1,), (2,))


def sessions_keep_apart_and_stop_their_own_queries(binary: Path) -> None:
    with connected(binary) as (spark, served):
        with session(served) as other:
            for each in (spark, other):
                events(each, served.folder / "in").writeStream.format("memory").queryName("same").start()
            other.range(1).createTempView("theirs")
            refusal(AnalysisException, spark.table("theirs").collect)
            assert [query.name for query in other.streams.active] == ["same"]
        assert served.query("same")["status"] == "running"
        served.wait_until(lambda: served.query("same_2")["status"] == "stopped", "the other's query to stop")
        assert spark.streams.active[0].isActive


def a_wait_outlasts_its_call_and_can_be_interrupted(binary: Path) -> None:
    with connected(binary) as (spark, served), ThreadPoolExecutor() as pool:
        query = events(spark, served.folder / "in").writeStream.format("noop").start()
        waiting = pool.submit(refusal, PySparkException, query.awaitTermination)
        served.wait_until(spark.interruptAll, "the wait to begin")
        assert "OPERATION_CANCELED" in waiting.result() and query.isActive
        client: Any = spark.client
        client._rpc_deadlines = RpcDeadlines(reattachable_execute_plan=0.3)
        assert query.awaitTermination(1) is False


def a_restarted_server_tells_its_old_clients(binary: Path) -> None:
    with connected(binary) as (spark, served):
        events(spark, served.folder / "in").writeStream.format("noop").start()
        assert served.stop() == 0
        served.flags[1] = served.addresses["spark-connect"].removeprefix("sc://")
        served.start()
        assert "Make a new SparkSession" in refusal(PySparkException, spark.range(1).collect)


def a_token_is_asked_for_and_workers_get_by_without_it(binary: Path) -> None:
    token = "0123456789abcdef"
    with serving(binary, env={"RILLWAY_TOKEN": token}) as served:
        with session(served) as stranger:
            assert "token" in refusal(PySparkException, stranger.range(1).collect)
        with session(served, f"/;authorization=Bearer%20{token}") as spark:
            arrive(served.folder / "in", ("ann", 1, 0))
            writer = events(spark, served.folder / "in").writeStream.trigger(availableNow=True)
            writer.foreachBatch(lambda batch, _: batch.write.json("out")).start().awaitTermination()
            expect(spark.read.json("out").select("user"), ("ann",))


if __name__ == "__main__":
    main(
        None,
        [
            a_killed_clients_query_stops_and_goes_on_from_its_checkpoint,
            sessions_keep_apart_and_stop_their_own_queries,
            a_wait_outlasts_its_call_and_can_be_interrupted,
            a_restarted_server_tells_its_old_clients,
            a_token_is_asked_for_and_workers_get_by_without_it,
        ],
    )
