"""A preconditioner for a least-squares problem whose columns are in different units.

Scaling the columns alone would change which solution has the least norm, so the null space is found and kept out.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh, eigvalsh, qr

from .._arrays import cast, limits
from .._krylov.driver import STEPS_PER_UNKNOWN
from .._krylov.lanczos import EPS
from .._operators import Diagonal, Explicit, LowRankUpdate, Operator, Stored
from .._operators.composite import Product
from .._operators.normal_equations import NormalEquations
from .._preconditioners.base import Described
from .cg import cg

UNEVEN = 100  # the ratio of squared column norms from which the small columns can hide behind the large ones
# An operator's columns are measured by random products: a few, which scatter their squared norms up to a thousandfold,
# and more if that shows a need.
FIRST_PROBES, UNEVEN_BY_PROBES, MORE_PROBES = 8, 1e4, 40
# A trial solve ends once it has cost about what scaling could save: so many steps, or so many times the ratio of the
# large column norms to the small ones.
TRIAL_STEPS, TRIAL_STEPS_PER_RATIO = 200, 20
FEW_COLUMNS = 256  # reading so many costs about as many products as iterating on them would
# So few stored columns are always looked at. With this condition number, a small residual says nothing of x.
REGRESSORS, COLLINEAR = 64, 1e3
BLOCK_ENTRIES = 2**23  # of the data's space, multiplied at a time
MOST_COLUMNS = 2048  # that are read where trial solves fail; their eigenvalues take a second
READING_STEPS = 2  # for each column: a trial that needs more costs more than reading them
# A singular value of the scaled columns is rounding if it is under this many eps of the work, or of the entries.
RANK_EPS, ENTRY_EPS = 1000, 16
# A form under this many times the rounding of its weight counts as zero. One with this share of it is looked at again.
ROUNDING_MARGIN, BLURRED = 10, 0.01
SINGLE_CONDITION = 100  # of the scaled columns; their normal equations then take most digits of single precision
MOST_NULL_VECTORS = 16  # each takes a solve to find; with more, the columns are left as they are
# As powers of eps, the residuals at which a trial solve is first looked at, and at which it is ended.
FIRST_LOOK, LAST_LOOK = 0.4, 0.8
# A random vector has about 1/√N of its length in each null direction, and under this share of that once in 100 times.
RECOVERED = 0.01


def column_scaling(equations: NormalEquations, is_definite: bool, step_limit: float) -> Described | None:
    """Return M, if one is needed. It may raise the precision of `equations`."""
    n, is_stored = equations.shape[0], all(isinstance(term.F, Stored) for term in equations.terms)
    may_try = n <= FEW_COLUMNS or step_limit >= TRIAL_STEPS  # or it would cost more than the caller allows the solve
    if n < 2 or not (is_stored or may_try):
        return None
    squares = squared_norms(equations, FIRST_PROBES)
    used = squares[squares > 0]
    if not (used.size and used.max() < math.inf):
        return None
    if used.max() <= (UNEVEN if is_stored else UNEVEN_BY_PROBES) * used.min():
        if not (is_stored and n <= (FEW_COLUMNS if equations.dtype.char in "fF" else REGRESSORS)):
            return None
        values = eigvalsh(_gram(equations, np.eye(n)[:, squares > 0]))
        _fit_precision(equations, values)
        if values[-1] < COLLINEAR**2 * values[0] or step_limit < TRIAL_STEPS:
            return None
    if n > FEW_COLUMNS and not is_stored:
        squares = squared_norms(equations, MORE_PROBES)
    equations.squared_column_norms = squares
    scales, M = inverse_norms(squares), None
    if n > FEW_COLUMNS and is_definite:
        M = Product(Diagonal(scales), Diagonal(scales))
    elif n > FEW_COLUMNS and may_try:
        small, large = np.quantile(scales[scales > 0], (0.1, 0.9))
        steps = min(max(TRIAL_STEPS, TRIAL_STEPS_PER_RATIO * large / small), step_limit, STEPS_PER_UNKNOWN * n)
        steps = min(steps, READING_STEPS * n) if n <= MOST_COLUMNS else steps
        M = outside_null_space(equations, Diagonal(scales**2), scales, int(steps))
    if M is None and may_try and n <= MOST_COLUMNS:
        equations._products += n * (not is_stored)
        return pseudo_inverse(equations, scales)
    return M and own(M, "jacobi")


def own(M: Operator, description: str) -> Described:
    described = Described(M, description)
    described._is_own, described.explicit = True, None
    return described


def inverse_norms(squares: np.ndarray) -> np.ndarray:
    return np.divide(1, np.sqrt(squares), out=np.zeros(len(squares)), where=squares > 0)


def _fit_precision(equations: NormalEquations, eigenvalues: np.ndarray) -> None:
    if eigenvalues[-1] > SINGLE_CONDITION**2 * eigenvalues[0]:
        equations.dtype = np.result_type(equations.dtype, float)


def squared_norms(equations: NormalEquations, probes: int) -> np.ndarray:
    squares, rng = np.zeros(equations.shape[0]), np.random.default_rng(0)
    for F, adjoint, weight, _ in equations.terms:
        rows = F.shape[0]
        if isinstance(weight, Operator):
            weights = abs(weight.diagonal()).astype(float) if isinstance(weight, Stored) else np.ones(rows)
        else:
            weights = np.full(rows, weight)
        if isinstance(adjoint, Stored):
            squares += adjoint.in_precision(np.result_type(F.dtype, float))._squared_row_norms(weights)
            continue
        roots = np.sqrt(weights / probes)
        for _ in range(probes):
            probe = rng.uniform(-(3**0.5), 3**0.5, rows) * roots  # of variance 1, and quicker to draw than a normal one
            squares += np.square(abs(adjoint._apply_vector(cast(probe, equations.dtype))), dtype=float)
    if not all(isinstance(term.F, Stored) for term in equations.terms):
        equations._products += probes // 2  # each is half of a product with the normal equations
    return squares


def _gram(equations: NormalEquations, T: np.ndarray) -> np.ndarray:
    return T.conj().T @ _in_blocks(equations.apply, equations, T)


def _rounding(equations: NormalEquations, T: np.ndarray) -> np.ndarray:
    """Return what a null vector's quadratic form may be, for each column."""
    return ROUNDING_MARGIN * _in_blocks(equations.rounding, equations, T)


def _in_blocks(apply: Callable[[np.ndarray], np.ndarray], equations: NormalEquations, T: np.ndarray) -> np.ndarray:
    width = max(1, BLOCK_ENTRIES // max(term.F.shape[0] for term in equations.terms))
    return np.hstack([apply(T[:, j : j + width]) for j in range(0, T.shape[1], width)])


def pseudo_inverse(equations: NormalEquations, scales: np.ndarray) -> Described:
    """Return the pseudo-inverse of the normal equations as T Tᴴ."""
    n, eps = len(scales), limits(equations.dtype).eps
    T = np.diag(scales)[:, scales > 0]
    values, vectors = eigh(_gram(equations, T))
    _fit_precision(equations, values)
    # One Gram matrix resolves singular values down to √eps. A second, of the columns as that evens them, the rest.
    floor = n * EPS * values[-1]
    T, is_blurred = T @ vectors / np.sqrt(np.maximum(values, floor)), values[0] < math.sqrt(floor * values[-1])
    values, rounding = np.ones(len(values)), _rounding(equations, T)
    if is_blurred or rounding.max() > BLURRED:
        values, vectors = eigh(_gram(equations, T))
        T = T @ vectors
        rounding = _rounding(equations, T)
    lengths = np.linalg.norm(T[scales > 0] / scales[scales > 0, None], axis=0)
    is_null = values <= np.maximum((max(RANK_EPS * EPS, ENTRY_EPS * eps) * lengths) ** 2, n * EPS + rounding)
    null, T = qr(T[:, is_null], mode="economic")[0], T[:, ~is_null] / np.sqrt(values[~is_null])
    T = T - null @ (null.conj().T @ T)
    return own(Product(Explicit(T), Explicit(T.conj().T)), "exact, from the singular values")


def outside_null_space(
    equations: NormalEquations, base: Operator, scales: np.ndarray, steps: int, most: int = MOST_NULL_VECTORS
) -> Product | None:
    """Return the preconditioner `base` outside the null space, if trial solves of so many steps can find that."""
    n = len(scales)
    if sum(term.F.shape[0] for term in equations.terms) < np.count_nonzero(scales) - most:
        return None
    null, rng = np.empty((n, 0)), np.random.default_rng(0)
    while null.shape[1] <= most:
        projector = LowRankUpdate(Diagonal(np.ones(n)), null, weights=-np.ones(null.shape[1]))
        M = Product(projector, Product(base, projector))
        v = projector @ (scales * rng.standard_normal(n))
        lost, is_solved = _lost_part(equations, M, v, scales, steps)
        if _size(lost, scales) <= RECOVERED:
            return M
        if not is_solved:
            return None
        rounding = limits(equations.dtype).eps * _size(lost, scales) ** 2 + _rounding(equations, lost[:, None])[0]
        if abs(np.vdot(lost, equations @ lost)) >= rounding:
            return M
        null = qr(np.column_stack([null, lost]), mode="economic")[0]
    return None


def _size(v: np.ndarray, scales: np.ndarray) -> float:
    return float(np.linalg.norm(v[scales > 0] / scales[scales > 0]))


def _lost_part(
    equations: NormalEquations, M: Operator, v: np.ndarray, scales: np.ndarray, steps: int
) -> tuple[np.ndarray, bool]:
    """Solve for v from its own exact data. Return what does not come back, and whether the solve has converged:
    then that part lies in the null space."""
    trial = NormalEquations([term._replace(data=term.F @ v) for term in equations.terms], v.shape)
    eps, b = limits(equations.dtype).eps, trial.pulled_back(trial.misfits(None))
    x, info, posterior = cg(trial, b, M=M, rtol=eps**FIRST_LOOK, maxiter=steps, lookahead=0)
    if not info and _size(v - x, scales) > RECOVERED:
        x, info, posterior = posterior.resume(rtol=eps**LAST_LOOK, maxiter=2 * steps, lookahead=0)
    equations._products += posterior.matvecs
    return v - x, not info
