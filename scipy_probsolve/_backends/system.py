"""A checked linear system, in the form that the backends take."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._arrays import Array, cast, is_complex
from .._operators import Operator
from .space import Space


@dataclass
class System:
    A: Operator
    M: Operator | None  # a `Diagonal` wherever the caller's M is explicitly diagonal
    M_diagonal: Array  # of an explicit M; None otherwise
    M_unit: float  # `M` is the caller's times this power of two
    space: Space
    dtype: np.dtype
    on_host: bool
    sources: tuple[Any, Any]  # A and M as the caller gave them
    cache: dict[str, Any] = field(default_factory=dict)  # what a backend has derived from A

    def times(self, v: Array) -> Array:
        """Return A v, which may share memory with v or with the operator's last product."""
        return self.conform(self.A.apply_vector(v), v, "A")

    def precondition(self, v: Array) -> Array:
        """Return M v, which may share memory likewise. With no M it is v itself."""
        return v if self.M is None else self.conform(self.M.apply_vector(v), v, "M")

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
