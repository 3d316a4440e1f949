"""The Kronecker product of any number of operators."""

import math
from functools import reduce

import numpy as np

from .._arrays import Array, floating, namespace, on_device_of, refuse_if_huge
from . import definite
from .base import MatrixLike, Operator
from .composite import common_like, sign_power
from .wrapping import as_operator


class Kronecker(Operator):
    """The Kronecker product of its factors, never formed.

    It acts on row-major vectors: ``Kronecker(C, D) @ X.ravel()`` is ``(C @ X @ D.T).ravel()``. Its trace,
    diagonal, inverse, log-determinant and square root come from the factors.

    Parameters
    ----------
    *factors : arrays, sparse matrices or operators
        One or more, rectangular or square. They are not copied.

    Attributes
    ----------
    factors : tuple of Operator
        The factors.

    Examples
    --------
    >>> C, D = np.array([[2.0, 1.0], [1.0, 2.0]]), np.diag([1.0, 2.0, 3.0])
    >>> K = ps.Kronecker(C, D)
    >>> np.allclose(K.inv() @ np.ones(6), np.linalg.solve(np.kron(C, D), np.ones(6)))
    True
    """

    def __init__(self, *factors: MatrixLike) -> None:
        if not factors:
            raise ValueError("Kronecker needs at least one factor")
        operators = [as_operator(factor, f"factor {i}") for i, factor in enumerate(factors)]
        operators = [operators[[factor is other for other in factors].index(True)] for factor in factors]
        self.factors: tuple[Operator, ...] = tuple(operators)
        self._rows, self._columns = (tuple(factor.shape[axis] for factor in operators) for axis in (0, 1))
        shape = (math.prod(self._rows), math.prod(self._columns))
        super().__init__(np.result_type(*(factor.dtype for factor in operators)), shape, common_like(*operators))
        # Factors that shrink the array go first, so that no stage is larger than the input or the output.
        self._order = sorted(range(len(operators)), key=lambda i: self._rows[i] / max(self._columns[i], 1))
        self._in_order = self._order == sorted(self._order)

    def apply(self, X: Array) -> Array:
        xp, count = namespace(X), X.shape[1]
        if 0 in self.shape or count == 0:
            return xp.zeros((self.shape[0], count), dtype=X.dtype, device=X.device)
        if not self._in_order:
            X = xp.permute_dims(xp.reshape(X, (*self._columns, count)), (*self._order, len(self._order)))
        # Each factor acts on the first axis and moves it last, which for a dense factor copies nothing.
        for i in self._order:
            X = self.factors[i]._apply_transposed(xp.reshape(X, (self._columns[i], -1)))
        if not self._in_order:
            X = xp.reshape(X, (count, *(self._rows[i] for i in self._order)))
            X = xp.permute_dims(X, (0, *(1 + self._order.index(i) for i in range(len(self._order)))))
        return xp.reshape(X, (count, self.shape[0])).T

    def _adjoint(self) -> Operator:
        return Kronecker(*(factor.H for factor in self.factors))

    def conjugate(self) -> Operator:
        return Kronecker(*(factor.conjugate() for factor in self.factors))

    def _scaled(self, factor: complex) -> Operator:
        return Kronecker(self.factors[0]._scaled(factor), *self.factors[1:])

    def _compose(self, other: Operator) -> Operator:
        if isinstance(other, Kronecker) and self._columns == other._rows:
            return Kronecker(*(left._compose(right) for left, right in zip(self.factors, other.factors, strict=True)))
        return super()._compose(other)

    def _densified(self) -> Array:
        return reduce(_kron, (factor.todense() for factor in self.factors))

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        indices = zip(np.unravel_index(rows, self._rows), np.unravel_index(columns, self._columns), strict=True)
        return math.prod(factor.entries(*index) for factor, index in zip(self.factors, indices, strict=True))

    def diagonal(self) -> Array:
        if self._rows != self._columns:
            return super().diagonal()
        refuse_if_huge(self.shape[:1], floating(self.dtype), "diagonal()")
        return reduce(_kron, (factor.diagonal()[:, None] for factor in self.factors))[:, 0]

    def trace(self) -> Array:
        if self._rows != self._columns:
            return super().trace()
        return math.prod(factor.trace() for factor in self.factors)

    def _require_square_factors(self, request: str) -> None:
        self._require_square(request)
        if self._rows != self._columns:
            raise np.linalg.LinAlgError(
                f"{request} does not exist: a Kronecker product of rectangular factors is singular"
            )

    @property
    def _has_closed_forms(self) -> bool:
        is_affordable = [factor._has_closed_forms or factor.shape[0] <= definite.LARGE for factor in self.factors]
        return self._rows == self._columns and self._dimension == self.shape[0] and all(is_affordable)

    @property
    def _dimension(self) -> int:
        return math.prod(factor._dimension for factor in self.factors)

    def _onto_subspace(self, X: Array) -> Array:
        if self._dimension == self.shape[0]:
            return X
        xp = namespace(X)
        for factor in self.factors:
            X = factor._onto_subspace(xp.reshape(X, (factor.shape[0], -1))).T
        return xp.reshape(X, (-1, self.shape[0])).T

    def _trace_with(self, other: Operator) -> Array:
        if isinstance(other, Kronecker) and (self._rows, self._columns) == (other._columns, other._rows):
            return math.prod(left._trace_with(right) for left, right in zip(self.factors, other.factors, strict=True))
        return super()._trace_with(other)

    def inv(self) -> Operator:
        self._require_square_factors("inv()")
        return Kronecker(*(factor.inv() for factor in self.factors))

    def slogdet(self) -> tuple[complex, float]:
        self._require_square_factors("logdet()")
        sign: complex = 1.0
        logarithm = 0.0
        for factor in self.factors:
            repeats = self._dimension // max(factor._dimension, 1)
            factor_sign, factor_logarithm = factor.slogdet()
            sign, logarithm = sign * sign_power(factor_sign, repeats), logarithm + repeats * factor_logarithm
        return sign, logarithm

    def _semidefinite_factors(self) -> list[Operator]:
        """Return the factors with their signs cancelled: two negative definite ones make a positive product."""
        self._require_square_factors("sqrt()")
        negative = [is_negative(factor) for factor in self.factors]
        if sum(negative) % 2:
            return list(self.factors)
        return [-factor if flip else factor for factor, flip in zip(self.factors, negative, strict=True)]

    def eigh(self) -> tuple[Array, Operator]:
        spectra, bases = zip(*(factor.eigh() for factor in self._semidefinite_factors()), strict=True)
        return reduce(_kron, (values[:, None] for values in spectra))[:, 0], Kronecker(*bases)

    def sqrt(self) -> Operator:
        return Kronecker(*(factor.sqrt() for factor in self._semidefinite_factors()))

    def root(self) -> Operator:
        return Kronecker(*(factor.root() for factor in self._semidefinite_factors()))


def _kron(left: Array, right: Array) -> Array:
    shape = (left.shape[0] * right.shape[0], left.shape[1] * right.shape[1])
    return namespace(left).reshape(left[:, None, :, None] * right[None, :, None, :], shape)


def is_negative(operator: Operator) -> bool:
    """Tell the sign of a semidefinite operator, by one product."""
    if operator._is_covariance:  # it may be zero but for rounding of either sign
        return False
    v = on_device_of(
        operator._like, np.random.default_rng(0).standard_normal(operator.shape[0]).astype(floating(operator.dtype))
    )
    return complex(namespace(v).sum(v * operator._apply_vector(v))).real < 0
