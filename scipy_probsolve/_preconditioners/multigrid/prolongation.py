"""How the unknowns of a level follow those of the next: the smooth vectors on each aggregate, smoothed once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._backends.compiled.caching import Compiled
from ..._backends.compiled.conversion import Share
from ..._backends.compiled.formats import Rows
from .aggregation import WEAK, Aggregates
from .rows import INDEX, build

DAMPING = 2 / 3  # of Jacobi's step: the share that lowers the energy of the columns most
TRUNCATION = 0.15  # of a row's largest weight; smaller ones would fill the coarse matrix for little gain


@Compiled
def _smoothed_rows(
    A: Rows,
    smooth: np.ndarray,
    components: np.ndarray,
    aggregates: Aggregates,
    coarse_smooth: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    out: Rows,
    low: int,
    high: int,
) -> tuple[int, int]:
    (weights, listed), (of, _, strength), used = scratch, aggregates, 0
    for i in range(low, high):
        if of[i] < 0:
            continue
        count, own, pull = 1, 0.0, 0.0
        listed[0] = of[i]
        for k in range(A.pointers[i], A.pointers[i + 1]):
            j = A.columns[k]
            coupling = -A.values[k].real * smooth[j]
            if strength[k] == WEAK:  # it is moved to the diagonal, so that the smooth vector stays smooth
                own -= coupling * ((of[j] >= 0) & (components[j] == components[i]))
            else:
                group = np.uint32(of[j])
                listed[count] = group
                count += (weights[group] == 0) & (group != listed[0])
                weights[group] += coupling
                pull += coupling
        own = max(own, pull) if pull else 1.0
        weights[listed[0]] += own * (1 / DAMPING - (pull > 0))
        total = most = kept = 0.0
        for at in range(count):
            total, most = total + weights[listed[at]], max(most, weights[listed[at]])
        for at in range(count):
            kept += weights[listed[at]] * (weights[listed[at]] >= TRUNCATION * most)
        factor = smooth[i] * DAMPING / own * total / kept
        fits, start = used + count <= len(out.values), used
        for at in range(count):
            group = listed[at]
            if fits:
                out.columns[used], out.values[used] = group, factor * weights[group] / coarse_smooth[group]
                used += weights[group] >= TRUNCATION * most
            weights[group] = 0
        if not fits:
            return i, used
        out.pointers[i + 1] = used - start
    return high, used


def smoothed(
    A: Rows, smooth: np.ndarray, components: np.ndarray, aggregates: Aggregates, is_smoothed: bool, share: Share
) -> tuple[Rows, np.ndarray]:
    """Return P, and the vector that it takes to `smooth`."""
    count = len(aggregates.roots)
    if not is_smoothed:
        aggregates = aggregates._replace(strength=np.full_like(aggregates.strength, WEAK))
    coarse_smooth = np.sqrt(np.bincount(aggregates.of + 2, smooth**2, count + 2)[2:])

    def fill() -> Callable[..., Any]:
        scratch = np.zeros(count), np.empty(count + 1, INDEX)
        return partial(_smoothed_rows, A, smooth, components, aggregates, coarse_smooth, scratch)

    return build(fill, A, share, 5, A.values.dtype), coarse_smooth
