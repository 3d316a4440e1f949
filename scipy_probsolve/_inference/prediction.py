"""The variance of a Gaussian process, from the part of the inverse that a solve has fixed."""

import numpy as np

from .._arrays import Array, limits, namespace
from .._backends.space import Space
from .._beliefs.maps import linear_map
from .._krylov.basis import Pairs
from .._operators import Explicit, MatrixLike, Operator
from .._operators.base import PROBE_BLOCK_ENTRIES
from .._preconditioners.base import Preconditioner
from .findings import Layout

SHRINKABLE = 0.1  # the most error in SᴴY = I that shrinking their share of the inverse can make up for
FACTOR_ROUNDING = 100  # eps: the share by which a solve with a factor may overstate a quadratic form
SAME_INVERSE = 1e-6  # the relative error, in energy, with which a factor of this A takes the pairs' Y back to S


def predictive_variance(
    pairs: Pairs, error: float, M: Preconditioner | None, layout: Layout, cross: MatrixLike, prior_variance: Array
) -> Array:
    if pairs.sign < 0 or error > SHRINKABLE:
        raise np.linalg.LinAlgError("predictive_variance needs a symmetric positive definite A")
    mapping, shape = linear_map(cross, layout.space.size, layout.like, "cross", copy=False)
    if np.shape(prior_variance) not in ((), shape):
        raise ValueError(f"prior_variance has shape {np.shape(prior_variance)}, but there are {shape} test points")
    xp = namespace(pairs.S)
    # The diagonal of cross S G⁻¹ Sᴴ crossᴴ, shrunk by the error in G so that it stays a lower bound.
    explained = xp.sum(xp.abs(mapping.apply(pairs.S.T)) ** 2, axis=1) * (1 / (1 + 2 * error))
    if M is not None and M.may_be_exact and M._like is None and _is_of_this_matrix(M, pairs, layout.space):
        explained = np.maximum(explained, _forms(M, mapping) * (1 - FACTOR_ROUNDING * limits(M.precision).eps))
    variance = xp.asarray(prior_variance, device=explained.device) - xp.reshape(explained, shape)
    if not bool(xp.all(xp.isfinite(variance))):
        raise ValueError("cross or prior_variance contains NaN or infinity")
    return xp.clip(variance, 0.0, None)


def _is_of_this_matrix(M: Preconditioner, pairs: Pairs, space: Space) -> bool:
    """A factor of another A bounds nothing. One in single precision is shifted, and so a little too small."""
    if not pairs.size:
        return False
    energies = space.gram(pairs.Y, M.apply(pairs.Y.T).T).diagonal().real
    slack = max(SAME_INVERSE, limits(pairs.S.dtype).eps ** 0.25 * (pairs.S.dtype.char in "fF"))
    return bool(np.median(energies) <= 1 + slack and (np.median(energies) >= 1 - slack or M.precision.char in "fF"))


def _forms(M: Operator, mapping: Operator) -> np.ndarray:
    """Return k M kᴴ for each row k of the mapping."""
    forms, (count, n) = [np.empty(0)], mapping.shape
    for start in range(0, count, width := max(1, PROBE_BLOCK_ENTRIES // n)):
        if isinstance(mapping, Explicit):
            columns = mapping.matrix[start : start + width].conj().T
        else:
            columns = mapping.H.apply(np.eye(count, min(width, count - start), -start))
        forms.append(np.vecdot(columns.T, M.apply(columns).T).real)
    return np.concatenate(forms)
