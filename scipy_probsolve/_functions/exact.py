"""Functions of a matrix from its Cholesky factor, and a forecast of what that takes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from .._backends import seconds_to_load_numba
from .._backends.interrupts import uninterrupted
from .._operators import Diagonal, Explicit, Operator, Sparse
from .._operators.base import ANNOUNCED
from .._preconditioners import cholesky, methods
from .._preconditioners.cholesky import Cholesky
from .._preconditioners.subject import Subject
from .analysis import Analysis, subject_of

# Over a pivot's share of its diagonal entry, it is the relative error to expect in that pivot.
ROUNDING = 16 * float(np.finfo(float).eps)


class Plan(NamedTuple):
    seconds: float
    factor: Callable[[], Cholesky]


def plan(analysis: Analysis, inverting: bool = False, factors: Sequence[Operator] = ()) -> Plan:
    """With `inverting`, allow for the entries of the inverse that its traces with `factors` need."""
    subject, n, M = analysis.subject, analysis.size, analysis.given
    plans = [Plan(math.inf, partial(_densified, subject))]
    if subject.storage != "dense" and n <= ANNOUNCED:
        reading = n * methods.step_seconds(subject) if subject.storage == "opaque" else 0.0
        plans.append(Plan(reading + cholesky.dense_seconds(n) * (1 + 2 * inverting), partial(_densified, subject)))
    if subject.storage == "dense" or (subject.storage == "sparse" and all(_is_within(B, subject) for B in factors)):
        planned = cholesky.forecast(subject, inverting)
        more = (planned.seconds_to_invert + seconds_to_load_numba() * (subject.storage == "sparse")) * inverting
        if isinstance(M, Cholesky) and M.sees_every_eigenvalue and analysis.has_own_M:
            plans.append(Plan(more, partial(_regular, M)))
        if not planned.is_ruinous or analysis.request == "cholesky":
            plans.append(Plan(planned.seconds + more, lambda: _regular(cholesky.build(subject, planned))))
    return min(plans, key=lambda one: one.seconds)


def _densified(subject: Subject) -> Cholesky:
    dense = subject_of(Explicit(subject.A.todense()))[0]
    return _regular(cholesky.build(dense, cholesky.forecast(dense)))


def _regular(factor: Cholesky) -> Cholesky:
    if factor.found_singular:
        raise np.linalg.LinAlgError("A is singular to working precision")
    return factor


def _is_within(B: Operator, subject: Subject) -> bool:
    """Tell whether B has entries only where A has."""
    if not isinstance(B, Sparse):
        return isinstance(B, Diagonal)
    A = abs(Sparse(subject.csr).canonical())
    return bool((A + abs(B.canonical())).count_nonzero() == A.count_nonzero())


def logdet(factor: Cholesky) -> tuple[float, float]:
    """Return it with its rounding."""
    logarithms = np.log(factor.pivots) + np.log(factor.sizes)
    return float(logarithms.sum()), ROUNDING * float(np.sum(1 / factor.pivots + abs(logarithms)))


def inverse(factor: Cholesky, subject: Subject) -> tuple[Operator, float]:
    """Return the inverse, or for a sparse factor its entries where A has any, and their relative rounding."""
    L, order = factor.lower()
    found: Operator
    if isinstance(L, np.ndarray):
        (potri,) = get_lapack_funcs(("potri",), (L,))
        lower = potri(L, lower=True, overwrite_c=True)[0]
        whole = lower + lower.conj().T
        np.fill_diagonal(whole, lower.diagonal().real)
        found = Explicit(whole)
    else:
        with uninterrupted():
            from .selected_inverse import selected_inverse

        found = Sparse(selected_inverse(Sparse(subject.csr).canonical(), L, order))
    return found, ROUNDING * float(np.sum(found.diagonal().real * factor.sizes))
