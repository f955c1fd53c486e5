"""What a run has measured so far, and its JSON file."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path

VERSION = 1

Figures = dict[str, float]  # `seconds`, and where they are known `peak_mb`, `rows_out` and `stateful`.

# A series is an engine, or one of these ways to run one.
SPARK_ROCKSDB = "spark-rocksdb"
ONE_CORE = "rillway-one-core"
# Two runs side by side, each on a core of its own: the most that the machine gives for its second core.
PAIR = "rillway-pair"
SHORT = "rillway-short"
LONG = "rillway-long"
FIRST_EPOCH = "rillway-first-epoch"

NAMES = {"rillway": "rillway", "spark": "Spark", "flink": "Flink", "duckdb": "DuckDB"}


class Failed(Exception):
    """An engine gave no result."""


class TooSlow(Exception):
    """An engine was stopped at its time limit."""


@dataclass(frozen=True)
class Timing:
    """The median time of some runs and their peak memory. Without `runs`, the time is a limit that was passed."""

    seconds: float
    runs: int
    peak_mb: float | None = None


@dataclass
class Record:
    """All that is known of one case. The keys are series."""

    suite: str
    about: str
    rows: int
    runs: dict[str, list[Figures]] = field(default_factory=dict)
    stopped_at: dict[str, float] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)
    # The rows and the checksum of each answer that agreed with DuckDB's.
    agreed: dict[str, str] = field(default_factory=dict)
    flink_settings: dict[str, str] = field(default_factory=dict)

    def timing(self, series: str) -> Timing | None:
        if runs := self.runs.get(series):
            peak = max(run.get("peak_mb", 0) for run in runs)
            return Timing(statistics.median(run["seconds"] for run in runs), len(runs), peak or None)
        return Timing(self.stopped_at[series], 0) if series in self.stopped_at else None

    def better_store(self) -> str:
        """Goes by first runs, since the worse store has no others."""
        first = {it: self.runs[it][0]["seconds"] for it in ("spark", SPARK_ROCKSDB) if self.runs.get(it)}
        return min(first, key=first.__getitem__, default="spark")

    def of(self, engine: str) -> Timing | None:
        return self.timing(self.better_store() if engine == "spark" else engine)

    def ratio(self, above: str, below: str) -> float | None:
        one, other = self.of(above), self.of(below)
        return one.seconds / other.seconds if one and other else None

    def faster_peer(self) -> str | None:
        times = {peer: timing.seconds for peer in ("spark", "flink") if (timing := self.of(peer))}
        return min(times, key=times.__getitem__, default=None)


@dataclass
class Results:
    date: str
    machine: str
    runs: int
    nexmark_events: int
    short_epochs: int
    versions: dict[str, str] = field(default_factory=dict)
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    records: dict[str, Record] = field(default_factory=dict)
    # Answers that differ, and failures of rillway. Any of them fails the run.
    problems: list[str] = field(default_factory=list)

    def suite(self, name: str) -> dict[str, Record]:
        return {case: record for case, record in self.records.items() if record.suite == name}

    def save(self, file: Path) -> None:
        unfinished = file.with_name(f".{file.name}")
        unfinished.write_text(json.dumps({"version": VERSION, **asdict(self)}, indent=1) + "\n")
        unfinished.replace(file)

    @staticmethod
    def load(file: Path) -> "Results":
        stored = json.loads(file.read_text())
        if stored.pop("version", None) != VERSION:
            raise ValueError(f"it holds no results of version {VERSION}")
        return Results(**stored | {"records": {name: Record(**it) for name, it in stored["records"].items()}})
