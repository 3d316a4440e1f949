"""Testing the error bars on your own operator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ._arrays import Array, Seed, floating
from ._beliefs.drawing import standard_noise
from ._operators import MatrixLike, Operator, as_operator
from ._solvers.cg import cg
from ._solvers.options import count
from ._solvers.posterior import Posterior, Result

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
REFERENCE_MARGIN = 10  # an error must be this many times that of the reference solution to be measured by it
REFERENCE_STEPS = 100  # for each unknown: an ill-conditioned system needs far more than a solve's usual limit
DIAGONAL_ENTRIES = 3  # of the matrices; each takes one more solve
EXACT = 1e-9  # of a product's largest entry: a belief that is this close has nothing left to cover

Case: TypeAlias = tuple[np.ndarray, np.ndarray, float]  # b, its solution, and how wrong that may be


@dataclass(frozen=True)
class Calibration:
    """What `check_calibration` found.

    Attributes
    ----------
    coverage : dict
        For each confidence from 0.1 to 0.99, the share of the entries of x that their intervals held.
    log_ratios : dict
        For ``"l2"`` and ``"energy"``, an array with log10(estimated error / true error) of each solve.
    half_widths : array
        For each solve, the half-width of its 95% intervals over its true error, both as 2-norms.
    matrix_coverage : dict
        For ``"A"`` and ``"Ainv"``, the share of the entries that 95% intervals held, in the product of that belief with
        a new vector; and for ``"diagonal of A"`` and ``"diagonal of Ainv"``, on the diagonal. It is empty for a complex
        system, and with ``x0`` or ``nullspace``.

    Examples
    --------
    >>> report = ps.check_calibration(np.diag(np.arange(1.0, 201)), trials=4, rng=0)
    >>> report.coverage[0.95] > 0.9, abs(report.mean()) < 0.5
    (True, True)
    """

    coverage: dict[float, float]
    log_ratios: dict[str, np.ndarray]
    half_widths: np.ndarray
    matrix_coverage: dict[str, float] = field(default_factory=dict)

    def mean(self, norm: str = "l2") -> float:
        """Return the mean of the log ratios: 0 is unbiased, and −1 is ten times too confident."""
        return float(np.mean(self.log_ratios[norm]))

    def spread(self, norm: str = "l2") -> float:
        """Return the standard deviation of the log ratios."""
        return float(np.std(self.log_ratios[norm]))

    def __repr__(self) -> str:
        lines = [f"<Calibration over {len(self.log_ratios['l2'])} solves"]
        lines += [f"  {level:.0%} intervals cover {self.coverage[level]:.0%} of entries" for level in (0.5, 0.95)]
        lines += [f"  95% intervals reach {np.median(self.half_widths):.2g} times as far as the error"]
        lines += [
            f"  log10(estimated / true {norm} error): mean {self.mean(norm):+.2f}, spread {self.spread(norm):.2f}"
            for norm in self.log_ratios
        ]
        lines += [f"  95% intervals cover {share:.0%} for {name}" for name, share in self.matrix_coverage.items()]
        return "\n".join(lines) + ">"


def check_calibration(
    A: MatrixLike,
    b: Array = None,
    *,
    solver: Callable[..., Result] = cg,
    solutions: Array = None,
    trials: int = 20,
    rng: Seed = None,
    **options: Any,
) -> Calibration:
    """Solve systems whose solutions are known, and compare the error bars with the true errors.

    Parameters
    ----------
    A : array, sparse matrix or operator, shape (N, N)
        Your matrix.
    b : array, shape (N,) or (N, k), optional
        Your right-hand side, or k of them. Each is also solved to the limit of double precision, for comparison.
    solver : callable, optional
        `cg`, `problinsolve` or `bayescg`.
    solutions : array, shape (trials, N), optional
        In place of `b`, solutions like those that you expect. By default half are white noise, which is the
        hardest case, and half are smooth: what a solve makes of a noisy right-hand side.
    trials : int, optional
        How many solutions to make, if neither they nor `b` are given.
    rng : numpy.random.Generator or seed, optional
        The source of randomness.
    **options
        The solver's keywords, such as ``M`` and ``rtol``.

    Returns
    -------
    Calibration
        The coverage, and the mean and spread of log10(estimated error / true error).

    Examples
    --------
    >>> A = scipy.sparse.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(500, 500))
    >>> ps.check_calibration(A, rng=0)
    <Calibration over 20 solves
      50% intervals cover ...
    """
    operator = as_operator(A, "A")
    operator._require_square("check_calibration")
    same_system: dict[str, Any] = {name: options[name] for name in ("x0", "M", "nullspace") if name in options}
    if b is not None and solutions is not None:
        raise ValueError("give b or solutions, not both")
    if b is None:
        cases = _known_solutions(operator, solutions, count(trials, "trials"), rng, same_system)
    else:
        sides = np.asarray(b)
        cases = (_solved(A, side, same_system) for side in (sides.T if sides.ndim == 2 else [sides]))

    covered, ratios, half_widths, matrices = [], [], [], _MatrixCheck(operator, rng, same_system)
    for side, solution, blur in cases:
        x, _, posterior = solver(A, side, **options)
        matrices.add(posterior, x)
        error = solution - x
        size = float(abs(error).max(initial=0))
        error = error / (size or 1.0)
        norms = size * np.linalg.norm(error), size * np.sqrt(abs(np.vdot(error, operator @ error)))
        if norms[0] > REFERENCE_MARGIN * blur:
            covered.append([_covered(solution, *posterior.x.interval(level)) for level in LEVELS])
            ratios.append(np.log10(np.divide([posterior.error("l2"), posterior.error("energy")], norms)))
            low, high = posterior.x.interval(0.95)
            half_widths.append(np.linalg.norm((high - low) / norms[0]) / 2)
    if not ratios:
        raise ValueError("no solve left an error large enough to measure; use more trials, or stop the solves sooner")
    l2, energy = np.transpose(ratios)
    coverage = dict(zip(LEVELS, np.mean(covered, axis=0).tolist(), strict=True))
    return Calibration(coverage, {"l2": l2, "energy": energy}, np.array(half_widths), matrices.coverage())


class _MatrixCheck:
    """Compares beliefs over A and its inverse with a few products and solves, which all trials share."""

    def __init__(self, A: Operator, rng: Seed, same_system: dict[str, Any]) -> None:
        self.A, self.rng, self.same_system = A, np.random.default_rng(rng), same_system
        # With either of these, A may be fit for conjugate gradients on a subspace only.
        self.is_partial = any(same_system.get(name) is not None for name in ("x0", "nullspace"))
        self.covered: dict[str, list[float]] = {}

    @cached_property
    def _truths(self) -> list[tuple[int | None, np.ndarray, np.ndarray, np.ndarray]]:
        """For noise and for some unit vectors: the index of the unit, the vector, its product and its solution."""
        n, options = self.A.shape[0], {"M": self.same_system.get("M")}
        units = [(int(i), np.eye(1, n, i)[0]) for i in self.rng.choice(n, min(n, DIAGONAL_ENTRIES), replace=False)]
        vectors = [(None, self.rng.standard_normal(n)), *units]
        return [(i, v, np.array(self.A @ v), _solved(self.A, v, options)[1]) for i, v in vectors]

    def add(self, posterior: Posterior, x: np.ndarray) -> None:
        if np.iscomplexobj(x) or self.is_partial or not posterior.observations[0].size:
            return
        for i, v, product, solution in self._truths:
            for name, belief, truth in (("A", posterior.A, product), ("Ainv", posterior.Ainv, solution)):
                entries, slack = slice(None) if i is None else [i], EXACT * abs(truth).max()
                low, high = (end[entries] for end in (belief @ v).interval(0.95))
                shares = self.covered.setdefault(name if i is None else f"diagonal of {name}", [])
                shares.append(_covered(truth[entries], low - slack, high + slack))

    def coverage(self) -> dict[str, float]:
        return {name: float(np.mean(shares)) for name, shares in self.covered.items()}


def _known_solutions(
    A: Operator, solutions: Array, trials: int, rng: Seed, same_system: dict[str, Any]
) -> Iterator[Case]:
    n = A.shape[0]
    if solutions is None:
        rng = np.random.default_rng(rng)
        noises = (standard_noise((n,), floating(A.dtype), rng) for _ in range(trials))
        solutions = (v if i % 2 else cg(A, v, rtol=1e-3, **same_system)[0] for i, v in enumerate(noises))
    elif np.ndim(solutions) != 2 or np.shape(solutions)[1] != n:
        raise ValueError(f"solutions must have shape (trials, {n}), not {np.shape(solutions)}")
    for solution in map(np.asarray, solutions):
        side = np.array(A @ solution)
        # With a null space, the solver is after another solution: the one of least norm.
        yield (side, solution, 0.0) if same_system.get("nullspace") is None else _solved(A, side, same_system)


def _solved(A: MatrixLike, b: np.ndarray, same_system: dict[str, Any]) -> Case:
    """No estimate of the error may end this solve, since those are what is being tested."""
    precise = b.astype(np.result_type(b.dtype, float))
    x, _, posterior = cg(A, precise, rtol=0, maxiter=REFERENCE_STEPS * max(len(b), 1), **same_system)
    return b, x, float(posterior.error())


def _covered(truth: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    parts = (np.real, np.imag) if np.iscomplexobj(low) else (np.real,)
    return float(np.mean([(part(low) <= part(truth)) & (part(truth) <= part(high)) for part in parts]))
