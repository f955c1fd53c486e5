#!/usr/bin/env python3
"""How long a long chain of withColumn calls takes from the request to its one row."""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

from pyspark.sql import Column
from pyspark.sql import functions as F

sys.path.append(str(Path(__file__).resolve().parents[1] / "pyspark"))

from connected import connected

# The name and the value of the column that each step adds.
CHAINS: dict[str, Callable[[int], tuple[str, Column]]] = {
    "independent columns": lambda step: (f"c{step + 1}", F.col("c0") + step),
    "each from the one before": lambda step: (f"c{step + 1}", F.col(f"c{step}") + 1),
    "one column replaced": lambda _: ("c0", F.col("c0") + 1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", required=True)
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    with connected(arguments.binary) as (spark, _):
        for name, column in CHAINS.items():
            frame = spark.range(1).toDF("c0")
            for step in range(arguments.steps):
                frame = frame.withColumn(*column(step))
            started = time.monotonic()
            frame.collect()
            print(f"{arguments.steps} steps, {name}: {time.monotonic() - started:.2f} s")


if __name__ == "__main__":
    main()
