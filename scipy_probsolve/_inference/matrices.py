"""Beliefs over A and its inverse, from a solve's observations alone.

The prior mean of the inverse is a multiple of D: the diagonal of an explicit M, or the identity. Its
covariance is H ⊗ₛ H for the unknown inverse H itself, which gives the BFGS update as the mean. In the posterior,
a projection of D that annihilates the observations stands in for what is left of H.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .._arrays import Array, epsilon, namespace
from .._backends.space import Space
from .._beliefs.matrix_normal import MatrixNormal
from .._beliefs.normal import linear_map
from .._krylov.basis import Pairs
from .._krylov.subspace import Model
from .._operators import Diagonal, Kronecker, LowRankUpdate, MatrixLike, Projected, SymmetricKronecker
from .estimate import ErrorEstimate
from .findings import Findings, Layout
from .models import conditioned_prior

SYMMETRIC = 1e-6  # the most error in SᵀY = ±I for which observations count as those of a symmetric definite matrix
SHRINKABLE = 0.1  # and the most that shrinking their share of the inverse can make up for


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
    outcomes = (evidence.outcome for evidence in findings.columns)
    sizes = [e.l2 / o.norms[-1] for e, o in zip(estimates(), outcomes, strict=True) if o.norms[-1] > o.gap]
    beliefs = MatrixBeliefs(pairs[0], findings.M_diagonal, space, max(sizes, default=0.0))
    return beliefs.matrix() if model == "A" else beliefs.inverse()


class MatrixBeliefs:
    def __init__(self, pairs: Pairs, M_diagonal: Array, space: Space, error_per_residual: float) -> None:
        S, xp = pairs.S, namespace(pairs.S)
        if not S.shape[0]:
            raise ValueError("the solve kept no observation of A, so it has no scale for a belief over a matrix")
        # Here the matrix is sign·A, which is positive definite. SᵀY = I now holds exactly, not up to rounding.
        self.S, self.Y = S, space.combine(np.linalg.inv(space.gram(pairs.Y, S)), pairs.Y)
        self.sign, self.space = pairs.sign, space
        usable = M_diagonal is not None and bool(xp.all(M_diagonal != 0))
        D = xp.abs(M_diagonal) if usable else xp.ones_like(S[0, :])
        # Harmonic Ritz values of D A. The prior mean is exact at their geometric mean.
        self.harmonic = self._spectrum(self.Y, D)
        self.harmonic /= (typical := _geometric_mean(self.harmonic))
        self.H0 = D * (1 / typical)
        self.error_per_residual = error_per_residual
        # With W = c·this·(the prior mean), an unseen product is uncertain by c times the prior mean's own.
        self.per_entry = math.sqrt(2 / space.size)

    def _spectrum(self, rows: Array, weights: Array) -> np.ndarray:
        values = np.linalg.eigvalsh(self.space.gram(rows * weights, rows))
        return np.maximum(values, epsilon(rows) * values[-1])

    def inverse(self) -> MatrixNormal:
        S, Y, H0, xp = self.S, self.Y, self.H0, namespace(self.S)
        # P H0 Pᵀ = H0 + S Eᵀ + E Sᵀ, with P = I − S Yᵀ.
        E = self.space.combine(self.space.gram(Y * H0, Y) / 2, S) - Y * H0
        prior = Diagonal(H0)
        left, right = xp.concat([S, E]).T, xp.concat([E, S]).T
        unseen = Projected(LowRankUpdate(prior, left, right), prior, S.T, Y.T)
        mean = LowRankUpdate(prior, left, xp.concat([E + S, S]).T)
        # The solve's own error is a product with the unseen part, so the spread must allow for it too.
        own = self.error_per_residual / self.space.norm(H0) * math.sqrt(2)
        spread = max(_geometric_mean(self._spectrum(S, 1 / H0)) * self.per_entry, own if own < math.inf else 0.0)
        return MatrixNormal(mean._scaled(self.sign), SymmetricKronecker(unseen._scaled(spread)))

    def matrix(self) -> MatrixNormal:
        """Return the belief whose mean is the inverse of `inverse`'s."""
        S, Y, A0 = self.S, self.Y, 1 / self.H0
        for _ in range(2):  # the second pass removes the rounding of the first
            S = self.space.combine(self.space.whitening(self.space.gram(S * A0, S), 0.0), S)
        prior = Diagonal(A0)
        along = (S * A0).T
        unseen = Projected(LowRankUpdate(prior, along, weights=-np.ones(S.shape[0])), prior, along, S.T)
        mean = LowRankUpdate(unseen, Y.T)
        spread = (
            float(self.harmonic[-1]) * self.per_entry
        )  # steps are smooth, so only the largest value is typical of A
        return MatrixNormal(mean._scaled(self.sign), SymmetricKronecker(unseen._scaled(spread)))


def general_belief(inputs: np.ndarray, outputs: np.ndarray, space: Space) -> MatrixNormal:
    """Return the belief over a matrix of no known structure, with independent entries of the size that was seen."""
    gain = space.norm(outputs.ravel()) / space.norm(inputs.ravel())
    identity = Diagonal(np.ones(space.size))
    factor = identity._scaled(gain / math.sqrt(space.size))
    return MatrixNormal(identity._scaled(gain), Kronecker(factor, factor)).condition(inputs, outputs)


def _geometric_mean(values: np.ndarray) -> float:
    return float(np.exp(np.mean(np.log(values))))


def predictive_variance(pairs: Pairs, error: float, layout: Layout, cross: MatrixLike, prior_variance: Array) -> Array:
    if pairs.sign < 0 or error > SHRINKABLE:
        raise np.linalg.LinAlgError("predictive_variance needs a symmetric positive definite A")
    mapping, shape = linear_map(cross, layout.space.size, layout.like, "cross", copy=False)
    xp = namespace(pairs.S)
    # The diagonal of cross S G⁻¹ Sᴴ crossᴴ, shrunk by the error in G so that it stays a lower bound.
    explained = xp.sum(xp.abs(mapping.apply(pairs.S.T)) ** 2, axis=1) * (1 / (1 + 2 * error))
    if np.shape(prior_variance) not in ((), shape):
        raise ValueError(f"prior_variance has shape {np.shape(prior_variance)}, but there are {shape} test points")
    variance = xp.asarray(prior_variance, device=explained.device) - xp.reshape(explained, shape)
    if not bool(xp.all(xp.isfinite(variance))):
        raise ValueError("cross or prior_variance contains NaN or infinity")
    return xp.clip(variance, 0.0, None)
