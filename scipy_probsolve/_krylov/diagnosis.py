"""Finding out why a solve failed. Good solves never pay for any of this."""

from collections.abc import Sequence

import numpy as np

from .._arrays import Array, all_finite, conj, copy_of, epsilon
from .._backends.space import Space
from .._backends.system import System
from .._operators import Stored
from .checkpoints import Segment
from .evidence import Outcome
from .lanczos import Lanczos

PROBES = 2  # the products with A that `asymmetry` takes
PLAIN = 0.1  # a departure of this share from symmetry is no rounding, even late in an ill-conditioned run
ROUNDING_EPS = 100  # a quadratic form under this many eps of the largest seen may have either sign
COMPARED_SEGMENTS = 3  # the latest; earlier ones are far larger, and their rounding would swamp these
TRUSTED_GAP = 1 / 8  # of the residual; with a larger gap, rounding rules the observations


def require_finite(system: System) -> None:
    """Raise if an explicit A or M holds NaN or infinity. One that does spoils the very first product."""
    for name, operator in (("A", system.A), ("M", system.M)):
        if isinstance(operator, Stored) and not all_finite(operator.stored_values()):
            raise ValueError(f"{name} contains NaN or infinity")


def asymmetry(system: System, like: Array) -> str:
    """Probe A and M with two random vectors each, and describe the first that is not Hermitian."""
    space = system.space
    u, v = space.noise(like, 0), space.noise(like, 1)
    for name, operator, times in (("A", system.A, system.times), ("M", system.M, system.precondition)):
        if operator is None:
            continue
        Au, Av = copy_of(times(u)), copy_of(times(v))
        forward, tolerance = space.dot(u, Av), epsilon(u) ** 0.5 * space.norm(Av)
        if abs(forward - space.dot(Au, v)) <= tolerance:
            continue
        if isinstance(operator, Stored) and operator.is_triangular():
            return f"{name} is not symmetric; only one triangle of it is stored"
        if system.dtype.kind != "c":
            return f"{name} is not symmetric"
        symmetric = abs(forward - space.dot(conj(Au), v)) <= tolerance
        return f"{name} is complex symmetric, not Hermitian" if symmetric else f"{name} is not Hermitian"
    return ""


def indefiniteness(runs: Sequence[Lanczos], norms: Sequence[float], unit: float, eps: float) -> str:
    """Describe a change of sign among the coefficients. A definite matrix of either sign gives none."""
    rhos = np.array([rho for run in runs[:-1] for rho in run.rhos[: len(run.alphas)]] + list(runs[-1].rhos))
    alphas = np.array([alpha for run in runs for alpha in run.alphas])
    with np.errstate(all="ignore"):
        if _fault(rhos):
            quotients = rhos / (np.array(norms[len(norms) - len(alphas) - 1 :][: len(rhos)]) / unit) ** 2
            quotients = quotients[np.isfinite(quotients)]
            if fault := _fault(quotients[abs(quotients) > ROUNDING_EPS * eps * abs(quotients).max(initial=0)]):
                return f"M is {fault}"
        fault = _fault(rhos[: len(alphas)] / alphas)  # the curvatures
    return fault and f"A is {fault}"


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
