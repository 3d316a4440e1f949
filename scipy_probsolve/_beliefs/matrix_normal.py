"""The belief over a matrix."""

from __future__ import annotations

import math
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._arrays import (
    Array,
    Seed,
    all_finite,
    cast,
    floating,
    is_device_array,
    namespace,
    numpy_dtype,
    on_device_of,
    refuse_if_huge,
)
from .._backends.space import Space
from .._operators import (
    Diagonal,
    Explicit,
    Kronecker,
    MatrixLike,
    Operator,
    Projected,
    Sparse,
    SymmetricKronecker,
    as_operator,
)
from .._operators.base import is_operator
from .._operators.covariances import covariance_sum, plus_outer
from . import density, tails
from .common_scale import WithCommonScale, symmetric_covariance
from .conditioning import condition
from .covariance import checked_covariance
from .derived import Derived
from .drawing import sample_shape, standard_noise
from .maps import TimesColumns
from .matrix_products import SymmetricProduct
from .normal import Normal
from .sources import Source, Term

SKEW_ROUNDING = 0.6  # as a power of eps: how many times its own rounding a symmetric matrix may be from symmetric


class MatrixNormal:
    """A Gaussian belief over a real N-by-K matrix, with a Kronecker or symmetric Kronecker covariance.

    Parameters
    ----------
    mean : array, sparse matrix or operator, shape (N, K)
        The mean.
    cov : Kronecker or SymmetricKronecker
        The covariance of the row-major vector of entries: ``Kronecker(V, W)`` with V of side N and W of side K,
        or ``SymmetricKronecker(W)``. The factors are positive semidefinite.

    Attributes
    ----------
    mean, cov : LinearOperator
        The mean and the covariance.
    shape : tuple of int
        That of the mean.

    Examples
    --------
    >>> A, S = np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([1.0, 0.0])
    >>> belief = ps.MatrixNormal(np.eye(2), ps.SymmetricKronecker(np.eye(2))).condition(S, A @ S)
    >>> belief.mean.todense()
    array([[2., 1.],
           [1., 1.]])
    >>> belief.variance([0, 0, 1], [0, 1, 1])
    array([0., 0., 1.])
    """

    __array_ufunc__, _is_belief = None, True
    _multiple_of: tuple[MatrixNormal, float] | None = None  # where it is another belief times a factor, plus a constant
    _is_transposed = False  # of its source
    # Only a solver's own posterior has these: the spread of a `WithCommonScale`, the tail of an uncertain scale, and
    # the error that rounding leaves in a product with a unit vector.
    _spread, _dof, _rounding = 0.0, math.inf, 0.0

    def __init__(self, mean: MatrixLike, cov: Kronecker | SymmetricKronecker) -> None:
        mean = as_operator(mean, "mean")
        self.shape: tuple[int, int] = mean.shape
        self._is_symmetric = isinstance(cov, SymmetricKronecker)
        if not isinstance(cov, Kronecker | SymmetricKronecker):
            raise TypeError(f"cov must be a Kronecker or a SymmetricKronecker, not {type(cov).__name__}")
        if "c" in (mean.dtype.kind, cov.dtype.kind):
            raise TypeError("a belief over a matrix must be real: the Hermitian projection is not complex-linear")
        if isinstance(mean, Sparse | Explicit) and mean._like is None:
            mean = as_operator(
                mean.canonical() if isinstance(mean, Sparse) else mean.matrix.astype(floating(mean.dtype))
            )
            if not all_finite(mean.matrix.data if isinstance(mean, Sparse) else mean.matrix):
                raise ValueError("mean contains NaN or infinity")
        self.mean: Operator = mean
        rows, columns = self.shape
        if isinstance(cov, SymmetricKronecker):
            if not cov._has_equal_factors or rows != columns:
                raise ValueError("a symmetric Kronecker covariance needs a square mean and one factor: W ⊗ₛ W")
            W = checked_covariance(
                cov.C if cov.scale == 1 else cov._semidefinite_factor(), rows, name="the factor of cov"
            )
            self._V = self._W = W
            self._spread = cov.spread if isinstance(cov, WithCommonScale) else 0.0
            self.cov: Operator = symmetric_covariance(W, self._spread)
        else:
            self._V, self._W = _two_factors(cov, rows, columns)
            self.cov = Kronecker(self._V, self._W)

    def _with(self, mean: Operator, W: Operator) -> MatrixNormal:
        belief = MatrixNormal.__new__(MatrixNormal)
        V = W if self._is_symmetric else self._V
        cov = symmetric_covariance(W, self._spread) if self._is_symmetric else Kronecker(V, W)
        kept = {name: getattr(self, name) for name in ("shape", "_is_symmetric", "_spread", "_dof", "_rounding")}
        vars(belief).update(kept, mean=mean, cov=cov, _V=V, _W=W)
        return belief

    def _as_prior(self) -> MatrixNormal:
        """Return the Gaussian with the Kronecker covariance alone, which is what a solver conditions."""
        return MatrixNormal(self.mean, SymmetricKronecker(self._W)) if self._spread else self

    def condition(self, S: Array, Y: Array) -> MatrixNormal:
        """Return the belief after observing ``X @ S == Y``.

        Parameters
        ----------
        S : array, shape (K, M) or (K,)
            The directions. They may repeat or depend on each other.
        Y : array, shape (N, M) or (N,)
            Their products.

        Returns
        -------
        MatrixNormal
            The posterior.

        Raises
        ------
        ValueError
            If the observations plainly contradict each other or what the belief is sure of.
        """
        if is_device_array(S) or self.mean._like is not None:
            raise NotImplementedError("condition() works on NumPy arrays only")
        S, Y = _observed(S, self.shape[1], "S"), _observed(Y, self.shape[0], "Y")
        if S.shape[1] != Y.shape[1]:
            raise ValueError(f"S has {S.shape[1]} columns but Y has {Y.shape[1]}")
        return self._with(*condition(self.mean, self._W, S, Y, self._is_symmetric))

    def symmetrize(self) -> MatrixNormal:
        """Return the belief conditioned on symmetry. The covariance must be a multiple of W ⊗ W."""
        n = self.mean._require_square("symmetrize()")
        W = self._W
        if self._V is not W:
            probes = on_device_of(W._like, np.random.default_rng(0).standard_normal((n, 2)))
            left, right = (np.ravel(factor.apply(probes)) for factor in (self._V, W))
            ratio = float(abs(left).max() / (abs(right).max() or 1.0))
            if abs(left - ratio * right).max() > np.finfo(floating(W.dtype)).eps ** 0.6 * abs(left).max():
                raise ValueError(
                    "symmetrize() needs the covariance W ⊗ W; with two factors the result has no Kronecker form"
                )
            W = W if ratio == 1 else W._scaled(math.sqrt(ratio))
        explicit = isinstance(self.mean, Explicit | Sparse)
        mean = (self.mean.matrix + self.mean.matrix.T) / 2 if explicit else (self.mean + self.mean.T) / 2
        return MatrixNormal(mean, SymmetricKronecker(W))

    # Arithmetic.

    @cached_property
    def _source(self) -> Source:
        return Source(self.cov, 1.0, self._dof, "matrix")

    def __matmul__(self, R: Array) -> Normal:
        """Return the belief over ``X @ R``, for a vector or for a matrix of columns."""
        if hasattr(R, "_is_belief"):
            return NotImplemented
        if not is_device_array(R):
            if is_operator(R):
                R = as_operator(R).todense()
            if sp.issparse(R):
                refuse_if_huge(R.shape, np.dtype(float), "A product of a belief with a sparse matrix")
            shape, R = np.shape(R), _observed(R, self.shape[1], "v").copy()
        elif (shape := tuple(R.shape))[:1] != self.shape[1:] or len(shape) > 2:
            raise ValueError(f"v must have {self.shape[1]} rows, but its shape is {shape}")
        xp, (base, factor) = namespace(R), self._multiple_of or (self, 1.0)
        R = xp.reshape(R, (shape[0], math.prod(shape[1:])))
        mean = xp.reshape(self.mean.apply(R), self.shape[:1] + (shape[1:] if R.shape[1] != 1 else ()))
        mapping = TimesColumns(self.shape[0], R, base._covariance_with, base._is_transposed)
        return Derived(mean, [Term(base._source, mapping, factor)])

    def __rmatmul__(self, L: MatrixLike) -> Normal:
        """Return the belief over ``L @ X``."""
        L = L if hasattr(L, "shape") else np.asarray(L)
        return (self.T @ (as_operator(L).T if is_operator(L) else L.T)).T

    @property
    def T(self) -> MatrixNormal:
        """The belief over the transpose."""
        base, factor = self._multiple_of or (self, 1.0)
        if self._is_symmetric:
            return self._related(self.mean.T, self.cov, base, factor)
        return self._related(self.mean.T, Kronecker(self._W, self._V), base._flipped, factor)

    @cached_property
    def _flipped(self) -> MatrixNormal:
        flipped = MatrixNormal(self.mean.T, Kronecker(self._W, self._V))
        vars(flipped).update(_source=self._source, _flipped=self, _is_transposed=not self._is_transposed)
        return flipped

    def _related(self, mean: Operator, cov: Any, base: MatrixNormal, factor: float) -> MatrixNormal:
        related = MatrixNormal(mean, cov)
        related._multiple_of, related._dof = (base, factor), self._dof
        return related

    def __mul__(self, factor: float) -> MatrixNormal:
        if not isinstance(factor, Real):
            return NotImplemented
        if not math.isfinite(factor := float(factor)):
            raise ValueError("cannot multiply a belief and NaN or infinity")
        (base, earlier), W = self._multiple_of or (self, 1.0), self._W._scaled(abs(factor))
        cov = (
            symmetric_covariance(W, self._spread) if self._is_symmetric else Kronecker(self._V._scaled(abs(factor)), W)
        )
        return self._related(self.mean._scaled(factor), cov, base, earlier * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> MatrixNormal:
        return self * (1 / divisor)

    def __neg__(self) -> MatrixNormal:
        return self * -1.0

    def __add__(self, other: MatrixLike) -> Any:
        """A matrix shifts the mean. A sum of two beliefs has no Kronecker form, and is a `Normal` over all entries."""
        if hasattr(other, "_is_belief"):
            return self[:, :] + (other[:, :] if isinstance(other, MatrixNormal) else other)
        return self._related(self.mean + as_operator(other), self.cov, *(self._multiple_of or (self, 1.0)))

    __radd__ = __add__

    def __sub__(self, other: MatrixLike) -> Any:
        return self + -(other if hasattr(other, "_is_belief") else as_operator(other))

    def __rsub__(self, other: MatrixLike) -> Any:
        return -self + other

    def __getitem__(self, key: Any) -> Normal:
        """Return the belief over the chosen entries."""
        rows, columns = (np.broadcast_to(index, self.shape)[key] for index in np.indices(self.shape, sparse=True))
        refuse_if_huge(np.shape(rows), np.dtype(float), "Indexing a belief over a matrix")
        by_rows = len(np.unique(rows)) < len(np.unique(columns))
        belief, rows, columns = (self.T, columns, rows) if by_rows else (self, rows, columns)
        needed, position = np.unique(columns, return_inverse=True)
        units = sp.eye_array(belief.shape[1], format="csc")[:, needed]
        return (belief @ units)._picked(np.asarray(rows * len(needed) + position.reshape(np.shape(rows))))

    def _covariance_with(self, R: Array) -> tuple[Operator, float]:
        """Return that of X R at unit scale, and the scale."""
        xp, space = namespace(R), Space((self.shape[1],))
        if not (size := space.norm(v := xp.reshape(R, (-1,)))):
            return Diagonal(on_device_of(R, np.zeros(self.shape[0] * R.shape[1], numpy_dtype(R)))), 0.0
        if R.shape[1] > 1:
            weighted = self._W.apply(R / size)
            gram = (R / size).T @ weighted
            if not self._is_symmetric:
                return Kronecker(self._V, (gram + gram.T) / 2), size
            unit, rounding = self._typical_root**2 or 1.0, xp.sum((R / size) ** 2, axis=0)
            cov: Operator = SymmetricProduct(self._W._scaled(1 / unit), weighted / unit, gram / unit, self._spread)
            return cov + Diagonal(np.tile(rounding * (self._rounding / unit) ** 2, self.shape[0])), size * unit
        unit = v * (1 / size)
        weighted, weight = quadratic_form(self._W, unit, space)
        cov = self._V
        if self._is_symmetric and weight:
            cov, weight = plus_outer(cov, weighted * math.sqrt((1 + 2 * self._spread**2) / weight)), weight / 2
        scale = math.sqrt(weight)
        if self._rounding:
            whole = math.hypot(scale * self._typical_root, self._rounding)
            even = Diagonal(xp.full_like(unit, (self._rounding / whole) ** 2))
            cov, scale = covariance_sum(cov._scaled((scale / whole) ** 2), even), whole
        return cov, size * scale

    @cached_property
    def _typical_root(self) -> float:
        return math.sqrt(max(float(self._W.trace()), 0.0) / self.shape[0])

    def _index(self, rows: Array, columns: Array) -> np.ndarray:
        pair = [np.asarray(index) for index in (rows, columns)]
        for index, side in zip(pair, self.shape, strict=True):
            if index.dtype.kind not in "iu" or np.any((index < -side) | (index >= side)):
                raise IndexError(f"entries of a belief of shape {self.shape} need integer indices within it")
        return pair[0].astype(np.intp) % self.shape[0] * self.shape[1] + pair[1].astype(np.intp) % self.shape[1]

    def covariance(self, first: tuple[Array, Array], second: tuple[Array, Array]) -> Array:
        """Return the covariances of chosen entries.

        Parameters
        ----------
        first, second : tuple of (rows, columns)
            Indices or arrays of indices. All four are broadcast together.

        Returns
        -------
        array
            The covariance of ``X[first]`` with ``X[second]``, entry by entry.
        """
        left, right = np.broadcast_arrays(self._index(*first), self._index(*second))
        values = self.cov.entries(left.ravel(), right.ravel())
        return namespace(values).reshape(values, left.shape)[()]

    def variance(self, rows: Array, columns: Array) -> Array:
        """Return the variances of the entries ``X[rows, columns]``."""
        values = self.covariance((rows, columns), (rows, columns))
        return namespace(values).clip(values, 0.0, None)

    def sample(self, size: int | tuple[int, ...] | None = None, rng: Seed = None) -> Array:
        """Draw dense samples, or refuse at once if they are huge.

        Parameters
        ----------
        size : int or tuple of int, optional
            How many. The default is one, with no axis of its own.
        rng : numpy.random.Generator or seed, optional
            The source of randomness.

        Returns
        -------
        array, shape (size, N, K)
            The samples.
        """
        shape, dtype = (*sample_shape(size), *self.shape), floating(self.mean.dtype, self.cov.dtype)
        refuse_if_huge(shape, dtype, "sample()")
        root, rng = self.cov.root(), np.random.default_rng(rng)
        noise = standard_noise((math.prod(shape[:-2]), root.shape[1]), dtype, rng)
        noise *= tails.scales(self._dof, len(noise), rng)[:, None]
        deviations = root._apply_transposed(on_device_of(root._like, noise).T)
        return self.mean.todense() + namespace(deviations).reshape(deviations, shape)

    def logpdf(self, X: Array) -> Array:
        """Return the log-density, on the support where the covariance is singular.

        Parameters
        ----------
        X : array, shape (N, K) or (..., N, K)
            Where to evaluate it.

        Returns
        -------
        float or ndarray
            Minus infinity off the support. Volume on the support is that of the Frobenius norm.
        """
        X = X.toarray() if sp.issparse(X) else np.asarray(X)
        if X.shape[-2:] != self.shape or X.dtype.kind not in "biuf" or not all_finite(X):
            raise ValueError(
                f"X must hold finite real matrices of shape {self.shape}, but it is {X.dtype} of shape {X.shape}"
            )
        mean, rows = self.mean.todense(), density.support(self._V)
        columns = rows if self._V is self._W else density.support(self._W)
        whitening, deviation = Kronecker(rows.whitening, columns.whitening), (X - mean).reshape(-1, mean.size)
        E = whitening._apply_transposed(deviation.T).reshape(X.shape)
        kept, (a, b) = rows.kept[:, None] & columns.kept, (int(side.kept.sum()) for side in (rows, columns))
        blur = np.outer(
            *(np.sqrt(side.whitening._squared_row_norms(np.ones(len(side.kept)))) for side in (rows, columns))
        )
        rounding = np.finfo(floating(X.dtype)).eps * np.maximum(abs(X), abs(mean)).max(axis=(-2, -1), keepdims=True)
        supported = density.is_on_support(np.where(kept, 0.0, E), blur * rounding, (-2, -1))
        if self._is_symmetric:
            skew = abs((X - mean) - (X - mean).swapaxes(-1, -2))
            supported &= np.all(skew <= rounding / np.finfo(floating(X.dtype)).eps ** SKEW_ROUNDING, axis=(-2, -1))
            dimension, logdet = a * (a + 1) // 2, (a + 1) * rows.logdet
        else:
            dimension, logdet = a * b, b * rows.logdet + a * columns.logdet
        distance = np.sum(np.where(kept, E, 0.0) ** 2, axis=(-2, -1))
        if self._spread:  # in these coordinates, the common term lies along the identity
            along = np.einsum("...ii,i", E, rows.kept) ** 2
            distance = np.maximum(distance - along * self._spread**2 / (1 + a * self._spread**2), 0)
            logdet += math.log1p(a * self._spread**2)
        return np.where(supported, tails.log_density(distance, dimension, self._dof) - logdet / 2, -np.inf)[()]

    def __repr__(self) -> str:
        return f"<MatrixNormal of shape {self.shape}, {'symmetric ' if self._is_symmetric else ''}Kronecker covariance>"


def quadratic_form(W: Operator, v: Array, space: Space) -> tuple[Array, float]:
    """Return W v and vᵀW v. Where v is nearly known, only the factored form of W keeps their digits."""
    if not isinstance(W, Projected):
        weighted = W._apply_vector(v)
        return weighted, max(space.dot(cast(v, numpy_dtype(weighted)), weighted).real, 0.0)
    projector = W.projector()
    weighted, weight = quadratic_form(W.prior, projector.H._apply_vector(v), space)
    return projector._apply_vector(weighted), weight


def _two_factors(cov: Kronecker, rows: int, columns: int) -> tuple[Operator, Operator]:
    """Group the factors into one for the rows and one for the columns."""
    for split in range(1, len(cov.factors)):
        V, W = (part[0] if len(part) == 1 else Kronecker(*part) for part in (cov.factors[:split], cov.factors[split:]))
        if V.shape == (rows, rows) and W.shape == (columns, columns):
            checked = checked_covariance(W, columns, name="the second factor of cov")
            return checked if V is W else checked_covariance(V, rows, name="the first factor of cov"), checked
    shapes = [factor.shape for factor in cov.factors]
    raise ValueError(f"a mean of shape {(rows, columns)} needs factors of sides {rows} and {columns}, not {shapes}")


def _observed(values: Array, rows: int, name: str) -> np.ndarray:
    values = values.toarray() if sp.issparse(values) else np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be real, as a belief over a matrix is, but its dtype is {values.dtype}")
    if values.ndim not in (1, 2) or len(values) != rows:
        raise ValueError(f"{name} must have {rows} rows, but its shape is {values.shape}")
    if not all_finite(values):
        raise ValueError(f"{name} contains NaN or infinity")
    return cast(values[:, None] if values.ndim == 1 else values, floating(values.dtype))
