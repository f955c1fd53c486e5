#!/usr/bin/env python3
"""Measures Kafka to Kafka, for rillway and for Spark in turn on one broker, and prints Markdown tables.

throughput  A windowed count over a preloaded topic of JSON. Each engine's answer is checked against the known one.
            rillway is timed as a whole process. Spark is timed on its second pass, so neither its start-up nor its
            compiler counts. rillway writes exactly once, and Spark at least once.
latency     A stateless query at fixed rates, from when each record was due to be sent to when a consumer has its
            row: rillway's continuous executor beside Spark's real-time mode, both at least once. Records fall due
            each millisecond. The engines stay up and take turns, and all of an engine's turns at a rate count.
            "no engine" is the floor: one thread that passes the bytes on, unread and unacknowledged.

`cargo xtask kafka-bench` builds our side, installs Spark and runs this.
"""

import argparse
import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from array import array
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

# This file's own folder is left out, where it would hide a package named kafka.
sys.path[:1] = [str(Path(__file__).resolve().parents[1] / folder) for folder in ("connectors", "latency")]

import spark
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from services import Unavailable, cache_folder, clean_environment, install
from services.kafka import Service

PARTITIONS = 2
COUNTRIES = 97
WINDOW_SECONDS = 10
# Event time moves a millisecond a row from here, so the delay allows the partitions to be 600,000 rows apart.
START = 1_767_225_600
DELAY = "10 minutes"
EVENT_COLUMNS = "user_id BIGINT, country STRING, amount DOUBLE, ts TIMESTAMP"
COUNT = f"""SELECT unix_seconds(window.start) AS start, country, count(*) AS n
FROM s GROUP BY window(ts, '{WINDOW_SECONDS} seconds'), country"""
TICK_COLUMNS = "id BIGINT, due BIGINT, country STRING"
RELAY = "SELECT id, due, upper(country) AS country FROM s WHERE id % 10 <> 0"
PATIENCE = 300
FLOOR = "no engine"
PROBE = Path(__file__).resolve().parents[1] / "latency/src/kafka_probe/main.rs"
# The start of each turn, which does not count: it lets an engine that has been idle get into its stride.
LEAD_IN = 0.5
# Clients must not be copies of a process that has librdkafka's threads.
SPAWN = multiprocessing.get_context("spawn")

Figures = dict[str, float]


def load_events(servers: str, rows: int) -> None:
    producer = Producer({"bootstrap.servers": servers, "linger.ms": 50})
    for first in range(0, rows, 1000):
        second = datetime.fromtimestamp(START + first // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%S")
        while len(producer) > 50_000:
            producer.poll(0.01)
        for row in range(first, min(first + 1000, rows)):
            text = (
                f'{{"user_id":{row * 7919 % 1_000_003},"country":"c{row % COUNTRIES}",'
                f'"amount":{row % 500}.25,"ts":"{second}.{row - first:03}Z"}}'
            )
            producer.produce("events", text.encode(), partition=row % PARTITIONS)
    producer.flush()


@contextmanager
def started(command: list[str], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
        process = subprocess.Popen(command, cwd=folder, env=clean_environment(), stdout=stdout, stderr=stderr)
    try:
        yield process
    except AssertionError as problem:
        sys.exit(f"{folder.name}: {problem}\n{(folder / 'stderr').read_text()[-3000:]}")
    finally:
        process.kill()
        process.wait()


@dataclass
class Relay:
    """A running engine, its topics, and how many rows it has written."""

    input: str
    output: str
    folder: Path
    is_copy: bool
    rows: int = 0


class Bench:
    def __init__(self, options: argparse.Namespace, servers: str, work: Path) -> None:
        self.options, self.servers, self.work = options, servers, work
        self.engines = [options.engine] if options.engine else ["rillway", "spark"]
        if "spark" in self.engines:
            self.spark = spark.Program("KafkaJobs", spark.KAFKA, work, options.spark_set)

    def create(self, partitions: int, *topics: str) -> None:
        admin = AdminClient({"bootstrap.servers": self.servers})
        for creation in admin.create_topics([NewTopic(topic, partitions, 1) for topic in topics]).values():
            creation.result()

    def folder(self, name: str) -> Path:
        (self.work / name).mkdir()
        return self.work / name

    def consumer(self, topic: str, partitions: int, **settings: Any) -> Consumer:
        consumer = Consumer(
            {"bootstrap.servers": self.servers, "group.id": topic, "enable.auto.commit": False} | settings
        )
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(partitions)])
        return consumer

    def ours(self, folder: Path, columns: str, source: str, sink: str, query: str, trigger: str) -> list[str]:
        kafka = f"connector = 'kafka', bootstrap_servers = '{self.servers}', format = 'json'"
        (folder / "job.sql").write_text(
            f"CREATE SOURCE s ({columns}) WITH ({kafka}, starting_offsets = 'earliest', {source});\n"
            f"CREATE SINK result WITH ({kafka}, {sink});\nINSERT INTO result {query};\n"
        )
        command = [str(self.options.binary.resolve()), "run", "job.sql", "--checkpoint", "checkpoint"]
        return [*command, "--trigger", trigger, *(word for it in self.options.set for word in ("--set", it))]

    def throughput(self) -> None:
        self.create(PARTITIONS, "events", "spare", *(f"counts-{engine}" for engine in self.engines))
        loader = SPAWN.Process(target=load_events, args=(self.servers, self.options.rows))
        loader.start()
        loader.join()
        if loader.exitcode:
            sys.exit("the topic could not be loaded")
        results = {engine: self.count(engine) for engine in self.engines}
        columns = {"seconds": "Seconds", "rate": "Rows a second", "peak_mb": "Peak memory, MB"}
        report(f"A windowed count of {self.options.rows:,} rows, with the right answer", columns, results)

    def count(self, engine: str) -> Figures:
        topic, rows, epoch = f"counts-{engine}", self.options.rows, self.options.epoch_rows
        folder = self.folder(topic)
        if engine == "spark":
            job = ("count", self.servers, EVENT_COLUMNS, COUNT, "events", topic, epoch, DELAY, "spare")
            command = self.spark.command(*job, collector="Parallel")
        else:
            columns = f"{EVENT_COLUMNS}, WATERMARK FOR ts DELAY '{DELAY}'"
            source, sink = (
                f"topic = 'events', max_rows_per_epoch = {epoch}",
                f"topic = '{topic}', output_mode = 'update'",
            )
            command = self.ours(folder, columns, source, sink, COUNT, "available-now")
        began = time.perf_counter()
        with started(command, folder) as process:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
            assert not status, f"it ended with status {os.waitstatus_to_exitcode(status)}"
            window = 1000 * WINDOW_SECONDS
            right = Counter((START + row // window * WINDOW_SECONDS, f"c{row % COUNTRIES}") for row in range(rows))
            found = self.last_counts(topic)
            wrong = [key for key in sorted({*right, *found}) if right[key] != found[key]]
            assert not wrong, f"{len(wrong)} counts are wrong: {wrong[0]} is {found[wrong[0]]}, not {right[wrong[0]]}"
        if engine == "spark":
            seconds = json.loads((folder / "stdout").read_text().splitlines()[-1])["seconds"]
        peak_mb = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
        return {"seconds": seconds, "rate": rows / seconds, "peak_mb": peak_mb}

    def last_counts(self, topic: str) -> Counter[tuple[int, str]]:
        counts: Counter[tuple[int, str]] = Counter()
        unfinished = set(range(PARTITIONS))
        with closing(self.consumer(topic, PARTITIONS, **{"enable.partition.eof": True})) as consumer:
            while unfinished:
                message = consumer.poll(PATIENCE)
                assert message is not None, "its output cannot be read"
                if error := message.error():
                    assert error.code() == KafkaError._PARTITION_EOF, error
                    unfinished -= {message.partition()}
                else:
                    # Partitions keep no common order, but a count only rises.
                    row = json.loads(message.value() or b"")
                    counts[row["start"], row["country"]] = max(counts[row["start"], row["country"]], row["n"])
        return counts

    def latency(self) -> None:
        subprocess.run(["rustc", "--edition=2024", "-O", "-o", self.work / "probe", PROBE], check=True)
        rates, engines = self.options.rate, [*self.engines, FLOOR]
        with ExitStack() as stack:
            relays = {engine: self.relay(engine, stack) for engine in engines}
            for relay in relays.values():
                # One row shows that the engine has started.
                self.turn(relay, 1000, 0.002)
            # The broker compiles its own code for each kind of client, so the floor is warmed up too.
            for rate in sorted(rates, reverse=True):
                for relay in relays.values():
                    self.turn(relay, rate, self.options.warmup / len(rates))
            for rate in rates:
                delays: dict[str, list[int]] = {engine: [] for engine in relays}
                for _ in range(self.options.turns):
                    for engine, relay in relays.items():
                        found = self.turn(relay, rate, LEAD_IN + self.options.seconds)
                        delays[engine] += found[math.ceil(len(found) * LEAD_IN / (LEAD_IN + self.options.seconds)) :]
                columns = {"p50": "p50, ms", "p90": "p90, ms", "p99": "p99, ms", "p999": "p99.9, ms"}
                results = {engine: percentiles(found) for engine, found in delays.items()}
                report(f"A stateless query at {rate:,} rows a second, with no row lost", columns, results)

    def relay(self, engine: str, stack: ExitStack) -> Relay:
        name = engine.replace(" ", "-")
        ticks, topic = f"ticks-{name}", f"relayed-{name}"
        self.create(1, ticks, topic)
        # The probe does not retry, and a topic is listed before its partition is served.
        for each in (ticks, topic):
            with closing(self.consumer(each, 1, **{"enable.partition.eof": True})) as consumer:
                consumer.poll(PATIENCE)
        folder = self.folder(topic)
        if engine == FLOOR:
            command = [str(self.work / "probe"), "copy", self.servers, ticks, topic]
        elif engine == "spark":
            command = self.spark.command("relay", self.servers, TICK_COLUMNS, RELAY, ticks, topic)
        else:
            sink = f"topic = '{topic}', delivery = 'at_once'"
            command = self.ours(folder, TICK_COLUMNS, f"topic = '{ticks}'", sink, RELAY, "continuous")
        stack.enter_context(started(command, folder))
        return Relay(ticks, topic, folder, engine == FLOOR)

    def turn(self, relay: Relay, rate: int, seconds: float) -> list[int]:
        """Sends records for a while, and gives each row's delay in microseconds, in their order."""
        load = [relay.rows, rate, round(rate * seconds), "copy" if relay.is_copy else "query"]
        command = [self.work / "probe", "time", self.servers, relay.input, relay.output, *load]
        probe = subprocess.run(list(map(str, command)), capture_output=True, check=False)
        if probe.returncode:
            sys.exit(f"{relay.output}: {probe.stderr.decode()}{(relay.folder / 'stderr').read_text()[-3000:]}")
        delays = array("I", probe.stdout).tolist()
        relay.rows += len(delays)
        return delays


def percentiles(micros: list[int]) -> Figures:
    ranks, ordered = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999}, sorted(micros)
    return {name: ordered[math.ceil(rank * len(ordered)) - 1] / 1e3 for name, rank in ranks.items()}


def report(title: str, columns: dict[str, str], results: dict[str, Figures]) -> None:
    if {"rillway", "spark"} <= results.keys():
        results["rillway / spark"] = {key: results["rillway"][key] / results["spark"][key] for key in columns}
    print(f"\n{title}:\n\n| Engine | {' | '.join(columns.values())} |\n|---|{'--:|' * len(columns)}")
    for engine, figures in results.items():
        cells = (f"{figures[key]:,.{2 if figures[key] < 100 else 0}f}" for key in columns)
        print(f"| {engine} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, help="rillway, built with the feature kafka")
    parser.add_argument("--engine", choices=["rillway", "spark"], help="run only this engine")
    parser.add_argument("--part", choices=["throughput", "latency"], help="run only this part")
    parser.add_argument("--rows", type=int, default=4_000_000, help="throughput: the topic's rows (%(default)s)")
    parser.add_argument("--epoch-rows", type=int, default=1_000_000, help="throughput: an epoch's rows (%(default)s)")
    parser.add_argument(
        "--rate", type=int, nargs="+", default=[2000, 20000, 100000], help="latency: records a second (%(default)s)"
    )
    parser.add_argument("--turns", type=int, default=5, help="latency: each engine's turns at a rate (%(default)s)")
    parser.add_argument("--seconds", type=int, default=3, help="latency: the length of a turn (%(default)s)")
    parser.add_argument("--warmup", type=int, default=30, help="latency: each engine's seconds of it (%(default)s)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of rillway")
    parser.add_argument("--spark-set", action="append", default=[], metavar="KEY=VALUE", help="a setting of Spark")
    options = parser.parse_args()
    counts = [options.rows, options.epoch_rows, options.turns, options.seconds]
    if min(*counts, min(options.rate) // 10, options.warmup + 1) < 1:
        parser.error("--rows, --epoch-rows, --turns and --seconds must be at least 1, --rate 10, and --warmup 0")
    if options.engine != "spark" and not (options.binary and options.binary.is_file()):
        parser.error("--binary must name the rillway binary")
    with tempfile.TemporaryDirectory() as work:
        broker = Service(cache_folder(), Path(work, "broker"), measured=True)
        try:
            install(broker)
            bench = Bench(options, broker.address, Path(work))
            broker.start()
            if options.part != "latency":
                bench.throughput()
            if options.part != "throughput":
                bench.latency()
        except Unavailable as reason:
            sys.exit(str(reason))
        finally:
            broker.stop()


if __name__ == "__main__":
    main()
