"""NumPy vectors, with fused and threaded Numba kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np

from ..._arrays import Array
from ..._operators import Sparse
from ..base import Backend
from ..blas import BlasBackend
from ..fused import FusedBackend
from ..system import System
from . import kernels, storage
from .kernels import ADVANCE, PRODUCT, TURN, External, Rows, point
from .team import Team

EXTERNAL = External()
STEPS_THAT_REPAY_CONVERSION = 20
ENTRIES_THAT_REPAY_CONVERSION = 1_000_000  # Python's own share of a conversion, in entries of products


def compiled_backends(system: System) -> Callable[[], Backend]:
    """Return a maker of backends that share one team of threads."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return partial(BlasBackend, system)
    A, cache = system.A, system.cache
    own = storage.compressed_rows(A.matrix) if isinstance(A, Sparse) and A.matrix.format == "csr" else EXTERNAL
    nonzeros, pointers = A.matrix.nnz if isinstance(A, Sparse) else 0, own.pointers if isinstance(own, Rows) else None
    team = Team(A.shape[0], nonzeros, pointers, system.dtype, alone=system.space.distributed)
    fastest = cache.get("fastest")
    team.use(own if fastest is None else fastest, is_final=fastest is not None)
    return partial(CompiledBackend, system, team)


class CompiledBackend(FusedBackend):
    def __init__(self, system: System, team: Team) -> None:
        super().__init__(system)
        self.team = team
        self.addresses = np.zeros(kernels.VECTORS, np.int64)  # of arrays that this object keeps alive
        if self.cheap_M and system.M is not None:
            point(self.addresses, kernels.M, system.M.values)

    def sibling(self) -> Backend:
        return CompiledBackend(self.system, self.team)

    def load(self, r: Array, p: Array = None, s: Array = None) -> None:
        super().load(r, p, s)
        for slot, vector in enumerate((self.r, self.p, self.s, self.team.q, self.r)):
            point(self.addresses, slot, vector)

    def take_steps(self) -> Array:
        steps = super().take_steps()
        point(self.addresses, kernels.S, self.s)
        return steps

    def rest(self) -> None:
        self.team.dismiss()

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
        return self._run(ADVANCE, step, 0.0, 0.0, self.addresses)

    def accept(self, q: Array) -> complex:
        self.q = np.ascontiguousarray(q)
        point(self.addresses, kernels.Q, self.q)
        return self.total(self._run(PRODUCT, 0.0, 0.0, 0.0, self.addresses)[0])[0]

    def observe(self) -> complex:
        team = self.team
        if team.threads > 1:
            team.gather(self.addresses)
        if team.matrix is EXTERNAL:
            self.flush()
            self.q = None  # freed first, the last product's memory serves the next
            return super().observe()
        if self.q is not self.team.q:
            self.q = self.team.q
            point(self.addresses, kernels.Q, self.q)
        if self.turn_due is None:
            return self._run(PRODUCT, 0.0, 0.0, 0.0, self.addresses)[0]
        step, gain, beta = self.take_due()
        return self._run(TURN | PRODUCT, step, gain, beta, self.addresses)[0]

    def expect(self, steps: float) -> None:
        A, cache, team = self.system.A, self.system.cache, self.team
        if not isinstance(A, Sparse) or team.is_final:
            return
        fastest = cache.get("fastest")
        if fastest is None:
            if steps < STEPS_THAT_REPAY_CONVERSION + ENTRIES_THAT_REPAY_CONVERSION / team.entries:
                return
            team.dismiss()
            is_own = A.matrix is self.system.sources[0] and team.matrix is not EXTERNAL
            rows = storage.compressed_rows(A.matrix.tocsr()) if team.matrix is EXTERNAL else team.matrix
            fastest = cache["fastest"] = storage.fastest_form(rows, team, is_copy=not is_own)
        team.use(fastest, is_final=True)
