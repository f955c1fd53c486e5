"""A `rillway serve` for checks and benchmarks, on free ports of loopback:

with Served(binary) as served:
    served.sql(JOB)
    served.wait_until(lambda: served.sql("SELECT * FROM totals"), "a row")
"""

import http.client
import json
import re
import signal
import ssl
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlsplit

sys.path.append(str(Path(__file__).resolve().parents[1] / "connectors"))

from harness import PATIENCE, wait_until
from services import clean_environment

Value = TypeVar("Value")
PORT_FLAGS = {"--listen": "http", "--flight": "flight", "--spark-connect": "spark-connect"}


def addresses_in(stderr: str) -> dict[str, str]:
    """The URL of each service that has said where it listens."""
    return dict(re.findall(r"^listening: (\S+) (\S+)\n", stderr, re.MULTILINE))


class Client:
    """Speaks to the HTTP port at `url`. With TLS it trusts `certificate`."""

    def __init__(self, url: str, token: str | None = None, certificate: Path | None = None) -> None:
        self.url, self.token, self.certificate = url, token, certificate

    def request(self, method: str, path: str, body: object = None) -> tuple[int, Any]:
        """The answer's status, and its JSON or text."""
        url = urlsplit(self.url)
        connection = http.client.HTTPConnection(url.netloc, timeout=PATIENCE)
        if url.scheme == "https":
            context = ssl.create_default_context(cafile=self.certificate)
            connection = http.client.HTTPSConnection(url.netloc, timeout=PATIENCE, context=context)
        headers = {"content-type": "application/json"} | (
            {"authorization": f"Bearer {self.token}"} if self.token else {}
        )
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            answer = connection.getresponse()
            text = answer.read().decode()
            return answer.status, json.loads(text) if "json" in answer.getheader("content-type", "") else text
        finally:
            connection.close()

    def get(self, path: str) -> Any:
        return self._granted("GET", path, None)

    def post(self, path: str, body: object = None) -> Any:
        return self._granted("POST", path, body)

    def sql(self, sql: str) -> list[list[Any]]:
        return list(self.post("/api/sql", {"sql": sql})["rows"])

    def query(self, name: str) -> dict[str, Any]:
        return dict(self.get(f"/api/queries/{quote(name, safe='')}"))

    def _granted(self, method: str, path: str, body: object) -> Any:
        status, answer = self.request(method, path, body)
        assert status == 200, f"{method} {path} gave {status}: {answer}"
        return answer


class Served(Client):
    """A server in a temporary folder, which is its working directory. A `with` block starts and kills it."""

    def __init__(self, binary: str | Path, flags: Sequence[str] = (), env: Mapping[str, str] | None = None) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="rillway-serve-", ignore_cleanup_errors=True)
        self.binary, self.folder, self.flags = Path(binary).resolve(), Path(self._temporary.name), list(flags)
        inherited = {name: value for name, value in clean_environment().items() if name != "RILLWAY_TOKEN"}
        self.env = {**inherited, **(env or {})}
        self.process: subprocess.Popen[bytes] | None = None
        self.addresses: dict[str, str] = {}
        super().__init__("", self.env.get("RILLWAY_TOKEN"))

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._temporary.cleanup()

    def command(self) -> list[str]:
        defaults = {"--listen": "127.0.0.1:0", "--flight": "127.0.0.1:0", "--dir": "data"}
        rest = [word for flag, value in defaults.items() if flag not in self.flags for word in (flag, value)]
        return [str(self.binary), "serve", *self.flags, *rest]

    def start(self) -> None:
        """Starts it on the same directory as before, and waits until all its ports are open. Nobody reads its stdout."""
        command = self.command()
        with (self.folder / "stderr").open("wb") as stderr:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr
            )
        services = {service for flag, service in PORT_FLAGS.items() if flag in command}
        self.wait_until(lambda: services <= addresses_in(self.stderr()).keys(), "its ports", every=0.005)
        self.addresses = addresses_in(self.stderr())
        self.url = self.addresses["http"]

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Sends a signal, and gives the exit status."""
        assert self.process, "the server was never started"
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def kill(self) -> None:
        if self.process:
            self.stop(signal.SIGKILL)

    def stderr(self) -> str:
        return (self.folder / "stderr").read_text(errors="replace")

    def wait_until(self, condition: Callable[[], Value | None], what: str, every: float = 0.05) -> Value:
        """Gives the first true value of `condition`. Fails at the deadline, or at once if the server ends."""

        def attempt() -> Value | None:
            assert self.process and self.process.poll() is None, f"the server ended before {what}"
            return condition()

        try:
            return wait_until(attempt, what, every=every)
        except AssertionError as problem:
            raise AssertionError(f"{problem}. It said:\n{self.stderr()[-3000:]}") from problem

    def put(self, name: str, rows: Sequence[Mapping[str, object]]) -> None:
        """Makes the file `name` appear whole, with a line of JSON for each row."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / "next").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (self.folder / "next").rename(self.folder / name)
