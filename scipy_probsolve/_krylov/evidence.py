"""What a solve ends in. Beliefs, bounds, reuse and files read only this.

No array in it is ever changed, so later solves and posteriors share them freely.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._arrays import Array, epsilon
from .._backends.space import Space
from .._beliefs.matrix_normal import MatrixNormal
from .basis import Pairs
from .deflation import DeflationSpace
from .lanczos import Lanczos
from .scaling import Scaling

NEAR_ROUNDING = 1000  # times the gap between the true and the recursive residual


class Outcome(NamedTuple):
    """The driver's account of a run. Norms are in the caller's units."""

    info: int | None  # None while the solve runs
    message: str
    doubt: str  # why the beliefs would be meaningless, if the search for a failure's cause has shown that
    products: int
    norms: tuple[float, ...]  # of the recursive residual: at the start, and after each step
    true_norm: float  # of b − A x; NaN if it has not been computed
    gap: float  # the distance between the true and the recursive residual, when last compared
    start_norm: float  # the true residual at the latest start or restart
    floor: float  # a recursive residual under this says nothing more about the true one

    @property
    def iterations(self) -> int:
        return len(self.norms) - 1

    @property
    def last_norm(self) -> float:
        return self.norms[-1] if math.isnan(self.true_norm) else self.true_norm


class Inheritance(NamedTuple):
    """What earlier solves have handed down, beside the vectors to deflate."""

    solutions: Pairs | None = None  # spans the latest ones, the newest first
    error_per_residual: tuple[float, float] | None = None  # in the energy norm and the 2-norm


@dataclass(frozen=True, kw_only=True)
class Evidence(ABC):
    """The part that every iteration shares. The defaults are those of one that is not conjugate gradients."""

    b: Array
    b_norm: float
    x: Array
    outcome: Outcome
    residual: Array  # the recursive one, over `scaling.unit`
    M_weight: float = math.nan  # the true residual's size in the norm of M over its 2-norm, if that was measured
    scaling: Scaling = Scaling()
    lanczos: tuple[Lanczos, ...] = ()  # one for each start or restart
    deflation: DeflationSpace | None = None
    inheritance: Inheritance = Inheritance()
    # Further steps, for the error bars alone. The x of each is the part of the error that it has found.
    ahead: "Evidence | None" = None  # the same run, some steps later
    second: "Evidence | None" = None  # a run on A e = r with another preconditioner
    is_settled: bool = False  # whether that has found the error so surely that the run's own trend no longer counts

    @property
    def takes_prior_at_its_word(self) -> bool:
        return False

    @property
    def steps(self) -> int:
        """The latest steps, for which there are coefficients."""
        return sum(len(run.alphas) for run in self.lanczos)

    @property
    def longest_run(self) -> Lanczos:
        return max(self.lanczos, key=lambda run: len(run.alphas))

    @property
    def in_block(self) -> bool:
        """Whether other right-hand sides lent their directions, so that the steps are not those of one Krylov space."""
        return self.deflation is not None and self.deflation.in_block

    @property
    def is_at_rounding(self) -> bool:
        return self.outcome.norms[-1] <= max(NEAR_ROUNDING * self.outcome.gap, epsilon(self.b) * self.b_norm)

    def has_met_every_eigenvalue(self, unknowns: int) -> bool:
        """Tell whether the run has had a direction for each, so that only rounding is left."""
        deflated = self.deflation.pairs.size if self.deflation is not None and self.deflation.active else 0
        return deflated >= unknowns or (0 <= self.outcome.iterations - unknowns <= 1 and self.is_at_rounding)

    def drops(self) -> np.ndarray:
        """Return the squared energy error that each of those steps removed, over the square of `scaling.unit`."""
        return np.concatenate([np.empty(0), *(run.drops for run in self.lanczos)])

    def inherited_pairs(self) -> Pairs | None:
        return self.deflation.inherited_pairs() if self.deflation is not None else None

    @abstractmethod
    def scaled_observations(self) -> tuple[Array, Array]:
        """Return new arrays S and Y = A S, one pair a row, over `scaling.unit`."""

    def observations(self) -> tuple[Array, Array]:
        S, Y = self.scaled_observations()
        S *= self.scaling.unit
        Y *= self.scaling.unit
        return S, Y

    def stated_prior(self, model: str) -> MatrixNormal | None:
        """Return the caller's own prior over "A" or over "Ainv", if the solve had one."""
        return None

    def indefiniteness(self, plain: bool = False) -> str:
        """Describe what the coefficients show against a definite A and M; if `plain`, not where A is only singular."""
        return ""

    def is_conjugate(self, space: Space) -> bool:
        """Tell whether the latest steps were as conjugate as the coefficients assume."""
        return True

    def asymmetry(self, space: Space) -> str:
        """Describe what the observations show against a Hermitian A, where the iteration needs one."""
        return ""
