#!/usr/bin/env python3
"""Times look-ups by key in a running query's state, through Flight SQL and Python's ADBC driver.

    pip install adbc-driver-flightsql pyarrow
    lookups.py --binary BINARY [--keys 10000000] [--lookups 3000] [--executor E] [--backend rocksdb]

A server counts the keys, with a checkpoint on the local disk. The look-ups run one after another, first while the query
is idle, and then while it takes 1,000 rows a second in small epochs. Half of those rows have the key 0, so a look-up of
that key nearly always has to wait for a commit.
"""

import argparse
import random
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from adbc_driver_flightsql import dbapi

sys.path.append(str(Path(__file__).resolve().parents[1] / "server"))

from served import Served

JOB = """
CREATE OR REPLACE QUERY counts WITH (executor = '{executor}') AS SET state.backend = '{backend}';
CREATE SOURCE bulk WITH (connector = 'rate', rows_per_second = 1000000000, rows = {keys}, max_rows_per_epoch = 1000000);
CREATE SOURCE trickle WITH (connector = 'rate', rows_per_second = 1000 {limit});
CREATE SOURCE silence (k BIGINT) WITH (connector = 'file', path = 'empty', format = 'json');
CREATE SINK counts WITH (connector = 'noop', output_mode = 'update');
INSERT INTO counts SELECT k, count(*) AS n FROM (
  SELECT value AS k FROM bulk
  UNION ALL SELECT value % 2 * value * 2654435761 % {keys} FROM trickle
  UNION ALL SELECT k FROM silence
) GROUP BY k
"""


def progress(served: Served) -> dict[str, Any]:
    return dict(served.query("counts")["lastProgress"] or {"batchId": 0, "numInputRows": 0, "stateOperators": []})


def resident_megabytes(served: Served) -> int:
    assert served.process
    found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{served.process.pid}/status").read_text())
    return int(found[1]) >> 10 if found else 0


def measure(served: Served, title: str, count: int, choose: Callable[[], list[int]]) -> None:
    """Looks up the keys that `choose` gives, `count` times, and checks each answer."""
    sql = f"SELECT k, n FROM counts_aggregate WHERE k IN ({', '.join('?' for _ in choose())})"
    with dbapi.connect(served.addresses["flight"], autocommit=True) as connection, connection.cursor() as cursor:
        # The driver's first call loads libraries.
        cursor.execute(sql, choose()).fetchall()
        first_epoch, start, times = progress(served)["batchId"], time.perf_counter(), []
        for _ in range(count):
            keys, began = choose(), time.perf_counter()
            found = cursor.execute(sql, keys).fetchall()
            times.append((time.perf_counter() - began) * 1000)
            if sorted(key for key, n in found if n >= 1) != sorted(keys):
                sys.exit(f"wrong answer for {keys}: {found}")
        epochs = (progress(served)["batchId"] - first_epoch) / (time.perf_counter() - start)
    times.sort()
    figures = ", ".join(
        f"{name} {times[int(share * (count - 1))]:.2f}" for name, share in (("p50", 0.5), ("p99", 0.99), ("max", 1))
    )
    print(f"{title:<26}{figures} ms; {epochs:.0f} epochs/s; {resident_megabytes(served)} MB resident", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--keys", type=int, default=10_000_000)
    parser.add_argument("--lookups", type=int, default=3_000)
    parser.add_argument("--executor", choices=["microbatch", "continuous"], default="microbatch")
    parser.add_argument("--backend", choices=["memory", "rocksdb"], default="memory")
    flags, chance = parser.parse_args(), random.Random(1)
    with Served(flags.binary) as served:
        (served.folder / "empty").mkdir()
        served.sql(JOB.format(limit=", rows = 1", **vars(flags)))
        served.wait_until(
            lambda: [state["numRowsTotal"] for state in progress(served)["stateOperators"]] == [flags.keys], "all keys"
        )
        print(f"{flags.keys:,} keys, {flags.executor}, {flags.backend}; {resident_megabytes(served)} MB resident")
        measure(served, "idle, 1 key", flags.lookups, lambda: chance.sample(range(flags.keys), 1))
        measure(served, "idle, 10 keys", flags.lookups // 3, lambda: chance.sample(range(flags.keys), 10))
        caught_up = progress(served)["batchId"] + 20
        served.sql(JOB.format(limit="", **vars(flags)))
        served.wait_until(lambda: progress(served)["batchId"] > caught_up, "small epochs")
        measure(served, "running, 1 key", flags.lookups, lambda: chance.sample(range(flags.keys), 1))
        measure(served, "running, 10 keys", flags.lookups // 3, lambda: chance.sample(range(flags.keys), 10))
        measure(served, "running, the changing key", flags.lookups // 3, lambda: [0])


if __name__ == "__main__":
    main()
