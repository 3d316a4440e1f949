"""A basis of the latest solutions, from which a start is drawn."""

import math

import numpy as np

from .._arrays import cast, epsilon, namespace, numpy_dtype
from .._backends.system import System
from .._krylov.basis import Pairs
from .._krylov.evidence import Evidence

SOLUTIONS = 8  # enough to extrapolate a smooth sequence to rounding
ABOVE_NOISE = 100  # a new part is kept if it is this many times its own uncertainty


def in_precision(pairs: Pairs | None, system: System) -> Pairs | None:
    if pairs is None or numpy_dtype(pairs.S) == system.dtype:
        return pairs
    S, Y = cast(pairs.S, system.dtype), cast(pairs.Y, system.dtype)
    return Pairs(S, Y, pairs.sign) if np.all(np.isfinite(system.space.gram(S, Y))) else None


def with_solution(known: Pairs | None, evidence: Evidence, system: System) -> Pairs | None:
    """Add a solution to an orthonormal basis of the earlier ones, and drop what only the oldest needs."""
    space, xp = system.space, namespace(evidence.b)
    if not evidence.b_norm:
        return known
    s = cast(evidence.x * (1 / evidence.b_norm), system.dtype)
    y = cast(
        evidence.b * (1 / evidence.b_norm) - evidence.residual * (evidence.scaling.unit / evidence.b_norm), system.dtype
    )
    energy = space.dot(s, y).real
    if not 0 < abs(energy) < math.inf:
        return known
    sign = math.copysign(1.0, energy)
    if known is None or known.sign != sign:
        return Pairs(s[None, :] * abs(energy) ** -0.5, y[None, :] * abs(energy) ** -0.5, sign)
    coordinates, gram = 0, space.gram(known.Y, known.S)
    if not np.all(np.isfinite(gram)):
        return None
    for _ in range(2):  # the second pass removes the rounding of the first
        overlaps = np.linalg.lstsq(gram, space.gram(known.Y, s))[0]
        s, y, coordinates = (
            s - space.combine(overlaps, known.S),
            y - space.combine(overlaps, known.Y),
            coordinates + overlaps,
        )
    left = sign * space.dot(s, y).real
    # The new part's product is known only to within the gap between the true and the recursive residual.
    if not left > max(
        ABOVE_NOISE * space.norm(s) * evidence.outcome.gap / evidence.b_norm,
        (ABOVE_NOISE * epsilon(s)) ** 2 * abs(energy),
    ):
        return known
    size = known.S.shape[0]
    order = np.linalg.qr(np.column_stack([np.append(coordinates, math.sqrt(left)), np.eye(size + 1, size)]))[0]
    T = order.T[:SOLUTIONS] * np.append(np.ones(size), left**-0.5)
    return Pairs(
        space.combine(T, xp.concat([known.S, s[None, :]])), space.combine(T, xp.concat([known.Y, y[None, :]])), sign
    )
