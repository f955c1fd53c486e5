#!/usr/bin/env python3
"""What `rillway serve` costs while it does little. Linux only.

    server.py --binary PATH [--queries 100] [--idle SECONDS]    memory and idle CPU of many small queries
    server.py --binary PATH --soak MINUTES [--queries 10]       whether anything grows under steady input

The queries are stateful, of five kinds, and each reads a folder of its own.
"""

import argparse
import os
import statistics
import sys
import time
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "server"))

from served import Served

KEYS = 50
SOON_AFTER = "a.ts AND a.ts + INTERVAL 3 SECONDS"
# Each kind's sink and query. All keep a bounded state, and a bounded output if they keep any.
KINDS = [
    ("'memory', output_mode = 'complete'", "SELECT key, count(*) AS n, sum(value) AS total FROM events GROUP BY key"),
    ("'noop'", "SELECT key, window.end, avg(value) AS mean FROM events GROUP BY key, window(ts, '5 seconds')"),
    ("'noop'", "SELECT * FROM dedup_within_watermark(events, id)"),
    ("'noop'", "SELECT id, count(*) AS n FROM events GROUP BY id, session_window(ts, '3 seconds')"),
    ("'noop'", f"SELECT a.id, b.value FROM events a JOIN events b ON a.id = b.id AND b.ts BETWEEN {SOON_AFTER}"),
]


def start_queries(served: Served, count: int, source_options: str) -> None:
    for index in range(count):
        (served.folder / "in" / str(index)).mkdir(parents=True)
        sink, query = KINDS[index % len(KINDS)]
        # An idle timeout makes a query watch the clock as well as its folder.
        idle = ", idle_timeout = '10 minutes'" if index % len(KINDS) == 1 else ""
        served.sql(f"""
            CREATE SOURCE events (id BIGINT, key STRING, value INT, ms BIGINT, ts AS timestamp_millis(ms),
                WATERMARK FOR ts DELAY '2 seconds')
            WITH (connector = 'file', path = 'in/{index}', format = 'json'{idle}{source_options});
            CREATE SINK q{index} WITH (connector = {sink});
            INSERT INTO q{index} {query};""")


def feed(served: Served, count: int, turn: int) -> None:
    """Gives each query one more file, with a row for each key."""
    now = time.time_ns() // 1_000_000
    rows = [{"id": turn * KEYS + key, "key": f"k{key}", "value": key, "ms": now} for key in range(KEYS)]
    for index in range(count):
        served.put(f"in/{index}/{turn:08}.json", rows)


def await_files(served: Served, files: int) -> None:
    """Waits until every query has taken `files` files, and checks that none has failed."""

    def have_all() -> bool:
        queries = served.get("/api/queries")["queries"]
        assert all(query["error"] is None for query in queries), [query["error"] for query in queries]
        reports = [query["lastProgress"] for query in queries]
        return all(report and report["sources"][0]["endOffset"]["files"] == files for report in reports)

    served.wait_until(have_all, "all input", every=0.5)


def process(served: Served) -> Path:
    assert served.process
    return Path(f"/proc/{served.process.pid}")


def status(served: Served, field: str) -> int:
    fields = dict(line.split(":", 1) for line in (process(served) / "status").read_text().splitlines())
    return int(fields[field].split()[0])


def cpu_seconds(served: Served) -> float:
    user, system = (process(served) / "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def open_files(served: Served) -> int:
    return len(os.listdir(process(served) / "fd"))


def checkpoint_bytes(served: Served) -> int:
    total = 0
    for folder, _, names in os.walk(served.folder / "data"):
        for name in names:
            with suppress(FileNotFoundError):
                total += (Path(folder) / name).stat().st_size
    return total


def idle(served: Served, count: int, seconds: float) -> None:
    files, began = 10, time.monotonic()
    start_queries(served, count, "")
    print(f"{count} queries started in {time.monotonic() - began:.1f} s")
    for turn in range(files):
        feed(served, count, turn)
        await_files(served, turn + 1)
    # The wait between listings takes a few seconds to reach its longest.
    time.sleep(5)
    before, began = cpu_seconds(served), time.monotonic()
    time.sleep(seconds)
    share = (cpu_seconds(served) - before) / (time.monotonic() - began)
    print(f"idle: {100 * share:.1f}% of a core over {seconds:.0f} s")
    print(f"resident: {status(served, 'VmRSS') >> 10} MB, at most {status(served, 'VmHWM') >> 10} MB")
    print(f"{status(served, 'Threads')} threads, {open_files(served)} open files")
    assert served.stop() == 0, served.stderr()
    began = time.monotonic()
    served.start()
    served.wait_until(lambda: all(row[1] == "running" for row in served.sql("SHOW QUERIES")), "all queries")
    print(f"all resumed {time.monotonic() - began:.1f} s after a restart")


def soak(served: Served, count: int, minutes: float) -> None:
    # A file source remembers each file that exists, so input that never ends must be removed.
    start_queries(served, count, ", after_read = 'delete'")
    print(f"{count} queries, each with a file of {KEYS} rows a second; the median of each tenth of {minutes:g} minutes")
    print("tenth  resident MB  open files  threads  checkpoints KB  CPU %", flush=True)
    began, turn = time.monotonic(), 0
    for tenth in range(1, 11):
        samples: list[tuple[float, ...]] = []
        before, since = cpu_seconds(served), time.monotonic()
        while not samples or time.monotonic() < began + tenth * minutes * 6:
            samples.append(
                (
                    status(served, "VmRSS") / 1024,
                    open_files(served),
                    status(served, "Threads"),
                    checkpoint_bytes(served) / 1024,
                )
            )
            feed(served, count, turn)
            served.get("/metrics")
            served.sql("SHOW QUERIES")
            served.sql("SELECT sum(n) FROM q0")
            served.sql(f"SELECT * FROM q0_aggregate WHERE key = 'k{turn % KEYS}'")
            turn += 1
            time.sleep(max(0.0, began + turn - time.monotonic()))
        memory, files, threads, size = (statistics.median(column) for column in zip(*samples))
        cpu = 100 * (cpu_seconds(served) - before) / (time.monotonic() - since)
        print(f"{tenth:5}  {memory:11.1f}  {files:10.0f}  {threads:7.0f}  {size:14.0f}  {cpu:5.1f}", flush=True)
    await_files(served, turn)
    assert served.sql("SELECT sum(n) FROM q0") == [[turn * KEYS]]
    print(f"no query failed, and each took all {turn} files")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--queries", type=int)
    parser.add_argument("--idle", type=float, default=30, metavar="SECONDS")
    parser.add_argument("--soak", type=float, metavar="MINUTES")
    arguments = parser.parse_args()
    with Served(arguments.binary) as served:
        if arguments.soak:
            soak(served, arguments.queries or 10, arguments.soak)
        else:
            idle(served, arguments.queries or 100, arguments.idle)


if __name__ == "__main__":
    main()
