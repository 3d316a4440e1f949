"""A dense NumPy matrix, of which one triangle is read once it is known to be Hermitian.

That product is only in SciPy's BLAS. NumPy's has its own pool of spinning threads, and each pool slows the other
several times, so every large product of a dense solve goes through SciPy's.
"""

from functools import partial

import numpy as np
import scipy.linalg

from .._arrays import SYMMETRY_ULPS, Array, limits
from .._operators import Explicit, Stored
from .routines import routine
from .space import Space

TILE = 128  # rows; a tile and its mirror image fit in cache together
AS_IT_IS, TRANSPOSED, ADJOINT = range(3)


class DenseMatrix(Explicit):
    """A contiguous matrix, for operands of its own dtype."""

    def __init__(self, matrix: np.ndarray) -> None:
        super().__init__(matrix)
        self.order = AS_IT_IS if matrix.flags.f_contiguous else TRANSPOSED
        self.stored = matrix.T if self.order == TRANSPOSED else matrix  # as BLAS sees it
        self._gemv = routine("gemv", matrix.dtype)

    def _apply_vector(self, x: Array) -> Array:
        return self._gemv(1.0, self.stored, x, 0.0, None, 0, 1, 0, 1, self.order)

    def _apply_transposed(self, X: Array) -> Array:
        return routine("gemm", self.dtype)(1.0, self.stored, X, trans_a=self.order).T

    def hermitian_product(self, x: Array) -> Array:
        hemv = routine("hemv" if self.dtype.kind == "c" else "symv", self.dtype)
        if self.order == TRANSPOSED:
            return hemv(1.0, self.stored, x.conj(), lower=True).conj()
        return hemv(1.0, self.stored, x, lower=True)

    def is_hermitian(self) -> bool:
        """Tell whether every entry matches its mirror image to a few ulps of the diagonal entries beside it."""
        matrix = self.stored
        sizes = (SYMMETRY_ULPS * limits(self.dtype).eps) ** 0.5 * np.sqrt(abs(matrix.diagonal()))
        for i in range(0, len(matrix), TILE):
            for j in range(i, len(matrix), TILE):
                rows, columns = slice(i, i + TILE), slice(j, j + TILE)
                upper, mirror = matrix[rows, columns], matrix[columns, rows].T.conj()
                if (upper != mirror).any() and not np.all(abs(upper - mirror) <= sizes[rows, None] * sizes[columns]):
                    return False
        return True


class DenseSpace(Space):
    eigh = staticmethod(partial(scipy.linalg.eigh, driver="evd", check_finite=False))

    def inner(self, left: Array, right: Array) -> Array:
        if not (left.size and right.size) or left.dtype != right.dtype:
            return super().inner(left, right)
        if right.ndim == 1:
            return routine("gemv", left.dtype)(1.0, left.T, right, 0.0, None, 0, 1, 0, 1, ADJOINT)
        return routine("gemm", left.dtype)(1.0, left.T, right.T, trans_a=ADJOINT)

    def combine(self, coefficients: np.ndarray, rows: Array) -> Array:
        if not (coefficients.size and rows.size):
            return super().combine(coefficients, rows)
        return routine("gemv" if coefficients.ndim == 1 else "gemm", rows.dtype)(1.0, rows.T, coefficients.T).T


def prepared(operator: Stored, dtype: np.dtype) -> Stored:
    """Convert a matrix once, where each product would otherwise convert it."""
    if not (isinstance(operator, Explicit) and operator._like is None and operator.shape[0]):
        return operator.in_precision(dtype)
    matrix = operator.matrix
    ready = matrix.flags.forc and matrix.flags.aligned and matrix.dtype == dtype
    return DenseMatrix(matrix if ready else np.array(matrix, dtype))
