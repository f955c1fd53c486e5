#!/usr/bin/env python3
"""Runs one engine once on the seven workloads and prints input rows per second. `cargo xtask bench` compares them all.

    pip install duckdb pyspark          # Flink, in its own environment: pip install apache-flink duckdb
    bench.py generate DATA
    bench.py run DATA ENGINE [WORKLOAD...] [-- FLAGS FOR `rillway run`]

ENGINE is spark, spark-rocksdb, flink, batch, or the path of a rillway binary. `batch` is DuckDB
answering the query once, with no checkpoints: the yardstick for the limit. The JVM engines are
warmed up first and their start-up is not timed; rillway is timed as a whole process. All streaming
engines checkpoint to disk and discard their output, after computing every column of it.
`rows_out` must agree between Spark and rillway.
"""

import importlib
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from suite import files, on_rillway, seven
from suite.case import DELAY_SECONDS
from suite.results import Failed, Figures
from workloads import WORKLOADS, Workload

__all__ = ["DELAY_SECONDS", "Figures", "rillway"]

LIMIT_SECONDS = 3600

Engine = Callable[[Workload, Path, Path], Figures]  # Takes the data and a scratch directory.


def generate(data: Path) -> None:
    """Writes DATA/full, and DATA/warm with the first epoch of each stream."""
    files.write(seven.CASES.values(), data / "full")
    files.write(seven.CASES.values(), data / "warm", 1, data / "full")


def rillway(binary: str, extra: list[str]) -> Engine:
    return lambda work, data, scratch: on_rillway.timed([binary], seven.case(work), data, scratch, extra)


def peer(name: str) -> Engine:
    module, _, store = name.replace("batch", "duckdb").partition("-")
    engine = importlib.import_module(f"suite.on_{module}").Engine({})

    def run(work: Workload, data: Path, scratch: Path) -> Figures:
        if module == "flink":
            files.write_joined([seven.case(work)], data)
        engine.tidy()
        figures: Figures = engine.timed(seven.case(work), data, scratch, LIMIT_SECONDS, *([True] if store else []))
        return figures

    return run


def main(command: str, folder: str, engine_name: str = "", *rest: str) -> None:
    split = rest.index("--") if "--" in rest else len(rest)
    names, flags = rest[:split], list(rest[split + 1 :])
    data = Path(folder).resolve()
    if command == "generate":
        return generate(data)
    is_peer = engine_name in ("spark", "spark-rocksdb", "flink", "batch")
    engine = peer(engine_name) if is_peer else rillway(os.path.abspath(engine_name), flags)
    for name in names or WORKLOADS:
        if seven.CASES[name].cannot(engine_name):
            continue
        for size in ("warm", "full"):
            with tempfile.TemporaryDirectory(dir=data) as scratch:
                figures = engine(WORKLOADS[name], data / size, Path(scratch))
        rows = seven.CASES[name].rows
        figures |= {"seconds": round(figures["seconds"], 3), "rows_per_s": round(rows / figures["seconds"])}
        print(json.dumps({"engine": Path(engine_name).name, "workload": name, **figures}), flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except Failed as error:
        sys.exit(str(error))
