"""What one probe says of each quantity. docs/error-model.md gives the formulas and their bounds."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from .._backends.dense_matrix import DenseMatrix
from .._backends.space import local_dot
from .._backends.system import System
from .._operators import Diagonal, Explicit, Operator, Sparse, Stored
from .._preconditioners.base import Whitening
from .analysis import Analysis
from .probes import Probe, Probes

NEAR_THE_END = 2  # nats, that each eigenvalue just under the least Ritz value may add to a probe's error
OF_ALLOWANCE = 0.15  # for a trace, whose bound is loose and would widen the interval; it falls quickly by then
LOOSEST_SAMPLE, BLIND_SAMPLE = 0.1, 0.003  # its relative error in any variance: at most, and with no estimate to go by

# Given a function that returns a probe's own value, it returns the truncation that the tolerance allows.
Allowance: TypeAlias = Callable[[Callable[[], np.ndarray | None]], float]


class Reading(NamedTuple):
    values: np.ndarray  # their mean over probes is the quantity, but for the truncation
    truncation: np.ndarray  # a bound on that
    controls: np.ndarray  # a row for each value, of numbers that vary with it and have a mean of zero
    is_cut_short: bool


class Quantity(Protocol):
    system: System
    is_relative: bool  # whether it takes its allowance as a share of the estimate
    skew: float  # over the number of probes, the share by which intervals must grow because the values are skewed
    fewest: int  # probes, from which their spread can be trusted

    def read(self, probes: Probes, Z: np.ndarray, allowed: Allowance) -> list[Reading]: ...


class LogDeterminant:
    """zᴴ log(W A Wᴴ) z by Gauss quadrature, less log det M. Known traces of the first two powers are the controls."""

    fewest, skew, is_relative = 8, 0.0, False

    def __init__(self, analysis: Analysis) -> None:
        self.system, self.offset = analysis.whitened, -analysis.whitening.logdet
        self.traces: list[float] = [analysis.size] * analysis.whitening.is_normalised
        if isinstance(A := self.system.A, Sparse):
            values = A.matrix.data.astype(analysis.subject.precise, copy=False)
            self.traces = [A.diagonal().real.sum(dtype=float), local_dot(values, values).real]

    def _value(self, probe: Probe) -> np.ndarray:
        nodes, masses = probe.run().quadrature()
        return np.array([masses @ np.log(nodes) + self.offset])

    def _truncation(self, probe: Probe) -> float:
        run = probe.run()
        return run.smoothed[-1] * (NEAR_THE_END + math.log(run.smallest / probe.least_eigenvalue(run)))

    def read(self, probes: Probes, Z: np.ndarray, allowed: Allowance) -> list[Reading]:
        def is_resolved(_: int, probe: Probe) -> bool:
            most = allowed(lambda: self._value(probe))
            return NEAR_THE_END * probe.run().smoothed[-1] <= most and self._truncation(probe) <= most

        return [self._reading(probe) for probe in probes.run(Z, is_resolved)]

    def _reading(self, probe: Probe) -> Reading:
        run = probe.run()
        nodes, masses = run.quadrature()
        _require_regular(nodes[0], nodes[-1])
        first = run.rho[0] / run.alpha[0]
        moments = np.array([first, first / run.alpha[0] * (1 + run.beta[0])])[: len(self.traces)]
        controls = moments / self.traces - 1
        rounding = probe.eps * (nodes[-1] * masses @ (1 / nodes) + abs(self.offset))
        # The rule is too high by about 1 nat for each eigenvalue that it has left unresolved.
        value = masses @ np.log(nodes) + self.offset - run.smoothed[-1]
        return Reading(
            np.array([value]), np.array([self._truncation(probe) + rounding]), controls[None], probe.is_cut_short
        )


def _require_regular(least: float, largest: float) -> None:
    if least < np.finfo(float).eps * largest:
        raise np.linalg.LinAlgError("A is singular to working precision")


class InverseTrace:
    """yᴴ(W B Wᴴ z), where y solves with z. The same with z for y is the control, since tr(M B) is known."""

    fewest, skew, is_relative = 16, 2.0, False  # a few small eigenvalues can skew the values

    def __init__(self, analysis: Analysis, factors: Sequence[Operator], is_real: bool) -> None:
        system, self.factors, self.is_real = analysis.preconditioned(), factors, is_real
        whitening = analysis.whitening if system is None else Whitening.of_diagonal(np.ones(analysis.size))
        self.system, self.W = system or analysis.whitened, whitening.W
        self.traces = [whitening.M._trace_with(B) if isinstance(B, Stored) else None for B in factors]

    def read(self, probes: Probes, Z: np.ndarray, allowed: Allowance) -> list[Reading]:
        U, system = self.W.H.apply(Z.T), self.system
        images = np.stack([self.W.apply(_times(B, U)).T for B in self.factors], axis=1)
        if not np.all(np.isfinite(images)):
            raise ValueError("B contains NaN or infinity")
        sizes = np.array([[self._size(image) for image in row] for row in images])

        def values(j: int, y: np.ndarray) -> np.ndarray:
            found = np.array([local_dot(y, image) for image in images[j]])
            return found.real if self.is_real else found

        def truncation(j: int, probe: Probe) -> np.ndarray:
            return sizes[j] * (math.sqrt(probe.rho) / probe.least_eigenvalue(probe.run()))

        def is_resolved(j: int, probe: Probe) -> bool:
            return math.hypot(*truncation(j, probe)) <= OF_ALLOWANCE * allowed(lambda: values(j, probe.solution()))

        readings = []
        for j, probe in enumerate(probes.run(Z, is_resolved)):
            found, run, forms = values(j, probe.solution()), probe.run(), values(j, Z[j])
            _require_regular(run.smallest, run.upper_bound)
            rounding = probe.eps * run.upper_bound / run.smallest * abs(found)
            controls = [
                0.0 if trace is None or not size else (form - trace) / size / system.space.size**0.5
                for form, trace, size in zip(forms, self.traces, sizes[j], strict=True)
            ]
            column = np.array(controls)[:, None]
            readings.append(
                Reading(
                    found,
                    truncation(j, probe) + rounding,
                    column if np.iscomplexobj(found) else column.real,
                    probe.is_cut_short,
                )
            )
        return readings

    def _size(self, image: np.ndarray) -> float:
        """Return its norm in M."""
        system = self.system
        parts = (image.real, image.imag) if image.dtype.kind != system.dtype.kind else (image,)
        norms = [system.space.norm(part) for part in parts]
        return math.hypot(*(n * system.M_weight(p.astype(system.dtype), n) for p, n in zip(parts, norms, strict=True)))


def _times(B: Operator, U: np.ndarray) -> np.ndarray:
    """A dense product goes through the same BLAS as those with A."""
    if isinstance(B, Explicit) and B.dtype == U.dtype and B.matrix.flags.forc:
        return DenseMatrix(B.matrix)._apply_transposed(U).T
    return B.apply(U)


class InverseDiagonal:
    """The squares of a sample x whose covariance is the inverse. Unlike z times a solve with z, their noise does not
    grow with the reach of the correlations."""

    fewest, skew, is_relative = 32, 8.0, True

    def __init__(self, analysis: Analysis) -> None:
        self.system, self.whitening, self.subject = analysis.whitened, analysis.whitening, analysis.subject
        self.known = self.whitening.M.diagonal().real

    def read(self, probes: Probes, Z: np.ndarray, allowed: Allowance) -> list[Reading]:
        error = allowed(lambda: None)
        error = min(error, LOOSEST_SAMPLE) if error else BLIND_SAMPLE
        runs = probes.run(Z, lambda _, probe: 2 * math.sqrt(probe.rho) <= error, keeps=True)
        back, subject = self.whitening.W.H, self.subject
        X = back.apply(probes.images(runs, -0.5).T).T
        if subject.storage == "sparse" and isinstance(back, Diagonal):
            # Given its neighbours, an entry has a known variance. Only that of its conditional mean is left to sample.
            own = 1 / subject.diagonal
            values = [own + abs(x - own * (subject.csr @ x)) ** 2 for x in X]
        else:
            values = list(abs(X) ** 2 - abs(back.apply(Z.T).T) ** 2 + self.known)
        none = np.empty((len(self.known), 0))
        return [
            Reading(value, self._truncation(probe, abs(x) ** 2), none, probe.is_cut_short)
            for value, x, probe in zip(values, X, runs, strict=True)
        ]

    def _truncation(self, probe: Probe, squares: np.ndarray) -> np.ndarray:
        """The sample's error has an energy of at most ρ, so each entry is right to √ρ of its standard deviation."""
        run, error = probe.run(), math.sqrt(probe.rho)
        _require_regular(run.smallest, run.upper_bound)
        rounding = probe.eps * run.upper_bound / run.smallest
        if error < 1 / 2:
            return (error * (2 + error) + rounding) / (1 - error) ** 2 * squares
        return squares + self.known * probe.rho / probe.least_eigenvalue(run)
