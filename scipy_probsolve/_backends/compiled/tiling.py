"""From compressed rows to `Tiles`. Only the upper half is read, so the caller must check the result."""

import numpy as np
from numba import uintp

from .caching import Compiled, inner
from .conversion import AHEAD, Share, sample
from .formats import Rows, Tiles
from .intrinsics import Scalar
from .lanes import MIRROR_WORDS, RUN

BLOCKS = (6, 4, 3)  # unknowns of a node, as in shells and solids; with 2, slices are as fast
SAMPLED_GROUPS = 64
TILE_COST = 3  # entries that take as long as finding a tile does
MOST_COST = 1.9  # over the entries above the diagonal; beyond this, slices are faster
INDEX = np.int32


def best_height(rows: Rows) -> int:
    """Return the rows in a group for which tiles fit best, judged by a sample; or 0 if none fit."""
    n, best, least = len(rows.pointers) - 1, 0, MOST_COST
    if rows.values.dtype.kind == "c" or not RUN <= n <= len(rows.values) < np.iinfo(INDEX).max // MIRROR_WORDS:
        return 0
    for height in (RUN, *(height for height in BLOCKS if n % height == 0)):
        groups = np.unique(sample(n // height, SAMPLED_GROUPS))
        counts = np.empty(len(groups), INDEX)
        entries = _count(rows, height, groups, counts)
        if (cost := int(counts.sum()) * (_area(height) + TILE_COST) / max(entries, 1)) < least:
            best, least = height, cost
    return best


def as_tiles(rows: Rows, height: int, share: Share) -> tuple[Tiles, np.ndarray] | None:
    """Return the tiles and the diagonal."""
    n = len(rows.pointers) - 1
    pointers = np.ones(-(-n // height) + 1, INDEX)

    def groups(low: int, high: int) -> tuple[int, int]:
        return -(-low // height), -(-high // height)

    def count(low: int, high: int) -> int:
        first, last = groups(low, high)
        return _count(rows, height, np.arange(first, last), pointers[1 + first :])

    entries = sum(share(count))
    tiles = int(np.cumsum(pointers, out=pointers)[-1])
    if tiles * _area(height) > MOST_COST * entries:  # the sample has misled
        return None
    columns, diagonal = np.zeros(tiles, INDEX), np.zeros(n, rows.values.dtype)
    values = np.zeros((tiles + 2) * _area(height) + RUN, rows.values.dtype)
    values = values[-values.ctypes.data // values.itemsize % RUN :]  # so that a run lies in one cache line
    share(lambda low, high: _fill(rows, height, (pointers, columns, values), diagonal, *groups(low, high)))
    mirror_pointers, mirrors = _mirrors(pointers, columns, height)
    return Tiles(pointers, columns, values, mirror_pointers, mirrors, n, AHEAD, (0,) * height), diagonal


@inner
def _area(height: int) -> int:
    return RUN if height == RUN else height * height


@inner
def _place(height: int, lane: int, column: Scalar) -> tuple[int, int]:
    """Return the first column of an entry's tile, and its place there."""
    if height == RUN:
        return column - lane, lane
    # Dividing by a constant is several times as fast.
    first = height * (column // 3 if height == 3 else column // 4 if height == 4 else column // 6)
    return first, lane + height * (column - first)


@Compiled
def _count(rows: Rows, height: int, groups: np.ndarray, counts: np.ndarray) -> int:
    """Count the tiles of each of the `groups`, and return the entries in them."""
    pointers, columns, _ = rows
    n, entries = len(pointers) - 1, 0
    latest = np.zeros(n + RUN, INDEX)  # the last group that had a tile at a column, counted from 1
    for at, group in enumerate(groups):
        first, count = group * height, 0
        for i in range(first, min(first + height, n)):
            for k in range(uintp(pointers[i]), uintp(pointers[i + 1])):
                column = _place(height, i - first, np.intp(columns[k]))[0]
                is_upper, slot = column >= first, uintp(column + RUN)
                count += is_upper & (latest[slot] != at + 1)
                entries += is_upper
                latest[slot] = at + 1
        counts[at] = count
    return entries


@Compiled
def _fill(rows: Rows, height: int, upper: tuple[np.ndarray, ...], diagonal: np.ndarray, low: int, high: int) -> None:
    (pointers, columns, values), (starts, firsts, tiles) = rows, upper
    n, area = len(pointers) - 1, _area(height)
    latest = np.zeros(n, INDEX)  # the last tile at a column
    for group in range(low, high):
        first, start = group * height, starts[group]
        end = start
        for i in range(first, min(first + height, n)):
            for k in range(uintp(pointers[i]), uintp(pointers[i + 1])):
                column, place = _place(height, i - first, np.intp(columns[k]))
                if column >= first:
                    if latest[uintp(column)] < start:
                        latest[uintp(column)], firsts[end] = end, column
                        end += 1
                    tiles[uintp(latest[uintp(column)] * area + place)] += values[k]
                    if columns[k] == i:
                        diagonal[i] += values[k]


@Compiled
def _mirrors(pointers: np.ndarray, columns: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray]:
    """A run's mirror straddles two groups. It shares each with the mirror of its neighbour on the diagonal."""
    groups = len(pointers) - 1
    before, is_last = np.zeros(len(columns), INDEX), np.zeros(len(columns), np.bool_)
    if height == RUN:
        latest = np.zeros(groups * RUN, INDEX)  # the last tile on a diagonal
        for group in range(groups):
            for tile in range(pointers[group], pointers[group + 1]):
                diagonal = columns[tile] - group * RUN
                if diagonal % RUN:
                    if group and latest[diagonal] >= pointers[group - 1]:
                        before[tile], is_last[latest[diagonal]] = latest[diagonal], False
                    latest[diagonal], is_last[tile] = tile, columns[tile] // RUN + 1 < groups
    ends, mirrors = np.zeros(groups + 2, INDEX), np.empty(0, INDEX)
    for is_counted in range(2):  # the first pass counts, and the second moves each group's start on to its end
        for group in range(groups):
            for tile in range(pointers[group], pointers[group + 1]):
                target = columns[tile] // height
                column = (group + target) * height - columns[tile]
                for extra in range((columns[tile] > group * height) + is_last[tile]):
                    slot = target + extra + 2 - is_counted
                    if is_counted:
                        at = MIRROR_WORDS * ends[slot]
                        mirrors[at] = column + extra * RUN
                        mirrors[at + 1], mirrors[at + 2] = (len(columns), tile) if extra else (tile, before[tile])
                    ends[slot] += 1
        if not is_counted:
            for group in range(groups + 1):
                ends[group + 1] += ends[group]
            mirrors = np.empty(MIRROR_WORDS * ends[-1], INDEX)
    return ends, mirrors
