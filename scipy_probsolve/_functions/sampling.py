"""Averaging probes until the belief about their mean is narrow enough."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backends.space import norm_of_entries
from .._beliefs import tails
from .._beliefs.normal import Normal
from .._operators import Diagonal, LowRankUpdate
from .probes import Probes, Unaffordable
from .quantities import Quantity, Reading

CONFIDENCE = 0.95
GROUPS = 32  # of probes, whose means are near enough to Gaussian. Their spread gives the covariance
TRUNCATION_SHARE = 0.25  # of the tolerance; in a sum of squares it then costs 7% more probes
MOST_PROBES, HOPELESS_PROBES = 8192, 128  # and the number after which it ends, if it would need far more than the most
FIRST_BLOCK = 16  # probes, where they share products; a dense matrix multiplies so many about as fast as half of them
MOST_GROWTH = 4  # of the probes between two looks, since the spread of a few may be far off
CONSTANT = 100  # eps; a control that varies less is the same for every probe


class Tolerance(NamedTuple):
    rtol: float
    atol: float

    def at(self, mean: np.ndarray) -> float:
        return max(self.atol, self.rtol * norm_of_entries(mean))


class Estimate(NamedTuple):
    belief: Normal
    noise: float  # the 2-norms of the two parts of its half-widths
    truncation: float


class Sums:
    def __init__(self) -> None:
        self.values: list[np.ndarray] = []  # of each group
        self.controls: list[np.ndarray] = []
        self.truncation, self.count, self.is_cut_short = np.zeros(()), 0, False

    def add(self, reading: Reading) -> None:
        for sums, part in ((self.values, reading.values), (self.controls, reading.controls)):
            if self.count < GROUPS:
                sums.append(part)
            else:
                sums[self.count % GROUPS] = sums[self.count % GROUPS] + part
        self.truncation, self.count = self.truncation + reading.truncation, self.count + 1
        self.is_cut_short |= reading.is_cut_short

    def estimate(self, eps: float, skew: float) -> Estimate:
        groups = len(self.values)
        values, controls = (np.array(sums) * (groups / self.count) for sums in (self.values, self.controls))
        mean, dof = values.mean(axis=0), groups - 1 - controls.shape[2]
        deviations = (values - mean) / math.sqrt(groups * dof)
        for j in range(len(mean) if controls.shape[2] else 0):
            varying = controls[:, j, controls[:, j].std(axis=0) > CONSTANT * eps]
            design = np.column_stack([np.ones(groups), varying / varying.std(axis=0)])
            fit = np.linalg.pinv(design, rcond=eps**0.5)
            mean[j] = fit[0] @ values[:, j]
            deviations[:, j] = (values[:, j] - design @ (fit @ values[:, j])) * norm_of_entries(fit[0]) / math.sqrt(dof)
        deviations *= 1 + skew / self.count
        scale, truncation = tails.median_scale(dof), self.truncation / self.count
        reach = tails.half_width(CONFIDENCE, dof) * scale
        columns = np.vstack([deviations, truncation / reach]).T
        unit = float(abs(columns).max()) or 1.0
        cov = LowRankUpdate(Diagonal(np.zeros(len(mean))), columns / unit)
        parts = math.sqrt(2) if mean.dtype.kind == "c" else 1.0  # all of the noise may lie in one part
        belief = Normal._unchecked(mean, cov, unit * scale * parts, dof)
        return Estimate(belief, parts * reach * norm_of_entries(deviations), parts * norm_of_entries(truncation))


def sample(
    quantity: Quantity,
    probes: Probes,
    tolerance: Tolerance,
    rng: np.random.Generator,
    affordable_steps: float,
    report: Callable[[int, float], object],
) -> tuple[Normal, str]:
    """Return the belief, and why it falls short of the tolerance, if it does."""
    sums, wanted, system = Sums(), max(quantity.fewest, min(probes.width, FIRST_BLOCK)), probes.system
    mean: np.ndarray | None = None

    def allowed(own: Callable[[], np.ndarray | None]) -> float:
        if mean is None:
            value = np.sum(sums.values, axis=0) / sums.count if sums.count and not quantity.is_relative else own()
            return TRUNCATION_SHARE * (tolerance.rtol if value is None else tolerance.at(value))
        return TRUNCATION_SHARE * tolerance.at(mean) / (norm_of_entries(mean) if quantity.is_relative else 1.0)

    while True:
        while sums.count < wanted:
            signs = rng.integers(2, size=(min(probes.width, wanted - sums.count), system.space.size), dtype=np.int8)
            for reading in quantity.read(probes, (2 * signs - 1).astype(system.dtype), allowed):
                sums.add(reading)
            report(sums.count, wanted)
        belief, noise, truncation = sums.estimate(float(np.finfo(system.dtype).eps), quantity.skew)
        is_first, mean = mean is None, belief.mean
        if math.hypot(noise, truncation) <= (aim := tolerance.at(mean)):
            return belief, ""
        if is_first and truncation > aim / 2 and not sums.is_cut_short:  # single probes overstated the quantity
            sums = Sums()
            continue
        target = aim * math.sqrt(1 - (truncation / aim) ** 2) if truncation < 0.9 * aim else truncation / 2
        needed = sums.count * min(noise / target, 1e50) ** 2 if target else math.inf
        if noise <= target:
            cause = f"{probes.limit} steps for each probe are too few" if sums.is_cut_short else "rounding forbids more"
            return belief, cause
        if (needed - sums.count) * probes.steps / sums.count > affordable_steps:
            raise Unaffordable
        if sums.count >= (MOST_PROBES if needed < 2 * MOST_PROBES else HOPELESS_PROBES):
            return belief, f"it would take about {needed:.0e} probes"
        wanted = math.ceil(min(max(needed, sums.count + quantity.fewest / 2), MOST_GROWTH * sums.count))
        wanted += -wanted % GROUPS if wanted > GROUPS else 0
