"""From whatever the caller gives to an operator."""

import numpy as np
import scipy.sparse as sp
from array_api_compat import is_pydata_sparse_array

from .._arrays import (
    is_dense,
    is_device_array,
    numeric,
    refuse_gradient,
)
from .base import MatrixLike, Operator, is_operator
from .leaves import Explicit, Opaque
from .sparse import DeviceSparse, Sparse


def as_operator(matrix: MatrixLike, name: str = "matrix") -> Operator:
    """Wrap an array, a sparse matrix or any operator as an `Operator`, without copying it.

    Parameters
    ----------
    matrix : array, sparse matrix, or object with ``shape`` and ``matvec``
        What to wrap.
    name : str, optional
        What error messages call it.

    Returns
    -------
    Operator
        The wrapper.

    Examples
    --------
    >>> float(ps.as_operator(np.diag([1.0, 2.0])).inv().trace())
    1.5
    """
    if isinstance(matrix, Operator):
        return matrix
    if type(matrix) is np.ndarray and matrix.ndim == 2 and matrix.dtype.kind in "fc":  # inner loops notice the rest
        return Explicit(matrix)
    refuse_gradient(matrix, name)
    if is_pydata_sparse_array(matrix) and matrix.ndim == 2:
        matrix = matrix.asformat("coo").to_scipy_sparse()
    if sp.issparse(matrix) and len(matrix.shape) == 2:
        return Sparse(matrix)
    if is_operator(matrix):
        if len(matrix.shape) != 2:
            raise ValueError(f"expected 2-D {name}, but its shape is {matrix.shape}")
        return Opaque(matrix, name)
    if not (sp.issparse(matrix) or is_device_array(matrix) or is_cupy_sparse(matrix)):
        array = numeric(np.asarray(matrix))
        if array.dtype.kind not in "biufc":
            raise TypeError(
                f"{name} must be an array of numbers, a sparse matrix or an object with shape and matvec, "
                f"not {type(matrix).__name__}" + (f" of {array.dtype}" if array.ndim else "")
            )
        matrix = np.atleast_2d(array) if array.size == 1 else array
    if len(matrix.shape) != 2:
        raise ValueError(f"expected 2-D {name}, but its shape is {tuple(matrix.shape)}")
    return Explicit(matrix) if is_dense(matrix) else DeviceSparse(matrix)


def is_cupy_sparse(matrix: object) -> bool:
    return type(matrix).__module__.startswith("cupyx.scipy.sparse") and hasattr(matrix, "tocsr")
