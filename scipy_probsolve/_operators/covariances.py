"""Covariances in the flat form of a low-rank update, which keep enough of their history to give a root."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .._arrays import Array, conj, is_complex, namespace, on_device_of
from . import dense
from .base import Operator
from .composite import Product, Scaled, SideBySide
from .leaves import Diagonal, Explicit
from .low_rank import LowRankUpdate


class _Rooted(LowRankUpdate):
    """A covariance whose flat form has negative terms, so that its root must come from its history."""

    _is_covariance = True
    make_root: Callable[[], Operator]

    def root(self) -> Operator:
        return self.make_root()

    def _congruence(self, W: Operator) -> LowRankUpdate:
        return with_root(super()._congruence(W), partial(_mapped_root, W, self))

    def _scaled(self, factor: complex) -> Operator:
        scaled = super()._scaled(factor)
        if factor.imag or factor.real < 0:
            return scaled
        assert isinstance(scaled, LowRankUpdate)
        return with_root(scaled, partial(_scaled_root, self, math.sqrt(factor.real)))


def _scaled_root(cov: Operator, factor: float) -> Operator:
    return Scaled(cov.root(), factor)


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


def _joined_roots(first: Operator, second: Operator) -> Operator:
    return SideBySide(first.root(), second.root())


def covariance_sum(cov: Operator, even: Diagonal) -> Operator:
    """Return the sum of a covariance and a diagonal one, in flat form."""
    inner = cov if isinstance(cov, LowRankUpdate) else LowRankUpdate(cov, even.values[:, None][:, :0])
    base = Diagonal(inner.base.values + even.values) if isinstance(inner.base, Diagonal) else inner.base + even
    return with_root(LowRankUpdate(base, inner.left, inner.right, inner.weights), partial(_joined_roots, cov, even))


class Projected(LowRankUpdate):
    """``P @ prior @ P.H`` with ``P = I - along @ observed.H``: a covariance that annihilates `observed`.

    `expanded` is the same operator as a low-rank update, which is cheaper to apply. The factored form
    gives a root with no subtraction of covariances, and tells which directions are known.
    """

    _is_covariance, _has_closed_forms = True, False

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

    def _as_covariance(self) -> Array:
        # The expanded form leaves rounding of the prior's size where the eigenvalues are zero.
        projector = self.projector()
        return projector.apply(conj(projector.apply(self.prior.todense())).T)

    def eigh(self) -> tuple[Array, Operator]:
        matrix = self._as_covariance()
        values, vectors = namespace(matrix).linalg.eigh(matrix)
        values[: self.observed.shape[1]] = 0
        return namespace(values).clip(values, 0.0, None), Explicit(vectors)

    def sqrt(self) -> Operator:
        return Operator.sqrt(self) if self.observed.shape[1] >= self.shape[0] else super().sqrt()
