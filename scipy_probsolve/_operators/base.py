"""The operator base class: SciPy's interface, and linear algebra by probing where no structure is known."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import SparseEfficiencyWarning, issparse
from scipy.sparse.linalg import LinearOperator

from .._arrays import Array, TooLarge, conj, floating, is_device_array, namespace, on_device_of, refuse_if_huge
from . import definite, dense

PROBE_BLOCK_ENTRIES = 2**21  # 16 MB of unit vectors: wide enough for a fast matmat, and small beside any memory
ANNOUNCED = 2 * definite.LARGE  # rows, from which a dense factorisation of what is not dense gives a warning

# An array of any library, a sparse matrix, or an object with `shape` and `matvec`. They share no type.
MatrixLike: TypeAlias = Any


def is_operator(x: object) -> bool:
    return hasattr(x, "matvec") and hasattr(x, "shape")


class Operator(LinearOperator):
    """A SciPy ``LinearOperator`` that also knows its linear algebra.

    It takes the arrays of any library, and adds and multiplies with SciPy's and PyLops' operators.
    A subclass gives `apply` and ``_adjoint``, and overrides what its structure makes cheap.

    Examples
    --------
    >>> K = ps.Kronecker(np.eye(2), np.diag([1.0, 2.0]))
    >>> isinstance(K, ps.Operator), float((K + K).trace())
    (True, 12.0)
    """

    _structured = False  # whether `_trace_with` avoids probing, whatever the other operator is
    _is_covariance = False  # whether it is known to be positive semidefinite
    _is_own = False  # whether a solver made it, as a preconditioner
    _is_hermitian = False  # whether that is known, though its rounding may be that of a lower precision
    _products = 0  # with it, that setting up a solve has taken

    def __init__(self, dtype: DTypeLike, shape: tuple[int, int], like: Array = None) -> None:
        super().__init__(dtype, shape)
        self._like = like  # an array on the operator's device; None on the host

    @property
    def _is_dear(self) -> bool:
        """Whether a product takes a solve."""
        parts = (part for value in vars(self).values() for part in (value if isinstance(value, tuple) else (value,)))
        return any(part._is_dear for part in parts if isinstance(part, Operator) and part is not self)

    @property
    def _has_closed_forms(self) -> bool:
        """Whether `inv` and `logdet` follow from the structure, at about the cost of a few products."""
        return False

    def _as_matrix(self) -> MatrixLike:
        """Return it as a NumPy array or in compressed rows, if it is stored on the host. It may be the caller's own."""
        return None

    def _solve_for(self, belief: Any) -> Any:
        """Return the product with a belief, where that is a solve which can carry its uncertainty."""
        return None

    def _variances_after(self, cov: Operator) -> Array:
        """Return the diagonal of ``self @ cov @ self.H``, if it follows from entries of `cov`."""
        return None

    def _near_inverse(self) -> Operator | None:
        """Return the inverse, or that of a like operator, if the structure gives one."""
        return self.inv() if self._has_closed_forms else None

    @property
    def _dimension(self) -> int:
        """That of the subspace on which `inv` and `logdet` are taken."""
        return self.shape[0]

    def _onto_subspace(self, X: Array) -> Array:
        return X

    def apply(self, X: Array, /) -> Array:
        """Multiply a 2-D array, with no checks."""
        raise NotImplementedError

    def _apply_vector(self, x: Array, /) -> Array:
        """Multiply a 1-D array, with no checks."""
        return self.apply(x[:, None])[:, 0]

    def _apply_transposed(self, X: Array) -> Array:
        """Return the transpose of ``apply(X)``, laid out by rows where that is free."""
        return self.apply(X).T

    def _takes_blocks(self, like: Array) -> bool:
        """Tell whether `apply` is more than a loop over columns, for arrays like `like`."""
        return True

    # SciPy's interface. Its own methods would copy device arrays to the host.

    def _operand(self, x: Array) -> Array:
        if issparse(x):
            refuse_if_huge(x.shape, x.dtype, "A product with a sparse matrix")
            x = x.toarray()
        if is_device_array(x):
            return x
        x = np.asarray(x)
        return x.astype(float) if x.dtype.kind in "biu" else x  # a product of integers may overflow

    def matvec(self, x: Array) -> Array:
        """Multiply a vector, or each of a batch of them along the last axis."""
        x = self._operand(x)
        if x.shape == (self.shape[1],):
            return self._apply_vector(x)
        if x.shape == (self.shape[1], 1):
            return self.apply(x)
        if x.ndim > 1 and x.shape[-1] == self.shape[1]:
            xp, count = namespace(x), math.prod(x.shape[:-1])
            return xp.reshape(self.apply(xp.reshape(x, (count, self.shape[1])).T).T, (*x.shape[:-1], self.shape[0]))
        raise ValueError(f"dimension mismatch: an operator of shape {self.shape} times shape {tuple(x.shape)}")

    def matmat(self, X: Array) -> Array:
        """Multiply a matrix, or each of a batch of them in the last two axes."""
        X = self._operand(X)
        if X.ndim < 2 or X.shape[-2] != self.shape[1]:
            raise ValueError(f"dimension mismatch: an operator of shape {self.shape} times shape {tuple(X.shape)}")
        return self.apply(X) if X.ndim == 2 else self.matvec(X.mT).mT

    def rmatvec(self, x: Array) -> Array:
        """Multiply a vector by the adjoint."""
        return self.H.matvec(x)

    def rmatmat(self, X: Array) -> Array:
        """Multiply a matrix by the adjoint."""
        return self.H.matmat(X)

    _matvec, _matmat, _rmatvec, _rmatmat = matvec, matmat, rmatvec, rmatmat

    def _transpose(self) -> Operator:
        return self.H.conjugate() if self.dtype.kind == "c" else self.H

    def conjugate(self) -> Operator:
        """Return the operator with conjugated entries."""
        return composite.Conjugate(self)

    def _scaled(self, factor: complex) -> Operator:
        """Return ``factor * self``."""
        return composite.Scaled(self, factor)

    def _compose(self, other: Operator) -> Operator:
        """Return ``self @ other``, for shapes that fit."""
        return composite.Product(self, other)

    def dot(self, x: Array) -> Any:
        """Multiply an array, a scalar, an operator or a belief."""
        if np.isscalar(x) or (isinstance(x, np.ndarray) and x.ndim == 0):
            return self._scaled(np.asarray(x).item())
        if hasattr(x, "_is_belief"):
            return x.__rmatmul__(self)
        if is_operator(x):
            if self.shape[1] != x.shape[0]:
                raise ValueError(f"cannot multiply operators of shapes {self.shape} and {x.shape}")
            return self._compose(wrapping.as_operator(x))
        x = self._operand(x)
        return self.matvec(x) if x.ndim == 1 else self.matmat(x)

    def __matmul__(self, x: Array) -> Any:
        if np.isscalar(x):
            raise ValueError("Scalar operands are not allowed, use '*' instead")
        return self.dot(x)

    def __mul__(self, x: Array) -> Any:
        return self.dot(x)

    def __rmul__(self, x: Array) -> Any:
        if np.isscalar(x) or (isinstance(x, np.ndarray) and x.ndim == 0):
            return self.dot(x)
        if is_operator(x):
            return wrapping.as_operator(x).dot(self)
        x = self._operand(x)
        return self.T.matmat(x.T).T if x.ndim == 2 else self.T.matvec(x)

    def __truediv__(self, x: complex) -> Operator:
        return self.dot(1 / x)

    def __neg__(self) -> Operator:
        return self._scaled(-1)

    def __add__(self, x: Array) -> Operator:
        if not hasattr(x, "shape"):
            return NotImplemented
        if tuple(x.shape) != self.shape:
            raise ValueError(f"cannot add operators of shapes {self.shape} and {tuple(x.shape)}")
        return composite.Sum(self, wrapping.as_operator(x))

    __radd__ = __add__

    def __sub__(self, x: Array) -> Operator:
        return self + (-x)

    def __rsub__(self, x: Array) -> Operator:
        return -self + x

    def to_pylops(self) -> Any:
        """Wrap the operator for PyLops, whose stacks refuse SciPy's operators."""
        import pylops

        return pylops.aslinearoperator(self)

    # Entries.

    def _require_square(self, request: str) -> int:
        if self.shape[0] != self.shape[1]:
            raise ValueError(f"{request} needs a square operator, not one of shape {self.shape}")
        return self.shape[0]

    def _probe(self, columns: np.ndarray, request: str, at_any_cost: bool = False) -> Iterator[tuple[slice, Array]]:
        """Yield the chosen columns in blocks, each with its slice of `columns`."""
        dtype = floating(self.dtype)
        refuse_if_huge((self.shape[0], len(columns)), dtype, request)
        if len(columns) > definite.LARGE and not at_any_cost and self._is_dear:
            raise TooLarge(f"{request} would take {len(columns):,} solves. Use inverse_diagonal or inverse_trace")
        width = max(1, PROBE_BLOCK_ENTRIES // max(*self.shape, 1))
        for start in range(0, max(len(columns), 1), width):
            chosen = columns[start : start + width]
            units = np.zeros((self.shape[1], len(chosen)), dtype)
            units[chosen, np.arange(len(chosen))] = 1
            yield slice(start, start + width), self.apply(on_device_of(self._like, units))

    def todense(self) -> Array:
        """Return the dense matrix, or refuse at once if it is huge."""
        refuse_if_huge(self.shape, floating(self.dtype), "todense()")
        return self._densified()

    def _densified(self) -> Array:
        blocks = [block for _, block in self._probe(np.arange(self.shape[1]), "todense()", at_any_cost=True)]
        return namespace(blocks[0]).concat(blocks, axis=1)

    def entries(self, rows: np.ndarray, columns: np.ndarray) -> Array:
        """Return the entries at ``(rows[i], columns[i])``, for 1-D arrays of indices."""
        needed, position = np.unique(columns, return_inverse=True)
        order = np.argsort(position, kind="stable")
        parts = []
        for span, block in self._probe(needed, "Reading the entries of an opaque operator"):
            chosen = order[slice(*np.searchsorted(position[order], (span.start, span.stop)))]
            parts.append(dense.pick(block, rows[chosen], position[chosen] - span.start))
        xp = namespace(parts[0])
        return xp.take(xp.concat(parts), on_device_of(self._like, np.argsort(order)))

    def diagonal(self) -> Array:
        """Return the main diagonal."""
        refuse_if_huge((min(self.shape),), floating(self.dtype), "diagonal()")
        indices = np.arange(min(self.shape))
        return self.entries(indices, indices)

    def trace(self) -> Array:
        """Return the sum of the diagonal."""
        self._require_square("trace()")
        diagonal = self.diagonal()
        return namespace(diagonal).sum(diagonal)

    def _trace_with(self, other: Operator) -> Array:
        """Return the trace of ``self @ other``."""
        return other._trace_with(self) if other._structured else composite.Product(self, other).trace()

    def _squared_row_norms(self, weights: Array) -> Array:
        """Return the diagonal of ``self @ diag(weights) @ self.H``."""
        xp = namespace(weights)
        try:
            blocks = self.H._probe(np.arange(self.shape[0]), "The variances after an opaque operator")
            return xp.concat([xp.sum(xp.abs(block) ** 2 * weights[:, None], axis=0) for _, block in blocks])
        except NotImplementedError:  # no adjoint, so every column must be read
            blocks = self._probe(np.arange(self.shape[1]), "The variances after an operator with no adjoint")
            return sum(xp.sum(xp.abs(block) ** 2 * weights[span], axis=1) for span, block in blocks)

    # Linear algebra.

    def _to_factor(self, request: str) -> Array:
        """Return the dense matrix, for a request that no structure serves."""
        n = self._require_square(request)
        refuse_if_huge(self.shape, floating(self.dtype), request)
        if n > ANNOUNCED and not isinstance(self, leaves.Explicit):
            advice = "InverseOperator and the function logdet need only products"
            warnings.warn(f"{request} factors a dense {n:,} by {n:,} matrix; {advice}", SparseEfficiencyWarning, 3)
        return self.todense()

    def inv(self) -> Operator:
        """Return the inverse, as an operator."""
        return leaves.Explicit(dense.inverse(self._to_factor("inv()")))

    def slogdet(self) -> tuple[complex, float]:
        """Return the sign of the determinant and the logarithm of its size."""
        return dense.slogdet(self._to_factor("logdet()"))

    def logdet(self) -> float:
        """Return the logarithm of the determinant, which must be positive."""
        sign, logarithm = self.slogdet()
        if sign == 0:
            raise np.linalg.LinAlgError("logdet() does not exist: the operator is singular")
        if abs(sign - 1) > 1e-3:
            raise np.linalg.LinAlgError(f"logdet() is not real: the determinant has the sign {sign:.3g}")
        return logarithm

    def eigh(self) -> tuple[Array, Operator]:
        """Return the eigenvalues and eigenvectors of a positive semidefinite operator."""
        values, vectors = dense.semidefinite_eigh(self._to_factor("sqrt()"))
        return values, leaves.Explicit(vectors)

    def sqrt(self) -> Operator:
        """Return the positive semidefinite square root of a positive semidefinite operator."""
        values, vectors = self.eigh()
        V = vectors.todense()
        return leaves.Explicit((V * namespace(V).sqrt(values)) @ conj(V).T)

    def root(self) -> Operator:
        """Return any F, square or not, with ``F @ F.H == self``.

        For a large operator with no structure and no affordable factor, each product with F is a Lanczos iteration,
        accurate to about 1%.
        """
        if self._require_square("root()") > definite.LARGE and self._like is None:
            return definite.analyse(self).root()
        return leaves.Explicit(dense.root(self._as_covariance()))

    def _as_covariance(self) -> Array:
        """Return the dense matrix of a semidefinite operator, with as little cancellation as its structure allows."""
        return self._to_factor("root()")

    def _diagonal_terms(self) -> Array:
        """Return the size of the terms that add up to each diagonal entry. Its rounding goes by that."""
        return abs(self.diagonal())

    def _congruence(self, W: Operator) -> Operator:
        """Return ``W @ self @ W.H``."""
        return composite.Congruence(W, self)


from . import composite, leaves, wrapping  # noqa: E402 - they subclass Operator, and its methods return them
