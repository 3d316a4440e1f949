"""The vector phases of conjugate gradients, for the arrays of any library."""

from .._arrays import Array, copy_of, zeros_like
from .space import local_dot
from .system import System


class Backend:
    """The vectors of one right-hand side: the residual r, the direction p and the sum s of recent steps.

    The recurrence calls `precondition`, `turn`, `multiply` and `advance`, and sees only scalars. A subclass overrides
    whichever phases it can fuse.
    """

    def __init__(self, system: System) -> None:
        self.system, self.total = system, system.space.total
        self.sums_are_whole = system.on_host and not system.space.distributed  # with no reduction and no wait
        self.gain = 1.0  # the recurrence sees M times this
        self.needs_z = not system.has_cheap_M  # if not, a backend may apply M in passing
        self.r: Array = None
        self.p: Array = None
        self.s: Array = None
        self.q: Array = None  # A p
        self.z: Array = None  # M r
        self.square: Array = None  # rᴴr: this process's share after `advance`, and all of it after `precondition`

    def sibling(self) -> "Backend":
        """Return an empty backend of the same kind."""
        return type(self)(self.system)

    def load(self, r: Array, p: Array = None) -> None:
        """Copy in the vectors. The direction defaults to zero, and s is zero."""
        self.r, self.p, self.s = copy_of(r), zeros_like(r) if p is None else copy_of(p), zeros_like(r)
        self.square = None

    def expect(self, steps: float) -> bool:
        """Hear that so many more steps are likely, and convert A if that pays. Return whether it still might."""
        return False

    def flush(self) -> None:
        """Finish deferred work, so that p and s can be read."""

    def rest(self) -> None:
        """Release threads; the next phase takes them again."""

    def take_steps(self) -> Array:
        """Return s, and start it again from zero."""
        self.flush()
        steps, self.s = self.s, zeros_like(self.s)
        return steps

    def precondition(self) -> complex:
        """Set z = M r and return rᴴz. The same reduction completes rᴴr."""
        r = z = self.r
        rho = square = self.dot(r, r) if self.square is None else self.square
        if self.system.M is not None:
            z = self.system.precondition(r)
            rho = self.dot(r, z)
        self.z = z
        self.square, rho = (square, rho) if self.sums_are_whole else self.total(square, rho)
        return rho * self.gain

    def turn(self, beta: complex) -> None:
        """Set p = z + β p."""
        self.p *= beta
        self.p += self.z if self.gain == 1 else self.z * self.gain

    def multiply(self, product: Array = None) -> complex:
        """Set q = A p, unless that `product` is given, and return pᴴq."""
        q = self.q = self.system.times(self.p) if product is None else product
        curvature = self.dot(self.p, q)
        return curvature if self.sums_are_whole else self.total(curvature)[0]

    def advance(self, alpha: complex) -> None:
        """Add α p to s, and take α q from r."""
        self.s += self.p * alpha
        self.r -= self.q * alpha
        self.square = self.dot(self.r, self.r)

    def shift(self, step: Array, product: Array) -> None:
        """Take a step off the recurrence, given its product with A."""
        self.s += step
        self.r -= product
        self.square = self.dot(self.r, self.r)

    dot = staticmethod(local_dot)
