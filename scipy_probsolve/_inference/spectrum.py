"""What a solve has seen of the eigenvalues of M A."""

import math

import numpy as np

from .._arrays import epsilon
from .._backends.space import Space
from .._krylov.basis import Pairs
from .._krylov.evidence import Evidence
from .findings import Findings
from .pairs import row_norms, scale_rows

MOST_ERROR = 0.01  # in SᴴY = ±I; pairs that miss it by more are not those of a Hermitian definite A


def ritz_values(findings: Findings) -> np.ndarray:
    runs = _with_lanczos_runs(findings)
    if not runs:
        return _rayleigh_ritz(findings)
    evidence = max(runs, key=lambda evidence: len(evidence.longest_run.alphas))
    values = evidence.longest_run.sign * evidence.scaling.eigenvalues(evidence.longest_run.ritz_values())
    return np.sort(np.concatenate([values, _deflated(evidence, findings)]))


def condition_number(findings: Findings) -> float:
    """Return the ratio of the extreme Ritz values. Those of a run take time in proportion to its length."""
    ends: list[float] = []
    for evidence in _with_lanczos_runs(findings):
        run = evidence.longest_run
        seen = np.append(run.ritz_values(range(len(run.alphas))[-1:]), run.smallest)
        ends += [*evidence.scaling.eigenvalues(seen), *abs(_deflated(evidence, findings))]
    sizes = np.array(ends) if ends else abs(ritz_values(findings))
    return float(sizes.max() / sizes.min()) if sizes.size else math.nan


def _with_lanczos_runs(findings: Findings) -> list[Evidence]:
    """Return the columns whose steps were those of one Krylov space."""
    if any(evidence.in_block for evidence in findings.columns):
        return []
    return [evidence for evidence in findings.columns if evidence.steps]


def _deflated(evidence: Evidence, findings: Findings) -> np.ndarray:
    """Return the Ritz values that a prior's vectors have hidden from the run. With an M, they would take products."""
    pairs = evidence.inherited_pairs()
    return np.empty(0) if pairs is None or findings.preconditioned else _of_pairs(pairs, findings.layout.space)


def _rayleigh_ritz(findings: Findings) -> np.ndarray:
    if findings.preconditioned and any(evidence.outcome.iterations for evidence in findings.columns):
        raise NotImplementedError(
            "the Ritz values of M A would take further products with M here; solve for one right-hand side with cg"
        )
    if findings.preconditioned or not findings.columns:
        return np.empty(0)
    pairs, error = findings.conjugate_pairs()
    if error > MOST_ERROR:
        raise np.linalg.LinAlgError("Ritz values need a Hermitian definite A")
    return _of_pairs(pairs, findings.layout.space)


def _of_pairs(pairs: Pairs, space: Space) -> np.ndarray:
    if not pairs.size:
        return np.empty(0)
    size = row_norms(pairs.S, space).max()
    S = scale_rows(np.full(pairs.size, 1 / size), pairs.S)
    inverses = space.eigh(space.gram(S, S))[0]
    return np.sort(pairs.sign / np.maximum(inverses, epsilon(S) * inverses[-1]) / size / size)
