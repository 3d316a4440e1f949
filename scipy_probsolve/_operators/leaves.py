"""The caller's arrays, sparse matrices and operators, behind one interface."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from array_api_compat import is_torch_array
from scipy.sparse.linalg import splu

from .._arrays import (
    Array,
    beside,
    cast,
    conj,
    copy_of,
    floating,
    is_complex,
    is_dense,
    is_device_array,
    matmul,
    namespace,
    numpy_dtype,
)
from . import composite, dense
from .base import Operator, is_operator


def as_operator(matrix: Any, name: str = "the operator") -> Operator:
    """Wrap an array, a sparse matrix or any operator as an `Operator`, without copying it.

    Parameters
    ----------
    matrix : array, sparse matrix, or object with ``shape`` and ``matvec``
        What to wrap.
    name : str, optional
        What error messages call it.

    Returns
    -------
    Operator
        The wrapper.

    Examples
    --------
    >>> float(ps.as_operator(np.diag([1.0, 2.0])).inv().trace())
    1.5
    """
    if isinstance(matrix, Operator):
        return matrix
    if is_operator(matrix):
        if len(matrix.shape) != 2:
            raise ValueError(f"{name} must have two dimensions, but its shape is {matrix.shape}")
        return Opaque(matrix, name)
    if not (sp.issparse(matrix) or is_device_array(matrix) or is_cupy_sparse(matrix)):
        array = np.asarray(matrix)
        if array.dtype.kind not in "biufc":
            raise TypeError(
                f"{name} must be an array of numbers, a sparse matrix or an object with shape and matvec, "
                f"not {type(matrix).__name__}" + (f" of {array.dtype}" if array.ndim else "")
            )
        matrix = np.atleast_2d(array) if array.size == 1 else array
    if len(matrix.shape) != 2:
        raise ValueError(f"{name} must have two dimensions, but its shape is {tuple(matrix.shape)}")
    if sp.issparse(matrix):
        return Sparse(matrix)
    return Explicit(matrix) if is_dense(matrix) else DeviceSparse(matrix)


def is_cupy_sparse(matrix: object) -> bool:
    return type(matrix).__module__.startswith("cupyx.scipy.sparse") and hasattr(matrix, "tocsr")


class Explicit(Operator):
    """A dense array."""

    def __init__(self, matrix: Array) -> None:
        if numpy_dtype(matrix).kind == "b":  # a product of Booleans would be logical
            matrix = cast(matrix, np.dtype(float))
        super().__init__(numpy_dtype(matrix), matrix.shape, None if isinstance(matrix, np.ndarray) else matrix)
        self.matrix = matrix

    def apply(self, X: Array) -> Array:
        return matmul(self.matrix, X)

    apply_vector = apply

    def apply_transposed(self, X: Array) -> Array:
        return matmul(X.T, self.matrix.T)

    def _adjoint(self) -> Operator:
        return Explicit(conj(self.matrix).T)

    def conjugate(self) -> Operator:
        return Explicit(conj(self.matrix))

    def scaled(self, factor: complex) -> Operator:
        return Explicit(self.matrix * factor)

    def compose(self, other: Operator) -> Operator:
        thin = self.shape[0] * other.shape[1] > self.shape[1] * (self.shape[0] + other.shape[1])
        if isinstance(other, Explicit) and not thin:
            return Explicit(matmul(self.matrix, other.matrix))
        return super().compose(other)

    def densified(self) -> Array:
        return copy_of(self.matrix)

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        return dense.pick(self.matrix, rows, columns)

    def trace_with(self, other: Operator) -> Any:
        if other.structured:
            return other.trace_with(self)
        return namespace(self.matrix).sum(self.matrix.T * other.todense())

    def squared_row_norms(self, weights: Array) -> Array:
        return matmul(namespace(self.matrix).abs(self.matrix) ** 2, weights)


class Sparse(Operator):
    """A SciPy sparse matrix. Methods that would sort it in place work on a copy."""

    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix.dtype, matrix.shape)
        self.matrix = matrix.tocsr() if matrix.format in ("lil", "dok") else matrix

    def canonical(self) -> Any:
        matrix = sp.csr_array(self.matrix.astype(floating(self.dtype), copy=True))
        matrix.sum_duplicates()
        return matrix

    def apply(self, X: Array) -> Array:
        return np.asarray(self.matrix @ X)

    def apply_vector(self, x: Array) -> Array:
        product = self.matrix @ x
        return product if product.ndim else product[None]  # COO gives a scalar for one row

    def _adjoint(self) -> Operator:
        return Sparse(self.matrix.T.conj(copy=False))

    def conjugate(self) -> Operator:
        return Sparse(self.matrix.conj(copy=False))

    def scaled(self, factor: complex) -> Operator:
        return Sparse(self.matrix * factor)

    def compose(self, other: Operator) -> Operator:
        return Sparse(self.matrix @ other.matrix) if isinstance(other, Sparse) else super().compose(other)

    def densified(self) -> Array:
        return self.matrix.toarray()

    def diagonal(self) -> Array:
        return np.array(self.matrix.diagonal())

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        if np.array_equal(rows, columns):
            return self.diagonal()[rows]
        return self.canonical()[rows, columns]

    def as_diagonal(self) -> "Diagonal | None":
        """Return the same operator as a `Diagonal`, if it is one."""
        matrix, n = self.matrix, self.shape[0]
        if matrix.format == "dia" and matrix.offsets.tolist() == [0] and self.shape[1] == n:
            return Diagonal(self.diagonal())
        if matrix.nnz > n or self.shape[1] != n:
            return None
        diagonal = self.diagonal()
        return Diagonal(diagonal) if np.count_nonzero(diagonal) == matrix.nnz else None

    def trace_with(self, other: Operator) -> Any:
        if isinstance(other, Sparse):
            return self.canonical().multiply(other.canonical().T).sum()
        return other.trace_with(self) if isinstance(other, Explicit) else super().trace_with(other)

    def squared_row_norms(self, weights: Array) -> Array:
        return abs(self.canonical()).power(2) @ weights

    def inv(self) -> Operator:
        self.require_square("inv()")
        if diagonal := self.as_diagonal():
            return diagonal.inv()
        return SparseInverse(self)

    def slogdet(self) -> tuple[complex, float]:
        n = self.require_square("logdet()")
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
        return (self.as_diagonal() or super()).eigh()

    def sqrt(self) -> Operator:
        return (self.as_diagonal() or super()).sqrt()

    def root(self) -> Operator:
        """Factor a definite matrix as L D Lᴴ, which stays sparse where the symmetric root is dense."""
        matrix = self.canonical().tocsc()
        if self.as_diagonal() or abs(matrix - matrix.T.conj()).max() > 1e-6 * abs(matrix).max():
            return self.sqrt()
        try:
            factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
        except RuntimeError:
            return self.sqrt()
        pivots = factors.U.diagonal().real
        if pivots.min() <= 0 or not np.array_equal(factors.perm_r, factors.perm_c):
            return self.sqrt()
        return Sparse(sp.csr_array(factors.L @ sp.diags_array(np.sqrt(pivots)))[factors.perm_r])

    def congruence(self, W: Operator) -> Operator:
        return (self.as_diagonal() or super()).congruence(W)


class SparseInverse(Operator):
    """The inverse of a sparse matrix, through its sparse LU factors."""

    def __init__(self, operator: Sparse) -> None:
        super().__init__(floating(operator.dtype), operator.shape)
        self.operator = operator
        matrix = operator.canonical().astype(np.result_type(self.dtype, float)).tocsc()
        try:
            self.factors = splu(matrix)
        except RuntimeError:
            dense.raise_singular()
        pivots, sizes = abs(self.factors.U.diagonal()), abs(self.factors.L).multiply(abs(self.factors.U.T)).sum(axis=1)
        if np.any(pivots <= self.shape[0] * np.finfo(float).eps * np.ravel(sizes)):  # all cancellation
            dense.raise_singular()

    def apply(self, X: Array) -> Array:
        if is_complex(X) and self.dtype.kind != "c":
            return self.apply(X.real) + 1j * self.apply(X.imag)
        return self.factors.solve(X).astype(floating(self.dtype, X.dtype), copy=False)

    def _adjoint(self) -> Operator:
        return self.operator.H.inv()

    def inv(self) -> Operator:
        return self.operator

    def slogdet(self) -> tuple[complex, float]:
        sign, logarithm = self.operator.slogdet()
        return 1 / sign, -logarithm


class DeviceSparse(Operator):
    """A sparse matrix of CuPy or torch."""

    def __init__(self, matrix: Any) -> None:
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

    apply_vector = apply

    def _adjoint(self) -> Operator:
        return DeviceSparse(self.matrix.t().conj_physical() if is_torch_array(self.matrix) else self.matrix.T.conj())

    def pattern(self) -> tuple[Array, Array]:
        """Return the row pointers and the column indices."""
        if is_torch_array(self.matrix):
            return self.matrix.crow_indices(), self.matrix.col_indices()
        return self.matrix.indptr, self.matrix.indices

    def with_values(self, values: Array) -> "DeviceSparse":
        """Return the matrix with the same pattern and other values."""
        pointers, columns = self.pattern()
        if is_torch_array(values):
            import torch

            return DeviceSparse(torch.sparse_csr_tensor(pointers, columns, values, self.shape, check_invariants=False))
        return DeviceSparse(type(self.matrix)((values, columns, pointers), shape=self.shape))

    def diagonal(self) -> Array:
        pointers, columns = self.pattern()
        xp, n = namespace(columns), min(self.shape)
        positions = xp.arange(columns.shape[0], device=columns.device)
        rows = xp.searchsorted(pointers, positions, side="right") - 1
        on_diagonal = self.with_values(self.like * xp.astype(rows == columns, self.like.dtype))
        return on_diagonal.apply(xp.ones(self.shape[1], dtype=self.like.dtype, device=columns.device))[:n]

    def as_diagonal(self) -> "Diagonal | None":
        if self.like.shape[0] > self.shape[0]:
            return None
        diagonal = self.diagonal()
        return Diagonal(diagonal) if int(namespace(diagonal).count_nonzero(diagonal)) == self.like.shape[0] else None


class Diagonal(Operator):
    structured = True

    def __init__(self, values: Array) -> None:
        super().__init__(numpy_dtype(values), (values.shape[0],) * 2, values if is_device_array(values) else None)
        self.values = values

    def apply(self, X: Array) -> Array:
        return self.values[:, None] * X

    def apply_vector(self, x: Array) -> Array:
        return self.values * x

    def _adjoint(self) -> Operator:
        return Diagonal(conj(self.values))

    conjugate = _adjoint

    def scaled(self, factor: complex) -> Operator:
        return Diagonal(self.values * factor)

    def compose(self, other: Operator) -> Operator:
        return Diagonal(self.values * other.values) if isinstance(other, Diagonal) else super().compose(other)

    def diagonal(self) -> Array:
        return copy_of(self.values)

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        matches = beside(self.like, (rows == columns).astype(self.dtype))
        return namespace(self.values).take(self.values, beside(self.like, rows)) * matches

    def trace_with(self, other: Operator) -> Any:
        return namespace(self.values).sum(self.values * other.diagonal())

    def squared_row_norms(self, weights: Array) -> Array:
        return namespace(weights).abs(self.values) ** 2 * weights

    def inv(self) -> Operator:
        if self.slogdet()[0] == 0:
            dense.raise_singular()
        return Diagonal(1 / self.values)

    def slogdet(self) -> tuple[complex, float]:
        xp = namespace(self.values)
        sizes = xp.abs(self.values)
        if bool(xp.any(sizes == 0)):
            return 0.0, -np.inf
        sign = complex(xp.prod(self.values / sizes))
        return sign if sign.imag else sign.real, float(xp.sum(xp.log(sizes)))

    def eigh(self) -> tuple[Array, Operator]:
        xp = namespace(self.values)
        sizes = xp.abs(self.values)
        if bool(xp.any(xp.abs(self.values - sizes) > 1e-6 * sizes)):
            dense.raise_not_semidefinite("has a diagonal entry that is negative or complex")
        return sizes, Diagonal(xp.ones_like(sizes))

    def sqrt(self) -> Operator:
        return Diagonal(namespace(self.values).sqrt(self.eigh()[0]))

    def congruence(self, W: Operator) -> Operator:
        return composite.DiagonalCongruence(W, self)


class Opaque(Operator):
    """Anything with ``shape`` and ``matvec``."""

    def __init__(self, source: Any, name: str = "the operator", adjoint: bool = False, like: Array = None) -> None:
        rows, columns = (int(n) for n in source.shape)
        self.probed = getattr(source, "dtype", None) is None  # whether finding the dtype took a product
        probe = source.matvec(beside(like, np.zeros(columns, np.float32))) if self.probed else source
        dtype = numpy_dtype(probe if hasattr(probe, "dtype") else np.asarray(probe))
        super().__init__(dtype, (columns, rows) if adjoint else (rows, columns))
        self.source, self.name, self.is_adjoint, self.vector_shape = source, name, adjoint, self.shape[:1]
        self.vector_product: Any = getattr(source, "rmatvec" if adjoint else "matvec", None)
        self.matrix_product = getattr(source, "rmatmat" if adjoint else "matmat", None)
        if self.vector_product is None:
            raise NotImplementedError(f"{name} has no rmatvec, so its adjoint is unknown")

    def apply_vector(self, x: Array) -> Array:
        y = self.vector_product(x)
        if type(y) is not type(x) and isinstance(x, np.ndarray):
            y = np.asarray(y)
        if y.shape == self.vector_shape:
            return y
        if np.prod(y.shape) != self.shape[0]:
            raise ValueError(f"{self.name} has shape {self.shape} but returned a product of shape {tuple(y.shape)}")
        return namespace(y).reshape(y, (-1,))

    def apply(self, X: Array) -> Array:
        xp = namespace(X)
        if X.shape[1] == 0:
            return beside(X, np.zeros((self.shape[0], 0), floating(self.dtype, numpy_dtype(X))))
        if self.matrix_product is not None:
            # SciPy's default matmat hands matvec 2-D columns and keeps what it returns uncopied,
            # so it fails on a matvec for 1-D vectors and repeats one column from a reused buffer.
            try:
                Y = xp.reshape(xp.asarray(self.matrix_product(X)), (self.shape[0], X.shape[1]))
                if X.shape[1] == 1:
                    return copy_of(Y)
                if bool(Y[Y.shape[0] // 2, 0] != Y[Y.shape[0] // 2, -1]) or bool(xp.any(Y[:, 0] != Y[:, -1])):
                    return Y
            except (ValueError, TypeError, IndexError, AssertionError):
                self.matrix_product = None
        return xp.stack([copy_of(self.apply_vector(copy_of(X[:, j]))) for j in range(X.shape[1])], axis=1)

    def _adjoint(self) -> Operator:
        return Opaque(self.source, self.name, not self.is_adjoint)
