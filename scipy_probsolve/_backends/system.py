"""A checked linear system, in the form that the backends take."""

import copy
import math
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Literal, TypeAlias

import numpy as np

from .._arrays import (
    Array,
    all_finite,
    cast,
    copy_of,
    extremes,
    floating,
    is_complex,
    namespace,
    numpy_dtype,
    power_of_two,
)
from .._operators import Diagonal, MatrixLike, Operator, Stored, dense
from .._operators.composite import Scaled
from .._operators.normal_equations import NormalEquations
from .costs import Cost
from .dense_matrix import prepared
from .space import BLAS_CHUNK, Space

# Whether there is an M, and whether the caller gave it or the solver made its own.
Metric: TypeAlias = Literal["none", "given", "own"]

TIMED_PRODUCTS = 2  # at most; the quickest counts
UNEVEN = 30  # the ratio of diagonal entries from which the small rows can hide behind the large ones in a residual


@dataclass(slots=True)
class Memo:
    """What solves with one matrix leave for each other."""

    steps: int = 0
    converted: Any = None  # the form of A that its backend has made, once that repays
    has_tried_renumbering: bool = False
    diagonal: Array = None  # the sizes of A's diagonal entries, once they have been read
    opinion: Any = None  # the M for second opinions; False if there can be none

    def forget(self) -> None:
        self.steps, self.converted, self.diagonal, self.opinion = 0, None, None, None
        self.has_tried_renumbering = False


def spread(sizes: Array) -> float:
    """Return the largest over the smallest, but for zeros, which are the rows of isolated nodes."""
    smallest, largest = extremes(sizes)
    if not smallest:
        xp = namespace(sizes)
        smallest = float(xp.min(xp.where(sizes > 0, sizes, xp.full_like(sizes, largest))))
    return largest / smallest if smallest else 1.0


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
        space: Space,
        dtype: np.dtype,
        on_host: bool,
        sources: tuple[MatrixLike, MatrixLike | None],
    ) -> None:
        self.A, self.space, self.dtype, self.on_host = A, space, dtype, on_host
        self.M_unit = 1.0  # `given_M` is the caller's times this power of two
        self.M_diagonal: Array = None  # of an explicit M, up to scale
        self.given_M = M = self._prepared(M) if isinstance(M, Stored) else M
        self.M = M = OutsideNullSpace(M, space, A) if space.null else M
        self.diagonal_M: Array = M.values if isinstance(M, Diagonal) else None  # where that is all of M
        self.has_cheap_M = M is None or self.diagonal_M is not None
        self.sources = sources  # A and M as the caller gave them, or in M's place the solver's own choice
        self.has_own_M = self.given_M is not None and self.given_M._is_own
        self.products = A._products  # that it has taken to set the system up
        self.cost, self.memo = Cost.of(A, space), Memo()

    def _prepared(self, M: Stored) -> Stored:
        found = M.as_diagonal()
        diagonal = M.diagonal() if found is None else found.values
        diagonal = cast(diagonal, floating(numpy_dtype(diagonal)))
        peak = dense.largest(diagonal)
        if not peak < math.inf or (M.is_dense and not all_finite(M.stored_values())):
            raise ValueError("M contains NaN or infinity")
        scale = 1 / power_of_two(peak) if peak else 1.0
        self.M_diagonal = cast(diagonal * scale, self.dtype)
        if found is None:
            return prepared(M, self.dtype)
        self.M_unit = scale
        return Diagonal(self.M_diagonal)

    @property
    def metric(self) -> Metric:
        return "none" if self.given_M is None else "own" if self.has_own_M else "given"

    def with_M(self, M: Operator | None, source: object) -> "System":
        """Return the same system with an M of the solver's own."""
        system = System(self.A, M, self.space, self.dtype, self.on_host, (self.sources[0], source))
        system.has_own_M, system.products, system.memo, system.cost = True, self.products, self.memo, self.cost
        return system

    def shares_products(self, like: Array) -> bool:
        """Tell whether several columns gain from one product with all of them."""
        return self.cost.repays_sharing and self.A._takes_blocks(like)

    def takes_block_steps(self, like: Array) -> bool:
        """Tell whether they gain from sharing their directions too."""
        return bool(self.cost.directions_to_share) and not self.space.distributed and self.shares_products(like)

    def time_a_product(self, v: Array, known: float = math.inf) -> None:
        """Find out what an operator's product costs, unless an earlier solve has. The first may include a warm-up."""
        if self.cost.is_known or not self.on_host or not self.space.size:
            return
        cost = self.cost._replace(seconds=known)
        for _ in range(TIMED_PRODUCTS if self.space.largest(known) == math.inf else 0):
            if not (
                cost.repays_deflation or cost.directions_to_share or (cost.repays_sharing and cost.rows > BLAS_CHUNK)
            ):
                break
            start = perf_counter()
            with np.errstate(all="ignore"):
                self.times(copy_of(v))
            cost = cost._replace(seconds=min(self.space.largest(perf_counter() - start), cost.seconds))
            self.products += 1
        self.cost = cost

    def keep_out_of_null_space(self) -> None:
        """Hear that the space has come to know the null space."""
        self.M, self.diagonal_M, self.has_cheap_M = OutsideNullSpace(self.given_M, self.space, self.A), None, False

    def diagonal_sizes(self) -> Array:
        """Return the sizes of A's diagonal entries, or None if reading them would take products."""
        A, memo = self.A, self.memo
        if isinstance(A, NormalEquations):
            return A.squared_column_norms
        if isinstance(A, Stored) and A.shape[0] and memo.diagonal is None:
            memo.diagonal = abs(A.diagonal())
        return memo.diagonal

    def rescaled(self) -> "System | None":
        """Return the system with Jacobi's preconditioner, if the rows of A are in units that M has not evened out."""
        M = self.given_M
        if not (M is None or isinstance(M, Diagonal)) or (sizes := self.diagonal_sizes()) is None:
            return None
        if not UNEVEN < spread(sizes if M is None else sizes * abs(M.values)) < math.inf:
            return None
        xp = namespace(sizes)
        return self.with_M(Diagonal(1 / xp.where(sizes > 0, sizes, xp.full_like(sizes, math.inf))), None).for_any_b()

    def for_any_b(self) -> "System":
        """Return it for right-hand sides that come with no data, where normal equations serve as any operator."""
        if not isinstance(self.A, NormalEquations):
            return self
        system = copy.copy(self)
        system.A = Scaled(self.A, 1.0)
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
