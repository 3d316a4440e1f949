"""The covariance of a symmetric matrix whose prior mean may have the wrong scale."""

from typing import NoReturn

import numpy as np

from .._arrays import Array, namespace
from .._operators import Explicit, Operator, SymmetricKronecker
from .._operators.composite import Scaled, SideBySide


class WithCommonScale(SymmetricKronecker):
    """``W ⊗ₛ W + vec(U) vec(U)ᵀ`` for ``U = spread * W``.

    The first term treats the errors of the diagonal entries as independent. The second moves them all together.
    """

    _is_plain = False

    def __init__(self, W: Operator, spread: float) -> None:
        super().__init__(W)
        self.spread = spread

    def _common(self) -> Array:
        U = self.C.todense() * self.spread
        return namespace(U).reshape(U, (-1, 1))

    def apply(self, X: Array) -> Array:
        common = self._common()
        return super().apply(X) + common @ (common.T @ X)

    def _adjoint(self) -> Operator:
        return self

    conjugate = _adjoint

    def _scaled(self, factor: complex) -> Operator:
        return Scaled(self, factor)

    def _compose(self, other: Operator) -> Operator:
        return Operator._compose(self, other)

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        first, second = (self.C.entries(*np.divmod(index, self.C.shape[0])) for index in (rows, columns))
        return super().entries(rows, columns) + first * second * self.spread**2

    def diagonal(self) -> Array:
        return super().diagonal() + self._common()[:, 0] ** 2

    def trace(self) -> Array:
        return super().trace() + self.C._trace_with(self.C) * self.spread**2

    def root(self) -> Operator:
        return SideBySide(super().root(), Explicit(self._common()))

    def sqrt(self) -> Operator:
        return Operator.sqrt(self)

    def inv(self) -> NoReturn:
        raise np.linalg.LinAlgError("the covariance of a posterior is singular along what has been observed")

    slogdet = inv


def symmetric_covariance(W: Operator, spread: float) -> SymmetricKronecker:
    return WithCommonScale(W, spread) if spread else SymmetricKronecker(W)
