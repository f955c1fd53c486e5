"""One round of groups, and its way to the server's state tables."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import pyarrow as pa

from rillway_worker.calls import Definition
from rillway_worker.channel import Header, Reply, unnamed
from rillway_worker.frames import changes_with_nulls, to_series
from rillway_worker.values import Values

LATEST = 2**63 - 1


class Round:
    """Keys are known by their place in it. Writes are gathered, and go with the answer."""

    def __init__(self, definition: Definition, request: Header, batches: list[pa.RecordBatch]) -> None:
        keys, self.rows = batches
        self.definition = definition
        self.keys = keys.select(range(definition.options["keys"]))
        self.bounds: list[tuple[int, int]] = list(pairwise([0, *keys.columns[-1].to_pylist()]))
        self.phase: str = request["phase"]
        self.now_micros: int = request["now"]
        self.now_ms = self.now_micros // 1000
        self.watermark_ms: int = max(request["watermark"] // 1000, 0)
        self.epoch, self.arrival = request["arrival"]
        # The place of the key whose turn it is.
        self.place = 0
        self.writes: list[tuple[int, str, Sequence[int]]] = []
        self.written: list[pa.RecordBatch] = []

    def pandas_keys(self, as_numpy: bool = True) -> list[Values]:
        """Each key as it would be read from a frame of its own rows."""
        columns = []
        for column, series in zip(self.keys.columns, to_series(self.definition, self.keys), strict=True):
            values = list(series.array) if as_numpy else series.tolist()
            if column.null_count and changes_with_nulls(column.type):
                exact = column.type.to_pandas_dtype() if as_numpy else lambda value: value
                pairs = zip(values, column.to_pylist(), strict=True)
                values = [null if value is None else exact(value) for null, value in pairs]
            columns.append(values)
        return self.as_keys(columns)

    def as_keys(self, columns: Sequence[Sequence[Any]]) -> list[Values]:
        return list(zip(*columns, strict=True)) if columns else [()] * len(self.bounds)

    def read(self, table: int, ids: Sequence[pa.Array] = ()) -> tuple[list[int], pa.RecordBatch]:
        """The rows of all keys, or the present key's row with these ids: the place of each, and the rows."""
        keys = [self.place] if ids else list(range(len(self.bounds)))
        answer, rows = self.definition.channel.ask({"ask": "rows", "table": table, "keys": keys}, unnamed(ids))
        return answer["keys"], rows

    def write(self, table: int, action: str, places: Sequence[int], columns: Sequence[pa.Array] = ()) -> None:
        if places:
            self.writes.append((table, action, places))
            self.written.append(unnamed(columns))

    def write_timers(self, table: int, action: str, timers: Sequence[tuple[int, int]]) -> None:
        """Each timer is a place and a time in microseconds."""
        times = pa.array([max(-LATEST, min(time, LATEST)) for _, time in timers], pa.int64())
        self.write(table, action, [place for place, _ in timers], [times])

    def reply(self, output: pa.Table) -> Reply:
        return {"writes": self.writes}, [output, *self.written]
