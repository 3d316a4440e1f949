"""Making a solve's observations conjugate, as far as their rounding allows."""

import numpy as np

from .._arrays import Array, epsilon, numpy_dtype, on_device_of
from .._backends.space import Space
from .._krylov.basis import Pairs


def row_norms(rows: Array, space: Space) -> np.ndarray:
    return np.array([space.norm(rows[i, :]) for i in range(rows.shape[0])])


def scale_rows(scales: np.ndarray, rows: Array) -> Array:
    return on_device_of(rows, scales.astype(numpy_dtype(rows)))[:, None] * rows


def _frobenius(matrix: np.ndarray) -> float:
    return float(np.sum(abs(matrix) ** 2)) ** 0.5  # np.linalg.norm would wake NumPy's BLAS threads


def conjugate_pairs(S: Array, Y: Array, space: Space) -> tuple[Pairs, float]:
    """Combine rows with Y = A S so that SᴴY = ±I, and return also the size of the error in that equation.

    The asymmetry of SᴴY shows the rounding in the pairs. Combinations that it dominates are dropped.
    """
    sizes = np.sqrt(row_norms(S, space)) * np.sqrt(row_norms(Y, space))
    scales = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)  # keeps inner products in range
    S, Y = scale_rows(scales, S), scale_rows(scales, Y)
    gram = space.gram(S, Y)
    sign = -1.0 if gram.trace().real < 0 else 1.0
    sizes = np.sqrt(np.maximum(abs(gram.diagonal()), 1e-100))
    asymmetry = _frobenius((gram - gram.conj().T) / sizes / sizes[:, None]) / 2
    T = space.whitening(sign * gram, min(0.1, max(100 * asymmetry, epsilon(S) ** 0.6)))
    S, Y = space.combine(T, S), space.combine(T, Y)
    error = _frobenius(sign * space.gram(S, Y) - np.eye(len(T)))
    return Pairs(S, Y, sign), error
