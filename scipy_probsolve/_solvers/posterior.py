"""What a solver returns beside x."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from .. import _storage
from .._arrays import Array, copy_of, is_complex, namespace
from .._beliefs import tails
from .._beliefs.derived import Derived
from .._beliefs.joined import Columns, Distributed
from .._beliefs.matrix_normal import MatrixNormal
from .._beliefs.normal import Normal
from .._beliefs.sources import with_blur
from .._inference import matrices, spectrum
from .._inference.bound import energy_bound
from .._inference.estimate import ErrorEstimate
from .._inference.findings import Findings
from .._inference.models import estimate_error
from .._inference.prediction import predictive_variance
from .._krylov.basis import Pairs
from .._krylov.subspace import Model
from .._operators import MatrixLike, as_operator
from .._preconditioners.base import Preconditioner
from .._preconditioners.ladder import Choice
from . import assembly
from .chain import carry
from .solve import Solve
from .watching import watching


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
    _product_seconds = math.inf  # of an operator, if the solve has timed it; the next solve need not

    def __init__(self, findings: Findings, sources: tuple[MatrixLike, MatrixLike], was_stored: bool = False) -> None:
        self._findings, self._sources, self._was_stored = findings, sources, was_stored
        self._columns, self._layout = findings.columns, findings.layout

    # What the solve did.

    @property
    def info(self) -> int:
        """The solver's ``info``: 0 only if every right-hand side met its stopping rule."""
        outcomes = [evidence.outcome for evidence in self._columns]
        infos = [max(one.iterations, 1) if one.info is None else one.info for one in outcomes] or [0]
        return min(infos) if min(infos) < 0 else max(infos)

    @property
    def iterations(self) -> int:
        """The steps taken, with those before a `resume`."""
        return max((evidence.outcome.iterations for evidence in self._columns), default=0)

    @property
    def matvecs(self) -> int:
        """The products of A with a vector, with those for true residuals."""
        return sum(evidence.outcome.products for evidence in self._columns)

    @property
    def residual_norms(self) -> np.ndarray:
        """The norm of the residual at the start and after each step. The last is that of the true residual."""
        norms = np.empty((self.iterations + 1, len(self._columns)))
        for j, outcome in enumerate(evidence.outcome for evidence in self._columns):
            norms[: outcome.iterations, j], norms[outcome.iterations :, j] = outcome.norms[:-1], outcome.last_norm
        return norms if self._layout.many else norms[:, 0]

    @property
    def message(self) -> str:
        """Why the solve stopped."""
        outcomes, info = [evidence.outcome for evidence in self._columns], self.info
        for j, outcome in enumerate(outcomes):
            if self._layout.many and info and outcome.info == info:
                return f"column {j} {outcome.message}"
        return max(outcomes, key=lambda outcome: outcome.iterations).message if outcomes else "nothing to solve"

    @property
    def preconditioner(self) -> str | None:
        """What the solver built where M was "auto" or a method's name, such as "multigrid, 5 levels"; else None."""
        return self._findings.built and self._findings.built.description

    @property
    def observations(self) -> tuple[Array, Array]:
        """``(S, Y)`` with ``A @ S`` equal to Y up to rounding, one pair a column."""
        self._require_whole("observations")
        S, Y = self._findings.observations()
        return S.T, Y.T

    @property
    def ritz_values(self) -> np.ndarray:
        """Estimates of the eigenvalues of ``M @ A``, in increasing order. The extreme ones are the first to be right.

        They are the eigenvalues of the Lanczos matrix, one for each step, and all lie within the spectrum. Rounding
        repeats those that have converged. After a restart, or with several right-hand sides, they are those of the
        longest run. Block conjugate gradients, and the solvers with a prior or a policy of the caller's, have no
        such matrix. They give the Ritz values on all directions observed, and with an M raise ``NotImplementedError``.
        """
        self._require_meaningful()
        return spectrum.ritz_values(self._findings)

    @cached_property
    def condition_number(self) -> float:
        """The ratio of the extreme Ritz values: an estimate from below of the condition number of ``M @ A``.

        It is NaN if the solve has seen nothing of A.
        """
        self._require_meaningful()
        return spectrum.condition_number(self._findings)

    def _require_whole(self, name: str) -> None:
        if self._layout.space.distributed:
            raise NotImplementedError(f"{name} is not available after a distributed solve: it would gather the vectors")

    # Beliefs.

    @cached_property
    def doubt(self) -> str:
        """Why the beliefs are meaningless, and reading them raises; empty if the run has shown no reason."""
        return self._findings.doubt()

    def _require_meaningful(self) -> None:
        if self.doubt:
            raise np.linalg.LinAlgError(f"this posterior has no meaningful beliefs: {self.doubt}")

    @cached_property
    def _estimates(self) -> list[ErrorEstimate]:
        self._require_meaningful()
        return [estimate_error(evidence, self._layout.space) for evidence in self._columns]

    def _each(self, values: list[float]) -> Array:
        return np.array(values) if self._layout.many else values[0]

    @cached_property
    def x(self) -> Normal:
        """The belief over the solution. Its mean is the returned x. It includes any uncertainty in b."""
        if (carried := self._findings.carried) is not None:
            mean = self._layout.export([evidence.x for evidence in self._columns])
            return Derived(mean, with_blur([carried.error, *carried.noise]))
        layout, beliefs = self._layout, [estimate.belief() for estimate in self._estimates]
        if layout.many:
            return Columns(layout.export([evidence.x for evidence in self._columns]), beliefs)
        return Distributed(beliefs[0], layout.space) if layout.space.distributed else beliefs[0]

    @property
    def _M(self) -> Preconditioner | None:
        """The preconditioner, if it is one of this package's, which never change."""
        M = self._sources[1].M if isinstance(self._sources[1], Choice) else self._sources[1]
        return M if isinstance(M, Preconditioner) else None

    @cached_property
    def _all_findings(self) -> Findings:
        return self._findings if self._M is None or self.doubt else self._findings.with_setup(self._M)

    @cached_property
    def _pairs(self) -> tuple[Pairs, float]:
        self._require_meaningful()
        return self._all_findings.conjugate_pairs(with_solutions=True)

    def _matrix_belief(self, model: Model) -> MatrixNormal:
        self._require_whole(model)
        self._require_meaningful()
        if is_complex(self._columns[0].b):
            raise TypeError(f"{model} is for real systems: the Hermitian projection is not complex-linear")
        return matrices.matrix_belief(model, self._findings, self._pairs, lambda: self._estimates)

    @cached_property
    def Ainv(self) -> MatrixNormal:
        """The belief over the inverse of A."""
        return self._matrix_belief("Ainv")

    @cached_property
    def A(self) -> MatrixNormal:
        """The belief over A."""
        return self._matrix_belief("A")

    def predictive_variance(self, cross: MatrixLike, prior_variance: Array) -> Array:
        """Return a Gaussian process's variance at test points, with the error of this solve included.

        It is ``prior_variance - diag(cross @ C @ cross.T)``, where C is the part of the inverse that the
        solve and the setup of its preconditioner have seen. C never exceeds the inverse, so the result is never below
        the exact variance. A higher `rank` of the preconditioner, or ``memory="all"``, brings it closer.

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
        return predictive_variance(*self._pairs, self._M, self._layout, cross, prior_variance)

    def error(self, norm: str = "l2") -> Array:
        """Estimate the size of the error in x.

        Parameters
        ----------
        norm : {"l2", "energy"}, optional
            The 2-norm of the error e, or the square root of ``e @ A @ e``.

        Returns
        -------
        float
            The median of the belief over that size. It is infinite if the solve has seen nothing of A. Where b was a
            belief, its uncertainty is included.
        """
        if norm not in ("l2", "energy"):
            raise ValueError(f"norm must be 'l2' or 'energy', not {norm!r}")
        return self._each(self._errors(norm))

    def _errors(self, norm: str) -> list[float]:
        if (carried := self._findings.carried) is None:
            return [getattr(estimate, norm) for estimate in self._estimates]
        if norm == "energy":
            return np.hypot(carried.error_energy, carried.noise_energy).tolist()
        std = namespace(self._columns[0].x).reshape(self.x.std, (-1, len(self._columns)))
        return [self._layout.space.norm(copy_of(std[:, j])) for j in range(len(self._columns))]

    def error_history(self, confidence: float = 0.95) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the energy error at the start and after each step, as it looks with hindsight.

        Parameters
        ----------
        confidence : float, optional
            The probability between `low` and `high`.

        Returns
        -------
        low, median, high : ndarray
            Shaped like `residual_norms`. They are NaN at steps that the solve says nothing of: with a prior
            or a policy of the caller's, all but the last.
        """
        history = np.full((3, self.iterations + 1, len(self._columns)), np.nan)
        for j, (evidence, estimate) in enumerate(zip(self._columns, self._estimates, strict=True)):
            # Later steps removed a known part of each error, so only the last one is uncertain.
            removed = evidence.scaling.unit * np.sqrt(np.cumsum(evidence.drops()[::-1])[::-1])
            last = estimate.energy * np.sqrt(tails.scale_range(confidence, estimate.dof))[:, None]
            end = evidence.outcome.iterations
            history[:, end - len(removed) : end, j], history[:, end:, j] = np.hypot(removed, last), last
        low, median, high = history if self._layout.many else history[..., 0]
        return low, median, high

    def error_bound(self, lambda_min: float) -> Array:
        """Return a guaranteed bound on the energy error, by Gauss–Radau quadrature.

        Parameters
        ----------
        lambda_min : float
            A positive lower bound on the eigenvalues of ``M @ A``, or of A where the solver made M itself.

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
        space, metric = self._layout.space, self._findings.metric
        return self._each([energy_bound(evidence, space, float(lambda_min), metric) for evidence in self._columns])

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
        return complete(assembly.resume(self._findings, *self._sources, options, self._was_stored))

    def save(self, path: _storage.File) -> None:
        """Write the posterior, less A and M, as an .npz archive.

        Parameters
        ----------
        path : str, path or binary file
            A path is used exactly as it is. An old file there keeps its permissions, and stays whole if this fails.
        """
        self._require_whole("saving")
        _storage.save(path, self._all_findings)

    @classmethod
    def load(cls, path: _storage.File, A: MatrixLike = None, M: MatrixLike = None) -> Posterior:
        """Read a posterior that `save` wrote, with no use of pickle.

        Parameters
        ----------
        path : str, path or binary file
            What to read.
        A, M : array, sparse matrix or operator, optional
            Those of the solve. Only `resume` needs them. An M that the solver built, it builds again.

        Returns
        -------
        Posterior
            It holds NumPy arrays.

        Raises
        ------
        ValueError
            If the file is damaged, holds something else, or comes from a later release.
        """
        findings = _storage.load(path)
        n = findings.layout.space.size
        for name, operator in (("A", A), ("M", M)):
            if operator is None or isinstance(operator, str):
                continue
            if (shape := as_operator(operator, name).shape) != (n, n):
                raise ValueError(f"{name} has shape {shape}, but the posterior is over {n} unknowns")
        return cls(findings, (A, M), was_stored=True)

    def __getstate__(self) -> _storage.Pickled:
        self._require_whole("pickling")
        return _storage.encode(self._all_findings)

    def __setstate__(self, pickled: _storage.Pickled) -> None:
        vars(self).update(vars(Posterior(_storage.decode(pickled), (None, None), was_stored=True)))

    def __deepcopy__(self, memo: object = None) -> Posterior:
        return self  # it never changes

    __copy__ = __deepcopy__

    def _accuracy(self) -> str:
        """Describe the relative residual and the estimated relative error, for the worst right-hand side."""
        residual = max((one.outcome.last_norm / one.b_norm for one in self._columns if one.b_norm), default=0.0)
        if self.doubt:
            return f"relative residual {residual:.1e}, no error estimate"
        pairs = zip(self._errors("l2"), self._estimates, strict=True)
        errors = [l2 / one.x_norm if one.x_norm else math.inf for l2, one in pairs if l2]
        return f"relative residual {residual:.1e}, estimated relative error {max(errors, default=0.0):.1e}"

    def __repr__(self) -> str:
        space = self._layout.space
        what = f"{space.size} unknowns" + (f", {len(self._columns)} right-hand sides" if self._layout.many else "")
        # A repr may be taken on one rank alone, so it must not communicate.
        accuracy = "" if space.distributed else f"\n  {self._accuracy()}"
        built = f"\n  preconditioner: {self.preconditioner}" if self.preconditioner else ""
        return (
            f"<Posterior of {self._findings.solver}, {what}: {self.message}\n"
            f"  {self.iterations} iterations, {self.matvecs} products with A{built}{accuracy}>"
        )


Result: TypeAlias = tuple[Array, int, Posterior]


def snapshot(solve: Solve) -> Posterior:
    return Posterior(solve.snapshot(), solve.system.sources)


def iterate(solve: Solve) -> None:
    """Step to the end, under the eyes of the caller's callback and progress bar."""
    if solve.options.callback is None and not solve.options.progress:
        return solve.run()
    with watching(solve, partial(snapshot, solve)) as watch:
        return solve.run(watch)


def result(solve: Solve) -> Result:
    findings = solve.conclude()
    if solve.incoming is not None:
        findings = carry(solve, findings, solve.incoming)
    posterior, solutions = Posterior(findings, solve.system.sources), [evidence.x for evidence in findings.columns]
    posterior._product_seconds = solve.system.cost.seconds
    return solve.layout.export(solutions if solve.layout.many else [copy_of(solutions[0])]), posterior.info, posterior


def complete(solve: Solve) -> Result:
    iterate(solve)
    return result(solve)
