#!/usr/bin/env python3
"""Streams every Nexmark query over a little data, in four epochs, and compares its net rows with DuckDB's answer.

Also checks the benchmark's own judges: that a wrong answer is noticed, and that a missed goal is called missed.

    check_nexmark.py BINARY [QUERY...]
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from suite import files, nexmark, on_duckdb, on_rillway
from suite.answers import Answer
from suite.case import Case
from suite.goals import Bound, judge
from suite.results import Failed

# Three windows of ten seconds.
EVENTS = 25_000


def wrong_answers_are_noticed(case: Case, data: Path, right: Answer, scratch: Path) -> None:
    first, *rest = right.files[0].read_text().splitlines()
    row = json.loads(first)
    changed = json.dumps(row | {"price": row["price"] + 1})
    for fault, lines in {"lost": rest, "repeated": [first, first, *rest], "changed": [changed, *rest]}.items():
        (scratch / fault).write_text("\n".join(lines))
        verdict = on_duckdb.compare(case, data, replace(right, files=[scratch / fault]))
        assert not verdict.agrees, f"a {fault} row was not noticed"


def goals_are_met_only_by_every_value() -> None:
    bound = Bound("at least", 4)
    assert judge("", bound, {"a": 4, "b": 9}).is_met
    assert judge("", bound, {"a": 2, "b": 9}, mean=True).is_met
    assert judge("", bound, {"a": 4, "b": None}).is_met is None
    missed = judge("", bound, {"a": 3.999, "b": 9})
    assert (missed.is_met, missed.measured) == (False, "3.999x to 9.00x; missed by `a`"), missed


def main(binary: str, *names: str) -> None:
    goals_are_met_only_by_every_value()
    cases, wrong = nexmark.cases(EVENTS), []
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder)
        for name in names or cases:
            case, scratch = cases[name], data / name
            files.write([case], data)
            scratch.mkdir()
            try:
                answer = on_rillway.answer([str(Path(binary).resolve())], case, data, scratch)
            except Failed as error:
                print(f"FAIL {name}: {error}")
                wrong.append(name)
                continue
            verdict = on_duckdb.compare(case, data, answer)
            print(f"ok   {name}: {verdict.got}" if verdict.agrees else f"FAIL {name}: {verdict}")
            if not verdict.agrees:
                wrong.append(name)
            elif name == "q2":
                wrong_answers_are_noticed(case, data, answer, scratch)
    if wrong:
        sys.exit(f"These failed: {', '.join(wrong)}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
