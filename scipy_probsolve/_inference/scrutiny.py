"""The further products that a run's error bars need. They never change x.

Look-ahead goes on with the same iteration. A second opinion starts another on A e = r: with multigrid or an
exact factor where an eigenvalue may have hidden from the first, or with Jacobi where rows in different units may have.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from .._arrays import epsilon
from .._backends import choose_backend
from .._backends.system import System
from .._krylov.checkpoints import FEW
from .._krylov.conjugate import ConjugateMethod
from .._krylov.diagnosis import PROBES
from .._krylov.driver import Driver
from .._krylov.evidence import Evidence, Inheritance, Outcome
from .._krylov.method import Exhausted, Interruption, Measurement
from .._krylov.scaling import underflow
from .._krylov.sweeps import SharedProduct, one_by_one
from .._preconditioners.opinion import strong_system
from . import error_size
from .models import estimate_error

STEADY_UNREST, STEADY_STEPS = 0.7, 8  # a run that is this sure of itself, and this long, needs no look-ahead
FEWEST_STEPS = 2  # one step shows only the largest eigenvalue in what is left
# The most steps: enough to get past a plateau of a short run, then a share of the run that falls as it grows.
MOST_STEPS, SHORT_SHARE, LONG_STEPS, LONG_SHARE = 10, 0.22, 30, 0.03
ERRATIC_UNREST, ERRATIC_STEPS = 2.0, 30  # a run that is still this unsure by then may take so many
ENOUGH = 2  # times the part of the error that the steps have found; once the rest cannot be more, they stop
COLLAPSE = 0.5  # as a power of eps: the share of the residual that a step leaves if it meets only one eigenvalue
LOOK_GROWTH = 1.4  # between looks at that
SURPRISE = 1 / 3  # of the run's own estimate; a second opinion whose first steps find less is dropped
SETTLED = 0.01  # of rᴴM r; a strong M that gets this far has found the error, whatever the run itself suggests
LIGHT = FEW._replace(pairs=4, segments=3)  # all that the shape of an error needs


def most_steps(iterations: int) -> int:
    return max(MOST_STEPS, int(min(SHORT_SHARE * iterations, LONG_STEPS + LONG_SHARE * iterations)))


class Scout:
    """Steps a method from `fewest` to about `most` times, and stops in between once it has seen enough."""

    def __init__(self, method: ConjugateMethod, outcome: Outcome, fewest: int, most: int) -> None:
        self.method, self.outcome, self.norms = method, outcome, list(outcome.norms)
        self.first, self.taken, self.next_look, self.most = len(method.recurrence.alphas), 0, fewest, most
        self.utmost = most if fewest == most else max(most, ERRATIC_STEPS)
        self.floor = underflow(method.scaling.unit, method.system.dtype)
        self.is_done = not (most and self.floor < self.norms[-1] < math.inf)

    def step(self, move: Callable[[], float] | None = None) -> None:
        try:
            self.norms.append(self.method.step() if move is None else move())
        except Interruption as interruption:
            self.norms += [interruption.norm] if isinstance(interruption, Exhausted) else []
            self.taken += isinstance(interruption, Exhausted)
            self.is_done = True
            return
        self.taken += 1
        self.is_done = self.taken >= self.utmost or not self.floor < self.norms[-1] < math.inf
        if not self.is_done and self.taken >= self.next_look:
            self.next_look = max(self.taken + 1, int(LOOK_GROWTH * self.taken))
            self.next_look = min(self.next_look, self.most) if self.taken < self.most else self.next_look
            self.is_done = self._has_seen_enough()

    def _has_seen_enough(self) -> bool:
        run = self.method.turned_run()
        if self.taken < self.most and self.method.system.has_cheap_M and self._has_collapsed():
            return False  # it was the rounding of far larger rows, which may hide more for some steps yet
        seen = error_size.trend(run)
        if self.taken >= self.most and seen.unrest < ERRATIC_UNREST:
            return True
        rest = seen.c * math.sqrt(seen.swing * 2 * run.smoothed[-1])
        return rest < ENOUGH * run.distance_since(self.first) * 0.1**seen.unrest

    def has_found_most(self) -> bool:
        run = self.method.turned_run()
        return bool(self.taken) and run.smoothed[-1] < SETTLED * run.smoothed[0]

    def _has_collapsed(self) -> bool:
        least = epsilon(self.method.b) ** COLLAPSE
        return any(after < least * before for before, after in pairwise(self.norms[-self.taken - 1 :]))

    def run(self, steps: float = math.inf) -> None:
        while not self.is_done and self.taken < steps:
            self.step()

    def findings(self) -> Evidence | None:
        """Return the evidence, whose x is the part of the error that the steps have found."""
        method = self.method
        method.rest()
        if method.is_spoilt or not self.norms[-1] < math.inf:
            return None
        outcome = self.outcome._replace(info=None, norms=tuple(self.norms), true_norm=math.nan)
        evidence = method.freeze(method.estimate(), outcome, copy=False)
        return evidence if method.system.space.norm(evidence.x) < math.inf else None


def scrutinised(
    drivers: Sequence[Driver],
    columns: Sequence[Evidence],
    lookahead: int | None,
    confirming: bool = False,
    is_carried: bool = False,
) -> list[Evidence]:
    """Add to each column's evidence what `lookahead` asks for. With `confirming`, a claim rests on the result.

    If the error `is_carried`, a rough solve for it follows, which does the work of a look-ahead.
    """
    columns, scouts = list(columns), {}
    try:
        for j, (driver, evidence) in enumerate(zip(drivers, columns, strict=True)):
            outcome = evidence.outcome
            if (
                outcome.doubt
                or evidence.ahead
                or evidence.second
                or evidence.takes_prior_at_its_word
                or not evidence.b_norm
            ):
                continue
            is_free = lookahead == 0 or (lookahead is None and not (confirming or driver.may_spend))
            most = 0 if is_free else lookahead or most_steps(outcome.iterations)
            columns[j], spent = _with_second_opinion(driver, evidence, most, lookahead, confirming)
            if most > spent and isinstance(driver.method, ConjugateMethod) and not columns[j].is_settled:
                fewest = most - spent if lookahead else _fewest_steps(evidence, driver.system, confirming)
                if fewest and (lookahead or not is_carried):
                    most = fewest if _has_solved_at_once(evidence, driver.system) and not confirming else most - spent
                    scouts[j] = Scout(driver.method.fork(evidence), outcome, fewest, most)
        _run_together(list(scouts.values()))
    finally:
        for scout in scouts.values():
            scout.method.rest()
    for j, scout in scouts.items():
        drivers[j].method.products += scout.method.products
        ahead = scout.findings()
        # A change of sign in steps on rounding proves nothing.
        if ahead is not None and scout.taken and not (columns[j].is_at_rounding and ahead.indefiniteness()):
            columns[j] = replace(columns[j], ahead=ahead)
    return [
        evidence
        if evidence.outcome.products == driver.method.products
        else replace(evidence, outcome=evidence.outcome._replace(products=driver.method.products))
        for driver, evidence in zip(drivers, columns, strict=True)
    ]


def _has_solved_at_once(evidence: Evidence, system: System) -> bool:
    return evidence.steps == 1 and getattr(system.given_M, "sees_every_eigenvalue", False) and evidence.is_at_rounding


def _fewest_steps(evidence: Evidence, system: System, confirming: bool) -> int:
    outcome, steps = evidence.outcome, len(evidence.lanczos[-1].alphas)
    if evidence.has_met_every_eigenvalue(system.space.size):
        return 0
    if evidence.steps == 1 and evidence.is_at_rounding and not system.has_cheap_M:
        return 1  # M seems to be the inverse, which one more step shows
    if confirming:
        return most_steps(outcome.iterations) // 2
    if not evidence.steps:
        return 0 if evidence.inheritance.error_per_residual else FEWEST_STEPS
    if steps < STEADY_STEPS or error_size.trend(error_size.completed_runs(evidence)[-1]).unrest > STEADY_UNREST:
        return FEWEST_STEPS
    return 0


def _run_together(scouts: Sequence[Scout]) -> None:
    if not scouts:
        return
    first = scouts[0].method
    shares = len(scouts) > 1 and first.system.shares_products(first.b)
    sweep = SharedProduct(first.system, {scout: scout.method for scout in scouts}) if shares else one_by_one
    while running := [scout for scout in scouts if not scout.is_done]:
        sweep(running)


def _with_second_opinion(
    driver: Driver, evidence: Evidence, most: int, lookahead: int | None, confirming: bool
) -> tuple[Evidence, int]:
    """Return the evidence with another preconditioner's view of the error, if that may differ, and its products."""
    own, exactly, was_tried = driver.system, lookahead is not None, driver.system.memo.opinion is not None
    strong = strong_system(own, evidence.b, evidence.outcome.iterations, confirming) if most and not exactly else None
    driver.method.products += PROBES * (own.memo.opinion is not None and not was_tried)  # for the symmetry of A
    # Another method has no run that could be continued.
    is_first = bool(most) and not (isinstance(driver.method, ConjugateMethod) or evidence.is_at_rounding)
    if (system := strong or own.rescaled() or (own if is_first else None)) is None:
        return evidence, 0
    r = evidence.residual * evidence.scaling.unit if driver.measured is None else driver.measured.residual
    norm = system.space.norm(r)
    if not 0 < norm < math.inf:
        return evidence, 0
    driver.method.rest()
    method = ConjugateMethod(choose_backend(system, r, most)(), r, norm, LIGHT, None, Inheritance())
    method.restart(Measurement(None, r, norm))
    method.direction()  # even with no step, r over the diagonal is a first idea of the error
    most = -(-most // (1 if is_first else 2)) if exactly else min(most, MOST_STEPS) if strong else most
    fewest = most if exactly else FEWEST_STEPS
    scout, is_telling = Scout(method, Outcome(None, "", "", 0, (norm,), math.nan, 0.0, norm, 0.0), fewest, most), True
    try:
        scout.run(fewest)
        if not (scout.is_done or strong or is_first):
            expected = estimate_error(evidence, system.space).l2
            is_telling = system.space.norm(method.estimate()) > SURPRISE * expected or expected == math.inf
        if is_telling:
            scout.run()
    finally:
        method.rest()
    driver.method.products += method.products
    second = scout.findings() if is_telling else None
    if second is not None and not second.indefiniteness():
        is_settled = strong is not None and scout.norms[-1] < math.inf and scout.has_found_most()
        evidence = replace(evidence, second=second, is_settled=is_settled)
    return evidence, method.products
