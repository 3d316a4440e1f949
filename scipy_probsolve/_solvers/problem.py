"""From the caller's A, b, x0 and M to a checked problem. Nothing of the caller's is changed."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp
from array_api_compat import is_pydata_sparse_array

from .._arrays import (
    Array,
    all_finite,
    cast,
    copy_of,
    epsilon,
    floating,
    is_device_array,
    namespace,
    numeric,
    numpy_dtype,
    on_device_of,
    refuse_gradient,
    zeros_like,
)
from .._backends.dense_matrix import DenseMatrix, DenseSpace, prepared
from .._backends.space import Space
from .._backends.system import System
from .._inference.carried import Incoming
from .._operators import MatrixLike, Opaque, Operator, Stored, as_operator
from .._operators.base import is_operator
from .._preconditioners import methods
from .._preconditioners.base import Preconditioner
from .._preconditioners.ladder import Choice, Ladder
from .._preconditioners.subject import Subject
from .nullspace import keep_out_of
from .options import Options

NULL_EPS = 8  # a vector that keeps less of its norm outside the null space lies in it, but for rounding


@dataclass
class Problem:
    system: System
    options: Options
    sides: list[tuple[Array, float]]  # a private copy of each right-hand side, with its norm
    starts: list[Array]  # x0 for each; None for zero
    many: bool  # whether b is a matrix of right-hand sides
    like: Array  # any array in b's library and on its device
    ladder: Ladder | None = None  # where the solver chooses M
    incoming: Incoming | None = None  # where b is a belief


def check_problem(
    A: MatrixLike,
    b: Array,
    x0: Array,
    M: MatrixLike,
    keywords: Callable[[], Options],
    nullspace: Array = None,
    earlier: object = None,
    learning: bool = False,
) -> Problem:
    """Check the arguments; `keywords` checks the rest of them.

    Where M is a method's name, it is built, unless the `earlier` solve's choice will do. With `learning`, more solves
    will follow.
    """
    request, M = (M, None) if isinstance(M, str) else (None, M)
    guess = None if isinstance(x0, str) else x0
    space: Space
    if hasattr(b, "local_array") or hasattr(A, "base_comm"):
        from .._backends.distributed import DistributedSpace

        space = scattered = DistributedSpace(b)
        with space.together():
            options = _options(keywords, x0)
            b, guess = b.local_array, None if guess is None else scattered.local(guess, "x0")
            operators = _operators(A, M, space, b)
        space.require_same(
            {**options.summary(), "x0": type(x0).__name__, "M": request or M is None, "the dtype of b": b.dtype}
        )
        many = False
    else:
        options = _options(keywords, x0)
        b, guess = checked_array(b, "b"), None if guess is None else checked_array(guess, "x0")
        operators = _operators(A, M, None, b)
        space, many = _space(operators[0].shape[0], getattr(A, "dims", None), tuple(b.shape))
        if guess is not None and (is_device_array(b) or is_device_array(guess)) and type(guess) is not type(b):
            raise TypeError(f"x0 is a {type(guess).__name__} but b is a {type(b).__name__}")

    dtype = floating(operators[0].dtype, numpy_dtype(b))
    if any(part is not None and numpy_dtype(part).kind == "c" for part in (operators[1], guess)):
        dtype = np.result_type(dtype, np.complex64)
    system = _system(operators, (A, M), space, dtype, b)
    if nullspace is not None:
        keep_out_of(nullspace, system, b)

    count = b.shape[1] if many else 1
    sides = [_checked_vector(b[:, j] if many else b, "b", system) for j in range(count)]
    ladder = None
    if request is not None:
        methods.require_known(request, "a method's name as M")
        like = sides[0][0] if sides else on_device_of(b, np.zeros(space.size, dtype))
        ladder = Ladder(Subject(system, like), request, count, learning, options.progress)
        system = ladder.start(earlier if isinstance(earlier, Choice) else None, options.digits, options.step_limit)
    if x0 is None:
        starts = [None] * count
    elif guess is None:
        starts = [_checked_start(system.precondition(copy_of(side)) * (1 / system.M_unit), system) for side, _ in sides]
    elif many and tuple(guess.shape) == tuple(b.shape):
        starts = [_checked_start(guess[:, j], system) for j in range(count)]
    elif space.distributed or tuple(guess.shape) in ((space.size,), (space.size, 1), space.shape):
        starts = [_checked_start(guess, system)] * count
    else:
        raise ValueError(f"x0 has shape {tuple(guess.shape)}, which does not fit b of shape {tuple(b.shape)}")
    return Problem(system, options, sides, starts, many, b, ladder)


def _options(keywords: Callable[[], Options], x0: Array) -> Options:
    if isinstance(x0, str) and x0 != "Mb":
        raise ValueError(f"x0 must be an array, None or 'Mb', not {x0!r}")
    return keywords()


def check_system(A: MatrixLike, M: MatrixLike, space: Space, like: Array) -> System:
    """Check operators that come back to a solve whose vectors are like `like`."""
    operators = _operators(A, M, space if space.distributed else None, like)
    if operators[0].shape[0] != like.shape[0]:
        raise ValueError(f"A has shape {operators[0].shape}, but the posterior is over {space.size} unknowns")
    return _system(operators, (A, M), space, numpy_dtype(like), like)


def checked_array(values: Array, name: str) -> Array:
    if type(values) is not np.ndarray:
        if hasattr(values, "_is_belief"):
            raise TypeError(f"{name} is a belief, which only cg takes; give its mean")
        if hasattr(values, "resume"):
            raise TypeError(f"{name} is a Posterior; give its belief over x, posterior.x")
        refuse_gradient(values, name)
        if is_device_array(values):
            return values
        values = values.todense() if is_pydata_sparse_array(values) else values
        values = np.asarray(values.toarray() if sp.issparse(values) else values)
    if values.dtype.kind not in "biufc" and (values := numeric(values)).dtype.kind not in "fc":
        raise TypeError(f"{name} must be an array of numbers, but its dtype is {values.dtype}")
    return values


def _space(n: int, dims: Sequence[int] | None, shape: tuple[int, ...]) -> tuple[Space, bool]:
    if dims is not None and shape == tuple(dims):
        return Space(shape), False
    if len(shape) not in (1, 2) or shape[0] != n:
        raise ValueError(f"the shapes of A {(n, n)} and b {shape} do not fit")
    return Space((n,)), len(shape) == 2 and shape[1] != 1


def _operators(
    A: MatrixLike, M: MatrixLike, distributed: Space | None, like: Array
) -> tuple[Operator, Operator | None]:
    if distributed is not None:
        from .._backends.distributed import DistributedOperator, DistributedSpace

        assert isinstance(distributed, DistributedSpace)
        return DistributedOperator(A, distributed, "A"), None if M is None else DistributedOperator(M, distributed, "M")
    operator = _operator(A, "A", like)
    if operator.shape[0] != operator.shape[1]:
        raise ValueError(f"A must be square, but its shape is {operator.shape}")
    if M is None and not hasattr(A, "psolve"):
        return operator, None
    if M is None:
        M = SimpleNamespace(shape=operator.shape, dtype=operator.dtype, matvec=A.psolve)
    preconditioner = _operator(M, "M", like)
    if preconditioner.shape != operator.shape:
        raise ValueError(f"M has shape {preconditioner.shape}, but A has shape {operator.shape}")
    return operator, preconditioner


def _operator(source: MatrixLike, name: str, like: Array) -> Operator:
    if is_operator(source) and not isinstance(source, Operator) and len(source.shape) == 2:
        return Opaque(source, name, like=like)
    operator = as_operator(source, name)
    if isinstance(operator, Stored):
        theirs = np.empty(0) if operator._like is None else operator._like
        if type(theirs) is not type(like) or str(theirs.device) != str(like.device):
            raise TypeError(
                f"{name} holds {type(theirs).__module__} data on {theirs.device} and b holds {type(like).__module__} "
                f"data on {like.device}; put both in one library and on one device"
            )
    return operator


def _system(
    operators: tuple[Operator, Operator | None],
    sources: tuple[MatrixLike, MatrixLike],
    space: Space,
    dtype: np.dtype,
    like: Array,
) -> System:
    A, M = operators
    if isinstance(A, Stored):
        A = prepared(A, dtype)
        space = DenseSpace(space.shape, space.null) if isinstance(A, DenseMatrix) else space
    M = M.explicit or M if isinstance(M, Preconditioner) else M
    return System(A, M, space, dtype, not is_device_array(like), sources)


def _checked_vector(values: Array, name: str, system: System) -> tuple[Array, float]:
    vector = cast(values, system.dtype, copy=True)
    vector = vector if vector.ndim == 1 else namespace(vector).reshape(vector, (-1,))
    norm = system.space.norm(vector)
    if not norm < math.inf:
        with system.space.together():
            if not all_finite(values):
                raise ValueError(f"{name} contains NaN or infinity")
        raise ValueError(f"{name} is too large: its norm overflows")
    if system.space.null:
        vector = system.space.projected(system.space.projected(vector))  # the second pass removes the first's rounding
        left = system.space.norm(vector)
        return (vector, left) if left > NULL_EPS * epsilon(vector) * norm else (zeros_like(vector), 0.0)
    return vector, norm


def _checked_start(values: Array, system: System) -> Array:
    vector, norm = _checked_vector(values, "x0", system)
    return vector if norm else None
