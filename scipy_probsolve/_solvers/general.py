"""The solvers that take a prior of the caller's choice."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from .._arrays import DENSE_LIMIT_BYTES, Array
from .._backends.system import System
from .._beliefs.matrix_normal import MatrixNormal
from .._beliefs.normal import Normal
from .._iteration import diagnosis
from .._iteration.record import FEW
from .._iteration.subspace import ProjectionColumn, SolutionColumn, SolutionRecord, SubspaceColumn, SubspaceRecord
from .._posterior.posterior import Layout
from .cg import start_cg
from .options import Options, reject_unknown
from .policies import PolicyState, make_policy
from .problem import Problem, check_problem
from .run import Result, Run, stopping_rule


def problinsolve(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[..., Any] | None = None,
    prior: MatrixNormal | None = None,
    model: Literal["Ainv", "A"] = "Ainv",
    policy: str | Callable[[PolicyState], Any] = "posterior",
    rng: Any = None,
    xtol: float | None = None,
    quantity: Any = None,
    progress: bool = False,
    **unknown: Any,
) -> Result:
    """Solve a real ``A @ x = b`` by inference on A or on its inverse.

    Each step observes one product and keeps it. The estimate makes the residual orthogonal to every direction
    so far, so any policy ends in at most N steps.

    Parameters
    ----------
    A, b, x0, rtol, atol, maxiter, callback, xtol, quantity, progress
        As for `cg`. With a Kronecker prior or a direct policy, A need not be symmetric.
    M : array, sparse matrix or operator, optional
        The default prior's guess at the inverse, up to scale. With a `prior`, its mean plays that part.
    prior : MatrixNormal, optional
        The belief over the modelled matrix, taken at its word. The default is symmetric, with the covariance
        ``X ⊗ₛ X`` for the modelled matrix X itself, and takes its scale from the run.
    model : {"Ainv", "A"}, optional
        Which matrix the prior describes.
    policy : {"posterior", "unit", "pivoted", "random"} or callable, optional
        The next direction: the mean of the inverse times the residual; the unit vectors in order; those of pivoted
        Cholesky; random ones; or ``policy(state)`` for a `PolicyState`. A direction that adds nothing to the
        earlier ones is replaced by the residual.
    rng : numpy.random.Generator or seed, optional
        For random policies.

    Returns
    -------
    x, info, posterior
        As for `cg`.

    Examples
    --------
    >>> A, b = np.array([[2.0, 1.0], [0.0, 3.0]]), np.array([3.0, 3.0])
    >>> prior = ps.MatrixNormal(np.eye(2), ps.Kronecker(np.eye(2), np.eye(2)))
    >>> x, info, posterior = ps.problinsolve(A, b, prior=prior, policy="unit")
    >>> x.round(9), np.allclose(posterior.Ainv.mean.todense(), np.linalg.inv(A))
    (array([1., 1.]), True)
    """
    reject_unknown("problinsolve", unknown)
    keywords = partial(Options, rtol, atol, maxiter, callback, xtol, quantity, 0, progress, policy)
    if model not in ("Ainv", "A"):
        raise ValueError(f"model must be 'Ainv' or 'A', not {model!r}")
    make_policy(policy)
    seed = int(np.random.default_rng(rng).integers(2**62))
    problem = check_problem(A, b, x0, M, keywords)
    n = problem.system.space.size
    if problem.system.dtype.kind == "c":
        raise TypeError("problinsolve needs a real system: the Hermitian projection is not complex-linear. Use cg")
    if prior is None and policy == "posterior":
        # Under this prior the mean of the inverse times the residual is the next conjugate direction, in either model.
        room = DENSE_LIMIT_BYTES // (problem.system.dtype.itemsize * max(n, 1))
        return start_cg(problem, replace(FEW, pairs=sys.maxsize, basis=min(n, room)), name="problinsolve").to_the_end()
    if prior is not None:
        _require_prior(prior, MatrixNormal, (n, n), "problinsolve")
        if x0 is None:
            problem.starts = [_prior_estimate(prior, model, side, problem.system) for side, _ in problem.sides]
    return _run("problinsolve", problem, SubspaceRecord, prior=prior, model=model, seed=seed)


def bayescg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[..., Any] | None = None,
    prior: Normal | None = None,
    xtol: float | None = None,
    quantity: Any = None,
    progress: bool = False,
    **unknown: Any,
) -> Result:
    """Solve ``A @ x = b`` by inference on x itself.

    Parameters
    ----------
    A, b, x0, rtol, atol, maxiter, M, callback, xtol, quantity, progress
        As for `cg`. An `x0` replaces the mean of `prior`.
    prior : Normal, optional
        The belief over x, taken at its word. Each step then costs two products and is kept. The default has a
        covariance proportional to the inverse of A, which makes this `cg`; the identity would square the
        condition number.

    Returns
    -------
    x, info, posterior
        As for `cg`.

    Examples
    --------
    >>> prior = ps.Normal(np.zeros(3), np.eye(3))
    >>> x, info, posterior = ps.bayescg(np.diag([1.0, 2.0, 3.0]), [1.0, 0.0, 0.0], prior=prior)
    >>> x, posterior.x.std
    (array([1., 0., 0.]), array([0., 1., 1.]))
    """
    reject_unknown("bayescg", unknown)
    keywords = partial(Options, rtol, atol, maxiter, callback, xtol, quantity, 0, progress)
    problem = check_problem(A, b, x0, M, keywords)
    if prior is None:
        return start_cg(problem, name="bayescg").to_the_end()
    system = problem.system
    _require_prior(prior, Normal, (system.space.size,), "bayescg")
    if x0 is None:
        problem.starts = [system.conform(prior.mean.ravel(), problem.sides[0][0], "the prior")] * len(problem.sides)
    none = np.empty((0, system.space.size), system.dtype)
    return _run("bayescg", problem, SolutionRecord, prior=prior, directions=none, functionals=none)


def _require_prior(prior: Any, kind: type, shape: tuple[int, ...], solver: str) -> None:
    if not isinstance(prior, kind) or not hasattr(prior, "unit_cov" if kind is Normal else "mean"):
        raise TypeError(f"the prior of {solver} must be a {kind.__name__}, not {type(prior).__name__}")
    found = prior.shape  # type: ignore[attr-defined]
    if found != shape and (int(np.prod(found)),) != shape:
        raise ValueError(f"prior has shape {found}, but the system needs {shape}")


def _prior_estimate(prior: MatrixNormal, model: str, b: Array, system: System) -> Array:
    try:
        inverse = prior.mean.inv() if model == "A" else prior.mean
    except np.linalg.LinAlgError:  # a singular mean of A has no estimate
        return None
    return np.array(system.conform(inverse.apply_vector(b), b, "the prior"))


def _run(name: str, problem: Problem, kind: type[SubspaceRecord], **fields: Any) -> Result:
    system = problem.system
    if not system.on_host or system.space.distributed:
        raise NotImplementedError(
            f"{name} takes a prior or a policy on NumPy arrays only; cg runs on devices and ranks"
        )
    diagnosis.require_finite(system)  # a unit direction would read only part of A
    none = np.empty((0, system.space.size), system.dtype)
    starts = [
        x0 if b_norm and x0 is not None and x0.any() else None
        for (_, b_norm), x0 in zip(problem.sides, problem.starts, strict=True)
    ]
    records = [
        kind(
            b=b,
            b_norm=b_norm,
            x=np.zeros_like(b) if x0 is None else x0,
            S=none,
            Y=none,
            M_diagonal=system.M_diagonal,
            **fields,
        )
        for (b, b_norm), x0 in zip(problem.sides, starts, strict=True)
    ]
    run = subspace_run(name, records, system, problem.options, Layout(system.space, problem.many, problem.like))
    for column, x0 in zip(run.columns, starts, strict=True):
        column.start(x0)
    return run.to_the_end()


def subspace_run(name: str, records: Sequence[Any], system: System, options: Options, layout: Layout) -> Run:
    rule = stopping_rule(options, system, layout.like)
    columns: list[SubspaceColumn] = [
        SolutionColumn(system, record, rule, options.maxiter)
        if isinstance(record, SolutionRecord)
        else ProjectionColumn(system, record, rule, options.maxiter, make_policy(options.policy))
        for record in records
    ]
    return Run(name, system, columns, options, layout)
