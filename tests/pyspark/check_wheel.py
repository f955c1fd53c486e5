"""Packs the binary into a wheel, installs that in a new environment, and runs programs there.

Maturin would build the binary again with its own choice of features, so it gets a cargo that only names the one given.
"""

import json
import os
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "connectors"))

from harness import PATIENCE, main, wait_until
from workers.processes import is_running

ROOT = Path(__file__).resolve().parents[2]

CARGO = """#!{python}
import json, os, subprocess, sys
if sys.argv[1] not in ("rustc", "build"):
    os.execv({cargo!r}, [{cargo!r}, *sys.argv[1:]])
json.dump(sys.argv[1:], open({record!r}, "w"))
packages = json.loads(subprocess.check_output([{cargo!r}, "metadata", "--no-deps", "--format-version=1"]))["packages"]
(package,) = (package for package in packages if package["name"] == "rillway-cli")
(target,) = (target for target in package["targets"] if target["kind"] == ["bin"])
profile = dict(opt_level="0", debuginfo=0, debug_assertions=True, overflow_checks=True, test=False)
print(json.dumps(dict(
    reason="compiler-artifact", package_id=package["id"], manifest_path=package["manifest_path"], target=target,
    profile=profile, features=[], filenames=[{binary!r}], executable={binary!r}, fresh=True,
)))
"""

PROGRAM = """
import os, signal, sys
import rillway
from pyspark.sql import SparkSession, functions as F
from beside import double

spark = rillway.start()
assert rillway.start() is spark and SparkSession.builder.getOrCreate() is spark
facts = F.udf(lambda n: f"{double(n)} {sys.prefix} {os.getpid()} {os.getppid()}")
print(spark.range(21, 22).select(facts("id")).first()[0], flush=True)
if sys.argv[1] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
"""


def run(*line: str | Path, cwd: Path = ROOT, env: dict[str, str] | None = None) -> None:
    done = subprocess.run(line, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def pack(binary: Path, work: Path) -> Path:
    cargo, copy = work / "tools/cargo", shutil.copy(binary, work / "rillway")
    cargo.parent.mkdir()
    real = os.environ.get("CARGO") or shutil.which("cargo")
    cargo.write_text(CARGO.format(python=sys.executable, cargo=real, record=str(work / "asked"), binary=str(copy)))
    cargo.chmod(0o755)
    env = {**os.environ, "CARGO": str(cargo), "PATH": f"{cargo.parent}{os.pathsep}{os.environ['PATH']}"}
    quickly = ["--compression-method", "stored", "--compatibility", "linux", "--auditwheel", "skip"]
    run(sys.executable, "-m", "maturin", "build", "--out", work, "--target-dir", work / "target", *quickly, env=env)
    assert "delta" in " ".join(json.loads((work / "asked").read_text())), "named tables need Delta"
    (wheel,) = work.glob("rillway-*.whl")
    return wheel


def install(wheel: Path, environment: Path) -> Path:
    """The wheel's dependencies are lent by the tests' own environment, and pip checks that they will do."""
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "lent.pth").write_text("\n".join(site.getsitepackages()))
    run(environment / "bin/python", "-m", "pip", "install", "--no-index", wheel)
    return environment / "bin/python"


def pip_install_is_the_whole_set_up(binary: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name).resolve()
        python = install(pack(binary, work), work / "environment")
        run(python.with_name("rillway"), "--version")
        (work / "code").mkdir()
        (work / "code/program.py").write_text(PROGRAM)
        (work / "code/beside.py").write_text("def double(n):\n    return 2 * n\n")
        for ending, status in (("normal", 0), ("killed", -9)):
            line = [str(python), "code/program.py", ending]
            env = {"PATH": "", "TMPDIR": name}
            done = subprocess.run(
                line, cwd=work, env=env, capture_output=True, text=True, timeout=PATIENCE, check=False
            )
            assert done.returncode == status, done.stderr
            answer, prefix, *pids = done.stdout.split()
            assert (answer, Path(prefix)) == ("42", work / "environment"), done.stdout
            wait_until(lambda: not any(is_running(int(pid)) for pid in pids), "the server and its worker to end")  # noqa: B023
        run(python, "-c", "import rillway; assert rillway.start().range(3).count() == 3", cwd=work, env=env)


if __name__ == "__main__":
    main(None, [pip_install_is_the_whole_set_up])
