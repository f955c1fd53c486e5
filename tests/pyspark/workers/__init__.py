"""Programs with Python functions in them. Unless one says otherwise, Spark 4.3 passes them too."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

Program = Callable[[SparkSession, Path], None]
# PySpark's own annotations lack these two.
pandas_udf: Callable[..., Callable[..., Any]] = vars(F)["pandas_udf"]
arrow_udf: Callable[..., Callable[..., Any]] = vars(F)["arrow_udf"]
# The instant from which the events' seconds count, in milliseconds.
MIDNIGHT = 1_704_067_200_000


def arrive(work: Path, *rows: tuple[str | None, int | None, int]) -> None:
    """Adds one file of (user, amount, seconds past midnight) to the source."""
    (work / "in").mkdir(exist_ok=True)
    stamps = (f"2024-01-01T00:{at // 60:02}:{at % 60:02}Z" for *_, at in rows)
    lines = (json.dumps({"user": row[0], "amount": row[1], "ts": ts}) for row, ts in zip(rows, stamps, strict=True))
    (work / "in/.new").write_text("\n".join(lines) + "\n")
    (work / "in/.new").rename(work / f"in/{time.time_ns()}.json")


def events(spark: SparkSession, work: Path) -> DataFrame:
    (work / "in").mkdir(exist_ok=True)
    return spark.readStream.schema("user STRING, amount INT, ts TIMESTAMP").json(str(work / "in"))


def to_files(frame: DataFrame, work: Path) -> Any:
    """A writer to work/out, which resumes from work/ck."""
    return frame.writeStream.format("parquet").options(path=str(work / "out"), checkpointLocation=str(work / "ck"))


def catch_up(frame: DataFrame, work: Path) -> None:
    to_files(frame, work).trigger(availableNow=True).start().awaitTermination()


def written(spark: SparkSession, work: Path) -> DataFrame:
    return spark.read.parquet(str(work / "out"))


def expect(frame: DataFrame, *rows: tuple[Any, ...]) -> None:
    """Compares by repr, so that NaN equals NaN and 1 differs from 1.0."""
    got = sorted(repr(tuple(row)) for row in frame.collect())
    assert got == sorted(map(repr, rows)), got


def failure(action: Callable[[], object], kind: type[Exception] = Exception) -> str:
    try:
        action()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__} was raised")
