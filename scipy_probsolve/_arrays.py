"""Helpers that work alike on NumPy arrays and on those of other array libraries."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from numbers import Number
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from array_api_compat import (
    array_namespace,
    device,
    is_array_api_obj,
    is_dask_array,
    is_jax_array,
    is_pydata_sparse_array,
    is_torch_array,
)

Array: TypeAlias = Any  # of any library; they share no type
Seed: TypeAlias = np.random.Generator | int | None

DENSE_LIMIT_BYTES = 2**32  # one array beyond this is more likely a mistake than a wish, and would swamp a laptop
SYMMETRY_ULPS = 8  # assembled matrices are no more symmetric than this
HOST_ARRAYS = (np.ndarray, np.generic)


def namespace(x: Array) -> ModuleType:
    """Return the array library of `x`."""
    return np if isinstance(x, HOST_ARRAYS) else array_namespace(x)


def is_device_array(x: object) -> bool:
    """Tell whether `x` is an array that stays in its own library. Those that cannot change in place become NumPy's."""
    if isinstance(x, HOST_ARRAYS) or not is_array_api_obj(x):
        return False
    return not (is_jax_array(x) or is_pydata_sparse_array(x) or is_dask_array(x))


def refuse_gradient(x: object, name: str) -> None:
    if getattr(x, "requires_grad", False):
        raise TypeError(f"{name} requires a gradient, which the solvers cannot give; detach it")


def numpy_dtype(x: Array) -> np.dtype:
    """Return the NumPy dtype that names the type of an array's or an operator's entries."""
    try:
        return np.dtype(x.dtype)
    except TypeError:
        return np.dtype(str(x.dtype).rpartition(".")[2])


def is_complex(x: Array) -> bool:
    return numpy_dtype(x).kind == "c"


@cache
def floating(*dtypes: np.dtype) -> np.dtype:
    """Return the type in which SciPy's solvers work on data of these types."""
    return np.result_type(*(d.char if d.char in "fdFD" else "D" if d.kind == "c" else "d" for d in dtypes))


class Limits(NamedTuple):
    """Python floats, which unlike NumPy's never pull a calculation down to single precision."""

    eps: float
    tiny: float
    huge: float


@cache
def limits(dtype: np.dtype) -> Limits:
    info = np.finfo(floating(dtype))
    return Limits(float(info.eps), float(info.tiny), float(info.max))


def epsilon(x: Array) -> float:
    return limits(numpy_dtype(x)).eps


def zeros_like(x: Array) -> Array:
    return np.zeros(x.shape, x.dtype) if isinstance(x, np.ndarray) else namespace(x).zeros_like(x)


def cast(x: Array, dtype: np.dtype, *, copy: bool = False) -> Array:
    if isinstance(x, np.ndarray):
        return x.astype(dtype, copy=copy)
    xp = namespace(x)
    return xp.astype(x, getattr(xp, dtype.name), copy=copy)


def copy_of(x: Array) -> Array:
    return x.copy() if isinstance(x, np.ndarray) else namespace(x).asarray(x, copy=True)


def conj(x: Array) -> Array:
    return namespace(x).conj(x) if is_complex(x) else x


def by_parts(apply: Callable[[Array], Array], x: Array) -> Array:
    """Apply a map that takes only real arrays, and returns a new one each time, to a complex one."""
    return apply(namespace(x).real(x)) + 1j * apply(namespace(x).imag(x))


def to_host(x: Array) -> np.ndarray:
    """Copy a few scalars from a device. Vectors never take this way."""
    if isinstance(x, HOST_ARRAYS):
        return np.asarray(x)
    if is_torch_array(x):  # its older versions cannot move an array through DLPack
        return copy_of(x).numpy(force=True)
    return np.from_dlpack(copy_of(x), device="cpu")


def on_device_of(like: Array, values: Array) -> Array:
    """Put host `values` in the library and on the device of `like`."""
    if like is None or isinstance(like, np.ndarray):
        return values
    return namespace(like).asarray(np.ascontiguousarray(values), device=device(like))


def matmul(left: Array, right: Array) -> Array:
    """Multiply with NumPy's type promotion, which torch lacks."""
    if not isinstance(right, np.ndarray) and left.dtype != right.dtype:
        dtype = floating(numpy_dtype(left), numpy_dtype(right))
        left, right = cast(left, dtype), cast(right, dtype)
    return left @ right


def stack(vectors: Sequence[Array], like: Array) -> Array:
    """Stack vectors as rows; there may be none."""
    xp = namespace(like)
    return xp.stack(list(vectors)) if vectors else xp.zeros((0, like.shape[0]), dtype=like.dtype, device=device(like))


def extremes(x: Array) -> tuple[float, float]:
    """Return the least and the greatest entry of a real vector; NaN if it holds one."""
    if isinstance(x, np.ndarray):  # for a short one, this is five times as quick as a reduction
        return float(x[x.argmin()]), float(x[x.argmax()])
    return float(namespace(x).min(x)), float(namespace(x).max(x))


def all_finite(x: Array) -> bool:
    xp = namespace(x)
    return bool(xp.all(xp.isfinite(x)))


def is_dense(x: Array) -> bool:
    """Tell a dense array from a sparse matrix, in any library."""
    if isinstance(x, np.ndarray):
        return True
    return str(x.layout) == "torch.strided" if is_torch_array(x) else is_array_api_obj(x)


def power_of_two(value: float) -> float:
    """Return the power of two just below `value`; scaling by it rounds nothing."""
    return math.ldexp(0.5, math.frexp(value)[1])


class TooLarge(ValueError):
    """An exact answer would take too much memory or time."""


def refuse_if_huge(shape: Sequence[int], dtype: np.dtype, request: str) -> None:
    size = math.prod(int(n) for n in shape) * np.dtype(dtype).itemsize
    if size > DENSE_LIMIT_BYTES:
        raise TooLarge(
            f"{request} needs a dense array of shape {tuple(int(n) for n in shape)}, {size / 2**30:,.1f} GiB, "
            f"over the limit of {DENSE_LIMIT_BYTES // 2**30} GiB. Work with products or with chosen entries instead."
        )


def numeric(values: np.ndarray) -> np.ndarray:
    """Turn an array of Python numbers, which pandas makes of a table with mixed columns, into floating point."""
    if values.dtype.kind != "O" or not values.ndim or not all(isinstance(v, Number | np.bool_) for v in values.flat):
        return values
    return values.astype(complex if any(map(np.iscomplexobj, values.flat)) else float)
