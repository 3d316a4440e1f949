"""The public solvers: each checks its arguments, iterates, and wraps the record in a posterior."""
