"""Iterations that keep every observation and infer from all of them, for any prior and any policy."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import qr, qr_insert, solve_triangular

from .._arrays import DENSE_LIMIT_BYTES, Array
from .._backends.basis import Basis
from .._backends.system import System
from .._operators import Explicit, Sparse
from .column import Column
from .record import Record
from .rules import Rule


@dataclass(kw_only=True)
class SubspaceRecord(Record):
    """Rows S and Y = A S, and the estimate from them. Its arrays are replaced, never changed."""

    x: Array
    residual: Array = None
    S: Array
    Y: Array
    prior: Any = None
    model: str = "Ainv"
    seed: int = 0
    M_weight: float = math.nan  # the true residual's size in the norm of M, over its 2-norm

    def estimate(self) -> Array:
        return self.x.copy()

    def observations(self) -> tuple[Array, Array]:
        return self.S.copy(), self.Y.copy()


@dataclass(kw_only=True)
class SolutionRecord(SubspaceRecord):
    """Inference on x itself. Each `functionals` row is Aᴴ times a `directions` row, and S is the prior's
    covariance times them."""

    directions: Array
    functionals: Array


class SubspaceColumn(Column):
    record: SubspaceRecord

    def __init__(self, system: System, record: SubspaceRecord, rule: Rule, maxiter: int | None) -> None:
        super().__init__(system, replace(record, norms=list(record.norms)), rule, maxiter)
        self.n = system.space.size
        self.pairs = Basis(record.S, record.Y, 1.0, self.n)

    def step(self) -> None:
        record = self.record
        if (self.pairs.size + 1) * self.n * self.system.dtype.itemsize > DENSE_LIMIT_BYTES:
            return self.halt(f"stopped at {self.pairs.size} observations, all that fit in memory; cg needs only a few")
        if self.pairs.size < self.n and not self.observe():
            return None
        move, change = self.infer(record.residual / record.norms[-1])
        with np.errstate(over="ignore", invalid="ignore"):
            x, residual = record.x + move * record.norms[-1], record.residual - change * record.norms[-1]
        norm = self.system.space.norm(residual)
        # The observations so far may fix no estimate, though later ones will.
        if norm < self.ceiling * self.eps**0.25 and np.all(np.isfinite(x)):
            record.x, record.residual = x, residual
        else:
            norm = record.norms[-1]
        if self.pairs.size == self.n and not norm < record.norms[-1] / 2:  # nothing is left to observe
            record.floor = self.alarm = norm
        return self.settle(norm)

    @abstractmethod
    def observe(self) -> bool:
        """Choose a direction and keep its product. Return False if that has ended the iteration."""

    @abstractmethod
    def infer(self, residual: Array) -> tuple[Array, Array]:
        """Return the move of x that the observations suggest for this residual, and its product with A."""

    def times(self, v: Array) -> Array | None:
        self.record.matvecs += 1
        with np.errstate(over="ignore", invalid="ignore"):
            product = np.array(self.system.times(v))
        if np.all(np.isfinite(product)):
            return product
        self.fail("a product with A is not finite")
        return None

    def preconditioned(self, v: Array) -> Array:
        return v if self.system.M is None else np.array(self.system.precondition(v.copy()))

    def keep(self, s: Array, y: Array) -> None:
        self.pairs.extend(s[None], y[None])
        self.record.S, self.record.Y = self.pairs.S, self.pairs.Y

    def begin(self, residual: Array, norm: float) -> None:
        self.record.residual, self.record.norms[-1] = residual, norm

    def compare(self, residual: Array) -> None:
        record, space = self.record, self.system.space
        record.gap = space.norm(residual - record.residual)
        unit = residual / (record.true_norm or 1.0)
        record.M_weight = math.sqrt(abs(space.dot(unit, self.preconditioned(unit)))) / math.sqrt(self.system.M_unit)

    def estimate(self) -> Array:
        return self.record.estimate()

    def snapshot(self, copy: bool = True) -> SubspaceRecord:
        return replace(self.record, norms=list(self.record.norms)) if copy else self.record


class ProjectionColumn(SubspaceColumn):
    """LinSolve_Project. The line search becomes a projection onto all directions, which is the same for
    conjugate ones, and ends in N steps for any."""

    def __init__(
        self, system: System, record: SubspaceRecord, rule: Rule, maxiter: int | None, policy: Callable[[Any], Array]
    ) -> None:
        super().__init__(system, record, rule, maxiter)
        self.policy = policy
        self.factors: Any = qr(record.S @ record.Y.T) if len(record.S) else None  # of SᵀA S

    @cached_property
    def _by_columns(self) -> Any:
        A = self.system.A
        return A.canonical().tocsc() if isinstance(A, Sparse) else A.matrix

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
            if size > 0.7:
                break
        return part

    def observe(self) -> bool:
        record = self.record
        s = self._new_part(self.policy(self))
        if s is None:
            s = self._new_part(record.residual)
        attempts = itertools.count(self.n * self.pairs.size)
        while s is None:
            s = self._new_part(self.system.space.noise(record.b, next(attempts)))
        y = self._product(s)
        if y is None:
            return False
        size, row, column = self.pairs.size, self.pairs.Y @ s, np.append(self.pairs.S @ y, s @ y)
        if self.factors is None:
            self.factors = qr(column[None])
        else:
            Q, R = qr_insert(*self.factors, row, size, "row", check_finite=False)
            self.factors = qr_insert(Q, R, column, size, "col", check_finite=False)
        self.keep(s, y)
        return True

    def _product(self, s: Array) -> Array | None:
        if np.count_nonzero(s) != 1 or not isinstance(self.system.A, Explicit | Sparse):
            return self.times(s)
        self.record.matvecs += 1
        j, matrix = int(np.flatnonzero(s)[0]), self._by_columns
        if isinstance(matrix, np.ndarray):
            y = matrix[:, j] * s[j]
        else:
            y, stored = np.zeros_like(s), slice(*matrix.indptr[j : j + 2])
            y[matrix.indices[stored]] = matrix.data[stored] * s[j]
        if np.all(np.isfinite(y)):
            return y
        self.fail("a column of A is not finite")
        return None

    def coordinates(self, v: Array) -> Array:
        """Return (SᵀA S)⁻¹ Sᵀv, or NaN where that matrix is singular."""
        Q, R = self.factors
        if np.any(abs(R.diagonal()) <= self.eps * abs(R).max(axis=0)):
            return np.full(len(R), np.nan, R.dtype)
        return solve_triangular(R, Q.T @ (self.pairs.S @ v), check_finite=False)

    def infer(self, residual: Array) -> tuple[Array, Array]:
        coordinates = self.coordinates(residual)
        with np.errstate(over="ignore", invalid="ignore"):
            return coordinates @ self.pairs.S, coordinates @ self.pairs.Y


class SolutionColumn(SubspaceColumn):
    """BayesCG: condition a Gaussian over x on sᴴA x = sᴴb, for directions s that are conjugate under A Σ Aᴴ."""

    record: SolutionRecord

    def __init__(self, system: System, record: SolutionRecord, rule: Rule, maxiter: int | None) -> None:
        super().__init__(system, record, rule, maxiter)
        self.tests = Basis(record.directions, record.functionals, 1.0, self.n)

    def _adjoint_times(self, s: Array) -> Array:
        try:
            return np.array(self.system.conform(self.system.A.H.apply_vector(s), s, "A"))
        except NotImplementedError:  # an operator with no rmatvec is taken to be Hermitian, as in cg
            return np.array(self.system.times(s))

    def _conjugated(self, s: Array) -> Array:
        s = s / self.system.space.norm(s)
        return s - (self.pairs.Y @ s.conj()).conj() @ self.tests.S

    def observe(self) -> bool:
        record, norm = self.record, self.system.space.norm
        with np.errstate(all="ignore"):
            s = self._conjugated(self.preconditioned(record.residual / record.norms[-1]))
            if norm(s) < self.eps**0.5:  # already observed; only rounding is left of it
                s = self._conjugated(self.system.space.noise(record.b, self.pairs.size))
            s = self._conjugated(s)  # removes the rounding of the first pass
            record.matvecs += 1
            functional = self._adjoint_times(s)
            size = norm(functional)
            if not size < math.inf:
                self.fail("a product with A or M is not finite")
                return False
            s, functional = s / size, functional / size
            move = self.system.conform(record.prior.unit_cov.apply_vector(functional), s, "the prior's covariance")
        variance = np.vdot(functional, move).real
        if not variance > 0:
            self.halt("stopped because A is singular, or the prior has no variance left along the residual")
            return False
        scale = float(variance) ** -0.5
        change = self.times(move * scale)
        if change is None:
            return False
        self.keep(move * scale, change)
        self.tests.extend(s[None] * scale, functional[None] * scale)
        record.directions, record.functionals = self.tests.S, self.tests.Y
        return True

    def infer(self, residual: Array) -> tuple[Array, Array]:
        coordinates = (self.tests.S @ residual.conj()).conj()
        return coordinates @ self.pairs.S, coordinates @ self.pairs.Y
