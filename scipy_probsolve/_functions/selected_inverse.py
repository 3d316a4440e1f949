"""The entries of the inverse on the pattern of a sparse Cholesky factor, by Takahashi's recurrence.

Importing this loads Numba.
"""

import numpy as np
import scipy.sparse as sp

from .._backends.compiled.caching import Compiled
from .._backends.compiled.formats import Rows


@Compiled
def _fill_pattern(pointers: np.ndarray, columns: np.ndarray, ends: np.ndarray, rows: np.ndarray) -> None:
    """Add each row of the factor to its columns, which grow at `ends`. With no `rows` to fill, only count.

    The factor's own pattern would not do: it lacks the entries that came out as zero.
    """
    n = len(ends)
    parents, marks = np.full(n, -1), np.full(n, -1)
    for i in range(n):
        for k in range(pointers[i], pointers[i + 1]):
            j = np.intp(columns[k])
            while j <= i and marks[j] != i:
                if len(rows):
                    rows[ends[j]] = i
                ends[j] += 1
                marks[j] = i
                if parents[j] < 0 and j < i:
                    parents[j] = i
                j = parents[j] if j < i else j


@Compiled
def _invert(L: Rows, Z: Rows) -> None:
    """Both are stored by columns. Those of Z are sorted, and each needs only the later ones."""
    pointers, rows, values = Z
    n = len(pointers) - 1
    scattered, column, sums = np.zeros(n, values.dtype), np.empty(n, values.dtype), np.empty(n, values.dtype)
    for j in range(n - 1, -1, -1):
        for k in range(L.pointers[j], L.pointers[j + 1]):
            scattered[L.columns[k]] = L.values[k]
        below, pivot = rows[pointers[j] + 1 : pointers[j + 1]], scattered[j].real
        for a in range(len(below)):
            column[a], sums[a] = scattered[below[a]] / pivot, 0
        for k in range(L.pointers[j], L.pointers[j + 1]):
            scattered[L.columns[k]] = 0
        for a in range(len(below)):
            at, left, weight = pointers[below[a]], len(below) - a - 1, column[a]
            total = values[at] * weight
            if rows[at + left] == below[-1]:  # the same rows follow, as in a supernode
                known, later, out = values[at + 1 : at + 1 + left], column[a + 1 :], sums[a + 1 :]
                for b in range(left):
                    out[b] += known[b] * weight
                    total += np.conj(known[b]) * later[b]
            else:
                for b in range(a + 1, len(below)):
                    while rows[at] != below[b]:
                        at += 1
                    sums[b] += values[at] * weight
                    total += np.conj(values[at]) * column[b]
            sums[a] += total
        own = 1 / pivot**2
        for a in range(len(below)):
            values[pointers[j] + 1 + a] = -sums[a]
            own += (np.conj(sums[a]) * column[a]).real
        values[pointers[j]] = own


def selected_inverse(A: sp.csr_array, L: sp.csc_array, order: np.ndarray) -> sp.csr_array:
    """Return the inverse where A has entries. L is the factor of A with its unknowns in `order`."""
    n, position, entries = len(order), np.argsort(order), A.tocoo()
    i, j = position[entries.row], position[entries.col]
    lower = sp.csr_array((np.ones(len(i), bool), (np.maximum(i, j), np.minimum(i, j))), A.shape)
    pattern, counts = (lower.indptr.astype(np.intp), lower.indices.astype(np.intp)), np.zeros(n, np.intp)
    _fill_pattern(*pattern, counts, np.empty(0, np.int32))
    pointers = np.append(0, np.cumsum(counts))
    Z = Rows(pointers, np.empty(pointers[-1], np.int32), np.empty(pointers[-1], L.dtype))
    _fill_pattern(*pattern, pointers[:-1].copy(), Z.columns)
    _invert(Rows(L.indptr.astype(np.intp), L.indices.astype(np.int32, copy=False), L.data), Z)
    found = sp.csr_array((Z.values, Z.columns, pointers), A.shape)[np.minimum(i, j), np.maximum(i, j)]
    return sp.csr_array((np.where(i < j, found.conj(), found), (entries.row, entries.col)), A.shape)
