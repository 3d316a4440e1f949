"""What every model of the error in x gives."""

from abc import ABC, abstractmethod

from .._backends.space import Space
from .._beliefs.normal import Normal
from .._krylov.evidence import Evidence
from .._operators import Operator


class ErrorEstimate(ABC):
    energy: float  # the medians of the error's two norms, in the caller's units
    l2: float
    dof: float  # the tail of their common scale

    def __init__(self, evidence: Evidence, space: Space) -> None:
        self.x, self.space = evidence.x, space
        self.x_norm = space.norm(self.x)

    @abstractmethod
    def belief(self) -> Normal:
        """Return the belief over the solution."""

    def image_size(self, W: Operator, mean_gain: float) -> float:
        """Return the median of ‖W e‖, given the factor by which W stretches white noise."""
        return self.space.norm(self.belief().transform(W).std.ravel())
