"""Checked linear algebra on the small dense matrices that structured operators reduce to."""

from typing import NoReturn

import numpy as np

from .._arrays import SYMMETRY_ULPS, Array, cast, conj, epsilon, floating, namespace, numpy_dtype, on_device_of


def pick(matrix: Array, rows: np.ndarray, columns: np.ndarray) -> Array:
    if isinstance(matrix, np.ndarray):
        return matrix[rows, columns]
    xp = namespace(matrix)
    return xp.take(xp.reshape(matrix, (-1,)), on_device_of(matrix, rows * matrix.shape[1] + columns))


def largest(x: Array) -> float:
    xp = namespace(x)
    return float(xp.max(xp.abs(x))) if 0 not in x.shape else 0.0


def _floating(matrix: Array) -> Array:
    return cast(matrix, floating(numpy_dtype(matrix)))


def raise_singular() -> NoReturn:
    raise np.linalg.LinAlgError("inv() does not exist: the operator is singular to working precision")


def raise_not_semidefinite(why: str) -> NoReturn:
    raise np.linalg.LinAlgError(f"a square root needs a positive semidefinite operator, but this one {why}")


def slogdet(matrix: Array) -> tuple[complex, float]:
    sign, logarithm = namespace(matrix).linalg.slogdet(_floating(matrix))
    phase = complex(sign)
    return phase if phase.imag else phase.real, float(logarithm)


def inverse(matrix: Array) -> Array:
    matrix, xp = _floating(matrix), namespace(matrix)
    if slogdet(matrix)[0] == 0:
        raise_singular()
    result = xp.linalg.inv(matrix)
    # The diagonal of |A⁻¹||A| measures conditioning and ignores the units of rows and columns.
    if not largest(xp.sum(xp.abs(result) * xp.abs(matrix.T), axis=1)) * epsilon(matrix) < 0.5:
        raise_singular()
    return result


def is_hermitian(matrix: Array) -> bool:
    return largest(matrix - conj(matrix).T) <= SYMMETRY_ULPS * epsilon(matrix) * largest(matrix)


def positive_roots(variances: Array) -> Array:
    """Return sizes to divide the rows of a covariance by."""
    xp = namespace(variances)
    sizes = xp.sqrt(xp.abs(variances))
    return xp.where(sizes > 0, sizes, xp.full_like(sizes, largest(sizes) * epsilon(sizes) or 1.0))


def semidefinite_eigh(matrix: Array, unit: float = 0.0) -> tuple[Array, Array]:
    """Decompose a positive semidefinite matrix; eigenvalues that rounding made negative become zero.

    The rounding is that of its largest entry, or of `unit` if terms of that size have cancelled.
    """
    matrix, xp = _floating(matrix), namespace(matrix)
    rounding = epsilon(matrix) ** 0.5 * max(largest(matrix), unit)
    if not largest(matrix - conj(matrix).T) <= rounding:
        raise_not_semidefinite("is not Hermitian")
    values, vectors = xp.linalg.eigh(matrix)
    if values.shape[0] and float(values[0]) < -rounding:
        raise_not_semidefinite(f"has the eigenvalue {float(values[0]):.3g}")
    return xp.clip(values, 0.0, None), vectors


def root(matrix: Array) -> Array:
    """Return an F with F Fᴴ equal to a semidefinite matrix, in small rows as well as in large ones."""
    xp = namespace(matrix)
    sizes = positive_roots(xp.linalg.diagonal(matrix))
    try:
        values, vectors = semidefinite_eigh(matrix / sizes / sizes[:, None])
    except np.linalg.LinAlgError:  # the small rows may be nothing but rounding
        sizes, (values, vectors) = xp.ones_like(sizes), semidefinite_eigh(matrix)
    return sizes[:, None] * vectors * xp.sqrt(values)
