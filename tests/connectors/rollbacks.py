"""What the checks of rollback share: a right job, a faulty deploy, and a table that must end as the batch answer."""

import json
import subprocess
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from harness import Job

Rows = Counter[tuple[object, ...]]
# Four epochs share a commit, so most rollbacks cut one in two.
EVENTS = """
SET checkpoint.commit_every = '4 epochs';
CREATE SOURCE events (id BIGINT, team STRING)
  WITH (connector = 'file', path = 'in', format = 'json', max_files_per_epoch = 1);
CREATE SINK out WITH ({sink});
INSERT INTO out {query}"""


@dataclass(frozen=True)
class Case:
    """Each query gives the columns `team` and `n`."""

    name: str
    options: str
    query: str


TOTALS = "SELECT team, sum(id) AS n FROM events GROUP BY team"
CASES = [
    # Rows repeat, within an epoch and across epochs.
    Case("appended", "", "SELECT team, id % 4 AS n FROM events"),
    Case("whole", ", output_mode = 'complete'", TOTALS),
    Case("upserted", ", output_mode = 'update', key = 'team'", TOTALS),
    Case("changed", ", output_mode = 'changelog', key = 'team'", f"{TOTALS} HAVING sum(id) % 3 > 0"),
]


def feed(job: Job, epochs: range) -> None:
    """Writes a file for each epoch. Teams come and go, and one is null."""
    (job.folder / "in").mkdir(exist_ok=True)
    for epoch in epochs:
        teams = [None, 'a, "b"', f"t{epoch % 5}", f"u{epoch // 3}", 'a, "b"']
        rows = ({"id": epoch * 7 + at * 4, "team": team} for at, team in enumerate(teams))
        (job.folder / "in" / f"{epoch:03}.json").write_text("".join(json.dumps(row) + "\n" for row in rows))


def command(job: Job, *words: str, status: int = 0) -> str:
    """Runs a command that takes no job file, and gives all that it printed."""
    done = subprocess.run(
        [job.binary, *words], cwd=job.folder, env=job.env, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, f"{words} ended with status {done.returncode}: {done.stderr}"
    return done.stdout + done.stderr


def batch_answer(job: Job, case: Case, epochs: int) -> Rows:
    with Job(job.binary, EVENTS.format(sink="connector = 'console', format = 'json'", query=case.query)) as batch:
        feed(batch, range(epochs))
        return Counter((row.get("team"), row["n"]) for row in map(json.loads, batch.run(command="batch").splitlines()))


def roll_back_a_faulty_deploy(job: Job, case: Case, sink: str, table: Callable[[], Rows], *flags: str) -> None:
    right = EVENTS.format(sink=sink + case.options, query=case.query)
    whole = batch_answer(job, case, 14)
    job.write(right)
    feed(job, range(8))
    job.run()
    job.write(right.replace("FROM events", "FROM events WHERE id % 2 = 0"))
    feed(job, range(8, 14))
    job.run()
    assert table() != whole, case
    job.write(right)
    for epoch in (6, 5):
        command(job, "rollback", "checkpoint", "--to", str(epoch), *flags)
        assert table() == batch_answer(job, case, epoch + 1), (case, epoch)
    job.run()
    assert table() == whole, case
    # This passes the earlier rollbacks, and what they left of a commit.
    command(job, "rollback", "checkpoint", "--to", "1", *flags)
    assert table() == batch_answer(job, case, 2), case
    job.run()
    assert table() == whole, case
