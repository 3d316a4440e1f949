"""How `problinsolve` chooses its next direction."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from .._arrays import Array, epsilon
from .._backends.routines import routine
from .._beliefs.conditioning import Contradiction
from .._beliefs.matrix_normal import MatrixNormal
from .._inference.models import conditioned_prior
from .._krylov.basis import Basis, Pairs
from .._krylov.subspace import ProjectionMethod, bordered
from .._operators import Stored

Policy = Callable[[ProjectionMethod], Array]

LEAST_PIVOT = 0.5  # as a power of eps, and of its diagonal entry: a smaller one has lost half of its digits


class PolicyState:
    """What a policy of `problinsolve` is called with. It is valid during that call.

    Attributes
    ----------
    iteration : int
        The steps taken so far.
    x, residual : ndarray
        Copies of the present estimate and of ``b - A @ x``.
    rng : numpy.random.Generator
        Seeded from the solver's `rng` and the iteration.

    Examples
    --------
    >>> def steepest_coordinate(state):
    ...     return 1.0 * (np.arange(4) == np.argmax(abs(state.residual)))
    >>> ps.problinsolve(np.eye(4) + 1, np.arange(4.0), policy=steepest_coordinate)[1]
    0
    """

    def __init__(self, method: ProjectionMethod, belief: Callable[[ProjectionMethod], MatrixNormal]) -> None:
        self._method, self._belief = method, belief
        self.iteration, self.x, self.residual = method.steps, method.estimate(), method.residual.copy()
        self.rng = _rng(method)

    @cached_property
    def observations(self) -> tuple[np.ndarray, np.ndarray]:
        """``(S, Y)`` so far, one pair a column. The directions are orthonormalised."""
        return self._method.pairs.S.copy().T, self._method.pairs.Y.copy().T

    @cached_property
    def belief(self) -> MatrixNormal:
        """The prior that the caller gave, conditioned on the observations so far."""
        return self._belief(self._method)


def _rng(method: ProjectionMethod) -> np.random.Generator:
    return np.random.default_rng([method.past.seed, method.steps])


def _unit_vector(method: ProjectionMethod, index: int | np.intp) -> Array:
    direction = np.zeros(method.n, method.system.dtype)
    direction[index] = 1
    return direction


class _Belief:
    """The prior, conditioned on each observation once."""

    def __init__(self) -> None:
        self.belief: MatrixNormal | None = None
        self.seen = 0

    def __call__(self, method: ProjectionMethod) -> MatrixNormal:
        past, pairs = method.past, method.pairs
        if past.prior is None:
            raise ValueError("a policy can read the belief only if problinsolve is given a prior")
        S, Y, self.seen = pairs.S[self.seen :], pairs.Y[self.seen :], pairs.size
        self.belief = conditioned_prior(self.belief or past.prior, past.model, S, Y)
        return self.belief


class _MeanOfInverse:
    """The posterior mean of the inverse times a residual, but for a combination of the directions so far.

    It keeps W Y and the Cholesky factor of YᵀW Y, and so takes five passes over the observations at each step.
    """

    def __init__(self, prior: MatrixNormal, method: ProjectionMethod) -> None:
        none = method.pairs.S[:0]
        self.prior, self.method, self.weighted = prior, method, Basis(Pairs(none, none[:, :0], 1.0), method.n)
        self.factor, self.trsv = none[:, :0], routine("trsv", none.dtype)
        self.is_lost = False  # whether rounding has spoilt the factor, whose condition number is that of A squared

    def _take_in(self, Y: Array) -> None:
        """Add the last of these products."""
        weighted = self.prior._W._apply_vector(Y[-1]).astype(Y.dtype, copy=False)
        column = Y @ weighted
        row = self.trsv(self.factor, column[:-1], lower=True) if len(Y) > 1 else column[:0]
        pivot = column[-1] - row @ row
        self.is_lost = not epsilon(Y) ** LEAST_PIVOT * column[-1] < pivot < math.inf
        if not self.is_lost:
            self.factor = bordered(self.factor, np.append(row, np.sqrt(pivot)), 0.0)
            self.weighted.extend(weighted[None], weighted[None, :0])

    def times(self, residual: Array) -> Array | None:
        Y = self.method.pairs.Y
        with np.errstate(all="ignore"):
            while not self.is_lost and self.weighted.size < len(Y):
                self._take_in(Y[: self.weighted.size + 1])
        if self.is_lost or not len(Y):
            return None
        weights = self._solve(self.weighted.S @ residual)
        product = self.prior.mean._apply_vector(residual - weights @ Y)
        if not self.prior._is_symmetric:
            return product
        return product - self._solve(Y @ product + weights @ self.method.gram) @ self.weighted.S  # as Sᵀr = 0

    def _solve(self, v: Array) -> Array:
        return self.trsv(self.factor, self.trsv(self.factor, v, lower=True), lower=True, trans=1)


def _posterior() -> Policy:
    belief, quick = _Belief(), None

    def direction(method: ProjectionMethod) -> Array:
        nonlocal quick
        residual, prior = method.residual / method.norm, method.past.prior
        if prior is not None and method.past.model == "Ainv":
            quick = quick or _MeanOfInverse(prior, method)
            if (product := quick.times(residual)) is not None:
                return product
        try:
            mean = belief(method).mean
            return (mean.inv() if method.past.model == "A" else mean)._apply_vector(residual)
        except (np.linalg.LinAlgError, Contradiction):  # A or its mean is singular, or the prior rules A out
            return method.preconditioned(residual)

    return direction


def _pivoted() -> Policy:
    """Take the largest diagonal entry of what elimination has left, as pivoted Cholesky does. An operator's
    diagonal would cost N products, so there the largest residual decides."""
    remaining: Array = None

    def direction(method: ProjectionMethod) -> Array:
        nonlocal remaining
        A, S, Y = method.system.A, method.pairs.S, method.pairs.Y
        if not isinstance(A, Stored):
            scores = abs(method.residual)
        else:
            if remaining is None:
                remaining = A.diagonal() - (np.sum(Y * np.linalg.lstsq(S @ Y.T, Y)[0], axis=0) if len(S) else 0)
            elif np.all(np.isfinite(last := method.coordinates(S[-1]))) and last[-1]:
                eliminated = last @ Y  # the latest column of the Cholesky factor, up to scale
                remaining -= eliminated * (eliminated / last[-1])
            scores = abs(remaining)
        return _unit_vector(method, np.argmax(np.where(S.any(axis=0), -1, scores)))

    return direction


def _users(policy: Callable[[PolicyState], Array]) -> Policy:
    belief = _Belief()

    def direction(method: ProjectionMethod) -> Array:
        chosen = np.asarray(policy(PolicyState(method, belief)))
        if chosen.size != method.n or chosen.dtype.kind not in "biuf" or not np.all(np.isfinite(chosen)):
            raise ValueError(
                f"policy must return {method.n} finite real numbers, not {chosen.dtype} of shape {chosen.shape}"
            )
        return chosen.ravel().astype(float)

    return direction


NAMED: dict[str, Callable[[], Policy]] = {
    "posterior": _posterior,
    "pivoted": _pivoted,
    "unit": lambda: lambda method: _unit_vector(method, method.pairs.size),
    "random": lambda: lambda method: _rng(method).standard_normal(method.n),
}


def make_policy(policy: object) -> Policy:
    """Return a fresh policy for one right-hand side."""
    if callable(policy):
        return _users(policy)
    if not isinstance(policy, str) or policy not in NAMED:
        raise ValueError(f"policy must be one of {', '.join(map(repr, NAMED))} or a callable, not {policy!r}")
    return NAMED[policy]()
