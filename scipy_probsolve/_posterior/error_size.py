"""How large the error of conjugate gradients is, from its coefficients alone."""

import math
from dataclasses import dataclass

import numpy as np

from .._iteration.record import ConjugateRecord


@dataclass(frozen=True)
class Size:
    energy: float
    along: float
    dof: float


def error_size(record: ConjugateRecord) -> Size:
    rhos, drops = abs(np.array(record.rhos)), abs(np.array(record.drops))
    k = len(drops)
    if not k or not rhos[-1]:
        return Size(0.0, 0.0, 1.5)
    g = 1 / np.cumsum(1 / rhos)
    removed = np.cumsum(drops[::-1])[::-1]
    j1 = max(0, np.searchsorted(-g, -2 * g[-1], side="right") - 1)
    j2 = k - max(1, k // 10)
    c = math.prod(math.sqrt(removed[j] / max(g[j] - g[-1], 1e-16 * g[j])) for j in (j1, j2))
    return Size(math.sqrt(c * g[-1]), math.sqrt(2) * c * g[-1] / rhos[-1], 1.5)
