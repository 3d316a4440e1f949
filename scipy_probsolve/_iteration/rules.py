"""Stopping rules."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from .column import Column


class Rule(Protocol):
    def allowance(self, column: "Column", norm: float) -> float:
        """Return the residual norm at which the rule holds, judged at the present `norm`."""

    def next_review(self, column: "Column", aim: float) -> tuple[float, float]:
        """Return a residual norm and an iteration; the first of them to be reached prompts the next look."""

    @property
    def goal(self) -> str:
        """Say what the rule asks for."""


@dataclass(frozen=True)
class ResidualRule:
    rtol: float
    atol: float
    goal = "the residual tolerance"

    def allowance(self, column: "Column", norm: float) -> float:
        return max(self.atol, self.rtol * column.record.b_norm)

    def next_review(self, column: "Column", aim: float) -> tuple[float, float]:
        return aim, float("inf")
