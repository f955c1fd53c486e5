"""Arrow columns to and from lists of Python values."""

import decimal
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import types
from pyspark.sql.conversion import ArrowTableToRowsConversion, LocalDataToArrowConversion
from pyspark.sql.pandas.types import from_arrow_schema, from_arrow_type, to_arrow_type

Values = tuple[Any, ...]

SIMPLE = frozenset({type(None), bool, int, float, str, bytes})
BITS = {types.ByteType: 8, types.ShortType: 16, types.IntegerType: 32, types.LongType: 64}
AS_THEY_ARE: dict[type, type] = {types.StringType: str, types.BooleanType: bool, types.DoubleType: float}
AS_THEY_ARE.update(dict.fromkeys(BITS, int))


def arrow_type(kind: types.DataType) -> pa.DataType:
    return to_arrow_type(kind, timezone="UTC")


def spark_schema(schema: pa.Schema) -> types.StructType:
    return from_arrow_schema(schema, prefer_timestamp_ntz=True)


def to_python(column: pa.Array, binary_as_bytes: bool = True) -> list[Any]:
    """Structs become Rows, maps dicts, and instants datetimes in the machine's zone."""
    kind = from_arrow_type(column.type, prefer_timestamp_ntz=True)
    convert = ArrowTableToRowsConversion._create_converter(kind, none_on_identity=True, binary_as_bytes=binary_as_bytes)
    values = ArrowTableToRowsConversion._to_pylist(column)
    return values if convert is None else list(map(convert, values))


def to_tuples(columns: Sequence[pa.Array]) -> list[Values]:
    return list(zip(*map(to_python, columns), strict=True))


def from_python(
    values: Sequence[Any], kind: types.DataType, is_safe: bool = True, int_to_decimal: bool = True
) -> pa.Array:
    """A value that does not fit is an error."""
    convert = LocalDataToArrowConversion._create_converter(
        kind, none_on_identity=True, int_to_decimal_coercion_enabled=int_to_decimal
    )
    values = values if convert is None else list(map(convert, values))
    try:
        return pa.array(values, arrow_type(kind))
    except pa.ArrowInvalid:
        return pa.array(values).cast(arrow_type(kind), safe=is_safe)


def detached(value: Any) -> Any:
    """A copy in Python's own types, which later changes to `value` do not reach."""
    if type(value) in SIMPLE:
        return value
    if value is pd.NaT or value is pd.NA:
        return None
    if isinstance(value, np.datetime64 | pd.Timestamp):
        return None if pd.isna(value) else pd.Timestamp(value).to_pydatetime(warn=False)
    if isinstance(value, np.timedelta64 | pd.Timedelta):
        return None if pd.isna(value) else pd.Timedelta(value).to_pytimedelta()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, types.Row) and hasattr(value, "__fields__"):
        return types._create_row(value.__fields__, list(map(detached, value)))
    if isinstance(value, tuple):
        return tuple(map(detached, value))
    if isinstance(value, list | np.ndarray):
        return list(map(detached, value))
    if isinstance(value, dict):
        return {detached(key): detached(item) for key, item in value.items()}
    return bytes(value) if isinstance(value, bytearray) else value


def leniently(values: Sequence[Any], kind: types.DataType) -> pa.Array:
    """As for a udf without Arrow: a value of another type is null, and an integer that is too large wraps."""
    if set(map(type, values)) <= {type(None), AS_THEY_ARE.get(type(kind))}:
        with suppress(OverflowError, pa.ArrowInvalid):
            return pa.array(values, arrow_type(kind))
    convert = lenient(kind)
    if kind.needConversion():
        values = list(map(kind.toInternal, values))
    return pa.array(list(map(convert, values)), arrow_type(kind))


def lenient(kind: types.DataType) -> Callable[[Any], Any]:
    """It takes what `kind.toInternal` gives."""

    def only(accepted: Any, convert: Callable[[Any], Any] = lambda value: value) -> Callable[[Any], Any]:
        def checked(value: Any) -> Any:
            value = value.item() if isinstance(value, np.generic) else value
            fits = isinstance(value, accepted) and (accepted is bool or not isinstance(value, bool))
            return convert(value) if fits else None

        return checked

    match kind:
        case types.StringType():
            return lambda value: value if value is None or type(value) is str else java_text(value)
        case types.BooleanType():
            return only(bool)
        case types.IntegralType():
            half = 1 << BITS[type(kind)] - 1
            return only(int, lambda value: (value + half) % (2 * half) - half if -(2**63) <= value < 2**63 else None)
        case types.FloatType() | types.DoubleType():
            return only(float)
        case types.DecimalType():
            step, context = decimal.Decimal(1).scaleb(-kind.scale), decimal.Context(76, decimal.ROUND_HALF_UP)
            return only(decimal.Decimal, lambda value: context.quantize(value, step))
        case types.BinaryType():
            return only((str, bytes, bytearray), lambda value: value.encode() if isinstance(value, str) else value)
        case types.ArrayType():
            item = lenient(kind.elementType)
            return only((list, tuple), lambda items: list(map(item, items)))
        case types.MapType():
            key, item = lenient(kind.keyType), lenient(kind.valueType)
            return only(dict, lambda entries: [(key(name), item(value)) for name, value in entries.items()])
        case types.StructType():
            fields = [lenient(field.dataType) for field in kind.fields]
            return only(tuple, lambda row: tuple(field(value) for field, value in zip(fields, row, strict=True)))
        case types.NullType():
            return lambda _: None
        case _:
            # Dates, instants and intervals are numbers by now.
            return only(int)


def java_text(value: Any) -> str:
    """A value as Java prints it, which is what Spark gives for a udf that is declared to return a string."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, list):
        return f"[{', '.join(map(java_text, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{java_text(key)}={java_text(item)}" for key, item in value.items()) + "}"
    if isinstance(value, float) and not math.isfinite(value):
        return str(value).replace("nan", "NaN").replace("inf", "Infinity")
    if isinstance(value, float) and value and not 1e-3 <= abs(value) < 1e7:
        digits, _, exponent = np.format_float_scientific(value, trim="0").partition("e")
        return f"{digits}E{int(exponent)}"
    return str(value)
