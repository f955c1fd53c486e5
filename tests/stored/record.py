"""Writes the fixtures anew: `record.py BINARY [NAME...]`, or `cargo xtask fixtures`.

A release's fixtures are what later releases must read. Write one anew only if its format has never been released.
"""

import os
import sys
from pathlib import Path

import fixture
import program
from cases import CASES
from services import clean_environment
from sinks import Servers


def main(binary: Path, names: list[str]) -> None:
    isolated = clean_environment()
    os.environ.clear()
    os.environ.update(isolated)
    with Servers() as servers:
        for case in CASES:
            if not names or any(name in case.name for name in names):
                fixture.record(binary, case, servers)
                print(case.name, flush=True)
    if not names or any(name in program.NAME for name in names):
        program.record(binary)
        print(program.NAME)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
