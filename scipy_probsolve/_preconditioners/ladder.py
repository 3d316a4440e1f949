"""Choosing a preconditioner while the solve runs: start with a cheap one, and climb when a stronger would be sooner."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from .._backends.system import System
from .._krylov import forecast
from .._operators import DeviceSparse
from . import methods, nystrom
from .base import Preconditioner
from .methods import METHODS, Method
from .subject import Subject

TINY = 150  # unknowns; factoring so few takes less than finding out whether that is needed
TINY_ENTRIES, TRIAL_SECONDS = 20_000, 2e-3  # a sparse matrix with more is never factored in the time of a trial
LARGE_DENSE = 3000  # unknowns; with fewer, single precision saves too little to risk a second factor
FEW_STEPS = 50  # a caller who allows no more cannot spare any on a trial
FIRST_REVIEW, STRONG_REVIEW, REVIEW_GROWTH = 4, 8, 1.4  # steps; a strong M often starts with a rise of the residual
LIKELY_SOLVES = 8  # that a solver which learns will go on to make
TRUST_IN_EXACT = 3  # an exact factor cannot fail, so it is taken even where another method seems this much sooner
ANALYSIS_SECONDS, ANALYSIS_SHARE = 1.2e-8, 0.1  # for each entry, to forecast a sparse factor; and of multigrid's time
SMALL_ENTRIES = 300_000  # with fewer, that forecast is always worth its time
REBUILT_GAIN = 1.3  # the forecasts are no more exact than this
PATIENCE = 2  # times the cost of the next method: a solve that has spent so much climbs whatever it is forecast


class Choice(NamedTuple):
    """What a solve hands to the next one, and to `resume`."""

    request: str  # the caller's word
    method: str
    M: Preconditioner | None
    is_inherited: bool = False

    @property
    def fingerprint(self) -> tuple[complex, float] | None:
        """That of the A that M was built for; None if M is too cheap to keep."""
        return None if self.M is None or self.method == "diagonal" else self.M.fingerprint


class Run(NamedTuple):
    """How one right-hand side has fared with the present M."""

    norms: Sequence[float]
    aim: float
    steps_allowed: float


class Ladder:
    def __init__(self, subject: Subject, request: str, columns: int, learning: bool, progress: bool) -> None:
        methods.require_possible(request, subject)
        self.subject, self.request, self.progress = subject, request, progress
        self.columns, self.solves = max(columns, 1), LIKELY_SOLVES if learning else 1
        self.choice = Choice(request, "none", None)
        self.next_review = math.inf
        self._methods: dict[str, Method] = {}

    def _rungs(self) -> tuple[str, ...]:
        subject = self.subject
        if self.request != "auto":
            return (self.request,)
        if subject.storage == "opaque":
            return ("none", "low_rank") if subject.near_inverse is None else ("structure",)
        if not subject.system.on_host:
            return "diagonal", "multigrid" if isinstance(subject.A, DeviceSparse) else "low_rank"
        if subject.storage == "dense":
            rough = ("cholesky in single",) if subject.space.size >= LARGE_DENSE else ()
            return "diagonal", methods.BOTH, *rough, "cholesky"
        is_too_large = subject.system.cost.entries > methods.MOST_MULTIGRID_ENTRIES
        return ("diagonal",) if is_too_large else ("diagonal", "multigrid", "cholesky")

    def _method(self, name: str) -> Method:
        if name not in self._methods:
            self._methods[name] = METHODS[name](self.subject)
        return self._methods[name]

    # Taking a rung.

    def start(self, earlier: Choice | None, digits: float, step_limit: float) -> System:
        """Return the system with its first M. That is the `earlier` one, if it may still serve."""
        subject, rungs = self.subject, self._rungs()
        if earlier is not None and self._may_serve(earlier):
            return self.take(earlier._replace(is_inherited=True))
        if not subject.space.size:
            return self.take(self.choice)
        _ = subject.fingerprint  # an unfit A is refused before anything else reads it
        if subject.storage != "opaque" and (subject.space.size <= TINY or step_limit < FEW_STEPS):
            return self.build(self.best(rungs[1:], digits)[1] or rungs[0])
        return self.build("cholesky" if "cholesky" in rungs and self._is_quickly_factored() else rungs[0])

    def _is_quickly_factored(self) -> bool:
        """Tell whether a factor takes less than a trial, for a matrix whose diagonal alone is unlikely to do."""
        subject = self.subject
        if subject.storage != "sparse" or subject.system.cost.entries > TINY_ENTRIES or not subject.is_nearly_singular:
            return False
        return self._method("cholesky").seconds < TRIAL_SECONDS

    def settled(self, system: System, digits: float) -> System:
        """Return the system for a solver that cannot climb: with the best M that can be told without a trial."""
        if self.choice.method != "diagonal":
            return system
        return self.build(self.best(self._rungs()[1:], digits)[1] or "diagonal")

    def _may_serve(self, earlier: Choice) -> bool:
        M, system = earlier.M, self.subject.system
        if M is None or earlier.fingerprint is None or earlier.method not in self._rungs():
            return False
        is_alike = M.shape == system.A.shape and M.dtype == system.dtype and (M._like is None) == system.on_host
        return is_alike and (self.request == "auto" or earlier.fingerprint == self.subject.fingerprint)

    def build(self, name: str) -> System:
        fingerprint = self.subject.fingerprint
        with self._shown(name):
            M = self._method(name).build()
        if M is not None:
            M.fingerprint = fingerprint
        return self.take(Choice(self.request, name, M))

    def take(self, choice: Choice) -> System:
        self.choice, rungs = choice, self._rungs()
        may_climb = choice.method in rungs[:-1] or (choice.is_inherited and self.request == "auto")
        self.next_review = math.inf if not may_climb else FIRST_REVIEW if choice.fingerprint is None else STRONG_REVIEW
        M = choice.M
        system = self.subject.system.with_M(M and (M.explicit or M), choice)
        self.subject.system.products = 0  # the new system has them
        return system

    @contextmanager
    def _shown(self, name: str) -> Iterator[None]:
        if not self.progress or self.subject.space.rank:
            yield
            return
        from tqdm.auto import tqdm

        with tqdm(desc=f"building {name}", unit=" stages", leave=False) as bar:
            self.subject.tick = bar.update
            yield

    # Climbing.

    def _seconds(self, name: str, digits: float) -> float:
        method = self._method(name)
        steps = (1 + method.steps_per_digit * digits) * self.columns * self.solves
        return method.seconds + steps * (methods.step_seconds(self.subject) + method.step_seconds)

    def best(self, names: Sequence[str], digits: float) -> tuple[float, str]:
        """Return the time that the best of these would take, and its name."""
        entries, best = self.subject.system.cost.entries, (math.inf, "")
        uses = self.solves if self.choice.is_inherited else 1  # each solve of a drifting A would forecast again
        for name in names:
            if name != "cholesky" or self.subject.storage == "dense":
                best = min(best, (self._seconds(name, digits), name))
            elif entries >= SMALL_ENTRIES and ANALYSIS_SECONDS * entries > ANALYSIS_SHARE * best[0] / uses:
                break
            elif (seconds := self._seconds(name, digits)) < TRUST_IN_EXACT * best[0]:
                best = min(seconds, best[0]), name
        return best

    def _stronger(self) -> Sequence[str]:
        """An M that was built for another A can also be built again."""
        rungs, choice = self._rungs(), self.choice
        is_stale = choice.is_inherited and choice.fingerprint != self.subject.fingerprint
        return rungs[max(rungs.index(choice.method) + (not is_stale), 1) :] if choice.method in rungs else ()

    def review(self, runs: Sequence[Run]) -> str:
        """Return the method to go on with, if it is time for another."""
        taken, subject, name = max(len(run.norms) for run in runs) - 1, self.subject, self.choice.method
        self.next_review = max(taken + FIRST_REVIEW, REVIEW_GROWTH * taken)
        needed = [
            forecast.steps_at_rate(run.norms, len(run.norms) // 2, run.aim, forecast.SLOWEST_FALL) for run in runs
        ]
        if name != "diagonal":
            needed = [min(steps, forecast.BELIEVABLE * taken) for steps in needed]
        digits = max(math.log10(max(run.norms[-1] / run.aim, 1)) for run in runs)
        step = methods.step_seconds(subject) + (0.0 if name == "cholesky" else self._method(name).step_seconds)
        spent = step * taken * len(runs)
        patience = PATIENCE if digits else 1  # past its aim, the residual forecasts nothing
        at_stake = max(step * sum(needed) * self.solves + spent * (self.solves - 1), spent / patience)
        if any(steps > run.steps_allowed for steps, run in zip(needed, runs, strict=True)):
            at_stake = math.inf
        if subject.storage == "sparse" and at_stake < 2 * ANALYSIS_SECONDS * subject.system.cost.entries:
            return ""
        # Later solves will need the digits that this one has gained so far too.
        gained = max(math.log10(max(run.norms[0] / run.norms[-1], 1)) for run in runs)
        seconds, best = self.best(self._stronger(), digits + gained * (1 - 1 / self.solves))
        if best == name:  # a stale M is built again only if that would clearly do better
            seconds *= REBUILT_GAIN
        if seconds < at_stake and best == "low_rank" and not self.has_outliers():
            seconds = self.next_review = math.inf
        return best if seconds < at_stake else ""

    def after_failure(self) -> str:
        """Return the method to go on with, where the present M may be why the solve has failed."""
        if self.request != "auto" or self.choice.fingerprint is None:
            return ""
        if self.choice.method == "cholesky" and not self.choice.is_inherited:
            return ""
        return self.best(self._stronger(), 1.0)[1]

    def has_outliers(self) -> bool:
        """Tell whether a few eigenvalues make up the trace. Only then can a low rank help."""
        system, space = self.subject.system, self.subject.space
        v = space.noise(self.subject.like, 2)
        lengths = [space.norm(v)]
        trace = abs(space.dot(v, v := system.times(v)))
        for _ in range(2):
            lengths.append(space.norm(v))
            v = system.times(v * (1 / (lengths[-1] or 1.0)))
        system.products += 3
        return trace < space.norm(v) * nystrom.default_rank(space.size)
