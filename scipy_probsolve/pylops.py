"""Conjugate gradients as a solver class in PyLops' style. Importing this module loads PyLops."""

from typing import Any

import numpy as np
from pylops.optimization.basesolver import Solver

from ._arrays import Array, floating, namespace
from ._krylov.checkpoints import FEW
from ._solvers.cg import RepeatedSolver
from ._solvers.posterior import Posterior, Result, result, snapshot

__all__ = ["CG"]


class CG(Solver):
    """`scipy_probsolve.cg`, one step at a time, with PyLops' ``Callbacks``.

    Parameters
    ----------
    Op : pylops.LinearOperator
        Hermitian and definite.
    callbacks : list of pylops.optimization.callback.Callbacks, optional
        Told of each setup, step and run. One that sets its ``stop`` ends the run.

    Attributes
    ----------
    iiter : int
        The steps taken.
    cost : list of float
        The norm of the residual at the start and after each step.

    Examples
    --------
    >>> import pylops
    >>> from scipy_probsolve.pylops import CG
    >>> solver = CG(pylops.Diagonal(np.arange(1.0, 5)))
    >>> x = solver.step(solver.setup(np.ones(4)))
    >>> x = solver.run(x)
    >>> x, info, posterior = solver.finalize()
    >>> info, solver.iiter
    (0, 4)
    """

    def setup(self, y: Array, x0: Array = None, niter: int | None = None, show: bool = False, **options: Any) -> Array:
        """Check the problem and return the start. `options` are `cg`'s keywords, with `niter` for ``maxiter``."""
        if "callback" in options or "progress" in options:
            raise TypeError("this class is watched through its callbacks and show, not through callback or progress")
        self._solve = RepeatedSolver(self.Op, **{"x0": x0, "maxiter": niter, **options}).start(y)
        self.y, self.ncp = y, namespace(self._solve.layout.like)
        self.iiter, self.cost = 0, [self._residual()]
        if show:
            print("iteration  residual")
        return self._solve.estimate()

    def _residual(self) -> float:
        return float(np.linalg.norm(self._solve.residual_norm))

    @property
    def posterior(self) -> Posterior:
        """The posterior after the steps so far."""
        return snapshot(self._solve)

    def step(self, x: Array, show: bool = False) -> Array:
        """Take one step, unless the solve has stopped, and return the estimate. The solver keeps its own x."""
        try:
            if self._solve.step():
                self.iiter += 1
                self.cost.append(self._residual())
        finally:
            self._solve.rest()
        if show:
            print(f"{self.iiter:9}  {self.cost[-1]:.3e}")
        return self._solve.estimate()

    def run(self, x: Array, niter: int | None = None, show: bool = False) -> Array:
        """Step until the solve stops, a callback stops it, or `niter` steps have been taken in all."""
        while self._solve.running() and (niter is None or self.iiter < niter):
            x = self.step(x, show and (self.iiter < 10 or self.iiter % 10 == 9))
            self.callback(x)
            if any(getattr(callback, "stop", False) for callback in self.callbacks or ()):
                break
        return x

    def finalize(self, show: bool = False) -> Result:
        """Check the true residual, and return ``(x, info, posterior)``."""
        self._solve.halt("stopped by the caller")
        found = result(self._solve)
        super().finalize(show=show)
        return found

    def solve(self, y: Array, x0: Array = None, niter: int | None = None, show: bool = False, **options: Any) -> Result:
        """Set up, run and finalize."""
        self.run(self.setup(y, x0=x0, niter=niter, show=show, **options), show=show)
        return self.finalize(show)

    def memory_usage(self, show: bool = False, unit: str = "B") -> float:
        """Return about how many bytes a default solve holds; with `show`, print them in `unit`."""
        size = (10 + 2 * FEW.pairs) * self.Op.shape[0] * floating(np.dtype(self.Op.dtype)).itemsize
        if show:
            print(f"CG predicted memory usage: {size / 1024 ** ['B', 'KB', 'MB', 'GB'].index(unit):.2f} {unit}")
        return size
