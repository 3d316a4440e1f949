"""Numba kernels, and the threads that share them out. Importing a module of this folder loads Numba."""

from collections.abc import Callable
from functools import partial

import numba

from ..base import Backend
from ..blas import BlasBackend
from ..system import System
from .backend import CompiledBackend, Shared
from .renumbered import RenumberedBackend


def compiled_backends(system: System) -> Callable[[], Backend]:
    """Return a maker of backends that share one team of threads."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return partial(BlasBackend, system)
    shared = Shared(system)
    # With a null space, M cleans r in place.
    may_renumber = system.cost.may_be_renumbered and shared.may_copy and not system.space.null
    return partial(RenumberedBackend if may_renumber else CompiledBackend, system, shared)
