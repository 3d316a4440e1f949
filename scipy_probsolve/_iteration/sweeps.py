"""Ways to move the right-hand sides of a solve one step on."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, all_finite, copy_of, limits, namespace
from .._backends.basis import Basis
from .._backends.system import System
from .._operators import Explicit
from .column import Column
from .conjugate import ConjugateColumn

Sweep = Callable[[Sequence[Any]], None]


def one_by_one(columns: Sequence[Column]) -> None:
    for column in columns:
        column.step()


def _rows_times(system: System, name: str, rows: Array) -> Array:
    return system.conform(getattr(system, name).apply_transposed(rows.T), rows, name)


class SharedProduct:
    """Separate recurrences that share one ``matmat``."""

    BLOCK_ENTRIES = 2**15  # transposed at a time, so that the strided side stays in cache

    def __init__(self) -> None:
        self.directions: Array = None
        self.products: Array = None

    def __call__(self, columns: Sequence[ConjugateColumn]) -> None:
        system, directions = columns[0].system, [column.act() for column in columns]
        transposing = system.on_host and not isinstance(system.A, Explicit)  # a dense product takes either layout
        if transposing:
            products = self._through_buffers(system, directions)
        else:
            products = _rows_times(system, "A", namespace(directions[0]).stack(directions))
        for i, column in enumerate(columns):
            column.step(products[i, :] if transposing else copy_of(products[i, :]))

    def _through_buffers(self, system: System, directions: list[Array]) -> Array:
        """Multiply with the vectors interleaved, as sparse products want them, and separate the results."""
        n, k = len(directions[0]), len(directions)
        if self.products is None or len(self.products) != k:
            self.directions, self.products = np.empty((n, k), system.dtype), np.empty((k, n), system.dtype)
        rows = max(1, self.BLOCK_ENTRIES // k)
        blocks = [slice(start, start + rows) for start in range(0, n, rows)]
        for block in blocks:
            self.directions[block] = np.array([direction[block] for direction in directions]).T
        product = system.conform(system.A.apply(self.directions), self.directions, "A")
        for block in blocks:
            self.products[:, block] = product[block].T
        return self.products


class Block:
    """Block conjugate gradients, fully reorthogonalised: each column steps along the directions of all.

    When the basis is full, or A proves not to be Hermitian and definite, the columns go on separately.
    """

    def __init__(self, system: System, basis: Basis) -> None:
        self.system, self.basis, self.active = system, basis, True
        self.separately, self.steps = SharedProduct(), 0
        self.eps = limits(system.dtype).eps

    def __call__(self, columns: Sequence[ConjugateColumn]) -> None:
        if self.active and not self._step(columns):
            self.active = False
            for column in columns:
                column.keeping = False
        if not self.active and (running := [column for column in columns if column.record.info is None]):
            self.separately(running)

    def _conjugated(self, rows: Array) -> Array:
        space, basis = self.system.space, self.basis
        return rows - space.combine(basis.sign * space.gram(basis.Y, rows).T, basis.S)

    def _step(self, columns: Sequence[ConjugateColumn]) -> bool:
        system, basis, space = self.system, self.basis, self.system.space
        if basis.size + len(columns) > basis.capacity:
            return False
        directions = [column.act() for column in columns]
        xp = namespace(directions[0])
        S = xp.stack([direction * (1 / (space.norm(direction) or 1.0)) for direction in directions])
        if not all_finite(S):
            return False
        # Orthonormal before the product: near-dependent columns would otherwise amplify its rounding.
        S = self._conjugated(space.combine(space.whitening(space.gram(S, S), 100 * self.eps), S))
        Y = _rows_times(system, "A", S)
        for column in columns[: S.shape[0]]:
            column.record.matvecs += 1
        gram = space.gram(S, Y)
        if not gram.size or not np.abs(gram - gram.conj().T).max() <= self.eps**0.5 * np.abs(gram).max():
            return False
        if not basis.size:
            basis.sign = float(np.sign(gram[0, 0].real))
        T = space.whitening(basis.sign * gram, self.eps)
        if len(T) < len(gram):
            return False
        basis.extend(space.combine(T, S), space.combine(T, Y))

        R = xp.stack([column.backend.r for column in columns])
        # Now and then the step is along the whole basis, which undoes earlier rounding.
        self.steps += 1
        span = slice(0 if self.steps % 4 == 1 else basis.size - len(T), basis.size)
        lengths = basis.sign * space.gram(basis.S[span, :], R).T
        steps, R = space.combine(lengths, basis.S[span, :]), R - space.combine(lengths, basis.Y[span, :])
        Z = self._conjugated(R if system.M is None else _rows_times(system, "M", R))
        sums = np.vstack([np.vecdot(lengths, lengths), space.sum(xp.stack([xp.vecdot(R, R), xp.vecdot(R, Z)]))])
        for i, (column, (drop, square, rho)) in enumerate(zip(columns, sums.T.tolist(), strict=True)):
            column.join_block(basis, steps[i, :], R[i, :], Z[i, :])
            column.infer(basis.sign * drop.real, square.real, rho, conjugated=True)
        return True
