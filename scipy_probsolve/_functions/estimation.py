"""Choosing between a factor and probes, before the first probe and after each batch of them."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from .._backends.costs import STEPS_PER_M
from .._beliefs.normal import Normal
from .._operators import Diagonal
from .._preconditioners import methods
from .._preconditioners.cholesky import Cholesky
from .._solvers.solve import ConvergenceWarning, callers_level
from .analysis import Analysis
from .exact import Plan
from .probes import Probes, Unaffordable
from .quantities import Quantity
from .sampling import Tolerance, sample

LIKELY_STEPS = 160  # of all probes together, in an easy case
BLOCK_GAIN = 4  # how much faster a dense matrix multiplies each vector of a block
PROBE_SECONDS = 1e-4  # of Python's, in a step and its share of the looks


def exactly(values: np.ndarray, rounding: np.ndarray) -> Normal:
    unit = float(np.max(rounding, initial=0)) or 1.0
    return Normal._unchecked(values, Diagonal(np.ravel(rounding / unit) ** 2), unit)


def estimate(
    name: str,
    analysis: Analysis,
    plan: Plan,
    from_factor: Callable[[Cholesky], Normal],
    make_quantity: Callable[[], Quantity],
    tolerance: Tolerance,
    maxiter: int | None,
    rng: np.random.Generator,
) -> Normal:
    subject, seconds = analysis.subject, plan.seconds if analysis.may_be_exact else math.inf
    step = PROBE_SECONDS + methods.step_seconds(subject) / (BLOCK_GAIN if subject.storage == "dense" else 1)
    likely = min(LIKELY_STEPS, 8 * (maxiter or LIKELY_STEPS))
    if analysis.request != "cholesky" and seconds > analysis.setup_seconds + likely * step:
        quantity = make_quantity()
        affordable = seconds / step / (1 if quantity.system.M is None else STEPS_PER_M)
        probes = Probes(quantity.system, maxiter, affordable / quantity.fewest)
        with contextlib.suppress(Unaffordable), _progress(name, analysis.ladder.progress) as report:
            belief, shortfall = sample(quantity, probes, tolerance, rng, affordable, report)
            if not shortfall:
                return belief
            if maxiter is not None or seconds == math.inf:
                half = float(np.max(belief._half_width(0.95)))
                message = f"{name} ended short of its tolerance, as {shortfall}. It is right to about {half:.2g}"
                warnings.warn(message, ConvergenceWarning, stacklevel=callers_level())
                return belief
    return from_factor(plan.factor())


@contextlib.contextmanager
def _progress(name: str, is_shown: bool) -> Iterator[Callable[[int, float], object]]:
    if not is_shown:
        yield lambda done, wanted: None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=name, unit=" probes") as bar:

        def report(done: int, wanted: float) -> None:
            bar.total = wanted
            bar.update(done - bar.n)

        yield report
