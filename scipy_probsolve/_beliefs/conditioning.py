"""Conditioning a Gaussian over a matrix X on X S = Y, in O(N M² + M³) and M products with W."""

from typing import NoReturn

import numpy as np

from .._operators import LowRankUpdate, Operator, Projected
from .._operators.low_rank import join_columns


class Contradiction(ValueError):
    pass


def condition(mean: Operator, W: Operator, S: np.ndarray, Y: np.ndarray, symmetric: bool) -> tuple[Operator, Operator]:
    """Return the posterior mean and the posterior W, for the covariance V ⊗ W or, if `symmetric`, W ⊗ₛ W."""
    eps = float(max(np.finfo(S.dtype).eps, np.finfo(Y.dtype).eps))
    rounding = eps**0.2  # a solver's pairs stay well within this; plain contradictions are of order one
    peaks = np.abs(S).max(axis=0, initial=0.0)
    peaks = np.where(peaks > 0, peaks, 1.0).astype(float)
    S, Y = S / peaks, Y / peaks
    predicted = mean.apply(S)
    surprise = Y - predicted
    sizes = np.maximum(_norms(Y), eps**0.5 * _norms(predicted))
    if symmetric:
        _require_symmetric(S, surprise, sizes, rounding)

    # Only the part of S that earlier observations have not fixed is informative.
    fresh, known = S, np.zeros(S.shape[1])
    if isinstance(W, Projected):
        overlaps = W.along.T @ S
        known = np.sum(overlaps**2, axis=0)
        fresh = S - W.observed @ overlaps
        fresh -= W.observed @ (W.along.T @ fresh)
        if symmetric and W.observed.size:
            mismatch = W.observed.T @ surprise
            lengths = np.sqrt(np.einsum("ij,ij->j", W.observed, W.observed))
            if np.any(abs(mismatch) > rounding * lengths[:, None] * sizes):  # the full test costs O(N M²)
                allowed = _norms(W.observed)[:, None] * sizes + _norms(mean.apply(W.observed))[:, None] * _norms(S)
                if np.any(abs(mismatch) > rounding * allowed):
                    _contradiction("they are not symmetric with earlier ones")
            surprise = surprise - W.along @ mismatch
    weighted = W.apply(fresh)
    gram = fresh.T @ weighted
    if not np.all(np.isfinite(gram)):
        raise ValueError("a product with the covariance is not finite")
    prior_sizes = np.sqrt(abs(gram.diagonal()) + known)
    scales = np.divide(1, prior_sizes, out=np.ones_like(prior_sizes), where=prior_sizes > 0)
    values, vectors = np.linalg.eigh((gram + gram.T) / 2 * scales * scales[:, None])
    vectors *= scales[:, None]
    kept = values > eps**0.8

    # A combination with no prior variance must bring no surprise, beyond what its remaining size explains.
    idle = vectors[:, ~kept]
    remaining = np.sqrt(abs(np.sum((fresh @ idle) * (weighted @ idle), axis=0)))
    if np.any(_norms(surprise @ idle) > (rounding + remaining / eps**0.7) * (sizes @ abs(idle))):
        _contradiction("a repeated or known direction has a different product")
    if not kept.any():
        return mean, W

    T = (vectors[:, kept] / np.sqrt(values[kept]))[:, ::-1]  # the best determined first
    Q, B = fresh @ T, weighted @ T
    cleanup = np.linalg.inv(np.linalg.cholesky((Q.T @ B + B.T @ Q) / 2)).T
    Q, B, surprise = Q @ cleanup, B @ cleanup, surprise @ (T @ cleanup)
    if symmetric:
        # Each entry of QᵀXQ was observed twice; the better determined direction has less rounding.
        seen = Q.T @ surprise
        agreed = np.tril(seen) + np.tril(seen, -1).T
        half = surprise + B @ (agreed / 2 - seen)
        mean = LowRankUpdate(mean, join_columns(half, B), join_columns(B, half))
    else:
        mean = LowRankUpdate(mean, surprise, B)
    expanded = LowRankUpdate(W, B, weights=-np.ones(B.shape[1]))
    if isinstance(W, Projected):
        return mean, Projected(expanded, W.prior, join_columns(W.along, B), join_columns(W.observed, Q))
    return mean, Projected(expanded, W, B, Q)


def _norms(columns: np.ndarray) -> np.ndarray:
    peak = np.abs(columns).max(initial=0.0) or 1.0
    return np.linalg.norm(columns / peak, axis=0) * peak


def _require_symmetric(S: np.ndarray, surprise: np.ndarray, sizes: np.ndarray, rounding: float) -> None:
    lengths, seen = _norms(S), S.T @ surprise
    gain = np.max(sizes[lengths > 0] / lengths[lengths > 0], initial=0.0)
    if np.any(abs(seen - seen.T) > rounding * gain * lengths * lengths[:, None]):
        _contradiction("no symmetric matrix has these products")


def _contradiction(why: str) -> NoReturn:
    raise Contradiction(f"the observations contradict each other or the belief: {why}")
