"""Work that a team of threads can run without knowing what it is.

A kernel is an `inner` function ``kernel(first, second, scalars, low, high)``. It works on the rows from `low` to
`high` and returns two sums. `first` and `second` are named tuples, in which it sees each array as a bare pointer.
"""

from array import array
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from .board import MOST_CHUNKS, TASK_WORDS
from .caching import Compiled, Function, compile_callback
from .intrinsics import NumbaType, Pointer

WORK_PER_CHUNK = 24_000  # entries; claiming a chunk then takes under a hundredth of its time
WINDOW = 128  # rows; every chunk starts at a multiple of it, so that a format may reorder the rows within one

_callbacks: dict[object, Any] = {}


@Compiled
def _address(values: np.ndarray) -> int:
    return values.ctypes.data


@cache
def _addresser(dtype: np.dtype) -> Function:
    """Python takes five times as long to find an address, which shows in a solve of ten unknowns."""
    return _address.specialised(np.empty(0, dtype))


class Operands:
    """A named tuple of contiguous 1-D arrays, integers and tuples of integers, laid out as a kernel reads it."""

    def __init__(self, parts: Any) -> None:
        self.fields, self.parts = type(parts), list(parts)  # holding the arrays keeps their addresses valid
        words: list[int] = []
        kinds: list[object] = [self.fields]
        for part in parts:
            if type(part) is int:
                words.append(part)
            elif type(part) is tuple:
                words += part
                kinds.append(len(part))
            else:
                words.append(_addresser(part.dtype)(part))
                kinds.append(part.dtype)
        self.words, self.kind = array("q", words), tuple(kinds)
        self.address = self.words.buffer_info()[0]

    def point(self, field: int, vector: np.ndarray) -> None:
        """Put another array of the same type and size in a field that comes before any tuple."""
        if vector is not self.parts[field]:
            self.parts[field], self.words[field] = vector, _addresser(vector.dtype)(vector)

    def numba_type(self) -> NumbaType:
        fields = [
            types.CPointer(numba.from_dtype(part.dtype)) if isinstance(part, np.ndarray) else numba.typeof(part)
            for part in self.parts
        ]
        return types.BaseTuple.from_types(fields, self.fields)


def split_rows(rows: int, work: int, pointers: np.ndarray | None = None) -> array:
    """Return the bounds of chunks of equal work: two entries for each row, and those that `pointers` shows in it."""
    if work < 2 * WORK_PER_CHUNK:
        return array("q", (0, rows))
    chunks = min(MOST_CHUNKS, 2 * (work // WORK_PER_CHUNK // 2))
    starts = np.arange(0, rows, WINDOW)
    before = starts * (work / rows) if pointers is None else 2 * starts + pointers[starts].astype(np.intp)
    cuts = np.searchsorted(before + work / len(starts) / 2, np.arange(1, chunks) * (work / chunks))
    return array("q", [0, *np.minimum(cuts * WINDOW, rows).tolist(), rows])


class Task(NamedTuple):
    kernel: Function
    first: Operands
    second: Operands
    bounds: array


class Program:
    """Tasks that run one after another."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        words: list[int] = []
        for kernel, first, second, bounds in tasks:
            key = kernel, first.kind, second.kind
            callback = _callbacks.get(key) or _callbacks.setdefault(key, _compile(kernel, first, second))
            words += callback.address, first.address, second.address, bounds.buffer_info()[0], len(bounds) - 1
        self._words = array("q", words)
        self.address = self._words.buffer_info()[0]

    def address_of(self, task: int) -> int:
        return self.address + 8 * TASK_WORDS * task


def _compile(kernel: Function, first: Operands, second: Operands) -> Any:
    def callback(first: Pointer, second: Pointer, scalars: Pointer, sums: Pointer, low: int, high: int) -> None:
        sums[0], sums[1] = kernel(first[0], second[0], scalars, low, high)

    pointers = (first.numba_type(), second.numba_type(), types.complex128, types.complex128)
    return compile_callback(callback, kernel, types.void(*map(types.CPointer, pointers), types.int64, types.int64))
