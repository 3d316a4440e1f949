"""A sparse inverse Cholesky factor, known as FSAI or as Vecchia's approximation. Importing this loads Numba.

Each row is exact for one unknown given its largest couplings to earlier ones.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .._backends.compiled.caching import Compiled, inner
from .._backends.compiled.formats import Rows
from .._backends.compiled.tasks import split_rows
from .._backends.compiled.team import Team

NEIGHBOURS = 30  # the cost of a row grows as their square, and more save few steps
STRETCH = 64  # entries of a dense row, which vector instructions can pass over where none is large enough


class Parts(NamedTuple):
    weights: np.ndarray  # that make the couplings in a row comparable; zero for a pivot
    floors: np.ndarray  # of the diagonal entries
    position: np.ndarray  # of each unknown in the order
    columns: np.ndarray  # of a partial Cholesky factor, whose product is taken from A


@inner
def _offer(sizes: np.ndarray, chosen: np.ndarray, size: float, j: int) -> float:
    """Put j among the chosen, which are in falling order, and return the size that the next must beat."""
    at = len(sizes) - 1
    while at and sizes[at - 1] < size:
        sizes[at], chosen[at] = sizes[at - 1], chosen[at - 1]
        at -= 1
    sizes[at], chosen[at] = size, j
    return sizes[-1]


@inner
def _write_row(block: np.ndarray, chosen: np.ndarray, parts: Parts, out: Rows, i: int) -> float:
    """`block` holds the lower triangle of A on the `chosen`, with i the last. Return i's pivot over its floor."""
    count, columns, pivot = len(chosen), parts.columns, 0.0
    for a in range(count):
        for b in range(a + 1):
            value, first, second = block[a, b], columns[chosen[a]], columns[chosen[b]]
            for k in range(len(first)):
                value -= first[k] * np.conj(second[k])
            for k in range(b):
                value -= block[a, k] * np.conj(block[b, k])
            block[a, b] = value * block[b, b] if b < a else value
        pivot, floor = block[a, a].real, parts.floors[chosen[a]]
        # The diagonal holds inverses. A neighbour that adds nothing to the others gets zero, and so drops out.
        block[a, a] = max(pivot, floor) ** -0.5 if pivot > floor or a == count - 1 else 0
    start = out.pointers[i]
    for a in range(count - 1, -1, -1):
        value = block[a, a] * 0 + (a == count - 1)
        for b in range(a + 1, count):
            value -= out.values[start + b] * block[b, a]
        out.columns[start + a], out.values[start + a] = chosen[a], value * block[a, a]
    return pivot / parts.floors[i]


@Compiled
def _dense_rows(A: np.ndarray, parts: Parts, out: Rows, low: int, high: int) -> float:
    (weights, _, position, _), lowest = parts, 1.0
    sizes, chosen = np.empty(NEIGHBOURS), np.empty(NEIGHBOURS + 1, np.intp)
    block, stretches = np.empty((NEIGHBOURS + 1, NEIGHBOURS + 1), out.values.dtype), -(-len(A) // STRETCH)
    for i in range(low, high):
        if not weights[i]:
            continue
        sizes[:], least, row, own = 0, 0.0, A[i], position[i]
        for away in range(2 * stretches):  # outwards, so that sorted points offer their nearest first
            stretch = i // STRETCH + (away + 1) // 2 * (1 if away % 2 else -1)
            if not 0 <= stretch < stretches:
                continue
            first, end, better = np.uintp(stretch * STRETCH), np.uintp(min((stretch + 1) * STRETCH, len(row))), 0
            for j in range(first, end):
                better += (abs(row[j]) * weights[j] > least) & (position[j] < own)
            for j in range(first, end if better else first):
                size = abs(row[j]) * weights[j] * (position[j] < own)
                if size > least:
                    least = _offer(sizes, chosen, size, int(j))
        count = np.count_nonzero(sizes)
        chosen[count] = i
        for a in range(count + 1):
            for b in range(a + 1):
                block[a, b] = A[chosen[a], chosen[b]]
        lowest = min(lowest, _write_row(block, chosen[: count + 1], parts, out, i))
    return lowest


@Compiled
def _sparse_rows(A: Rows, parts: Parts, out: Rows, low: int, high: int) -> float:
    (weights, _, position, _), lowest = parts, 1.0
    sizes, chosen, slots = np.empty(NEIGHBOURS), np.empty(NEIGHBOURS + 1, np.intp), np.zeros(len(weights), np.uint8)
    block = np.empty((NEIGHBOURS + 1, NEIGHBOURS + 2), out.values.dtype)
    for i in range(low, high):
        if not weights[i]:
            continue
        sizes[:], least = 0, 0.0
        for k in range(A.pointers[i], A.pointers[i + 1]):
            size = abs(A.values[k]) * weights[A.columns[k]] * (position[A.columns[k]] < position[i])
            if size > least:
                least = _offer(sizes, chosen, size, A.columns[k])
        count = np.count_nonzero(sizes)
        chosen[count] = i
        for a in range(count + 1):
            slots[chosen[a]] = a + 1
        for a in range(count + 1):
            for b in range(count + 1):
                block[a, b] = 0
            for k in range(A.pointers[chosen[a]], A.pointers[chosen[a] + 1]):
                # The last column takes all that are not chosen.
                block[a, np.intp(slots[A.columns[k]]) - 1] = A.values[k]
        for a in range(count + 1):
            slots[chosen[a]] = 0
        lowest = min(lowest, _write_row(block, chosen[: count + 1], parts, out, i))
    return lowest


def factor(
    A: np.ndarray | sp.csr_array,
    diagonal: np.ndarray,
    floors: np.ndarray,
    pivots: np.ndarray,
    columns: np.ndarray,
    rng: np.random.Generator,
) -> tuple[sp.csr_array, float]:
    """Return the factor of what `columns` leave of A, and the lowest of its pivots over their floors."""
    n, weights = len(diagonal), 1 / np.sqrt(diagonal)
    weights[pivots] = 0
    if isinstance(A, np.ndarray):
        # In a random order the early unknowns are spread out, so their rows carry the far couplings.
        position, lengths, work = rng.permutation(n), np.full(n, NEIGHBOURS + 1), n * n
        kernel = partial(_dense_rows, A if A.flags.c_contiguous else A.T.conj() if A.dtype.kind == "c" else A.T)
    else:
        if not A.has_canonical_format:
            (A := A.copy()).sum_duplicates()
        position, lengths, work = np.arange(n), np.minimum(np.diff(A.indptr) + 1, NEIGHBOURS + 1), NEIGHBOURS * A.nnz
        kernel = partial(_sparse_rows, Rows(A.indptr, A.indices, A.data))
    pointers = np.append(0, np.cumsum(lengths))
    out = Rows(pointers, np.zeros(pointers[-1], np.intp), np.zeros(pointers[-1], columns.dtype))
    parts = Parts(weights, floors, position, np.ascontiguousarray(columns))
    lowest = min(Team().share(partial(kernel, parts, out), split_rows(n, work), work))
    rest = sp.csr_array((out.values, out.columns, out.pointers), shape=(n, n))
    rest.eliminate_zeros()
    return rest, lowest
