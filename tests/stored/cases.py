"""The jobs whose checkpoints are kept as fixtures. Each has read `BEFORE` in its fixture, and gets `AFTER` in the check."""

from dataclasses import dataclass
from typing import Any

Row = dict[str, Any]


def event(number: int) -> Row:
    minute = number + number // 10 * 4
    return {"id": number, "user": f"u{number % 3}", "amount": number * 7 % 11, "ts": f"2024-01-01T00:{minute:02}:00Z"}


# They share users, windows, a session and one whole row, so an answer is right only if the stored state was used.
BEFORE = [event(number) for number in range(17)]
AFTER = [event(number) for number in range(16, 34)]

COLUMNS = "id BIGINT, user STRING, amount BIGINT, ts TIMESTAMP"
EVENTS = f"""CREATE SOURCE events ({COLUMNS}, WATERMARK FOR ts DELAY '5 minutes')
  WITH (connector = 'file', path = 'in', format = 'json', max_rows_per_epoch = 10);"""
PRICES = f"""CREATE SOURCE prices ({COLUMNS}, WATERMARK FOR ts DELAY '5 minutes')
  WITH (connector = 'file', path = 'in', format = 'json', max_rows_per_epoch = 10);"""
LINES = (
    """CREATE SOURCE lines WITH (connector = 'socket', host = '127.0.0.1', port = '${PORT}', max_rows_per_epoch = 5);"""
)

ONCE_EACH = "SELECT DISTINCT ON (id) id, user FROM events"
TOTALS = "SELECT user, sum(amount) AS total FROM events GROUP BY user"


@dataclass(frozen=True)
class Case:
    name: str
    query: str
    mode: str = "append"
    # A class of `sinks`, and more options for it.
    sink: str = "Files"
    options: str = ""
    sources: str = EVENTS
    flags: tuple[str, ...] = ()
    # Whether the run that writes the fixture ends by kill -9.
    is_killed: bool = False
    # Whether that run is on two workers. The check's is always in one process.
    is_on_cluster: bool = False


OPERATORS = [
    Case(
        "aggregate",
        "SELECT user, count(*) AS n, sum(amount) AS total, avg(amount) AS mean, min(ts) AS earliest, "
        "max_by(amount, id) AS latest, round(stddev(amount), 6) AS spread, approx_count_distinct(id) AS ids, "
        "percentile_approx(amount, 0.5) AS middle, sort_array(collect_list(amount)) AS amounts, "
        "collect_set(amount) AS kinds FROM events GROUP BY user",
        "update",
    ),
    Case("count-distinct", "SELECT user, count(DISTINCT amount) AS n FROM events GROUP BY user", "complete"),
    Case(
        "sliding-window",
        "SELECT user, window.start, sum(amount) AS total FROM events "
        "GROUP BY user, window(ts, '10 minutes', '5 minutes')",
    ),
    Case(
        "session",
        "SELECT user, session_window.start, count(*) AS n FROM events GROUP BY user, session_window(ts, '4 minutes')",
    ),
    Case("dedup", ONCE_EACH),
    Case("dedup-within-watermark", "SELECT id FROM dedup_within_watermark(events, id)"),
    Case(
        "join",
        "SELECT a.id, b.id AS next FROM events a LEFT JOIN events b "
        "ON a.user = b.user AND b.ts > a.ts AND b.ts <= a.ts + INTERVAL 4 MINUTES",
    ),
    Case(
        "temporal-join",
        "SELECT e.id, p.amount FROM events e JOIN prices FOR SYSTEM_TIME AS OF e.ts AS p ON p.user = e.user",
        sources=EVENTS + PRICES,
    ),
    Case("running", "SELECT id, sum(amount) OVER (PARTITION BY user ORDER BY ts) AS so_far FROM events"),
    Case(
        "top-n",
        "SELECT user, id FROM events QUALIFY row_number() OVER (PARTITION BY user ORDER BY amount DESC, id) <= 2",
        "changelog",
    ),
    Case("window-function", "SELECT id, max(id) OVER (PARTITION BY user) AS last FROM events", "changelog"),
    Case("retractions", f"SELECT max(total) AS most, sum(total) AS total FROM ({TOTALS})", "changelog"),
    Case("limit", "SELECT 1 AS one FROM events LIMIT 20"),
    Case("kept-result", f"{ONCE_EACH} ORDER BY id", "complete"),
]

STORES = [
    Case("memory-store", TOTALS, "update"),
    Case("rocksdb-store", TOTALS, "update", flags=("--set", "state.backend=rocksdb")),
    Case("continuous", TOTALS, "update", flags=("--executor", "continuous")),
    Case("cluster", ONCE_EACH, is_on_cluster=True),
    Case("replay", TOTALS, "update", flags=("--set", "checkpoint.state_every=100 epochs"), is_killed=True),
]

CONNECTORS = [
    Case("file-sink", ONCE_EACH, sink="Parquet"),
    Case("file-rolling", ONCE_EACH, options=", roll_interval = '1 hour'", is_killed=True),
    Case("console", ONCE_EACH, sink="Console"),
    Case("delta-append", ONCE_EACH, sink="Delta"),
    Case("delta-merge", TOTALS, "update", sink="Delta", options=", key = 'user'"),
    Case("flight", ONCE_EACH, sink="Flight"),
    Case("flight-acknowledged", ONCE_EACH, sink="FlightInPart"),
    Case("kafka", ONCE_EACH, sink="Kafka"),
    Case("postgres", TOTALS, "update", sink="Postgres"),
    Case("dynamodb", TOTALS, "update", sink="DynamoDb"),
    Case("kinesis", ONCE_EACH, sink="Kinesis"),
    Case("pubsub", ONCE_EACH, sink="PubSub"),
    Case("spool", "SELECT value FROM lines", sources=LINES, flags=("--trigger", "1 hour"), is_killed=True),
]

CASES = OPERATORS + STORES + CONNECTORS
