"""The coefficients of conjugate gradients are those of the Lanczos process: a tridiagonal image of M A."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import eig_banded, eigvalsh_tridiagonal

from .._arrays import limits

EPS = limits(np.dtype(float)).eps
# An exact solution has ρ = 0. It counts as this share of the first ρ, and as at least TINY, so that 1/ρ exists.
EXACT, TINY = 1e-160, 1e-300


@dataclass(frozen=True)
class Lanczos:
    """The measured coefficients between two restarts. All that derives from them is for a definite M A, by size."""

    alphas: tuple[complex, ...]  # of each step
    rhos: tuple[complex, ...]  # rᴴM r before each step, and after the last if M has met that residual

    @property
    def is_turned(self) -> bool:
        """Whether the last ρ, and with it the next direction, is known."""
        return len(self.rhos) > len(self.alphas)

    @cached_property
    def alpha(self) -> np.ndarray:
        return np.maximum(np.abs(self.alphas), TINY)

    @cached_property
    def rho(self) -> np.ndarray:
        return np.maximum(np.abs(self.rhos), max(EXACT * abs(self.rhos[0]), TINY) if self.rhos else 0.0)

    @property
    def beta(self) -> np.ndarray:
        return self.rho[1:] / self.rho[:-1]

    @cached_property
    def drops(self) -> np.ndarray:
        """The squared energy error that each step removed."""
        return self.alpha * self.rho[: len(self.alphas)]

    @cached_property
    def smoothed(self) -> np.ndarray:
        """The smallest rᴴM r in each Krylov space. Unlike ρ it falls steadily."""
        return 1 / (1 / self.rho).cumsum()

    # Lengths in the norm of M⁻¹, which with no M is the 2-norm. In it, pᵢᴴpⱼ = ρᵢ ρⱼ / gᵢ for i ≤ j.

    @property
    def step_lengths(self) -> np.ndarray:
        return self.drops / np.sqrt(self.smoothed[: len(self.alphas)])

    def distance_since(self, step: int, until: int | None = None) -> float:
        """Return how far x has moved since it had taken so many steps."""
        drops = self.drops[step:until]
        onward = 2 * np.cumsum(drops[::-1])[::-1] - drops
        return math.sqrt(drops / self.smoothed[step : step + len(drops)] @ onward)

    def likely_gap(self, eps: float) -> float:
        """Return the rounding to expect in the residual, in the norm of M: eps ‖M A‖ ‖x − x₀‖."""
        return eps * self.distance_since(0) / float(self.alpha.min())

    @property
    def sign(self) -> float:
        """That of the eigenvalues."""
        return math.copysign(1.0, self.alphas[0].real)

    @cached_property
    def _tridiagonal(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The diagonal and the off-diagonal of the Lanczos matrix, near 1, and their unit."""
        shortest = float(self.alpha.min())
        inverse, beta = shortest / self.alpha, self.beta[: len(self.alphas) - 1]
        return inverse + np.append(0, beta * inverse[:-1]), np.sqrt(beta) * inverse[:-1], 1 / shortest

    def ritz_values(self, chosen: range | None = None) -> np.ndarray:
        """Return the Ritz values in increasing order, or the `chosen` among them. There is one for each step."""
        diagonal, off_diagonal, _ = self._tridiagonal
        if chosen is None:
            values = eigvalsh_tridiagonal(diagonal, off_diagonal, lapack_driver="sterf")
        else:
            values = eigvalsh_tridiagonal(diagonal, off_diagonal, "i", (chosen[0], chosen[-1]), tol=TINY)
        return self._in_units(values)

    def _in_units(self, eigenvalues: np.ndarray) -> np.ndarray:
        diagonal, _, unit = self._tridiagonal
        return np.maximum(eigenvalues, EPS / 16 * diagonal.max()) * unit  # anything smaller is rounding

    @cached_property
    def smallest(self) -> float:
        return float(self.ritz_values(range(1))[0])

    @property
    def upper_bound(self) -> float:
        """Gershgorin's bound on the Ritz values."""
        diagonal, off_diagonal, unit = self._tridiagonal
        return float(diagonal.max() + 2 * off_diagonal.max(initial=0)) * unit

    # Functions of the matrix, for a run with no M.

    def until(self, steps: int) -> "Lanczos":
        return Lanczos(self.alphas[:steps], self.rhos[: steps + 1])

    @cached_property
    def _eigenpairs(self) -> tuple[np.ndarray, np.ndarray]:
        diagonal, off_diagonal, _ = self._tridiagonal
        # With the residuals' own signs. Before SciPy 1.16, `eigh_tridiagonal` may fail on the clusters of a long run.
        values, vectors = eig_banded([diagonal, np.append(-off_diagonal, 0)][: len(diagonal)], lower=True)
        return self._in_units(values), vectors

    def quadrature(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes and the weights of Gauss's rule for rᴴf(A) r, where r is the first residual."""
        values, vectors = self._eigenpairs
        return values, self.rho[0] * vectors[0] ** 2

    def coordinates_for(self, power: float) -> np.ndarray:
        """Return that power of A times the first residual, in the residuals as unit vectors."""
        values, vectors = self._eigenpairs
        return math.sqrt(self.rho[0]) * np.einsum("ij,j", vectors, values**power * vectors[0])

    def weights_for(self, power: float) -> np.ndarray:
        """Return the same in the residuals as they are."""
        return self.coordinates_for(power) / np.sqrt(self.rho[: len(self.alphas)])

    def gauss_radau(self, mu: float) -> float:
        """Return an upper bound on the squared energy error, given 0 < `mu` ≤ every eigenvalue."""
        if mu <= 0:
            return math.inf
        coefficient, beta = 1.0, self.beta.tolist()  # mu times the Radau coefficient
        for k, step in enumerate((mu * self.alpha).tolist()):
            left = coefficient - step + 4 * EPS * coefficient  # rounded up
            if left <= 0:
                return math.inf
            if k == len(beta):
                return left * self.rho[-1] / mu
            coefficient = left / (left + beta[k])
        return coefficient * self.rho[-1] / mu
