"""rillway's Python worker."""

import sys


def main() -> None:
    """Loads the worker from the server's first message. An old Python must get as far as saying that it is old."""
    # Modules in the server's folder can be imported, but hide no others.
    sys.path.sort(key=lambda folder: not folder)
    import json
    import os
    import socket
    import struct

    end_with_server(int(sys.argv.pop()))
    server = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # A child that kept the socket open would hide this process's death.
    os.register_at_fork(after_in_child=lambda: os.dup2(0, server.fileno()))
    with server.makefile("rb") as reader:
        _, length = struct.unpack("<2Q", reader.read(16))
        greeting = json.loads(reader.read(length))

    unfit = load(greeting["version"], greeting["modules"])
    answer = json.dumps({"unfit": unfit}).encode()
    server.sendall(struct.pack("<2Q", 1, len(answer)) + answer)
    if not unfit:
        sys.modules["rillway_worker.serve"].serve(server)
    # The socket closes with the process, which tells the server that all files are flushed.
    server.detach()


def end_with_server(lifeline: int) -> None:
    """Has this process and its children killed when the pipe's other end closes, whatever they are doing then."""
    import fcntl
    import os
    import signal
    import threading

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    else:
        threading.Thread(target=watch, daemon=True).start()


def load(version: str, sources: "dict[str, str]") -> "str | None":
    """Imports the worker, or says why this Python will not do."""
    import importlib
    import importlib.abc
    import importlib.machinery
    import types

    class Sources(importlib.abc.MetaPathFinder, importlib.abc.Loader):
        def find_spec(self, name: str, path: object, target: object = None) -> "importlib.machinery.ModuleSpec | None":
            package, _, module = name.partition(".")
            is_ours = package == "rillway_worker"
            return importlib.machinery.ModuleSpec(name, self, is_package=not module) if is_ours else None

        def exec_module(self, module: types.ModuleType) -> None:
            name = module.__name__.partition(".")[2] or "__init__"
            exec(compile(sources[name], f"<rillway_worker/{name}.py>", "exec"), vars(module))  # noqa: S102

    own = f"{sys.version_info.major}.{sys.version_info.minor}"
    if own != version:
        return f"it is Python {own}, the client is Python {version}, and pickled code runs on only one minor version"
    cure = f"Run `{sys.executable} -m pip install 'pyspark-client==4.3.*' 'pandas<3'`"
    sys.meta_path.insert(0, Sources())
    # PySpark takes a main module without a file or a spec for its own test run.
    sys.modules["__main__"].__spec__ = importlib.machinery.ModuleSpec("__main__", None)
    try:
        found = importlib.import_module("pyspark").__version__
        if not found.startswith("4.3."):
            return f"it has PySpark {found}, and workers need 4.3. {cure}"
        importlib.import_module("rillway_worker.serve")
    except ImportError as error:
        return f"{error}. {cure}"
    return None


if __name__ == "__main__":
    main()
