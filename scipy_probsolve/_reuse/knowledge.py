"""What an earlier solve knows that still holds, and the start that follows from it."""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import Array, cast, epsilon, is_complex, zeros_like
from .._backends.system import System
from .._inference.findings import Findings
from .._inference.models import estimate_error
from .._krylov.basis import Pairs
from .._krylov.evidence import Evidence, Inheritance
from .._krylov.method import Measurement, measure, measure_start
from . import subspace
from .solutions import SOLUTIONS, in_precision, with_solution

RELATED = 0.3  # the cosine between two right-hand sides, under which one solution takes under 5% off the next residual
HELPFUL = 0.5  # of the residual; solutions that leave more are unlikely to help next time, and keeping them costs time
# With a changed A, so many solutions are multiplied again: they save about a digit each, or a sixth of a solve.
MOST_REFRESHED, STEPS_PER_REFRESHED = 4, 8
STEPS_THAT_REPAY_SOLUTIONS = 20  # cheap ones; a shorter solve starts from the last solution alone
PRODUCTS_PER_M = 4  # that a step costs where M is not diagonal


class Start(NamedTuple):
    measured: Measurement
    products: int
    deflated: Pairs | None = None
    inheritance: Inheritance = Inheritance()


class Knowledge(NamedTuple):
    deflated: Pairs | None = None
    inheritance: Inheritance = Inheritance()
    products: int = 0  # that it took to check all this against the present A
    to_refresh: int = 0  # solutions that are worth a product each, should A have changed

    def start(self, system: System, b: Array, b_norm: float, x0: Array) -> Start:
        """Move `x0`, which is None for zero, along the known directions."""
        measured = measure_start(system, b, b_norm, x0)
        given, space, solutions = Start(measured, int(measured.x is not None)), system.space, self.inheritance.solutions
        if not b_norm:  # nothing to solve, but the next solve learns from this one
            return given._replace(deflated=self.deflated)
        size, known = given.measured.norm, [pairs for pairs in (solutions, self.deflated) if pairs is not None]
        if not (known and 0 < size < math.inf):
            return given
        first = given.measured.residual * (1 / size)
        expected, move = first, zeros_like(b)
        for pairs in known:
            lengths = space.gram(pairs.S, expected) * pairs.sign
            if pairs is solutions:  # nearly dependent, so conjugate only to a few digits
                lengths = np.linalg.lstsq(pairs.sign * space.gram(pairs.S, pairs.Y), lengths)[0]
            move += space.combine(lengths, pairs.S)
            expected = expected - space.combine(lengths, pairs.Y)
        move = space.projected(move)
        moved = Start(
            measure(system, b, move * size if x0 is None else x0 + move * size), given.products + 1, self.deflated
        )
        seen = moved.measured.residual * (1 / size)
        if space.norm(seen - expected) <= epsilon(b) ** subspace.SAME_MATRIX:
            helped = space.norm(expected) < HELPFUL or x0 is not None
            return moved._replace(inheritance=self.inheritance._replace(solutions=solutions if helped else None))
        system.memo.forget()  # A is not what it was, perhaps so much that the move would raise the energy error
        best = moved if known[0].sign * space.dot(move, seen + first).real > 0 else given
        best = best._replace(products=moved.products, deflated=None)
        return best if solutions is None or not self.to_refresh else self._refreshed(system, b, best, solutions)

    def _refreshed(self, system: System, b: Array, start: Start, solutions: Pairs) -> Start:
        """Multiply the latest solutions by this A. They then extrapolate its drift as well as that of b."""
        space, S = system.space, solutions.rows(0, min(self.to_refresh, solutions.size)).S
        products = start.products + S.shape[0]
        if (pairs := subspace.refreshed(S, system)) is None:
            return start._replace(products=products)
        inheritance = Inheritance(pairs)
        if pairs.size == 1 and start.measured.x is not None:  # a lone solution has nothing to add to the move so far
            return Start(start.measured, products, None, inheritance)
        size = start.measured.norm or 1.0
        lengths = pairs.sign * space.gram(pairs.S, start.measured.residual * (1 / size))
        move = space.projected(space.combine(lengths, pairs.S)) * size
        x = move if start.measured.x is None else start.measured.x + move
        return Start(measure(system, b, x), products + 1, None, inheritance)


def recall(prior: Findings, system: System, b: Array, b_norm: float) -> Knowledge:
    """Return what `prior` knows that is of use for right-hand sides like `b`."""
    first, last = prior.columns[0], prior.columns[-1]
    if is_complex(first.b) and system.dtype.kind != "c":
        return Knowledge()
    count = system.cost.vectors_to_deflate
    if system.cost.storage == "dense" and not subspace.has_outliers(last):
        count = 0
    is_related = _is_related(last, system, b, b_norm)
    if not (count or is_related) or prior.doubt():
        return Knowledge()
    with np.errstate(all="ignore"):  # a prior in other units may overflow; what is not finite is dropped
        at_stake = _steps_at_stake(last, system)
        solutions, is_cheap = in_precision(first.inheritance.solutions, system), system.cost.storage != "dense"
        if solutions is not None and solutions.size == 1 and is_cheap and not count:
            solutions = solutions if at_stake > STEPS_THAT_REPAY_SOLUTIONS else None
        for evidence in prior.columns[-SOLUTIONS:]:
            solutions = with_solution(solutions, evidence, system)
        deflated = subspace.choose(prior, system, count) if count else None
        to_refresh = min(MOST_REFRESHED, int(at_stake / STEPS_PER_REFRESHED))
        if deflated is None or subspace.are_current(deflated, system):
            inheritance = Inheritance(solutions, _error_per_residual(last, system))
            return Knowledge(deflated, inheritance, deflated is not None, to_refresh)
        system.memo.forget()  # multiplying the whole basis again might never be repaid
        return Knowledge(None, Inheritance(solutions), 1, to_refresh) if is_related else Knowledge(products=1)


def _steps_at_stake(evidence: Evidence, system: System) -> float:
    """Return the steps of a solve from zero, counted in products. A good start has shortened the last."""
    norms = evidence.outcome.norms
    if not (0 < norms[-1] < norms[0] and norms[-1] < evidence.b_norm):
        return STEPS_PER_REFRESHED * MOST_REFRESHED
    steps = (len(norms) - 1) * math.log(evidence.b_norm / norms[-1]) / math.log(norms[0] / norms[-1])
    return steps * (1 if system.has_cheap_M else PRODUCTS_PER_M)


def _is_related(evidence: Evidence, system: System, b: Array, b_norm: float) -> bool:
    """Tell, with one inner product, whether earlier solutions can help."""
    if not (b_norm and evidence.b_norm):
        return False
    overlap = system.space.dot(cast(evidence.b, system.dtype), b) / b_norm / evidence.b_norm
    return evidence.inheritance.solutions is not None or not 0 < abs(overlap) < RELATED  # zero may be an underflow


def _error_per_residual(evidence: Evidence, system: System) -> tuple[float, float] | None:
    outcome = evidence.outcome
    if not evidence.steps or not outcome.norms[-1]:
        return evidence.inheritance.error_per_residual
    estimate, residual = estimate_error(evidence, system.space), max(outcome.norms[-1], outcome.gap)
    return estimate.energy / residual, estimate.l2 / residual
