"""The Flight source and sink, end to end, with pyarrow as the client. Usage: check_flight.py BINARY [FILTER...]"""

import json
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import pyarrow as pa
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from harness import Job, Proxy, executors, kill_repeatedly, main
from pyarrow import flight
from services import free_port, is_listening, moto, running

ROWS, BATCH, STEP = 100_000, 100, 4000
ANY = flight.FlightDescriptor.for_path("events")


def connect(port: int) -> Any:
    # Otherwise a new client inherits the pause that gRPC imposed on the last one.
    return flight.connect(f"grpc://127.0.0.1:{port}", generic_options=[("grpc.use_local_subchannel_pool", 1)])


@contextmanager
def served(port: int) -> Iterator[Any]:
    """A client of whichever process has the rows."""
    with connect(port) as client:
        locations = client.get_flight_info(ANY).endpoints[0].locations
        if not locations:
            yield client
            return
    with connect(int(locations[0].uri.rpartition(b":")[2])) as client:
        yield client


@contextmanager
def retrying(port: int, step: Callable[[Any], None]) -> Iterator[None]:
    """Calls `step` with a new client, again and again, in the background. Leave it only once the job has ended."""
    done = threading.Event()

    def loop() -> None:
        while not done.wait(0.02):
            with suppress(flight.FlightError, pa.ArrowException), served(port) as client:
                step(client)

    thread = threading.Thread(target=loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
    thread.join()


class Producer:
    """Sends batches under their numbers, and again from the first that was not acknowledged."""

    def __init__(self) -> None:
        self.wanted = self.acknowledged = 0

    def step(self, client: Any) -> None:
        # The last few come again, as if their acknowledgements had been lost.
        numbers = range(max(self.acknowledged - 3, 0), self.wanted)
        if self.acknowledged == self.wanted:
            return
        writer, answers = client.do_put(ANY, pa.schema([("id", pa.int32())]))
        with writer:
            for number in numbers:
                ids = pa.array(range(number * BATCH, (number + 1) * BATCH), pa.int32())
                writer.write_with_metadata(pa.record_batch([ids], ["id"]), str(number).encode())
            writer.done_writing()
            while answer := answers.read():
                self.acknowledged = max(self.acknowledged, int(answer.to_pybytes()) + 1)


class Subscriber:
    """Keeps its position with its rows, and acknowledges whole epochs."""

    def __init__(self) -> None:
        self.rows: list[dict[str, Any]] = []
        self.position: str | None = None
        self.epoch = 0
        self.is_in_order = True

    def step(self, client: Any) -> None:
        if self.position:
            self._acknowledge(client)
        for chunk in client.do_get(flight.Ticket(json.dumps({"position": self.position}))):
            metadata = json.loads(chunk.app_metadata.to_pybytes())
            self.is_in_order &= metadata["epoch"] >= self.epoch
            self.rows += chunk.data.to_pylist()
            self.position, self.epoch = metadata["position"], metadata["epoch"]
            if metadata["ends_epoch"]:
                self._acknowledge(client)

    def _acknowledge(self, client: Any) -> None:
        list(client.do_action(flight.Action("acknowledge", json.dumps({"position": self.position}).encode())))


def output(job: Job) -> list[int]:
    files = (job.folder / "out").glob("*.json")
    return sorted(json.loads(line)["id"] for file in files for line in file.read_text().splitlines())


def count(job: Job) -> int:
    return sum(file.read_bytes().count(b"\n") for file in (job.folder / "out").glob("*.json"))


def source_sql(port: int, options: str) -> str:
    return f"""
        CREATE SOURCE events (id BIGINT) WITH (connector = 'flight', listen = '{port}', {options});
        CREATE SINK result WITH (connector = 'file', path = 'out', format = 'json');
        INSERT INTO result SELECT id FROM events;
    """


def sink_sql(port: int, max_rows: int, options: str = "") -> str:
    return f"""
        CREATE SOURCE events (id BIGINT)
          WITH (connector = 'file', path = 'in', format = 'json', settle_time = '0 seconds',
                max_rows_per_epoch = {max_rows});
        CREATE SINK result WITH (connector = 'flight', listen = '{port}' {options});
        INSERT INTO result SELECT id FROM events;
    """


def write_input(job: Job, ids: range) -> None:
    (job.folder / "in").mkdir(exist_ok=True)
    draft = job.folder / "in/.draft"
    draft.write_text("".join(f'{{"id": {number}}}\n' for number in ids))
    draft.rename(job.folder / f"in/{ids.start:06}.json")


def pushed_rows_arrive_once_across_kills_and_outages(binary: Path) -> None:
    port, producer = free_port(), Producer()
    with Job(binary, source_sql(port, "max_rows_per_epoch = 100")) as job, Proxy(port) as proxy:

        def feed(_: int) -> None:
            producer.wanted = min(producer.wanted + STEP // BATCH, (ROWS - 2 * STEP) // BATCH)

        with retrying(proxy.port, producer.step):
            kill_repeatedly(job, lambda: count(job) < producer.wanted * BATCH, feed=feed)
            job.write(source_sql(port, f"max_rows_per_epoch = {ROWS}"))
            for executor, rows in [(executors()[0], ROWS - STEP), (executors()[-1], ROWS)]:
                job.start(executor=executor)
                job.wait_until(lambda: is_listening(port), "the server")
                proxy.down()
                producer.wanted, proxy.refused = rows // BATCH, 0
                job.wait_until(lambda: proxy.refused, "the producer to notice the outage")
                proxy.up()
                job.wait_until(lambda: count(job) >= producer.wanted * BATCH == producer.acknowledged * BATCH, "rows")
                job.stop()
        assert output(job) == list(range(ROWS))


def a_subscriber_gets_rows_once_across_kills_and_outages(binary: Path) -> None:
    port, subscriber, written = free_port(), Subscriber(), 0
    with Job(binary, sink_sql(port, 100)) as job, Proxy(port) as proxy:

        def add(most: int) -> None:
            nonlocal written
            if written < most:
                write_input(job, range(written, most))
                written = most

        with retrying(proxy.port, subscriber.step):
            kill_repeatedly(
                job, lambda: len(subscriber.rows) < written, feed=lambda _: add(min(written + STEP, ROWS - 2 * STEP))
            )
            job.write(sink_sql(port, 1000, ", max_retained_size = '1'"))
            for executor, rows in [(executors()[0], ROWS - STEP), (executors()[-1], ROWS)]:
                proxy.down()
                add(rows)
                job.start("--trigger", "100 milliseconds", executor=executor)
                job.wait_until(lambda: "so the query waits" in job.stderr(), "the query to wait for its subscriber")
                proxy.up()
                job.wait_until(lambda: len(subscriber.rows) >= written, "all rows")
                job.stop()
        assert sorted(row["id"] for row in subscriber.rows) == list(range(ROWS))
        assert subscriber.is_in_order


def rows_wait_in_the_checkpoint_for_a_subscriber_that_comes_in_a_later_run(binary: Path) -> None:
    port, subscriber = free_port(), Subscriber()
    with Job(binary, sink_sql(port, 10, ", linger = '0 seconds'")) as job:
        write_input(job, range(25))
        job.run()
        assert "the next run serves them" in job.stderr(), job.stderr()
        job.write(sink_sql(port, 10, ", linger = '5 minutes'"))
        with retrying(port, subscriber.step):
            job.run()
        assert [row["id"] for row in subscriber.rows] == list(range(25))


def a_paused_run_on_an_object_store_acknowledges_nothing_after_it_is_replaced(binary: Path) -> None:
    ports, producer = (free_port(), free_port()), Producer()

    def has_pushed(port: int, batches: int) -> bool:
        producer.wanted = batches
        with suppress(flight.FlightError), connect(port) as client:
            producer.step(client)
        return producer.acknowledged == batches

    with running(moto.Service) as store, tempfile.TemporaryDirectory() as shared:
        flags = ["--checkpoint", f"s3://{moto.BUCKET}/checkpoint"]
        env = {"AWS_ENDPOINT": store.endpoint, "AWS_ALLOW_HTTP": "true"}
        texts = [source_sql(port, "dedup_window = 100").replace("'out'", f"'{shared}'") for port in ports]
        with Job(binary, texts[0], flags, env) as old, Job(binary, texts[1], flags, env) as new:
            (new.folder / "out").symlink_to(shared)
            old.start()
            old.wait_until(lambda: has_pushed(ports[0], 5), "the first batches")
            assert old.process
            old.process.send_signal(signal.SIGSTOP)
            new.start()
            new.wait_until(lambda: has_pushed(ports[1], 10) and count(new) >= 10 * BATCH, "the next batches")
            old.process.send_signal(signal.SIGCONT)
            assert not has_pushed(ports[0], 15) and producer.acknowledged == 10
            assert old.wait() == 1, old.stderr()
            new.wait_until(lambda: has_pushed(ports[1], 15) and count(new) >= 15 * BATCH, "the last batches")
            new.stop()
            assert output(new) == list(range(15 * BATCH))


def certify(folder: Path) -> bytes:
    """Writes a key and a certificate for 127.0.0.1, and gives the certificate."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=rillway")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "key.pem").write_bytes(key.private_bytes(*form))
    (folder / "certificate.pem").write_bytes(certificate)
    return certificate


def refusal(call: Callable[[], object]) -> str:
    try:
        call()
    except (flight.FlightError, pa.ArrowException) as error:
        return str(error)
    raise AssertionError("the call was not refused")


def every_type_goes_in_and_out_over_tls_with_a_token(binary: Path) -> None:
    ports = free_port(), free_port()
    guard = "token = '${TOKEN}', tls_certificate = 'certificate.pem', tls_key = 'key.pem'"
    sql = f"""
        CREATE SOURCE events (
          n INT, x DOUBLE, s STRING, b BINARY, ok BOOLEAN, price DECIMAL(10, 2), day DATE, ts TIMESTAMP,
          tags ARRAY<STRING>, point STRUCT<x: BIGINT>, counts MAP<STRING, BIGINT>
        ) WITH (connector = 'flight', listen = '{ports[0]}', {guard});
        CREATE SINK result WITH (connector = 'flight', listen = '{ports[1]}', linger = '0 seconds', {guard});
        INSERT INTO result SELECT * FROM events;
    """
    row = {"n": 1, "x": 0.5, "s": "é", "b": b"\xff", "ok": True, "price": Decimal("1.50"), "day": date(2024, 2, 29)}
    row |= {"ts": datetime(2024, 1, 2, 3, 4, 5, 6, UTC), "tags": ["a", None], "point": {"x": 2}}
    table = pa.Table.from_pylist([row, dict.fromkeys(row)])
    table = table.append_column("counts", pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())))
    table = table.set_column(2, "s", table["s"].dictionary_encode())
    table = table.set_column(8, "tags", table["tags"].cast(pa.large_list(pa.large_string())))
    with Job(binary, sql, env={"TOKEN": "open-sesame"}) as job:
        certificate = certify(job.folder)
        job.start()
        job.wait_until(lambda: all(map(is_listening, ports)), "both servers")
        source, sink = (flight.connect(f"grpc+tls://127.0.0.1:{port}", tls_root_certs=certificate) for port in ports)
        token = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer open-sesame")])

        def put(rows: Any, options: Any = token) -> None:
            with source.do_put(ANY, rows.schema, options)[0] as writer:
                writer.write_table(rows)

        assert "the token is missing or wrong" in refusal(lambda: put(table, None))
        assert "the token is missing or wrong" in refusal(lambda: sink.do_get(flight.Ticket(b"")).read_chunk())
        assert "`day` is declared, and is not among those sent" in refusal(lambda: put(table.drop_columns("day")))
        compressing = flight.FlightCallOptions(
            headers=[(b"authorization", b"Bearer open-sesame")], write_options=pa.ipc.IpcWriteOptions(compression="lz4")
        )
        assert "without IPC compression" in refusal(lambda: put(table, compressing))
        put(table)
        assert sink.do_get(flight.Ticket(b""), token).read_chunk().data.to_pylist() == table.to_pylist()
        job.stop()
        written = [file for file in job.folder.rglob("*") if file.is_file()]
        assert not any(b"open-sesame" in file.read_bytes() for file in written)


def wrong_jobs_are_refused(binary: Path) -> None:
    with Job(binary, source_sql(free_port(), "max_rows_per_epoch = 1")) as job:
        assert "a batch cannot read it" in job.run_failing(command="batch")
        second = "CREATE SINK other WITH (connector = 'noop'); INSERT INTO other SELECT id FROM events;"
        job.write(source_sql(free_port(), "max_rows_per_epoch = 1") + second)
        assert "Give each query a source of its own" in job.run_failing()
        job.write(source_sql(0, "max_rows_per_epoch = 1").replace("'0'", "'0.0.0.0:8815'"))
        assert "needs a token" in job.run_failing(command="explain")


if __name__ == "__main__":
    main(
        None,
        [
            pushed_rows_arrive_once_across_kills_and_outages,
            a_subscriber_gets_rows_once_across_kills_and_outages,
            rows_wait_in_the_checkpoint_for_a_subscriber_that_comes_in_a_later_run,
            a_paused_run_on_an_object_store_acknowledges_nothing_after_it_is_replaced,
            every_type_goes_in_and_out_over_tls_with_a_token,
            wrong_jobs_are_refused,
        ],
    )
