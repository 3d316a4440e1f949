"""A V-cycle, written as a list of products that each update one vector."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

# Steps of the smoother, on a matrix whose eigenvalues are under 1. The finest level takes one, since its products cost
# most. The others take the two of Chebyshev's polynomial for the eigenvalues above 1/4.
FINE_STEPS, COARSE_STEPS = (1.7,), (1.1234, 2.7790)


class Matrices(NamedTuple):
    """Those of a level, in any form. With no `P` it is only smoothed; with no `A`, its inverse is P R."""

    size: int
    A: Any
    P: Any
    R: Any


class Update(NamedTuple):
    """Set ``out = a u + b v + c (matrix @ x)``. The vectors are known by their numbers; −1 is zero."""

    out: int
    a: float
    u: int
    b: float
    v: int
    c: float
    matrix: Any
    x: int


class Cycle:
    """Vector 0 holds the residual at the start, and vector `result` the correction at the end."""

    def __init__(self, levels: Sequence[Matrices]) -> None:
        self.sizes: list[int] = []  # of the vectors
        self.updates: list[Update] = []
        self.result = self._solve(levels, self._vector(levels[0].size), FINE_STEPS)

    def _vector(self, size: int) -> int:
        self.sizes.append(size)
        return len(self.sizes) - 1

    def _product(self, matrix: Any, x: int, size: int) -> int:
        out = self._vector(size)
        self.updates.append(Update(out, 0.0, -1, 0.0, -1, 1.0, matrix, x))
        return out

    def _solve(self, levels: Sequence[Matrices], r: int, steps: Sequence[float]) -> int:
        (size, A, P, R), add = levels[0], self.updates.append
        if A is None:
            return self._product(P, self._product(R, r, size), size)
        x, spare = self._vector(size), self._vector(size)
        share, start = steps[0], r  # x is `share` times `start`; one step from zero needs no product
        if len(steps) == 2:
            add(Update(x, sum(steps), r, 0.0, r, -math.prod(steps), A, r))
            share, start = 1.0, x
        if P is not None:
            add(Update(spare, 1.0, r, 0.0, r, -share, A, start))
            correction = self._solve(levels[1:], self._product(R, spare, levels[1].size), COARSE_STEPS)
            add(Update(x, share, start, 0.0, start, 1.0, P, correction))
            share, start = 1.0, x
        for step in steps[::-1]:
            add(Update(spare, share, start, step, r, -step * share, A, start))
            share, start, spare = 1.0, spare, x if spare != x else start
        return start
