#!/usr/bin/env python3
"""check_cluster.py BINARY [FILTER...]: jobs on a cluster of real processes, while those die, freeze and crawl."""

import itertools
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import closing, suppress
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "connectors"))

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from harness import Job, Json, kill_repeatedly, main, wait_until
from local import Cluster
from orders import COPY, FILES, TOTALS, Orders, job_text
from services import free_port, kafka, moto, postgres, running
from steps import feed, finish, holder, on, roll_back, workers_of

LOADS = "from the checkpoint"


def one_checkpoint_moves_between_a_process_and_a_cluster(binary: Path) -> None:
    with Cluster(binary) as cluster, Job(binary, job_text(TOTALS)) as job:
        orders = Orders(job)
        for flags in [[], on(cluster), ["--partitions", "3"], on(cluster, "--partitions", "7"), []]:
            orders.add(9)
            job.run(*flags)
            # On a loaded machine one worker may rest after a backup.
            workers = {worker for epoch in job.progress() for worker in workers_of(epoch)}
            assert workers == ({"w0", "w1"} if "--cluster" in flags else {"local"}) or "is slow" in job.stderr()
        finish(job, *on(cluster))
        orders.assert_totals()


def what_workers_wrote_is_rolled_back_and_queried(binary: Path) -> None:
    with Cluster(binary) as cluster, Job(binary, job_text(TOTALS), on(cluster)) as job:
        orders = Orders(job)
        orders.add(16)
        job.run()
        kept = job.progress()[-1]
        job.write(job_text(TOTALS.replace("FROM orders", "FROM orders WHERE item < 9")))
        orders.add(16)
        job.run()
        roll_back(job, kept["batchId"])
        command = [str(binary), "state", "checkpoint", "SELECT count(*) AS n FROM result_dedup", "--format=json"]
        assert json.loads(subprocess.check_output(command, cwd=job.folder)) == {
            "n": kept["stateOperators"][0]["numRowsTotal"]
        }
        job.write(job_text(TOTALS))
        finish(job)
        orders.assert_totals()


def state_stays_warm_and_follows_workers_as_they_come_and_go(binary: Path) -> None:
    port = free_port()
    with Cluster(binary) as cluster, Job(binary, job_text(TOTALS), on(cluster, "--partitions", "6")) as job:
        orders = Orders(job)
        job.start("--listen", f"127.0.0.1:{port}")
        for _ in range(17):
            feed(job, orders)
        # On a loaded machine a backup may move a partition, and says so.
        logs = [cluster.log(name) for name in ("w0", "w1")]
        assert not any(LOADS in log for log in logs) or any("a backup" in log for log in [job.stderr(), *logs]), logs
        job.wait_until(lambda: any("merging files" in cluster.log(name) for name in ("w0", "w1")), "a merge")
        assert [log.count("reading the static table") for log in logs] == [1, 1]

        cluster.start_worker("w2")
        job.wait_until(lambda: feed(job, orders) and LOADS in cluster.log("w2"), "state on the new worker")
        for page in ["metrics", "api/overview"]:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/{page}") as answer:
                assert '"w2"' in answer.read().decode(), page
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/queries/result/logs") as answer:
            assert LOADS in answer.read().decode()

        cluster.signal("w0", signal.SIGTERM)
        assert cluster.processes["w0"].wait() == 0
        assert "w0" not in workers_of(feed(job, orders))
        cluster.kill("w1")
        assert workers_of(feed(job, orders)) == {"w2"}
        finish(job)
        orders.assert_totals()


def homes(epoch: Json) -> set[str]:
    """The workers that ran its first stateful operator."""
    return {task["worker"] for task in epoch["tasks"] if task["node"] == epoch["stateOperators"][0]["node"]}


def a_light_operator_stays_on_one_worker_until_it_grows(binary: Path) -> None:
    query = "SELECT DISTINCT id FROM orders"
    with Cluster(binary) as cluster, Job(binary, job_text(query), on(cluster)) as job:
        orders = Orders(job, repeats=False)
        orders.add(12)
        job.run()
        light, files = job.progress(), list(job.folder.glob("checkpoint/*/state/*/*.arrow"))
        orders.rows = 20_000
        orders.add(4)
        orders.rows = 100
        orders.add(4)
        said = job.stderr()
        job.run()
        # On a loaded machine a backup may move a partition, and says so.
        if "is slow" not in said + job.stderr():
            assert len(set.union(*map(homes, light))) == 1, light
            # The two partitions share a file once the driver knows that they are together.
            assert sorted(file.name.split("-")[1] for file in files) == ["0", "0", "1", "2"], files
            assert [homes(epoch) for epoch in job.progress()] == [{"w0", "w1"}] * 2, job.progress()
        sizes = [100] * 12 + [20_000] * 4 + [100] * 4
        wanted = {number for file, rows in enumerate(sizes) for number in range(file * rows, (file + 1) * rows)}
        assert sorted(row["id"] for row in orders.output()) == sorted(wanted)


def partitions_that_shared_their_files_part_within_a_run(binary: Path) -> None:
    # The input grows too little for the scheduler to look again, so the driver's own limit on rows spreads them.
    with Cluster(binary) as cluster, Job(binary, job_text("SELECT DISTINCT id FROM orders"), on(cluster)) as job:
        orders = Orders(job, rows=5_000, repeats=False)
        orders.add(8)
        orders.rows = 7_000
        orders.add(4)
        orders.rows = 5_000
        orders.add_again(range(8))
        job.run()
        if "is slow" not in job.stderr():
            assert [len(homes(epoch)) for epoch in job.progress()] == [1, 1, 1, 2], job.progress()
        wanted = [*range(8 * 5_000), *range(8 * 7_000, 12 * 7_000)]
        assert sorted(row["id"] for row in orders.output()) == wanted
        assert job.progress()[-1]["stateOperators"][0]["numRowsTotal"] == len(wanted)


def a_backlog_is_read_ahead_and_a_bad_file_fails_only_its_own_epoch(binary: Path) -> None:
    ways = [
        ("totals", TOTALS, "rows were read ahead", Orders.assert_totals),
        ("copy", COPY, "batches of a split wait decoded", Orders.assert_copy),
    ]
    for name, query, sign, check in ways:
        with (
            running(moto.Service) as s3,
            Cluster(binary, env={"AWS_ENDPOINT": s3.endpoint}, log_level="debug") as cluster,
            Job(binary, job_text(query), on(cluster, "--checkpoint", f"s3://{moto.BUCKET}/{name}"), cluster.env) as job,
        ):
            orders = Orders(job, repeats=query == TOTALS)
            orders.add(40)
            good = orders.sent
            (job.folder / "in/bad.json").write_text('{"id": "seven"}\n')
            said = job.run_failing()
            assert "in/bad.json line 1" in said and job.input_rows() == good, said
            assert re.search(rf"[1-9]\d* {sign}", cluster.log("w0") + cluster.log("w1"))
            (job.folder / "in/bad.json").unlink()
            orders.add(12)
            finish(job)
            check(orders, None)


def rows_that_were_read_ahead_are_late_as_in_one_process(binary: Path) -> None:
    query = "SELECT unix_seconds(window.start) AS start, count(*) AS n FROM orders GROUP BY window(ts, '1 minute')"
    with Cluster(binary, log_level="debug") as cluster:
        results = []
        for flags in [[], on(cluster)]:
            with Job(binary, job_text(query), flags) as job:
                orders = Orders(job, repeats=False)
                for _ in range(12):
                    orders.add(3)
                    # From the sixth epoch on, a row for each of the last ten minutes. Some have only just become late.
                    files = orders.files
                    orders.add_again(range(files - 20, files, 2) if files > 20 else [files - 1])
                finish(job)
                late = [epoch["stateOperators"][0]["numRowsDroppedByWatermark"] for epoch in job.progress()]
                results.append((sorted((row["start"], row["n"]) for row in orders.output()), late))
        assert results[0] == results[1] and sum(results[0][1]) > 0, results
        log = cluster.log("w0") + cluster.log("w1")
        assert re.search(r"[1-9]\d* rows were read ahead", log) and "is read again" in log


def an_epoch_takes_128_mb_for_each_worker(binary: Path) -> None:
    sql = """CREATE SOURCE s (id BIGINT) WITH (connector = 'file', path = 'in', format = 'json');
             CREATE SINK r WITH (connector = 'noop'); INSERT INTO r SELECT id FROM s"""
    with Cluster(binary) as cluster, Job(binary, sql, on(cluster)) as job:
        (job.folder / "in").mkdir()
        (job.folder / "in/0.json").write_text(70 * (json.dumps({"id": 1, "padding": "x" * 2**20}) + "\n"))
        for number in range(1, 4):
            (job.folder / f"in/{number}.json").hardlink_to(job.folder / "in/0.json")
        job.run()
        assert [epoch["numInputRows"] for epoch in job.progress()] == [210, 70]


def a_worker_that_cannot_plan_the_job_refuses_it_before_there_is_input(binary: Path) -> None:
    sql = job_text(COPY, FILES.replace("'out'", "'${OUT}'"))
    with Cluster(binary, env={}) as cluster, Job(binary, sql, on(cluster), {"OUT": "out"}) as job:
        Orders(job)
        for executor in ["microbatch", "continuous"]:
            job.start(executor=executor)
            assert job.wait() == 2 and "on the worker" in job.stderr() and "OUT" in job.stderr(), job.stderr()


def a_checkpoint_that_workers_cannot_see_is_refused_before_there_is_input(binary: Path) -> None:
    with Cluster(binary) as cluster, Job(binary, job_text(COPY), on(cluster)) as job:
        Orders(job)
        # Each process has its own working directory there.
        job.start("--checkpoint", "/proc/self/cwd/own")
        assert job.wait() == 2 and "storage that all machines share" in job.stderr(), job.stderr()


def random_faults_with_the_checkpoint_on_s3_change_no_row(binary: Path) -> None:
    chance = random.Random(f"cluster {os.environ.get('RILLWAY_TEST_SEED', '')}")
    faults = ["worker", "scheduler", "driver", "freeze"] * int(os.environ.get("RILLWAY_TEST_ROUNDS", "3"))
    chance.shuffle(faults)
    with (
        running(moto.Service) as s3,
        Cluster(binary, 3, env={"AWS_ENDPOINT": s3.endpoint}, timeout=3) as cluster,
        Job(binary, job_text(TOTALS), on(cluster, "--checkpoint", f"s3://{moto.BUCKET}/ck"), cluster.env) as job,
    ):
        # So small a state is on one worker, unless its partitions are given.
        orders, layouts = Orders(job), itertools.cycle([["--partitions", "6"], []])
        job.start(*next(layouts))

        def publishes() -> None:
            before = len(job.progress())
            orders.add(4)
            job.wait_until(lambda: len(job.progress()) > before, "an epoch", every=0.02)

        for fault in faults:
            publishes()
            orders.add(12)
            time.sleep(chance.random() * 0.4)
            worker = f"w{chance.randrange(3)}"
            if fault == "worker":
                cluster.kill(worker)
                publishes()
                cluster.start_worker(worker)
            elif fault == "scheduler":
                cluster.kill("scheduler")
                time.sleep(chance.choice([0, 1, 6]))
                cluster.start_scheduler()
            elif fault == "driver":
                assert job.kill(), job.stderr()
                job.start(*next(layouts))
            else:
                # It wakes once others have done its work, in the middle of what it was doing.
                cluster.signal(worker, signal.SIGSTOP)
                for _ in range(6):
                    publishes()
                cluster.signal(worker, signal.SIGCONT)
        publishes()
        finish(job)
        orders.assert_totals()


def tasks_that_run_twice_with_random_keys_lose_no_row(binary: Path) -> None:
    inner = "SELECT int(rand() * 50) AS bucket, window(ts, '1 minute') AS w, count(*) AS n FROM orders GROUP BY 1, 2"
    query = f"SELECT bucket % 5 AS kind, sum(n) AS n FROM ({inner}) GROUP BY bucket % 5, w"
    with Cluster(binary, 3, timeout=3) as cluster, Job(binary, job_text(query), on(cluster)) as job:
        orders = Orders(job, rows=2000, repeats=False)
        job.start("--partitions", "6")
        for number in range(6):
            feed(job, orders)
            orders.add(12)
            time.sleep(0.04 * number)
            cluster.kill(f"w{number % 3}")
            cluster.start_worker(f"w{number % 3}")
        finish(job)
        assert sum(row["n"] for row in orders.output()) == orders.sent


def a_backup_takes_over_from_a_slow_worker(binary: Path) -> None:
    with Cluster(binary, 3, timeout=600) as cluster, Job(binary, job_text(TOTALS), on(cluster)) as job:
        orders = Orders(job, rows=3000)
        job.start()
        job.wait_until(lambda: "w1" in workers_of(feed(job, orders)), "a task on w1")
        with cluster.slowed("w1", 100):
            job.wait_until(lambda: feed(job, orders) and "the worker w1 is slow" in job.stderr(), "a backup")
            assert "w1" not in workers_of(feed(job, orders))
        finish(job)
        orders.assert_totals()


def a_lone_task_has_a_backup_and_the_losers_files_go(binary: Path) -> None:
    with Cluster(binary, timeout=600) as cluster, Job(binary, job_text(COPY), on(cluster)) as job:
        orders = Orders(job, repeats=False)
        job.start("--log-level=info")
        # A worker that wakes may hear that its task is cancelled before it starts on it.
        while "an attempt wrote that lost" not in job.stderr():
            (task,) = feed(job, orders, 1)["tasks"]
            cluster.signal(task["worker"], signal.SIGSTOP)
            assert task["worker"] not in workers_of(feed(job, orders, 1))
            cluster.signal(task["worker"], signal.SIGCONT)
            assert f"the worker {task['worker']} is slow" in job.stderr() and orders.files < 40
            with suppress(AssertionError):
                wait_until(lambda: "an attempt wrote that lost" in job.stderr(), "a deletion", timeout=25)
        job.wait_until(lambda: not list(job.folder.glob("out/.staging/*/*")), "an empty staging folder")
        job.stop()
        orders.assert_copy()


def workers_roll_files_while_they_die_and_wake(binary: Path) -> None:
    sql = job_text(COPY, f"{FILES}, roll_interval = '2 seconds'")
    with Cluster(binary, timeout=3) as cluster, Job(binary, sql, on(cluster)) as job:
        orders = Orders(job, repeats=False)
        job.start()
        feed(job, orders)
        # It has rows that wait, and is sent the next commit or the call to close their file.
        first = holder(cluster, "publishes")
        cluster.signal(first, signal.SIGSTOP)
        feed(job, orders)
        cluster.signal(first, signal.SIGCONT)
        feed(job, orders)
        feed(job, orders)
        cluster.kill("w1" if first == "w0" else "w0")
        job.wait_until(lambda: len(orders.output()) >= orders.sent, "the file's interval")
        feed(job, orders)
        job.stop()
        orders.assert_copy()


def workers_finish_the_rolling_of_drivers_that_are_killed(binary: Path) -> None:
    sql = job_text(COPY, f"{FILES}, roll_interval = '1 second'")
    with Cluster(binary) as cluster, Job(binary, sql, on(cluster)) as job:
        orders = Orders(job, repeats=False)
        kill_repeatedly(job, lambda: len(orders.output()) < orders.sent, kills=10, feed=lambda _: orders.add(12))
        job.start()
        job.wait_until(lambda: len(orders.output()) >= orders.sent, "the rows that waited")
        job.stop()
        orders.assert_copy()


def continuous_tasks_are_launched_again_and_lose_no_row(binary: Path) -> None:
    flags = ["--executor", "continuous", "--trigger", "2 seconds"]
    with Cluster(binary, timeout=3) as cluster, Job(binary, job_text(COPY), on(cluster)) as job:
        orders = Orders(job, repeats=False)
        job.start(*flags)
        for fault in ["kill", "freeze", "scheduler"]:
            (worker,) = workers_of(feed(job, orders, 1))
            # These rows are read in a step of an epoch that is still open.
            orders.add(2)
            time.sleep(0.5)
            if fault == "freeze":
                cluster.signal(worker, signal.SIGSTOP)
                assert worker not in workers_of(feed(job, orders, 1))
                cluster.signal(worker, signal.SIGCONT)
            elif fault == "kill":
                cluster.kill(worker)
                cluster.start_worker(worker)
            else:
                cluster.kill("scheduler")
                cluster.start_scheduler()
        feed(job, orders, 1)
        job.stop()
        orders.assert_copy()

        job.write(job_text(TOTALS))
        said = job.run_failing(*flags, "--checkpoint", "other")
        assert job.wait() == 2 and "micro-batch" in said, said


def workers_write_postgres_with_their_own_password(binary: Path) -> None:
    with running(postgres.Service) as server, Cluster(binary, env={"URL": server.url()}) as cluster:
        sink = "connector = 'postgres', url = '${URL}', table = 'totals', create_table = true"
        with Job(binary, job_text(TOTALS, sink), on(cluster), cluster.env) as job:
            orders = Orders(job)
            job.start()
            for number in range(4):
                feed(job, orders, 8)
                orders.add(8)
                cluster.kill(f"w{number % 2}")
                cluster.start_worker(f"w{number % 2}")
            finish(job)
            roll_back(job, 9)
            finish(job)
            orders.assert_totals([json.loads(row) for row in server.psql("SELECT to_json(totals) FROM totals")])

            with Cluster(binary, 1, env={}) as bare:
                job.flags = on(bare)
                said = job.run_failing()
                assert job.wait() == 2 and "on the worker w0" in said and "URL" in said, said


def kafka_to_kafka_is_exactly_once_while_workers_die(binary: Path) -> None:
    with running(kafka.Service) as broker, Cluster(binary, env={}) as cluster:
        reach: Json = {"bootstrap.servers": broker.address}
        admin, producer = AdminClient(reach), Producer(reach)
        for creation in admin.create_topics([NewTopic("in", 3, 1), NewTopic("out", 1, 1)]).values():
            creation.result()
        both = f"connector = 'kafka', bootstrap_servers = '{broker.address}', format = 'json'"
        sql = f"""CREATE SOURCE s (id BIGINT) WITH ({both}, topic = 'in', starting_offsets = 'earliest');
                  CREATE SINK r WITH ({both}, topic = 'out'); INSERT INTO r SELECT id FROM s"""
        sent, found = 0, list[int]()
        with Job(binary, sql, on(cluster)) as job, closing(Consumer(reach | {"group.id": "check"})) as consumer:
            consumer.assign([TopicPartition("out", 0, OFFSET_BEGINNING)])

            def send() -> None:
                nonlocal sent
                for number in range(sent, sent + 1500):
                    producer.produce("in", b'{"id":%d}' % number, partition=number % 3)
                producer.flush()
                sent += 1500

            def has_all() -> bool:
                found.extend(json.loads(it.value() or b"")["id"] for it in consumer.consume(5000, 0.1))
                return len(found) >= sent

            for executor in ["microbatch", "continuous"]:
                job.start(executor=executor)
                for worker in ["w0", "w1"]:
                    send()
                    job.wait_until(has_all, "the rows")
                    send()
                    cluster.kill(worker)
                    cluster.start_worker(worker)
                job.wait_until(has_all, "the rows")
                job.stop()
            has_all()
        assert sorted(found) == [*range(sent)], f"{len(found)} rows in place of {sent}"


def many_queries_go_on_while_workers_die_behind_a_backlog(binary: Path) -> None:
    sql, chance = "CREATE SOURCE ticks WITH (connector = 'rate', rows_per_second = 50);", random.Random(1)
    for number in range(60):
        sql += f"""CREATE SINK s{number} WITH (connector = 'file', path = 'out{number}', format = 'json');
                   INSERT INTO s{number} SELECT value FROM ticks;"""
    with Cluster(binary, 3, timeout=5) as cluster, Job(binary, sql, on(cluster)) as job:
        job.start()
        for _ in range(int(os.environ.get("RILLWAY_TEST_ROUNDS", "3")) * 10):
            epochs = len(job.progress())
            job.wait_until(lambda: len(job.progress()) > epochs, "an epoch", every=0.02)  # noqa: B023
            # It wakes to new jobs and to the loss at once.
            cluster.signal("scheduler", signal.SIGSTOP)
            time.sleep(chance.uniform(0, 0.3))
            cluster.kill(worker := f"w{chance.randrange(3)}")
            cluster.signal("scheduler", signal.SIGCONT)
            cluster.start_worker(worker)
        job.wait_until(lambda: all(any(job.folder.glob(f"out{number}/*.json")) for number in range(60)), "all queries")
        job.stop()
        for number in range(60):
            files = job.folder.glob(f"out{number}/*.json")
            values = sorted(json.loads(line)["value"] for file in files for line in file.read_text().splitlines())
            assert values and values == list(range(len(values)))


def mistakes_are_named(binary: Path) -> None:
    with Cluster(binary, 1) as cluster, Job(binary, job_text(COPY)) as job:
        orders = Orders(job, repeats=False)
        orders.add(2)
        command = [str(binary), "run", "job.sql", *on(cluster)]
        done = subprocess.run(command, cwd=job.folder, capture_output=True, text=True, check=False)
        assert done.returncode == 2 and "--checkpoint" in done.stderr, done.stderr
        for url, cure in [("host", "http://host:50050"), (f"127.0.0.1:{free_port()}", "rillway scheduler")]:
            said = job.run_failing("--cluster", url)
            assert job.wait() == 2 and cure in said, said

        # A bad record reads as it does in one process, and its epoch is planned anew once it is gone.
        (job.folder / "in/bad.json").write_text('{"id": "seven"}\n')
        said = job.run_failing(*on(cluster))
        assert job.wait() == 1 and "in/bad.json line 1" in said, said
        (job.folder / "in/bad.json").unlink()
        job.run(*on(cluster))
        orders.assert_copy()

        cluster.kill("w0")
        job.start(*on(cluster))
        wait_until(lambda: "rillway worker --scheduler" in job.stderr(), "a reminder")


if __name__ == "__main__":
    main(
        None,
        [
            one_checkpoint_moves_between_a_process_and_a_cluster,
            what_workers_wrote_is_rolled_back_and_queried,
            state_stays_warm_and_follows_workers_as_they_come_and_go,
            a_light_operator_stays_on_one_worker_until_it_grows,
            partitions_that_shared_their_files_part_within_a_run,
            a_backlog_is_read_ahead_and_a_bad_file_fails_only_its_own_epoch,
            rows_that_were_read_ahead_are_late_as_in_one_process,
            an_epoch_takes_128_mb_for_each_worker,
            a_worker_that_cannot_plan_the_job_refuses_it_before_there_is_input,
            a_checkpoint_that_workers_cannot_see_is_refused_before_there_is_input,
            random_faults_with_the_checkpoint_on_s3_change_no_row,
            tasks_that_run_twice_with_random_keys_lose_no_row,
            a_backup_takes_over_from_a_slow_worker,
            a_lone_task_has_a_backup_and_the_losers_files_go,
            workers_roll_files_while_they_die_and_wake,
            workers_finish_the_rolling_of_drivers_that_are_killed,
            continuous_tasks_are_launched_again_and_lose_no_row,
            workers_write_postgres_with_their_own_password,
            kafka_to_kafka_is_exactly_once_while_workers_die,
            many_queries_go_on_while_workers_die_behind_a_backlog,
            mistakes_are_named,
        ],
    )
