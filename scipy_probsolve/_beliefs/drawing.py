"""Drawing samples, and the variances that follow from them."""

import math
import operator

import numpy as np

from .._arrays import Array, is_device_array, namespace, numpy_dtype, on_device_of
from .._operators import Operator

SAMPLED_BLOCKS, SAMPLES_IN_A_BLOCK = 32, 16  # 512 samples give a standard deviation to 3%


def sampled_variances(root: Operator, like: Array) -> Array:
    """Random signs leave no noise in a variance that one entry of the root makes up."""
    rng, xp, dtype, total = np.random.default_rng(0), namespace(like), numpy_dtype(like), 0.0
    for _ in range(SAMPLED_BLOCKS):
        signs = on_device_of(like, rng.choice(np.array([-1, 1], dtype), (root.shape[1], SAMPLES_IN_A_BLOCK)))
        total = total + xp.sum(xp.abs(root.apply(signs)) ** 2, axis=1)
    return total / (SAMPLED_BLOCKS * SAMPLES_IN_A_BLOCK)


def times_scale(values: Array, scale: float) -> Array:
    """Multiply by a scale that may be infinite, or beyond the range of the values' type. Zeros stay zero."""
    if not is_device_array(values):
        with np.errstate(over="ignore", under="ignore", invalid="ignore"):
            scaled = (values * np.float64(scale)).astype(values.dtype, copy=False)
        return scaled if scale < math.inf else np.where(values == 0, values, scaled)
    return values * scale


def standard_noise(shape: tuple[int, ...], dtype: np.dtype, rng: np.random.Generator) -> np.ndarray:
    real = np.finfo(dtype).dtype
    if dtype.kind != "c":
        return rng.standard_normal(shape, real)
    return rng.standard_normal((*shape, 2), real).view(dtype)[..., 0] * math.sqrt(0.5)


def sample_shape(size: int | tuple[int, ...] | None) -> tuple[int, ...]:
    shape = () if size is None else tuple(map(operator.index, size if isinstance(size, tuple) else (size,)))
    if any(n < 0 for n in shape):
        raise ValueError(f"size must not be negative, but it is {size}")
    return shape
