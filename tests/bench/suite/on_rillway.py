"""Runs a case on rillway, as a process of its own."""

import json
import os
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from workloads import PARTITIONS

from suite.answers import Answer
from suite.case import DELAY_SECONDS, Case
from suite.results import Failed, Figures

FLAGS = ["--trigger", "available-now", "--checkpoint", "ck", "--progress", "progress.jsonl"]


def quoted(path: Path) -> str:
    return "'" + str(path).replace("\\", "\\\\").replace("'", "\\'") + "'"


def job(case: Case, data: Path, sink: str = "connector = 'noop'") -> str:
    limit = f", max_files_per_epoch = {case.files_per_epoch}" if case.files_per_epoch else ""
    statements = [
        f"CREATE SOURCE {view} ({stream.columns}, WATERMARK FOR ts DELAY '{DELAY_SECONDS} seconds') "
        f"WITH (connector = 'file', path = {quoted(data / name)}, format = '{stream.format}'{limit});"
        for view, (name, stream) in case.streams.items()
    ]
    statements += [
        f"CREATE TABLE {name} ({table.columns}) "
        f"WITH (connector = 'file', path = {quoted(data / f'{name}.json')}, format = 'json');"
        for name, table in case.tables.items()
    ]
    statements.append(f"CREATE SINK result WITH ({sink}, output_mode = '{case.rillway.output_mode}');")
    statements.append(f"INSERT INTO result {case.rillway.sql};")
    return "\n".join(statements)


def start(command: Sequence[str], scratch: Path, job_text: str) -> subprocess.Popen[bytes]:
    (scratch / "job.sql").write_text(job_text)
    with (scratch / "answer.json").open("wb") as answer, (scratch / "errors").open("wb") as errors:
        return subprocess.Popen(command, cwd=scratch, stdout=answer, stderr=errors)


def finish(process: subprocess.Popen[bytes], scratch: Path) -> int:
    """Gives the peak memory in MB. Linux starts that count from the parent's peak, so the parent must stay small."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise Failed(f"rillway ended with {process.returncode}: {(scratch / 'errors').read_text().strip()}")
    return usage.ru_maxrss // 1024


def timed(program: Sequence[str], case: Case, data: Path, scratch: Path, flags: Sequence[str] = ()) -> Figures:
    """`program` is the binary, after whatever starts it."""
    began = time.perf_counter()
    peak_mb = finish(start([*program, "run", "job.sql", *FLAGS, *flags], scratch, job(case, data)), scratch)
    seconds = time.perf_counter() - began
    epochs = map(json.loads, (scratch / "progress.jsonl").read_text().splitlines())
    return {"seconds": seconds, "rows_out": sum(it["sink"]["numOutputRows"] for it in epochs), "peak_mb": peak_mb}


def on_core(core: int, binary: str) -> list[str]:
    return ["taskset", "--cpu-list", str(core), binary]


def pair(binary: str, case: Case, data: Path, scratch: Path, flags: Sequence[str] = ()) -> Figures:
    """The time for each run, when every core has one to itself."""
    folders = {core: scratch / str(core) for core in sorted(os.sched_getaffinity(0))[:PARTITIONS]}
    began, runs = time.perf_counter(), []
    for core, folder in folders.items():
        folder.mkdir()
        runs.append(
            (start([*on_core(core, binary), "run", "job.sql", *FLAGS, *flags], folder, job(case, data)), folder)
        )
    peak_mb = max(finish(process, folder) for process, folder in runs)
    return {"seconds": (time.perf_counter() - began) / len(runs), "peak_mb": peak_mb}


def first_epoch(program: Sequence[str], case: Case, data: Path, scratch: Path, flags: Sequence[str] = ()) -> Figures:
    """The time from starting the process until it reports its first epoch."""
    progress = scratch / "progress.jsonl"
    progress.touch()
    began = time.perf_counter()
    process = start([*program, "run", "job.sql", *FLAGS, *flags], scratch, job(case, data))
    while not progress.stat().st_size and not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        time.sleep(0.0005)
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "peak_mb": finish(process, scratch)}


def answer(program: Sequence[str], case: Case, data: Path, scratch: Path, flags: Sequence[str] = ()) -> Answer:
    """Drains the stream, and keeps all that the sink got, in order."""
    job_text = job(case, data, "connector = 'console', format = 'json'")
    finish(start([*program, "run", "job.sql", *FLAGS, "--drain", *flags], scratch, job_text), scratch)
    file = scratch / "answer.json"
    with file.open() as lines:
        columns = [name for name in json.loads(next(lines, "{}")) if name != "_op"]
    weight = "if((json->>'_op') = '-', -1, 1)"
    return Answer([file] if columns else [], columns, weight=weight, key=case.rillway.key)
