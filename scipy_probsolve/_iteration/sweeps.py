"""Ways to move the right-hand sides of a solve one step on."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._arrays import Array, all_finite, combine, conj, namespace
from .._backends.basis import Basis, whitening
from .._backends.system import System
from .column import Column
from .conjugate import ConjugateColumn

Sweep = Callable[[Sequence[Any]], None]


def one_by_one(columns: Sequence[Column]) -> None:
    for column in columns:
        column.step()


def _rows_times(system: System, name: str, rows: Array) -> Array:
    return system.conform(getattr(system, name).apply_transposed(rows.T), rows, name)


def with_shared_product(columns: Sequence[ConjugateColumn]) -> None:
    """Step separate recurrences that share one ``matmat``."""
    directions = [column.act() for column in columns]
    xp = namespace(directions[0])
    products = xp.asarray(_rows_times(columns[0].system, "A", xp.stack(directions)), copy=True)
    for i, column in enumerate(columns):
        column.step(products[i, :])


class Block:
    """Block conjugate gradients, fully reorthogonalised: each column steps along the directions of all.

    When the basis is full, or A proves not to be Hermitian and definite, the columns go on separately.
    """

    def __init__(self, system: System, basis: Basis) -> None:
        self.system, self.basis, self.active = system, basis, True
        self.eps = float(np.finfo(system.dtype).eps)

    def __call__(self, columns: Sequence[ConjugateColumn]) -> None:
        if self.active and not self._step(columns):
            self.active = False
            for column in columns:
                column.keeping = False
        if not self.active and (running := [column for column in columns if column.record.info is None]):
            with_shared_product(running)

    def _conjugated(self, rows: Array) -> Array:
        return rows - (rows @ conj(self.basis.Y).T * self.basis.sign) @ self.basis.S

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
        S = self._conjugated(combine(whitening(space.gram(S, S), 100 * self.eps), S))
        Y = _rows_times(system, "A", S)
        for column in columns[: S.shape[0]]:
            column.record.matvecs += 1
        gram = space.gram(S, Y)
        if not gram.size or not np.abs(gram - gram.conj().T).max() <= self.eps**0.5 * np.abs(gram).max():
            return False
        if not basis.size:
            basis.sign = float(np.sign(gram[0, 0].real))
        T = whitening(basis.sign * gram, self.eps)
        if len(T) < len(gram):
            return False
        basis.extend(combine(T, S), combine(T, Y))

        R = xp.stack([column.backend.r for column in columns])
        lengths = R @ conj(basis.S).T * basis.sign  # along the whole basis, which undoes earlier rounding
        steps, R = lengths @ basis.S, R - lengths @ basis.Y
        Z = self._conjugated(R if system.M is None else _rows_times(system, "M", R))
        sums = space.sum(xp.stack([xp.vecdot(lengths, lengths), xp.vecdot(R, R), xp.vecdot(R, Z)]))
        for i, (column, (drop, square, rho)) in enumerate(zip(columns, sums.T.tolist(), strict=True)):
            column.join_block(basis, steps[i, :], R[i, :], Z[i, :])
            column.infer(basis.sign * drop.real, square.real, rho, conjugated=True)
        return True
