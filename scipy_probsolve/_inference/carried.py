"""The uncertainty that a solve has taken over from its right-hand side."""

from collections.abc import Sequence
from typing import NamedTuple

from .._beliefs.sources import SOLVERS, Term


class Carried(NamedTuple):
    """The terms are drawn, and over the flattened x. The energies are one for each right-hand side."""

    error: Term  # of all solvers so far, this one included
    error_energy: Sequence[float]
    noise: Sequence[Term]  # from the caller's own sources
    noise_energy: Sequence[float]
    side_error: Term | None  # that of the solvers in b, from which `resume` works out `error` again


class Incoming(NamedTuple):
    """The uncertainty of b, in its bounded form."""

    side_error: Term | None
    noise: Sequence[Term]
    earlier: Carried | None = None  # of the solve that is being resumed, whose noise has been solved for already

    @classmethod
    def of(cls, terms: Sequence[Term]) -> "Incoming":
        errors = [term for term in terms if term.source.token == SOLVERS.token]
        return cls(errors[0] if errors else None, [term for term in terms if term.source.token != SOLVERS.token])
