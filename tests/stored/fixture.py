"""A fixture is an archive of a job's folder: its text, its input, its checkpoint and its output.

`far-side.json` in it has what the sink held elsewhere. An archive keeps no owner and no time.
"""

import gzip
import json
import re
import socket
import sys
import tarfile
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import sinks
from cases import AFTER, BEFORE, LINES, Case, Row
from harness import Job

sys.path.append(str(Path(__file__).resolve().parents[1] / "cluster"))

from local import Cluster

FIXTURES = Path(__file__).resolve().parent / "fixtures"


def archive(name: str) -> Path:
    return FIXTURES / f"{name}.tar.gz"


def contents(folder: Path) -> dict[str, bytes]:
    return {str(file.relative_to(folder)): file.read_bytes() for file in sorted(folder.rglob("*")) if file.is_file()}


def reseal(file: Path, edit: Callable[[str], str]) -> None:
    """Edits the body of a file of the log, and gives it the checksum that goes with that."""
    body = edit(file.read_text().partition('"body":')[2].removesuffix("}\n"))
    file.write_text(f'{{"version":1,"crc32":{zlib.crc32(body.encode())},"body":{body}}}\n')


def pack(folder: Path, name: str, members: list[str]) -> None:
    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    # The working directory is recorded, where it is known, only for the sake of a message.
    for file in folder.glob("checkpoint/*/connectors.json"):
        reseal(file, lambda body: re.sub('"directory":"[^"]*"', '"directory":null', body))
    for member in members:
        files = contents(folder / member) if (folder / member).is_dir() else {"": (folder / member).read_bytes()}
        for path, data in files.items():
            assert folder.name.encode() not in data, f"{member}/{path} holds a path of this machine"
    with gzip.GzipFile(archive(name), "wb", mtime=0) as packed, tarfile.open(fileobj=packed, mode="w") as tar:
        for member in members:
            tar.add(folder / member, member, filter=plain)


def unpack(name: str, folder: Path) -> None:
    """Each file is new, as in a fresh checkout."""
    with tarfile.open(archive(name)) as tar:
        for member in tar:
            (folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            if file := tar.extractfile(member):
                (folder / member.name).write_bytes(file.read())


def lines(rows: list[Row]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def add_file(folder: Path, name: str, rows: list[Row]) -> None:
    (folder / "in").mkdir(exist_ok=True)
    (folder / "in" / name).write_text(lines(rows))


@contextmanager
def fed(job: Job, case: Case, rows: list[Row]) -> Iterator[None]:
    """Gives `rows` to the next run. A socket's server hangs up after the last rows of all."""
    if case.sources != LINES:
        add_file(job.folder, f"{rows[0]['id']:02}.json", rows)
        yield
        return
    with socket.create_server(("127.0.0.1", 0)) as server:
        job.env["PORT"] = str(server.getsockname()[1])

        def send() -> None:
            with suppress(OSError), server.accept()[0] as client:
                client.sendall(lines(rows).encode())
                if rows != AFTER:
                    client.recv(1)

        threading.Thread(target=send, daemon=True).start()
        yield


def record(binary: Path, case: Case, servers: sinks.Servers) -> None:
    kind: type[sinks.Sink] = getattr(sinks, case.sink)
    declaration = f"CREATE SINK out WITH ({kind.options}, output_mode = '{case.mode}'{case.options});"
    with Job(binary, f"{case.sources}\n{declaration}\nINSERT INTO out {case.query};\n", case.flags) as job:
        sink, flags = kind(job, servers), ["--partitions", "2"]
        with fed(job, case, BEFORE), ExitStack() as stack:
            if case.is_on_cluster:
                flags += ["--cluster", stack.enter_context(Cluster(binary)).url]
            if case.is_killed:
                job.start(*flags)
                job.wait_until(lambda: has_taken_all(job, case), "all input")
                assert job.kill()
            else:
                job.run(*flags)
        (job.folder / "far-side.json").write_text(json.dumps(sink.save()))
        members = ["job.sql", "far-side.json", "checkpoint", "in", "out"]
        pack(job.folder, case.name, [member for member in members if (job.folder / member).exists()])


def has_taken_all(job: Job, case: Case) -> bool:
    if case.sources != LINES:
        return job.input_rows() == len(BEFORE)
    last = json.dumps(BEFORE[-1]).encode()
    return any(last in file.read_bytes() for file in job.folder.glob("checkpoint/out/sources/lines/*.spool"))


@contextmanager
def restored(binary: Path, case: Case, servers: sinks.Servers) -> Iterator[tuple[Job, sinks.Sink]]:
    """The job of a fixture in a new folder, with its sink as it was left."""
    with Job(binary, "", [] if case.sources == LINES else case.flags) as job:
        unpack(case.name, job.folder)
        sink: sinks.Sink = getattr(sinks, case.sink)(job, servers)
        sink.restore(json.loads((job.folder / "far-side.json").read_text()))
        yield job, sink
