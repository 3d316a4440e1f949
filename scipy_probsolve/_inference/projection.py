"""The error of a solver that keeps its whole subspace, under the default prior and any policy."""

import math

import numpy as np
from scipy.linalg import cho_solve, get_lapack_funcs, solve_triangular

from .._arrays import epsilon
from .._backends.space import Space
from .._krylov.lanczos import Lanczos
from .._krylov.subspace import ProjectionEvidence
from .estimate import ErrorEstimate
from .solution import ROUNDING_TAIL, ShapedEstimate, Size, by_trend

GUIDED = 0.1  # the median cosine between the residual and the new direction; random ones have 1/√N
CHANCE = 2.5  # times that of random ones, which it must exceed too
SURE_STEPS = 7  # of conjugate gradients on the error, after which they tell more than the trend of a run
RECENT_SHARES = (0.5, 0.8, 0.93)  # of the run, since which the moves of x point as its error does


def estimate(evidence: ProjectionEvidence, space: Space) -> ErrorEstimate:
    unit = float(abs(evidence.Y).max(initial=0))
    L = _energy_factor(evidence.S @ (evidence.Y / unit).T) if unit else None
    size = None if L is None else _as_if_conjugate(evidence, space, L, unit)
    if L is not None and evidence.second is not None and evidence.second.steps > (SURE_STEPS if size else 1):
        size = Size(math.inf, math.inf, math.inf)  # which leaves it to those steps
    return ShapedEstimate(evidence, space, size or _from_observations(evidence, space, unit))


def _energy_factor(gram: np.ndarray) -> np.ndarray | None:
    """Return the Cholesky factor of ± SᵀA S, if that is symmetric and definite."""
    if abs(gram - gram.T).max() > epsilon(gram) ** 0.5 * abs(gram).max():
        return None
    L, failed = get_lapack_funcs("potrf", dtype=float)(gram * np.sign(gram[0, 0]), lower=True)
    return None if failed else L


def _as_if_conjugate(evidence: ProjectionEvidence, space: Space, L: np.ndarray, unit: float) -> Size | None:
    """Extrapolate as for conjugate gradients, if the directions have followed the residual.

    Each step has removed a known energy. Over the squared residual before it, that plays the part of α.
    """
    S, cosines, outcome = evidence.S, np.array(evidence.cosines), evidence.outcome
    if not len(cosines) == len(S) == outcome.iterations < space.size or min(outcome.norms) <= outcome.gap:
        return None
    if np.median(abs(cosines)) < max(GUIDED, CHANCE / math.sqrt(space.size - len(S) / 2)):
        return None
    first, roots = outcome.norms[0], cosines / L.diagonal()
    norms, residual = np.array(outcome.norms) / first, evidence.residual / first
    overlaps = evidence.Y @ residual / unit * np.sign(S[0] @ evidence.Y[0])
    direction = residual - cho_solve((L, True), overlaps).astype(S.dtype) @ S
    is_recent = np.arange(len(S))[:, None] >= np.floor(len(S) * np.array(RECENT_SHARES))
    moves = solve_triangular(L, (roots * norms[:-1])[:, None] * is_recent, lower=True, trans="T").T.astype(S.dtype) @ S
    found = by_trend(Lanczos(tuple(roots**2), tuple(norms**2)), space.norm(direction), False)
    directions = [(v, 1 / (1 + len(moves))) for v in (direction, *moves)]
    return Size(found.energy * first / math.sqrt(unit), found.l2 * first / unit, found.tail, directions.copy)


def _from_observations(evidence: ProjectionEvidence, space: Space, unit: float) -> Size:
    """Estimate the error after directions that were not chosen from the residual.

    Such directions say little about small eigenvalues. The residual is divided by the smallest that they show, and
    the result is widened by the ratio of N to their number, as far as A's eigenvalues spread.
    """
    S, Y, n = evidence.S, evidence.Y, max(space.size, 1)
    residual, scale = max(evidence.outcome.norms[-1], evidence.outcome.gap), math.inf if evidence.b_norm else 0.0
    tail = ROUNDING_TAIL
    if unit:
        singular = np.linalg.svd(S @ (Y / unit).T, compute_uv=False)
        spread = math.sqrt(max(np.sum((Y / unit) ** 2) * len(S) / np.sum(singular) ** 2 - 1, 0.0))
        doubt = min(1.0, 2 * spread) * math.log10(10 * n / len(S))
        scale = residual * 10 ** (doubt / 2) / max(singular[-1], 1e-17 * singular[0]) / unit
        tail += doubt / 2
    return Size(math.sqrt(scale) * math.sqrt(residual) if residual else 0.0, scale, tail)
