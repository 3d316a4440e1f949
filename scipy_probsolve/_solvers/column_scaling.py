"""A preconditioner for a least-squares problem whose columns are in different units.

Scaling the columns alone would change which solution has the least norm, so the null space is found and kept out.
"""

import math

import numpy as np
from scipy.linalg import eigh, qr

from .._arrays import limits
from .._operators import Diagonal, Explicit, LowRankUpdate, Operator, Stored
from .._operators.composite import Product
from .._operators.normal_equations import NormalEquations, Term
from .cg import cg

UNEVEN = 100  # the ratio of squared column norms from which the small columns can hide behind the large ones
PROBES, UNEVEN_BY_PROBES = 4, 1e4  # an operator's are estimated, and so few probes scatter them a hundredfold
FEW_COLUMNS = 256  # reading so many costs about as many products as iterating on them would
BLOCK_ENTRIES = 2**23  # of the data's space, multiplied at a time
RANK_EPS = 1000  # a singular value of the scaled columns under this many eps is their rounding
MOST_NULL_VECTORS = 16  # each takes a solve to find; with more, the columns are left as they are
# As powers of eps, the residuals at which a trial solve is first looked at, and at which it is ended.
FIRST_LOOK, LAST_LOOK = 0.4, 0.8
# A random vector has about 1/√N of its length in each null direction, and under this share of that once in 100 times.
RECOVERED = 0.01


def column_scaling(equations: NormalEquations, is_definite: bool) -> Operator | None:
    n, is_stored = equations.shape[0], all(isinstance(term.F, Stored) for term in equations.terms)
    if n < 2 or not (is_stored or n <= FEW_COLUMNS):
        return None
    squares = sum(_squared_norms(term) for term in equations.terms) * np.ones(n)
    equations._products += PROBES * (not is_stored)
    used = squares[squares > 0]
    if not (used.size and (UNEVEN if is_stored else UNEVEN_BY_PROBES) * used.min() < used.max() < math.inf):
        return None
    scales = np.divide(1, np.sqrt(squares), out=np.zeros(n), where=squares > 0)
    if n <= FEW_COLUMNS:
        equations._products += n * (not is_stored)
        M: Operator | None = _exact(equations, scales)
    else:
        M = _jacobi(equations, scales, is_definite)
    if M is not None:
        M._is_own = True
    return M


def _squared_norms(term: Term) -> np.ndarray:
    rows, weight = term.F.shape[0], term.weight
    if isinstance(weight, Operator):
        weights = abs(weight.diagonal()).astype(float) if isinstance(weight, Stored) else np.ones(rows)
    else:
        weights = np.full(rows, weight)
    if isinstance(term.adjoint, Stored):
        return term.adjoint.in_precision(np.result_type(term.F.dtype, float))._squared_row_norms(weights)
    probes = np.random.default_rng(0).standard_normal((PROBES, rows)) * np.sqrt(weights)
    return np.mean([abs(term.adjoint._apply_vector(probe)) ** 2.0 for probe in probes], axis=0)


def _gram(equations: NormalEquations, T: np.ndarray) -> np.ndarray:
    width = max(1, BLOCK_ENTRIES // max(term.F.shape[0] for term in equations.terms))
    return T.conj().T @ np.hstack([equations.apply(T[:, j : j + width]) for j in range(0, T.shape[1], width)])


def _exact(equations: NormalEquations, scales: np.ndarray) -> Operator:
    """Return the pseudo-inverse of the normal equations as T Tᴴ."""
    n, eps = len(scales), limits(equations.dtype).eps
    T = np.diag(scales)[:, scales > 0]
    values, vectors = eigh(_gram(equations, T))
    # One Gram matrix resolves singular values down to √eps. A second, of the columns as that evens them, the rest.
    floor = n * limits(np.dtype(float)).eps * values[-1]
    T, is_blurred = T @ vectors / np.sqrt(np.maximum(values, floor)), values[0] < math.sqrt(floor * values[-1])
    values = np.ones(len(values))
    if is_blurred:
        values, vectors = eigh(_gram(equations, T))
        T = T @ vectors
    lengths = np.linalg.norm(T[scales > 0] / scales[scales > 0, None], axis=0)
    is_null = values <= np.maximum((RANK_EPS * eps * lengths) ** 2, n * limits(np.dtype(float)).eps)
    null, T = qr(T[:, is_null], mode="economic")[0], T[:, ~is_null] / np.sqrt(values[~is_null])
    T = T - null @ (null.conj().T @ T)
    return Product(Explicit(T), Explicit(T.conj().T))


def _jacobi(equations: NormalEquations, scales: np.ndarray, is_definite: bool) -> Operator | None:
    n, jacobi = len(scales), Diagonal(scales**2)
    if is_definite:
        return Product(Diagonal(scales), Diagonal(scales))
    if sum(term.F.shape[0] for term in equations.terms) < np.count_nonzero(scales) - MOST_NULL_VECTORS:
        return None
    null, rng = np.empty((n, 0)), np.random.default_rng(0)
    while null.shape[1] <= MOST_NULL_VECTORS:
        projector = LowRankUpdate(Diagonal(np.ones(n)), null, weights=-np.ones(null.shape[1]))
        M = Product(projector, Product(jacobi, projector))
        part = _null_part(equations, M, projector @ (scales * rng.standard_normal(n)), scales)
        if part is None:
            return M
        null = qr(np.column_stack([null, part]), mode="economic")[0]
    return None


def _null_part(equations: NormalEquations, M: Operator, v: np.ndarray, scales: np.ndarray) -> np.ndarray | None:
    """Solve for v from its own exact data. What does not come back lies in the null space."""
    trial = NormalEquations([term._replace(data=term.F @ v) for term in equations.terms], v.shape)
    eps, used = limits(equations.dtype).eps, scales > 0

    def size(u: np.ndarray) -> float:
        return float(np.linalg.norm(u[used] / scales[used]))

    x, _, posterior = cg(trial, trial.pulled_back(trial.misfits(None)), M=M, rtol=eps**FIRST_LOOK, lookahead=0)
    if size(v - x) > RECOVERED:
        x, _, posterior = posterior.resume(rtol=eps**LAST_LOOK, lookahead=0)
    equations._products += posterior.matvecs
    part = v - x
    is_null = size(part) > RECOVERED and abs(np.vdot(part, equations @ part)) < eps * size(part) ** 2
    return part if is_null else None
