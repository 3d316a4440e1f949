"""From the caller's vectors to a system that keeps out of the null space of A."""

import math

import numpy as np
import scipy.sparse as sp

from .._arrays import Array, cast, copy_of, epsilon, is_complex, is_device_array, namespace, on_device_of
from .._backends.system import System

NULL, NULL_EPS = 1e-7, 100  # the most that A may make of a null vector: room for assembly in single precision
DEPENDENT = 0.5  # as a power of eps; a vector with less outside the earlier ones adds nothing but rounding


def keep_out_of(nullspace: Array, system: System, like: Array) -> None:
    with system.space.together():
        vectors = _vectors(nullspace, system, like)
    null: list[Array] = []
    space, system.space.null = system.space, null
    for vector in vectors:
        size = space.norm(vector)
        if not size < math.inf:
            raise ValueError("nullspace contains NaN or infinity")
        part = space.projected(space.projected(vector / (size or 1.0)))  # the second pass removes the first's rounding
        if (left := space.norm(part)) > epsilon(part) ** DEPENDENT:
            null.append(part / left)
    if null:
        _require_null(system, null)
        system.keep_out_of_null_space()
        system.products += 2


def _vectors(given: Array, system: System, like: Array) -> list[Array]:
    space, n = system.space, system.A.shape[0]
    if space.distributed:
        from .._backends.distributed import DistributedSpace

        assert isinstance(space, DistributedSpace)
        columns = [space.local(one, "nullspace") for one in (given if isinstance(given, list | tuple) else [given])]
    else:
        V = given if is_device_array(given) else np.asarray(given.toarray() if sp.issparse(given) else given)
        if not is_device_array(V) and V.dtype.kind not in "biufc":
            raise TypeError(f"nullspace must be an array of numbers, but its dtype is {V.dtype}")
        V = V if is_device_array(V) else on_device_of(like, V)
        if tuple(V.shape) != space.shape and (V.ndim not in (1, 2) or V.shape[0] != n):
            raise ValueError(f"nullspace has shape {tuple(V.shape)}, but it must have shape ({n},) or ({n}, k)")
        V = namespace(V).reshape(V, (n, math.prod(V.shape) // max(n, 1)))
        columns = [V[:, j] for j in range(V.shape[1])]
    if system.dtype.kind != "c" and any(map(is_complex, columns)):
        raise TypeError("nullspace is complex, but A and b are real")
    return [cast(column, system.dtype, copy=True) for column in columns]


def _require_null(system: System, null: list[Array]) -> None:
    """Compare the product of a combination of the vectors with that of the same entries under random signs."""
    space, xp = system.space, namespace(null[0])
    weights = np.random.default_rng(0).uniform(1, 2, len(null)).tolist()
    v = sum(vector * weight for vector, weight in zip(null, weights, strict=True))
    made, noise = space.norm(system.times(copy_of(v))), space.noise(v, 0)
    usual = space.norm(system.times(noise * (xp.abs(v) + space.norm(v) / math.sqrt(space.size))))
    if made > max(NULL, NULL_EPS * epsilon(v)) * usual:
        raise ValueError(
            f"nullspace is not the null space of A: its product with A is {made / usual:.1e} of a random vector's"
        )
