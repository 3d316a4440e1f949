"""Ways to move the right-hand sides of a solve one step on."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._arrays import Array, copy_of, namespace
from .._backends.system import System
from .conjugate import ConjugateMethod


class Stepper(Protocol):
    """A driver, or whoever else steps a method."""

    def step(self, move: Callable[[], float] | None = None) -> None: ...


Sweep: TypeAlias = Callable[[Sequence[Stepper]], None]

TRANSPOSED_AT_ONCE = 2**15  # entries, so that the strided side stays in cache


def one_by_one(drivers: Sequence[Stepper]) -> None:
    for driver in drivers:
        driver.step()


class SharedProduct:
    """Separate recurrences that share one ``matmat``."""

    def __init__(self, system: System, methods: Mapping[Any, ConjugateMethod]) -> None:
        self.system, self.methods = system, methods
        self.directions: Array = None
        self.products: Array = None

    def __call__(self, drivers: Sequence[Stepper]) -> None:
        system, directions = self.system, [self.methods[driver].direction() for driver in drivers]
        transposing = system.on_host and system.cost.storage != "dense"  # a dense product takes either layout
        if transposing:
            products = self._through_buffers(directions)
        else:
            products = system.times_rows(namespace(directions[0]).stack(directions))
        for i, driver in enumerate(drivers):
            driver.step(partial(self.methods[driver].step, products[i, :] if transposing else copy_of(products[i, :])))

    def _through_buffers(self, directions: list[Array]) -> Array:
        """Multiply with the vectors interleaved, as sparse products want them, and separate the results."""
        system, n, k = self.system, len(directions[0]), len(directions)
        if self.products is None or len(self.products) != k:
            self.directions, self.products = np.empty((n, k), system.dtype), np.empty((k, n), system.dtype)
        rows = max(1, TRANSPOSED_AT_ONCE // k)
        blocks = [slice(start, start + rows) for start in range(0, n, rows)]
        for block in blocks:
            self.directions[block] = np.array([direction[block] for direction in directions]).T
        product = system.conform(system.A.apply(self.directions), self.directions, "A")
        for block in blocks:
            self.products[:, block] = product[block].T
        return self.products
