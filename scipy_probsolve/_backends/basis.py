"""Conjugate directions with their products, for deflation and reorthogonalisation."""

from array_api_compat import device

from .._arrays import Array, epsilon, namespace

CLEAN_EVERY = 32  # steps


class Basis:
    """Rows S and Y = A S with SᴴY = sign·I. Rows are only ever added, so a view of them stays valid."""

    def __init__(self, S: Array, Y: Array, sign: float, capacity: int) -> None:
        self._S, self._Y, self.sign, self.capacity = S, Y, sign, capacity
        self.S, self.Y = S, Y  # the filled rows
        self.size: int = S.shape[0]
        self.latest_square = 1.0  # of the residual's norm
        self._shrinkage = epsilon(S) ** 0.4
        self.slip = 0.0  # the energy that the latest cleaning of the residual found along the basis
        self._clean_square, self._age = 1.0, CLEAN_EVERY if self.size else 0

    def is_due(self, square: float) -> bool:
        """Tell whether the residual has shrunk so far that its rounding along the basis is about to matter."""
        self._age += 1
        due = self._age > CLEAN_EVERY or square < self._shrinkage * self._clean_square
        if due:
            self._clean_square, self._age = square, 0
        return due

    def extend(self, S: Array, Y: Array) -> None:
        end = self.size + S.shape[0]
        if end > self._S.shape[0]:
            rows = max(end, min(self.capacity, max(64, 2 * end)))
            self._S, self._Y = _with_room(self.S, rows), _with_room(self.Y, rows)
        self._S[self.size : end, :], self._Y[self.size : end, :] = S, Y
        self.S, self.Y, self.size = self._S[:end, :], self._Y[:end, :], end


def _with_room(filled: Array, rows: int) -> Array:
    larger = namespace(filled).empty((rows, filled.shape[1]), dtype=filled.dtype, device=device(filled))
    larger[: filled.shape[0], :] = filled
    return larger
