"""A guaranteed bound on the energy error."""

import math

from .._arrays import Array, epsilon
from .._backends.space import Space
from .._krylov.conjugate import ConjugateEvidence
from .._krylov.evidence import Evidence
from . import error_size

BLUR_EPS = 16  # of the largest eigenvalue: how far rounding moves those that the iteration sees
BLURS_TO_DISPROVE = 8  # a Ritz value must lie this many of those under `lambda_min`, lest a right one be refused
UNMEASURED_GAP = 4  # times the likely gap, where the true residual is not known


def energy_bound(evidence: Evidence, space: Space, lambda_min: float, preconditioned: bool) -> float:
    outcome, eps = evidence.outcome, epsilon(evidence.b)
    if not evidence.b_norm:
        return 0.0
    if isinstance(evidence, ConjugateEvidence) and evidence.steps:
        return _gauss_radau_bound(evidence, lambda_min, eps)
    if not preconditioned:  # each direction shows a Rayleigh quotient
        for s, y in zip(*map(_rows, evidence.scaled_observations()), strict=True):
            _require_not_disproved(lambda_min, abs(space.dot(s, y)) / space.dot(s, s).real * (1 + eps**0.5))
    size = (evidence.M_weight if preconditioned else 1.0) * (outcome.true_norm + outcome.gap + eps * evidence.b_norm)
    return math.inf if math.isnan(size) else size / math.sqrt(lambda_min)


def _rows(matrix: Array) -> list[Array]:
    return [matrix[i, :] for i in range(matrix.shape[0])]


def _gauss_radau_bound(evidence: ConjugateEvidence, lambda_min: float, eps: float) -> float:
    outcome, scaling, gap = evidence.outcome, evidence.scaling, evidence.drift.gap_M
    mu, last, main = scaling.as_seen(lambda_min), evidence.lanczos[-1], evidence.longest_run
    if not last.rhos:
        return math.inf
    # Block steps are not those of one Krylov space; each still shows a Rayleigh quotient.
    smallest, largest = (
        (1 / main.alpha.max(), 1 / main.alpha.min()) if evidence.in_block else (main.smallest, main.upper_bound)
    )
    blur = BLUR_EPS * eps * largest
    _require_not_disproved(lambda_min, float(scaling.eigenvalues(smallest * (1 + eps**0.5) + BLURS_TO_DISPROVE * blur)))
    squared = last.rho[-1] / mu if evidence.in_block else min(last.smoothed[-1] / mu, last.gauss_radau(mu - blur))
    if math.isnan(outcome.true_norm):
        gap = max(gap, UNMEASURED_GAP * error_size.likely_gap(main, eps))
    # The true residual is computed with rounding too, at least that of b.
    weight = (
        math.sqrt(evidence.lanczos[0].rho[0]) * scaling.unit / outcome.start_norm
        if len(evidence.lanczos) == 1
        else math.sqrt(scaling.gain)
    )
    gap += eps * evidence.b_norm / scaling.unit * weight
    return scaling.unit * (math.sqrt(squared) + gap / math.sqrt(mu))


def _require_not_disproved(lambda_min: float, smallest_seen: float) -> None:
    if lambda_min > smallest_seen:
        raise ValueError(
            f"lambda_min = {lambda_min:.6g} is no lower bound: the run has shown that M A "
            f"has an eigenvalue of at most {smallest_seen:.6g}"
        )
