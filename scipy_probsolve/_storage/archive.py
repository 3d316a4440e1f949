"""The .npz file around a tree and its arrays."""

import contextlib
import errno
import io
import json
import math
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np
from numpy.lib import format as npy

from .._arrays import Array, to_host
from .kinds import Json

File: TypeAlias = str | os.PathLike[str] | BinaryIO

HEADER = "scipy_probsolve"
MOST_INFLATION = 32  # we do not compress, and a solve's vectors hardly shrink if someone else does


def _binary(file: BinaryIO, method: str) -> BinaryIO:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise TypeError(f"expected a path, or a file that is open in binary mode, not {type(file).__name__}")
    return file


def write(file: File, version: int, tree: Json, arrays: Sequence[Array]) -> None:
    contents: dict[str, Array] = {f"array_{i}": to_host(array) for i, array in enumerate(arrays)}
    contents |= {HEADER: np.frombuffer(json.dumps(tree).encode(), np.uint8), "format_version": version}
    if isinstance(file, str | os.PathLike):
        with _replacing(Path(file)) as stream:
            np.savez(stream, **contents)
    else:
        stream = io.BytesIO()  # zipfile would seek, which a file that appends or compresses cannot
        np.savez(stream, **contents)
        _binary(file, "write").write(stream.getbuffer())


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place and the permissions of `path`, once it has been written whole."""
    if path.exists() and not path.is_file():  # a pipe or a device must stay what it is
        with open(path, "wb") as stream:
            yield stream
        return
    target = path.resolve()
    exists, partial = target.exists(), target.with_name(f".{uuid.uuid4().hex}.partial")
    if exists and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if exists else 0o666)) as stream:
            if exists:
                with contextlib.suppress(OSError, AttributeError):  # not every user may, and Windows has no owners
                    os.chown(partial, -1, target.stat().st_gid)
                    os.chown(partial, target.stat().st_uid, -1)
                shutil.copymode(target, partial)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def opened(file: File) -> Iterator[tuple[BinaryIO, str]]:
    """Yield a stream that can seek, and what to call it."""
    if isinstance(file, str | os.PathLike):
        with open(file, "rb") as stream:
            yield stream if stream.seekable() else io.BytesIO(stream.read()), os.fspath(file)
    else:
        yield io.BytesIO(_binary(file, "read").read()), "the file"


def read(stream: BinaryIO) -> tuple[int, Json, list[np.ndarray]]:
    size = stream.seek(0, os.SEEK_END)
    with zipfile.ZipFile(stream) as archive:
        names = set(archive.namelist())
        if f"{HEADER}.npy" not in names:
            raise ValueError("it is an archive of other arrays")
        if min(member.header_offset for member in archive.infolist()):
            raise ValueError("other data, perhaps another posterior, comes before it")
        if sum(max(member.file_size, member.compress_size) for member in archive.infolist()) > MOST_INFLATION * size:
            raise ValueError("it declares far more data than it holds")
        version, tree = _array(archive, "format_version").item(), json.loads(_array(archive, HEADER).tobytes())
        if type(version) is not int:
            raise ValueError("its format is no integer")
        count = sum(name.startswith("array_") for name in names)
        return version, tree, [_array(archive, f"array_{i}") for i in range(count)]


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Read a member whole, so that its checksum is tested, and only then believe the shape that it declares."""
    data = archive.read(f"{name}.npy")
    stream = io.BytesIO(data)
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(stream)
    if dtype.kind not in "biufc" or math.prod(shape) * dtype.itemsize != len(data) - stream.tell():
        raise ValueError(f"{name} does not hold the numbers that it declares")
    array = np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape, order="F" if by_columns else "C")
    return array.astype(dtype.newbyteorder("="), copy=False)
