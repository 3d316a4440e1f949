"""Checks on the covariances that callers give."""

import numpy as np

from .._arrays import Array, floating, is_device_array, numpy_dtype, on_device_of
from .._operators import Diagonal, Explicit, MatrixLike, Operator, Sparse, as_operator


def checked_covariance(cov: MatrixLike, size: int, like: Array = None, name: str = "cov") -> Operator:
    """Return `cov` as an operator. Of an explicit one, reject what one pass shows to be no covariance."""
    if not hasattr(cov, "shape") or (len(cov.shape) < 2 and not is_device_array(cov)):
        cov = np.asarray(cov)
        if cov.ndim == 0 or cov.shape == (size,):
            _require_variances(cov, name)
            return Diagonal(on_device_of(like, np.broadcast_to(cov.astype(floating(cov.dtype)), size)))
        if cov.ndim == 1 and cov.size != 1:
            raise ValueError(f"{name} holds {len(cov)} variances, but there are {size} entries")
    operator = as_operator(cov, name)
    if operator.shape != (size, size):
        raise ValueError(f"{name} has shape {operator.shape}, but it must have shape {(size, size)}")
    if operator._like is not None or not size or not isinstance(operator, Explicit | Sparse):
        return operator
    matrix = operator.canonical() if isinstance(operator, Sparse) else operator.matrix.astype(floating(operator.dtype))
    largest = abs(matrix).max()
    _require_variances(largest, name)
    rounding = np.finfo(numpy_dtype(matrix)).eps ** 0.5 * largest
    _require_variances(matrix.diagonal().real + rounding, name)
    if abs(matrix - matrix.conj().T).max() > rounding:
        raise ValueError(f"{name} is not symmetric")
    checked = as_operator(matrix)
    return (checked.as_diagonal() if isinstance(checked, Sparse) else None) or checked


def _require_variances(values: np.ndarray, name: str) -> None:
    if not np.all(np.isfinite(values)):
        raise ValueError(f"{name} contains NaN or infinity")
    if np.any(values < 0):
        raise ValueError(f"{name} has a negative variance")
