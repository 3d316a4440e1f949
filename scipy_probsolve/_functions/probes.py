"""Conjugate gradients on random vectors, for their Lanczos coefficients as much as for their solutions."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .._arrays import limits
from .._backends import choose_backend, count_work
from .._backends.base import Backend
from .._backends.blas import BlasBackend
from .._backends.system import System
from .._krylov.cg import Recurrence
from .._krylov.lanczos import Lanczos
from .._krylov.method import Breakdown
from .._preconditioners.base import raise_indefinite

MOST_STEPS = 5000  # by default; the eigenvectors of a longer run take longer than its steps
LOOK_GROWTH = 1.2  # between looks at a run
WIDEST, BLOCK_ENTRIES = 64, 2**22  # probes that share a product, and their entries; wider blocks multiply no faster
KEPT_BYTES = 2**29  # of residuals; a run that needs more is repeated instead
# A probe has about 1 of its squared norm along each eigenvector. With less than this left, none has been missed.
ALL_SEEN = 0.01
LEAST_EIGENVALUE = 0.8  # as a power of eps, and of the largest: an eigenvalue that has been missed may be so small
LIKELY_STEPS = 1000  # of all probes together, which is enough to repay converting a matrix


class Unaffordable(Exception):
    """The probes would take longer than an exact factor."""


class Probe:
    """It keeps up to `room` of its residuals. With `weights`, it adds them up in `image` instead."""

    def __init__(self, backend: Backend, z: np.ndarray, room: int = 0, weights: np.ndarray | None = None) -> None:
        self.backend, self.z, self.room, self.weights = backend, z, room, weights
        self.residuals: list[np.ndarray] = []
        self.image, self.eps = 0 * z if weights is not None else z[:0], limits(z.dtype).eps
        backend.load(z)
        self.recurrence = Recurrence(backend, [], [])
        self.recurrence.turn()
        self.steps, self.next_look, self.is_cut_short = 0, 1, False
        self._run: Lanczos | None = None

    def step(self, product: np.ndarray | None = None) -> None:
        if self.steps < self.room:
            self.residuals.append(self.backend.r.copy())
        if self.weights is not None:
            self.image += self.weights[self.steps] * self.backend.r
        try:
            self.recurrence.advance(product)
        except Breakdown as breakdown:
            raise (np.linalg.LinAlgError if breakdown.finite else ValueError)(breakdown.why) from None
        self.recurrence.turn()
        self.steps, self._run = self.steps + 1, None
        if self.recurrence.rhos[-2].real < 0:
            raise np.linalg.LinAlgError("M is not positive definite")
        if self.recurrence.alphas[-1].real < 0:
            raise_indefinite("a direction has a negative curvature")

    @property
    def rho(self) -> float:
        return abs(self.recurrence.rhos[-1])

    @property
    def is_exact(self) -> bool:
        return self.rho <= self.eps**2 * abs(self.recurrence.rhos[0])

    def run(self) -> Lanczos:
        """It is kept until the next step, with all that has been worked out from it."""
        self._run = self._run or self.recurrence.frozen()
        return self._run

    def solution(self) -> np.ndarray:
        self.backend.flush()
        return self.backend.s

    def least_eigenvalue(self, run: Lanczos) -> float:
        """Return a number under every eigenvalue that the probe has a part along."""
        unseen = run.smoothed[-1] if self.backend.system.M is None else self.backend.square.real
        if unseen < ALL_SEEN:
            return run.smallest / 2
        return min(run.smallest / 2, limits(np.dtype(float)).eps ** LEAST_EIGENVALUE * run.upper_bound)


class Probes:
    """Runs them on one system, and counts their steps."""

    def __init__(self, system: System, maxiter: int | None = None, affordable_steps: float = math.inf) -> None:
        self.system, self.affordable_steps, self.steps = system, affordable_steps, 0
        self.limit, n = maxiter or MOST_STEPS, system.space.size
        like = np.zeros(n, system.dtype)
        self.width = max(1, min(WIDEST, BLOCK_ENTRIES // n)) if system.shares_products(like) else 1
        self._backend: Callable[[], Backend] = partial(BlasBackend, system)
        if system.cost.storage == "sparse":
            self._backend = choose_backend(system, like, math.inf, WIDEST)
            self._backend().expect(LIKELY_STEPS)

    def run(self, Z: np.ndarray, is_resolved: Callable[[int, Probe], bool], keeps: bool = False) -> list[Probe]:
        """Step from each row of Z until `is_resolved` says so for that row."""
        room = keeps * KEPT_BYTES // Z.nbytes
        probes = [Probe(self._backend(), z, room) for z in Z]

        def is_done(j: int, probe: Probe) -> bool:
            if probe.steps > self.affordable_steps:
                raise Unaffordable
            if probe.is_exact:
                return True
            if probe.steps < min(probe.next_look, self.limit):
                return False
            probe.next_look = max(probe.steps + 1, int(LOOK_GROWTH * probe.steps))
            if is_resolved(j, probe):
                return True
            probe.is_cut_short = probe.steps >= self.limit
            return probe.is_cut_short

        self._step(probes, is_done)
        return probes

    def _step(self, probes: Sequence[Probe], is_done: Callable[[int, Probe], bool]) -> None:
        running = list(enumerate(probes))
        try:
            while running := [(j, probe) for j, probe in running if not is_done(j, probe)]:
                products: Sequence[np.ndarray | None] = [None] * len(running)
                if self.width > 1:
                    rows = self.system.times_rows(np.stack([probe.backend.p for _, probe in running]))
                    products = list(np.ascontiguousarray(rows))
                for (_, probe), product in zip(running, products, strict=True):
                    probe.step(product)
        finally:
            probes[0].backend.rest()
        self.steps += (steps := sum(probe.steps for probe in probes))
        count_work(self.system, steps)

    def images(self, probes: Sequence[Probe], power: float) -> np.ndarray:
        """Return the matrix to that power times each probe, as rows. They were run with `keeps`."""
        weights = [probe.run().weights_for(power) if probe.steps else np.empty(0) for probe in probes]
        if any(probe.steps > probe.room for probe in probes):
            again = [Probe(self._backend(), probe.z, 0, w) for probe, w in zip(probes, weights, strict=True)]
            self._step(again, lambda j, probe: probe.steps == len(weights[j]))
            return np.array([probe.image for probe in again])
        images = np.zeros((len(probes), self.system.space.size), self.system.dtype)
        for image, probe, row in zip(images, probes, weights, strict=True):
            for weight, residual in zip(row, probe.residuals, strict=True):
                residual *= weight
                image += residual
        return images
