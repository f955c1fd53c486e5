"""Azurite, Microsoft's emulator of Azure Blob Storage. It starts with one container, `rillway`.

It keeps its data in memory, so `stop` loses it. For an outage, put a `harness.Proxy` in front.
"""

import base64
import hmac
import http.client
import shutil
import subprocess
from contextlib import closing
from email.utils import formatdate
from pathlib import Path

from services import Server, Unavailable, free_port, is_listening

VERSION = "3.37.0"
ACCOUNT, CONTAINER = "tests", "rillway"
KEY = base64.b64encode(b"hush").decode()


class Service:
    def __init__(self, cache: Path, work: Path) -> None:
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}/{ACCOUNT}"
        self.home = cache / f"azurite-{VERSION}"
        self.log = work / "azurite.log"
        self.server: Server | None = None

    def install(self) -> None:
        if not (shutil.which("node") and shutil.which("npm")):
            raise Unavailable("Azurite needs Node.js and npm")
        if (self.home / "installed").exists():
            return
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--omit=dev"]
        command = ["npm", "install", "--prefix", str(self.home), *flags, f"azurite@{VERSION}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise Unavailable(f"npm cannot install Azurite: {done.stderr[-500:]}")
        (self.home / "installed").touch()

    def start(self) -> None:
        program = self.home / "node_modules/.bin/azurite-blob"
        address = ["--blobHost", "127.0.0.1", "--blobPort", str(self.port)]
        flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
        self.server = Server([program, *address, *flags], self.log, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"})
        self.server.wait_until(lambda: is_listening(self.port))
        self._create_container()

    def stop(self) -> None:
        if self.server:
            self.server.kill()

    def env(self) -> dict[str, str]:
        return {"RILLWAY_TEST_AZURE": self.endpoint}

    def credentials(self, address: str) -> dict[str, str]:
        """The variables by which a job reaches the server, through a proxy at `address`."""
        return {
            "AZURE_STORAGE_ENDPOINT": f"http://{address}/{ACCOUNT}",
            "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": KEY,
        }

    def _create_container(self) -> None:
        path = f"/{ACCOUNT}/{CONTAINER}"
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        # A Shared Key signature covers the method, eleven standard headers, the x-ms ones and the resource.
        own = [f"{name}:{value}" for name, value in headers.items()]
        signed = "\n".join(["PUT", *[""] * 11, *own, f"/{ACCOUNT}{path}", "restype:container"])
        signature = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed.encode(), "sha256")).decode()
        headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature}"
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)) as connection:
            connection.request("PUT", f"{path}?restype=container", headers=headers)
            if (status := connection.getresponse().status) != 201:
                raise RuntimeError(f"asked for a container, Azurite answered with status {status}")
