#!/usr/bin/env python3
"""`rillway serve` and `rillway run --listen` end to end: signals, kills, tokens and TLS."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "connectors"))

from harness import PATIENCE, Job, main
from pyarrow import flight
from served import Client, Served, addresses_in
from services import Unavailable

TOKEN = "a-token-for-this-check"
SOURCE = "CREATE SOURCE numbers (n BIGINT) WITH (connector = 'file', path = 'in', format = 'json');"
TOTAL = f"""{SOURCE}
    CREATE SINK total WITH (connector = 'memory', output_mode = 'complete');
    INSERT INTO total SELECT n % 2 AS odd, sum(n) AS total FROM numbers GROUP BY 1;"""
# It fills the pipe that is the server's stdout.
FLOOD = """
    CREATE SOURCE ticks WITH (connector = 'rate', rows_per_second = 100);
    CREATE SINK flood WITH (connector = 'console', format = 'json');
    INSERT INTO flood SELECT repeat('x', 2000000) AS text FROM ticks WHERE value = 0;"""


def copy(name: str, query: str = "SELECT n FROM numbers") -> str:
    return f"""{SOURCE}
        CREATE SINK {name} WITH (connector = 'file', path = '{name}', format = 'json');
        INSERT INTO {name} {query};"""


def written(served: Served, name: str) -> list[int]:
    files = (served.folder / name).glob("[!._]*.json")
    return sorted(json.loads(line)["n"] for file in files for line in file.read_text().splitlines())


def await_rows(served: Served, name: str, count: int) -> None:
    served.wait_until(lambda: len(written(served, name)) >= count, f"{count} rows of {name}")
    assert written(served, name) == list(range(count)), name


def feed(served: Served, first: int, count: int = 1) -> None:
    for number in range(first, first + count):
        served.put(f"in/{number}.json", [{"n": number}])


def refusal(served: Served, *flags: str, **env: str) -> str:
    """What another server in the same folder says as it is refused."""
    command = [str(served.binary), "serve", *flags]
    ended = subprocess.run(
        command, cwd=served.folder, env=served.env | env, capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert ended.returncode == 2 and "listening" not in ended.stderr, ended
    return ended.stderr


def queries_resume_after_kills_and_signals_with_each_row_once(binary: Path) -> None:
    with Served(binary) as served:
        feed(served, 0)
        served.sql(copy("plain").replace("path = 'in'", "path = 'in', max_files_per_epoch = 1"))
        served.post("/api/queries", {"sql": copy("unique", "SELECT DISTINCT n FROM numbers"), "executor": "continuous"})
        served.sql(copy("paused"))
        await_rows(served, "paused", 1)
        served.sql("STOP QUERY paused")
        signals = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGKILL]
        for turn, how in enumerate(signals):
            feed(served, 1 + 20 * turn, 20)
            goal = 3 + 20 * turn
            served.wait_until(lambda: len(written(served, "plain")) >= goal, "new rows", every=0.005)  # noqa: B023
            assert served.stop(how) == (-how if how == signal.SIGKILL else 0), served.stderr()
            served.start()
        await_rows(served, "plain", 101)
        await_rows(served, "unique", 101)
        assert (served.query("paused")["status"], written(served, "paused")) == ("stopped", [0])
        served.sql("START QUERY paused")
        await_rows(served, "paused", 101)


def a_query_that_fails_on_its_data_recovers_once_that_is_mended(binary: Path) -> None:
    with Served(binary) as served:
        served.put("in/0.json", [{"n": "zero"}])
        served.sql(copy("strict"))
        error = served.wait_until(lambda: served.query("strict")["error"], "its failure")
        assert "0.json" in error, error
        feed(served, 0, 2)
        await_rows(served, "strict", 2)
        assert served.query("strict")["restarts"] >= 1
        assert "the query `strict` failed, and restarts in 1 s" in served.stderr()


def a_stalled_stdout_holds_up_neither_other_queries_nor_the_end(binary: Path) -> None:
    with Served(binary, ["--stop-timeout", "1"]) as served:
        feed(served, 0)
        served.sql(FLOOD)
        assert served.process and served.process.stdout
        served.process.stdout.read(1)
        served.sql(copy("well"))
        feed(served, 1, 5)
        await_rows(served, "well", 6)
        assert served.stop() == 1
        assert "error: query `flood`: it did not finish its epoch" in served.stderr(), served.stderr()


def sql_reads_memory_sinks_and_state_within_its_limit(binary: Path) -> None:
    with Served(binary) as served:
        feed(served, 1, 3)
        served.sql(TOTAL)
        served.wait_until(lambda: served.sql("SELECT * FROM total ORDER BY odd") == [[0, 2], [1, 4]], "the totals")
        assert "total_aggregate" in str(served.get("/api/queries/total/state"))
        assert served.sql("SELECT count(*) FROM total_aggregate") == [[2]]
        for limit, is_cut in [(1, True), (2, False)]:
            answer = served.post("/api/sql", {"sql": "SELECT odd FROM total", "limit": limit})
            assert (len(answer["rows"]), answer["truncated"]) == (limit, is_cut), answer
        values = "NULL AS a, '<b>' AS a, double('NaN') AS c, TIMESTAMP '2024-01-31 08:00:00' AS t, array(1) AS l"
        answer = served.post("/api/sql", {"sql": f"SELECT {values}"})
        assert answer["rows"] == [[None, "<b>", "NaN", "2024-01-31T08:00:00Z", [1]]], answer
        assert answer["columns"][3] == {"name": "t", "type": "TIMESTAMP"}, answer
        assert 'query="total"' in served.get("/metrics")
        served.sql("STOP QUERY total")
        served.kill()
        served.start()
        assert served.sql("SELECT count(*) FROM total_aggregate") == [[2]]
        served.sql("DROP QUERY total")
        assert served.request("POST", "/api/sql", {"sql": "SELECT * FROM total"})[0] == 400
        assert 'query="total"' not in served.get("/metrics")


def the_environment_is_read_at_each_start_and_never_stored(binary: Path) -> None:
    with Served(binary, env={"FORMAT": "jSoN"}) as served:
        feed(served, 0)
        served.sql(copy("needy").replace("'json'", "'${FORMAT}'"))
        served.sql(copy("well"))
        await_rows(served, "needy", 1)
        assert "${FORMAT}" in served.query("needy")["sql"]
        served.kill()
        assert not any(b"jSoN" in file.read_bytes() for file in (served.folder / "data").rglob("*") if file.is_file())
        del served.env["FORMAT"]
        served.start()
        feed(served, 1)
        await_rows(served, "well", 2)
        assert "FORMAT, which is not set" in served.wait_until(lambda: served.query("needy")["error"], "its failure")


def a_server_that_would_be_unsafe_is_refused_at_its_start(binary: Path) -> None:
    with Served(binary) as served:
        ports = ["--listen", "0", "--flight", "0"]
        assert "another server uses the directory" in refusal(served, *ports, "--dir", "data")
        for flag in ("--listen", "--flight"):
            others = [word for other in ("--listen", "--flight") if other != flag for word in (other, "0")]
            assert "needs a token" in refusal(served, *others, flag, "0.0.0.0:0")
        assert "RILLWAY_TOKEN: a token needs" in refusal(served, *ports, RILLWAY_TOKEN="")
        assert "cannot read missing" in refusal(served, *ports, "--token-file", "missing")
        assert not (served.folder / "rillway-data").exists()


def a_token_and_tls_guard_every_port(binary: Path) -> None:
    if not shutil.which("openssl"):
        raise Unavailable("openssl is not installed")
    served = Served(binary, ["--token-file", "token", "--tls-cert", "cert.pem", "--tls-key", "key.pem"])
    (served.folder / "token").write_text(TOKEN + "\n")
    make = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=rillway -keyout key.pem -out cert.pem"
    extension = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make.split(), *extension], cwd=served.folder, check=True, capture_output=True)
    served.certificate = served.folder / "cert.pem"
    with served:
        assert served.url.startswith("https://127.0.0.1:")
        assert [served.request("GET", path)[0] for path in ("/health", "/api/queries", "/metrics")] == [200, 401, 401]
        served.token = TOKEN
        assert served.sql("SHOW QUERIES") == []
        with socket.create_connection(("127.0.0.1", int(served.url.rpartition(":")[2])), PATIENCE) as plain:
            plain.sendall(b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n")
            assert not plain.recv(100).startswith(b"HTTP")
        with flight.FlightClient(served.addresses["flight"], tls_root_certs=served.certificate.read_bytes()) as client:
            for token, is_let_in in [(TOKEN, True), (TOKEN.upper(), False)]:
                options = flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {token}".encode())])
                try:
                    client.list_actions(options)
                except flight.FlightUnauthenticatedError:
                    assert not is_let_in
                else:
                    assert is_let_in
        assert TOKEN not in served.stderr()


def a_run_can_be_watched_but_not_steered(binary: Path) -> None:
    with Job(binary, TOTAL, ["--listen", "127.0.0.1:0"], {"RILLWAY_TOKEN": None}) as job:
        (job.folder / "in").mkdir()
        (job.folder / "in" / "a.json").write_text('{"n": 3}\n')
        job.start()
        client = Client(job.wait_until(lambda: addresses_in(job.stderr()).get("http"), "its port"))
        job.wait_until(job.input_rows, "an epoch")
        assert [row[:2] for row in client.sql("SHOW QUERIES")] == [["total", "running"]]
        assert client.sql("SELECT * FROM total") == [[1, 3]]
        assert 'query="total"' in client.get("/metrics")
        for sql in (copy("other"), "STOP QUERY total"):
            assert client.request("POST", "/api/sql", {"sql": sql})[0] == 403
        job.stop()
        job.flags = ["--listen", "0.0.0.0:0"]
        assert "needs a token" in job.run_failing()


if __name__ == "__main__":
    main(
        None,
        [
            queries_resume_after_kills_and_signals_with_each_row_once,
            a_query_that_fails_on_its_data_recovers_once_that_is_mended,
            a_stalled_stdout_holds_up_neither_other_queries_nor_the_end,
            sql_reads_memory_sinks_and_state_within_its_limit,
            the_environment_is_read_at_each_start_and_never_stored,
            a_server_that_would_be_unsafe_is_refused_at_its_start,
            a_token_and_tls_guard_every_port,
            a_run_can_be_watched_but_not_steered,
        ],
    )
