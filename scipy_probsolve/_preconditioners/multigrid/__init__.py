"""Algebraic multigrid by smoothed aggregation. Importing this loads Numba."""

from functools import partial

import numpy as np

from ..._backends.compiled.team import Team
from ..base import Preconditioner
from ..subject import Subject
from . import device, hierarchy, host
from .cycle import Cycle, Matrices
from .rows import height


def build(subject: Subject) -> Preconditioner:
    team, on_host = Team(), subject.system.on_host
    convert = partial(host.prepared, team=team) if on_host else partial(device.prepared, subject=subject)
    levels: list[Matrices] = []
    scales: list[np.ndarray] = []
    for scale, A, P, R, is_singular in hierarchy.levels(subject, team):
        n, scales, found_singular = len(scale), scales or [scale], is_singular
        transfers = (None, None) if P is None or R is None else (convert(P, height(R)), convert(R, n))
        levels.append(Matrices(n, None if A is None else convert(A, n, may_be_banded=not levels), *transfers))
    blocks = int(subject.components.max(initial=0)) + 1
    description = f"multigrid, {len(levels)} level{'s' * (len(levels) > 1)}" + f", blocks of {blocks}" * (blocks > 1)
    M = (host.Multigrid if on_host else device.Multigrid)(subject, Cycle(levels), scales[0], description)
    M.sees_every_eigenvalue, M.found_singular = True, found_singular
    return M
