"""Powers of two that keep the recurrence within the range of its type. They round nothing, so no result depends on
the caller's units."""

import math
from typing import NamedTuple

import numpy as np

from .._arrays import Array, limits, power_of_two

HARMLESS = 2.0**20  # a scale this near to 1 leaves single precision room for any tolerance, and is not worth a pass
DEEPEST = 1e-60  # of the first residual: past the digits of rows that a penalty of 1e40 hides


class Scaling(NamedTuple):
    """The recurrence sees the residual over `unit`, and the caller's M times `M_unit` times `gain`."""

    unit: float = 1.0  # brings the first residual near 1
    M_unit: float = 1.0  # brings M near 1
    gain: float = 1.0  # brings the curvature pᴴA p near 1. It is kept apart, since the product may overflow

    def eigenvalues(self, seen: Array) -> Array:
        """Turn eigenvalues that the recurrence has seen into those of the caller's M A."""
        with np.errstate(over="ignore", under="ignore"):
            return seen / self.gain / self.M_unit

    def as_seen(self, eigenvalue: float) -> float:
        return eigenvalue * self.M_unit * self.gain


def residual_unit(norm: float, dtype: np.dtype) -> float:
    return max(power_of_two(norm), limits(dtype).tiny) if norm else 1.0


def factor_for_M(rho: complex) -> float:
    """Return what to multiply M by, given the first ρ."""
    return _unless_harmless(1 / power_of_two(abs(rho))) if 0 < abs(rho) < math.inf else 1.0


def factor_for_A(alpha: complex, gain_so_far: float, dtype: np.dtype) -> float:
    """Return what to multiply M by, given the first α."""
    factor = _unless_harmless(power_of_two(math.sqrt(abs(alpha))))
    return factor if factor != 1 and limits(dtype).tiny < factor * gain_so_far < limits(dtype).huge else 1.0


def _unless_harmless(factor: float) -> float:
    return 1.0 if 1 / HARMLESS < factor < HARMLESS else factor


def underflow(unit: float, dtype: np.dtype) -> float:
    """Return the residual norm under which inner products of the scaled vectors start to underflow."""
    return unit * max(math.sqrt(HARMLESS * limits(dtype).tiny), DEEPEST)
