"""Turning an earlier posterior into a start and a deflation for the next solve."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Array, cast, combine, copy_of, epsilon, is_complex, namespace, stack
from .._backends.basis import whitening
from .._backends.system import System
from .._iteration.record import ConjugateRecord, Pairs
from .._operators.leaves import DeviceSparse, Explicit, Sparse
from .._posterior import Posterior
from .._posterior.pairs import conjugate_pairs

MOST_DEFLATED = 96
SOLUTIONS = 12  # the earlier solutions that a start is drawn from
ENTRIES_PER_DEFLATED = 24  # a row's stored entries that pay for deflating one more vector


@dataclass(frozen=True)
class Knowledge:
    deflated: Pairs | None
    solutions: Pairs | None  # the latest solutions, with their products; not orthogonalised
    start: Pairs | None  # spans both
    products: int  # that it took to check all this against the present A

    def lend_to(self, record: ConjugateRecord, system: System, may_move: bool) -> None:
        """Move the record's start to the best point that the known directions reach, and deflate them."""
        record.solutions = self.solutions
        if self.start is None or not may_move or not record.b_norm:
            return
        residual = record.b
        if record.base is not None:
            residual = residual - system.times(record.base)
            record.matvecs += 1
        size = system.space.norm(residual)
        if not 0 < size < np.inf:
            return
        lengths = system.space.gram(self.start.S, residual[None, :] * (1 / size))[:, 0] * self.start.sign
        move = combine(lengths, self.start.S) * size
        record.base = move if record.base is None else record.base + move
        if self.deflated is not None:
            record.basis, record.inherited = self.deflated, self.deflated.S.shape[0]


NOTHING = Knowledge(None, None, None, 0)


def vectors_to_deflate(system: System) -> int:
    """Deflating a vector costs three passes over N entries a step, so a cheap product deflates few or none."""
    A, n = system.A, system.space.size
    if isinstance(A, Explicit):
        return max(n // 4, min(n, MOST_DEFLATED))
    if isinstance(A, Sparse | DeviceSparse):
        entries = A.matrix.nnz if isinstance(A, Sparse) else A.like.shape[0]
        vectors = min(entries // (max(n, 1) * ENTRIES_PER_DEFLATED), MOST_DEFLATED)
        return vectors if vectors >= 4 else 0
    return MOST_DEFLATED


def pairs_to_learn_from(system: System) -> int:
    return min(48, 2 * vectors_to_deflate(system))


def recall(prior: Any, system: System, like: Array) -> Knowledge:
    if not isinstance(prior, Posterior):
        raise TypeError(f"the prior of cg must be a Posterior, not {type(prior).__name__}")
    if prior.layout.space.size != system.space.size:
        raise ValueError(f"prior is over {prior.layout.space.size} unknowns, but A has {system.space.size}")
    records = [record for record in prior.records if not record.doubt]
    if not records or not system.space.size:
        return NOTHING
    if type(records[0].b) is not type(like):
        raise TypeError(f"prior holds {type(records[0].b).__module__} arrays, but b is a {type(like).__module__} array")
    raise NotImplementedError
