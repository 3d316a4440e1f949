"""One call of a solver: its right-hand sides, stepped until each has stopped."""

import sys
import warnings
from collections.abc import Callable, Sequence
from types import FrameType

import numpy as np

from .._arrays import Array, copy_of
from .._backends.system import System
from .._inference.carried import Incoming
from .._inference.error_rule import ErrorRule
from .._inference.findings import Built, Findings, Layout
from .._inference.scrutiny import scrutinised
from .._krylov.driver import Driver
from .._krylov.evidence import Evidence
from .._krylov.stopping import ResidualRule, Rule
from .._krylov.sweeps import Sweep, one_by_one
from .._operators import Stored
from .._preconditioners.base import Preconditioner
from .._preconditioners.ladder import Choice
from .options import Options


class ConvergenceWarning(RuntimeWarning):
    """A solve failed because its matrix or preconditioner is unfit, or an estimate ended short of its tolerance.

    Examples
    --------
    >>> import warnings
    >>> warnings.simplefilter("error", ps.ConvergenceWarning)
    >>> ps.cg(np.tril(np.ones((9, 9))), np.arange(9.0))
    Traceback (most recent call last):
    scipy_probsolve.ConvergenceWarning: ... only one triangle of it is stored
    """

    __module__ = "scipy_probsolve"


def stopping_rule(options: Options, system: System, like: Array) -> Rule:
    if options.xtol is None:
        return ResidualRule(options.rtol, options.atol)
    return ErrorRule(options.xtol, options.quantity, options.lookahead, system.space, like)


class Solve:
    def __init__(self, name: str, system: System, drivers: Sequence[Driver], options: Options, layout: Layout) -> None:
        self.name, self.system, self.drivers, self.options, self.layout = name, system, drivers, options, layout
        self.sweep: Sweep = one_by_one
        self.incoming: Incoming | None = None  # where b is a belief
        self.review: Callable[[Solve], None] | None = None  # after each step; it may replace the system and the drivers

    def running(self) -> list[Driver]:
        return [driver for driver in self.drivers if driver.info is None]

    def step(self) -> bool:
        """Move every running column one step on, and tell whether any x has moved."""
        if not (running := self.running()):
            return False
        steps = [len(driver.norms) for driver in running]
        self.sweep(running)
        has_moved = [len(driver.norms) for driver in running] > steps
        if self.review is not None:
            self.review(self)
        return has_moved

    def halt(self, why: str) -> None:
        for driver in self.running():
            driver.halt(why)

    def rest(self) -> None:
        for driver in self.drivers:
            driver.method.rest()

    def run(self, watch: Callable[[], object] | None = None) -> None:
        """Step to the end. `watch` is called after each step, and may raise StopIteration."""
        try:
            if watch is None and self.review is None and self.sweep is one_by_one and not self.system.space.distributed:
                # Nobody sees the order, not even another rank, so each column has the cache to itself.
                for driver in self.drivers:
                    step = driver.step
                    while driver.info is None:
                        step()
            else:
                self._run_watched(watch)
        finally:
            self.rest()

    def _run_watched(self, watch: Callable[[], object] | None) -> None:
        space = self.system.space
        try:
            while self.running():
                if self.step() and watch is not None:
                    try:
                        watch()
                    except Exception as error:
                        space.defer(error)
            space.total(0.0)  # raises what the last call deferred
        except StopIteration:
            self.halt("stopped by the callback")

    # What it holds.

    @property
    def iteration(self) -> int:
        return max([driver.iterations for driver in self.drivers], default=0)

    @property
    def residual_norm(self) -> float | np.ndarray:
        return (
            np.array([driver.norms[-1] for driver in self.drivers]) if self.layout.many else self.drivers[0].norms[-1]
        )

    def estimate(self) -> Array:
        """Return x in the caller's form, as a new array."""
        return self.layout.export([d.estimate() if d.measured is None else copy_of(d.estimate()) for d in self.drivers])

    def snapshot(self) -> Findings:
        return self._findings(scrutinised(self.drivers, [driver.freeze(copy=True) for driver in self.drivers], 0))

    def conclude(self) -> Findings:
        """Warn of what went wrong, and hand over the vectors. Every column has stopped."""
        for warning in {driver.warning for driver in self.drivers if driver.warning}:
            warnings.warn(f"{self.name} {warning}", ConvergenceWarning, stacklevel=callers_level())
        columns = [driver.freeze(copy=False) for driver in self.drivers]
        return self._findings(
            scrutinised(self.drivers, columns, self.options.lookahead, is_carried=bool(self.incoming))
        )

    def _findings(self, columns: Sequence[Evidence]) -> Findings:
        system = self.system
        choice, built = system.sources[1], None
        if isinstance(choice, Choice):
            built = Built(
                choice.request, choice.method, choice.M.description if choice.M else "none", choice.is_inherited
            )
        elif isinstance(choice, Preconditioner) and system.has_own_M:  # least squares has made it, and a file cannot
            built = Built("auto", "none", choice.description, True)
        has_beliefs_over_matrices = isinstance(system.A, Stored) and system.dtype.kind != "c"
        settings, diagonal = self.options.lasting(), system.diagonal_sizes() if has_beliefs_over_matrices else None
        return Findings(self.name, columns, self.layout, settings, system.metric, system.M_diagonal, built, diagonal)


def callers_level() -> int:
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("scipy_probsolve."):
        frame, level = frame.f_back, level + 1
    return level
