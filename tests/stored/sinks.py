"""The far side of each sink: sets it up, saves it into a fixture, puts it back, and reads its rows."""

import importlib
import json
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).resolve().parents[1] / "connectors"))

import services
from cases import Row
from harness import PATIENCE, Job, Proxy, wait_until


class Servers(ExitStack):
    """Starts each server when it is first needed, and stops them all at the end of its `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self.running: dict[str, Any] = {}

    def get(self, name: str) -> Any:
        if name not in self.running:
            self.running[name] = self.enter_context(services.running(services.load(name)))
        return self.running[name]


def parsed(lines: str) -> list[Row]:
    return [json.loads(line) for line in lines.splitlines()]


class Sink:
    """What differs between machines is `${ADDRESS}` in `options`."""

    options = ""
    address = ""

    def __init__(self, job: Job, servers: Servers) -> None:
        self.job, self.servers = job, servers
        self.set_up()
        job.env["ADDRESS"] = self.address

    def set_up(self) -> None:
        pass

    def save(self) -> Any:
        """What it holds outside the job's folder, as JSON. Rows that the sink never reads back need no more than this."""
        return self.new_rows()

    def restore(self, saved: Any) -> None:
        self.earlier: list[Row] = saved

    def attend(self) -> None:
        """Is called while the job resumes."""

    def new_rows(self) -> list[Row]:
        return []

    def rows(self) -> list[Row]:
        """All rows, those of the fixture too, oldest first."""
        return self.earlier + self.new_rows()


class Files(Sink):
    options = "connector = 'file', path = 'out', format = 'json'"

    def rows(self) -> list[Row]:
        return [row for file in sorted(self.job.folder.glob("out/*.json")) for row in parsed(file.read_text())]


class Parquet(Sink):
    options = "connector = 'file', path = 'out', format = 'parquet', partition_by = 'user'"

    def rows(self) -> list[Row]:
        return list(importlib.import_module("pyarrow.parquet").read_table(self.job.folder / "out").to_pylist())


class Delta(Sink):
    options = "connector = 'delta', path = 'out'"

    def rows(self) -> list[Row]:
        table = importlib.import_module("deltalake").DeltaTable(self.job.folder / "out")
        return list(table.to_pyarrow_table().to_pylist())


class Console(Sink):
    options = "connector = 'console', format = 'json'"

    def new_rows(self) -> list[Row]:
        return parsed(self.job.stdout(all_runs=True))


class Flight(Sink):
    """No subscriber comes while the fixture is written, so all of its rows wait in the checkpoint."""

    options = "connector = 'flight', listen = '${ADDRESS}', linger = '${LINGER}'"

    def set_up(self) -> None:
        self.address, self.job.env["LINGER"] = str(services.free_port()), "1 millisecond"

    def restore(self, saved: Any) -> None:
        self.earlier, self.job.env["LINGER"] = saved, "5 minutes"

    def attend(self) -> None:
        self.earlier += self.take(None)

    def take(self, messages: int | None) -> list[Row]:
        """Subscribes, and acknowledges each message."""
        flight, rows = importlib.import_module("pyarrow.flight"), []
        self.job.wait_until(lambda: services.is_listening(int(self.address)), "the sink's port")
        with flight.connect(f"grpc://127.0.0.1:{self.address}") as client:
            for chunk in islice(client.do_get(flight.Ticket(b"")), messages):
                rows += chunk.data.to_pylist()
                position = json.loads(chunk.app_metadata.to_pybytes())["position"]
                # The job ends with the last acknowledgement, perhaps before it has answered.
                with suppress(flight.FlightUnavailableError):
                    list(client.do_action(("acknowledge", json.dumps({"position": position}).encode())))
        return rows


class FlightInPart(Flight):
    """A subscriber has acknowledged the first message, and must not get it again."""

    def save(self) -> Any:
        self.job.env["LINGER"] = "5 minutes"
        self.job.start("--partitions", "2", "--trigger", "available-now")
        rows = self.take(1)
        assert rows and self.job.kill()
        return rows


class Kafka(Sink):
    options = "connector = 'kafka', bootstrap_servers = '${ADDRESS}', topic = 'out', format = 'json'"
    NOTES = "_rillway_commits"

    def set_up(self) -> None:
        self.kafka, admin = importlib.import_module("confluent_kafka"), importlib.import_module("confluent_kafka.admin")
        self.address = self.servers.get("kafka").address
        self.config = {"bootstrap.servers": self.address, "log_level": 0}
        client = admin.AdminClient(self.config)
        topics = [admin.NewTopic("out", 1), admin.NewTopic(self.NOTES, 1, config={"cleanup.policy": "compact"})]
        if "out" not in client.list_topics(timeout=PATIENCE).topics:
            for made in client.create_topics(topics).values():
                made.result()
        wait_until(lambda: {"out", self.NOTES} <= set(client.list_topics(timeout=PATIENCE).topics), "the topics")

    def messages(self, topic: str) -> Iterator[list[str]]:
        settings = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
        with closing(self.kafka.Consumer(self.config | settings | {"fetch.wait.max.ms": 20})) as consumer:
            consumer.assign([self.kafka.TopicPartition(topic, 0, self.kafka.OFFSET_BEGINNING)])
            while not (message := consumer.poll(PATIENCE)).error():
                yield [(message.key() or b"").decode(), message.value().decode()]

    def save(self) -> Any:
        # A commit's markers follow its answer, and readers see neither topic's messages before them.
        wait_until(lambda: len(self.new_rows()) == self.job_rows() and list(self.messages(self.NOTES)), "the commit")
        return {"rows": self.new_rows(), "notes": list(self.messages(self.NOTES))}

    def job_rows(self) -> int:
        return sum(epoch["sink"]["numOutputRows"] for epoch in self.job.progress(all_runs=True))

    def restore(self, saved: Any) -> None:
        self.earlier, producer = saved["rows"], self.kafka.Producer(self.config)
        for key, value in saved["notes"]:
            producer.produce(self.NOTES, value, key)
        assert producer.flush(PATIENCE) == 0

    def new_rows(self) -> list[Row]:
        return [json.loads(value) for _, value in self.messages("out")]

    def rows(self) -> list[Row]:
        wait_until(lambda: len(self.new_rows()) >= self.job_rows(), "the commit")
        return super().rows()


class Postgres(Sink):
    options = "connector = 'postgres', url = '${ADDRESS}', table = 'totals', key = 'user', create_table = true"
    # A checkpoint knows its server by its address, so that is the same on every machine. No client is given this port.
    PORT = 15439
    TABLES = (
        ("totals", '"user" text UNIQUE, total bigint'),
        (
            "rillway_commits",
            """query_id text, sink text, version integer NOT NULL, generation bigint NOT NULL, commit_id bigint,
            epoch bigint, PRIMARY KEY (query_id, sink)""",
        ),
    )

    def set_up(self) -> None:
        self.server = self.servers.get("postgres")
        if "proxy" not in self.servers.running:
            self.servers.running["proxy"] = self.servers.enter_context(Proxy(self.server.port, self.PORT))
        self.address = self.server.url(port=self.PORT)
        self.server.psql("DROP TABLE IF EXISTS totals, rillway_commits")

    def save(self) -> Any:
        return {
            name: parsed("\n".join(self.server.psql(f"SELECT to_json(t) FROM {name} t"))) for name, _ in self.TABLES
        }

    def restore(self, saved: Any) -> None:
        for name, columns in self.TABLES:
            rows = f"json_populate_recordset(NULL::{name}, $${json.dumps(saved[name])}$$)"
            self.server.psql(f"CREATE TABLE {name} ({columns}); INSERT INTO {name} SELECT * FROM {rows}")

    def rows(self) -> list[Row]:
        return list(self.save()["totals"])


class Aws(Sink):
    service = ""

    def set_up(self) -> None:
        self.address = self.servers.get("moto").endpoint
        self.client = importlib.import_module("boto3").client(self.service, endpoint_url=self.address)


class DynamoDb(Aws):
    options = "connector = 'dynamodb', endpoint = '${ADDRESS}', table = 'totals', key = 'user'"
    service = "dynamodb"

    def set_up(self) -> None:
        super().set_up()
        self.client.create_table(
            TableName="totals",
            KeySchema=[{"AttributeName": "user", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "user", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )

    def new_rows(self) -> list[Row]:
        items = self.client.scan(TableName="totals")["Items"]
        return [{"user": item["user"]["S"], "total": int(item["total"]["N"])} for item in items]


class Kinesis(Aws):
    options = "connector = 'kinesis', endpoint = '${ADDRESS}', stream = 'out', format = 'json'"
    service = "kinesis"

    def set_up(self) -> None:
        super().set_up()
        self.client.create_stream(StreamName="out", ShardCount=1)

    def new_rows(self) -> list[Row]:
        shard = self.client.list_shards(StreamName="out")["Shards"][0]["ShardId"]
        start = self.client.get_shard_iterator(StreamName="out", ShardId=shard, ShardIteratorType="TRIM_HORIZON")
        return [
            json.loads(it["Data"]) for it in self.client.get_records(ShardIterator=start["ShardIterator"])["Records"]
        ]


class PubSub(Sink):
    options = "connector = 'pubsub', endpoint = 'http://${ADDRESS}', topic = 'projects/p/topics/out', format = 'json'"
    SUBSCRIPTION = "projects/p/subscriptions/out"

    def set_up(self) -> None:
        self.address = self.servers.get("pubsub").address
        self.job.env["PUBSUB_EMULATOR_HOST"] = os.environ["PUBSUB_EMULATOR_HOST"] = self.address
        pubsub, topic = importlib.import_module("google.cloud.pubsub_v1"), "projects/p/topics/out"
        pubsub.PublisherClient().create_topic(name=topic, timeout=PATIENCE)
        self.subscriber = pubsub.SubscriberClient()
        self.subscriber.create_subscription(name=self.SUBSCRIPTION, topic=topic, timeout=PATIENCE)

    def new_rows(self) -> list[Row]:
        request = {"subscription": self.SUBSCRIPTION, "max_messages": 1000, "return_immediately": True}
        rows: dict[str, Row] = {}
        while deliveries := self.subscriber.pull(request, timeout=PATIENCE).received_messages:
            rows |= {it.message.message_id: json.loads(it.message.data) for it in deliveries}
            ids = [it.ack_id for it in deliveries]
            self.subscriber.acknowledge(subscription=self.SUBSCRIPTION, ack_ids=ids, timeout=PATIENCE)
        return list(rows.values())
