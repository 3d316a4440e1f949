"""Low rank from products alone: it brings the largest eigenvalues down to the least that it found."""

import numpy as np

from .._arrays import Array, cast, epsilon, on_device_of
from .._backends.space import Space
from .._operators import Diagonal, LowRankUpdate
from .base import Preconditioner, Whitening, raise_indefinite
from .subject import Subject

MOST_RANK, MOST_ENTRIES = 200, 2**26  # by default; applying more would cost as much as most operators' products
ROUNDING_EPS = 100  # a Gram matrix resolves nothing under this many eps of its largest eigenvalue


class Nystrom(Preconditioner):
    def __init__(self, subject: Subject, rows: Array, values: np.ndarray, seen: tuple[Array, Array]) -> None:
        super().__init__(subject.A, f"low_rank, rank {len(values)}", subject.like)
        self.dtype, self._space = subject.system.dtype, subject.space
        self._seen = seen
        self._rows, self._values = rows, values  # orthonormal eigenvectors, and their eigenvalues in increasing order

    def _solve(self, r: Array) -> Array:
        r, least = cast(r, self.dtype), float(self._values[0])
        shrunk = (least / self._values - 1) * self._space.gram(self._rows, r)
        return (r + self._space.combine(shrunk, self._rows)) * (1 / least)

    def _power(self, power: float) -> LowRankUpdate:
        levels = self._values**-power
        return LowRankUpdate(Diagonal(np.full(self.shape[0], levels[0])), self._rows.T, weights=levels - levels[0])

    def whitening(self) -> Whitening:
        logarithms = np.log(self._values)
        logdet = -logarithms.sum() - (self.shape[0] - len(logarithms)) * logarithms[0]
        return Whitening(self._power(1.0), self._power(0.5), float(logdet))

    def observations(self) -> tuple[Array, Array]:
        return self._seen


def default_rank(size: int) -> int:
    return max(1, min(MOST_RANK, size // 4, MOST_ENTRIES // max(size, 1)))


def build(subject: Subject) -> Nystrom:
    """It takes two products for each rank: one finds a subspace, and the other measures A on it."""
    system, space = subject.system, subject.space
    rank = min(default_rank(space.size) if subject.rank is None else max(subject.rank, 1), space.size)
    rng = np.random.default_rng([int(np.random.default_rng(subject.rng).integers(2**62)), space.offset])
    noise = on_device_of(subject.like, rng.standard_normal((rank, system.A.shape[0])).astype(system.dtype))
    tolerance, images = ROUNDING_EPS * epsilon(noise), system.times_rows(noise)
    if not 0 < (unit := space.norm(images[0, :])) < np.inf:
        raise ValueError("the product of A with a random vector is zero or not finite")
    basis = _orthonormal(_orthonormal(images * (1 / unit), space, tolerance), space, tolerance)
    subject.tick()
    images = system.times_rows(basis) * (1 / unit)
    system.products += rank + basis.shape[0]
    energies = space.gram(basis, images)
    if (seen := space.eigh(energies)[0])[0] < -(tolerance**0.5) * abs(seen).max():
        raise_indefinite("a vector has a negative energy")
    factor = space.combine(space.whitening(energies, tolerance), images)
    values, vectors = space.eigh(space.gram(factor, factor))
    is_kept = values > 10 * tolerance * values[-1]
    rows = space.combine((vectors[:, is_kept] / np.sqrt(values[is_kept])).T, factor)
    lengths, turns = space.eigh(space.gram(rows, rows))  # M is definite only if they are orthonormal to rounding
    rows = space.combine(((turns / np.sqrt(lengths)) @ turns.conj().T).T, rows)
    return Nystrom(subject, rows, values[is_kept] * unit, (basis, images * unit))


def _orthonormal(rows: Array, space: Space, tolerance: float) -> Array:
    return space.combine(space.whitening(space.gram(rows, rows), tolerance), rows)
