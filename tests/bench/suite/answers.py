"""Reduces what an engine wrote to its net rows, and compares those with DuckDB's batch answer."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from suite.case import Case

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class Answer:
    """Files of JSON lines. `weight` and `order` are DuckDB SQL over `json`, the line, and `line`, its number."""

    files: list[Path]
    columns: list[str]
    # The object that holds the columns.
    row: str = "json"
    weight: str = "1"
    # With a key, only its last row by `order` counts.
    key: tuple[str, ...] = ()
    order: str = "line"
    drained: bool = True


@dataclass(frozen=True)
class Verdict:
    """Each side's number of rows and checksum, and some rows that only one of them has."""

    got: str
    wanted: str
    examples: str

    @property
    def agrees(self) -> bool:
        return self.got == self.wanted

    def __str__(self) -> str:
        return f"{self.got}, but DuckDB has {self.wanted}. {self.examples}"


def load(db: "DuckDBPyConnection", answer: Answer) -> None:
    """Makes the table `got`, with the names and types of the table `wanted`."""
    types = {name: kind for name, kind, *_ in db.sql("DESCRIBE wanted").fetchall()}
    db.sql("CREATE TABLE got AS FROM wanted LIMIT 0")
    if not answer.files:
        return
    if len(answer.columns) != len(types):
        raise ValueError(f"the answer has the columns {answer.columns}, and DuckDB's has {list(types)}")
    values = ", ".join(f"CAST(texts[{n + 1}] AS {kind})" for n, kind in enumerate(types.values()))
    key = ", ".join(f"texts[{answer.columns.index(name) + 1}]" for name in answer.key)
    last = f"QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY place DESC) = 1" if key else ""
    db.execute(
        f"""INSERT INTO got
            WITH lines AS (SELECT json, row_number() OVER () AS line FROM read_ndjson_objects($files)),
            written AS (SELECT json_extract_string({answer.row}, $paths) AS texts, {answer.weight} AS weight,
                               {answer.order} AS place FROM lines {last}),
            net AS (SELECT texts, sum(weight)::BIGINT AS copies FROM written GROUP BY texts)
            SELECT {values} FROM (
              SELECT texts, unnest(range(if(copies < 0, error('deleted but never inserted: ' || texts::VARCHAR), copies)))
              FROM net)""",
        {"files": [str(file) for file in answer.files], "paths": [f'$."{name}"' for name in answer.columns]},
    )


def compare(db: "DuckDBPyConnection", case: Case, answer: Answer) -> Verdict:
    """`db` has the case's views."""
    db.sql(f"CREATE TABLE wanted AS {case.duckdb}")
    load(db, answer)
    kept = case.invariant or "FROM answer"
    if case.closed_after and not answer.drained:
        start = next(name for name, kind, *_ in db.sql("DESCRIBE wanted").fetchall() if kind == "TIMESTAMP")
        kept += f' WHERE "{start}" <= (SELECT max("{start}") FROM wanted) - INTERVAL {case.closed_after} SECOND'
    digests = []
    for side in ("got", "wanted"):
        db.sql(f"CREATE TABLE {side}_rows AS WITH answer AS (FROM {side}) SELECT it::VARCHAR AS text FROM ({kept}) it")
        [(rows, checksum)] = db.sql(f"SELECT count(*), sum(md5_number_lower(text)) FROM {side}_rows").fetchall()
        digests.append(f"{rows} rows with checksum {(checksum or 0) % 2**64:016x}")
    if not rows:
        raise ValueError("DuckDB's answer is empty, so there is nothing to compare. Use more input")
    if digests[0] == digests[1]:
        return Verdict(digests[0], digests[1], "")
    extra = db.sql("FROM got_rows EXCEPT ALL FROM wanted_rows LIMIT 2").fetchall()
    missing = db.sql("FROM wanted_rows EXCEPT ALL FROM got_rows LIMIT 2").fetchall()
    return Verdict(digests[0], digests[1], f"Extra: {extra}. Missing: {missing}")
