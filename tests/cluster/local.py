#!/usr/bin/env python3
"""Runs a scheduler and some workers on loopback.

local.py BINARY [--workers N] [--cores N] [--port PORT]            until it is interrupted
local.py BINARY [--workers N] --check SCRIPT                       runs `SCRIPT BINARY -- --cluster URL` on it
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

sys.path.append(str(Path(__file__).resolve().parents[1] / "connectors"))

from harness import wait_until
from services import clean_environment, free_port, is_listening


class Cluster:
    """Use it in a `with` block. Its processes have a working directory of their own, and workers are named w0, w1…

    A gentle one lets its workers end by themselves, so they can keep shuffled rows where they do by default.
    """

    def __init__(
        self,
        binary: Path,
        workers: int = 2,
        cores: int = 1,
        env: Mapping[str, str] | None = None,
        port: int = 0,
        timeout: int = 10,
        log_level: str = "info",
        is_gentle: bool = False,
    ) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="rillway-cluster-", ignore_cleanup_errors=True)
        self.binary, self.folder, self.port = binary.resolve(), Path(self._temporary.name), port or free_port()
        self.env = clean_environment(env) if env is not None else dict(os.environ)
        self.url, self.cores, self.timeout, self.size = f"http://127.0.0.1:{self.port}", cores, timeout, workers
        self.log_level, self.is_gentle = log_level, is_gentle
        self.processes: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        try:
            self.start_scheduler()
            for number in range(self.size):
                self.start_worker(f"w{number}")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_gentle:
            workers = [process for name, process in self.processes.items() if name != "scheduler"]
            for worker in workers:
                worker.terminate()
            for worker in workers:
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(5)
        for name in list(self.processes):
            self.kill(name)
        self._temporary.cleanup()

    def start_scheduler(self) -> None:
        self._start("scheduler", ["scheduler", f"--listen=127.0.0.1:{self.port}", f"--worker-timeout={self.timeout}"])
        wait_until(lambda: self._lives("scheduler") and is_listening(self.port), "the scheduler", every=0.02)

    def start_worker(self, name: str, *more: str) -> None:
        """Returns once the worker has joined."""
        joined = self.log(name).count("has joined")
        flags = [f"--scheduler={self.url}", f"--name={name}", f"--cores={self.cores}", *more]
        flags += [] if self.is_gentle else [f"--dir={self.folder}"]
        self._start(name, ["worker", *flags, f"--log-level={self.log_level}"])
        wait_until(lambda: self._lives(name) and self.log(name).count("has joined") > joined, name, every=0.02)

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def signal(self, name: str, number: int) -> None:
        self.processes[name].send_signal(number)

    @contextmanager
    def slowed(self, name: str, times: int = 10) -> Iterator[None]:
        """Lets a process run for only one part in `times` of each moment."""
        has_ended = threading.Event()

        def throttle() -> None:
            while not has_ended.is_set():
                self.signal(name, signal.SIGSTOP)
                time.sleep(0.005 * (times - 1))
                self.signal(name, signal.SIGCONT)
                time.sleep(0.005)

        thread = threading.Thread(target=throttle)
        thread.start()
        try:
            yield
        finally:
            has_ended.set()
            thread.join()

    def log(self, name: str) -> str:
        file = self.folder / f"{name}.log"
        return file.read_text(errors="replace") if file.exists() else ""

    def _lives(self, name: str) -> bool:
        assert self.processes[name].poll() is None, f"{name} has ended:\n{self.log(name)[-2000:]}"
        return True

    def _start(self, name: str, arguments: Sequence[str]) -> None:
        with (self.folder / f"{name}.log").open("ab") as log:
            command = [str(self.binary), *arguments]
            self.processes[name] = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=log, stderr=log)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path, help="rillway, built with the feature cluster")
    parser.add_argument("--workers", type=int, default=2, help="how many workers (%(default)s)")
    parser.add_argument("--cores", type=int, default=1, help="how many cores each has (%(default)s)")
    parser.add_argument("--port", type=int, help="the scheduler's (50050, or any for a check)")
    parser.add_argument("--check", type=Path, metavar="SCRIPT")
    parser.add_argument("--partitions", help="for the jobs of a check. It spreads even a light operator")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    port = options.port or (0 if options.check else 50050)
    if port and is_listening(port):
        parser.error(f"port {port} is in use. Choose another with --port")
    with Cluster(options.binary, options.workers, options.cores, port=port, is_gentle=True) as cluster:
        if options.check:
            flags = ["--cluster", cluster.url, *(["--partitions", options.partitions] if options.partitions else [])]
            return subprocess.call([sys.executable, options.check, cluster.binary, "--", *flags])
        print(f"The logs are in {cluster.folder}. Press Ctrl-C to stop. To run a job:\n")
        print(f"    {cluster.binary} run job.sql --checkpoint checkpoint --cluster {cluster.url}", flush=True)
        try:
            signal.pause()
        except KeyboardInterrupt:
            print()
    return 0


if __name__ == "__main__":
    sys.exit(main())
