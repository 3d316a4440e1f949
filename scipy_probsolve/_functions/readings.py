"""What operators and beliefs ask of a large definite operator. `_operators/definite.py` says what each returns."""

import contextlib
import math
import warnings
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from .._arrays import Array, TooLarge, by_parts, floating, is_complex, limits
from .._operators import Diagonal, Explicit, Operator, Sparse, Stored, definite, dense
from .._operators.base import ANNOUNCED
from .._operators.composite import Congruence, Product
from .._preconditioners.cholesky import Cholesky
from .._solvers.inverse import InverseOperator
from .._solvers.solve import ConvergenceWarning, callers_level
from . import exact
from .analysis import Analysis, checked
from .probes import Probe, Probes
from .public import estimated_logdet
from .sampling import Tolerance

PATIENCE = 30  # seconds, that a reading may spend on a factor before it turns to iterations
LOGDET_TOLERANCE = Tolerance(3e-4, 1.0)
LOGDET_PER_ROW = 3e-4  # nats; a log-determinant near zero gets this in place of the relative tolerance
SOLVE_RTOL = 0.6  # as a power of eps
ROOT_ERROR = 0.01  # relative; a sample that is this near to right is as good as exact
ROOT_GROWTH = 1.5  # of the steps, over which the change of a root's product stands for its error
NUGGET = 0.5  # as a power of eps: what is added to a semidefinite operator, so that no curvature is zero


class Readings:
    def __init__(self, A: Operator) -> None:
        self.A = checked(A)

    @cached_property
    def _analysis(self) -> Analysis:
        return Analysis(self.A)

    @cached_property
    def _factor(self) -> Cholesky | None:
        plan = exact.plan(self._analysis, inverting=self._analysis.subject.storage == "sparse")
        return plan.factor() if plan.seconds < PATIENCE else None

    def logdet(self) -> float:
        if self._factor is not None:
            return exact.logdet(self._factor)[0]
        aim = LOGDET_TOLERANCE._replace(atol=max(LOGDET_TOLERANCE.atol, LOGDET_PER_ROW * self.A.shape[0]))
        return float(estimated_logdet(self._analysis, exact.plan(self._analysis), aim, None, 0).mean[0])

    def inverse(self) -> Operator:
        return self._factor or InverseOperator(self.A, M="auto", rtol=limits(self.A.dtype).eps ** SOLVE_RTOL)

    def inverse_diagonal(self) -> Array:
        if self._factor is None:
            raise TooLarge("the exact diagonal of this inverse would take too long. Use inverse_diagonal")
        return exact.inverse(self._factor, self._analysis.subject)[0].diagonal().astype(floating(self.A.dtype))

    def _lower(self, factor: Cholesky) -> Operator:
        L, order = factor.lower()
        return Explicit(L) if isinstance(L, np.ndarray) else Sparse(sp.csr_array(L)[np.argsort(order)])

    def inverse_root(self) -> Operator:
        if self._factor is not None:
            return Product(self._factor, self._lower(self._factor))
        return Product(self._analysis.whitening.W.H, Power(self._analysis, -0.5, _has_solved))

    def root(self) -> Operator:
        A, n = self.A, self.A.shape[0]
        with contextlib.suppress(np.linalg.LinAlgError):
            if self._factor is not None:
                return self._lower(self._factor)
        if n <= definite.LARGE or (isinstance(A, Explicit) and n <= ANNOUNCED):
            return Explicit(dense.root(A.todense()))
        real = np.finfo(floating(A.dtype)).dtype
        sizes = dense.positive_roots(A.diagonal().real) if isinstance(A, Stored) else np.ones(n, real)
        even = Congruence(Diagonal(1 / sizes), A)
        gain = Analysis(even, None).gain
        analysis = Analysis(even + Diagonal(np.full(n, gain * limits(real).eps ** NUGGET, real)), None)
        return Product(Diagonal(sizes * math.sqrt(analysis.gain)), Power(analysis, 0.5, _has_settled))


def _has_solved(probe: Probe) -> bool:
    """The error of a sample then has so small a share of the energy of any one direction."""
    return probe.rho <= ROOT_ERROR**2 * abs(probe.recurrence.rhos[0]) / len(probe.z)


def _has_settled(probe: Probe) -> bool:
    run, earlier = probe.run(), int(probe.steps / ROOT_GROWTH)
    change = run.coordinates_for(0.5)
    if earlier:
        size = np.linalg.norm(change)
        change[:earlier] -= run.until(earlier).coordinates_for(0.5)
        return bool(np.linalg.norm(change) <= ROOT_ERROR * size)
    return False


class Power(Operator):
    """A power of the whitened matrix, by a Lanczos iteration for each product."""

    _is_dear = True

    def __init__(self, analysis: Analysis, power: float, is_resolved: Callable[[Probe], bool]) -> None:
        self.system, self.power, self.is_resolved = analysis.whitened, power, is_resolved
        super().__init__(self.system.dtype, self.system.A.shape)

    def _adjoint(self) -> Operator:
        return self

    def apply(self, X: Array) -> Array:
        if is_complex(X) and self.dtype.kind != "c":
            return by_parts(self.apply, X)
        probes, out = Probes(self.system), np.empty(X.shape[::-1], self.dtype)
        for start in range(0, X.shape[1], probes.width):
            block = slice(start, start + probes.width)
            peaks = abs(X[:, block]).max(axis=0)
            Z = np.ascontiguousarray((X[:, block] / np.where(peaks > 0, peaks, 1)).T, self.dtype)
            runs = probes.run(Z, lambda _, probe: self.is_resolved(probe), keeps=True)
            if any(probe.is_cut_short for probe in runs):
                message = f"a product with a root is still inexact after {probes.limit} steps"
                warnings.warn(message, ConvergenceWarning, stacklevel=callers_level())
            out[block] = probes.images(runs, self.power) * peaks[:, None]
        return out.T
