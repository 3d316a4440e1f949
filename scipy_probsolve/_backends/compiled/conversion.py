"""From compressed rows to the faster formats. Indices are unsigned, which spares a test for negative ones."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import uintp

from ..._arrays import SYMMETRY_ULPS, epsilon
from .. import costs
from .caching import Compiled, inner
from .formats import Bands, Rows, Slices
from .lanes import LANES
from .tasks import WINDOW

Share: TypeAlias = Callable[[Callable[[int, int], Any]], list[Any]]  # runs a task on ranges that cover all rows

MOST_BANDS = 16  # above the main diagonal; more streams than this defeat the prefetcher
SAMPLED_ROWS, GOLDEN = 200, 0.6180339887  # multiples of the golden ratio fall in step with no grid
PAGE, BAND_SHIFT = 512, 72  # entries; bands that lie a whole number of pages apart map to the same cache sets
MOST_SLICE_PADDING = 1.25  # beyond this, the zeros cost more than the lanes gain
LONGEST_SORTED = 255  # entries; longer rows count as equally long
AHEAD, ENTRIES_IN_CACHE = 1024, 2_500_000  # prefetching gains 15% from main memory, and costs 10% from cache

FILLED, UNKNOWN_DIAGONAL, INEXACT, NOT_HERMITIAN = range(4)


def sample(n: int, count: int) -> np.ndarray:
    """Return indices under `n` that are spread evenly."""
    return (np.arange(count) * GOLDEN % 1 * n).astype(np.intp)


def as_bands(rows: Rows, share: Share) -> Bands | None:
    """Guess the diagonals and the narrowest exact type from a few rows; the filling checks every entry."""
    n, values = len(rows.pointers) - 1, rows.values
    chosen = sample(n, SAMPLED_ROWS)
    some = values[np.minimum(rows.pointers[chosen].astype(np.intp) + chosen % 3, len(values) - 1)]
    with np.errstate(over="ignore"):
        narrow = values.dtype == np.float64 and np.array_equal(some.astype(np.float32), some)
    used = np.zeros(n, bool)
    used[0] = True
    _mark_diagonals(rows.pointers, rows.columns, chosen, used)
    while True:
        offsets = np.flatnonzero(used)
        if not 1 < len(offsets) <= MOST_BANDS + 1 or len(offsets) * n > costs.MOST_BAND_PADDING * rows.pointers[-1]:
            return None
        bands = np.empty((len(offsets), n + (BAND_SHIFT - n) % PAGE), np.float32 if narrow else values.dtype)
        outcome = _fill_bands(rows, offsets, bands, share)
        if outcome == FILLED:
            return Bands(bands.ravel(), bands.shape[1], n, tuple(offsets[1:].tolist()))
        del bands
        if outcome == UNKNOWN_DIAGONAL:
            _mark_diagonals(rows.pointers, rows.columns, np.arange(n), used)
        elif outcome == INEXACT and narrow:
            narrow = False
        else:
            return None


def _fill_bands(rows: Rows, offsets: np.ndarray, bands: np.ndarray, share: Share) -> int:
    every = np.concatenate([-offsets[:0:-1], offsets])
    tolerance, starts = SYMMETRY_ULPS * epsilon(rows.values), []

    def fill(low: int, high: int) -> int:
        starts.append((low, min(high, low + int(offsets[-1]))))
        return _fill_band_rows(rows, every, bands, tolerance, low, high, low)

    # The first rows of a range have their mirrors in another thread's, so they are compared afterwards.
    return max(share(fill)) or max(
        (_fill_band_rows(rows, every, bands, tolerance, low, high, 0) for low, high in starts if low), default=FILLED
    )


def as_slices(rows: Rows, width: int, share: Share) -> Slices | None:
    n = len(rows.pointers) - 1
    order, pointers = np.empty(n, np.uint8), np.zeros(-(-n // LANES) + 1, np.int64)
    share(lambda low, high: _sort_windows(rows.pointers, order, pointers[1:], low, high))
    size = int(np.cumsum(pointers, out=pointers)[-1])
    if size > MOST_SLICE_PADDING * rows.pointers[-1]:
        return None
    index = np.uint16 if width <= 2**16 else np.uint32 if width <= 2**32 else np.uint64
    ahead = AHEAD if size > ENTRIES_IN_CACHE else 0
    slices = Slices(pointers, np.zeros(size, index), np.zeros(size, rows.values.dtype), order, ahead)
    share(lambda low, high: _fill_slices(rows, slices, low, high))
    return slices


@Compiled
def _mark_diagonals(pointers: np.ndarray, columns: np.ndarray, chosen: np.ndarray, used: np.ndarray) -> None:
    for i in chosen:
        for k in range(uintp(pointers[i]), uintp(pointers[i + 1])):
            used[uintp(abs(np.intp(columns[k]) - i))] = True


@Compiled
def _fill_band_rows(
    rows: Rows, offsets: np.ndarray, bands: np.ndarray, tolerance: float, low: int, high: int, filled_from: int
) -> int:
    """Fill rows of `bands`, and compare each entry under the diagonal with its mirror in a filled row.

    `offsets` lists every diagonal in increasing order, the lower ones too.
    """
    pointers, columns, values = rows
    count, middle = uintp(len(offsets)), uintp(len(offsets) // 2)
    row = np.zeros(count, values.dtype)
    for i in range(low, high):
        slot = uintp(0)
        for k in range(uintp(pointers[i]), uintp(pointers[i + 1])):
            offset = np.intp(columns[k]) - i
            if slot == count or offsets[slot] > offset:  # the columns are not sorted
                slot = uintp(0)
            while offsets[slot] != offset:
                slot += uintp(1)
                if slot == count:
                    return UNKNOWN_DIAGONAL
            row[slot] += values[k]
            slot += uintp(1)
        for d in range(middle + uintp(1)):
            bands[d, uintp(i)] = row[middle + d]
            if bands[d, uintp(i)] != row[middle + d]:
                return INEXACT
            lower, j = row[middle - d], i - offsets[middle + d]
            row[middle + d] = row[middle - d] = 0
            if j >= filled_from and lower != np.conj(bands[d, uintp(j)]):
                size = np.sqrt(abs(bands[0, i])) * np.sqrt(abs(bands[0, j]))
                if not abs(lower - np.conj(bands[d, j])) <= tolerance * size:
                    return NOT_HERMITIAN
    return FILLED


@inner
def _length(pointers: np.ndarray, row: int) -> int:
    return np.intp(pointers[uintp(row + 1)]) - np.intp(pointers[uintp(row)])  # type: ignore[return-value]


@Compiled
def _sort_windows(pointers: np.ndarray, rows: np.ndarray, widths: np.ndarray, low: int, high: int) -> None:
    """Order the rows of each window by falling length, and note the entries in each slice."""
    starts = np.empty(LONGEST_SORTED + 2, np.intp)
    for window in range(low, high, WINDOW):
        end = min(window + WINDOW, high)
        starts[:] = 0
        for i in range(window, end):
            starts[LONGEST_SORTED + 1 - min(_length(pointers, i), LONGEST_SORTED)] += 1
        for length in range(LONGEST_SORTED + 1):
            starts[length + 1] += starts[length]
        for i in range(window, end):
            length = _length(pointers, i)
            lane = window + starts[LONGEST_SORTED - min(length, LONGEST_SORTED)]
            starts[LONGEST_SORTED - min(length, LONGEST_SORTED)] += 1
            rows[lane] = i - window
            widths[lane // LANES] = max(widths[lane // LANES], LANES * length)


@Compiled
def _fill_slices(source: Rows, slices: Slices, low: int, high: int) -> None:
    """Copy rows into their lanes. The padding is the zero that the arrays already hold."""
    pointers, columns, values = source
    for lane in range(uintp(low), uintp(high)):
        row = lane - lane % uintp(WINDOW) + uintp(slices.rows[lane])
        at = uintp(slices.pointers[lane // uintp(LANES)]) + lane % uintp(LANES)
        for k in range(uintp(pointers[row]), uintp(pointers[row + uintp(1)])):
            slices.columns[at], slices.values[at] = columns[k], values[k]
            at += uintp(LANES)
