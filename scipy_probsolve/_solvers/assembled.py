"""A preconditioner by name for a least-squares problem, from its normal equations as a matrix."""

import numpy as np
import scipy.sparse as sp

from .._arrays import DENSE_LIMIT_BYTES
from .._krylov.driver import STEPS_PER_UNKNOWN
from .._operators import Operator
from .._operators.normal_equations import NormalEquations
from .._preconditioners import methods
from .._preconditioners.base import Preconditioner
from .._preconditioners.cholesky import Cholesky
from . import column_scaling
from .preconditioner import preconditioner

MOST_FILL = 100  # entries of the normal equations for each of a sparse F; forming more takes as long as a solve


def named_preconditioner(equations: NormalEquations, method: str, is_definite: bool) -> Operator | None:
    """Return None where the entries cannot be read, or "auto" finds that forming the matrix would not repay."""
    methods.require_known(method, "a method's name as M")
    parts = [(F._as_matrix(), w if isinstance(w, float) else w._as_matrix()) for F, _, w, _ in equations.terms]
    if any(part is None for pair in parts for part in pair):
        return None
    n, is_dense = equations.shape[0], any(isinstance(F, np.ndarray) for F, _ in parts)
    entries = n * n if is_dense else min(n * n, sum(np.sum(np.diff(F.indptr) ** 2.0) for F, _ in parts))
    if method == "auto" and entries > min(MOST_FILL * sum(F.size for F, _ in parts), DENSE_LIMIT_BYTES // 16):
        return None
    if entries > DENSE_LIMIT_BYTES // 8:
        raise ValueError(
            f"{method!r} needs the normal equations as a matrix, of up to {entries:.1e} entries; use 'auto'"
        )
    scales = column_scaling.inverse_norms(column_scaling.squared_norms(equations, 0))
    if not scales.any():
        return None
    if method == "auto" and n <= (column_scaling.MOST_COLUMNS if is_dense else column_scaling.FEW_COLUMNS):
        return column_scaling.pseudo_inverse(equations, scales)
    normal = sp.diags_array(1.0 * (scales == 0))  # a column of zeros must not pass for an indefinite matrix
    for F, weight in parts:
        F = F.astype(np.result_type(F.dtype, float), copy=False)
        normal = normal + F.conj().T @ (F * weight if isinstance(weight, float) else weight @ F)
    M = preconditioner(normal, method)
    assert isinstance(M, Preconditioner)
    if is_definite or (isinstance(M, Cholesky) and not M.found_singular):
        return column_scaling.own(M, M.description)
    may_read = n <= column_scaling.MOST_COLUMNS  # trial solves cannot tell nearly dependent columns from dependent ones
    most = 0 if may_read else column_scaling.MOST_NULL_VECTORS
    if outside := column_scaling.outside_null_space(equations, M, scales, STEPS_PER_UNKNOWN * n, most):
        return column_scaling.own(outside, M.description)
    if may_read:
        return column_scaling.pseudo_inverse(equations, scales)
    if method != "auto":
        raise ValueError(f"Op has too many dependent columns for {method!r} to find the fit of least norm; give epsI")
    return None
