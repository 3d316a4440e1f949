"""The belief that arithmetic on other beliefs gives. Its parts, one for each source, are worked out when it is read."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce

import numpy as np

from .._arrays import Array, cast, is_complex, namespace, numpy_dtype, zeros_like
from .._operators import Diagonal, LowRankUpdate, Operator, dense
from .._operators.composite import Product, Scaled, SideBySide, Sum
from .maps import TimesColumns, simplified
from .normal import Normal
from .sources import Term, bounded


class Derived(Normal):
    def __init__(self, mean: Array, terms: Sequence[Term]) -> None:
        self._mean, self._terms = mean, list(terms)

    @cached_property
    def _parts(self) -> list[Normal]:
        """Independent beliefs with this one's mean."""
        parts = [_part(term, self._mean) for term in self._terms if term.factor != 0]
        return parts or [Normal._unchecked(self._mean, _no_variance(self._mean))]

    @cached_property
    def _bounded(self) -> list[Term]:
        """A product with a matrix counts as a source of its own here, since the matrix is too large to draw."""
        return bounded(
            _part(t, self._mean)._terms[0] if t.source.role == "matrix" else t for t in self._terms if t.factor != 0
        )

    @cached_property
    def scale(self) -> float:  # type: ignore[override]
        return math.hypot(*(part.scale for part in self._parts))

    @cached_property
    def dof(self) -> float:  # type: ignore[override]
        """That of the part with the widest intervals."""
        if len({part.dof for part in self._parts}) == 1:
            return self._parts[0].dof
        return max(self._parts, key=lambda part: dense.largest(part._half_width(0.95))).dof

    @cached_property
    def _unit_cov(self) -> Operator:  # type: ignore[override]
        parts = self._parts
        if len(parts) == 1:
            return parts[0]._unit_cov
        shares = [(part.scale / self.scale) ** 2 if 0 < self.scale < math.inf else 1.0 for part in parts]
        return _Independent(*(Scaled(part._unit_cov, share) for part, share in zip(parts, shares, strict=True)))

    @property
    def std(self) -> Array:
        return reduce(namespace(self._mean).hypot, (part.std for part in self._parts))

    def _half_width(self, confidence: float) -> Array:
        return reduce(namespace(self._mean).hypot, (part._half_width(confidence) for part in self._parts))

    def logpdf(self, x: Array) -> Array:
        if any(isinstance(part, ComplexImage) for part in self._parts):
            raise NotImplementedError("this complex belief has no circular density")
        return super().logpdf(x)

    def _deviations(self, count: int, rng: np.random.Generator) -> Array:
        return sum(part._deviations(count, rng) for part in self._parts)


class _Independent(Sum):
    """A sum of covariances."""

    def root(self) -> Operator:
        return reduce(SideBySide, (term.root() for term in self.terms))


def _part(term: Term, mean: Array) -> Normal:
    source = term.source
    if term.is_drawn:
        columns = term.columns
        scale = dense.largest(columns)
        none = _no_variance(mean)
        cov: Operator = LowRankUpdate(none, columns * (1 / (scale or 1.0)))
        kind = ComplexImage if is_complex(mean) and not source.is_complex else Normal
        return kind._unchecked(mean, cov, scale, source.dof)
    cov, scale, factor = source.cov, source.scale * abs(term.factor), term.factor / abs(term.factor)
    mapping = None if term.map is None else simplified(term.map)
    last = mapping.right if isinstance(mapping, Product) else mapping
    if isinstance(last, TimesColumns):
        cov, size = last.covariance(last.R)
        mapping, scale = mapping.left if isinstance(mapping, Product) else None, scale * size
    mapped = cov if mapping is None else cov._congruence(mapping)
    if source.is_complex or not is_complex(mean):
        return Normal._unchecked(mean, mapped, scale, source.dof)
    image = ComplexImage._unchecked(mean, mapped, scale, source.dof)
    assert isinstance(image, ComplexImage)
    image.make_root = partial(_root_after, mapping, cov, factor)
    return image


def _root_after(mapping: Operator | None, cov: Operator, factor: complex) -> Operator:
    return Scaled(cov.root() if mapping is None else Product(mapping, cov.root()), factor)


class ComplexImage(Normal):
    """A complex map of a real source. Its variance may sit in either part, so intervals allow all of it in both."""

    make_root: Callable[[], Operator] | None = None

    @cached_property
    def _root(self) -> Operator:
        return self._unit_cov.root() if self.make_root is None else self.make_root()

    def _half_width(self, confidence: float) -> Array:
        return super()._half_width(confidence) * math.sqrt(2)

    def _noise_dtype(self) -> np.dtype:
        return np.finfo(numpy_dtype(self._mean)).dtype

    def _deviations(self, count: int, rng: np.random.Generator) -> Array:
        return cast(super()._deviations(count, rng), numpy_dtype(self._mean))


def _no_variance(mean: Array) -> Diagonal:
    return Diagonal(abs(zeros_like(namespace(mean).reshape(mean, (-1,)))))
