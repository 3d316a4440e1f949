"""The linear algebra of a large definite operator, which takes the solvers. They lie above this folder, so
`_functions` fills in `analyse` when the package is imported."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from .._arrays import Array

if TYPE_CHECKING:
    from .base import Operator

LARGE = 2000  # rows; a dense factorisation of so many takes about a second


class Definite(Protocol):
    """Each uses a factor where that is affordable. They raise `LinAlgError` unless the operator is definite."""

    def logdet(self) -> float:
        """Without a factor, it is an estimate."""

    def inverse(self) -> Operator: ...

    def root(self) -> Operator:
        """The operator may be semidefinite."""

    def inverse_root(self) -> Operator: ...

    def inverse_diagonal(self) -> Array:
        """Without a factor, it raises `TooLarge`."""


analyse: Callable[[Operator], Definite]
