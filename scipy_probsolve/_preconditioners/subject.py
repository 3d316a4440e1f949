"""The matrix that a preconditioner is for, and the facts about it that several methods need."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from .._arrays import Array, Seed, floating, limits, to_host
from .._backends.dense_matrix import DenseMatrix
from .._backends.system import System
from .._krylov import diagnosis
from .._operators import DeviceSparse, Diagonal, Operator, Sparse, Stored
from . import structure
from .base import raise_indefinite

LOWEST_ROWS = 0.1  # an island of high conductivity may hold only this share of them


class Subject:
    """`system` holds A in the working precision. `like` is a vector on its device."""

    def __init__(
        self,
        system: System,
        like: Array,
        rank: int | None = None,
        near_nullspace: np.ndarray | None = None,
        rng: Seed = 0,
    ) -> None:
        self.system, self.like, self.rank, self.near_nullspace, self.rng = system, like, rank, near_nullspace, rng
        self.A, self.space, self.storage = system.A, system.space, system.cost.storage
        self.precise = floating(system.dtype, np.dtype(float))  # in which setups work
        self.tick: Callable[[], object] = lambda: None  # called after each stage of a long setup

    @cached_property
    def csr(self) -> sp.csr_array:
        """On the host. It may share the caller's arrays, so nothing may sort it in place."""
        A = self.A
        if isinstance(A, Sparse):
            return A._as_matrix()
        if isinstance(A, DeviceSparse):
            pointers, columns = map(to_host, A.pattern())
            return sp.csr_array((to_host(A.stored_values()), columns, pointers), shape=A.shape)
        assert isinstance(A, Stored)
        values = to_host(A.stored_values())
        return sp.diags_array(values, format="csr") if isinstance(A, Diagonal) else sp.csr_array(values)

    @cached_property
    def diagonal(self) -> np.ndarray:
        """On the host, in double precision, and positive. An empty row, which a null space allows, gets one too."""
        diagonal = to_host(self.A.diagonal()).real.astype(float)
        if not 0 < diagonal.min(initial=1) <= diagonal.max(initial=1) < math.inf:
            diagnosis.require_finite(self.system)
            row = int(np.argmin(diagonal))
            if diagonal.max() < 0:
                raise np.linalg.LinAlgError(
                    "A is not positive definite: its diagonal is negative. Give −A, and −b if there is one"
                )
            if diagonal[row] < 0:
                raise_indefinite(f"its diagonal is negative in row {row}")
            if not self.space.null:
                raise np.linalg.LinAlgError(
                    f"the diagonal of A is zero in row {row}, so A is indefinite, or singular and in need of nullspace="
                )
            diagonal[diagonal == 0] = diagonal.max() or 1.0
        return diagonal

    @cached_property
    def components(self) -> np.ndarray:
        """Which physical quantity each unknown is, such as a displacement along x or along y."""
        return structure.components(self.csr)

    @cached_property
    def near_inverse(self) -> Operator | None:
        """What the structure of one of this package's operators gives."""
        try:
            return self.A._near_inverse() if self.system.on_host else None
        except np.linalg.LinAlgError:  # it is singular, which a null space allows
            return None

    @cached_property
    def is_nearly_singular(self) -> bool:
        """Whether a good part of the rows take a constant to almost zero, as in diffusion."""
        sums = abs(self.csr @ np.ones(self.space.size, self.system.dtype))
        return bool(np.count_nonzero(sums <= structure.SMOOTH * self.diagonal) > LOWEST_ROWS * len(sums))

    @cached_property
    def fingerprint(self) -> tuple[complex, float]:
        """Numbers that any change to A is all but sure to change. Finding them makes sure that A is Hermitian."""
        system, diagonal = self.system, None if self.storage == "opaque" else self.diagonal
        system.products += diagnosis.PROBES
        if isinstance(self.A, DenseMatrix) and self.A.hermitian_form is not None:
            system.memo.converted = self.A.fastest_product()
            return self.A.hermitian_form, float(self.diagonal.sum())
        with np.errstate(invalid="ignore"):
            seen = diagnosis.probe(system, self.like, "A", None if diagonal is None else 1 / np.sqrt(diagonal))
        if not seen.tolerance < math.inf:
            diagnosis.require_finite(system)
        if fault := diagnosis.asymmetry(system, self.like, "A", seen, "Eliminate their columns too"):
            raise np.linalg.LinAlgError(f"no preconditioner can be built, because {fault}")
        return seen.form, 0.0 if diagonal is None else float(diagonal.sum())

    @property
    def least_eigenvalue(self) -> float:
        """Of A over its diagonal. Anything smaller is the rounding of the entries, and A may be singular."""
        return limits(self.system.dtype).eps
