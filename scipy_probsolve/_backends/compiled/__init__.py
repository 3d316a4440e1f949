"""NumPy vectors, with fused and threaded Numba kernels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._arrays import Array
from ..._operators.leaves import Sparse
from ..base import Backend
from ..fused import FusedBackend
from ..system import System
from . import kernels, storage
from .kernels import ADVANCE, PRODUCT, TURN, External, Rows, point
from .team import Team

EXTERNAL = External()
ENTRIES_THAT_REPAY_CONVERSION = 1_000_000  # Python's own share of a conversion, in entries of products


def compiled_backends(system: System, step_limit: int) -> Callable[[], Backend]:
    """Return a maker of backends that share one team of threads."""
    A, cache = system.A, system.cache
    if "own" not in cache:
        is_csr = isinstance(A, Sparse) and A.matrix.format == "csr"
        cache["own"] = storage.compressed_rows(A.matrix) if is_csr else EXTERNAL
    own = cache["own"]
    nonzeros, pointers = A.matrix.nnz if isinstance(A, Sparse) else 0, own.pointers if isinstance(own, Rows) else None
    team = Team(A.shape[0], nonzeros, pointers, system.dtype, alone=system.space.distributed)
    team.use(cache.get("fastest", own))
    return partial(CompiledBackend, system, team, step_limit)


class CompiledBackend(FusedBackend):
    def __init__(self, system: System, team: Team, step_limit: int) -> None:
        super().__init__(system)
        self.team, self.step_limit = team, step_limit
        self.addresses = np.zeros(kernels.VECTORS, np.int64)  # of arrays that this object keeps alive
        self.own_q: Array = None
        self.square = self.earlier_square = 1.0
        self.products, self.convert_from = 0, math.inf
        if isinstance(system.A, Sparse):
            self.convert_from = max(4, ENTRIES_THAT_REPAY_CONVERSION / max(team.entries, 1)) - system.cache.get("products", 0)
        if self.cheap_M and system.M is not None:
            point(self.addresses, kernels.M, system.M.values)

    def sibling(self) -> Backend:
        return CompiledBackend(self.system, self.team, 0)

    def load(self, r: Array, p: Array = None, s: Array = None) -> None:
        super().load(r, p, s)
        self.own_q = np.empty_like(r) if isinstance(self.system.A, Sparse) else self.r
        for slot, vector in enumerate((self.r, self.p, self.s, self.own_q, self.r)):
            point(self.addresses, slot, vector)

    def take_steps(self) -> Array:
        steps = super().take_steps()
        point(self.addresses, kernels.S, self.s)
        return steps

    def rest(self) -> None:
        self.team.dismiss()
        if self.products:  # a later solve with the same matrix goes on counting
            self.system.cache["products"] = self.system.cache.get("products", 0) + self.products
            self.products, self.convert_from = 0, self.convert_from - self.products

    def _run(self, phases: int, step: complex, gain: complex, beta: complex, addresses: np.ndarray) -> Any:
        team = self.team
        return team.run(phases, step, gain, beta, addresses, team.board, team.bounds, team.scalars, team.matrix)

    def run_turn(self, step: complex, gain: float, beta: complex, z: Array) -> None:
        addresses = self.addresses
        if z is not None:
            addresses, z = addresses.copy(), np.ascontiguousarray(z)
            addresses[kernels.M] = 0
            point(addresses, kernels.Z, z)
        self._run(TURN, step, gain, beta, addresses)

    def run_advance(self, step: complex) -> Any:
        sums = self._run(ADVANCE, step, 0.0, 0.0, self.addresses)
        self.earlier_square, self.square = self.square, sums[0]
        return sums

    def accept(self, q: Array) -> complex:
        self.q = np.ascontiguousarray(q)
        point(self.addresses, kernels.Q, self.q)
        return self.total(self._run(PRODUCT, 0.0, 0.0, 0.0, self.addresses)[0])[0]

    def observe(self) -> complex:
        team = self.team
        self.products += 1
        if self.products >= self.convert_from:
            self._consider_converting()
        if team.threads > 1:
            team.gather(self.addresses)
        if team.matrix is EXTERNAL:
            self.flush()
            self.q = None  # freed first, the last product's memory serves the next
            return super().observe()
        if self.q is not self.own_q:
            self.q = self.own_q
            point(self.addresses, kernels.Q, self.q)
        if self.turn_due is None:
            return self._run(PRODUCT, 0.0, 0.0, 0.0, self.addresses)[0]
        step, gain, beta = self.take_due()
        return self._run(TURN | PRODUCT, step, gain, beta, self.addresses)[0]

    def _consider_converting(self) -> None:
        """Convert once the solve looks long: it has had a few steps, and they converge slowly or are many."""
        cache, team, matrix = self.system.cache, self.team, self.system.A.matrix
        if "fastest" not in cache:
            is_slow = self.step_limit > 24 and abs(self.square) > abs(self.earlier_square) / 4
            if not is_slow and self.products + cache.get("products", 0) <= 32:
                return
            team.dismiss()
            is_copy = matrix is not self.system.sources[0] or cache["own"] is EXTERNAL
            rows = storage.compressed_rows(matrix.tocsr()) if cache["own"] is EXTERNAL else cache["own"]
            cache["fastest"] = storage.fastest_form(rows, team, is_copy)
        self.convert_from = math.inf
        if team.matrix is not cache["fastest"]:
            team.use(cache["fastest"])
