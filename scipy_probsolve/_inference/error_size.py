"""How large the error of conjugate gradients is, from its coefficients alone.

The squared energy error is c·g, where g is the smoothed residual and 1/c the eigenvalue that is typical of it. Each
stretch of the run shows what c was then. docs/error-model.md gives the reasons. Sizes here are over the run's unit.
"""

import math
from typing import NamedTuple

import numpy as np

from .._krylov.evidence import Evidence
from .._krylov.lanczos import Lanczos

RECENT_SHARE = 1 / 32  # of the run: the shortest stretch, which follows a change of pace
NEAR_FALL, FAR_FALL = 2, 100  # of g over the two other stretches: one smooths over plateaus, one shows earlier ones
RECENT_STEPS = 10  # over which the swing of α is taken: ghosts of large eigenvalues come back more often than this
SHORT_RUN = 5  # steps; fewer have seen too little of the spectrum to extrapolate from
# An ill-posed problem shows as a residual that falls only like a power of the steps, while x moves as far each time
# that they double. Each sign counts fully at the second of its two values. So many steps are needed to see them.
CRAWLING, UNSETTLED, STEPS_TO_SETTLE = (0.4, 0.55), (0.45, 0.7), 16


class Trend(NamedTuple):
    """What the run suggests for c, and how far to believe it."""

    c: float
    swing: float  # the ratio of the extreme recent step lengths; c may be too low by that much
    disagreement: float  # in decades, between the stretches
    collapse: float  # the decades that the last step took off the residual, over the steps: what is left was not seen
    standstill: float  # the share of the run since g was a hundred times larger

    @property
    def unrest(self) -> float:
        """The decades by which c may be off at worst. It is near 0 after a long and steady run."""
        return self.disagreement + self.collapse + (self.standstill + math.log10(self.swing)) / 2

    @property
    def tail(self) -> float:
        """The decades by which 95% intervals must reach beyond the median. The weights gave the narrowest intervals
        that covered on every family of systems."""
        return 0.4 * self.disagreement + self.collapse + 0.8 * self.standstill


def trend(run: Lanczos, is_complete: bool = False) -> Trend:
    """Read a run that has at least one step, and its last ρ. A complete one has left no eigenvalue unseen."""
    steps, g = len(run.alphas), run.smoothed
    near, far = (max(0, at - 1) for at in (-g).searchsorted((-NEAR_FALL * g[-1], -FAR_FALL * g[-1]), "right").tolist())
    recent_c, near_c, far_c = _c_since(run, (steps - max(1, int(RECENT_SHARE * steps)), near, far))
    latest = run.alpha[-RECENT_STEPS:].tolist()
    swing = max(latest) / min(latest)
    disagreement = math.log10(max(recent_c, near_c, far_c) / min(recent_c, near_c, far_c))
    if is_complete:
        return Trend(far_c, swing, 0.0, 0.0, 1 - far / steps)
    unseen = 1 + float(g[-1] / g[0]) ** (1 / steps) * (SHORT_RUN / steps) ** 4
    c = math.sqrt(recent_c) * math.sqrt(near_c) * unseen
    return Trend(c, swing, disagreement, math.log10(g[-2] / g[-1]) / 2 / steps, 1 - far / steps)


def unsettled(run: Lanczos, seen: Trend) -> float:
    """Return, from 0 to 1, how plainly x is still wandering off. Then nothing in the run says where it will end."""
    steps = len(run.alphas)
    if steps < STEPS_TO_SETTLE or seen.standstill <= CRAWLING[0]:
        return 0.0
    growth = run.distance_since(steps // 2) / run.distance_since(steps // 4, steps // 2)
    return float(np.interp(seen.standstill, CRAWLING, (0, 1)) * np.interp(growth, UNSETTLED, (0, 1)))


def _c_since(run: Lanczos, starts: tuple[int, ...]) -> list[float]:
    """Return the energy removed over the fall of g since each start, with no subtraction."""
    g, last = run.smoothed, len(run.alphas) - 1
    removed, fall = run.drops[::-1].cumsum(), (g[-1] / run.rho[:0:-1]).cumsum()
    return [float(removed[last - start] / g[start] / fall[last - start]) for start in starts]


def typical_c(run: Lanczos, seen: Trend) -> float:
    """Return the median of c. Steps on large eigenvalues hide small ones, down to the smallest seen."""
    if seen.swing < 2:  # not worth an eigenvalue
        return seen.c * math.sqrt(seen.swing)
    return seen.c * math.sqrt(max(min(seen.swing, 1 / run.smallest / seen.c), 1.0))


def length_per_c(run: Lanczos) -> float:
    """Return the length of the error over c, in units of the next direction's length.

    The error's part along that direction is exactly (c g / ρ) p. The rest is as large where convergence is slow, and
    vanishes where it is fast.
    """
    g = run.smoothed
    return float(g[-1] / run.rho[-1]) * math.sqrt(1 + g[-1] / g[-2])


def completed_runs(evidence: Evidence) -> list[Lanczos]:
    """Return the runs. Where M has not met the last residual, its ρ is taken to have fallen as its norm has."""
    *earlier, last = evidence.lanczos
    if last.is_turned:
        return [*earlier, last]
    norms = evidence.outcome.norms
    rho = (last.rhos or earlier[-1].rhos)[-1] * (norms[-1] / norms[-2]) ** 2
    return [*earlier, Lanczos(last.alphas, (*last.rhos, rho))]
