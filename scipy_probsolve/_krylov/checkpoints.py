"""The observations that conjugate gradients keeps as it runs.

Between two checkpoints the steps are summed apart from x. Each sum and the difference of its residuals are then an
observation of A that is exact to rounding, at the price of two vectors.
"""

import sys
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from .._arrays import DENSE_LIMIT_BYTES, Array, copy_of, namespace, stack
from .._backends.base import Backend
from .._backends.space import plus_multiple
from .deflation import DeflationSpace

ALL = sys.maxsize


class Memory(NamedTuple):
    """How many observations a run keeps, and in which form."""

    pairs: int  # the most that the posterior shows
    segments: int
    stride: int  # the shortest segment
    growth: float  # a new segment's length, as a share of the steps so far
    reorthogonalised: int = 0  # the first directions, which are kept whole and projected out of later ones
    whole: int = 0  # the first steps, which are only kept whole

    def checkpoint_after(self, checkpoint: int) -> int:
        return checkpoint + max(self.stride, int(self.growth * checkpoint))


# All that the error bars need. Checkpoints fall on the steps 4, 8, 12, 19, 30, …, so they cost nothing in the long run.
FEW = Memory(pairs=7, segments=6, stride=4, growth=0.6)


class Segment(NamedTuple):
    """A sum of consecutive steps, with A·steps = before − after."""

    steps: Array
    before: Array
    after: Array
    length: int

    def joined(self, later: "Segment") -> "Segment":
        before = self.before if self.after is later.before else self.before - self.after + later.before  # a restart
        return Segment(self.steps + later.steps, before, later.after, self.length + later.length)


def thinned(segments: list[Segment], count: int) -> list[Segment]:
    """Join the shortest neighbours until `count` segments are left."""
    segments = list(segments) if count else []
    while len(segments) > count:
        lengths = [first.length + second.length for first, second in pairwise(segments)]
        i = lengths.index(min(lengths))
        segments[i : i + 2] = [segments[i].joined(segments[i + 1])]
    return segments


Step: TypeAlias = tuple[complex, Array, Array]  # α, p and A p


class History(NamedTuple):
    """The checkpoints of a run, frozen. Vectors are over the run's unit."""

    memory: Memory
    segments: tuple[Segment, ...] = ()  # they cover every step
    whole: tuple[Step, ...] = ()

    def observations(self, deflation: DeflationSpace | None, like: Array) -> tuple[Array, Array]:
        """Return rows S and Y = A S: the steps that were kept whole, then sums of the later ones."""
        own = None if deflation is None else deflation.own_pairs(self.memory.pairs)
        segments, covered = list(self.segments), max(len(self.whole), deflation.steps if deflation else 0)
        while segments and segments[0].length <= covered:
            covered -= segments.pop(0).length
        segments = thinned(segments, self.memory.pairs - len(self.whole) - (own.size if own else 0))
        S = stack([*(p * alpha for alpha, p, _ in self.whole), *(segment.steps for segment in segments)], like)
        Y = stack([*(q * alpha for alpha, _, q in self.whole), *(segment.before for segment in segments)], like)
        for i, segment in enumerate(segments, len(self.whole)):
            Y[i, :] -= segment.after
        if own is None or not own.size:
            return S, Y
        return namespace(S).concat([own.S, S]), namespace(S).concat([own.Y, Y])


class Checkpoints:
    """x is `base` plus `unit` times the backend's sum of steps. A checkpoint moves that sum into `base`."""

    def __init__(self, backend: Backend, history: History, unit: float, base: Array, residual: Array) -> None:
        self.backend, self.memory, self.unit = backend, history.memory, unit
        self.base, self.residual = base, residual  # at the latest checkpoint; `base` is None for zero
        self.segments, self.whole = list(history.segments), list(history.whole)
        self.closed = sum([segment.length for segment in self.segments])  # the steps up to that checkpoint
        self.keeps_whole = self.closed == len(self.whole) < self.memory.whole
        self.due = 0  # the step of the next checkpoint
        self._plan()

    def _plan(self) -> None:
        while self.due <= self.closed:
            self.due = self.memory.checkpoint_after(self.due)

    def keep_whole(self, alpha: complex, columns: int) -> None:
        backend, kept = self.backend, len(self.whole) + 1
        if self.memory.whole == ALL and kept > FEW.pairs:
            system = backend.system
            size = 2 * kept * columns * system.dtype.itemsize * system.space.size // system.space.processes
            if size > DENSE_LIMIT_BYTES:
                raise ValueError(
                    f'memory="all" has filled its limit of {DENSE_LIMIT_BYTES // 2**30} GiB after {kept - 1} steps. '
                    f"Give the number of pairs that you have room for instead, such as memory={kept - 1}"
                )
        self.whole.append((alpha, copy_of(backend.p), copy_of(backend.q)))
        self.keeps_whole = kept < self.memory.whole

    def estimate(self) -> Array:
        self.backend.flush()
        return plus_multiple(self.base, self.unit, self.backend.s)

    def latest_move(self, steps: int) -> tuple[Array, int]:
        """Return the sum of the latest steps, back to the checkpoint before the last, and their number."""
        self.backend.flush()
        # The first steps are the least typical.
        if not self.segments or (len(self.segments) == 1 and steps > self.closed):
            return self.backend.s, steps - self.closed
        return self.backend.s + self.segments[-1].steps, steps - self.closed + self.segments[-1].length

    def close(self, steps: int) -> None:
        """Make a checkpoint after so many steps."""
        if steps == self.closed:
            return
        total, after = self.backend.take_steps(), copy_of(self.backend.r)
        self.segments.append(Segment(total, self.residual, after, steps - self.closed))
        if len(self.segments) > self.memory.segments:
            self.segments = thinned(self.segments, self.memory.segments)
        self.base, self.residual, self.closed = plus_multiple(self.base, self.unit, total), after, steps
        self._plan()

    def freeze(self, steps: int, total: Array, residual: Array) -> History:
        """Return the history, with `total` as the sum of the steps since the latest checkpoint."""
        segments = self.segments
        if steps > self.closed:
            segments = [*segments, Segment(total, self.residual, residual, steps - self.closed)]
        return History(self.memory, tuple(segments), tuple(self.whole))
