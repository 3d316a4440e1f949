"""A least-squares problem, as the matrix of its normal equations."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._arrays import Array, cast, copy_of, epsilon, floating, limits, namespace, on_device_of
from .base import Operator
from .leaves import Diagonal, Opaque, Stored

INEXACT = 1.2345678901  # a factor that changes every rounding
MISMATCH = 0.1  # of ‖F v‖²; an approximate adjoint with which a solve can succeed has less


class Term(NamedTuple):
    """The squared misfit ``(F x − data)ᴴ weight (F x − data)``."""

    F: Operator
    adjoint: Operator
    weight: Operator | float
    data: Array  # None for zero

    def in_precision(self, dtype: np.dtype) -> "Term":
        F, adjoint = (part.in_precision(dtype) if isinstance(part, Stored) else part for part in self[:2])
        data = None if self.data is None else cast(self.data, np.result_type(dtype, self.data.dtype))
        return Term(F, adjoint, self.weight, data)

    def weighted(self, v: Array) -> Array:
        if isinstance(self.weight, Operator):
            return self.weight._apply_vector(v) if v.ndim == 1 else self.weight.apply(v)
        return v if self.weight == 1 else v * self.weight

    def rounding(self, X: np.ndarray) -> np.ndarray:
        """Return that in the term's quadratic form, for each column. A weight that mixes entries may cancel in it."""
        if not isinstance(self.weight, Operator) or isinstance(self.weight, Diagonal):
            return np.zeros(X.shape[1])
        images = self.F.apply(X)
        changes = self.weighted(images * INEXACT) / INEXACT - self.weighted(images)
        # Stored entries have their own rounding, though the product may be more precise.
        coarser = limits(self.weight.dtype).eps / epsilon(changes) if isinstance(self.weight, Stored) else 1.0
        return np.sum(abs(images) * abs(changes), axis=0) * max(coarser, 1.0)


class NormalEquations(Operator):
    """``Σ Fᴴ weight F`` over the terms, never formed."""

    def __init__(self, terms: Sequence[Term], dims: tuple[int, ...]) -> None:
        dtypes = [part.dtype for term in terms for part in (term.F, term.weight) if isinstance(part, Operator)]
        super().__init__(floating(*dtypes), (terms[0].F.shape[1],) * 2, terms[0].F._like)
        self.terms, self.dims = terms, dims
        self.squared_column_norms: Array = None  # the diagonal, once it has proved uneven

    def of_column(self, j: int) -> "NormalEquations":
        """Return the problem for one of several sets of data."""
        first = self.terms[0]
        if first.data.ndim == 1:
            return self
        one = copy.copy(self)
        one.terms = [first._replace(data=copy_of(first.data[:, j])), *self.terms[1:]]
        return one

    def right_hand_side(self) -> Array:
        """In the shape of x."""
        data, xp = self.terms[0].data, namespace(self.terms[0].data)
        problems = [self.of_column(j) for j in range(data.shape[1] if data.ndim == 2 else 1)]
        sides = [one.pulled_back(one.misfits(None)) for one in problems]
        return xp.stack(sides, axis=1) if data.ndim == 2 else xp.reshape(sides[0], self.dims)

    def pulled_back(self, misfits: Sequence[Array]) -> Array:
        """Return the sum of each term's adjoint times its weighted misfit, of which None counts as zero."""
        parts = (term.adjoint._apply_vector(d) for term, d in zip(self.terms, misfits, strict=True) if d is not None)
        return sum(parts, 0.0)

    def misfits(self, x: Array) -> list[Array]:
        """Return each term's weighted ``data − F x``. x is None for zero."""
        if x is None:
            return [None if term.data is None else term.weighted(term.data) for term in self.terms]
        images = ((term, term.F._apply_vector(x)) for term in self.terms)
        return [term.weighted(-image if term.data is None else term.data - image) for term, image in images]

    def rounding(self, X: np.ndarray) -> np.ndarray:
        return sum(term.rounding(X) for term in self.terms)  # type: ignore[return-value]

    def wrong_adjoint(self, like: Array) -> str:
        """Name an operator whose ``rmatvec`` is plainly not its adjoint. It takes one product."""
        rng = np.random.default_rng(0)
        for F, adjoint, _, _ in self.terms:
            if isinstance(F, Opaque):
                image = F._apply_vector(v := on_device_of(like, rng.standard_normal(F.shape[1]).astype(self.dtype)))
                xp, image = namespace(image), copy_of(image)
                square, form = float(xp.sum(abs(image) ** 2)), complex(xp.vecdot(adjoint._apply_vector(image), v))
                if abs(form.real - square) > MISMATCH * square:
                    return f"the rmatvec of {F.name} is not the adjoint of its matvec"
        return ""

    def _apply_vector(self, x: Array) -> Array:
        return self.pulled_back([term.weighted(term.F._apply_vector(x)) for term in self.terms])

    def apply(self, X: Array) -> Array:
        return sum(term.adjoint.apply(term.weighted(term.F.apply(X))) for term in self.terms)

    def _takes_blocks(self, like: Array) -> bool:
        return False  # each column has its own misfits

    def _adjoint(self) -> Operator:
        return self
