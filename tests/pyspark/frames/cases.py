"""Evaluates the cases in the `.txt` files beside this module, on whichever server the session talks to.

A line is `code --> answer`. The code gives a Column, which is selected from `df`, or a DataFrame, or a plain value.
The answer is the schema and the rows, the value, or `error`, the exception and its class. Rows are sorted, unless the
code sorts. A known difference is a second arrow: `code --> Spark's answer --> here our answer`. `#` starts a comment.
"""

import contextlib
import datetime
import functools
import io
import json
import logging
import operator
import os
import re
import time
import warnings
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, Row, SparkSession, Window, functions, types
from pyspark.sql.avro.functions import from_avro, to_avro

ARROW = " --> "
FILES = sorted(Path(__file__).parent.glob("*.txt"))

TABLES = {
    "df": """
        SELECT * FROM VALUES
          (1, 10L, 1.5D, 12.34BD, 'Hello World', true, DATE '2024-01-31', TIMESTAMP '2024-01-31 10:15:30.5',
           array(3, 1, 2), map('a', 1, 'b', 2), named_struct('p', 1, 'q', named_struct('r', 'x', 't', 2)),
           '{"a": 1, "b": ["x", "y"], "t": "31/01/2024 10:15"}'),
          (2, -7L, -2.25D, -0.5BD, ' a,b ', false, DATE '2023-12-01', TIMESTAMP '2023-12-01 00:00:00',
           array(5, NULL), map('a', 3), named_struct('p', 2, 'q', NULL), 'broken'),
          (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)
        AS v (i, n, x, m, s, b, d, ts, xs, kv, st, js)""",
    "sales": """
        SELECT id, user, item, amount, timestamp_seconds(at) AS ts FROM VALUES
          (1, 'ann', 'tea', 5, 10), (2, 'ann', 'jam', 7, 65), (3, 'bob', 'tea', 2, 70), (4, 'cy', NULL, NULL, 200),
          (5, 'ann', 'tea', 5, 80)
        AS v (id, user, item, amount, at)""",
    "users": "SELECT * FROM VALUES (7, 'ann', 'pro'), (8, 'bob', 'free'), (9, 'dee', NULL) AS v (id, user, plan)",
}


def printed(action: Callable[[], None]) -> str:
    """What `action` prints."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        action()
    return out.getvalue()


def names(spark: SparkSession) -> dict[str, Any]:
    """What the code of a case can use."""
    os.environ["TZ"] = "UTC"
    time.tzset()
    warnings.simplefilter("ignore")
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    known: dict[str, Any] = {name: spark.sql(query) for name, query in TABLES.items()}
    known |= {"spark": spark, "F": functions, "T": types, "W": Window, "c": functions.col, "lit": functions.lit}
    known |= {"datetime": datetime, "Decimal": Decimal, "reduce": functools.reduce, "operator": operator}
    return known | {"printed": printed, "from_avro": from_avro, "to_avro": to_avro}


def plain(value: Any) -> Any:
    """A value as JSON can hold it. The last digits of a float depend on the order of a sum."""
    if isinstance(value, Row | list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, float):
        return float(f"{value:.12g}")
    if isinstance(value, bytes | bytearray):
        return value.hex()
    return value if value is None or isinstance(value, int | str) else str(value)


def answer(code: str, known: dict[str, Any]) -> str:
    """The answer to one case."""
    try:
        value = eval(code, dict(known))
        if isinstance(value, Column):
            value = known["df"].select(value)
        if not isinstance(value, DataFrame):
            return json.dumps(plain(value), ensure_ascii=False)
        rows = [json.dumps(plain(row), ensure_ascii=False) for row in value.collect()]
        schema = value.schema.simpleString().removeprefix("struct")
        return " ".join([json.dumps(schema, ensure_ascii=False), *(rows if is_sorted(code) else sorted(rows))])
    except PySparkException as error:
        logging.getLogger(__name__).info("%s\n  %s", code, error)
        return f"error {type(error).__name__} {error.getCondition()}"


def is_sorted(code: str) -> bool:
    """Whether the order of a case's rows counts."""
    return re.search(r"(?<!W)\.(sort|orderBy)\(", code) is not None and ".over(" not in code
