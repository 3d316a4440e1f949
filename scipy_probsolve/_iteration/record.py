"""What a solve keeps: enough to form every belief, and to go on."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np

from .._arrays import Array, namespace, stack


@dataclass(kw_only=True)
class Record:
    """The part of a record that every solver shares. Norms are in the caller's units."""

    b: Array
    b_norm: float
    norms: list[float] = field(default_factory=list)  # of the residual: at the start, and after each step
    M_diagonal: Array = None  # of an explicit M, up to scale
    matvecs: int = 0
    info: int | None = None  # None while the solve runs
    message: str = "still running"
    doubt: str = ""  # why the beliefs would be meaningless, if the run has shown that
    true_norm: float = math.nan  # of b − A x at the present x, if it has been computed
    gap: float = 0.0  # the distance between the true and the recursive residual, when last compared
    start_norm: float = math.inf  # the true residual at the latest start or restart
    floor: float = 0.0  # a recursive residual under this says nothing more about the true one

    @property
    def iterations(self) -> int:
        return len(self.norms) - 1

    def estimate(self) -> Array:
        """Return x, as a new array."""
        raise NotImplementedError

    def observations(self) -> tuple[Array, Array]:
        """Return S and Y = A S, one pair a row, in the caller's units."""
        raise NotImplementedError


@dataclass(slots=True)
class Segment:
    """A sum of consecutive steps. It is an observation too: A·steps = before − after."""

    steps: Array
    before: Array
    after: Array
    length: int

    def joined(self, later: Self) -> Self:
        before = self.before if self.after is later.before else self.before - self.after + later.before  # a restart
        return type(self)(self.steps + later.steps, before, later.after, self.length + later.length)


def thinned(segments: list[Segment], count: int) -> list[Segment]:
    """Join the shortest neighbours until `count` segments are left."""
    segments = list(segments) if count else []
    while len(segments) > count:
        lengths = [first.length + second.length for first, second in pairwise(segments)]
        i = lengths.index(min(lengths))
        segments[i : i + 2] = [segments[i].joined(segments[i + 1])]
    return segments


@dataclass(frozen=True)
class Memory:
    """How many observations a run keeps, and in which form."""

    pairs: int  # the most that the posterior shows
    segments: int
    stride: int  # the shortest segment
    growth: float  # a new segment's length, as a share of the steps so far
    basis: int = 0  # the most directions that are kept whole and reorthogonalised against
    every_step: bool = False  # whether each step is kept, with no reorthogonalisation

    def segment_length(self, start: int) -> int:
        return max(self.stride, int(self.growth * start))


FEW = Memory(pairs=7, segments=6, stride=4, growth=0.6)  # all that the error bars need


@dataclass(frozen=True)
class Pairs:
    """Rows S and Y = A S with SᴴY = sign·I."""

    S: Array
    Y: Array
    sign: float


@dataclass(kw_only=True)
class ConjugateRecord(Record):
    """The record of conjugate gradients. Vectors but b and `base`, and the coefficients, are divided by `unit`.

    No array in a record is ever changed, so records may share them.
    """

    memory: Memory
    base: Array = None  # x at the latest checkpoint; None for zero
    unit: float = 1.0
    M_unit: float = 1.0  # the coefficients are those for the caller's M times this
    rhos: list[complex] = field(default_factory=list)  # rᴴM r at the start, and after each step
    drops: list[complex] = field(default_factory=list)  # the squared energy error that each step removed
    restarts: list[tuple[int, complex]] = field(default_factory=list)  # a step, and the rho that it replaced
    turned: bool = False  # whether M has met the last residual; if not, the last rho is extrapolated
    gain: float = 1.0  # `direction` is the textbook's times this
    gap_M: float = 0.0  # `gap` in the norm of M, over `unit`
    missed: tuple[float, float] = (0.0, 0.0)  # the energy and l2 error along an inherited basis, over `unit`
    segments: list[Segment] = field(default_factory=list)
    each_step: list[tuple[complex, Array, Array]] = field(default_factory=list)  # its length, p and A p
    checkpoint: Array = None  # the residual where the open segment began
    open_length: int = 0
    steps: Array = None  # the open segment
    residual: Array = None
    direction: Array = None
    basis: Pairs | None = None  # what the directions were made conjugate to
    projecting: bool = True  # whether they still are
    inherited: int = 0  # rows of `basis` that came from a prior
    basis_steps: int = 0  # steps whose directions are in `basis`
    in_block: bool = False  # whether other right-hand sides lent their directions
    solutions: Pairs | None = None  # spans the solutions of earlier solves
    error_per_residual: tuple[float, float] | None = None  # energy and l2, as an earlier solve found them
    ahead: "ConjugateRecord | None" = None  # the same run, some steps later

    @np.errstate(over="ignore", invalid="ignore")
    def estimate(self) -> Array:
        x = self.steps * self.unit
        if self.base is not None:
            x += self.base
        return x

    def all_segments(self) -> list[Segment]:
        if not self.open_length:
            return self.segments
        return [*self.segments, Segment(self.steps, self.checkpoint, self.residual, self.open_length)]

    def scaled_observations(self) -> tuple[Array, Array]:
        """Return the observations over `unit`."""
        if self.memory.every_step:
            S = stack([p * length for length, p, _ in self.each_step], self.b)
            return S, stack([q * length for length, _, q in self.each_step], self.b)
        count = 0 if self.basis is None else min(self.basis.S.shape[0] - self.inherited, self.memory.pairs)
        segments, covered = self.all_segments(), self.basis_steps
        while segments and segments[0].length <= covered:
            covered, segments = covered - segments[0].length, segments[1:]
        segments = thinned(segments, self.memory.pairs - count)
        S = stack([segment.steps for segment in segments], self.b)
        Y = stack([segment.before for segment in segments], self.b)
        for i, segment in enumerate(segments):
            Y[i, :] -= segment.after
        if self.basis is None:
            return S, Y
        xp, own = namespace(S), slice(self.inherited, self.inherited + count)
        return xp.concat([self.basis.S[own, :], S]), xp.concat([self.basis.Y[own, :], Y])

    def observations(self) -> tuple[Array, Array]:
        S, Y = self.scaled_observations()
        S *= self.unit
        Y *= self.unit
        return S, Y
