"""Testing the error bars on your own operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._arrays import Array, Seed, floating
from ._beliefs.normal import standard_noise
from ._operators import MatrixLike, as_operator
from ._solvers.cg import cg
from ._solvers.options import count
from ._solvers.posterior import Result

LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Calibration:
    """What `check_calibration` found.

    Attributes
    ----------
    coverage : dict
        For each confidence from 0.1 to 0.99, the share of the entries of x that their intervals held.
    log_ratios : dict
        For ``"l2"`` and ``"energy"``, an array with log10(estimated error / true error) of each solve.

    Examples
    --------
    >>> report = ps.check_calibration(np.diag(np.arange(1.0, 201)), trials=4, rng=0)
    >>> report.coverage[0.95] > 0.9, abs(report.mean()) < 0.5
    (True, True)
    """

    coverage: dict[float, float]
    log_ratios: dict[str, np.ndarray]

    def mean(self, norm: str = "l2") -> float:
        """Return the mean of the log ratios: 0 is unbiased, and −1 is ten times too confident."""
        return float(np.mean(self.log_ratios[norm]))

    def spread(self, norm: str = "l2") -> float:
        """Return the standard deviation of the log ratios."""
        return float(np.std(self.log_ratios[norm]))

    def __repr__(self) -> str:
        lines = [f"<Calibration over {len(self.log_ratios['l2'])} solves"]
        lines += [f"  {level:.0%} intervals cover {self.coverage[level]:.0%} of entries" for level in (0.5, 0.95)]
        lines += [
            f"  log10(estimated / true {norm} error): mean {self.mean(norm):+.2f}, spread {self.spread(norm):.2f}"
            for norm in self.log_ratios
        ]
        return "\n".join(lines) + ">"


def check_calibration(
    A: MatrixLike,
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
    solver : callable, optional
        `cg`, `problinsolve` or `bayescg`.
    solutions : array, shape (trials, N), optional
        Solutions like those that you expect. By default half are white noise, which is the hardest case, and half
        are smooth: what a solve makes of a noisy right-hand side.
    trials : int, optional
        How many solutions to make, if none are given.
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
    n, dtype = operator._require_square("check_calibration"), floating(operator.dtype)
    if solutions is None:
        rng = np.random.default_rng(rng)
        noises = (standard_noise((n,), dtype, rng) for _ in range(count(trials, "trials")))
        smoothing = {name: options[name] for name in ("M",) if name in options}
        solutions = (v if i % 2 else cg(A, v, rtol=1e-3, **smoothing)[0] for i, v in enumerate(noises))
    elif np.ndim(solutions) != 2 or np.shape(solutions)[1] != n:
        raise ValueError(f"solutions must have shape (trials, {n}), not {np.shape(solutions)}")

    covered, ratios = [], []
    for solution in map(np.asarray, solutions):
        x, _, posterior = solver(A, np.array(operator @ solution), **options)
        error = solution - x
        covered.append([_covered(solution, *posterior.x.interval(level)) for level in LEVELS])
        size = float(abs(error).max(initial=0))
        if size:  # an exact x has no ratio
            error = error / size
            norms = size * np.linalg.norm(error), size * np.sqrt(abs(np.vdot(error, operator @ error)))
            ratios.append(np.log10(np.divide([posterior.error("l2"), posterior.error("energy")], norms)))
    if not ratios:
        raise ValueError("no solve left an error to compare with; use more trials, or stop the solves sooner")
    l2, energy = np.transpose(ratios)
    return Calibration(dict(zip(LEVELS, np.mean(covered, axis=0).tolist(), strict=True)), {"l2": l2, "energy": energy})


def _covered(truth: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    parts = (np.real, np.imag) if np.iscomplexobj(low) else (np.real,)
    return float(np.mean([(part(low) <= part(truth)) & (part(truth) <= part(high)) for part in parts]))
