"""One run of the benchmark: which engine runs what in which order, and what is recorded of it."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from suite import on_rillway
from suite.answers import Answer, Verdict
from suite.case import Case
from suite.results import (
    FIRST_EPOCH,
    LONG,
    ONE_CORE,
    PAIR,
    SHORT,
    SPARK_ROCKSDB,
    Failed,
    Figures,
    Record,
    Results,
    TooSlow,
)
from suite.worker import Worker

JVMS = ("spark", "flink")
# How long a peer may take to plan a query and to stop it, beyond its time limit.
GRACE_SECONDS = 30
# What a JVM's run takes besides its time: planning, starting a cluster, collecting garbage.
OVERHEAD_SECONDS = 3
NO_TIME = "there was no time left"


@dataclass(frozen=True)
class Trial:
    """A case with its data. Answers are checked, and peers warmed up, on `small`."""

    case: Case
    record: Record
    full: Path
    small: Path
    # For ten times the input.
    short: Path | None = None
    long: Path | None = None


@dataclass
class Run:
    trials: list[Trial]
    engines: list[str]
    binary: str
    flags: list[str]
    workers: dict[str, Worker]
    scratch: Path
    limit: float
    deadline: float
    results: Results
    file: Path

    def everything(self) -> None:
        """The runs go in order of need, since those of the JVMs stop at the deadline."""
        for trial in self.trials:
            if "rillway" in self.engines:
                self.check(trial, "rillway")
        for _ in range(self.results.runs):
            for trial in self.trials:
                for series in self.quick_series(trial):
                    self.time(trial, series)
        for trial in self.trials:
            for engine in (engine for engine in JVMS if engine in self.engines):
                if cannot := trial.case.cannot(engine):
                    self.leave_out(trial, engine, cannot.reason)
                elif not self.has_time_for(self.limit / 2):
                    self.leave_out(trial, engine, NO_TIME)
                else:
                    self.check(trial, engine)
                    self.time(trial, engine)
        for suite in ("workloads", "nexmark"):
            trials = [trial for trial in self.trials if trial.record.suite == suite]
            for trial in trials:
                self.try_rocksdb(trial)
            for trial in trials:
                for series in [trial.record.better_store(), "flink"] * (self.results.runs - 1):
                    timing = trial.record.timing(series)
                    if timing and timing.runs and self.has_time_for(timing.seconds):
                        self.time(trial, series)

    def leave_out(self, trial: Trial, series: str, reason: str) -> None:
        trial.record.not_run[series] = reason
        self.results.save(self.file)

    def quick_series(self, trial: Trial) -> list[str]:
        series = [engine for engine in self.engines if engine not in JVMS]
        if "rillway" in series and trial.long:
            series += [ONE_CORE, PAIR, SHORT, LONG, FIRST_EPOCH]
        return series

    def has_time_for(self, seconds: float) -> bool:
        return time.monotonic() + 1.2 * seconds + OVERHEAD_SECONDS < self.deadline

    def try_rocksdb(self, trial: Trial) -> None:
        """RocksDB is stopped as soon as it has lost to the default store."""
        record = trial.record
        if (default := record.timing("spark")) and all(run["stateful"] for run in record.runs.get("spark", [])):
            if self.has_time_for(default.seconds + OVERHEAD_SECONDS):
                self.time(trial, SPARK_ROCKSDB, default.seconds)
            else:
                self.leave_out(trial, SPARK_ROCKSDB, NO_TIME)

    @contextmanager
    def attempt(self, trial: Trial, series: str) -> Iterator[Path]:
        """Gives a scratch directory. Records a failure, which is a problem of the run only if it is rillway's."""
        engine = series.split("-")[0]
        try:
            with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as scratch:
                yield Path(scratch)
        except Failed as error:
            trial.record.not_run[series] = f"it failed: {error}"
            say(trial, series, f"FAILED: {error}")
            if engine == "rillway":
                self.results.problems.append(f"{trial.case.name}: {error}")
        if (worker := self.workers.get(engine)) and worker.version:
            self.results.versions[engine], self.results.settings[engine] = worker.version, worker.settings
        self.results.save(self.file)

    def check(self, trial: Trial, engine: str) -> None:
        case = trial.case
        with self.attempt(trial, engine) as scratch:
            if engine == "rillway":
                answer: Answer = on_rillway.answer([self.binary], case, trial.small, scratch, self.flags)
            else:
                worker, patience = self.workers[engine], 2 * self.limit + GRACE_SECONDS
                try:
                    answer = worker.call("answer", case, trial.small, scratch, 2 * self.limit, patience=patience)
                except TooSlow:
                    raise Failed(f"the small input took over {2 * self.limit:g} s") from None
                worker.warm.add((case.name, engine))
            try:
                verdict: Verdict = self.workers["duckdb"].call("compare", case, trial.small, answer)
            except Failed as error:
                return self.disagree(trial, engine, f"its answer cannot be compared: {error}")
            if not verdict.agrees:
                return self.disagree(trial, engine, f"its answer has {verdict}")
            trial.record.agreed[engine] = verdict.got
            say(trial, engine, f"agrees: {verdict.got}")

    def disagree(self, trial: Trial, series: str, how: str) -> None:
        self.results.problems.append(f"{trial.case.name} on {series}: {how}")
        say(trial, series, f"DISAGREES: {how}")

    def time(self, trial: Trial, series: str, limit: float | None = None) -> None:
        record, limit = trial.record, limit or self.limit
        if series in record.not_run or series in record.stopped_at:
            return
        with self.attempt(trial, series) as scratch:
            try:
                if series.startswith("rillway"):
                    figures = self.time_rillway(trial, series, scratch)
                else:
                    figures = self.time_peer(trial, series, scratch, limit)
            except TooSlow:
                record.stopped_at[series] = round(limit, 3)
                return say(trial, series, f"stopped after {limit:.1f} s")
            record.runs.setdefault(series, []).append(figures | {"seconds": round(figures["seconds"], 4)})
            say(trial, series, f"{figures['seconds']:.3f} s, {figures['peak_mb']} MB")
            self.compare_rows_out(trial, series)

    def compare_rows_out(self, trial: Trial, series: str) -> None:
        """With the same epochs and output mode, every run of rillway and Spark writes as many rows as the first."""
        case, runs = trial.case, trial.record.runs
        is_alike = series in ("rillway", ONE_CORE) or (series.startswith("spark") and case.spark == case.rillway)
        if is_alike and not case.invariant and "rillway" in runs:
            ours, theirs = runs["rillway"][0]["rows_out"], runs[series][-1]["rows_out"]
            if ours != theirs:
                self.disagree(trial, series, f"it wrote {theirs} rows, and rillway's first run {ours}")

    def settle(self) -> None:
        for engine in JVMS:
            if (worker := self.workers.get(engine)) and worker.pid:
                worker.settle()

    def time_rillway(self, trial: Trial, series: str, scratch: Path) -> Figures:
        program = on_rillway.on_core(min(os.sched_getaffinity(0)), self.binary) if series == ONE_CORE else [self.binary]
        data = {SHORT: trial.short, LONG: trial.long, FIRST_EPOCH: trial.small}.get(series) or trial.full
        read_ahead(trial.case, data)
        self.settle()
        if series == PAIR:
            return on_rillway.pair(self.binary, trial.case, data, scratch, self.flags)
        run = on_rillway.first_epoch if series == FIRST_EPOCH else on_rillway.timed
        return run(program, trial.case, data, scratch, self.flags)

    def time_peer(self, trial: Trial, series: str, scratch: Path, limit: float) -> Figures:
        worker = self.workers[series.split("-")[0]]
        store = [True] if series == SPARK_ROCKSDB else []
        patience = None if series == "duckdb" else self.limit + GRACE_SECONDS
        if series == "duckdb":
            # A new process, so that its peak memory is this query's.
            worker.close()
        if (trial.case.name, series) not in worker.warm:
            (scratch / "warm").mkdir()
            worker.call("timed", trial.case, trial.small, scratch / "warm", self.limit, *store, patience=patience)
            worker.warm.add((trial.case.name, series))
        worker.call("tidy", patience=patience)
        read_ahead(trial.case, trial.full, ".joined" if series == "flink" else "")
        self.settle()
        worker.reset_peak()
        figures: Figures = worker.call("timed", trial.case, trial.full, scratch, limit, *store, patience=patience)
        return figures | {"peak_mb": worker.peak_mb()}


def read_ahead(case: Case, data: Path, suffix: str = "") -> None:
    """Reads every byte, so that no engine waits for the disk, or for a virtual machine's host to bring a page back."""
    buffer = bytearray(1 << 20)
    for name, _ in case.streams.values():
        for file in (data / f"{name}{suffix}").iterdir():
            with file.open("rb", buffering=0) as source:
                while source.readinto(buffer):
                    pass


def say(trial: Trial, series: str, text: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {trial.case.name:<14} {series:<20} {text}", flush=True)
