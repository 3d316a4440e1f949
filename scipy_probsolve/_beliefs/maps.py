"""The linear maps that arithmetic on beliefs builds up. They are only recorded, and multiplied out when read."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from array_api_compat import is_pydata_sparse_array

from .._arrays import Array, is_device_array, namespace, numpy_dtype, on_device_of, refuse_if_huge
from .._operators import Diagonal, Kronecker, MatrixLike, Operator, Sparse, as_operator
from .._operators.base import is_operator
from .._operators.composite import Product, Scaled, Sum
from .._operators.wrapping import is_cupy_sparse

Covariance = Callable[[Array], tuple[Operator, float]]  # it returns one at unit scale, and the scale

MOST_ENTRIES = 2**24  # of a dense product of maps; a larger one stays in factors
FEW_ENTRIES = 100  # of a covariance, which are read one by one and not from its whole diagonal


class Selection(Operator):
    """It picks the entries at `index`."""

    def __init__(self, index: np.ndarray, size: int, like: Array = None) -> None:
        super().__init__(np.float32, (len(index), size), None if isinstance(like, np.ndarray) else like)
        self.index = index

    def apply(self, X: Array) -> Array:
        return namespace(X).take(X, on_device_of(X, self.index), axis=0)

    def _on_host(self) -> sp.csr_array:
        count = len(self.index)
        return sp.csr_array((np.ones(count, self.dtype), self.index, np.arange(count + 1)), self.shape)

    def _as_matrix(self) -> MatrixLike:
        return self._on_host() if self._like is None else None

    def _adjoint(self) -> Operator:
        return Sparse(self._on_host().T)

    def _squared_row_norms(self, weights: Array) -> Array:
        return self._apply_vector(weights)

    def _variances_after(self, cov: Operator) -> Array:
        if len(self.index) <= FEW_ENTRIES:
            return cov.entries(self.index, self.index)
        return self._apply_vector(cov.diagonal())


def transposition(rows: int, columns: int) -> Selection:
    return Selection(np.arange(rows * columns).reshape(rows, columns).T.ravel(), rows * columns)


class TimesColumns(Operator):
    """From a row-major matrix X to X R, or to XᵀR. `covariance` gives that of the result, in a closed form."""

    def __init__(self, rows: int, R: Array, covariance: Covariance, is_transposed: bool) -> None:
        super().__init__(numpy_dtype(R), (rows * R.shape[1], rows * R.shape[0]))
        self.rows, self.R, self.covariance, self.is_transposed = rows, R, covariance, is_transposed

    def with_columns(self, R: Array) -> "TimesColumns":
        return TimesColumns(self.rows, R, self.covariance, self.is_transposed)

    @cached_property
    def _whole(self) -> Operator:
        refuse_if_huge(self.shape[1:], self.dtype, "A sum of unlike products with one belief over a matrix")
        product = Kronecker(Diagonal(np.ones(self.rows)), self.R.T)
        return Product(product, transposition(len(self.R), self.rows)) if self.is_transposed else product

    def apply(self, X: Array) -> Array:
        return self._whole.apply(X)

    def _adjoint(self) -> Operator:
        return self._whole.H


def simplified(mapping: Operator) -> Operator:
    """Multiply out what is made of stored matrices, since variances then take no product for each entry."""
    if isinstance(mapping, Scaled):
        inner = simplified(mapping.operator)
        if isinstance(inner, TimesColumns) and not mapping.factor.imag:
            return inner.with_columns(inner.R * mapping.factor.real)
        matrix = inner._as_matrix()
        return Scaled(inner, mapping.factor) if matrix is None else as_operator(matrix * mapping.factor)
    if isinstance(mapping, Product):
        left, right = simplified(mapping.left), simplified(mapping.right)
        if isinstance(right, Product) and isinstance(right.right, TimesColumns):
            return Product(simplified(Product(left, right.left)), right.right)
        return _combined([left, right], lambda a, b: a @ b, mapping.shape) or Product(left, right)
    if isinstance(mapping, Sum):
        terms = [simplified(term) for term in mapping.terms]
        products = [term for term in terms if isinstance(term, TimesColumns)]
        if len(products) == len(terms) and len({(term.covariance, term.R.shape) for term in products}) == 1:
            return products[0].with_columns(sum(term.R for term in products))
        return _combined(terms, lambda a, b: a + b, mapping.shape) or Sum(*terms)
    return mapping


def _combined(parts: list[Operator], join: Callable[[Array, Array], Array], shape: tuple[int, int]) -> Operator | None:
    matrices = [part._as_matrix() for part in parts]
    if any(matrix is None for matrix in matrices):
        return None
    if not all(map(sp.issparse, matrices)) and shape[0] * shape[1] > MOST_ENTRIES:
        return None
    total = matrices[0]
    for matrix in matrices[1:]:
        total = join(total, matrix)
    return as_operator(total)


class EachColumn(Operator):
    """From a row-major matrix X of `count` columns to W X."""

    def __init__(self, W: Operator, count: int) -> None:
        super().__init__(W.dtype, (W.shape[0] * count, W.shape[1] * count), W._like)
        self.W, self.count = W, count

    def apply(self, X: Array) -> Array:
        xp, columns = namespace(X), X.shape[1]
        return xp.reshape(
            self.W.apply(xp.reshape(X, (self.W.shape[1], self.count * columns))), (self.shape[0], columns)
        )

    def _as_matrix(self) -> MatrixLike:
        W = self.W._as_matrix()
        return sp.kron(W, sp.eye_array(self.count), format="csr") if sp.issparse(W) else None

    def _adjoint(self) -> Operator:
        return EachColumn(self.W.H, self.count)

    def _squared_row_norms(self, weights: Array) -> Array:
        xp = namespace(weights)
        norms = [self.W._squared_row_norms(weights[j :: self.count]) for j in range(self.count)]
        return xp.reshape(xp.stack(norms, axis=1), (-1,))


def linear_map(W: MatrixLike, size: int, like: Array, name: str, copy: bool = True) -> tuple[Operator, tuple[int, ...]]:
    """Check a map of vectors of `size` entries, and return it with the shape of its results.

    A map that is applied later needs a `copy`, in case the caller changes it.
    """
    if not (is_operator(W) or sp.issparse(W) or is_device_array(W) or is_cupy_sparse(W) or is_pydata_sparse_array(W)):
        if callable(W):
            raise TypeError(f"{name} must be a vector, a matrix or a linear operator, not a function")
        W = np.asarray(W)
    if getattr(W, "ndim", 2) == 1:
        W, shape = (W.toarray() if sp.issparse(W) else W)[None, :], ()
    else:
        shape = tuple(getattr(W, "dimsd", W.shape[:1]))
    if isinstance(W, np.ndarray):
        W = on_device_of(like, np.array(W, copy=copy or None))
    mapping = as_operator(W.copy() if copy and sp.issparse(W) else W, name)
    if mapping.shape[1] != size:
        raise ValueError(f"{name} has shape {mapping.shape}, but it must have {size} columns")
    return mapping, shape
