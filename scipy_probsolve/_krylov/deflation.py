"""Keeping each direction conjugate to a basis: to vectors from an earlier solve, and to the run's own directions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .._arrays import Array, limits, namespace
from .._backends.base import Backend
from .basis import Basis, Pairs

CLEAN_EVERY = 32  # steps; a cleaning costs as much as a projection, so this adds 3%
CLEAN_AFTER_FALL = 0.4  # or once rᴴr has fallen by this power of eps: its rounding along the basis is still small then
MOST_LEAKAGE = 0.03  # of the recent steps' energy; where a cleaning finds more, the basis undoes the progress


class DeflationSpace(NamedTuple):
    pairs: Pairs
    inherited: int = 0  # its first rows, which came from a prior
    steps: int = 0  # whose directions it holds too
    active: bool = True  # whether new directions are still made conjugate to it
    in_block: bool = False  # whether it is shared with other right-hand sides

    def inherited_pairs(self) -> Pairs | None:
        return self.pairs.rows(0, self.inherited) if self.inherited else None

    def own_pairs(self, most: int) -> Pairs:
        return self.pairs.rows(self.inherited, min(self.inherited + most, self.pairs.size))


class Deflation:
    """A backend's vectors, as the recurrence sees them when z is projected. It keeps up to `room` directions."""

    def __init__(self, backend: Backend, known: DeflationSpace, room: int) -> None:
        self.backend, self.system, self.space = backend, backend.system, backend.system.space
        self.basis = Basis(known.pairs, min(known.inherited + room, self.space.size))
        _, self.inherited, self.steps, self.active, self.in_block = known
        self.keeping = self.active and self.basis.size < self.basis.capacity and not self.in_block
        self.eps = limits(self.system.dtype).eps
        self.latest_pair: tuple[Array, Array, float] | None = None  # it joins the basis once z has been projected
        self.leakage = 0.0  # the energy that the latest cleaning found along the basis
        self._square, self._clean_square, self._age = 1.0, 1.0, CLEAN_EVERY if self.basis.size else 0
        backend.needs_z |= self.active

    def freeze(self) -> DeflationSpace:
        return DeflationSpace(self.basis.pairs(), self.inherited, self.steps, self.active, self.in_block)

    # The phases.

    def precondition(self) -> complex:
        backend, basis = self.backend, self.basis
        if not (self.active and basis.size):
            return backend.precondition()
        r, square = backend.r, backend.square
        square = backend.dot(r, r) if square is None else square
        z = self.system.precondition(r)
        rho, overlaps = square if z is r else backend.dot(r, z), self.space.inner(basis.Y, z)
        if not backend.sums_are_whole:
            xp = namespace(overlaps)
            sums = self.space.sum(xp.concat([xp.stack([square, rho]), overlaps]))
            square, rho, overlaps = sums[0].item(), sums[1].item(), sums[2:]
        along = self.space.combine(overlaps, basis.S)
        backend.z = z - along if basis.sign > 0 else z + along
        backend.square = self._square = square.real
        return rho * backend.gain

    def turn(self, beta: complex) -> None:
        self.backend.turn(beta)
        if self.latest_pair is not None:
            self._keep(*self.latest_pair)
            self.latest_pair = None

    def multiply(self, product: Array = None) -> complex:
        self._curvature = self.backend.multiply(product)
        return self._curvature

    def advance(self, alpha: complex) -> None:
        backend = self.backend
        backend.advance(alpha)
        if self.keeping:
            scale = abs(self._curvature) ** -0.5
            self.latest_pair = backend.p * scale, backend.q * scale, math.copysign(1.0, self._curvature.real)
        self._age += 1
        square = backend.square.real if backend.sums_are_whole else self._square  # a step late, to spare a reduction
        if self._age > CLEAN_EVERY or square < self.eps**CLEAN_AFTER_FALL * self._clean_square:
            self._clean_square, self.leakage = square, self.clean()

    # The health of the basis.

    def clean(self) -> float:
        """Step along the basis, and return that step's energy. Rounding leaves a part of r there, which no
        projected direction can remove."""
        backend, basis = self.backend, self.basis
        self._age = 0
        if not (self.active and basis.size):
            return 0.0
        lengths = basis.sign * self.space.gram(basis.S, backend.r)
        backend.shift(self.space.combine(lengths, basis.S), self.space.combine(lengths, basis.Y))
        return math.hypot(*abs(lengths).tolist())

    @property
    def spans_all(self) -> bool:
        """Whether no direction is left to take."""
        return self.active and self.basis.size >= self.space.size - len(self.space.null)

    def misleads(self, alphas: Sequence[complex], rhos: Sequence[complex], square: float) -> bool:
        """Tell whether the basis is too inexact: stale, or spoilt by rounding. Its errors then grow at each step."""
        leakage, self.leakage = self.leakage, 0.0
        if leakage and self.active:
            recent = range(max(len(alphas) - CLEAN_EVERY, 0), len(alphas))
            if leakage > MOST_LEAKAGE * math.sqrt(sum(abs(alphas[k] * rhos[k]) for k in recent)):
                return True
        return self.active and 1 / self.eps < square < math.inf

    def error_along_inherited(self, residual: Array) -> tuple[float, float]:
        """Return the energy and the 2-norm of that part of the error. No coefficient shows it, but `residual` does."""
        if not self.inherited:
            return 0.0, 0.0
        S = self.basis.S[: self.inherited, :]
        lengths = self.space.gram(S, residual)
        return math.hypot(*abs(lengths).tolist()), self.space.norm(self.space.combine(lengths, S))

    def _keep(self, s: Array, y: Array, sign: float) -> None:
        """Add a direction, for as long as A looks Hermitian and definite."""
        basis, dot = self.basis, self.space.dot
        if not basis.size:
            basis.sign = sign
        asymmetry = 0.0
        if self.steps == 1:
            asymmetry = abs(dot(basis.S[-1, :], y) - dot(basis.Y[-1, :], s)) + abs(dot(s, y).imag)
        if sign != basis.sign or asymmetry > self.eps**0.5:
            return self.drop()
        basis.extend(s[None, :], y[None, :])
        self.steps += 1
        self.keeping = basis.size < basis.capacity

    def retire(self) -> None:
        """Stop projecting, but keep the basis for what it says of A."""
        self.active = self.keeping = False
        self.backend.needs_z = not self.system.has_cheap_M

    def drop(self) -> None:
        self.retire()
        self.basis = Basis(self.basis.pairs().rows(0, 0), 0)
        self.inherited, self.steps, self.in_block = 0, 0, False
