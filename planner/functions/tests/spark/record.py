"""Records Spark's answer to each expression that lacks one in the `.txt` files beside this script.

A line is `expression --> type | value` or `expression --> error CLASS`; add a line without the arrow and run this.
`@zone name` sets the time zone and `@from relation` the input of the lines after it. `#` starts a comment.
A known difference is a second arrow: `expression --> Spark's answer --> here our answer`.
"""

import json
import logging
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

ARROW = " --> "


def answer(spark: SparkSession, expression: str, relation: str) -> str:
    """The type and the text of an expression's value, or the class of its error."""
    try:
        frame = spark.sql(f"SELECT {expression} AS v FROM {relation}")
        value = frame.selectExpr("CAST(v AS STRING)").collect()[0][0]
    except PySparkException as error:
        return f"error {error.getCondition() or 'UNCLASSIFIED'}"
    except Py4JJavaError:
        return "error UNCLASSIFIED"
    return f"{frame.schema[0].dataType.simpleString()} | {json.dumps(value, ensure_ascii=False)}"


def record(spark: SparkSession, path: Path) -> None:
    """Adds the missing answers to one file."""
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    relation = "VALUES (1)"
    lines = []
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("@zone "):
            spark.conf.set("spark.sql.session.timeZone", line.removeprefix("@zone "))
        elif line.startswith("@from "):
            relation = line.removeprefix("@from ")
        elif line and not line.startswith("#") and ARROW not in line:
            line += ARROW + answer(spark, line, relation)
        lines.append(line + "\n")
    path.write_text("".join(lines), encoding="utf-8")


def main() -> None:
    """Records every file."""
    logging.disable(logging.ERROR)
    builder = SparkSession.builder.master("local[1]").config("spark.sql.shuffle.partitions", "1")
    spark = builder.config("spark.ui.enabled", "false").config("spark.sql.ansi.enabled", "true").getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    for path in sorted(Path(__file__).parent.glob("*.txt")):
        record(spark, path)


if __name__ == "__main__":
    main()
