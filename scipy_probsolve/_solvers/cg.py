"""Conjugate gradients."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from .._backends import choose_backend
from .._backends.basis import Basis
from .._backends.system import System
from .._iteration.conjugate import ConjugateColumn
from .._iteration.record import FEW, ConjugateRecord, Memory
from .._iteration.sweeps import Block, SharedProduct, Sweep, one_by_one
from .._operators import DeviceSparse, Explicit, Opaque, Sparse
from .._posterior import Posterior
from .._posterior.posterior import Layout
from . import reuse
from .options import Options, count, reject_unknown
from .problem import Problem, check_problem
from .run import Result, Run, stopping_rule

FEWER = replace(FEW, pairs=4, segments=3)  # the same error bars; with many columns, fresh memory costs time
EVERY_STEP = replace(FEW, pairs=sys.maxsize, every_step=True)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[..., Any] | None = None,
    memory: int | Literal["all"] | None = None,
    prior: Posterior | None = None,
    xtol: float | None = None,
    quantity: Any = None,
    lookahead: int = 0,
    progress: bool = False,
    **unknown: Any,
) -> Result:
    """Solve ``A @ x = b`` by conjugate gradients, and say how wrong x is.

    Parameters
    ----------
    A : array, sparse matrix or operator, shape (N, N)
        Hermitian and definite. An operator is anything with ``shape`` and ``matvec``.
    b : array, shape (N,), (N, 1) or (N, k)
        The right-hand side, or k of them. It may have the shape of a PyLops operator's ``dims``.
    x0 : array or "Mb", optional
        Where to start. The default is zero, or the estimate of `prior`.
    rtol, atol : float, optional
        Stop when ``norm(b - A @ x) <= max(rtol * norm(b), atol)``.
    maxiter : int, optional
        The most steps to take. The default is 10 N.
    M : array, sparse matrix or operator, optional
        A preconditioner, close to the inverse of A.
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
        Further products to spend on sharpening the posterior. They do not change x.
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
    return start_cg(check_problem(A, b, x0, M, keywords), memory, prior).to_the_end()


class ConjugateGradients:
    """The arguments of `cg` but b, checked once, for those who solve with them again or step by step."""

    def __init__(
        self, A: Any, x0: Any = None, M: Any = None, memory: Any = None, prior: Any = None, **keywords: Any
    ) -> None:
        self.A, self.x0, self.M, self.memory, self.prior = A, x0, M, memory, prior
        self.options = Options.from_keywords("cg", keywords)
        self.conversions: dict[Any, dict[str, Any]] = {}  # of A, for each dtype, from one solve to the next

    def start(self, b: Any, latest: Posterior | None = None, learning: bool = False) -> Run:
        problem = check_problem(self.A, b, self.x0, self.M, lambda: self.options)
        problem.system.cache = self.conversions.setdefault(problem.system.dtype, {})
        return start_cg(problem, self.memory, latest or self.prior, learning)

    def solve_again(self, b: Any, latest: Posterior | None) -> Result:
        """Solve with all that earlier solves have left. If that goes wrong, A may have changed since."""
        was_converted = any(set(cache) - {"steps"} for cache in list(self.conversions.values()))
        run = self.start(b, latest, learning=True)
        run.complete()
        if was_converted and any(column.record.info or column.verifications > 1 for column in run.columns):
            self.conversions = {}
            if any(column.record.info for column in run.columns):
                return self.start(b, learning=True).to_the_end()
        return run.result()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "conversions": {}}


def start_cg(problem: Problem, memory: Any = None, prior: Any = None, learning: bool = False, name: str = "cg") -> Run:
    system, options = problem.system, problem.options
    with system.space.together():
        plan = memory if isinstance(memory, Memory) else plan_memory(memory, system, learning or prior is not None)
    system.space.require_same({"memory": plan, "the type of prior": type(prior).__name__})
    if plan is FEW and problem.many:
        plan = FEWER
    rule = stopping_rule(options, system, problem.like)
    knowledge = None if prior is None else reuse.recall(prior, problem)
    spent = (knowledge.products if knowledge else 0) + (isinstance(system.A, Opaque) and system.A.probed)
    starts = []
    for (b, b_norm), x0 in zip(problem.sides, problem.starts, strict=True):
        record = ConjugateRecord(b=b, b_norm=b_norm, memory=plan, M_diagonal=system.M_diagonal, matvecs=spent)
        record.base, spent = x0 if b_norm else None, 0
        moves = x0 is None or options.maxiter != 0
        starts.append((record, knowledge.start(record, system) if knowledge and moves else None))
    make_backend = choose_backend(system, problem.like, _step_limit(options), len(starts))
    columns = [ConjugateColumn(make_backend(), record, rule, options.maxiter) for record, _ in starts]
    for column, (record, residual) in zip(columns, starts, strict=True):
        column.start(record.base, residual)
    layout = Layout(system.space, problem.many, problem.like)
    return Run(name, system, columns, options, layout, _sweep(system, columns, plan))


def resume_cg(name: str, records: Sequence[ConjugateRecord], system: System, options: Options, layout: Layout) -> Run:
    rule = stopping_rule(options, system, layout.like)
    make_backend = choose_backend(system, layout.like, _step_limit(options), len(records))
    columns = [ConjugateColumn(make_backend(), record, rule, options.maxiter) for record in records]
    return Run(name, system, columns, options, layout, _sweep(system, columns, None))


def _step_limit(options: Options) -> int:
    return sys.maxsize if options.maxiter is None else options.maxiter


def _sweep(system: System, columns: Sequence[ConjugateColumn], plan: Memory | None) -> Sweep:
    if len(columns) < 2 or isinstance(system.A, Sparse | DeviceSparse):
        return one_by_one
    if isinstance(system.A, Opaque) and not system.A.has_matmat(columns[0].record.b):
        return one_by_one
    basis = columns[0].backend.basis
    if plan is None or basis is None or not plan.basis or not isinstance(system.A, Explicit):
        return SharedProduct()
    capacity = min(system.space.size, basis.size + (2 * plan.basis if plan.pairs > plan.basis else plan.basis))
    return Block(system, Basis(basis.S, basis.Y, basis.sign, capacity))


def plan_memory(memory: Any, system: System, learning: bool) -> Memory:
    """Choose what to keep: few sums of steps where a product is cheap, and whole directions where it is dear."""
    n, dense = system.space.size, isinstance(system.A, Explicit)
    reorthogonalised = dense and n >= reuse.REORTHOGONALISE_FROM
    if isinstance(memory, str):
        if memory != "all":
            raise ValueError(f"memory must be an integer, 'all' or None, not {memory!r}")
        return replace(FEW, pairs=sys.maxsize, basis=n) if reorthogonalised else EVERY_STEP
    if memory is None:
        if reorthogonalised:  # up to N/4 directions, projecting reads no more entries than half the matrix
            return replace(FEW, pairs=sys.maxsize, basis=n // 4)
        return (reuse.memory_to_learn_from(system) if learning else None) or (EVERY_STEP if dense else FEW)
    pairs = count(memory, "memory")
    if reorthogonalised and pairs > 2 * FEW.pairs:
        return replace(FEW, pairs=pairs, basis=pairs - 1)
    return Memory(pairs, max(pairs - 1, FEW.segments), 1, min(FEW.growth, 2 / max(pairs, 1)))
