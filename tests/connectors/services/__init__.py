"""Servers on loopback for the connectors' tests. Each module of this package has one class, `Service`.

Import a module as `services.<name>`, and never put this folder on `sys.path` or run a file in it: the modules are named
after packages (moto, kafka) that they would then hide.
"""

import fcntl
import functools
import importlib
import os
import pkgutil
import random
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypeVar

# The exit status of a script that could not set up what it needs.
UNAVAILABLE = 77
CLOUD_PREFIXES = ("AWS_", "GOOGLE_", "GCLOUD_", "CLOUDSDK_", "GCE_", "AZURE_", "MSI_", "IDENTITY_")
CLOUD_NAMES = ("SERVICE_ACCOUNT", "PUBSUB_EMULATOR_HOST", "BOTO_CONFIG")
# Where clients that cannot be told not to ask a metadata service are sent instead: a closed port on loopback.
NOWHERE = "127.0.0.1:1"
# Below those that the system gives to outgoing connections, and to servers that ask for any port.
PORTS = range(20_000, 32_768)


class Unavailable(Exception):
    """A server cannot be installed here. The message says what is missing."""


class Service(Protocol):
    """A server. `cache` is for downloads and outlives runs; `work` is a fresh temporary folder."""

    def __init__(self, cache: Path, work: Path) -> None: ...

    def install(self) -> None:
        """Fetches the server unless it is there, or raises `Unavailable`."""

    def start(self) -> None:
        """Returns when the server is ready. After `stop`, it comes back at the same address."""

    def stop(self) -> None:
        """Kills the server, if it runs."""

    def env(self) -> dict[str, str]:
        """The variables by which tests find the server."""


AnyService = TypeVar("AnyService", bound=Service)


def names() -> list[str]:
    """The names of all services."""
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))


def load(name: str) -> type[Service]:
    kind: type[Service] = importlib.import_module(f"{__name__}.{name}").Service
    return kind


def cache_folder() -> Path:
    """Where downloads are kept: RILLWAY_TEST_CACHE, or else a folder in the user's cache."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rillway/services"
    folder = Path(os.environ.get("RILLWAY_TEST_CACHE") or default)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def install(service: Service) -> None:
    """Installs a service. Processes that want the same one take turns."""
    with (cache_folder() / f".{type(service).__module__}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        service.install()


@contextmanager
def running(kind: type[AnyService]) -> Iterator[AnyService]:
    """Installs and starts a service, and stops it at the end of the block."""
    with tempfile.TemporaryDirectory(prefix="rillway-service-", ignore_cleanup_errors=True) as work:
        service = kind(cache_folder(), Path(work))
        install(service)
        try:
            service.start()
            yield service
        finally:
            service.stop()


def clean_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment without the user's cloud accounts, and with no way to ask a metadata service."""
    kept = {
        name: value
        for name, value in os.environ.items()
        # AWS_LC_ settings are for building a TLS library, which cargo would build again without them.
        if name.startswith("AWS_LC_") or not (name.upper().startswith(CLOUD_PREFIXES) or name in CLOUD_NAMES)
    }
    direct = ",".join(filter(None, [kept.get("NO_PROXY") or kept.get("no_proxy"), "127.0.0.1,localhost"]))
    isolated = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://{NOWHERE}",
        "AWS_METADATA_ENDPOINT": f"http://{NOWHERE}",
        "CLOUDSDK_CONFIG": os.devnull,
        "NO_GCE_CHECK": "true",
        "GCE_METADATA_HOST": NOWHERE,
        "GCE_METADATA_ROOT": NOWHERE,
        "GCE_METADATA_IP": NOWHERE,
        "AZURE_CONFIG_DIR": os.devnull,
        "AZURE_MSI_ENDPOINT": f"http://{NOWHERE}",
        "AZURE_POD_IDENTITY_AUTHORITY_HOST": f"http://{NOWHERE}",
        "NO_PROXY": direct,
        "no_proxy": direct,
    }
    return kept | isolated | dict(extra or {})


@functools.cache
def _port_ledger() -> tuple[int, Iterator[int]]:
    """A file whose byte N is locked by the process that has port N, and the ports that this one has not tried."""
    return os.open(cache_folder() / ".ports.lock", os.O_RDWR | os.O_CREAT), iter(random.sample(PORTS, len(PORTS)))


def free_port() -> int:
    """A port that no other test gets while this process lives, so its server may start late, or stop and come back."""
    ledger, untried = _port_ledger()
    for port in untried:
        with suppress(OSError), socket.socket() as probe:
            fcntl.lockf(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError(f"no port from {PORTS[0]} to {PORTS[-1]} is free")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    """A server's process, with its output appended to `log`, whose folder it runs in."""

    def __init__(self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command,
                cwd=log.parent,
                env=clean_environment(env),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                # In a session of its own, Linux would share out the cores between it and all the rest.
                process_group=0,
            )

    def wait_until(self, is_ready: Callable[[], object], timeout: float = 300) -> None:
        deadline = time.monotonic() + timeout
        while not is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                said = self.log.read_text(errors="replace")[-3000:]
                raise RuntimeError(f"the server that writes {self.log.name} did not get ready:\n{said}")
            time.sleep(0.1)

    def kill(self) -> None:
        """Kills it and its children."""
        if self.process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
