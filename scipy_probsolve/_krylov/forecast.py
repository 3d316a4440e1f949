"""How long a solve will go on."""

import math
from collections.abc import Sequence

FIRST_FORECAST = 4  # steps; fewer show no rate
FORECAST_GROWTH = 1.6  # between forecasts, so that their cost vanishes in a long solve
SLOWEST_FALL = 1.001  # of the residual, so that a standstill has a rate too
BELIEVABLE = 6  # times the steps so far; the residual often stands still at first


def steps_at_rate(norms: Sequence[float], since: int, aim: float, least_fall: float) -> float:
    """Return the steps that the residual needs to reach `aim`, at its rate `since` an earlier step."""
    if not 0 < aim < math.inf:
        return math.inf
    rate = math.log(max(norms[since] / norms[-1], least_fall)) / max(len(norms) - 1 - since, 1)
    return math.log(norms[-1] / aim) / rate


def steps_to_come(norms: Sequence[float], aim: float) -> float:
    """Forecast by the second half of the run."""
    return min(steps_at_rate(norms, len(norms) // 2, aim, SLOWEST_FALL), BELIEVABLE * len(norms))


def next_forecast(steps: int) -> int:
    return max(steps + FIRST_FORECAST, int(FORECAST_GROWTH * steps))
