"""Sparse matrices, on the host and on devices."""

import contextlib
from collections.abc import Callable
from functools import cache, cached_property, partial

import numpy as np
import scipy.sparse as sp
from array_api_compat import is_torch_array
from scipy.sparse.linalg import splu

from .._arrays import (
    Array,
    by_parts,
    cast,
    floating,
    is_complex,
    matmul,
    namespace,
    numpy_dtype,
    on_device_of,
)
from . import definite, dense
from .base import MatrixLike, Operator
from .inverse import Inverse
from .leaves import Diagonal, Explicit, Stored


class Sparse(Stored):
    """A SciPy sparse matrix. Methods that would sort it in place work on a copy."""

    def __init__(self, matrix: sp.sparray | sp.spmatrix) -> None:
        if matrix.dtype.kind in "biu":  # products of these would overflow, or be logical
            matrix = matrix.copy().astype(float)
        super().__init__(matrix.dtype, matrix.shape)
        self.matrix = matrix.tocsr() if matrix.format in ("lil", "dok") else matrix

    def canonical(self) -> sp.csr_array:
        matrix = sp.csr_array(self.matrix.astype(floating(self.dtype), copy=True))
        matrix.sum_duplicates()
        return matrix

    def _as_matrix(self) -> sp.csr_array:
        return self.matrix if type(self.matrix) is sp.csr_array else sp.csr_array(self.matrix)

    def stored_values(self) -> np.ndarray:
        return self.matrix.tocsr().data  # without the unused padding of DIA

    @property
    def stored_entries(self) -> int:
        return int(self.matrix.nnz)

    def in_precision(self, dtype: np.dtype) -> "Sparse":
        if self.dtype == dtype:
            return self
        matrix = self.matrix.tocsr()
        return Sparse(sp.csr_array((matrix.data.astype(dtype), matrix.indices, matrix.indptr), shape=matrix.shape))

    def is_triangular(self) -> bool:
        return not (sp.tril(self.matrix, -1).count_nonzero() and sp.triu(self.matrix, 1).count_nonzero())

    def has_replaced_rows(self) -> bool:
        matrix = self.canonical()
        return bool(np.any((matrix.count_nonzero(axis=1) == 1) & (matrix.count_nonzero(axis=0) > 1)))

    @cached_property
    def _by_columns(self) -> sp.csc_array:
        return self.canonical().tocsc()

    def column(self, j: int) -> np.ndarray:
        matrix = self._by_columns
        values, stored = np.zeros(self.shape[0], matrix.dtype), slice(*matrix.indptr[j : j + 2])
        values[matrix.indices[stored]] = matrix.data[stored]
        return values

    def apply(self, X: Array) -> Array:
        return np.asarray(self.matrix @ X)

    def _apply_vector(self, x: Array) -> Array:
        product = self.matrix @ x
        return product if product.ndim else product[None]  # COO gives a scalar for one row

    def _adjoint(self) -> Operator:
        return Sparse(self.matrix.T.conj(copy=False))

    def conjugate(self) -> Operator:
        return Sparse(self.matrix.conj(copy=False))

    def _scaled(self, factor: complex) -> Operator:
        return Sparse(self.matrix * factor)

    def _compose(self, other: Operator) -> Operator:
        return Sparse(self.matrix @ other.matrix) if isinstance(other, Sparse) else super()._compose(other)

    def _densified(self) -> Array:
        return self.matrix.toarray()

    def diagonal(self) -> Array:
        diagonal = self.matrix.diagonal()
        return diagonal if diagonal.flags.owndata else diagonal.copy()  # DIA gives a view

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        if np.array_equal(rows, columns):
            return self.diagonal()[rows]
        return self.canonical()[rows, columns]

    def as_diagonal(self) -> Diagonal | None:
        matrix, n = self.matrix, self.shape[0]
        if matrix.format == "dia" and matrix.offsets.tolist() == [0] and self.shape[1] == n:
            return Diagonal(self.diagonal())
        if matrix.nnz > n or self.shape[1] != n:
            return None
        diagonal = self.diagonal()
        return Diagonal(diagonal) if np.count_nonzero(diagonal) == matrix.nnz else None

    def _trace_with(self, other: Operator) -> Array:
        if isinstance(other, Sparse):
            return self.canonical().multiply(other.canonical().T).sum()
        return other._trace_with(self) if isinstance(other, Explicit) else super()._trace_with(other)

    def _squared_row_norms(self, weights: Array) -> Array:
        return abs(self.canonical()).power(2) @ weights

    @property
    def _has_closed_forms(self) -> bool:
        return self.as_diagonal() is not None

    def inv(self) -> Operator:
        self._require_square("inv()")
        if diagonal := self.as_diagonal():
            return diagonal.inv()
        return SparseInverse(self)

    def slogdet(self) -> tuple[complex, float]:
        n = self._require_square("logdet()")
        try:
            factors = splu(self.canonical().tocsc())
        except RuntimeError:
            return 0.0, -np.inf
        sign, logarithm = Diagonal(factors.U.diagonal()).slogdet()
        for order in (factors.perm_r, factors.perm_c):
            cycles = sp.csgraph.connected_components(sp.coo_array((np.ones(n), (np.arange(n), order))))[0]
            sign *= (-1) ** (n - cycles)
        return sign, logarithm

    def eigh(self) -> tuple[Array, Operator]:
        return diagonal.eigh() if (diagonal := self.as_diagonal()) else super().eigh()

    def sqrt(self) -> Operator:
        return diagonal.sqrt() if (diagonal := self.as_diagonal()) else super().sqrt()

    def root(self) -> Operator:
        """The Cholesky factor of a definite matrix stays sparse, where the symmetric root is dense."""
        return diagonal.sqrt() if (diagonal := self.as_diagonal()) else definite.analyse(self).root()

    def _congruence(self, W: Operator) -> Operator:
        return diagonal._congruence(W) if (diagonal := self.as_diagonal()) else super()._congruence(W)


class SparseInverse(Inverse):
    """The inverse of a sparse matrix, through its LU factors unless it is large and definite."""

    def __init__(self, operator: Sparse) -> None:
        super().__init__(floating(operator.dtype), operator.shape)
        self.operator = Sparse(operator.canonical())
        _ = self._solve  # a singular matrix is refused at once

    @cached_property
    def _solve(self) -> Callable[[Array], Array]:
        if self.shape[0] > definite.LARGE:
            with contextlib.suppress(np.linalg.LinAlgError):
                return partial(_definite_or_not, self._definite.inverse(), cache(partial(_lu, self.operator)))
        return _lu(self.operator)

    def apply(self, X: Array) -> Array:
        if is_complex(X) and self.dtype.kind != "c":
            return by_parts(self.apply, X)
        return self._solve(X).astype(floating(self.dtype, X.dtype), copy=False)

    def _adjoint(self) -> Operator:
        matrix = self.operator.matrix
        return self.operator.H.inv() if (matrix != matrix.T.conj()).nnz else self

    def inv(self) -> Operator:
        return self.operator


def _definite_or_not(inverse: Operator, lu: Callable[[], Callable[[Array], Array]], X: Array) -> Array:
    try:
        return inverse.apply(X)
    except np.linalg.LinAlgError:  # an iteration finds out only now
        return lu()(X)


def _lu(operator: Sparse) -> Callable[[Array], Array]:
    try:
        factors = splu(operator.matrix.astype(np.result_type(operator.dtype, float)).tocsc())
    except RuntimeError:
        dense.raise_singular()
    pivots, sizes = abs(factors.U.diagonal()), abs(factors.L).multiply(abs(factors.U.T)).sum(axis=1)
    if np.any(pivots <= operator.shape[0] * np.finfo(float).eps * np.ravel(sizes)):  # all cancellation
        dense.raise_singular()
    return factors.solve


class DeviceSparse(Stored):
    """A sparse matrix of CuPy or torch."""

    def __init__(self, matrix: MatrixLike) -> None:
        if is_torch_array(matrix):
            matrix = matrix.to_sparse_csr()
            values = matrix.values()
        else:
            matrix = matrix.tocsr()
            values = matrix.data
        super().__init__(numpy_dtype(matrix), matrix.shape, values)
        self.matrix = matrix

    def apply(self, X: Array) -> Array:
        return matmul(self.matrix, X) if is_torch_array(X) else self.matrix @ X

    _apply_vector = apply

    def _adjoint(self) -> Operator:
        return DeviceSparse(self.matrix.t().conj_physical() if is_torch_array(self.matrix) else self.matrix.T.conj())

    def stored_values(self) -> Array:
        return self._like

    def in_precision(self, dtype: np.dtype) -> "DeviceSparse":
        return self if self.dtype == dtype else self.with_values(cast(self._like, dtype))

    def pattern(self) -> tuple[Array, Array]:
        """Return the row pointers and the column indices."""
        if is_torch_array(self.matrix):
            return self.matrix.crow_indices(), self.matrix.col_indices()
        return self.matrix.indptr, self.matrix.indices

    def with_values(self, values: Array) -> "DeviceSparse":
        """Return the matrix with the same pattern and other values."""
        return self._from_parts(*self.pattern(), values, self.shape)

    def beside(self, matrix: sp.csr_array) -> "DeviceSparse":
        """Copy a matrix from the host to this one's library and device."""
        pointers, columns, values = (on_device_of(self._like, a) for a in (matrix.indptr, matrix.indices, matrix.data))
        return self._from_parts(pointers, columns, values, matrix.shape)

    def _from_parts(self, pointers: Array, columns: Array, values: Array, shape: tuple[int, int]) -> "DeviceSparse":
        if is_torch_array(values):
            import torch

            return DeviceSparse(torch.sparse_csr_tensor(pointers, columns, values, shape, check_invariants=False))
        return DeviceSparse(type(self.matrix)((values, columns, pointers), shape=shape))

    def diagonal(self) -> Array:
        pointers, columns = self.pattern()
        xp, n = namespace(columns), min(self.shape)
        positions = xp.arange(columns.shape[0], device=columns.device)
        rows = xp.searchsorted(pointers, positions, side="right") - 1
        on_diagonal = self.with_values(self._like * xp.astype(rows == columns, self._like.dtype))
        return on_diagonal.apply(xp.ones(self.shape[1], dtype=self._like.dtype, device=columns.device))[:n]

    def as_diagonal(self) -> Diagonal | None:
        if self._like.shape[0] > self.shape[0]:
            return None
        diagonal = self.diagonal()
        return Diagonal(diagonal) if int(namespace(diagonal).count_nonzero(diagonal)) == self._like.shape[0] else None
