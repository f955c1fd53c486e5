#!/usr/bin/env python3
"""Measures what an epoch's cost must not depend on: the size of the state, the age of the job, and a hot key.

    pip install duckdb
    scaling.py BINARY [state] [age] [skew]

Each figure is a ratio of two measurements from the same run.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import duckdb

TOTALS = "SELECT k, count(*) AS n, sum(v) AS total FROM a GROUP BY k"
SKEWED = {
    "aggregate": ("update", TOTALS),
    "sessions": ("append", "SELECT k, count(*) AS n FROM a GROUP BY k, session_window(ts, '30 seconds')"),
    "interval join": (
        "append",
        "SELECT a.v FROM a JOIN a AS b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 1 MILLISECOND",
    ),
    "count distinct": ("append", "SELECT k, count(DISTINCT v) AS n FROM a GROUP BY k, window(ts, '1 hour')"),
    "top 3": ("changelog", "SELECT k, v FROM a QUALIFY row_number() OVER (PARTITION BY k ORDER BY ts DESC) <= 3"),
}


def write(folder: Path, number: int, key: str, start: int, rows: int) -> None:
    """Writes rows `start` onwards, 7 ms apart. `key` is DuckDB SQL over the row number `i`."""
    folder.mkdir(exist_ok=True)
    columns = f"({key})::BIGINT AS k, i % 500 AS v, TIMESTAMP '2024-01-01' + to_milliseconds(i * 7) AS ts"
    duckdb.sql(f"COPY (SELECT {columns} FROM range({start}, {start + rows}) t(i)) TO '{folder}/{number:06}.parquet'")


def run(binary: str, folder: Path, mode: str, query: str, kind: str = "parquet") -> tuple[float, list[Any]]:
    """Runs one file an epoch with a checkpoint on disk, and gives the seconds and each epoch's progress."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        Path(scratch, "job.sql").write_text(
            "CREATE SOURCE a (k BIGINT, v BIGINT, ts TIMESTAMP, WATERMARK FOR ts DELAY '10 seconds') WITH "
            f"(connector = 'file', path = '{folder}', format = '{kind}', order = 'name', max_files_per_epoch = 1);"
            f"CREATE SINK result WITH (connector = 'noop', output_mode = '{mode}'); INSERT INTO result {query};"
        )
        flags = ["--trigger", "available-now", "--checkpoint", "ck", "--progress", "progress"]
        began = time.perf_counter()
        subprocess.run([binary, "run", "job.sql", *flags], cwd=scratch, check=True)
        seconds = time.perf_counter() - began
        return seconds, [json.loads(line) for line in Path(scratch, "progress").read_text().splitlines()]


def median_ms(epochs: list[Any]) -> float:
    return float(statistics.median(epoch["durationMs"]["triggerExecution"] for epoch in epochs))


def compare(what: str, base: float, other: float, unit: str) -> None:
    print(f"{what}: {other:.3f} {unit} against {base:.3f} {unit}, {other / base:.2f}x", flush=True)


def state(binary: str, work: Path) -> None:
    times = []
    for keys in (10_000, 10_000_000):
        folder = work / f"keys-{keys}"
        write(folder, 0, "i", 0, keys)
        for epoch in range(1, 1_001):
            write(folder, epoch, f"hash(i) % {keys}", keys + epoch * 1_000, 1_000)
        epochs = run(binary, folder, "update", TOTALS)[1]
        if epochs[-1]["stateOperators"][0]["numRowsTotal"] != keys:
            sys.exit(f"the state does not hold {keys} keys")
        times.append(median_ms(epochs[-1_000:]))
    compare("an epoch of 1,000 rows, with 10 million keys against 10,000", times[0], times[1], "ms")


def age(binary: str, work: Path) -> None:
    folder = work / "age"
    folder.mkdir()
    rows = "".join(json.dumps({"k": key, "v": 1, "ts": "2024-01-01T00:00:00"}) + "\n" for key in range(1_000))
    (work / "rows.json").write_text(rows)
    for epoch in range(10_100):
        os.link(work / "rows.json", folder / f"{epoch:06}.json")
    # Two hundred epochs pass in a moment, so one run would mostly measure what else the machine did then.
    runs = [run(binary, folder, "update", TOTALS, "json")[1] for _ in range(5)]
    early, late = ([epoch for epochs in runs for epoch in epochs[start : start + 200]] for start in (0, 9_900))
    compare("epoch 10,000 against epoch 100", median_ms(early), median_ms(late), "ms")


def skew(binary: str, work: Path) -> None:
    uniform = "i // 8 + hash(i) % 1000"
    for name, key in (("uniform", uniform), ("hot", f"if(hash(i + 1) % 2 = 0, -1, {uniform})")):
        for epoch in range(8):
            write(work / name, epoch, key, epoch * 500_000, 500_000)
    for what, (mode, query) in SKEWED.items():
        seconds = [min(run(binary, work / name, mode, query)[0] for _ in range(2)) for name in ("uniform", "hot")]
        compare(f"{what}, with half of all rows in one key against uniform keys", seconds[0], seconds[1], "s")


def main(binary: str, *names: str) -> None:
    parts = {"state": state, "age": age, "skew": skew}
    for name in names or parts:
        with tempfile.TemporaryDirectory() as work:
            parts[name](os.path.abspath(binary), Path(work))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
