"""Block conjugate gradients, fully reorthogonalised: each right-hand side steps along the directions of all."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, all_finite, limits, namespace
from .._backends.system import System
from .basis import Basis
from .conjugate import ConjugateMethod
from .deflation import Deflation, DeflationSpace
from .sweeps import SharedProduct, Stepper

DEPENDENT_EPS = 100  # a combination of unit directions whose square is under this many eps is their rounding
CLEAN_EVERY = 4  # steps; then the step is along the whole basis, which undoes earlier rounding


class Block:
    """A sweep. When the basis is full, or A proves not to be Hermitian and definite, the columns go on separately."""

    def __init__(self, system: System, methods: Mapping[Any, ConjugateMethod], basis: Basis) -> None:
        self.system, self.methods, self.basis = system, methods, basis
        self.separately, self.active, self.steps = SharedProduct(system, methods), True, 0
        self.eps = limits(system.dtype).eps

    def __call__(self, drivers: Sequence[Stepper]) -> None:
        methods = [self.methods[driver] for driver in drivers]
        if self.active and (added := self._extend_basis(methods)):
            return self._step(drivers, methods, added)
        self.active = False
        for method in methods:
            if method.deflation is not None:
                method.deflation.keeping = False
        return self.separately(drivers)

    def _conjugated(self, rows: Array) -> Array:
        space, basis = self.system.space, self.basis
        return rows - space.combine(basis.sign * space.gram(basis.Y, rows).T, basis.S)

    def _extend_basis(self, methods: Sequence[ConjugateMethod]) -> int:
        """Observe the columns' directions, and return how many pairs that adds."""
        system, basis, space = self.system, self.basis, self.system.space
        if basis.size + len(methods) > basis.capacity:
            return 0
        directions = [method.direction() for method in methods]
        S = namespace(directions[0]).stack([p * (1 / (space.norm(p) or 1.0)) for p in directions])
        if not all_finite(S):
            return 0
        # Orthonormal before the product: near-dependent columns would otherwise amplify its rounding.
        S = self._conjugated(space.combine(space.whitening(space.gram(S, S), DEPENDENT_EPS * self.eps), S))
        Y = system.times_rows(S)
        for method in methods[: S.shape[0]]:
            method.products += 1
        gram = space.gram(S, Y)
        if not gram.size or not np.abs(gram - gram.conj().T).max() <= self.eps**0.5 * np.abs(gram).max():
            return 0
        if not basis.size:
            basis.sign = float(np.sign(gram[0, 0].real))
        T = space.whitening(basis.sign * gram, self.eps)
        if len(T) < len(gram):
            return 0
        basis.extend(space.combine(T, S), space.combine(T, Y))
        return len(T)

    def _step(self, drivers: Sequence[Stepper], methods: Sequence[ConjugateMethod], added: int) -> None:
        basis, space, xp = self.basis, self.system.space, namespace(self.basis.S)
        S, Y, sign = basis.pairs().rows(basis.size - added if self.steps % CLEAN_EVERY else 0, basis.size)
        self.steps += 1
        R = xp.stack([method.backend.r for method in methods])
        lengths = sign * space.gram(S, R).T
        steps, R = space.combine(lengths, S), R - space.combine(lengths, Y)
        Z = self.system.precondition_rows(R)
        sums = np.vstack([np.vecdot(lengths, lengths), space.sum(xp.stack([xp.vecdot(R, R), xp.vecdot(R, Z)]))])
        Z = self._conjugated(Z)
        for i, (drop, square, rho) in enumerate(sums.T.tolist()):
            move = steps[i, :], R[i, :], Z[i, :], sign * drop.real, square.real, rho
            drivers[i].step(partial(self._move, methods[i], *move))

    def _move(
        self, method: ConjugateMethod, step: Array, r: Array, z: Array, drop: float, square: float, rho: complex
    ) -> float:
        """Enter a step in a column's recurrence, with the α that would have removed as much of the error."""
        backend, recurrence = method.backend, method.recurrence
        inherited = method.deflation.inherited if method.deflation is not None else 0
        shared = DeflationSpace(self.basis.pairs(), inherited, method.steps + 1, in_block=True)
        recurrence.vectors = method.deflation = Deflation(backend, shared, 0)  # as it stands, should the others go on
        backend.s += step
        backend.r[...], backend.z, backend.square = r, z, square
        backend.turn(0.0)
        recurrence.alphas.append(drop / recurrence.rhos[-1] if recurrence.rhos[-1] else 0.0)
        recurrence.rhos.append(rho * backend.gain)
        return method.count_step(square)
