"""NumPy vectors, updated in place through BLAS. It serves any operator and needs no compiler."""

import numpy as np

from .base import Backend
from .routines import routine
from .space import BLAS_CHUNK, local_dot
from .system import System


class BlasBackend(Backend):
    def __init__(self, system: System) -> None:
        super().__init__(system)
        dtype, n = system.dtype, system.A.shape[0]
        self._axpy, self._scal, self._dot = routine("axpy", dtype), routine("scal", dtype), routine("dotc", dtype)
        # In chunks BLAS stays on one thread, and each chunk stays in cache from one call to the next.
        self._chunks = [(start, min(BLAS_CHUNK, n - start)) for start in range(0, n, BLAS_CHUNK)]
        self.dot = self._dot if len(self._chunks) == 1 else local_dot

    def turn(self, beta: complex) -> None:
        p, z, gain = self.p, self.z, self.gain
        if len(self._chunks) == 1:
            self._axpy(z, self._scal(beta, p), len(p), gain)
            return
        z = np.ascontiguousarray(z)
        for at, n in self._chunks:
            self._scal(beta, p, n, at, 1)
            self._axpy(z, p, n, gain, at, 1, at, 1)

    def advance(self, alpha: complex) -> None:
        axpy, r, p, s, q = self._axpy, self.r, self.p, self.s, self.q
        if len(self._chunks) == 1:
            axpy(p, s, len(r), alpha)
            axpy(q, r, len(r), -alpha)
            self.square = self._dot(r, r)
            return
        square, q = 0.0, np.ascontiguousarray(q)
        for at, n in self._chunks:
            axpy(p, s, n, alpha, at, 1, at, 1)
            axpy(q, r, n, -alpha, at, 1, at, 1)
            square += self._dot(r, r, n, at, 1, at, 1)
        self.square = square
