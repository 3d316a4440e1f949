"""Kronecker products and projections restricted to symmetric or to skew-symmetric matrices."""

import operator
from collections.abc import Callable
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from .._arrays import Array, floating, namespace, refuse_if_huge
from . import dense
from .base import MatrixLike, Operator
from .composite import scaled_slogdet, sign_power
from .kronecker import Kronecker, is_negative
from .leaves import Diagonal, Explicit
from .sparse import Sparse
from .wrapping import as_operator


class RestrictedKronecker(Operator):
    """``scale * Π (C ⊗ D) Π``, where Π keeps the part of a matrix with ``X.T == parity * X``."""

    _parity: ClassVar[int]
    _is_plain = True  # whether the factors describe all of it

    def __init__(self, C: MatrixLike, D: MatrixLike = None, *, scale: complex = 1.0) -> None:
        self.C = as_operator(C, "C")
        self.D = self.C if D is None or D is C else as_operator(D, "D")
        if self.C.shape != self.D.shape:
            raise ValueError(f"C and D must have the same shape, not {self.C.shape} and {self.D.shape}")
        self.scale = scale
        self._product = Kronecker(self.C, self.D)
        super().__init__(np.result_type(floating(self._product.dtype), scale), self._product.shape, self._product._like)

    def _with(self, C: Operator, D: Operator | None, scale: complex) -> Operator:
        return (SymmetricKronecker if self._parity > 0 else SkewKronecker)(C, D, scale=scale)

    def _map(self, change: Callable[[Operator], Operator], scale: complex) -> Operator:
        return self._with(change(self.C), None if self.D is self.C else change(self.D), scale)

    @cached_property
    def _has_equal_factors(self) -> bool:
        C, D = self.C, self.D
        if C is D:
            return True
        if isinstance(C, Sparse) and isinstance(D, Sparse):
            return (C.canonical() != D.canonical()).nnz == 0
        if isinstance(C, Explicit | Sparse) and isinstance(D, Explicit | Sparse):
            return dense.largest(C.todense() - D.todense()) == 0
        return False

    def _twice_projected(self, X: Array, n: int) -> Array:
        xp = namespace(X)
        matrices = xp.reshape(X, (n, n, X.shape[1]))
        mirrored = xp.permute_dims(matrices, (1, 0, 2))
        return xp.reshape(matrices + mirrored if self._parity > 0 else matrices - mirrored, X.shape)

    def apply(self, X: Array) -> Array:
        rows, columns = self.C.shape
        if self.C is self.D:  # C ⊗ C commutes with the projection
            return self._twice_projected(self._product.apply(X), rows) * (self.scale / 2)
        return self._twice_projected(self._product.apply(self._twice_projected(X, columns)), rows) * (self.scale / 4)

    def _adjoint(self) -> Operator:
        return self._map(lambda factor: factor.H, self.scale.conjugate())

    def conjugate(self) -> Operator:
        return self._map(lambda factor: factor.conjugate(), self.scale.conjugate())

    def _scaled(self, factor: complex) -> Operator:
        return self._with(self.C, self.D, self.scale * factor)

    def _compose(self, other: Operator) -> Operator:
        if isinstance(other, RestrictedKronecker) and other._parity == self._parity and other._is_plain:
            if self._has_equal_factors:
                return other._map(self.C._compose, self.scale * other.scale)
            if other._has_equal_factors:
                return self._map(lambda factor: factor._compose(other.C), self.scale * other.scale)
        return super()._compose(other)

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        (i, j), (k, m) = np.divmod(rows, self.C.shape[0]), np.divmod(columns, self.C.shape[1])

        def half(C: Operator, D: Operator) -> Array:
            return C.entries(i, k) * D.entries(j, m) + C.entries(i, m) * D.entries(j, k) * self._parity

        if self.C is self.D:
            return half(self.C, self.C) * (self.scale / 2)
        return (half(self.C, self.D) + half(self.D, self.C)) * (self.scale / 4)

    def diagonal(self) -> Array:
        if self.shape[0] != self.shape[1]:
            return super().diagonal()
        refuse_if_huge(self.shape[:1], self.dtype, "diagonal()")
        C, D = self.C.todense(), self.D.todense()
        xp = namespace(C)
        half = xp.linalg.diagonal(C)[:, None] * xp.linalg.diagonal(D) + C * D.T * self._parity
        return xp.reshape(half + half.T, (-1,)) * (self.scale / 4)

    def trace(self) -> Array:
        self._require_square("trace()")
        return (self.C.trace() * self.D.trace() + self._parity * self.C._trace_with(self.D)) * (self.scale / 2)

    @property
    def _dimension(self) -> int:
        return self.C.shape[0] * (self.C.shape[0] + self._parity) // 2

    def _onto_subspace(self, X: Array) -> Array:
        return self._twice_projected(X, self.C.shape[0]) / 2

    def _require_equal_factors(self, request: str, regular: bool = True) -> None:
        self._require_square(request)
        if not self._has_equal_factors:
            raise ValueError(f"{request} follows from the factors of a {type(self).__name__} only if C equals D")
        if regular and self.C._dimension < self.C.shape[0]:
            raise np.linalg.LinAlgError(f"{request} does not exist: the factor of a {type(self).__name__} is singular")

    def inv(self) -> Operator:
        """Return the inverse on the subspace of symmetric (or skew) matrices, where C equals D."""
        self._require_equal_factors("inv()")
        if self.scale == 0:
            dense.raise_singular()
        return self._with(self.C.inv(), None, 1 / self.scale)

    def slogdet(self) -> tuple[complex, float]:
        """Return the determinant's sign and logarithm on the subspace, where C equals D."""
        self._require_equal_factors("logdet()")
        n, (sign, logarithm) = self.C.shape[0], self.C.slogdet()
        repeats = n + self._parity
        return scaled_slogdet((sign_power(sign, repeats), repeats * logarithm), self.scale, n * repeats // 2)

    def _semidefinite_factor(self) -> Operator:
        """Return the W with ``self == W ⊗ W`` on the subspace, positive if it is definite."""
        self._require_equal_factors("sqrt()", regular=False)
        if self.scale.imag or self.scale.real < 0:
            dense.raise_not_semidefinite(f"is scaled by {self.scale}")
        factor = self.scale.real**0.5 * (-1 if is_negative(self.C) else 1)
        return self.C if factor == 1 else self.C._scaled(factor)

    def sqrt(self) -> Operator:
        return self._with(self._semidefinite_factor().sqrt(), None, 1.0)

    def root(self) -> Operator:
        return self._with(self._semidefinite_factor().root(), None, 1.0)


class SymmetricKronecker(RestrictedKronecker):
    """The symmetric Kronecker product ``Π (C ⊗ D) Π``, where Π projects onto symmetric matrices.

    It is singular, so ``inv`` and ``logdet`` are those on the symmetric matrices. They, and ``sqrt``,
    need C equal to D.

    Parameters
    ----------
    C, D : arrays, sparse matrices or operators
        Factors of one shape. D defaults to C.
    scale : scalar, optional
        A multiplier.

    Attributes
    ----------
    C, D, scale
        The same, with the factors as operators.

    Examples
    --------
    >>> W, X = np.diag([1.0, 2.0]), np.array([[1.0, 2.0], [0.0, 1.0]])
    >>> (ps.SymmetricKronecker(W) @ X.ravel()).reshape(2, 2)
    array([[1., 2.],
           [2., 4.]])
    """

    _parity = 1


class SkewKronecker(RestrictedKronecker):
    """The skew Kronecker product ``Π (C ⊗ D) Π``, where Π projects onto skew-symmetric matrices.

    It is singular, so ``inv`` and ``logdet`` are those on the skew matrices. They, and ``sqrt``,
    need C equal to D.

    Parameters
    ----------
    C, D : arrays, sparse matrices or operators
        Factors of one shape. D defaults to C.
    scale : scalar, optional
        A multiplier.

    Attributes
    ----------
    C, D, scale
        The same, with the factors as operators.

    Examples
    --------
    >>> W = np.diag([1.0, 2.0])
    >>> np.allclose((ps.SymmetricKronecker(W) + ps.SkewKronecker(W)).todense(), np.kron(W, W))
    True
    """

    _parity = -1


class _Projection(RestrictedKronecker):
    def __init__(self, n: int) -> None:
        if operator.index(n) < 0:
            raise ValueError(f"n must not be negative, but it is {n}")
        super().__init__(Diagonal(np.broadcast_to(1.0, n)))
        self._side = n

    def apply(self, X: Array) -> Array:
        return self._twice_projected(X, self._side) / 2

    def _adjoint(self) -> Self:
        return self

    conjugate = sqrt = root = inv = _adjoint

    def _compose(self, other: Operator) -> Operator:
        absorbs = isinstance(other, RestrictedKronecker) and other._parity == self._parity
        return other if absorbs else super()._compose(other)


class SymmetricProjection(_Projection, SymmetricKronecker):
    """The projection of an n-by-n matrix, as a row-major vector, onto ``(X + X.T) / 2``.

    Parameters
    ----------
    n : int
        The side of the matrix.

    Examples
    --------
    >>> ps.SymmetricProjection(2) @ np.array([1.0, 2.0, 0.0, 1.0])
    array([1., 1., 1., 1.])
    """


class SkewProjection(_Projection, SkewKronecker):
    """The projection of an n-by-n matrix, as a row-major vector, onto ``(X - X.T) / 2``.

    Parameters
    ----------
    n : int
        The side of the matrix.

    Examples
    --------
    >>> ps.SkewProjection(2) @ np.array([1.0, 2.0, 0.0, 1.0])
    array([ 0.,  1., -1.,  0.])
    """
