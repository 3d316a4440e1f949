"""How large the error of conjugate gradients is, from its coefficients alone.

docs/error-bars.md explains the model and each constant. Sizes here are over the run's unit.
"""

import math

import numpy as np

from .._krylov.evidence import Evidence
from .._krylov.lanczos import Lanczos

RECENT_SHARE = 1 / 32  # of the run, in the shorter of the two windows
SHORT_RUN = 7  # steps; fewer have seen too little of the spectrum to extrapolate from
HEAVIEST_TAIL = 1 / 1.2  # degrees of freedom


def completed_runs(evidence: Evidence) -> list[Lanczos]:
    """Return the runs. Where M has not met the last residual, its ρ is taken to have fallen as its norm has."""
    *earlier, last = evidence.lanczos
    if last.is_turned:
        return [*earlier, last]
    norms = evidence.outcome.norms
    rho = (last.rhos or earlier[-1].rhos)[-1] * (norms[-1] / norms[-2]) ** 2
    return [*earlier, Lanczos(last.alphas, (*last.rhos, rho))]


def halving(run: Lanczos) -> int:
    """Return the latest step at which the smoothed residual was twice what it is now."""
    return max(0, int(np.searchsorted(-run.smoothed, -2 * run.smoothed[-1], side="right")) - 1)


def squared_energy(run: Lanczos) -> float:
    """Extrapolate the error, taking it to be proportional to the smoothed residual over two recent windows."""
    steps, estimate = len(run.alphas), 1.0
    for start in (halving(run), steps - max(1, int(RECENT_SHARE * steps))):
        # This is removed·g / (g_start − g), with no subtraction.
        estimate *= math.sqrt(run.drops[start:].sum() / run.smoothed[start] / (1 / run.rho[start + 1 :]).sum())
    return estimate


def short_run_factor(run: Lanczos) -> float:
    """Allow for unseen eigenvalues, unless the few steps have removed nearly all of the residual."""
    steps = len(run.alphas)
    return 1 + (run.smoothed[-1] / run.smoothed[0]) ** (1 / steps) * (SHORT_RUN / steps) ** 4


def tail(run: Lanczos) -> float:
    """Return the degrees of freedom. Slow recent progress is when the extrapolation fails most."""
    return max(HEAVIEST_TAIL, 1 / (0.6 + 5 * (1 - halving(run) / len(run.alphas))))


def likely_gap(run: Lanczos, eps: float) -> float:
    """Return the rounding to expect in the residual, in the norm of M: eps ‖M A‖ ‖x − x₀‖."""
    removed = np.cumsum((run.drops / run.alpha.min())[::-1])[::-1]
    return eps * float(np.linalg.norm(removed / np.sqrt(run.rho[: len(removed)])))
