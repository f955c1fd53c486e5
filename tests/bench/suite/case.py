"""A query with its input, its spelling for each engine, and how its answers are compared."""

from dataclasses import dataclass, field
from pathlib import Path

from workloads import PARTITIONS, Stream

DELAY_SECONDS = 10

Settings = dict[str, str]


def literal(path: Path) -> str:
    """A string in DuckDB's or Flink's SQL."""
    return "'" + str(path).replace("'", "''") + "'"


@dataclass(frozen=True)
class Table:
    """A static table in one JSON file; `select` is the DuckDB query that makes it."""

    columns: str
    select: str


@dataclass(frozen=True)
class Query:
    """A query in Spark's dialect. In update mode, a row replaces the earlier one with the same `key` columns."""

    sql: str
    output_mode: str = "append"
    key: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cannot:
    """Stands in place of a query that an engine cannot run."""

    reason: str


@dataclass(frozen=True)
class Case:
    """Every spelling gives the same columns in the same order."""

    name: str
    about: str
    # For each view, the stream's folder and what it holds.
    streams: dict[str, tuple[str, Stream]]
    rillway: Query
    spark: Query | Cannot
    flink: str | Cannot
    duckdb: str
    tables: dict[str, Table] = field(default_factory=dict)
    # Those that suit this query better than Flink's usual ones.
    flink_settings: Settings = field(default_factory=dict)
    # Spark cannot be drained. A window is closed in any case if its start, the first timestamp column, is this many
    # seconds before the last window's.
    closed_after: int | None = None
    # For an answer that depends on the clock: DuckDB SQL over `answer` that gives the part which does not.
    invariant: str | None = None
    # Without it, rillway's default bound on bytes cuts the epochs.
    files_per_epoch: int | None = PARTITIONS

    @property
    def rows(self) -> int:
        return sum(stream.rows for _, stream in self.streams.values())

    def cannot(self, engine: str) -> Cannot | None:
        spelling = {"spark": self.spark, "flink": self.flink}.get(engine)
        return spelling if isinstance(spelling, Cannot) else None
