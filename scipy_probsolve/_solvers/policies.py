"""How `problinsolve` chooses its next direction."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from .._arrays import Array
from .._beliefs.conditioning import Contradiction
from .._beliefs.matrix_normal import MatrixNormal
from .._iteration.subspace import ProjectionColumn
from .._operators import Explicit, Sparse
from .._posterior.models import conditioned_prior

Policy = Callable[[ProjectionColumn], Array]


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

    def __init__(self, column: ProjectionColumn, belief: Callable[[ProjectionColumn], MatrixNormal]) -> None:
        self._column, self._belief = column, belief
        record = column.record
        self.iteration, self.x, self.residual = record.iterations, record.estimate(), record.residual.copy()
        self.rng = _rng(column)

    @cached_property
    def observations(self) -> tuple[np.ndarray, np.ndarray]:
        """``(S, Y)`` so far, one pair a column. The directions are orthonormalised."""
        S, Y = self._column.record.observations()
        return S.T, Y.T

    @cached_property
    def belief(self) -> MatrixNormal:
        """The prior that the caller gave, conditioned on the observations so far."""
        return self._belief(self._column)


def _rng(column: ProjectionColumn) -> np.random.Generator:
    return np.random.default_rng([column.record.seed, column.record.iterations])


def _unit_vector(column: ProjectionColumn, index: Any) -> Array:
    direction = np.zeros(column.n, column.system.dtype)
    direction[index] = 1
    return direction


class _Belief:
    """The prior, conditioned on each observation once."""

    def __init__(self) -> None:
        self.belief: MatrixNormal | None = None
        self.seen = 0

    def __call__(self, column: ProjectionColumn) -> MatrixNormal:
        record = column.record
        if record.prior is None:
            raise ValueError("a policy can read the belief only if problinsolve is given a prior")
        S, Y, self.seen = record.S[self.seen :], record.Y[self.seen :], len(record.S)
        self.belief = conditioned_prior(self.belief or record.prior, record.model, S, Y)
        return self.belief


def _posterior() -> Policy:
    belief = _Belief()

    def direction(column: ProjectionColumn) -> Array:
        residual = column.record.residual / column.record.norms[-1]
        try:
            mean = belief(column).mean
            return (mean.inv() if column.record.model == "A" else mean).apply_vector(residual)
        except (np.linalg.LinAlgError, Contradiction):  # A or its mean is singular, or the prior rules A out
            return column.preconditioned(residual)

    return direction


def _pivoted() -> Policy:
    """Take the largest diagonal entry of what elimination has left, as pivoted Cholesky does. An operator's
    diagonal would cost N products, so there the largest residual decides."""
    remaining: Any = None

    def direction(column: ProjectionColumn) -> Array:
        nonlocal remaining
        A, S, Y = column.system.A, column.record.S, column.record.Y
        if not isinstance(A, Explicit | Sparse):
            scores = abs(column.record.residual)
        else:
            if remaining is None:
                remaining = A.diagonal() - (np.sum(Y * np.linalg.lstsq(S @ Y.T, Y)[0], axis=0) if len(S) else 0)
            elif np.all(np.isfinite(last := column.coordinates(S[-1]))) and last[-1]:
                eliminated = last @ Y  # the latest column of the Cholesky factor, up to scale
                remaining -= eliminated * (eliminated / last[-1])
            scores = abs(remaining)
        return _unit_vector(column, np.argmax(np.where(S.any(axis=0), -1, scores)))

    return direction


def _users(policy: Callable[[PolicyState], Any]) -> Policy:
    belief = _Belief()

    def direction(column: ProjectionColumn) -> Array:
        chosen = np.asarray(policy(PolicyState(column, belief)))
        if chosen.size != column.n or chosen.dtype.kind not in "biuf" or not np.all(np.isfinite(chosen)):
            raise ValueError(
                f"policy must return {column.n} finite real numbers, not {chosen.dtype} of shape {chosen.shape}"
            )
        return chosen.ravel().astype(float)

    return direction


NAMED: dict[str, Callable[[], Policy]] = {
    "posterior": _posterior,
    "pivoted": _pivoted,
    "unit": lambda: lambda column: _unit_vector(column, column.pairs.size),
    "random": lambda: lambda column: _rng(column).standard_normal(column.n),
}


def make_policy(policy: Any) -> Policy:
    """Return a fresh policy for one right-hand side."""
    if callable(policy):
        return _users(policy)
    if not isinstance(policy, str) or policy not in NAMED:
        raise ValueError(f"policy must be one of {', '.join(map(repr, NAMED))} or a callable, not {policy!r}")
    return NAMED[policy]()
