"""The caller's A and M, checked, and the forms in which probes can run on them."""

import math
from functools import cached_property

import numpy as np

from .._arrays import floating
from .._backends.system import System
from .._operators import Diagonal, MatrixLike, Operator, as_operator
from .._preconditioners import methods
from .._preconditioners.base import Preconditioner, Whitening
from .._preconditioners.ladder import Ladder
from .._preconditioners.subject import Subject
from .._solvers.options import Options
from .._solvers.problem import check_problem
from .whitened import whitened


def subject_of(A: Operator, M: MatrixLike = None) -> tuple[Subject, Operator | None]:
    """Return A with no M, and M as it was checked."""
    problem = check_problem(A, np.ones(A.shape[0], floating(A.dtype)), None, M, Options)
    return Subject(problem.system.with_M(None, None), problem.sides[0][0]), problem.system.given_M


def checked(A: MatrixLike) -> Operator:
    if hasattr(A, "base_comm") or (operator := as_operator(A, "A"))._like is not None:
        raise NotImplementedError("functions of a matrix work on NumPy data in one process only")
    operator._require_square("a function of a matrix")
    return operator


class Analysis:
    def __init__(self, A: Operator, M: MatrixLike = "auto", progress: bool = False) -> None:
        self.request = M if isinstance(M, str) else "none" if M is None else "auto"
        self.subject, given = subject_of(A, None if isinstance(M, str) else M)
        self.given = M if isinstance(M, Preconditioner) and M.explicit is None else given
        if isinstance(M, str):
            methods.require_known(M, "a method's name as M")
        self.ladder = Ladder(self.subject, "auto" if M is None else self.request, 1, False, progress)
        self.size, self.may_be_exact = A.shape[0], self.request in ("auto", "cholesky")
        if self.size:
            _ = self.subject.fingerprint  # an unfit A is refused at once

    @property
    def has_own_M(self) -> bool:
        """Whether the caller's M is one that this package has built for this very A."""
        return isinstance(self.given, Preconditioner) and self.given.fingerprint == self.subject.fingerprint

    @cached_property
    def _given_whitening(self) -> Whitening | None:
        M = self.given
        if isinstance(M, Diagonal) and np.all(M.values.real > 0):
            return Whitening.of_diagonal(M.values.real.astype(float))
        found = M.whitening() if isinstance(M, Preconditioner) else None
        return found and found._replace(is_normalised=found.is_normalised and self.has_own_M)

    @property
    def setup_seconds(self) -> float:
        is_built = self.subject.storage == "dense" and self._given_whitening is None
        return methods.METHODS[methods.BOTH](self.subject).seconds if is_built else 0.0

    @cached_property
    def whitening(self) -> Whitening:
        """An M with no known factor is set aside."""
        subject, name = self.subject, self.request
        if self._given_whitening is not None:
            return self._given_whitening
        if name in ("auto", "multigrid", "cholesky"):
            name = {"dense": methods.BOTH, "sparse": "jacobi"}.get(subject.storage) or (
                "low_rank" if self.ladder.has_outliers() else "none"
            )
        if name == "jacobi":
            return Whitening.of_diagonal(1 / subject.diagonal)._replace(is_normalised=True)
        if name == "none":
            return Whitening.of_diagonal(np.full(self.size, 1 / self.gain))
        found = self._built(name).whitening()
        assert found is not None
        return found

    def _built(self, name: str) -> Preconditioner:
        self.ladder.build(name)
        assert self.ladder.choice.M is not None
        return self.ladder.choice.M

    @cached_property
    def gain(self) -> float:
        """By how much A stretches white noise."""
        space, noise = self.subject.space, self.subject.space.noise(self.subject.like, 4)
        gain = space.norm(self.subject.system.times(noise)) / space.norm(noise)
        if not gain < math.inf:
            raise ValueError("the product of A with a random vector is not finite")
        return gain or 1.0

    @cached_property
    def whitened(self) -> System:
        """W A Wᴴ, with no M."""
        return subject_of(whitened(self.subject, self.whitening.W))[0].system

    def preconditioned(self) -> System | None:
        """Return A with an M that has no known factor, where that is the better one to solve with."""
        subject, M = self.subject, self.given
        is_free_to_choose = M is None and self.request == "auto" and subject.storage == "sparse"
        if self.request == "multigrid" or (is_free_to_choose and subject.is_nearly_singular):
            M = self._built("multigrid")
        return None if M is None or self._given_whitening is not None else subject.system.with_M(M, None)
