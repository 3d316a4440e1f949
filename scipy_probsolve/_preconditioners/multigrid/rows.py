"""Compressed rows as the setup uses them, and ways of making new ones on several threads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from ..._backends.compiled.caching import Compiled, inner
from ..._backends.compiled.conversion import Share
from ..._backends.compiled.formats import Rows
from ..._backends.compiled.tasks import split_rows
from ..._backends.compiled.team import Team
from ..structure import sample

INDEX = np.uint32  # one type, so that the kernels are compiled once; unsigned, which spares a test for negative ones
ONE = np.uintp(1)  # adding a signed 1 to an unsigned index would make it a float
SAMPLES, SAMPLED_ROWS = 8, 4  # stretches of a product, from which its size is forecast


def as_rows(csr: sp.csr_array, dtype: np.dtype) -> Rows:
    """View the matrix's own arrays where their types allow."""
    pointers, columns = (
        np.ascontiguousarray(a).view(INDEX) if a.itemsize == 4 else a.astype(INDEX) for a in (csr.indptr, csr.indices)
    )
    return Rows(pointers, columns, np.ascontiguousarray(csr.data, dtype))


def as_csr(rows: Rows, width: int) -> sp.csr_array:
    pointers, columns, values = rows
    return sp.csr_array((values, columns.view(np.int32), pointers.view(np.int32)), shape=(height(rows), width))


def height(rows: Rows) -> int:
    return len(rows.pointers) - 1


def sharing(rows: Rows, team: Team, work_per_entry: int = 2) -> Share:
    """Return a function that runs a task on ranges of these rows."""
    work = 2 * height(rows) + len(rows.values)
    return partial(team.share, bounds=split_rows(height(rows), work, rows.pointers), work=work_per_entry * work)


def build(fill: Callable[[], Callable[..., Any]], like: Rows, share: Share, per_row: float, dtype: np.dtype) -> Rows:
    """Make a matrix with a row for each of `like`, where the number of entries is only known to be about `per_row`.

    Each thread calls ``fill()`` for its own ``kernel(out, low, high)``. That writes rows to the start of `out`, with
    the length of row i in ``out.pointers[i + 1]``, until they no longer fit. It returns the next row and the entries.
    """
    pointers = np.zeros(len(like.pointers), INDEX)

    def pieces(low: int, high: int) -> list[tuple[np.ndarray, np.ndarray]]:
        kernel, room, made = fill(), int(per_row * (high - low)) + 1, []
        while low < high:
            out = Rows(pointers, np.empty(room, INDEX), np.empty(room, dtype))
            low, used = kernel(out, low, high)
            made.append((out.columns[:used], out.values[:used]))
            room *= 2
        return made

    columns, values = zip(*(piece for made in share(pieces) for piece in made), strict=True)
    return Rows(np.cumsum(pointers, out=pointers), np.concatenate(columns), np.concatenate(values))


@inner
def _add_row(matrix: Rows, i: int, weight: complex, sums: np.ndarray, listed: np.ndarray, count: Any) -> Any:
    """Add a multiple of a row to `sums`, and list each column whose sum was zero. A column may be listed again."""
    k, end = np.uintp(matrix.pointers[i]), np.uintp(matrix.pointers[i + ONE])
    while k < end:
        j = matrix.columns[k]
        before = sums[j]
        sums[j], listed[count] = before + weight * matrix.values[k], j
        count += np.uintp(before == 0)  # with no branch, which would be mispredicted half of the time
        k += ONE
    return count


@Compiled
def _multiply_three(
    R: Rows, A: Rows, scale: np.ndarray, P: Rows, scratch: tuple[np.ndarray, ...], out: Rows, low: int, high: int
) -> tuple[int, int]:
    sums, listed, outer_sums, outer_listed = scratch
    used = 0
    for row in range(low, high):
        count = outer_count = np.uintp(0)
        for k in range(R.pointers[row], R.pointers[row + 1]):
            i = R.columns[k]
            count = _add_row(A, i, R.values[k] * np.conj(scale[i]), sums, listed, count)
        for at in range(count):
            j = listed[at]
            weight, sums[j] = sums[j] * scale[j], 0
            if weight != 0:
                outer_count = _add_row(P, j, weight, outer_sums, outer_listed, outer_count)
        fits, start = used + np.intp(outer_count) <= len(out.values), used
        for at in range(outer_count):
            column = outer_listed[at]
            if fits:
                out.columns[used], out.values[used] = column, outer_sums[column]
                used += outer_sums[column] != 0
            outer_sums[column] = 0
        if not fits:
            return row, used
        out.pointers[row + 1] = used - start
    return high, used


def triple_product(R: Rows, A: Rows, scale: np.ndarray, P: Rows, team: Team, most_entries: float) -> Rows | None:
    """Return R Sᴴ A S P, where S is the diagonal matrix `scale`, unless a sample shows it to have too many entries.

    Each row is formed in one pass, in A's precision.
    """
    dtype, size = A.values.dtype, height(R)

    def fill() -> Callable[..., Any]:
        # The lists are as long as they could ever need to be, but only their first pages are touched.
        inner_list, outer_list = (np.empty(len(matrix.values) + 1, INDEX) for matrix in (A, P))
        scratch = np.zeros(height(A), dtype), inner_list, np.zeros(size, dtype), outer_list
        return partial(_multiply_three, R, A, scale, P, scratch)

    kernel, room = fill(), SAMPLED_ROWS * size
    out = Rows(np.empty(size + 1, INDEX), np.empty(room, INDEX), np.empty(room, dtype))
    stretches = [(start, min(start + SAMPLED_ROWS, size)) for start in sample(size, SAMPLES).tolist()]
    per_row = sum(kernel(out, *stretch)[1] for stretch in stretches) / sum(high - low for low, high in stretches)
    if per_row * size > most_entries:
        return None
    return build(fill, R, sharing(R, team, 4 * len(A.values) // height(A)), 2 * per_row, dtype)


@Compiled
def _transpose(matrix: Rows, out: Rows) -> None:
    pointers, columns, values = matrix
    for column in columns:
        out.pointers[column + np.uint32(2)] += 1
    for column in range(2, len(out.pointers)):
        out.pointers[column] += out.pointers[column - 1]
    for i in range(len(pointers) - 1):
        for k in range(pointers[i], pointers[i + 1]):
            at = out.pointers[columns[k] + np.uint32(1)]
            out.pointers[columns[k] + np.uint32(1)] += 1
            out.columns[at], out.values[at] = i, np.conj(values[k])


def adjoint(matrix: Rows, width: int) -> Rows:
    out = Rows(np.zeros(width + 2, INDEX), np.empty_like(matrix.columns), np.empty_like(matrix.values))
    _transpose(matrix, out)
    return out._replace(pointers=out.pointers[:-1])
