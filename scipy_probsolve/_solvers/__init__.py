"""The public solvers and their posterior. Each checks its arguments, iterates, and wraps what it has found."""
