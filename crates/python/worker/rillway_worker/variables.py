"""State variables for one round. Each is read for all keys at once, when it is first needed, and written at the end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyspark.sql import types

from rillway_worker.store import LATEST, Round
from rillway_worker.values import Values, detached, from_python, to_tuples

# Asking the server for one entry of a map takes about as long as reading this many at once.
ENTRIES_PER_QUESTION = 300


def check_whole(values: Sequence[Any], kind: types.DataType) -> None:
    """Arrow would cut a fraction off to fit an integer."""
    values = [value for value in values if value is not None]
    match kind:
        case types.IntegralType():
            for value in values:
                if isinstance(value, float | Decimal) and value != int(value):
                    raise ValueError(f"{value} has a fraction")
        case types.ArrayType():
            check_whole([item for items in values for item in items], kind.elementType)
        case types.MapType():
            check_whole([key for entries in values for key in entries], kind.keyType)
            check_whole([item for entries in values for item in dict(entries).values()], kind.valueType)
        case types.StructType():
            for place, field in enumerate(kind.fields):
                check_whole([row[place] for row in values], field.dataType)


class Shape:
    """The fields of a state's tuples."""

    def __init__(self, name: str, schema: types.StructType) -> None:
        self.name, self.schema = name, schema
        self.is_simple = all(
            isinstance(field.dataType, types.AtomicType) and not field.needConversion() for field in schema.fields
        )

    def kept(self, values: Any) -> Values:
        """A copy of `values`, as it would be read back."""
        if isinstance(values, dict):
            values = [values.get(name) for name in self.schema.names]
        if values is None or isinstance(values, str) or not hasattr(values, "__iter__"):
            raise TypeError(f"{self.name} takes a tuple, such as (1,), and was given {values!r}")
        values = tuple(map(detached, values))
        if len(values) != len(self.schema):
            raise ValueError(f"{self.name} is {self.schema.simpleString()}, and was given {len(values)} values")
        return values if self.is_simple else tuple(self.schema.fromInternal(self.schema.toInternal(values)))

    def lent(self, values: Values) -> Values:
        return values if self.is_simple else tuple(map(detached, values))

    def columns(self, rows: Sequence[Values]) -> list[pa.Array]:
        columns = []
        for place, field in enumerate(self.schema.fields):
            try:
                values = [row[place] for row in rows]
                check_whole(values, field.dataType)
                columns.append(from_python(values, field.dataType))
            except (AssertionError, OverflowError, TypeError, ValueError, pa.ArrowException) as error:
                kind = field.dataType.simpleString()
                raise TypeError(f"a value of `{field.name}` in {self.name} is not a {kind}: {error}") from None
        return columns


@dataclass
class Declaration:
    """What lasts of a variable from round to round."""

    table: int
    ids: Shape
    values: Shape
    ttl_ms: int | None = None
    # How many rows a key had, on average, when the table was last read.
    rows_per_key: float = 0


class Variable:
    def __init__(self, declared: Declaration, round: Round) -> None:
        self._declared, self._round, self._shape = declared, round, declared.values
        self._cleared: set[int] = set()

    def _read(self, ids: Sequence[pa.Array] = ()) -> Iterator[tuple[int, Values, Values]]:
        """The place, the ids and the values of each row."""
        (places, rows), width = self._round.read(self._declared.table, ids), len(self._declared.ids.schema)
        ids_of_rows = to_tuples(rows.columns[:width]) if width else [()] * len(places)
        return zip(places, ids_of_rows, to_tuples(rows.columns[width + 1 :]), strict=True)

    def _write(self, rows: Sequence[tuple[int, Values, Values | None]]) -> None:
        """Stores rows, and removes those without values."""
        declared, round = self._declared, self._round
        round.write(declared.table, "clear", list(self._cleared))
        if removed := [row for row in rows if row[2] is None]:
            ids = declared.ids.columns([row[1] for row in removed])
            round.write(declared.table, "delete", [row[0] for row in removed], ids)
        if stored := [(place, ids, values) for place, ids, values in rows if values is not None]:
            places, ids_of_rows, values = zip(*stored, strict=True)
            expiry = min(round.now_micros + declared.ttl_ms * 1000, LATEST) if declared.ttl_ms else None
            expiries = pa.array([expiry] * len(places), pa.int64())
            columns = [*declared.ids.columns(ids_of_rows), expiries, *declared.values.columns(values)]
            round.write(declared.table, "put", places, columns)

    def _finish(self) -> None:
        raise NotImplementedError


class ValueState(Variable):
    def __init__(self, declared: Declaration, round: Round) -> None:
        super().__init__(declared, round)
        self._changed: dict[int, Values | None] = {}

    @cached_property
    def _stored(self) -> dict[int, Values]:
        return {place: values for place, _, values in self._read()}

    def exists(self) -> bool:
        return self.get() is not None

    def get(self) -> Values | None:
        place = self._round.place
        values = self._changed[place] if place in self._changed else self._stored.get(place)
        return values and self._shape.lent(values)

    def update(self, newValue: Any) -> None:
        self._changed[self._round.place] = self._shape.kept(newValue)

    def clear(self) -> None:
        self._changed[self._round.place] = None

    def _finish(self) -> None:
        self._write([(place, (), values) for place, values in self._changed.items()])


class ListState(Variable):
    """Adding to it does not read it. An item's ids say when it came."""

    IDS = types.StructType().add("_epoch", types.LongType()).add("_arrival", types.LongType())

    def __init__(self, declared: Declaration, round: Round) -> None:
        super().__init__(declared, round)
        self._added: dict[int, list[Values]] = {}

    @cached_property
    def _stored(self) -> dict[int, list[Values]]:
        lists: dict[int, list[Values]] = {}
        for place, _, values in sorted(self._read(), key=lambda row: row[1]):
            lists.setdefault(place, []).append(values)
        return lists

    def _earlier(self) -> list[Values]:
        return [] if self._round.place in self._cleared else self._stored.get(self._round.place, [])

    def exists(self) -> bool:
        return bool(self._added.get(self._round.place) or self._earlier())

    def get(self) -> Iterator[Values]:
        return map(self._shape.lent, self._earlier() + self._added.get(self._round.place, []))

    def put(self, newState: Any) -> None:
        items = list(newState)
        self.clear()
        self.appendList(items)

    def appendValue(self, newState: Any) -> None:
        self.appendList([newState])

    def appendList(self, newState: Any) -> None:
        self._added.setdefault(self._round.place, []).extend([self._shape.kept(item) for item in newState])

    def clear(self) -> None:
        self._cleared.add(self._round.place)
        self._added.pop(self._round.place, None)

    def _finish(self) -> None:
        epoch, first, added = self._round.epoch, self._round.arrival, self._added.items()
        self._write([(place, (epoch, at), item) for place, items in added for at, item in enumerate(items, first)])


def hashable(value: Any) -> Any:
    """Equal for the keys of a map that are stored alike."""
    if isinstance(value, list | tuple):
        return tuple(map(hashable, value))
    if isinstance(value, dict):
        return tuple(map(hashable, value.items()))
    return ("NaN",) if value != value else value  # noqa: PLR0124


class MapState(Variable):
    """While the maps are large and few entries are wanted, those are read one by one."""

    def __init__(self, declared: Declaration, round: Round) -> None:
        super().__init__(declared, round)
        self._changed: dict[int, dict[Any, tuple[Values, Values | None]]] = {}
        self._questions_left = int(declared.rows_per_key * len(round.bounds) / ENTRIES_PER_QUESTION)

    @cached_property
    def _stored(self) -> dict[int, dict[Any, tuple[Values, Values]]]:
        maps: dict[int, dict[Any, tuple[Values, Values]]] = {}
        for place, key, values in self._read():
            maps.setdefault(place, {})[hashable(key)] = (key, values)
        self._declared.rows_per_key = sum(map(len, maps.values())) / len(self._round.bounds)
        self._questions_left = 0
        return maps

    def _set(self, key: Any, values: Values | None) -> None:
        key = self._declared.ids.kept(key)
        self._changed.setdefault(self._round.place, {})[hashable(key)] = (key, values)

    def exists(self) -> bool:
        changed = self._changed.get(self._round.place, {}).values()
        return any(values for _, values in changed) or next(self.iterator(), None) is not None

    def getValue(self, key: Any) -> Values | None:
        place, key = self._round.place, self._declared.ids.kept(key)
        entry = self._changed.get(place, {}).get(hashable(key))
        if entry is None and place not in self._cleared:
            if self._questions_left:
                self._questions_left -= 1
                entry = next((row[1:] for row in self._read(self._declared.ids.columns([key]))), None)
            else:
                entry = self._stored.get(place, {}).get(hashable(key))
        return self._shape.lent(entry[1]) if entry and entry[1] else None

    def containsKey(self, key: Any) -> bool:
        return self.getValue(key) is not None

    def updateValue(self, key: Any, value: Any) -> None:
        self._set(key, self._shape.kept(value))

    def removeKey(self, key: Any) -> None:
        self._set(key, None)

    def iterator(self) -> Iterator[tuple[Values, Values]]:
        place = self._round.place
        entries = {**({} if place in self._cleared else self._stored.get(place, {})), **self._changed.get(place, {})}
        return ((self._declared.ids.lent(key), self._shape.lent(values)) for key, values in entries.values() if values)

    def keys(self) -> Iterator[Values]:
        return (key for key, _ in self.iterator())

    def values(self) -> Iterator[Values]:
        return (values for _, values in self.iterator())

    def clear(self) -> None:
        self._cleared.add(self._round.place)
        self._changed.pop(self._round.place, None)

    def _finish(self) -> None:
        self._write([(place, *entry) for place, entries in self._changed.items() for entry in entries.values()])
