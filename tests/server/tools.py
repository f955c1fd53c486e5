"""Finds, or installs, the programs that look at a server from outside: Chromium and promtool."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright

sys.path.append(str(Path(__file__).resolve().parents[1] / "connectors"))

from harness import PATIENCE
from services import Unavailable, cache_folder

# The browser asks nobody for anything but the server under test.
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


def _succeeds(command: Sequence[str], folder: str | None = None) -> bool:
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    is_there = shutil.which(command[0]) is not None
    return (
        is_there
        and subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False).returncode == 0
    )


@cache
def chromium() -> str:
    """The browser that RILLWAY_TEST_CHROMIUM names, or one on the path, or else Debian's."""

    def find() -> str | None:
        names = ["chromium", "chromium-browser", "google-chrome"]
        return next(filter(None, [os.environ.get("RILLWAY_TEST_CHROMIUM"), *map(shutil.which, names)]), None)

    if not find() and _succeeds(["apt-get", "update"]):
        _succeeds(
            ["apt-get", "-o", "DPkg::Lock::Timeout=300", "install", "--yes", "--no-install-recommends", "chromium"]
        )
    if found := find():
        return found
    raise Unavailable("Chromium is not installed, and apt-get could not install it")


@cache
def promtool() -> str:
    """The one on the path, or else Debian's, unpacked into the cache so that no service starts."""
    home = cache_folder() / "prometheus"

    def find() -> str | None:
        return shutil.which("promtool") or shutil.which("promtool", path=home / "usr/bin")

    # It has a package of its own only in later releases, and the lists of packages may be stale.
    for update in ([], [["apt-get", "update"]]):
        for package in ("promtool", "prometheus"):
            with tempfile.TemporaryDirectory() as folder:
                if not find() and all(_succeeds(it, folder) for it in [*update, ["apt-get", "download", package]]):
                    _succeeds(["dpkg", "--extract", str(next(Path(folder).glob("*.deb"))), str(home)])
    if found := find():
        return found
    raise Unavailable("promtool is not installed, and apt-get could not fetch it")


@contextmanager
def browser_page(url: str, **options: Any) -> Iterator[Page]:
    """A tab at `url`. It is a failure if a script throws, breaks the content policy, or asks another server."""
    faults: list[str] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=CHROMIUM_FLAGS, timeout=PATIENCE * 1000)
        page = browser.new_page(**{"viewport": {"width": 1440, "height": 900}, **options})
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: faults.append(said.text) if "Content Security Policy" in said.text else None)
        page.on("request", lambda request: None if request.url.startswith(url) else faults.append(request.url))
        try:
            page.goto(url)
            yield page
        finally:
            browser.close()
            assert not faults, faults
