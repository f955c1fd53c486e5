"""A stand-in for Google Cloud Storage, with one bucket, `rillway`. It keeps its data in memory and checks no credentials.

The client speaks the XML API, of which neither fake-gcs-server nor Google's storage-testbench serves listing, copying
or uploads in parts. So this server is written from that API's reference. It runs in the calling process.
"""

import hashlib
import json
import re
import threading
import time
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.message import Message
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

from services import free_port

BUCKET = "rillway"
# The service may give fewer than its usual 1,000, and a small page makes every long listing use its token.
PAGE = 20
MIN_PART_BYTES = 5 << 20
Reply = tuple[int, dict[str, str], bytes]


@dataclass
class Blob:
    data: bytes
    generation: int = field(default_factory=lambda: time.time_ns() // 1000)

    def etag(self) -> str:
        return f'"{hashlib.md5(self.data, usedforsecurity=False).hexdigest()}"'

    def headers(self) -> dict[str, str]:
        modified = formatdate(self.generation // 10**6, usegmt=True)
        return {"ETag": self.etag(), "Last-Modified": modified, "x-goog-generation": str(self.generation)}


def element(name: str, **children: object) -> str:
    return f"<{name}>{''.join(f'<{key}>{escape(str(value))}</{key}>' for key, value in children.items())}</{name}>"


def document(text: str, status: int = 200) -> Reply:
    return status, {"Content-Type": "application/xml"}, f"<?xml version='1.0' encoding='UTF-8'?>{text}".encode()


def refusal(status: int, code: str) -> Reply:
    return document(element("Error", Code=code), status)


class Bucket:
    def __init__(self) -> None:
        self.blobs: dict[str, Blob] = {}
        self.uploads: dict[str, dict[int, bytes]] = {}
        # The method and the object of each request. A listing has the method LIST, and its prefix.
        self.requests: list[tuple[str, str]] = []
        self.lock = threading.Lock()

    def answer(self, method: str, target: str, headers: Message, body: bytes) -> Reply:
        path, _, rest = target.partition("?")
        bucket, _, name = unquote(path[1:]).partition("/")
        query = dict(parse_qsl(rest, keep_blank_values=True))
        self.requests.append((method, name) if name else ("LIST", query.get("prefix", "")))
        if bucket != BUCKET:
            return refusal(404, "NoSuchBucket")
        if not name:
            return self.page(query.get("prefix", ""), query.get("continuation-token", ""))
        if "uploads" in query or "uploadId" in query:
            return self.multipart(method, name, query, body)
        if method == "PUT":
            return self.put(name, headers, body)
        if name not in self.blobs:
            return refusal(404, "NoSuchKey")
        if method == "DELETE":
            del self.blobs[name]
            return 204, {}, b""
        return self.get(self.blobs[name], headers["Range"])

    def page(self, prefix: str, token: str) -> Reply:
        names = sorted(name for name in self.blobs if name.startswith(prefix) and name.encode().hex() > token)
        text = f"<IsTruncated>{str(len(names) > PAGE).lower()}</IsTruncated>"
        if len(names) > PAGE:
            text += f"<NextContinuationToken>{names[PAGE - 1].encode().hex()}</NextContinuationToken>"
        for name in names[:PAGE]:
            blob = self.blobs[name]
            modified = datetime.fromtimestamp(blob.generation // 1000 / 1000, UTC).isoformat(timespec="milliseconds")
            text += element("Contents", Key=name, LastModified=modified, ETag=blob.etag(), Size=len(blob.data))
        return document(f"<ListBucketResult>{text}</ListBucketResult>")

    def put(self, name: str, headers: Message, body: bytes) -> Reply:
        if source := headers["x-goog-copy-source"]:
            original = self.blobs.get(unquote(source).lstrip("/").removeprefix(f"{BUCKET}/"))
            if original is None:
                return refusal(404, "NoSuchKey")
            body = original.data
        generation = self.blobs[name].generation if name in self.blobs else 0
        if int(headers.get("x-goog-if-generation-match", generation)) != generation:
            return refusal(412, "PreconditionFailed")
        self.blobs[name] = Blob(body)
        return 200, self.blobs[name].headers(), b""

    def get(self, blob: Blob, wanted: str | None) -> Reply:
        span, size = re.fullmatch(r"bytes=(\d+)-(\d+)", wanted or ""), len(blob.data)
        if not span:
            return 200, blob.headers(), blob.data
        first, last = int(span[1]), min(int(span[2]), size - 1)
        if first > last:
            return refusal(416, "InvalidRange")
        return 206, blob.headers() | {"Content-Range": f"bytes {first}-{last}/{size}"}, blob.data[first : last + 1]

    def multipart(self, method: str, name: str, query: dict[str, str], body: bytes) -> Reply:
        if "uploads" in query:
            self.uploads[upload := uuid.uuid4().hex] = {}
            return document(element("InitiateMultipartUploadResult", Bucket=BUCKET, Key=name, UploadId=upload))
        if (parts := self.uploads.get(query["uploadId"])) is None:
            return refusal(404, "NoSuchUpload")
        if method == "PUT":
            parts[int(query["partNumber"])] = body
            return 200, {"ETag": Blob(body).etag()}, b""
        chosen = [parts[int(number)] for number in re.findall(rb"<PartNumber>(\d+)<", body)]
        if any(len(part) < MIN_PART_BYTES for part in chosen[:-1]):
            return refusal(400, "EntityTooSmall")
        del self.uploads[query["uploadId"]]
        if method == "DELETE":
            return 204, {}, b""
        self.blobs[name] = Blob(b"".join(chosen))
        return document(element("CompleteMultipartUploadResult", Key=name, ETag=self.blobs[name].etag()))


class Server(ThreadingHTTPServer):
    bucket: Bucket
    request_queue_size = 128


class Handler(BaseHTTPRequestHandler):
    server: Server

    def serve(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            return
        with self.server.bucket.lock:
            status, headers, data = self.server.bucket.answer(self.command, self.path, self.headers, body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(data)), "Connection": "close"}).items():
            self.send_header(name, value)
        try:
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else data)
        except ConnectionError:
            # The client was killed.
            return

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *_: object) -> None:
        pass


class Service:
    def __init__(self, cache: Path, work: Path) -> None:
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.bucket = Bucket()
        self.server: Server | None = None

    def install(self) -> None:
        pass

    def start(self) -> None:
        self.server = Server(("127.0.0.1", self.port), Handler)
        self.server.bucket = self.bucket
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def stop(self) -> None:
        if self.server:
            self.server.shutdown()
            self.server.server_close()
            self.server = None

    def env(self) -> dict[str, str]:
        return {"RILLWAY_TEST_GCS": self.endpoint}

    def credentials(self, address: str) -> dict[str, str]:
        """The variables by which a job reaches the server, through a proxy at `address`."""
        # With `disable_oauth` the client asks nobody for a token.
        key = {"private_key": "hush", "private_key_id": "", "client_email": "", "disable_oauth": True}
        return {"GOOGLE_BASE_URL": f"http://{address}", "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(key)}
