"""The keywords that every solver shares."""

import math
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

from .._inference.findings import Settings
from .._operators import MatrixLike

Callback: TypeAlias = Callable[..., object]

RESIDUAL_PER_ERROR = 0.01  # both relative; it only guides the choice of M


@dataclass
class Options:
    rtol: float = 1e-5
    atol: float = 0.0
    maxiter: int | None = None
    callback: Callback | None = None
    xtol: float | None = None
    quantity: MatrixLike = None
    lookahead: int | None = None
    progress: bool = False
    policy: object = None

    def __post_init__(self) -> None:
        self.rtol, self.atol = tolerance(self.rtol, "rtol"), tolerance(self.atol, "atol")
        if self.maxiter is not None:
            self.maxiter = count(self.maxiter, "maxiter")
        if self.lookahead is not None:
            self.lookahead = count(self.lookahead, "lookahead")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be callable, not {type(self.callback).__name__}")
        if self.xtol is not None:
            self.xtol = tolerance(self.xtol, "xtol")
            if self.xtol == 0:
                raise ValueError("xtol must be positive, but it is 0")
        elif self.quantity is not None:
            raise ValueError("quantity says what xtol applies to, so it needs xtol")

    @classmethod
    def from_keywords(cls, solver: str, keywords: dict[str, Any]) -> "Options":
        known = {field.name for field in fields(cls)} - ({"policy"} if solver == "cg" else set())
        reject_unknown(solver, {name: value for name, value in keywords.items() if name not in known})
        return cls(**keywords)

    def summary(self) -> dict[str, object]:
        """Return the options that decide which way a solve goes."""
        return {name: getattr(self, name) for name in ("rtol", "atol", "maxiter", "xtol", "lookahead", "progress")}

    def lasting(self) -> Settings:
        return Settings(self.rtol, self.atol, self.xtol, self.quantity, self.policy)

    def residual_aim(self, b_norm: float) -> float:
        """Return about the residual at which the solve will end."""
        return max(self.rtol * b_norm, self.atol) if self.xtol is None else RESIDUAL_PER_ERROR * self.xtol * b_norm

    @property
    def digits(self) -> float:
        return -math.log10(min(max(self.residual_aim(1.0), 1e-16), 0.1))

    @property
    def step_limit(self) -> float:
        return math.inf if self.maxiter is None else self.maxiter


def tolerance(value: Any, name: str) -> float:
    try:
        number = math.nan if isinstance(value, str) else float(value)
    except TypeError:
        number = math.nan
    if not number >= 0:
        raise ValueError(f"{name} must be a real number that is not negative, but it is {value!r}")
    return number


def count(value: Any, name: str) -> int:
    try:
        number = int(value) if isinstance(value, float) and value.is_integer() else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, but it is {value!r}") from None
    if number < 0:
        raise ValueError(f"{name} must not be negative, but it is {value!r}")
    return number


def reject_unknown(solver: str, unknown: dict[str, object]) -> None:
    if "tol" in unknown:
        raise TypeError(f"{solver}() has no argument 'tol'; use 'rtol', as in SciPy")
    for name in unknown:
        raise TypeError(f"{solver}() got an unexpected keyword argument {name!r}")


def with_pylops_tol(tol: float | None, options: dict[str, Any]) -> dict[str, Any]:
    """PyLops' `tol` bounds the square of the residual's norm."""
    if tol is not None and "atol" in options:
        raise TypeError("give PyLops' tol or atol, not both")
    return options if tol is None else {"rtol": 0.0, **options, "atol": math.sqrt(tolerance(tol, "tol"))}


@contextmanager
def naming(note: str) -> Iterator[None]:
    """Say what A and b stand for, under an error that speaks of them to a caller who has given neither."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if re.search(r"\b[Ab]\b", str(error)):
            error.add_note(note)
        raise
