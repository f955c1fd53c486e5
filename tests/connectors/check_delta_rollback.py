#!/usr/bin/env python3
"""Rollback on Delta tables, with Python's deltalake as the reader and as another writer."""

import json
from collections import Counter
from functools import partial
from pathlib import Path

import pyarrow as pa
from check_delta import query
from deltalake import DeltaTable, write_deltalake
from harness import Job, main
from rollbacks import CASES, EVENTS, Rows, batch_answer, command, feed, roll_back_a_faulty_deploy

SINK = "connector = 'delta', path = 'out', min_commit_interval = '0 seconds'"


def rows(job: Job) -> Rows:
    return Counter(query(job.folder / "out", "SELECT team, n FROM t"))


def the_right_job_after_a_rollback_gives_the_batch_answer(binary: Path) -> None:
    for case in CASES:
        with Job(binary, "") as job:
            roll_back_a_faulty_deploy(job, case, SINK, partial(rows, job))


def other_writers_commits_stay(binary: Path) -> None:
    for case in (CASES[0], CASES[2]):
        with Job(binary, EVENTS.format(sink=SINK + case.options, query=case.query)) as job:
            table = job.folder / "out"
            feed(job, range(6))
            job.run()
            write_deltalake(table, pa.table({"team": ["theirs"], "n": [1]}), mode="append")
            DeltaTable(table).update(updates={"n": "-1"}, predicate="team = 't4'")
            feed(job, range(6, 8))
            job.run()
            DeltaTable(table).optimize.compact()
            command(job, "rollback", "checkpoint", "--to", "2")
            assert rows(job) == batch_answer(job, case, 3) + Counter([("theirs", 1), ("t4", -1)]), case


def large_epochs_go_back_by_their_files_unless_those_are_vacuumed(binary: Path) -> None:
    sink = f"{SINK}, partition_by = 'team'"
    with Job(
        binary, EVENTS.format(sink=sink, query="SELECT team, id AS n, repeat('x', 3000) AS pad FROM events")
    ) as job:
        (job.folder / "in").mkdir()
        for epoch in range(4):
            lines = (json.dumps({"id": epoch * 2000 + id, "team": f"t{id % 2}"}) + "\n" for id in range(2000))
            (job.folder / "in" / f"{epoch}.json").write_text("".join(lines))
        job.run()
        table = DeltaTable(job.folder / "out")
        command(job, "rollback", "checkpoint", "--to", "2")
        DeltaTable(table.table_uri).optimize.compact()
        command(job, "rollback", "checkpoint", "--to", "1")
        assert sorted(n for _, n in rows(job).elements()) == list(range(4000))  # type: ignore[type-var]
        DeltaTable(table.table_uri).vacuum(0, dry_run=False, enforce_retention_duration=False)
        assert "has been vacuumed" in command(job, "rollback", "checkpoint", "--to", "0", status=2)


def a_source_moves_to_a_version(binary: Path) -> None:
    sql = """CREATE SOURCE t WITH (connector = 'delta', path = 'in');
             CREATE SINK out WITH (connector = 'console', format = 'json'); INSERT INTO out SELECT * FROM t"""
    with Job(binary, sql) as job:
        for version in range(4):
            write_deltalake(job.folder / "in", pa.table({"id": [version]}), mode="append")
            if version == 0:
                job.run()
        assert "up to 4" in command(job, "repair", "checkpoint", "--offsets", "5", status=2)
        command(job, "repair", "checkpoint", "--offsets", "3")
        assert job.run() == '{"id":3}\n'


if __name__ == "__main__":
    main(
        None,
        [
            the_right_job_after_a_rollback_gives_the_batch_answer,
            other_writers_commits_stay,
            large_epochs_go_back_by_their_files_unless_those_are_vacuumed,
            a_source_moves_to_a_version,
        ],
    )
