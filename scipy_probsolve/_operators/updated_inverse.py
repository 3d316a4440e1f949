"""The inverse and the determinant of a low-rank update, by a route that has proved accurate on it.

Woodbury's identity is quick, but it inverts the base, and loses every digit where only the update makes that regular.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr

from .._arrays import Array, conj, limits, on_device_of
from . import definite, dense, low_rank
from .base import Operator
from .composite import Product
from .leaves import Diagonal, Stored
from .sparse import Sparse

ACCURATE = 0.7  # as a power of eps: the error with which an inverse must give a random vector back
STABLE_EPS = 1e3  # or, where no route does that, the backward error that it may have
BORDER = 1e-3  # of the base's entries, so that elimination turns to a dense row only where it must


class Route(NamedTuple):
    inverse: Operator
    slogdet: Callable[[], tuple[complex, float]]


def route(update: low_rank.LowRankUpdate) -> Route | None:
    """Return None where only a dense factorisation will do."""
    is_large, stable = update.shape[0] > definite.LARGE, None
    if update._dimension != update.base._dimension:  # the update has left the subspace on which the base is inverted
        return None
    can_border = is_large and isinstance(update.base, Sparse | Diagonal) and update._like is None
    for attempt in (_woodbury, _grounded, _bordered) if can_border else (_woodbury,):
        with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            found = attempt(update)
            forward, backward = _errors(update, found.inverse)
            if forward <= limits(update.dtype).eps ** ACCURATE:
                return found
            if is_large and forward < 0.1 and backward <= STABLE_EPS * limits(update.dtype).eps:
                stable = found
    return stable


def _errors(update: low_rank.LowRankUpdate, inverse: Operator) -> tuple[float, float]:
    noise = np.random.default_rng(0).standard_normal((update.shape[0], 2)).astype(update.dtype)
    V = update._onto_subspace(on_device_of(update._like, noise))
    images, solved, size = update.apply(V), inverse.apply(V), dense.largest
    if not size(V):
        return 0.0, 0.0
    gain = max(size(images) / size(V), size(update.apply(images / size(images))) if size(images) else 0.0)
    backward = size(update.apply(solved) - V) / (gain * size(solved)) if gain * size(solved) else np.inf
    return size(inverse.apply(images) - V) / size(V), backward


def _woodbury(update: low_rank.LowRankUpdate) -> Route:
    base_inverse, weights = update.base.inv(), update.weights
    solved = base_inverse.apply(update.left)
    capacitance = update._coefficients(solved) + on_device_of(update._like, np.eye(len(weights), dtype=update.dtype))
    inverse = low_rank.LowRankUpdate(
        base_inverse, solved @ dense.inverse(capacitance), base_inverse.H.apply(update.right), -weights
    )
    return Route(inverse, partial(_of_product, update.base, capacitance))


def _of_product(base: Operator, capacitance: Array) -> tuple[complex, float]:
    (base_sign, base_logarithm), (sign, logarithm) = base.slogdet(), dense.slogdet(capacitance)
    return base_sign * sign, base_logarithm + logarithm


def _grounded(update: low_rank.LowRankUpdate) -> Route:
    """Raise a few diagonal entries of the base, as fixing nodes does for a Laplacian, and let the update undo that."""
    base, (n, m) = update.base, update.left.shape
    rows = qr(update.left.T, mode="r", pivoting=True)[1][:m]
    units, sizes = np.zeros((n, len(rows)), update.dtype), abs(base.diagonal()[rows])
    units[rows, np.arange(len(rows))] = 1
    sizes[sizes == 0] = dense.largest(update._diagonal_terms())
    raised = base._as_matrix() + sp.diags_array((units @ sizes).real)
    undone = low_rank.LowRankUpdate(raised, units, weights=-sizes)
    return _woodbury(low_rank.LowRankUpdate(undone, update.left, update.right, update.weights))


def _bordered(update: low_rank.LowRankUpdate) -> Route:
    """The update is the Schur complement in a sparse matrix with a few more rows, which pivoting can invert."""
    base, (n, m) = update.base, update.left.shape
    assert isinstance(base, Stored)
    matrix, right = base._as_matrix(), conj(update.right).T
    scales = BORDER * (dense.largest(base.stored_values()) or 1.0) / np.maximum(abs(right).max(axis=1), 1e-150)
    blocks = [[matrix, -update.left * update.weights], [scales[:, None] * right, sp.diags_array(scales)]]
    whole, part = Sparse(sp.block_array(blocks, format="csr")), Sparse(sp.eye_array(n, n + m, format="csr"))
    return Route(Product(part, Product(whole.inv(), part.H)), partial(_less_border, whole, scales))


def _less_border(whole: Operator, scales: np.ndarray) -> tuple[complex, float]:
    sign, logarithm = whole.slogdet()
    return sign, logarithm - float(np.log(scales).sum())
