#!/usr/bin/env python3
"""Measures what Spark Connect costs: a PySpark program against the same job file, and the time to the first row.

A job is timed as a process, and a program from `start()` until its query has ended; `with_start_seconds` adds the
server's start and the session's. Runs alternate, and the median of each is given. DATA is what `bench.py generate` wrote.
"""

import argparse
import importlib
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from bench import DELAY_SECONDS, Figures, rillway
from workloads import CAMPAIGN_COLUMNS, PARTITIONS, STREAMS, WORKLOADS, Workload

sys.path.append(str(Path(__file__).resolve().parents[1] / "pyspark"))

from connected import connected


def program(binary: str, work: Workload, data: Path, scratch: Path) -> Figures:
    began = time.perf_counter()
    with connected(binary) as (spark, _):
        for view, name in work.streams.items():
            reader = spark.readStream.format(STREAMS[name].format).schema(STREAMS[name].columns)
            frame = reader.option("maxFilesPerTrigger", PARTITIONS).load(str(data / name))
            frame.withWatermark("ts", f"{DELAY_SECONDS} seconds").createOrReplaceTempView(view)
        for table in work.tables:
            spark.read.schema(CAMPAIGN_COLUMNS).json(f"{data / table}.json").createOrReplaceTempView(table)
        writer = spark.sql(work.sql).writeStream.format("noop").outputMode(work.output_mode)
        started = time.perf_counter()
        query = writer.option("checkpointLocation", str(scratch)).trigger(availableNow=True).start()
        query.awaitTermination()
        ended = time.perf_counter()
        rows_out = sum(epoch.sink.numOutputRows for epoch in query.recentProgress)
    return {"seconds": ended - started, "with_start": ended - began, "rows_out": rows_out}


def first_row(binary: str, scratch: Path) -> float:
    """From before the server is started until the client holds a row that a stream has written."""
    (scratch / "a.json").write_text('{"n": 1}\n')
    began = time.perf_counter()
    with connected(binary) as (spark, _):
        counts = spark.readStream.schema("n INT").json(str(scratch)).groupBy("n").count()
        counts.writeStream.format("memory").queryName("counts").outputMode("complete").start().processAllAvailable()
        assert spark.table("counts").collect() == [(1, 1)]
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True)
    parser.add_argument("--data", required=True, type=Path)
    parser.add_argument("--size", choices=("full", "warm"), default="full", help="warm is the first epoch alone")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    arguments = parser.parse_args()
    binary, data = str(Path(arguments.binary).resolve()), arguments.data.resolve()
    # The client imports pandas and gRPC at its first session, which would count against the server.
    importlib.import_module("pyspark.sql.connect.session")
    with tempfile.TemporaryDirectory() as scratch:
        times = [round(first_row(binary, Path(scratch)), 3) for _ in range(arguments.runs)]
    print(json.dumps({"seconds_to_first_row": times}), flush=True)
    for name in arguments.workloads:
        jobs, programs = [], []
        for _ in range(arguments.runs):
            with tempfile.TemporaryDirectory(dir=data) as one, tempfile.TemporaryDirectory(dir=data) as other:
                jobs.append(rillway(binary, [])(WORKLOADS[name], data / arguments.size, Path(one)))
                programs.append(program(binary, WORKLOADS[name], data / arguments.size, Path(other)))
        assert len({run["rows_out"] for run in jobs + programs}) == 1, (jobs, programs)
        job, own = (statistics.median(run["seconds"] for run in runs) for runs in (jobs, programs))
        whole = statistics.median(run["with_start"] for run in programs)
        figures = {"job_seconds": job, "pyspark_seconds": own, "ratio": own / job, "with_start_seconds": whole}
        print(json.dumps({"workload": name} | {key: round(value, 3) for key, value in figures.items()}), flush=True)


if __name__ == "__main__":
    main()
