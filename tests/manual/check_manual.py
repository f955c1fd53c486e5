"""Follows the manual's links and tries its examples. docs/contributing.md says how each kind is tried."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from pages import ROOT, anchors, blocks, files, links, manual

sys.path += [str(ROOT / "tests" / folder) for folder in ("cluster", "connectors", "server", "pyspark")]

from connected import serving
from harness import PATIENCE, Job, main
from local import Cluster
from services import free_port, is_listening

# What the examples that are only queries select from.
TABLES = """
CREATE SOURCE events (ts TIMESTAMP, xs ARRAY<INT>, WATERMARK FOR ts DELAY '1 second')
  WITH (connector = 'file', path = 'in', format = 'json');
CREATE SOURCE messages (value STRING) WITH (connector = 'file', path = 'in', format = 'json');
CREATE SINK answer WITH (connector = 'noop');
"""
LOCAL = ("file", "rate", "console", "memory", "noop")
DECLARATION = re.compile(r"CREATE (SOURCE|TABLE|SINK) (\w+)\s*(.*?)WITH \((.*?)\);", re.DOTALL)


def links_lead_somewhere(_: Path) -> None:
    broken = [
        f"{page.relative_to(ROOT)}: {target}#{anchor}"
        for page in files(".md")
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def the_readme_leads_to_every_page(_: Path) -> None:
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {target for target, _ in links(page) if target in manual() and target not in reached}
    lost = set((ROOT / "docs").rglob("*.md")) - set(reached)
    assert not lost, lost


def rust_is_taken_from_code_that_is_compiled(_: Path) -> None:
    def bare(code: str) -> str:
        return "".join(re.sub(r"//.*", "", code).split())

    sources = [file.read_text() for file in files(".rs")]
    sources += [
        code for page in files("README.md") if page not in manual() for code in blocks(page, "rust", "rust,no_run")
    ]
    compiled = bare("\n".join(sources))
    # A block may gather statements from several places.
    pieces = [(page, piece) for page in manual() for code in blocks(page, "rust") for piece in code.split(";\n")]
    missing = [f"{page}: {piece}" for page, piece in pieces if bare(piece) not in compiled]
    assert not missing, "\n".join(missing)


def local(declaration: re.Match[str]) -> str:
    """The declaration as it is if it needs only a disk, and otherwise a stand-in."""
    kind, name, columns, options = declaration.groups()
    if any(f"connector = '{connector}'" in options for connector in LOCAL) and "://" not in options:
        return declaration[0]
    if kind == "SINK":
        kept = ", ".join(["connector = 'noop'", *re.findall(r"output_mode = '\w+'", options)])
        return f"CREATE SINK {name} WITH ({kept});"
    columns = re.sub(r" METADATA FROM '[^']*'", "", columns) or "(customer STRING, amount INT)"
    return f"CREATE {kind} {name} {columns} WITH (connector = 'file', path = 'in', format = 'json');"


def sql_runs(binary: Path) -> None:
    statements = [code for page in manual() for code in blocks(page, "sql") if re.match("CREATE|SELECT", code)]
    assert statements
    for code in statements:
        sql = f"{TABLES}INSERT INTO answer {code}" if code.startswith("SELECT") else DECLARATION.sub(local, code)
        if "INSERT INTO" not in sql:
            sql += f"{TABLES.replace('events', 'unread')}INSERT INTO answer SELECT value FROM messages"
        # Nothing may be aimed at a server that the check has not started.
        named = set(re.findall(r"connector = '(\w+)'", sql))
        assert named <= set(LOCAL) and "://" not in sql, f"no stand-in was found for a declaration in\n{sql}"
        with Job(binary, sql) as job:
            for path in re.findall(r"path = '([^']*)'", sql):
                (job.folder / path).touch() if "." in path else (job.folder / path).mkdir(exist_ok=True)
            try:
                job.run()
            except AssertionError as problem:
                raise AssertionError(f"{sql}\n{problem}") from None


def commands_have_their_flags(binary: Path) -> None:
    """Arguments are read in order, so a last `--help` is reached only if all before it are known. Nothing runs."""
    code = "".join(code for page in manual() for code in blocks(page, "sh", "console"))
    lines = re.findall(r'^(?:\$ )?rillway ((?:[^"<|#\n]|"[^"]*")*)', code, re.MULTILINE)
    assert lines
    for line in ["run job.sql --no-such-flag", *lines]:
        done = subprocess.run([binary, *shlex.split(line), "--help"], capture_output=True, text=True, check=False)
        assert (done.returncode == 0) == ("--no-such-flag" not in line), f"rillway {line}: {done.stderr}"


def the_session_in_concepts_prints_what_the_page_shows(binary: Path) -> None:
    [sql], [session] = blocks("docs/concepts.md", "sql"), blocks("docs/concepts.md", "console")
    with Job(binary, sql) as job:
        for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]:
            line, _, expected = step.partition("\n")
            line = re.sub("^rillway", lambda _: shlex.quote(str(binary)), line)
            printed = subprocess.check_output(line, shell=True, cwd=job.folder, text=True, timeout=PATIENCE)
            assert printed == expected, f"{line} printed {printed!r}"


def python(code: str, folder: Path) -> str:
    (folder / "example.py").write_text(code)
    return subprocess.check_output([sys.executable, "example.py"], cwd=folder, text=True, timeout=PATIENCE)


def moved(code: str, address: str, ours: str) -> str:
    """An example names a well-known port, where anything may listen. This aims it at the check's own server."""
    assert address in code, f"the example no longer names {address}"
    return code.replace(address, ours)


def pyspark_examples_run(binary: Path) -> None:
    (program, start), [frames] = blocks("docs/python.md", "python"), blocks("docs/python-dataframes.md", "python")
    [adbc], [job] = blocks("docs/querying.md", "python"), blocks("docs/concepts.md", "sql")
    events = "from pyspark.sql import functions as F\nevents = ticks.selectExpr('string(value) AS value')\n"
    with serving(binary) as served:
        program = moved(program, "sc://localhost:15002", served.addresses["spark-connect"])
        printed = python(program + events + frames, served.folder)
        assert "|count|" in printed and "aggregate by" in printed, printed

        (served.folder / "in").mkdir()
        (served.folder / "in/1.json").write_text(json.dumps({"page": "/", "ts": "2026-01-01T09:10:00Z"}) + "\n")
        served.sql(job)
        served.wait_until(lambda: served.query("pages")["status"] == "running", "the query")
        served.wait_until(lambda: served.sql("SELECT * FROM pages_aggregate"), "a row")
        assert python(moved(adbc, "grpc://127.0.0.1:4041", served.addresses["flight"]), served.folder) == "[(1,)]\n"

    # The package is not installed, so it is told where its binary is.
    package = f"import sys; sys.path.insert(0, {str(ROOT / 'python')!r})\n"
    package += f"import rillway; rillway.binary = lambda: {str(binary)!r}\n"
    with tempfile.TemporaryDirectory() as folder:
        [readme] = blocks("python/README.md", "python")
        assert start in readme
        assert "value" in python(package + readme + "query.processAllAvailable()", Path(folder))


def flight_examples_run(binary: Path) -> None:
    page, source, sink = "docs/connectors/flight.md", free_port(), free_port()
    [sql], (push, subscribe, connect) = blocks(page, "sql"), blocks(page, "python")
    sql = moved(moved(sql, "'8815'", f"'{source}'"), "'8816'", f"'{sink}'")
    # A subscription lasts as long as the job.
    plain = [moved(push, ":8815", f":{source}"), moved(subscribe, ":8816", f":{sink}") + "    break\n"]
    asking = [connect + moved(client, "flight.connect(", "connect(") for client in plain]
    with Cluster(binary, 1) as cluster:
        for flags, (push, subscribe) in [([], plain), ([], asking), (["--cluster", cluster.url], asking)]:
            with Job(binary, sql, flags) as job:
                job.start()
                job.wait_until(lambda: is_listening(source) and is_listening(sink), "both ports")
                assert python(push, job.folder) == "b'gateway-7/1042'\n"
                assert "boiler" in python(subscribe, job.folder)


if __name__ == "__main__":
    main(
        None,
        [
            links_lead_somewhere,
            the_readme_leads_to_every_page,
            rust_is_taken_from_code_that_is_compiled,
            sql_runs,
            commands_have_their_flags,
            the_session_in_concepts_prints_what_the_page_shows,
            pyspark_examples_run,
            flight_examples_run,
        ],
    )
