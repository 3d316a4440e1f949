"""Backends own the vectors of a solve. This module picks one."""

import sys
from collections.abc import Callable
from functools import cache, partial

from array_api_compat import is_cupy_array

from .._arrays import Array
from .._operators.normal_equations import NormalEquations
from .base import Backend
from .blas import BlasBackend
from .costs import ENTRIES_THAT_REPAY_NUMBA, NUMBA_SECONDS
from .data_space import DataSpaceBackend
from .dense import DenseBackend
from .dense_matrix import DenseMatrix
from .interrupts import uninterrupted
from .system import System

_COMPILED = f"{__name__}.compiled"
_uncompiled_work = 0.0  # that this process has done so far


def choose_backend(system: System, like: Array, step_limit: float, columns: int = 1) -> Callable[[], Backend]:
    """Return a maker of backends, one for each right-hand side of a solve."""
    if isinstance(system.A, NormalEquations):
        return partial(next, (DataSpaceBackend(system, column) for column in range(columns)))
    if not system.on_host:
        if is_cupy_array(like):
            from .cuda import CudaBackend

            return partial(CudaBackend, system)
        return partial(Backend, system)
    if isinstance(system.A, DenseMatrix):
        return partial(DenseBackend, system)
    if _numba_repays(system, step_limit, columns):
        return _compiled_backends()(system)
    return partial(BlasBackend, system)


@cache
def _compiled_backends() -> Callable[[System], Callable[[], Backend]]:
    with uninterrupted():
        from .compiled import compiled_backends

    return compiled_backends


def _numba_repays(system: System, step_limit: float, columns: int) -> bool:
    if not system.cost.fusing_repays(step_limit):
        return False
    if _COMPILED in sys.modules or system.space.distributed:  # pylops-mpi has loaded Numba
        return True
    has_good_M = system.M is not None and system.M_diagonal is None
    return system.cost.numba_repays(_uncompiled_work, step_limit, columns, has_good_M)


def count_work(system: System, steps: int) -> None:
    """Count finished steps, so that many short solves come to convert their matrix and to load Numba too."""
    global _uncompiled_work
    system.memo.steps += steps
    if system.on_host:
        _uncompiled_work += system.cost.compilable_work * steps


def count_seconds(seconds: float) -> None:
    """Count other work that compiled code might have saved."""
    global _uncompiled_work
    _uncompiled_work += ENTRIES_THAT_REPAY_NUMBA * seconds / NUMBA_SECONDS


def seconds_to_load_numba() -> float:
    """Return what that would add to a solve, less what the process has already lost for want of it."""
    return 0.0 if "numba" in sys.modules else NUMBA_SECONDS * max(1 - _uncompiled_work / ENTRIES_THAT_REPAY_NUMBA, 0)
