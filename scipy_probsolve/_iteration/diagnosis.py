"""Finding out why a solve failed. Good solves never pay for any of this."""

import numpy as np
import scipy.sparse as sp

from .._arrays import Array, all_finite, conj, copy_of, epsilon
from .._backends.space import Space
from .._backends.system import System
from .._operators import DeviceSparse, Explicit, Operator, Sparse
from .record import ConjugateRecord, Record


def require_finite(system: System) -> None:
    """Raise if an explicit A or M holds NaN or infinity. One that does spoils the very first product."""
    for name, operator in (("A", system.A), ("M", system.M)):
        if isinstance(operator, Sparse):
            values = operator.matrix.tocsr().data  # without the unused padding of DIA
        elif isinstance(operator, Explicit | DeviceSparse):
            values = operator.matrix if isinstance(operator, Explicit) else operator.like
        else:
            continue
        if not all_finite(values):
            raise ValueError(f"{name} contains NaN or infinity")


def asymmetry(system: System, record: Record) -> str:
    """Probe A and M with two random vectors each, and describe the first that is not Hermitian."""
    space = system.space
    u, v = space.noise(record.b, 0), space.noise(record.b, 1)
    record.matvecs += 2
    for name, operator in (("A", system.A), ("M", system.M)):
        if operator is None:
            continue
        Au, Av = (copy_of(system.conform(operator.apply_vector(w), w, name)) for w in (u, v))
        forward, tolerance = space.dot(u, Av), epsilon(u) ** 0.5 * space.norm(Av)
        if abs(forward - space.dot(Au, v)) <= tolerance:
            continue
        if _is_triangular(operator):
            return f"{name} is not symmetric; only one triangle of it is stored"
        if system.dtype.kind != "c":
            return f"{name} is not symmetric"
        symmetric = abs(forward - space.dot(conj(Au), v)) <= tolerance
        return f"{name} is complex symmetric, not Hermitian" if symmetric else f"{name} is not Hermitian"
    return ""


def _is_triangular(operator: Operator) -> bool:
    if isinstance(operator, Sparse):
        return not (sp.tril(operator.matrix, -1).count_nonzero() and sp.triu(operator.matrix, 1).count_nonzero())
    if isinstance(operator, Explicit) and operator.like is None:
        return not (np.tril(operator.matrix, -1).any() and np.triu(operator.matrix, 1).any())
    return False


def indefiniteness(record: ConjugateRecord) -> str:
    """Describe a change of sign among the coefficients. A definite matrix of either sign gives none."""
    rhos, drops = np.array(record.rhos[: len(record.drops) + record.turned]), np.array(record.drops)
    for name, values in (("M", rhos), ("A", drops)):
        values = values[np.isfinite(values)]
        if np.any(abs(values.imag) > 0.1 * abs(values.real)):
            return f"{name} is not Hermitian"
        if np.any(values.real > 0) and np.any(values.real < 0):
            return f"{name} is not positive definite"
    return ""


def observed_asymmetry(record: ConjugateRecord, space: Space) -> str:
    """Describe a plain difference between sᴴ(A t) and (A s)ᴴt among the latest observations."""
    if record.gap > record.norms[-1] / 8:  # rounding rules the observations
        return ""
    latest = record.all_segments()[-3:]
    products: list[Array] = [segment.before - segment.after for segment in latest]
    gram = np.array([[space.dot(segment.steps, y) for y in products] for segment in latest], ndmin=2)
    sizes = np.sqrt(abs(gram.diagonal()))
    plain = gram.size and np.any(abs(gram - gram.conj().T) > 0.1 * sizes * sizes[:, None])
    kind = "Hermitian" if gram.dtype.kind == "c" else "symmetric"
    return f"A is not {kind}, or is too ill-conditioned for its precision" if plain else ""
