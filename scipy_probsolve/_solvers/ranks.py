"""Least squares over MPI ranks, on the normal equations in pylops-mpi's own algebra. Importing this loads MPI."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from pylops_mpi import DistributedArray, Partition

from .._arrays import Array, floating
from .._operators import MatrixLike
from .cg import cg
from .posterior import Result


class Misfit(NamedTuple):
    """The term `factor` (F x − data)ᴴ weight (F x − data). None stands for the identity, or for no data."""

    F: MatrixLike
    weight: MatrixLike
    factor: float
    data: Array

    def pulled_back(self, image: Array) -> Array:
        weighted = image if self.weight is None else self.weight.matvec(image)
        return (weighted if self.F is None else self.F.rmatvec(weighted)) * self.factor


def solve(misfits: Sequence[Misfit], x0: Array, options: dict[str, Any]) -> Result:
    """The first misfit is that of the data."""
    Op = misfits[0].F
    for part in (part for misfit in misfits for part in misfit[:2]):
        if not (part is None or (hasattr(part, "base_comm") and hasattr(part, "matvec"))):
            raise TypeError(
                f"with a distributed y, every operator must be one of pylops-mpi, not {type(part).__name__}"
            )
    if not hasattr(misfits[0].data, "base_comm"):
        raise TypeError(
            f"with a pylops-mpi operator, y must be a DistributedArray, not {type(misfits[0].data).__name__}"
        )
    b = _total([misfit.pulled_back(misfit.data) for misfit in misfits if misfit.data is not None])

    def times(x: Array) -> Array:
        return _total([one.pulled_back(x if one.F is None else one.F.matvec(x)) for one in misfits])

    shape, dtype = (Op.shape[1],) * 2, floating(np.dtype(Op.dtype), b.dtype)
    if b.partition is Partition.SCATTER:
        return cg(SimpleNamespace(shape=shape, dtype=dtype, matvec=times, base_comm=Op.base_comm), b, x0, **options)

    # Every rank holds all of x, so each runs the same solve, and only the products communicate.
    def whole(values: np.ndarray) -> DistributedArray:
        return DistributedArray(len(values), b.base_comm, partition=b.partition, local_array=values.copy())

    A = SimpleNamespace(shape=shape, dtype=dtype, matvec=lambda x: times(whole(x)).local_array)
    if options.get("prior") is not None:  # it would time a product, and the ranks' clocks differ
        raise NotImplementedError("least_squares takes no prior where x is broadcast over the ranks")
    x, info, posterior = cg(A, b.local_array, getattr(x0, "local_array", x0), **options)
    return whole(x), info, posterior


def _total(parts: Sequence[Array]) -> Array:
    return sum(parts[1:], parts[0])
