"""Backends own the vectors of a solve. This module picks one."""

import math
import sys
from collections.abc import Callable
from functools import partial

from array_api_compat import is_cupy_array

from .._arrays import Array
from .._operators import Explicit, Sparse
from .base import Backend
from .blas import BlasBackend
from .dense import DenseBackend, DenseMatrix
from .space import BLAS_CHUNK
from .system import System

# Loading Numba and the cached kernels takes about as long as BLAS and SciPy need for this many entries.
ENTRIES_THAT_REPAY_NUMBA = 1.5e9
ENTRIES_PER_CALL = 15_000  # Python's overhead in one iteration, in the same unit
_uncompiled_entries = 0.0


def choose_backend(system: System, like: Array, step_limit: int, columns: int = 1) -> Callable[[], Backend]:
    """Return a maker of backends, one for each right-hand side of a solve."""
    if not system.on_host:
        if is_cupy_array(like):
            from .cuda import CudaBackend

            return partial(CudaBackend, system)
        return partial(Backend, system)
    if isinstance(system.A, DenseMatrix):
        return partial(DenseBackend, system)
    if _numba_repays(system, step_limit, columns):
        from .compiled import compiled_backends

        return compiled_backends(system)
    return partial(BlasBackend, system)


def _numba_repays(system: System, step_limit: int, columns: int) -> bool:
    if not isinstance(system.A, Sparse) and system.A.shape[0] <= BLAS_CHUNK:
        return False  # there is nothing to fuse that is not in cache already
    if system.space.distributed:
        return True  # pylops-mpi has loaded Numba already
    # An ordinary discretisation in two dimensions needs a small multiple of √N steps, and a multigrid M far fewer.
    likely_steps = 2 * math.sqrt(system.space.size) if system.M is None or system.M_diagonal is not None else 20
    expected = _uncompiled_entries + _entries_per_step(system) * min(step_limit, likely_steps) * columns
    return f"{__name__}.compiled" in sys.modules or expected > ENTRIES_THAT_REPAY_NUMBA


def count_work(system: System, steps: int) -> None:
    """Count finished steps, so that many short solves come to convert their matrix and to load Numba too."""
    global _uncompiled_entries
    system.cache["steps"] = system.cache.get("steps", 0) + steps
    if system.on_host and not isinstance(system.A, Explicit):
        _uncompiled_entries += _entries_per_step(system) * steps


def _entries_per_step(system: System) -> float:
    """Return the work in a step that compiled kernels would speed up."""
    A = system.A
    return A.matrix.nnz + 6 * A.shape[0] + ENTRIES_PER_CALL if isinstance(A, Sparse) else 2 * A.shape[0]
