"""Finding out whether one half of a matrix gives the same products as the whole."""

from collections.abc import Callable

import numpy as np

PERIOD = 4093  # of the probe: a prime, which falls in step with no grid
_SINES = np.sin(np.arange(PERIOD) ** 2.0)
_PROBE = _SINES + np.copysign(1, _SINES)  # no entry is small, so no column can hide

Product = Callable[[np.ndarray], np.ndarray]


@np.errstate(all="ignore")
def compare(whole: Product, half: Product, diagonal: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the largest mismatch in any row, for a matrix scaled to a unit diagonal; the probe; and its product."""
    sizes = np.sqrt(abs(diagonal))
    v = (np.resize(_PROBE, len(sizes)) / sizes).astype(diagonal.dtype, copy=False)
    product = whole(v)
    return float(np.max(abs(product - half(v)) / sizes)), v, product
