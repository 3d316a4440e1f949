"""Multiples, sums and products of operators."""

from functools import cached_property
from typing import Any

import numpy as np

from .._arrays import Array, conj, namespace
from . import dense, leaves
from .base import Operator


def common_like(*operators: Operator) -> Array:
    return next((operator._like for operator in operators if operator._like is not None), None)


class Scaled(Operator):
    def __init__(self, operator: Operator, factor: complex) -> None:
        super().__init__(np.result_type(operator.dtype, factor), operator.shape, operator._like)
        self.operator, self.factor, self._structured = operator, factor, operator._structured

    def apply(self, X: Array) -> Array:
        return self.operator.apply(X) * self.factor

    def _adjoint(self) -> Operator:
        return self.operator.H._scaled(self.factor.conjugate())

    def _scaled(self, factor: complex) -> Operator:
        return Scaled(self.operator, self.factor * factor)

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        return self.operator.entries(rows, columns) * self.factor

    def diagonal(self) -> Array:
        return self.operator.diagonal() * self.factor

    def _trace_with(self, other: Operator) -> Array:
        return self.operator._trace_with(other) * self.factor

    @property
    def _has_closed_forms(self) -> bool:
        return self.operator._has_closed_forms

    def _solve_for(self, belief: Any) -> Any:
        found = self.operator._solve_for(belief)
        return None if found is None else found * self.factor

    def _near_inverse(self) -> Operator | None:
        inverse = self.operator._near_inverse() if self.factor else None
        return None if inverse is None else inverse._scaled(1 / self.factor)

    def eigh(self) -> tuple[Array, Operator]:
        if self.factor.imag or self.factor.real < 0:
            return super().eigh()
        values, vectors = self.operator.eigh()
        return values * self.factor.real, vectors

    def sqrt(self) -> Operator:
        if self.factor.imag or self.factor.real < 0:
            return super().sqrt()
        return self.operator.sqrt()._scaled(self.factor.real**0.5)

    def inv(self) -> Operator:
        if self.factor == 0:
            dense.raise_singular()
        return self.operator.inv()._scaled(1 / self.factor)

    def slogdet(self) -> tuple[complex, float]:
        return scaled_slogdet(self.operator.slogdet(), self.factor, self.shape[0])

    def root(self) -> Operator:
        if self.factor.imag or self.factor.real < 0:
            return super().root()
        return self.operator.root()._scaled(self.factor.real**0.5)

    def _congruence(self, W: Operator) -> Operator:
        return self.operator._congruence(W)._scaled(self.factor)


def scaled_slogdet(slogdet: tuple[complex, float], factor: complex, n: int) -> tuple[complex, float]:
    """Return the determinant's sign and logarithm after an n-by-n matrix is multiplied by `factor`."""
    if factor == 0:
        return 0.0, -np.inf
    return slogdet[0] * sign_power(factor / abs(factor), n), slogdet[1] + n * float(np.log(abs(factor)))


def sign_power(sign: complex, n: int) -> complex:
    """Raise a determinant's sign to a power that may be too large for a float to know its parity."""
    return sign**n if sign.imag or sign == 0 else sign.real ** (n % 2)


class Conjugate(Operator):
    def __init__(self, operator: Operator) -> None:
        super().__init__(operator.dtype, operator.shape, operator._like)
        self.operator = operator

    def apply(self, X: Array) -> Array:
        return conj(self.operator.apply(conj(X)))

    def _adjoint(self) -> Operator:
        return Conjugate(self.operator.H)

    def conjugate(self) -> Operator:
        return self.operator


class Sum(Operator):
    def __init__(self, *terms: Operator) -> None:
        super().__init__(np.result_type(*(term.dtype for term in terms)), terms[0].shape, common_like(*terms))
        self.terms: tuple[Operator, ...] = tuple(
            inner for term in terms for inner in (term.terms if isinstance(term, Sum) else [term])
        )

    def apply(self, X: Array) -> Array:
        return sum(term.apply(X) for term in self.terms)

    def _adjoint(self) -> Operator:
        return Sum(*(term.H for term in self.terms))

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        return sum(term.entries(rows, columns) for term in self.terms)

    def diagonal(self) -> Array:
        return sum(term.diagonal() for term in self.terms)

    def trace(self) -> Array:
        return sum(term.trace() for term in self.terms)

    def _scaled(self, factor: complex) -> Operator:
        return Sum(*(term._scaled(factor) for term in self.terms))

    @cached_property
    def _spectral(self) -> Operator | None:
        from .spectral import of_sum  # it builds on this module

        return of_sum(self.terms)

    @property
    def _has_closed_forms(self) -> bool:
        return self._spectral is not None

    def _near_inverse(self) -> Operator | None:
        from .spectral import of_sum

        nearby = self._spectral or of_sum(self.terms, exactly=False)
        return nearby and nearby.inv()

    def inv(self) -> Operator:
        return self._spectral.inv() if self._spectral else super().inv()

    def slogdet(self) -> tuple[complex, float]:
        return self._spectral.slogdet() if self._spectral else super().slogdet()

    def eigh(self) -> tuple[Array, Operator]:
        return self._spectral.eigh() if self._spectral else super().eigh()

    def sqrt(self) -> Operator:
        return self._spectral.sqrt() if self._spectral else super().sqrt()

    def root(self) -> Operator:
        return self._spectral.root() if self._spectral else super().root()


class Product(Operator):
    def __init__(self, left: Operator, right: Operator) -> None:
        shape = (left.shape[0], right.shape[1])
        super().__init__(np.result_type(left.dtype, right.dtype), shape, common_like(left, right))
        self.left, self.right = left, right

    def apply(self, X: Array) -> Array:
        return self.left.apply(self.right.apply(X))

    def _apply_vector(self, x: Array) -> Array:
        return self.left._apply_vector(self.right._apply_vector(x))

    def _adjoint(self) -> Operator:
        return Product(self.right.H, self.left.H)

    def _solve_for(self, belief: Any) -> Any:
        return belief.transform(self.right).transform(self.left) if self._is_dear else None

    def _squared_row_norms(self, weights: Array) -> Array:
        if isinstance(self.right, leaves.Diagonal):
            return self.left._squared_row_norms(self.right._squared_row_norms(weights))
        return super()._squared_row_norms(weights)


class SideBySide(Operator):
    """The block row ``[left, right]``: a root of the sum of two covariances."""

    def __init__(self, left: Operator, right: Operator) -> None:
        shape = (left.shape[0], left.shape[1] + right.shape[1])
        super().__init__(np.result_type(left.dtype, right.dtype), shape, common_like(left, right))
        self.left, self.right = left, right

    def apply(self, X: Array) -> Array:
        split = self.left.shape[1]
        return self.left.apply(X[:split, :]) + self.right.apply(X[split:, :])


class Congruence(Operator):
    """``W @ inner @ W.H``: a covariance after a linear map."""

    def __init__(self, W: Operator, inner: Operator) -> None:
        super().__init__(np.result_type(W.dtype, inner.dtype), (W.shape[0], W.shape[0]), common_like(W, inner))
        self.W, self.inner = W, inner

    def apply(self, X: Array) -> Array:
        return self.W.apply(self.inner.apply(self.W.H.apply(X)))

    def _adjoint(self) -> Operator:
        return type(self)(self.W, self.inner.H)

    def diagonal(self) -> Array:
        variances = self.W._variances_after(self.inner)
        return super().diagonal() if variances is None else variances

    def root(self) -> Operator:
        if self.shape[0] ** 2 < self.inner.shape[0]:  # a few functionals of a long vector
            try:
                return leaves.Explicit(dense.root(self.todense()))
            except NotImplementedError:  # W has no adjoint
                pass
        return Product(self.W, self.inner.root())

    def _congruence(self, W: Operator) -> Operator:
        return type(self)(W._compose(self.W), self.inner)


class DiagonalCongruence(Congruence):
    """A congruence of a diagonal operator, whose diagonal takes one pass over W."""

    def diagonal(self) -> Array:
        weights = self.inner.diagonal()
        return self.W._squared_row_norms(namespace(weights).abs(weights))
