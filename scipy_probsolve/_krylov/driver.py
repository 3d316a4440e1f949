"""When the iteration for one right-hand side stops, restarts or has broken down, whichever method moves it."""

import math
from collections.abc import Callable
from dataclasses import replace

from .._arrays import Array, limits, zeros_like
from . import diagnosis, failure, forecast
from .conjugate import ConjugateEvidence, ConjugateMethod
from .evidence import Evidence, Outcome
from .method import Breakdown, Exhausted, Halt, Measurement, Method, Misled, is_far_off
from .scaling import underflow
from .stopping import Rule

STEPS_PER_UNKNOWN = 10  # SciPy's default limit
FLOOR_PER_EPS = 1 / 8  # of a start's residual; the rounding of the first step alone leaves more than this
FLOOR_PER_GAP = 1 / 16  # a restart cannot be expected to beat the last run's gap by more
PROGRESS = 1 / 2  # a run from one true residual to the next that leaves more than this has stalled
GAIN = 1 / 4  # a restart that leaves more of the true residual has only traded one rounding for another, often a worse
WAIT_STEPS, WAIT_SHARE = 10, 0.15  # after which x is compared again, or a claim that failed its test is made again
STILL_EPS = 4  # of x; it has stopped moving if such a wait has changed it by less
REBOUND = 4  # a residual this far above its lowest may mean an unfit matrix, which is then looked for at no product
# After a load, the same A gives the saved residual to within this share of it, so many gaps, and so many eps of b.
SAME_RESIDUAL, SAME_GAPS, SAME_EPS = 0.01, 10, 100


class Driver:
    """Call `start` or `resume`, then `step` until `info` is set.

    `measured` is dropped at each step and only ever set by computing b − A x. A success needs it, and returns its x.
    So no solve succeeds on the residual of another x than the one that the caller gets.
    """

    def __init__(self, method: Method, rule: Rule, maxiter: int | None) -> None:
        self.method, self.system, self.b_norm, self.rule = method, method.system, method.b_norm, rule
        self.eps = limits(self.system.dtype).eps
        self.limit_is_callers = maxiter is not None
        self.limit = STEPS_PER_UNKNOWN * self.system.space.size if maxiter is None else maxiter
        self.info: int | None = None
        self.message, self.doubt, self.warning = "still running", "", ""
        self.norms: list[float] = []
        self.measured: Measurement | None = None
        self.gap, self.start_norm, self.floor = 0.0, math.inf, 0.0  # see `Outcome`
        self.origin: Measurement | None = None  # where the first run began
        self.start_x: Array = None  # where the latest one did
        self.fallback: ConjugateEvidence | None = None  # from before the restarts that have gained nothing yet
        self.confirmed: Evidence | None = None  # with which the rule has tested its success
        self.earlier_x: Array = None  # kept once the residual is under its floor, to see whether x still moves
        self.may_spend = True  # further products on the error bars; not if the caller has ended the solve
        self.verifications = 0  # after each that fails, the recursive residual must fall twice as far
        # Nothing needs a look while the residual lies between `aim` and `ceiling`, until the step `next_look`.
        self.aim, self.ceiling, self.next_look = 0.0, math.inf, 0.0
        may_convert = self.system.cost.conversion_repays(self.limit + self.system.memo.steps)
        self.next_review, self.next_forecast = 0.0, forecast.FIRST_FORECAST if may_convert else math.inf
        self.next_checkup, self.next_comparison = float(failure.FIRST_CHECKUP), math.inf

    @property
    def iterations(self) -> int:
        return len(self.norms) - 1

    # Starting.

    def start(self, start: Measurement) -> None:
        self.norms.append(start.norm)
        if not start.norm < math.inf:
            self.method.restart(Measurement(start.x, zeros_like(start.residual), 0.0))
            return self._fail("the product of A and x0 is not finite")
        self.origin = start
        self._restart(start)
        self._proceed()
        if self.info is not None and not self.method.products:
            diagnosis.require_finite(self.system)

    def resume(self, past: Evidence, check: bool) -> None:
        """Go on from an earlier end. With `check`, first make sure that A is the matrix that led there."""
        outcome = past.outcome
        self._take_over(outcome)
        self.limit += outcome.iterations
        self.next_forecast += outcome.iterations
        self.next_checkup = failure.next_checkup(outcome.iterations)
        if check and outcome.true_norm >= 0 and self.b_norm:
            self.measured = self.method.measure(past.x)
            slack = SAME_RESIDUAL * outcome.true_norm + SAME_GAPS * self.gap + SAME_EPS * self.eps * self.b_norm
            if not abs(self.measured.norm - outcome.true_norm) <= slack:
                raise ValueError("A is not the matrix of the saved solve: it gives another residual")
        self._proceed()

    def _take_over(self, past: Outcome) -> None:
        self.norms, self.doubt = list(past.norms), past.doubt
        self.gap, self.start_norm, self.floor = past.gap, past.start_norm, past.floor

    def _restart(self, start: Measurement, floor: float = 0.0, afresh: bool = False) -> None:
        self.measured, self.start_x, self.start_norm, self.norms[-1] = start, start.x, start.norm, start.norm
        self.floor, self.next_comparison = max(FLOOR_PER_EPS * self.eps * start.norm, floor), math.inf
        self.method.restart(start, afresh)

    def _proceed(self) -> None:
        """Decide whether a new or resumed iteration has anything to do."""
        self.ceiling = max(self.norms[0], self.start_norm) / self.eps
        measured, at_limit = self.measured, self.iterations >= self.limit
        allowance = self._allowance(self.norms[-1] if measured is None else measured.norm)
        if measured is None and (self.norms[-1] <= allowance or at_limit or self._is_spent(self.norms[-1])):
            self._verify()
        elif measured is not None and measured.norm <= allowance and self._is_confirmed():
            self._succeed()
        elif at_limit:
            self._give_up()
        elif self.norms[-1] <= underflow(self.start_norm, self.system.dtype):
            self._verify()
        else:
            self._plan(allowance, patient=measured is not None and measured.norm <= allowance)

    # Stepping.

    def step(self, move: Callable[[], float] | None = None) -> None:
        """Take the method's step, or `move` in its place, and stop if it is time."""
        self.measured = None
        try:
            norm = self.method.step() if move is None else move()
        except Breakdown as breakdown:
            if not (breakdown.finite and self.norms[-1] < FLOOR_PER_EPS * self.eps * self.start_norm):
                return self._fail(breakdown.why, breakdown.finite)
            self.floor = self.norms[-1]  # it has underflowed
            return self._verify()
        except Halt as halt:
            return self.halt(halt.why)
        except Misled as misled:
            return self._start_afresh(misled.norm)
        except Exhausted as exhausted:
            self.norms.append(exhausted.norm)
            self.floor = exhausted.norm
            return self._verify()
        self.norms.append(norm)
        if not (self.aim < norm < self.ceiling and len(self.norms) <= self.next_look):
            self._look(norm)

    def _look(self, norm: float) -> None:
        steps = self.iterations
        if not norm < self.ceiling:
            return self._fail("the residual grew without bound", finite=norm < math.inf)
        if steps >= self.limit:
            return self._verify()
        if norm > self.aim and steps >= self.next_forecast:
            wanted = self.method.expect(min(forecast.steps_to_come(self.norms, self.aim), self.limit - steps))
            self.next_forecast = forecast.next_forecast(steps) if wanted else math.inf
        if steps >= self.next_checkup:
            self.next_checkup = failure.next_checkup(steps)
            if failure.stands_still(self.norms) and self._ends_as_hopeless():
                return None
        if self._is_spent(norm):
            return self._verify()
        if norm > self.aim and steps < self.next_review:
            return self._schedule()
        allowance = self._allowance(norm)
        return self._plan(allowance) if norm > allowance / 2**self.verifications else self._verify()

    def _is_spent(self, norm: float) -> bool:
        """Tell whether more steps can no longer improve x.

        The residual's floor is that of its largest rows. Small ones may have far to go, so x itself must stand still.
        """
        lowest, steps = underflow(self.start_norm, self.system.dtype), self.iterations
        if norm <= self.floor:
            is_firm = self.floor > FLOOR_PER_EPS * self.eps * self.start_norm or norm <= lowest
            if is_firm or is_far_off(self.start_norm, self.b_norm, self.eps):
                return True
            self.floor, self.earlier_x = lowest, None
        elif steps < self.next_comparison:
            return False
        x, size = self.method.estimate(), self.system.space.norm
        if self.earlier_x is not None and size(x - self.earlier_x) <= STILL_EPS * self.eps * size(x):
            self.floor = norm
            return True
        self.earlier_x, self.next_comparison = x, steps + self._wait()
        return False

    def _wait(self) -> int:
        return max(WAIT_STEPS, int(WAIT_SHARE * self.iterations))

    def _allowance(self, norm: float) -> float:
        return self.rule.allowance(self, norm) if norm else 0.0

    def _plan(self, allowance: float, patient: bool = False) -> None:
        """Choose the next review. If `patient`, the run has just proved too sure of itself, and cannot bring it on."""
        if patient:
            aim, review = 0.0, float(self.iterations + self._wait())
        else:
            aim, review = self.rule.next_review(self, allowance / 2**self.verifications)
        self.aim, self.next_review = max(aim, self.floor), min(review, self.limit)
        self._schedule()

    def _schedule(self) -> None:
        self.next_look = min(self.next_review, self.next_forecast, self.next_checkup, self.next_comparison)

    # Judging by the true residual.

    def _is_confirmed(self) -> bool:
        if self.rule.needs_beliefs:
            self.confirmed = self.rule.confirmed(self)
        return self.confirmed is not None or not self.rule.needs_beliefs

    def _take_measurement(self) -> Measurement | None:
        measured = self.method.measure(self.method.estimate())
        if not measured.norm < math.inf:
            self._fail("x, or its product with A, is not finite")
            return None
        self.measured, self.gap = measured, self.method.compare(measured)
        return measured

    def _verify(self, halt: str = "") -> None:
        """Finish, go on, or restart from the true residual. With `halt`, finish in any case."""
        if (measured := self._take_measurement()) is None:
            return
        norm, recursive = measured.norm, self.norms[-1]
        allowance = self._allowance(norm)
        self.verifications += 1
        self.may_spend = not (halt or (self.limit_is_callers and self.iterations >= self.limit))
        if norm <= allowance and self._is_confirmed():
            self._succeed()
        elif halt:
            self._finish(halt)
        elif self.iterations >= self.limit:
            self._give_up()
        elif recursive > self.floor and (self.rule.needs_beliefs or self.gap < allowance / 2):
            self._plan(allowance * min(recursive / norm, 1.0) if norm else 0.0, patient=norm <= allowance)
        elif self._has_run_away(self.freeze(copy=False), self.gap):
            self._finish(f"stopped at step {self.iterations}", probe=True)
        elif not 0 < norm <= PROGRESS * self.start_norm:
            self._stall(norm)
        else:
            self._refine(measured)
            self._plan(allowance)

    def _refine(self, measured: Measurement) -> None:
        """Restart from the true residual, which may or may not prove better than the recursive one."""
        if self.fallback is None or measured.norm < GAIN * self.fallback.outcome.true_norm:
            evidence = self.freeze(copy=True)
            self.fallback = evidence if isinstance(evidence, ConjugateEvidence) else None
        # The gap shows the attainable residual, unless it is the rounding of a start that was far off.
        self._restart(measured, 0.0 if is_far_off(self.start_norm, self.b_norm, self.eps) else FLOOR_PER_GAP * self.gap)

    def _start_afresh(self, norm: float) -> None:
        self.norms.append(norm)
        if (measured := self._take_measurement()) is None:
            return
        if self._has_run_away(self.freeze(copy=False), self.gap):
            self._finish(f"stopped at step {self.iterations}", probe=True)
        else:
            self._restart(measured, self.floor, afresh=True)
            self._proceed()

    # Ending.

    def halt(self, why: str) -> None:
        self.may_spend = False
        if self.measured is None:
            self._verify(halt=why)
        else:
            self._finish(why)

    def _succeed(self) -> None:
        assert self.measured is not None
        self.info, self.message = 0, f"reached {self.rule.goal}"
        self.method.rest()

    def _give_up(self) -> None:
        self.may_spend = not self.limit_is_callers
        self._finish(f"reached the limit of {self.limit} iterations before {self.rule.goal}", probe=self.may_spend)

    def _stall(self, norm: float) -> None:
        past, method = self.fallback, self.method
        if past is not None and norm > GAIN * past.outcome.true_norm and isinstance(method, ConjugateMethod):
            method.take_up(past, past.x)
            self._take_over(past.outcome)
            self.measured = method.measure(past.x)
            norm = self.measured.norm
        message, precision = f"stalled at a relative residual of {norm / self.b_norm:.1e}", self.system.dtype.name
        if norm > self.eps**failure.NO_DIGITS * max(self.b_norm, self.norms[0]):
            if not isinstance(method, ConjugateMethod):  # a prior may have squared the condition number
                self.doubt = f"{message}, because A is singular or too ill-conditioned in {precision} precision"
                return self._finish(self.doubt, probe=True)
            self.method.products += diagnosis.PROBES
            return self._finish(message, cause=failure.cause(self.system, self.freeze(copy=False), True, True))
        message = f"{message}, the limit of {precision} precision, before {self.rule.goal}"
        return self._finish(message, probe=norm > self.eps**0.5 * self.b_norm)

    def _ends_as_hopeless(self) -> bool:
        """The residual stands still. That alone proves nothing, so end only if A or M is plainly unfit."""
        evidence = self.freeze(copy=False)
        is_indefinite = bool(evidence.indefiniteness())
        if (is_indefinite or self._has_run_away(evidence, None)) and self._take_measurement() is not None:
            is_swamped = is_indefinite and self.gap > failure.SWAMPED * min(self.norms)
            if is_swamped or (self._has_run_away(evidence, self.gap) and not self._may_yet_be_right(min(self.norms))):
                self._finish(f"stopped at step {self.iterations}", probe=True)
        if self.info is None and not evidence.is_conjugate(self.system.space):
            self.method.products += diagnosis.PROBES
            if cause := failure.asymmetry(self.system, evidence.b):
                self._finish(f"made no headway in {self.iterations} steps", cause=cause)
            self.next_checkup *= failure.CLEARED  # if it goes on, it is only rounding that spoils the conjugacy
        return self.info is not None

    def _may_yet_be_right(self, best_norm: float) -> bool:
        """In single precision, the true solution for a slender body can be so large that it looks like a runaway.
        Where no earlier x is any better than the start, nothing is lost by trusting it."""
        is_single, first = self.system.dtype.char in "fF", self.norms[0]
        return is_single and best_norm > PROGRESS * first and self.gap < failure.LARGEST_GAP * first

    def _has_run_away(self, evidence: Evidence, gap: float | None) -> bool:
        if not failure.has_run_away(evidence, gap):
            return False
        start, size = self.start_x, self.system.space.norm
        return start is None or size(start) <= self.eps**failure.RUNAWAY * size(evidence.x)

    def _fail(self, why: str, finite: bool = False) -> None:
        if not finite:
            diagnosis.require_finite(self.system)
        self.info = -1
        self._finish(f"broke down, because {why}", probe=finite)
        self.doubt = self.message

    def _finish(self, message: str, probe: bool = False, cause: str = "") -> None:
        """End short of the goal. With `probe`, spend a few products on finding out why."""
        self.info, self.message, norms = self.info or max(self.iterations, 1), message, self.norms
        # One step shows no cause.
        is_slow = len(norms) > 2 and norms[-1] > min(PROGRESS * norms[0], REBOUND * min(norms))
        if not cause and (
            probe or (self.info > 0 and (self.rule.needs_beliefs or is_slow or not self.system.has_cheap_M))
        ):
            evidence = self.freeze(copy=False)
            self.method.products += diagnosis.PROBES * probe
            ran_away = self._has_run_away(evidence, None if self.measured is None else self.gap)
            cause = failure.cause(self.system, evidence, probe, ran_away)
        if cause:
            self.message = self.warning = self.doubt = f"{message}: {cause}"
            if self.may_spend and self.origin is not None and self.system.space.size:
                self._go_back(self.origin)
        self.method.rest()

    def _go_back(self, origin: Measurement) -> None:
        """Put the x with the lowest residual in place of the last, which an unfit A or M has left far worse."""
        latest = self.method.measure(self.estimate()) if self.measured is None else self.measured
        best = failure.best_iterate(self.method, origin, self.norms.index(min(self.norms)))
        is_better = latest.norm < failure.HEADWAY * best.norm and self.gap < failure.IN_TOUCH * latest.norm
        is_better |= self.norms[-1] < failure.IN_TOUCH * self.norms[0] and self._may_yet_be_right(best.norm)
        self._restart(latest if is_better else best, afresh=True)

    def estimate(self) -> Array:
        """Return x. It may be the driver's own array."""
        if self.measured is not None:
            return zeros_like(self.method.b) if self.measured.x is None else self.measured.x
        return self.method.estimate() if self.info is None else self.method.salvage()

    def freeze(self, copy: bool) -> Evidence:
        """Return the evidence so far. Without `copy`, it is valid only until the next step."""
        outcome = Outcome(
            self.info,
            self.message,
            self.doubt,
            self.method.products,
            tuple(self.norms),
            math.nan if self.measured is None else self.measured.norm,
            self.gap,
            self.start_norm,
            self.floor,
        )
        if self.confirmed is not None and not copy:
            return replace(self.confirmed, outcome=outcome)
        return self.method.freeze(self.estimate(), outcome, copy)
