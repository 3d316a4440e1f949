"""Grouping strongly coupled unknowns, each group to become one unknown of the next level."""

from typing import NamedTuple

import numpy as np

from ..._backends.compiled.caching import Compiled
from ..._backends.compiled.conversion import Share
from ..._backends.compiled.formats import Rows
from .rows import height

STRONG = 0.25  # of a row's largest coupling; smooth errors vary slowly only along such couplings
DOMINANT = 0.1  # a row whose couplings add up to less of its diagonal is left to the smoother

WEAK, FELT, SHARED = range(3)  # a coupling may be strong for its row alone, or for both
FREE, LEFT_OUT = -1, -2


class Aggregates(NamedTuple):
    of: np.ndarray  # for each unknown; negative if it is left out
    roots: np.ndarray  # one unknown of each
    strength: np.ndarray  # of each stored entry


@Compiled
def _largest_couplings(
    A: Rows, smooth: np.ndarray, components: np.ndarray, largest: np.ndarray, of: np.ndarray, low: int, high: int
) -> None:
    for i in range(low, high):
        most = total = own = 0.0
        for k in range(A.pointers[i], A.pointers[i + 1]):
            j = A.columns[k]
            coupling = -A.values[k].real * smooth[j] * (components[j] == components[i])
            own -= coupling * (j == i)
            total += abs(coupling)
            most = max(most, coupling)
        largest[i] = most * smooth[i]
        of[i] = FREE if most and total > (1 + DOMINANT) * own else LEFT_OUT


@Compiled
def _strengths(
    A: Rows,
    smooth: np.ndarray,
    components: np.ndarray,
    largest: np.ndarray,
    of: np.ndarray,
    out: np.ndarray,
    low: int,
    high: int,
) -> None:
    for i in range(low, high):
        for k in range(A.pointers[i], A.pointers[i + 1]):
            j = A.columns[k]
            coupling = -A.values[k].real * smooth[j] * smooth[i] * ((components[j] == components[i]) & (of[j] == FREE))
            is_felt = coupling > STRONG * largest[i]
            out[k] = np.uint8(is_felt) + np.uint8(is_felt & (coupling > STRONG * largest[j]))


@Compiled
def _group(A: Rows, smooth: np.ndarray, strength: np.ndarray, of: np.ndarray, roots: np.ndarray) -> int:
    """Greedily, and so on one thread. It takes a tenth of the setup."""
    pointers, columns, values = A
    count = 0
    for i in range(len(of)):  # an unknown whose neighbours are all free forms an aggregate with them
        if of[i] != FREE:
            continue
        free = taken = 0
        for k in range(pointers[i], pointers[i + 1]):
            is_shared = strength[k] == SHARED
            free += is_shared
            taken += is_shared & (of[columns[k]] != FREE)
        if free and not taken:
            for k in range(pointers[i], pointers[i + 1]):
                if strength[k] == SHARED:
                    of[columns[k]] = count
            of[i], roots[count] = count, i
            count += 1
    first = of.copy()
    for i in range(len(of)):  # the rest join the neighbour to which they are coupled most
        if of[i] != FREE:
            continue
        most, chosen = 0.0, count
        for k in range(pointers[i], pointers[i + 1]):
            j = columns[k]
            coupling = (
                -values[k].real
                * smooth[j]
                * (strength[k] != WEAK)
                * (1.0 if first[j] >= 0 else 0.5 if of[j] >= 0 else 0.0)
            )
            if coupling > most:
                most, chosen = coupling, of[j]
        of[i] = chosen
        if chosen == count:
            roots[count] = i
            count += 1
    return count


def aggregate(A: Rows, smooth: np.ndarray, components: np.ndarray, share: Share) -> Aggregates:
    """Couplings are weighed by the `smooth` vector. Only unknowns of the same component are grouped."""
    n = height(A)
    largest, of, roots, strength = (
        np.empty(n),
        np.empty(n, np.int32),
        np.empty(n, np.int32),
        np.empty(len(A.values), np.uint8),
    )
    share(lambda low, high: _largest_couplings(A, smooth, components, largest, of, low, high))
    share(lambda low, high: _strengths(A, smooth, components, largest, of, strength, low, high))
    count = _group(A, smooth, strength, of, roots)
    return Aggregates(of, roots[:count], strength)
