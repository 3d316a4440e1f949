"""A dense NumPy matrix, of which one triangle is read once it is known to be Hermitian.

That product is only in SciPy's BLAS. NumPy's has its own pool of spinning threads, and each pool slows the other
several times, so every large product of a dense solve goes through SciPy's.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import scipy.linalg

from .._arrays import Array, limits
from .._operators import Explicit, Stored
from . import halves
from .routines import routine
from .space import Space, local_dot

ROUNDING_PER_ENTRY = 2  # eps of the diagonal: the most that adding up a row in another order is likely to change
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
        is_symmetric = self.dtype.char == "d" and vars(self).get("hermitian_form") is not None  # as it is, it is faster
        return routine("gemm", self.dtype)(1.0, self.stored, X, trans_a=AS_IT_IS if is_symmetric else self.order).T

    def hermitian_product(self, x: Array) -> Array:
        hemv = routine("hemv" if self.dtype.kind == "c" else "symv", self.dtype)
        if self.order == TRANSPOSED:
            return hemv(1.0, self.stored, x.conj(), lower=True).conj()
        return hemv(1.0, self.stored, x, lower=True)

    @cached_property
    def hermitian_form(self) -> complex | None:
        """vᴴA v for a fixed v, or None unless one triangle gives A v to within rounding, in every row."""
        mismatch, v, product = halves.compare(self._apply_vector, self.hermitian_product, self.stored.diagonal())
        return local_dot(v, product) if mismatch <= ROUNDING_PER_ENTRY * limits(self.dtype).eps * len(v) else None

    def fastest_product(self) -> Callable[[Array], Array]:
        """In single precision, the product with a triangle rounds five times as much, which would show."""
        return self._apply_vector if self.dtype.char in "fF" or self.hermitian_form is None else self.hermitian_product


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
