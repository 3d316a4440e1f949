"""Compiling with Numba, through a cache on disk that can neither go stale nor end a solve.

Numba checks only the file of the function that is called, though it also compiles in what that function uses. So the
name under which a function is cached holds a digest of all the sources that it may draw on.
"""

import contextlib
import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

from ..interrupts import uninterrupted

Function: TypeAlias = Callable[..., Any]
Result = TypeVar("Result")

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
OPTIONS: Any = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
# A call that is not inlined would reach other machine code in the process that compiles than in one that loads it.
INLINED: Any = {**OPTIONS, "forceinline": True}
inner = register_jitable(**INLINED)  # marks a function that only compiled code calls


@cache
def _sources(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py")))).digest()


def _renamed(function: Function, origin: Function, signature: object) -> FunctionType:
    """Return a copy with cache files of its own. Processes that compile other types cannot then mix them up."""
    folders = Path(__file__).parent, Path(inspect.getfile(origin)).parent
    digest = hashlib.sha256(b"".join(map(_sources, folders)) + str(signature).encode()).hexdigest()
    copy = FunctionType(function.__code__, function.__globals__, origin.__name__, None, function.__closure__)
    copy.__qualname__ = f"{origin.__name__}_{digest[:16]}"
    return copy


@uninterrupted()
def _through_cache(function: FunctionType, build: Callable[[bool], Result]) -> Result:
    try:
        return build(True)
    except Exception:  # a file is damaged, or cannot be written; any other error comes again below
        with contextlib.suppress(OSError, RuntimeError):
            folder = Path(str(numba.njit(cache=True)(function).stats.cache_path))
            for path in folder.glob(f"*.{function.__qualname__}-*"):
                path.unlink()
        return build(False)


def compile_callback(function: Function, origin: Function, signature: Any) -> Any:
    """Return `function`, which wraps `origin`, as an object whose ``address`` compiled code can call."""
    copy = _renamed(function, origin, signature)
    return _through_cache(copy, lambda cached: numba.cfunc(signature, cache=cached, **OPTIONS)(copy))


def kind_of(value: object) -> object:
    """Return what decides a value's type in Numba, which would take as long as a small product to work it out."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return (type(value), *map(kind_of, value)) if isinstance(value, tuple) else type(value)


class Compiled:
    """Marks a function that Python calls. It runs without the GIL, and is compiled for each set of types."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self._by_kind: dict[object, Function] = {}
        self._by_signature: dict[tuple[object, ...], tuple[object, Function]] = {}

    def __call__(self, *arguments: object) -> Any:
        return self.specialised(*arguments)(*arguments)

    def specialised(self, *arguments: object) -> Function:
        """Return the machine code for arguments like these. It does not check the types that it is called with."""
        kind = kind_of(arguments)
        if kind not in self._by_kind:
            signature = tuple(map(numba.typeof, arguments))
            if signature not in self._by_signature:
                self._by_signature.setdefault(signature, self._compile(signature))
            self._by_kind[kind] = self._by_signature[signature][1]
        return self._by_kind[kind]

    def _compile(self, signature: tuple[object, ...]) -> tuple[object, Function]:
        copy = _renamed(self.function, self.function, signature)

        def build(cached: bool) -> tuple[object, Function]:
            dispatcher = numba.njit(nogil=True, cache=cached, **OPTIONS)(copy)
            return dispatcher, dispatcher.compile(signature)  # the code lives as long as its dispatcher

        return _through_cache(copy, build)
