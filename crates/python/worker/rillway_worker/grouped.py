"""Functions of whole frames, without state: `mapInPandas`, `applyInPandas`, `cogroup` and their Arrow twins."""

import inspect
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import types
from pyspark.sql.conversion import ArrowBatchTransformer

from rillway_worker.calls import Definition, wrong_type
from rillway_worker.channel import Header, Reply
from rillway_worker.frames import Frames, Results, to_frame
from rillway_worker.store import Round
from rillway_worker.values import Values, arrow_type


class Tables:
    """Cuts the rows of a round into tables."""

    def __init__(self, definition: Definition, rows: pa.RecordBatch) -> None:
        self.definition, self.rows = definition, rows

    def cut(self, start: int, end: int) -> pa.Table:
        return pa.Table.from_batches([self.rows.slice(start, end - start)])

    def pieces(self, start: int, end: int) -> Any:
        return iter(self.definition.pieces(self.rows.slice(start, end - start)))


class ArrowResults:
    """Gathers the tables or batches that a function gives."""

    def __init__(self, schema: types.StructType, by_name: bool) -> None:
        self.target, self.by_name = pa.schema(arrow_type(schema)), by_name
        self.done: list[pa.RecordBatch] = []

    def add_all(self, batches: Any) -> None:
        for batch in batches:
            self.add(batch)

    def add(self, rows: Any) -> None:
        if not isinstance(rows, pa.Table | pa.RecordBatch):
            raise wrong_type("pyarrow.Table or pyarrow.RecordBatch", rows)
        if rows.num_rows:
            rows = ArrowBatchTransformer.enforce_schema(rows, self.target, reorder_by_name=self.by_name)
            self.done += pa.Table.from_arrays(rows.columns, schema=self.target).to_batches()

    def finish(self) -> pa.Table:
        return pa.Table.from_batches(self.done, self.target)


class Mapping:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.function, self.returns = definition.load()

    def __call__(self, _: Header | None, batches: list[pa.RecordBatch]) -> Reply:
        definition = self.definition
        pieces = definition.pieces(batches[-1])
        results: Results | ArrowResults
        if definition.eval_type == 207:
            results = ArrowResults(self.returns, by_name=False)
            results.add_all(self.function(iter(pieces)))
        else:
            results = Results(definition, self.returns, is_strict=False)
            results.add_all(self.function(to_frame(definition, piece) for piece in pieces))
        return {"writes": []}, [results.finish()]


class Grouping:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.function, self.returns = definition.load()
        self.arity = len(inspect.getfullargspec(self.function).args) - inspect.ismethod(self.function)
        self.takes_arrow = definition.eval_type in (209, 210, 215)

    def cutter(self, rows: pa.RecordBatch) -> Frames | Tables:
        return (Tables if self.takes_arrow else Frames)(self.definition, rows)

    def start(self, round: Round) -> tuple[list[Values], Results | ArrowResults]:
        """The keys, and the place for the results."""
        if self.takes_arrow:
            keys = round.as_keys([list(column) for column in round.keys.columns])
            return keys, ArrowResults(self.returns, self.definition.by_name)
        return round.pandas_keys(), Results(self.definition, self.returns, is_strict=True)


class PerGroup(Grouping):
    def __call__(self, request: Header, batches: list[pa.RecordBatch]) -> Reply:
        round = Round(self.definition, request, batches)
        (keys, results), rows = self.start(round), self.cutter(round.rows)
        is_iterated = self.definition.eval_type in (215, 216)
        take, give = (rows.pieces, results.add_all) if is_iterated else (rows.cut, results.add)
        for key, bounds in zip(keys, round.bounds, strict=True):
            give(self.function(key, take(*bounds)) if self.arity == 2 else self.function(take(*bounds)))
        return round.reply(results.finish())


class PerPair(Grouping):
    """A row ends in whether it is from the right side, the left side's columns, and the right side's."""

    def __call__(self, request: Header, batches: list[pa.RecordBatch]) -> Reply:
        round, options = Round(self.definition, request, batches), self.definition.options
        left, right = options["columns"], options["other_columns"]
        is_right, *columns = round.rows.columns[-1 - len(left) - len(right) :]
        is_right = is_right.to_numpy(zero_copy_only=False)
        sides = []
        for names, own, is_own in ((left, columns[: len(left)], ~is_right), (right, columns[len(left) :], is_right)):
            rows = self.cutter(pa.RecordBatch.from_arrays(own, names).filter(is_own))
            sides.append((rows, [0, *np.cumsum(is_own).tolist()]))
        keys, results = self.start(round)
        for key, (start, end) in zip(keys, round.bounds, strict=True):
            pair = [rows.cut(before[start], before[end]) for rows, before in sides]
            results.add(self.function(key, *pair) if self.arity == 3 else self.function(*pair))
        return round.reply(results.finish())
