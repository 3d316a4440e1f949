"""Gaussian beliefs over vectors and matrices."""

from . import normal  # noqa: F401 - it and `derived` import each other, and it must come first
