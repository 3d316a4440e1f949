"""The cycle on the arrays of another library, with that library's sparse product."""

import numpy as np

from ..._arrays import Array, cast, on_device_of
from ..._backends.compiled.formats import Rows
from ..._operators import DeviceSparse
from ..base import Preconditioner
from ..subject import Subject
from .cycle import Cycle
from .rows import as_csr


class Multigrid(Preconditioner):
    """It runs in double precision. Single would need the residual's norm, for which the host would have to wait."""

    def __init__(self, subject: Subject, cycle: Cycle, scale: np.ndarray, description: str) -> None:
        super().__init__(subject.A, description)
        self._cycle, self._precise = cycle, subject.precise
        self._scale, self._adjoint_scale = (on_device_of(subject.like, part) for part in (scale, scale.conj()))

    def _solve(self, r: Array) -> Array:
        vectors = {0: self._adjoint_scale * cast(r, self._precise)}
        for out, a, u, b, v, c, matrix, x in self._cycle.updates:
            value = matrix._apply_vector(vectors[x])
            if c != 1:
                value *= c
            for weight, term in ((a, u), (b, v)):
                if weight:
                    value += vectors[term] if weight == 1 else vectors[term] * weight
            vectors[out] = value
        return self._scale * vectors[self._cycle.result]


def prepared(rows: Rows, width: int, subject: Subject, may_be_banded: bool = False) -> DeviceSparse:
    assert isinstance(subject.A, DeviceSparse)
    matrix = as_csr(rows, width).astype(subject.precise)
    matrix.sum_duplicates()
    return subject.A.beside(matrix)
