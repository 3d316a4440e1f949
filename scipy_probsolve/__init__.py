"""Fast linear solvers for SciPy and PyLops that say how wrong their answer is."""

from . import plot
from ._beliefs.matrix_normal import MatrixNormal
from ._beliefs.normal import Normal
from ._functions.public import inverse_diagonal, inverse_trace, logdet
from ._operators import (
    Kronecker,
    LowRankUpdate,
    Operator,
    SkewKronecker,
    SkewProjection,
    SymmetricKronecker,
    SymmetricProjection,
    as_operator,
)
from ._solvers.cg import cg
from ._solvers.general import bayescg, problinsolve
from ._solvers.inverse import InverseOperator, scipy_style
from ._solvers.least_squares import least_squares
from ._solvers.policies import PolicyState
from ._solvers.posterior import Posterior
from ._solvers.preconditioner import preconditioner
from ._solvers.solve import ConvergenceWarning
from ._solvers.watching import IntermediateResult
from .diagnostics import Calibration, check_calibration

__version__ = "0.1.0"

__all__ = [
    "Calibration",
    "ConvergenceWarning",
    "IntermediateResult",
    "InverseOperator",
    "Kronecker",
    "LowRankUpdate",
    "MatrixNormal",
    "Normal",
    "Operator",
    "PolicyState",
    "Posterior",
    "SkewKronecker",
    "SkewProjection",
    "SymmetricKronecker",
    "SymmetricProjection",
    "as_operator",
    "bayescg",
    "cg",
    "check_calibration",
    "inverse_diagonal",
    "inverse_trace",
    "least_squares",
    "logdet",
    "plot",
    "preconditioner",
    "problinsolve",
    "scipy_style",
]
