"""Results as an SVG: the workloads' rows a second as bars, and Nexmark's times as dots."""

import math
from html import escape

from suite.results import NAMES, Record, Results
from suite.table import count

# Okabe and Ito's colours, which the colour-blind can tell apart. DuckDB, the yardstick, is grey.
COLOURS = {"rillway": "#0072b2", "spark": "#e69f00", "flink": "#009e73", "duckdb": "#a0a7ae"}
INK, FAINT, RULE = "#1f2328", "#59636e", "#e3e6ea"
WIDTH, MARGIN = 900, 24
COLUMNS, PANEL_HEIGHT, BAR_HEIGHT = 4, 112, 19
PLOT_HEIGHT = 220


def text(x: float, y: float, words: str, size: int = 12, fill: str = INK, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}" fill="{fill}" {more}>{escape(words)}</text>'


def heading(y: float, title: str, hint: str) -> list[str]:
    return [text(MARGIN, y, title, 16, more='font-weight="600"'), text(MARGIN, y + 18, hint, fill=FAINT)]


def rate(rows_per_second: float) -> str:
    scale, unit = next(it for it in ((1e6, " M"), (1e3, " k"), (0, "")) if rows_per_second >= it[0])
    value = rows_per_second / (scale or 1)
    return f"{value:.{0 if value >= 100 else 1 if value >= 1 else 2}f}{unit}"


def panel(x: float, y: float, width: float, name: str, record: Record) -> list[str]:
    timings = {engine: timing for engine in NAMES if (timing := record.of(engine))}
    shapes = [text(x, y, name, 13, more='font-weight="600"')]
    for place, engine in enumerate(NAMES):
        top, left = y + 9 + place * BAR_HEIGHT, x + 54
        shapes.append(text(x, top + 12, NAMES[engine], fill=FAINT))
        if not (timing := timings.get(engine)):
            shapes.append(text(left, top + 12, "not run", fill=FAINT))
            continue
        length = max(1, (width - 118) * min(it.seconds for it in timings.values()) / timing.seconds)
        shapes.append(f'<rect x="{left:.1f}" y="{top}" width="{length:.1f}" height="15" fill="{COLOURS[engine]}"/>')
        label = f"{'' if timing.runs else 'under '}{rate(record.rows / timing.seconds)}"
        shapes.append(text(left + length + 5, top + 12, label))
    return shapes


def dot(x: float, y: float, engine: str, is_filled: bool = True) -> str:
    colour = COLOURS[engine]
    fill = colour if is_filled else "none"
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{fill}" stroke="{colour}" stroke-width="1.5"/>'


def dots(y: float, records: dict[str, Record]) -> list[str]:
    times = [timing.seconds for record in records.values() for engine in NAMES if (timing := record.of(engine))]
    low, high = math.log10(min(times, default=1) / 1.3), math.log10(max(times, default=1) * 1.3)
    left = MARGIN + 40
    step = (WIDTH - MARGIN - left) / len(records)

    def height(seconds: float) -> float:
        return y + PLOT_HEIGHT * (high - math.log10(seconds)) / (high - low)

    shapes = []
    for tick in (digit * 10.0**power for power in range(math.floor(low), math.ceil(high)) for digit in (1, 3)):
        if low <= math.log10(tick) <= high:
            shapes.append(f'<path d="M{left} {height(tick):.1f}H{WIDTH - MARGIN}" stroke="{RULE}"/>')
            shapes.append(text(left - 6, height(tick) + 4, f"{tick:g} s", fill=FAINT, more='text-anchor="end"'))
    for place, (name, record) in enumerate(records.items()):
        x = left + (place + 0.5) * step
        shapes.append(f'<path d="M{x:.1f} {y}v{PLOT_HEIGHT}" stroke="{RULE}"/>')
        shapes.append(text(x, y + PLOT_HEIGHT + 16, name, more='text-anchor="middle"'))
        for engine in reversed(NAMES):
            if timing := record.of(engine):
                # Side by side, so that equal times do not hide each other.
                aside = 2.5 if engine in ("flink", "duckdb") else -2.5
                shapes.append(dot(x + aside, height(timing.seconds), engine, timing.runs > 0))
    for place, engine in enumerate(NAMES):
        x = WIDTH - MARGIN - (len(NAMES) - place) * 72
        shapes += [dot(x, y - 34, engine), text(x + 10, y - 30, NAMES[engine])]
    return shapes


def render(results: Results) -> str:
    shapes, y = [], MARGIN + 10
    if records := results.suite("workloads"):
        hint = "Longer is faster; each workload has its own scale. DuckDB answers once, with no state or checkpoint."
        shapes += heading(y, "Input rows a second", hint)
        width = (WIDTH - 2 * MARGIN) / COLUMNS
        for place, (name, record) in enumerate(records.items()):
            row, column = divmod(place, COLUMNS)
            shapes += panel(MARGIN + column * width, y + 48 + row * PANEL_HEIGHT, width, name, record)
        y += 60 + math.ceil(len(records) / COLUMNS) * PANEL_HEIGHT
    if records := results.suite("nexmark"):
        hint = "Lower is faster; the scale is logarithmic. A ring is a run that was stopped."
        shapes += heading(y, f"Nexmark: time for {count(results.nexmark_events)} events", hint)
        shapes += dots(y + 32, records)
        y += 78 + PLOT_HEIGHT
    versions = ", ".join(f"{NAMES[engine]} {version.split()[0]}" for engine, version in results.versions.items())
    shapes.append(text(MARGIN, y, f"{results.machine}. {versions}.", 11, FAINT))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 18}" width="{WIDTH}" role="img"',
            ' font-family="system-ui, Helvetica, Arial, sans-serif">',
            "<title>rillway beside Spark, Flink and DuckDB</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
