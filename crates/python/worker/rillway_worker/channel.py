"""Messages to and from the server: a count of parts, the length of each, and the parts, of which the first is JSON."""

import json
import socket
import struct
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

Header = dict[str, Any]
Reply = tuple[Header, Sequence[pa.RecordBatch | pa.Table]]


class Channel:
    def __init__(self, server: socket.socket) -> None:
        self.server = server

    def receive(self) -> tuple[Header, list[bytearray]]:
        (count,) = struct.unpack("<Q", self._read(8))
        header, *parts = (self._read(length) for length in struct.unpack(f"<{count}Q", self._read(8 * count)))
        return json.loads(header), parts

    def send(self, header: Header, parts: Sequence[pa.Buffer] = ()) -> None:
        text = json.dumps(header).encode()
        self.server.sendall(struct.pack(f"<{len(parts) + 2}Q", len(parts) + 1, len(text), *map(len, parts)) + text)
        for part in parts:
            self.server.sendall(part)

    def ask(self, question: Header, *batches: pa.RecordBatch) -> tuple[Header, pa.RecordBatch]:
        """Asks the server in the middle of a call."""
        self.send(question, [encode(batch) for batch in batches])
        answer, parts = self.receive()
        if "error" in answer:
            raise ValueError(answer["error"])
        return answer, decode(parts[0])

    def _read(self, length: int) -> bytearray:
        part = bytearray(length)
        rest = memoryview(part)
        while rest:
            count = self.server.recv_into(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return part


def encode(rows: pa.RecordBatch | pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return sink.getvalue()


def decode(part: bytearray) -> pa.RecordBatch:
    batch = pa.ipc.open_stream(pa.py_buffer(part)).read_next_batch()
    for place, field in enumerate(batch.schema):
        if field.type == pa.month_day_nano_interval():
            batch = batch.set_column(place, field.name, durations(batch.column(place)))
    return batch


def durations(intervals: pa.Array) -> pa.Array:
    """Python knows an interval only as a timedelta."""
    values = intervals.to_pylist()
    if any(value and value.months for value in values):
        raise TypeError("an interval of months cannot be passed to a Python function. Cast it to STRING")
    micros = [value and value.days * 86_400_000_000 + value.nanoseconds // 1000 for value in values]
    return pa.array(micros, pa.duration("us"))


def unnamed(columns: Sequence[pa.Array]) -> pa.RecordBatch:
    """Columns that the server knows by their place."""
    return pa.RecordBatch.from_arrays(list(columns), [str(place) for place in range(len(columns))])
