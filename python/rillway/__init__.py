"""Starts a local rillway server, and gives a PySpark session on it."""

import atexit
import contextlib
import fcntl
import importlib.metadata
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO, cast
from urllib.parse import quote

from pyspark.sql import SparkSession

__all__ = ["binary", "start", "stop"]

_ANNOUNCEMENT = "listening: spark-connect "
# How many seconds running queries have to finish their epochs.
_STOP_TIMEOUT = 30

_lock = threading.Lock()
_server: "_Server | None" = None


def binary() -> Path:
    """The `rillway` program that was installed with this package, whether or not it is on PATH."""
    for file in importlib.metadata.files("rillway") or ():
        if file.name == "rillway":
            return Path(str(file.locate())).resolve()
    raise FileNotFoundError("the package rillway was installed without its program. Install it again")


def start(dir: str | os.PathLike[str] | None = None) -> SparkSession:
    """Gives a session on a server of this process's own, which it starts unless it is running.

    `dir` keeps the server's named tables. Without it they last until the server stops.
    """
    global _server
    folder = None if dir is None else Path(dir).resolve()
    with _lock:
        if _server is None or _server.process.poll() is not None:
            if _server:
                _server.stop()
            _server = _Server(folder)
        elif folder not in (None, _server.folder):
            raise ValueError(f"the server is running in {_server.folder}. Call rillway.stop() first")
        return _server.session()


@atexit.register
def stop() -> None:
    """Stops the server, once its queries have finished their epochs. This happens by itself at exit."""
    global _server
    with _lock:
        server, _server = _server, None
        if server and server.owner == os.getpid():
            server.stop()


class _Server:
    def __init__(self, folder: Path | None) -> None:
        self.owner = os.getpid()
        self.spark: Any = None
        with contextlib.ExitStack() as cleanup:
            self.folder = folder or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rillway-")))
            ports = [word for flag in ("--listen", "--flight", "--spark-connect") for word in (flag, "127.0.0.1:0")]
            watched, lifeline = os.pipe()
            cleanup.callback(os.close, lifeline)
            with open(watched, "rb"):
                self.process = subprocess.Popen(
                    [binary(), "serve", *ports, "--dir", self.folder, "--python", sys.executable],
                    # Workers import the same modules as the program.
                    env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                    stdin=watched,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    text=True,
                    errors="replace",
                    # Ctrl-C is for the program to handle.
                    start_new_session=True,
                )
                _end_when_closed(watched, self.process.pid)
            self.relays: list[threading.Thread] = []
            cleanup.callback(self._end)
            self.url = self._await_address()
            # It lets the program's own `SparkSession.builder.getOrCreate()` find the server.
            earlier = os.environ.get("SPARK_REMOTE")
            os.environ["SPARK_REMOTE"] = self.url
            cleanup.callback(_restore_remote, earlier)
            self.cleanup = cleanup.pop_all()

    def _await_address(self) -> str:
        assert self.process.stdout and self.process.stderr
        said = []
        for line in self.process.stderr:
            said.append(line)
            if line.startswith(_ANNOUNCEMENT):
                break
        else:
            raise RuntimeError(f"the rillway server did not start: {''.join(said).strip()}")
        _relay(said, "stderr")
        for lines, stream in ((self.process.stdout, "stdout"), (self.process.stderr, "stderr")):
            self.relays.append(threading.Thread(target=_relay, args=(lines, stream), daemon=True))
            self.relays[-1].start()
        token = quote(os.environ.get("RILLWAY_TOKEN", "").strip(), safe="")
        return f"sc://localhost:{said[-1].rpartition(':')[2].strip()}/" + (f";token={token}" if token else "")

    def session(self) -> SparkSession:
        if self.spark is None or self.spark.client.is_closed:
            _import_client()
            self.spark = SparkSession.builder.remote(self.url).create()
        return cast(SparkSession, self.spark)

    def stop(self) -> None:
        with self.cleanup:
            if self.spark and not self.spark.client.is_closed:
                # A dead server would be asked again for minutes.
                self.spark.release_session_on_close = self.process.poll() is None
                self.spark.stop()

    def _end(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(_STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        for relay in self.relays:
            relay.join(1)


def _import_client() -> None:
    """PySpark takes a program with no file and no prompt, as under `python -c`, for its own doctests, and fails."""
    with contextlib.ExitStack() as cleanup:
        if not hasattr(sys, "ps1"):
            sys.ps1 = ""
            cleanup.callback(delattr, sys, "ps1")
        importlib.import_module("pyspark.sql.connect")


def _restore_remote(url: str | None) -> None:
    os.environ.pop("SPARK_REMOTE", None)
    if url is not None:
        os.environ["SPARK_REMOTE"] = url


def _end_when_closed(pipe: int, pid: int) -> None:
    """Has the kernel stop the process when this one's end of the pipe closes, as it does after a kill -9 too."""
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, pid)
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGTERM)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def _relay(lines: Iterable[str], name: str) -> None:
    """Goes through `sys`, so that the console sink shows in a notebook too."""
    for line in lines:
        stream: TextIO = getattr(sys, name)
        # The pipe must be emptied even if nobody is listening.
        with contextlib.suppress(OSError, ValueError):
            print(line, end="", file=stream, flush=True)
