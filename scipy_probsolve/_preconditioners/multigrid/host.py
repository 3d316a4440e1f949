"""The cycle on NumPy vectors: one compiled program, which a team of threads runs without Python."""

import math
import threading
from typing import NamedTuple

import numpy as np

from ..._arrays import Array, power_of_two
from ..._backends.compiled.caching import inner
from ..._backends.compiled.formats import Rows, multiply
from ..._backends.compiled.intrinsics import Pointer, Scalar, narrowed
from ..._backends.compiled.matrix import PreparedMatrix
from ..._backends.compiled.tasks import Operands, Program, Task, split_rows
from ..._backends.compiled.team import Team
from ..._backends.compiled.threaded import Bound, Threaded
from ..base import Preconditioner
from ..subject import Subject
from .cycle import Cycle

SAFE_SQUARES = 1e12  # a residual's squared norm within this factor of 1 leaves single precision room on both sides


class _Vectors(NamedTuple):
    out: np.ndarray
    u: np.ndarray
    v: np.ndarray
    x: np.ndarray
    weights: np.ndarray


class _Target(NamedTuple):
    out: np.ndarray
    u: np.ndarray
    v: np.ndarray
    a: float
    b: float
    c: float

    def finish(self, row: int, value: Scalar) -> Scalar:
        self.out[row] = self.a * self.u[row] + self.b * self.v[row] + self.c * value
        return narrowed(0j, self.out)


class _Ends(NamedTuple):
    r: np.ndarray
    z: np.ndarray
    scale: np.ndarray
    first: np.ndarray
    last: np.ndarray


@inner
def _update(matrix: Rows, v: _Vectors, scalars: Pointer, low: int, high: int) -> tuple[Scalar, Scalar]:
    multiply(matrix, v.x, _Target(v.out, v.u, v.v, v.weights[0], v.weights[1], v.weights[2]), low, high)
    return 0.0, 0.0


@inner
def _enter(ends: _Ends, _: _Ends, scalars: Pointer, low: int, high: int) -> tuple[Scalar, Scalar]:
    gain, squares = scalars[0].real, 0.0
    for i in range(low, high):
        value = gain * np.conj(ends.scale[i]) * ends.r[i]
        ends.first[i] = value
        squares += value.real**2 + value.imag**2
    return squares, 0.0


@inner
def _leave(ends: _Ends, _: _Ends, scalars: Pointer, low: int, high: int) -> tuple[Scalar, Scalar]:
    loss, rho = 1 / scalars[0].real, narrowed(0j, ends.scale)
    for i in range(low, high):
        value = loss * ends.scale[i] * ends.last[i]
        ends.z[i] = value
        rho += np.conj(ends.r[i]) * value
    return rho, 0.0


class Workspace(Bound):
    """The vectors of one cycle at a time."""

    def __init__(self, cycle: Cycle, scale: np.ndarray, dtype: np.dtype, team: Team) -> None:
        super().__init__(dtype, (len(scale),) * 2)
        single = np.dtype(np.complex64 if dtype.kind == "c" else np.float32)
        vectors, self.team, self.gain = [np.zeros(size, single) for size in cycle.sizes], team, 1.0
        self.z, self.scale, bounds = np.empty(len(scale), dtype), scale, split_rows(len(scale), 3 * len(scale))
        self.ends = Operands(_Ends(self.z, self.z, scale, vectors[0], vectors[cycle.result]))
        tasks = [Task(_enter, self.ends, self.ends, bounds)]
        zeros = np.zeros(max((cycle.sizes[update.out] for update in cycle.updates if update.u < 0), default=0), single)
        vectors.append(zeros)
        for out, a, u, b, v, c, matrix, x in cycle.updates:
            operands = _Vectors(vectors[out], vectors[u], vectors[v], vectors[x], np.array([a, b, c], np.float32))
            tasks.append(matrix.task(_update, Operands(operands)))
        self.program = Program([*tasks, Task(_leave, self.ends, self.ends, bounds)])
        self.work = sum(update.matrix.work for update in cycle.updates)
        self.chunks = max(len(task.bounds) - 1 for task in tasks)

    def with_form(self, r: np.ndarray) -> tuple[np.ndarray, complex]:
        team, program = self.team, self.program
        self.ends.point(0, np.ascontiguousarray(r, self.z.dtype))
        if self.chunks > 1:
            team.gather(self.work, self.chunks)
        squares = team.lead(team.address, program.address, 1, self.gain, 0.0, 0.0)[0].real
        if not 1 / SAFE_SQUARES < squares < SAFE_SQUARES:  # powers of two round nothing, so any gain gives one result
            peak = math.sqrt(squares) / self.gain if 0 < squares < math.inf else float(abs(r * self.scale).max())
            self.gain = 1 / power_of_two(peak) if 0 < peak < math.inf else 1.0
            team.lead(team.address, program.address, 1, self.gain, 0.0, 0.0)
        rho = team.lead(team.address, program.address_of(1), len(program.tasks) - 1, self.gain, 0.0, 0.0)[0]
        return self.z, rho


class Multigrid(Preconditioner, Threaded):
    def __init__(self, subject: Subject, cycle: Cycle, scale: np.ndarray, description: str) -> None:
        super().__init__(subject.A, description)
        self._cycle, self._scale, self._idle = cycle, scale, threading.local()

    def _on_team(self, team: Team, dtype: np.dtype) -> Workspace | None:
        return Workspace(self._cycle, self._scale, dtype, team) if dtype.kind == self.dtype.kind else None

    def _solve(self, r: Array) -> Array:
        if not hasattr(self._idle, "workspace"):
            self._idle.workspace = Workspace(self._cycle, self._scale, self._scale.dtype, Team())
        try:
            return self._idle.workspace.with_form(r)[0].copy()
        finally:
            self._idle.workspace.team.dismiss()


def prepared(rows: Rows, width: int, team: Team, may_be_banded: bool = False) -> PreparedMatrix:
    """Tiles take longer to make than they would save in the few cycles of a solve."""
    return PreparedMatrix.from_rows(rows, width).fastest(team, may_be_banded=may_be_banded, may_be_tiled=False)
