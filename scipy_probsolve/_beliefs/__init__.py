"""Gaussian beliefs over vectors and matrices."""
