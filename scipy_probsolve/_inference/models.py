"""The model of the error in x that belongs to each kind of evidence."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends.space import Space
from .._beliefs.matrix_normal import MatrixNormal
from .._beliefs.normal import Normal
from .._krylov.conjugate import ConjugateEvidence
from .._krylov.evidence import Evidence
from .._krylov.subspace import Model, ProjectionEvidence, SolutionEvidence, SubspaceEvidence
from .._operators import LowRankUpdate, Operator, Projected
from . import projection
from .estimate import ErrorEstimate
from .solution import conjugate_estimate


class StatedEstimate(ErrorEstimate):
    """An error whose covariance is ``scale**2 * cov``, for a solver that keeps its whole subspace."""

    def __init__(self, evidence: SubspaceEvidence, space: Space, cov: Operator, scale: float, dof: float) -> None:
        super().__init__(evidence, space)
        self.dof, self._belief = dof, Normal._unchecked(space.export(self.x), cov, scale, dof)
        self.l2 = scale * math.sqrt(max(complex(cov.trace()).real, 0.0)) if scale < math.inf else math.inf
        # The squared energy error is rᴴe, since A e = r.
        size = space.norm(evidence.residual)
        along = abs(np.vdot(r := evidence.residual / (size or 1.0), cov._apply_vector(r)))
        self.energy = math.sqrt(scale * math.sqrt(along)) * math.sqrt(size) if size else 0.0

    def belief(self) -> Normal:
        return self._belief


def conditioned_prior(prior: MatrixNormal, model: Model, S: np.ndarray, Y: np.ndarray) -> MatrixNormal:
    """Condition a prior over A, or over its inverse, on the rows Y = A S."""
    return prior.condition(S.T, Y.T) if model == "A" else prior.condition(Y.T, S.T)


def _from_matrix_prior(evidence: ProjectionEvidence, space: Space, expect_rounding: bool) -> ErrorEstimate:
    if evidence.prior is None:
        return projection.estimate(evidence, space)
    belief = conditioned_prior(evidence.prior, evidence.model, evidence.S, evidence.Y)
    if evidence.model == "Ainv":
        error = belief @ evidence.residual
    else:  # to first order in the deviation of A from its mean
        inverse = belief.mean.inv()
        error = (belief @ (evidence.x + inverse @ evidence.residual)).transform(inverse)
    return StatedEstimate(evidence, space, error._unit_cov, error.scale, math.inf)


def _from_solution_prior(evidence: SolutionEvidence, space: Space, expect_rounding: bool) -> ErrorEstimate:
    prior, along = evidence.prior, evidence.S.T
    expanded = LowRankUpdate(prior._unit_cov, along, weights=-np.ones(len(evidence.S)))
    cov = Projected(expanded, prior._unit_cov, along, evidence.functionals.T)
    return StatedEstimate(evidence, space, cov, prior.scale, prior.dof)


MODELS: dict[type[Evidence], Callable[[Any, Space, bool], ErrorEstimate]] = {
    ConjugateEvidence: conjugate_estimate,
    ProjectionEvidence: _from_matrix_prior,
    SolutionEvidence: _from_solution_prior,
}


def estimate_error(evidence: Evidence, space: Space, expect_rounding: bool = True) -> ErrorEstimate:
    return MODELS[type(evidence)](evidence, space, expect_rounding)
