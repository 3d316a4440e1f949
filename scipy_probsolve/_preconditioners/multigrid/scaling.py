"""Bringing a level's matrix to a form that single precision can hold, and on which one smoother suits every row."""

from typing import NamedTuple

import numpy as np
from numba import uintp

from ..._backends.compiled.caching import Compiled
from ..._backends.compiled.conversion import Share
from ..._backends.compiled.formats import Rows
from .rows import ONE, height

NEGLIGIBLE = 1e-15  # a smaller scaled entry is dropped, since its products would be denormal, and those are slow


class Scaled(NamedTuple):
    """Sᴴ A S, for the diagonal S that brings its eigenvalues under 1 and makes the smoothest vector positive."""

    matrix: Rows
    scale: np.ndarray
    smooth: np.ndarray  # the vector that the matrix nearly takes to zero


@Compiled
def _diagonal(A: Rows, out: np.ndarray, low: int, high: int) -> None:
    for i in range(low, high):
        total = 0.0
        for k in range(A.pointers[i], A.pointers[i + 1]):
            total += A.values[k].real * (A.columns[k] == i)
        out[i] = total


def diagonal(A: Rows, share: Share) -> np.ndarray:
    out = np.empty(height(A))
    share(lambda low, high: _diagonal(A, out, low, high))
    return out


@Compiled
def _row_scales(
    A: Rows, roots: np.ndarray, smooth: np.ndarray, scale: np.ndarray, sizes: np.ndarray, low: int, high: int
) -> None:
    for i in range(low, high):
        total = 0.0
        for k in range(A.pointers[i], A.pointers[i + 1]):
            total += abs(A.values[k]) * roots[A.columns[k]]
        size = roots[i] / np.sqrt(max(total * roots[i], 1.0))  # by Gershgorin's theorem
        scale[i] = size * (smooth[i] / abs(smooth[i]))
        sizes[i] = abs(smooth[i]) / size


@Compiled
def _scale_entries(A: Rows, left: np.ndarray, right: np.ndarray, out: np.ndarray, low: int, high: int) -> None:
    pointers, columns, values = A
    for i in range(uintp(low), uintp(high)):
        factor = np.conj(left[i])
        for k in range(pointers[i], pointers[i + ONE]):
            value = values[k] * (factor * right[columns[k]])
            out[k] = value * (abs(value.real) + abs(value.imag) > NEGLIGIBLE)


def rescale(matrix: Rows, left: np.ndarray, right: np.ndarray, share: Share) -> None:
    """Multiply in place by the adjoint of one diagonal matrix, and by another."""
    share(lambda low, high: _scale_entries(matrix, left, right, matrix.values, low, high))


def scaled(A: Rows, diagonal: np.ndarray, smooth: np.ndarray, share: Share) -> Scaled:
    roots, values = 1 / np.sqrt(diagonal), np.empty(len(A.values), "F" if A.values.dtype.kind == "c" else "f")
    scale, sizes = np.empty(height(A), A.values.dtype), np.empty(height(A))
    share(lambda low, high: _row_scales(A, roots, smooth, scale, sizes, low, high))
    share(lambda low, high: _scale_entries(A, scale, scale, values, low, high))
    return Scaled(A._replace(values=values), scale, sizes)
