#!/usr/bin/env python3
"""The file connector end to end: on a disk, on S3 (moto), on Azure (Azurite) and on a stand-in for Google's storage."""

import io
import math
import re
import time
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import boto3
import duckdb
import fastavro
from harness import Job, Proxy, executors, kill_repeatedly, main
from services import azure, free_port, gcs, moto, running

ROWS = 100_000
EVENT = {
    "type": "record",
    "name": "Event",
    "fields": [{"name": "id", "type": "long"}, {"name": "tag", "type": "string"}],
}
CODECS = ["null", "deflate", "snappy", "zstandard"]


def avro(schema: dict[str, Any], records: list[dict[str, Any]], codec: str = "null") -> bytes:
    file = io.BytesIO()
    fastavro.writer(file, schema, records, codec=codec, sync_interval=4000)
    return file.getvalue()


def records_of(data: bytes) -> list[Any]:
    return list(fastavro.reader(io.BytesIO(data)))


def events(ids: range) -> list[dict[str, Any]]:
    return [{"id": number, "tag": f"t{number % 7}"} for number in ids]


def copying(source: str, sink: str, columns: str = "(id BIGINT, tag STRING)") -> str:
    return f"""
        CREATE SOURCE events {columns} WITH (connector = 'file', {source});
        CREATE SINK result WITH (connector = 'file', {sink});
        INSERT INTO result SELECT * FROM events;"""


def assert_each_once(records: list[Any], count: int) -> None:
    assert sorted(records, key=lambda record: record["id"]) == events(range(count)), f"{len(records)} of {count} rows"


class Prefix:
    """A folder of its own in moto's bucket."""

    def __init__(self, server: moto.Service) -> None:
        self.client, self.name = boto3.client("s3", endpoint_url=server.endpoint), uuid.uuid4().hex
        self.url, self.log = f"s3://{moto.BUCKET}/{self.name}", server.log
        self.log_start = self.log.stat().st_size

    def put(self, name: str, data: bytes) -> None:
        self.client.put_object(Bucket=moto.BUCKET, Key=f"{self.name}/{name}", Body=data)

    def keys(self, folder: str) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=moto.BUCKET, Prefix=f"{self.name}/{folder}"
        )
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def records(self, folder: str) -> list[Any]:
        files = (self.client.get_object(Bucket=moto.BUCKET, Key=key)["Body"].read() for key in self.keys(folder))
        return [record for data in files for record in records_of(data)]

    def requests(self) -> int:
        """How many the server has had since the folder was named. A delete's URL does not say whose it is."""
        return self.log.read_bytes()[self.log_start :].count(b" HTTP/1.1")


def rows_survive_kills_and_outages_on_s3(binary: Path, server: moto.Service) -> None:
    s3, files, held_back = Prefix(server), 100, 2 * len(executors())
    size = ROWS // files

    def upload(number: int) -> None:
        s3.put(
            f"in/{number:03}.avro", avro(EVENT, events(range(number * size, (number + 1) * size)), CODECS[number % 4])
        )

    source = f"""path = '{s3.url}/in', format = 'avro', max_rows_per_epoch = 400,
        after_read = 'archive', archive_path = '{s3.url}/done'"""
    sink = f"path = '{s3.url}/out', format = 'avro', roll_size = '40 KB', roll_interval = '1 hour'"
    flags = ["--checkpoint", f"{s3.url}/checkpoint"]
    with (
        Proxy(server.port) as proxy,
        Job(binary, copying(source, sink), flags, {"AWS_ENDPOINT": f"http://{proxy.address}"}) as job,
    ):
        # Each run that dies may have committed all that it found, so the input comes in step with the runs.
        waiting = list(range(files))

        def feed(_: int) -> None:
            while len(waiting) > held_back and len(s3.keys("in/")) < 3:
                upload(waiting.pop(0))

        kill_repeatedly(job, lambda: bool(s3.keys("in/")), feed=feed)
        for executor in executors():
            upload(waiting.pop(0))
            job.start(executor=executor)
            job.wait_until(job.input_rows, "an epoch")
            proxy.down()
            upload(waiting.pop(0))
            job.wait_until(lambda: "will try again" in job.stderr(), "a warning of the outage")
            proxy.up()
            job.wait_until(lambda: not s3.keys("in/"), "the input to be archived", every=0.5)
            job.stop()
        for number in waiting:
            upload(number)
        job.write(copying(source.replace("= 400", "= 2500"), sink))
        job.run()
        # Without retained epochs, nothing but the output is left.
        job.run("--set", "checkpoint.retain=0")
    assert_each_once(s3.records("out/part"), ROWS)
    assert len(s3.keys("out/part")) <= 60, "files did not roll"
    assert (s3.keys("in/"), s3.keys("out/.")) == ([], [])
    assert len({key.rpartition("/")[2][:3] for key in s3.keys("done/")}) == files


def a_trickle_to_s3_has_bounded_requests_and_files(binary: Path, server: moto.Service) -> None:
    # The bounds are for each second, and are those of docs/connectors/file.md. A start and a stop cost a few more.
    for rolling, retain, requests, files in [
        ("", 100, 13, 1),
        ("", 0, 10, 1),
        (", roll_interval = '1 hour'", 100, 6, 0),
    ]:
        s3 = Prefix(server)
        sql = f"""
            SET checkpoint.retain = {retain};
            CREATE SOURCE ticks WITH (connector = 'rate', rows_per_second = 10, rows = 70);
            CREATE SINK result WITH (connector = 'file', path = '{s3.url}/out', format = 'avro'{rolling});
            INSERT INTO result SELECT value AS id, concat('t', value % 7) AS tag FROM ticks;"""
        with Job(binary, sql, ["--checkpoint", f"{s3.url}/checkpoint"], {"AWS_ENDPOINT": server.endpoint}) as job:
            began = time.monotonic()
            job.start()
            assert job.wait() == 0, job.stderr()
            seconds, made = time.monotonic() - began, s3.requests()
        print(f"  {made} requests and {len(s3.keys('out/part'))} files in {seconds:.1f} s{rolling}")
        assert made <= requests * seconds + 30, made
        assert len(s3.keys("out/part")) <= files * seconds + 2
        assert_each_once(s3.records("out/part"), 70)


def idle_polling_backs_off(binary: Path, server: moto.Service) -> None:
    s3 = Prefix(server)
    s3.put("in/a.avro", avro(EVENT, events(range(1))))
    sql = copying(f"path = '{s3.url}/in', format = 'avro'", f"path = '{s3.url}/out', format = 'avro'")
    with Job(binary, sql, ["--checkpoint", f"{s3.url}/checkpoint"], {"AWS_ENDPOINT": server.endpoint}) as job:
        job.start()
        job.wait_until(job.input_rows, "an epoch")
        began, before = time.monotonic(), s3.requests()
        job.wait_until(lambda: s3.requests() - before >= 3, "three listings")
        time.sleep(max(0, began + 9 - time.monotonic()))
        made = s3.requests() - before
        assert made <= 2 + math.log2(time.monotonic() - began + 1) + (time.monotonic() - began) / 30, made


def an_hourly_file_outlives_the_log_and_a_kill(binary: Path, _: moto.Service) -> None:
    source = "path = 'in', format = 'avro', max_rows_per_epoch = 1, after_read = 'delete', quiet_time = '0 seconds'"
    with Job(binary, copying(source, "path = 'out', format = 'parquet', roll_interval = '1 hour'")) as job:
        (job.folder / "in").mkdir()
        (job.folder / "in/a.avro").write_bytes(avro(EVENT, events(range(200))))
        job.start("--set", "checkpoint.background=false", executor="microbatch")
        job.wait_until(lambda: not list(job.folder.glob("in/*")), "the removal")
        job.kill()
        assert not list(job.folder.glob("out/*.parquet"))
        assert min(int(entry.stem) for entry in job.folder.glob("checkpoint/result/log/[0-9]*.json")) > 0

        # A name that comes again is a new file.
        (job.folder / "in/a.avro").write_bytes(avro(EVENT, events(range(200, 205))))
        job.run()
        (file,) = job.folder.glob("out/*.parquet")
        assert duckdb.execute("SELECT id FROM read_parquet(?)", [str(file)]).fetchall() == [(n,) for n in range(205)]
        assert not list(job.folder.glob("in/*")) and list(job.folder.glob("out/*.parquet")) == [file]


def a_file_closes_on_time_without_more_input(binary: Path, _: moto.Service) -> None:
    for executor in executors():
        sql = copying("path = 'in', format = 'avro'", "path = 'out', format = 'avro', roll_interval = '1 second'")
        with Job(binary, sql) as job:
            (job.folder / "in").mkdir()
            (job.folder / "in/a.avro").write_bytes(avro(EVENT, events(range(3))))
            job.start(executor=executor)
            (file,) = job.wait_until(lambda: list(job.folder.glob("out/*.avro")), "the file")
            assert_each_once(records_of(file.read_bytes()), 3)


def fastavro_agrees_on_every_type_and_codec(binary: Path, _: moto.Service) -> None:
    def logical(base: str, name: str, **more: object) -> dict[str, object]:
        return {"type": base, "logicalType": name, **more}

    moment, key = datetime(2024, 1, 31, 8, 0, 0, 123000, UTC), uuid.uuid4()
    point = {"type": "record", "name": "Point", "fields": [{"name": "x", "type": ["double", "null"]}]}
    cases: dict[str, tuple[object, object]] = {
        "flag": ("boolean", True),
        "small": ("int", -(2**31)),
        "large": ("long", 2**63 - 1),
        "single": ("float", 1.5),
        "text": ("string", "é\n😀"),
        "blob": ("bytes", b"\xff\x00"),
        "pair": ({"type": "fixed", "name": "Pair", "size": 2}, b"ab"),
        "suit": ({"type": "enum", "name": "Suit", "symbols": ["hearts", "spades"]}, "spades"),
        "price": (logical("bytes", "decimal", precision=20, scale=2), Decimal("-123456789012345678.90")),
        "cents": (logical("fixed", "decimal", precision=9, scale=2, size=4) | {"name": "Cents"}, Decimal("-1.28")),
        "day": (logical("int", "date"), date(1969, 12, 31)),
        "millis": (logical("long", "timestamp-millis"), moment),
        "micros": (logical("long", "timestamp-micros"), moment),
        "wall": (logical("long", "local-timestamp-micros"), moment.replace(tzinfo=None)),
        "key": (logical("string", "uuid"), str(key)),
        "points": ({"type": "array", "items": point}, [{"x": 0.1}, {"x": None}]),
        "named": ({"type": "map", "values": ["null", "Point"]}, {"a": {"x": -1.0}, "b": None}),
    }
    fields = [{"name": name, "type": ["null", kind]} for name, (kind, _) in cases.items()]
    records = [{name: value for name, (_, value) in cases.items()}, dict.fromkeys(cases)]
    options = {"null": "none", "zstandard": "zstd"}
    sql = "".join(
        f"""CREATE TABLE in_{codec} WITH (connector = 'file', path = '{codec}.avro');
        CREATE SINK out_{codec} WITH (
            connector = 'file', path = '{codec}', format = 'avro', compression = '{options.get(codec, codec)}');
        INSERT INTO out_{codec} SELECT * FROM in_{codec};"""
        for codec in CODECS
    )
    with Job(binary, sql) as job:
        for codec in CODECS:
            (job.folder / f"{codec}.avro").write_bytes(avro(EVENT | {"fields": fields}, records, codec))
        job.run(command="batch")
        for codec in CODECS:
            (file,) = job.folder.glob(f"{codec}/*.avro")
            reader = fastavro.reader(io.BytesIO(file.read_bytes()))
            assert (reader.codec, list(reader)) == (codec, records), codec


def check_cloud(binary: Path, root: str, server: azure.Service | gcs.Service) -> None:
    """Rows go up, from one folder to another through kills and outages with the checkpoint beside them, and down again."""
    with Proxy(server.port) as proxy, Job(binary, "", env=server.credentials(proxy.address)) as job:
        (job.folder / "a.avro").write_bytes(avro(EVENT, events(range(ROWS))))
        job.write(copying("path = 'a.avro'", f"path = '{root}/in', format = 'json', partition_by = 'tag'"))
        job.run(command="batch")

        source = f"path = '{root}/in', format = 'json', max_rows_per_epoch = 400, after_read = 'delete'"
        sink = f"path = '{root}/out', format = 'parquet', roll_size = '40 KB'"
        job.write(copying(source, sink))
        job.flags = ["--checkpoint", f"{root}/checkpoint"]
        in_line = ["--set", "checkpoint.background=false"]
        kill_repeatedly(job, lambda: job.input_rows(all_runs=True) < ROWS, flags=in_line)
        for executor in executors():
            job.start(*in_line, executor=executor)
            job.wait_until(job.input_rows, "an epoch", every=0.005)
            proxy.down()
            job.wait_until(lambda: "will try again" in job.stderr(), "a warning of the outage")
            before = job.input_rows()
            proxy.up()
            job.wait_until(lambda: job.input_rows() > before, "an epoch after the outage", every=0.005)  # noqa: B023
            job.stop()
        job.write(copying(source.replace("= 400", "= 10000"), sink))
        job.run()

        # Complete mode renames onto a file that exists.
        job.write(f"""
            CREATE SOURCE events WITH (connector = 'file', path = '{root}/out', format = 'parquet',
                max_rows_per_epoch = 60000);
            CREATE SINK whole WITH (connector = 'file', path = '{root}/whole', format = 'csv', output_mode = 'complete');
            INSERT INTO whole SELECT id, tag, count(*) AS times FROM events GROUP BY id, tag;""")
        job.flags = ["--checkpoint", f"{root}/second"]
        job.run(*in_line)

        columns = "(id BIGINT, tag STRING, times BIGINT)"
        job.write(copying(f"path = '{root}/whole/result.csv'", "path = 'back', format = 'avro'", columns))
        job.run(command="batch")
        records = [record for file in job.folder.glob("back/*.avro") for record in records_of(file.read_bytes())]
        assert {record.pop("times") for record in records} == {1}
        assert_each_once(records, ROWS)


def rows_survive_kills_and_outages_on_azure(binary: Path, _: moto.Service) -> None:
    with running(azure.Service) as server:
        check_cloud(binary, f"az://{azure.CONTAINER}", server)


def rows_survive_kills_and_outages_on_google(binary: Path, _: moto.Service) -> None:
    with running(gcs.Service) as server:
        check_cloud(binary, f"gs://{gcs.BUCKET}", server)
        assert not [name for name in server.bucket.blobs if re.match(r"in/tag|out/\.staging", name)]


def mistakes_fail_with_the_cause_and_no_secret(binary: Path, server: moto.Service) -> None:
    nowhere, bucket = f"http://user:hush@127.0.0.1:{free_port()}", f"s3://{moto.BUCKET}"
    for endpoint, source, sink, cause in [
        (nowhere, f"{bucket}/in", "out", "AWS_* variables"),
        (server.endpoint, "s3://no-such-bucket/in", "out", "NoSuchBucket"),
        (server.endpoint, "in", "s3://no-such-bucket/out", "NoSuchBucket"),
        (server.endpoint, "s3://key:${SECRET}@rillway/in", "out", "credentials"),
        (server.endpoint, f"{bucket}/in?X-Amz-Signature=${{SECRET}}", "out", "credentials"),
        (server.endpoint, "in", f"{bucket}/out?X-Amz-Signature=${{SECRET}}", "credentials"),
    ]:
        sql = copying(f"path = '{source}', format = 'avro'", f"path = '{sink}', format = 'avro'")
        env = {"AWS_ENDPOINT": endpoint, "AWS_SECRET_ACCESS_KEY": "hush", "SECRET": "hush"}
        with Job(binary, sql, env=env) as job:
            (job.folder / "in").mkdir()
            said = job.run_failing()
            logged = "".join(file.read_text() for file in job.folder.glob("checkpoint/**/*.json"))
            assert cause in said and "hush" not in said + logged, said


def two_queries_may_not_share_files_that_are_deleted(binary: Path, _: moto.Service) -> None:
    sql = copying("path = 'in', format = 'avro', after_read = 'delete'", "path = 'out', format = 'json'")
    with Job(
        binary, sql + "CREATE SINK other WITH (connector = 'noop'); INSERT INTO other SELECT id FROM events;"
    ) as job:
        (job.folder / "in").mkdir()
        said = job.run_failing()
        assert job.wait() == 2 and all(word in said for word in ["`result`", "`other`", "after_read"]), said


if __name__ == "__main__":
    main(
        moto.Service,
        [
            rows_survive_kills_and_outages_on_s3,
            a_trickle_to_s3_has_bounded_requests_and_files,
            idle_polling_backs_off,
            an_hourly_file_outlives_the_log_and_a_kill,
            a_file_closes_on_time_without_more_input,
            fastavro_agrees_on_every_type_and_codec,
            rows_survive_kills_and_outages_on_azure,
            rows_survive_kills_and_outages_on_google,
            mistakes_fail_with_the_cause_and_no_secret,
            two_queries_may_not_share_files_that_are_deleted,
        ],
    )
