"""Questions about an operator that has closed forms, answered from its parts."""

import numpy as np

from .._arrays import floating, limits
from . import dense
from .base import Operator
from .composite import Scaled, Sum
from .kronecker import Kronecker, is_negative
from .leaves import Diagonal, Stored
from .low_rank import LowRankUpdate
from .spectral import Spectral

ASYMMETRY = 0.4  # as a power of eps: more than the rounding of an operator that does much arithmetic


def require_hermitian(A: Operator, name: str, tolerance: float) -> None:
    u, v = np.random.default_rng(0).standard_normal((2, A.shape[0])).astype(floating(A.dtype))
    Au, Av = A._apply_vector(u).copy(), A._apply_vector(v)
    if not np.all(np.isfinite(Au)):
        raise ValueError(f"{name} contains NaN or infinity")
    mismatch = abs(complex(np.vdot(u, Av)) - complex(np.vdot(Au, v)))
    if mismatch > tolerance * A.shape[0] ** 0.5 * dense.largest(Av):
        raise np.linalg.LinAlgError(f"{name} is not {'Hermitian' if A.dtype.kind == 'c' else 'symmetric'}")


def require_definite(A: Operator) -> None:
    """A positive determinant does not show that: two negative eigenvalues give one too."""
    require_hermitian(A, "A", limits(A.dtype).eps ** ASYMMETRY)
    if not _is_positive(A):
        raise np.linalg.LinAlgError("A is not positive definite")


def _is_positive(A: Operator) -> bool:
    """Where only a low-rank update of an indefinite base could tell, it says yes."""
    if isinstance(A, Sum) and A._spectral is not None:
        A = A._spectral
    if isinstance(A, Stored):
        A = A.as_diagonal() or A
    if isinstance(A, Diagonal | Spectral):
        return bool(np.all(A.values.real > 0))
    if isinstance(A, Scaled):
        return _is_positive(A.operator) == (A.factor.real > 0) and is_negative(A.operator) == (A.factor.real < 0)
    if isinstance(A, Kronecker):
        return not is_negative(A) and all(_is_positive(-f if is_negative(f) else f) for f in A.factors)
    if isinstance(A, LowRankUpdate):
        if not (A.base._has_closed_forms and _is_positive(A.base)):
            return not is_negative(A)
        # The eigenvalues of the base's inverse times the whole are these, and ones.
        return bool(np.all(np.linalg.eigvals(A._coefficients(A.base.inv().apply(A.left))).real > -1))
    return bool(np.linalg.eigvalsh(A.todense())[0] > 0)


def has_cheap_trace(A: Operator, B: Operator) -> bool:
    """Tell whether the trace of their product follows from their parts."""
    if isinstance(B, Diagonal):
        return True
    if isinstance(A, Scaled | LowRankUpdate):
        return has_cheap_trace(A.operator if isinstance(A, Scaled) else A.base, B)
    product = A.vectors if isinstance(A, Spectral) else A
    if isinstance(product, Kronecker) and isinstance(B, Kronecker):
        return [f.shape for f in product.factors] == [f.shape for f in B.factors]
    return isinstance(A, Diagonal) and isinstance(B, Stored)
