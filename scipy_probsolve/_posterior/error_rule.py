"""Stopping on the error: the rule behind `xtol`."""

import math
from typing import Any, ClassVar

from .._arrays import Array, namespace
from .._backends.space import Space
from .._beliefs import tails
from .._beliefs.normal import linear_map
from .._iteration import diagnosis
from .._iteration.column import Column
from .._iteration.record import ConjugateRecord
from .._operators import Operator
from .models import error_model
from .solution import ErrorModel

# The test is repeated until it passes, which picks the moments when the estimate is too low. Asking for
# this much at each look leaves about 95% at the stop.
CONFIDENCE_PER_LOOK = 0.99
FIRST_LOOK = 10  # steps, unless the residual falls under xtol before


class ErrorRule:
    """Holds when the posterior is confident that ‖W (x − x*)‖ ≤ xtol ‖W x‖."""

    goal: ClassVar[str] = "the error tolerance"
    needs_beliefs: ClassVar[bool] = True

    def __init__(self, xtol: float, quantity: Any, space: Space, like: Array) -> None:
        self.xtol, self.space = xtol, space
        self.W: Operator | None = None
        if quantity is not None:
            if space.distributed:
                raise NotImplementedError("quantity is not available in a distributed solve")
            self.W = linear_map(quantity, space.size, like, "quantity")[0]
            xp = namespace(like)
            squares = self.W.squared_row_norms(xp.ones(space.size, dtype=xp.float64, device=like.device))
            self.mean_gain = math.sqrt(float(xp.sum(squares)) / max(space.size, 1))  # of W on white noise
            if not self.mean_gain < math.inf:
                raise ValueError("quantity contains NaN or infinity")

    def allowance(self, column: Column, norm: float) -> float:
        if not column.record.iterations and norm > self.xtol * column.record.b_norm:
            return 0.0
        record = column.snapshot(copy=False)
        if isinstance(record, ConjugateRecord) and diagnosis.indefiniteness(record):
            return 0.0  # the belief is meaningless, so it can promise nothing
        model = error_model(record, self.space, expect_rounding=False)
        if self.W is None:
            size, error = model.x_norm, model.l2
        else:
            size = self.space.norm(self.W.apply_vector(model.x))
            if isinstance(record, ConjugateRecord):
                assert isinstance(model, ErrorModel)
                error = model.l2 * self._gain(self.W, model)
            else:
                error = self.space.norm(model.belief().transform(self.W).std.ravel())
        if not error:
            return math.inf
        return norm * (self.xtol * size / error / tails.half_width(CONFIDENCE_PER_LOOK, model.dof))

    def _gain(self, W: Operator, model: ErrorModel) -> float:
        """Return ‖W e‖ / ‖e‖ for an error of the model's shape."""
        rows, shares, spread = model.shape()
        parts = [
            math.sqrt(share) * self.space.norm(W.apply_vector(row)) for row, share in zip(rows, shares, strict=True)
        ]
        return math.hypot(math.sqrt(spread) * self.mean_gain, *parts)

    def next_review(self, column: Column, aim: float) -> tuple[float, float]:
        """Look again after most of the steps that seem to be needed, so that a solve looks only a few times."""
        norms, steps = column.record.norms, column.record.iterations
        if not steps:
            return self.xtol * column.record.b_norm, FIRST_LOOK
        rate = math.log(max(norms[0] / norms[-1], 2.0)) / steps
        needed = math.log(norms[-1] / aim) / rate if 0 < aim < math.inf else math.inf
        return aim / 2, steps + max(1, steps // 12, int(min(0.6 * needed, 2 * steps)))
