"""`transformWithStateInPandas` and `transformWithState`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import Row, types
from pyspark.sql.streaming.stateful_processor import ExpiredTimerInfo, TimerValues

from rillway_worker.calls import Definition, wrong_type
from rillway_worker.channel import Header, Reply
from rillway_worker.frames import Frames, Results
from rillway_worker.store import Round
from rillway_worker.values import arrow_type, spark_schema
from rillway_worker.variables import Declaration, ListState, MapState, Shape, ValueState, Variable

Schema = types.StructType | str
Kind = TypeVar("Kind", bound=Variable)


class Handle:
    """What a processor's `init` is given."""

    def __init__(self, processor: "Processor", round: Round) -> None:
        self._processor, self._round = processor, round
        self._variables: dict[str, Variable] = {}
        self._deleted: set[str] = set()
        self._is_initialized = False
        self._timer_table = len(processor.names or ())
        # For each key, the timers that were set or deleted, and those that are due and have not yet fired.
        self._changed: dict[int, dict[int, bool]] = {}
        self._due: set[int] = set()

    def getValueState(self, stateName: str, schema: Schema, ttlDurationMs: int | None = None) -> ValueState:
        return self._declare(ValueState, stateName, types.StructType(), schema, ttlDurationMs)

    def getListState(self, stateName: str, schema: Schema, ttlDurationMs: int | None = None) -> ListState:
        return self._declare(ListState, stateName, ListState.IDS, schema, ttlDurationMs)

    def getMapState(
        self, stateName: str, userKeySchema: Schema, valueSchema: Schema, ttlDurationMs: int | None = None
    ) -> MapState:
        return self._declare(MapState, stateName, userKeySchema, valueSchema, ttlDurationMs)

    def deleteIfExists(self, stateName: str) -> None:
        if self._is_initialized:
            raise PySparkRuntimeError(f"the state `{stateName}` can be deleted only in init()")
        self._deleted.add(stateName)

    def registerTimer(self, expiryTimestampMs: int) -> None:
        self._timers()[int(expiryTimestampMs)] = True

    def deleteTimer(self, expiryTimestampMs: int) -> None:
        self._timers()[int(expiryTimestampMs)] = False
        self._due.discard(expiryTimestampMs)

    def listTimers(self) -> Iterator[int]:
        changed = self._timers()
        timers = {*self._stored_timers.get(self._round.place, ()), *self._due, *changed}
        return iter(sorted(time for time in timers if changed.get(time, True)))

    def _declare(self, kind: type[Kind], name: str, ids: Schema, values: Schema, ttl_ms: int | None) -> Kind:
        if self._is_initialized or name in self._variables:
            raise PySparkRuntimeError(f"the state `{name}` must be declared once, in init()")
        if ttl_ms is not None and (ttl_ms < 0 or (ttl_ms and self._processor.time_mode != "ProcessingTime")):
            raise PySparkRuntimeError(f"the TTL of `{name}` must be positive, and needs timeMode ProcessingTime")
        variable = self._variables[name] = kind(self._processor.declared(name, ids, values, ttl_ms), self._round)
        return variable

    def _timers(self) -> dict[int, bool]:
        if self._processor.time_mode == "None":
            raise PySparkRuntimeError("timers need timeMode ProcessingTime or EventTime, and it is None")
        if not self._is_initialized:
            raise PySparkRuntimeError("a timer belongs to a key, so it cannot be used in init()")
        return self._changed.setdefault(self._round.place, {})

    @cached_property
    def _stored_timers(self) -> dict[int, list[int]]:
        timers: dict[int, list[int]] = {}
        places, rows = self._round.read(self._timer_table)
        for place, time in zip(places, rows.column(0).to_pylist(), strict=True):
            timers.setdefault(place, []).append(time // 1000)
        return timers

    def _finish(self) -> None:
        for variable in self._variables.values():
            variable._finish()
        changes = [(place, *change) for place, timers in self._changed.items() for change in timers.items()]
        for action, wanted in (("delete", False), ("put", True)):
            timers = [(place, time * 1000) for place, time, is_set in changes if is_set == wanted]
            self._round.write_timers(self._timer_table, action, timers)


class Rows:
    """The input and the output of `transformWithState`, which are Rows."""

    def __init__(self, rows: pa.RecordBatch, schema: types.StructType) -> None:
        row = Row(*rows.schema.names)
        self.rows = [row(*values) for values in zip(*(column.to_pylist() for column in rows.columns), strict=True)]
        self.target = pa.schema(arrow_type(schema))
        self.given: list[dict[str, Any]] = []

    def pieces(self, start: int, end: int) -> Iterator[Any]:
        return iter(self.rows[start:end])

    def add_all(self, rows: Any) -> None:
        for row in rows:
            if not isinstance(row, Row):
                raise wrong_type("iterator of Row", row)
            self.given.append(row.asDict(recursive=True))

    def finish(self) -> pa.Table:
        return pa.Table.from_pylist(self.given, self.target)


def widened(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Spark builds a processor's frames from Python's numbers, so they have 64 bits."""

    def wide(kind: pa.DataType) -> pa.DataType:
        return pa.int64() if pa.types.is_integer(kind) else pa.float64() if pa.types.is_floating(kind) else kind

    return pa.RecordBatch.from_arrays([column.cast(wide(column.type)) for column in rows.columns], rows.schema.names)


class Processor:
    """As each of Spark's tasks does, each round gets a new copy of the processor, and calls its `init` and `close`."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.time_mode: str = definition.options["time_mode"]
        self.declarations: dict[str, Declaration] = {}
        # Which table holds which variable is settled when the query starts.
        self.names: list[str] | None = None

    def declared(self, name: str, ids: Schema, values: Schema, ttl_ms: int | None) -> Declaration:
        if self.names is not None and name not in self.names:
            raise PySparkRuntimeError(f"init() declared the state `{name}` now, and not when the query started")
        if name not in self.declarations:
            table = len(self.declarations) if self.names is None else self.names.index(name)
            shapes = Shape(f"the key of `{name}`", self.parse(ids)), Shape(f"the state `{name}`", self.parse(values))
            if not len(shapes[1].schema):
                raise PySparkRuntimeError(f"the schema of the state `{name}` needs a field")
            self.declarations[name] = Declaration(table, *shapes, ttl_ms)
        return self.declarations[name]

    def parse(self, schema: Schema) -> types.StructType:
        if not isinstance(schema, str):
            return schema
        kind = self.definition.channel.ask({"ask": "type", "text": schema})[1].column(0).type
        if not pa.types.is_struct(kind):
            raise PySparkRuntimeError(f"'{schema}' is not a list of fields. Write it like 'total LONG'")
        return spark_schema(pa.schema(kind))

    def start(self, round: Any) -> tuple[Any, Handle, types.StructType]:
        function, returns = self.definition.load()
        processor, handle = function.__self__._stateful_processor, Handle(self, round)
        processor.init(handle)
        handle._is_initialized = True
        return processor, handle, returns

    def __call__(self, request: Header | None, batches: list[pa.RecordBatch]) -> Reply:
        if request is None:
            return self.describe()
        round, self.names = Round(self.definition, request, batches), request["variables"]
        processor, handle, returns = self.start(round)
        rows: Rows | Frames
        results: Rows | Results
        if self.definition.eval_type in (213, 214):
            rows = results = Rows(round.rows, returns)
            keys = round.as_keys([column.to_pylist() for column in round.keys.columns])
        else:
            rows, results = Frames(self.definition, widened(round.rows)), Results(self.definition, returns, False)
            keys = round.pandas_keys(as_numpy=False)
        clocks = TimerValues() if self.time_mode == "None" else TimerValues(round.now_ms, round.watermark_ms)
        times = [time // 1000 for time in round.rows.column(0).to_pylist()] if round.phase == "timers" else []
        for place, (key, (start, end)) in enumerate(zip(keys, round.bounds, strict=True)):
            round.place = place
            if round.phase == "rows":
                results.add_all(processor.handleInputRows(key, rows.pieces(start, end), clocks))
            elif round.phase == "initial":
                for piece in rows.pieces(start, end):
                    processor.handleInitialState(key, piece, clocks)
            else:
                handle._due = set(times[start:end])
                for time in times[start:end]:
                    if time in handle._due:
                        expired = ExpiredTimerInfo(time)
                        results.add_all(processor.handleExpiredTimer(key, clocks, expired))
                        handle._due.discard(time)
                        handle._timers().pop(time, None)
        handle._finish()
        processor.close()
        return round.reply(results.finish())

    def describe(self) -> Reply:
        """The names of the variables, and the ids and the values of each. A deleted one has neither."""
        processor, handle, _ = self.start(Keyless())
        processor.close()
        declared = [self.declarations[name] for name in handle._variables]
        schemas = [pa.schema(arrow_type(shape.schema)) for one in declared for shape in (one.ids, one.values)]
        deleted = sorted(handle._deleted - handle._variables.keys())
        schemas += [pa.schema([])] * 2 * len(deleted)
        return {"variables": [*handle._variables, *deleted]}, [schema.empty_table() for schema in schemas]


class Keyless:
    """Stands in for the round while the variables are learnt."""

    bounds = ()

    @property
    def place(self) -> int:
        raise PySparkRuntimeError("state belongs to a key, so it cannot be used in init() or close()")
