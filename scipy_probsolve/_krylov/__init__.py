"""The iterations, and the frozen evidence that they end in. Conjugate gradients itself is in cg.py."""
