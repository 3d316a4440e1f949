"""Finding out why a solve failed. Good solves never pay for any of this."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._arrays import Array, all_finite, conj, copy_of, epsilon, on_device_of
from .._backends.space import Space
from .._backends.system import System
from .._operators import Stored
from .checkpoints import Segment
from .evidence import Outcome
from .lanczos import Lanczos

PROBES = 2  # the products with A that it takes to probe it
# Of the two probes: primes, which fall in step with no grid. Drawing every entry would take longer.
PERIODS = (4093, 4099)
REPLACED_ROWS = "If they set boundary values, put those values in x0 as well, or eliminate their columns too"
OTHER_SOLVERS = "scipy.sparse.linalg.bicgstab or gmres"
CONJUGATE = 0.01  # of the energy; a run that is this near to conjugate is described well by its coefficients
PLAIN = 0.1  # a departure of this share from symmetry is no rounding, even late in an ill-conditioned run
ROUNDING_EPS = 100  # a quadratic form under this many eps of the largest seen may have either sign
COMPARED_SEGMENTS = 3  # the latest; earlier ones are far larger, and their rounding would swamp these
TRUSTED_GAP = 1 / 8  # of the residual; with a larger gap, rounding rules the observations


def require_finite(system: System) -> None:
    """Raise if an explicit A or M holds NaN or infinity. One that does spoils the very first product."""
    for name, operator in (("A", system.A), ("M", system.given_M)):
        if isinstance(operator, Stored) and not all_finite(operator.stored_values()):
            raise ValueError(f"{name} contains NaN or infinity")


class Probe(NamedTuple):
    """What two random vectors u and v show."""

    v: Array
    Au: Array
    form: complex  # uᴴA v
    tolerance: float  # more than its rounding


def probe(system: System, like: Array, name: Literal["A", "M"], weights: np.ndarray | None = None) -> Probe:
    """`weights` even out the rows, so that large ones cannot hide the rest."""
    space, times = system.space, system.times if name == "A" else system.precondition
    scales = 1.0 if weights is None else on_device_of(like, weights.astype(system.dtype, copy=False))
    u, v = (space.projected(space.noise(like, seed, period) * scales) for seed, period in enumerate(PERIODS))
    Au, Av = copy_of(times(u)), times(v)
    return Probe(v, Au, space.dot(u, Av), epsilon(u) ** 0.5 * space.norm(Av * scales))


def asymmetry(
    system: System, like: Array, name: Literal["A", "M"], seen: Probe | None = None, for_rows: str = REPLACED_ROWS
) -> str:
    """Describe A or M if a probe shows that it is not Hermitian. `for_rows` is the advice where rows were replaced."""
    space, operator = system.space, system.A if name == "A" else system.given_M
    if operator is None or operator._is_hermitian:
        return ""
    v, Au, form, tolerance = seen or probe(system, like, name)
    if not abs(form - space.dot(Au, v)) > tolerance:
        return ""
    if isinstance(operator, Stored) and operator.is_triangular():
        return f"{name} is not symmetric; only one triangle of it is stored"
    if isinstance(operator, Stored) and name == "A" and operator.has_replaced_rows():
        return f"A is not symmetric, as some rows but not their columns were replaced. {for_rows}"
    fault = "not symmetric"
    if system.dtype.kind == "c":
        is_symmetric = abs(form - space.dot(conj(Au), v)) <= tolerance
        fault = "complex symmetric, not Hermitian" if is_symmetric else "not Hermitian"
    return f"{name} is {fault}. {'Use a symmetric M, or' if name == 'M' else 'Use'} {OTHER_SOLVERS}"


def indefiniteness(runs: Sequence[Lanczos], norms: Sequence[float], unit: float, eps: float, plain: bool) -> str:
    """Describe a change of sign among the coefficients. A definite matrix of either sign gives none."""
    rhos = np.array([rho for run in runs[:-1] for rho in run.rhos[: len(run.alphas)]] + list(runs[-1].rhos))
    alphas = np.array([alpha for run in runs for alpha in run.alphas])
    with np.errstate(all="ignore"):
        if _fault(rhos):
            squares = (np.array(norms[len(norms) - len(alphas) - 1 :][: len(rhos)]) / unit) ** 2
            if fault := _fault(_above_rounding(rhos / squares, eps)):
                return f"M is {fault}"
        curvatures = rhos[: len(alphas)] / alphas
        if plain:
            squares = np.concatenate([(run.rho**2 / run.smoothed)[: len(run.alphas)] for run in runs])
            curvatures = _above_rounding(curvatures / squares, eps)
        fault = _fault(curvatures)
    return fault and f"A is {fault}"


def _above_rounding(quotients: np.ndarray, eps: float) -> np.ndarray:
    quotients = quotients[np.isfinite(quotients)]
    return quotients[abs(quotients) > ROUNDING_EPS * eps * abs(quotients).max(initial=0)]


def are_conjugate(segments: Sequence[Segment], drops: np.ndarray, space: Space) -> bool:
    """Tell whether the energy of the latest steps together is the sum of their own."""
    latest = segments[-2:]
    removed = drops[len(drops) - sum(segment.length for segment in latest) :].sum()
    energy = sum(abs(space.dot(segment.steps, segment.before - segment.after)) for segment in latest)
    return bool(abs(energy - removed) <= CONJUGATE * removed)


def _fault(forms: np.ndarray) -> str:
    forms = forms[np.isfinite(forms)]
    if forms.dtype.kind == "c" and np.any(abs(forms.imag) > PLAIN * abs(forms.real)):
        return "not Hermitian"
    return "not positive definite" if forms.size and forms.real.min() < 0 < forms.real.max() else ""


def observed_asymmetry(segments: Sequence[Segment], outcome: Outcome, space: Space) -> str:
    """Describe a plain difference between sᴴ(A t) and (A s)ᴴt among the latest observations."""
    if outcome.gap > TRUSTED_GAP * outcome.norms[-1]:
        return ""
    latest = segments[-COMPARED_SEGMENTS:]
    products = [segment.before - segment.after for segment in latest]
    gram = np.array([[space.dot(segment.steps, y) for y in products] for segment in latest], ndmin=2)
    sizes = np.sqrt(abs(gram.diagonal()))
    plain = gram.size and np.any(abs(gram - gram.conj().T) > PLAIN * sizes * sizes[:, None])
    kind = "Hermitian" if gram.dtype.kind == "c" else "symmetric"
    return f"A is not {kind}, or is too ill-conditioned for its precision" if plain else ""
