"""A guaranteed bound on the energy error, by Gauss–Radau quadrature."""

import math

import numpy as np

from .._arrays import epsilon
from .._iteration.record import ConjugateRecord, Record
from .._iteration.subspace import SubspaceRecord
from .error_size import Leg, legs, longest


def energy_bound(record: Record, lambda_min: float, preconditioned: bool) -> float:
    if not record.b_norm:
        return 0.0
    if isinstance(record, ConjugateRecord):
        return _conjugate_bound(record, lambda_min)
    assert isinstance(record, SubspaceRecord)
    eps = epsilon(record.b)
    if not preconditioned:  # each direction shows a Rayleigh quotient
        for s, y in zip(record.S, record.Y, strict=True):
            require_not_disproved(lambda_min, abs(np.vdot(s, y)) / np.vdot(s, s).real * (1 + eps**0.5))
    weight = record.M_weight if preconditioned else 1.0
    if math.isnan(weight) or math.isnan(record.true_norm):
        return math.inf
    return weight * (record.true_norm + record.gap + eps * record.b_norm) / math.sqrt(lambda_min)


def _conjugate_bound(record: ConjugateRecord, lambda_min: float) -> float:
    if not record.drops and not record.turned and record.norms[-1]:
        return math.inf  # M was never applied, so the residual's size in its norm is unknown
    mu, eps, parts = lambda_min * record.M_unit, epsilon(record.b), legs(record)
    last, main, gap = parts[-1], longest(parts), record.gap_M
    squared = last.rhos[-1 if record.turned or not len(last.drops) else -2] / mu
    if record.drops:
        # Block steps are not those of one Krylov space; each still shows a Rayleigh quotient.
        smallest, largest = (1 / main.lengths.max(), 1 / main.lengths.min()) if record.in_block else main.ritz_range()
        blur = 16 * eps * largest  # how far rounding moves the eigenvalues that the iteration sees
        require_not_disproved(lambda_min, (smallest * (1 + eps**0.5) + 8 * blur) / record.M_unit)
        if len(last.drops) and not record.in_block:
            squared = min(last.smoothed[-1 if record.turned else -2] / mu, _radau(last, mu - blur, record.turned))
        if math.isnan(record.true_norm):
            gap = max(gap, 4 * main.likely_gap(eps))
    # The true residual is computed with rounding too, at least that of b.
    weight = (
        math.sqrt(parts[0].rhos[0]) / (record.start_norm / record.unit) if record.start_norm and len(parts) == 1 else 1
    )
    gap += eps * record.b_norm / record.unit * weight
    return record.unit * (math.sqrt(squared) + gap / math.sqrt(mu))


def require_not_disproved(lambda_min: float, smallest_seen: float) -> None:
    if lambda_min > smallest_seen:
        raise ValueError(
            f"lambda_min = {lambda_min:.6g} is no lower bound: the run has shown that M A "
            f"has an eigenvalue of at most {smallest_seen:.6g}"
        )


def _radau(leg: Leg, mu: float, last_rho_is_known: bool) -> float:
    if mu <= 0:
        return math.inf
    scaled = 1.0  # mu times the Radau coefficient
    for length, beta in zip((mu * leg.lengths).tolist(), (leg.rhos[1:] / leg.rhos[:-1]).tolist(), strict=True):
        left = scaled - length + 4 * np.finfo(float).eps * scaled
        if left <= 0:
            return math.inf
        scaled = left / (left + beta)
    return (scaled * leg.rhos[-1] if last_rho_is_known else left * leg.rhos[-2]) / mu
