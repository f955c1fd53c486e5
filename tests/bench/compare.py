#!/usr/bin/env python3
"""Measures rillway beside Spark, Flink and DuckDB, on seven workloads and on Nexmark, and checks that all agree.

Run it as `cargo xtask bench`, which builds rillway and installs the peers. It needs Linux, Java 17, Maven for Flink's
Parquet format, 20 GB of memory and 15 GB of disk. A run of everything rewrites the table in docs/performance.md and the
chart. A run that is narrowed by the flags under "what to run" only prints its table.
"""

import argparse
import datetime
import math
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from suite import chart, nexmark, seven, table
from suite.case import Case, Settings
from suite.measure import Run, Trial
from suite.results import NAMES, Failed, Record, Results
from suite.worker import Worker
from workloads import PARTITIONS

ROOT = Path(__file__).resolve().parents[2]
SMALL_NEXMARK = 120_000


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def setting(text: str) -> tuple[str, str, str]:
    if not (parts := re.fullmatch(r"(rillway|spark|flink):([^=]+)=(.*)", text)):
        raise argparse.ArgumentTypeError("write rillway:KEY=VALUE, spark:KEY=VALUE or flink:KEY=VALUE")
    return parts[1], parts[2], parts[3]


def parse() -> tuple[argparse.Namespace, bool]:
    """Also says whether the run is of everything."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--binary", type=Path, help="the rillway to measure")
    add("--data", type=Path, default=ROOT / "target/bench-data", help="where the input is, or is written if absent")
    add("--results", type=Path, help="where the figures are saved as they come (default: results.json in --data)")
    add("--minutes", type=float, default=math.inf, help="leave out the runs of Spark and Flink that do not fit")
    add("--limit", type=positive, default=60, help="the seconds after which a run of Spark or Flink is stopped")
    add("--prepare", action="store_true", help="only write the input, and see that each peer starts")
    add("--report", type=Path, metavar="RESULTS", help="only rewrite the table and the chart, from these results")
    add("--spark-python", default=sys.executable, help="a Python that has pyspark")
    add("--flink-python", default=sys.executable, help="a Python that has apache-flink")
    add = parser.add_argument_group("what to run").add_argument
    narrowing = [
        add("--engines", default=",".join(NAMES), help="some of %(default)s"),
        add("--only", default="workloads,nexmark", help="some of %(default)s, or names such as sessions,q5"),
        add("--runs", type=positive, default=3, help="how many runs a median is of"),
        add("--small", action="store_true", help="time the small input, on which answers are checked"),
        add("--no-scaling", action="store_true", help="leave out one core, ten times the input and the first epoch"),
        add("--set", type=setting, action="append", default=[], metavar="ENGINE:KEY=VALUE", help="change a setting"),
    ]
    add = parser.add_argument_group("sizes").add_argument
    add("--nexmark-events", type=positive, default=1_000_000, help="default: %(default)s")
    add("--short-epochs", type=positive, default=3, help="ten times as many are run against these (default: 3)")
    options = parser.parse_args()
    is_everything = all(getattr(options, flag.dest) == flag.default for flag in narrowing)
    names = ["workloads", "nexmark", *seven.CASES, *nexmark.cases(SMALL_NEXMARK)]
    for flag, known in (("engines", list(NAMES)), ("only", names)):
        setattr(options, flag, getattr(options, flag).split(","))
        if unknown := [name for name in getattr(options, flag) if name not in known]:
            parser.error(f"--{flag} has {', '.join(unknown)}, but takes {', '.join(known)}")
    if options.nexmark_events < SMALL_NEXMARK:
        parser.error(f"--nexmark-events must be at least {SMALL_NEXMARK}")
    needs_binary = "rillway" in options.engines and not options.report and not options.prepare
    if needs_binary and not (options.binary and options.binary.is_file()):
        parser.error("--binary must name a rillway binary. `cargo xtask bench` builds one")
    return options, is_everything


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cpu = model[1] if model else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {cpu} with {math.ceil(memory)} GB, on {platform.system()}"


def prepare(options: argparse.Namespace, duckdb: Worker) -> list[Trial]:
    """Writes whatever input is absent."""
    data, trials = options.data, []

    def folder(case: Case, name: str, epochs: int | None = None, twin: str = "", joined: bool = False) -> Path:
        duckdb.call("write", [case], data / name, epochs, data / twin if twin else None)
        if joined and "flink" in options.engines and not case.cannot("flink"):
            duckdb.call("write_joined", [case], data / name)
        return Path(data, name)

    for name, case in seven.CASES.items():
        if {"workloads", name} & set(options.only):
            small = folder(case, "warm", 1, "full", joined=True)
            full = small if options.small else folder(case, "full", twin="warm", joined=True)
            epochs = max(stream.epochs for _, stream in case.streams.values())
            short = long = None
            if "rillway" in options.engines and not options.no_scaling and not options.small:
                few = epochs if name == seven.NOT_THROUGHPUT else options.short_epochs
                short, long = (folder(case, f"epochs-{count}", count, "full") for count in (few, 10 * few))
            record = Record("workloads", case.about, case.rows // (epochs if options.small else 1))
            trials.append(Trial(case, record, full, small, short, long))
    for name, case in nexmark.cases(options.nexmark_events).items():
        if {"nexmark", name} & set(options.only):
            small = folder(nexmark.cases(SMALL_NEXMARK)[name], f"nexmark/{SMALL_NEXMARK}", joined=True)
            full = folder(case, f"nexmark/{options.nexmark_events}", joined=True)
            trials.append(Trial(case, Record("nexmark", case.about, case.rows), full, small))
    return trials


def measure(options: argparse.Namespace) -> Results | None:
    deadline = time.monotonic() + 60 * options.minutes
    # Every engine has as many partitions as it has cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:PARTITIONS])
    options.data = options.data.resolve()
    options.data.mkdir(parents=True, exist_ok=True)
    if options.small:
        options.nexmark_events = SMALL_NEXMARK
    settings: dict[str, Settings] = {engine: {} for engine in NAMES}
    for engine, key, value in options.set:
        settings[engine][key] = value
    engines = [engine for engine in NAMES if engine in options.engines]
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.data, ignore_cleanup_errors=True)))
        workers = {}
        pythons = {"duckdb": sys.executable, "spark": options.spark_python, "flink": options.flink_python}
        for engine, python in pythons.items():
            if engine == "duckdb" or engine in engines:
                log = options.data / f"{engine}.log"
                log.write_bytes(b"")
                workers[engine] = Worker(engine, os.path.abspath(python), settings[engine], scratch, log)
                stack.callback(workers[engine].close)
                # One that cannot start should say so now, not after the others have run.
                workers[engine].start()
        print(f"Writing any input that {options.data} lacks", flush=True)
        trials = prepare(options, workers["duckdb"])
        os.sync()
        if options.prepare:
            return None
        today = datetime.datetime.now(datetime.UTC).date().isoformat()
        results = Results(today, machine(), options.runs, options.nexmark_events, options.short_epochs)
        results.records = {trial.case.name: trial.record for trial in trials}
        for trial in trials if "flink" in engines else []:
            trial.record.flink_settings = trial.case.flink_settings
        binary = str(options.binary.resolve()) if options.binary else ""
        if "rillway" in engines:
            results.versions["rillway"] = subprocess.check_output([binary, "--version"], text=True).split()[-1]
            results.settings["rillway"] = settings["rillway"]
        flags = [f"--set={key}={value}" for key, value in settings["rillway"].items()]
        file = options.results or options.data / "results.json"
        print(f"Saving the figures in {file}", flush=True)
        Run(trials, engines, binary, flags, workers, scratch, options.limit, deadline, results, file).everything()
        return results


def main() -> None:
    options, is_everything = parse()
    # So that the peers are stopped too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        results = Results.load(options.report) if options.report else measure(options)
    except (Failed, OSError, ValueError) as error:
        sys.exit(f"error: cannot {f'read {options.report}' if options.report else 'run the benchmark'}: {error}")
    if not results:
        return
    print(f"\n{table.render(results)}")
    if is_everything:
        table.rewrite(ROOT / "docs/performance.md", results)
        (ROOT / "docs/images/bench.svg").write_text(chart.render(results))
        results.save(ROOT / "docs/bench.json")
    if results.problems:
        sys.exit("\n".join(f"error: {problem}" for problem in results.problems))


if __name__ == "__main__":
    main()
