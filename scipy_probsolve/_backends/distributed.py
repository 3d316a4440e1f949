"""Vectors scattered over MPI ranks, as pylops-mpi holds them."""

import copy
import math
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI
from pylops_mpi import DistributedArray, MPILinearOperator, Partition

from .._arrays import Array, numpy_dtype
from .._operators import Operator
from .space import Space


class DistributedSpace(Space):
    """The partition of `template`. Solvers see the local part of each vector, and branch only on sums."""

    distributed = True

    def __init__(self, template: object) -> None:
        if not isinstance(template, DistributedArray):
            raise TypeError(f"with a pylops-mpi operator, b must be a DistributedArray, not {type(template).__name__}")
        if template.partition is not Partition.SCATTER or len(template.global_shape) != 1 or template.mask:
            raise ValueError("a distributed b must be 1-D and scattered over all ranks, with no mask")
        if template.engine != "numpy":
            raise ValueError(f"a distributed b must use the numpy engine, not {template.engine}")
        super().__init__(template.global_shape)
        self.comm, self.local_shapes = template.base_comm, template.local_shapes
        self.rank, self.processes, self.local_size = self.comm.rank, self.comm.size, template.local_shape[0]
        self.offset = sum(shape[0] for shape in self.local_shapes[: self.comm.rank])
        self._prototypes: dict[np.dtype, DistributedArray] = {}
        self.pending: Exception | None = None

    def export(self, vector: Array) -> DistributedArray:
        # The constructor checks a given partition with a reduction, so it is called once for each type.
        if vector.dtype not in self._prototypes:
            empty = np.empty_like(vector)
            self._prototypes[vector.dtype] = DistributedArray(
                self.shape, self.comm, local_array=empty, local_shapes=self.local_shapes
            )
        prototype = self._prototypes[vector.dtype]
        return copy.deepcopy(prototype, {id(prototype.local_array): vector, id(self.comm): self.comm})

    def local(self, array: object, name: str) -> np.ndarray:
        if not isinstance(array, DistributedArray) or array.partition is not Partition.SCATTER:
            raise TypeError(f"{name} must be a scattered DistributedArray, as b is")
        if array.local_shape != (self.local_size,):
            raise ValueError(
                f"{name} is not partitioned as b is: rank {self.comm.rank} holds {array.local_shape[0]} "
                f"of its entries and {self.local_size} of b's"
            )
        return array.local_array

    def _reduced(self, sent: np.ndarray) -> np.ndarray:
        """Add over the ranks. The last slot carries deferred errors, so they cost no reduction of their own."""
        sent[-1], received = self.pending is not None, np.empty_like(sent)
        self.comm.Allreduce(sent, received)
        if received[-1]:
            self._raise_everywhere()
        return received[:-1]

    def sum(self, local: Array) -> np.ndarray:
        sums = self._reduced(np.append(local.astype(complex), 0)).reshape(local.shape)
        return sums if local.dtype.kind == "c" else sums.real

    def total(self, *local: Array) -> Sequence[complex]:
        return [value if value.imag else value.real for value in self._reduced(np.array((*local, 0), complex)).tolist()]

    def largest(self, local: float) -> float:
        return float(np.max(self.comm.allgather(local)))

    def _raise_everywhere(self) -> None:
        own, self.pending = self.pending, None
        raise_everywhere(self.comm, own)

    @contextmanager
    def together(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.defer(error)
        self._raise_everywhere()

    def require_same(self, values: dict[str, object]) -> None:
        require_same(self.comm, values)

    def defer(self, error: Exception) -> None:
        self.pending = self.pending or error


def raise_everywhere(comm: MPI.Comm, own: Exception | None) -> None:
    """Every rank calls this. If any has an error, all raise the first."""
    for rank, error in enumerate(comm.allgather(own and _portable(own))):
        if error is not None:
            raise own if own and rank == comm.rank else error


def require_same(comm: MPI.Comm, values: dict[str, object]) -> None:
    gathered = comm.allgather(values)
    for name in values:
        if any(other[name] != gathered[0][name] for other in gathered):
            raise ValueError(f"{name} must be the same on every rank, not {[other[name] for other in gathered]}")


def _portable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


class DistributedOperator(Operator):
    """A pylops-mpi operator, seen through the local parts of its input and output."""

    def __init__(self, source: MPILinearOperator, space: DistributedSpace, name: str) -> None:
        if not hasattr(source, "base_comm"):
            raise TypeError(f"with a distributed b, {name} must be a pylops-mpi operator, not {type(source).__name__}")
        if tuple(source.shape) != (space.size, space.size):
            raise ValueError(f"{name} has shape {tuple(source.shape)}, but b has {space.size} entries")
        super().__init__(numpy_dtype(source), (space.local_size, space.local_size))
        self.source, self.space, self.name = source, space, name
        self.wrapped: DistributedArray | None = None

    def _apply_vector(self, x: Array) -> Array:
        if self.wrapped is None or self.wrapped.local_array is not x:  # the direction is one array, step after step
            self.wrapped = self.space.export(np.ascontiguousarray(x))
        try:
            return self.space.local(self.source.matvec(self.wrapped), f"the product with {self.name}")
        except Exception as error:
            self.space.defer(error)
            return np.full_like(x, math.nan)

    def apply(self, X: Array) -> Array:
        return np.stack([self._apply_vector(column).copy() for column in X.T], axis=1)
