"""`applyInPandasWithState`."""

from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql.streaming import state

from rillway_worker.calls import Definition
from rillway_worker.channel import Header, Reply
from rillway_worker.frames import Frames, Results
from rillway_worker.store import Round
from rillway_worker.values import Values, spark_schema, to_tuples
from rillway_worker.variables import Shape

STATE, TIMEOUTS = 0, 1
NO_TIMESTAMP = state.GroupState.NO_TIMESTAMP


class GroupState(state.GroupState):
    """PySpark's class, made more cheaply: what all keys of a round share is set once, on a subclass."""

    _shape: Shape
    _updated = _removed = False
    _timeout_timestamp = _old_timeout_timestamp = NO_TIMESTAMP

    def __init__(self, value: Any) -> None:
        self._value, self._defined = value, value is not None

    def update(self, newValue: Values) -> None:
        self._value = self._shape.kept(newValue)  # type: ignore[assignment, unused-ignore]
        self._defined, self._updated, self._removed = True, True, False


class WithState:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.function, self.returns = definition.load()
        self.no_rows = pd.DataFrame(columns=definition.options["columns"])

    def __call__(self, request: Header, batches: list[pa.RecordBatch]) -> Reply:
        round, options = Round(self.definition, request, batches), self.definition.options
        places, rows = round.read(STATE)
        stored = dict(zip(places, to_tuples(rows.columns[1:]), strict=True))
        shape = Shape("the state", spark_schema(rows.schema.remove(0)))
        has_timed_out = round.phase == "timers"
        timeouts = {}
        if options["timeout"] != "NoTimeout" and not has_timed_out:
            places, rows = round.read(TIMEOUTS)
            timeouts = dict(zip(places, rows.column(0).to_pylist(), strict=True))
        shared = {
            "_shape": shape,
            "_value_schema": shape.schema,
            "_batch_processing_time_ms": round.now_ms,
            "_event_time_watermark_ms": round.watermark_ms,
            "_timeout_conf": options["timeout"],
            "_has_timed_out": has_timed_out,
            "_watermark_present": options["has_watermark"],
        }
        state_of = type("GroupState", (GroupState,), shared)

        frames, results = Frames(self.definition, round.rows), Results(self.definition, self.returns, is_strict=True)
        updated, removed, cancelled, started = {}, [], [], []
        for place, key in enumerate(round.pandas_keys()):
            group = state_of(stored.get(place))
            pieces = [self.no_rows.copy(deep=False)] if has_timed_out else frames.pieces(*round.bounds[place])
            results.add_all(self.function(key, pieces, group))
            has_timeout = group._timeout_timestamp != NO_TIMESTAMP
            if not (group._updated or group._removed or has_timeout):
                # As in PySpark, a call that touches nothing leaves the timeout as it was.
                continue
            if group._defined:
                updated[place] = group._value
            elif place in stored:
                removed.append(place)
            # A timeout is due once the clock has passed its millisecond.
            old, new = timeouts.get(place), (int(group._timeout_timestamp) + 1) * 1000 if has_timeout else None
            if old != new and old is not None:
                cancelled.append((place, old))
            if old != new and new is not None:
                started.append((place, new))

        round.write(STATE, "delete", removed)
        columns = [pa.nulls(len(updated), pa.int64()), *shape.columns(list(updated.values()))]
        round.write(STATE, "put", list(updated), columns)
        round.write_timers(TIMEOUTS, "delete", cancelled)
        round.write_timers(TIMEOUTS, "put", started)
        return round.reply(results.finish())
