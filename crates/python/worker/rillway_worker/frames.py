"""Arrow data to and from pandas.

With a small frame for each key, making and reading frames would cost more than most functions do. So all rows of a
round are converted at once and each key gets a view, and results are taken apart into arrays and converted at once.
Both reach under DataFrame's public methods, which spend most of their time on checks.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import types
from pyspark.sql.conversion import ArrowBatchTransformer, PandasToArrowConversion

from rillway_worker.calls import Definition, wrong_type
from rillway_worker.values import arrow_type, spark_schema

# How many results are held before they are converted.
HELD_FRAMES = 4096


def to_series(definition: Definition, batch: pa.RecordBatch, structs_as_frames: bool = False) -> list[Any]:
    if not batch.num_columns:
        return []
    return ArrowBatchTransformer.to_pandas(
        batch,
        definition.zone,
        spark_schema(batch.schema),
        prefer_int_ext_dtype=definition.int_extensions,
        df_for_struct=structs_as_frames,
    )


def to_frame(definition: Definition, batch: pa.RecordBatch) -> pd.DataFrame:
    """A frame that owns its values, so that they can be changed."""
    columns = dict(enumerate(to_series(definition, batch)))
    return pd.DataFrame(columns, index=range(batch.num_rows), copy=True).set_axis(batch.schema.names, axis=1)


def from_pandas(definition: Definition, columns: Sequence[Any], schema: types.StructType) -> pa.RecordBatch:
    """Each of `columns` is a series, or a frame for a struct."""
    return PandasToArrowConversion.convert(
        columns,
        schema,
        timezone=definition.zone,
        safecheck=definition.is_safe,
        arrow_cast=True,
        assign_cols_by_name=definition.by_name,
        int_to_decimal_coercion_enabled=definition.int_to_decimal,
    )


def changes_with_nulls(kind: pa.DataType) -> bool:
    """Whether pandas gives a column of this type another dtype once it has a null."""
    return bool(pa.types.is_integer(kind) or pa.types.is_boolean(kind))


class Frames:
    """Cuts the rows of a round into frames."""

    def __init__(self, definition: Definition, rows: pa.RecordBatch) -> None:
        self.definition, self.rows = definition, rows
        # One key's null must not turn the other keys' integers into floats.
        has_null = np.zeros(rows.num_rows, bool)
        for place, column in enumerate(rows.columns):
            if column.null_count and changes_with_nulls(column.type):
                has_null |= column.is_null().to_numpy(zero_copy_only=False)
                filled = column.fill_null(pa.scalar(0).cast(column.type))
                rows = rows.set_column(place, rows.schema.field(place), filled)
        self.nulls_before = [0, *has_null.cumsum().tolist()] if has_null.any() else None
        self.blocks = to_frame(definition, rows)._mgr

    def cut(self, start: int, end: int) -> pd.DataFrame:
        if self.nulls_before and self.nulls_before[start] != self.nulls_before[end]:
            return to_frame(self.definition, self.rows.slice(start, end - start))
        blocks = self.blocks.get_slice(slice(start, end), axis=1)
        blocks.axes[1] = pd.RangeIndex._simple_new(range(end - start))
        return pd.DataFrame._from_mgr(blocks, blocks.axes)

    def pieces(self, start: int, end: int) -> Iterator[pd.DataFrame]:
        most = self.definition.batch_rows
        return (self.cut(first, min(first + most, end)) for first in range(start, end, most))


class Results:
    """Gathers the frames that a function gives, in order. With `is_strict`, a column too many is an error."""

    def __init__(self, definition: Definition, schema: types.StructType, is_strict: bool) -> None:
        self.definition, self.schema, self.is_strict = definition, schema, is_strict
        self.target = pa.schema(arrow_type(schema))
        self.places: dict[tuple[Any, ...], list[int]] = {}
        # Frames are joined only with those of the same dtypes, so that no value is widened on the way.
        self.alike: dict[tuple[Any, ...], list[tuple[int, list[Any]]]] = {}
        self.frames = self.rows = 0
        self.done: list[pa.RecordBatch] = []

    def add_all(self, frames: Any) -> None:
        if isinstance(frames, pd.DataFrame) or not hasattr(frames, "__iter__"):
            raise wrong_type("iterator of pandas.DataFrame", frames)
        for frame in frames:
            self.add(frame)

    def add(self, frame: Any) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise wrong_type("pandas.DataFrame", frame)
        blocks = frame._mgr
        labels, index = blocks.axes
        if not len(index):
            return
        names = tuple(labels.tolist())
        places = self.places.get(names) or self.places.setdefault(names, self.match(names))
        # The function may change its frame and yield it again.
        arrays = [blocks.iget_values(place).copy() for place in places]
        self.alike.setdefault(tuple([array.dtype for array in arrays]), []).append((self.rows, arrays))
        self.frames += 1
        self.rows += len(index)
        if self.frames == HELD_FRAMES:
            self.convert()

    def match(self, labels: tuple[Any, ...]) -> list[int]:
        """Where each column of the schema is among `labels`."""
        names = self.schema.names
        if self.definition.by_name and any(isinstance(label, str) for label in labels):
            missing = [name for name in names if name not in labels]
            extra = [str(label) for label in labels if label not in names]
            if missing or (extra and self.is_strict):
                parameters = {
                    "missing": f" Missing: {', '.join(missing)}." if missing else "",
                    "extra": f" Unexpected: {', '.join(extra)}." if extra else "",
                }
                raise PySparkRuntimeError(errorClass="RESULT_COLUMN_NAMES_MISMATCH", messageParameters=parameters)
            if len(set(labels)) == len(labels):
                return [labels.index(name) for name in names]
            raise ValueError(f"the function gave a frame in which a column's name repeats: {list(labels)}")
        if len(labels) < len(names) or (len(labels) > len(names) and self.is_strict):
            parameters = {"expected": str(len(names)), "actual": str(len(labels))}
            raise PySparkRuntimeError(errorClass="RESULT_COLUMN_SCHEMA_MISMATCH", messageParameters=parameters)
        return list(range(len(names)))

    def convert(self) -> None:
        batches, positions = [], []
        for frames in self.alike.values():
            columns = [join(pieces) for pieces in zip(*(arrays for _, arrays in frames), strict=True)]
            batches.append(from_pandas(self.definition, columns, self.schema).cast(self.target))
            if len(self.alike) > 1:
                positions += [np.arange(start, start + len(arrays[0])) for start, arrays in frames]
        if positions:
            batches = pa.Table.from_batches(batches).take(np.concatenate(positions).argsort()).to_batches()
        self.done += batches
        self.alike, self.frames, self.rows = {}, 0, 0

    def finish(self) -> pa.Table:
        self.convert()
        return pa.Table.from_batches(self.done, self.target)


def join(pieces: Sequence[Any]) -> pd.Series:
    first = pieces[0]
    whole = np.concatenate(pieces) if isinstance(first, np.ndarray) else first._concat_same_type(pieces)
    if isinstance(whole, pd.arrays.ArrowExtensionArray):
        # PySpark's conversion takes only one chunk.
        whole = pd.array(whole.__arrow_array__().combine_chunks(), dtype=whole.dtype)
    return pd.Series(whole, dtype=whole.dtype, copy=False)
