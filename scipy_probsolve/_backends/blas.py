"""NumPy vectors, updated in place through BLAS. It serves any operator and needs no compiler."""

from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs

from .._arrays import Array
from .base import Backend
from .space import BLAS_CHUNK, local_dot
from .system import System


@cache
def routine(name: str, dtype: np.dtype) -> Any:
    return get_blas_funcs(name, dtype=dtype)


class BlasBackend(Backend):
    def __init__(self, system: System) -> None:
        super().__init__(system)
        dtype, n = system.dtype, system.A.shape[0]
        self._axpy, self._scal, self._dot = routine("axpy", dtype), routine("scal", dtype), routine("dotc", dtype)
        # In chunks BLAS stays on one thread, and each chunk stays in cache from one call to the next.
        self._chunks = [(start, min(BLAS_CHUNK, n - start)) for start in range(0, n, BLAS_CHUNK)]
        self.dot = self._dot if len(self._chunks) == 1 else local_dot

    def update(self, step: complex) -> Any:
        axpy, r, p, s, q = self._axpy, self.r, self.p, self.s, self.q
        if len(self._chunks) == 1:
            axpy(p, s, len(r), step)
            axpy(q, r, len(r), -step)
            return self._dot(r, r)
        square, q = 0.0, np.ascontiguousarray(q)
        for at, n in self._chunks:
            axpy(p, s, n, step, at, 1, at, 1)
            axpy(q, r, n, -step, at, 1, at, 1)
            square += self._dot(r, r, n, at, 1, at, 1)
        return square

    def turn(self, gain: float, beta: complex) -> None:
        p, z = self.p, self.z
        if len(self._chunks) == 1:
            self._axpy(z, self._scal(beta, p), len(p), gain)
            return
        z = np.ascontiguousarray(z)
        for at, n in self._chunks:
            self._scal(beta, p, n, at, 1)
            self._axpy(z, p, n, gain, at, 1, at, 1)


class DenseBackend(BlasBackend):
    """A dense A, of which one triangle is read once it is known to be Hermitian.

    Every large product goes through SciPy's BLAS, since NumPy's has a second pool of spinning threads.
    """

    CHECK_AFTER = 12  # products; the check costs about as many as this saves twice
    SMALLEST = 256  # below this the matrix sits in cache and a triangle gains nothing

    def __init__(self, system: System) -> None:
        super().__init__(system)
        matrix = system.A.matrix
        self._gemv = routine("gemv", system.dtype)
        self._hemv = routine("hemv" if system.dtype.kind == "c" else "symv", system.dtype)
        self._transposed = not matrix.flags.f_contiguous
        self._columns = matrix.T if self._transposed else matrix

    def product(self, v: Array) -> Array:
        return self._gemv(1.0, self._columns, v, 0.0, None, 0, 1, 0, 1, self._transposed)

    def observe(self) -> complex:
        cache, p = self.system.cache, self.p
        if len(p) < self.SMALLEST:
            return self.accept(self.product(p))
        if "hermitian" not in cache:
            cache["products"] = cache.get("products", 0) + 1
            if cache["products"] > self.CHECK_AFTER:
                cache["hermitian"] = is_hermitian(self._columns)
        if not cache.get("hermitian"):
            return self.accept(self.product(p))
        if self._transposed:
            return self.accept(self._hemv(1.0, self._columns, p.conj(), lower=True).conj())
        return self.accept(self._hemv(1.0, self._columns, p, lower=True))

    def inner(self, rows: Array, v: Array) -> Array:
        return self._gemv(1.0, rows.T, v, 0.0, None, 0, 1, 0, 1, 2)  # the last asks for the adjoint

    def plus_combination(self, v: Array, coefficients: np.ndarray, rows: Array) -> Array:
        return self._gemv(1.0, rows.T, coefficients, 1.0, v)


SYMMETRY_ULPS = 8  # assembled matrices are no more symmetric than this


def is_hermitian(matrix: np.ndarray, tile: int = 128) -> bool:
    """Tell whether every entry matches its mirror image to a few ulps of the diagonal entries beside it."""
    sizes = np.sqrt(SYMMETRY_ULPS * np.finfo(matrix.dtype).eps) * np.sqrt(abs(matrix.diagonal()))
    for i in range(0, len(matrix), tile):
        for j in range(i, len(matrix), tile):
            rows, columns = slice(i, i + tile), slice(j, j + tile)
            upper, mirror = matrix[rows, columns], matrix[columns, rows].T.conj()
            if (upper != mirror).any() and not np.all(abs(upper - mirror) <= sizes[rows, None] * sizes[columns]):
                return False
    return True
