"""The law of an uncertain scale: that of Student's t, with its median moved to 1."""

import math

import numpy as np


def _median_chi_square(dof: float) -> float:
    from scipy.special import chdtri  # slow to import, and most solves never need it

    return float(chdtri(dof, 0.5))


def half_width(confidence: float, dof: float) -> float:
    """Return the half-width of a central interval, in standard deviations at the median scale."""
    from scipy.special import ndtri, stdtrit

    if dof == math.inf:
        return float(ndtri((1 + confidence) / 2))
    return float(stdtrit(dof, (1 + confidence) / 2)) * math.sqrt(_median_chi_square(dof) / dof)


def scales(dof: float, count: int, rng: np.random.Generator) -> np.ndarray:
    if dof == math.inf:
        return np.ones(count)
    return np.sqrt(_median_chi_square(dof) / rng.chisquare(dof, count))
