"""Choosing the vectors to deflate, and checking them against the present A."""

import numpy as np

from .._arrays import Array, copy_of, epsilon, stack
from .._backends.system import System
from .._inference.findings import Findings
from .._inference.pairs import row_norms
from .._krylov.basis import Pairs
from .._krylov.evidence import Evidence
from .._operators import Stored
from .solutions import in_precision

FIRST_STEPS, LAST_STEPS = 4, 16  # their lengths show the top of the spectrum: before outliers are removed, and after
OUTLYING_GROWTH = 8  # of the steps' length; with less, a dense basis costs more than it saves
OUTLYING = 4  # times the largest eigenvalue that the last steps still saw
PRODUCT_ROUNDING = 1000  # eps: what the combinations that made a pair conjugate can have left in its product
# Powers of eps. The first is the most by which a product may miss, the second the error in SᴴY that shows an
# asymmetric A, and the third the most that lets a basis serve as it is.
SAME_MATRIX, ASYMMETRIC, CONJUGATE = 0.3, 0.2, 0.4


def has_outliers(evidence: Evidence) -> bool:
    """Tell whether steps grew as large eigenvalues were removed, or the run cannot tell."""
    if evidence.inherited_pairs() or evidence.steps < 2 * FIRST_STEPS:
        return True
    alpha = evidence.longest_run.alpha
    return bool(np.median(alpha[len(alpha) // 2 :]) > OUTLYING_GROWTH * alpha[:FIRST_STEPS].min())


def choose(prior: Findings, system: System, count: int) -> Pairs | None:
    pairs = in_precision(_basis_as_it_is(prior, count, system) or prior.conjugate_pairs()[0], system)
    if pairs is None or not pairs.size:
        return None
    if system.space.null:  # the earlier solve may not have kept out of it
        pairs = pairs._replace(S=stack([system.space.projected(pairs.S[i, :]) for i in range(pairs.size)], pairs.S))
    return _most_useful(pairs, prior.columns[0], system, count) if pairs.size > count else pairs


def are_current(pairs: Pairs, system: System) -> bool:
    """Tell, by one product with a random combination, whether the pairs are those of this A."""
    space = system.space
    lengths, sizes = row_norms(pairs.S, space), row_norms(pairs.Y, space)
    weights = np.random.default_rng(0).choice([-1.0, 1.0], len(sizes)) / sizes
    s, y = space.combine(weights, pairs.S), space.combine(weights, pairs.Y)
    rounding = PRODUCT_ROUNDING * epsilon(s) * np.max(sizes / lengths) * space.norm(s)
    return space.norm(system.times(s) - y) <= min(rounding, epsilon(s) ** SAME_MATRIX * space.norm(y))


def refreshed(S: Array, system: System) -> Pairs | None:
    """Multiply each row by this A, and make each conjugate to those before it."""
    space, Y = system.space, copy_of(system.times_rows(S))
    gram = space.gram(S, Y)
    sign = -1.0 if gram[0, 0].real < 0 else 1.0
    if not np.all(np.isfinite(gram)) or abs(gram - gram.conj().T).max() > epsilon(Y) ** ASYMMETRIC * abs(gram).max():
        return None
    try:
        T = np.linalg.inv(np.linalg.cholesky(sign * gram)).conj()
    except np.linalg.LinAlgError:
        return None
    return Pairs(space.combine(T, S), space.combine(T, Y), sign)


def _basis_as_it_is(prior: Findings, count: int, system: System) -> Pairs | None:
    """Return the last solve's own basis, if it holds all that was seen or has already made solves short.

    Choosing a better one costs about as much as twice `count` steps with an explicit matrix.
    """
    evidence, space = prior.columns[0], system.space
    if len(prior.columns) > 1 or evidence.deflation is None or not (size := evidence.deflation.pairs.size):
        return None
    good_enough = system.cost.is_known and evidence.outcome.iterations < 2 * count
    if not (evidence.deflation.steps == evidence.steps if size <= count else good_enough):
        return None
    pairs = evidence.deflation.pairs.rows(0, min(size, count))
    weights = np.random.default_rng(0).standard_normal(pairs.size)
    error = pairs.sign * space.gram(pairs.Y, space.combine(weights, pairs.S)) - weights
    return pairs if np.abs(error).max() < epsilon(pairs.S) ** CONJUGATE else None


def _most_useful(pairs: Pairs, evidence: Evidence, system: System, count: int) -> Pairs:
    """Return harmonic Ritz vectors: those above all that the last run saw, then the lowest."""
    M = system.M
    uses_M = M is None or (isinstance(M, Stored) and not M.is_dense)  # any other would cost more than it tells
    gram = system.space.gram(pairs.Y, system.precondition_rows(pairs.Y) if uses_M else pairs.Y)
    if not np.all(np.isfinite(gram)):
        return pairs.rows(0, count)
    values, vectors = system.space.eigh(gram * np.sign(gram.trace().real))
    outliers = 0
    if evidence.steps and uses_M:
        top = evidence.scaling.eigenvalues(1 / evidence.longest_run.alpha[-LAST_STEPS:].min())
        # A run that outlasted its basis was held up by the bottom of the spectrum too.
        room = count if evidence.outcome.iterations <= count else count // 2
        outliers = min(room, int(np.sum(values / system.M_unit > OUTLYING * top)))
    T = vectors[:, np.r_[: count - outliers, len(values) - outliers : len(values)]].T
    return Pairs(system.space.combine(T, pairs.S), system.space.combine(T, pairs.Y), pairs.sign)
