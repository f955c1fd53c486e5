"""DuckDB answers each query once, with no state and no checkpoint. It also writes the input and judges the answers."""

import os
import time
from pathlib import Path

import duckdb
from workloads import PARTITIONS

from suite import answers, files
from suite.case import Case, Settings, literal
from suite.results import Figures


def connect(case: Case, data: Path) -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(config={"threads": PARTITIONS})
    db.sql("SET enable_progress_bar = false")
    for view, (name, stream) in case.streams.items():
        types = dict(column.split() for column in stream.columns.split(", "))
        found = literal(data / name / "[0-9]*")
        scan = f"read_json({found}, columns={types})" if stream.format == "json" else f"read_parquet({found})"
        db.sql(f"CREATE VIEW {view} AS FROM {scan}")
    for name in case.tables:
        db.sql(f"CREATE VIEW {name} AS FROM {literal(data / f'{name}.json')}")
    return db


def compare(case: Case, data: Path, answer: answers.Answer) -> answers.Verdict:
    with connect(case, data) as db:
        return answers.compare(db, case, answer)


class Engine:
    write = staticmethod(files.write)
    write_joined = staticmethod(files.write_joined)
    compare = staticmethod(compare)

    def __init__(self, _settings: Settings) -> None:
        pass

    def describe(self) -> tuple[int, str, Settings]:
        return os.getpid(), duckdb.__version__, {"threads": str(PARTITIONS)}

    def tidy(self) -> None:
        pass

    def timed(self, case: Case, data: Path, _scratch: Path, _limit: float) -> Figures:
        with connect(case, data) as db:
            began = time.perf_counter()
            db.sql(f"CREATE TABLE answer AS {case.duckdb}")
            return {"seconds": time.perf_counter() - began}
