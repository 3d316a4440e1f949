"""A strong preconditioner for a second opinion on the error, where the solve's own may have missed an eigenvalue."""

import math

import numpy as np

from .._arrays import Array
from .._backends.costs import STEPS_PER_M
from .._backends.system import UNEVEN, System, spread
from .._operators import Stored
from . import methods
from .base import Preconditioner
from .ladder import Ladder
from .subject import Subject

CONTRAST = 300  # on the diagonal; an island with less has no eigenvalue small enough to hide from a residual
NEGLIGIBLE_SECONDS, SHARE = 0.02, 0.5  # an opinion may take this long, or this share of the solve's time


def strong_system(system: System, like: Array, steps: int, confirming: bool) -> System | None:
    """Return the system with multigrid or an exact factor. With `confirming`, a claim of success rests on it."""
    M, memo = system.given_M, system.memo
    if not (isinstance(system.A, Stored) and system.on_host and system.space.size):
        return None
    if isinstance(M, Preconditioner) and M.sees_every_eigenvalue:
        return None
    if not (confirming or (M is not None and spread(system.diagonal_sizes()) > CONTRAST)):
        return None
    if memo.opinion is None:
        subject = Subject(system.with_M(None, None), like)
        try:
            memo.opinion = _built(subject, steps * (1 if system.has_cheap_M else STEPS_PER_M), confirming)
        except np.linalg.LinAlgError:  # the run itself may have kept clear of what is wrong with A
            memo.opinion = False
    return system.with_M(memo.opinion, None) if memo.opinion else None


def _built(subject: Subject, steps: int, confirming: bool) -> Preconditioner | bool | None:
    """Return False if there is none to be had, and None if a later look may afford one."""
    allowed = max(NEGLIGIBLE_SECONDS, SHARE * steps * methods.step_seconds(subject))
    if subject.storage == "sparse":
        is_easy = not subject.is_nearly_singular
        if confirming and not (is_easy and spread(subject.diagonal) < UNEVEN):
            allowed = math.inf
        elif is_easy and not confirming:
            return None
    ladder = Ladder(subject, "auto", 1, False, False)
    seconds, name = ladder.best(("multigrid", "cholesky") if subject.storage == "sparse" else ("cholesky",), 1.0)
    if not seconds < allowed:
        return None
    ladder.build(name)
    M = ladder.choice.M
    assert M is not None
    # Along a null vector that the solve does not know of, it would find an error where there is none.
    return M if subject.space.null or not M.found_singular else False
