"""Numbering the unknowns of a mesh or a graph breadth first.

Neighbours then lie close together in memory. On a refined mesh they come in runs too, which `Tiles` can use.
"""

from typing import NamedTuple, Self

import numpy as np
from numba import uintp

from .. import costs
from .caching import Compiled
from .conversion import SAMPLED_ROWS, Share, sample
from .formats import Rows
from .lanes import CACHE_LINE

FAR = 1 / 8  # of the rows: the distance to a typical row's farthest neighbour. In order, a 3-D mesh has under 1/12
SAMPLED_STRETCHES, STRETCH = 8, 2048  # of consecutive entries; what one of them reads of x stays in the first cache
MOST_MISSES = 0.5  # new cache lines for each entry or block; a refined mesh has under 0.35, and a shuffled one 0.85
REGULAR = 0.9  # of the rows; a mesh in which so many have the same length falls into runs


class Numbering(NamedTuple):
    old: np.ndarray  # the caller's number for each of ours
    new: np.ndarray  # ours for each of the caller's

    @classmethod
    def breadth_first(cls, rows: Rows, node: int) -> Self | None:
        """Keep each `node` consecutive unknowns together. Return None for a graph that no order brings close."""
        numbering = cls(*_search(rows.pointers, rows.columns, node, int(np.diff(rows.pointers[::node]).argmin())))
        return None if reaches_far(rows, numbering.new) else numbering

    def applied(self, rows: Rows, share: Share) -> Rows:
        pointers = np.zeros_like(rows.pointers)
        np.cumsum(np.diff(rows.pointers)[self.old], out=pointers[1:])
        result = Rows(pointers, np.empty_like(rows.columns), np.empty_like(rows.values))
        share(lambda low, high: _move_rows(rows, self, result, low, high))
        return result


def would_gain(rows: Rows, node: int) -> bool:
    """A matrix may reach far and yet use the cache well. Then it gains only if it would fall into runs."""
    chosen = sample(len(rows.pointers) - 1, SAMPLED_ROWS)
    lengths = np.unique_counts(rows.pointers[chosen + 1] - rows.pointers[chosen]).counts
    is_regular = node == 1 and rows.values.dtype.kind != "c" and lengths.max() >= REGULAR * SAMPLED_ROWS
    return bool(is_regular or misses_cache(rows, node))


def misses_cache(rows: Rows, node: int) -> bool:
    """Tell whether consecutive rows read unrelated parts of x. `node` unknowns in a row share their columns."""
    entries = int(rows.pointers[-1])
    if len(rows.pointers) <= costs.FEWEST_RENUMBERED or entries <= STRETCH:
        return False
    starts = sample(entries - STRETCH, SAMPLED_STRETCHES)
    lines = np.sort(rows.columns[starts[:, None] + np.arange(STRETCH)] // CACHE_LINE)
    return bool(np.count_nonzero(np.diff(lines)) * node**2 > MOST_MISSES * lines.size)


def reaches_far(rows: Rows, numbers: np.ndarray | None = None) -> bool:
    """Judge by the first and the last entry in a sample of the rows, which have these `numbers` if any are given."""
    n = len(rows.pointers) - 1
    chosen = sample(n, SAMPLED_ROWS)
    chosen = chosen[rows.pointers[chosen] < rows.pointers[chosen + 1]]
    ends = rows.columns[np.array([rows.pointers[chosen], rows.pointers[chosen + 1] - 1])]
    distances = ends - chosen if numbers is None else numbers[ends] - numbers[chosen]
    return bool(2 * np.count_nonzero(abs(distances).max(axis=0) > FAR * n) > len(chosen))


@Compiled
def _search(pointers: np.ndarray, columns: np.ndarray, node: int, start: int) -> tuple[np.ndarray, np.ndarray]:
    """A `start` with few neighbours lies on the boundary, which keeps the front short."""
    n = len(pointers) - 1
    old, new = np.empty(n + node, np.intp), np.empty(n, np.intp)
    is_seen, end, unseen = np.zeros(n, np.bool_), 0, 0
    for at in range(n):
        if at == end:  # the first connected part, or the next
            while is_seen[unseen]:
                unseen += 1
            first = unseen if at else start * node
            for i in range(first, first + node):
                old[end], is_seen[i] = i, True
                end += 1
        row = uintp(old[at])
        new[row] = at
        for k in range(uintp(pointers[row]), uintp(pointers[row + uintp(1)])):
            column = uintp(columns[k])
            if node == 1:  # with no branch, which would often be mispredicted
                old[uintp(end)] = column
                end += not is_seen[column]
                is_seen[column] = True
            elif not is_seen[column]:
                first = np.intp(column) // node * node  # type: ignore[assignment]
                for i in range(first, first + node):
                    old[end], is_seen[i] = i, True
                    end += 1
    return old[:n], new


@Compiled
def _move_rows(source: Rows, numbering: Numbering, target: Rows, low: int, high: int) -> None:
    for i in range(low, high):
        row, at = uintp(numbering.old[i]), uintp(target.pointers[i])
        for k in range(uintp(source.pointers[row]), uintp(source.pointers[row + uintp(1)])):
            target.columns[at], target.values[at] = numbering.new[uintp(source.columns[k])], source.values[k]
            at += uintp(1)
