"""An exact factor, from LAPACK or SuperLU, and a forecast of its cost before it is started."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import get_lapack_funcs
from scipy.sparse.linalg import splu

from .._arrays import DENSE_LIMIT_BYTES, Array, is_complex, on_device_of, to_host
from .._backends.routines import routine
from .._operators import Stored
from .base import Preconditioner, raise_indefinite
from .subject import Subject

RUINOUS_SECONDS, RUINOUS_BYTES = 120, 2 * DENSE_LIMIT_BYTES
# A factor with a smaller pivot than this many eps of its diagonal entry is that of a singular matrix. The diagonal
# is then raised by so many eps, or by the next number, which leaves the solve a step or two more to take.
LEAST_PIVOT, SHIFTS = 1e3, {"d": (1e4, 1e6), "f": (1, 100)}
TYPICAL_FRONT = 0.9  # the quantile of the rows' widths, which passes over a few hubs

Solve = Callable[[np.ndarray], np.ndarray]
Factor = tuple[Solve, np.ndarray]  # and the pivots over their diagonal entries


class Forecast(NamedTuple):
    """The seconds are those of two cores, fitted to grids, meshes and structural matrices."""

    library: str
    seconds: float
    seconds_to_apply: float
    entries: float
    factor: Callable[[float], Factor | None]  # takes the share by which to raise the diagonal

    @property
    def is_ruinous(self) -> bool:
        return self.seconds > RUINOUS_SECONDS or 8 * self.entries > RUINOUS_BYTES


class Cholesky(Preconditioner):
    sees_every_eigenvalue = True

    def __init__(self, subject: Subject, solve: Solve, description: str, is_shifted: bool) -> None:
        super().__init__(subject.A, description)
        self._factored, self._precise, self.found_singular = solve, subject.precise, is_shifted

    def _solve(self, r: Array) -> Array:
        return on_device_of(r, self._factored(to_host(r).astype(self._precise, copy=False)))

    def apply(self, X: Array) -> Array:
        if not X.shape[1] or (is_complex(X) and self.dtype.kind != "c") or self._like is not None:
            return super().apply(X)
        return self._solve(X).astype(np.result_type(self.dtype, X.dtype), copy=False)


def forecast(subject: Subject) -> Forecast:
    n = subject.A.shape[0]
    if subject.storage == "dense":
        return Forecast("dense", 2e-5 + n * n * (3 + n / 450) / 1e9, n * n / 2e9, n * n, partial(_dense, subject))
    A = subject.csr
    order = sp.csgraph.reverse_cuthill_mckee(A, symmetric_mode=True)
    fronts, given = _widths(A, np.argsort(order)), int(_widths(A, np.arange(n)).max())
    band = min(int(fronts.max()), given)
    entries = n * (band + 1)
    factor = partial(_banded, subject, np.arange(n) if band == given else order, band)
    banded = Forecast("banded", 2e-4 + (20 * A.nnz + entries * (4 + band / 150)) / 1e9, entries / 2e9, entries, factor)
    # Nested dissection ends in a dense block about as wide as the front, and a tree has no fill however wide it is.
    front = min(float(np.quantile(fronts, TYPICAL_FRONT)), band, max(A.nnz - 3 * n, 0)) + 1
    entries = A.nnz * (1 + 1.5 * math.log2(front)) + 10 * front**2
    seconds = 3e-4 + (35 * entries + 1.7 * front * (front**2 + n)) / 1e9
    supernodal = Forecast("SuperLU", seconds, entries / 8e8, 1.5 * entries, partial(_superlu, subject, order))
    return min(banded, supernodal, key=lambda one: (one.is_ruinous, one.seconds + 5 * one.seconds_to_apply))


def _widths(A: sp.csr_array, position: np.ndarray) -> np.ndarray:
    """Return how far each row reaches to the left of the diagonal, once the unknowns are at `position`."""
    first = np.minimum.reduceat(np.append(position[A.indices[: A.nnz]], len(position)), A.indptr[:-1])
    return np.maximum(position - first, 0) * (np.diff(A.indptr) > 0)


def build(subject: Subject, planned: Forecast) -> Cholesky:
    if planned.is_ruinous:
        raise ValueError(
            f"a Cholesky factor of A would take about {8 * planned.entries / 2**30:,.0f} GiB and "
            f"{planned.seconds / 60:,.0f} minutes; use 'auto'"
        )
    eps, shifts = subject.least_eigenvalue, SHIFTS[subject.system.dtype.char.lower()]
    for shift in shifts if subject.space.null else (0, *shifts):
        factor = planned.factor(shift * eps)
        subject.tick()
        if factor is not None and factor[1].min() > (0 if shift else LEAST_PIVOT * np.finfo(float).eps):
            return Cholesky(subject, factor[0], f"cholesky, {planned.library}", shift > 0)
    raise_indefinite("its Cholesky factor has a negative pivot")


def _dense(subject: Subject, shift: float) -> Factor | None:
    assert isinstance(subject.A, Stored)
    matrix = to_host(subject.A.stored_values())
    copy = np.array(matrix if matrix.flags.f_contiguous else matrix.T, subject.precise, order="F")
    if copy.dtype.kind == "c" and not matrix.flags.f_contiguous:
        np.conjugate(copy, out=copy)
    np.fill_diagonal(copy, subject.diagonal * (1 + shift))
    potrf, potrs = get_lapack_funcs(("potrf", "potrs"), (copy,))
    L, info = potrf(copy, lower=True, clean=False, overwrite_a=True)

    def solve(r: np.ndarray) -> np.ndarray:
        if r.ndim == 2:
            return potrs(L, r, lower=True)[0]
        trsv = routine("trsv", L.dtype)  # three times as fast on one vector
        return trsv(L, trsv(L, r, lower=True), lower=True, trans=2, overwrite_x=True)

    return None if info else (solve, L.diagonal().real ** 2 / subject.diagonal)


def _reordered(solve: Solve, order: np.ndarray) -> Solve:
    position = np.argsort(order)
    return lambda r: solve(r[order])[position]


def _banded(subject: Subject, order: np.ndarray, band: int, shift: float) -> Factor | None:
    A, position, n = subject.csr, np.argsort(order), len(order)
    columns = position[A.indices[: A.nnz]]
    below = np.repeat(position, np.diff(A.indptr)) - columns
    is_lower, bands = (below > 0) & (below <= band), np.zeros(n * (band + 1), subject.precise)
    np.add.at(bands, (columns * (band + 1) + below)[is_lower], A.data[: A.nnz][is_lower].astype(bands.dtype))
    bands[:: band + 1] = subject.diagonal[order] * (1 + shift)
    pbtrf, pbtrs = get_lapack_funcs(("pbtrf", "pbtrs"), (bands,))
    L, info = pbtrf(bands.reshape(n, band + 1).T, lower=True, overwrite_ab=True)
    solve = _reordered(lambda r: pbtrs(L, r, lower=True)[0], order)
    return None if info else (solve, L[0].real ** 2 / subject.diagonal[order])


def _superlu(subject: Subject, order: np.ndarray, shift: float) -> Factor | None:
    """Its own ordering can take minutes on a mesh with scattered numbers, so it is given them in `order`."""
    matrix, diagonal = subject.csr[order].astype(subject.precise, copy=False).tocsc()[:, order], subject.diagonal[order]
    if shift:
        matrix = matrix + sp.diags_array(diagonal * (1 + shift) - matrix.diagonal(), format="csc")
    try:
        factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    except RuntimeError:  # a pivot is zero
        return None
    if not np.array_equal(factors.perm_r, factors.perm_c):
        return None
    return _reordered(factors.solve, order), factors.U.diagonal().real[factors.perm_c] / diagonal
