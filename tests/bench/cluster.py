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
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("connectors", "cluster")]

from harness import Job
from local import Cluster
from orders import COPY, TOTALS, Orders, job_text
from suite import on_rillway, seven
from suite.measure import read_ahead
from suite.results import Figures

BY_ITEM = "SELECT item, count(*) AS n FROM orders GROUP BY item"
NOWHERE = "connector = 'noop', output_mode = 'update'"


def pin(cluster: Cluster, name: str, cores: set[int]) -> None:
    for thread in os.listdir(f"/proc/{cluster.processes[name].pid}/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


def scaling(binary: Path, data: Path, turns: int, is_limited: bool) -> None:
    """Each worker has a core. The scheduler and the driver use the workers' cores, or else have the spare one too."""
    case, cores = seven.CASES["yahoo_json"], sorted(os.sched_getaffinity(0))[:2]
    case, free = case if is_limited else replace(case, files_per_epoch=None), [str(binary)]
    with ExitStack() as stack:
        stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores)
        clusters = tight, helped, both = [
            stack.enter_context(Cluster(binary, size, is_gentle=True)) for size in (1, 1, 2)
        ]
        for number, core in enumerate(cores):
            pin(both, f"w{number}", {core})
        runs: dict[str, list[Figures]] = {}
        for turn in range(1 + turns):
            # Cores may differ in speed for minutes, so what runs on one takes them in turn.
            core = cores[turn % len(cores)]
            for cluster, name in [(tight, "w0"), (tight, "scheduler"), (helped, "w0")]:
                pin(cluster, name, {core})
            on_one = partial(on_rillway.timed, on_rillway.on_core(core, str(binary)), case, data)
            on_two = partial(on_rillway.timed, free, case, data)
            ways: dict[str, Callable[[Path], Figures]] = {
                "one worker": partial(on_one, flags=["--cluster", tight.url]),
                "one worker and a spare core": partial(on_two, flags=["--cluster", helped.url]),
                "two workers": partial(on_two, flags=["--cluster", both.url]),
                "one process": on_two,
                "one process on one core": on_one,
                "each of two such": partial(on_rillway.pair, str(binary), case, data),
            }
            read_ahead(case, data)
            for name, way in ways.items():
                with tempfile.TemporaryDirectory(dir=data.parent) as scratch:
                    runs.setdefault(name, []).append(way(Path(scratch)))
        loads = sum(it.log(f"w{n}").count("from the checkpoint") for it in clusters for n in range(it.size))
    rows = {run["rows_out"] for own in runs.values() for run in own if "rows_out" in run}
    assert len(rows) == 1, f"the runs wrote {rows} rows"
    # The first turn warms the workers up.
    seconds = {name: statistics.median(run["seconds"] for run in own[1:]) for name, own in runs.items()}
    for name, time in seconds.items():
        print(f"yahoo_json, {name}: {time:.3f} s. Two workers are {time / seconds['two workers']:.2f}x as fast")
    ceiling = seconds["one process on one core"] / seconds["each of two such"]
    print(f"the machine's ceiling is {ceiling:.2f}x, and workers loaded state {loads} times")


def epoch_ms(job: Job, orders: Orders, epochs: int) -> float:
    """The median time of some more epochs, all of whose input is there before they start."""
    before = len(job.progress())
    orders.add(4 * epochs)
    job.wait_until(lambda: job.input_rows() >= orders.sent, "the epochs")
    return float(statistics.median(epoch["durationMs"]["triggerExecution"] for epoch in job.progress()[before:]))


def costs(binary: Path) -> None:
    with Cluster(binary, 2, is_gentle=True) as cluster:
        plans = [("no shuffle", COPY, 2), *(("one shuffle", BY_ITEM, count) for count in (2, 4, 16, 64, 200))]
        for name, query, partitions in [*plans, ("two shuffles", TOTALS, 4)]:
            flags = ["--cluster", cluster.url, "--partitions", str(partitions)]
            with Job(binary, job_text(query, NOWHERE), flags) as job:
                orders = Orders(job, rows=1, repeats=False)
                job.start()
                epoch_ms(job, orders, 3)
                print(f"a tiny epoch, {name}, {partitions} partitions: {epoch_ms(job, orders, 30):.1f} ms")


def straggler(binary: Path, rows: int) -> None:
    with (
        Cluster(binary, 3, is_gentle=True) as cluster,
        # The slow worker is to have state too.
        Job(binary, job_text(BY_ITEM, NOWHERE), ["--cluster", cluster.url, "--partitions", "6"]) as job,
    ):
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
    parser.add_argument("--input", default="full", help="scaling: the folder of DATA to read (%(default)s)")
    parser.add_argument("--turns", type=int, default=10, help="scaling: how many runs a median is of (%(default)s)")
    parser.add_argument("--default-epochs", action="store_true", help="scaling: set no limit on an epoch's files")
    parser.add_argument("--part", choices=["scaling", "costs", "straggler"], help="run only this part")
    parser.add_argument("--rows", type=int, default=50_000, help="straggler: the rows of a file (%(default)s)")
    options = parser.parse_args()
    binary = options.binary.resolve()
    if options.part in (None, "scaling") and options.data:
        scaling(binary, options.data.resolve() / options.input, options.turns, not options.default_epochs)
    if options.part in (None, "costs"):
        costs(binary)
    if options.part in (None, "straggler"):
        straggler(binary, options.rows)


if __name__ == "__main__":
    main()
