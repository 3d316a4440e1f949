"""What the CPU and GPU kernels share: the order in which their fused phases do the work."""

from abc import ABC, abstractmethod

from .._arrays import Array
from .base import Backend, Norms
from .system import System


class FusedBackend(Backend, ABC):
    """Three passes an iteration. A diagonal M is applied in passing, so z is never stored, and the
    update of s waits for the next pass over p."""

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.step_due: complex = 0.0
        self.turn_due: tuple[float, complex] | None = None

    @abstractmethod
    def run_turn(self, step: complex, gain: float, beta: complex, z: Array) -> None:
        """Add step·p to s, then set p = gain·z + beta·p. Where z is None, it is M r for a diagonal M or none."""

    @abstractmethod
    def run_advance(self, step: complex) -> tuple[complex, complex]:
        """Take step·q from r, and return the local rᴴr and, for a diagonal M or none, rᴴM r."""

    def load(self, r: Array, p: Array = None, s: Array = None) -> None:
        self.step_due, self.turn_due = 0.0, None
        super().load(r, p, s)

    def take_due(self) -> tuple[complex, float, complex]:
        gain, beta = self.turn_due or (0.0, 1.0)
        step, self.step_due, self.turn_due = self.step_due, 0.0, None
        return step, gain, beta

    def flush(self) -> None:
        if self.step_due or self.turn_due:
            self.run_turn(*self.take_due(), None)

    def advance(self, step: complex, skip_below: float) -> Norms:
        square, rho = self.run_advance(step)
        self.step_due = step
        if not self.cheap_M or self.basis is not None:
            return self.measure(skip_below, square)
        self.z = None
        if self.system.space.distributed:
            square, rho = self.total(square, rho)
        return square.real, rho

    def turn(self, gain: float, beta: complex) -> None:
        self.turn_due = gain, beta
        if self.z is not None:  # it may be a buffer that the caller's operator is about to reuse
            self.run_turn(*self.take_due(), self.z)
            self.z = None
