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


def scale_range(confidence: float, dof: float) -> np.ndarray:
    """Return the low end of a central interval for the scale, its median, and the high end."""
    from scipy.special import chdtri

    require_confidence(confidence)
    if dof == math.inf:
        return np.ones(3)
    return np.sqrt(_median_chi_square(dof) / chdtri(dof, [(1 - confidence) / 2, 0.5, (1 + confidence) / 2]))


def require_confidence(confidence: float) -> None:
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie strictly between 0 and 1, but it is {confidence}")


def scales(dof: float, count: int, rng: np.random.Generator) -> np.ndarray:
    if dof == math.inf:
        return np.ones(count)
    return np.sqrt(_median_chi_square(dof) / rng.chisquare(dof, count))


def log_density(squares: np.ndarray, dimension: int, dof: float) -> np.ndarray:
    """Return that of a vector with these squared norms, whose covariance at the median scale is the identity."""
    if dof == math.inf:
        return -(squares + dimension * math.log(2 * math.pi)) / 2
    unit = _median_chi_square(dof)
    constant = math.lgamma((dof + dimension) / 2) - math.lgamma(dof / 2) - dimension / 2 * math.log(math.pi * unit)
    return constant - (dof + dimension) / 2 * np.log1p(squares / unit)


def median_scale(dof: float) -> float:
    """Return the median of the true standard deviation, over one that was measured with these degrees of freedom."""
    return math.sqrt(dof / _median_chi_square(dof))
