"""The schema of a caller's prior, and of the operators that it is made of."""

from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp

from .._beliefs.matrix_normal import MatrixNormal
from .._beliefs.normal import Normal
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
from .kinds import COUNT, NUMBER, SIZE, Maybe, OneOf, Record, Renamed, Several, Tensor, Through, require


def _sparse(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: tuple[int, int]) -> Sparse:
    require(indices.dtype.kind == indptr.dtype.kind == "i", "the indices of a sparse matrix are no integers")
    matrix = sp.csr_array((data, indices, indptr), shape=shape, copy=True)
    matrix.check_format(full_check=True)
    return Sparse(matrix)


def _array(*axes: str) -> Tensor:
    return Tensor(*axes, free=True)


OPERATOR = OneOf()
OPERATOR.add("Diagonal", Diagonal, Record(Diagonal, values=_array("n")))
_SPARSE = Record(_sparse, data=_array("k"), indices=_array("k"), indptr=_array("n"), shape=Several(COUNT, 2, 2))
OPERATOR.add("Sparse", Sparse, Through(Sparse.canonical, _SPARSE))
OPERATOR.add("SparseInverse", SparseInverse, Record(SparseInverse, operator=OPERATOR))
OPERATOR.add(
    "Projected",
    Projected,
    Record(
        Projected,
        lambda op: op.shape == op.prior.shape == op.along.shape[:1] * 2,
        expanded=OPERATOR,
        prior=OPERATOR,
        along=_array("n", "k"),
        observed=_array("n", "k"),
    ),
)
OPERATOR.add(
    "LowRankUpdate",
    LowRankUpdate,
    Record(LowRankUpdate, base=OPERATOR, left=_array("n", "k"), right=_array("m", "k"), weights=_array("k")),
)
OPERATOR.add("Kronecker", Kronecker, Record(lambda factors: Kronecker(*factors), factors=Several(OPERATOR)))
OPERATOR.add(
    "SymmetricKronecker",
    SymmetricKronecker,
    Through(
        lambda op: SimpleNamespace(C=op.C, D=None if op._has_equal_factors else op.D, scale=op.scale),
        Record(SymmetricKronecker, C=OPERATOR, D=Maybe(OPERATOR), scale=NUMBER),
    ),
)
OPERATOR.add("Scaled", Scaled, Record(Scaled, operator=OPERATOR, factor=NUMBER))
OPERATOR.add(
    "Sum",
    Sum,
    Record(
        lambda terms: Sum(*terms), lambda op: {term.shape for term in op.terms} == {op.shape}, terms=Several(OPERATOR)
    ),
)
OPERATOR.add(
    "Product", Product, Record(Product, lambda op: op.left.shape[1] == op.right.shape[0], left=OPERATOR, right=OPERATOR)
)


def _congruence(W: Operator, inner: Operator) -> Operator:
    require(inner.shape == W.shape[1:] * 2, "a map does not fit its covariance")
    return inner._congruence(W)


OPERATOR.add("Congruence", Congruence, Record(_congruence, W=OPERATOR, inner=OPERATOR))
OPERATOR.add(  # an opaque operator too
    "Explicit",
    Operator,
    Through(lambda op: SimpleNamespace(matrix=op.todense()), Record(Explicit, matrix=_array("n", "m"))),
)

MATRIX_NORMAL = Record(MatrixNormal, mean=OPERATOR, cov=OPERATOR)
NORMAL = Record(
    lambda mean, _unit_cov, scale, dof: Normal._unchecked(mean, _unit_cov, scale, dof),
    lambda belief: belief._unit_cov.shape == (belief.mean.size,) * 2 and belief.scale >= 0 and belief.dof > 0,
    mean=_array(),
    unit_cov=Renamed("_unit_cov", OPERATOR),
    scale=SIZE,
    dof=SIZE,
)
