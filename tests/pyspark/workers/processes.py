"""Which processes there are."""

import subprocess


def table() -> dict[int, int]:
    """The parent of each process that has not ended."""
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,stat="], capture_output=True, text=True, check=True).stdout
    rows = (line.split() for line in listing.splitlines())
    return {int(pid): int(parent) for pid, parent, state in rows if not state.startswith("Z")}


def is_running(pid: int) -> bool:
    return pid in table()


def children(parent: int) -> list[int]:
    return [pid for pid, own in table().items() if own == parent]
