"""What a solver returns beside x."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._arrays import Array, beside, namespace, numpy_dtype
from .._backends.space import Space
from .._beliefs.joined import Columns, Distributed
from .._beliefs.normal import Normal
from .._iteration import diagnosis
from .._iteration.record import ConjugateRecord, Record
from .solution import ErrorModel


class Layout:
    """The form in which the caller gave b, and gets x and its error bars."""

    def __init__(self, space: Space, many: bool, like: Array) -> None:
        self.space, self.many = space, many
        self.like = np.empty(0) if isinstance(like, np.ndarray) else beside(like, np.empty(0, np.float32))

    def export(self, columns: Sequence[Array]) -> Any:
        if not self.many:
            return self.space.export(columns[0])
        if not columns:
            return beside(self.like, np.empty((self.space.size, 0)))
        return namespace(columns[0]).stack(list(columns)).T


class Posterior:
    """What a solve has learnt: beliefs over x, A and its inverse, and an account of the run.

    Solvers return one; `load` reads one back. Every member is worked out when first read, calls neither
    A nor M, and does not change if the caller's arrays do. With k right-hand sides, `error`, `error_bound`
    and `residual_norms` gain a last axis of length k.

    Examples
    --------
    >>> A = np.diag(np.arange(1.0, 101))
    >>> x, info, posterior = ps.cg(A, np.ones(100), rtol=1e-3)
    >>> low, high = posterior.x.interval(0.95)
    >>> bool(np.mean((low <= 1 / np.diag(A)) & (1 / np.diag(A) <= high)) > 0.9)
    True
    """

    __module__ = "scipy_probsolve"

    def __init__(
        self, solver: str, records: Sequence[Record], layout: Layout, settings: dict[str, Any], sources: Any
    ) -> None:
        self.solver, self.records, self.layout, self.settings, self.sources = solver, records, layout, settings, sources

    # What the solve did.

    @property
    def info(self) -> int:
        """The solver's ``info``: 0 only if every right-hand side met its stopping rule."""
        infos = [max(r.iterations, 1) if r.info is None else r.info for r in self.records] or [0]
        return min(infos) if min(infos) < 0 else max(infos)

    @property
    def iterations(self) -> int:
        """The steps taken, with those before a `resume`."""
        return max((record.iterations for record in self.records), default=0)

    @property
    def matvecs(self) -> int:
        """The products of A with a vector, with those for true residuals."""
        return sum(record.matvecs for record in self.records)

    @property
    def residual_norms(self) -> np.ndarray:
        """The norm of the residual at the start and after each step. The last is that of the true residual."""
        norms = np.empty((self.iterations + 1, len(self.records)))
        for j, record in enumerate(self.records):
            norms[: record.iterations, j] = record.norms[:-1]
            norms[record.iterations :, j] = record.norms[-1] if math.isnan(record.true_norm) else record.true_norm
        return norms if self.layout.many else norms[:, 0]

    @property
    def message(self) -> str:
        """Why the solve stopped."""
        for j, record in enumerate(self.records):
            if self.layout.many and record.info and record.info == self.info:
                return f"column {j} {record.message}"
        return max(self.records, key=lambda record: record.iterations).message if self.records else "nothing to solve"

    @property
    def observations(self) -> tuple[Array, Array]:
        """``(S, Y)`` with ``A @ S`` equal to Y up to rounding, one pair a column."""
        self._require_whole("observations")
        S, Y = self.observed_rows()
        return S.T, Y.T

    def observed_rows(self) -> tuple[Array, Array]:
        blocks = [r for r in self.records if isinstance(r, ConjugateRecord) and r.in_block]
        chosen = [max(blocks, key=lambda record: record.basis_steps)] if blocks else self.records
        parts = [record.observations() for record in chosen]
        if len(parts) == 1:
            return parts[0]
        xp = namespace(parts[0][0])
        return xp.concat([S for S, _ in parts]), xp.concat([Y for _, Y in parts])

    def _require_whole(self, name: str) -> None:
        if self.layout.space.distributed:
            raise NotImplementedError(f"{name} is not available after a distributed solve: it would gather the vectors")

    # Beliefs.

    @cached_property
    def _doubt(self) -> str:
        for record in self.records:
            if record.doubt:
                return f"the solve {record.doubt}"
            if isinstance(record, ConjugateRecord) and (cause := diagnosis.indefiniteness(record)):
                return cause
        return ""

    def _require_meaningful(self) -> None:
        if self._doubt:
            raise np.linalg.LinAlgError(f"this posterior has no meaningful beliefs: {self._doubt}")

    @cached_property
    def _models(self) -> list[ErrorModel]:
        self._require_meaningful()
        return [ErrorModel(record, self.layout.space) for record in self.records]

    def _each(self, values: list[float]) -> Any:
        return np.array(values) if self.layout.many else values[0]

    @cached_property
    def x(self) -> Normal:
        """The belief over the solution. Its mean is the returned x."""
        space, means = self.layout.space, [record.estimate() for record in self.records]
        if space.distributed:
            return Distributed(self._models[0].belief(means[0]), space)
        beliefs = [model.belief(space.export(mean)) for model, mean in zip(self._models, means, strict=True)]
        return Columns(self.layout.export(means), beliefs) if self.layout.many else beliefs[0]

    def error(self, norm: str = "l2") -> Any:
        """Estimate the size of the error in x.

        Parameters
        ----------
        norm : {"l2", "energy"}, optional
            The 2-norm of the error e, or the square root of ``e @ A @ e``.

        Returns
        -------
        float
            The median of the belief over that size. It is infinite if the solve has seen nothing of A.
        """
        if norm not in ("l2", "energy"):
            raise ValueError(f"norm must be 'l2' or 'energy', not {norm!r}")
        return self._each([getattr(model, norm) for model in self._models])

    def accuracy(self) -> str:
        """Describe the relative residual and the estimated relative error, for the worst right-hand side."""
        last = np.atleast_1d(self.residual_norms[-1])
        residual = max((n / r.b_norm for n, r in zip(last, self.records, strict=True) if r.b_norm), default=0.0)
        if self._doubt:
            return f"relative residual {residual:.1e}, no error estimate"
        sizes = [self.layout.space.norm(record.estimate()) for record in self.records]
        errors = [m.l2 / size if size else math.inf for m, size in zip(self._models, sizes, strict=True) if m.l2]
        return f"relative residual {residual:.1e}, estimated relative error {max(errors, default=0.0):.1e}"

    def __repr__(self) -> str:
        space = self.layout.space
        what = f"{space.size} unknowns" + (f", {len(self.records)} right-hand sides" if self.layout.many else "")
        # A repr may be taken on one rank alone, so it must not communicate.
        accuracy = "" if space.distributed else f"\n  {self.accuracy()}"
        return (
            f"<Posterior of {self.solver}, {what}: {self.message}\n"
            f"  {self.iterations} iterations, {self.matvecs} products with A{accuracy}>"
        )
