"""Makes ``operator @ belief`` work for SciPy's and PyLops' operators.

Their ``__matmul__`` never returns NotImplemented, so Python never asks the belief. Once a belief exists,
that method is wrapped to step aside for beliefs; for every other operand it is unchanged.
"""

import functools
import sys
from typing import Any

_wrapped: set[str] = set()


def let_operators_defer_to(belief_class: type) -> None:
    for module in ("scipy.sparse.linalg", "pylops"):
        if module not in _wrapped and hasattr(sys.modules.get(module), "LinearOperator"):
            _wrapped.add(module)
            _wrap(sys.modules[module].LinearOperator, belief_class)


def _wrap(operator_class: Any, belief_class: type) -> None:
    original = operator_class.__matmul__

    @functools.wraps(original)
    def matmul(self: Any, other: Any) -> Any:
        return NotImplemented if isinstance(other, belief_class) else original(self, other)

    operator_class.__matmul__ = matmul
