"""A checked linear system, in the form that the backends take."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Array, cast, is_complex
from .._operators import Diagonal, MatrixLike, Operator
from .costs import Cost
from .space import Space


@dataclass(slots=True)
class Memo:
    """What solves with one matrix leave for each other."""

    steps: int = 0
    converted: Any = None  # the form of A that its backend has made, once that repays

    def forget(self) -> None:
        self.steps, self.converted = 0, None


class System:
    def __init__(
        self,
        A: Operator,
        M: Operator | None,
        M_diagonal: Array,
        M_unit: float,
        space: Space,
        dtype: np.dtype,
        on_host: bool,
        sources: tuple[MatrixLike, MatrixLike | None],
    ) -> None:
        self.A, self.space, self.dtype, self.on_host = A, space, dtype, on_host
        self.M, self.M_unit = M, M_unit  # the caller's M times this power of two
        self.M_diagonal = M_diagonal  # of an explicit M, up to scale; None otherwise
        self.diagonal_M: Array = M.values if isinstance(M, Diagonal) else None  # where that is all of M
        self.has_cheap_M = M is None or self.diagonal_M is not None
        self.sources = sources  # A and M as the caller gave them
        self.cost, self.memo = Cost.of(A, space), Memo()

    def times(self, v: Array) -> Array:
        """Return A v, which may share memory with v or with the operator's last product."""
        return self.conform(self.A._apply_vector(v), v, "A")

    def precondition(self, v: Array) -> Array:
        """Return M v, which may share memory likewise. With no M it is v itself."""
        return v if self.M is None else self.conform(self.M._apply_vector(v), v, "M")

    def M_weight(self, v: Array, norm: float) -> float:
        """Return the size of v in the norm of M, over its 2-norm."""
        if self.M is None or not 0 < norm < math.inf:
            return 1.0
        unit = v / norm
        return math.sqrt(abs(self.space.dot(unit, self.precondition(unit))))

    def times_rows(self, rows: Array) -> Array:
        """Return the product of A with each row."""
        return self.conform(self.A._apply_transposed(rows.T), rows, "A")

    def precondition_rows(self, rows: Array) -> Array:
        return rows if self.M is None else self.conform(self.M._apply_transposed(rows.T), rows, "M")

    def conform(self, product: Array, like: Array, name: str) -> Array:
        """Check what an operator returned, and give it the working precision."""
        if type(product) is not type(like):
            raise TypeError(f"{name} took a {type(like).__name__} and returned a {type(product).__name__}")
        if product.shape != like.shape:  # the kernels would read past its end
            raise ValueError(f"{name} took shape {tuple(like.shape)} and returned shape {tuple(product.shape)}")
        if product.dtype is like.dtype or product.dtype == like.dtype:
            return product
        if is_complex(product) and not is_complex(like):
            raise TypeError(f"{name} returned complex values, but its dtype is real and so is b")
        with np.errstate(over="ignore"):
            return cast(product, self.dtype)
