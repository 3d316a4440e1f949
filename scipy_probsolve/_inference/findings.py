"""The evidence of all right-hand sides together: what a posterior holds, and a file stores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._arrays import Array, cast, epsilon, is_complex, namespace, numpy_dtype, on_device_of
from .._backends.space import Space
from .._backends.system import Metric
from .._krylov.basis import Pairs
from .._krylov.evidence import Evidence
from .._operators import MatrixLike
from .._preconditioners.base import Preconditioner
from .carried import Carried
from .pairs import conjugate_pairs

SAME_MATRIX = 0.4  # as a power of eps: how far two sets of conjugate pairs of one matrix may be from symmetric


class Layout:
    """The form in which the caller gave b, and gets x and its error bars."""

    def __init__(self, space: Space, many: bool, like: Array) -> None:
        self.space, self.many = space, many
        self.like = _NOTHING if isinstance(like, np.ndarray) else on_device_of(like, np.empty(0, np.float32))

    def export(self, columns: Sequence[Array]) -> Array:
        if not self.many:
            return self.space.export(columns[0])
        if not columns:
            return on_device_of(self.like, np.empty((self.space.size, 0)))
        return namespace(columns[0]).stack(list(columns)).T


_NOTHING = np.empty(0)


class Settings(NamedTuple):
    """The options that a resumed solve keeps unless it is told otherwise."""

    rtol: float
    atol: float
    xtol: float | None
    quantity: MatrixLike | None
    policy: object
    lost: tuple[str, ...] = ()  # those that a file could not hold


class Built(NamedTuple):
    """The M that the solver has made, in words from which it can make it again."""

    request: str
    method: str
    description: str
    is_inherited: bool  # from an earlier solve, whose A may have been another


class Findings(NamedTuple):
    solver: str
    columns: Sequence[Evidence]
    layout: Layout
    settings: Settings
    metric: Metric
    M_diagonal: Array  # of an explicit M, up to scale; None otherwise
    built: Built | None
    A_diagonal: Array = None  # the sizes of its entries, where A is explicit and real
    seen_by_M: Pairs | None = None  # what the setup of M has observed of A, made conjugate
    carried: Carried | None = None  # where b was a belief

    @property
    def preconditioned(self) -> bool:
        return self.metric != "none"

    def doubt(self) -> str:
        """Return why the beliefs would be meaningless, if the run has shown that."""
        for evidence in self.columns:
            if evidence.outcome.doubt:
                return f"the solve {evidence.outcome.doubt}"
            if cause := evidence.indefiniteness():
                return cause
        return ""

    def _distinct(self) -> Sequence[Evidence]:
        """Return the columns, less those of a block whose directions another one holds too."""
        blocks = [evidence for evidence in self.columns if evidence.in_block]
        return [max(blocks, key=lambda one: one.deflation.steps if one.deflation else 0)] if blocks else self.columns

    def observations(self) -> tuple[Array, Array]:
        return _joined([evidence.observations() for evidence in self._distinct()])

    def conjugate_pairs(self, with_solutions: bool = False) -> tuple[Pairs, float]:
        """Return all that is known of A, a prior's part too, as conjugate pairs, and their Gram matrix's error."""
        columns = self._distinct()
        parts = [evidence.scaled_observations() for evidence in columns]
        if inherited := next(filter(None, (evidence.inherited_pairs() for evidence in columns)), None):
            parts.append((inherited.S, inherited.Y))
        for one in self.columns if with_solutions else ():
            if one.steps and one.outcome.start_norm != one.b_norm:  # x is no sum of the steps, and so shows more
                parts.append((one.x[None, :], (one.b - one.residual * one.scaling.unit)[None, :]))
        if self.seen_by_M is not None:
            parts.append(self.seen_by_M[:2])
        return conjugate_pairs(*_joined(parts), self.layout.space)

    def with_setup(self, M: Preconditioner) -> "Findings":
        """Add what the setup of M has observed, if the solve's own observations show that it was of the same A."""
        if self.seen_by_M is not None or not self.columns or (seen := M.observations()) is None:
            return self
        space, (own, _) = self.layout.space, self.conjugate_pairs()
        if not own.size or type(seen[0]) is not type(own.S) or (is_complex(seen[0]) and not is_complex(own.S)):
            return self
        S, Y, sign = conjugate_pairs(*seen, space)[0]
        theirs = Pairs(cast(S, numpy_dtype(own.S)), cast(Y, numpy_dtype(own.S)), sign)
        mismatch = space.gram(theirs.S, own.Y) - space.gram(theirs.Y, own.S)
        is_same = theirs.size and np.median(abs(mismatch).max(axis=0)) < epsilon(own.S) ** SAME_MATRIX
        return self._replace(seen_by_M=theirs) if is_same else self


def _joined(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    if len(parts) == 1:
        return parts[0]
    xp = namespace(parts[0][0])
    return xp.concat([S for S, _ in parts]), xp.concat([Y for _, Y in parts])
