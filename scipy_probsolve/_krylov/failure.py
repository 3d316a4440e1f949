"""Seeing that a run cannot succeed, naming the cause, and going back to its best x."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from .._arrays import Array, epsilon
from .._backends.system import System
from .._operators.normal_equations import NormalEquations
from . import diagnosis
from .evidence import Evidence
from .method import Interruption, Measurement, Method

FIRST_CHECKUP, CHECKUP_GROWTH = 60, 1.3  # steps; no sooner can a standstill be told from a slow start
CLEARED = 4  # times as many steps before the next checkup, once A and M have proved symmetric
HEADWAY = 0.9  # of the lowest residual before; a last two thirds of the run that gets no lower has stood still
IN_TOUCH = 0.01  # of the residual; where the true one differs by more, x has started to run away
RUNAWAY = 0.25  # x has run away if it has grown by this power of 1/eps,
SWAMPED = 0.1  # and its rounding is at least this share of the residual that the growth was to remove
LARGEST_GAP = 30  # times the first residual; an x with more rounding is no solution, however ill-conditioned A is
NO_DIGITS = 1 / 8  # as a power of eps: a stall at a larger relative residual means that A is singular to its precision

ADVICE = {
    "A is not positive definite": "If it is singular, give nullspace=; if indefinite, use scipy.sparse.linalg.minres",
    "M is not positive definite": "If it was made from a singular A, give nullspace=; if A is indefinite, use minres",
}
TOO_FEW = "; the vectors given do not span all of it"
IN_DOUBLE = ". If A is only ill-conditioned, solve in double precision"
SINGULAR = "A is singular in {} precision, and b has a part in its null space. Give that space as nullspace="


def next_checkup(steps: int) -> int:
    return max(FIRST_CHECKUP, int(CHECKUP_GROWTH * steps))


def stands_still(norms: Sequence[float]) -> bool:
    third = len(norms) // 3
    return min(norms[third:]) > HEADWAY * min(norms[:third])


def has_run_away(evidence: Evidence, gap: float | None) -> bool:
    """Tell whether x has grown along a null vector until its rounding swamps the residual.

    Where the `gap` between the true and the recursive residual is not known, take what is likely.
    """
    if len(evidence.lanczos) != 1 or not (run := evidence.lanczos[0]).alphas:
        return False
    eps, steps = epsilon(evidence.b), len(run.alphas)
    lengths = np.maximum.accumulate(run.step_lengths)
    before = int(np.searchsorted(lengths, eps**RUNAWAY * lengths[-1]))  # the steps that came before the growth
    norms = evidence.outcome.norms[-steps - 1 :]
    best = int(np.argmin(norms[: before + 1]))
    if gap is None:
        return run.likely_gap(eps) >= SWAMPED * math.sqrt(run.rho[best])
    return gap >= SWAMPED * norms[best]


def asymmetry(system: System, like: Array) -> str:
    return diagnosis.asymmetry(system, like, "A") or diagnosis.asymmetry(system, like, "M")


def cause(system: System, evidence: Evidence, probe: bool, seems_singular: bool) -> str:
    """Return what is wrong with A or M, if anything shows. With `probe`, spend `diagnosis.PROBES` products on it."""
    if probe:
        found = system.A.wrong_adjoint(evidence.b) if isinstance(system.A, NormalEquations) else ""
        found = found or asymmetry(system, evidence.b)
    else:
        suspect = not system.has_cheap_M and not evidence.is_conjugate(system.space)
        found = (suspect and diagnosis.asymmetry(system, evidence.b, "M")) or ""
        if not (found or seems_singular):
            found = evidence.asymmetry(system.space)
    if not found and seems_singular and not evidence.indefiniteness(plain=True):
        advice = (TOO_FEW if system.space.null else "") + (IN_DOUBLE if system.dtype.char in "fF" else "")
        return SINGULAR.format(system.dtype.name) + advice
    found = found or evidence.indefiniteness()
    return f"{found}. {ADVICE[found]}" if found in ADVICE and "nullspace" not in evidence.outcome.message else found


def best_iterate(method: Method, start: Measurement, steps: int) -> Measurement:
    """Return the x with the lowest true residual, by running again from `start`: keeping it would slow good solves.

    Of several that are about as good, it is the first, which has had the least time to run away.
    """
    method.restart(start, afresh=True)
    best = start
    with contextlib.suppress(Interruption):
        for _ in range(steps):
            if (norm := method.step()) < HEADWAY * best.norm:
                measured = method.measure(method.estimate())
                if not abs(measured.norm - norm) <= IN_TOUCH * norm:
                    break
                best = measured
    return best
