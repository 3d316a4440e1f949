"""The model of the error in x that belongs to each kind of record."""

import math

import numpy as np

from .._arrays import epsilon
from .._backends.space import Space
from .._beliefs.matrix_normal import MatrixNormal
from .._beliefs.normal import Normal
from .._iteration.record import ConjugateRecord, Record
from .._iteration.subspace import SolutionRecord, SubspaceRecord
from .._operators import Diagonal, LowRankUpdate, Operator, Projected
from .error_size import HEAVIEST_TAIL
from .solution import CONSTANT_SHARE, ErrorModel


class StatedModel:
    """An error whose covariance is ``scale**2 * cov``, for a solver that keeps its whole subspace."""

    def __init__(self, record: SubspaceRecord, space: Space, cov: Operator, scale: float, dof: float) -> None:
        self.x, self.space, self.dof = record.estimate(), space, dof
        self.x_norm = space.norm(self.x)
        self._belief = Normal.unchecked(space.export(self.x), cov, scale, dof)
        self.l2 = scale * math.sqrt(max(complex(cov.trace()).real, 0.0)) if scale < math.inf else math.inf
        # The squared energy error is rᴴe, since A e = r.
        size = space.norm(record.residual)
        along = abs(np.vdot(r := record.residual / (size or 1.0), cov.apply_vector(r)))
        self.energy = math.sqrt(scale * math.sqrt(along)) * math.sqrt(size) if size else 0.0

    def belief(self) -> Normal:
        return self._belief


class ObservedModel(StatedModel):
    """The error after directions that were not chosen from the residual, under the default prior.

    Such directions say little about small eigenvalues. The residual is divided by the smallest that they
    show, and the result is widened up to ten times the ratio of N to their number, as far as A's eigenvalues spread.
    """

    def __init__(self, record: SubspaceRecord, space: Space) -> None:
        S, Y, n = record.S, record.Y, max(space.size, 1)
        residual = max(record.norms[-1], record.gap)
        scale, per_residual = 0.0 if not record.b_norm else math.inf, math.inf
        if len(S):
            unit = float(np.abs(Y).max())
            singular = np.linalg.svd(S @ (Y / unit).T, compute_uv=False)
            spread = math.sqrt(max(np.sum((Y / unit) ** 2) * len(S) / np.sum(singular) ** 2 - 1, 0.0))
            per_residual = (10 * n / len(S)) ** min(1.0, 2 * spread) / max(singular[-1], 1e-17 * singular[0]) / unit
            scale = math.hypot(residual * per_residual, epsilon(S) * space.norm(record.x))
        even = Diagonal(np.full(space.size, (1 - CONSTANT_SHARE) / n, S.dtype))
        cov = LowRankUpdate(even, np.full(space.size, n**-0.5, S.dtype), weights=[CONSTANT_SHARE])
        super().__init__(record, space, cov, scale, HEAVIEST_TAIL)
        self.energy = math.sqrt(scale) * math.sqrt(residual) if residual else 0.0


def conditioned_prior(prior: MatrixNormal, model: str, S: np.ndarray, Y: np.ndarray) -> MatrixNormal:
    """Condition a prior over A, or over its inverse, on the rows Y = A S."""
    return prior.condition(S.T, Y.T) if model == "A" else prior.condition(Y.T, S.T)


def error_model(record: Record, space: Space, expect_rounding: bool = True) -> ErrorModel | StatedModel:
    if isinstance(record, ConjugateRecord):
        return ErrorModel(record, space, expect_rounding)
    assert isinstance(record, SubspaceRecord)
    if isinstance(record, SolutionRecord):
        prior, along = record.prior, record.S.T
        expanded = LowRankUpdate(prior.unit_cov, along, weights=-np.ones(len(record.S)))
        return StatedModel(
            record, space, Projected(expanded, prior.unit_cov, along, record.functionals.T), prior.scale, prior.dof
        )
    if record.prior is None:
        return ObservedModel(record, space)
    belief = conditioned_prior(record.prior, record.model, record.S, record.Y)
    if record.model == "Ainv":
        error = belief @ record.residual
    else:  # to first order in the deviation of A from its mean
        inverse = belief.mean.inv()
        error = (belief @ (record.x + inverse @ record.residual)).transform(inverse)
    return StatedModel(record, space, error.unit_cov, error.scale, math.inf)
