"""The belief over the solution of conjugate gradients: a size from the coefficients, a shape from the last steps."""

import math
from functools import cached_property

import numpy as np
from array_api_compat import device

from .._arrays import Array, epsilon, namespace, numpy_dtype
from .._backends.space import Space
from .._beliefs.normal import Normal
from .._krylov.checkpoints import FEW
from .._krylov.conjugate import ConjugateEvidence
from .._krylov.lanczos import Lanczos
from .._operators import Diagonal, LowRankUpdate, Operator
from . import error_size
from .error_size import HEAVIEST_TAIL, SHORT_RUN
from .estimate import ErrorEstimate

MOVES = 3  # of x since its latest checkpoints, in directions like those of its error
SPREAD_SHARE = 0.3  # of the variance, spread evenly over the entries
CONSTANT_SHARE = 0.03  # of the variance, along the constant vector: slow modes not yet met are mostly smooth


class ConjugateEstimate(ErrorEstimate):
    """With `expect_rounding`, evidence whose true residual is not known is given the rounding that is likely."""

    def __init__(self, evidence: ConjugateEvidence, space: Space, expect_rounding: bool) -> None:
        super().__init__(evidence, space)
        self.evidence, self.eps = evidence, epsilon(evidence.b)
        self.ahead = None if evidence.ahead is None else ConjugateEstimate(evidence.ahead, space, False)
        self.energy, self.l2, self.dof = 0.0, 0.0, HEAVIEST_TAIL
        if self.ahead is not None:
            self._from_lookahead(self.ahead)
        elif evidence.steps:
            self._from_steps(expect_rounding)
        elif evidence.b_norm:
            self._from_start()
        self.l2 = math.hypot(self.l2, self.eps * self.x_norm / 2)
        self.energy = math.hypot(self.energy, self.eps * math.sqrt(self.x_norm) * math.sqrt(evidence.b_norm) / 2)

    def _from_start(self) -> None:
        """With no step, the only sign of A's size is the product with x0. Without one, nothing is known."""
        evidence = self.evidence
        residual = max(evidence.outcome.norms[-1], self.eps * evidence.b_norm)
        if (ratios := evidence.inheritance.error_per_residual) is not None:
            self.energy, self.l2 = (residual * ratio for ratio in ratios)
            return
        start = max(evidence.b_norm - residual, 0.0)  # a lower bound on ‖A x0‖
        self.l2 = SHORT_RUN**4 * residual / start * self.x_norm if start and self.x_norm else math.inf
        self.energy = math.sqrt(self.l2) * math.sqrt(residual)

    def _from_steps(self, expect_rounding: bool) -> None:
        evidence, runs = self.evidence, error_size.completed_runs(self.evidence)
        last, main = runs[-1], max(runs, key=lambda run: len(run.alphas))
        squared_energy = l2 = 0.0
        if last.alphas:
            squared_energy = error_size.squared_energy(last) * error_size.short_run_factor(main)
            # The error's part along the next direction p is exactly (energy² / rho) p. The rest is as large
            # where convergence is slow, and vanishes where it is fast.
            with_rest = math.sqrt(1 + last.smoothed[-1] / last.smoothed[-2])
            length = self.space.norm(evidence.direction)
            if not evidence.lanczos[-1].is_turned:  # the direction is the last one: scale it to the next one's norm
                length *= last.beta[-1] * math.sqrt(last.smoothed[-2] / last.smoothed[-1])
            l2 = squared_energy / last.rho[-1] * length * with_rest
        self.dof = error_size.tail(last) if len(runs) == 1 else HEAVIEST_TAIL

        noise, inherited = evidence.drift
        if len(runs) > 1:  # a restart begins from a residual that is mostly rounding
            noise = math.hypot(noise, math.sqrt(last.smoothed[-1]))
        elif expect_rounding and not evidence.outcome.gap > 0:
            noise = error_size.likely_gap(main, self.eps)
        rounding_energy, rounding_l2 = self._rounding(main, noise) if noise**2 > 1e-6 * last.smoothed[-1] else (0, 0)
        if rounding_l2 > l2:
            self.dof = HEAVIEST_TAIL
        self.energy = evidence.scaling.unit * math.hypot(math.sqrt(squared_energy), rounding_energy, inherited[0])
        self.l2 = evidence.scaling.unit * math.hypot(l2, rounding_l2, inherited[1])

    def _rounding(self, run: Lanczos, noise: float) -> tuple[float, float]:
        """Return the error behind white noise in the residual: a typical eigenvalue, and 1/N of the smallest."""
        energy = noise * math.sqrt(np.median(run.alpha) + 1 / run.smallest / self.space.size)
        drops, start, softest = self.evidence.drops(), 0, 0.0
        for segment in self.evidence.history.segments:
            removed = drops[start : start + segment.length].sum()
            softest = max(softest, self.space.norm(segment.steps) / math.sqrt(removed))
            start += segment.length
        return energy, energy * softest

    @cached_property
    def _known_part(self) -> tuple[Array, float]:
        assert self.ahead is not None
        move = self.ahead.x - self.x
        return move, self.space.norm(move)

    def _from_lookahead(self, ahead: "ConjugateEstimate") -> None:
        removed = ahead.evidence.drops()[self.evidence.steps :].sum()
        self.energy = math.hypot(self.evidence.scaling.unit * math.sqrt(removed), ahead.energy)
        known = self._known_part[1]
        # Later errors point much the same way as the steps towards them, so the two parts partly add.
        self.l2 = math.hypot(known, ahead.l2, math.sqrt(known) * math.sqrt(ahead.l2))
        self.dof = ahead.dof / max(math.sqrt(ahead.l2 / self.l2), 0.01) if 0 < self.l2 < math.inf else ahead.dof

    def _directions(self) -> list[Array]:
        """Return the next direction, and the moves of x since the checkpoints that every `memory` has."""
        at, checkpoints = self.evidence.steps, [0]
        while (following := FEW.checkpoint_after(checkpoints[-1])) < at:
            checkpoints.append(following)
        directions, move = [self.evidence.direction], None
        for segment in reversed(self.evidence.history.segments):
            move, at = segment.steps if move is None else move + segment.steps, at - segment.length
            if at <= checkpoints[-1]:
                directions.append(move)
                checkpoints.pop()
                if not checkpoints or len(directions) > MOVES:
                    break
        return directions

    def shape(self) -> tuple[list[Array], list[float], float]:
        """Return unit vectors, their shares of the variance, and the share that is spread evenly."""
        if self.ahead is not None:
            rows, shares, spread = self.ahead.shape()
            (move, size), rest = self._known_part, (self.ahead.l2 / self.l2 if self.l2 else 1.0)
            if not size or not rest < 1:
                return rows, shares, spread
            return [*rows, _unit(move, size)], [*(rest * share for share in shares), 1 - rest], rest * spread
        if not self.space.size:
            return [], [], 1.0
        sized = [(v, self.space.norm(v)) for v in self._directions()] if self.evidence.steps else []
        rows = [_unit(v, size) for v, size in sized if size]
        shares = [(1 - SPREAD_SHARE - CONSTANT_SHARE) / len(rows) for _ in rows] + [CONSTANT_SHARE]
        return [*rows, namespace(self.x).full_like(self.x, self.space.size**-0.5)], shares, 1 - sum(shares)

    def image_size(self, W: Operator, mean_gain: float) -> float:
        rows, shares, spread = self.shape()
        parts = [math.sqrt(share) * self.space.norm(W._apply_vector(v)) for v, share in zip(rows, shares, strict=True)]
        return self.l2 * math.hypot(math.sqrt(spread) * mean_gain, *parts)

    def belief(self) -> Normal:
        xp, x = namespace(self.x), self.x
        rows, shares, spread = self.shape()
        real = getattr(xp, np.finfo(numpy_dtype(x)).dtype.name)
        even = Diagonal(xp.full(x.shape, spread / max(self.space.size, 1), dtype=real, device=device(x)))
        cov = LowRankUpdate(even, xp.stack(rows).T, weights=shares) if rows else even
        return Normal._unchecked(x if self.space.distributed else self.space.export(x), cov, self.l2, self.dof)


def _unit(v: Array, size: float) -> Array:
    half = size**-0.5  # in two steps, since 1/size may lie outside single precision
    unit = v * half
    unit *= half
    return unit
