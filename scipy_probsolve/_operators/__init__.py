"""Matrix-free operators that know their own trace, diagonal, inverse and square root."""

from .base import Operator
from .kronecker import Kronecker
from .leaves import Diagonal, Explicit, Opaque, as_operator
from .low_rank import LowRankUpdate, Projected
from .symmetric import SkewKronecker, SkewProjection, SymmetricKronecker, SymmetricProjection

__all__ = [
    "Diagonal",
    "Explicit",
    "Kronecker",
    "LowRankUpdate",
    "Opaque",
    "Operator",
    "Projected",
    "SkewKronecker",
    "SkewProjection",
    "SymmetricKronecker",
    "SymmetricProjection",
    "as_operator",
]
