"""Carrying the uncertainty of a right-hand side through a solve, by further, rough solves.

The error e in x obeys A e = d + r, where d is the error in b and r is the residual. Where d comes from earlier solves,
a signed estimate of it is at hand. So one more solve gives the whole error, however its parts add up or cancel.
"""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._arrays import Array, cast, epsilon, is_complex, namespace, stack, zeros_like
from .._backends.system import System
from .._beliefs.sources import SOLVERS, Past, Term
from .._inference.carried import Carried, Incoming
from .._inference.findings import Findings
from .._inference.models import estimate_error
from .._krylov.basis import Pairs
from .._krylov.evidence import Evidence, Inheritance
from .._reuse.knowledge import Knowledge
from .assembly import start_rough
from .options import Options
from .solve import ConvergenceWarning, Solve, callers_level

OF_RESIDUAL = 0.15  # the estimate's own solve leaves this share of the residual, and so about as much of the new error
OF_CARRIED = 0.6  # as a power of eps: it may leave this much of what is carried. The rest may yet cancel in a sum
RECENT = 3  # estimates, from which the next one starts; they change smoothly
NOISE_XTOL = 0.02  # over the solves so far, for the columns of the caller's sources. These add up to a logarithm


def carry(solve: Solve, findings: Findings, incoming: Incoming) -> Findings:
    """Return the findings with the whole uncertainty of x. The further products count as the first column's."""
    columns, system = findings.columns, solve.system
    if findings.doubt() or not (columns and system.space.size):
        return findings
    past = Past(0.0, 0) if incoming.side_error is None else incoming.side_error.past
    error, energy, products = _solvers_error(solve, columns, incoming.side_error, past)
    if incoming.earlier is None:
        noise, noise_energy, more = _noise(solve, incoming.noise, NOISE_XTOL / (1 + past.solves))
    else:
        noise, noise_energy, more = incoming.earlier.noise, incoming.earlier.noise_energy, 0
    outcome = columns[0].outcome
    first = replace(columns[0], outcome=outcome._replace(products=outcome.products + products + more))
    carried = Carried(error, energy, noise, noise_energy, incoming.side_error)
    return findings._replace(columns=[first, *columns[1:]], carried=carried)


def _by_side(flat: Array, count: int, system: System) -> list[Array]:
    if is_complex(flat) and system.dtype.kind != "c":
        raise TypeError("the uncertainty of b is complex, but its mean is real")
    return [system.space.projected(cast(flat[j::count], system.dtype, copy=True)) for j in range(count)]


def _flat(vectors: Sequence[Array]) -> Array:
    xp = namespace(vectors[0])
    return xp.reshape(xp.stack(list(vectors), axis=1), (-1,))


def _solvers_error(
    solve: Solve, columns: Sequence[Evidence], side_error: Term | None, past: Past
) -> tuple[Term, list[float], int]:
    system, space, count = solve.system, solve.system.space, len(columns)
    inherited = [zeros_like(one.b) for one in columns]
    if side_error is not None:
        inherited = _by_side(side_error.columns[:, 0], count, system)
    size = space.size * count
    recent = [pair for pair in past.recent if pair[0].shape == (size,) and pair[0].dtype == columns[0].b.dtype]
    errors, images, sizes, missed, products = [], [], [], [], 0
    for j, (driver, evidence, carried) in enumerate(zip(solve.drivers, columns, inherited, strict=True)):
        residual = (driver.measured or driver.method.measure(evidence.x)).residual
        own, old = space.norm(residual), space.norm(carried)
        atol = max(OF_RESIDUAL * own, epsilon(residual) ** OF_CARRIED * old)
        S, Y = (stack([pair[i][j::count] for pair in recent], residual) for i in (0, 1))
        knowledge = Knowledge(None, Inheritance(_as_pairs(S, Y, system)))
        (found,) = _finished(start_rough(solve, [carried + residual], Options(0.0, atol, lookahead=0), knowledge))
        errors.append(found.x)
        images.append(found.b - found.residual * found.scaling.unit)
        sizes.append((space.norm(found.x), _energy(found.x, images[-1], system)))
        # What was missed before is carried on in proportion. A plain solve's own estimate may know of hidden modes.
        share_left = found.outcome.last_norm / (found.b_norm or 1)
        left = estimate_error(found, space).l2 if found.steps else sizes[-1][0] * share_left
        own_error = estimate_error(evidence, space).l2 if evidence.second or evidence.ahead else 0.0
        missed.append(max(past.blur * old / (old + own or 1.0) * sizes[-1][0] + left, own_error - sizes[-1][0]))
        products += found.outcome.products
    error, whole = _flat(errors), math.hypot(*(l2 for l2, _ in sizes))
    blur = math.hypot(*missed) / whole if whole else 0.0
    past = Past(blur if blur < math.inf else 1.0, past.solves + 1, ((error, _flat(images)), *recent)[:RECENT])
    return Term.of_columns(SOLVERS, error[:, None], past), [energy for _, energy in sizes], products


def _as_pairs(S: Array, Y: Array, system: System) -> Pairs | None:
    sizes = [_energy(S[i, :], Y[i, :], system) for i in range(S.shape[0])]
    if not sizes or not 0 < sizes[0] < math.inf:
        return None
    S, Y = S * (1 / sizes[0]), Y * (1 / sizes[0])
    return Pairs(S, Y, math.copysign(1.0, system.space.dot(S[0, :], Y[0, :]).real))


def _energy(x: Array, product: Array, system: System) -> float:
    size = system.space.norm(x)
    return math.sqrt(abs(system.space.dot(x * (1 / size), product))) * math.sqrt(size) if size else 0.0


def _noise(solve: Solve, terms: Sequence[Term], xtol: float) -> tuple[Sequence[Term], Sequence[float], int]:
    system, count = solve.system, len(solve.drivers)
    blocks = [term.columns for term in terms]
    sides = [side for block in blocks for i in range(block.shape[1]) for side in _by_side(block[:, i], count, system)]
    if not sides:
        return [], [0.0] * count, 0
    found = _finished(start_rough(solve, sides, Options(xtol=xtol), Knowledge()))
    each = np.reshape([_energy(one.x, one.b, system) for one in found], (-1, count))
    flat = iter([_flat([one.x for one in found[i : i + count]]) for i in range(0, len(found), count)])
    xp = namespace(sides[0])
    solved = [
        Term.of_columns(term.source, xp.stack([next(flat) for _ in range(block.shape[1])], axis=1))
        for term, block in zip(terms, blocks, strict=True)
        if block.shape[1]
    ]
    return solved, np.hypot.reduce(each, axis=0).tolist(), sum(one.outcome.products for one in found)


def _finished(rough: Solve) -> Sequence[Evidence]:
    rough.run()
    columns = [driver.freeze(copy=False) for driver in rough.drivers]
    for outcome in (one.outcome for one in columns if one.outcome.info and one.outcome.last_norm > one.b_norm / 2):
        message = f"{rough.name} could not carry the uncertainty of b: a solve for it {outcome.message}"
        warnings.warn(message, ConvergenceWarning, stacklevel=callers_level())
    return columns
