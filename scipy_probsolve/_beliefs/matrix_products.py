"""The covariance of X R, for a belief over a symmetric matrix X."""

import numpy as np

from .._arrays import Array
from .._operators import Operator


class SymmetricProduct(Operator):
    """½ (W ⊗ RᵀW R), plus the term that symmetry adds, plus that of the common scale. `weighted` is W R."""

    _is_covariance = True

    def __init__(self, W: Operator, weighted: np.ndarray, gram: np.ndarray, spread: float) -> None:
        super().__init__(weighted.dtype, (weighted.size,) * 2)
        self.W, self.weighted, self.gram, self.spread = W, weighted, gram, spread

    def _apply_vector(self, x: Array) -> Array:
        Z, U = x.reshape(self.weighted.shape), self.weighted
        return ((self.W.apply(Z @ self.gram) + U @ (Z.T @ U)) / 2 + self.spread**2 * np.sum(U * Z) * U).ravel()

    def apply(self, X: Array) -> Array:
        return np.array([self._apply_vector(x) for x in X.T]).reshape(X.T.shape).T

    def _adjoint(self) -> Operator:
        return self

    def diagonal(self) -> Array:
        return (
            np.outer(self.W.diagonal(), self.gram.diagonal()) / 2 + (0.5 + self.spread**2) * self.weighted**2
        ).ravel()
