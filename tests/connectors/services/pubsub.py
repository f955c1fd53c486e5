"""Google's Pub/Sub emulator, which comes with the gcloud command as its component `pubsub-emulator`.

It keeps its data in memory, so `stop` loses it. For an outage, put a `harness.Proxy` in front.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

from services import Server, Unavailable, clean_environment, free_port, is_listening


class Service:
    def __init__(self, cache: Path, work: Path) -> None:
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.log = work / "pubsub.log"
        self.server: Server | None = None

    def install(self) -> None:
        """Google hands it out through its own installer and package repositories alone, so this needs gcloud."""
        try:
            self._jar()
        except Unavailable:
            if gcloud := shutil.which("gcloud"):
                with tempfile.TemporaryDirectory() as config:
                    command = [gcloud, "components", "install", "pubsub-emulator", "--quiet"]
                    subprocess.run(command, env=clean_environment({"CLOUDSDK_CONFIG": config}), check=False)
            self._jar()
        if not shutil.which("java"):
            raise Unavailable("the Pub/Sub emulator needs Java, and there is no `java` on the PATH")

    def start(self) -> None:
        java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g", "-jar", str(self._jar())]
        self.server = Server([*java, "--host=127.0.0.1", f"--port={self.port}"], self.log)
        self.server.wait_until(lambda: is_listening(self.port))

    def stop(self) -> None:
        if self.server:
            self.server.kill()

    def env(self) -> dict[str, str]:
        return {"RILLWAY_TEST_PUBSUB": self.address}

    @staticmethod
    def _jar() -> Path:
        # It is started without gcloud, which would look for an account and for updates.
        gcloud = shutil.which("gcloud")
        folder = Path(gcloud).resolve().parent.parent / "platform/pubsub-emulator/lib" if gcloud else None
        if jar := folder and max(folder.glob("cloud-pubsub-emulator-*.jar"), default=None):
            return jar
        raise Unavailable(
            "Google's Pub/Sub emulator is not installed. Run `gcloud components install pubsub-emulator`, or install"
            " Google's package google-cloud-cli-pubsub-emulator"
        )
