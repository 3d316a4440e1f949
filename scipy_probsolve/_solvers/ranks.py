"""Least squares over MPI ranks, on the normal equations in pylops-mpi's own algebra. Importing this loads MPI."""

import functools
import zlib
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from pylops_mpi import DistributedArray, Partition

from .._arrays import Array, floating
from .._backends.distributed import raise_everywhere, require_same
from .._operators import MatrixLike
from .cg import cg
from .posterior import Result

STEERING = ("rtol", "atol", "maxiter", "xtol", "lookahead", "memory", "M", "nullspace", "quantity")


class Misfit(NamedTuple):
    """The term `factor` (F x − data)ᴴ weight (F x − data). None stands for the identity, or for no data."""

    F: MatrixLike
    weight: MatrixLike
    factor: float
    data: Array
    names: tuple[str, str, str] = ("", "", "")  # the caller's, for F, the weight and the data

    def check(self) -> None:
        for name, part in zip(self.names, (self.F, self.weight), strict=False):
            if not (part is None or (hasattr(part, "base_comm") and hasattr(part, "matvec"))):
                raise TypeError(f"over MPI, {name} must be an operator of pylops-mpi, not {type(part).__name__}")
        if not (self.data is None or isinstance(self.data, DistributedArray)):
            raise TypeError(f"over MPI, {self.names[2]} must be a DistributedArray, not {type(self.data).__name__}")

    def pulled_back(self, image: Array) -> Array:
        weighted = image if self.weight is None else self.weight.matvec(image)
        return (weighted if self.F is None else self.F.rmatvec(weighted)) * self.factor

    def right_hand_side(self) -> Array:
        if not all(self.data.base_comm.allgather(bool(np.isfinite(self.data.local_array).all()))):
            raise ValueError(f"{self.names[2]} contains NaN or infinity")
        try:
            return self.pulled_back(self.data)
        except ValueError as error:
            raise ValueError(f"{self.names[2]} does not fit {self.names[0]}: {error}") from error


def solve(misfits: Sequence[Misfit], x0: Array, options: dict[str, Any]) -> Result:
    """The first misfit is that of the data."""
    for misfit in misfits:
        misfit.check()
    Op, b = misfits[0].F, _total([misfit.right_hand_side() for misfit in misfits if misfit.data is not None])

    def times(x: Array) -> Array:
        return _total([one.pulled_back(x if one.F is None else one.F.matvec(x)) for one in misfits])

    A = SimpleNamespace(shape=(Op.shape[1],) * 2, dtype=floating(np.dtype(Op.dtype), b.dtype), matvec=times)
    A.base_comm = Op.base_comm
    return cg(A, b, x0, **options) if b.partition is Partition.SCATTER else _on_each_rank(A, b, {"x0": x0, **options})


def _on_each_rank(A: MatrixLike, b: DistributedArray, options: dict[str, Any]) -> Result:
    """Every rank holds all of x, so each runs the same solve, and only the products communicate."""
    comm = b.base_comm

    def whole(values: np.ndarray) -> DistributedArray:
        return DistributedArray(len(values), comm, partition=b.partition, local_array=values.copy())

    def local(name: str, value: Any) -> Any:
        if not hasattr(value, "base_comm"):
            return value
        if isinstance(value, DistributedArray):
            return value.asarray()
        if name == "quantity":
            raise TypeError("where x is broadcast, quantity must be a plain array or operator")
        matvec = _together(comm, lambda x: value.matvec(whole(x)).local_array)
        return SimpleNamespace(shape=value.shape, dtype=value.dtype, matvec=matvec)

    if options.get("prior") is not None:  # it would time a product, and the ranks' clocks differ
        raise NotImplementedError("least_squares takes no prior where x is broadcast over the ranks")
    options = {name: local(name, value) for name, value in options.items()}
    require_same(comm, {name: _summary(options.get(name)) for name in ("x0", *STEERING)})
    if any(comm.allgather((callback := options.get("callback")) is not None)):
        options["callback"] = _together(comm, callback or (lambda intermediate_result: None))
    options["progress"] = options.get("progress") and not comm.rank
    x, info, posterior = cg(local("A", A), b.local_array, **options)
    return whole(x), info, posterior


def _together(comm: MPI.Comm, function: Callable[..., Any]) -> Callable[..., Any]:
    """Make an error on one rank an error on all. The others would otherwise wait for it in their next product."""

    @functools.wraps(function)
    def shared(*arguments: Any, **keywords: Any) -> Any:
        result = failure = None
        try:
            result = function(*arguments, **keywords)
        except Exception as error:
            failure = error
        raise_everywhere(comm, failure)
        return result

    return shared


def _summary(value: object) -> object:
    if isinstance(value, np.ndarray | list):
        return f"an array with the checksum {zlib.crc32(np.asarray(value).tobytes())}"
    return value if value is None or np.isscalar(value) else type(value).__name__


def _total(parts: Sequence[Array]) -> Array:
    return sum(parts[1:], parts[0])
