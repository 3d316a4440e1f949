"""The belief over a vector."""

from __future__ import annotations

import math
import operator
import sys
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import scipy.sparse as sp

from .._arrays import (
    Array,
    Seed,
    TooLarge,
    all_finite,
    cast,
    copy_of,
    epsilon,
    floating,
    is_complex,
    is_device_array,
    namespace,
    numpy_dtype,
    on_device_of,
    refuse_if_huge,
)
from .._operators import MatrixLike, Operator, as_operator
from .._operators.base import is_operator
from .._operators.composite import Scaled
from . import tails
from .covariance import checked_covariance
from .density import Density, density

SAMPLED_BLOCKS, SAMPLES_IN_A_BLOCK = 32, 16  # 512 samples give a standard deviation to 3%
NOT_AN_ARRAY = "a belief is not an array. For W @ belief, write belief.transform(W); for its values, read belief.mean"


class _NotAnArray(TypeError, AttributeError):
    """It is an `AttributeError` too, so that ``hasattr`` still answers."""


class Normal:
    """A Gaussian belief over a vector, whose overall scale may be uncertain.

    Parameters
    ----------
    mean : array
        The mean, of any shape. It is copied.
    cov : array, sparse matrix or operator
        The covariance of the flattened vector. A scalar or a 1-D array gives independent variances.
    scale : float, optional
        The belief's covariance is ``scale**2 * cov``. Held apart, it keeps `std` finite where `var` overflows.
    dof : float, optional
        Degrees of freedom. If finite, the scale is uncertain and the belief has the tails of Student's t:
        `cov`, `var` and `std` are those at the median scale, while `interval` and `sample` include its spread.

    Attributes
    ----------
    scale, dof : float
        As given.

    Examples
    --------
    >>> belief = ps.Normal([1.0, 2.0], np.diag([4.0, 9.0]))
    >>> belief.std
    array([2., 3.])
    >>> total = np.ones((1, 2)) @ belief
    >>> total.mean, total.var.round(9)
    (array([3.]), array([13.]))
    """

    __array_ufunc__ = None  # makes ``array @ belief`` and ``array + belief`` come here
    _is_belief = True  # does the same for our operators

    def __init__(self, mean: Array, cov: MatrixLike, *, scale: float = 1.0, dof: float = math.inf) -> None:
        mean = mean if is_device_array(mean) else np.asarray(mean)
        mean = cast(mean, floating(numpy_dtype(mean)), copy=True)
        if not all_finite(mean):
            raise ValueError("mean contains NaN or infinity")
        if not (scale >= 0 and dof > 0):
            raise ValueError(f"scale must not be negative and dof must be positive, but they are {scale} and {dof}")
        self._set(mean, checked_covariance(cov, math.prod(mean.shape), mean), scale, dof)

    def _set(self, mean: Array, unit_cov: Operator, scale: float, dof: float) -> None:
        self._mean, self._unit_cov, self.scale, self.dof = mean, unit_cov, float(scale), float(dof)

    @classmethod
    def _unchecked(cls, mean: Array, unit_cov: Operator, scale: float = 1.0, dof: float = math.inf) -> Normal:
        """Build a belief from parts that are known to be valid, with no copy."""
        belief = cls.__new__(cls)
        belief._set(mean, unit_cov, scale, dof)
        return belief

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the mean."""
        return tuple(self._mean.shape)

    @property
    def mean(self) -> Array:
        """The mean."""
        return copy_of(self._mean)

    @property
    def cov(self) -> Operator:
        """The covariance of the flattened vector, as a ``LinearOperator``."""
        return self._unit_cov if self.scale == 1 else Scaled(self._unit_cov, self.scale * self.scale)

    @cached_property
    def _unit_std(self) -> Array:
        try:
            variances = self._unit_cov.diagonal()
        except TooLarge:
            variances = _sampled_variances(self._root, self._mean)
        xp = namespace(variances)
        variances = xp.real(variances) if is_complex(variances) else variances
        variances = cast(variances, np.finfo(floating(numpy_dtype(self._mean))).dtype)
        return xp.reshape(xp.sqrt(xp.clip(variances, 0.0, None)), self.shape)

    @property
    def std(self) -> Array:
        """The standard deviation of each entry.

        Where the exact one would take a product for each entry of a very large covariance, or a solve for each entry of
        a large one, it is estimated from samples, to about 3%.
        """
        return times_scale(self._unit_std, self.scale)

    @property
    def var(self) -> Array:
        """The variance of each entry: the diagonal of `cov`."""
        with np.errstate(over="ignore", under="ignore"):
            return self.std**2

    def _half_width(self, confidence: float) -> Array:
        share = math.sqrt(0.5) if is_complex(self._mean) else 1.0
        return times_scale(self._unit_std, self.scale * share * tails.half_width(confidence, self.dof))

    def interval(self, confidence: float = 0.95) -> tuple[Array, Array]:
        """Return the ends of a central interval for each entry.

        Parameters
        ----------
        confidence : float, optional
            The probability that an entry lies in its interval, between 0 and 1.

        Returns
        -------
        low, high : array
            For a complex belief, they bound the real and imaginary parts separately.
        """
        tails.require_confidence(confidence)
        half = self._half_width(confidence)
        if is_complex(self._mean):
            half = cast(half, numpy_dtype(self._mean))
            if is_device_array(half):
                half = half * (1 + 1j)
            else:  # a complex product would turn infinity into NaN
                half = np.asarray(half)
                half.imag = half.real
        return self._mean - half, self._mean + half

    @cached_property
    def _root(self) -> Operator:
        return self._unit_cov.root()

    def _deviations(self, count: int, rng: np.random.Generator) -> Array:
        """Return `count` draws of the deviation from the mean, one a column."""
        dtype = numpy_dtype(self._mean)
        noise = standard_noise((self._root.shape[1], count), dtype, rng)
        noise *= tails.scales(self.dof, count, rng)
        return times_scale(self._root.apply(on_device_of(self._mean, noise)), self.scale)

    def sample(self, size: int | tuple[int, ...] | None = None, rng: Seed = None) -> Array:
        """Draw samples.

        Parameters
        ----------
        size : int or tuple of int, optional
            How many. The default is one, with no axis of its own.
        rng : numpy.random.Generator or seed, optional
            The source of randomness.

        Returns
        -------
        array
            The samples, along the leading axis.
        """
        leading = sample_shape(size)
        refuse_if_huge((*leading, *self.shape), numpy_dtype(self._mean), "sample()")
        deviations = self._deviations(math.prod(leading), np.random.default_rng(rng))
        deviations = namespace(deviations).reshape(deviations.T, (*leading, *self.shape))
        return self._mean + cast(deviations, numpy_dtype(self._mean))

    @cached_property
    def _density(self) -> Density:
        return density(self._unit_cov)

    def logpdf(self, x: Array) -> Array:
        """Return the log-density. With a finite `dof`, it is that of Student's t.

        Up to 2,000 entries the covariance may be singular, and the density is then that on its support. For a larger
        one with no structure and no affordable factor, the log-determinant is an estimate to about 3·10⁻⁴ of its size,
        and the same for every x.

        Parameters
        ----------
        x : array
            Where to evaluate it: the shape of the mean, after any leading axes.

        Returns
        -------
        float or ndarray
            Minus infinity off the support.
        """
        deviations, rounding, leading = self._deviations_of(x)
        return self._log_density(deviations, rounding).reshape(leading)[()]

    def _deviations_of(self, x: Array) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
        """Return the deviations from the mean as columns, the rounding in each, and the leading shape of x."""
        if is_device_array(self._mean):
            raise NotImplementedError("logpdf() works on NumPy arrays only")
        x, kinds = np.asarray(x), "biufc" if is_complex(self._mean) else "biuf"
        leading = x.shape[: max(x.ndim - len(self.shape), 0)]
        if x.shape != leading + self.shape or x.dtype.kind not in kinds or not all_finite(x):
            raise ValueError(
                f"x must be finite, like the mean, of shape {self.shape}, but it is {x.dtype} of shape {x.shape}"
            )
        rows, mean = x.reshape(math.prod(leading), self._mean.size), self._mean.ravel()
        return (rows - mean).T, epsilon(x) * np.maximum(abs(rows), abs(mean)).max(axis=1, initial=0), leading

    def _log_density(self, deviations: np.ndarray, rounding: np.ndarray) -> np.ndarray:
        if not 0 < self.scale < math.inf:
            return np.where(deviations.any(axis=0) | bool(self.scale), -np.inf, 0.0)
        (dimension, logdet, distances), parts = self._density, 1 + is_complex(self._mean)
        squares = parts * distances(deviations / np.float64(self.scale), rounding / np.float64(self.scale))
        logdet += dimension * (2 * math.log(self.scale) - math.log(parts))
        return tails.log_density(squares, parts * dimension, self.dof) - parts * logdet / 2

    def transform(self, W: MatrixLike) -> Normal:
        """Return the belief over ``W @ x``.

        ``W @ belief`` is the same for arrays, sparse matrices and this package's operators. SciPy's and PyLops'
        operators never yield to their operand, so with them it raises ``TypeError``.

        Parameters
        ----------
        W : array, sparse matrix or operator
            A linear map of the flattened vector. A 1-D array gives a belief over a scalar. In the belief
            over several right-hand sides, W maps each column.

        Returns
        -------
        Normal
            The belief over the image.
        """
        xp = namespace(self._mean)
        W, shape = linear_map(W, math.prod(self.shape), self._mean, "W")
        mean = xp.reshape(copy_of(W._apply_vector(xp.reshape(self._mean, (-1,)))), shape)
        if is_complex(mean) and not is_complex(self._mean):
            return ComplexImage(mean, W, self)
        return Normal._unchecked(mean, self._unit_cov._congruence(W), self.scale, self.dof)

    def __rmatmul__(self, W: MatrixLike) -> Normal:
        return self.transform(W)

    # Other libraries' operators take their operand for an array. SciPy's converts it, and PyLops' asks for `ravel`.

    def __array__(self, dtype: object = None, copy: object = None) -> np.ndarray:
        if not sp.issparse(sys._getframe(1).f_locals.get("self")):
            raise TypeError(NOT_AN_ARRAY)
        return np.empty((), object)  # makes a sparse matrix, which converts its operand too, yield to `__rmatmul__`

    if not TYPE_CHECKING:  # it would make every name look valid

        def __getattr__(self, name: str) -> NoReturn:
            if name in ("ndim", "ravel", "reshape"):
                raise _NotAnArray(NOT_AN_ARRAY)
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __add__(self, shift: Array) -> Normal:
        if isinstance(shift, Normal):
            return NotImplemented
        shifted = type(self).__new__(type(self))
        vars(shifted).update(
            vars(self), _mean=self._mean + (shift if is_device_array(self._mean) else np.asarray(shift))
        )
        if shifted.shape != self.shape:
            raise ValueError(f"cannot add an array of shape {np.shape(shift)} to a belief of shape {self.shape}")
        return shifted

    __radd__ = __add__

    def __sub__(self, shift: Array) -> Normal:
        return self + (-shift if is_device_array(shift) else -np.asarray(shift))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_root", "_density")}

    def __repr__(self) -> str:
        tail = "" if self.dof == math.inf else f", uncertain scale ({self.dof:.2g} degrees of freedom)"
        return f"<Normal of shape {self.shape}, {numpy_dtype(self._mean)}{tail}>"


class ComplexImage(Normal):
    """A complex map of a real belief. Its variance may sit in either part, so intervals allow all of it in both."""

    def __init__(self, mean: Array, W: Operator, source: Normal) -> None:
        self._set(mean, source._unit_cov._congruence(W), source.scale, source.dof)
        self._W, self._source = W, source

    def _half_width(self, confidence: float) -> Array:
        return super()._half_width(confidence) * math.sqrt(2)

    def logpdf(self, x: Array) -> Array:
        raise NotImplementedError("a complex map of a real belief has no circular density")

    def _deviations(self, count: int, rng: np.random.Generator) -> Array:
        return self._W.apply(self._source._deviations(count, rng))


def _sampled_variances(root: Operator, like: Array) -> Array:
    """Random signs leave no noise in a variance that one entry of the root makes up."""
    rng, xp, dtype, total = np.random.default_rng(0), namespace(like), numpy_dtype(like), 0.0
    for _ in range(SAMPLED_BLOCKS):
        signs = on_device_of(like, rng.choice(np.array([-1, 1], dtype), (root.shape[1], SAMPLES_IN_A_BLOCK)))
        total = total + xp.sum(xp.abs(root.apply(signs)) ** 2, axis=1)
    return total / (SAMPLED_BLOCKS * SAMPLES_IN_A_BLOCK)


def times_scale(values: Array, scale: float) -> Array:
    """Multiply by a scale that may be infinite, or beyond the range of the values' type. Zeros stay zero."""
    if not is_device_array(values):
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            scaled = (values * np.float64(scale)).astype(values.dtype, copy=False)
        return scaled if scale < math.inf else np.where(values == 0, values, scaled)
    return values * scale


def standard_noise(shape: tuple[int, ...], dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    real = np.finfo(dtype).dtype
    if dtype.kind != "c":
        return rng.standard_normal(shape, real)
    return rng.standard_normal((*shape, 2), real).view(dtype)[..., 0] * math.sqrt(0.5)


def sample_shape(size: int | tuple[int, ...] | None) -> tuple[int, ...]:
    shape = () if size is None else tuple(map(operator.index, size if isinstance(size, tuple) else (size,)))
    if any(n < 0 for n in shape):
        raise ValueError(f"size must not be negative, but it is {size}")
    return shape


def linear_map(W: MatrixLike, size: int, like: Array, name: str, copy: bool = True) -> tuple[Operator, tuple[int, ...]]:
    """Check a map of vectors of `size` entries, and return it with the shape of its results.

    A map that is applied later needs a `copy`, in case the caller changes it.
    """
    if not (is_operator(W) or hasattr(W, "ndim")):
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
