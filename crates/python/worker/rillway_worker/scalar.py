"""Functions in expressions: `udf`, `pandas_udf` and `arrow_udf`."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import types

from rillway_worker.calls import Definition, wrong_type
from rillway_worker.channel import Reply, unnamed
from rillway_worker.frames import from_pandas, to_series
from rillway_worker.values import arrow_type, from_python, leniently, to_python


def with_keywords(function: Callable[..., Any], keywords: Sequence[str | None]) -> Callable[..., Any]:
    """`function`, taking by position the arguments that the query passes by name."""

    def call(*values: Any) -> Any:
        pairs = list(zip(keywords, values, strict=True))
        return function(*(value for name, value in pairs if not name), **{name: value for name, value in pairs if name})

    return call if any(keywords) else function


def miscounted(given: int, taken: int) -> Exception:
    parameters = {"output_length": str(given), "input_length": str(taken)}
    return PySparkRuntimeError(errorClass="RESULT_ROWS_MISMATCH", messageParameters=parameters)


class Udf:
    def __init__(self, definition: Definition) -> None:
        function, self.returns = definition.load()
        self.definition = definition
        self.function = with_keywords(function, definition.options["keywords"])
        self.takes_arrow = definition.eval_type >= 250

    def arguments(self, batch: pa.RecordBatch, structs_as_frames: bool = True) -> list[Any]:
        return list(batch.columns) if self.takes_arrow else to_series(self.definition, batch, structs_as_frames)

    def item(self, batch: pa.RecordBatch, structs_as_frames: bool = True) -> Any:
        """What a function of an iterator gets for `batch`."""
        arguments = self.arguments(batch, structs_as_frames)
        return arguments[0] if len(arguments) == 1 else tuple(arguments)

    def column(self, result: Any) -> pa.Array:
        if self.takes_arrow:
            if not isinstance(result, pa.Array | pa.ChunkedArray):
                raise wrong_type("pyarrow.Array", result)
            result = result.cast(arrow_type(self.returns), safe=self.definition.is_safe)
            return result.combine_chunks() if isinstance(result, pa.ChunkedArray) else result
        expected = pd.DataFrame if isinstance(self.returns, types.StructType) else pd.Series
        if not isinstance(result, expected):
            raise wrong_type(f"pandas.{expected.__name__}", result)
        return self.converted(result)

    def converted(self, result: Any) -> pa.Array:
        return from_pandas(self.definition, [result], types.StructType().add("_0", self.returns)).column(0)


def reply(columns: Sequence[pa.Array]) -> Reply:
    return {}, [pa.Table.from_batches([unnamed([column]) for column in columns])]


class PerRow(Udf):
    def __call__(self, _: None, batches: list[pa.RecordBatch]) -> Reply:
        (batch,), definition, function = batches, self.definition, self.function
        columns = [to_python(column, definition.binary_as_bytes) for column in batch.columns]
        rows = zip(*columns, strict=True) if columns else [()] * batch.num_rows
        results = [function(*row) for row in rows]
        if definition.eval_type == 100:
            return reply([leniently(results, self.returns)])
        return reply([from_python(results, self.returns, definition.is_safe, definition.int_to_decimal)])


class PerBatch(Udf):
    def __call__(self, _: None, batches: list[pa.RecordBatch]) -> Reply:
        columns = []
        for batch in self.definition.pieces(batches[0]):
            columns.append(self.column(self.function(*self.arguments(batch))))
            if len(columns[-1]) != batch.num_rows:
                raise miscounted(len(columns[-1]), batch.num_rows)
        return reply(columns)


class Iterated(Udf):
    """The function is left suspended between calls, so that what it sets up, such as a model, lasts.

    If it reads ahead, its input ends instead, and the next call starts it anew.
    """

    def __init__(self, definition: Definition) -> None:
        super().__init__(definition)
        self.waiting: deque[pa.RecordBatch] = deque()
        self.results: Iterator[Any] | None = None
        self.has_input_ended = False

    def items(self) -> Iterator[Any]:
        while self.waiting:
            yield self.item(self.waiting.popleft())
        self.has_input_ended = True

    def __call__(self, _: None, batches: list[pa.RecordBatch]) -> Reply:
        self.waiting.extend(self.definition.pieces(batches[0]))
        if self.results is None or self.has_input_ended:
            self.has_input_ended = False
            self.results = iter(self.function(self.items()))
        columns, given, wanted = [], 0, batches[0].num_rows
        for result in self.results:
            columns.append(self.column(result))
            given += len(columns[-1])
            if given > (taken := wanted - sum(batch.num_rows for batch in self.waiting)):
                raise miscounted(given, taken)
            if given == wanted and not self.has_input_ended:
                break
        if given != wanted:
            raise miscounted(given, wanted)
        return reply(columns)


class Reducing(Udf):
    def __call__(self, _: None, batches: list[pa.RecordBatch]) -> Reply:
        if self.definition.eval_type in (217, 254):
            result = self.function(self.item(batch, False) for batch in self.definition.pieces(batches[0]))
        else:
            result = self.function(*self.arguments(batches[0], False))
        return reply([self.column(pa.array([result])) if self.takes_arrow else self.converted(pd.Series([result]))])
