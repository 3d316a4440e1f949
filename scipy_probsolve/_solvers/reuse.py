"""Turning an earlier posterior into a start and a deflation for the next solve."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Array, cast, epsilon, is_complex, namespace, numpy_dtype, zeros_like
from .._backends.system import System
from .._iteration.record import ConjugateRecord, Memory, Pairs, Record
from .._operators import DeviceSparse, Diagonal, Explicit, Sparse
from .._posterior import Posterior
from .._posterior.error_size import legs, longest
from .._posterior.pairs import conjugate_pairs, row_norms
from .._posterior.solution import ErrorModel
from .problem import Problem

REORTHOGONALISE_FROM = 300  # unknowns; a smaller dense product costs less than the calls that it would save
SOLUTIONS = 8  # the latest solutions, from which a start is drawn
ENTRIES_PER_DEFLATED = 64  # a row's stored entries that pay for deflating one more vector
MOST_DEFLATED, FEWEST_DEFLATED, DEFLATED_ENTRIES = 128, 32, 2**25  # for an operator: fewer as N grows


def vectors_to_deflate(system: System) -> int:
    """Deflating a vector costs two passes over N entries a step, so a cheap product deflates few or none."""
    A, n = system.A, max(system.space.size, 1)
    if isinstance(A, Explicit):
        return n // 4 if n >= REORTHOGONALISE_FROM else 0
    if isinstance(A, Sparse | DeviceSparse):
        entries = A.matrix.nnz if isinstance(A, Sparse) else A.like.shape[0]
        vectors = min(entries // (n * ENTRIES_PER_DEFLATED), MOST_DEFLATED)
        return vectors if vectors >= 8 else 0
    return min(n // 2, max(FEWEST_DEFLATED, min(MOST_DEFLATED, DEFLATED_ENTRIES // n)))


def memory_to_learn_from(system: System) -> Memory | None:
    """Sums of steps find the bottom of the spectrum. Its top needs whole directions, which dear products repay."""
    vectors = vectors_to_deflate(system)
    if not vectors:
        return None
    segments = max(8, min(48, vectors))
    basis = 0 if isinstance(system.A, Sparse | DeviceSparse) else vectors
    return Memory(basis + segments + 1, segments, 1, 2 / segments, basis)


@dataclass
class Knowledge:
    deflated: Pairs | None = None
    solutions: Pairs | None = None  # spans the latest solutions, the newest first
    error_per_residual: tuple[float, float] | None = None
    products: int = 0  # that it took to check all this against the present A

    def start(self, record: ConjugateRecord, system: System) -> tuple[Array, float] | None:
        """Move the record's start along the known directions, and return its true residual and that one's norm."""
        space, b = system.space, record.b
        known = [pairs for pairs in (self.solutions, self.deflated) if pairs is not None]
        if not record.b_norm:  # nothing to solve, but the next solve learns from this one
            self._pass_on(record)
        if not known or not record.b_norm:
            return None
        first = b if record.base is None else b - system.times(record.base)
        record.matvecs += 1 + (record.base is not None)
        size = space.norm(first)
        if not 0 < size < math.inf:
            return None
        expected, move = first * (1 / size), zeros_like(b)
        for pairs in known:
            lengths = space.gram(pairs.S, expected) * pairs.sign
            if pairs is self.solutions:  # nearly dependent, so conjugate only to a few digits
                lengths = np.linalg.lstsq(pairs.sign * space.gram(pairs.S, pairs.Y), lengths)[0]
            move += space.combine(lengths, pairs.S)
            expected = expected - space.combine(lengths, pairs.Y)
        x = move * size if record.base is None else record.base + move * size
        residual = b - system.times(x)
        seen = residual * (1 / size)
        if space.norm(seen - expected) <= epsilon(b) ** 0.3:
            # Solutions that did not help this time are unlikely to, and keeping them costs time.
            record.solutions = self.solutions if space.norm(expected) < 0.5 or record.base is not None else None
            record.error_per_residual = self.error_per_residual
        else:
            system.cache.clear()  # A is not what it was
            if not known[0].sign * space.dot(move, seen + first * (1 / size)).real > 0:
                return None  # A has changed so much that the move would raise the energy error
        record.base = x
        self._pass_on(record)
        return residual, space.norm(residual)

    def _pass_on(self, record: ConjugateRecord) -> None:
        if self.deflated is not None:
            record.basis, record.inherited = self.deflated, self.deflated.S.shape[0]


def recall(prior: Any, problem: Problem) -> Knowledge:
    system, like = problem.system, problem.like
    if not isinstance(prior, Posterior):
        raise TypeError(f"the prior of cg must be a Posterior, not {type(prior).__name__}")
    if prior.layout.space.size != system.space.size:
        raise ValueError(f"prior is over {prior.layout.space.size} unknowns, but A has {system.space.size}")
    if not prior.records or not problem.sides or not system.space.size:
        return Knowledge()
    if type(prior.records[0].b) is not type(like):
        raise TypeError(f"prior holds {type(prior.records[0].b).__module__} arrays, but b does not")
    with system.space.together():
        if prior.records[0].b.shape != problem.sides[0][0].shape:
            raise ValueError("prior is not partitioned as b is")
    if is_complex(prior.records[0].b) and system.dtype.kind != "c":
        return Knowledge()
    knowledge, count = Knowledge(), vectors_to_deflate(system)
    if isinstance(system.A, Explicit) and not _has_outliers(prior.records[-1]):
        count = 0
    if not (count or _is_related(prior.records[-1], problem)) or prior.doubt:
        return knowledge
    with np.errstate(all="ignore"):  # a prior in other units may overflow; what is not finite is dropped
        records = [record for record in prior.records if isinstance(record, ConjugateRecord)]
        knowledge.solutions = _in_precision(records[0].solutions, system) if records else None
        for record in records[-SOLUTIONS:]:
            knowledge.solutions = _with_solution(knowledge.solutions, record, system)
        if records:
            knowledge.error_per_residual = _error_per_residual(records[-1], system)
        if count:
            _choose_deflation(knowledge, prior, system, count)
    return knowledge


def _has_outliers(record: Record) -> bool:
    """Tell whether steps grew as large eigenvalues were removed. If not, a dense basis costs more than it saves."""
    if not isinstance(record, ConjugateRecord) or record.inherited or len(record.drops) < 8:
        return True
    lengths = longest(legs(record)).lengths
    return bool(np.median(lengths[len(lengths) // 2 :]) > 8 * lengths[:4].min())


def _is_related(record: Record, problem: Problem) -> bool:
    """Tell, with one inner product, whether earlier solutions can help."""
    (b, b_norm), space = problem.sides[-1], problem.system.space
    if not isinstance(record, ConjugateRecord) or not (b_norm and record.b_norm):
        return False
    overlap = space.dot(cast(record.b, problem.system.dtype), b) / b_norm / record.b_norm
    return record.solutions is not None or not 0 < abs(overlap) < 0.3  # zero may be an underflow


def _in_precision(pairs: Pairs | None, system: System) -> Pairs | None:
    if pairs is None or numpy_dtype(pairs.S) == system.dtype:
        return pairs
    S, Y = cast(pairs.S, system.dtype), cast(pairs.Y, system.dtype)
    return Pairs(S, Y, pairs.sign) if np.all(np.isfinite(system.space.gram(S, Y))) else None


def _error_per_residual(record: ConjugateRecord, system: System) -> tuple[float, float] | None:
    if not record.drops or not record.norms[-1]:
        return record.error_per_residual
    model = ErrorModel(record, system.space)
    residual = max(record.norms[-1], record.gap)
    return model.energy / residual, model.l2 / residual


def _with_solution(known: Pairs | None, record: ConjugateRecord, system: System) -> Pairs | None:
    """Add a solution to an orthonormal basis of the earlier ones, and drop what only the oldest needs."""
    space, xp = system.space, namespace(record.b)
    if not record.b_norm:
        return known
    s = cast(record.estimate() * (1 / record.b_norm), system.dtype)
    y = cast(record.b * (1 / record.b_norm) - record.residual * (record.unit / record.b_norm), system.dtype)
    energy = space.dot(s, y).real
    if not 0 < abs(energy) < math.inf:
        return known
    sign = math.copysign(1.0, energy)
    if known is None or known.sign != sign:
        return Pairs(s[None, :] * abs(energy) ** -0.5, y[None, :] * abs(energy) ** -0.5, sign)
    coordinates, gram = 0, space.gram(known.Y, known.S)
    if not np.all(np.isfinite(gram)):
        return None
    for _ in range(2):  # the second pass removes the rounding of the first
        overlaps = np.linalg.lstsq(gram, space.gram(known.Y, s))[0]
        s, y, coordinates = (
            s - space.combine(overlaps, known.S),
            y - space.combine(overlaps, known.Y),
            coordinates + overlaps,
        )
    left = sign * space.dot(s, y).real
    # The new part's product is known only to within the gap between the true and the recursive residual.
    if not left > max(100 * space.norm(s) * record.gap / record.b_norm, (100 * epsilon(s)) ** 2 * abs(energy)):
        return known
    size = known.S.shape[0]
    order = np.linalg.qr(np.column_stack([np.append(coordinates, math.sqrt(left)), np.eye(size + 1, size)]))[0]
    T = order.T[:SOLUTIONS] * np.append(np.ones(size), left**-0.5)
    return Pairs(
        space.combine(T, xp.concat([known.S, s[None, :]])), space.combine(T, xp.concat([known.Y, y[None, :]])), sign
    )


def _choose_deflation(knowledge: Knowledge, prior: Posterior, system: System, count: int) -> None:
    space = system.space
    pairs = _in_precision(_basis_as_it_is(prior, count, system) or prior.conjugate_pairs()[0], system)
    if pairs is None or not pairs.S.shape[0]:
        return
    if pairs.S.shape[0] > count:
        pairs = _most_useful(pairs, prior, system, count)
    # One product with a random combination shows whether the pairs are those of this A.
    lengths, sizes = row_norms(pairs.S, space), row_norms(pairs.Y, space)
    weights = np.random.default_rng(0).choice([-1.0, 1.0], len(sizes)) / sizes
    s, y = space.combine(weights, pairs.S), space.combine(weights, pairs.Y)
    knowledge.products = 1
    rounding = min(1000 * epsilon(s) * np.max(sizes / lengths) * space.norm(s), epsilon(s) ** 0.3 * space.norm(y))
    if not space.norm(system.times(s) - y) <= rounding:
        S = pairs.S
        knowledge.products += S.shape[0]
        knowledge.error_per_residual = None
        system.cache.clear()
        Y = system.conform(system.A.apply_transposed(S.T), S, "A")
        if not space.norm(namespace(Y).reshape(Y, (-1,))) < math.inf:
            return
        pairs, error = conjugate_pairs(S, Y, space)
        if not (pairs.S.shape[0] and error < epsilon(s) ** 0.2):  # this A is not Hermitian
            return
    knowledge.deflated = pairs


def _basis_as_it_is(prior: Posterior, count: int, system: System) -> Pairs | None:
    """Return the last solve's own basis, if it holds all that was seen or has already made solves short.

    Choosing a better one costs about as much as twice `count` steps with an explicit matrix.
    """
    record = prior.records[0]
    if len(prior.records) > 1 or not isinstance(record, ConjugateRecord) or record.basis is None:
        return None
    basis, size, space = record.basis, record.basis.S.shape[0], system.space
    good_enough = isinstance(system.A, Explicit | Sparse | DeviceSparse) and record.iterations < 2 * count
    if not (record.basis_steps == len(record.drops) if size <= count else good_enough):
        return None
    S, Y = basis.S[: min(size, count), :], basis.Y[: min(size, count), :]
    weights = np.random.default_rng(0).standard_normal(S.shape[0])
    error = basis.sign * space.gram(Y, space.combine(weights, S)) - weights
    return Pairs(S, Y, basis.sign) if np.abs(error).max() < epsilon(S) ** 0.4 else None


def _most_useful(pairs: Pairs, prior: Posterior, system: System, count: int) -> Pairs:
    """Return harmonic Ritz vectors: those above all that the last run saw, then the lowest."""
    M = system.M if isinstance(system.M, Diagonal | Sparse) else None  # any other M would cost more than it tells
    weighted = pairs.Y if M is None else M.apply_transposed(pairs.Y.T)
    gram = system.space.gram(pairs.Y, weighted)
    if not np.all(np.isfinite(gram)):
        return Pairs(pairs.S[:count, :], pairs.Y[:count, :], pairs.sign)
    values, vectors = system.space.eigh(gram * np.sign(gram.trace().real))
    record, outliers = prior.records[0], 0
    if isinstance(record, ConjugateRecord) and record.drops and M is system.M:
        latest = longest(legs(record)).lengths[-16:]
        # A run that outlasted its basis was held up by the bottom of the spectrum too.
        room = count if record.iterations <= count else count // 2
        outliers = min(room, int(np.sum(values * record.M_unit / system.M_unit > 4 / latest.min())))
    T = vectors[:, np.r_[: count - outliers, len(values) - outliers : len(values)]].T
    return Pairs(system.space.combine(T, pairs.S), system.space.combine(T, pairs.Y), pairs.sign)
