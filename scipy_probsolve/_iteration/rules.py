"""Stopping rules."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

if TYPE_CHECKING:
    from .column import Column


class Rule(Protocol):
    goal: ClassVar[str]  # what the rule asks for, in words
    needs_beliefs: ClassVar[bool]

    def allowance(self, column: "Column", norm: float) -> float:
        """Return the residual norm at which the rule holds, judged at the present `norm`."""

    def next_review(self, column: "Column", aim: float) -> tuple[float, float]:
        """Return a residual norm and an iteration; the first of them to be reached prompts the next look."""


@dataclass(frozen=True)
class ResidualRule:
    rtol: float
    atol: float
    goal: ClassVar[str] = "the residual tolerance"
    needs_beliefs: ClassVar[bool] = False

    def allowance(self, column: "Column", norm: float) -> float:
        return max(self.atol, self.rtol * column.record.b_norm)

    def next_review(self, column: "Column", aim: float) -> tuple[float, float]:
        return aim, float("inf")
