"""What every preconditioner that the package builds has in common."""

from typing import NamedTuple, NoReturn, Self

import numpy as np

from .._arrays import Array, by_parts, cast, copy_of, floating, is_complex, namespace, numpy_dtype, stack
from .._operators import Diagonal, Operator, Stored


class Whitening(NamedTuple):
    """A preconditioner M as Wᴴ W. Its diagonal, and its trace with a stored matrix, are cheap."""

    M: Operator
    W: Operator
    logdet: float  # of M
    is_normalised: bool = False  # whether W A Wᴴ has ones on its diagonal

    @classmethod
    def of_diagonal(cls, values: np.ndarray) -> Self:
        return cls(Diagonal(values), Diagonal(np.sqrt(values)), float(np.log(values).sum()))


class Preconditioner(Operator):
    """A Hermitian, positive definite operator near the inverse of A. It never changes, so solves may share it."""

    _is_hermitian = True
    sees_every_eigenvalue = False  # whether M A has no small one, so that no error hides behind a small residual
    may_be_exact = False  # whether it is the inverse of some matrix, to the rounding of its `precision`
    precision: np.dtype = np.dtype(float)
    found_singular = False  # whether A proved so, to the precision of the setup
    explicit: Stored | None = None  # the same operator, where it is a plain matrix that a backend can fuse
    fingerprint: tuple[complex, float] | None = None  # of the A that it was built for

    def __init__(self, A: Operator, description: str, like: Array = None) -> None:
        super().__init__(floating(A.dtype), A.shape, A._like if like is None or isinstance(like, np.ndarray) else like)
        self.description = description

    def _solve(self, r: Array) -> Array:
        """Multiply a vector that is real if this operator is. The result may have any precision."""
        raise NotImplementedError

    def whitening(self) -> Whitening | None:
        return None

    def observations(self) -> tuple[Array, Array] | None:
        """Return rows S and Y = A S that the setup has seen."""
        return None

    def _apply_vector(self, x: Array) -> Array:
        dtype = floating(self.dtype, numpy_dtype(x))
        if is_complex(x) and self.dtype.kind != "c":
            return by_parts(lambda part: cast(self._solve(part), dtype, copy=True), x)
        return cast(self._solve(x), dtype)

    def apply(self, X: Array) -> Array:
        return stack([copy_of(self._apply_vector(X[:, j])) for j in range(X.shape[1])], namespace(X).sum(X, axis=1)).T

    def _adjoint(self) -> Operator:
        return self

    def __repr__(self) -> str:
        return f"<{self.shape[0]}x{self.shape[1]} preconditioner: {self.description}>"


class Described(Preconditioner):
    """Any operator, as a preconditioner."""

    def __init__(self, operator: Operator, description: str) -> None:
        super().__init__(operator, description)
        self._operator, self.explicit = operator, operator if isinstance(operator, Stored) else None

    def _apply_vector(self, x: Array) -> Array:
        return self._operator._apply_vector(x)

    def apply(self, X: Array) -> Array:
        return self._operator.apply(X)


def raise_indefinite(evidence: str) -> NoReturn:
    raise np.linalg.LinAlgError(f"A is not positive definite: {evidence}. Use scipy.sparse.linalg.minres")
