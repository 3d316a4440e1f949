"""The belief over a vector."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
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
from .._operators import Diagonal, MatrixLike, Operator
from .._operators.base import is_operator
from .._operators.composite import Scaled
from . import tails
from .covariance import checked_covariance
from .density import Density, density
from .drawing import sample_shape, sampled_variances, standard_noise, times_scale
from .maps import EachColumn, Selection, linear_map
from .sources import Source, Term, bounded, merged

NOT_AN_ARRAY = (
    "a belief is not an array. For W @ belief, write belief.transform(W); for its values, read belief.mean; "
    "for another shape, index it with an array of that shape"
)


class _NotAnArray(TypeError, AttributeError):
    """It is an `AttributeError` too, so that ``hasattr`` still answers."""


class Normal:
    """A Gaussian belief over a vector, whose overall scale may be uncertain.

    It has the linear arithmetic of an array: sums, multiples, indexing and ``@``. Beliefs that come from the same one
    remember that, so ``x - x`` is certain.

    Parameters
    ----------
    mean : array
        The mean, of any shape. It is copied.
    cov : array, sparse matrix or operator
        The covariance of the flattened vector. A scalar, a 1-D array or an array of the mean's shape gives
        independent variances.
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
    __pandas_priority__ = 5000  # above that of a table, which then yields too
    _is_belief = True  # does the same for our operators
    _guess: Sequence[tuple[Array, float]] = ()  # if it is a solver's: vectors and weights that point as its error does

    def __init__(self, mean: Array, cov: MatrixLike, *, scale: float = 1.0, dof: float = math.inf) -> None:
        mean = mean if is_device_array(mean) else np.asarray(mean)
        mean = cast(mean, floating(numpy_dtype(mean)), copy=True)
        if not all_finite(mean):
            raise ValueError("mean contains NaN or infinity")
        if not (scale >= 0 and dof > 0):
            raise ValueError(f"scale must not be negative and dof must be positive, but they are {scale} and {dof}")
        if isinstance(cov, np.ndarray) and cov.shape == tuple(mean.shape):
            cov = cov.ravel()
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
            variances = sampled_variances(self._root, self._mean)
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

    def _noise_dtype(self) -> np.dtype:
        return numpy_dtype(self._mean)

    def _deviations(self, count: int, rng: np.random.Generator) -> Array:
        """Return `count` draws of the deviation from the mean, one a column."""
        noise = standard_noise((self._root.shape[1], count), self._noise_dtype(), rng)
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
            A linear map of the flattened vector. A 1-D array gives a belief over a scalar. If the belief
            has shape (N, k) and W has N columns, W maps each column.

        Returns
        -------
        Normal
            The belief over the image.
        """
        if isinstance(W, Operator) and (solved := W._solve_for(self)) is not None:
            return solved
        xp, size = namespace(self._mean), math.prod(self.shape)
        if len(self.shape) == 2 and np.shape(W)[-1:] == self.shape[:1] and size != self.shape[0]:
            mapping, shape = linear_map(W, self.shape[0], self._mean, "W")
            mean = xp.reshape(copy_of(mapping.apply(self._mean)), (*shape, self.shape[1]))
            return self._mapped(mean, EachColumn(mapping, self.shape[1]))
        mapping, shape = linear_map(W, size, self._mean, "W")
        return self._mapped(xp.reshape(copy_of(mapping._apply_vector(xp.reshape(self._mean, (-1,)))), shape), mapping)

    # Arithmetic. `sources.py` explains how it keeps track of what beliefs share.

    @cached_property
    def _terms(self) -> list[Term]:
        source = Source(self._unit_cov, self.scale, self.dof, "solver" if self._guess else "noise")
        source.guess, source.is_complex = self._guess, is_complex(self._mean)
        return [Term(source)]

    @property
    def _bounded(self) -> list[Term]:
        return bounded(self._terms)

    def _mapped(self, mean: Array, W: Operator) -> Normal:
        return derived.Derived(mean, merged([term.mapped(W) for term in self._terms], W.shape[0]))

    def __matmul__(self, W: MatrixLike) -> Normal:
        if hasattr(W, "_is_belief"):
            return NotImplemented
        W = W if hasattr(W, "shape") else np.asarray(W)
        if len(self.shape) not in (1, 2) or tuple(W.shape[:1]) != self.shape[-1:]:
            raise ValueError(f"cannot multiply a belief of shape {self.shape} by shape {tuple(W.shape)}")
        return self.T.transform(W.T if len(W.shape) > 1 else W).T

    @property
    def T(self) -> Normal:
        """The belief over the transpose."""
        return self if len(self.shape) < 2 else self._picked(np.arange(math.prod(self.shape)).reshape(self.shape).T)

    def __getitem__(self, key: object) -> Normal:
        return self._picked(np.asarray(np.arange(math.prod(self.shape)).reshape(self.shape)[key]))  # type: ignore[call-overload]

    def _picked(self, index: np.ndarray) -> Normal:
        xp, selection = namespace(self._mean), Selection(index.ravel(), math.prod(self.shape), self._mean)
        return self._mapped(xp.reshape(selection._apply_vector(xp.reshape(self._mean, (-1,))), index.shape), selection)

    def _spread_to(self, shape: tuple[int, ...]) -> Normal:
        if shape == self.shape:
            return self
        return self._picked(np.broadcast_to(np.arange(math.prod(self.shape)).reshape(self.shape), shape))

    def sum(self) -> Normal:
        """Return the belief over the sum of all entries."""
        return self.transform(np.ones(math.prod(self.shape), np.finfo(numpy_dtype(self._mean)).dtype))

    def __mul__(self, factor: Array) -> Normal:
        if hasattr(factor, "_is_belief") or is_operator(factor) or sp.issparse(factor):
            return NotImplemented
        if not self.shape and np.ndim(factor):  # an uncertain amplitude of a known pattern
            return self._spread_to(tuple(np.shape(factor))) * factor
        factor, xp = self._constant(factor, "multiply"), namespace(self._mean)
        if isinstance(factor, complex | float):
            terms = [term._replace(factor=term.factor * factor) for term in self._terms]
            return derived.Derived(xp.asarray(self._mean * factor), terms)
        weights = xp.reshape(cast(xp.broadcast_to(factor, self.shape), floating(numpy_dtype(factor)), copy=True), (-1,))
        return self._mapped(self._mean * factor, Diagonal(weights))

    __rmul__ = __mul__

    def __truediv__(self, divisor: Array) -> Normal:
        return NotImplemented if hasattr(divisor, "_is_belief") else self * (1 / self._constant(divisor, "divide"))

    def __neg__(self) -> Normal:
        return self * -1.0

    def _constant(self, values: Array, verb: str) -> Array:
        """Check numbers that are to meet each entry. One alone is returned as Python's, which has no precision."""
        values = values if is_device_array(values) else np.asarray(values)
        if numpy_dtype(values).kind not in "biufc":
            raise TypeError(f"cannot {verb} a belief and values of type {values.dtype}")
        if not all_finite(values):
            raise ValueError(f"cannot {verb} a belief and NaN or infinity")
        shape = tuple(values.shape)
        if len(shape) > len(self.shape) or any(
            n not in (1, m) for n, m in zip(shape[::-1], self.shape[::-1], strict=False)
        ):
            raise ValueError(f"cannot {verb} an array of shape {shape} and a belief of shape {self.shape}")
        if not shape:
            return complex(values) if is_complex(values) else float(values)
        return values if is_device_array(values) else on_device_of(self._mean, values)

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

    def __add__(self, other: Array) -> Normal:
        xp = namespace(self._mean)
        if not hasattr(other, "_is_belief"):
            return derived.Derived(xp.asarray(self._mean + self._constant(other, "add")), self._terms)
        if not isinstance(other, Normal):
            return NotImplemented
        if other.shape != self.shape:
            if other.shape and self.shape and math.prod(other.shape) == math.prod(self.shape):
                raise ValueError(f"cannot add beliefs of shapes {self.shape} and {other.shape}")
            shape = np.broadcast_shapes(self.shape, other.shape)
            return self._spread_to(shape) + other._spread_to(shape)
        return derived.Derived(
            xp.asarray(self._mean + other._mean), merged([*self._terms, *other._terms], math.prod(self.shape))
        )

    __radd__ = __add__

    def __sub__(self, other: Array) -> Normal:
        return self + (-other if hasattr(other, "_is_belief") else self._constant(other, "subtract") * -1.0)

    def __rsub__(self, other: Array) -> Normal:
        return -self + other

    def __getstate__(self) -> dict[str, object]:
        _ = self._terms  # a copy must share them
        return {name: value for name, value in vars(self).items() if name not in ("_root", "_density", "_parts")}

    def __repr__(self) -> str:
        tail = "" if self.dof == math.inf else f", uncertain scale ({self.dof:.2g} degrees of freedom)"
        return f"<Normal of shape {self.shape}, {numpy_dtype(self._mean)}{tail}>"


from . import derived  # noqa: E402 - it subclasses Normal, whose arithmetic returns it
