"""Records Spark's answer to each case that lacks one. It needs the whole of pyspark, with its JVM."""

import logging

from cases import ARROW, FILES, answer, names
from pyspark.sql import SparkSession


def main() -> None:
    """Records every file."""
    logging.disable(logging.ERROR)
    builder = SparkSession.builder.remote("local[1]").config("spark.sql.shuffle.partitions", "1")
    known = names(builder.config("spark.ui.enabled", "false").config("spark.log.level", "OFF").getOrCreate())
    for path in FILES:
        lines = path.read_text(encoding="utf-8").splitlines()
        for place, line in enumerate(lines):
            if line and not line.startswith("#") and ARROW not in line:
                lines[place] += ARROW + answer(line, known)
                path.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
