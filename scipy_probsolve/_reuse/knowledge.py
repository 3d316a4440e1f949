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


class Start(NamedTuple):
    measured: Measurement
    products: int
    deflated: Pairs | None = None
    inheritance: Inheritance = Inheritance()


class Knowledge(NamedTuple):
    deflated: Pairs | None = None
    inheritance: Inheritance = Inheritance()
    products: int = 0  # that it took to check all this against the present A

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
        return (
            moved if known[0].sign * space.dot(move, seen + first).real > 0 else given._replace(products=moved.products)
        )


def recall(prior: Findings, system: System, b: Array, b_norm: float) -> Knowledge:
    """Return what `prior` knows that is of use for right-hand sides like `b`."""
    first, last = prior.columns[0], prior.columns[-1]
    if is_complex(first.b) and system.dtype.kind != "c":
        return Knowledge()
    count = system.cost.vectors_to_deflate
    if system.cost.storage == "dense" and not subspace.has_outliers(last):
        count = 0
    if not (count or _is_related(last, system, b, b_norm)) or prior.doubt():
        return Knowledge()
    with np.errstate(all="ignore"):  # a prior in other units may overflow; what is not finite is dropped
        solutions = in_precision(first.inheritance.solutions, system)
        for evidence in prior.columns[-SOLUTIONS:]:
            solutions = with_solution(solutions, evidence, system)
        deflated = subspace.choose(prior, system, count) if count else None
        if deflated is None or subspace.are_current(deflated, system):
            return Knowledge(deflated, Inheritance(solutions, _error_per_residual(last, system)), deflated is not None)
        system.memo.forget()
        return Knowledge(subspace.refreshed(deflated, system), Inheritance(solutions), 1 + deflated.size)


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
