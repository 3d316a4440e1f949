"""Callbacks and the progress bar."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, TypeAlias

from .._arrays import Array
from .options import Callback
from .solve import Solve

if TYPE_CHECKING:
    from .posterior import Posterior

Snapshot: TypeAlias = Callable[[], "Posterior"]

REDRAW_SECONDS, IDLE_PER_BUSY = 0.1, 20  # working out the error for the bar takes at most a twentieth of the time
REDRAW_STEPS = 50  # ranks must all take the same branch, so they go by the count and not by their clocks


class IntermediateResult:
    """What a callback gets if its one parameter is named ``intermediate_result``.

    `x` and `posterior` are copied when first read, which must be inside the callback.

    Attributes
    ----------
    iteration : int
        The steps taken so far.
    residual_norm : float or ndarray
        The norm of the residual; one for each right-hand side, if there are several.

    Examples
    --------
    >>> def watch(intermediate_result):
    ...     if intermediate_result.iteration == 2:
    ...         raise StopIteration
    >>> x, info, posterior = ps.cg(np.diag(np.arange(1.0, 9)), np.ones(8), callback=watch)
    >>> info, posterior.message
    (2, 'stopped by the callback')
    """

    def __init__(self, solve: Solve, snapshot: Snapshot) -> None:
        self._solve: Solve | None = solve
        self._snapshot = snapshot
        self.iteration, self.residual_norm = solve.iteration, solve.residual_norm

    def _live(self, name: str) -> Solve:
        if self._solve is None:
            raise RuntimeError(
                f"intermediate_result.{name} must first be read inside the callback; the solve has moved on"
            )
        return self._solve

    @cached_property
    def x(self) -> Array:
        """The present estimate."""
        return self._live("x").estimate()

    @cached_property
    def posterior(self) -> "Posterior":
        """The present posterior."""
        self._live("posterior")
        return self._snapshot()

    def __repr__(self) -> str:
        return f"<IntermediateResult: iteration {self.iteration}, residual norm {self.residual_norm}>"


def _wants_result(callback: Callback) -> bool:
    try:
        return list(inspect.signature(callback).parameters) == ["intermediate_result"]
    except ValueError:  # a built-in with no signature
        return False


def _caller(solve: Solve, snapshot: Snapshot, callback: Callback) -> Callable[[], object]:
    if not _wants_result(callback):
        return lambda: callback(solve.estimate())
    by_name = inspect.signature(callback).parameters["intermediate_result"].kind is inspect.Parameter.KEYWORD_ONLY

    def call() -> None:
        result = IntermediateResult(solve, snapshot)
        try:
            callback(intermediate_result=result) if by_name else callback(result)
        finally:
            result._solve = None
            del result._snapshot  # a result that is kept must not keep the solve's vectors

    return call


@contextmanager
def watching(solve: Solve, snapshot: Snapshot) -> Iterator[Callable[[], object] | None]:
    """Yield what to call after each step, or None if nobody watches."""
    call = None if solve.options.callback is None else _caller(solve, snapshot, solve.options.callback)
    if not solve.options.progress:
        yield call
        return
    from tqdm.auto import tqdm

    space = solve.system.space
    with tqdm(total=solve.options.maxiter, desc=solve.name, disable=space.rank > 0) as bar:
        due, first = 0.0, solve.iteration

        def describe() -> None:
            nonlocal due
            started = time.monotonic()
            bar.set_postfix_str(snapshot()._accuracy(), refresh=False)
            due = time.monotonic() + max(REDRAW_SECONDS, IDLE_PER_BUSY * (time.monotonic() - started))

        def watch() -> None:
            if (solve.iteration - first) % REDRAW_STEPS == 1 if space.distributed else time.monotonic() > due:
                describe()
            bar.update()
            if call is not None:
                call()

        yield watch
        describe()
