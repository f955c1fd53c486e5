"""A server with a PySpark session on it, and the running of programs in it:

with connected(binary) as (spark, served):
    spark.range(3).show()
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

from pyspark.sql import SparkSession

sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("server", "connectors")]

from harness import run_checks
from served import Served

Program = Callable[[SparkSession, Path], None]


def serving(binary: str | Path, flags: Sequence[str] = (), env: Mapping[str, str] | None = None) -> Served:
    return Served(binary, ["--spark-connect", "127.0.0.1:0", "--python", sys.executable, *flags], env)


@contextmanager
def session(served: Served, parameters: str = "") -> Iterator[SparkSession]:
    """A new session, in which times are in UTC on both sides."""
    os.environ["TZ"] = "UTC"
    time.tzset()
    spark = SparkSession.builder.remote(served.addresses["spark-connect"] + parameters).create()
    try:
        yield spark
    finally:
        # The client would wait ten minutes for a server that has ended.
        ended: Any = spark
        ended.release_session_on_close = bool(served.process and served.process.poll() is None)
        spark.stop()


@contextmanager
def connected(
    binary: str | Path, flags: Sequence[str] = (), env: Mapping[str, str] | None = None
) -> Iterator[tuple[SparkSession, Served]]:
    with serving(binary, flags, env) as served, session(served) as spark:
        yield spark, served


def refusal(kind: type[Exception], action: Callable[[], object]) -> str:
    """The message of the error that `action` must raise."""
    try:
        action()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")


def run_programs(programs: Sequence[Program]) -> NoReturn:
    """Is a script's main function. Each program gets a session and a folder of its own, on one server."""
    if len(sys.argv) < 2:
        sys.exit(f"usage: {sys.argv[0]} BINARY [FILTER...]")

    def check(program: Program) -> Callable[[Served], None]:
        @wraps(program)
        def run(served: Served) -> None:
            with tempfile.TemporaryDirectory() as work, session(served) as spark:
                program(spark, Path(work))

        return run

    with serving(sys.argv[1]) as served:
        sys.exit(run_checks([check(program) for program in programs], sys.argv[2:], served))
