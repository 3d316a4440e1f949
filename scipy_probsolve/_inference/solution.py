"""The belief over the solution of conjugate gradients. docs/error-model.md explains it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from array_api_compat import device

from .._arrays import Array, epsilon, namespace, numpy_dtype
from .._backends.space import Space
from .._beliefs.normal import Normal
from .._krylov.checkpoints import FEW
from .._krylov.conjugate import ConjugateEvidence
from .._krylov.evidence import Evidence
from .._krylov.lanczos import Lanczos
from .._operators import Diagonal, LowRankUpdate, Operator
from . import error_size
from .estimate import ErrorEstimate

MOVES = 3  # of x since its latest checkpoints, in directions like those of its error
SPREAD_SHARE = 0.3  # of the variance, spread evenly over the entries: a few vectors leave some with almost none
CONSTANT_SHARE = 0.03  # of the variance, along the constant vector: slow modes not yet met are mostly smooth

# A tail is measured in decades: 95% intervals reach about 10**decades of the median size. It is 1 over the degrees of
# freedom of Student's t.
LEAST_TAIL = 0.35  # what the shape's own errors need, were the size known
ROUNDING_TAIL = 1.2  # the error behind rounding turns on a few small eigenvalues
HEAVY_TAIL = 2.0  # beyond this, a tail reaches no further than the size of x
UNSETTLED_TAIL = 2.5  # added where x is still wandering after a look-ahead: it then reaches about the size of x
UNSEEN_START = 2400  # times what the product with x0 suggests; a start that is any good has left mostly slow modes
NEGLIGIBLE_ROUNDING = 1e-3  # of the residual

Direction = tuple[Array, float]  # and its weight


class Size(NamedTuple):
    """One account of the error, in the caller's units."""

    energy: float
    l2: float
    tail: float
    directions: Callable[[], list[Direction]] = list
    least_tail: float = LEAST_TAIL  # however much of the error further steps may find


def extrapolated(evidence: ConjugateEvidence, space: Space) -> Size:
    """Return the error that the recursive residual stands for, by the run's own trend."""
    scaling, turned = evidence.scaling, evidence.lanczos[-1].is_turned
    if not evidence.steps:
        return _before_any_step(evidence, space)
    runs = error_size.completed_runs(evidence)
    run = runs[-1]
    if len(run.alphas) < min(error_size.SHORT_RUN, len(evidence.longest_run.alphas)):
        # It has just restarted, from a residual that is mostly rounding. The earlier run says more about that.
        return Size(0.0, 0.0, ROUNDING_TAIL, lambda: _latest_moves(evidence))
    length = space.norm(space.projected(evidence.direction))
    if not turned:  # the direction is the last one: scale it to the next one's norm
        length *= run.beta[-1] * math.sqrt(run.smoothed[-2] / run.smoothed[-1])
    size = by_trend(run, length, evidence.has_met_every_eigenvalue(space.size))
    return size._replace(
        energy=scaling.unit * size.energy, l2=scaling.unit * size.l2, directions=lambda: _latest_moves(evidence)
    )


def by_trend(run: Lanczos, length: float, is_complete: bool) -> Size:
    """Return the error over the run's unit, given the `length` of the next direction."""
    seen = error_size.trend(run, is_complete)
    c = error_size.typical_c(run, seen)
    energy, l2 = math.sqrt(c * run.smoothed[-1]), c * error_size.length_per_c(run) * length
    return Size(energy, l2, LEAST_TAIL + seen.tail, list, LEAST_TAIL + UNSETTLED_TAIL * error_size.unsettled(run, seen))


def _before_any_step(evidence: Evidence, space: Space) -> Size:
    """The only signs of A's size are an earlier solve and the product with x0. Without them, nothing is known."""
    residual = max(evidence.outcome.norms[-1], epsilon(evidence.b) * evidence.b_norm)
    if not evidence.b_norm:
        return Size(0.0, 0.0, ROUNDING_TAIL)
    if (ratios := evidence.inheritance.error_per_residual) is not None:
        return Size(residual * ratios[0], residual * ratios[1], ROUNDING_TAIL)
    start, x_norm = evidence.b_norm - residual, space.norm(evidence.x)  # the first is a lower bound on ‖A x0‖
    l2 = UNSEEN_START * residual / start * x_norm if start > 0 and x_norm else math.inf
    return Size(math.sqrt(l2) * math.sqrt(residual), l2, math.inf)


def _latest_moves(evidence: ConjugateEvidence) -> list[Direction]:
    """Return the next direction, and the moves of x since the checkpoints that every `memory` has."""
    at, checkpoints = evidence.steps, [0]
    while (following := FEW.checkpoint_after(checkpoints[-1])) < at:
        checkpoints.append(following)
    moves, move = [evidence.direction], None
    for segment in reversed(evidence.history.segments):
        move, at = segment.steps if move is None else move + segment.steps, at - segment.length
        if at <= checkpoints[-1]:
            moves.append(move)
            checkpoints.pop()
            if not checkpoints or len(moves) > MOVES:
                break
    return [(move, 1 / len(moves)) for move in moves]


def found_by(scout: Evidence, since: int, space: Space) -> Size:
    """Return the error as further steps show it: the part that they found, which is their x, and the rest."""
    assert isinstance(scout, ConjugateEvidence)
    unit, M_unit, gain = scout.scaling
    if not scout.steps:  # Jacobi's first direction is the error on rows that nothing couples, and else a part of it
        energy = unit * math.sqrt(scout.lanczos[0].rho[0]) / math.sqrt(M_unit)
        return Size(energy, unit * space.norm(scout.direction) / M_unit, HEAVY_TAIL, lambda: [(scout.direction, 1.0)])
    rest, found = extrapolated(scout, space), space.norm(scout.x)
    energy = math.hypot(unit * math.sqrt(scout.drops()[since:].sum()), rest.energy)
    # Later errors point much the same way as the steps towards them, so the two parts partly add.
    l2 = math.hypot(found, rest.l2, math.sqrt(found) * math.sqrt(rest.l2))
    share = rest.l2 / l2 if 0 < l2 < math.inf else 1.0
    # Only the rest's share of the variance keeps its tail.
    tail = max(LEAST_TAIL + math.log10(1 + share**2 * (10 ** min(rest.tail - LEAST_TAIL, 99) - 1)), rest.least_tail)
    return Size(energy, l2, tail, lambda: [(scout.x, 1 - share), *((v, share * w) for v, w in rest.directions())])


def behind_rounding(evidence: ConjugateEvidence, space: Space, expected: bool) -> tuple[float, float]:
    """Return the energy and the 2-norm of the error behind the gap between the true and the recursive residual.

    The gap is taken for white noise, which meets a typical eigenvalue and, with 1/N of its power, the smallest.
    """
    if not evidence.steps:
        return 0.0, 0.0
    runs, drift = error_size.completed_runs(evidence), evidence.drift
    main, last = max(runs, key=lambda run: len(run.alphas)), runs[-1]
    in_M, felt = drift.white * drift.gap_M, drift.white * drift.gap_felt
    if len(runs) > 1 or (expected and not evidence.outcome.gap > 0):
        # A restart begins from a residual that is mostly rounding. Without any true residual, take what is likely.
        more = math.sqrt(last.smoothed[-1]) if len(runs) > 1 else main.likely_gap(epsilon(evidence.b))
        at = -1 if evidence.lanczos[-1].is_turned or not last.alphas else -2  # the step that the direction is for
        per_M = felt / in_M if in_M else space.norm(evidence.direction) * math.sqrt(last.smoothed[at]) / last.rho[at]
        in_M, felt = math.hypot(in_M, more), math.hypot(felt, more * per_M)
    energy = l2 = 0.0
    if in_M > NEGLIGIBLE_ROUNDING * math.sqrt(last.smoothed[-1]):
        typical, largest = float(np.median(main.alpha)), 1 / main.smallest
        energy = in_M * math.sqrt(typical + largest / space.size)
        l2 = felt * math.hypot(typical, largest / math.sqrt(space.size))
    return evidence.scaling.unit * math.hypot(energy, drift.known[0]), evidence.scaling.unit * math.hypot(
        l2, drift.known[1]
    )


def conjugate_estimate(evidence: ConjugateEvidence, space: Space, expect_rounding: bool) -> ErrorEstimate:
    size = extrapolated(evidence, space) if evidence.ahead is None else found_by(evidence.ahead, evidence.steps, space)
    energy, l2 = behind_rounding(evidence, space, expect_rounding)
    tail = size.tail if l2 < size.l2 else max(ROUNDING_TAIL, size.tail + math.log10(size.l2 / l2) if size.l2 else 0.0)
    size = Size(math.hypot(size.energy, energy), math.hypot(size.l2, l2), tail, size.directions)
    return ShapedEstimate(evidence, space, size, l2)


class ShapedEstimate(ErrorEstimate):
    """An error of a given size, mostly along a few directions. The larger of it and a second opinion counts."""

    def __init__(self, evidence: Evidence, space: Space, size: Size, rounding: float = 0.0) -> None:
        super().__init__(evidence, space)
        if evidence.second is not None:
            second = found_by(evidence.second, 0, space)
            if evidence.is_settled:  # the residual that it started from is only as good as its rounding
                size = second._replace(tail=max(second.tail, ROUNDING_TAIL * (second.l2 < rounding)))
            elif evidence.second.steps and size.l2 == math.inf:
                size = second
            else:
                size = (second if second.l2 > size.l2 else size)._replace(energy=max(size.energy, second.energy))
        eps, self.directions = epsilon(evidence.b), size.directions
        self.l2 = math.hypot(size.l2, eps * self.x_norm / 2)
        self.energy = math.hypot(size.energy, eps * math.sqrt(self.x_norm) * math.sqrt(evidence.b_norm) / 2)
        reach = math.log10(self.x_norm / self.l2) if 0 < self.l2 < self.x_norm < math.inf else 0.0
        self.dof = 1 / max(min(size.tail, max(HEAVY_TAIL, reach)), LEAST_TAIL)

    def shape(self) -> tuple[list[Array], list[float], float]:
        """Return unit vectors, their shares of the variance, and the share that is spread evenly."""
        space = self.space
        if not space.size:
            return [], [], 1.0
        constant = namespace(self.x).full_like(self.x, space.size**-0.5)
        weighted = [(v, (1 - SPREAD_SHARE - CONSTANT_SHARE) * weight) for v, weight in self.directions()]
        rows, shares = [], []
        for v, share in [*weighted, (constant, CONSTANT_SHARE)]:
            whole, left = space.norm(v), space.projected(v)
            size = whole if left is v else space.norm(left)
            if share and epsilon(v) ** 0.5 * whole < size < math.inf:
                rows.append(_unit(left, size))
                shares.append(share)
        return rows, shares, 1 - sum(shares)

    def image_size(self, W: Operator, mean_gain: float) -> float:
        rows, shares, spread = self.shape()
        parts = [math.sqrt(share) * self.space.norm(W._apply_vector(v)) for v, share in zip(rows, shares, strict=True)]
        return self.l2 * math.hypot(math.sqrt(spread) * mean_gain, *parts)

    def belief(self) -> Normal:
        xp, x, space = namespace(self.x), self.x, self.space
        rows, shares, spread = self.shape()
        real = getattr(xp, np.finfo(numpy_dtype(x)).dtype.name)
        each = spread / max(space.size - len(space.null), 1)
        even = Diagonal(xp.full(x.shape, each, dtype=real, device=device(x)))
        rows, shares = [*rows, *space.null], [*shares, *[-each] * len(space.null)]
        cov = LowRankUpdate(even, xp.stack(rows).T, weights=shares) if rows else even
        belief = Normal._unchecked(x if space.distributed else space.export(x), cov, self.l2, self.dof)
        if isinstance(cov, LowRankUpdate):  # the constant vector comes last, and has no sign
            count = max(len(rows) - len(space.null) - 1, 1)
            belief._guess = [(cov.left[:, i], shares[i]) for i in range(count)]
        return belief


def _unit(v: Array, size: float) -> Array:
    half = size**-0.5  # in two steps, since 1/size may lie outside single precision
    unit = v * half
    unit *= half
    return unit
