#!/usr/bin/env python3
"""Rollback on PostgreSQL, with psql as the other party."""

import json
import subprocess
from collections import Counter
from functools import partial
from pathlib import Path

from harness import Job, main, wait_until
from rollbacks import CASES, EVENTS, Rows, batch_answer, command, feed, roll_back_a_faulty_deploy
from services import postgres

BACK_TO_TWO = ["rollback", "checkpoint", "--to", "2"]


def sink(url: str, table: str) -> str:
    return f"connector = 'postgres', url = '{url}', table = '{table}', create_table = true"


def rows(server: postgres.Service, table: str) -> Rows:
    return Counter(tuple(json.loads(row)) for row in server.psql(f"SELECT json_build_array(team, n) FROM {table}"))


def the_right_job_after_a_rollback_gives_the_batch_answer(binary: Path, server: postgres.Service) -> None:
    for case in CASES:
        with Job(binary, "", env={"URL": server.url()}) as job:
            roll_back_a_faulty_deploy(job, case, sink("${URL}", case.name), partial(rows, server, case.name))


def a_password_stays_out_of_the_checkpoint_and_other_columns_come_back(binary: Path, server: postgres.Service) -> None:
    case = CASES[3]
    server.psql("CREATE TABLE noted (team text UNIQUE, n numeric(9, 0), note text)")
    with Job(binary, EVENTS.format(sink=sink(server.url(), "noted") + case.options, query=case.query)) as job:
        feed(job, range(3))
        job.run()
        server.psql("UPDATE noted SET note = 'seen'; INSERT INTO noted VALUES ('theirs', 1, 'seen')")
        feed(job, range(3, 12))
        job.run()
        files = (file for file in (job.folder / "checkpoint").rglob("*") if file.is_file())
        assert not any(postgres.PASSWORD.encode() in file.read_bytes() for file in files)
        assert "leaves out url" in command(job, *BACK_TO_TWO, status=2)
        command(job, *BACK_TO_TWO, "--job", "job.sql")
        assert rows(server, "noted WHERE note = 'seen'") == batch_answer(job, case, 3) + Counter([("theirs", 1)])
        assert rows(server, "noted WHERE note IS NULL") == Counter()


def a_rollback_killed_in_its_transaction_is_finished_by_the_next_run(binary: Path, server: postgres.Service) -> None:
    case = CASES[0]
    server.psql(
        """CREATE TABLE stalled (team text, n bigint);
           CREATE FUNCTION stall() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(600); RETURN NULL; END' LANGUAGE plpgsql;
           CREATE TRIGGER stall AFTER DELETE ON stalled EXECUTE FUNCTION stall()"""
    )
    with Job(binary, EVENTS.format(sink=sink(server.url(), "stalled"), query=case.query)) as job:
        feed(job, range(6))
        job.run()
        sleeping = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        with subprocess.Popen([binary, *BACK_TO_TWO, "--job", "job.sql"], cwd=job.folder, env=job.env) as rollback:
            try:
                wait_until(lambda: server.psql(f"SELECT pid {sleeping}"), "the rollback's delete")
            finally:
                rollback.kill()
        server.psql(f"SELECT pg_terminate_backend(pid) {sleeping}; DROP TRIGGER stall ON stalled")
        assert "unfinished" in command(job, "log", "checkpoint")
        job.run()
        assert rows(server, "stalled") == batch_answer(job, case, 6)


def a_commit_that_the_table_refuses_can_be_rolled_back(binary: Path, server: postgres.Service) -> None:
    case = CASES[0]
    server.psql("CREATE TABLE checked (team text, n bigint CHECK (n < 4))")
    right = EVENTS.format(sink=sink(server.url(), "checked"), query=case.query)
    with Job(binary, right) as job:
        feed(job, range(3))
        job.run()
        job.write(right.replace("id % 4", "id % 5"))
        feed(job, range(3, 6))
        assert "check constraint" in job.run_failing()
        command(job, *BACK_TO_TWO, "--job", "job.sql")
        assert rows(server, "checked") == batch_answer(job, case, 3)
        job.write(right)
        job.run()
        assert rows(server, "checked") == batch_answer(job, case, 6)


if __name__ == "__main__":
    main(
        postgres.Service,
        [
            the_right_job_after_a_rollback_gives_the_batch_answer,
            a_password_stays_out_of_the_checkpoint_and_other_columns_come_back,
            a_rollback_killed_in_its_transaction_is_finished_by_the_next_run,
            a_commit_that_the_table_refuses_can_be_rolled_back,
        ],
    )
