"""How large the error of conjugate gradients is, from its coefficients alone.

docs/error-bars.md explains the model and each constant. Sizes here are over the record's `unit`.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from .._iteration.record import ConjugateRecord

RECENT_SHARE = 1 / 32  # of the run, in the shorter of the two windows
SHORT_RUN = 7  # steps; fewer have seen too little of the spectrum to extrapolate from
HEAVIEST_TAIL = 1 / 1.2  # degrees of freedom


@dataclass
class Leg:
    """The coefficients between two restarts."""

    rhos: np.ndarray  # rᴴM r before each step, and after the last
    drops: np.ndarray  # the squared energy error that each step removed

    @cached_property
    def smoothed(self) -> np.ndarray:
        """The smallest rᴴM r in each Krylov space. Unlike rho it falls steadily."""
        return 1 / np.cumsum(1 / self.rhos)

    @property
    def lengths(self) -> np.ndarray:
        return self.drops / self.rhos[:-1]

    @cached_property
    def halving(self) -> int:
        """The latest step at which the smoothed residual was twice what it is now."""
        return max(0, int(np.searchsorted(-self.smoothed, -2 * self.smoothed[-1], side="right")) - 1)

    def squared_energy(self) -> float:
        """Extrapolate the error, taking it to be proportional to the smoothed residual over two recent windows."""
        steps = len(self.drops)
        estimate = 1.0
        for start in (self.halving, steps - max(1, int(RECENT_SHARE * steps))):
            # This is removed·g / (g_start − g), with no subtraction.
            estimate *= math.sqrt(self.drops[start:].sum() / self.smoothed[start] / (1 / self.rhos[start + 1 :]).sum())
        return estimate

    def short_run_factor(self) -> float:
        """Allow for unseen eigenvalues, unless the few steps have removed nearly all of the residual."""
        steps = len(self.drops)
        return 1 + (self.smoothed[-1] / self.smoothed[0]) ** (1 / steps) * (SHORT_RUN / steps) ** 4

    def dof(self) -> float:
        """Return the tail of the scale. Slow recent progress is when the extrapolation fails most."""
        return max(HEAVIEST_TAIL, 1 / (0.6 + 5 * (1 - self.halving / len(self.drops))))

    def ritz_range(self) -> tuple[float, float]:
        """Return the smallest Ritz value of M A, and a bound on the largest."""
        lengths, betas = self.lengths, self.rhos[1:-1] / self.rhos[:-2]
        unit = lengths.min()
        inverse = unit / lengths
        diagonal, beside = inverse + np.append(0, betas * inverse[:-1]), np.sqrt(betas) * inverse[:-1]
        largest = diagonal.max() + 2 * beside.max(initial=0)
        smallest = eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(0, 0), tol=1e-300)[0]
        return float(max(smallest, 1e-17 * largest) / unit), float(largest / unit)

    def likely_gap(self, eps: float) -> float:
        """Return the rounding to expect in the residual, in the norm of M: eps ‖M A‖ ‖x − x₀‖."""
        removed = np.cumsum((self.drops / self.lengths.min())[::-1])[::-1]
        return eps * float(np.linalg.norm(removed / np.sqrt(self.rhos[:-1])))


def legs(record: ConjugateRecord) -> list[Leg]:
    rhos, drops = np.abs(record.rhos), np.abs(record.drops)
    rhos = np.maximum(rhos, max(1e-100 * rhos[0], 1e-300))  # an exact solution has rho = 0
    parts, start = [], 0
    for end, last in [*record.restarts, (len(drops), rhos[-1])]:
        parts.append(Leg(np.append(rhos[start:end], max(abs(last), 1e-100 * rhos[0], 1e-300)), drops[start:end]))
        start = end
    return parts


def longest(parts: list[Leg]) -> Leg:
    return max(parts, key=lambda leg: len(leg.drops))
