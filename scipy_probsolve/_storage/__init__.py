"""Findings as plain data: a JSON tree that refers to arrays. docs/storage.md describes the format."""

import contextlib
from collections.abc import Iterator, Sequence

from .._arrays import Array
from .._inference.findings import Findings
from . import archive, format_1, schema
from .archive import File
from .kinds import Json, Reader, Writer

FORMAT = 3

Pickled = tuple[int, Json, Sequence[Array]]


class _Newer(ValueError):
    pass


def encode(findings: Findings) -> Pickled:
    writer = Writer()
    return FORMAT, schema.write(findings, writer), writer.arrays


def _decode(version: int, tree: Json, arrays: Sequence[Array]) -> Findings:
    if version > FORMAT:
        raise _Newer(f"has format {version}, newer than this release's {FORMAT}; upgrade scipy_probsolve")
    if version < 1:
        raise ValueError(f"there is no format {version}")
    reader = Reader(list(arrays))
    if version == 1:
        tree = format_1.migrated(tree, reader)
    return schema.read(_from_format_2(tree) if version <= 2 else tree, reader)


def _from_format_2(tree: Json) -> Json:
    """Format 3 only adds entries."""
    columns = [
        {kind: {**entries, "cosines": []} if kind == "projection" else entries for kind, entries in column.items()}
        for column in tree["columns"]
    ]
    return {**tree, "columns": columns, "A_diagonal": None, "seen_by_M": None, "carried": None}


@contextlib.contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except _Newer as error:
        raise ValueError(f"{source} {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # damage can surface as any error of zipfile, json, NumPy or a constructor
        raise ValueError(f"{source} is not a saved posterior, or it is truncated or damaged: {error}") from error


def decode(pickled: Pickled) -> Findings:
    with _reading("the pickle"):
        return _decode(*pickled)


def save(file: File, findings: Findings) -> None:
    archive.write(file, *encode(findings))


def load(file: File) -> Findings:
    with archive.opened(file) as (stream, name), _reading(name):
        return _decode(*archive.read(stream))
