"""Beliefs over A and its inverse H, from what a solve has observed. docs/error-model.md explains the sizes.

The prior covariance is H ⊗ₛ H for the unknown inverse itself, which gives the BFGS update of a diagonal as the mean. In
the posterior, a projection of that diagonal stands in for the part that is still unseen, at an uncertain scale.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._arrays import Array, epsilon, namespace
from .._backends.space import Space
from .._beliefs.common_scale import WithCommonScale
from .._beliefs.matrix_normal import MatrixNormal
from .._krylov.basis import Pairs
from .._krylov.subspace import Model
from .._operators import Diagonal, Kronecker, LowRankUpdate, Operator, Projected, dense
from .estimate import ErrorEstimate
from .findings import Findings
from .models import conditioned_prior

SYMMETRIC = 1e-6  # the most error in SᵀY = ±I for which observations count as those of a symmetric definite matrix
LATEST_STEPS = 5  # whose curvatures show the top of what a run that keeps its directions has left
OUTLIERS = 9  # eigenvalues as large as that top, which are taken to be unseen
LEAST_LEFT = 0.25  # as a power of eps: the share of a diagonal entry that counts as unseen in any case
# On a scale of logarithms, the inverse's diagonal is taken to lie this far from the prior mean to the gain: without
# A's diagonal, and with it.
SCALE_POWER, KNOWN_SCALE_POWER = 0.85, 0.6
# The mean of the Ritz values over their geometric mean is 2 for a mesh. With far more, the spectrum falls as a kernel
# matrix's does, and most eigenvalues lie at the very bottom.
STEEP_FALL, STEEP_DOF = 2.6, 0.8
ROUNDING_EPS = 4  # of a product with the mean
# Degrees of freedom of the scale. Each is about the lightest tail that covered on every family of systems.
DIAGONAL_DOF, SPECTRUM_DOF, PAIRS_DOF, INVERSE_DOF, LEAST_DOF = 3.0, 2.0, 0.6, 1.3, 0.5
DOF_PER_STEP = 0.25  # at most, without the diagonal: a b that is an eigenvector shows nothing of the other eigenvalues


def matrix_belief(
    model: Model, findings: Findings, pairs: tuple[Pairs, float], estimates: Callable[[], Sequence[ErrorEstimate]]
) -> MatrixNormal:
    """Return the belief over "A" or "Ainv", given the findings' conjugate pairs with their error."""
    first, space = findings.columns[0], findings.layout.space
    if not first.lanczos:  # A need not be symmetric or definite, as it must for conjugate gradients
        S, Y = findings.observations()
        if prior := first.stated_prior(model):
            return conditioned_prior(prior, model, S, Y)
        if pairs[1] > SYMMETRIC or pairs[0].size < len(S):
            return general_belief(*((S.T, Y.T) if model == "A" else (Y.T, S.T)), space)
    beliefs = MatrixBeliefs(pairs[0], findings)
    return beliefs.matrix() if model == "A" else beliefs.inverse(estimates())


class MatrixBeliefs:
    """The gain of a matrix is the rms of its eigenvalues: how much it stretches white noise."""

    def __init__(self, pairs: Pairs, findings: Findings) -> None:
        S, space = pairs.S, findings.layout.space
        if not S.shape[0]:
            raise ValueError("the solve kept no observation of A, so it has no scale for a belief over a matrix")
        # Here the matrix is sign·A, which is positive definite. SᵀY = I now holds exactly, not up to rounding.
        self.S, self.Y = S, space.combine(np.linalg.inv(space.gram(pairs.Y, S)), pairs.Y)
        self.sign, self.space, self.findings = pairs.sign, space, findings
        self.observed = np.append(self._spectrum(self.Y), 1 / self._spectrum(self.S))
        runs = [one for one in findings.columns if one.steps and not findings.preconditioned]
        self.run = max(runs, key=lambda one: one.steps, default=None)
        self.unseen = self._unseen_eigenvalues()
        self.A0, self.diagonal_error, self.dof = self._from_diagonal() or self._from_eigenvalues()

    def _spectrum(self, rows: Array, weights: Array = 1.0) -> np.ndarray:
        unit = dense.largest(rows)
        values = np.linalg.eigvalsh(self.space.gram(rows / unit * weights, rows / unit))
        return np.maximum(values, epsilon(rows) * values[-1]) * unit * unit

    def _unseen_eigenvalues(self) -> np.ndarray:
        """Return values like those of A that the pairs have left. A few sums of steps leave all that were met."""
        if self.run is None:
            return self.observed
        run = self.run.longest_run
        if 2 * self.S.shape[0] < self.run.steps:
            return self.run.scaling.eigenvalues(run.ritz_values())
        return self.run.scaling.eigenvalues(1 / run.alpha[-LATEST_STEPS:])

    def _from_diagonal(self) -> tuple[Array, float, float] | None:
        """Return the prior mean of A, the relative error of its scale, and the tail of the belief."""
        whole, (k, n), xp = self.findings.A_diagonal, self.S.shape, namespace(self.S)
        if whole is None or not bool(xp.all(whole > 0)):
            return None
        if k >= n:
            return whole, 0.0, DIAGONAL_DOF
        left = 1 - xp.sum((self.Y / xp.sqrt(whole)) ** 2, axis=0)
        floor = max(float(xp.sort(left)[n // 2]) / 2, epsilon(left) ** LEAST_LEFT)
        A0 = whole * xp.clip(left, floor, None)
        dof = STEEP_DOF if self.run is None else DIAGONAL_DOF  # with an M, large eigenvalues may not have shown
        raised = self.space.norm(A0 - whole * left) / self.space.norm(A0)
        return A0 * (n / (n - k)), math.hypot(raised, k / n), dof  # the projection takes k/n of it

    def _from_eigenvalues(self) -> tuple[Array, float, float]:
        D, xp = self.findings.M_diagonal, namespace(self.S)
        if self.run is not None:
            dof = min(SPECTRUM_DOF, DOF_PER_STEP * self.run.steps)
            return xp.full_like(self.S[0, :], _geometric_mean(self.unseen)), 1.0, dof
        D = xp.abs(D) if D is not None and bool(xp.all(D != 0)) else xp.ones_like(self.S[0, :])
        largest = float(self._spectrum(self.Y, D)[-1])  # steps are smooth, so only that one is typical
        return largest / D, 1.0, PAIRS_DOF

    def _rms(self, diagonal: Array) -> float:
        return self.space.norm(diagonal) / math.sqrt(self.space.size)

    def _belief(
        self, mean: Operator, unseen: Projected, gain: float, scale_error: float, dof: float, top: float
    ) -> MatrixNormal:
        """The error has this `gain`, beside a relative error in the scale of `unseen`. `top` is the mean's norm."""
        n, outcomes = self.space.size, [(one.outcome, one.b_norm) for one in self.findings.columns if one.b_norm]
        diagonal = unseen.prior.diagonal()
        weight = gain / float(namespace(diagonal).mean(diagonal)) * math.sqrt(2 / n)
        cov = WithCommonScale(unseen._scaled(weight), scale_error / weight)
        drift = max((outcome.gap / size for outcome, size in outcomes), default=0.0)
        belief = MatrixNormal(mean._scaled(self.sign), cov)
        belief._dof, belief._rounding = dof, (ROUNDING_EPS * epsilon(self.S) + drift) * top / math.sqrt(n)
        return belief

    def inverse(self, estimates: Sequence[ErrorEstimate]) -> MatrixNormal:
        S, Y, H0, xp = self.S, self.Y, 1 / self.A0, namespace(self.S)
        # P H0 Pᵀ = H0 + S Eᵀ + E Sᵀ, with P = I − S Yᵀ.
        E = self.space.combine(self.space.gram(Y * H0, Y) / 2, S) - Y * H0
        prior = Diagonal(H0)
        left, right = xp.concat([S, E]).T, xp.concat([E, S]).T
        unseen = Projected(LowRankUpdate(prior, left, right), prior, S.T, Y.T)
        mean = LowRankUpdate(prior, left, xp.concat([E + S, S]).T)
        # The solve's own error is a product with the unseen part. It is the one sign of eigenvalues that were not met.
        own = [
            (estimate.l2 / residual, estimate.dof)
            for estimate, evidence in zip(estimates, self.findings.columns, strict=True)
            if (residual := evidence.outcome.norms[-1]) > evidence.outcome.gap and estimate.l2 < math.inf
        ]
        (gain, dof), least = max(own, default=(0.0, LEAST_DOF)), self._rms(H0)
        gain = max(gain, least, float(np.mean(1 / self.unseen)))
        power, most_dof = SCALE_POWER if self.findings.A_diagonal is None else KNOWN_SCALE_POWER, INVERSE_DOF
        if self._falls_steeply():
            power, most_dof = 1.0, STEEP_DOF
        dof, top = min(max(dof, LEAST_DOF), most_dof), max(1 / self.observed.min(), least)
        return self._belief(mean, unseen, gain, (gain / least) ** power, dof, top)

    def _falls_steeply(self) -> bool:
        if self.run is None:
            return False
        values = self.run.longest_run.ritz_values()
        return bool(values.mean() > STEEP_FALL * _geometric_mean(values))

    def matrix(self) -> MatrixNormal:
        """Return the belief whose mean is the inverse of `inverse`'s."""
        S, Y, A0 = self.S, self.Y, self.A0
        for _ in range(2):  # the second pass removes the rounding of the first
            S = self.space.combine(self.space.whitening(self.space.gram(S * A0, S), 0.0), S)
        prior = Diagonal(A0)
        along = (S * A0).T
        unseen = Projected(LowRankUpdate(prior, along, weights=-np.ones(S.shape[0])), prior, along, S.T)
        top = float(self.unseen.max())
        gain = math.hypot(self._rms(A0), top * math.sqrt(min(OUTLIERS / self.space.size, 1)))
        mean, largest = LowRankUpdate(unseen, Y.T), max(self.observed.max(), dense.largest(A0))
        return self._belief(mean, unseen, gain, self.diagonal_error, self.dof, largest)


def general_belief(inputs: np.ndarray, outputs: np.ndarray, space: Space) -> MatrixNormal:
    """Return the belief over a matrix of no known structure, with independent entries of the size that was seen."""
    gain = space.norm(outputs.ravel()) / space.norm(inputs.ravel())
    identity = Diagonal(np.ones(space.size))
    factor = identity._scaled(gain / math.sqrt(space.size))
    return MatrixNormal(identity._scaled(gain), Kronecker(factor, factor)).condition(inputs, outputs)


def _geometric_mean(values: np.ndarray) -> float:
    return float(np.exp(np.mean(np.log(values))))
