"""Choosing and building the form in which the kernels read a sparse matrix."""

from typing import Any

import numpy as np

from ..._arrays import epsilon
from ..dense import SYMMETRY_ULPS
from . import kernels
from .kernels import Bands, Rows, Slices
from .team import Team

MOST_BANDS = 16  # above the main diagonal; more streams than this defeat the prefetcher
SPARE_VECTORS = 16  # the memory, in vectors, for a second copy beside one that a change of format has made


def compressed_rows(csr: Any) -> Rows:
    """View a CSR matrix's own arrays."""
    pointers, columns = (np.ascontiguousarray(part).view(f"u{part.itemsize}") for part in (csr.indptr, csr.indices))
    return Rows(pointers, columns, np.ascontiguousarray(csr.data).view())


def fastest_form(rows: Rows, team: Team, is_copy: bool) -> Rows | Bands | Slices:
    n, entries = len(rows.pointers) - 1, int(rows.pointers[-1])
    if bands := _as_bands(rows, team):
        return bands
    if is_copy and entries * (4 + rows.values.itemsize) > SPARE_VECTORS * n * rows.values.itemsize:
        return rows
    return _as_slices(rows, team) or rows


def _as_bands(rows: Rows, team: Team) -> Bands | None:
    """Guess the diagonals and the narrowest exact type from a few rows; the filling checks every entry."""
    n, values = len(rows.pointers) - 1, rows.values
    sample = (np.arange(200) * 0.6180339887 % 1 * n).astype(np.intp)
    some = values[np.minimum(rows.pointers[sample].astype(np.intp) + sample % 3, len(values) - 1)]
    with np.errstate(over="ignore"):
        narrow = values.dtype == np.float64 and np.array_equal(some.astype(np.float32), some)
    used = np.zeros(n, bool)
    used[0] = True
    kernels.mark_diagonals(rows.pointers, rows.columns, sample, used)
    while True:
        offsets = np.flatnonzero(used)
        if not 1 < len(offsets) <= MOST_BANDS + 1 or len(offsets) * n > 1.5 * rows.pointers[-1]:
            return None
        # The padding keeps the bands from mapping to the same cache sets.
        bands = np.empty((len(offsets), n + (72 - n) % 512), np.float32 if narrow else values.dtype)
        outcome = _fill_bands(rows, offsets, bands, team)
        if outcome == kernels.FILLED:
            return Bands(tuple(offsets[1:].tolist()), bands)
        del bands
        if outcome == kernels.UNKNOWN_DIAGONAL:
            kernels.mark_diagonals(rows.pointers, rows.columns, np.arange(n), used)
        elif outcome == kernels.INEXACT and narrow:
            narrow = False
        else:
            return None


def _fill_bands(rows: Rows, offsets: np.ndarray, bands: np.ndarray, team: Team) -> int:
    every = np.concatenate([-offsets[:0:-1], offsets])
    tolerance, starts = SYMMETRY_ULPS * epsilon(rows.values), []

    def fill(low: int, high: int) -> int:
        starts.append((low, min(high, low + int(offsets[-1]))))
        return kernels.fill_bands(rows, every, bands, tolerance, low, high, low)

    # The first rows of a range have their mirrors in another thread's, so they are compared afterwards.
    return max(team.share(fill)) or max(
        (kernels.fill_bands(rows, every, bands, tolerance, low, high, 0) for low, high in starts if low),
        default=kernels.FILLED,
    )


def _as_slices(rows: Rows, team: Team) -> Slices | None:
    n = len(rows.pointers) - 1
    order, pointers = np.empty(n, np.uint8), np.zeros(-(-n // kernels.LANES) + 1, np.int64)
    team.share(lambda low, high: kernels.sort_windows(rows.pointers, order, pointers[1:], low, high))
    size = int(np.cumsum(pointers, out=pointers)[-1])
    if size > 1.25 * rows.pointers[-1]:
        return None
    index = np.uint16 if n <= 2**16 else np.uint32 if n <= 2**32 else np.uint64
    slices = Slices(pointers, np.zeros(size, index), np.zeros(size, rows.values.dtype), order)
    team.share(lambda low, high: kernels.fill_slices(rows, slices, low, high))
    return slices
