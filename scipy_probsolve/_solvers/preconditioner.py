"""A preconditioner as an operator of its own, for any solver."""

from dataclasses import replace
from functools import partial

import numpy as np

from .._arrays import Array, Seed, all_finite, floating, on_device_of
from .._operators import Diagonal, MatrixLike, Operator, as_operator
from .._preconditioners import methods
from .._preconditioners.base import Described
from .._preconditioners.ladder import Ladder
from .._preconditioners.subject import Subject
from .cg import start_cg
from .options import Options, count
from .problem import check_problem

TRIAL_RTOL, TRIAL_STEPS = 1e-8, 100  # a choice that has not been given up by then stands


def preconditioner(
    A: MatrixLike,
    method: str = "auto",
    *,
    rank: int | None = None,
    near_nullspace: Array = None,
    rng: Seed = 0,
    progress: bool = False,
) -> Operator:
    """Build a Hermitian, positive definite operator near the inverse of A, for `M` in any solver.

    Parameters
    ----------
    A : array, sparse matrix or operator, shape (N, N)
        Hermitian, and positive definite or semidefinite. Only "auto" and "low_rank" take an operator.
    method : {"auto", "jacobi", "multigrid", "cholesky", "low_rank", "sparse_inverse"}, optional
        "auto" chooses by a trial solve, and expects the result to be used several times.
    rank : int, optional
        That of "low_rank". With "sparse_inverse", it asks for both together.
    near_nullspace : array, shape (N,) or (N, k), optional
        For "multigrid": vectors that A nearly takes to zero, such as the rigid motions of an elastic body.
    rng : numpy.random.Generator or seed, optional
        The source of randomness for "low_rank" and "sparse_inverse".
    progress : bool, optional
        Show the stages of the setup.

    Returns
    -------
    Operator
        Its ``repr`` says what was built. It keeps no reference to A's entries, and threads may share it.

    Raises
    ------
    numpy.linalg.LinAlgError
        If A proves not to be Hermitian and definite.

    Examples
    --------
    >>> A = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(500, 500))
    >>> M = ps.preconditioner(A)
    >>> M
    <500x500 preconditioner: cholesky, banded>
    >>> x, info = scipy.sparse.linalg.cg(A, np.ones(500), M=M)
    """
    methods.require_known(method, "method")
    if rank is not None and method not in ("auto", "low_rank", "sparse_inverse"):
        raise ValueError(f"rank is for 'low_rank' and 'sparse_inverse', not for {method!r}")
    if near_nullspace is not None and method not in ("auto", "multigrid"):
        raise ValueError(f"near_nullspace is for 'multigrid', not for {method!r}")
    if hasattr(A, "base_comm"):
        raise NotImplementedError("a distributed A has no preconditioner of its own; give M='auto' to the solver")
    operator = as_operator(A, "A")
    n = operator._require_square("preconditioner")
    noise = on_device_of(operator._like, np.ones(n, floating(operator.dtype)))
    options = partial(Options, TRIAL_RTOL, maxiter=None, lookahead=0)
    problem = check_problem(operator, noise, None, None, options)
    system, like = problem.system, problem.sides[0][0]
    vectors = None if near_nullspace is None else _vectors(near_nullspace, n, system.dtype)
    subject = Subject(system, like, None if rank is None else count(rank, "rank"), vectors, rng)
    ladder = Ladder(subject, method, 1, True, progress)
    system = ladder.start(None, -np.log10(TRIAL_RTOL), np.inf)
    if ladder.next_review < np.inf:
        b = system.times(system.space.noise(like, 3)) * 1.0  # A may be singular
        trial = replace(problem, system=system, sides=[(b, system.space.norm(b))], ladder=ladder)
        solve = start_cg("preconditioner", trial, memory=0)
        while solve.running() and ladder.next_review < np.inf and solve.iteration < TRIAL_STEPS:
            solve.step()
        solve.rest()
    return ladder.choice.M or Described(Diagonal(noise), "none")


def _vectors(given: Array, n: int, dtype: np.dtype) -> np.ndarray:
    vectors = np.asarray(given)
    if vectors.dtype.kind not in "biuf" + "c" * (dtype.kind == "c"):
        raise TypeError(f"near_nullspace must be an array of numbers, real if A is, but its dtype is {vectors.dtype}")
    if vectors.ndim not in (1, 2) or len(vectors) != n or not vectors.size:
        raise ValueError(f"near_nullspace has shape {vectors.shape}, but it must have shape ({n},) or ({n}, k)")
    if not (all_finite(vectors) and vectors.any()):
        raise ValueError("near_nullspace is zero, or contains NaN or infinity")
    return vectors.reshape(n, -1)
