"""One call of a solver: from its started columns to the tuple that it returns."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Array
from .._backends.system import System
from .._iteration.column import Column
from .._iteration.rules import ResidualRule, Rule
from .._iteration.solve import Solve
from .._iteration.sweeps import Sweep, one_by_one
from .._posterior import Posterior
from .._posterior.error_rule import ErrorRule
from .._posterior.posterior import Layout
from .options import Options
from .watching import watching

Result = tuple[Array, int, Posterior]


class ConvergenceWarning(RuntimeWarning):
    """A solve failed because its matrix or preconditioner is not of the kind that the solver needs.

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
    return ErrorRule(options.xtol, options.quantity, system.space, like)


class Run(Solve):
    def __init__(
        self,
        solver: str,
        system: System,
        columns: Sequence[Column],
        options: Options,
        layout: Layout,
        sweep: Sweep = one_by_one,
    ) -> None:
        super().__init__(columns, sweep)
        self.solver, self.system, self.options, self.layout = solver, system, options, layout

    @property
    def iteration(self) -> int:
        return max(column.record.iterations for column in self.columns) if self.columns else 0

    @property
    def residual_norm(self) -> Any:
        if self.layout.many:
            return np.array([column.record.norms[-1] for column in self.columns])
        return self.columns[0].record.norms[-1]

    def estimate(self) -> Array:
        return self.layout.export([column.estimate() for column in self.columns])

    def posterior(self, copy: bool = True) -> Posterior:
        records = [column.snapshot(copy) for column in self.columns]
        return Posterior(
            self.solver, records, self.layout, self.options.lasting(), self.system.sources, self.system.M is not None
        )

    def to_the_end(self) -> Result:
        self.complete()
        return self.result()

    def complete(self) -> None:
        if self.options.callback is None and not self.options.progress:
            self.run()
        else:
            with watching(self) as watch:
                self.run(watch)

    def result(self) -> Result:
        for column in self.columns:
            column.conclude(self.options.lookahead)
        for warning in {column.warning for column in self.columns if column.warning}:
            warnings.warn(f"{self.solver} {warning}", ConvergenceWarning, stacklevel=_callers_level())
        posterior = self.posterior(copy=False)
        return self.layout.export([column.solution() for column in self.columns]), posterior.info, posterior


def _callers_level() -> int:
    frame: Any = sys._getframe(1)
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("scipy_probsolve."):
        frame, level = frame.f_back, level + 1
    return level
