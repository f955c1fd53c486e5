"""Functions with state. Most restart their query at every step, so that the state must come from the checkpoint."""

import datetime as dt
import time
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd
from harness import wait_until
from pyspark.errors import AnalysisException, StreamingQueryException
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.streaming.state import GroupState
from pyspark.sql.streaming.stateful_processor import StatefulProcessor

from workers import MIDNIGHT, Program, arrive, catch_up, events, expect, failure, to_files, written

Frames = Iterator[pd.DataFrame]


def by_user(spark: SparkSession, work: Path) -> Any:
    return events(spark, work).withWatermark("ts", "0 seconds").groupBy("user")


def steps(frame: DataFrame, work: Path, *files: list[Any]) -> None:
    for rows in files:
        arrive(work, *rows)
        catch_up(frame, work)


def group_state_keeps_its_types(spark: SparkSession, work: Path) -> None:
    """Spark 4.3 fails this: its worker cannot read a state schema that has an array or a map."""
    kept = (float("nan"), 2**62 + 1, Decimal("1.50"), dt.datetime(2024, 5, 6, 7), [1, None], {"a": Row(b=2)}, None)
    schema = "a DOUBLE, b LONG, c DECIMAL(5,2), d TIMESTAMP, e ARRAY<INT>, f MAP<STRING, STRUCT<b: INT>>, g STRING"

    def visit(key: tuple[str], frames: Frames, state: GroupState) -> Frames:
        yield pd.DataFrame({"seen": [f"{key[0]} {state.getOption}"]})
        if state.exists:
            state.remove()
        else:
            state.update(kept)

    seen = by_user(spark, work).applyInPandasWithState(visit, "seen STRING", schema, "append", "NoTimeout")
    steps(seen, work, [("ann", 1, 9), (None, 1, 9)], [("ann", 1, 1), (None, 1, 1)], [("ann", 1, 2)])
    expect(written(spark, work), ("ann None",), ("None None",), (f"ann {kept}",), (f"None {kept}",), ("ann None",))


def event_time_timeouts_follow_the_watermark(spark: SparkSession, work: Path) -> None:
    midnight = MIDNIGHT

    def visit(key: tuple[str], frames: Frames, state: GroupState) -> Frames:
        rows, watermark = pd.concat(frames), max(state.getCurrentWatermarkMs() - midnight, 0) // 1000
        if state.hasTimedOut:
            state.remove()
        elif rows.amount.max() > 0:
            state.update((1,))
            state.setTimeoutTimestamp(midnight + 1000 * int(rows.amount.max()))
        elif rows.amount.max() < 0:
            state.update((2,))
        if key[0] != "clock":
            yield pd.DataFrame([(key[0], len(rows), watermark)], columns=["user", "rows", "watermark"])

    output = "user STRING, rows INT, watermark INT"
    calls = by_user(spark, work).applyInPandasWithState(visit, output, "n INT", "append", "EventTimeTimeout")
    users = ["due", "moved", "untouched", "updated"]
    steps(
        calls,
        work,
        [(user, 20, 10) for user in users],
        [("moved", 30, 20), ("untouched", 0, 20), ("updated", -1, 20), ("late", 99, 10)],
        [("clock", 0, 21)],
        [("clock", 0, 40)],
    )
    with_rows = [(user, 1, 0) for user in users] + [(user, 1, 10) for user in users[1:]]
    expect(written(spark, work), *with_rows, ("due", 0, 21), ("untouched", 0, 21), ("moved", 0, 40))


def processing_time_timeouts_fire_without_rows(spark: SparkSession, work: Path) -> None:
    def visit(key: tuple[str], frames: Frames, state: GroupState) -> Frames:
        now = state.getCurrentProcessingTimeMs()
        if state.hasTimedOut:
            yield pd.DataFrame({"user": [key[0]], "waited": [now - state.get[0] > 200]})
            state.remove()
        else:
            state.update((now,))
            state.setTimeoutDuration(200)

    output = "user STRING, waited BOOLEAN"
    calls = by_user(spark, work).applyInPandasWithState(visit, output, "at LONG", "update", "ProcessingTimeTimeout")
    arrive(work, ("ann", 1, 0))
    query = calls.writeStream.format("memory").queryName("timeouts").outputMode("update").start()
    wait_until(lambda: not query.isActive or spark.table("timeouts").count(), "the timeout")
    query.stop()
    expect(spark.table("timeouts"), ("ann", True))


def many_groups_keep_their_own_rows_and_dtypes(spark: SparkSession, work: Path) -> None:
    def visit(key: tuple[str], frames: Frames, state: GroupState) -> Frames:
        rows = pd.concat(frames)
        total = (state.get[0] if state.exists else 0) + rows.amount.sum()
        state.update((int(total),))
        yield pd.DataFrame({"total": [total], "kind": [str(rows.amount.dtype)], "is_own": [set(rows.user) == {key[0]}]})

    output = "total LONG, kind STRING, is_own BOOLEAN"
    totals = by_user(spark, work).applyInPandasWithState(visit, output, "total LONG", "append", "NoTimeout")
    rows = [(f"u{n % 300}", None if n == 7 else 1, 0) for n in range(600)]
    steps(totals, work, rows, rows)
    counts = written(spark, work).groupBy("total", "kind", "is_own").count()
    expect(counts, (2, "int32", True, 299), (4, "int32", True, 299), (1, "float64", True, 1), (2, "float64", True, 1))


def lists_and_maps_last(spark: SparkSession, work: Path) -> None:
    class Basket(StatefulProcessor):
        def init(self, handle: Any) -> None:
            self.amounts = handle.getListState("amounts", "amount INT")
            self.counts = handle.getMapState("times seen", "amount INT", "n LONG, share DOUBLE")
            self.last = handle.getValueState("last", "amount INT")

        def handleInputRows(self, key: Any, rows: Frames, timerValues: Any) -> Frames:
            for amount in sorted(pd.concat(rows).amount):
                if amount == 0:
                    self.amounts.put([(0,)])
                    self.counts.clear()
                    self.last.clear()
                elif amount < 0:
                    self.counts.removeKey((-amount,))
                else:
                    self.amounts.appendValue((amount,))
                    n = self.counts.getValue((amount,))[0] if self.counts.containsKey((amount,)) else 0
                    self.counts.updateValue((amount,), (n + 1, 0.5))
                    self.last.update((amount,))
            counts = {entry[0]: value[0] for entry, value in sorted(self.counts.iterator())}
            amounts = [item[0] for item in self.amounts.get()]
            yield pd.DataFrame({"seen": [f"{key[0]} {amounts} {counts} {self.counts.exists()} {self.last.get()}"]})

    seen = by_user(spark, work).transformWithStateInPandas(Basket(), "seen STRING", "append", "none")
    amounts = [{"ann": [5, 5, 7], "bob": [1]}, {"ann": [-7, 5, 2], "bob": [0]}, {"ann": [1], "bob": [3]}]
    steps(seen, work, *[[(user, n, 0) for user, own in step.items() for n in own] for step in amounts])
    expect(
        written(spark, work),
        ("ann [5, 5, 7] {5: 2, 7: 1} True (7,)",),
        ("bob [1] {1: 1} True (1,)",),
        ("ann [5, 5, 7, 2, 5] {2: 1, 5: 3} True (5,)",),
        ("bob [0] {} False None",),
        ("ann [5, 5, 7, 2, 5, 1] {1: 1, 2: 1, 5: 3} True (1,)",),
        ("bob [0, 3] {3: 1} True (3,)",),
    )


def large_maps_answer_entry_by_entry(spark: SparkSession, work: Path) -> None:
    class Squares(StatefulProcessor):
        def init(self, handle: Any) -> None:
            self.squares = handle.getMapState("squares", "n INT", "square LONG")

        def handleInputRows(self, key: Any, rows: Frames, timerValues: Any) -> Frames:
            for n in pd.concat(rows).amount:
                if n == 0:
                    for other in range(700):
                        self.squares.updateValue((other,), (other**2,))
                else:
                    yield pd.DataFrame({"square": [(self.squares.getValue((n,)) or (-1,))[0]]})

    squares = by_user(spark, work).transformWithStateInPandas(Squares(), "square LONG", "append", "none")
    query = to_files(squares, work).start()
    for amounts in ([0], [3], [4, 999, 5]):
        arrive(work, *[("ann", n, 0) for n in amounts])
        query.processAllAvailable()
    query.stop()
    expect(written(spark, work), (9,), (16,), (-1,), (25,))


def event_timers_feed_a_later_window(spark: SparkSession, work: Path) -> None:
    midnight = MIDNIGHT

    class Alarms(StatefulProcessor):
        def init(self, handle: Any) -> None:
            self.handle = handle

        def handleInputRows(self, key: Any, rows: Frames, timerValues: Any) -> Frames:
            for second in pd.concat(rows).amount:
                change = self.handle.registerTimer if second > 0 else self.handle.deleteTimer
                change(midnight + 1000 * abs(second))
            return iter([])

        def handleExpiredTimer(self, key: Any, timerValues: Any, expiredTimerInfo: Any) -> Frames:
            pending = sorted((timer - midnight) // 1000 for timer in self.handle.listTimers())
            at = pd.Timestamp(expiredTimerInfo.getExpiryTimeInMs(), unit="ms")
            watermark = (timerValues.getCurrentWatermarkInMs() - midnight) // 1000
            yield pd.DataFrame({"alarm": [f"{key[0]} {pending} at {watermark}"], "at": [at]})

    output = "alarm STRING, at TIMESTAMP"
    alarms = by_user(spark, work).transformWithStateInPandas(Alarms(), output, "append", "EventTime", None, "at")
    minutes = alarms.groupBy(F.window("at", "1 minute"), "alarm").count().select(F.minute("window.start"), "alarm")
    steps(
        minutes.toDF("minute", "alarm"),
        work,
        [("ann", second, 10) for second in (20, 20, 30, 40, 70, 130)],
        [("ann", -30, 20), ("late", 25, 5)],
        [("bob", 0, 125)],
    )
    expect(
        written(spark, work),
        (0, "ann [20, 40, 70, 130] at 20"),
        (0, "ann [40, 70, 130] at 125"),
        (1, "ann [70, 130] at 125"),
    )


def a_processor_follows_a_windowed_aggregate(spark: SparkSession, work: Path) -> None:
    class Peak(StatefulProcessor):
        def init(self, handle: Any) -> None:
            pass

        def handleInputRows(self, key: Any, rows: Frames, timerValues: Any) -> Frames:
            yield pd.DataFrame({"user": [key[0]], "peak": [pd.concat(rows)["count"].max()]})

    minutes = events(spark, work).withWatermark("ts", "0 seconds").groupBy(F.window("ts", "1 minute"), "user").count()
    grouped = minutes.select(F.window_time("window").alias("at"), "user", "count").groupBy("user")
    peaks = grouped.transformWithStateInPandas(Peak(), "user STRING, peak LONG", "append", "EventTime")
    steps(peaks, work, [("ann", 1, 1), ("ann", 1, 2), ("bob", 1, 100)])
    expect(written(spark, work), ("ann", 2))


def state_expires_and_clock_timers_fire(spark: SparkSession, work: Path) -> None:
    class Brief(StatefulProcessor):
        def init(self, handle: Any) -> None:
            self.handle = handle
            self.lasting = handle.getValueState("lasting", "n INT", 3_600_000)
            self.value = handle.getValueState("value", "n INT", 100)
            self.items = handle.getListState("items", "n INT", 100)
            self.entries = handle.getMapState("entries", "n INT", "m INT", 100)

        def report(self) -> Frames:
            variables = (self.lasting, self.value, self.items, self.entries)
            yield pd.DataFrame({"exist": [[variable.exists() for variable in variables]]})

        def handleInputRows(self, key: Any, rows: Frames, timerValues: Any) -> Frames:
            self.lasting.update((1,))
            self.value.update((1,))
            self.items.appendList([(1,), (2,)])
            self.entries.updateValue((1,), (1,))
            self.handle.registerTimer(timerValues.getCurrentProcessingTimeInMs() + 200)
            return self.report()

        def handleExpiredTimer(self, key: Any, timerValues: Any, expiredTimerInfo: Any) -> Frames:
            return self.report()

    grouped = events(spark, work).groupBy("user")
    reports = grouped.transformWithStateInPandas(Brief(), "exist ARRAY<BOOLEAN>", "update", "ProcessingTime")
    arrive(work, ("ann", 1, 0))
    query = reports.writeStream.format("memory").queryName("brief").outputMode("update").start()
    wait_until(lambda: not query.isActive or spark.table("brief").count() == 2, "the timer")
    query.stop()
    expect(spark.table("brief"), ([True] * 4,), ([True, False, False, False],))


def initial_state_is_taken_once_in_streams_and_batches(spark: SparkSession, work: Path) -> None:
    class Balance(StatefulProcessor):
        def init(self, handle: Any) -> None:
            self.total = handle.getValueState("total", "total LONG")

        def handleInitialState(self, key: Any, initialState: Any, timerValues: Any) -> None:
            opening = initialState.opening
            self.total.update((opening if isinstance(initialState, Row) else opening.sum(),))

        def handleInputRows(self, key: Any, rows: Any, timerValues: Any) -> Any:
            pieces = list(rows)
            total = (self.total.get() or (0,))[0] + sum(pd.Series(piece.amount).sum() for piece in pieces)
            self.total.update((total,))
            row = Row(user=key[0], total=int(total))
            yield row if isinstance(pieces[0], Row) else pd.DataFrame([row.asDict()])

    initial = spark.createDataFrame([("ann", 100), ("cy", 7)], "user STRING, opening INT").groupBy("user")
    arguments = (Balance(), "user STRING, total LONG", "append", "none", initial)
    balances = events(spark, work).groupBy("user").transformWithStateInPandas(*arguments)
    steps(balances, work, [("ann", 1, 0), ("bob", 2, 0)], [("ann", 1, 0), ("cy", 1, 0)])
    expect(written(spark, work), ("ann", 101), ("bob", 2), ("ann", 102), ("cy", 8))
    batch = spark.createDataFrame([("ann", 1), ("ann", 2), ("bob", 2)], "user STRING, amount INT").groupBy("user")
    expect(batch.transformWithStateInPandas(*arguments), ("ann", 103), ("bob", 2))
    expect(batch.transformWithState(*arguments), ("ann", 103), ("bob", 2))


def misuse_of_state_is_named(spark: SparkSession, work: Path) -> None:
    class Impatient(StatefulProcessor):
        def init(self, handle: Any) -> None:
            self.handle = handle

        def handleInputRows(self, key: Any, rows: Frames, timerValues: Any) -> Frames:
            self.handle.registerTimer(int(time.time() * 1000))
            return iter([])

    def visit(key: tuple[str], frames: Frames, state: GroupState) -> Frames:
        state.setTimeoutDuration(5)
        return iter([])

    arrive(work, ("ann", 1, 0))
    grouped = events(spark, work).groupBy("user")

    def visited(timeout: str) -> None:
        catch_up(grouped.applyInPandasWithState(visit, "n INT", "n INT", "append", timeout), work)

    assert "watermark" in failure(lambda: visited("EventTimeTimeout"), AnalysisException).lower()
    assert "CANNOT_WITHOUT" in failure(lambda: visited("NoTimeout"), StreamingQueryException)
    impatient = grouped.transformWithStateInPandas(Impatient(), "n INT", "append", "none")
    assert "timer" in failure(lambda: catch_up(impatient, work / "other"), StreamingQueryException).lower()


PROGRAMS: list[Program] = [
    group_state_keeps_its_types,
    event_time_timeouts_follow_the_watermark,
    processing_time_timeouts_fire_without_rows,
    many_groups_keep_their_own_rows_and_dtypes,
    lists_and_maps_last,
    large_maps_answer_entry_by_entry,
    event_timers_feed_a_later_window,
    a_processor_follows_a_windowed_aggregate,
    state_expires_and_clock_timers_fire,
    initial_state_is_taken_once_in_streams_and_batches,
    misuse_of_state_is_named,
]
