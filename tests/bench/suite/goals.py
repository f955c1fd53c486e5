"""The project's goals for speed, and whether a run met them."""

import statistics
from dataclasses import dataclass

from suite.results import FIRST_EPOCH, LONG, ONE_CORE, SHORT, Results
from suite.seven import NOT_THROUGHPUT, UNBOUNDED_STATE

# Peak memory varies between runs, so this much more counts as the same.
SAME_MEMORY = 1.2

Values = dict[str, float | None]  # By case; None where it was not measured.


@dataclass(frozen=True)
class Goal:
    subject: str
    wanted: str
    measured: str
    is_met: bool | None


@dataclass(frozen=True)
class Bound:
    words: str  # "at least", "at most" or "under"
    value: float
    unit: str = "x"

    def holds(self, value: float) -> bool:
        return {"at least": value >= self.value, "at most": value <= self.value, "under": value < self.value}[
            self.words
        ]

    def show(self, value: float) -> str:
        """With enough digits that a miss does not look like the bound."""
        digits = 0 if value >= 100 or self.unit != "x" else 1 if value >= 10 else 2
        while digits < 4 and self.holds(round(value, digits)) != self.holds(value):
            digits += 1
        return f"{value:,.{digits}f}{self.unit}"

    def __str__(self) -> str:
        return f"{self.words} {self.value:,g}{self.unit}"


def judge(subject: str, bound: Bound, values: Values, mean: bool = False) -> Goal:
    """Holds each value to the bound, or their geometric mean. With a value missing, a goal is never met."""
    known = {name: value for name, value in values.items() if value is not None}
    if not known:
        return Goal(subject, str(bound), "", None)
    if mean:
        known = {"": statistics.geometric_mean(known.values())}
    low, high = bound.show(min(known.values())), bound.show(max(known.values()))
    measured = low if low == high else f"{low} to {high}"
    missed = [f"`{name}`" for name, value in known.items() if not bound.holds(value)]
    if missed and len(known) > 1:
        measured += f"; missed by {', '.join(missed) if len(missed) < len(known) else 'all'}"
    if absent := [f"`{name}`" for name, value in values.items() if value is None]:
        measured += f"; without {', '.join(absent)}"
    return Goal(subject, str(bound), measured, False if missed else None if absent else True)


def goals(results: Results) -> list[Goal]:
    every = results.suite("workloads")
    throughput = {name: it for name, it in every.items() if name != NOT_THROUGHPUT}

    def ratios(above: str, below: str) -> Values:
        return {name: it.ratio(above, below) for name, it in throughput.items()}

    def peak(name: str, series: str) -> float | None:
        timing = every[name].timing(series)
        return timing.peak_mb if timing else None

    def growth(name: str) -> float | None:
        short, long = peak(name, SHORT), peak(name, LONG)
        return long / short if short and long else None

    spark, duckdb = ratios("spark", "rillway"), ratios("rillway", "duckdb")
    small = {name: it.ratio("spark", "rillway") for name, it in every.items() if name == NOT_THROUGHPUT}
    nexmark = {
        name: it.ratio(peer, "rillway") for name, it in results.suite("nexmark").items() if (peer := it.faster_peer())
    }
    bounded = [name for name in every if name != UNBOUNDED_STATE]
    large = {name: peak(name, "rillway") for name in every if name == UNBOUNDED_STATE}
    longer = {name: it.ratio(LONG, SHORT) for name, it in every.items()}
    first = {name: it.timing(FIRST_EPOCH) for name, it in every.items() if name == NOT_THROUGHPUT}
    first_ms = {name: timing.seconds * 1000 if timing else None for name, timing in first.items()}
    return [
        judge("Speed against Spark, each throughput workload", Bound("at least", 5), spark),
        judge("Their geometric mean", Bound("at least", 12), spark, mean=True),
        judge("Speed against Flink, each", Bound("at least", 4), ratios("flink", "rillway")),
        judge("Time against DuckDB's batch run, each", Bound("at most", 1.5), duckdb),
        judge("Their geometric mean", Bound("at most", 1), duckdb, mean=True),
        judge(f"Speed of `{NOT_THROUGHPUT}` against Spark", Bound("at least", 50), small),
        judge("Nexmark against the faster peer, geometric mean", Bound("at least", 4), nexmark, mean=True),
        judge("Peak memory, each workload", Bound("under", 500, " MB"), {it: peak(it, "rillway") for it in bounded}),
        judge(f"But for `{UNBOUNDED_STATE}`", Bound("under", 1000, " MB"), large),
        judge("Two cores against one, each throughput workload", Bound("at least", 1.7), ratios(ONE_CORE, "rillway")),
        judge("Ten times the input: time", Bound("at most", 11), longer),
        judge("Its memory, where state is bounded", Bound("at most", SAME_MEMORY), {it: growth(it) for it in bounded}),
        judge(
            f"From the process's start to the end of `{NOT_THROUGHPUT}`'s first epoch",
            Bound("under", 100, " ms"),
            first_ms,
        ),
    ]
