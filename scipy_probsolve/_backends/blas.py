"""NumPy vectors, updated in place through BLAS. It serves any operator and needs no compiler."""

from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs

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
