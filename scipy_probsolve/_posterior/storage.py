"""Posteriors as plain data: a JSON tree that refers to arrays. docs/storage.md describes the format."""

import json
import os
import uuid
import zipfile
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._arrays import Array, is_device_array, to_host
from .._beliefs.matrix_normal import MatrixNormal
from .._beliefs.normal import Normal
from .._iteration.record import ConjugateRecord, Memory, Pairs, Segment
from .._iteration.subspace import SolutionRecord, SubspaceRecord
from .._operators import (
    Diagonal,
    Explicit,
    Kronecker,
    LowRankUpdate,
    Operator,
    Projected,
    Sparse,
    SparseInverse,
    SymmetricKronecker,
)
from .._operators.composite import Congruence, Product, Scaled, Sum

FORMAT = 1
HEADER = "scipy_probsolve"

Parts = Callable[[Any], dict[str, Any]]


def _attributes(*names: str) -> Parts:
    return lambda value: {name: getattr(value, name) for name in names}


def _sparse_parts(operator: Sparse) -> dict[str, Any]:
    matrix = operator.canonical()
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": matrix.shape}


def _sparse(data: Array, indices: Array, indptr: Array, shape: tuple[int, int]) -> Sparse:
    matrix = sp.csr_array((data, indices, indptr), shape=shape)
    matrix.check_format(full_check=True)
    return Sparse(matrix)


# The name in a file: the class, how to take one apart, and how to put it together. Subclasses come first.
# These names and their parts are the format: a change to either needs a new FORMAT and a migration.
KINDS: dict[str, tuple[type, Parts, Callable[..., Any]]] = {
    **{
        kind.__name__: (kind, _attributes(*(field.name for field in fields(kind))), kind)
        for kind in (ConjugateRecord, SolutionRecord, SubspaceRecord, Memory, Pairs, Segment)
    },
    "complex": (complex, _attributes("real", "imag"), complex),
    "Normal": (Normal, _attributes("mean", "unit_cov", "scale", "dof"), Normal.unchecked),
    "MatrixNormal": (MatrixNormal, _attributes("mean", "cov"), MatrixNormal),
    "Diagonal": (Diagonal, _attributes("values"), Diagonal),
    "Sparse": (Sparse, _sparse_parts, _sparse),
    "SparseInverse": (SparseInverse, _attributes("operator"), SparseInverse),
    "Projected": (Projected, _attributes("expanded", "prior", "along", "observed"), Projected),
    "LowRankUpdate": (LowRankUpdate, _attributes("base", "left", "right", "weights"), LowRankUpdate),
    "Kronecker": (Kronecker, _attributes("factors"), lambda factors: Kronecker(*factors)),
    "SymmetricKronecker": (
        SymmetricKronecker,
        lambda op: {"C": op.C, "D": None if op.has_equal_factors else op.D, "scale": op.scale},
        SymmetricKronecker,
    ),
    "Scaled": (Scaled, _attributes("operator", "factor"), Scaled),
    "Sum": (Sum, _attributes("terms"), lambda terms: Sum(*terms)),
    "Product": (Product, _attributes("left", "right"), Product),
    "Congruence": (Congruence, _attributes("W", "inner"), lambda W, inner: inner.congruence(W)),
    "Explicit": (Operator, lambda operator: {"matrix": operator.todense()}, Explicit),  # an opaque prior too
}


def encode(value: Any) -> tuple[Any, list[Array]]:
    """Return a tree of JSON values, and the arrays that it refers to. Each array is listed once."""
    arrays: list[Array] = []
    numbers: dict[int, int] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray) or is_device_array(value):
            if numbers.setdefault(id(value), len(arrays)) == len(arrays):
                arrays.append(value)
            return {"array": numbers[id(value)]}
        if isinstance(value, list):
            return [visit(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": [visit(item) for item in value]}
        if isinstance(value, dict):
            return {"dict": {name: visit(item) for name, item in value.items()}}
        name = next(name for name, (kind, _, _) in KINDS.items() if isinstance(value, kind))
        return {name: {part: visit(item) for part, item in KINDS[name][1](value).items()}}

    return visit(value), arrays


def decode(tree: Any, arrays: list[Array]) -> Any:
    if isinstance(tree, list):
        return [decode(item, arrays) for item in tree]
    if not isinstance(tree, dict):
        return tree
    ((name, content),) = tree.items()
    if name == "array":
        return arrays[content]
    if name == "tuple":
        return tuple(decode(content, arrays))
    parts = {part: decode(item, arrays) for part, item in content.items()}
    return parts if name == "dict" else KINDS[name][2](**parts)


def require_known_format(version: int, source: str) -> None:
    if version > FORMAT:
        raise ValueError(f"{source} has format {version}, newer than this release's {FORMAT}; upgrade scipy_probsolve")


def write(path: str | os.PathLike[str], state: dict[str, Any]) -> None:
    tree, arrays = encode(state)
    contents: dict[str, Any] = {f"array_{i}": to_host(array) for i, array in enumerate(arrays)}
    contents[HEADER] = np.frombuffer(json.dumps(tree).encode(), np.uint8)
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "xb") as file:
            np.savez(file, format_version=FORMAT, **contents)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                version = int(archive["format_version"]) if HEADER in archive else None
                if version is not None and version <= FORMAT:
                    count = sum(name.startswith("array_") for name in archive)
                    return decode(json.loads(archive[HEADER].tobytes()), [archive[f"array_{i}"] for i in range(count)])
        except (
            zipfile.BadZipFile,
            OSError,
            EOFError,
            LookupError,
            NotImplementedError,
            TypeError,
            ValueError,
        ) as error:
            raise ValueError(f"{path} is not a saved posterior, or it is truncated or damaged: {error}") from error
    if version is not None:
        require_known_format(version, str(path))
    raise ValueError(f"{path} is an .npz archive, but not a saved posterior")
