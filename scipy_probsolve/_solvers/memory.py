"""Choosing what a solve keeps: few sums of steps where a product is cheap, and whole directions where it is dear."""

from typing import Literal, TypeAlias

from .._arrays import DENSE_LIMIT_BYTES, Array
from .._backends.system import System
from .._krylov.checkpoints import ALL, FEW, Memory
from .options import count

MemoryOption: TypeAlias = int | Literal["all"] | None

FEWER = FEW._replace(pairs=4, segments=3)  # the same error bars; with many columns, fresh memory costs time
WHOLE_STEPS_PER_UNKNOWN = 4  # of a small dense A, in all columns together: under 6 MB, and more than most solves take
FEWEST_TO_LEARN_FROM, MOST_TO_LEARN_FROM = 8, 48  # sums of steps; more find no further eigenvector in one solve


def plan_memory(memory: MemoryOption, system: System, columns: int, learning: bool, like: Array) -> Memory:
    cost, few = system.cost, FEW if columns == 1 else FEWER
    directions = cost.directions_to_reorthogonalise
    if memory is None and columns > 1 and system.takes_block_steps(like):
        directions = cost.directions_to_share
    if isinstance(memory, str):
        if memory != "all":
            raise ValueError(f"memory must be an integer, 'all' or None, not {memory!r}")
        return FEW._replace(pairs=ALL, reorthogonalised=cost.size) if directions else FEW._replace(pairs=ALL, whole=ALL)
    if memory is not None:
        pairs = min(count(memory, "memory"), ALL - 1)
        if directions and pairs > 2 * FEW.pairs:
            return FEW._replace(pairs=pairs, reorthogonalised=pairs - 1)
        return Memory(pairs, max(pairs - 1, FEW.segments), 1, min(FEW.growth, 2 / max(pairs, 1)))
    if directions:
        return FEW._replace(pairs=ALL, reorthogonalised=directions)
    if learning and (vectors := cost.vectors_to_deflate):
        # Sums of steps find the bottom of the spectrum. Its top needs whole directions, which dear products repay.
        segments, whole = max(FEWEST_TO_LEARN_FROM, min(MOST_TO_LEARN_FROM, vectors)), vectors if cost.is_dear else 0
        return Memory(whole + segments + 1, segments, 1, 2 / segments, reorthogonalised=whole)
    if cost.storage == "dense":
        return Memory(
            ALL, few.segments, few.stride, few.growth, 0, WHOLE_STEPS_PER_UNKNOWN * cost.size // max(columns, 1)
        )
    return few


def every_direction(system: System, columns: int) -> Memory:
    """Reorthogonalise against all directions, or all that fit."""
    n = system.space.size
    room = DENSE_LIMIT_BYTES // (2 * system.dtype.itemsize * max(n * columns, 1))
    return FEW._replace(pairs=ALL, reorthogonalised=min(n, room))
