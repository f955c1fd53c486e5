#!/usr/bin/env python3
"""Replays the conformance cases through `spark.sql` and `writeStream`, restarting at every step.

    check_conformance.py BINARY [CASE_OR_FOLDER...]

../conformance/run.py says what a case holds. The few whose SQL is rillway's own, for de-duplication, run too.
"""

import base64
import json
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

from connected import serving, session
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession
from pyspark.sql.streaming.query import StreamingQuery

CASES = Path(__file__).resolve().parents[1] / "conformance"
sys.path.append(str(CASES))

from run import Json, Mismatch, compare, write_rows


def spelled(value: object) -> str:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.isoformat() if isinstance(value, date) else str(value)


def replay(spark: SparkSession, case: Json, work: Path) -> None:
    def start() -> StreamingQuery:
        writer = spark.sql(case["query"]).writeStream.format("memory").queryName("result")
        return writer.trigger(availableNow=True).start(
            outputMode=case["output_mode"], checkpointLocation=str(work / "ck")
        )

    for name, spec in case["sources"].items():
        (work / name).mkdir()
        frame = spark.readStream.schema(spec["columns"]).json(str(work / name))
        if mark := spec.get("watermark"):
            frame = frame.withWatermark(mark["column"], mark["delay"])
        frame.createOrReplaceTempView(name)
    for name, spec in case.get("tables", {}).items():
        (work / name).mkdir()
        write_rows(work / name / "table.json", spec["rows"])
        spark.read.schema(spec["columns"]).json(str(work / name)).createOrReplaceTempView(name)
    if "rejected" in case:
        try:
            start()
        except AnalysisException as error:
            if re.search(case["mentions"], str(error), re.IGNORECASE):
                return
            raise
        raise Mismatch(f"refuse it: {case['rejected']}")
    for number, step in enumerate(case["steps"]):
        for name, rows in step["add"].items():
            write_rows(work / name / f"{number}.json", rows)
        query = start()
        query.awaitTermination()
        rows, last = spark.table("result").toArrow().to_pylist(maps_as_pydicts="strict"), query.lastProgress
        try:
            compare(json.loads(json.dumps(rows, default=spelled)), step["expect"], case["ordered"])
            if not last or (not step["state_rows"] and any(operator.numRowsTotal for operator in last.stateOperators)):
                raise Mismatch("rows are still in state")
        except Mismatch as problem:
            raise Mismatch(f"step {number}: {problem}") from None


def main(binary: str, *names: str) -> int:
    places = [Path(name) for name in names] or [CASES]
    files = [file for place in places for file in ([place] if place.is_file() else sorted(place.rglob("*.json")))]

    def passes(file: Path) -> bool:
        try:
            with tempfile.TemporaryDirectory() as work, session(served) as spark:
                replay(spark, json.loads(file.read_text()), Path(work))
        except (Mismatch, PySparkException) as problem:
            print(f"{file.parent.name}/{file.stem}: {type(problem).__name__}: {problem}", flush=True)
            return False
        return True

    with serving(binary) as served, ThreadPoolExecutor(3) as pool:
        passed = sum(pool.map(passes, files))
    print(f"{passed} passed, {len(files) - passed} failed")
    return 0 if files and passed == len(files) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
