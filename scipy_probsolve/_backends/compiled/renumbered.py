"""The compiled backend for a matrix that may be renumbered in the middle of a solve."""

from typing import Any

import numpy as np

from ..._arrays import Array
from ..system import System
from .backend import CompiledBackend, Shared, Vectors
from .renumbering import Numbering


class _InCallersOrder:
    """A vector that the kernels hold in the matrix's order. Once that differs, reading it gives a copy."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, backend: "RenumberedBackend", owner: type) -> Any:
        held = backend.held[self.name]
        if backend.numbering is None:
            return held
        if self.name not in backend.copies:
            backend.copies[self.name] = held.take(backend.numbering.new, mode="clip")
        return backend.copies[self.name]

    def __set__(self, backend: "RenumberedBackend", vector: Array) -> None:
        if backend.numbering is None:
            backend.held[self.name] = vector
        else:
            vector.take(backend.numbering.old, out=backend.held[self.name], mode="clip")
            backend.copies.pop(self.name, None)


class RenumberedBackend(CompiledBackend):
    r, p, s, q = (_InCallersOrder() for _ in range(4))

    def __init__(self, system: System, shared: Shared) -> None:
        self.held: dict[str, Array] = {}
        self.copies: dict[str, Array] = {}  # in the caller's order, since a kernel last ran
        self.numbering: Numbering | None = None
        super().__init__(system, shared)

    def load(self, r: Array, p: Array = None) -> None:
        self.numbering, self.copies = None, {}
        super().load(r, p)

    def _vectors(self) -> Vectors:
        held, m, matrix = self.held, self.system.diagonal_M, self.shared.matrix
        if matrix is not None and matrix.numbering is not self.numbering:
            vectors, self.numbering = {name: getattr(self, name) for name in "rps"}, matrix.numbering
            held.update({name: self._in_our_order(vector) for name, vector in vectors.items()})
        held["q"] = self.shared.q
        return Vectors.of(held["r"], held["p"], held["s"], held["q"], m if m is None else self._in_our_order(m))

    def _in_our_order(self, vector: np.ndarray) -> np.ndarray:
        return vector if self.numbering is None else vector.take(self.numbering.old, mode="clip")

    def take_steps(self) -> Array:
        if self.numbering is None:
            return super().take_steps()
        self.flush()
        steps = self.s
        self.held["s"].fill(0)
        del self.copies["s"]
        return steps

    def run_turn(self, alpha: complex, gain: float, beta: complex, z: Array) -> None:
        self.copies.clear()
        super().run_turn(alpha, gain, beta, z if z is None else self._in_our_order(z))

    def multiply(self, product: Array = None) -> complex:
        curvature = super().multiply(product)
        self.copies.clear()
        return curvature

    def run_advance(self, alpha: complex) -> tuple[complex, complex]:
        self.copies.clear()
        return super().run_advance(alpha)

    def expect(self, steps: float) -> bool:
        system, memo = self.system, self.system.memo
        if not memo.has_tried_renumbering and not self.needs_z and system.cost.renumbering_repays(steps, memo.steps):
            memo.has_tried_renumbering = True
            memo.converted = self.shared.rows.renumbered(self.team) or memo.converted
        return super().expect(steps) or not (memo.has_tried_renumbering or self.needs_z)
