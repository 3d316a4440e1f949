"""The kinds of value that a schema is made of. Each writes itself as JSON, and checks what it reads."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np

from .._arrays import Array, numpy_dtype

Json: TypeAlias = Any


class Writer:
    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[int, int] = {}

    def reference(self, array: Array) -> Json:
        """List an array once, however often it is used."""
        if self._numbers.setdefault(id(array), len(self.arrays)) == len(self.arrays):
            self.arrays.append(array)
        return {"array": self._numbers[id(array)]}


@dataclass
class Reader:
    arrays: list[Array]
    dtype: np.dtype | None = None  # the solve's, once one of its vectors has been read
    lengths: dict[str, int] = field(default_factory=dict)  # of the named axes

    def reference(self, array: Array) -> Json:
        self.arrays.append(array)
        return {"array": len(self.arrays) - 1}

    @contextmanager
    def record(self) -> Iterator[None]:
        """Axes with a name in lower case have one length within a record; N has one in the whole file."""
        outer, self.lengths = self.lengths, {"N": self.lengths["N"]} if "N" in self.lengths else {}
        yield
        self.lengths = outer


class Kind(Protocol):
    def write(self, value: Any, writer: Writer) -> Json: ...
    def read(self, node: Json, reader: Reader) -> Any: ...


def require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(what)


@dataclass(frozen=True)
class Plain:
    """A value that JSON holds as it is."""

    type: type
    description: str
    allows: Callable[[Any], bool] = lambda value: True

    def write(self, value: Any, writer: Writer) -> Json:
        return self.type(value)

    def read(self, node: Json, reader: Reader) -> Any:
        fits = type(node) is self.type or (self.type is float and type(node) is int)
        require(fits and self.allows(node), f"expected {self.description}")
        return self.type(node)


TEXT, FLAG = Plain(str, "a text"), Plain(bool, "true or false")
INTEGER, COUNT = Plain(int, "an integer"), Plain(int, "a count", lambda value: 0 <= value < 2**63)
LENGTH = Plain(int, "a positive count", lambda value: 0 < value < 2**63)
REAL, SIZE = Plain(float, "a number"), Plain(float, "a size", lambda value: not value < 0)  # a breakdown leaves NaN
FINITE_SIZE = Plain(float, "a finite size", lambda value: 0 <= value < math.inf)
SCALE = Plain(float, "a positive number", lambda value: 0 < value < math.inf)


class Number:
    """A real or a complex one."""

    def write(self, value: complex, writer: Writer) -> Json:
        if isinstance(value, complex | np.complexfloating):
            return {"complex": {"real": float(value.real), "imag": float(value.imag)}}
        return float(value)

    def read(self, node: Json, reader: Reader) -> complex:
        if isinstance(node, dict):
            return complex(*(REAL.read(node["complex"][part], reader) for part in ("real", "imag")))
        return REAL.read(node, reader)


NUMBER = Number()


class Tensor:
    """An array with the named axes. Unless it is `free`, it has the solve's dtype."""

    def __init__(self, *axes: str, free: bool = False) -> None:
        self.axes, self.free = axes, free

    def write(self, value: Array, writer: Writer) -> Json:
        return writer.reference(value)

    def read(self, node: Json, reader: Reader) -> Array:
        array = reader.arrays[COUNT.read(node["array"], reader)]
        shape, dtype = tuple(array.shape), numpy_dtype(array)
        if self.axes:
            expected = tuple(reader.lengths.setdefault(axis, n) for axis, n in zip(self.axes, shape, strict=False))
            require(len(shape) == len(self.axes) and shape == expected, f"an array has the wrong shape {shape}")
        if not self.free:
            reader.dtype = dtype if reader.dtype is None else reader.dtype
            require(dtype.char in "fdFD" and dtype == reader.dtype, f"an array has the wrong dtype {dtype}")
        return array


@dataclass(frozen=True)
class Maybe:
    kind: Kind

    def write(self, value: Any, writer: Writer) -> Json:
        return None if value is None else self.kind.write(value, writer)

    def read(self, node: Json, reader: Reader) -> Any:
        return None if node is None else self.kind.read(node, reader)


@dataclass(frozen=True)
class Several:
    kind: Kind
    fewest: int = 0
    most: float = math.inf

    def write(self, value: Any, writer: Writer) -> Json:
        return [self.kind.write(item, writer) for item in value]

    def read(self, node: Json, reader: Reader) -> tuple[Any, ...]:
        require(isinstance(node, list) and self.fewest <= len(node) <= self.most, "expected a list of another length")
        return tuple([self.kind.read(item, reader) for item in node])


@dataclass(frozen=True)
class Renamed:
    """An entry of a record whose attribute has another name than the entry has in files."""

    attribute: str
    kind: Kind


class Record:
    """An object, with one entry for each keyword. Those keywords are the names in files, and never change.

    `build` makes the object from its attributes, and `check` tests what no single entry shows.
    """

    def __init__(
        self,
        build: Callable[..., Any],
        check: Callable[[Any], object] = lambda value: True,
        /,
        **entries: Kind | Renamed,
    ) -> None:
        self.build, self.check = build, check
        self.entries = {key: kind if isinstance(kind, Renamed) else Renamed(key, kind) for key, kind in entries.items()}

    def write(self, value: Any, writer: Writer) -> Json:
        return {key: entry.kind.write(getattr(value, entry.attribute), writer) for key, entry in self.entries.items()}

    def read(self, node: Json, reader: Reader) -> Any:
        require(
            isinstance(node, dict) and node.keys() == self.entries.keys(), f"expected the entries {list(self.entries)}"
        )
        with reader.record():
            value = self.build(
                **{entry.attribute: entry.kind.read(node[key], reader) for key, entry in self.entries.items()}
            )
        require(self.check(value), f"the entries {list(self.entries)} do not fit each other")
        return value


class OneOf:
    """An object with one key, which names its kind. Subclasses must be added before their bases."""

    def __init__(self) -> None:
        self.kinds: dict[str, tuple[type, Kind]] = {}

    def add(self, name: str, cls: type, kind: Kind) -> None:
        self.kinds[name] = cls, kind

    def write(self, value: Any, writer: Writer) -> Json:
        name, kind = next((name, kind) for name, (cls, kind) in self.kinds.items() if isinstance(value, cls))
        return {name: kind.write(value, writer)}

    def read(self, node: Json, reader: Reader) -> Any:
        require(
            isinstance(node, dict) and len(node) == 1 and node.keys() <= self.kinds.keys(), "an object of no known kind"
        )
        ((name, content),) = node.items()
        return self.kinds[name][1].read(content, reader)


@dataclass(frozen=True)
class Through:
    """A value that is written in the form that `change` gives it."""

    change: Callable[[Any], Any]
    kind: Kind

    def write(self, value: Any, writer: Writer) -> Json:
        return self.kind.write(self.change(value), writer)

    def read(self, node: Json, reader: Reader) -> Any:
        return self.kind.read(node, reader)
