"""A guaranteed bound on the energy error."""

import math

from .._arrays import Array, epsilon
from .._backends.space import Space
from .._backends.system import Metric
from .._krylov.conjugate import ConjugateEvidence
from .._krylov.evidence import Evidence

BLUR_EPS = 16  # of the largest eigenvalue: how far rounding moves those that the iteration sees
BLURS_TO_DISPROVE = 8  # a Ritz value must lie this many of those under `lambda_min`, lest a right one be refused
UNMEASURED_GAP = 4  # times the likely gap, where the true residual is not known
PRODUCT_EPS = 4  # of ‖A‖ ‖x‖ + ‖b‖: the rounding in a true residual. Errors in a sum mostly cancel, so this is ample
# The measured gap holds that rounding too, which in each entry may cancel it. So it is multiplied by
# GAP_MARGIN · 10**(CANCELLED_DECADES / N): the chance that all N entries cancel so far is under 10**-CANCELLED_DECADES.
GAP_MARGIN, CANCELLED_DECADES = 2, 5


def energy_bound(evidence: Evidence, space: Space, lambda_min: float, metric: Metric) -> float:
    """Only with the caller's M is `lambda_min` about M A."""
    outcome, eps = evidence.outcome, epsilon(evidence.b)
    if not evidence.b_norm:
        return 0.0
    margin = GAP_MARGIN * 10 ** (CANCELLED_DECADES / space.size)
    furthest = evidence.ahead or evidence
    if metric != "own" and furthest.steps:
        assert isinstance(evidence, ConjugateEvidence)
        return _gauss_radau_bound(evidence, furthest, space, lambda_min, margin, metric == "given")
    x_norm = space.norm(evidence.x)
    gain = evidence.b_norm / x_norm if x_norm else 0.0  # about ‖A‖, from below
    for s, y in zip(*map(_rows, evidence.scaled_observations()), strict=True):
        if length := space.norm(s):
            gain = max(gain, space.norm(y) / length)
            if metric == "none":  # each direction shows a Rayleigh quotient
                _require_not_disproved(lambda_min, abs(space.dot(s / length, y / length)) * (1 + eps**0.5))
    # With no gap to show the rounding, a tiny residual may be all of it.
    gap = outcome.gap if outcome.iterations else min(outcome.true_norm, eps**0.5 * evidence.b_norm)
    size = outcome.true_norm + margin * gap + PRODUCT_EPS * eps * (evidence.b_norm + gain * x_norm)
    size *= evidence.M_weight if metric == "given" else 1.0
    return math.inf if math.isnan(size) else size / math.sqrt(lambda_min)


def _rows(matrix: Array) -> list[Array]:
    return [matrix[i, :] for i in range(matrix.shape[0])]


def _gauss_radau_bound(
    evidence: ConjugateEvidence, furthest: Evidence, space: Space, lambda_min: float, margin: float, has_M: bool
) -> float:
    """`furthest` is the run with its look-ahead, whose further steps removed a known part of the error."""
    scaling, eps = furthest.scaling, epsilon(evidence.b)
    mu, last, main = scaling.as_seen(lambda_min), furthest.lanczos[-1], furthest.longest_run
    if not last.rhos:
        return math.inf
    if evidence.in_block:  # its steps are not those of one Krylov space; each still shows a Rayleigh quotient
        smallest, largest = 1 / main.alpha.max(), 1 / main.alpha.min()
    else:
        smallest, largest = main.smallest, main.upper_bound
    blur = BLUR_EPS * eps * largest
    _require_not_disproved(lambda_min, float(scaling.eigenvalues(smallest * (1 + eps**0.5) + BLURS_TO_DISPROVE * blur)))
    squared = last.rho[-1] / mu if evidence.in_block else min(last.smoothed[-1] / mu, last.gauss_radau(mu - blur))
    squared += furthest.drops()[evidence.steps :].sum() * (1 + eps**0.5)

    x, b = evidence.x * (1 / scaling.unit), evidence.b * (1 / scaling.unit)
    # That of x, in the norm of M⁻¹.
    length = math.sqrt(abs(space.dot(x, b)) / mu) if has_M else space.norm(x) / math.sqrt(scaling.as_seen(1.0))
    gap = _largest_gap(evidence, furthest, space, margin, mu) + 2 * PRODUCT_EPS * eps * largest * length
    return scaling.unit * (math.sqrt(squared) + gap / math.sqrt(mu))


def _largest_gap(evidence: ConjugateEvidence, furthest: Evidence, space: Space, margin: float, mu: float) -> float:
    """Return how far the exact residual may be from the recursive one, in the norm of M and over the run's unit."""
    outcome, eps, gap = evidence.outcome, epsilon(evidence.b), margin * evidence.drift.most_M
    if math.isnan(outcome.true_norm):
        return max(gap, UNMEASURED_GAP * furthest.longest_run.likely_gap(eps))
    if not evidence.steps:  # a tiny residual may be all rounding, and may lie where the look-ahead found A softest
        unit, run = furthest.scaling.unit, furthest.lanczos[-1]
        softness = space.norm(furthest.x) / unit / math.sqrt(run.drops.sum())
        size = max(math.sqrt(run.rho[0]), outcome.true_norm / unit * softness * math.sqrt(mu))
        return margin * size * min(1.0, eps**0.5 * evidence.b_norm / outcome.true_norm)
    if not outcome.true_norm and outcome.gap:  # the rounding has cancelled in every entry, and M may stretch it
        return max(gap, evidence.drift.most_M * (PRODUCT_EPS * eps * evidence.b_norm / outcome.gap))
    return gap


def _require_not_disproved(lambda_min: float, smallest_seen: float) -> None:
    if lambda_min > smallest_seen:
        raise ValueError(
            f"lambda_min = {lambda_min:.6g} is no lower bound: the run has shown that M A "
            f"has an eigenvalue of at most {smallest_seen:.6g}"
        )
