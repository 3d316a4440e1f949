"""The methods by name: what each needs, and what it is expected to cost. Seconds are those of two cores."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .._backends import seconds_to_load_numba
from .._operators import DeviceSparse
from .._operators.structure import require_definite
from . import cholesky, jacobi, nystrom, triangular
from .base import Described, Preconditioner
from .subject import Subject

PUBLIC = ("auto", "jacobi", "multigrid", "cholesky", "low_rank", "sparse_inverse")
BOTH = "sparse_inverse and low_rank"
MOST_MULTIGRID_ENTRIES = 2**31 - 1  # its indices have 32 bits


class Method(NamedTuple):
    build: Callable[[], Preconditioner | None]
    seconds: float = 0.0  # to build it
    step_seconds: float = 0.0  # that it adds to a step
    steps_per_digit: float = 0.0  # of the residual, where it works well


def step_seconds(subject: Subject) -> float:
    """Return the time of a step with no M. That of an operator is not known, and counts as a dense matrix's."""
    cost = subject.system.cost
    if cost.storage == "sparse":
        return 7e-6 + (cost.entries + 6 * cost.rows) * (1.6e-10 if not seconds_to_load_numba() else 7e-10)
    return 1e-5 + cost.size**2 * 1.1e-10


def _build_multigrid(subject: Subject) -> Preconditioner:
    from .._backends.interrupts import uninterrupted

    with uninterrupted():
        from . import multigrid

    return multigrid.build(subject)


def _multigrid(subject: Subject) -> Method:
    cost = subject.system.cost
    if not (subject.system.on_host or isinstance(subject.A, DeviceSparse)):
        raise TypeError("multigrid on a device needs a sparse matrix")
    if cost.entries > MOST_MULTIGRID_ENTRIES:
        raise ValueError(f"multigrid takes at most {MOST_MULTIGRID_ENTRIES:,} entries")
    seconds = seconds_to_load_numba() + 3e-3 + 1.6e-8 * cost.entries + 9e-8 * cost.rows
    return Method(partial(_build_multigrid, subject), seconds, 2e-5 + 4e-10 * cost.entries + 2e-9 * cost.rows, 3.0)


def _cholesky(subject: Subject) -> Method:
    planned = cholesky.forecast(subject)
    seconds = float("inf") if planned.is_ruinous else planned.seconds
    return Method(partial(cholesky.build, subject, planned), seconds, planned.seconds_to_apply, 0.4)


def _single_cholesky(subject: Subject) -> Method:
    planned = cholesky.forecast(subject)
    seconds = float("inf") if planned.is_ruinous else 0.55 * planned.seconds
    return Method(partial(cholesky.build_in_single, subject, planned), seconds, planned.seconds_to_apply / 2, 0.6)


def _low_rank(subject: Subject) -> Method:
    n = subject.space.size
    if subject.storage == "dense" and subject.system.on_host:
        rank = triangular.default_rank(n) if subject.rank is None else subject.rank
        return Method(partial(triangular.build, subject, rank, False))
    return Method(partial(nystrom.build, subject), 2 * nystrom.default_rank(n) * step_seconds(subject), 0.0, 5.0)


def _both(subject: Subject) -> Method:
    n = subject.space.size
    build = partial(triangular.build, subject, triangular.default_rank(n), True)
    return Method(build, seconds_to_load_numba() + 2e-5 * n + 1.5e-9 * n * n, 2e-7 * n, 3.0)


def _from_structure(subject: Subject) -> Preconditioner | None:
    if subject.near_inverse is None:  # a saved solve is being resumed on another form of its A
        return None
    require_definite(subject.near_inverse)
    M = Described(subject.near_inverse, "the inverse, from the structure of A")
    M.may_be_exact = subject.A._has_closed_forms and M.dtype.char in "dD"
    return M


METHODS: dict[str, Callable[[Subject], Method]] = {
    "none": lambda subject: Method(lambda: None),
    "diagonal": lambda subject: Method(partial(jacobi.by_entries, subject)),
    "jacobi": lambda subject: Method(partial(jacobi.by_blocks, subject)),
    "structure": lambda subject: Method(partial(_from_structure, subject)),
    "multigrid": _multigrid,
    "cholesky": _cholesky,
    "cholesky in single": _single_cholesky,
    "low_rank": _low_rank,
    "sparse_inverse": lambda subject: Method(partial(triangular.build, subject, subject.rank or 0, True)),
    BOTH: _both,
}


def require_known(request: object, name: str) -> None:
    if request not in PUBLIC:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, PUBLIC))}, not {request!r}")


def require_possible(request: str, subject: Subject) -> None:
    if subject.storage == "opaque" and request not in ("auto", "low_rank"):
        raise TypeError(
            f"{request!r} needs the entries of A, which an operator cannot give; pass a matrix, or use 'low_rank'"
        )
