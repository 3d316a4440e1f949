"""An exact factor, from LAPACK or SuperLU, and a forecast of its cost before it is started."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import get_lapack_funcs
from scipy.sparse.linalg import splu

from .._arrays import DENSE_LIMIT_BYTES, Array, is_complex, on_device_of, power_of_two, to_host
from .._backends import count_seconds
from .._backends.routines import routine
from .._operators import Stored
from .base import Preconditioner, raise_indefinite
from .subject import Subject

RUINOUS_SECONDS, RUINOUS_BYTES = 120, 2 * DENSE_LIMIT_BYTES
# A factor with a smaller pivot than this many eps of its diagonal entry is that of a singular matrix. The diagonal
# is then raised by so many eps, or by the next number, which leaves the solve a step or two more to take.
LEAST_PIVOT, SHIFTS = 1e3, {"d": (1e4, 1e6), "f": (1, 100)}
SINGLE_SHIFT = 1e-5  # of the diagonal: more than the rounding of a dense factor in single precision
PANEL = 32  # rows that are scaled at a time, within the cache
TYPICAL_FRONT = 0.9  # the quantile of the rows' widths, which passes over a few hubs
ORDERING_SECONDS, ORDERING_SECONDS_PER_ENTRY = 1.2e-3, 1e-7  # a factor that takes less is not worth a better order

Solve = Callable[[np.ndarray], np.ndarray]
Lower = tuple[np.ndarray | sp.csc_array, np.ndarray]  # a new L, and the order of the unknowns in which A is L Lᴴ


class Factor(NamedTuple):
    solve: Solve
    pivots: np.ndarray  # over their diagonal entries
    lower: Callable[[], Lower]


class Forecast(NamedTuple):
    """The seconds are those of two cores, fitted to grids, meshes and structural matrices."""

    library: str
    seconds: float
    seconds_to_apply: float
    seconds_to_invert: float  # on its own pattern
    entries: float
    factor: Callable[[float], Factor | None]  # takes the share by which to raise the diagonal

    @property
    def is_ruinous(self) -> bool:
        return self.seconds > RUINOUS_SECONDS or 8 * self.entries > RUINOUS_BYTES


class Cholesky(Preconditioner):
    sees_every_eigenvalue = may_be_exact = True

    def __init__(self, subject: Subject, factor: Factor, description: str, is_shifted: bool) -> None:
        super().__init__(subject.A, description)
        self._factored, self.pivots, self.lower = factor
        self._precise, self.sizes, self.found_singular = subject.precise, subject.diagonal, is_shifted

    def _solve(self, r: Array) -> Array:
        return on_device_of(r, self._factored(to_host(r).astype(self._precise, copy=False)))

    def apply(self, X: Array) -> Array:
        if not X.shape[1] or (is_complex(X) and self.dtype.kind != "c") or self._like is not None:
            return super().apply(X)
        return self._solve(X).astype(np.result_type(self.dtype, X.dtype), copy=False)


def dense_seconds(n: int) -> float:
    return 2e-5 + n * n * (3 + n / 450) / 1e9


def forecast(subject: Subject, inverting: bool = False) -> Forecast:
    n = subject.A.shape[0]
    if subject.storage == "dense":
        return Forecast("dense", dense_seconds(n), n * n / 2e9, 2 * dense_seconds(n), n * n, partial(_dense, subject))
    A, given = subject.csr, np.arange(n)
    plans = [_plan_banded(subject, given, int(_widths(A, given).max()))]
    if (cycles := _cycles(A)) < math.inf:
        # Eliminating the chains of a graph that is nearly a tree leaves a dense block of a third of its cycles.
        plans.append(_plan_superlu(subject, None, 2 * A.nnz + (cycles / 3) ** 2, cycles / 6))
    if min(plan.seconds for plan in plans) > ORDERING_SECONDS + ORDERING_SECONDS_PER_ENTRY * A.nnz:
        order = sp.csgraph.reverse_cuthill_mckee(A, symmetric_mode=True)
        fronts = np.sort(_widths(A, np.argsort(order)))
        # Nested dissection ends in a dense block about as wide as the front.
        front = float(fronts[int(TYPICAL_FRONT * n)]) + 1
        entries = A.nnz * (1 + 1.5 * math.log2(front)) + 10 * front**2
        plans += [_plan_banded(subject, order, int(fronts[-1])), _plan_superlu(subject, order, entries, front)]
    return min(
        plans,
        key=lambda plan: (
            plan.is_ruinous,
            plan.seconds + (plan.seconds_to_invert if inverting else 5 * plan.seconds_to_apply),
        ),
    )


def _plan_banded(subject: Subject, order: np.ndarray, band: int) -> Forecast:
    entries = len(order) * (band + 1)
    seconds = 2e-4 + (20 * subject.csr.nnz + entries * (6 + band / 150)) / 1e9
    return Forecast(
        "banded",
        seconds,
        entries / 2e9,
        entries * (30 + band / 4) / 1e9,
        entries,
        partial(_banded, subject, order, band),
    )


def _plan_superlu(subject: Subject, order: np.ndarray | None, entries: float, front: float) -> Forecast:
    seconds = 3e-4 + (35 * entries + 1.7 * front * (front**2 + subject.A.shape[0])) / 1e9
    return Forecast("SuperLU", seconds, entries / 8e8, 1.5 * seconds, 1.5 * entries, partial(_superlu, subject, order))


def _cycles(A: sp.csr_array) -> float:
    """Return how many edges must go for A's graph to be a forest, or infinity if that is more than a few."""
    n = A.shape[0]
    if A.nnz > 4 * n:
        return math.inf
    graph = A if A.dtype == float else sp.csr_array((np.ones(A.nnz), A.indices[: A.nnz].copy(), A.indptr), A.shape)
    return (A.nnz - 3 * n) / 2 + sp.csgraph.connected_components(graph)[0]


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
    count_seconds(planned.seconds)
    eps, shifts = subject.least_eigenvalue, SHIFTS[subject.system.dtype.char.lower()]
    for shift in shifts if subject.space.null else (0, *shifts):
        factor = planned.factor(shift * eps)
        subject.tick()
        if factor is not None and factor.pivots.min() > (0 if shift else LEAST_PIVOT * np.finfo(float).eps):
            return Cholesky(subject, factor, f"cholesky, {planned.library}", shift > 0)
    raise_indefinite("its Cholesky factor has a negative pivot")


def build_in_single(subject: Subject, planned: Forecast) -> Cholesky:
    """A dense factor takes half as long in single precision, and leaves a few steps to take."""
    factor = _dense(subject, SINGLE_SHIFT, np.dtype("F" if subject.precise.kind == "c" else "f"))
    if factor is None:
        return build(subject, planned)
    M = Cholesky(subject, factor, "cholesky, dense, in single precision", False)
    M.sees_every_eigenvalue, M.precision = False, np.dtype("f")
    return M


def _dense(subject: Subject, shift: float, dtype: np.dtype | None = None) -> Factor | None:
    """It factors A over its diagonal, which any precision can hold."""
    assert isinstance(subject.A, Stored)
    matrix, roots = to_host(subject.A.stored_values()), subject.diagonal**-0.5
    columns, copy = matrix.T if matrix.flags.f_contiguous else matrix, np.empty(matrix.shape, dtype or subject.precise)
    for j in range(0, len(roots), PANEL):
        panel = slice(j, j + PANEL)
        np.multiply(columns[panel, j:] * roots[j:], roots[panel, None], out=copy[panel, j:])
    if copy.dtype.kind == "c" and not matrix.flags.f_contiguous:
        np.conjugate(copy, out=copy)
    np.fill_diagonal(copy, 1 + shift)
    potrf, potrs = get_lapack_funcs(("potrf", "potrs"), (copy,))
    L, info = potrf(copy.T, lower=True, clean=False, overwrite_a=True)

    def solve(r: np.ndarray) -> np.ndarray:
        r = (r.T * roots).T
        unit = power_of_two(float(abs(r).max()) or 1.0)
        r, trsv = (r / unit).astype(L.dtype, copy=False), routine("trsv", L.dtype)  # three times as fast on one vector
        z = potrs(L, r, lower=True)[0] if r.ndim == 2 else trsv(L, trsv(L, r, lower=True), lower=True, trans=2)
        return (z.T * (roots * unit)).T

    def lower() -> Lower:
        return np.triu(L.T).T / roots[:, None], np.arange(len(roots))

    return None if info else Factor(solve, L.diagonal().real ** 2, lower)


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

    def lower() -> Lower:
        return sp.dia_array((L, -np.arange(band + 1)), shape=(n, n)).tocsc(), order

    return None if info else Factor(solve, L[0].real ** 2 / subject.diagonal[order], lower)


def _superlu(subject: Subject, order: np.ndarray | None, shift: float) -> Factor | None:
    """Its own ordering can take minutes on a mesh with scattered numbers, so it is given them in `order`."""
    matrix = subject.csr.tocsc() if order is None else subject.csr[order].tocsc()[:, order]
    matrix, diagonal = matrix.astype(subject.precise, copy=False), subject.diagonal[order].ravel()
    if shift:
        matrix = matrix + sp.diags_array(diagonal * (1 + shift) - matrix.diagonal(), format="csc")
    blocking = {"relax": 1, "panel_size": 1} if order is None else {}  # a near tree has no dense blocks to find
    try:
        factors = splu(matrix, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}, **blocking)
    except RuntimeError:  # a pivot is zero
        return None
    if not np.array_equal(factors.perm_r, factors.perm_c):
        return None
    solve = factors.solve if order is None else _reordered(factors.solve, order)
    pivots = factors.U.diagonal().real

    def lower() -> Lower:
        L, inner = sp.csc_array(factors.L, copy=True), np.argsort(factors.perm_c)
        L.data *= np.repeat(np.sqrt(pivots), np.diff(L.indptr))
        return L, inner if order is None else order[inner]

    return Factor(solve, pivots[factors.perm_c] / diagonal, lower)
