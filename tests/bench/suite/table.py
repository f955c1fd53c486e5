"""Results as Markdown, and their place in the manual."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from suite.goals import goals
from suite.results import FIRST_EPOCH, LONG, NAMES, ONE_CORE, PAIR, SHORT, SPARK_ROCKSDB, Record, Results

BEGIN = "<!-- `cargo xtask bench` writes from here -->"
END = "<!-- `cargo xtask bench` writes up to here -->"
CHART = (
    "![Rows a second on seven workloads, and times on Nexmark, for rillway, Spark, Flink and DuckDB](images/bench.svg)"
    "\n\n[`bench.json`](bench.json) has every run's figures."
)
NOTHING = "–"


def grid(headings: list[str], rows: Iterable[list[str]], text_columns: int = 1) -> str:
    rule = "|" + "---|" * text_columns + "--:|" * (len(headings) - text_columns)
    head, *lines = (f"| {' | '.join(row)} |" for row in [headings, *rows])
    return "\n".join([head, rule, *lines])


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def seconds(results: Results, record: Record, series: str) -> str:
    if not (timing := record.of(series)):
        return NOTHING
    store = " R" if series == "spark" and record.better_store() == SPARK_ROCKSDB else ""
    fewer = f" ({timing.runs})" if 0 < timing.runs < results.runs else ""
    return f"{'' if timing.runs else 'over '}{figure(timing.seconds)}{store}{fewer}"


def ratio(record: Record, above: str | None, below: str) -> str:
    if not above or not (value := record.ratio(above, below)):
        return NOTHING
    timing = record.of(above)
    return f"{'' if timing and timing.runs else 'over '}{figure(value)}x"


def megabytes(record: Record, series: str) -> str:
    timing = record.of(series)
    return f"{timing.peak_mb:,.0f}" if timing and timing.peak_mb else NOTHING


def count(rows: int) -> str:
    return f"{rows / 1e6:g} million" if rows >= 1e6 else f"{rows:,}"


def listed(settings: dict[str, str]) -> str:
    return "<br>".join(f"`{key}={value}`" for key, value in settings.items()) or "The defaults"


def notes(records: dict[str, Record]) -> str:
    """Why each missing figure is missing."""
    cases = defaultdict(list)
    for name, record in records.items():
        for series, reason in record.not_run.items():
            engine = "Spark on RocksDB" if series == SPARK_ROCKSDB else NAMES.get(series, series)
            # A reason may quote an engine's error, which is not Markdown.
            start, failed, error = reason.partition("it failed: ")
            quoted = f"{start}{failed}`{' '.join(error.replace('`', ' ').split())}`" if failed else reason
            cases[engine, series in record.runs, quoted].append(f"`{name}`")
    return "\n".join(
        f"- {engine} {'did not repeat' if ran else 'did not run'} {', '.join(names)}: {why}."
        for (engine, ran, why), names in cases.items()
    )


def workloads(results: Results) -> list[str]:
    records = results.suite("workloads")
    times = [
        [f"`{name}`: {it.about}", count(it.rows), *(seconds(results, it, engine) for engine in NAMES)]
        + [ratio(it, "spark", "rillway"), ratio(it, "flink", "rillway"), ratio(it, "rillway", "duckdb")]
        for name, it in records.items()
    ]
    against = ["Speed against Spark", "Against Flink", "Time against DuckDB"]
    memory = [[f"`{name}`", *(megabytes(it, engine) for engine in NAMES)] for name, it in records.items()]
    scaling = [
        [f"`{name}`", seconds(results, it, ONE_CORE), ratio(it, ONE_CORE, "rillway"), ratio(it, ONE_CORE, PAIR)]
        + [f"{seconds(results, it, SHORT)}, {seconds(results, it, LONG)}", ratio(it, LONG, SHORT)]
        + [f"{megabytes(it, SHORT)}, {megabytes(it, LONG)}", seconds(results, it, FIRST_EPOCH)]
        for name, it in records.items()
        if ONE_CORE in it.runs
    ]
    cores = ["One core, s", "Two cores against one", "The machine's ceiling"]
    sizes = ["Short and long input, s", "Long against short", "Their memory, MB"]
    parts = [
        "### The workloads",
        grid(["Workload, in seconds", "Input rows", *NAMES.values(), *against], times),
        notes(records),
        grid(["Peak memory, MB", *NAMES.values()], memory),
    ]
    if scaling:
        parts += [
            (
                f"The short input is a stream's first {results.short_epochs} epochs, or all 100 of `small_epochs`. "
                "The long one has ten times as many, of the same size.\n"
                "The machine's ceiling is what two separate runs, each on one core, get done against one such run alone."
            ),
            grid(["rillway", *cores, *sizes, "Start to first epoch's end, s"], scaling),
        ]
    return parts if records else []


def nexmark(results: Results) -> list[str]:
    records = results.suite("nexmark")
    rows = [
        [f"`{name}`: {it.about}", *(seconds(results, it, engine) for engine in NAMES)]
        + [ratio(it, it.faster_peer(), "rillway"), ", ".join(megabytes(it, engine) for engine in NAMES)]
        for name, it in records.items()
    ]
    headings = ["Query, in seconds", *NAMES.values(), "Speed against the faster of Spark and Flink", "Their memory, MB"]
    title = f"### Nexmark, on {count(results.nexmark_events)} events"
    return [title, grid(headings, rows), notes(records)] if records else []


def render(results: Results) -> str:
    verdicts = {True: "met", False: "**missed**", None: "not measured"}
    rows = [[goal.subject, goal.wanted, goal.measured, verdicts[goal.is_met]] for goal in goals(results)]
    agreed = sum(len(record.agreed) for record in results.records.values())
    settings = [[NAMES[it], version, listed(results.settings[it])] for it, version in results.versions.items()]
    settings += [
        [f"Flink, for `{name}`", "", listed(record.flink_settings)]
        for name, record in results.records.items()
        if record.flink_settings
    ]
    parts = [
        (
            f"Measured on {results.date}, on {results.machine}. {agreed} answers agreed with DuckDB's.\n"
            f"A time is the median of {results.runs} runs, or of as many as its brackets say. "
            'R marks Spark on RocksDB, and "over" a run that was stopped.'
        ),
        "\n".join(f"- **{' '.join(problem.split())}**" for problem in results.problems),
        grid(["Goal", "Wanted", "Measured", "Result"], rows, text_columns=4),
        *workloads(results),
        *nexmark(results),
        "### Versions and settings",
        grid(["Engine", "Version", "Settings"], settings, text_columns=3),
    ]
    return "\n\n".join(part for part in parts if part)


def rewrite(page: Path, results: Results) -> None:
    before, begin, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not begin or not end:
        raise ValueError(f"{page} needs the lines {BEGIN} and {END}")
    page.write_text(f"{before}{BEGIN}\n\n{CHART}\n\n{render(results)}\n\n{END}{after}")
