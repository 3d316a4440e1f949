"""W A Wᴴ, where Wᴴ W is a preconditioner. It is near the identity, so probes need few steps and vary little."""

import numpy as np
import scipy.sparse as sp

from .._arrays import Array
from .._backends.system import System
from .._operators import Diagonal, Operator, Sparse
from .._preconditioners.subject import Subject


class Whitened(Operator):
    def __init__(self, system: System, W: Operator) -> None:
        super().__init__(system.dtype, system.A.shape)
        self.system, self.W, self.adjoint_W = system, W, W.H

    def apply(self, X: Array) -> Array:
        rows = self.adjoint_W.apply(X).T.astype(self.dtype, copy=False)
        return self.W.apply(self.system.times_rows(rows).T)

    def _apply_vector(self, x: Array) -> Array:
        return self.W._apply_vector(self.system.times(self.adjoint_W._apply_vector(x).astype(self.dtype, copy=False)))

    def _takes_blocks(self, like: Array) -> bool:
        return not isinstance(self.W, Diagonal) or self.system.shares_products(like)


def whitened(subject: Subject, W: Operator) -> Operator:
    if not (subject.storage == "sparse" and isinstance(W, Diagonal)):
        return Whitened(subject.system, W)
    A = subject.csr
    if not A.has_canonical_format:
        (A := A.copy()).sum_duplicates()
    values = A.data[: A.nnz] * np.repeat(W.values, np.diff(A.indptr))
    values *= W.values[A.indices[: A.nnz]]
    return Sparse(sp.csr_array((values.astype(A.dtype, copy=False), A.indices[: A.nnz], A.indptr), A.shape))
