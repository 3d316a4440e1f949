"""Where the vectors of a solve live, and the sums over them."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np

from .._arrays import Array, conj, copy_of, limits, namespace, numpy_dtype, on_device_of, power_of_two, to_host
from .routines import routine

# OpenBLAS threads longer vectors, and its spinning threads then slow every other pool in the process.
BLAS_CHUNK = 8192
# In a larger sum of squares, the terms that underflow do not count.
SAFE_IN_SINGLE, SAFE_IN_DOUBLE = 1e-25, 1e-280


def _suit_blas(u: np.ndarray, v: np.ndarray) -> bool:
    """On a short vector it takes a fraction of the time of NumPy's calls, and it never warns."""
    return u.dtype is v.dtype and u.dtype.char in "dfDF" and 0 < len(u) == len(v) <= BLAS_CHUNK


def plus_multiple(base: Array, factor: float, v: Array) -> Array:
    """Return ``base + factor * v`` as a new vector, which may overflow. `base` is None for zero."""
    if isinstance(base, np.ndarray) and _suit_blas(base, v):
        return routine("axpy", v.dtype)(v, base.copy(), len(v), factor)
    with np.errstate(over="ignore", invalid="ignore"):
        result = v * factor
        if base is not None:
            result += base
    return result


def local_dot(u: Array, v: Array) -> Array:
    """Return uᴴv over this process's entries: a Python number on the host, else a 0-D device array."""
    if not isinstance(u, np.ndarray):
        with np.errstate(all="ignore"):  # some libraries are built on NumPy
            return namespace(u).vecdot(u, v)
    if len(u) <= BLAS_CHUNK:
        return routine("dotc", u.dtype)(u, v) if _suit_blas(u, v) else np.vdot(u, v).item()
    split = len(u) - len(u) % BLAS_CHUNK
    with np.errstate(all="ignore"):
        head = np.vecdot(u[:split].reshape(-1, BLAS_CHUNK), v[:split].reshape(-1, BLAS_CHUNK))
        return (head.sum(dtype=np.result_type(head, float)) + np.vdot(u[split:], v[split:])).item()


class Space:
    """Vectors held whole by one process, on the host or a device. The caller sees them in `shape`."""

    distributed = False
    rank, processes = 0, 1

    def __init__(self, shape: tuple[int, ...], null: Sequence[Array] = ()) -> None:
        self.shape = shape
        self.null = null  # orthonormal vectors that span the null space of A; the solve keeps out of it
        self.size = math.prod(shape)
        self.offset = 0  # of this process's first entry

    def export(self, vector: Array) -> Array:
        """Give a flat vector the caller's form."""
        return vector if len(self.shape) == 1 else namespace(vector).reshape(vector, self.shape)

    def sum(self, local: Array) -> np.ndarray:
        """Add a small array over all processes, and return it on the host."""
        return to_host(local)

    def total(self, *local: Array) -> Sequence[complex]:
        """Add scalars over all processes, with one wait for the device, and return Python numbers."""
        if isinstance(local[-1], (float, complex)):
            return local
        return to_host(namespace(local[0]).stack(local)).tolist()

    def largest(self, local: float) -> float:
        return local

    def together(self) -> AbstractContextManager[None]:
        """Return a context in which an error on one process is an error on all of them."""
        return nullcontext()

    def require_same(self, values: dict[str, object]) -> None:
        """Raise on every process unless all of them hold the same values, and so will take the same branches."""

    def defer(self, error: Exception) -> None:
        """Raise `error` on every process, at the next point that all of them pass."""
        raise error

    def dot(self, u: Array, v: Array) -> complex:
        return self.total(local_dot(u, v))[0]

    def projected(self, v: Array, in_place: bool = False) -> Array:
        """Return v without its part in the null space."""
        if not self.null:
            return v
        v = v if in_place else copy_of(v)
        for null, overlap in zip(self.null, self.total(*[local_dot(null, v) for null in self.null]), strict=True):
            v -= null * overlap
        return v

    def inner(self, left: Array, right: Array) -> Array:
        """Return this process's share of the inner products of the rows of `left` with a vector, or with rows."""
        return conj(left @ conj(right if right.ndim == 1 else right.T))

    def gram(self, left: Array, right: Array) -> np.ndarray:
        """Return those inner products whole, on the host and in double precision."""
        products = self.sum(self.inner(left, right))
        return products.astype(np.result_type(products, float), copy=False)

    def combine(self, coefficients: np.ndarray, rows: Array) -> Array:
        """Form linear combinations of `rows`, in their precision, from coefficients on the host."""
        return on_device_of(rows, coefficients.astype(numpy_dtype(rows), copy=False)) @ rows

    eigh: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]] = staticmethod(np.linalg.eigh)

    def whitening(self, gram: np.ndarray, tolerance: float) -> np.ndarray:
        """Return the T for which the rows T·V are orthonormal, given the Gram matrix of the rows V.

        Combinations whose squared norm is under `tolerance`, with each row of V normalised, are left out.
        The best determined come first.
        """
        sizes = np.sqrt(np.maximum(gram.diagonal().real, 0))
        scales = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
        values, vectors = self.eigh((gram + gram.conj().T) / 2 * scales * scales[:, None])
        kept = np.flatnonzero(values > tolerance)[::-1]
        return (vectors[:, kept] / np.sqrt(values[kept])).T * scales

    def norm(self, v: Array) -> float:
        """Return the 2-norm, also where its square would overflow or underflow."""
        square = self.total(local_dot(v, v))[0].real
        if square < math.inf and (square > SAFE_IN_SINGLE or (square > SAFE_IN_DOUBLE and numpy_dtype(v).char in "dD")):
            return math.sqrt(square)
        xp = namespace(v)
        peak = self.largest(float(xp.max(xp.abs(v))) if v.shape[0] else 0.0)
        if not 0 < peak < math.inf:
            return peak
        unit = max(power_of_two(peak), limits(numpy_dtype(v)).tiny)
        v = v * (1 / unit)
        return unit * math.sqrt(self.dot(v, v).real)

    def noise(self, like: Array, seed: int, period: int | None = None) -> Array:
        """Return a reproducible random vector, whose entries may repeat with a `period`."""
        n = like.shape[0]
        values = _period_of_noise(seed, self.offset, period) if period else _noise(seed, self.offset, n)
        return on_device_of(like, np.resize(values.astype(numpy_dtype(like)), n))


def norm_of_entries(values: Array) -> float:
    """Return the 2-norm of an array of any shape that one process holds."""
    return Space(tuple(values.shape)).norm(namespace(values).reshape(values, (-1,)))


def _noise(seed: int, offset: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, offset]).standard_normal(size)


_period_of_noise = cache(_noise)  # seeding a generator takes as long as a small solve
