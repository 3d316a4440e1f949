"""A Kronecker product plus a multiple of the identity, in the eigenvectors of its factors."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from .._arrays import Array, limits
from . import dense
from .base import Operator
from .composite import Product
from .kronecker import Kronecker
from .leaves import Diagonal, Explicit

LARGEST_FACTOR = 5000  # rows; its eigenvectors take about ten seconds
ROUNDING_EPS = 8  # of the largest eigenvalue: one that is smaller may be zero


class Spectral(Operator):
    """``vectors @ diag(values) @ vectors.H`` for unitary vectors. Values under `rounding` in size may be zero."""

    _has_closed_forms = True

    def __init__(self, vectors: Kronecker, values: np.ndarray, rounding: float = 0.0) -> None:
        super().__init__(np.result_type(vectors.dtype, values.dtype), vectors.shape)
        self.vectors, self.values, self.rounding, self._rows = vectors, values, rounding, vectors.H

    def apply(self, X: Array) -> Array:
        return self.vectors.apply(self.values[:, None] * self._rows.apply(X))

    def _adjoint(self) -> Operator:
        return Spectral(self.vectors, self.values.conj(), self.rounding)

    def diagonal(self) -> Array:
        return Kronecker(*(abs(factor.todense()) ** 2 for factor in self.vectors.factors))._apply_vector(self.values)

    def _trace_with(self, other: Operator) -> Array:
        if isinstance(other, Kronecker) and [f.shape for f in other.factors] == [f.shape for f in self.vectors.factors]:
            return self.values @ (self._rows @ other @ self.vectors).diagonal()
        return super()._trace_with(other)

    def _resolved(self) -> Diagonal:
        return Diagonal(np.where(abs(self.values) > self.rounding, self.values, 0))

    def inv(self) -> Operator:
        return Spectral(self.vectors, self._resolved().inv().diagonal())

    def slogdet(self) -> tuple[complex, float]:
        return self._resolved().slogdet()

    def eigh(self) -> tuple[Array, Operator]:
        return self._resolved().eigh()[0], self.vectors

    def sqrt(self) -> Operator:
        return Spectral(self.vectors, np.sqrt(self.eigh()[0]))

    def root(self) -> Operator:
        return Product(self.vectors, Diagonal(np.sqrt(self.eigh()[0])))


def of_sum(terms: Sequence[Operator], exactly: bool = True) -> Spectral | None:
    """Return the sum in that form, if it has it. Unless `exactly`, a diagonal term counts as its geometric mean."""
    products = [term for term in terms if _is_decomposable(term)]
    if not products or any(term._like is not None for term in terms):
        return None
    shifts = [_multiple_of_identity(term, exactly) for term in terms]
    others = [term for term, shift in zip(terms, shifts, strict=True) if shift is None]
    if len(others) != 1 or not isinstance(product := others[0], Kronecker) or not _is_decomposable(product):
        return None
    matrices = [factor.todense() for factor in product.factors]
    if not all(dense.is_hermitian(matrix) for matrix in matrices):
        return None
    spectra, bases = zip(*map(np.linalg.eigh, matrices), strict=True)
    values = reduce(np.multiply.outer, spectra).ravel()
    rounding = ROUNDING_EPS * limits(values.dtype).eps * dense.largest(values)
    values = values + sum(shift for shift in shifts if shift is not None)
    return Spectral(Kronecker(*map(Explicit, bases)), values, rounding)


def _is_decomposable(term: Operator) -> bool:
    return isinstance(term, Kronecker) and all(0 < f.shape[0] == f.shape[1] <= LARGEST_FACTOR for f in term.factors)


def _multiple_of_identity(term: Operator, exactly: bool) -> complex | None:
    """One product tells, whatever kind of operator it is. Powers of two as the entries round nothing."""
    rng, n = np.random.default_rng(0), term.shape[0]
    ratios = []
    for _ in range(2):  # so few values can agree by chance on a small operator, but hardly twice
        v = rng.choice([-1.0, 1.0], n) * 2.0 ** rng.integers(-20, 20, n)
        ratios.append(term._apply_vector(v) / v)
    if not np.array_equal(*ratios):
        return None
    if np.all(ratios[0] == ratios[0][0]):
        return ratios[0][0].item()
    return float(np.exp(np.mean(np.log(ratios[0].real)))) if not exactly and ratios[0].real.min() > 0 else None
