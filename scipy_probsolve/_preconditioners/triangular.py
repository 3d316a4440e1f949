"""An approximate inverse Cholesky factor: exact on a few random pivots, and sparse on what they leave.

With no pivots it is a sparse inverse alone. With only the diagonal of what is left, it is of low rank alone.
"""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import get_lapack_funcs

from .._arrays import Array, on_device_of, to_host
from .._backends.routines import routine
from .._operators import Stored
from .base import Preconditioner, raise_indefinite
from .subject import Subject

RANK_PER_ROOT = 3  # times √N: the setup then costs about as much as the sparse part's
PIVOTS_AT_ONCE = 64  # enough for fast matrix products, and few enough that they seldom repeat each other
ROUNDING_EPS = 100  # of a diagonal entry: what is left of it is known no better
PLAINLY_NEGATIVE = 1e3  # times that


class Triangular(Preconditioner):
    """Wᴴ W, where W solves with the factor on the pivots, and applies `rest` to what that leaves."""

    def __init__(
        self, subject: Subject, pivots: np.ndarray, columns: np.ndarray, rest: sp.csr_array, description: str
    ) -> None:
        super().__init__(subject.A, description)
        self._pivots, self._columns, self._corner = pivots, columns, np.asfortranarray(columns[pivots])
        self._rest, self._rest_adjoint = rest, sp.csr_array(rest.T.conj())

    def _solve(self, r: Array) -> Array:
        v = to_host(r).astype(self._columns.dtype, copy=False)
        if not len(self._pivots):
            return on_device_of(r, self._rest_adjoint @ (self._rest @ v))
        trsv, gemv = routine("trsv", v.dtype), routine("gemv", v.dtype)
        head = trsv(self._corner, v[self._pivots], lower=True)
        z = self._rest_adjoint @ (self._rest @ gemv(-1.0, self._columns, head, 1.0, v))
        z[self._pivots] = trsv(self._corner, gemv(-1.0, self._columns, z, 1.0, head, trans=2), lower=True, trans=2)
        return on_device_of(r, z)


def default_rank(size: int) -> int:
    return min(int(RANK_PER_ROOT * size**0.5), size // 2)


def build(subject: Subject, rank: int, is_sparse: bool) -> Triangular:
    assert isinstance(subject.A, Stored)
    rng, n = np.random.default_rng(subject.rng), subject.A.shape[0]
    floors = ROUNDING_EPS * subject.least_eigenvalue * subject.diagonal
    matrix = to_host(subject.A.stored_values()) if subject.storage == "dense" else subject.csr
    pivots, columns, left = _partial_cholesky(matrix, subject, floors, min(rank, n), rng)
    if is_sparse:
        from . import sparse_inverse

        rest, lowest = sparse_inverse.factor(matrix, subject.diagonal, floors, pivots, columns, rng)
    else:
        roots = 1 / np.sqrt(np.maximum(left, floors))
        roots[pivots] = 0
        rest, lowest = sp.diags_array(roots, format="csr"), np.min(left / floors)
    if lowest < -PLAINLY_NEGATIVE:
        raise_indefinite("the Cholesky factor of a part of it has a negative pivot")
    names = ["sparse_inverse"] * is_sparse + [f"low_rank, rank {len(pivots)}"] * bool(rank or not is_sparse)
    return Triangular(subject, pivots, columns, rest, " and ".join(names))


def _partial_cholesky(
    matrix: np.ndarray | sp.csr_array, subject: Subject, floors: np.ndarray, rank: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return pivots drawn in proportion to what is left of their diagonal entries, their columns, and what is left."""
    columns, left = np.empty((len(floors), rank), subject.precise, order="F"), subject.diagonal.copy()
    pivots: list[int] = []
    (pstrf,), gemm, trsm = (
        get_lapack_funcs(("pstrf",), (columns,)),
        *(routine(f, columns.dtype) for f in ("gemm", "trsm")),
    )
    while (k := len(pivots)) < rank and np.any(shares := np.where(left > PLAINLY_NEGATIVE * floors, left / floors, 0)):
        drawn = np.unique(rng.choice(len(left), min(PIVOTS_AT_ONCE, rank - k), p=shares / shares.sum()))
        rows = matrix[drawn] if isinstance(matrix, np.ndarray) else matrix[drawn].toarray()
        block = np.asfortranarray(rows.conj().T, columns.dtype)
        if k:
            block = gemm(-1.0, columns[:, :k], columns[drawn, :k], 1.0, block, trans_b=2, overwrite_c=True)
        sizes = np.sqrt(left[drawn])
        corner, order, count, _ = pstrf(block[drawn] / sizes / sizes[:, None], 1 / PLAINLY_NEGATIVE, lower=True)
        order = order[:count] - 1
        new = trsm(1.0, corner[:count, :count] * sizes[order, None], block[:, order], side=1, lower=True, trans_a=2)
        columns[:, k : k + count] = new
        left -= np.einsum("ij,ij->i", new, new.conj()).real
        left[drawn[order]] = 0
        pivots += drawn[order].tolist()
        subject.tick()
    return np.array(pivots, np.intp), columns[:, : len(pivots)], left
