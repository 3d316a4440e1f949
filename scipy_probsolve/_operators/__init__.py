"""Matrix-free operators that know their own trace, diagonal, inverse and square root."""

from .base import MatrixLike, Operator
from .covariances import Projected
from .kronecker import Kronecker
from .leaves import Diagonal, Explicit, Opaque, Stored
from .low_rank import LowRankUpdate
from .sparse import DeviceSparse, Sparse, SparseInverse
from .symmetric import SkewKronecker, SkewProjection, SymmetricKronecker, SymmetricProjection
from .wrapping import as_operator

__all__ = [
    "DeviceSparse",
    "Diagonal",
    "Explicit",
    "Kronecker",
    "LowRankUpdate",
    "MatrixLike",
    "Opaque",
    "Operator",
    "Projected",
    "SkewKronecker",
    "SkewProjection",
    "Sparse",
    "SparseInverse",
    "Stored",
    "SymmetricKronecker",
    "SymmetricProjection",
    "as_operator",
]
