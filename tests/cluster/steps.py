"""What the checks of a cluster do to a job."""

import subprocess

from harness import Job, Json
from local import Cluster
from orders import Orders


def on(cluster: Cluster, *flags: str) -> list[str]:
    return ["--cluster", cluster.url, *flags]


def feed(job: Job, orders: Orders, files: int = 4) -> Json:
    """Adds files, waits until they are published, and gives the last epoch's report."""
    orders.add(files)
    job.wait_until(lambda: job.input_rows(all_runs=True) >= orders.sent, "the new rows", every=0.02)
    return job.progress()[-1]


def workers_of(epoch: Json) -> set[str]:
    return {task["worker"] for task in epoch["tasks"]}


def holder(cluster: Cluster, verb: str) -> str:
    """The worker that has most often said that it now `publishes` a sink or `follows` a source."""
    times, name = max((cluster.log(name).count(f"this worker now {verb}"), name) for name in cluster.processes)
    assert times, f"no worker {verb}"
    return name


def finish(job: Job, *flags: str) -> None:
    if job.is_running():
        job.stop()
    job.run("--drain", *flags)


def roll_back(job: Job, epoch: int) -> None:
    command = [str(job.binary), "rollback", "checkpoint", "--to", str(epoch)]
    done = subprocess.run(command, cwd=job.folder, env=job.env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
