"""Writes the input files. A file that is there is whole, so writing can be interrupted and taken up again."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from workloads import PARTITIONS, Stream

from suite.case import Case, literal


def copy(select: str, file: Path, file_format: str, modified: int) -> None:
    import duckdb

    options = "json, timestampformat '%Y-%m-%dT%H:%M:%S.%g'" if file_format == "json" else file_format
    unfinished = file.with_name(f".{file.name}")
    duckdb.execute(f"COPY ({select}) TO ? (FORMAT {options})", [str(unfinished)])
    os.utime(unfinished, (modified, modified))
    unfinished.rename(file)


def write_stream(stream: Stream, folder: Path, epochs: int, twin: Path | None) -> None:
    """Writes the first `epochs` epochs, which may be more than the stream has. Files that `twin` has are linked."""
    folder.mkdir(parents=True, exist_ok=True)
    size = stream.rows // stream.epochs
    for epoch in range(epochs):
        for part in range(PARTITIONS):
            file = folder / f"{epoch:04}-{part}.{stream.format}"
            if file.exists():
                continue
            if twin and (twin / file.name).exists():
                os.link(twin / file.name, file)
            else:
                rows = f"range({epoch * size + part}, {(epoch + 1) * size}, {PARTITIONS}) t(i)"
                modified = 1_700_000_000 + epoch * PARTITIONS + part
                copy(f"SELECT {stream.select} FROM {rows}", file, stream.format, modified)


def write(cases: Iterable[Case], folder: Path, epochs: int | None = None, twin: Path | None = None) -> None:
    """Writes what the cases read: all of each stream, or that many epochs of it."""
    for case in cases:
        for name, stream in case.streams.values():
            write_stream(stream, folder / name, epochs or stream.epochs, twin and twin / name)
        for name, table in case.tables.items():
            if not (folder / f"{name}.json").exists():
                copy(table.select, folder / f"{name}.json", "json", 1_700_000_000)


def joined(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.joined")


def write_joined(cases: Iterable[Case], folder: Path) -> None:
    """Flink reads files in any order, so each of its readers gets one file, with a partition's rows in their order."""
    for name, stream in (source for case in cases for source in case.streams.values()):
        joined(folder / name).mkdir(exist_ok=True)
        for part in range(PARTITIONS):
            file = joined(folder / name) / f"{part}.{stream.format}"
            pieces = sorted((folder / name).glob(f"[0-9]*-{part}.*"))
            if file.exists():
                continue
            if stream.format == "parquet":
                copy(f"FROM read_parquet([{', '.join(map(literal, pieces))}])", file, "parquet", 1_700_000_000)
                continue
            unfinished = file.with_name(f".{file.name}")
            with unfinished.open("wb") as whole:
                for piece in pieces:
                    with piece.open("rb") as source:
                        shutil.copyfileobj(source, whole)
            unfinished.rename(file)
