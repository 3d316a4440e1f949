"""Iterations that keep every observation and infer from all of them, for any prior and any policy."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Literal, TypeAlias, TypeVar

import numpy as np
from scipy.linalg import qr, qr_insert

from .._arrays import DENSE_LIMIT_BYTES, Array, limits
from .._backends.routines import routine
from .._backends.system import System
from .._beliefs.matrix_normal import MatrixNormal
from .._beliefs.normal import Normal
from .._operators import Stored
from .basis import Basis, Pairs
from .evidence import Evidence, Outcome
from .method import Breakdown, Exhausted, Halt, Measurement, measure

Model: TypeAlias = Literal["Ainv", "A"]

WILD_GROWTH = 0.75  # a residual that grows by this power of 1/eps comes from observations that fix no estimate yet
WELL_SEPARATED = 0.7  # a unit vector that keeps this much after one projection is orthogonal to rounding


@dataclass(frozen=True, kw_only=True)
class SubspaceEvidence(Evidence):
    S: np.ndarray
    Y: np.ndarray

    def scaled_observations(self) -> tuple[Array, Array]:
        return self.S.copy(), self.Y.copy()


@dataclass(frozen=True, kw_only=True)
class ProjectionEvidence(SubspaceEvidence):
    """Inference on A or on its inverse. The rows of S are orthonormal."""

    prior: MatrixNormal | None
    model: Model
    seed: int
    cosines: tuple[float, ...] = ()  # between each row of S and the residual that it was chosen for

    @property
    def takes_prior_at_its_word(self) -> bool:
        return self.prior is not None

    def stated_prior(self, model: str) -> MatrixNormal | None:
        return self.prior if model == self.model else None


@dataclass(frozen=True, kw_only=True)
class SolutionEvidence(SubspaceEvidence):
    """Inference on x itself. Each `functionals` row is Aᴴ times a `directions` row, and S is the prior's
    covariance times them."""

    prior: Normal
    directions: np.ndarray
    functionals: np.ndarray

    @property
    def takes_prior_at_its_word(self) -> bool:
        return True


Kind = TypeVar("Kind", bound=SubspaceEvidence)


class SubspaceMethod(ABC, Generic[Kind]):
    """It goes on from `past`, which at a new start holds no observation. Its vectors are replaced, never changed."""

    def __init__(self, system: System, past: Kind) -> None:
        self.system, self.past, self.b, self.b_norm = system, past, past.b, past.b_norm
        self.n, self.eps = system.space.size, limits(system.dtype).eps
        self.pairs = Basis(Pairs(past.S, past.Y, 1.0), self.n)
        self.x, self.residual, self.M_weight = past.x, past.residual, past.M_weight
        self.products, self.steps = past.outcome.products, past.outcome.iterations
        self.norm, self.first_norm = past.outcome.norms[-1], past.outcome.norms[0]

    def step(self) -> float:
        if (self.pairs.size + 1) * self.n * self.system.dtype.itemsize > DENSE_LIMIT_BYTES:
            raise Halt(f"stopped at {self.pairs.size} observations, all that fit in memory; cg needs only a few")
        if self.pairs.size < self.n:
            self.observe()
        before = self.norm
        move, change = self.infer(self.residual / before)
        with np.errstate(over="ignore", invalid="ignore"):
            x, residual = self.x + move * before, self.residual - change * before
        norm = self.system.space.norm(residual)
        if norm < self.first_norm / self.eps**WILD_GROWTH and np.all(np.isfinite(x)):
            self.x, self.residual, self.norm = x, residual, norm
        self.steps += 1
        if self.pairs.size == self.n and not self.norm < before / 2:  # nothing is left to observe
            raise Exhausted(self.norm)
        return self.norm

    @abstractmethod
    def observe(self) -> None:
        """Choose a direction and keep its product."""

    @abstractmethod
    def infer(self, residual: Array) -> tuple[Array, Array]:
        """Return the move of x that the observations suggest for this residual, and its product with A."""

    def times(self, v: Array) -> Array:
        self.products += 1
        with np.errstate(over="ignore", invalid="ignore"):
            return _finite(np.array(self.system.times(v)), "a product with A")

    def preconditioned(self, v: Array) -> Array:
        return v if self.system.M is None else np.array(self.system.precondition(v.copy()))

    def restart(self, start: Measurement, afresh: bool = False) -> None:
        self.x = np.zeros_like(self.b) if start.x is None else start.x
        self.residual, self.norm, self.first_norm = start.residual, start.norm, max(self.first_norm, start.norm)

    def estimate(self) -> Array:
        return self.x.copy()

    salvage = estimate

    def compare(self, measured: Measurement) -> float:
        self.M_weight = self.system.M_weight(measured.residual, measured.norm) / math.sqrt(self.system.M_unit)
        return self.system.space.norm(measured.residual - self.residual)

    def measure(self, x: Array) -> Measurement:
        self.products += 1
        return measure(self.system, self.b, x)

    def expect(self, steps: float) -> bool:
        return False

    def rest(self) -> None:
        pass

    def freeze(self, x: Array, outcome: Outcome, copy: bool) -> Kind:
        S, Y, _ = self.pairs.pairs()
        return replace(
            self.past, second=None, x=x, outcome=outcome, residual=self.residual, M_weight=self.M_weight, S=S, Y=Y
        )


def _finite(values: np.ndarray, name: str) -> np.ndarray:
    if not np.all(np.isfinite(values)):
        raise Breakdown(f"{name} is not finite")
    return values


def bordered(matrix: np.ndarray, row: np.ndarray, column: Array) -> np.ndarray:
    larger = np.empty((len(row), len(row)), row.dtype, order="F")
    larger[:-1, :-1], larger[:-1, -1], larger[-1] = matrix, column, row
    return larger


class ProjectionMethod(SubspaceMethod[ProjectionEvidence]):
    """LinSolve_Project. The line search becomes a projection onto all directions, which is the same for
    conjugate ones, and ends in N steps for any."""

    def __init__(self, system: System, past: ProjectionEvidence, policy: Callable[["ProjectionMethod"], Array]) -> None:
        super().__init__(system, past)
        self.policy, self.cosines = policy, list(past.cosines)
        self.gram = past.S @ past.Y.T  # SᵀA S
        self.factors: tuple[np.ndarray, ...] = qr(self.gram) if len(past.S) else ()

    def _new_part(self, direction: Array) -> Array | None:
        """Return the unit vector that `direction` adds to those observed, if it adds any."""
        norm, S = self.system.space.norm, self.pairs.S
        size = norm(direction)
        if not 0 < size < math.inf:
            return None
        part = (direction / size).astype(S.dtype)
        for _ in range(2):  # the second pass removes the rounding of the first
            part -= (S @ part) @ S
            size = norm(part)
            if size < self.eps**0.5:
                return None
            part /= size
            if size > WELL_SEPARATED:
                break
        return part

    def observe(self) -> None:
        s = self._new_part(self.policy(self))
        if s is None:
            s = self._new_part(self.residual)
        attempts = itertools.count(self.n * self.pairs.size)
        while s is None:
            s = self._new_part(self.system.space.noise(self.b, next(attempts)))
        y = self._product(s)
        self.cosines.append(float(s @ self.residual) / self.norm)
        size, row, column = self.pairs.size, self.pairs.Y @ s, np.append(self.pairs.S @ y, s @ y)
        self.gram = bordered(self.gram, np.append(row, column[-1]), column[:-1])
        if self.factors:
            Q, R = qr_insert(*self.factors, row, size, "row", check_finite=False)
            self.factors = qr_insert(Q, R, column, size, "col", check_finite=False)
        else:
            self.factors = qr(column[None])
        self.pairs.extend(s[None], y[None])

    def _product(self, s: Array) -> Array:
        A = self.system.A
        if np.count_nonzero(s) != 1 or not isinstance(A, Stored):
            return self.times(s)
        self.products += 1
        j = int(np.flatnonzero(s)[0])
        return _finite(A.column(j) * s[j], "a column of A")

    def coordinates(self, v: Array) -> Array:
        """Return (SᵀA S)⁻¹ Sᵀv, or NaN where that matrix is singular."""
        Q, R = self.factors
        if np.any(abs(R.diagonal()) <= self.eps * abs(R).max(axis=0)):
            return np.full(len(R), np.nan, R.dtype)
        return routine("trsv", R.dtype)(R, Q.T @ (self.pairs.S @ v))

    def infer(self, residual: Array) -> tuple[Array, Array]:
        coordinates = self.coordinates(residual)
        with np.errstate(over="ignore", invalid="ignore"):
            return coordinates @ self.pairs.S, coordinates @ self.pairs.Y

    def freeze(self, x: Array, outcome: Outcome, copy: bool) -> ProjectionEvidence:
        return replace(super().freeze(x, outcome, copy), cosines=tuple(self.cosines))


class SolutionMethod(SubspaceMethod[SolutionEvidence]):
    """BayesCG: condition a Gaussian over x on sᴴA x = sᴴb, for directions s that are conjugate under A Σ Aᴴ."""

    def __init__(self, system: System, past: SolutionEvidence) -> None:
        super().__init__(system, past)
        self.tests = Basis(Pairs(past.directions, past.functionals, 1.0), self.n)

    def _adjoint_times(self, s: Array) -> Array:
        self.products += 1
        try:
            return np.array(self.system.conform(self.system.A.H._apply_vector(s), s, "A"))
        except NotImplementedError:  # an operator with no rmatvec is taken to be Hermitian, as in cg
            return np.array(self.system.times(s))

    def _conjugated(self, s: Array) -> Array:
        s = s / self.system.space.norm(s)
        return s - (self.pairs.Y @ s.conj()).conj() @ self.tests.S

    def observe(self) -> None:
        norm, cov = self.system.space.norm, self.past.prior._unit_cov
        with np.errstate(all="ignore"):
            s = self._conjugated(self.preconditioned(self.residual / self.norm))
            if norm(s) < self.eps**0.5:  # already observed; only rounding is left of it
                s = self._conjugated(self.system.space.noise(self.b, self.pairs.size))
            s = self._conjugated(s)  # removes the rounding of the first pass
            functional = self._adjoint_times(s)
            size = norm(functional)
            if not size < math.inf:
                raise Breakdown("a product with A or M is not finite")
            s, functional = s / size, functional / size
            move = self.system.conform(cov._apply_vector(functional), s, "the prior's covariance")
        variance = np.vdot(functional, move).real
        if not variance > 0:
            raise Halt("stopped because A is singular, or the prior has no variance left along the residual")
        scale = float(variance) ** -0.5
        self.pairs.extend(move[None] * scale, self.times(move * scale)[None])
        self.tests.extend(s[None] * scale, functional[None] * scale)

    def infer(self, residual: Array) -> tuple[Array, Array]:
        coordinates = (self.tests.S @ residual.conj()).conj()
        return coordinates @ self.pairs.S, coordinates @ self.pairs.Y

    def freeze(self, x: Array, outcome: Outcome, copy: bool) -> SolutionEvidence:
        return replace(super().freeze(x, outcome, copy), directions=self.tests.S, functionals=self.tests.Y)
