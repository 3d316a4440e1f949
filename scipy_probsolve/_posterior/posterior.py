"""What a solver returns beside x."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._arrays import Array, beside, is_complex, namespace
from .._backends.space import Space
from .._beliefs import tails
from .._beliefs.joined import Columns, Distributed
from .._beliefs.matrix_normal import MatrixNormal
from .._beliefs.normal import Normal, linear_map
from .._iteration import diagnosis
from .._iteration.record import ConjugateRecord, Pairs, Record
from .._iteration.subspace import SubspaceRecord
from .._operators import as_operator
from . import storage
from .bound import energy_bound
from .matrices import MatrixBeliefs, explained_variance, general_belief
from .models import StatedModel, conditioned_prior, error_model
from .pairs import conjugate_pairs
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
        self,
        solver: str,
        records: Sequence[Record],
        layout: Layout,
        settings: dict[str, Any],
        sources: tuple[Any, Any],
        preconditioned: bool,
    ) -> None:
        self.solver, self.records, self.layout, self.settings = solver, records, layout, settings
        self.sources, self.preconditioned, self.was_stored = sources, preconditioned, False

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
        S, Y = _joined([record.observations() for record in self._distinct_records()])
        return S.T, Y.T

    def _distinct_records(self) -> Sequence[Record]:
        """Return the records, less those of a block whose directions another one holds too."""
        blocks = [r for r in self.records if isinstance(r, ConjugateRecord) and r.in_block]
        return [max(blocks, key=lambda record: record.basis_steps)] if blocks else self.records

    def conjugate_pairs(self) -> tuple[Pairs, float]:
        """Return all that is known of A, a prior's part too, as conjugate pairs, and their Gram matrix's error."""
        records = self._distinct_records()
        parts = [r.scaled_observations() if isinstance(r, ConjugateRecord) else r.observations() for r in records]
        for record in records:
            if isinstance(record, ConjugateRecord) and record.basis is not None and record.inherited:
                parts.append((record.basis.S[: record.inherited, :], record.basis.Y[: record.inherited, :]))
                break
        return conjugate_pairs(*_joined(parts), self.layout.space)

    def _require_whole(self, name: str) -> None:
        if self.layout.space.distributed:
            raise NotImplementedError(f"{name} is not available after a distributed solve: it would gather the vectors")

    # Beliefs.

    @cached_property
    def doubt(self) -> str:
        """Why the beliefs are meaningless, and reading them raises; empty if the run has shown no reason."""
        for record in self.records:
            if record.doubt:
                return f"the solve {record.doubt}"
            if isinstance(record, ConjugateRecord) and (cause := diagnosis.indefiniteness(record)):
                return cause
        return ""

    def _require_meaningful(self) -> None:
        if self.doubt:
            raise np.linalg.LinAlgError(f"this posterior has no meaningful beliefs: {self.doubt}")

    @cached_property
    def _models(self) -> list[ErrorModel | StatedModel]:
        self._require_meaningful()
        return [error_model(record, self.layout.space) for record in self.records]

    def _each(self, values: list[float]) -> Any:
        return np.array(values) if self.layout.many else values[0]

    @cached_property
    def x(self) -> Normal:
        """The belief over the solution. Its mean is the returned x."""
        beliefs = [model.belief() for model in self._models]
        if self.layout.many:
            return Columns(self.layout.export([model.x for model in self._models]), beliefs)
        return Distributed(beliefs[0], self.layout.space) if self.layout.space.distributed else beliefs[0]

    @cached_property
    def _pairs(self) -> tuple[Pairs, float]:
        self._require_meaningful()
        return self.conjugate_pairs()

    def _matrix_belief(self, name: str) -> MatrixNormal:
        self._require_whole(name)
        self._require_meaningful()
        first = self.records[0]
        if is_complex(first.b):
            raise TypeError(f"{name} is for real systems: the Hermitian projection is not complex-linear")
        if isinstance(first, SubspaceRecord) and isinstance(first.prior, MatrixNormal) and first.model == name:
            return conditioned_prior(first.prior, name, *(part.T for part in self.observations))
        if isinstance(first, SubspaceRecord):
            (pairs, error), (S, Y) = self._pairs, self.observations
            if error > 1e-6 or len(pairs.S) < S.shape[1]:  # A need not be symmetric or definite here
                return general_belief(*((S, Y) if name == "A" else (Y, S)), self.layout.space)
        sizes = [m.l2 / r.norms[-1] for m, r in zip(self._models, self.records, strict=True) if r.norms[-1] > r.gap]
        beliefs = MatrixBeliefs(self._pairs[0], first.M_diagonal, self.layout.space, max(sizes, default=0.0))
        return beliefs.matrix() if name == "A" else beliefs.inverse()

    @cached_property
    def Ainv(self) -> MatrixNormal:
        """The belief over the inverse of A."""
        return self._matrix_belief("Ainv")

    @cached_property
    def A(self) -> MatrixNormal:
        """The belief over A."""
        return self._matrix_belief("A")

    def predictive_variance(self, cross: Any, prior_variance: Any) -> Array:
        """Return a Gaussian process's variance at test points, with the error of this solve included.

        It is ``prior_variance - diag(cross @ C @ cross.T)``, where C is the part of the inverse that the
        observations fix. C never exceeds the inverse, so the result is never below the exact variance.
        Solve with ``memory="all"`` to make it as small as the products allow.

        Parameters
        ----------
        cross : array, sparse matrix or operator, shape (T, N)
            The kernel between T test points and the N training points.
        prior_variance : float or array, shape (T,)
            The kernel of each test point with itself.

        Returns
        -------
        array, shape (T,)
            The variances.
        """
        self._require_whole("predictive_variance")
        pairs, error = self._pairs
        if pairs.sign < 0 or error > 0.1:
            raise np.linalg.LinAlgError("predictive_variance needs a symmetric positive definite A")
        mapping, shape = linear_map(cross, self.layout.space.size, self.layout.like, "cross", copy=False)
        explained = explained_variance(pairs, error, mapping)
        xp = namespace(explained)
        if np.shape(prior_variance) not in ((), shape):
            raise ValueError(f"prior_variance has shape {np.shape(prior_variance)}, but there are {shape} test points")
        variance = xp.asarray(prior_variance, device=explained.device) - xp.reshape(explained, shape)
        if not bool(xp.all(xp.isfinite(variance))):
            raise ValueError("cross or prior_variance contains NaN or infinity")
        return xp.clip(variance, 0.0, None)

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

    def error_history(self, confidence: float = 0.95) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the energy error at the start and after each step, as it looks with hindsight.

        Parameters
        ----------
        confidence : float, optional
            The probability between `low` and `high`.

        Returns
        -------
        low, median, high : ndarray
            Shaped like `residual_norms`. They are NaN at steps that the record says nothing of: with a prior
            or a policy of the caller's, all but the last.
        """
        history = np.full((3, self.iterations + 1, len(self.records)), np.nan)
        for j, (record, model) in enumerate(zip(self.records, self._models, strict=True)):
            # Later steps removed a known part of each error, so only the last one is uncertain.
            drops, unit = (record.drops, record.unit) if isinstance(record, ConjugateRecord) else ([], 1.0)
            removed = unit * np.sqrt(np.cumsum(np.abs(drops)[::-1])[::-1])
            last = model.energy * np.sqrt(tails.scale_range(confidence, model.dof))[:, None]
            history[:, record.iterations - len(drops) : record.iterations, j] = np.hypot(removed, last)
            history[:, record.iterations :, j] = last
        low, median, high = history if self.layout.many else history[..., 0]
        return low, median, high

    def error_bound(self, lambda_min: float) -> Any:
        """Return a guaranteed bound on the energy error, by Gauss–Radau quadrature.

        Parameters
        ----------
        lambda_min : float
            A positive lower bound on the eigenvalues of ``M @ A``.

        Returns
        -------
        float
            The bound. It includes the rounding in the residual, so it holds after a stall too.

        Raises
        ------
        ValueError
            If the run has found a smaller eigenvalue.
        """
        if not 0 < lambda_min < math.inf:
            raise ValueError(f"lambda_min must be positive and finite, but it is {lambda_min}")
        self._require_meaningful()
        return self._each([energy_bound(record, float(lambda_min), self.preconditioned) for record in self.records])

    # Going on, and storage.

    def resume(self, **options: Any) -> tuple[Array, int, Posterior]:
        """Continue the same iteration, with A and M unchanged. This posterior stays as it is.

        Parameters
        ----------
        **options
            ``rtol``, ``atol``, ``xtol`` and ``quantity``, which default to those of the solve so far;
            ``maxiter``, which counts further steps; ``callback``, ``lookahead`` and ``progress``.

        Returns
        -------
        x, info, posterior
            As from the solver.
        """
        from .._solvers.resume import resume  # the solvers are built on this class

        return resume(self, options)

    def _state(self) -> dict[str, Any]:
        self._require_whole("saving")
        lost = [name for name, value in self.settings.items() if not isinstance(value, float | str | list | None)]
        settings = {name: None if name in lost else value for name, value in self.settings.items()}
        return {
            "solver": self.solver,
            "records": list(self.records),
            "shape": self.layout.space.shape,
            "many": self.layout.many,
            "settings": {**settings, "lost": lost + self.settings.get("lost", [])},
            "preconditioned": self.preconditioned,
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any], A: Any = None, M: Any = None) -> Posterior:
        records = state["records"]
        layout = Layout(Space(state["shape"]), state["many"], records[0].b if records else np.empty(0))
        posterior = cls(state["solver"], records, layout, state["settings"], (A, M), state["preconditioned"])
        posterior.was_stored = True
        return posterior

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the posterior, less A and M, as an .npz at exactly `path`. A failure leaves an old file whole."""
        storage.write(path, self._state())

    @classmethod
    def load(cls, path: str | os.PathLike[str], A: Any = None, M: Any = None) -> Posterior:
        """Read a posterior that `save` wrote, with no use of pickle.

        Parameters
        ----------
        path : str or path
            The file.
        A, M : array, sparse matrix or operator, optional
            Those of the solve. Only `resume` needs them.

        Returns
        -------
        Posterior
            It holds NumPy arrays.
        """
        posterior = cls._from_state(storage.read(path), A, M)
        n = posterior.layout.space.size
        for name, operator in (("A", A), ("M", M)):
            if operator is not None and (shape := as_operator(operator, name).shape) != (n, n):
                raise ValueError(f"{name} has shape {shape}, but the posterior is over {n} unknowns")
        return posterior

    def __getstate__(self) -> tuple[int, Any, list[Array]]:
        return storage.FORMAT, *storage.encode(self._state())

    def __setstate__(self, pickled: tuple[int, Any, list[Array]]) -> None:
        storage.require_known_format(pickled[0], "the pickled posterior")
        vars(self).update(vars(self._from_state(storage.decode(*pickled[1:]))))

    def __deepcopy__(self, memo: Any = None) -> Posterior:
        return self  # it never changes

    __copy__ = __deepcopy__

    def accuracy(self) -> str:
        """Describe the relative residual and the estimated relative error, for the worst right-hand side."""
        last = np.atleast_1d(self.residual_norms[-1])
        residual = max((n / r.b_norm for n, r in zip(last, self.records, strict=True) if r.b_norm), default=0.0)
        if self.doubt:
            return f"relative residual {residual:.1e}, no error estimate"
        errors = [model.l2 / model.x_norm if model.x_norm else math.inf for model in self._models if model.l2]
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


def _joined(parts: Sequence[tuple[Array, Array]]) -> tuple[Array, Array]:
    if len(parts) == 1:
        return parts[0]
    xp = namespace(parts[0][0])
    return xp.concat([S for S, _ in parts]), xp.concat([Y for _, Y in parts])
