"""Apache Kafka as one KRaft node, from its Maven artifacts, and a schema registry written from its REST protocol."""

from __future__ import annotations

import base64
import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from . import Server, Unavailable, free_port

VERSION = "4.4.0"
POM = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>rillway</groupId><artifactId>broker</artifactId><version>1</version><dependencies>
<dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version></dependency>
<dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
</dependencies></project>
"""
QUICK_START = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
USER, PASSWORD = "alice", "alice-s3cret"
ACCESS_KEY = "AKIDEXAMPLE"

# Stands in for MSK: it admits a presigned URL that names ACCESS_KEY, and keeps it for a test to check the signature.
IAM_HANDLER = """
import java.nio.file.*;
import java.util.*;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.*;

public class IamHandler implements AuthenticateCallbackHandler {
    record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
        implements OAuthBearerToken {}

    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {}
    public void close() {}

    public void handle(Callback[] callbacks) throws java.io.IOException {
        if (!(callbacks[0] instanceof OAuthBearerValidatorCallback check)) return;
        String url = new String(Base64.getUrlDecoder().decode(check.tokenValue()));
        if (url.contains("X-Amz-Credential=ACCESS_KEY%2F")) {
            Files.writeString(Path.of("iam-token"), url);
            check.token(new Token(check.tokenValue(), Set.of(), System.currentTimeMillis() + 900_000, "iam", null));
        } else {
            check.error("access_denied", null, null);
        }
    }
}
""".replace("ACCESS_KEY", ACCESS_KEY)


class Service:
    """One broker. `measured` gives it the optimizing compiler, and `secure` adds two listeners.

    `tls_address` wants TLS with the client certificate `certificate` and `key`. `sasl_address` wants TLS and SASL:
    PLAIN or SCRAM-SHA-512 as USER, or a token for MSK. The broker presents `certificate` too.

    Clients of `proxy_address` keep to it, and a test may pass them on from there to `proxied_address`.
    """

    def __init__(self, cache: Path, work: Path, *, measured: bool = False, secure: bool = False) -> None:
        self.jars = cache.resolve() / f"kafka-{VERSION}"
        self.work = work.resolve()
        self.secure = secure
        self.jvm = ["-Xms1g", "-Xmx1g"] if measured else ["-Xmx512m", *QUICK_START]
        ports = [free_port() for _ in range(7)]
        self.address, self.controller, self.tls_address, self.sasl_address = (f"127.0.0.1:{it}" for it in ports[:4])
        self.proxy_address, self.proxied_address = (f"127.0.0.1:{it}" for it in ports[5:])
        self.settings: dict[str, object] = {}
        self.certificate, self.key = self.work / "certificate.pem", self.work / "key.pem"
        self.registry = SchemaRegistry(ports[4])
        self.server: Server | None = None

    def install(self) -> None:
        for tool in ["java"] if self.jars.is_dir() else ["java", "mvn"]:
            if not shutil.which(tool):
                raise Unavailable(f"Apache Kafka needs `{tool}`, which is not installed")
        if self.jars.is_dir():
            return
        project = self.jars.with_name(f"{self.jars.name}.{os.getpid()}")
        project.mkdir(parents=True, exist_ok=True)
        try:
            (project / "pom.xml").write_text(POM)
            command = ["mvn", "-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
            done = subprocess.run(command, cwd=project, capture_output=True, text=True, check=False)
            if done.returncode:
                raise Unavailable(f"Maven cannot fetch Apache Kafka {VERSION}: {done.stdout[-500:]}")
            if not self.jars.is_dir():
                (project / "jars").rename(self.jars)
        finally:
            shutil.rmtree(project)

    def start(self) -> None:
        if not (self.work / "server.properties").exists():
            self._prepare()
        log = self.work / "kafka.log"
        log.unlink(missing_ok=True)
        self.server = Server([*self._java(self.jvm), "kafka.Kafka", "server.properties"], log)
        self.server.wait_until(lambda: b"Kafka Server started" in log.read_bytes())
        self.registry.start()

    def stop(self) -> None:
        self.registry.stop()
        if self.server:
            self.server.kill()

    def env(self) -> dict[str, str]:
        return {"RILLWAY_TEST_KAFKA": self.address, "RILLWAY_TEST_SCHEMA_REGISTRY": self.registry.url}

    def _java(self, flags: list[str]) -> list[str]:
        levels = ["defaultLogLevel=warn", "log.kafka.server.KafkaRaftServer=info"]
        return ["java", *flags, *(f"-Dorg.slf4j.simpleLogger.{it}" for it in levels), "-cp", f"{self.jars}/*:."]

    def _run(self, *command: str) -> None:
        done = subprocess.run(command, cwd=self.work, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")

    def _prepare(self) -> None:
        self.work.mkdir(parents=True, exist_ok=True)
        listeners = {"PLAINTEXT": self.address, "CONTROLLER": self.controller, "PROXIED": self.proxied_address}
        if self.secure:
            listeners |= {"SSL": self.tls_address, "SASL_SSL": self.sasl_address}
        advertised = listeners | {"PROXIED": self.proxy_address}
        protocols = {name: name if "SSL" in name else "PLAINTEXT" for name in listeners}
        settings = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "controller.quorum.voters": f"1@{self.controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(f"{name}://{address}" for name, address in listeners.items()),
            "advertised.listeners": ",".join(f"{name}://{address}" for name, address in advertised.items()),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in protocols.items()),
            "log.dirs": self.work / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 4 << 20,
            # Rows dated years ago must not expire during a test.
            "log.retention.ms": -1,
            # A killed broker can register again only once its session has ended.
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 6000,
            **(self._secure() if self.secure else {}),
            **self.settings,
        }
        (self.work / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        cluster = base64.urlsafe_b64encode(b"rw" + os.urandom(14)).decode().rstrip("=")
        users = ["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"] if self.secure else []
        tool = [*self._java(QUICK_START), "kafka.tools.StorageTool"]
        self._run(*tool, "format", "-t", cluster, "-c", "server.properties", *users)

    def _secure(self) -> dict[str, object]:
        request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=rillway -addext subjectAltName=IP:127.0.0.1"
        self._run("openssl", *request.split(), "-keyout", str(self.key), "-out", str(self.certificate))
        (self.work / "keystore.pem").write_text(self.key.read_text() + self.certificate.read_text())
        (self.work / "IamHandler.java").write_text(IAM_HANDLER)
        self._run("javac", *(f"-J{it}" for it in QUICK_START), "-proc:none", "-cp", f"{self.jars}/*", "IamHandler.java")
        sasl, modules = "listener.name.sasl_ssl", "org.apache.kafka.common.security"
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.work / "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificate,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
            f"{sasl}.plain.sasl.jaas.config": f'{modules}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
            f"{sasl}.scram-sha-512.sasl.jaas.config": f"{modules}.scram.ScramLoginModule required;",
            f"{sasl}.oauthbearer.sasl.jaas.config": f"{modules}.oauthbearer.OAuthBearerLoginModule required;",
            f"{sasl}.oauthbearer.sasl.server.callback.handler.class": "IamHandler",
        }


class SchemaRegistry:
    """The calls of Confluent's schema registry that serializers make. It checks no compatibility of its own.

    Under the path /private it wants USER and PASSWORD. A subject that starts with `frozen` takes only one schema.
    """

    def __init__(self, port: int) -> None:
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.schemas: list[dict[str, Any]] = []
        self.subjects: dict[str, list[int]] = {}
        self.server: ThreadingHTTPServer | None = None

    def start(self) -> None:
        registry, lock = self, threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            def respond(self) -> None:
                body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
                path = [unquote(part) for part in urlsplit(self.path).path.split("/") if part]
                login = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
                is_private = path[:1] == ["private"]
                with lock:
                    is_refused = is_private and self.headers["Authorization"] != login
                    reply = failure(401, "Unauthorized") if is_refused else None
                    reply = reply or registry.answer([self.command, *path[is_private:]], body)
                text = json.dumps(reply).encode()
                self.send_response(int(str(reply["error_code"])[:3]) if "error_code" in reply else 200)
                self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text)

            do_GET = do_POST = respond

            def log_message(self, format: str, *args: Any) -> None:
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def stop(self) -> None:
        if self.server:
            self.server.shutdown()
            self.server.server_close()
            self.server = None

    def answer(self, call: list[str], body: dict[str, Any]) -> Any:
        match call:
            case ["GET", "schemas", "types"]:
                return ["AVRO", "JSON", "PROTOBUF"]
            case ["GET", "schemas", "ids", number]:
                is_known = 0 < int(number) <= len(self.schemas)
                return self.schemas[int(number) - 1] if is_known else failure(40403, f"Schema {number} not found")
            case ["POST", "subjects", subject, "versions"]:
                return self.register(subject, stored(body))
            case [_, "subjects", subject, *_] if subject not in self.subjects:
                return failure(40401, f"Subject '{subject}' not found.")
            case ["GET", "subjects", subject, "versions", version]:
                return self.version(subject, len(self.subjects[subject]) if version == "latest" else int(version))
            case ["POST", "subjects", subject]:
                schemas = [self.schemas[number - 1] for number in self.subjects[subject]]
                if stored(body) in schemas:
                    return self.version(subject, schemas.index(stored(body)) + 1)
                return failure(40403, "Schema not found")
        return failure(404, "HTTP 404 Not Found")

    def register(self, subject: str, schema: dict[str, Any]) -> dict[str, Any]:
        if schema not in self.schemas:
            self.schemas.append(schema)
        number, versions = self.schemas.index(schema) + 1, self.subjects.setdefault(subject, [])
        if number not in versions:
            if versions and subject.startswith("frozen"):
                return failure(409, "Schema being registered is incompatible with an earlier schema")
            versions.append(number)
        return {"id": number}

    def version(self, subject: str, version: int) -> dict[str, Any]:
        if not 0 < version <= len(self.subjects[subject]):
            return failure(40402, f"Version {version} not found.")
        number = self.subjects[subject][version - 1]
        return {"subject": subject, "version": version, "id": number, **self.schemas[number - 1]}


def stored(body: dict[str, Any]) -> dict[str, Any]:
    """A schema as the registry gives it back, where Avro's type goes without saying."""
    return {key: body[key] for key in ["schema", "schemaType", "references"] if body.get(key) not in (None, "AVRO", [])}


def failure(code: int, message: str) -> dict[str, Any]:
    return {"error_code": code, "message": message}
