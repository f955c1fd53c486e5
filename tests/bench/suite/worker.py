"""Keeps a peer in a process of its own, with its own Python, so that its crash or hang costs only one result."""

import contextlib
import importlib
import os
import re
import signal
import socket
import subprocess
import sys
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from suite.case import Settings
from suite.results import Failed, TooSlow

STARTING_SECONDS = 300
IDLE_TICKS = 1


class Worker:
    """Starts when it is first called, and again after it has been closed or has died."""

    def __init__(self, engine: str, python: str, settings: Settings, scratch: Path, log: Path) -> None:
        self.engine, self.python, self.settings, self.scratch, self.log = engine, python, settings, scratch, log
        self.process: subprocess.Popen[bytes] | None = None
        # The process that does the work, which for Spark and Flink is the JVM.
        self.pid = 0
        self.version = ""
        # What this process has run, and so has compiled.
        self.warm: set[tuple[str, str]] = set()

    def start(self) -> None:
        if self.process:
            return
        ours, theirs = socket.socketpair()
        env = {name: value for name, value in os.environ.items() if name != "SPARK_HOME"}
        env |= {"PYTHONPATH": str(Path(__file__).resolve().parent.parent), "FLINK_LOG_DIR": str(self.scratch)}
        with theirs, self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [self.python, "-m", "suite.worker", self.engine, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.scratch,
                env=env,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self.connection = Connection(ours.detach())
        self.connection.send(self.settings)
        self.pid, self.version, self.settings = self.call("describe", patience=STARTING_SECONDS)

    def call(self, method: str, *arguments: object, patience: float | None = None) -> Any:
        """Calls a method of the module's `Engine`."""
        self.start()
        try:
            self.connection.send((method, arguments))
            if not self.connection.poll(patience):
                raise TimeoutError
            reply = self.connection.recv()
        except (EOFError, OSError) as error:
            self.close()
            what = "hung" if isinstance(error, TimeoutError) else "ended"
            print(f"{self.engine} {what}; its output is in {self.log}", file=sys.stderr)
            raise Failed(f"its process {what}") from error
        if isinstance(reply, Failed | TooSlow):
            # A JVM that has run out of memory, for one, is not fit for the next query.
            if isinstance(reply, Failed) and re.search("OutOfMemory|Py4JNetwork|ConnectionRefused", str(reply)):
                self.close()
            raise reply
        return reply

    def reset_peak(self) -> None:
        with contextlib.suppress(OSError):
            Path(f"/proc/{self.pid}/clear_refs").write_text("5")

    def peak_mb(self) -> int:
        return int(Path(f"/proc/{self.pid}/status").read_text().split("VmHWM:")[1].split()[0]) // 1024

    def settle(self) -> None:
        """Waits a little for compiling and clearing up to end, which would take a core from the next measurement."""

        def ticks() -> int:
            return sum(map(int, Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]))

        with contextlib.suppress(OSError):
            for _ in range(30):
                before = ticks()
                time.sleep(0.1)
                if ticks() - before <= IDLE_TICKS:
                    return

    def close(self) -> None:
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.connection.close()
        self.process, self.pid = None, 0
        self.warm.clear()


def reason(error: Exception) -> str:
    """One line of an error, which for Java's is its deepest cause."""
    text = str(error).strip() or type(error).__name__
    causes = re.findall(r"(?:^Caused by|^): ([\w.$]+(?:Exception|Error)\b.*)", text, re.MULTILINE)
    line = causes[-1] if causes else text.splitlines()[0]
    return f"{type(error).__name__}: {line}"[:300] if not causes and not isinstance(error, Failed) else line[:300]


def serve(name: str, connection: Connection) -> None:
    engine = importlib.import_module(f"suite.on_{name}").Engine(connection.recv())
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send(getattr(engine, method)(*arguments))
        except TooSlow as error:
            connection.send(error)
        except Exception as error:  # noqa: BLE001
            traceback.print_exc()
            connection.send(Failed(reason(error)))


if __name__ == "__main__":
    serve(sys.argv[1], Connection(int(sys.argv[2])))
