"""Solvers in the forms that other libraries take: an operator, and a function that returns two values."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._arrays import Array, floating, namespace
from .._beliefs.normal import Normal
from .._operators import MatrixLike, Operator, Sparse, as_operator
from .._operators.inverse import Inverse
from .cg import RepeatedSolver, cg
from .posterior import Posterior, Result


class InverseOperator(Inverse):
    """The inverse of A as a ``LinearOperator``: each product is a solve.

    With `cg` it learns from each solve for the next. It may be shared between threads.

    Parameters
    ----------
    A : array, sparse matrix or operator, shape (N, N)
        The matrix to invert. It is not copied.
    solver : callable, optional
        `cg`, `problinsolve` or `bayescg`.
    **options
        The solver's keywords. A product is only as accurate as `rtol`.

    Attributes
    ----------
    posterior : Posterior or None
        That of the latest solve.

    Raises
    ------
    numpy.linalg.LinAlgError
        From a product whose solve fails.

    Examples
    --------
    >>> A = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(50, 50))
    >>> inverse = ps.InverseOperator(A, rtol=1e-10)
    >>> scipy.sparse.linalg.eigsh(A, k=1, sigma=0, OPinv=inverse)[0].round(6)
    array([0.003793])
    """

    def __init__(self, A: MatrixLike, solver: Callable[..., Result] = cg, **options: Any) -> None:
        matrix = as_operator(A, "A")
        matrix._require_square("InverseOperator")
        if not callable(solver):
            raise TypeError(f"solver must be callable, not {type(solver).__name__}")
        super().__init__(floating(matrix.dtype), matrix.shape, matrix._like)
        if isinstance(matrix, Sparse):
            A = matrix.matrix  # a format with no product of its own is converted here, once
        self._A, self._solver, self._options = A, solver, options
        self.posterior: Posterior | None = None
        self._cg = RepeatedSolver(A, **options) if solver is cg else None

    def solve(self, b: Array) -> Array:
        """Return the solution for `b`, in any form that the solver takes. For a belief, it is a belief."""
        return self._solve_for(b) if isinstance(b, Normal) else self._solved(b)[0]

    def _solved(self, b: Array) -> tuple[Array, Posterior]:
        if self._cg is not None:
            # Posteriors never change, so threads need no lock: each learns from the latest that it sees.
            x, info, posterior = self._cg.solve_again(b, self.posterior)
        else:
            if len(found := self._solver(self._A, b, **self._options)) != 3:
                raise TypeError("solver must return x, info and a posterior, as this package's solvers do")
            x, info, posterior = found
        self.posterior = posterior
        if info:
            raise np.linalg.LinAlgError(f"the solve behind this product failed: it {posterior.message}")
        return x, posterior

    _apply_vector = solve

    def _solve_for(self, belief: Any) -> Any:
        if self._cg is None:
            raise TypeError("only cg takes a belief as its right-hand side")
        return self._solved(belief)[1].x

    def apply(self, X: Array) -> Array:
        if X.shape[1] == 1:
            return self.solve(X[:, 0])[:, None]
        return namespace(X).reshape(self.solve(X), X.shape)

    def dot(self, x: Any) -> Any:
        """Multiply an array, a scalar, an operator or a belief."""
        in_callers_form = hasattr(x, "local_array") or (
            isinstance(x, np.ndarray) and x.shape == getattr(self._A, "dims", 0)
        )
        return self.solve(x) if in_callers_form else super().dot(x)

    @functools.cached_property
    def _of_adjoint(self) -> Operator:
        return InverseOperator(as_operator(self._A).H, self._solver, **self._options)

    def _adjoint(self) -> Operator:
        may_be_asymmetric = self._solver is not cg and ("prior" in self._options or "policy" in self._options)
        return self._of_adjoint if may_be_asymmetric else self

    def inv(self) -> Operator:
        """Return A."""
        return as_operator(self._A)


def scipy_style(solver: Callable[..., Result] = cg, **options: Any) -> Any:
    """Wrap a solver so that it returns ``(x, info)``, for libraries that take a solver function.

    Parameters
    ----------
    solver : callable, optional
        `cg`, `problinsolve` or `bayescg`.
    **options
        Keywords for every call. Those of the call itself take precedence.

    Returns
    -------
    callable
        It takes the solver's arguments. Its attribute ``posterior`` is that of the latest solve.

    Examples
    --------
    >>> solve = ps.scipy_style(ps.cg)
    >>> x, info = solve(np.diag([1.0, 2.0]), np.ones(2))
    >>> info, solve.posterior.iterations
    (0, 2)
    """
    if not callable(solver):
        raise TypeError(f"solver must be callable, not {type(solver).__name__}")

    @functools.wraps(solver)
    def solve(*arguments: Any, **keywords: Any) -> tuple[Array, int]:
        x, info, wrapped.posterior = solver(*arguments, **{**options, **keywords})
        return x, info

    wrapped: Any = solve
    wrapped.posterior = None
    return wrapped
