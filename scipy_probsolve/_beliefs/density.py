"""What a density needs of a covariance, which may be singular, have rows in any units, or be very large."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from .._arrays import limits
from .._operators import Diagonal, Explicit, Operator, Projected, Stored, definite, dense
from .._operators.composite import Product, Scaled
from .._operators.inverse import Inverse

ROUNDING_EPS = 10  # for each row: an eigenvalue under so many eps of the largest counts as zero
STRAY = 10  # standard deviations of such an eigenvalue, by which a sample may stray from the support


class Support(NamedTuple):
    """Coordinates in which a covariance is the identity where it is `kept`. Elsewhere its variance is under 1."""

    whitening: Operator
    kept: np.ndarray
    logdet: float  # of the eigenvalues that are not zero


def support(cov: Operator) -> Support:
    n, eps = cov.shape[0], limits(cov.dtype).eps
    if isinstance(cov, Stored) and (diagonal := cov.as_diagonal()):
        values = diagonal.eigh()[0].astype(float)
        kept = values > 0
        scales = np.where(kept, values, eps**2 * values.max(initial=0) or 1.0) ** -0.5
        return Support(Diagonal(scales), kept, float(np.log(values[kept]).sum()))
    sizes = dense.positive_roots(cov._diagonal_terms()).astype(float)
    values, vectors = dense.semidefinite_eigh(cov._as_covariance() / sizes / sizes[:, None], unit=1.0)
    rounding = ROUNDING_EPS * n * eps * float(values.max(initial=1))
    kept = (values > rounding) & (np.arange(n) >= (cov.observed.shape[1] if isinstance(cov, Projected) else 0))
    volume = (
        sizes
        if kept.all()
        else abs(qr((sizes[:, None] * vectors[:, kept])[np.argsort(-sizes)], mode="r", pivoting=True)[0].diagonal())
    )
    whitening = Explicit((vectors / np.sqrt(np.maximum(values, rounding))).conj().T)
    logdet = np.log(values[kept].astype(float)).sum() + 2 * np.log(volume).sum()
    return Support(Product(whitening, Diagonal(1 / sizes)), kept, float(logdet))


def is_on_support(outside: np.ndarray, rounding: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """`outside` holds the whitened coordinates that are not kept, and `rounding` what the data's own adds to them."""
    return np.all(abs(outside) <= STRAY * (1 + rounding), axis=axes)


class Density(NamedTuple):
    dimension: int
    logdet: float
    distances: Callable[[np.ndarray, np.ndarray], np.ndarray]  # squared, of deviations as columns, given their rounding


def density(cov: Operator) -> Density:
    n = cov.shape[0]
    if isinstance(cov, Scaled) and cov.factor.real > 0:
        inner, factor = density(cov.operator), cov.factor.real
        logdet = inner.logdet + inner.dimension * math.log(factor)
        return Density(inner.dimension, logdet, lambda *both: inner.distances(*(part / factor**0.5 for part in both)))
    if isinstance(cov, Inverse):
        logdet, precision = -cov._definite.logdet(), cov.inv()
    elif n <= definite.LARGE or isinstance(cov, Diagonal):
        return _on_support(support(cov))
    elif cov._has_closed_forms:
        logdet, precision = cov.logdet(), cov.inv()
    else:
        analysis = definite.analyse(cov)
        logdet, precision = analysis.logdet(), analysis.inverse()
    return Density(n, logdet, lambda deviations, _: np.vecdot(deviations.T, precision.apply(deviations).T).real)


def _on_support(found: Support) -> Density:
    def distances(deviations: np.ndarray, rounding: np.ndarray) -> np.ndarray:
        white, blur = found.whitening.apply(deviations), found.whitening._squared_row_norms(np.ones(len(deviations)))
        is_inside = is_on_support(white[~found.kept], np.sqrt(blur[~found.kept, None]) * rounding, (0,))
        return np.where(is_inside, np.sum(abs(white[found.kept]) ** 2, axis=0), np.inf)

    return Density(int(found.kept.sum()), found.logdet, distances)
