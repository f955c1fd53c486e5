"""Measures what monitoring costs: the time of a tiny epoch with and without it, and a scrape of many queries."""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parents[1] / name) for name in ("server", "connectors")]

from harness import Job
from served import Served

COUNTS = """
CREATE SOURCE lines (key INT) WITH (connector = 'file', path = 'in', format = 'json', max_rows_per_epoch = 1);
CREATE SINK {} WITH (connector = 'noop', output_mode = 'update');
INSERT INTO {} SELECT key, count(*) AS n FROM lines GROUP BY key"""
ROUNDS = 5


def median_seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(ROUNDS))


def epoch_seconds(binary: Path, epochs: int, flags: list[str]) -> float:
    """Without a checkpoint, so that nothing hides the cost."""
    with Job(binary, COUNTS.format("counts", "counts")) as job:
        (job.folder / "in").mkdir()
        (job.folder / "in/keys.json").write_text("".join(f'{{"key": {key % 10}}}\n' for key in range(epochs)))
        command = [str(job.binary), "run", "job.sql", "--trigger", "available-now", *flags]
        return median_seconds(lambda: subprocess.run(command, cwd=job.folder, capture_output=True, check=True)) / epochs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=5_000)
    parser.add_argument("--queries", type=int, default=100)
    arguments = parser.parse_args()
    for name, flags in [("without metrics", []), ("with metrics", ["--listen", "127.0.0.1:0"])]:
        print(f"an epoch of one row, {name}: {epoch_seconds(arguments.binary, arguments.epochs, flags) * 1e6:.0f} µs")
    with Served(arguments.binary) as served:
        served.put("in/keys.json", [{"key": 1}])
        for number in range(arguments.queries):
            served.sql(COUNTS.format(f"q{number}", f"q{number}"))
        served.wait_until(lambda: served.get("/metrics").count("\nrillway_epoch{") == arguments.queries, "their epochs")
        text = served.get("/metrics")
        series = sum(not line.startswith("#") for line in text.splitlines())
        print(f"{arguments.queries} queries: {series} series in {len(text) / 1e3:.0f} kB")
        print(f"/metrics: {median_seconds(lambda: served.get('/metrics')) * 1e3:.1f} ms")
        print(f"the page's overview: {median_seconds(lambda: served.get('/api/overview')) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
