"""The log-determinant of a matrix, and the traces and the diagonal of its inverse, with error bars."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from .._arrays import Seed, all_finite, limits
from .._beliefs.normal import Normal
from .._operators import Diagonal, LowRankUpdate, MatrixLike, Operator, Sparse, Stored, as_operator
from .._operators.base import ANNOUNCED
from .._operators.definite import LARGE
from .._operators.inverse import Inverse
from .._operators.structure import has_cheap_trace, require_definite
from .._preconditioners import cholesky
from .._preconditioners.cholesky import Cholesky
from .._solvers.options import count, tolerance
from . import exact
from .analysis import Analysis, checked, subject_of
from .estimation import estimate, exactly
from .quantities import InverseDiagonal, InverseTrace, LogDeterminant
from .sampling import Tolerance

QUICK_FACTOR = 10  # seconds, for the sparse base of a low-rank update, which may be factored three times
STRUCTURED_ROUNDING = 0.7  # as a power of eps: the relative error allowed for in what a structure gives


def logdet(
    A: MatrixLike,
    *,
    M: MatrixLike = "auto",
    rtol: float | None = None,
    atol: float | None = None,
    maxiter: int | None = None,
    rng: Seed = 0,
    progress: bool = False,
) -> Normal:
    """Return a belief over the logarithm of the determinant of A.

    It is exact where a factor or the structure of A is cheaper than random probes.

    Parameters
    ----------
    A : array, sparse matrix or operator, shape (N, N)
        Hermitian and positive definite.
    M : str, preconditioner or None, optional
        As for `cg`. It changes the time, not the quantity. One from `preconditioner` saves building it again. None, or
        the name of a method other than "cholesky", asks for probes even where a factor would be cheaper.
    rtol, atol : float, optional
        Stop when the 2-norm of the 95% half-widths is at most ``max(atol, rtol * norm(mean))``. If you give one, the
        other is zero. If you give neither, they are 1e-3 and 1.
    maxiter : int, optional
        The most steps for each probe. The default is 5,000.
    rng : numpy.random.Generator or seed, optional
        The source of the probes. With the default, the same call gives the same result.
    progress : bool, optional
        Show a progress bar.

    Returns
    -------
    Normal
        A scalar belief. If it is wider than the tolerance there is a `ConvergenceWarning`, and it still holds.

    Examples
    --------
    >>> A = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(99, 99))
    >>> np.exp(ps.logdet(A).mean).round(6)
    np.float64(100.0)
    """
    aim, limit, operator = _tolerance(rtol, atol, Tolerance(1e-3, 1.0)), _limit(maxiter), checked(A)
    if isinstance(operator, Inverse):
        return -logdet(operator.inv(), rtol=aim.rtol, atol=aim.atol, maxiter=limit, rng=rng, progress=progress)
    if _is_structured(operator):
        n = operator.shape[0]
        return _structured(np.array(operator.logdet() if n else 0.0), operator, _inverse(operator), n)
    analysis = Analysis(operator, M, progress)
    return _scalar(estimated_logdet(analysis, exact.plan(analysis), aim, limit, rng))


def estimated_logdet(analysis: Analysis, plan: exact.Plan, aim: Tolerance, maxiter: int | None, rng: Seed) -> Normal:
    def from_factor(factor: Cholesky) -> Normal:
        return exactly(*np.array(exact.logdet(factor))[:, None])

    quantity = partial(LogDeterminant, analysis)
    return estimate("logdet", analysis, plan, from_factor, quantity, aim, maxiter, np.random.default_rng(rng))


def inverse_trace(
    A: MatrixLike,
    B: MatrixLike | Sequence[MatrixLike] = None,
    *,
    M: MatrixLike = "auto",
    rtol: float | None = None,
    atol: float | None = None,
    maxiter: int | None = None,
    rng: Seed = 0,
    progress: bool = False,
) -> Normal:
    """Return a belief over the trace of ``inv(A) @ B``, which is the derivative of `logdet` as A moves along B.

    Parameters
    ----------
    A, M, rtol, atol, maxiter, rng, progress
        As for `logdet`. The default tolerance is ``rtol=0.01``.
    B : array, sparse matrix or operator, or a list of them, optional
        Of A's shape. None stands for the identity. Those in a list share their solves.

    Returns
    -------
    Normal
        A scalar belief, or for a list a vector.

    Examples
    --------
    >>> ps.inverse_trace(np.diag([1.0, 2.0]), [None, np.diag([3.0, 4.0])]).mean
    array([1.5, 5. ])
    """
    aim, limit, operator = _tolerance(rtol, atol, Tolerance(0.01, 0.0)), _limit(maxiter), checked(A)
    many = isinstance(B, list | tuple) and all(one is None or len(np.shape(one)) == 2 for one in B)
    factors = [_factor(one, operator) for one in (B if many else [B])]
    is_real = all(one is None for one in (B if many else [B]))

    def traces(inverse: Operator) -> np.ndarray:
        found = np.array([inverse._trace_with(one) if inverse.shape[0] else 0.0 for one in factors])
        if not all_finite(found):
            raise ValueError("B contains NaN or infinity")
        return found.real if is_real else found

    def from_factor(factor: Cholesky) -> Normal:
        inverse, rounding = exact.inverse(factor, analysis.subject)
        return exactly(found := traces(inverse), rounding * abs(found))

    if not factors:
        return exactly(np.empty(0), np.empty(0))
    inverse = _inverse(operator) if _is_structured(operator) else None
    if inverse is not None and all(operator.shape[0] <= ANNOUNCED or has_cheap_trace(inverse, B) for B in factors):
        belief = _structured(traces(inverse), operator, inverse)
    else:
        analysis = Analysis(operator, M, progress)
        plan, quantity = exact.plan(analysis, True, factors), partial(InverseTrace, analysis, factors, is_real)
        belief = estimate(
            "inverse_trace", analysis, plan, from_factor, quantity, aim, limit, np.random.default_rng(rng)
        )
    return belief if many else _scalar(belief)


def inverse_diagonal(
    A: MatrixLike,
    *,
    M: MatrixLike = "auto",
    rtol: float | None = None,
    atol: float | None = None,
    maxiter: int | None = None,
    rng: Seed = 0,
    progress: bool = False,
) -> Normal:
    """Return a belief over the diagonal of the inverse of A: the marginal variances, if A is a precision matrix.

    Parameters
    ----------
    A, M, rtol, atol, maxiter, rng, progress
        As for `logdet`. The default tolerance is ``rtol=0.1``.

    Returns
    -------
    Normal
        A belief over N entries.

    Examples
    --------
    >>> ps.inverse_diagonal([[2.0, 1.0], [1.0, 1.0]]).mean.round(9)
    array([1., 2.])
    """
    aim, limit, operator = _tolerance(rtol, atol, Tolerance(0.1, 0.0)), _limit(maxiter), checked(A)
    if _is_structured(operator):
        inverse = _inverse(operator)
        return _structured(inverse.diagonal().real if operator.shape[0] else np.empty(0), operator, inverse)
    analysis = Analysis(operator, M, progress)

    def from_factor(factor: Cholesky) -> Normal:
        inverse, rounding = exact.inverse(factor, analysis.subject)
        return exactly(found := inverse.diagonal().real, rounding * found)

    plan, quantity = exact.plan(analysis, True), partial(InverseDiagonal, analysis)
    return estimate("inverse_diagonal", analysis, plan, from_factor, quantity, aim, limit, np.random.default_rng(rng))


def _tolerance(rtol: float | None, atol: float | None, default: Tolerance) -> Tolerance:
    if rtol is None and atol is None:
        return default
    return Tolerance(tolerance(0 if rtol is None else rtol, "rtol"), tolerance(0 if atol is None else atol, "atol"))


def _limit(maxiter: int | None) -> int | None:
    limit = None if maxiter is None else count(maxiter, "maxiter")
    if limit == 0:
        raise ValueError("maxiter must be at least 1")
    return limit


def _factor(B: MatrixLike, A: Operator) -> Operator:
    real = np.finfo(np.result_type(A.dtype, "f")).dtype
    factor = Diagonal(np.ones(A.shape[0], real)) if B is None else as_operator(B, "B")
    if factor.shape != A.shape:
        raise ValueError(f"B has shape {factor.shape}, but A has shape {A.shape}")
    return (factor.as_diagonal() if isinstance(factor, Sparse) else None) or factor


def _is_structured(A: Operator) -> bool:
    if not A.shape[0]:
        return True
    if isinstance(A, Stored) or not (A._has_closed_forms or _is_update_of_a_factor(A)):
        return False
    require_definite(A)
    return True


def _is_update_of_a_factor(A: Operator) -> bool:
    if not (isinstance(A, LowRankUpdate) and isinstance(A.base, Sparse) and A.shape[0] > LARGE):
        return False
    return cholesky.forecast(subject_of(A.base)[0]).seconds < QUICK_FACTOR and A._route is not None


def _inverse(A: Operator) -> Operator:
    return A.inv() if A.shape[0] else A


def _structured(values: np.ndarray, A: Operator, inverse: Operator, more: float = 0.0) -> Normal:
    """How well the inverse gives a vector back shows the rounding."""
    rounding = limits(A.dtype).eps ** STRUCTURED_ROUNDING
    if A.shape[0]:
        v = np.random.default_rng(0).standard_normal(A.shape[0])
        rounding += float(abs(inverse._apply_vector(A._apply_vector(v)) - v).max())
    return exactly(values, rounding * (abs(values) + more))


def _scalar(belief: Normal) -> Normal:
    return Normal._unchecked(belief.mean.reshape(()), belief._unit_cov, belief.scale, belief.dof)
