"""The fixture of a stateful function in Python, which has a value, a list and a map for each user."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from cases import AFTER, BEFORE, COLUMNS
from fixture import add_file, pack, unpack
from pyspark.sql.streaming.stateful_processor import StatefulProcessor
from sinks import parsed

sys.path.append(str(Path(__file__).resolve().parents[1] / "pyspark"))

from connected import connected

NAME = "python-function"


def summaries(events: Any) -> Any:
    # A class of a module would be sent to the workers by its name alone.
    class Summary(StatefulProcessor):  # type: ignore[misc, unused-ignore]
        def init(self, handle: Any) -> None:
            self.total = handle.getValueState("total", "total LONG")
            self.ids = handle.getListState("ids", "id LONG")
            self.amounts = handle.getMapState("amounts", "amount LONG", "last LONG")

        def handleInputRows(self, key: Any, rows: Iterator[Any], timerValues: Any) -> Iterator[Any]:
            for row in pd.concat(rows).sort_values("id").itertuples():
                self.total.update(((self.total.get() or (0,))[0] + int(row.amount),))
                self.ids.appendValue((int(row.id),))
                self.amounts.updateValue((int(row.amount),), (int(row.id),))
            amounts = sorted((amount[0], last[0]) for amount, last in self.amounts.iterator())
            state = f"{self.total.get()[0]} {sorted(item[0] for item in self.ids.get())} {amounts}"
            yield pd.DataFrame({"user": [key[0]], "state": [state]})

    return events.groupBy("user").transformWithStateInPandas(Summary(), "user STRING, state STRING", "append", "none")


def catch_up(spark: Any) -> None:
    writer = summaries(spark.readStream.schema(COLUMNS).json("in")).writeStream.format("json")
    writer.option("checkpointLocation", "checkpoint").trigger(availableNow=True).start("out").awaitTermination()


def record(binary: Path) -> None:
    with connected(binary) as (spark, served):
        add_file(served.folder, "00.json", BEFORE)
        catch_up(spark)
        pack(served.folder, NAME, ["checkpoint", "in", "out"])


def a_python_function_resumes(binary: Path) -> None:
    with connected(binary) as (spark, served):
        unpack(NAME, served.folder)
        add_file(served.folder, "16.json", AFTER)
        catch_up(spark)
        rows = [row for file in sorted(served.folder.glob("out/*.json")) for row in parsed(file.read_text())]
        expected = dict(summaries(spark.read.schema(COLUMNS).json("in")).collect())
        assert len(rows) == 2 * len(expected) and {row["user"]: row["state"] for row in rows} == expected, rows
