"""What it means to have solved a system."""

import math
from typing import Any, NamedTuple, Protocol

from .evidence import Evidence


class Progress(Protocol):
    """What a rule may read of a running solve."""

    b_norm: float
    norms: list[float]

    def freeze(self, copy: bool) -> Evidence: ...


class Rule(Protocol):
    @property
    def goal(self) -> str:
        """What the rule asks for, in words."""

    @property
    def needs_beliefs(self) -> bool: ...

    def allowance(self, progress: Progress, norm: float) -> float:
        """Return the residual norm at which the rule holds, judged at the present `norm`."""

    def confirmed(self, progress: Any) -> Evidence | None:
        """A rule that needs beliefs seems to hold. Test that with further products, and return the evidence if so."""

    def next_review(self, progress: Progress, aim: float) -> tuple[float, float]:
        """Return a residual norm and an iteration; the first of them to be reached prompts the next look."""


class ResidualRule(NamedTuple):
    rtol: float
    atol: float
    goal: str = "the residual tolerance"
    needs_beliefs: bool = False

    def allowance(self, progress: Progress, norm: float) -> float:
        return max(self.atol, self.rtol * progress.b_norm)

    def confirmed(self, progress: Any) -> Evidence | None:
        return None

    def next_review(self, progress: Progress, aim: float) -> tuple[float, float]:
        return aim, math.inf
