"""The vectors of a least-squares problem, whose residual is kept in the space of the data, as in CGLS.

The normal equations' own residual would gather rounding that costs the square of the condition number.
"""

from .._arrays import Array, cast, copy_of
from .._operators.normal_equations import NormalEquations
from .base import Backend
from .system import System


class DataSpaceBackend(Backend):
    def __init__(self, system: System, column: int) -> None:
        super().__init__(system)
        assert isinstance(system.A, NormalEquations)
        self.equations, self.column = system.A.of_column(column), column
        self.misfits: list[Array] = []  # weighted, and over the run's unit; None for zero
        self.images: list[Array] = []  # of the direction, weighted

    def sibling(self) -> Backend:
        return DataSpaceBackend(self.system, self.column)

    def anchor(self, x: Array, unit: float) -> None:
        """Take the misfits from x."""
        self.misfits = [d if d is None else cast(d * (1 / unit), self.system.dtype) for d in self.equations.misfits(x)]

    def residual_of(self, misfits: list[Array]) -> Array:
        return self.system.conform(self.equations.pulled_back(misfits), self.r, "Op")

    def multiply(self, product: Array = None) -> complex:
        self.images = []
        curvature: complex = 0.0
        for term in self.equations.terms:
            image = cast(term.F._apply_vector(self.p), self.system.dtype)
            weighted = term.weighted(image)
            curvature += self.system.space.dot(image, weighted)
            self.images.append(copy_of(weighted))
        return curvature

    def advance(self, alpha: complex) -> None:
        before = self.r
        self._move(self.p * alpha, [image * alpha for image in self.images])
        self.q = (before - self.r) * (1 / alpha)

    def shift(self, step: Array, product: Array) -> None:
        self._move(step, [term.weighted(term.F._apply_vector(step)) for term in self.equations.terms])

    def _move(self, step: Array, changes: list[Array]) -> None:
        self.s += step
        self.misfits = [-change if d is None else d - change for d, change in zip(self.misfits, changes, strict=True)]
        self.r = self.residual_of(self.misfits)
        self.square = self.dot(self.r, self.r)
