"""Flight SQL through Python's ADBC driver, and `rillway sql` from a pipe and on a terminal."""

import datetime
import decimal
import json
import os
import pty
import select
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adbc_driver_flightsql import DatabaseOptions, dbapi
from served import Served

sys.path.append(str(Path(__file__).resolve().parents[1] / "connectors"))

from harness import PATIENCE, executors, main
from services import Unavailable

TOKEN = "a-token-that-is-long-enough"
VISITS = """
CREATE SOURCE visits (page STRING, ms BIGINT) WITH (connector = 'file', path = 'in', format = 'json');
CREATE SINK pages WITH (connector = 'memory', output_mode = 'complete');
INSERT INTO pages SELECT page, count(*) AS views, avg(ms) AS mean FROM visits GROUP BY page;
"""
ODD_PAGE = "/it's \\ ? $1 -- <b>;"


@contextmanager
def connected(served: Served, options: dict[str, str] | None = None) -> Iterator[Any]:
    with (
        dbapi.connect(served.addresses["flight"], options, autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        yield cursor


def rows(cursor: Any, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
    cursor.execute(sql, parameters or None)
    return list(cursor.fetchall())


def refusal(cursor: Any, sql: str, *parameters: object) -> str:
    try:
        rows(cursor, sql, *parameters)
    except dbapi.Error as error:
        return str(error)
    raise AssertionError(f"{sql} was not refused")


def add_visits(served: Served) -> None:
    served.put("in/a.json", [{"page": "/", "ms": 10}, {"page": "/", "ms": 15}, {"page": ODD_PAGE, "ms": 1}])


def shell(served: Served, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    command = [str(served.binary), "sql", "--connect", served.addresses["flight"], *arguments]
    return subprocess.run(
        command,
        input=stdin,
        cwd=served.folder,
        env=served.env,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def queries_are_started_read_and_stopped(binary: Path) -> None:
    with Served(binary) as served, connected(served) as cursor:
        add_visits(served)
        assert [row[:2] for row in rows(cursor, VISITS)] == [("pages", "running")]
        served.wait_until(lambda: rows(cursor, "SELECT * FROM pages"), "the visits")
        wanted = [("/", 2, 12.5), (ODD_PAGE, 1, 1.0)]
        for table in ("pages", "pages_aggregate"):
            assert rows(cursor, f"SELECT * FROM {table} ORDER BY page") == wanted
            assert [column[0] for column in cursor.description] == ["page", "views", "mean"]
            assert rows(cursor, f"SELECT views FROM {table} WHERE page = ? AND '?' = \"?\" -- ?", ODD_PAGE) == [(1,)]
        assert rows(cursor, "SELECT views FROM pages_aggregate WHERE page IN ($2, $1, $2)", "/", "' OR true --") == [
            (2,)
        ]
        assert "pages_aggregate" in refusal(cursor, "SELECT * FROM pages_agregate")
        assert "2 parameters, and 1 values" in refusal(cursor, "SELECT ?, ?", 1)
        assert "zero" in refusal(cursor, "SELECT 1 / (views - 2) FROM pages_aggregate").lower()

        connection = cursor.connection
        assert connection.adbc_get_info()["vendor_name"] == "rillway"
        assert connection.adbc_get_table_types() == ["TABLE"]
        assert connection.adbc_get_table_schema("pages_aggregate").names == ["page", "views", "mean"]
        [catalog] = connection.adbc_get_objects().read_all().to_pylist()
        tables = catalog["catalog_db_schemas"][0]["db_schema_tables"]
        assert [table["table_name"] for table in tables] == ["pages", "pages_aggregate"]
        assert cursor.adbc_execute_schema("STOP QUERY pages").names[:2] == ["name", "status"]
        assert served.query("pages")["status"] == "running"

        cursor.executemany("STOP QUERY ?", [("pages",)])
        assert (cursor.rowcount, served.query("pages")["status"]) == (1, "stopped")
        assert rows(cursor, "SELECT * FROM pages_aggregate ORDER BY page") == wanted
        # Closing it needs the server.
        cursor.close()
        served.stop()
        served.start()
        assert served.sql("SELECT views FROM pages_aggregate WHERE page = '/'") == [[2]]
        served.sql("DROP QUERY pages")
        assert served.sql("SHOW TABLES") == []


def parameters_come_back_as_they_were_sent(binary: Path) -> None:
    instant = datetime.datetime(2024, 2, 29, 23, 59, 59, 123456, datetime.timezone(datetime.timedelta(hours=9)))
    values: list[object] = [None, True, -5, -(2**63), 0.1, 1e300, float("-inf"), decimal.Decimal("-12.50")]
    values += [ODD_PAGE, "\0\n\\%é"]
    values += [b"\x00\xff", instant, instant.replace(tzinfo=None), instant.date(), [1, -2]]
    with Served(binary) as served, connected(served) as cursor:
        for value in values:
            assert rows(cursor, "SELECT ? AS value", value) == [(value,)], value
        assert rows(cursor, "SELECT 1 -? LIMIT ?", -1, 5) == [(2,)]
        assert "cannot be bound" in refusal(cursor, "SELECT ?", {"a": 1})


def statements_see_one_epoch(binary: Path, backend: str) -> None:
    """A query's sink and its two state tables each know how many rows have come."""
    job = """
    CREATE QUERY digits WITH (executor = '{executor}', partitions = 3) AS SET state.backend = '{backend}';
    CREATE SOURCE ticks WITH (connector = 'rate', rows_per_second = 200);
    CREATE SINK counts WITH (connector = 'memory', output_mode = 'complete');
    INSERT INTO counts SELECT value % 10 AS digit, count(*) AS n FROM (SELECT DISTINCT value FROM ticks) GROUP BY 1
    """
    [dedup, sums] = ["SELECT count(*) FROM digits_dedup", "SELECT nvl(sum(n), 0) FROM "]
    sevens = "SELECT nvl(max(n), 0) FROM digits_aggregate WHERE digit = 7"
    with Served(binary) as served, connected(served) as cursor:
        for executor in executors():
            status, answer = served.request("POST", "/api/sql", {"sql": job.format(executor=executor, backend=backend)})
            if "left out of this build" in str(answer):
                raise Unavailable(f"the binary lacks the feature {backend}")
            assert status == 200, answer
            seen: set[int] = set()
            while len(seen) < 6:
                [answer] = rows(cursor, f"SELECT ({dedup}), ({sums} digits_aggregate), ({sums} counts), ({sevens})")
                assert answer == (answer[0], answer[0], answer[0], (answer[0] + 2) // 10), answer
                seen.add(answer[0])
            rows(cursor, "DROP QUERY digits")


def statements_see_one_epoch_in_memory(binary: Path) -> None:
    statements_see_one_epoch(binary, "memory")


def statements_see_one_epoch_in_rocksdb(binary: Path) -> None:
    statements_see_one_epoch(binary, "rocksdb")


def what_was_shown_survives_a_kill(binary: Path) -> None:
    job = """
    SET checkpoint.commit_every = '500 epochs';
    CREATE SOURCE ticks WITH (connector = 'rate', rows_per_second = 1000);
    CREATE SINK out WITH (connector = 'noop', output_mode = 'update');
    INSERT INTO out SELECT value % 2 AS k, count(*) AS n FROM ticks GROUP BY 1
    """
    sql = "SELECT n FROM out_aggregate WHERE k = 1"
    with Served(binary) as served:
        served.sql(job)
        shown = served.wait_until(lambda: max(served.sql(sql), default=[0])[0] > 300 and served.sql(sql), "300 rows")
        served.kill()
        command = [str(binary), "state", "data/checkpoints/out", sql, "--format", "json"]
        stored = json.loads(subprocess.check_output(command, cwd=served.folder))
        assert isinstance(shown, list) and stored["n"] >= shown[0][0], (stored, shown)


def the_shell_runs_a_pipe_and_stops_at_an_error(binary: Path) -> None:
    with Served(binary) as served:
        add_visits(served)
        started = shell(served, "--format", "json", stdin=f"-- a job; and a question\n{VISITS}SHOW\nQUERIES")
        assert [json.loads(line)["name"] for line in started.stdout.splitlines()] == ["pages", "pages"], started
        served.wait_until(lambda: served.sql("SELECT * FROM pages"), "the visits")
        table = shell(served, "SELECT views, ';' AS mark FROM pages_aggregate WHERE page = '/'")
        assert table.stdout == "".join(
            f"{line}\n"
            for line in [
                "+-------+------+",
                "| views | mark |",
                "+-------+------+",
                "| 2     | ;    |",
                "+-------+------+",
                "1 row",
            ]
        ), table
        failed = shell(served, "--format", "csv", stdin="SELECT 1 AS a; SELECT nothing; SELECT 2;")
        assert (failed.returncode, failed.stdout) == (2, "a\n1\n") and "nothing" in failed.stderr, failed
        assert shell(served, "CREATE SINK idle WITH (connector = 'noop')").returncode == 2
        served.stop()
        gone = shell(served, "SELECT 1")
        assert gone.returncode == 1 and "cannot connect" in gone.stderr, gone


def the_shell_keeps_a_history_without_secrets(binary: Path) -> None:
    with Served(binary) as served:
        add_visits(served)
        history, (ours, theirs) = served.folder / "history", pty.openpty()
        command = [str(binary), "sql", "--connect", served.addresses["flight"]]
        env = {**served.env, "RILLWAY_HISTORY": str(history), "TERM": "xterm"}
        process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env)

        def enter(line: str, *wanted: str) -> None:
            """Types a line, and waits for each of `wanted` in turn after its echo."""
            os.write(ours, line.encode())
            text, deadline = "", time.monotonic() + PATIENCE
            for part in ("\n", *wanted):
                while part not in text:
                    assert time.monotonic() < deadline and process.poll() is None, f"no {part!r} in {text!r}"
                    text += os.read(ours, 4096).decode(errors="replace") if select.select([ours], [], [], 1)[0] else ""
                text = text.partition(part)[2]

        secrets = ["password = 'hunter2'", "'kafka.sasl.password'='hunter2'", "url = 'postgres://me:hunter2@db/x'"]
        try:
            enter("", "rillway> ")
            enter("SELECT 40 +\r", "-> ")
            enter("2 AS answer;\r", "| 42 ", "rillway> ")
            enter("\x1b[A\r", "| 42 ", "rillway> ")
            for secret in secrets:
                enter(f"CRATE SINK x WITH ({secret});\r", "error: ", "rillway> ")
            source, sink, insert = VISITS.strip().splitlines()
            for line in (source, sink.replace("memory", "memry")):
                enter(line + "\r", "rillway> ")
            enter(insert + "\r", "error: ", "rillway> ")
            enter(sink + "\r", "rillway> ")
            enter(f"CREATE QUERY named AS {insert}\r", "| named ", "rillway> ")
            os.write(ours, b"\x04")
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            process.wait()
            os.close(ours)
            os.close(theirs)
        kept = history.read_text()
        assert "SELECT 40 +\\n2 AS answer;" in kept and source in kept and "hunter2" not in kept, kept


def a_token_and_tls_are_asked_of_the_driver_and_the_shell(binary: Path) -> None:
    if not shutil.which("openssl"):
        raise Unavailable("openssl is not installed")
    served = Served(binary, ["--token-file", "token", "--tls-cert", "cert.pem", "--tls-key", "key.pem"])
    (served.folder / "token").write_text(TOKEN + "\n")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=rillway -keyout key.pem -out cert.pem"
    make += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    subprocess.run(make.split(), cwd=served.folder, check=True, capture_output=True)
    trust = {DatabaseOptions.TLS_ROOT_CERTS.value: (served.folder / "cert.pem").read_text()}
    with served:
        for login in (
            {DatabaseOptions.AUTHORIZATION_HEADER.value: f"Bearer {TOKEN}"},
            {"username": "me", "password": TOKEN},
        ):
            with connected(served, trust | login) as cursor:
                assert rows(cursor, "SELECT 1") == [(1,)]
        with connected(served, trust) as cursor:
            assert "UNAUTHENTICATED" in refusal(cursor, "SELECT 1")
        assert shell(served, "--tls-ca", "cert.pem", "--token-file", "token", "SELECT 1").returncode == 0
        unproven = shell(served, "--tls-ca", "cert.pem", "SELECT 1")
        assert unproven.returncode == 2 and "token" in unproven.stderr, unproven
        distrusted = shell(served, "--token-file", "token", "SELECT 1")
        assert distrusted.returncode == 1 and "--tls-ca" in distrusted.stderr, distrusted


if __name__ == "__main__":
    main(
        None,
        [
            queries_are_started_read_and_stopped,
            parameters_come_back_as_they_were_sent,
            statements_see_one_epoch_in_memory,
            statements_see_one_epoch_in_rocksdb,
            what_was_shown_survives_a_kill,
            the_shell_runs_a_pipe_and_stops_at_an_error,
            the_shell_keeps_a_history_without_secrets,
            a_token_and_tls_are_asked_of_the_driver_and_the_shell,
        ],
    )
