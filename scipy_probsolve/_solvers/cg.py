"""Conjugate gradients."""

import math
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array
from .._backends.system import Memo
from .._beliefs.normal import Normal
from .._inference.carried import Incoming
from .._operators import MatrixLike
from .._preconditioners.ladder import Choice
from .assembly import start_conjugate
from .memory import MemoryOption, plan_memory
from .options import Callback, Options, reject_unknown
from .posterior import Posterior, Result, complete, iterate, result
from .problem import Problem, check_problem
from .solve import Solve


def cg(
    A: MatrixLike,
    b: Array,
    x0: Array = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: MatrixLike = None,
    callback: Callback | None = None,
    memory: MemoryOption = None,
    prior: Posterior | None = None,
    xtol: float | None = None,
    quantity: MatrixLike = None,
    lookahead: int | None = None,
    nullspace: Array = None,
    progress: bool = False,
    **unknown: object,
) -> Result:
    """Solve ``A @ x = b`` by conjugate gradients, and say how wrong x is.

    Parameters
    ----------
    A : array, sparse matrix or operator, shape (N, N)
        Hermitian and definite. An operator is anything with ``shape`` and ``matvec``.
    b : array or Normal, shape (N,), (N, 1) or (N, k)
        The right-hand side, or k of them. It may have the shape of a PyLops operator's ``dims``. If it is a `Normal`,
        x solves for its mean, and ``posterior.x`` includes its uncertainty.
    x0 : array or "Mb", optional
        Where to start. The default is zero, or the estimate of `prior`.
    rtol, atol : float, optional
        Stop when ``norm(b - A @ x) <= max(rtol * norm(b), atol)``.
    maxiter : int, optional
        The most steps to take. The default is 10 N.
    M : array, sparse matrix, operator or str, optional
        A preconditioner, close to the inverse of A. With "auto" the solver builds the one that it expects to be
        fastest. A method's name, as in `preconditioner`, builds that one.
    callback : callable, optional
        Called after each step with a copy of x, or with an `IntermediateResult` if its one parameter is named
        ``intermediate_result``. It may raise ``StopIteration`` to end the solve.
    memory : int or "all", optional
        How many observations (s, A s) to keep. The default is 7, or many for a large dense A.
    prior : Posterior, optional
        What an earlier solve has learnt. One from another matrix can cost time, but no accuracy.
    xtol : float, optional
        Stop when ``norm(x - exact) <= xtol * norm(x)`` with 95% probability, in place of the residual test.
    quantity : array, sparse matrix or operator, optional
        A map W, to make `xtol` apply to ``W @ x``.
    lookahead : int, optional
        Further products to spend on the error bars. They do not change x. By default the solver spends the few that
        it needs, and none if `maxiter` or the callback has ended it.
    nullspace : array, shape (N,) or (N, k), optional
        For a semidefinite A: a vector or columns that span its null space. The part of b in that space is ignored,
        and x is the solution of least norm.
    progress : bool, optional
        Show a progress bar.

    Returns
    -------
    x : array
        The solution, or the last finite estimate.
    info : int
        0 if the stopping rule holds on the true residual; the number of steps if the solve ended short of it;
        negative after a breakdown.
    posterior : Posterior
        Beliefs over x, A and its inverse, and an account of the solve.

    Examples
    --------
    >>> A = scipy.sparse.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(500, 500))
    >>> exact = np.sin(np.arange(500) / 20)
    >>> x, info, posterior = ps.cg(A, A @ exact)
    >>> info, bool(1 / 3 < posterior.error() / np.linalg.norm(x - exact) < 3)
    (0, True)
    """
    reject_unknown("cg", unknown)
    keywords = partial(Options, rtol, atol, maxiter, callback, xtol, quantity, lookahead, progress)
    problem = _check(A, b, x0, M, keywords, nullspace, _M_of(prior), prior is not None)
    return complete(start_cg("cg", problem, memory, prior))


def _check(A: MatrixLike, b: Array, x0: Array, *others: Any) -> Problem:
    """b and x0 may be beliefs."""
    x0 = x0.mean if isinstance(x0, Normal) else x0
    if not isinstance(b, Normal):
        return check_problem(A, b, x0, *others)
    incoming, problem = Incoming.of(b._bounded), check_problem(A, b._mean, x0, *others)
    problem.incoming = incoming
    return problem


def _M_of(prior: Posterior | None) -> object:
    return prior._sources[1] if isinstance(prior, Posterior) else None


def start_cg(
    name: str, problem: Problem, memory: MemoryOption = None, prior: Posterior | None = None, learning: bool = False
) -> Solve:
    space, system = problem.system.space, problem.system
    if problem.sides and (learning or prior is not None or len(problem.sides) > 1):
        system.time_a_product(problem.sides[0][0], getattr(prior, "_product_seconds", math.inf))
    with space.together():
        plan = plan_memory(memory, system, len(problem.sides), learning or prior is not None, problem.like)
        if not (prior is None or isinstance(prior, Posterior)):
            raise TypeError(f"the prior of cg must be a Posterior, not {type(prior).__name__}")
    space.require_same({"memory": plan, "the type of prior": type(prior).__name__})
    return start_conjugate(name, problem, plan, None if prior is None else prior._findings)


class RepeatedSolver:
    """The arguments of `cg` but b, checked once, for those who solve with them again or step by step."""

    def __init__(
        self,
        A: MatrixLike,
        x0: Array = None,
        M: MatrixLike = None,
        memory: MemoryOption = None,
        prior: Posterior | None = None,
        nullspace: Array = None,
        **keywords: Any,
    ) -> None:
        self.A, self.x0, self.M, self.memory, self.prior = A, x0, M, memory, prior
        self.nullspace = nullspace
        self.options = Options.from_keywords("cg", keywords)
        self.memos: dict[np.dtype, Memo] = {}

    def start(self, b: Array, latest: Posterior | None = None, learning: bool = False) -> Solve:
        earlier = _M_of(latest or self.prior)
        problem = _check(self.A, b, self.x0, self.M, lambda: self.options, self.nullspace, earlier, learning)
        if problem.ladder and isinstance(earlier, Choice) and problem.ladder.choice.fingerprint != earlier.fingerprint:
            self.memos = {}  # A may have changed, and a converted copy would not fit the new M
        problem.system.memo = self.memos.setdefault(problem.system.dtype, problem.system.memo)
        return start_cg("cg", problem, self.memory, latest or self.prior, learning)

    def solve_again(self, b: Array, latest: Posterior | None) -> Result:
        """Solve with all that earlier solves have left. If that goes wrong, A may have changed since."""
        was_converted = any(memo.converted is not None for memo in list(self.memos.values()))
        solve = self.start(b, latest, learning=True)
        iterate(solve)
        if was_converted and any(driver.info or driver.verifications > 1 for driver in solve.drivers):
            self.memos = {}
            if any(driver.info for driver in solve.drivers):
                return complete(self.start(b, learning=True))
        return result(solve)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "memos": {}}
