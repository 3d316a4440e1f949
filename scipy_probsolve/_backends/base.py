"""The vector phases of conjugate gradients, for the arrays of any library."""

import math
from typing import Any

from .._arrays import Array, copy_of, namespace, zeros_like
from .._operators import Diagonal
from .basis import Basis
from .space import local_dot
from .system import System

Norms = tuple[float, complex | None]


class Backend:
    """The vectors of one right-hand side: the residual r, the direction p and the sum s of recent steps.

    The loop calls `observe`, `advance` and `turn` and sees only scalars. A subclass overrides whichever
    phases it can fuse.
    """

    def __init__(self, system: System) -> None:
        self.system, self.total = system, system.space.total
        self.basis: Basis | None = None  # directions that each new one is made conjugate to
        self.at_hand = system.on_host and not system.space.distributed  # a local sum is the whole one, with no wait
        self.cheap_M = system.M is None or isinstance(system.M, Diagonal)
        self.r: Array = None
        self.p: Array = None
        self.s: Array = None
        self.q: Array = None  # A p
        self.z: Array = None  # M r

    def sibling(self) -> "Backend":
        """Return an empty backend of the same kind."""
        return type(self)(self.system)

    def load(self, r: Array, p: Array = None, s: Array = None) -> None:
        """Copy in the vectors; p and s default to zero."""
        self.r = copy_of(r)
        self.p, self.s = (zeros_like(r), zeros_like(r)) if p is None else (copy_of(p), copy_of(s))

    def expect(self, steps: float) -> None:
        """Hear that the matrix is likely to be used for this many more steps, and convert it if that pays."""

    def flush(self) -> None:
        """Finish deferred work, so that p and s can be read."""

    def rest(self) -> None:
        """Release threads; the next phase takes them again."""

    def take_steps(self) -> Array:
        """Return s, and start it again from zero."""
        self.flush()
        steps, self.s = self.s, zeros_like(self.s)
        return steps

    def observe(self) -> complex:
        """Set q = A p and return pᴴq."""
        return self.accept(self.system.times(self.p))

    def accept(self, q: Array) -> complex:
        """Take q = A p from elsewhere and return pᴴq."""
        self.q = q
        curvature = self.dot(self.p, q)
        return curvature if self.at_hand else self.total(curvature)[0]

    def advance(self, step: complex, skip_below: float) -> Norms:
        """Add step·p to s, take step·q from r, and return what `measure` does."""
        return self.measure(skip_below, self.update(step))

    def measure(self, skip_below: float, square: Any = None) -> Norms:
        """Set z = M r and return rᴴr and rᴴz, in one reduction.

        A costly M is not applied to what looks like the last residual, one with rᴴr under `skip_below`.
        """
        system, r = self.system, self.r
        square = self.dot(r, r) if square is None else square
        if not self.cheap_M and self.at_hand and square.real <= skip_below:
            return square.real, None
        basis = self.basis if self.basis is not None and self.basis.size else None
        if basis is not None and basis.is_due(square.real if self.at_hand else basis.latest_square):
            square = self._orthogonalise(basis)
        z = system.precondition(r)
        rho = square if z is r else self.dot(r, z)
        if basis is None:
            self.z = z
            if not self.at_hand:
                square, rho = self.total(square, rho)
            return square.real, rho
        overlaps = system.space.inner(basis.Y, z)
        if not self.at_hand:
            xp = namespace(overlaps)
            sums = system.space.sum(xp.concat([xp.stack([square, rho]), overlaps]))
            square, rho, overlaps = sums[0].item(), sums[1].item(), sums[2:]
        along = system.space.combine(overlaps, basis.S)
        self.z = z - along if basis.sign > 0 else z + along
        basis.latest_square = square.real
        return square.real, rho

    def _orthogonalise(self, basis: Basis) -> Any:
        """Step along the basis. Rounding leaves a part of r there, which no projected direction can remove."""
        space = self.system.space
        lengths = basis.sign * space.gram(basis.S, self.r)
        basis.slip = math.hypot(*abs(lengths).tolist())
        self.s += space.combine(lengths, basis.S)
        self.r -= space.combine(lengths, basis.Y)
        return self.dot(self.r, self.r)

    def turn(self, gain: float, beta: complex) -> None:
        """Set p = gain·z + beta·p."""
        self.p *= beta
        self.p += self.z if gain == 1 else self.z * gain

    def update(self, step: complex) -> Any:
        """Move s and r, and return the local rᴴr."""
        self.s += self.p * step
        self.r -= self.q * step
        return self.dot(self.r, self.r)

    dot = staticmethod(local_dot)
