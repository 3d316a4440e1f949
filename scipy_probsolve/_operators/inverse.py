"""Operators whose product is a solve."""

import contextlib
from functools import cached_property
from typing import Any

import numpy as np

from .._arrays import Array
from . import definite
from .base import Operator


def slogdet_of_inverse(operator: Operator) -> tuple[complex, float]:
    sign, logarithm = operator.slogdet()
    return sign.conjugate(), -logarithm


class Inverse(Operator):
    """A subclass gives `inv`. What can be read from that operator takes no solves."""

    _is_dear = True

    @cached_property
    def _definite(self) -> definite.Definite:
        return definite.analyse(self.inv())

    def diagonal(self) -> Array:
        """Return the main diagonal."""
        with contextlib.suppress(np.linalg.LinAlgError, NotImplementedError):
            return self._definite.inverse_diagonal()
        return super().diagonal()

    def root(self) -> Operator:
        """Return any F with ``F @ F.H == self``."""
        with contextlib.suppress(np.linalg.LinAlgError, NotImplementedError):
            return self._definite.inverse_root()
        return super().root()

    def slogdet(self) -> tuple[complex, float]:
        """Return the sign of the determinant and the logarithm of its size."""
        return slogdet_of_inverse(self.inv())

    def __getstate__(self) -> dict[str, object]:
        state: Any = super().__getstate__()  # SciPy may have its own part
        return {name: value for name, value in state.items() if name not in ("_definite", "_solve")}
