"""What every kind of function is made from."""

import pickle
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkTypeError

from rillway_worker.channel import Channel, Header, Reply

# Takes a request and its batches.
Call = Callable[[Any, list[pa.RecordBatch]], Reply]


class Definition:
    """A pickled function, how it is used, and its session's settings."""

    def __init__(self, channel: Channel, header: Header, command: bytes) -> None:
        self.channel = channel
        self.command = command
        self.eval_type: int = header["eval_type"]
        self.options: Header = header["options"]
        self.zone: str = header["scope"]["zone"]
        settings = {key.rpartition(".")[2]: value.lower() for key, value in header["scope"]["settings"].items()}
        limit = int(settings.get("maxRecordsPerBatch", 10_000))
        self.batch_rows = limit if limit > 0 else 2**31
        self.is_safe = settings.get("convertToArrowArraySafely") != "false"
        self.binary_as_bytes = settings.get("binaryAsBytes") != "false"
        self.int_to_decimal = settings.get("intToDecimalCoercionEnabled") == "true"
        self.int_extensions = settings.get("preferIntExtensionDtype") == "true"
        self.by_name = settings.get("assignColumnsByName") != "false"

    def load(self) -> Any:
        """A new copy of what the client pickled."""
        return pickle.loads(self.command)

    def pieces(self, batch: pa.RecordBatch) -> list[pa.RecordBatch]:
        """`batch`, cut to the size that the session allows."""
        return [batch.slice(start, self.batch_rows) for start in range(0, batch.num_rows, self.batch_rows)]


def wrong_type(expected: str, value: object) -> Exception:
    parameters = {"expected": expected, "actual": type(value).__name__}
    return PySparkTypeError(errorClass="UDF_RETURN_TYPE", messageParameters=parameters)
