"""Where uncertainty comes from. A belief is its mean plus a linear map of each of several independent sources.

Beliefs that share a source add their maps, so ``x - x`` is certain. A long computation would gather ever more sources
and ever longer maps, so a solve reduces them to a bounded form, in which sharing still holds:

- The errors of solvers all become one signed vector, the estimate of the error itself. It belongs to `SOLVERS`.
- A source with few dimensions becomes that many columns.
- Any other becomes `MEMBERS` samples, which are the same whenever it is drawn. They belong to `ENSEMBLE`.
"""

from __future__ import annotations

import itertools
import math
import uuid
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from .._arrays import Array, copy_of, floating, namespace, numpy_dtype, on_device_of
from .._backends.space import norm_of_entries
from .._operators import Diagonal, Explicit, LowRankUpdate, Operator, Stored, dense
from .._operators.composite import Product, Scaled, Sum
from . import tails

MEMBERS = 64  # samples give a standard deviation to 9%, and each costs a rough solve
FEWEST_ENTRIES = 16  # of a sum of signed estimates, from which its norm is no accident
LONGEST_MAP = 24  # operations, beyond which a map is reduced at once; a sum of two long ones would double at each step
NEGLIGIBLE_COLUMN = 0.4  # as a power of eps: a column of a root that is this small in every row is its rounding
LEAST_BLUR, BLUR_DOF = 0.35, 3.0  # the relative error of the estimate of the solvers' error at least, and its tail

# The caller's own; the error of a plain solve; what the estimate of the solvers' error has missed; or a whole matrix.
Role: TypeAlias = Literal["noise", "solver", "blur", "matrix"]

_seeds = itertools.count()


class Source:
    """A random vector with mean zero. A solver's error has a `guess`: vectors whose weighted sum points as it does."""

    def __init__(self, cov: Operator, scale: float = 1.0, dof: float = math.inf, role: Role = "noise") -> None:
        self.cov, self.scale, self.dof, self.role = cov, scale, dof, role
        self.token, self.seed = uuid.uuid4().hex, next(_seeds)  # the token survives pickling
        self.guess: Sequence[tuple[Array, float]] = ()
        self.size = 1.0  # the norm of that error, over `scale`
        self.is_complex = cov.dtype.kind == "c"
        self.is_folded = False  # whether some belief holds it as a part of the ensemble

    @classmethod
    def known_as(cls, token: str, seed: int, dof: float, is_complex: bool) -> Source:
        """Return one that only drawn terms refer to. Whether another belief has folded it cannot be known."""
        source = cls(Diagonal(np.ones(0)), dof=dof, role="solver" if token == "solvers" else "noise")
        source.token, source.seed, source.is_complex, source.is_folded = token, seed, is_complex, True
        return source

    @cached_property
    def root(self) -> Operator:
        """That of the covariance at unit scale, with no more columns than it needs where that can be told."""
        cov = self.cov
        if isinstance(cov, Diagonal) and cov._like is None and np.count_nonzero(cov.values) <= MEMBERS:
            rows = np.flatnonzero(cov.values)
            return Explicit((np.arange(cov.shape[0])[:, None] == rows) * np.sqrt(abs(cov.values[rows])))
        if isinstance(cov, LowRankUpdate) and _is_thin(cov):
            return Explicit(cov.left * on_device_of(cov._like, np.sqrt(cov.weights).astype(cov.dtype)))
        root = cov.root()
        if root._like is None and isinstance(root, Explicit):
            sizes = abs(root.matrix)
            rounding = np.finfo(root.dtype).eps ** NEGLIGIBLE_COLUMN * sizes.max(axis=1, keepdims=True, initial=0)
            return Explicit(root.matrix[:, np.any(sizes > rounding, axis=0)])
        return root

    def members(self, dimension: int) -> np.ndarray:
        """Return the fixed draws that stand for it in the ensemble, in the coordinates of its root."""
        rng = np.random.default_rng([self.seed, dimension])
        signs = rng.choice(np.array([1, -1, 1j, -1j] if self.is_complex else [1, -1]), (dimension, MEMBERS))
        if dimension <= MEMBERS:  # orthonormal rows keep its own covariance exact
            signs = np.linalg.qr((signs * rng.standard_normal(signs.shape)).T)[0].T * MEMBERS**0.5
        return signs * (tails.half_width(0.95, self.dof) / tails.half_width(0.95, math.inf) / MEMBERS**0.5)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "root"}


def _is_thin(cov: LowRankUpdate) -> bool:
    is_zero = isinstance(cov.base, Stored) and not dense.largest(cov.base.stored_values())
    return is_zero and cov.right is cov.left and bool(np.all(cov.weights >= 0))


SOLVERS, ENSEMBLE = Source.known_as("solvers", 0, math.inf, False), Source.known_as("ensemble", 0, math.inf, False)


class Past(NamedTuple):
    """What the solves behind an estimate of the solvers' error leave for the next."""

    blur: float = 1.0  # the relative error of that estimate
    solves: int = 1
    recent: tuple[tuple[Array, Array], ...] = ()  # the latest estimates, newest first, each with its product with A


class Term(NamedTuple):
    """`factor` times `map` times the source. With `is_drawn`, the map is dense, and takes the standard coordinates."""

    source: Source
    map: Operator | None = None  # None for the identity
    factor: complex = 1.0
    is_drawn: bool = False
    length: int = 0  # the operations in the map
    past: Past = Past()  # for `SOLVERS`

    @classmethod
    def of_columns(cls, source: Source, columns: Array, past: Past | None = None) -> Term:
        return cls(source, Explicit(columns), 1.0, True, 0, past or Past())

    @property
    def columns(self) -> Array:
        assert isinstance(self.map, Explicit)
        return self.map.matrix if self.factor == 1 else self.map.matrix * self.factor

    def times(self, X: Array) -> Array:
        return (X if self.map is None else self.map.apply(X)) * self.factor

    def mapped(self, W: Operator) -> Term:
        if self.is_drawn:
            return Term.of_columns(self.source, copy_of(W.apply(self.columns)), self.past)
        return self._replace(map=W if self.map is None else Product(W, self.map), length=self.length + 1)

    def whole_map(self) -> Operator:
        cov = self.source.cov
        identity = (
            Diagonal(on_device_of(cov._like, np.ones(cov.shape[0], np.float32))) if self.map is None else self.map
        )
        return Scaled(identity, self.factor)

    def drawn(self) -> Term | None:
        """Return it in the bounded form. What an estimate has missed has none: the estimate's `blur` stands for it."""
        source = self.source
        if self.is_drawn or source.role == "blur":
            return self if self.is_drawn else None
        if not source.scale < math.inf:
            raise ValueError("this belief is infinitely uncertain: its solve took no step")
        if source.role == "solver":
            columns = self.times(unit_guess(source.guess)[:, None]) * (source.scale * source.size)
            # A heavy tail raises the blur, but by less, since a sum seldom meets the worst case of every part.
            heaviness = tails.half_width(0.95, source.dof) / tails.half_width(0.95, BLUR_DOF)
            return Term.of_columns(SOLVERS, columns, Past(math.sqrt(heaviness)))
        root, dtype = source.root, floating(source.cov.dtype)
        if root.shape[1] <= MEMBERS:
            return Term.of_columns(source, self.times(root.todense()) * source.scale)
        source.is_folded, members = True, source.members(root.shape[1])
        members = members.astype(np.result_type(dtype, np.complex64) if source.is_complex else dtype)
        return Term.of_columns(ENSEMBLE, self.times(root.apply(on_device_of(root._like, members))) * source.scale)

    def folded(self) -> Term:
        """Return a drawn term as a part of the ensemble."""
        if self.source.token in (SOLVERS.token, ENSEMBLE.token):
            return self
        self.source.is_folded, columns = True, self.columns
        members = self.source.members(columns.shape[1]).astype(numpy_dtype(columns))
        return Term.of_columns(ENSEMBLE, columns @ on_device_of(columns, members))


def unit_guess(guess: Sequence[tuple[Array, float]]) -> Array:
    total: Array = sum(vector * weight for vector, weight in guess)
    return total * (1 / (norm_of_entries(total) or 1.0))


def _joined(first: Term, second: Term) -> Term:
    if not (first.is_drawn or second.is_drawn):
        if first.map is second.map:
            return first._replace(factor=first.factor + second.factor)
        return Term(
            first.source, Sum(first.whole_map(), second.whole_map()), 1.0, False, first.length + second.length + 1
        )
    one, other = first.drawn(), second.drawn()
    assert one is not None and other is not None
    past = max(one.past, other.past, key=lambda past: past.solves)
    if one.source.token == SOLVERS.token:
        sizes = [norm_of_entries(term.columns) for term in (one, other)]
        past = past._replace(blur=(sizes[0] * one.past.blur + sizes[1] * other.past.blur) / (sum(sizes) or 1.0))
    return Term.of_columns(one.source, one.columns + other.columns, past)


def _by_source(terms: Iterable[Term | None]) -> list[Term]:
    found: dict[str, Term] = {}
    for term in filter(None, terms):
        token = term.source.token
        found[token] = _joined(found[token], term) if token in found else term
    return list(found.values())


def _are_several(solved: Sequence[Term]) -> bool:
    return len(solved) > 1 and (solved[0].is_drawn or len({term.source.token for term in solved}) > 1)


def _has_ensemble(terms: Sequence[Term]) -> bool:
    return any(term.source.token == ENSEMBLE.token for term in terms)


def _as_drawn_before(term: Term) -> Term | None:
    """Beside the ensemble, a source that some belief holds in it must be held there too."""
    if term.source.role == "noise" and term.source.is_folded:
        return (drawn := term.drawn()) and drawn.folded()
    return term


def merged(terms: Sequence[Term], size: int) -> list[Term]:
    """Add up those that share a source, also where another belief has already reduced it.

    The errors of different solves are related too, so their signed estimates are added. What those have missed is
    then taken afresh, as a share of the sum. With few entries, `size` of them, that sum may be small by chance.
    """
    solved = [term for term in terms if term.source.role == "solver"]
    if size >= FEWEST_ENTRIES and _are_several(solved) and all(term.source.scale < math.inf for term in solved):
        others = [term for term in terms if term.source.role not in ("solver", "blur")]
        terms = with_blur([*_by_source(term.drawn() for term in solved), *others])
    found = _by_source(terms)
    if _has_ensemble(found):
        found = _by_source(map(_as_drawn_before, found))
    if len(found) > 2 * MEMBERS or max((term.length for term in found), default=0) > LONGEST_MAP:
        return with_blur(bounded(found))
    return found


def bounded(terms: Iterable[Term]) -> list[Term]:
    """Return at most `MEMBERS` exact columns, the ensemble, and a column for the errors of solvers."""
    found = _by_source(term.drawn() for term in terms)
    exact = [term for term in found if term.source.token not in (SOLVERS.token, ENSEMBLE.token)]
    if sum(term.columns.shape[1] for term in exact) > MEMBERS:
        return _by_source(term.folded() for term in found)
    return _by_source(map(_as_drawn_before, found)) if _has_ensemble(found) else found


def with_blur(terms: list[Term]) -> list[Term]:
    """Add what the estimate of the solvers' error may have missed, spread evenly over the entries."""
    for term in terms:
        if term.source.token == SOLVERS.token and (size := norm_of_entries(columns := term.columns)):
            even = namespace(columns).full_like(abs(columns[:, 0]), 1 / columns.shape[0])
            source = Source(Diagonal(even), max(term.past.blur, LEAST_BLUR) * size, BLUR_DOF, "blur")
            source.is_complex = numpy_dtype(columns).kind == "c"
            return [*terms, Term(source)]
    return terms
