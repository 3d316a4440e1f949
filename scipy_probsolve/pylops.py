"""Conjugate gradients as a solver class in PyLops' style. Importing this module loads PyLops."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from pylops.optimization.basesolver import Solver

from ._arrays import Array, floating, namespace
from ._krylov.checkpoints import FEW
from ._operators import MatrixLike, as_operator
from ._operators.base import is_operator
from ._solvers.cg import RepeatedSolver
from ._solvers.options import count, naming, tolerance, with_pylops_tol
from ._solvers.posterior import Posterior, Result, result, snapshot
from ._solvers.solve import Solve

__all__ = ["CG"]

Shown = tuple[int, int, int]


class CG(Solver):
    """`scipy_probsolve.cg`, one step at a time, with PyLops' ``Callbacks``.

    Its methods take the arguments of PyLops' class. By default it stops as `cg` does, not after ten steps, and
    `solve` returns ``(x, info, posterior)``.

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

    _started: Solve | None = None

    def setup(
        self,
        y: Array,
        x0: Array = None,
        niter: int | None = None,
        damp: float = 0.0,
        tol: float | None = None,
        preallocate: bool = False,
        show: bool = False,
        **options: Any,
    ) -> Array:
        """Check the problem ``(Op + damp I) x = y``, and return the start.

        `niter` is the default for `run`. As in PyLops, `tol` bounds the square of the residual's norm; without it,
        `cg`'s keywords among the `options` say when to stop. `preallocate` changes nothing, since the steps always
        work in place.
        """
        if "callback" in options or "progress" in options:
            raise TypeError("this class is watched through its callbacks and show, not through callback or progress")
        if isinstance(damp, bool | np.bool_):
            raise TypeError("the fourth argument is damp, as in PyLops; give show by its name")
        self.niter, self.damp, self.tol = None if niter is None else count(niter, "niter"), tolerance(damp, "damp"), tol
        self.preallocate = preallocate
        with naming("Here A is Op, and b is y."):
            self._started = RepeatedSolver(_damped(self.Op, self.damp), x0, **with_pylops_tol(tol, options)).start(y)
        self.y, self.ncp = y, namespace(self._solve.layout.like)
        self.iiter, self.cost = 0, [self._residual()]
        if show:
            print("iteration  residual")
        return self._solve.estimate()

    @property
    def _solve(self) -> Solve:
        if self._started is None:
            raise RuntimeError("call setup first")
        return self._started

    def _residual(self) -> float:
        return math.hypot(*[driver.norms[-1] for driver in self._solve.drivers])

    @property
    def posterior(self) -> Posterior:
        """The posterior after the steps so far."""
        return snapshot(self._solve)

    def step(self, x: Array, show: bool = False) -> Array:
        """Take one step, unless the solve has stopped, and return the estimate.

        As in PyLops, a NumPy x is updated in place. Its values are not read: the solver keeps its own.
        """
        if self._solve.step():  # its threads stay for the next step, and leave by themselves if none comes
            self.iiter += 1
            self.cost.append(self._residual())
        if show:
            print(f"{self.iiter:9}  {self.cost[-1]:.3e}")
        estimate = self._solve.estimate()
        if not (type(x) is type(estimate) is np.ndarray and (x.shape, x.dtype) == (estimate.shape, estimate.dtype)):
            return estimate
        x[...] = estimate
        return x

    def run(self, x: Array, niter: int | None = None, show: bool = False, itershow: Shown = (10, 10, 10)) -> Array:
        """Step until the solve stops, a callback stops it, or `niter` steps have been taken in all.

        `itershow` says which steps to show: so many at the start, so many before `niter`, and every so many.
        """
        limit = next(steps for steps in (niter, self.niter, math.inf) if steps is not None)
        while self._solve.running() and self.iiter < limit:
            is_shown = self.iiter < itershow[0] or limit - self.iiter < itershow[1] or self.iiter % itershow[2] == 0
            x = self.step(x, show and is_shown)
            self.callback(x)
            if any(getattr(callback, "stop", False) for callback in self.callbacks or ()):
                break
        self._solve.rest()
        return x

    def finalize(self, show: bool = False) -> Result:
        """Check the true residual, and return ``(x, info, posterior)``."""
        self._solve.halt(
            "stopped by the caller" if self.iiter != self.niter else f"reached the limit of {self.niter} iterations"
        )
        found = result(self._solve)
        super().finalize(show=show)
        return found

    def solve(
        self,
        y: Array,
        x0: Array = None,
        niter: int | None = None,
        damp: float = 0.0,
        tol: float | None = None,
        preallocate: bool = False,
        show: bool = False,
        itershow: Shown = (10, 10, 10),
        **options: Any,
    ) -> Result:
        """Set up, run and finalize."""
        x = self.setup(y, x0=x0, niter=niter, damp=damp, tol=tol, preallocate=preallocate, show=show, **options)
        self.run(x, show=show, itershow=itershow)
        return self.finalize(show)

    def memory_usage(self, show: bool = False, unit: str = "B") -> float:
        """Return about how many bytes a default solve holds; with `show`, print them in `unit`."""
        size = (10 + 2 * FEW.pairs) * self.Op.shape[0] * floating(np.dtype(self.Op.dtype)).itemsize
        if show:
            print(f"CG predicted memory usage: {size / 1024 ** ['B', 'KB', 'MB', 'GB'].index(unit):.2f} {unit}")
        return size


def _damped(Op: MatrixLike, damp: float) -> MatrixLike:
    if not damp:
        return Op
    operator = Op if is_operator(Op) else as_operator(Op, "Op")
    kept = {
        name: getattr(operator, name) for name in ("shape", "dtype", "dims", "base_comm") if hasattr(operator, name)
    }
    return SimpleNamespace(**kept, matvec=lambda x: operator.matvec(x) + x * damp)
