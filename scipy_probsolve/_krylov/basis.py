"""Directions with their products."""

from typing import NamedTuple

from array_api_compat import device

from .._arrays import Array, namespace

FEWEST_ROWS = 64  # to make room for; below this, growing costs more calls than it saves memory


class Pairs(NamedTuple):
    """Rows S and Y = A S with SᴴY = sign·I."""

    S: Array
    Y: Array
    sign: float

    @property
    def size(self) -> int:
        return int(self.S.shape[0])

    def rows(self, start: int, end: int) -> "Pairs":
        return Pairs(self.S[start:end, :], self.Y[start:end, :], self.sign)


class Basis:
    """Pairs that grow. Rows are only ever added, so a view of them stays valid."""

    def __init__(self, pairs: Pairs, capacity: int) -> None:
        self.S, self.Y, self.sign = pairs  # the filled rows
        self._S, self._Y, self.size, self.capacity = self.S, self.Y, pairs.size, capacity

    def pairs(self) -> Pairs:
        return Pairs(self.S, self.Y, self.sign)

    def extend(self, S: Array, Y: Array) -> None:
        end = self.size + S.shape[0]
        if end > self._S.shape[0]:
            rows = max(end, min(self.capacity, max(FEWEST_ROWS, 2 * end)))
            self._S, self._Y = _with_room(self.S, rows), _with_room(self.Y, rows)
        self._S[self.size : end, :], self._Y[self.size : end, :] = S, Y
        self.S, self.Y, self.size = self._S[:end, :], self._Y[:end, :], end


def _with_room(filled: Array, rows: int) -> Array:
    larger = namespace(filled).empty((rows, filled.shape[1]), dtype=filled.dtype, device=device(filled))
    larger[: filled.shape[0], :] = filled
    return larger
