"""The levels of smoothed aggregation, from A down to a matrix that is small enough to invert."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ..._backends.compiled.formats import Rows
from ..._backends.compiled.team import Team
from .. import structure
from ..base import raise_indefinite
from ..subject import Subject
from . import scaling
from .coarsening import ByComponents, ByNodes, Coarsening, Coarser
from .rows import INDEX, adjoint, as_csr, as_rows, height, sharing, triple_product

COARSEST = 100  # unknowns; inverting so many takes as long as making one more level
LEAST_REDUCTION = 0.8  # a level with more of the unknowns would cost more than it helps
MOST_GROWTH = 2  # of the entries, from one level to the next; a graph with no geometry would fill in without bound
# A smaller eigenvalue of the scaled A counts as zero, since a cycle in single precision cannot resolve it. One that is
# so many times as far below zero shows that A is indefinite.
LEAST_EIGENVALUE, PLAINLY_NEGATIVE = 2e-13, 1000
NULL_RAISE = 1e4  # times the least, in place of a zero: the cycle's own rounding along a null vector then stays small


class Level(NamedTuple):
    """In single precision. A level with no `P` is only smoothed. With no `A`, its inverse is P R."""

    scale: np.ndarray
    A: Rows | None
    P: Rows | None
    R: Rows | None  # the adjoint of P
    is_singular: bool = False  # whether it or a finer one had an eigenvalue to raise


def levels(subject: Subject, team: Team) -> Iterator[Level]:
    """Yield each level once its P has taken in the scale of the next, so that only two are held in double precision."""
    A, coarsening = as_rows(subject.csr, subject.precise), _coarsening(subject)
    floors = np.full(height(A), max(LEAST_EIGENVALUE, subject.least_eigenvalue))
    level, is_singular = scaling.scaled(A, subject.diagonal, coarsening.smooth, sharing(A, team)), False
    while height(A) > COARSEST:
        subject.tick()
        if (found := _galerkin(A, level, coarsening, team)) is None:
            yield Level(level.scale, level.matrix, None, None, is_singular)
            return
        (P, coarsening, representatives), R, A = found
        share, floors = sharing(A, team), floors[representatives]
        diagonal, has_null = _raised(scaling.diagonal(A, share), floors)
        below, is_singular = scaling.scaled(A, diagonal, coarsening.smooth, share), is_singular or has_null
        floors, ones = floors * abs(below.scale) ** 2, np.ones_like(level.scale)
        scaling.rescale(P, ones, below.scale, sharing(P, team))
        scaling.rescale(R, below.scale, ones, sharing(R, team))
        yield Level(level.scale, level.matrix, P, R)
        level = below
    yield _coarsest(A, level, floors, is_singular)


def _galerkin(A: Rows, level: scaling.Scaled, coarsening: Coarsening, team: Team) -> tuple[Coarser, Rows, Rows] | None:
    """Return P, its adjoint R and the next matrix, unless that would be of no use."""
    for is_smoothed in (True, False):
        coarser = coarsening.coarsen(level, is_smoothed, team)
        if not 0 < (size := len(coarser.representatives)) <= LEAST_REDUCTION * height(A):
            break
        R, most = adjoint(coarser.P, size), MOST_GROWTH * len(A.values) if is_smoothed else np.inf
        if (coarse := triple_product(R, A, level.scale, coarser.P, team, most)) is not None:
            return coarser, R, coarse
    return None


def _coarsening(subject: Subject) -> Coarsening:
    given, components = subject.near_nullspace, subject.components
    if given is None:
        return ByComponents(
            structure.smoothest(subject.csr, subject.diagonal, components).astype(subject.precise, copy=False),
            components,
        )
    if given.shape[1] == 1 and np.all(given):
        return ByComponents(given[:, 0].astype(subject.precise), components)
    return ByNodes(given.astype(subject.precise), structure.nodes(components))


def _raised(eigenvalues: np.ndarray, floors: np.ndarray) -> tuple[np.ndarray, bool]:
    if not np.all(eigenvalues > -PLAINLY_NEGATIVE * floors):
        raise_indefinite("a smooth vector has a negative energy")
    is_null = eigenvalues < floors
    return np.where(is_null, NULL_RAISE * floors, eigenvalues), bool(is_null.any())


def _coarsest(A: Rows, level: scaling.Scaled, floors: np.ndarray, is_singular: bool) -> Level:
    """Its inverse is kept as two factors, since in one matrix it would not stay definite in single precision."""
    matrix = level.scale.conj()[:, None] * as_csr(A, height(A)).toarray() * level.scale
    values, vectors = scipy.linalg.eigh(matrix, check_finite=False, driver="ev")
    raised, has_null = _raised(values, floors @ abs(vectors) ** 2)
    n, root = len(values), (vectors / np.sqrt(raised)).astype(level.matrix.values.dtype)
    pointers, columns = np.arange(0, n * n + 1, n, dtype=INDEX), np.tile(np.arange(n, dtype=INDEX), n)
    P, R = (Rows(pointers, columns, part.ravel()) for part in (root, root.conj().T))
    return Level(level.scale, None, P, R, is_singular or has_null)
