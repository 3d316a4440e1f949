"""Going on with a stronger preconditioner in the middle of a solve."""

from collections.abc import Callable, Sequence

from .._backends.system import System
from .._krylov.conjugate import ConjugateMethod
from .._krylov.driver import Driver
from .._preconditioners.base import raise_indefinite
from .._preconditioners.ladder import Ladder, Run
from .solve import Solve


class Climber:
    """Called after each step. `restart` gives the solve new drivers on another system, from where the old ones are."""

    def __init__(self, ladder: Ladder, solve: Solve, restart: Callable[[Solve, System], None]) -> None:
        self.ladder, self.restart, self.since = ladder, restart, solve.iteration

    def __call__(self, solve: Solve) -> None:
        ladder, running = self.ladder, solve.running()
        if not running:
            method = ladder.after_failure() if any(map(_may_blame_M, solve.drivers)) else ""
        elif solve.iteration - self.since >= ladder.next_review:
            method = ladder.review([self._run(driver, solve) for driver in running])
        else:
            return
        if method:
            solve.rest()
            self.since = solve.iteration
            self.restart(solve, ladder.build(method))
        elif not running:
            _require_definite(solve.drivers)

    def _run(self, driver: Driver, solve: Solve) -> Run:
        aim = max(solve.options.residual_aim(driver.b_norm), driver.eps * driver.b_norm)
        allowed = driver.limit - driver.iterations if driver.limit_is_callers else float("inf")
        return Run([max(norm, aim / 2) for norm in driver.norms[min(self.since, driver.iterations) :]], aim, allowed)


def _may_blame_M(driver: Driver) -> bool:
    return bool(driver.info and driver.may_spend and (driver.doubt or driver.iterations >= driver.limit))


def _require_definite(drivers: Sequence[Driver]) -> None:
    for driver in drivers:
        run = driver.method
        assert isinstance(run, ConjugateMethod)
        if run.steps > 1 and run.indefiniteness(driver.norms).startswith("A "):
            raise_indefinite("a direction has a negative curvature")
