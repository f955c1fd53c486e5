"""Flink SQL on its local cluster. One JVM runs every query; Python only submits them."""

import contextlib
import importlib.metadata
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from pyflink.java_gateway import get_gateway
from pyflink.table import EnvironmentSettings, TableDescriptor, TableEnvironment
from workloads import PARTITIONS

from suite.answers import Answer
from suite.case import DELAY_SECONDS, Case, Settings, literal
from suite.files import joined
from suite.results import Failed, Figures, TooSlow

VERSION = importlib.metadata.version("apache-flink")
# Flink's distribution has no Parquet.
PARQUET_JARS = [
    f"org.apache.flink:flink-sql-parquet:{VERSION}",
    "org.apache.hadoop:hadoop-client-api:3.4.1",
    "org.apache.hadoop:hadoop-client-runtime:3.4.1",
]
FORMATS = {
    "json": "'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601'",
    "parquet": "'format' = 'parquet', 'parquet.utc-timezone' = 'true'",
}
JVM = "env.java.opts.all"

# What it takes to run the benchmark at all.
NEEDED = {"rest.bind-address": "127.0.0.1", "restart-strategy.type": "none", "table.local-time-zone": "UTC"}
TUNED = {
    JVM: "-Xms6g -Xmx6g -XX:+UseParallelGC",
    "parallelism.default": str(PARTITIONS),
    "execution.checkpointing.interval": "5s",
    "state.backend.type": "hashmap",
    "taskmanager.memory.managed.size": "512m",
    "pipeline.object-reuse": "true",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "5s",
    "table.exec.mini-batch.size": "200000",
    "table.optimizer.agg-phase-strategy": "TWO_PHASE",
}


def fetch(artifact: str) -> Path | None:
    """Keeps the jar in Flink's virtual environment."""
    _, name, version = artifact.split(":")
    jar = Path(sys.prefix, "jars", f"{name}-{version}.jar")
    if not jar.exists():
        command = ["mvn", "-q", "-B", "dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={jar.parent}"]
        with contextlib.suppress(FileNotFoundError):
            subprocess.run(command, cwd=sys.prefix, check=False)
    return jar if jar.exists() else None


class Engine:
    def __init__(self, settings: Settings) -> None:
        self.settings = TUNED | settings
        jars = [fetch(artifact) for artifact in PARQUET_JARS]
        self.has_parquet = all(jars)
        os.environ["HADOOP_CLASSPATH"] = os.pathsep.join(str(jar) for jar in jars if jar)
        os.environ["JVM_ARGS"] = self.settings[JVM]
        self.jvm = get_gateway().jvm

    def describe(self) -> tuple[int, str, Settings]:
        version = f"{VERSION} on Java {self.jvm.System.getProperty('java.version')}"
        return self.jvm.ProcessHandle.current().pid(), version, self.settings

    def tidy(self) -> None:
        self.jvm.System.gc()

    def timed(self, case: Case, data: Path, scratch: Path, limit: float) -> Figures:
        return run(self._plan(case, data, scratch), TableDescriptor.for_connector("blackhole"), limit)

    def answer(self, case: Case, data: Path, scratch: Path, limit: float) -> Answer:
        """A bounded input drains by itself. Debezium's format carries the rows that are taken back."""
        result = self._plan(case, data, scratch)
        sink = TableDescriptor.for_connector("filesystem").option("path", str(scratch / "out")).format("debezium-json")
        run(result, sink, limit)
        return Answer(
            sorted(scratch.glob("out/part-*")),
            list(result.get_resolved_schema().get_column_names()),
            row="if((json->>'op') = 'd', json->'before', json->'after')",
            weight="if((json->>'op') = 'd', -1, 1)",
        )

    def _plan(self, case: Case, data: Path, scratch: Path) -> Any:
        env = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
        folder = {"execution.checkpointing.dir": (scratch / "ck").as_uri()}
        for key, value in (NEEDED | self.settings | case.flink_settings | folder).items():
            env.get_config().set(key, value)
        for view, (name, stream) in case.streams.items():
            if stream.format == "parquet" and not self.has_parquet:
                raise Failed("its Parquet format comes from Maven, which is missing or could not fetch it")
            env.execute_sql(
                f"CREATE TABLE {view} ({stream.columns.replace('TIMESTAMP', 'TIMESTAMP(3)')}, "
                f"WATERMARK FOR ts AS ts - INTERVAL '{DELAY_SECONDS}' SECOND) WITH ('connector' = 'filesystem', "
                f"'path' = {literal(joined(data / name))}, {FORMATS[stream.format]})"
            )
        for name, table in case.tables.items():
            env.execute_sql(
                f"CREATE TABLE {name} ({table.columns}) "
                f"WITH ('connector' = 'filesystem', 'path' = {literal(data / f'{name}.json')}, 'format' = 'json')"
            )
        return env.sql_query(case.flink)


def run(result: Any, sink: Any, limit: float) -> Figures:
    """The time is the job's own, without planning it or starting the cluster."""
    job = result.execute_insert(sink.build()).get_job_client()
    outcome = job.get_job_execution_result()
    deadline = time.monotonic() + limit
    while not outcome.done():
        if time.monotonic() > deadline:
            job.cancel()
            while not outcome.done():
                time.sleep(0.1)
            raise TooSlow
        time.sleep(0.1)
    return {"seconds": outcome.result().get_net_runtime() / 1000}
