"""Conjugate gradients on the normal equations, with the residual in the space of the data."""

import math

import numpy as np

from .._arrays import Array, copy_of, epsilon
from .._backends.data_space import DataSpaceBackend
from .conjugate import ConjugateEvidence, ConjugateMethod
from .method import Exhausted, Measurement

MOST_SLOPE = 0.5  # of that before a step; one that leaves more was steered by rounding, and later ones would diverge


class LeastSquaresMethod(ConjugateMethod):
    backend: DataSpaceBackend

    def step(self, product: Array = None) -> float:
        direction = copy_of(self.direction())
        slope, norm = abs(self.recurrence.rhos[-1]), super().step()
        if abs(self.system.space.dot(direction, self.backend.r)) > MOST_SLOPE * slope:
            raise Exhausted(norm)
        return norm

    @np.errstate(over="ignore", invalid="ignore")
    def measure(self, x: Array) -> Measurement:
        self.products += 1
        self.true_misfits = self.backend.equations.misfits(x)
        residual = self.system.space.projected(self.backend.residual_of(self.true_misfits))
        return Measurement(x, residual, self.system.space.norm(residual))

    def compare(self, measured: Measurement) -> float:
        """The gap between the misfits meets F's singular values, not their squares. Only the rounding of the last
        product with the adjoint is white noise to the normal equations."""
        gap, run = super().compare(measured), self.recurrence.frozen()
        space, unit = self.system.space, self.scaling.unit
        if not (run.alphas and self.drift.gap_M):
            return gap
        energy = misfit = 0.0
        for term, true, own in zip(self.backend.equations.terms, self.true_misfits, self.backend.misfits, strict=True):
            stiffness = term.weight if isinstance(term.weight, float) else 1.0
            if stiffness:
                energy = math.hypot(energy, space.norm(true * (1 / unit) - own) / math.sqrt(stiffness))
                misfit = math.hypot(misfit, space.norm(own) / math.sqrt(stiffness))
        white = min(1.0, epsilon(self.b) * misfit * math.sqrt(run.upper_bound) / self.drift.gap_M)
        move, steps = self.checkpoints.latest_move(self.steps)
        softness = space.norm(move) / math.sqrt(run.drops[-steps:].sum())
        known = math.hypot(self.drift.known[0], energy), math.hypot(self.drift.known[1], energy * softness)
        self.drift = self.drift._replace(white=white, known=known)
        return gap

    def restart(self, start: Measurement, afresh: bool = False) -> None:
        super().restart(start, afresh)
        self._anchor(start.x)

    def take_up(self, past: ConjugateEvidence, x: Array) -> None:
        super().take_up(past, x)
        self._anchor(past.x)

    def _anchor(self, x: Array) -> None:
        self.products += x is not None
        self.backend.anchor(x, self.scaling.unit)
