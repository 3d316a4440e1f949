"""The forms in which the kernels read a sparse matrix, and the product with each.

`multiply` hands each entry of the product to the method ``finish(target, row, value)`` of a named tuple, and adds up
what that returns. So whatever follows a product is done in the same pass.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from .caching import INLINED, Function
from .intrinsics import NumbaType, Pointer, Scalar, narrowed
from .lanes import LANES, lane_sums, tile_sums, window_of_sums
from .tasks import WINDOW


def multiply(matrix: Any, x: Pointer, target: Any, low: int, high: int) -> Scalar:
    raise NotImplementedError("only compiled code calls this")


def finish(target: Any, row: int, value: Scalar) -> Scalar:
    raise NotImplementedError("only compiled code calls this")


@overload(multiply, jit_options=INLINED, strict=False)
def _own_multiply(matrix: NumbaType, x: NumbaType, target: NumbaType, low: NumbaType, high: NumbaType) -> Function:
    return matrix.instance_class.multiply


@overload(finish, jit_options=INLINED, strict=False)
def _own_finish(target: NumbaType, row: NumbaType, value: NumbaType) -> Function:
    return target.instance_class.finish


class Rows(NamedTuple):
    """Compressed sparse rows, in the caller's own arrays."""

    pointers: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def multiply(self, x: Pointer, target: Any, low: int, high: int) -> Scalar:
        pointers, columns, values = self
        total = narrowed(0j, x)
        for i in range(low, high):
            value = narrowed(0j, x)
            k, end = np.intp(pointers[i]), np.intp(pointers[i + 1])
            while k < end:
                value += values[k] * x[columns[k]]
                k += 1
            total += finish(target, i, value)
        return total


class Slices(NamedTuple):
    """Rows of like length, interleaved four at a time: four independent sums, and few mispredicted branches."""

    pointers: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    rows: np.ndarray  # the row of each lane, counted from the start of its window
    ahead: int  # how many entries on to prefetch; 0 for none

    def multiply(self, x: Pointer, target: Any, low: int, high: int) -> Scalar:
        pointers, columns, values, rows, ahead = self
        total = narrowed(0j, x)
        for lane in range(low, high, LANES):
            group, window = lane // LANES, lane & -WINDOW
            sums = lane_sums(values, columns, x, pointers[group], pointers[group + 1], ahead)
            for j in range(LANES):
                if lane + j < high:
                    total += finish(target, window + rows[lane + j], sums[j])
        return total


class Tiles(NamedTuple):
    """The upper half of a real symmetric matrix, in groups of rows whose entries share their indices.

    A tile is a run, which is a piece of a diagonal, or a square block, stored by columns. A tile under the diagonal is
    a mirror: it points to the values above, which an earlier group has just brought into the cache.
    """

    pointers: np.ndarray  # to the tiles of each group. Tile 0 is all zeros, and so is the one after the last
    columns: np.ndarray  # the first of each tile
    values: np.ndarray
    mirror_pointers: np.ndarray
    mirrors: np.ndarray
    size: int
    ahead: int  # how many entries on to prefetch
    lanes: tuple[int, ...]  # one for each row of a group; a tuple, so that its length is known when compiling

    def multiply(self, x: Pointer, target: Any, low: int, high: int) -> Scalar:
        height, total, sums = len(self.lanes), narrowed(0j, x), window_of_sums(x)
        last = -(-high // height)
        for first in range(-(-low // height), last, WINDOW // height):
            count = min(WINDOW // height, last - first)
            for group in range(count):
                tile_sums(self, x, first + group, sums, group * height)
            for i in range(min(count * height, self.size - first * height)):  # apart, so that it vectorises
                total += finish(target, first * height + i, sums[i])
        return total


class Bands(NamedTuple):
    """The main and upper diagonals of a Hermitian matrix. No indices, and each value serves twice."""

    values: np.ndarray  # one diagonal after another, the main one first
    stride: int  # from one diagonal to the next
    size: int
    offsets: tuple[int, ...]  # of the upper diagonals; a tuple, so that the loop over it unrolls

    def multiply(self, x: Pointer, target: Any, low: int, high: int) -> Scalar:
        values, stride, n, offsets = self
        first = min(max(low, offsets[-1]), high)
        last = max(min(high, n - offsets[-1]), first)
        total = narrowed(0j, x)
        for i in range(first, last):
            value = values[i] * x[i]
            for k in range(len(offsets)):
                d, at = offsets[k], (k + 1) * stride + i
                value += values[at] * x[i + d] + np.conj(values[at - d]) * x[i - d]
            total += finish(target, i, value)
        for start, stop in ((low, first), (last, high)):  # rows where some diagonal leaves the matrix
            for i in range(start, stop):
                value = values[i] * x[i]
                for k in range(len(offsets)):
                    d, at = offsets[k], (k + 1) * stride + i
                    if i + d < n:
                        value += values[at] * x[i + d]
                    if i >= d:
                        value += np.conj(values[at - d]) * x[i - d]
                total += finish(target, i, value)
        return total
