"""When the iteration for one right-hand side stops, restarts or has broken down, whichever method moves it."""

import math
from collections.abc import Callable

from .._arrays import Array, limits, zeros_like
from . import diagnosis, forecast
from .evidence import Evidence, Outcome
from .method import Breakdown, Exhausted, Halt, Measurement, Method, Misled, is_far_off, measure
from .stopping import Rule

STEPS_PER_UNKNOWN = 10  # SciPy's default limit
FLOOR_PER_EPS = 1 / 8  # of a start's residual; the rounding of the first step alone leaves more than this
FLOOR_PER_GAP = 1 / 16  # a restart cannot be expected to beat the last run's gap by more
PROGRESS = 1 / 2  # a run from one true residual to the next that leaves more than this has stalled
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
        self.verifications = 0  # after each that fails, the recursive residual must fall twice as far
        # Nothing needs a look while the residual lies between `aim` and `ceiling`, until the step `next_look`.
        self.aim, self.ceiling, self.next_look = 0.0, math.inf, 0.0
        may_convert = self.system.cost.conversion_repays(self.limit + self.system.memo.steps)
        self.next_review, self.next_forecast = 0.0, forecast.FIRST_FORECAST if may_convert else math.inf

    @property
    def iterations(self) -> int:
        return len(self.norms) - 1

    # Starting.

    def start(self, start: Measurement) -> None:
        self.norms.append(start.norm)
        if not start.norm < math.inf:
            self.method.restart(Measurement(start.x, zeros_like(start.residual), 0.0))
            return self._fail("the product of A and x0 is not finite")
        self._restart(start)
        self._proceed()
        if self.info is not None and not self.method.products:
            diagnosis.require_finite(self.system)

    def resume(self, past: Evidence, check: bool) -> None:
        """Go on from an earlier end. With `check`, first make sure that A is the matrix that led there."""
        outcome = past.outcome
        self.norms, self.doubt, self.limit = list(outcome.norms), outcome.doubt, outcome.iterations + self.limit
        self.gap, self.start_norm, self.floor = outcome.gap, outcome.start_norm, outcome.floor
        self.next_forecast += outcome.iterations
        if check and outcome.true_norm >= 0 and self.b_norm:
            self.measured = self._measure()
            slack = SAME_RESIDUAL * outcome.true_norm + SAME_GAPS * self.gap + SAME_EPS * self.eps * self.b_norm
            if not abs(self.measured.norm - outcome.true_norm) <= slack:
                raise ValueError("A is not the matrix of the saved solve: it gives another residual")
        self._proceed()

    def _restart(self, start: Measurement, floor: float = 0.0) -> None:
        self.measured, self.start_norm, self.norms[-1] = start, start.norm, start.norm
        self.floor = max(FLOOR_PER_EPS * self.eps * start.norm, floor)
        self.method.restart(start)

    def _proceed(self) -> None:
        """Decide whether a new or resumed iteration has anything to do."""
        self.ceiling = max(self.norms[0], self.start_norm) / self.eps
        measured, at_limit = self.measured, self.iterations >= self.limit
        allowance = self._allowance(self.norms[-1] if measured is None else measured.norm)
        if measured is not None and measured.norm <= allowance:
            self._succeed()
        elif measured is not None and at_limit:
            self._give_up()
        elif self.norms[-1] <= max(allowance, self.floor) or at_limit:
            self._verify()
        else:
            self._plan(allowance)

    # Stepping.

    def step(self, move: Callable[[], float] | None = None) -> None:
        """Take the method's step, or `move` in its place, and stop if it is time."""
        self.measured = None
        try:
            norm = self.method.step() if move is None else move()
        except Breakdown as breakdown:
            return self._fail(breakdown.why, breakdown.finite)
        except Halt as halt:
            return self.halt(halt.why)
        except Misled as misled:
            return self._start_afresh(misled.norm)
        except Exhausted as exhausted:
            norm = self.floor = self.aim = exhausted.norm
        self.norms.append(norm)
        if not (self.aim < norm < self.ceiling and len(self.norms) <= self.next_look):
            self._look(norm)

    def _look(self, norm: float) -> None:
        steps = self.iterations
        if not norm < self.ceiling:
            return self._fail("the residual grew without bound", finite=norm < math.inf)
        if norm > self.aim and self.next_forecast <= steps < self.limit:
            wanted = self.method.expect(min(forecast.steps_to_come(self.norms, self.aim), self.limit - steps))
            self.next_forecast = forecast.next_forecast(steps) if wanted else math.inf
            self.next_look = min(self.next_review, self.next_forecast)
            if steps < self.next_review:
                return None
        if norm > self.floor and steps < self.limit:
            allowance = self._allowance(norm)
            if norm > allowance / 2**self.verifications:
                return self._plan(allowance)
        return self._verify()

    def _allowance(self, norm: float) -> float:
        return self.rule.allowance(self, norm) if norm else 0.0

    def _plan(self, allowance: float) -> None:
        aim, review = self.rule.next_review(self, allowance / 2**self.verifications)
        self.aim, self.next_review = max(aim, self.floor), min(review, self.limit)
        self.next_look = min(self.next_review, self.next_forecast)

    # Judging by the true residual.

    def _measure(self) -> Measurement:
        self.method.products += 1
        return measure(self.system, self.method.b, self.method.estimate())

    def _verify(self, halt: str = "") -> None:
        """Finish, go on, or restart from the true residual. With `halt`, finish in any case."""
        measured = self._measure()
        norm = measured.norm
        if not norm < math.inf:
            return self._fail("x, or its product with A, is not finite")
        self.measured, self.gap = measured, self.method.compare(measured)
        allowance = self._allowance(norm)
        self.verifications += 1
        if norm <= allowance:
            self._succeed()
        elif halt:
            self._finish(halt)
        elif self.iterations >= self.limit:
            self._give_up()
        elif self.norms[-1] > self.floor and self.gap < allowance / 2:
            self._plan(allowance)
        elif norm > PROGRESS * self.start_norm:
            self._stall(norm)
        else:
            # The gap shows the attainable residual, unless it is the rounding of a start that was far off.
            self._restart(
                measured, 0.0 if is_far_off(self.start_norm, self.b_norm, self.eps) else FLOOR_PER_GAP * self.gap
            )
            self._plan(allowance)
        return None

    def _start_afresh(self, norm: float) -> None:
        self.norms.append(norm)
        measured = self._measure()
        if not measured.norm < math.inf:
            return self._fail("x, or its product with A, is not finite")
        self._restart(measured, self.floor)
        return self._proceed()

    # Ending.

    def halt(self, why: str) -> None:
        if self.measured is None:
            self._verify(halt=why)
        else:
            self._finish(why)

    def _succeed(self) -> None:
        assert self.measured is not None
        self.info, self.message = 0, f"reached {self.rule.goal}"
        self.method.rest()

    def _give_up(self) -> None:
        self._finish(f"reached the limit of {self.limit} iterations before {self.rule.goal}", not self.limit_is_callers)

    def _stall(self, norm: float) -> None:
        precision = f"{self.system.dtype.name} precision"
        message = f"stalled at a relative residual of {norm / self.b_norm:.1e}"
        if norm > PROGRESS * max(self.b_norm, self.norms[0]):
            message = self.doubt = f"{message}, because A is singular in {precision}"
        else:
            message = f"{message}, the limit of {precision}, before {self.rule.goal}"
        self._finish(message, probe=norm > self.eps**0.5 * self.b_norm)

    def _fail(self, why: str, finite: bool = False) -> None:
        if not finite:
            diagnosis.require_finite(self.system)
        self.info = -1
        self._finish(f"broke down, because {why}", probe=finite)
        self.doubt = self.message

    def _finish(self, message: str, probe: bool = False) -> None:
        """End short of the goal. With `probe`, spend a few products on finding out why."""
        self.info, self.message = self.info or max(self.iterations, 1), message
        cause, norms = "", self.norms
        if probe:
            self.method.products += diagnosis.PROBES
            cause = diagnosis.asymmetry(self.system, self.method.b)
        is_slow = norms[-1] > min(PROGRESS * norms[0], REBOUND * min(norms))
        if not cause and (probe or (self.info > 0 and (self.rule.needs_beliefs or is_slow))):
            evidence = self.freeze(copy=False)
            cause = evidence.asymmetry(self.system.space) or evidence.indefiniteness()
        if cause:
            self.message = self.warning = self.doubt = f"{message}: {cause}"
        self.method.rest()

    def estimate(self) -> Array:
        """Return x. It may be the driver's own array."""
        if self.measured is not None:
            return zeros_like(self.method.b) if self.measured.x is None else self.measured.x
        return self.method.estimate() if self.info is None else self.method.salvage()

    def conclude(self, lookahead: int) -> Evidence:
        """Return the evidence of an iteration that has stopped."""
        evidence = self.freeze(copy=False)
        return self.method.look_ahead(evidence, lookahead) if lookahead else evidence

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
        return self.method.freeze(self.estimate(), outcome, copy)
