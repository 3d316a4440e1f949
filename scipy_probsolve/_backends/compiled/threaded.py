"""Operators that run compiled programs, and so can share the threads of a solve."""

import numpy as np

from ..._operators import Operator
from .team import Team


class Bound(Operator):
    """It has vectors of its own, and serves one solve."""

    def with_form(self, r: np.ndarray) -> tuple[np.ndarray, complex]:
        """Return the product z, which is valid until the next, and rᴴz."""
        raise NotImplementedError

    def _apply_vector(self, r: np.ndarray) -> np.ndarray:
        return self.with_form(r)[0]

    def apply(self, X: np.ndarray) -> np.ndarray:
        return np.array([self._apply_vector(column).copy() for column in X.T], self.dtype).reshape(X.T.shape).T


class Threaded(Operator):
    def _on_team(self, team: Team, dtype: np.dtype) -> Bound | None:
        """Return this operator for vectors of `dtype`, if it can take them directly."""
        raise NotImplementedError
