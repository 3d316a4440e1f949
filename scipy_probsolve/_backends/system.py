"""A checked linear system, in the form that the backends take."""

import math
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from .._arrays import Array, cast, copy_of, is_complex, namespace, numpy_dtype, power_of_two
from .._operators import Diagonal, MatrixLike, Operator, Stored
from .._operators.composite import Scaled
from .._operators.normal_equations import NormalEquations
from .costs import Cost
from .space import Space

# Whether there is an M, and whether the caller gave it or the solver made its own.
Metric: TypeAlias = Literal["none", "given", "own"]

UNEVEN = 30  # the ratio of diagonal entries from which the small rows can hide behind the large ones in a residual


@dataclass(slots=True)
class Memo:
    """What solves with one matrix leave for each other."""

    steps: int = 0
    converted: Any = None  # the form of A that its backend has made, once that repays
    diagonal: Array = None  # the sizes of A's diagonal entries, once they have been read

    def forget(self) -> None:
        self.steps, self.converted, self.diagonal = 0, None, None


class OutsideNullSpace(Operator):
    """P M P, where P removes the part in the null space. M itself may make anything of that part."""

    def __init__(self, M: Operator | None, space: Space, A: Operator) -> None:
        super().__init__(A.dtype, A.shape, A._like)
        self.M, self.space = M, space

    def _apply_vector(self, r: Array) -> Array:
        """It cleans r itself too, since the rounding that gathers in the null space would hold up its norm."""
        self.space.projected(r, in_place=True)
        return r if self.M is None else self.space.projected(cast(self.M._apply_vector(r), numpy_dtype(r)))

    def apply(self, X: Array) -> Array:
        return namespace(X).stack([self._apply_vector(copy_of(X[:, j])) for j in range(X.shape[1])], axis=1)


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
        self.given_M, self.M_unit = M, M_unit  # the caller's M times this power of two
        self.M = M = OutsideNullSpace(M, space, A) if space.null else M
        self.M_diagonal = M_diagonal  # of an explicit M, up to scale; None otherwise
        self.diagonal_M: Array = M.values if isinstance(M, Diagonal) else None  # where that is all of M
        self.has_cheap_M = M is None or self.diagonal_M is not None
        self.sources = sources  # A and M as the caller gave them
        self.products = A._products  # that it has taken to set the system up
        self.cost, self.memo = Cost.of(A, space), Memo()

    @property
    def metric(self) -> Metric:
        return "none" if self.given_M is None else "own" if self.given_M._is_own else "given"

    def shares_products(self, like: Array) -> bool:
        """Tell whether several columns gain from one product with all of them."""
        return self.cost.is_dear and self.A._takes_blocks(like)

    def outside_null_space(self, products: int) -> "System":
        """Return the same system once its space knows the null space, which took so many products to check."""
        system = System(
            self.A, self.given_M, self.M_diagonal, self.M_unit, self.space, self.dtype, self.on_host, self.sources
        )
        system.products = self.products + products
        return system

    def rescaled(self) -> "System | None":
        """Return the system with Jacobi's preconditioner, if the rows of A are in units that M has not evened out."""
        A, M, memo = self.A, self.given_M, self.memo
        if not (M is None or isinstance(M, Diagonal)):
            return None
        if isinstance(A, NormalEquations):  # the run on the residual has no data, so it takes them as any operator
            A, memo.diagonal = Scaled(A, 1.0), A.squared_column_norms
        elif isinstance(A, Stored) and A.shape[0] and memo.diagonal is None:
            memo.diagonal = abs(A.diagonal())
        if (sizes := memo.diagonal) is None:
            return None
        xp = namespace(sizes)
        seen = sizes if M is None else sizes * xp.abs(M.values)
        largest, smallest = float(xp.max(seen)), float(xp.min(seen))
        if not smallest:  # the row of an isolated node
            smallest = float(xp.min(xp.where(seen > 0, seen, xp.full_like(seen, largest))))
        if not UNEVEN * smallest < largest < math.inf:
            return None
        unit = power_of_two(math.sqrt(float(xp.max(sizes))) * math.sqrt(smallest / largest * float(xp.max(sizes))))
        jacobi = Diagonal(cast(unit / xp.where(sizes > 0, sizes, xp.full_like(sizes, math.inf)), self.dtype))
        system = System(A, jacobi, jacobi.values, unit, self.space, self.dtype, self.on_host, self.sources)
        system.memo = memo
        return system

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
