"""NumPy vectors, with fused and threaded kernels."""

from typing import NamedTuple, Self

import numpy as np

from ..._arrays import Array
from ..._operators import Sparse
from ..base import Backend
from ..fused import FusedBackend
from ..system import OutsideNullSpace, System
from .caching import inner
from .formats import Rows, multiply
from .intrinsics import Pointer, Scalar, narrowed
from .matrix import PreparedMatrix
from .tasks import Operands, Program, Task, split_rows
from .team import Team
from .threaded import Threaded


class Vectors(NamedTuple):
    r: np.ndarray
    p: np.ndarray
    s: np.ndarray
    q: np.ndarray
    z: np.ndarray  # r itself where M is applied in passing
    m: np.ndarray  # the diagonal of M
    has_m: int  # whether M is diagonal and is applied in passing

    @classmethod
    def of(cls, r: np.ndarray, p: np.ndarray, s: np.ndarray, q: np.ndarray, m: np.ndarray | None) -> Self:
        return cls(r, p, s, q, r, r if m is None else m, int(m is not None))

    def finish(self, row: int, value: Scalar) -> Scalar:
        self.q[row] = value
        return np.conj(self.p[row]) * value


R, S, Q, Z, HAS_M = map(Vectors._fields.index, ("r", "s", "q", "z", "has_m"))
Sums = tuple[Scalar, Scalar]


@inner
def _turn(v: Vectors, _: Vectors, scalars: Pointer, low: int, high: int) -> Sums:
    alpha, gain, beta = narrowed(scalars[0], v.p), narrowed(scalars[1], v.p), narrowed(scalars[2], v.p)
    for i in range(low, high):
        old = v.p[i]
        v.s[i] += alpha * old
        v.p[i] = gain * (v.m[i] * v.z[i] if v.has_m else v.z[i]) + beta * old
    return 0.0, 0.0


@inner
def _product(matrix: Rows, v: Vectors, scalars: Pointer, low: int, high: int) -> Sums:
    return multiply(matrix, v.p, v, low, high), 0.0


@inner
def _curvature(v: Vectors, _: Vectors, scalars: Pointer, low: int, high: int) -> Sums:
    total = narrowed(0j, v.p)
    for i in range(low, high):
        total += np.conj(v.p[i]) * v.q[i]
    return total, 0.0


@inner
def _advance(v: Vectors, _: Vectors, scalars: Pointer, low: int, high: int) -> Sums:
    alpha = narrowed(scalars[0], v.r)
    square = rho = narrowed(0j, v.r)
    for i in range(low, high):
        value = v.r[i] - alpha * v.q[i]
        v.r[i] = value
        size = np.conj(value) * value
        square += size
        rho += v.m[i] * size if v.has_m else size
    return square, rho


class Shared:
    """What the columns of one solve have in common."""

    def __init__(self, system: System) -> None:
        A, n = system.A, system.A.shape[0]
        self.A, self.team = A, Team(alone=system.space.distributed)
        self.matrix = system.memo.converted
        if self.matrix is None and isinstance(A, Sparse) and A.matrix.format == "csr":
            self.matrix = PreparedMatrix.from_csr(A.matrix)
        is_callers = isinstance(A, Sparse) and A.matrix is system.sources[0] and A.matrix.format == "csr"
        self.may_copy = is_callers or system.cost.has_room_for_a_second_copy
        self.work = 2 * n + system.cost.entries
        self.bounds = split_rows(n, self.work) if self.matrix is None else self.matrix.bounds
        self.q = np.empty(n, system.dtype)  # a product is used up within its step
        # A second team would spin on the cores that this one needs.
        self.cycle = system.given_M._on_team(self.team, system.dtype) if isinstance(system.given_M, Threaded) else None
        if self.cycle is not None:
            system.M = OutsideNullSpace(self.cycle, system.space, A) if system.space.null else self.cycle

    @property
    def rows(self) -> PreparedMatrix:
        """A sparse A, as compressed rows."""
        assert isinstance(self.A, Sparse)
        if self.matrix is not None and isinstance(self.matrix.form, Rows) and self.matrix.numbering is None:
            return self.matrix
        return PreparedMatrix.from_csr(self.A.matrix.tocsr())


class CompiledBackend(FusedBackend):
    def __init__(self, system: System, shared: Shared) -> None:
        super().__init__(system)
        self.shared, self.team, self.is_real = shared, shared.team, system.dtype.kind != "c"
        self.chunks = len(shared.bounds) - 1

    def sibling(self) -> Backend:
        return type(self)(self.system, self.shared)

    def load(self, r: Array, p: Array = None) -> None:
        super().load(r, p)
        self._plan()

    def _vectors(self) -> Vectors:
        self.q = self.shared.q
        return Vectors.of(self.r, self.p, self.s, self.q, self.system.diagonal_M)

    def _plan(self) -> None:
        self.matrix, bounds = self.shared.matrix, self.shared.bounds
        v = self.vectors = Operands(self._vectors())
        product = Task(_curvature, v, v, bounds) if self.matrix is None else self.matrix.task(_product, v)
        self.program = Program([Task(_turn, v, v, bounds), product, Task(_advance, v, v, bounds)])
        self.turn_task, self.product_task, self.advance_task = map(self.program.address_of, range(3))

    def take_steps(self) -> Array:
        steps = super().take_steps()
        self.vectors.point(S, self.s)
        return steps

    def rest(self) -> None:
        self.team.dismiss()

    def precondition(self) -> complex:
        cycle = self.shared.cycle
        if cycle is None or self.system.space.null or self.square is None:
            return super().precondition()
        self.z, rho = cycle.with_form(self.r)
        return (rho.real if self.is_real else rho) * self.gain

    def run_turn(self, alpha: complex, gain: float, beta: complex, z: Array) -> None:
        team, vectors = self.team, self.vectors
        if z is None:
            team.lead(team.address, self.turn_task, 1, alpha, gain, beta)
            return
        vectors.point(Z, np.ascontiguousarray(z))
        vectors.words[HAS_M] = 0
        team.lead(team.address, self.turn_task, 1, alpha, gain, beta)
        vectors.point(Z, vectors.parts[R])
        vectors.words[HAS_M] = vectors.parts[HAS_M]

    def run_advance(self, alpha: complex) -> tuple[complex, complex]:
        team = self.team
        square, rho = team.lead(team.address, self.advance_task, 1, alpha, 0.0, 0.0)
        return square.real, rho.real if self.is_real else rho

    def multiply(self, product: Array = None) -> complex:
        team, shared = self.team, self.shared
        if self.chunks > 1:
            team.gather(shared.work, self.chunks)
        if self.matrix is not shared.matrix:  # it has been converted
            self._plan()
        if self.matrix is None:
            curvature = self._curvature(product)
        elif self.turn_due is None:
            curvature = team.lead(team.address, self.product_task, 1, 0.0, 0.0, 0.0)[0]
        else:
            curvature = team.lead(team.address, self.turn_task, 2, *self.take_due())[0]
        return curvature.real if self.is_real else curvature

    def _curvature(self, product: Array) -> complex:
        """Take the product from an operator that the kernels cannot read."""
        if product is None:
            self.flush()
            self.q = None  # freed first, the last product's memory serves the next
            self.vectors.point(Q, self.shared.q)
            product = self.system.times(self.p)
        self.q = np.ascontiguousarray(product)
        self.vectors.point(Q, self.q)
        return self.total(self.team.lead(self.team.address, self.product_task, 1, 0.0, 0.0, 0.0)[0])[0]

    def expect(self, steps: float) -> bool:
        system, shared = self.system, self.shared
        memo = system.memo
        if not isinstance(system.A, Sparse):
            return False
        if memo.converted is None:
            if not system.cost.conversion_repays(steps + memo.steps):
                return True
            # A solve with a strong M is too short to repay tiles.
            memo.converted = shared.rows.fastest(self.team, shared.may_copy, may_be_tiled=system.has_cheap_M)
        shared.matrix = memo.converted
        return False
