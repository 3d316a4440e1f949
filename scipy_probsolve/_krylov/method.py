"""What the driver asks of an iteration, and the ways in which an iteration interrupts it."""

from typing import NamedTuple, Protocol

import numpy as np

from .._arrays import Array
from .._backends.system import System
from .evidence import Evidence, Outcome


class Measurement(NamedTuple):
    """An estimate with its true residual. Success is judged on one of these, and returns its x."""

    x: Array  # None for zero
    residual: Array
    norm: float


@np.errstate(over="ignore", invalid="ignore")
def measure(system: System, b: Array, x: Array) -> Measurement:
    residual = system.space.projected(b - system.times(x), in_place=True)
    return Measurement(x, residual, system.space.norm(residual))


def measure_start(system: System, b: Array, b_norm: float, x0: Array) -> Measurement:
    """Measure `x0`. Zero takes no product, and is the start wherever b is zero."""
    return Measurement(None, b, b_norm) if x0 is None or not b_norm else measure(system, b, x0)


def is_far_off(norm: float, b_norm: float, eps: float) -> bool:
    """Tell whether a residual is so large that its rounding takes half the digits of b."""
    return norm * eps**0.5 > b_norm


class Method(Protocol):
    """Moves x for one right-hand side. It never decides when to stop."""

    system: System
    b: Array
    b_norm: float
    products: int  # with A, for any purpose

    def measure(self, x: Array) -> Measurement:
        """Compute the true residual of x."""

    def restart(self, start: Measurement, afresh: bool = False) -> None:
        """Start, or start again, from a true residual. With `afresh`, what the run has seen is worthless."""

    def step(self) -> float:
        """Move x, and return the norm of the recursive residual. It may raise an `Interruption`."""

    def estimate(self) -> Array:
        """Return x, as a new array."""

    def salvage(self) -> Array:
        """Return the latest x that is finite."""

    def compare(self, measured: Measurement) -> float:
        """Return the distance between the recursive residual and the true one at the present x."""

    def expect(self, steps: float) -> bool:
        """Hear how many more steps are likely, and return whether later forecasts are of use."""

    def rest(self) -> None:
        """Release what only a running iteration needs."""

    def freeze(self, x: Array, outcome: Outcome, copy: bool) -> Evidence:
        """Return all that the run has found. Without `copy`, that is valid only until the next step."""


class Interruption(Exception):
    pass


class Breakdown(Interruption):
    """No further step is defined. If all values were `finite`, the cause is worth a few products to find."""

    def __init__(self, why: str, finite: bool = False) -> None:
        self.why, self.finite = why, finite


class Halt(Interruption):
    """The method cannot go on, though nothing is wrong with x."""

    def __init__(self, why: str) -> None:
        self.why = why


class Exhausted(Interruption):
    """A step has left the residual `norm`, and more steps from it would gain nothing."""

    def __init__(self, norm: float) -> None:
        self.norm = norm


class Misled(Exhausted):
    """The same, because of what the method took over from elsewhere. It has dropped that, and must start afresh."""
