"""Dense arrays, diagonals and opaque operators, behind one interface."""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._arrays import (
    Array,
    cast,
    conj,
    copy_of,
    floating,
    is_device_array,
    matmul,
    namespace,
    numpy_dtype,
    on_device_of,
)
from . import composite, dense
from .base import MatrixLike, Operator

LIBRARIES = {"scipy_probsolve", "numpy", "scipy", "pylops", "cupy", "cupyx"}


class Stored(Operator):
    """An operator whose entries are held in memory, where they can be read at no product."""

    is_dense = False

    def stored_values(self) -> Array:
        """Return an array that holds every entry but the zeros that are left out."""
        raise NotImplementedError

    @property
    def stored_entries(self) -> int:
        return math.prod(self.stored_values().shape)

    def in_precision(self, dtype: np.dtype) -> Stored:
        """Convert the entries once, where each product would otherwise convert them."""
        raise NotImplementedError

    def as_diagonal(self) -> Diagonal | None:
        """Return the same operator as a `Diagonal`, if it is one."""
        raise NotImplementedError

    def is_triangular(self) -> bool:
        """Tell whether one side of the diagonal is known to be empty."""
        return False

    def has_replaced_rows(self) -> bool:
        """Tell whether some row is known to hold only its diagonal entry, while its column holds more."""
        return False

    def column(self, j: int) -> Array:
        return self.entries(np.arange(self.shape[0]), np.full(self.shape[0], j))


class Explicit(Stored):
    """A dense array."""

    is_dense = True

    def __init__(self, matrix: Array) -> None:
        if numpy_dtype(matrix).char not in "fdgFDG":  # integers and half precision would overflow
            matrix = cast(matrix, np.dtype(float))
        super().__init__(numpy_dtype(matrix), matrix.shape, None if isinstance(matrix, np.ndarray) else matrix)
        self.matrix = matrix

    def apply(self, X: Array) -> Array:
        return matmul(self.matrix, X)

    _apply_vector = apply

    def stored_values(self) -> Array:
        return self.matrix

    def _as_matrix(self) -> MatrixLike:
        return self.matrix if self._like is None else None

    def in_precision(self, dtype: np.dtype) -> Explicit:
        return self if self.dtype == dtype else Explicit(cast(self.matrix, dtype))

    def as_diagonal(self) -> Diagonal | None:
        count, diagonal = namespace(self.matrix).count_nonzero, self.diagonal()
        if self.shape[0] and int(count(self.matrix[0, :])) > 1:
            return None
        return Diagonal(diagonal) if int(count(self.matrix)) == int(count(diagonal)) else None

    def is_triangular(self) -> bool:
        return self._like is None and not (np.tril(self.matrix, -1).any() and np.triu(self.matrix, 1).any())

    def has_replaced_rows(self) -> bool:
        xp = namespace(self.matrix)
        return bool(xp.any((xp.count_nonzero(self.matrix, axis=1) == 1) & (xp.count_nonzero(self.matrix, axis=0) > 1)))

    def _apply_transposed(self, X: Array) -> Array:
        return matmul(X.T, self.matrix.T)

    def _adjoint(self) -> Operator:
        return Explicit(conj(self.matrix).T)

    def conjugate(self) -> Operator:
        return Explicit(conj(self.matrix))

    def _scaled(self, factor: complex) -> Operator:
        return Explicit(self.matrix * factor)

    def _compose(self, other: Operator) -> Operator:
        thin = self.shape[0] * other.shape[1] > self.shape[1] * (self.shape[0] + other.shape[1])
        if isinstance(other, Explicit) and not thin:
            return Explicit(matmul(self.matrix, other.matrix))
        return super()._compose(other)

    def _densified(self) -> Array:
        return copy_of(self.matrix)

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        return dense.pick(self.matrix, rows, columns)

    def _trace_with(self, other: Operator) -> Array:
        if other._structured:
            return other._trace_with(self)
        return namespace(self.matrix).sum(self.matrix.T * other.todense())

    def _squared_row_norms(self, weights: Array) -> Array:
        return matmul(namespace(self.matrix).abs(self.matrix) ** 2, weights)


class Diagonal(Stored):
    _structured = _has_closed_forms = True

    def __init__(self, values: Array) -> None:
        super().__init__(numpy_dtype(values), (values.shape[0],) * 2, values if is_device_array(values) else None)
        self.values = values

    def apply(self, X: Array) -> Array:
        return self.values[:, None] * X

    def _apply_vector(self, x: Array) -> Array:
        return self.values * x

    def stored_values(self) -> Array:
        return self.values

    def _as_matrix(self) -> MatrixLike:
        return sp.diags_array(self.values, format="csr") if self._like is None else None

    def in_precision(self, dtype: np.dtype) -> Diagonal:
        return Diagonal(cast(self.values, dtype))

    def as_diagonal(self) -> Diagonal:
        return self

    def _adjoint(self) -> Operator:
        return Diagonal(conj(self.values))

    conjugate = _adjoint

    def _scaled(self, factor: complex) -> Operator:
        return Diagonal(self.values * factor)

    def _compose(self, other: Operator) -> Operator:
        return Diagonal(self.values * other.values) if isinstance(other, Diagonal) else super()._compose(other)

    def diagonal(self) -> Array:
        return copy_of(self.values)

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        matches = on_device_of(self._like, (rows == columns).astype(self.dtype))
        return namespace(self.values).take(self.values, on_device_of(self._like, rows)) * matches

    def _trace_with(self, other: Operator) -> Array:
        return namespace(self.values).sum(self.values * other.diagonal())

    def _squared_row_norms(self, weights: Array) -> Array:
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

    root = sqrt

    def _variances_after(self, cov: Operator) -> Array:
        return self._squared_row_norms(cov.diagonal())

    def _congruence(self, W: Operator) -> Operator:
        return composite.DiagonalCongruence(W, self)


class Opaque(Operator):
    """Anything with ``shape`` and ``matvec``."""

    def __init__(
        self, source: MatrixLike, name: str = "the operator", adjoint: bool = False, like: Array = None
    ) -> None:
        rows, columns = (int(n) for n in source.shape)
        self._products = int(getattr(source, "dtype", None) is None)  # finding the dtype takes one
        probe = source.matvec(on_device_of(like, np.zeros(columns, np.float32))) if self._products else source
        dtype = numpy_dtype(probe if hasattr(probe, "dtype") else np.asarray(probe))
        super().__init__(dtype, (columns, rows) if adjoint else (rows, columns))
        self.source, self.name, self.is_adjoint, self.vector_shape = source, name, adjoint, self.shape[:1]
        if adjoint and getattr(source, "rmatvec", None) is None:
            raise NotImplementedError(f"{name} has no rmatvec, so its adjoint is unknown")
        self.vector_product: Callable[[Array], Array] = source.rmatvec if adjoint else source.matvec
        self.matrix_product: Any = getattr(source, "rmatmat" if adjoint else "matmat", None)
        self._has_matmat = False if self.matrix_product is None else None

    def _apply_vector(self, x: Array) -> Array:
        try:
            y = self.vector_product(x)
        except NotImplementedError as error:
            raise NotImplementedError(f"{self.name} cannot multiply: {error}") from error
        if type(y) is not type(x) and isinstance(x, np.ndarray):
            y = np.asarray(y)
        if y.shape == self.vector_shape:
            return y
        if np.prod(y.shape) != self.shape[0]:
            raise ValueError(f"{self.name} has shape {self.shape} but returned a product of shape {tuple(y.shape)}")
        return namespace(y).reshape(y, (-1,))

    def _takes_blocks(self, like: Array) -> bool:
        """Tell a real ``matmat`` from the loop over ``matvec`` that SciPy and PyLops supply in its place.

        That loop is slow, fails on a matvec for 1-D vectors only, and repeats one column from a reused buffer.
        Given no column, it has nothing to stack, and raises without ever leaving those libraries.
        """
        if self._has_matmat is None:
            try:
                self.matrix_product(on_device_of(like, np.empty((self.shape[1], 0), floating(numpy_dtype(like)))))
                self._has_matmat = True
            except Exception as error:
                modules = {frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)}
                self._has_matmat = any(name.partition(".")[0] not in LIBRARIES for name in modules)
        return self._has_matmat

    def apply(self, X: Array) -> Array:
        xp = namespace(X)
        if X.shape[1] == 0:
            return on_device_of(X, np.zeros((self.shape[0], 0), floating(self.dtype, numpy_dtype(X))))
        if X.shape[1] > 1 and self._takes_blocks(X):
            return xp.reshape(xp.asarray(self.matrix_product(X)), (self.shape[0], X.shape[1]))
        return xp.stack([copy_of(self._apply_vector(copy_of(X[:, j]))) for j in range(X.shape[1])], axis=1)

    def _adjoint(self) -> Operator:
        return Opaque(self.source, self.name, not self.is_adjoint)
