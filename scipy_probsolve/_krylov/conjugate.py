"""Conjugate gradients as a `Method`: the recurrence, with its scaling, checkpoints and deflation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._arrays import Array, copy_of, epsilon, zeros_like
from .._backends import count_work
from .._backends.base import Backend
from .._backends.space import Space
from . import diagnosis
from .cg import Recurrence
from .checkpoints import FEW, Checkpoints, History, Memory, thinned
from .deflation import Deflation, DeflationSpace
from .evidence import Evidence, Inheritance, Outcome
from .lanczos import Lanczos
from .method import Exhausted, Measurement, Misled, is_far_off, measure
from .scaling import Scaling, factor_for_A, factor_for_M, residual_unit

SHORT_SOLVE = 20  # steps; in fewer, one more product with a costly M would show in the time
BASIS_ROUNDING = 5  # times the run's own: what projecting on an ill-conditioned basis leaves in the residual
NEGLIGIBLE_GAP = 1e-4  # of the residual; it is not worth finding out where a smaller one lies


class Drift(NamedTuple):
    """What the true residual showed beyond the recursive one, when last compared. It is over the run's unit."""

    gap_M: float = 0.0  # their distance in the norm of M
    gap_felt: float = 0.0  # the 2-norm of M times their difference, on the rows where the error lies
    known: tuple[float, float] = (0.0, 0.0)  # the energy and the 2-norm of an error that no coefficient shows
    white: float = 1.0  # the share of the gap that has no other account in `known`
    most_M: float = 0.0  # the most that M may make of a gap of this size, in its norm


@dataclass(frozen=True, kw_only=True)
class ConjugateEvidence(Evidence):
    history: History
    direction: Array  # the next one if the last run is turned, and else the last one
    drift: Drift

    def scaled_observations(self) -> tuple[Array, Array]:
        return self.history.observations(self.deflation, self.b)

    def indefiniteness(self, plain: bool = False) -> str:
        if self.ahead is not None:
            return self.ahead.indefiniteness(plain)
        return diagnosis.indefiniteness(self.lanczos, self.outcome.norms, self.scaling.unit, epsilon(self.b), plain)

    def is_conjugate(self, space: Space) -> bool:
        return diagnosis.are_conjugate(self.history.segments, self.drops(), space)

    def asymmetry(self, space: Space) -> str:
        return diagnosis.observed_asymmetry(self.history.segments, self.outcome, space)


class ConjugateMethod:
    """`columns` is how many right-hand sides share the memory."""

    # Set at each start.
    recurrence: Recurrence
    scaling: Scaling
    checkpoints: Checkpoints

    def __init__(
        self,
        backend: Backend,
        b: Array,
        b_norm: float,
        memory: Memory,
        deflation: DeflationSpace | None,
        inheritance: Inheritance,
        columns: int = 1,
    ) -> None:
        self.backend, self.system, self.b, self.b_norm = backend, backend.system, b, b_norm
        self.memory, self.inheritance, self.columns = memory, inheritance, columns
        self.deflation = None if deflation is None else Deflation(backend, deflation, memory.reorthogonalised)
        # With a cheap M, ρ comes with the residual's norm. Across ranks or on a device they must share a reduction.
        self.turns_at_once = self.system.has_cheap_M or not backend.sums_are_whole
        self.products = self._counted = 0
        self.steps = 0  # for which there are coefficients
        self.finished_runs: list[Lanczos] = []
        self.is_spoilt = False  # whether a bad basis has made the coefficients worthless
        self.drift = Drift()

    def take_up(self, past: ConjugateEvidence, x: Array) -> None:
        """Go on from where `past` ended, with its steps added to `x`."""
        *self.finished_runs, run = past.lanczos
        self.steps, self.drift, self.is_spoilt = past.steps, past.drift, False
        self._counted = past.steps
        self.deflation = past.deflation and Deflation(self.backend, past.deflation, self.memory.reorthogonalised)
        self._scale(past.scaling)
        self.checkpoints = Checkpoints(self.backend, past.history, past.scaling.unit, x, past.residual)
        self.backend.load(past.residual, past.direction)
        self.recurrence = Recurrence(self.deflation or self.backend, list(run.alphas), list(run.rhos))

    def fork(self, past: Evidence) -> "ConjugateMethod":
        """Return a method that goes on from `past` beside this one. Its x is the move from there."""
        assert isinstance(past, ConjugateEvidence)
        fork = type(self)(self.backend.sibling(), self.b, self.b_norm, FEW, None, self.inheritance)
        history = History(FEW, tuple(thinned(list(past.history.segments), FEW.segments)))
        fork.take_up(replace(past, history=history), None)
        return fork

    # Stepping.

    def step(self, product: Array = None) -> float:
        """Take one step. A caller that has read the `direction` may pass its product with A."""
        recurrence, deflation = self.recurrence, self.deflation
        if len(recurrence.rhos) == len(recurrence.alphas):
            self._turn()
        self.products += 1
        recurrence.advance(product)
        if self.checkpoints.keeps_whole:
            self.checkpoints.keep_whole(recurrence.alphas[-1], self.columns)
        if self.turns_at_once or (deflation is not None and deflation.keeping):
            recurrence.turn()
        square = self.backend.square.real
        norm = self.count_step(square)
        if deflation is None:
            return norm
        if deflation.spans_all or (deflation.active and self._rises_from_rounding()):
            raise Exhausted(norm)
        if deflation.misleads(recurrence.alphas, recurrence.rhos, square):
            deflation.drop()
            self.is_spoilt = True
            raise Misled(norm)
        return norm

    def _rises_from_rounding(self) -> bool:
        """Projected directions cannot remove the rounding in the residual, and then make it grow."""
        rhos = [abs(rho) for rho in self.recurrence.rhos[-3:]]
        if len(rhos) < 3 or not rhos[0] < rhos[1] < rhos[2]:
            return False
        return math.sqrt(rhos[0]) < BASIS_ROUNDING * self.recurrence.frozen().likely_gap(epsilon(self.b))

    def count_step(self, square: float) -> float:
        """Do what is due after a step that left rᴴr at `square`, and return the residual's norm."""
        self.steps += 1
        if self.steps == 1:
            self._rescale(1.0, factor_for_A(self.recurrence.alphas[0], self.backend.gain, self.system.dtype))
        if self.steps >= self.checkpoints.due:
            self.checkpoints.close(self.steps)
        return self.scaling.unit * math.sqrt(square)

    def direction(self) -> Array:
        """Return the next direction, which is valid until the next step."""
        if len(self.recurrence.rhos) == len(self.recurrence.alphas):
            self._turn()
        self.backend.flush()
        return self.backend.p

    def _turn(self) -> None:
        is_first = not (self.steps or self.recurrence.rhos)
        if is_first and self.deflation is not None:
            self.deflation.clean()
        self.recurrence.turn()
        if is_first and not self.system.has_cheap_M:
            self._rescale(factor_for_M(self.recurrence.rhos[0]), 1.0)

    def _scale(self, scaling: Scaling) -> None:
        self.scaling = scaling
        self.backend.gain = scaling.M_unit / self.system.M_unit * scaling.gain

    def _rescale(self, for_M: float, for_A: float) -> None:
        """Go on as if M had been multiplied by both from the start."""
        if (factor := for_M * for_A) == 1:
            return
        self.backend.flush()
        self.backend.p *= factor
        self.recurrence.rhos = [rho * factor for rho in self.recurrence.rhos]
        self.recurrence.alphas = [alpha / factor for alpha in self.recurrence.alphas]
        self._scale(Scaling(self.scaling.unit, self.scaling.M_unit * for_M, self.scaling.gain * for_A))

    # The rest of a `Method`.

    def measure(self, x: Array) -> Measurement:
        self.products += 1
        return measure(self.system, self.b, x)

    def restart(self, start: Measurement, afresh: bool = False) -> None:
        # What was learnt around a far-off start is all rounding at the size of the solution.
        if self.steps and not (afresh or is_far_off(max(start.norm, self.scaling.unit), self.b_norm, epsilon(self.b))):
            self.checkpoints.close(self.steps)
            self.finished_runs.append(self.recurrence.frozen())
            history = self.checkpoints.freeze(self.steps, None, None)
        else:
            self._scale(Scaling(residual_unit(start.norm, self.system.dtype), self.system.M_unit))
            self.finished_runs, self.is_spoilt, history = [], False, History(self.memory)
            self.drift = Drift()
        if self.deflation is not None and self.steps:
            self.deflation.retire()  # it needs a residual that is orthogonal to the basis, and this one is not
        residual = start.residual * (1 / self.scaling.unit)
        self.checkpoints = Checkpoints(self.backend, history, self.scaling.unit, start.x, residual)
        self.steps = self.checkpoints.closed
        self.backend.load(residual)
        self.recurrence = Recurrence(self.deflation or self.backend, [], [])

    def estimate(self) -> Array:
        return self.checkpoints.estimate()

    def salvage(self) -> Array:
        for x in (self.estimate(), self.checkpoints.base):
            if x is not None and self.system.space.norm(x) < math.inf:
                return x
        return zeros_like(self.b)

    def compare(self, measured: Measurement) -> float:
        system, space, unit = self.system, self.system.space, self.scaling.unit
        gap = measured.residual * (1 / unit)
        known = (0.0, 0.0) if self.deflation is None else self.deflation.error_along_inherited(gap)
        gap -= self.backend.r
        size = in_M = most_M = felt = space.norm(gap)
        if size:
            gap *= 1 / size
            weighted = system.precondition(gap)
            if system.M is not None:
                in_M, felt = size * math.sqrt(abs(space.dot(gap, weighted))), size * space.norm(weighted)
                # M may stretch a few directions most, and rounding may have hidden the gap's part along just those.
                most_M = in_M if system.has_cheap_M or not in_M else felt / in_M * size
            if size * unit > NEGLIGIBLE_GAP * measured.norm:
                felt = min(felt, size * self._on_moving_rows(weighted))
        gain = self.backend.gain
        self.drift = Drift(in_M * math.sqrt(gain), felt * gain, known, 1.0, most_M * math.sqrt(gain))
        return size * unit

    def _on_moving_rows(self, v: Array) -> float:
        """Return the norm that v would have if all rows were like those where x still moves. Stiff rows hold much
        rounding, and little error."""
        move, space = self.checkpoints.latest_move(self.steps)[0], self.system.space
        size = space.norm(move)
        return space.norm(v * (move / size)) * math.sqrt(space.size) if 0 < size < math.inf else math.inf

    def expect(self, steps: float) -> bool:
        return self.backend.expect(steps)

    def rest(self) -> None:
        if self.steps > self._counted:
            count_work(self.system, self.steps - self._counted)
        self._counted = self.steps
        self.backend.rest()

    def indefiniteness(self, norms: Sequence[float]) -> str:
        """Describe what the present run plainly shows against a definite A and M."""
        return diagnosis.indefiniteness(
            [self.recurrence.frozen()], norms, self.scaling.unit, epsilon(self.b), plain=True
        )

    def turned_run(self) -> Lanczos:
        if len(self.recurrence.rhos) == len(self.recurrence.alphas):
            self._turn()
        return self.recurrence.frozen()

    def freeze(self, x: Array, outcome: Outcome, copy: bool) -> ConjugateEvidence:
        backend, M_weight = self.backend, math.nan
        if self.steps and (self.steps >= SHORT_SOLVE if outcome.info == 0 else (outcome.info or 0) >= 0):
            self.direction()  # the last ρ and the next direction sharpen the error bars
        elif not self.steps and self.system.has_cheap_M:
            residual = self.checkpoints.residual
            M_weight = self.system.M_weight(residual, outcome.norms[-1] / self.scaling.unit) / self.system.M_unit**0.5
        backend.flush()
        r, p, s = map(copy_of, (backend.r, backend.p, backend.s)) if copy else (backend.r, backend.p, backend.s)
        return ConjugateEvidence(
            b=self.b,
            b_norm=self.b_norm,
            x=x,
            outcome=outcome,
            residual=r,
            M_weight=M_weight,
            scaling=self.scaling,
            lanczos=(*self.finished_runs, self.recurrence.frozen()),
            deflation=None if self.deflation is None else self.deflation.freeze(),
            inheritance=self.inheritance,
            history=self.checkpoints.freeze(self.steps, s, r),
            direction=p,
            drift=self.drift,
        )
