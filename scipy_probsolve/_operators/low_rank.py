"""A base operator plus a low-rank term."""

from __future__ import annotations

import contextlib
import math
from functools import cached_property

import numpy as np

from .._arrays import (
    Array,
    cast,
    conj,
    epsilon,
    floating,
    is_device_array,
    limits,
    matmul,
    namespace,
    numpy_dtype,
    on_device_of,
    to_host,
)
from . import dense, updated_inverse
from .base import MatrixLike, Operator
from .composite import Product, SideBySide
from .inverse import slogdet_of_inverse
from .leaves import Diagonal, Explicit, Stored
from .wrapping import as_operator

CANCELLED = 0.01  # where the rounding of its terms could change the inverse by this share, it counts as singular
SUBSPACE_ROUNDING = 0.75  # as a power of eps: the share of a column that may lie outside a subspace by rounding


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

    def _diagonal_terms(self) -> Array:
        weights = on_device_of(self._like, abs(self.weights).astype(np.finfo(self.dtype).dtype))
        return self.base._diagonal_terms() + matmul(abs(self.left) * abs(self.right), weights)

    @cached_property
    def _dimension(self) -> int:
        """That of the base's subspace, if the update keeps to it."""
        base, rounding = self.base, limits(self.dtype).eps ** SUBSPACE_ROUNDING
        if base._dimension < base.shape[0]:
            for factor in (self.left, self.right):
                xp, outside = namespace(factor), factor - base._onto_subspace(factor)
                if xp.any(xp.max(abs(outside), axis=0) > rounding * xp.max(abs(factor), axis=0)):
                    return self.shape[0]
        return base._dimension

    def _onto_subspace(self, X: Array) -> Array:
        return X if self._dimension == self.shape[0] else self.base._onto_subspace(X)

    @cached_property
    def _route(self) -> updated_inverse.Route | None:
        return updated_inverse.route(self)

    @property
    def _has_closed_forms(self) -> bool:
        return self.shape[0] == self.shape[1] and self.base._has_closed_forms and self._route is not None

    def _filled(self, request: str) -> tuple[Array, Array, float]:
        """Return the dense matrix plus c times the projection off its subspace, that projection, and c."""
        matrix, n = self._to_factor(request), self.shape[0]
        if self._dimension == n:
            return matrix, 0.0, 1.0
        identity, size = on_device_of(self._like, np.eye(n, dtype=self.dtype)), dense.largest(matrix) or 1.0
        outside = identity - self._onto_subspace(identity)
        return matrix + outside * size, outside, size

    def _checked_inverse(self, matrix: Array) -> Array:
        inverse, xp = dense.inverse(matrix), namespace(matrix)
        if float(xp.sum(abs(xp.linalg.diagonal(inverse)) * self._diagonal_terms())) * epsilon(matrix) > CANCELLED:
            dense.raise_singular()
        return inverse

    def inv(self) -> Operator:
        """Return the inverse: by the Woodbury identity, unless a trial shows that to be inaccurate."""
        self._require_square("inv()")
        if self._route is not None:
            return self._route.inverse
        matrix, outside, size = self._filled("inv()")
        inverse = self._checked_inverse(matrix)
        if self._dimension == self.shape[0]:
            return Explicit(inverse)
        return OnSubspace(inverse - outside / size, self)

    def slogdet(self) -> tuple[complex, float]:
        self._require_square("logdet()")
        if self._route is not None:
            return self._route.slogdet()
        matrix, _, size = self._filled("logdet()")
        try:
            self._checked_inverse(matrix)
        except np.linalg.LinAlgError:
            return 0.0, -np.inf
        sign, logarithm = dense.slogdet(matrix)
        return sign, logarithm - (self.shape[0] - self._dimension) * math.log(size)

    def _level(self) -> float | None:
        """Return c, if the base is c times the identity."""
        diagonal = self.base.as_diagonal() if isinstance(self.base, Stored) else None
        if diagonal is None or not self.weights.size or dense.largest(diagonal.values - diagonal.values[0]) > 0:
            return None
        return abs(complex(diagonal.values[0]))

    def sqrt(self) -> Operator:
        """Return the square root, which is again of low rank if the base is a multiple of the identity."""
        xp = namespace(self.left)
        if (level := self._level()) is None:
            return super().sqrt()
        span = self.left if self.right is self.left else xp.concat([self.left, self.right], axis=1)
        Q = xp.linalg.qr(span)[0]
        eigenvalues, vectors = dense.semidefinite_eigh(conj(Q).T @ self.apply(Q), level)
        return LowRankUpdate(self.base.sqrt(), Q @ vectors, weights=np.sqrt(to_host(eigenvalues)) - level**0.5)

    def root(self) -> Operator:
        if self.right is self.left and np.all(self.weights >= 0):
            scales = on_device_of(self._like, np.sqrt(self.weights).astype(np.finfo(self.dtype).dtype))
            with contextlib.suppress(np.linalg.LinAlgError):  # the update may be what makes it semidefinite
                return SideBySide(self.base.root(), Product(Explicit(self.left), Diagonal(scales)))
        return super().root() if self._level() is None else self.sqrt()

    def _congruence(self, W: Operator) -> LowRankUpdate:
        left = W.apply(self.left)
        right = None if self.right is self.left else W.apply(self.right)
        return LowRankUpdate(self.base._congruence(W), left, right, self.weights)


class OnSubspace(Explicit):
    """The dense inverse of an operator on its subspace."""

    def __init__(self, matrix: Array, inverse: Operator) -> None:
        super().__init__(matrix)
        self._inverse = inverse

    @property
    def _dimension(self) -> int:
        return self._inverse._dimension

    def _onto_subspace(self, X: Array) -> Array:
        return self._inverse._onto_subspace(X)

    def inv(self) -> Operator:
        return self._inverse

    def slogdet(self) -> tuple[complex, float]:
        return slogdet_of_inverse(self._inverse)


def join_columns(*blocks: Array) -> Array:
    """Put blocks side by side, each column contiguous: that is the fastest to copy and to multiply."""
    return namespace(blocks[0]).concat([block.T for block in blocks]).T


def _columns(factor: Array) -> Array:
    factor = factor if is_device_array(factor) else np.asarray(factor)
    if factor.ndim not in (1, 2):
        raise ValueError(f"a low-rank factor must have one or two dimensions, not shape {tuple(factor.shape)}")
    return cast(factor[:, None] if factor.ndim == 1 else factor, floating(numpy_dtype(factor)))
