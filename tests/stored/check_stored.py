"""Resumes from each fixture, and checks that a later version of each format is refused."""

import json
import re
import zlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import program
from cases import AFTER, BEFORE, CASES, LINES, Case, Row
from fixture import FIXTURES, contents, fed, reseal, restored
from harness import Job, main
from sinks import Kafka, Postgres, Servers, parsed

Check = Callable[[Path], None]
SERVERS = Servers()
ONE, TWO = '"version":1', '"version":2'
BY_NAME = {case.name: case for case in CASES}


def text(row: Row) -> str:
    return json.dumps({name: value for name, value in row.items() if name != "_op"}, sort_keys=True)


def result(rows: list[Row], mode: str) -> Counter[str]:
    """What a reader makes of a sink's rows. In update mode the key is `user`."""
    if mode == "update":
        rows = list({row["user"]: row for row in rows}.values())
    counts: Counter[str] = Counter()
    for row in rows:
        counts[text(row)] += -1 if row.get("_op") == "-" else 1
    return Counter({row: count for row, count in counts.items() if count})


def batch_answer(job: Job, case: Case) -> list[Row]:
    if case.sources == LINES:
        return [{"value": json.dumps(row)} for row in BEFORE + AFTER]
    sink = "CREATE SINK out WITH (connector = 'console', format = 'json');"
    job.write(re.sub("CREATE SINK .*", sink, (job.folder / "job.sql").read_text()))
    return parsed(job.run(command="batch"))


def resumes(case: Case) -> Check:
    def check(binary: Path) -> None:
        with restored(binary, case, SERVERS) as (job, sink), fed(job, case, AFTER):
            # A socket ends by itself. The fixture had two partitions.
            job.start(
                "--partitions", "3", *([] if case.sources == LINES else ["--trigger", "available-now", "--drain"])
            )
            sink.attend()
            assert job.wait() == 0, job.stderr()
            assert not job.stderr(), f"the job is taken for another: {job.stderr()}"
            if case.sources != LINES:
                assert job.input_rows() == len(AFTER) * case.sources.count("CREATE SOURCE"), "old input was read again"
            found, expected = result(sink.rows(), case.mode), result(batch_answer(job, case), "append")
            assert expected and found == expected, f"missing {expected - found}, extra {found - expected}"

    check.__name__ = f"{case.name} resumes"
    return check


def raise_json(file: Path) -> None:
    assert ONE in file.read_text()
    file.write_text(file.read_text().replace(ONE, TWO, 1))


def raise_header(file: Path) -> None:
    """For a file that starts with the CRC-32 of the rest."""
    rest = file.read_bytes()[4:].replace(ONE.encode(), TWO.encode(), 1)
    file.write_bytes(zlib.crc32(rest).to_bytes(4, "little") + rest)


def raise_state(file: Path) -> None:
    """Arrow keeps the version as a string with its length. The log keeps the file's checksum."""
    old = file.read_bytes()
    at = old.rindex(b"\1\0\0\0001\0", 0, old.index(b"rillway.state.version")) + 4
    file.write_bytes(new := old[:at] + b"2" + old[at + 1 :])
    for entry in file.parents[2].glob("log/*.json"):
        reseal(entry, lambda body: body.replace(f":{zlib.crc32(old)},", f":{zlib.crc32(new)},"))


def raise_ranges(folder: Path) -> None:
    for entry in folder.iterdir():
        reseal(entry, lambda body: body.replace(ONE, TWO))


def everything(job: Job) -> dict[str, bytes]:
    return {name: data for name, data in contents(job.folder).items() if "/" in name}


def assert_refused(job: Job, case: Case, words: str = "version 2", may_log_its_start: bool = False) -> None:
    with fed(job, case, AFTER):
        before = everything(job)
        message, after = job.run_failing(), everything(job)
    assert words in message, message
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    if may_log_its_start:
        for name in changed - before.keys():
            assert "/log/" not in name or json.loads(after[name])["body"]["commit"] is None, f"{name} is a commit"
        # Beside the log, a run notes that it is the newest, and what its connectors are.
        marks = "/writers/", "/connectors.json", "/owner"
        changed = {name for name in changed if not any(mark in name for mark in marks)}
        changed -= {name for name in changed if "/log/" in name and name not in before}
    assert not changed, f"{changed} changed"


def refuses(name: str, pattern: str, edit: Callable[[Path], None], may_log_its_start: bool = False) -> Check:
    """Raises the version of the last file that matches `pattern`."""

    def check(binary: Path) -> None:
        with restored(binary, BY_NAME[name], SERVERS) as (job, _):
            edit(file := max(job.folder.glob(f"checkpoint/out/{pattern}")))
            raised = file.is_file() and file.read_bytes()
            assert_refused(job, BY_NAME[name], may_log_its_start=may_log_its_start)
            assert not raised or file.read_bytes() == raised

    check.__name__ = f"a later {pattern} of {name} is refused"
    return check


def a_later_row_in_postgres_is_refused(binary: Path) -> None:
    with restored(binary, BY_NAME["postgres"], SERVERS) as (job, sink):
        assert isinstance(sink, Postgres)
        sink.server.psql("UPDATE rillway_commits SET version = 2")
        before = sink.save()
        assert_refused(job, BY_NAME["postgres"], "another release", may_log_its_start=True)
        assert sink.save() == before


def a_later_note_in_kafka_is_refused(binary: Path) -> None:
    """The sink looks for its note when it first has rows to send, so they are committed, and wait in the checkpoint."""
    with restored(binary, BY_NAME["kafka"], SERVERS) as (job, sink):
        assert isinstance(sink, Kafka)
        key, note = list(sink.messages(sink.NOTES))[-1]
        sink.restore({"rows": [], "notes": [[key, note.replace(ONE, TWO)]]})
        before = sink.new_rows(), list(sink.messages(sink.NOTES))
        with fed(job, BY_NAME["kafka"], AFTER):
            assert "version 2" in job.run_failing()
        assert (sink.new_rows(), list(sink.messages(sink.NOTES))) == before


def each_fixture_has_its_check(_: Path) -> None:
    assert {file.name.removesuffix(".tar.gz") for file in FIXTURES.glob("*.tar.gz")} == {*BY_NAME, program.NAME}


CHECKS = [
    each_fixture_has_its_check,
    *map(resumes, CASES),
    program.a_python_function_resumes,
    refuses("dedup", "log/*.json", raise_json),
    refuses("dedup", "writers/*.json", raise_json),
    refuses("dedup", "connectors.json", raise_json),
    refuses("dedup", "state/*/*.arrow", raise_state),
    refuses("dedup", "log", raise_ranges),
    refuses("replay", "job.json", raise_json),
    refuses("console", "sinks/out/delivered*.json", raise_json, may_log_its_start=True),
    refuses("file-rolling", "sinks/out/*.json", raise_json, may_log_its_start=True),
    refuses("flight", "sinks/out/outbox/*.piece", raise_header, may_log_its_start=True),
    refuses("flight-acknowledged", "sinks/out/outbox/acknowledged-*", raise_header, may_log_its_start=True),
    refuses("spool", "sources/lines/*.spool", raise_header, may_log_its_start=True),
    refuses("spool", "sources/lines/owner", raise_header, may_log_its_start=True),
    refuses("kafka", "sinks/out/producer.json", raise_json, may_log_its_start=True),
    a_later_row_in_postgres_is_refused,
    a_later_note_in_kafka_is_refused,
]

if __name__ == "__main__":
    with SERVERS:
        main(None, CHECKS)
