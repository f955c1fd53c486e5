"""Answers the server's calls, one at a time, until it hangs up."""

import gc
import importlib
import socket
import sys
import traceback
import warnings

from pyspark.taskcontext import TaskContext

from rillway_worker import grouped, scalar, sinks
from rillway_worker.calls import Call, Definition
from rillway_worker.channel import Channel, decode, encode
from rillway_worker.group_state import WithState
from rillway_worker.processor import Processor


def make(definition: Definition) -> Call:
    """What calls a function, by the numbers of PySpark's PythonEvalType."""
    match definition.eval_type:
        case _ if "sink" in definition.options:
            return sinks.make(definition)
        case 100 | 101:
            return scalar.PerRow(definition)
        case 200 | 250:
            return scalar.PerBatch(definition)
        case 204 | 251:
            return scalar.Iterated(definition)
        case 202 | 217 | 252 | 254:
            return scalar.Reducing(definition)
        case 205 | 207:
            return grouped.Mapping(definition)
        case 201 | 209 | 215 | 216:
            return grouped.PerGroup(definition)
        case 206 | 210:
            return grouped.PerPair(definition)
        case 208:
            return WithState(definition)
        case _:
            return Processor(definition)


def describe(error: BaseException) -> str:
    """The traceback, without the worker's own frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith("<rillway_worker")]
    return "".join(report.format()).rstrip().encode(errors="backslashreplace").decode()


def serve(server: socket.socket) -> None:
    channel, calls = Channel(server), dict[int, Call]()
    task = TaskContext._getOrCreate()
    task._partitionId = task._stageId = task._attemptNumber = task._taskAttemptId = 0
    task._localProperties = {}
    # The client has said so already.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    # Otherwise each full collection would walk all that pandas has imported.
    gc.freeze()
    while True:
        try:
            header, parts = channel.receive()
        except (EOFError, ConnectionError):
            return
        calls.pop(header.get("forget", 0), None)
        try:
            if "define" in header:
                sys.path[:0] = [path for path in header["define"]["scope"]["paths"] if path not in sys.path]
                importlib.invalidate_caches()
                calls[header["function"]] = make(Definition(channel, header["define"], bytes(parts.pop())))
            answer, batches = calls[header["function"]](header["request"], [decode(part) for part in parts])
            encoded = [encode(batch) for batch in batches]
        except BaseException as error:  # noqa: BLE001
            calls.pop(header["function"], None)
            answer, encoded = {"error": describe(error)}, []
        channel.send(answer, encoded)
