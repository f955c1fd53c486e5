#!/usr/bin/env python3
"""Measures a cluster of one-core workers on this machine, beside one process.

scaling    The workload yahoo_json in one process, and on one worker and two. DATA is what `bench.py generate` made.
costs      An epoch of one row, by the number of partitions. The model in docs/cluster.md is fitted to these.
straggler  Epochs on three workers, before and while one runs a tenth of the time.
"""

import argparse
import os
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("connectors", "cluster")]

import bench
from harness import Job
from local import Cluster
from orders import COPY, TOTALS, Orders, job_text
from workloads import WORKLOADS

BY_ITEM = "SELECT item, count(*) AS n FROM orders GROUP BY item"
NOWHERE = "connector = 'noop', output_mode = 'update'"


def pin(cluster: Cluster) -> None:
    """Gives each worker a core of its own, as far as there are any."""
    cores = sorted(os.sched_getaffinity(0))
    for number in range(cluster.size):
        for thread in os.listdir(f"/proc/{cluster.processes[f'w{number}'].pid}/task"):
            os.sched_setaffinity(int(thread), {cores[number % len(cores)]})


def scaling(binary: Path, data: Path) -> None:
    seconds = {}
    for workers in (0, 1, 2):
        with ExitStack() as stack:
            flags, runs = [], []
            if workers:
                cluster = stack.enter_context(Cluster(binary, workers))
                pin(cluster)
                flags = ["--cluster", cluster.url]
            for _ in range(4):
                with tempfile.TemporaryDirectory(dir=data) as scratch:
                    runs.append(
                        bench.rillway(str(binary), flags)(WORKLOADS["yahoo_json"], data / "full", Path(scratch))
                    )
            seconds[workers] = statistics.median(run["seconds"] for run in runs[1:])
            loads = sum(cluster.log(f"w{it}").count("from the checkpoint") for it in range(workers))
        name = f"{workers} workers" if workers else "one process"
        print(f"yahoo_json, {name}: {seconds[workers]:.2f} s, {runs[-1]['rows_out']} rows out, {loads} loads of state")
    print(f"two workers are {seconds[1] / seconds[2]:.2f}x one, and {seconds[0] / seconds[2]:.0%} of one process")


def epoch_ms(job: Job, orders: Orders, epochs: int) -> float:
    """The median time of some more epochs, all of whose input is there before they start."""
    before = len(job.progress())
    orders.add(4 * epochs)
    job.wait_until(lambda: job.input_rows() >= orders.sent, "the epochs")
    return float(statistics.median(epoch["durationMs"]["triggerExecution"] for epoch in job.progress()[before:]))


def costs(binary: Path) -> None:
    with Cluster(binary, 2) as cluster:
        plans = [("no shuffle", COPY, 2), *(("one shuffle", BY_ITEM, count) for count in (2, 4, 16, 64, 200))]
        for name, query, partitions in [*plans, ("two shuffles", TOTALS, 4)]:
            flags = ["--cluster", cluster.url, "--partitions", str(partitions)]
            with Job(binary, job_text(query, NOWHERE), flags) as job:
                orders = Orders(job, rows=1, repeats=False)
                job.start()
                epoch_ms(job, orders, 3)
                print(f"a tiny epoch, {name}, {partitions} partitions: {epoch_ms(job, orders, 30):.1f} ms")


def straggler(binary: Path, rows: int) -> None:
    with Cluster(binary, 3) as cluster, Job(binary, job_text(BY_ITEM, NOWHERE), ["--cluster", cluster.url]) as job:
        orders, medians = Orders(job, rows=rows, repeats=False), []
        orders.add(4 * 30)
        for is_slowed in (False, True):
            with ExitStack() as stack:
                if is_slowed:
                    stack.enter_context(cluster.slowed("w1"))
                job.run("--checkpoint", f"checkpoint-{is_slowed}")
            times = [epoch["durationMs"]["triggerExecution"] for epoch in job.progress()]
            medians.append(statistics.median(times))
            state = "slowed" if is_slowed else "normal"
            print(f"three workers, {state}: median epoch {medians[-1]:.0f} ms, longest {max(times):.0f} ms")
        print(f"the median epoch is {medians[1] / medians[0]:.2f}x normal, with {job.stderr().count('is slow')} rests")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, required=True, help="rillway, built with the feature cluster")
    parser.add_argument("--data", type=Path, help="scaling: its data. Without it that part is left out")
    parser.add_argument("--part", choices=["scaling", "costs", "straggler"], help="run only this part")
    parser.add_argument("--rows", type=int, default=50_000, help="straggler: the rows of a file (%(default)s)")
    options = parser.parse_args()
    binary = options.binary.resolve()
    if options.part in (None, "scaling") and options.data:
        scaling(binary, options.data.resolve())
    if options.part in (None, "costs"):
        costs(binary)
    if options.part in (None, "straggler"):
        straggler(binary, options.rows)


if __name__ == "__main__":
    main()
