"""Takes the README's picture of the page: `picture.py BINARY docs/images/page.png [SECONDS]`."""

import math
import random
import sys
import time
from datetime import UTC, datetime

from served import Served
from tools import browser_page

TICKS = """CREATE SOURCE {0} (timestamp TIMESTAMP, value BIGINT, WATERMARK FOR timestamp DELAY '2 seconds')
  WITH (connector = 'rate', rows_per_second = {1});"""
FILES = """CREATE SOURCE {0} ({1}, ts TIMESTAMP, WATERMARK FOR ts DELAY '3 seconds')
  WITH (connector = 'file', path = '{0}', format = 'json', on_error = 'skip');"""
JOBS = [
    f"""{FILES.format("orders", "id BIGINT, country STRING")}
    {FILES.format("payments", "order_id BIGINT, amount DOUBLE")}
    CREATE SINK revenue WITH (connector = 'file', path = 'revenue', format = 'parquet');
    INSERT INTO revenue SELECT country, window.start, sum(amount) AS total FROM (
      SELECT country, amount, o.ts FROM orders o
      JOIN payments p ON id = order_id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL 5 SECONDS
    ) GROUP BY country, window(ts, '2 seconds')""",
    f"""{TICKS.format("views", 4000)} CREATE SINK top_pages WITH (connector = 'memory', output_mode = 'complete');
    INSERT INTO top_pages SELECT value % 40 AS page, count(*) AS views FROM views GROUP BY value % 40""",
    f"""{TICKS.format("pings", 300)} CREATE SINK sessions WITH (connector = 'noop');
    INSERT INTO sessions SELECT value % 997 AS device, count(*) AS pings FROM pings
    GROUP BY value % 997, session_window(timestamp, '2 seconds')""",
    f"""{FILES.format("orders", "id BIGINT")} {FILES.format("refunds", "id BIGINT")}
    CREATE SINK activity WITH (connector = 'noop');
    INSERT INTO activity SELECT count(*) AS events FROM (SELECT ts FROM orders UNION ALL SELECT ts FROM refunds)
    GROUP BY window(ts, '10 seconds')""",
]
COUNTRIES = ["BR", "CA", "DE", "ES", "FR", "GB", "IN", "IT", "JP", "KE", "MX", "NL", "SE", "US"]


def trade(served: Served, second: int) -> None:
    """Writes a second's orders, and the payments of most. A few are late or bad."""
    chance, now = random.Random(second), time.time()
    count = int(2600 + 900 * math.sin(second / 11) + 400 * math.sin(second / 3.7) + chance.random() * 250)
    ids = range(second * 10_000, second * 10_000 + count)

    def dated(lateness: float) -> str:
        return datetime.fromtimestamp(now - lateness, UTC).isoformat()

    orders = [
        {"id": id, "country": chance.choice(COUNTRIES), "ts": dated(60 if chance.random() < 0.002 else 1)} for id in ids
    ]
    payments = [{"order_id": id, "amount": "n/a" if chance.random() < 0.0005 else 9.5, "ts": dated(0)} for id in ids]
    served.put(f"orders/{second:06}.json", orders)
    served.put(f"payments/{second:06}.json", payments[: int(0.7 * count)])


def main(binary: str, path: str, seconds: str = "100") -> None:
    looks = {"color_scheme": "dark", "device_scale_factor": 1.5, "viewport": {"width": 1500, "height": 915}}
    with Served(binary) as served, browser_page(served.url, **looks) as page:
        (served.folder / "refunds").mkdir()
        trade(served, 0)
        for job in JOBS:
            served.post("/api/queries", {"sql": job, "trigger": "1 second"})
        began = time.monotonic()
        for second in range(1, int(seconds)):
            time.sleep(max(0.0, began + second - time.monotonic()))
            trade(served, second)
        page.get_by_role("navigation", name="Queries").get_by_text("revenue").click()
        page.locator(".chart").first.wait_for()
        page.screenshot(path=path)


if __name__ == "__main__":
    main(*sys.argv[1:])
