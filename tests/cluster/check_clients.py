#!/usr/bin/env python3
"""check_clients.py BINARY [FILTER...]: sources and sinks that hold connections, on a cluster whose workers fail."""

import json
import os
import random
import re
import signal
import socket
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "connectors"))

import check_flight
import pyarrow as pa
from check_flight import ANY, BATCH, Producer, Subscriber, refusal, retrying
from harness import PATIENCE, Job, executors, main, wait_until
from local import Cluster
from pyarrow import flight
from services import free_port, is_listening
from steps import holder, on


class Onlooker(Subscriber):
    """Acknowledges nothing, so the sink goes on waiting."""

    def _acknowledge(self, client: object) -> None:
        pass


def flight_sql(ports: tuple[int, int], options: str = "", sink: str = "") -> str:
    return f"""
        CREATE SOURCE events (id BIGINT) WITH (connector = 'flight', listen = '{ports[0]}' {options});
        CREATE SINK result WITH (connector = 'flight', listen = '{ports[1]}' {options} {sink});
        INSERT INTO result SELECT id FROM events;"""


def host(job: Job, name: str) -> str:
    """The worker that has the clients of a source or a sink."""
    found = job.wait_until(lambda: re.findall(rf"worker (\S+) awaits the clients of `{name}`", job.stderr()), "a host")
    return str(found[-1])


def flight_rows_go_in_and_out_once_while_anything_dies(binary: Path) -> None:
    chance = random.Random(os.environ.get("RILLWAY_TEST_SEED", ""))
    ports, producer, subscriber = (free_port(), free_port()), Producer(), Subscriber()
    # So small an outbox keeps most commits waiting for the subscriber.
    sql = flight_sql(ports, sink=", max_retained_size = '1'")
    faults = [(fault, name) for fault in ("kill", "freeze") for name in ("events", "result")]
    faults += [("kill", "scheduler"), ("kill", "driver")]
    with (
        Cluster(binary, timeout=3) as cluster,
        Job(binary, sql, on(cluster, "--log-level", "info")) as job,
        retrying(ports[0], producer.step),
        retrying(ports[1], subscriber.step),
    ):

        def settle() -> None:
            producer.wanted += 5
            job.wait_until(lambda: len(subscriber.rows) >= producer.wanted * BATCH, "the rows")

        for executor in executors():
            job.start(executor=executor)
            for fault, name in chance.sample(faults, len(faults)):
                settle()
                producer.wanted += 50
                time.sleep(chance.uniform(0, 0.1))
                if name == "driver":
                    job.kill()
                    job.start(executor=executor)
                elif name == "scheduler":
                    cluster.kill(name)
                    cluster.start_scheduler()
                elif fault == "kill":
                    cluster.kill(worker := host(job, name))
                    cluster.start_worker(worker)
                else:
                    cluster.signal(worker := host(job, name), signal.SIGSTOP)
                    job.wait_until(lambda: host(job, name) != worker, "another host")  # noqa: B023
                    cluster.signal(worker, signal.SIGCONT)
            settle()
            job.stop()
        # One process goes on with the same checkpoint and the same clients.
        job.flags = []
        job.start()
        settle()
        job.stop()
        assert not any("panicked" in cluster.log(name) for name in cluster.processes)
    assert sorted(row["id"] for row in subscriber.rows) == list(range(producer.wanted * BATCH))
    assert subscriber.is_in_order


def flight_clients_are_served_between_triggers_though_their_worker_dies(binary: Path) -> None:
    ports, producer, subscriber = (free_port(), free_port()), Producer(), Subscriber()
    sql = flight_sql(ports, sink=", linger = '5 minutes'")
    with Cluster(binary, timeout=3) as cluster, Job(binary, sql, on(cluster, "--log-level", "info")) as job:
        job.start("--trigger", "1 hour")
        with retrying(ports[0], producer.step):
            for _ in range(2):
                producer.wanted += 2
                job.wait_until(lambda: producer.acknowledged == producer.wanted, "the answers")
                cluster.kill(worker := host(job, "events"))
                cluster.start_worker(worker)
            job.kill()
        job.start("--trigger", "available-now")
        with retrying(ports[1], (onlooker := Onlooker()).step):
            job.wait_until(lambda: len(onlooker.rows) >= 4 * BATCH, "the rows")
            cluster.kill(host(job, "result"))
        with retrying(ports[1], subscriber.step):
            assert job.wait() == 0, job.stderr()
    assert sorted(row["id"] for row in subscriber.rows) == list(range(4 * BATCH))


def sinks_that_wait_for_subscribers_hold_up_no_other_query(binary: Path) -> None:
    # They outnumber the slots of a worker with one core.
    ports = [free_port() for _ in range(20)]
    sql = "CREATE SOURCE events (id BIGINT) WITH (connector = 'file', path = 'in', format = 'json');"
    for port in ports:
        sql += f"""CREATE SINK s{port} WITH (connector = 'flight', listen = '{port}', linger = '1 hour');
                   INSERT INTO s{port} SELECT id FROM events;"""
    with Cluster(binary, 1) as cluster, Job(binary, sql, on(cluster)) as job:
        check_flight.write_input(job, range(3))
        job.start("--trigger", "available-now")
        job.wait_until(lambda: job.input_rows() == 3 * len(ports), "all queries")
        for port in ports:
            subscriber = Subscriber()
            with check_flight.served(port) as client:
                subscriber.step(client)
            assert len(subscriber.rows) == 3
        assert job.wait() == 0, job.stderr()


def the_driver_refers_flight_clients_over_tls_and_takes_no_rows(binary: Path) -> None:
    ports, own = (free_port(), free_port()), free_port()
    guard = ", token = 'open-sesame', tls_certificate = 'certificate.pem', tls_key = 'key.pem'"
    sql = flight_sql(ports, guard, f", worker_port = {own}, linger = '0 seconds'")
    rows, token = pa.table({"id": [7]}), flight.FlightCallOptions(headers=[(b"authorization", b"Bearer open-sesame")])
    with Cluster(binary) as cluster, Job(binary, sql, on(cluster)) as job:
        trust = {"tls_root_certs": check_flight.certify(job.folder)}
        job.start()
        job.wait_until(lambda: all(map(is_listening, (*ports, own))), "the servers")
        source, sink = (flight.connect(f"grpc+tls://127.0.0.1:{port}", **trust) for port in ports)

        def put(client: flight.FlightClient, options: object = token) -> None:
            with client.do_put(ANY, rows.schema, options)[0] as writer:
                writer.write_table(rows)

        assert "Ask GetFlightInfo" in refusal(lambda: put(source))
        assert "Ask GetFlightInfo" in refusal(lambda: sink.do_get(flight.Ticket(b""), token).read_chunk())
        assert "the token is missing" in refusal(lambda: source.get_flight_info(ANY))
        into, out = (client.get_flight_info(ANY, token).endpoints[0] for client in (source, sink))
        assert out.locations[0].uri.decode() == f"grpc+tls://127.0.0.1:{own}"
        assert "the token is missing" in refusal(lambda: put(flight.connect(into.locations[0], **trust), None))
        put(flight.connect(into.locations[0], **trust))
        chunk = flight.connect(out.locations[0], **trust).do_get(out.ticket, token).read_chunk()
        assert chunk.data.to_pylist() == rows.to_pylist()
        job.stop()
        wait_until(lambda: not is_listening(own), "the worker to let go", timeout=15)


def socket_job(server: socket.socket, delivery: str = "at_commit") -> str:
    server.settimeout(PATIENCE)
    return f"""
        CREATE SOURCE s WITH (connector = 'socket', host = '127.0.0.1', port = {server.getsockname()[1]});
        CREATE SINK r WITH (connector = 'console', format = 'json', delivery = '{delivery}');
        INSERT INTO r SELECT * FROM s"""


def send(connection: socket.socket, numbers: range) -> None:
    connection.sendall(b"".join(b"%d\n" % number for number in numbers))


def printed(job: Job) -> list[int]:
    return [int(json.loads(line)["value"]) for line in job.stdout().split("\n")[:-1]]


def a_worker_reads_a_socket_to_its_end_and_the_driver_prints(binary: Path) -> None:
    with Cluster(binary) as cluster, socket.create_server(("127.0.0.1", 0)) as server:
        for executor, delivery in [("microbatch", "at_commit"), ("continuous", "at_once")]:
            with Job(binary, socket_job(server, delivery), on(cluster)) as job:
                job.start(executor=executor)
                with server.accept()[0] as connection:
                    assert holder(cluster, "follows")
                    send(connection, range(1000))
                assert job.wait() == 0, job.stderr()
                assert printed(job) == list(range(1000))


def a_worker_whose_tasks_end_as_its_scheduler_dies_joins_the_next(binary: Path) -> None:
    with (
        Cluster(binary, 1) as cluster,
        socket.create_server(("127.0.0.1", 0)) as server,
        Job(binary, socket_job(server), on(cluster)) as job,
    ):
        job.start()
        with server.accept()[0] as connection:
            for turn in range(1, 11):
                # It wakes to a heartbeat that is due, a dead connection, and a line that ends a task.
                cluster.signal("w0", signal.SIGSTOP)
                cluster.kill("scheduler")
                cluster.start_scheduler()
                send(connection, range(turn - 1, turn))
                time.sleep(1)
                cluster.signal("w0", signal.SIGCONT)
                job.wait_until(lambda: len(printed(job)) == turn, "the line", every=0.02)  # noqa: B023
        assert job.wait() == 0, job.stderr()
        assert printed(job) == list(range(10))


def a_worker_outlasts_a_long_absence_of_its_scheduler_on_the_same_ports(binary: Path) -> None:
    with Cluster(binary, 0) as cluster, socket.create_server(("127.0.0.1", 0)) as server:
        # Below the ports that the system hands out.
        port = next(port for port in range(21000, 22000, 2) if not (is_listening(port) or is_listening(port + 1)))
        cluster.start_worker("w0", f"--port={port}")
        cluster.kill("scheduler")
        wait_until(lambda: "does not answer" in cluster.log("w0"), "the worker's warning")
        cluster.start_scheduler()
        with Job(binary, socket_job(server), on(cluster)) as job:
            job.start()
            with server.accept()[0] as connection:
                send(connection, range(3))
            assert job.wait() == 0, job.stderr()
            assert printed(job) == [0, 1, 2]


def a_socket_that_opens_as_the_scheduler_dies_is_opened_once(binary: Path) -> None:
    with (
        Cluster(binary) as cluster,
        socket.create_server(("127.0.0.1", 0), backlog=0) as server,
        # It fills the server's queue, so the worker waits to connect.
        socket.create_connection(server.getsockname()),
        Job(binary, socket_job(server), on(cluster)) as job,
    ):
        job.start()
        job.wait_until(lambda: "now follows" in cluster.log("w0") + cluster.log("w1"), "a worker")
        time.sleep(1)
        cluster.signal(worker := holder(cluster, "follows"), signal.SIGSTOP)
        cluster.kill("scheduler")
        cluster.start_scheduler()
        server.accept()[0].close()
        with server.accept()[0] as connection:
            send(connection, range(3))
        # The other worker joins the new scheduler, and is sent the job.
        time.sleep(6)
        cluster.signal(worker, signal.SIGCONT)
        assert [name for name in ("w0", "w1") if "now follows" in cluster.log(name)] == [worker]
        assert job.wait() == 0, job.stderr()
        assert printed(job) == [0, 1, 2]


def a_socket_moves_only_when_its_worker_dies_and_then_with_a_warning(binary: Path) -> None:
    with (
        Cluster(binary) as cluster,
        socket.create_server(("127.0.0.1", 0)) as server,
        Job(binary, socket_job(server), on(cluster)) as job,
    ):

        def feed(connection: socket.socket) -> None:
            count = len(printed(job))
            send(connection, range(count, count + 10))
            job.wait_until(lambda: len(printed(job)) >= count + 10, "the lines", every=0.02)

        job.start()
        with server.accept()[0] as first:
            feed(first)
            worker = holder(cluster, "follows")
            with cluster.slowed(worker, 40):
                for _ in range(5):
                    feed(first)
            # The other worker is the first to join the new scheduler.
            cluster.signal(worker, signal.SIGSTOP)
            cluster.kill("scheduler")
            cluster.start_scheduler()
            send(first, range(60, 70))
            time.sleep(6)
            cluster.signal(worker, signal.SIGCONT)
            job.wait_until(lambda: len(printed(job)) >= 70, "the lines")
            assert "is lost" not in job.stderr(), job.stderr()
            cluster.kill(worker)
        with server.accept()[0] as second:
            assert f"the worker {worker} has lost socket" in job.stderr(), job.stderr()
            feed(second)
        assert job.wait() == 0, job.stderr()
        assert printed(job) == list(range(80))


if __name__ == "__main__":
    main(
        None,
        [
            flight_rows_go_in_and_out_once_while_anything_dies,
            flight_clients_are_served_between_triggers_though_their_worker_dies,
            sinks_that_wait_for_subscribers_hold_up_no_other_query,
            the_driver_refers_flight_clients_over_tls_and_takes_no_rows,
            a_worker_reads_a_socket_to_its_end_and_the_driver_prints,
            a_worker_whose_tasks_end_as_its_scheduler_dies_joins_the_next,
            a_worker_outlasts_a_long_absence_of_its_scheduler_on_the_same_ports,
            a_socket_that_opens_as_the_scheduler_dies_is_opened_once,
            a_socket_moves_only_when_its_worker_dies_and_then_with_a_warning,
        ],
    )
