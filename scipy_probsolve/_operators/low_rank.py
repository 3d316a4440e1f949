"""A base operator plus a low-rank term."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from .._arrays import (
    Array,
    cast,
    conj,
    floating,
    is_complex,
    is_device_array,
    matmul,
    namespace,
    numpy_dtype,
    on_device_of,
    to_host,
)
from . import dense
from .base import MatrixLike, Operator
from .composite import Product, SideBySide
from .leaves import Diagonal, Explicit
from .wrapping import as_operator


class LowRankUpdate(Operator):
    """The operator ``base + left @ diag(weights) @ right.conj().T``.

    An update of an update joins their columns, so updates never nest.

    Parameters
    ----------
    base : array, sparse matrix or operator, shape (N, K)
        The operator that is updated.
    left : array, shape (N, m) or (N,)
        Columns of the update.
    right : array, shape (K, m) or (K,), optional
        Rows of the update, as columns. The default is `left`.
    weights : array, shape (m,), optional
        Real weights. The default is ones.

    Attributes
    ----------
    base, left, right, weights
        The same, after the columns have been joined.

    Examples
    --------
    >>> update = ps.LowRankUpdate(ps.LowRankUpdate(np.eye(3), np.ones(3)), np.arange(3.0))
    >>> update.left.shape, float(update.trace())
    ((3, 2), 11.0)
    """

    _structured = True

    def __init__(self, base: MatrixLike, left: Array, right: Array = None, weights: Array = None) -> None:
        base, hermitian = as_operator(base, "base"), right is None or right is left
        left = _columns(left)
        right = left if hermitian else _columns(right)
        weights = np.ones(left.shape[1]) if weights is None else np.asarray(weights, float).reshape(-1)
        if (left.shape[0], right.shape[0]) != base.shape or not left.shape[1] == right.shape[1] == len(weights):
            raise ValueError(
                f"left {tuple(left.shape)}, right {tuple(right.shape)} and weights {weights.shape} "
                f"do not fit each other and a base of shape {base.shape}"
            )
        if isinstance(base, LowRankUpdate):
            hermitian = hermitian and base.right is base.left
            left = join_columns(base.left, left)
            right = left if hermitian else join_columns(base.right, right)
            base, weights = base.base, np.concatenate([base.weights, weights])
        dtype = floating(base.dtype, numpy_dtype(left), numpy_dtype(right))
        super().__init__(dtype, base.shape, left if is_device_array(left) else None)
        self.base: Operator = base
        self.left: Array = left
        self.right: Array = right
        self.weights: np.ndarray = weights

    def _weighted(self, rows: Array) -> Array:
        return on_device_of(rows, self.weights.astype(np.finfo(self.dtype).dtype))[:, None] * rows

    def _coefficients(self, X: Array) -> Array:
        return self._weighted(matmul(conj(self.right).T, X))

    def _low_rank_entries(self, left: Array, right: Array) -> Array:
        if isinstance(left, np.ndarray):  # no temporary of the factors' size
            return np.einsum("ij,j,ij->i", left, self.weights.astype(np.finfo(self.dtype).dtype), conj(right))
        return namespace(left).sum(left.T * self._weighted(conj(right).T), axis=0)

    def apply(self, X: Array) -> Array:
        return self.base.apply(X) + matmul(self.left, self._coefficients(X))

    def _adjoint(self) -> Operator:
        return LowRankUpdate(self.base.H, self.right, self.left, self.weights)

    def _scaled(self, factor: complex) -> Operator:
        if factor.imag:
            return LowRankUpdate(self.base._scaled(factor), self.left * factor, self.right, self.weights)
        return LowRankUpdate(self.base._scaled(factor), self.left, self.right, self.weights * factor.real)

    def diagonal(self) -> Array:
        n = min(self.shape)
        return self.base.diagonal() + self._low_rank_entries(self.left[:n, :], self.right[:n, :])

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        xp = namespace(self.left)
        left = xp.take(self.left, on_device_of(self._like, rows), axis=0)
        right = xp.take(self.right, on_device_of(self._like, columns), axis=0)
        return self.base.entries(rows, columns) + self._low_rank_entries(left, right)

    def _trace_with(self, other: Operator) -> Array:
        return self.base._trace_with(other) + namespace(self.left).linalg.trace(
            self._coefficients(other.apply(self.left))
        )

    def _capacitance(self) -> tuple[Operator, Array, Array]:
        base_inverse = self.base.inv()
        solved = base_inverse.apply(self.left)
        return (
            base_inverse,
            solved,
            self._coefficients(solved) + on_device_of(self._like, np.eye(len(self.weights), dtype=self.dtype)),
        )

    def inv(self) -> Operator:
        """Return the inverse, by the Woodbury identity."""
        self._require_square("inv()")
        try:
            base_inverse, solved, capacitance = self._capacitance()
        except np.linalg.LinAlgError:  # the update may fill the base's null space
            return super().inv()
        inverse = dense.inverse(capacitance)
        if dense.largest(inverse) * np.finfo(self.dtype).eps > 0.1:  # the update cancelled the base
            dense.raise_singular()
        return LowRankUpdate(base_inverse, solved @ inverse, base_inverse.H.apply(self.right), -self.weights)

    def slogdet(self) -> tuple[complex, float]:
        self._require_square("logdet()")
        base_sign, base_logarithm = self.base.slogdet()
        if base_sign == 0:
            return super().slogdet()
        sign, logarithm = dense.slogdet(self._capacitance()[2])
        return base_sign * sign, base_logarithm + logarithm

    def sqrt(self) -> Operator:
        """Return the square root, which is again of low rank if the base is a multiple of the identity."""
        xp = namespace(self.left)
        values = self.base.values if isinstance(self.base, Diagonal) else None
        if values is None or not self.weights.size or dense.largest(values - values[0]) > 0:
            return super().sqrt()
        span = self.left if self.right is self.left else xp.concat([self.left, self.right], axis=1)
        Q = xp.linalg.qr(span)[0]
        eigenvalues, vectors = dense.semidefinite_eigh(conj(Q).T @ self.apply(Q))
        weights = np.sqrt(to_host(eigenvalues)) - abs(complex(values[0])) ** 0.5
        return LowRankUpdate(self.base.sqrt(), Q @ vectors, weights=weights)

    def root(self) -> Operator:
        if self.right is not self.left or np.any(self.weights < 0):
            return self.sqrt()
        scales = on_device_of(self._like, np.sqrt(self.weights).astype(np.finfo(self.dtype).dtype))
        return SideBySide(self.base.root(), Product(Explicit(self.left), Diagonal(scales)))

    def _congruence(self, W: Operator) -> LowRankUpdate:
        left = W.apply(self.left)
        right = None if self.right is self.left else W.apply(self.right)
        return LowRankUpdate(self.base._congruence(W), left, right, self.weights)


class _Rooted(LowRankUpdate):
    """A covariance whose flat form has negative terms, so that its root must come from its history."""

    make_root: Callable[[], Operator]

    def root(self) -> Operator:
        return self.make_root()

    def _congruence(self, W: Operator) -> LowRankUpdate:
        return with_root(super()._congruence(W), partial(_mapped_root, W, self))


def _mapped_root(W: Operator, cov: Operator) -> Operator:
    return Product(W, cov.root())


def _extended_root(cov: Operator, u: Array) -> Operator:
    return SideBySide(cov.root(), Explicit(u[:, None]))


def with_root(cov: LowRankUpdate, make_root: Callable[[], Operator]) -> LowRankUpdate:
    rooted = _Rooted(cov.base, cov.left, cov.right, cov.weights)
    rooted.make_root = make_root
    return rooted


def plus_outer(cov: Operator, u: Array) -> Operator:
    """Return the covariance ``cov + u uᴴ``."""
    return with_root(LowRankUpdate(cov, u), partial(_extended_root, cov, u))


def join_columns(*blocks: Array) -> Array:
    """Put blocks side by side, each column contiguous: that is the fastest to copy and to multiply."""
    return namespace(blocks[0]).concat([block.T for block in blocks]).T


def _columns(factor: Array) -> Array:
    factor = factor if is_device_array(factor) else np.asarray(factor)
    if factor.ndim not in (1, 2):
        raise ValueError(f"a low-rank factor must have one or two dimensions, not shape {tuple(factor.shape)}")
    return cast(factor[:, None] if factor.ndim == 1 else factor, floating(numpy_dtype(factor)))


class Projected(LowRankUpdate):
    """``P @ prior @ P.H`` with ``P = I - along @ observed.H``: a covariance that annihilates `observed`.

    `expanded` is the same operator as a low-rank update, which is cheaper to apply. The factored form
    gives a root with no subtraction of covariances, and tells which directions are known.
    """

    def __init__(self, expanded: LowRankUpdate, prior: Operator, along: Array, observed: Array) -> None:
        super().__init__(expanded.base, expanded.left, expanded.right, expanded.weights)
        self.expanded, self.prior, self.along, self.observed = expanded, prior, along, observed

    def projector(self) -> LowRankUpdate:
        identity = Diagonal(on_device_of(self._like, np.ones(self.shape[0], self.dtype)))
        return LowRankUpdate(identity, self.along, self.observed, -np.ones(self.along.shape[1]))

    def _adjoint(self) -> Operator:
        return self

    def _scaled(self, factor: complex) -> Operator:
        expanded = super()._scaled(factor)
        if factor.imag or factor.real < 0:
            return expanded
        assert isinstance(expanded, LowRankUpdate)
        return Projected(expanded, self.prior._scaled(factor), self.along, self.observed)

    def diagonal(self) -> Array:
        xp, diagonal = namespace(self.left), super().diagonal()
        return xp.clip(xp.real(diagonal) if is_complex(diagonal) else diagonal, 0.0, None)

    def _congruence(self, W: Operator) -> LowRankUpdate:
        return with_root(super()._congruence(W), partial(_mapped_root, W, self))

    def inv(self) -> Operator:
        return dense.raise_singular() if self.observed.shape[1] else self.prior.inv()

    def slogdet(self) -> tuple[complex, float]:
        return (0.0, -np.inf) if self.observed.shape[1] else self.prior.slogdet()

    def root(self) -> Operator:
        return Product(self.projector(), self.prior.root())

    def eigh(self) -> tuple[Array, Operator]:
        # The expanded form leaves rounding of the prior's size where the eigenvalues are zero.
        projector = self.projector()
        matrix = projector.apply(conj(projector.apply(self.prior.todense())).T)
        values, vectors = namespace(matrix).linalg.eigh(matrix)
        values[: self.observed.shape[1]] = 0
        return namespace(values).clip(values, 0.0, None), Explicit(vectors)

    def sqrt(self) -> Operator:
        return Operator.sqrt(self) if self.observed.shape[1] >= self.shape[0] else super().sqrt()
