"""Reads the metrics as Prometheus and an OpenTelemetry collector do, and the log as a program does."""

import json
import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_CUMULATIVE
from served import Served
from tools import promtool

# isort: split
from harness import Job, executors, main

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
DASHBOARD, ALERTS = DEPLOY / "grafana-dashboard.json", DEPLOY / "prometheus-alerts.yml"
SOURCE = 'odd "\\ source'
JOB = f"""
CREATE SOURCE `{SOURCE}` (n INT, ts TIMESTAMP, WATERMARK FOR ts DELAY '0 seconds')
  WITH (connector = 'file', path = 'in', format = 'json', on_error = 'skip', watermark_per_partition = true);
CREATE SINK sums WITH (connector = 'noop');
INSERT INTO sums SELECT sum(10 DIV n) AS total FROM `{SOURCE}` GROUP BY n, window(ts, '1 minute')"""
LINES = '{"n": 1, "ts": "2020-01-01T00:00:00Z"}\nbad\n{"n": 2, "ts": "2020-01-01T00:05:00Z"}\n'
SKIPPED = f"the source `{SOURCE}` has skipped 2 bad records. Progress counts these and any more"


def fill(folder: Path, lines: str = LINES) -> None:
    for partition in ("east", "west"):
        (folder / "in" / partition).mkdir(parents=True)
        (folder / "in" / partition / "1.json").write_text(lines)


def accepted(*arguments: str | Path, text: str | None = None) -> None:
    done = subprocess.run([promtool(), *arguments], input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


class Collector(HTTPServer):
    """Keeps the path, the key and the message of each export, and answers `status`."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Receiver)
        self.url, self.status = f"http://127.0.0.1:{self.server_port}", 200
        self.exports: list[tuple[str, str | None, ExportMetricsServiceRequest]] = []

    def points(self) -> dict[str, Any]:
        """The data of each metric in the last export."""
        metrics = self.exports[-1][2].resource_metrics[0].scope_metrics[0].metrics if self.exports else []
        return {metric.name: getattr(metric, str(metric.WhichOneof("data"))) for metric in metrics}

    def total(self, name: str) -> float:
        return float(sum(point.as_double for point in self.points()[name].data_points)) if name in self.points() else 0


class Receiver(BaseHTTPRequestHandler):
    server: Collector

    def do_POST(self) -> None:
        assert self.headers["content-type"] == "application/x-protobuf"
        message = ExportMetricsServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
        self.server.exports.append((self.path, self.headers["x-key"], message))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def collecting() -> Iterator[Collector]:
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield collector
        finally:
            collector.shutdown()


def prometheus_and_a_collector_get_the_same_metrics(binary: Path) -> None:
    with collecting() as collector:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"{collector.url}/base/",
            "OTEL_EXPORTER_OTLP_HEADERS": "x-key=two%20words",
            "OTEL_METRIC_EXPORT_INTERVAL": "100",
            "OTEL_SERVICE_NAME": "billing",
        }
        with Served(binary, env=variables) as served:
            fill(served.folder)
            served.sql(JOB)
            served.wait_until(lambda: collector.total("rillway_input_rows_total") == 4, "an export of all rows")
            text = served.get("/metrics")
            accepted("check", "metrics", text=text)
            assert 'rillway_source_bad_rows_total{query="sums",source="odd \\"\\\\ source"} 2\n' in text
            assert collector.points().keys() == set(re.findall(r"^# TYPE (\w+)", text, re.MULTILINE))
            for file in (DASHBOARD, ALERTS):
                for name in re.findall(r"rillway_\w+", file.read_text()):
                    assert f"\n{name}{{" in text, f"{file.name} names {name}, which this job should have"

            path, key, message = collector.exports[-1]
            assert (path, key) == ("/base/v1/metrics", "two words")
            resource = {it.key: it.value.string_value for it in message.resource_metrics[0].resource.attributes}
            assert resource["service.name"] == "billing"
            points = collector.points()
            bad = points["rillway_source_bad_rows_total"]
            assert bad.is_monotonic and bad.aggregation_temporality == AGGREGATION_TEMPORALITY_CUMULATIVE
            [point] = bad.data_points
            assert {it.key: it.value.string_value for it in point.attributes} == {"query": "sums", "source": SOURCE}
            assert point.as_double == 2 and 0 < point.start_time_unix_nano < point.time_unix_nano
            [times] = points["rillway_epoch_duration_seconds"].data_points
            assert times.count == sum(times.bucket_counts) == points["rillway_epochs_total"].data_points[0].as_double
            assert len(times.bucket_counts) == len(times.explicit_bounds) + 1

            served.sql("DROP QUERY sums")
            assert served.get("/metrics") == ""


def a_short_run_exports_at_its_end_and_outlives_a_failing_collector(binary: Path) -> None:
    with collecting() as collector, Job(binary, JOB) as job:
        fill(job.folder)
        job.run("--otlp-endpoint", collector.url)
        assert collector.exports[-1][0] == "/v1/metrics"
        assert (collector.total("rillway_output_rows_total"), collector.total("rillway_query_running")) == (1, 0)

        collector.status = 503
        job.env["OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"] = collector.url.replace("//", "//user:hush@") + "/whole"
        job.run()
        assert collector.exports[-1][0] == "/whole"
        assert job.stderr() == f"warning: cannot send metrics to {collector.url}: it answered 503 Service Unavailable\n"
        assert "must be a URL" in job.run_failing("--otlp-endpoint", "nonsense")


def promtool_accepts_the_alerts_and_the_dashboard(_: Path) -> None:
    accepted("check", "rules", ALERTS)
    accepted("test", "rules", Path(__file__).with_name("alerts.yml"))
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [re.sub(r"\$__\w+", "5m", target["expr"]) for panel in panels for target in panel["targets"]]
    rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(queries)]
    accepted("check", "rules", "/dev/stdin", text=json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))


def log_lines_say_their_query_epoch_and_task(binary: Path) -> None:
    for executor in executors():
        with Job(binary, JOB) as job:
            fill(job.folder)
            job.run("--log-format", "json", "--log-level", "debug", "--partitions", "2", executor=executor)
            lines = [json.loads(line) for line in job.stderr().splitlines()]
            assert all(line["query"] == "sums" and line["time"].endswith("Z") for line in lines), lines
            said = [(line["level"], line["message"], line.get("epoch"), line.get("task")) for line in lines]
            starts = {("info", "the task starts with 0 rows of state", 0, task) for task in (0, 1)}
            assert starts | {("warn", SKIPPED, 0, None), ("debug", "published", 0, None)} <= set(said), said

        with Job(binary, JOB) as job:
            fill(job.folder, LINES.replace('"n": 2', '"n": 0'))
            said_at_failure = job.run_failing("--log-level", "info", executor=executor)
            assert re.search(
                r'^info: the task failed: .* query="sums" epoch=0 .* task=0$', said_at_failure, re.MULTILINE
            )
            [failure] = map(json.loads, job.run_failing("--log-format", "json", executor=executor).splitlines())
            assert failure["level"] == "error" and "zero" in failure["message"].lower()

    with Job(binary, JOB) as job:
        fill(job.folder)
        job.run()
        assert job.stderr() == f"warning: {SKIPPED}\n"


if __name__ == "__main__":
    checks = [
        prometheus_and_a_collector_get_the_same_metrics,
        a_short_run_exports_at_its_end_and_outlives_a_failing_collector,
        promtool_accepts_the_alerts_and_the_dashboard,
        log_lines_say_their_query_epoch_and_task,
    ]
    main(None, checks)
