"""Numba kernels, and the threads that share them out. Importing a module of this folder loads Numba."""
