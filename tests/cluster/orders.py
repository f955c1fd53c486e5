"""A small stateful job, its input, and its right answer."""

import json
import random
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from harness import Job, Json

SOURCE = """
CREATE SOURCE orders (id BIGINT, item INT, amount BIGINT, ts TIMESTAMP, WATERMARK FOR ts DELAY '5 minutes')
  WITH (connector = 'file', path = 'in', format = 'json', settle_time = '0 seconds', max_files_per_epoch = 4);
CREATE TABLE items (item INT, kind STRING) WITH (connector = 'file', path = 'items', format = 'json');
"""
FILES = "connector = 'file', path = 'out', format = 'json'"
# Two shuffles: repeats are dropped by id, and the rest is summed by kind and minute.
TOTALS = """
SELECT kind, unix_seconds(window.start) AS start, count(*) AS n, sum(amount) AS total
FROM (SELECT DISTINCT ON (id, ts) * FROM orders) JOIN items USING (item) GROUP BY kind, window(ts, '1 minute')"""
COPY = "SELECT id, kind FROM orders JOIN items USING (item)"
ITEMS = 40


def job_text(query: str, sink: str = FILES) -> str:
    return f"{SOURCE}CREATE SINK result WITH ({sink});\nINSERT INTO result {query};\n"


class Orders:
    """Feeds a job's folder. Each file has half a minute of orders, and with `repeats` some of the file before it."""

    def __init__(self, job: Job, rows: int = 100, repeats: bool = True) -> None:
        self.folder, self.rows, self.repeats, self.files = job.folder, rows, repeats, 0
        self.sent = 0
        (self.folder / "in").mkdir()
        (self.folder / "items").mkdir()
        self._write(self.folder / "items/all.json", [{"item": item, "kind": f"k{item % 7}"} for item in range(ITEMS)])

    def add(self, files: int = 1) -> None:
        for _ in range(files):
            ids = [*range(self.files * self.rows, (self.files + 1) * self.rows)]
            if self.repeats and self.files:
                ids += random.Random(self.files).sample(range(ids[0] - self.rows, ids[0]), self.rows // 10)
            self._write(self.folder / f"in/{self.files:05}.json", [self._order(number) for number in ids])
            self.files, self.sent = self.files + 1, self.sent + len(ids)

    def add_again(self, files: Iterable[int]) -> None:
        """Adds a file that has the first order of each of `files`."""
        rows = [self._order(file * self.rows) for file in files]
        self._write(self.folder / f"in/{self.files:05}.json", rows)
        self.files, self.sent = self.files + 1, self.sent + len(rows)

    def assert_totals(self, rows: list[Json] | None = None) -> None:
        counts, totals = Counter[tuple[str, int]](), Counter[tuple[str, int]]()
        for number in range(self.files * self.rows):
            key = (f"k{number % ITEMS % 7}", self._second(number) // 60 * 60)
            counts[key] += 1
            totals[key] += number % 13
        found = [(it["kind"], it["start"], it["n"], it["total"]) for it in (self.output() if rows is None else rows)]
        wanted = [(*key, counts[key], totals[key]) for key in counts]
        assert wanted and sorted(found) == sorted(wanted), sorted(set(found) ^ set(wanted))[:5] or "rows came twice"

    def assert_copy(self, rows: list[Json] | None = None) -> None:
        found = sorted((row["id"], row["kind"]) for row in (self.output() if rows is None else rows))
        wanted = [(number, f"k{number % ITEMS % 7}") for number in range(self.files * self.rows)]
        assert wanted and found == wanted, f"{len(found)} rows in place of {len(wanted)}"

    def output(self) -> list[Json]:
        return [json.loads(line) for file in self.folder.glob("out/*.json") for line in file.read_text().splitlines()]

    def _second(self, number: int) -> int:
        return 1_767_225_600 + number * 30 // self.rows

    def _order(self, number: int) -> Json:
        second = self._second(number) - 1_767_225_600
        time = f"2026-01-{1 + second // 86400:02}T{second // 3600 % 24:02}:{second // 60 % 60:02}:{second % 60:02}Z"
        return {"id": number, "item": number % ITEMS, "amount": number % 13, "ts": time}

    @staticmethod
    def _write(path: Path, rows: list[Json]) -> None:
        hidden = path.with_name(".new")
        hidden.write_text("".join(json.dumps(row) + "\n" for row in rows))
        hidden.rename(path)
