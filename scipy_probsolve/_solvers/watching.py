"""Callbacks and the progress bar."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._arrays import Array
from .._posterior import Posterior

if TYPE_CHECKING:
    from .run import Run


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

    def __init__(self, run: "Run") -> None:
        self._run: Run | None = run
        self.iteration, self.residual_norm = run.iteration, run.residual_norm

    def _live(self, name: str) -> "Run":
        if self._run is None:
            raise RuntimeError(
                f"intermediate_result.{name} must first be read inside the callback; the solve has moved on"
            )
        return self._run

    @cached_property
    def x(self) -> Array:
        """The present estimate."""
        return self._live("x").estimate()

    @cached_property
    def posterior(self) -> Posterior:
        """The present posterior."""
        return self._live("posterior").posterior()

    def __repr__(self) -> str:
        return f"<IntermediateResult: iteration {self.iteration}, residual norm {self.residual_norm}>"


def _wants_result(callback: Callable[..., Any]) -> bool:
    try:
        return list(inspect.signature(callback).parameters) == ["intermediate_result"]
    except ValueError:  # a built-in with no signature
        return False


def _caller(run: "Run", callback: Callable[..., Any]) -> Callable[[], None]:
    if not _wants_result(callback):
        return lambda: callback(run.estimate())
    by_name = inspect.signature(callback).parameters["intermediate_result"].kind is inspect.Parameter.KEYWORD_ONLY

    def call() -> None:
        result = IntermediateResult(run)
        try:
            callback(intermediate_result=result) if by_name else callback(result)
        finally:
            result._run = None

    return call


@contextmanager
def watching(run: "Run") -> Iterator[Callable[[], None] | None]:
    """Yield what to call after each step, or None if nobody watches."""
    call = None if run.options.callback is None else _caller(run, run.options.callback)
    if not run.options.progress:
        yield call
        return
    from tqdm.auto import tqdm

    space = run.system.space
    with tqdm(total=run.options.maxiter, desc=run.solver, disable=space.rank > 0) as bar:
        due, first = 0.0, run.iteration

        def describe() -> None:
            nonlocal due
            started = time.monotonic()
            bar.set_postfix_str(run.posterior().accuracy(), refresh=False)
            due = time.monotonic() + max(0.1, 20 * (time.monotonic() - started))  # at most 5% of the time

        def watch() -> None:
            # Ranks must all take the same branch, so they go by the count and not by their clocks.
            if (run.iteration - first) % 50 == 1 if space.distributed else time.monotonic() > due:
                describe()
            bar.update()
            if call is not None:
                call()

        yield watch
        describe()
