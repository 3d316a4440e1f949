"""Fast linear solvers for SciPy and PyLops that say how wrong their answer is."""

from ._beliefs.matrix_normal import MatrixNormal
from ._beliefs.normal import Normal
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
from ._posterior import Posterior
from ._solvers.cg import cg
from ._solvers.general import bayescg, problinsolve
from ._solvers.inverse import InverseOperator, scipy_style
from ._solvers.policies import PolicyState
from ._solvers.run import ConvergenceWarning
from ._solvers.watching import IntermediateResult

__version__ = "0.1.0"
