#!/usr/bin/env python3
"""Python functions in PySpark programs: their answers, their state, and the processes that run them."""

import sys
import tempfile
from collections.abc import Callable
from functools import wraps
from pathlib import Path

from connected import serving, session
from harness import main
from served import Served
from workers import Program, functions, lives, state


def on(served: Served, program: Program) -> Callable[[Path], None]:
    """The programs share a server, and so its workers."""

    @wraps(program)
    def check(_: Path) -> None:
        with tempfile.TemporaryDirectory() as work, session(served) as spark:
            program(spark, Path(work))

    return check


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(f"usage: {sys.argv[0]} BINARY [FILTER...]")
    with serving(sys.argv[1], env={"TZ": "UTC"}) as shared:
        programs = functions.PROGRAMS + state.PROGRAMS + lives.PROGRAMS
        main(None, [*(on(shared, program) for program in programs), *lives.CHECKS])
