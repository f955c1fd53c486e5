#!/usr/bin/env python3
"""Runs one `applyInPandasWithState` program on rillway and on Spark, and prints both speeds.

    python_state.py --binary target/release/rillway --spark-home DIR

Run it with a Python that has pyspark-client, which is then the client and the workers of both. DIR is Spark 4.3, such
as the folder of the package pyspark; without it, and without SPARK_HOME, only rillway runs. The program keeps a count
and a sum for each user. Both engines get all cores, checkpoint to disk and write Parquet, and each runs the program
once on one epoch before it is timed. Their answers must agree with each other and with pandas.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "connectors"))

import numpy as np
import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql.streaming.state import GroupState
from services import free_port, is_listening

CORES = os.cpu_count() or 1
COLUMNS = ["user", "events", "total"]


def generate(folder: Path, users: int, rows: int, epochs: int) -> pd.DataFrame:
    """Writes a file for each epoch, and gives the answer."""
    folder.mkdir()
    random, totals = np.random.default_rng(1), []
    for epoch in range(epochs):
        names = np.char.add("user-", random.integers(0, users, rows).astype(str))
        events = pd.DataFrame({"user": names, "amount": random.integers(0, 100, rows)})
        events.to_parquet(folder / f"{epoch:04}.parquet")
        os.utime(folder / f"{epoch:04}.parquet", (1_700_000_000 + epoch,) * 2)
        totals.append(events.groupby("user").amount.agg(events="size", total="sum"))
    return pd.concat(totals).groupby("user").cumsum().reset_index()


def run(spark: SparkSession, source: Path, work: Path) -> float:
    def visit(key: tuple[str], frames: Iterator[pd.DataFrame], state: GroupState) -> Iterator[pd.DataFrame]:
        events, total = state.get if state.exists else (0, 0)
        for frame in frames:
            events += len(frame)
            total += int(frame["amount"].sum())
        state.update((events, total))
        yield pd.DataFrame({"user": [key[0]], "events": [events], "total": [total]})

    stream = spark.readStream.schema("user STRING, amount LONG").option("maxFilesPerTrigger", 1).parquet(str(source))
    totals = stream.groupBy("user").applyInPandasWithState(
        visit, "user STRING, events LONG, total LONG", "events LONG, total LONG", "append", "NoTimeout"
    )
    writer = totals.writeStream.format("parquet").option("checkpointLocation", str(work / "checkpoint"))
    began = time.perf_counter()
    writer.trigger(availableNow=True).start(str(work / "out")).awaitTermination()
    return time.perf_counter() - began


@contextmanager
def serving(line: list[str], port: int, work: Path) -> Iterator[SparkSession]:
    env = {**os.environ, "PYSPARK_PYTHON": sys.executable}
    with (work / "log").open("wb") as log:
        server = subprocess.Popen(line, cwd=work, env=env, stdout=log, stderr=log, start_new_session=True)
    try:
        while not is_listening(port):
            if server.poll() is not None:
                sys.exit(f"{line[0]} ended:\n{(work / 'log').read_text()[-2000:]}")
            time.sleep(0.1)
        spark = SparkSession.builder.remote(f"sc://localhost:{port}").create()
        spark.conf.set("spark.sql.shuffle.partitions", CORES)
        yield spark
        spark.stop()
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def command(engine: str, path: Path, port: int) -> list[str]:
    if engine == "rillway":
        return [str(path), "serve", "--listen", "0", "--flight", "0", "--spark-connect", str(port)]
    settings = {
        "connect.grpc.binding.address": "127.0.0.1",
        "connect.grpc.binding.port": port,
        "driver.host": "127.0.0.1",
        "driver.memory": "2g",
        "ui.enabled": "false",
    }
    conf = [word for key, value in settings.items() for word in ("--conf", f"spark.{key}={value}")]
    server = "org.apache.spark.sql.connect.service.SparkConnectServer"
    return [
        "env",
        f"SPARK_HOME={path}",
        f"{path}/bin/spark-submit",
        f"--master=local[{CORES}]",
        *conf,
        "--class",
        server,
    ]


def ordered(rows: pd.DataFrame) -> list[list[object]]:
    return sorted(rows[COLUMNS].to_numpy().tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--spark-home", type=Path, default=os.environ.get("SPARK_HOME"))
    parser.add_argument("--users", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=100_000, help="in each epoch")
    parser.add_argument("--epochs", type=int, default=5)
    flags = parser.parse_args()
    seconds = {}
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        generate(root / "warm", flags.users, flags.rows, 1)
        answer = generate(root / "full", flags.users, flags.rows, flags.epochs)
        for engine, path in (("rillway", flags.binary), ("spark", flags.spark_home)):
            if path is None:
                continue
            work, port = root / engine, free_port()
            work.mkdir()
            with serving(command(engine, path.resolve(), port), port, work) as spark:
                run(spark, root / "warm", work / "warm")
                took = seconds[engine] = run(spark, root / "full", work / "full")
            got = pd.concat(map(pd.read_parquet, (work / "full/out").glob("*.parquet")))
            if ordered(got) != ordered(answer):
                sys.exit(f"the answer of {engine} is wrong")
            rows = flags.rows * flags.epochs
            print(
                f"{engine:8} {took:6.1f} s {rows / took:10,.0f} rows/s {len(answer) / took:8,.0f} calls/s", flush=True
            )
    if len(seconds) == 2:
        print(f"rillway is {seconds['spark'] / seconds['rillway']:.1f} times as fast, and the answers agree")


if __name__ == "__main__":
    main()
