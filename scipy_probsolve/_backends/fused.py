"""What the CPU and GPU kernels share: the order in which their fused phases do the work."""

from abc import ABC, abstractmethod

from .._arrays import Array
from .base import Backend
from .system import System


class FusedBackend(Backend, ABC):
    """Three passes an iteration. A diagonal M is applied in passing, so z is never stored, and the
    update of s waits for the next pass over p."""

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.alpha_due: complex = 0.0
        self.turn_due: complex | None = None  # its β
        self.rho: Array = None  # this process's share of rᴴM r, if `advance` has found it

    @abstractmethod
    def run_turn(self, alpha: complex, gain: float, beta: complex, z: Array) -> None:
        """Add α p to s, then set p = gain·z + β p. Where z is None, it is M r for a diagonal M or none."""

    @abstractmethod
    def run_advance(self, alpha: complex) -> tuple[Array, Array]:
        """Take α q from r, and return this process's share of rᴴr and, unless z is needed, of rᴴM r."""

    def load(self, r: Array, p: Array = None) -> None:
        self.alpha_due, self.turn_due, self.rho = 0.0, None, None
        super().load(r, p)

    def take_due(self) -> tuple[complex, float, complex]:
        due = (self.alpha_due, 0.0, 1.0) if self.turn_due is None else (self.alpha_due, self.gain, self.turn_due)
        self.alpha_due, self.turn_due = 0.0, None
        return due

    def flush(self) -> None:
        if self.alpha_due or self.turn_due is not None:
            self.run_turn(*self.take_due(), None)

    def precondition(self) -> complex:
        if self.needs_z or self.rho is None:
            return super().precondition()
        rho, self.z = self.rho, None
        if self.system.space.distributed:
            self.square, rho = self.total(self.square, rho)
        return rho * self.gain

    def turn(self, beta: complex) -> None:
        self.turn_due = beta
        if self.needs_z:  # z may be a buffer that the caller's operator is about to reuse
            self.run_turn(*self.take_due(), self.z)
        self.z = None

    def advance(self, alpha: complex) -> None:
        self.square, self.rho = self.run_advance(alpha)
        self.alpha_due = alpha
