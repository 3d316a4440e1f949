"""One right-hand side of a solve: when it stops, restarts or breaks down, whichever solver moves it."""

import math
from abc import ABC, abstractmethod

import numpy as np

from .._arrays import Array, limits, zeros_like
from .._backends.system import System
from . import diagnosis
from .record import Record
from .rules import Rule


class Column(ABC):
    """A resumable iteration. Call `step` until ``record.info`` is set."""

    def __init__(self, system: System, record: Record, rule: Rule, maxiter: int | None) -> None:
        self.system, self.record, self.rule = system, record, rule
        self.eps = limits(system.dtype).eps
        self.limit_is_callers = maxiter is not None
        self.limit = max(record.iterations, 0) + (10 * system.space.size if maxiter is None else maxiter)
        self.verifications = 0  # after each that fails, the recursive residual must fall twice as far
        self.alarm, self.deadline, self.ceiling = 0.0, 0.0, math.inf
        self.warning = ""
        self.verified: Array = None

    @abstractmethod
    def step(self) -> None:
        """Act, observe, step and infer once, then call `settle`."""

    @abstractmethod
    def begin(self, residual: Array, norm: float) -> None:
        """Start, or start again, from a true residual."""

    @abstractmethod
    def snapshot(self, copy: bool = True) -> Record:
        """Return the record as it stands. Without `copy`, it is valid only until the next step."""

    @abstractmethod
    def estimate(self) -> Array:
        """Return x, as a new array."""

    @abstractmethod
    def compare(self, residual: Array) -> None:
        """Record how far the recursive residual is from the true `residual`."""

    def rest(self) -> None:  # noqa: B027 - most solvers hold nothing
        """Release what only a running iteration needs."""

    def conclude(self, lookahead: int) -> None:  # noqa: B027 - most solvers have nothing left to do
        """Do what is due once the iteration has stopped for good."""

    def solution(self) -> Array:
        """Return the final x. A success has just computed it, and hands that array over."""
        x, self.verified = self.verified, None
        return self.estimate() if x is None else x

    def doubt(self) -> str:
        """Return what the run has shown to be wrong with the system, at no product."""
        return ""

    def true_residual(self, x: Array) -> tuple[Array, float]:
        self.record.matvecs += 1
        with np.errstate(over="ignore", invalid="ignore"):
            residual = self.record.b - self.system.times(x)
        return residual, self.system.space.norm(residual)

    def start(self, x0: Array, known: tuple[Array, float] | None = None) -> None:
        """Take up the first residual, which may be `known` with its norm. `x0` is None for zero."""
        record = self.record
        residual, norm = known or ((record.b, record.b_norm) if x0 is None else self.true_residual(x0))
        record.norms.append(norm)
        if not norm < math.inf:
            self.begin(zeros_like(residual), 0.0)
            return self.fail("the product of A and x0 is not finite")
        record.true_norm = record.start_norm = norm
        record.floor = self.eps * norm / 8
        self.begin(residual, norm)
        self.proceed()
        if record.info is not None and not record.matvecs:
            diagnosis.require_finite(self.system)

    def take_up(self, check: bool) -> None:
        """Go on from a finished record. With `check`, first make sure that A is the one that made it."""
        record = self.record
        if check and record.true_norm >= 0 and record.b_norm:
            norm = self.true_residual(self.estimate())[1]
            if (
                not abs(norm - record.true_norm)
                <= 0.01 * record.true_norm + 10 * record.gap + 100 * self.eps * record.b_norm
            ):
                raise ValueError("A is not the matrix of the saved solve: it gives another residual")
        self.proceed()

    def proceed(self) -> None:
        """Decide whether a new or resumed iteration has anything to do."""
        record = self.record
        record.info, record.message = None, "still running"
        self.ceiling = max(record.norms[0], record.start_norm) / self.eps
        norm = record.norms[-1] if math.isnan(record.true_norm) else record.true_norm
        allowance = self.rule.allowance(self, norm) if norm else 0.0
        if record.true_norm <= allowance:
            self.succeed()
        elif record.true_norm >= 0 and record.iterations >= self.limit:
            self.give_up()
        elif record.norms[-1] <= max(allowance, record.floor) or record.iterations >= self.limit:
            self.verify()
        else:
            self.plan(allowance)

    def plan(self, allowance: float) -> None:
        alarm, deadline = self.rule.next_review(self, allowance / 2**self.verifications)
        self.alarm, self.deadline = max(alarm, self.record.floor), min(deadline, self.limit)

    def settle(self, norm: float) -> None:
        """Record a step that left the residual `norm`, and stop if it is time."""
        record = self.record
        record.norms.append(norm)
        record.true_norm = math.nan
        if self.alarm < norm < self.ceiling and len(record.norms) <= self.deadline:
            return
        if not norm < self.ceiling:
            return self.fail("the residual grew without bound", probe=norm < math.inf)
        if norm > record.floor and record.iterations < self.limit:
            allowance = self.rule.allowance(self, norm)
            if norm > allowance / 2**self.verifications:
                return self.plan(allowance)
        self.verify()

    def verify(self, halt: str = "") -> None:
        """Judge by the true residual: finish, go on, or restart from it. With `halt`, finish in any case."""
        record, x = self.record, self.estimate()
        residual, norm = self.true_residual(x)
        if not norm < math.inf:
            return self.fail("x, or its product with A, is not finite")
        record.true_norm = norm
        self.compare(residual)
        allowance = self.rule.allowance(self, norm) if norm else 0.0
        self.verifications += 1
        if norm <= allowance:
            self.succeed()
        elif halt:
            self.finish(max(record.iterations, 1), halt)
        elif record.iterations >= self.limit:
            self.give_up()
        elif record.norms[-1] > record.floor and record.gap < allowance / 2:
            self.plan(allowance)
        elif norm > record.start_norm / 2:
            self.stall()
        else:
            # The gap shows the attainable residual, unless it is the rounding of a start that was far off.
            far_off = record.start_norm * self.eps**0.5 > record.b_norm
            record.floor = max(self.eps * norm / 8, 0.0 if far_off else record.gap / 16)
            record.start_norm = norm
            self.begin(residual, norm)
            self.plan(allowance)
        if record.info is not None:
            self.verified = x

    def halt(self, why: str) -> None:
        if math.isnan(self.record.true_norm):
            self.verify(halt=why)
        else:
            self.finish(max(self.record.iterations, 1), why)

    def finish(self, info: int, message: str, probe: bool = False) -> None:
        """End the iteration. With `probe`, spend a few products on finding out why it failed."""
        record = self.record
        cause = ""
        if probe:
            cause = diagnosis.asymmetry(self.system, record) or self.doubt()
        elif info > 0 and (
            self.rule.needs_beliefs or record.norms[-1] > min(record.norms[0] / 2, 4 * min(record.norms))
        ):
            cause = self.doubt()
        if cause:
            message = self.warning = f"{message}: {cause}"
        if cause or info < 0:
            record.doubt = message
        record.info, record.message = info, message
        self.rest()

    def succeed(self) -> None:
        self.finish(0, f"reached {self.rule.goal}")

    def give_up(self) -> None:
        message = f"reached the limit of {self.limit} iterations before {self.rule.goal}"
        self.finish(max(self.record.iterations, 1), message, probe=not self.limit_is_callers)

    def stall(self) -> None:
        record, precision = self.record, f"{self.system.dtype.name} precision"
        message = f"stalled at a relative residual of {record.true_norm / record.b_norm:.1e}"
        if record.true_norm > max(record.b_norm, record.norms[0]) / 2:
            message = record.doubt = f"{message}, because A is singular in {precision}"
        else:
            message = f"{message}, the limit of {precision}, before {self.rule.goal}"
        self.finish(max(record.iterations, 1), message, probe=record.true_norm > self.eps**0.5 * record.b_norm)

    def fail(self, why: str, probe: bool = False) -> None:
        if not probe:
            diagnosis.require_finite(self.system)
        self.finish(-1, f"broke down, because {why}", probe)
