#!/usr/bin/env python3
"""The Kafka connector end to end, against Apache Kafka, with confluent-kafka as the other party."""

import hashlib
import hmac
import itertools
import json
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from harness import PATIENCE, Job, executors, kill_repeatedly, main, wait_until
from rollbacks import command
from services import NOWHERE, kafka

ROWS = 100_000
END_TRANSACTION = (26).to_bytes(2)
Pair = tuple[bytes | None, bytes | None]


class Broker(kafka.Service):
    """A broker that forgets an idle transactional id within seconds, as it would in a week."""

    def __init__(self, cache: Path, work: Path) -> None:
        super().__init__(cache, work, secure=True)
        self.settings["transactional.id.expiration.ms"] = 3000
        self.settings["transaction.remove.expired.transaction.cleanup.interval.ms"] = 500
        self.numbers = itertools.count()

    def config(self, **more: Any) -> dict[str, Any]:
        return {"bootstrap.servers": self.address, "log_level": 0} | {k.replace("_", "."): v for k, v in more.items()}

    def topic(self, partitions: int = 1) -> str:
        admin, name = AdminClient(self.config()), f"topic{next(self.numbers)}"
        admin.create_topics([NewTopic(name, partitions)])[name].result()
        wait_until(lambda: name in admin.list_topics(timeout=PATIENCE).topics, "the new topic")
        return name

    def send(self, topic: str, pairs: Iterable[Pair]) -> None:
        producer = Producer(self.config(enable_idempotence=True, queue_buffering_max_messages=0))
        for key, value in pairs:
            producer.produce(topic, value, key)
        assert producer.flush(PATIENCE) == 0

    def fill(self, topic: str, ids: range) -> None:
        self.send(topic, ((b"%d" % id, b'{"id":%d}' % id) for id in ids))


class Reader:
    """Collects the committed messages of a topic."""

    def __init__(self, broker: Broker, topic: str) -> None:
        settings = broker.config(group_id="reader", enable_auto_commit=False, enable_partition_eof=True)
        self.consumer = Consumer(settings | {"fetch.wait.max.ms": 20, "reconnect.backoff.max.ms": 500})
        self.open = set(self.consumer.list_topics(topic, PATIENCE).topics[topic].partitions)
        self.consumer.assign([TopicPartition(topic, it, OFFSET_BEGINNING) for it in self.open])
        self.pairs: list[Pair] = []
        self.seen: set[Pair] = set()

    def poll(self) -> int:
        """Reads what has come, and gives the number of different messages so far."""
        while messages := self.consumer.consume(10_000, 0.02):
            for message in messages:
                if (error := message.error()) is None:
                    self.pairs.append((message.key(), message.value()))
                    self.seen.add(self.pairs[-1])
                elif error.code() == KafkaError._PARTITION_EOF:
                    self.open.discard(message.partition())
        return len(self.seen)

    def finish(self, count: int = 0) -> list[Pair]:
        """All messages, once `count` different ones have come and each partition has ended."""
        wait_until(lambda: self.poll() >= count and not self.open, f"{count} messages")
        self.consumer.close()
        return self.pairs


def options(address: str, topic: str, more: str = "format = 'json'") -> str:
    return f"WITH (connector = 'kafka', bootstrap_servers = '{address}', topic = '{topic}', {more})"


def copying(address: str, source: str, sink: str, reading: str = "", writing: str = "") -> str:
    return f"""
        CREATE SOURCE input (id BIGINT) {options(address, source, f"format = 'json' {reading}")};
        CREATE SINK output {options(address, sink, f"format = 'json', key = 'id' {writing}")};
        INSERT INTO output SELECT * FROM input;"""


def printing(source: str, columns: str = "(id BIGINT)") -> str:
    return f"""
        CREATE SOURCE input {columns} {source};
        CREATE SINK output WITH (connector = 'console', format = 'json');
        INSERT INTO output SELECT * FROM input;"""


def assert_copied(broker: Broker, job: Job, source: str, sink: str, count: int, exactly_once: bool = True) -> None:
    """Sends one more row through. A repeat from an earlier commit would be visible before that row is."""
    broker.fill(source, range(count, count + 1))
    job.run()
    Reader(broker, sink).finish(count + 1)
    pairs = Reader(broker, sink).finish()
    assert set(pairs) == {(b"%d" % id, b'{"id":%d}' % id) for id in range(count + 1)}, "rows are lost or wrong"
    assert not exactly_once or len(pairs) == count + 1, f"{len(pairs) - count - 1} rows are repeated"


class Copy:
    """A job that copies a topic of ROWS rows, and a reader of its output."""

    def __init__(self, stack: ExitStack, binary: Path, broker: Broker, delivery: str) -> None:
        self.source, self.sink, self.delivery = broker.topic(3), broker.topic(2), delivery
        self.sql = copying(
            broker.address, self.source, self.sink, ", max_rows_per_epoch = 200", f", delivery = '{delivery}'"
        )
        self.job, self.reader = stack.enter_context(Job(binary, self.sql)), Reader(broker, self.sink)
        self.rows = ROWS
        broker.fill(self.source, range(ROWS))

    def is_done(self) -> bool:
        return self.reader.poll() == self.rows


def rows_survive_kills_and_an_outage(binary: Path, broker: Broker) -> None:
    with ExitStack() as stack:
        copies = [Copy(stack, binary, broker, delivery) for delivery in ["at_commit", "at_once"] for _ in executors()]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda it: kill_repeatedly(it.job, lambda: not it.is_done()), [copies[0], copies[-1]]))
        for copy, executor in zip(copies, itertools.cycle(executors())):
            copy.job.write(copy.sql.replace("= 200", "= 2000"))
            copy.job.start(executor=executor)
        for copy in copies:
            copy.job.wait_until(copy.job.input_rows, "an epoch", every=0.01)
        broker.stop()
        broker.start()
        for copy in copies:
            copy.rows += 10
            broker.fill(copy.source, range(ROWS, copy.rows))
        for copy in copies:
            copy.job.wait_until(copy.is_done, "all rows")
            copy.job.stop()
            copy.reader.finish()
            assert_copied(broker, copy.job, copy.source, copy.sink, copy.rows, copy.delivery == "at_commit")


class Gate:
    """A proxy that stops the first request to end a transaction, or else the reply to it."""

    def __init__(self, broker: Broker, stops_reply: bool) -> None:
        self.broker, self.stops_reply = broker, stops_reply
        self.is_armed, self.has_stopped, self.is_open = True, threading.Event(), threading.Event()
        self.listener = socket.create_server(("127.0.0.1", int(broker.proxy_address.split(":")[1])))
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.is_open.set()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                self._connect(self.listener.accept()[0])

    def _connect(self, client: socket.socket) -> None:
        server = socket.create_connection(("127.0.0.1", int(self.broker.proxied_address.split(":")[1])))
        awaited: list[bytes] = []

        def stops_request(frame: bytes) -> bool:
            if self.is_armed and frame[:2] == END_TRANSACTION:
                self.is_armed = False
                awaited.append(frame[4:8])
                return not self.stops_reply
            return False

        for pump in [(client, server, stops_request), (server, client, lambda frame: frame[:4] in awaited)]:
            threading.Thread(target=self._pump, args=pump, daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket, stops: Callable[[bytes], bool]) -> None:
        with suppress(OSError), source.makefile("rb") as frames:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while size := frames.read(4):
                frame = frames.read(int.from_bytes(size))
                if stops(frame):
                    self.has_stopped.set()
                    self.is_open.wait()
                sink.sendall(size + frame)
            sink.shutdown(socket.SHUT_RDWR)


def a_kill_just_before_or_after_the_transaction_commits_repeats_nothing(binary: Path, broker: Broker) -> None:
    for executor, is_after in itertools.product(executors(), [False, True]):
        source, sink = broker.topic(), broker.topic()
        broker.fill(source, range(100))
        sql = copying(broker.proxy_address, source, sink, "", f", transactional_id_prefix = '{sink}-id'")
        with Gate(broker, stops_reply=is_after) as gate, Job(binary, sql) as job:
            job.start(executor=executor)
            job.wait_until(gate.has_stopped.is_set, "the commit")
            assert job.kill()
            assert len(Reader(broker, sink).finish(100 * is_after)) == 100 * is_after
            if is_after and executor == executors()[0]:
                await_expiry(broker, f"{sink}-id".encode())
            assert_copied(broker, job, source, sink, 100)


def await_expiry(broker: Broker, prefix: bytes) -> None:
    """Waits as if for a long stop, until the broker has forgotten the transactional id."""
    states = Reader(broker, "__transaction_state")
    wait_until(lambda: states.poll() and any(prefix in (key or b"") and not it for key, it in states.pairs), "expiry")
    states.finish()


def a_paused_run_cannot_commit_after_a_new_one(binary: Path, broker: Broker) -> None:
    source, sink = broker.topic(), broker.topic()
    broker.fill(source, range(100))
    sql = copying(broker.proxy_address, source, sink)
    with Gate(broker, stops_reply=False) as gate, Job(binary, sql) as zombie:
        zombie.start()
        zombie.wait_until(gate.has_stopped.is_set, "the commit")
        assert zombie.process
        zombie.process.send_signal(signal.SIGSTOP)
        # As in an object store, which has no locks, nothing then keeps a second run out.
        (zombie.folder / "checkpoint/output/lock").unlink()
        with Job(binary, sql, ["--checkpoint", str(zombie.folder / "checkpoint")]) as job:
            job.run()
            gate.is_open.set()
            zombie.process.send_signal(signal.SIGCONT)
            assert zombie.wait() == 1, zombie.stderr()
            assert_copied(broker, job, source, sink, 100)


def a_bounded_read_ends_at_a_marker_and_tells_its_group(binary: Path, broker: Broker) -> None:
    topic, producer = broker.topic(), Producer(broker.config(transactional_id="marker"))
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce(topic, b'{"id":1}')
    producer.commit_transaction(PATIENCE)
    Reader(broker, topic).finish(1)

    def has_no_lag(group: str) -> bool:
        with closing(Consumer(broker.config(group_id=group))) as monitor:
            return bool(monitor.committed([TopicPartition(topic, 0)], PATIENCE)[0].offset == 2)

    for executor in executors():
        with Job(binary, printing(options(broker.address, topic, f"format = 'json', group_id = '{executor}'"))) as job:
            assert job.run(executor=executor) == job.run(command="batch") == '{"id":1}\n'
            job.start(executor=executor)
            job.wait_until(partial(has_no_lag, executor), "no lag")


def a_repair_moves_past_lost_offsets_and_a_recreated_topic_and_keeps_the_state(binary: Path, broker: Broker) -> None:
    topic, admin = broker.topic(), AdminClient(broker.config())
    counting = f"""
        CREATE SOURCE input (id BIGINT) {options(broker.address, topic)};
        CREATE SINK output WITH (connector = 'console', format = 'json', output_mode = 'complete');
        INSERT INTO output SELECT count(*) AS n FROM input;"""
    with Job(binary, counting) as job:

        def count_after(*flags: str) -> int:
            command(job, "repair", "checkpoint", *flags)
            return int(json.loads(job.run().splitlines()[-1])["n"])

        broker.fill(topic, range(400))
        job.run()
        broker.fill(topic, range(400, 500))
        for deleted in admin.delete_records([TopicPartition(topic, 0, 450)]).values():
            deleted.result()
        said = job.run_failing()
        assert "the offsets 400 to 449" in said and "rillway repair CHECKPOINT" in said, said
        assert count_after("--job", "job.sql", "--source", "input", "--skip-lost") == 450
        assert count_after("--offsets", json.dumps({topic: {"0": 490}})) == 460
        assert count_after("--offsets", "earliest") == 510
        assert count_after("--timestamp", "2020-01-01") == 560
        assert "ends at 500" in command(
            job, "repair", "checkpoint", "--offsets", f'{{"{topic}": {{"0": 501}}}}', status=2
        )

        admin.delete_topics([topic])[topic].result()
        wait_until(lambda: admin.create_topics([NewTopic(topic, 1)])[topic].exception() is None, "the topic anew")
        broker.fill(topic, range(800))
        assert "was created anew" in job.run_failing()
        assert count_after("--skip-lost") == 1360
        broker.fill(topic, range(7))
        command(job, "repair", "checkpoint", "--offsets", "latest")
        broker.fill(topic, range(1))
        assert json.loads(job.run()) == {"n": 1361}
        assert command(job, "log", "checkpoint").count("moved the source `input`") == 6


def no_row_of_a_topic_that_is_created_anew_under_a_job_is_committed(binary: Path, broker: Broker) -> None:
    topic, admin = broker.topic(), AdminClient(broker.config())
    unaware = "discovery_interval = '1 hour', kafka.topic.metadata.propagation.max.ms = '3600000'"
    broker.fill(topic, range(3))
    with Job(binary, printing(options(broker.address, topic, f"format = 'json', {unaware}"))) as job:
        job.start(executor="continuous")
        job.wait_until(lambda: job.input_rows() == 3, "the first rows")
        assert job.process
        # While the job is paused, librdkafka cannot find the new topic too short for its offset.
        job.process.send_signal(signal.SIGSTOP)
        admin.delete_topics([topic])[topic].result()
        wait_until(lambda: admin.create_topics([NewTopic(topic, 1)])[topic].exception() is None, "the topic anew")
        broker.fill(topic, range(10, 20))
        job.process.send_signal(signal.SIGCONT)
        assert job.wait() == 1 and "was created anew" in job.stderr(), job.stderr()
        assert job.stdout() == '{"id":0}\n{"id":1}\n{"id":2}\n', job.stdout()


def a_changelog_keeps_a_topic_as_its_table(binary: Path, broker: Broker) -> None:
    visits, names, sink = broker.topic(), broker.topic(), broker.topic()
    broker.send(names, [(None, b"1,one"), (None, b"2,two")])
    sql = f"""
        CREATE SOURCE visits (id BIGINT) {options(broker.address, visits)};
        CREATE TABLE names (id BIGINT, name STRING) {options(broker.address, names, "format = 'csv'")};
        CREATE SINK rare {options(broker.address, sink, "format = 'csv', output_mode = 'changelog', key = 'name'")};
        INSERT INTO rare SELECT name, count(*) FROM visits JOIN names USING (id) GROUP BY name HAVING count(*) < 3;"""
    with Job(binary, sql) as job:
        for executor, ids in zip(itertools.cycle(executors()), [[1], [1], [1, 2]]):
            broker.send(visits, [(None, b'{"id":%d}' % id) for id in ids])
            job.run(executor=executor)
    assert Reader(broker, sink).finish(4) == [
        (b"one", b"one,1"),
        (b"one", b"one,2"),
        (b"two", b"two,1"),
        (b"one", None),
    ]


def confluents_avro_serializers_agree_both_ways(binary: Path, broker: Broker) -> None:
    source, sink = broker.topic(), broker.topic()
    registry: Any = SchemaRegistryClient({"url": broker.registry.url})
    at = datetime(2026, 1, 2, 3, 4, 5, 6000, UTC)
    old = {"id": 1, "at": at, "tags": ["é", ""]}
    new = {"price": Decimal("-12.50"), "tags": [], "id": 1 << 40, "at": at}
    kinds: dict[str, Any] = {
        "id": "int",
        "at": {"type": "long", "logicalType": "timestamp-millis"},
        "tags": {"type": "array", "items": "string"},
        "price": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}],
    }
    for row in [old, new]:
        fields = [{"name": name, "type": kinds[name]} for name in row]
        serializer: Any = AvroSerializer(registry, json.dumps({"type": "record", "name": "Order", "fields": fields}))
        broker.send(source, [(None, serializer(row, SerializationContext(source, MessageField.VALUE)))])
        kinds["id"] = "long"
    avro = f"format = 'avro', schema_registry_url = '{broker.registry.url}'"
    sql = f"""
        CREATE SOURCE input {options(broker.address, source, avro)};
        CREATE SINK output {options(broker.address, sink, f"{avro}, key = 'id', key_format = 'avro'")};
        INSERT INTO output SELECT * FROM input;"""
    with Job(binary, sql) as job:
        job.run(command="batch")
    read: Any = AvroDeserializer(registry)
    contexts = [SerializationContext(sink, part) for part in [MessageField.KEY, MessageField.VALUE]]
    found = [list(map(read, pair, contexts)) for pair in Reader(broker, sink).finish(2)]
    assert found == [[{"id": 1}, old | {"price": None}], [{"id": 1 << 40}, new]], found
    assert {f"{sink}-key", f"{sink}-value"} <= set(broker.registry.subjects)


def sign_ins(broker: Broker, password: str) -> dict[str, tuple[str, str]]:
    """For each way to sign in, its address and options."""
    trust = f", kafka.ssl.ca.location = '{broker.certificate}'"
    user = f", kafka.sasl.username = '{kafka.USER}', kafka.sasl.password = '{password}'"
    sasl = f"{trust}{user}, kafka.security.protocol = 'sasl_ssl', kafka.sasl.mechanism ="
    identity = f", kafka.ssl.certificate.location = '{broker.certificate}', kafka.ssl.key.location = '{broker.key}'"
    return {
        "tls": (broker.tls_address, f"{trust}{identity}, kafka.security.protocol = 'ssl'"),
        "plain": (broker.sasl_address, f"{sasl} 'PLAIN'"),
        "scram": (broker.sasl_address, f"{sasl} 'SCRAM-SHA-512'"),
        "iam": (broker.sasl_address, f"{trust}, auth = 'aws_msk_iam', region = 'eu-north-1'"),
    }


def tls_sasl_and_iam_sign_in(binary: Path, broker: Broker) -> None:
    source, env = broker.topic(), {"AWS_ACCESS_KEY_ID": kafka.ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": "aws-s3cret"}
    broker.fill(source, range(3))
    for address, more in sign_ins(broker, kafka.PASSWORD).values():
        sink = broker.topic()
        with Job(binary, copying(address, source, sink, more, more), env=env) as job:
            job.run()
            assert len(Reader(broker, sink).finish(3)) == 3
            kept = [file for file in job.folder.rglob("*") if file.is_file() and file.name != "job.sql"]
            assert not any(b"s3cret" in file.read_bytes() for file in kept), "a secret was written down"

    # The token is a URL presigned by Signature Version 4, with the user agent added afterwards.
    url = urlsplit((broker.work / "iam-token").read_text())
    query = {name: value for name, value in parse_qsl(url.query) if name != "User-Agent"}
    assert (url.netloc, query["Action"]) == ("kafka.eu-north-1.amazonaws.com", "kafka-cluster:Connect")
    signature, scope = query.pop("X-Amz-Signature"), f"{query['X-Amz-Date'][:8]}/eu-north-1/kafka-cluster/aws4_request"
    request = ["GET", "/", urlencode(sorted(query.items()), quote_via=quote), f"host:{url.netloc}\n", "host"]
    digest = hashlib.sha256("\n".join([*request, hashlib.sha256().hexdigest()]).encode()).hexdigest()
    key = b"AWS4aws-s3cret"
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    assert key.hex() == signature


def a_wrong_job_fails_soon_with_the_cause_and_no_secret(binary: Path, broker: Broker) -> None:
    topic, wrong = broker.topic(), sign_ins(broker, "wrong-s3cret")
    registry = f"format = 'avro', schema_registry_url = 'http://{NOWHERE}'"

    def reading(address: str, more: str = "", name: str = topic) -> str:
        return printing(options(address, name, f"format = 'json' {more}"))

    def writing(address: str, more: str = "", name: str = topic) -> str:
        sink = options(address, name, f"format = 'json' {more}")
        return f"CREATE SOURCE n WITH (connector = 'rate'); CREATE SINK o {sink}; INSERT INTO o SELECT * FROM n;"

    cases = [
        (reading(NOWHERE), "Connection refused"),
        (writing(NOWHERE), "Connection refused"),
        (reading(broker.address, name="absent"), "has no topic 'absent'"),
        (writing(broker.address, name="absent"), "has no topic 'absent'"),
        (reading(*wrong["plain"]), "Invalid username or password"),
        (writing(*wrong["scram"]), "invalid credentials"),
        (reading(*wrong["iam"]), "Check the credentials"),
        (reading(broker.tls_address, ", kafka.security.protocol = 'ssl'"), "certificate verify failed"),
        (printing(options(broker.address, topic, registry)), "Check schema_registry_url"),
    ]
    with ExitStack() as stack:
        jobs = [stack.enter_context(Job(binary, sql, env={"AWS_SECRET_ACCESS_KEY": "s3cret"})) for sql, _ in cases]
        deadline = time.monotonic() + 30
        for job in jobs:
            job.start()
        for job, (_, cause) in zip(jobs, cases, strict=True):
            assert job.wait(max(deadline - time.monotonic(), 0)) in (1, 2), job.stderr()
            errors = [line for line in job.stderr().splitlines() if line.startswith("error: ")]
            assert cause in errors[-1] and "s3cret" not in job.stderr(), job.stderr()


if __name__ == "__main__":
    main(
        Broker,
        [
            a_bounded_read_ends_at_a_marker_and_tells_its_group,
            a_repair_moves_past_lost_offsets_and_a_recreated_topic_and_keeps_the_state,
            no_row_of_a_topic_that_is_created_anew_under_a_job_is_committed,
            a_changelog_keeps_a_topic_as_its_table,
            confluents_avro_serializers_agree_both_ways,
            tls_sasl_and_iam_sign_in,
            a_wrong_job_fails_soon_with_the_cause_and_no_secret,
            a_kill_just_before_or_after_the_transaction_commits_repeats_nothing,
            a_paused_run_cannot_commit_after_a_new_one,
            rows_survive_kills_and_an_outage,
        ],
    )
