"""Putting a solve together, from a checked problem or from the findings of one that has ended."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, stack
from .._backends import choose_backend
from .._backends.system import System
from .._inference.carried import Incoming
from .._inference.findings import Findings, Layout
from .._krylov import diagnosis
from .._krylov.basis import Basis, Pairs
from .._krylov.block import Block
from .._krylov.checkpoints import Memory
from .._krylov.conjugate import ConjugateEvidence, ConjugateMethod
from .._krylov.deflation import DeflationSpace
from .._krylov.driver import Driver
from .._krylov.evidence import Outcome
from .._krylov.least_squares import LeastSquaresMethod
from .._krylov.method import Method, measure_start
from .._krylov.subspace import ProjectionMethod, SolutionEvidence, SolutionMethod, SubspaceEvidence
from .._krylov.sweeps import SharedProduct, one_by_one
from .._operators import MatrixLike, Operator
from .._operators.normal_equations import NormalEquations
from .._preconditioners.base import Preconditioner
from .._preconditioners.ladder import Choice, Ladder
from .._preconditioners.subject import Subject
from .._reuse.knowledge import Knowledge, Start, recall
from .climbing import Climber
from .memory import plan_memory
from .options import Options
from .policies import make_policy
from .problem import Problem, check_system
from .solve import Solve, stopping_rule

NOT_STARTED = Outcome(None, "", "", 0, (0.0,), math.nan, 0.0, math.inf, 0.0)


def start_conjugate(name: str, problem: Problem, memory: Memory, prior: Findings | None = None) -> Solve:
    system, options = problem.system, problem.options
    knowledge = None if prior is None else _knowledge(prior, problem)
    spent = (knowledge.products if knowledge else 0) + system.products
    starts = []
    for (b, b_norm), x0 in zip(problem.sides, problem.starts, strict=True):
        if knowledge and (x0 is None or options.maxiter != 0):
            starts.append(knowledge.start(system, b, b_norm, x0))
        else:
            measured = measure_start(system, b, b_norm, x0)
            starts.append(Start(measured, int(measured.x is not None)))
    solve = Solve(name, system, [], options, Layout(system.space, problem.many, problem.like))
    if starts and spent:
        starts[0] = starts[0]._replace(products=starts[0].products + spent)
    _start_drivers(solve, problem.sides, starts, memory, [[] for _ in starts])
    _let_climb(solve, problem.ladder, memory)
    solve.incoming = problem.incoming
    return solve


def start_rough(solve: Solve, sides: Sequence[Array], options: Options, knowledge: Knowledge) -> Solve:
    """Start another solve on the system that `solve` has ended with."""
    system, space = solve.system.for_any_b(), solve.system.space
    sized = [(b, space.norm(b)) for b in sides]
    rough = Solve(solve.name, system, [], options, Layout(space, True, sides[0]))
    starts = [knowledge.start(system, b, b_norm, None) for b, b_norm in sized]
    _start_drivers(rough, sized, starts, plan_memory(None, system, len(sides), False, sides[0]), [[] for _ in sides])
    return rough


def _start_drivers(
    solve: Solve,
    sides: Sequence[tuple[Array, float]],
    starts: Sequence[Start],
    memory: Memory,
    pasts: list[list[float]],
) -> None:
    """`pasts` are the norms of the residual before each start."""
    system, options, like, methods = solve.system, solve.options, solve.layout.like, {}
    rule = stopping_rule(options, system, like)
    make_backend = choose_backend(system, like, options.step_limit, len(sides))
    if isinstance(system.given_M, Preconditioner) and system.given_M.may_be_exact:
        # Each direction is nearly the last, so a basis would hold only rounding.
        memory, starts = memory._replace(reorthogonalised=0), [start._replace(deflated=None) for start in starts]
    for (b, b_norm), start, past in zip(sides, starts, pasts, strict=True):
        deflation = _deflation(start.deflated, memory, b)
        method = _method_for(system)(make_backend(), b, b_norm, memory, deflation, start.inheritance, len(sides))
        method.products = start.products
        methods[driver := Driver(method, rule, options.maxiter)] = method
        driver.limit, driver.norms = solve.drivers[len(methods) - 1].limit if solve.drivers else driver.limit, past
        driver.start(start.measured)
    solve.drivers, solve.sweep = list(methods), one_by_one
    _share_products(solve, methods, memory)


def _let_climb(solve: Solve, ladder: Ladder | None, memory: Memory) -> None:
    if ladder is not None:
        solve.review = Climber(ladder, solve, partial(_go_on_with, memory=memory))


def _go_on_with(solve: Solve, system: System, memory: Memory) -> None:
    """Start every column again from its x, on a system with another M."""
    starts, spent, solve.system = [], system.products, system
    for driver in solve.drivers:
        method = driver.method
        assert isinstance(method, ConjugateMethod)
        measured = driver.measured or method.measure(driver.estimate())
        starts.append(Start(measured, method.products + spent, None, method.inheritance))
        spent = 0
    sides = [(driver.method.b, driver.b_norm) for driver in solve.drivers]
    _start_drivers(solve, sides, starts, memory, [driver.norms[:-1] for driver in solve.drivers])


def _method_for(system: System) -> type[ConjugateMethod]:
    return LeastSquaresMethod if isinstance(system.A, NormalEquations) else ConjugateMethod


def _knowledge(prior: Findings, problem: Problem) -> Knowledge:
    space = problem.system.space
    if prior.layout.space.size != space.size:
        raise ValueError(f"prior is over {prior.layout.space.size} unknowns, but A has {space.size}")
    if not (prior.columns and problem.sides and space.size):
        return Knowledge()
    theirs, (b, b_norm) = prior.columns[0].b, problem.sides[-1]
    if type(theirs) is not type(b):
        raise TypeError(f"prior holds {type(theirs).__module__} arrays, but b does not")
    with space.together():
        if theirs.shape != b.shape:
            raise ValueError("prior is not partitioned as b is")
    return recall(prior, problem.system, b, b_norm)


def _deflation(inherited: Pairs | None, memory: Memory, like: Array) -> DeflationSpace | None:
    if inherited is not None:
        return DeflationSpace(inherited, inherited.size)
    return DeflationSpace(Pairs(stack([], like), stack([], like), 1.0)) if memory.reorthogonalised else None


def _share_products(solve: Solve, methods: dict[Driver, ConjugateMethod], fresh: Memory | None) -> None:
    """Let several columns share each product, and those of a `fresh` dense solve their directions too."""
    system = solve.system
    if len(methods) < 2:
        return
    first = next(iter(methods.values()))
    if fresh and first.deflation is not None and system.takes_block_steps(first.b):
        pairs = first.deflation.basis.pairs()
        room = fresh.reorthogonalised * (2 if fresh.pairs > fresh.reorthogonalised + 1 else 1)  # one basis serves all
        solve.sweep = Block(system, methods, Basis(pairs, min(system.space.size, pairs.size + room)))
    elif system.shares_products(first.b):
        solve.sweep = SharedProduct(system, methods)


def start_subspace(name: str, problem: Problem, kind: type[SubspaceEvidence], **parts: Any) -> Solve:
    """Start a method that keeps every observation. `parts` are the fields that its `kind` of evidence adds."""
    system = problem.system
    if not system.on_host or system.space.distributed:
        raise NotImplementedError(
            f"{name} takes a prior or a policy on NumPy arrays only; cg runs on devices and ranks"
        )
    if problem.ladder is not None:
        system = problem.ladder.settled(system, problem.options.digits)
    diagnosis.require_finite(system)  # a unit direction would read only part of A
    none = np.empty((0, system.space.size), system.dtype)
    columns = [
        kind(b=b, b_norm=b_norm, x=None, outcome=NOT_STARTED, residual=b, S=none, Y=none, **parts)
        for b, b_norm in problem.sides
    ]
    solve = _subspace_solve(name, columns, system, problem.options, Layout(system.space, problem.many, problem.like))
    for driver, (b, b_norm), x0 in zip(solve.drivers, problem.sides, problem.starts, strict=True):
        measured = measure_start(system, b, b_norm, x0 if x0 is not None and x0.any() else None)
        driver.method.products += measured.x is not None
        driver.start(measured)
    return solve


def _subspace_solve(name: str, columns: Sequence[Any], system: System, options: Options, layout: Layout) -> Solve:
    rule = stopping_rule(options, system, layout.like)
    methods: list[Method] = [
        SolutionMethod(system, past)
        if isinstance(past, SolutionEvidence)
        else ProjectionMethod(system, past, make_policy(options.policy))
        for past in columns
    ]
    return Solve(name, system, [Driver(method, rule, options.maxiter) for method in methods], options, layout)


def resume(past: Findings, A: MatrixLike, M: MatrixLike, changes: dict[str, Any], was_stored: bool) -> Solve:
    layout, settings = past.layout, past.settings._asdict()
    lost = [name for name in settings.pop("lost") if name not in changes]
    if "xtol" not in changes and ("rtol" in changes or "atol" in changes):
        settings.update(xtol=None, quantity=None)
        lost = [name for name in lost if name != "quantity"]
    with layout.space.together():
        options = Options.from_keywords("resume", settings | changes)
    layout.space.require_same(options.summary())
    if A is None:
        raise ValueError("resume needs A, which a saved or pickled posterior does not hold: give it to Posterior.load")
    if lost:
        raise ValueError(f"the solve had a {lost[0]}, which was not saved; give it to resume again")
    for evidence in past.columns:
        if (evidence.outcome.info or 0) < 0:
            raise ValueError(f"a solve cannot be resumed after it {evidence.outcome.message}")
    like = past.columns[0].b if past.columns else np.empty(layout.space.size)
    built = None if isinstance(M, Operator) and M._is_own else past.built
    system, ladder = check_system(A, None if built else M, layout.space, like), None
    if built is not None:
        ladder = Ladder(Subject(system, like), built.request, len(past.columns), False, options.progress)
        system = ladder.take(M) if isinstance(M, Choice) else ladder.build(built.method)
    elif (system.given_M is not None) != past.preconditioned:
        raise ValueError(f"the solve had {'an' if past.preconditioned else 'no'} M, and resume needs the same")
    if conjugate := [evidence for evidence in past.columns if isinstance(evidence, ConjugateEvidence)]:
        solve = _resumed_conjugate(past.solver, conjugate, system, options, layout)
    else:
        solve = _subspace_solve(past.solver, past.columns, system, options, layout)
    for driver, evidence in zip(solve.drivers, past.columns, strict=True):
        driver.resume(evidence, check=was_stored)
    if conjugate and built is not None:
        memory = conjugate[0].history.memory
        if built.is_inherited and not isinstance(M, Choice):  # the M that was built again may be another
            _go_on_with(solve, system, memory)
        _let_climb(solve, ladder, memory)
    solve.incoming = past.carried and Incoming(past.carried.side_error, (), past.carried)
    return solve


def _resumed_conjugate(
    name: str, columns: Sequence[ConjugateEvidence], system: System, options: Options, layout: Layout
) -> Solve:
    rule = stopping_rule(options, system, layout.like)
    make_backend = choose_backend(system, layout.like, options.step_limit, len(columns))
    methods = {}
    for past in columns:
        method = _method_for(system)(
            make_backend(), past.b, past.b_norm, past.history.memory, None, past.inheritance, len(columns)
        )
        method.products = past.outcome.products
        method.take_up(past, past.x)
        methods[Driver(method, rule, options.maxiter)] = method
    solve = Solve(name, system, list(methods), options, layout)
    _share_products(solve, methods, None)
    return solve
