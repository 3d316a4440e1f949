"""SciPy's BLAS. Looking a routine up takes longer than calling it on a short vector."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs


@cache
def routine(name: str, dtype: np.dtype) -> Callable[..., Any]:
    return get_blas_funcs(name, dtype=dtype)
