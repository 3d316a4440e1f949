"""Beliefs that are put together from others: one for each right-hand side, or one for each MPI rank."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NoReturn

import numpy as np

from .._arrays import Array, Seed, namespace, numpy_dtype, on_device_of
from .._backends.space import Space
from .._operators import LowRankUpdate, Operator
from .._operators.composite import Product, Scaled, SideBySide
from . import tails
from .drawing import sample_shape, standard_noise
from .maps import EachColumn, Selection
from .normal import Normal
from .sources import Source, Term, unit_guess


class Interleaved(Operator):
    """The covariance of a row-major matrix with independent columns."""

    def __init__(self, blocks: Sequence[Operator], rows: int, dtype: np.dtype) -> None:
        super().__init__(dtype, (rows * len(blocks),) * 2, blocks[0]._like if blocks else None)
        self.blocks = blocks

    def apply(self, X: Array) -> Array:
        xp, k = namespace(X), len(self.blocks)
        return xp.reshape(xp.stack([block.apply(X[j::k, :]) for j, block in enumerate(self.blocks)], axis=1), X.shape)

    def _adjoint(self) -> Operator:
        return self

    def diagonal(self) -> Array:
        diagonals = [block.diagonal() for block in self.blocks]
        xp = namespace(diagonals[0])
        return xp.reshape(xp.stack(diagonals, axis=1), (-1,))

    def root(self) -> Operator:
        k, everything = len(self.blocks), np.arange(self.shape[0])
        parts = [Product(Selection(everything[j::k], self.shape[0]).H, one.root()) for j, one in enumerate(self.blocks)]
        return reduce(SideBySide, parts) if parts else self

    def _congruence(self, W: Operator) -> Operator:
        if isinstance(W, EachColumn) and W.count == len(self.blocks):
            return Interleaved(
                [block._congruence(W.W) for block in self.blocks], W.W.shape[0], np.result_type(self.dtype, W.dtype)
            )
        return super()._congruence(W)


class Columns(Normal):
    """Independent beliefs over the columns of a matrix, each with its own scale."""

    def __init__(self, mean: Array, columns: Sequence[Normal]) -> None:
        self._mean, self._columns = mean, columns

    def _stacked(self, parts: Sequence[Array]) -> Array:
        xp = namespace(self._mean)
        return xp.stack(list(parts), axis=-1) if parts else xp.abs(self._mean)

    @property
    def cov(self) -> Operator:
        return Interleaved([column.cov for column in self._columns], self.shape[0], numpy_dtype(self._mean))

    @property
    def std(self) -> Array:
        return self._stacked([column.std for column in self._columns])

    def _half_width(self, confidence: float) -> Array:
        return self._stacked([column._half_width(confidence) for column in self._columns])

    def _deviations(self, count: int, rng: np.random.Generator) -> Array:
        xp = namespace(self._mean)
        return xp.reshape(xp.stack([column._deviations(count, rng) for column in self._columns], axis=1), (-1, count))

    def _log_density(self, deviations: np.ndarray, rounding: np.ndarray) -> np.ndarray:
        k = len(self._columns)
        parts = (column._log_density(deviations[j::k], rounding) for j, column in enumerate(self._columns))
        return sum(parts, np.zeros(deviations.shape[1]))

    @property
    def scale(self) -> np.ndarray:  # type: ignore[override]
        return np.array([column.scale for column in self._columns])

    @property
    def dof(self) -> np.ndarray:  # type: ignore[override]
        return np.array([column.dof for column in self._columns])

    @cached_property
    def _terms(self) -> list[Term]:
        """All columns form one source, with the heaviest of their tails."""
        columns, scale = self._columns, float(self.scale.max(initial=0))
        shares = [column.scale / scale if 0 < scale < math.inf else 1.0 for column in columns]
        blocks = [Scaled(column._unit_cov, share * share) for column, share in zip(columns, shares, strict=True)]
        cov = Interleaved(blocks, self.shape[0], numpy_dtype(self._mean))
        is_solved = bool(columns) and all(column._guess for column in columns)
        source = Source(
            cov, scale, float(self.dof[self.scale > 0].min(initial=math.inf)), "solver" if is_solved else "noise"
        )
        if is_solved:
            xp = namespace(self._mean)
            guesses = [unit_guess(column._guess) * share for column, share in zip(columns, shares, strict=True)]
            source.guess, source.size = [(xp.reshape(xp.stack(guesses, axis=1), (-1,)), 1.0)], math.hypot(*shares)
        return [Term(source)]

    def _mapped(self, mean: Array, W: Operator) -> Normal:
        whole = super()._mapped(mean, W)
        if not isinstance(W, EachColumn):
            return whole
        mapped = Columns(mean, [column._mapped(mean[..., j], W.W) for j, column in enumerate(self._columns)])
        mapped._terms = whole._terms
        return mapped

    def __repr__(self) -> str:
        return f"<Normal of shape {self.shape}, {numpy_dtype(self._mean)}, independent columns>"


class Distributed(Normal):
    """This rank's rows of a belief over a distributed vector. Every rank must make the same calls."""

    def __init__(self, local: Normal, space: Space) -> None:
        self._local, self._space, self._mean, self.scale, self.dof = local, space, local._mean, local.scale, local.dof

    @property
    def shape(self) -> tuple[int, ...]:
        return self._space.shape

    @property
    def mean(self) -> Array:
        return self._space.export(self._local.mean)

    @property
    def std(self) -> Array:
        return self._space.export(self._local.std)

    @property
    def var(self) -> Array:
        return self._space.export(self._local.var)

    def interval(self, confidence: float = 0.95) -> tuple[Array, Array]:
        low, high = self._local.interval(confidence)
        return self._space.export(low), self._space.export(high)

    def sample(self, size: int | tuple[int, ...] | None = None, rng: Seed = None) -> Array:
        """Return a distributed sample, or a list of `size` of them."""
        cov, dtype = self._local._unit_cov, numpy_dtype(self._mean)
        assert isinstance(cov, LowRankUpdate)
        seed = int(self._space.largest(float(np.random.default_rng(rng).integers(2**52))))
        shared, own = np.random.default_rng(seed), np.random.default_rng([seed, 1, self._space.offset])
        samples = []
        for factor in tails.scales(self.dof, int(np.prod(sample_shape(size))), shared) * self.scale:
            deviation = cov.base.root() @ standard_noise(self._mean.shape, dtype, own)
            # The negative weights take the null space out, which the projection does here.
            deviation += cov.left @ (np.sqrt(cov.weights.clip(0)) * standard_noise(cov.weights.shape, dtype, shared))
            deviation = self._space.projected(deviation)
            samples.append(
                self._space.export(self._mean + on_device_of(self._mean, (factor * deviation).astype(dtype)))
            )
        return samples[0] if size is None else samples

    def _refuse(self, *_: object) -> NoReturn:
        raise NotImplementedError(
            "a distributed belief has mean, std, var, interval and sample; the rest would gather it"
        )

    cov = _terms = _bounded = property(_refuse)
    transform = logpdf = __add__ = __radd__ = _refuse  # type: ignore[assignment]
