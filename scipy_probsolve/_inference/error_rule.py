"""Stopping on the error: the rule behind `xtol`."""

import math

from .._arrays import Array, namespace
from .._backends.space import Space
from .._beliefs import tails
from .._beliefs.maps import linear_map
from .._krylov import forecast
from .._krylov.driver import Driver
from .._krylov.evidence import Evidence
from .._krylov.stopping import Progress
from .._operators import MatrixLike, Operator
from .models import estimate_error
from .scrutiny import scrutinised

# The test is repeated until it passes, which picks the moments when the estimate is too low. Asking for
# this much at each look leaves about 95% at the stop.
CONFIDENCE_PER_LOOK = 0.995
UNCONFIRMED_DOF = 0.8  # a heavier tail is not waited out, since the test that follows will lighten it
FIRST_LOOK = 10  # steps, unless the residual falls under xtol before
LEAST_FALL = 2  # of the residual so far, so that a standstill has a rate too
SHARE_OF_FORECAST = 0.6  # before the next look: convergence often speeds up
MOST_OVERSHOOT = 1 / 12  # of the steps so far: the shortest wait, which bounds both the looks and the steps in vain


class ErrorRule:
    """Holds when the posterior is confident that ‖W (x − x*)‖ ≤ xtol ‖W x‖."""

    goal, needs_beliefs = "the error tolerance", True

    def __init__(
        self, xtol: float, quantity: MatrixLike | None, lookahead: int | None, space: Space, like: Array
    ) -> None:
        self.xtol, self.lookahead, self.space = xtol, lookahead, space
        self.W: Operator | None = None
        if quantity is not None:
            if space.distributed:
                raise NotImplementedError("quantity is not available in a distributed solve")
            self.W = linear_map(quantity, space.size, like, "quantity")[0]
            xp = namespace(like)
            squares = self.W._squared_row_norms(xp.ones(space.size, dtype=xp.float64, device=like.device))
            self.mean_gain = math.sqrt(float(xp.sum(squares)) / max(space.size, 1))  # of W on white noise
            if not self.mean_gain < math.inf:
                raise ValueError("quantity contains NaN or infinity")

    def allowance(self, progress: Progress, norm: float) -> float:
        if len(progress.norms) == 1 and norm > self.xtol * progress.b_norm:
            return 0.0
        return norm * self._margin(progress.freeze(copy=False), UNCONFIRMED_DOF if self.lookahead != 0 else 0.0)

    def confirmed(self, driver: Driver) -> Evidence | None:
        lookahead = self.lookahead if driver.may_spend else 0
        (evidence,) = scrutinised([driver], [driver.freeze(copy=False)], lookahead, confirming=True)
        return evidence if self._margin(evidence, 0.0) >= 1 else None

    def _margin(self, evidence: Evidence, least_dof: float) -> float:
        """Return the tolerance over the error that the evidence cannot rule out."""
        if evidence.indefiniteness():
            return 0.0  # the belief is meaningless, so it can promise nothing
        estimate = estimate_error(evidence, self.space, expect_rounding=False)
        if self.W is None:
            size, error = estimate.x_norm, estimate.l2
        else:
            size, error = self.space.norm(self.W._apply_vector(evidence.x)), estimate.image_size(self.W, self.mean_gain)
        if not error:
            return math.inf
        return self.xtol * size / error / tails.half_width(CONFIDENCE_PER_LOOK, max(estimate.dof, least_dof))

    def next_review(self, progress: Progress, aim: float) -> tuple[float, float]:
        """Look again after most of the steps that seem to be needed, so that a solve looks only a few times."""
        steps = len(progress.norms) - 1
        if not steps:
            return self.xtol * progress.b_norm, FIRST_LOOK
        needed = forecast.steps_at_rate(progress.norms, 0, aim, LEAST_FALL)
        return aim / 2, steps + max(1, int(MOST_OVERSHOOT * steps), int(min(SHARE_OF_FORECAST * needed, 2 * steps)))
