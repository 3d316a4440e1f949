"""The solvers that take a prior of the caller's choice."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .._arrays import Array, Seed
from .._beliefs.matrix_normal import MatrixNormal
from .._beliefs.normal import Normal
from .._krylov.subspace import Model, ProjectionEvidence, SolutionEvidence
from .._operators import MatrixLike
from .assembly import start_conjugate, start_subspace
from .cg import start_cg
from .memory import every_direction
from .options import Callback, Options, reject_unknown
from .policies import PolicyState, make_policy
from .posterior import Result, complete
from .problem import Problem, check_problem


def problinsolve(
    A: MatrixLike,
    b: Array,
    x0: Array = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: MatrixLike = None,
    callback: Callback | None = None,
    prior: MatrixNormal | None = None,
    model: Model = "Ainv",
    policy: str | Callable[[PolicyState], Array] = "posterior",
    rng: Seed = None,
    xtol: float | None = None,
    quantity: MatrixLike = None,
    lookahead: int | None = None,
    progress: bool = False,
    **unknown: object,
) -> Result:
    """Solve a real ``A @ x = b`` by inference on A or on its inverse.

    Each step observes one product and keeps it. The estimate makes the residual orthogonal to every direction
    so far, so any policy ends in at most N steps.

    Parameters
    ----------
    A, b, x0, rtol, atol, maxiter, callback, xtol, quantity, lookahead, progress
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
    keywords = partial(Options, rtol, atol, maxiter, callback, xtol, quantity, lookahead, progress, policy)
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
        return complete(start_conjugate("problinsolve", problem, every_direction(problem.system, len(problem.sides))))
    if prior is not None:
        _require_prior(prior, MatrixNormal, (n, n), "problinsolve")
        prior = prior._as_prior()
        if x0 is None:
            problem.starts = _prior_estimates(prior, model, problem)
    return complete(start_subspace("problinsolve", problem, ProjectionEvidence, prior=prior, model=model, seed=seed))


def bayescg(
    A: MatrixLike,
    b: Array,
    x0: Array = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: MatrixLike = None,
    callback: Callback | None = None,
    prior: Normal | None = None,
    xtol: float | None = None,
    quantity: MatrixLike = None,
    lookahead: int | None = None,
    progress: bool = False,
    **unknown: object,
) -> Result:
    """Solve ``A @ x = b`` by inference on x itself.

    Parameters
    ----------
    A, b, x0, rtol, atol, maxiter, M, callback, xtol, quantity, lookahead, progress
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
    keywords = partial(Options, rtol, atol, maxiter, callback, xtol, quantity, lookahead, progress)
    problem = check_problem(A, b, x0, M, keywords)
    if prior is None:
        return complete(start_cg("bayescg", problem))
    system = problem.system
    _require_prior(prior, Normal, (system.space.size,), "bayescg")
    if x0 is None:
        problem.starts = [system.conform(prior.mean.ravel(), problem.sides[0][0], "the prior")] * len(problem.sides)
    none = np.empty((0, system.space.size), system.dtype)
    return complete(
        start_subspace("bayescg", problem, SolutionEvidence, prior=prior, directions=none, functionals=none)
    )


def _require_prior(prior: Normal | MatrixNormal, kind: type, shape: tuple[int, ...], solver: str) -> None:
    if not isinstance(prior, kind) or not hasattr(prior, "_unit_cov" if kind is Normal else "mean"):
        raise TypeError(f"the prior of {solver} must be a {kind.__name__}, not {type(prior).__name__}")
    if prior.shape != shape and (math.prod(prior.shape),) != shape:
        raise ValueError(f"prior has shape {prior.shape}, but the system needs {shape}")


def _prior_estimates(prior: MatrixNormal, model: Model, problem: Problem) -> list[Array]:
    try:
        inverse = prior.mean.inv() if model == "A" else prior.mean
    except np.linalg.LinAlgError:  # a singular mean of A has no estimate
        return problem.starts
    return [np.array(problem.system.conform(inverse._apply_vector(b), b, "the prior")) for b, _ in problem.sides]
