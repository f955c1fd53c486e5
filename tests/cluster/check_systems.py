#!/usr/bin/env python3
"""check_systems.py BINARY [FILTER...]: outside systems, RocksDB and the page, with a cluster whose workers fail."""

import json
import signal
import sys
import time
from collections.abc import Callable
from functools import wraps
from pathlib import Path

sys.path += [str(Path(__file__).resolve().parents[1] / folder) for folder in ("connectors", "server")]

import check_dynamodb
import check_kinesis
import check_pubsub
from check_delta import query
from harness import PATIENCE, Job, Proxy, main
from local import Cluster
from orders import TOTALS, Orders, job_text
from playwright.sync_api import expect
from services import free_port, moto, pubsub, running
from steps import feed, finish, holder, on, roll_back
from tools import browser_page

BY_ITEM = "SELECT item AS id, count(*) AS n FROM orders GROUP BY item"


def a_changed_job_keeps_its_state_in_rocksdb(binary: Path) -> None:
    with (
        Cluster(binary) as cluster,
        Job(binary, job_text(TOTALS), on(cluster, "--set", "state.backend=rocksdb")) as job,
    ):
        orders = Orders(job)
        orders.add(15)
        job.run()
        job.write(job_text(TOTALS.replace("AS total", "AS total, max(id) AS last")))
        job.start()
        feed(job, orders, 8)
        cluster.kill("w0")
        feed(job, orders, 8)
        finish(job)
        orders.assert_totals()
        assert max(row.get("last", 0) for row in orders.output()) == orders.files * orders.rows - 1


def workers_merge_into_delta_and_one_wakes_late(binary: Path) -> None:
    sink = "connector = 'delta', path = 'out', output_mode = 'update', key = 'id', min_commit_interval = '0 seconds'"
    with Cluster(binary, timeout=3) as cluster, Job(binary, job_text(BY_ITEM, sink), on(cluster)) as job:
        orders = Orders(job, rows=40, repeats=False)
        job.start()
        kept = feed(job, orders, 8)
        worker = holder(cluster, "publishes")
        cluster.signal(worker, signal.SIGSTOP)
        feed(job, orders, 8)
        cluster.signal(worker, signal.SIGCONT)
        feed(job, orders, 8)
        job.stop()
        assert sorted(query(job.folder / "out", "SELECT id, n FROM t")) == [(item, 24) for item in range(40)]
        roll_back(job, kept["batchId"])
        assert sorted(query(job.folder / "out", "SELECT id, n FROM t")) == [(item, 8) for item in range(40)]


def a_fence_keeps_a_late_worker_from_dynamodb(binary: Path, server: moto.Service) -> None:
    table = check_dynamodb.Table(server)
    sink = f"connector = 'dynamodb', table = '{table.table.name}', endpoint = '${{AT}}', output_mode = 'update'"
    with (
        Proxy(server.port) as own,
        Proxy(server.port) as late,
        Cluster(binary, 1, env={"AT": f"http://{late.address}"}, timeout=3) as cluster,
        Job(binary, job_text(BY_ITEM, sink), on(cluster), {"AT": f"http://{own.address}"}) as job,
    ):
        orders = Orders(job, rows=40, repeats=False)

        def assert_counts() -> None:
            assert table.items() == [{"id": item, "n": orders.files} for item in range(40)], table.items()[:3]

        orders.add(4)
        job.run()
        assert_counts()
        assert "created the table 'rillway-fences'" in job.stderr()
        job.write(job_text(BY_ITEM, f"{sink}, fence_table = '{table.table.name}'"))
        assert "a table of its own" in job.run_failing(), job.stderr()

        job.write(job_text(BY_ITEM, sink))
        job.start()
        feed(job, orders)
        own.down()
        # The worker freezes in the middle of a commit, which it goes on with once later ones are in.
        late.down()
        orders.add(1)
        job.wait_until(lambda: late.refused and "will try again" in job.stderr(), "a warning of the outage")
        cluster.signal("w0", signal.SIGSTOP)
        cluster.env["AT"] = server.endpoint
        cluster.start_worker("w1")
        feed(job, orders, 8)
        accepted = late.accepted
        late.up()
        cluster.signal("w0", signal.SIGCONT)
        job.wait_until(lambda: late.accepted > accepted, "the late write")
        time.sleep(1)
        job.stop()
        assert_counts()


def a_worker_publishes_the_commit_that_a_killed_run_left(binary: Path, server: moto.Service) -> None:
    table = check_dynamodb.Table(server)
    table.table.meta.client.create_table(
        TableName="fences",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    sink = f"""connector = 'dynamodb', table = '{table.table.name}', endpoint = '${{AT}}', output_mode = 'update',
               fence_table = 'fences'"""
    with (
        Proxy(server.port) as own,
        Cluster(binary, 0, env={"AT": server.endpoint}) as cluster,
        Job(binary, job_text(BY_ITEM, sink), env={"AT": f"http://{own.address}"}) as job,
    ):
        orders = Orders(job, rows=40, repeats=False)
        job.start()
        feed(job, orders)
        own.down()
        orders.add(1)
        job.wait_until(lambda: own.refused, "a write")
        job.kill()
        own.up()
        job.start(*on(cluster, "--trigger", "available-now"))
        job.wait_until(lambda: "no worker has answered" in job.stderr(), "the wait for a worker")
        assert {item["n"] for item in table.items()} == {4}
        own.down()
        cluster.start_worker("w0")
        assert job.wait() == 0, job.stderr()
        assert table.items() == [{"id": item, "n": 5} for item in range(40)]
        assert table.table.meta.client.list_tables()["TableNames"].count("rillway-fences") == 0


def workers_follow_and_write_kinesis(binary: Path, server: moto.Service) -> None:
    source, sink = check_kinesis.Stream(server, 2), check_kinesis.Stream(server, 1)
    options = f"connector = 'kinesis', stream = '{source.name}', endpoint = '${{AT}}', format = 'json'"
    sql = f"""{check_kinesis.reading(f"{options}, poll_interval = '200 ms'")}
              CREATE SINK copy WITH ({sink.options(server.port)}); INSERT INTO copy SELECT id FROM events"""
    with (
        Proxy(server.port) as own,
        Cluster(binary, env={"AT": server.endpoint}) as cluster,
        Job(binary, sql, on(cluster), {"AT": f"http://{own.address}"}) as job,
    ):
        job.start()
        for sent in [200, 400, 600]:
            source.put(range(sent - 200, sent))
            job.wait_until(lambda n=sent: job.input_rows() >= 2 * n, "the rows")  # type: ignore[misc]
            # Once it has started, the driver has no need of the stream.
            own.down()
            if sent == 400:
                cluster.kill(holder(cluster, "follows"))
        job.stop()
        assert check_kinesis.written(job, "count(*), count(DISTINCT id)") == [(600, 600)]
        assert sink.ids() == set(range(600))


def on_moto(check: Callable[[Path, moto.Service], None]) -> Callable[[Path], None]:
    @wraps(check)
    def run(binary: Path) -> None:
        with running(moto.Service) as server:
            check(binary, server)

    return run


def workers_spool_and_write_pubsub(binary: Path) -> None:
    with running(pubsub.Service) as server, Proxy(server.port) as own:
        source, sink = check_pubsub.Topic(server, "read"), check_pubsub.Topic(server, "written")
        sql = f"""
            CREATE SOURCE s (id BIGINT)
              WITH (connector = 'pubsub', format = 'json', subscription = '{source.subscription}', endpoint = '${{AT}}');
            CREATE SINK r
              WITH (connector = 'pubsub', format = 'json', topic = '{sink.name}', endpoint = 'http://{server.address}');
            INSERT INTO r SELECT id FROM s"""
        with (
            Cluster(binary, env={"AT": f"http://{server.address}"}, timeout=3) as cluster,
            Job(binary, sql, on(cluster), {"AT": f"http://{own.address}"}) as job,
        ):
            job.start()
            for sent in [100, 200, 300]:
                source.publish_up_to(sent)
                job.wait_until(lambda: job.input_rows() >= source.published, "the rows")
                own.down()
                if sent == 100:
                    frozen = holder(cluster, "follows")
                    cluster.signal(frozen, signal.SIGSTOP)
                    source.end_streams()
                elif sent == 200:
                    cluster.signal(frozen, signal.SIGCONT)
            job.stop()
            assert job.input_rows() == 300
            assert {json.loads(message.data)["id"] for message in sink.pull()} == set(range(300))


def the_page_shows_each_worker_and_its_log(binary: Path) -> None:
    port = free_port()
    with Cluster(binary) as cluster, Job(binary, job_text(TOTALS), on(cluster)) as job:
        orders = Orders(job)
        job.start("--listen", f"127.0.0.1:{port}")
        feed(job, orders)
        with browser_page(f"http://127.0.0.1:{port}/") as page:
            page.get_by_role("link", name="Workers").click()
            panels = page.locator("section.panel", has_text="of state")
            expect(panels).to_contain_text(["w0", "w1"], timeout=PATIENCE * 1000)
            panels.last.get_by_role("link", name="Log").click()
            log = page.locator("section.panel", has_text="Log of w1")
            expect(log).to_contain_text("reading the static table", timeout=PATIENCE * 1000)
            expect(log).not_to_contain_text("w0")


if __name__ == "__main__":
    main(
        None,
        [
            a_changed_job_keeps_its_state_in_rocksdb,
            workers_merge_into_delta_and_one_wakes_late,
            on_moto(a_fence_keeps_a_late_worker_from_dynamodb),
            on_moto(a_worker_publishes_the_commit_that_a_killed_run_left),
            on_moto(workers_follow_and_write_kinesis),
            workers_spool_and_write_pubsub,
            the_page_shows_each_worker_and_its_log,
        ],
    )
