"""An approximate inverse Cholesky factor: exact on a few random pivots, and sparse on what they leave.

With no pivots it is a sparse inverse alone. With only the diagonal of what is left, it is of low rank alone.
"""

import copy
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import get_lapack_funcs

from .._arrays import Array, by_parts, floating, is_complex, numpy_dtype, on_device_of, to_host
from .._backends.dense_matrix import ADJOINT, AS_IT_IS
from .._backends.routines import routine
from .._operators import Explicit, Operator, Sparse, Stored
from .base import Preconditioner, Whitening, raise_indefinite
from .subject import Subject

RANK_PER_ROOT = 3  # times √N: the setup then costs about as much as the sparse part's
PIVOTS_AT_ONCE = 64  # enough for fast matrix products, and few enough that they seldom repeat each other
ROUNDING_EPS = 100  # of a diagonal entry: what is left of it is known no better
PLAINLY_NEGATIVE = 1e3  # times that


class InverseFactor(Operator):
    """W solves with the factor on the pivots, and applies `rest` to what that leaves."""

    def __init__(self, pivots: np.ndarray, columns: np.ndarray, rest: sp.csr_array) -> None:
        super().__init__(columns.dtype, rest.shape)
        self.pivots, self.columns, self.corner = pivots, columns, np.asfortranarray(columns[pivots])
        self.rest, self.rest_adjoint, self.is_adjoint = rest, sp.csr_array(rest.T.conj()), False

    def _adjoint(self) -> Operator:
        adjoint = copy.copy(self)
        adjoint.is_adjoint = not self.is_adjoint
        return adjoint

    def apply(self, X: Array) -> Array:
        if is_complex(X) and self.dtype.kind != "c":
            return by_parts(self.apply, X)
        X, pivots = X.astype(self.dtype, copy=False), self.pivots
        if not (len(pivots) and X.shape[1]):
            return (self.rest_adjoint if self.is_adjoint else self.rest) @ X
        if self.is_adjoint:
            Z = self.rest_adjoint @ X
            Z[pivots] = self.solve_corner(X[pivots] - self._times_columns(Z, ADJOINT), ADJOINT)
            return Z
        head = self.solve_corner(X[pivots], AS_IT_IS)
        Z = self.rest @ (X - self._times_columns(head, AS_IT_IS))
        Z[pivots] = head
        return Z

    def solve_corner(self, X: np.ndarray, how: int) -> np.ndarray:
        return routine("trsm", self.dtype)(1.0, self.corner, X, lower=True, trans_a=how)

    def _times_columns(self, X: np.ndarray, how: int) -> np.ndarray:
        if X.shape[1] == 1:
            return routine("gemv", self.dtype)(1.0, self.columns, X[:, 0], trans=how)[:, None]
        return routine("gemm", self.dtype)(1.0, self.columns, X, trans_a=how)


class Triangular(Preconditioner):
    """Wᴴ W. It `is_normalised` unless a pivot had to be raised."""

    def __init__(self, subject: Subject, W: InverseFactor, is_normalised: bool, description: str) -> None:
        super().__init__(subject.A, description)
        self._W, self._adjoint_W, self._is_normalised = W, W.H, is_normalised

    def _solve(self, r: Array) -> Array:
        return on_device_of(r, self._adjoint_W._apply_vector(self._W._apply_vector(to_host(r))))

    def apply(self, X: Array) -> Array:
        product = self._adjoint_W.apply(self._W.apply(to_host(X)))
        return on_device_of(X, product.astype(floating(self.dtype, numpy_dtype(X)), copy=False))

    def whitening(self) -> Whitening:
        W = self._W
        roots = W.rest.diagonal().real
        roots[W.pivots] = 1 / W.corner.diagonal().real
        return Whitening(self, W, 2 * float(np.log(roots).sum()), self._is_normalised)

    def observations(self) -> tuple[Array, Array] | None:
        W = self._W
        if not len(W.pivots) or self._like is not None:
            return None
        S = np.zeros(W.columns.shape[::-1], W.dtype)
        S[:, W.pivots] = W.solve_corner(np.eye(len(S), dtype=W.dtype), ADJOINT).T
        return S, W.columns.T

    @cached_property
    def _parts(self) -> tuple[sp.coo_array, np.ndarray]:
        """M is this sparse matrix, but in the pivots' columns, which are these, and in their rows."""
        W = self._W
        units = np.zeros(W.columns.shape, W.dtype)
        units[W.pivots, np.arange(len(W.pivots))] = 1
        return (W.rest_adjoint @ W.rest).tocoo(), self._adjoint_W.apply(W.apply(units))

    def diagonal(self) -> Array:
        (sparse, columns), pivots = self._parts, self._W.pivots
        diagonal = sparse.diagonal()
        diagonal[pivots] = columns[pivots].diagonal()
        return on_device_of(self._like, diagonal)

    def _trace_with(self, other: Operator) -> Array:
        (sparse, columns), pivots = self._parts, self._W.pivots
        if not isinstance(other, Explicit | Sparse):
            return super()._trace_with(other)
        B = other.matrix if isinstance(other, Explicit) else other.canonical()
        rows, sides = (part if isinstance(part, np.ndarray) else part.toarray() for part in (B[pivots], B[:, pivots]))
        edges = np.sum(columns * rows.T) + np.sum(columns.conj() * sides) - np.sum(columns[pivots] * rows[:, pivots].T)
        return edges + np.sum(sparse.data * B[sparse.col, sparse.row])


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
        rest, lowest = sp.diags_array(roots, format="csr"), np.min(np.delete(left / floors, pivots), initial=1)
    if lowest < -PLAINLY_NEGATIVE:
        raise_indefinite("the Cholesky factor of a part of it has a negative pivot")
    names = ["sparse_inverse"] * is_sparse + [f"low_rank, rank {len(pivots)}"] * bool(rank or not is_sparse)
    return Triangular(subject, InverseFactor(pivots, columns, rest), bool(lowest >= 1), " and ".join(names))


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
