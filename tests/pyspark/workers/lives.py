"""What is rillway's own: how often functions run, what becomes of workers, and changes of code. Not for Spark."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
from connected import connected, serving, session
from harness import PATIENCE, wait_until
from pyspark.errors import StreamingQueryException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.streaming.state import GroupState
from pyspark.sql.streaming.stateful_processor import StatefulProcessor

from workers import Program, arrive, catch_up, events, expect, failure, pandas_udf, to_files, written
from workers.processes import children, is_running
from workers.state import Frames, by_user, steps


def fuse(work: Path, name: str) -> Any:
    """A function that kills its worker the first time that it is called."""

    def blow() -> None:
        if not (work / name).exists():
            (work / name).touch()
            os.kill(os.getpid(), signal.SIGKILL)

    return blow


def hang(work: Path) -> Any:
    """A udf that, while work/hang exists, starts a child, notes both processes, and never lets go of the GIL."""

    def identity(amount: int) -> int:
        if (work / "hang").exists():
            child = subprocess.Popen(["sleep", "1000"])
            (work / "new").write_text(f"{os.getpid()} {child.pid}")
            (work / "new").rename(work / "pids")
            re.match("(a*)*b", "a" * 99)
        return amount

    return F.udf(identity, "int", useArrow=True)


def hung(work: Path) -> list[int]:
    wait_until((work / "pids").exists, "the function to hang")
    (work / "hang").unlink()
    return [int(pid) for pid in (work / "pids").read_text().split()]


def await_end(pids: list[int]) -> None:
    wait_until(lambda: not any(map(is_running, pids)), "the processes to end")


def running_totals(frame: DataFrame, after_each: Any = lambda key: None) -> DataFrame:
    def visit(key: tuple[str], frames: Frames, state: GroupState) -> Frames:
        total = (state.get[0] if state.exists else 0) + sum(rows.amount.sum() for rows in frames)
        state.update((total,))
        yield pd.DataFrame({"user": [key[0]], "total": [total]})
        after_each(key[0])

    grouped = frame.groupBy("user")
    return grouped.applyInPandasWithState(visit, "user STRING, total LONG", "total LONG", "append", "NoTimeout")


def a_udf_runs_once_for_each_row(spark: SparkSession, work: Path) -> None:
    def pair(n: int) -> tuple[int, int]:
        print("a line that must not reach the socket", flush=True, file=sys.stderr)
        os.write(1, b"nor this\n")
        with (work / "calls").open("a") as file:
            file.write(f"{n}\n")
        return n, -n

    def calls() -> list[int]:
        noted = sorted(map(int, (work / "calls").read_text().split()))
        (work / "calls").unlink()
        return noted

    udf = F.udf(pair, "a INT, b INT", useArrow=True)
    arrive(work, ("ann", 1, 0), ("ann", 1, 0), ("bob", 2, 0))
    stream = events(spark, work)
    shapes: list[Any] = [
        lambda rows: rows.select(udf("amount").alias("p")).filter("p.a = 2").select("p.a", "p.b"),
        lambda rows: rows.select(udf("amount").a.alias("a"), udf("amount").b.alias("b")).filter("b < -1"),
        lambda rows: rows.filter(udf("amount").a.between(2, 3)).select("amount", F.lit(-2).alias("b")),
    ]
    for place, shape in enumerate(shapes):
        catch_up(shape(stream), work / str(place))
        expect(written(spark, work / str(place)), (2, -2))
        assert (noted := calls()) == [1, 1, 2], (place, noted)
        expect(shape(spark.read.schema(stream.schema).json(str(work / "in"))), (2, -2))
        assert (noted := calls()) == [1, 1, 2], (place, noted)
    expect(spark.range(2).select(udf(F.lit(7)).a), (7,), (7,))
    assert calls() == [7, 7]


def functions_are_told_apart_by_more_than_their_names(spark: SparkSession, work: Path) -> None:
    @pandas_udf("double")
    def mean(amount: pd.Series) -> float:
        return float(amount.median())

    shown = F.udf(lambda value: repr(value))
    expect(spark.range(1).select(shown("id"), shown(F.col("id").cast("string"))), ("0", "'0'"))
    medians = events(spark, work).groupBy("user").agg(mean("amount"))
    query = medians.writeStream.format("memory").queryName("medians").outputMode("complete").start()
    for rows in ([("ann", 1, 0), ("ann", 2, 0)], [("ann", 9, 0)]):
        arrive(work, *rows)
        query.processAllAvailable()
    expect(spark.table("medians"), ("ann", 2.0))


def each_session_imports_its_own_files(spark: SparkSession, work: Path) -> None:
    for answer in (1, 2):
        (work / "uploaded.py").write_text(f"ANSWER = {answer}")
        other = spark.newSession()
        other.addArtifact(str(work / "uploaded.py"), pyfile=True)
        expect(other.range(1).select(F.udf(lambda: __import__("uploaded").ANSWER, "int")()), (answer,))
        other.client.release_session()


def an_iterator_udf_sets_up_once(spark: SparkSession, _: Path) -> None:
    @pandas_udf("string")
    def model(numbers: Iterator[pd.Series]) -> Iterator[pd.Series]:
        loaded = f"{os.getpid()} {os.urandom(8).hex()}"
        for batch in numbers:
            yield pd.Series([loaded] * len(batch))

    loads = [row[0].split() for row in spark.range(100_000).select(model("id")).distinct().collect()]
    assert len(loads) == len({pid for pid, _ in loads}), loads


def killed_workers_lose_no_row_and_count_none_twice(spark: SparkSession, work: Path) -> None:
    in_udf, in_state = fuse(work, "udf"), fuse(work, "state")
    same = F.udf(lambda amount: in_udf() or amount, "int")
    frame = events(spark, work).withColumn("amount", same("amount"))
    totals = running_totals(frame, lambda user: user == "bob" and in_state())
    steps(totals, work, [("ann", 1, 0)], [("ann", 2, 0), ("bob", 5, 0)], [("ann", 1, 0), ("bob", 1, 0)])
    assert (work / "udf").exists() and (work / "state").exists()
    expect(written(spark, work), ("ann", 1), ("ann", 3), ("ann", 4), ("bob", 5), ("bob", 6))


def a_killed_sink_gets_the_same_batch_again(spark: SparkSession, work: Path) -> None:
    blow = fuse(work, "fuse")

    def note(batch: DataFrame, batch_id: int) -> None:
        with (work / "batches").open("a") as file:
            file.write(f"{batch_id} {[row.amount for row in batch.collect()]} {os.getpid()}\n")
        blow()

    writer = events(spark, work).writeStream.foreachBatch(note).option("checkpointLocation", str(work / "ck"))
    arrive(work, ("ann", 1, 0))
    message = failure(lambda: writer.start().awaitTermination(), StreamingQueryException)
    assert "SIGKILL" in message, message
    arrive(work, ("ann", 2, 0))
    writer.trigger(availableNow=True).start().awaitTermination()
    calls = [line.rsplit(" ", 1) for line in (work / "batches").read_text().splitlines()]
    assert [call for call, _ in calls] == ["0 [1]", "0 [1]", "1 [2]"], calls
    await_end([int(pid) for _, pid in calls])


def a_query_whose_function_hangs_can_be_stopped(spark: SparkSession, work: Path) -> None:
    (work / "hang").touch()
    frame = events(spark, work).select(hang(work)("amount").alias("amount"))
    arrive(work, ("ann", 1, 0))
    query = to_files(frame, work).start()
    pids = hung(work)
    query.stop()
    assert query.exception() is None
    await_end(pids)
    catch_up(frame, work)
    expect(written(spark, work), (1,))


def a_batch_whose_function_hangs_can_be_interrupted(spark: SparkSession, work: Path) -> None:
    (work / "hang").touch()
    frame = spark.sql("SELECT 1 AS n").select(hang(work)("n"))
    with ThreadPoolExecutor() as pool:
        message = pool.submit(failure, frame.collect)
        pids = hung(work)
        spark.interruptAll()
        assert "OPERATION_CANCELED" in message.result(PATIENCE)
    await_end(pids)


def state_passes_between_the_executors(spark: SparkSession, work: Path) -> None:
    totals = running_totals(events(spark, work).withColumn("user", F.udf(str.upper)("user")))
    steps(totals, work, [("ann", 1, 0)])
    query = to_files(totals, work).trigger(continuous="100 milliseconds").start()
    for rows in ([("ann", 2, 0)], [("ann", 3, 0), ("bob", 1, 0)]):
        arrive(work, *rows)
        query.processAllAvailable()
    query.stop()
    steps(totals, work, [("ann", 4, 0)])
    expect(written(spark, work), ("ANN", 1), ("ANN", 3), ("ANN", 6), ("ANN", 10), ("BOB", 1))


def state_may_gain_fields_and_variables(spark: SparkSession, work: Path) -> None:
    class Keeper(StatefulProcessor):
        def __init__(self, schema: str, value: tuple[Any, ...], other: str, deletes: bool = False) -> None:
            self.schema, self.value, self.other, self.deletes = schema, value, other, deletes

        def init(self, handle: Any) -> None:
            if self.deletes:
                handle.deleteIfExists("old")
            self.items = handle.getListState(self.other, "n INT")
            self.kept = handle.getValueState("kept", self.schema)

        def handleInputRows(self, key: Any, rows: Frames, timerValues: Any) -> Frames:
            yield pd.DataFrame({"seen": [f"{self.kept.get()} {list(self.items.get())}"]})
            self.kept.update(self.value)
            self.items.appendValue((1,))

    def run(*arguments: Any) -> None:
        keeper = Keeper(*arguments)
        seen = by_user(spark, work).transformWithStateInPandas(keeper, "seen STRING", "append", "none")
        catch_up(seen, work)
        arrive(work, ("ann", 1, 0))

    arrive(work, ("ann", 1, 0))
    run("n INT", (1,), "old")
    run("note STRING, n LONG", ("x", 2), "old")
    assert "kept" in failure(lambda: run("note STRING, n DATE", (), "old"))
    assert "is not a bigint" in failure(lambda: run("note STRING, n LONG", ("x", 1.5), "old"))
    assert "(old) is dropped" in failure(lambda: run("note STRING, n LONG", ("y", 3), "new"))
    run("note STRING, n LONG", ("y", 3), "new", True)
    run("note STRING, n LONG", ("z", 4), "new")
    expect(written(spark, work), ("None []",), ("(None, 1) [(1,)]",), ("('x', 2) []",), ("('y', 3) [(1,)]",))


def a_killed_server_leaves_no_process_and_loses_no_row(binary: Path) -> None:
    with serving(binary) as served:
        work = served.folder

        def totals(spark: SparkSession) -> DataFrame:
            return running_totals(events(spark, work).withColumn("amount", hang(work)("amount")))

        with session(served) as spark:
            steps(totals(spark), work, [("ann", 1, 0)])
            (work / "hang").touch()
            arrive(work, ("ann", 2, 0))
            to_files(totals(spark), work).start()
            assert served.process
            pids = hung(work) + children(served.process.pid)
            served.kill()
            await_end(pids)
        served.start()
        with session(served) as spark:
            catch_up(totals(spark), work)
            expect(written(spark, work), ("ann", 1), ("ann", 3))


CLIENT = """
__file__ = "client"  # without it, PySpark looks for a JVM
import os, sys, time
from pyspark.sql import SparkSession, functions as F
spark = SparkSession.builder.remote(sys.argv[1]).config("spark.rillway.session.linger", "0 seconds").getOrCreate()
def stall(n, folder=sys.argv[2]):
    open(f"{folder}/{os.getpid()}.pid", "w").close()
    time.sleep(1000)
spark.readStream.format("rate").load().writeStream.foreach(stall).start()
spark.range(1).select(F.udf(stall)("id")).collect()
"""


def neither_a_vanished_client_nor_an_idle_pool_leaves_a_process(binary: Path) -> None:
    with connected(binary, ["--python-idle-timeout", "1 second"]) as (spark, served):
        assert served.process
        server = served.process.pid
        expect(spark.range(1), (0,))
        assert not children(server), "a query without Python needs no worker"
        line = [sys.executable, "-c", CLIENT, served.addresses["spark-connect"], str(served.folder)]
        with subprocess.Popen(line) as client:
            try:
                served.wait_until(lambda: len(list(served.folder.glob("*.pid"))) == 2, "both functions to stall")
            finally:
                client.kill()
        served.wait_until(lambda: not children(server), "the vanished client's workers to end")
        expect(spark.range(1).select(F.udf(os.getppid, "int")()), (server,))
        served.wait_until(lambda: not children(server), "the idle worker to end")


def an_unfit_python_is_explained(binary: Path) -> None:
    def complaint(env: dict[str, str], version: str | None = None) -> str:
        served = serving(binary, env=env)
        del served.flags[2:4]
        with served, session(served) as spark:
            call: Any = F.udf(lambda: "")()
            call._expr._function._python_ver = version or call._expr._function._python_ver
            return failure(spark.range(1).select(call).collect)

    assert "no Python on the server's PATH" in complaint({"PATH": "", "PYSPARK_PYTHON": ""})
    assert "the client is Python 3.99" in complaint({"PYSPARK_PYTHON": sys.executable}, "3.99")
    with serving(binary) as scratch:
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", scratch.folder / "bare"], check=True)
        message = complaint({"PATH": str(scratch.folder / "bare/bin"), "PYSPARK_PYTHON": ""})
    assert "No module named 'pyspark'" in message and "bare/bin/python" in message and "pip install" in message, message


PROGRAMS: list[Program] = [
    a_udf_runs_once_for_each_row,
    functions_are_told_apart_by_more_than_their_names,
    each_session_imports_its_own_files,
    an_iterator_udf_sets_up_once,
    killed_workers_lose_no_row_and_count_none_twice,
    a_killed_sink_gets_the_same_batch_again,
    a_query_whose_function_hangs_can_be_stopped,
    a_batch_whose_function_hangs_can_be_interrupted,
    state_passes_between_the_executors,
    state_may_gain_fields_and_variables,
]
# Each of these has a server to itself.
CHECKS = [
    a_killed_server_leaves_no_process_and_loses_no_row,
    neither_a_vanished_client_nor_an_idle_pool_leaves_a_process,
    an_unfit_python_is_explained,
]
