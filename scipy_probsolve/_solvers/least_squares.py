"""Regularised least squares, by conjugate gradients."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Array, all_finite, floating, is_complex, is_device_array, namespace, numeric, on_device_of
from .._operators import Diagonal, MatrixLike, Opaque, Operator, as_operator
from .._operators.normal_equations import NormalEquations, Term
from .assembled import named_preconditioner
from .cg import cg
from .column_scaling import column_scaling
from .options import count, tolerance
from .posterior import Result


def least_squares(
    Op: MatrixLike,
    y: Array,
    Regs: Sequence[MatrixLike] | None = None,
    x0: Array = None,
    *,
    Weight: MatrixLike = None,
    dataregs: Sequence[Array] | None = None,
    epsI: float = 0.0,
    epsRs: Sequence[float] | None = None,
    **options: Any,
) -> Result:
    """Minimise ``‖Op x − y‖² + epsI² ‖x‖² + Σ epsR² ‖Reg x − datareg‖²`` with `cg`.

    The arguments are those of PyLops' ``normal_equations_inversion``. The posterior describes the distance from x
    to the exact minimiser, which is the solver's error. It says nothing of the noise in the data.

    Columns in different units are evened out, unless `M` is given. Where the minimiser is not unique, x is the one
    nearest to `x0`: by default, the one of least norm.

    Parameters
    ----------
    Op : array, sparse matrix or operator with an adjoint, shape (K, N)
        The forward map. If it has ``dims``, x and its error bars come in that shape.
    y : array with K entries
        The data.
    Regs : sequence of operators, optional
        The regularisers.
    x0 : array with N entries, optional
        Where to start.
    Weight : array, sparse matrix or operator, shape (K, K), optional
        Makes the first term ``(Op x − y)ᴴ Weight (Op x − y)``. A vector stands for its diagonal matrix.
    dataregs : sequence of arrays, optional
        What each regulariser should give. The default is zero.
    epsI : float, optional
        The damping.
    epsRs : sequence of float, optional
        The weight of each regulariser. The default is 1.
    **options
        The keywords of `cg`. They apply to the normal equations.

    Returns
    -------
    x, info, posterior
        As for `cg`.

    Examples
    --------
    >>> x, info, posterior = ps.least_squares(np.ones((3, 1)), [1.0, 2.0, 5.0], epsI=1.0)
    >>> x, info
    (array([2.]), 0)
    """
    forward, Regs = as_operator(Op, "Op"), list(Regs or ())
    epsRs, dataregs = (
        [1.0] * len(Regs) if epsRs is None else epsRs,
        [None] * len(Regs) if dataregs is None else dataregs,
    )
    if not len(Regs) == len(epsRs) == len(dataregs):
        raise ValueError(f"there are {len(Regs)} Regs, {len(epsRs)} epsRs and {len(dataregs)} dataregs")
    weight: Operator | float = 1.0
    if Weight is not None:
        weight = Diagonal(_data(Weight, forward, "Weight")) if np.ndim(Weight) == 1 else as_operator(Weight, "Weight")
    if isinstance(weight, Operator) and weight.shape != forward.shape[:1] * 2:
        raise ValueError(f"Weight has shape {weight.shape}, but Op has {forward.shape[0]} rows")
    terms = [Term(forward, forward.H, weight, _data(y, forward, "y"))]
    for i, (Reg, eps, target) in enumerate(zip(Regs, epsRs, dataregs, strict=True)):
        regulariser = as_operator(Reg, f"Regs[{i}]")
        if regulariser.shape[1] != forward.shape[1]:
            raise ValueError(f"Regs[{i}] has {regulariser.shape[1]} columns, but Op has {forward.shape[1]}")
        data = None if target is None else _data(target, regulariser, f"dataregs[{i}]")
        terms.append(Term(regulariser, regulariser.H, tolerance(eps, f"epsRs[{i}]") ** 2, data))
    if damping := tolerance(epsI, "epsI"):
        identity = Diagonal(on_device_of(terms[0].data, np.ones(forward.shape[1], np.float32)))
        terms.append(Term(identity, identity, damping**2, None))
    if forward.dtype.kind == "c" or is_complex(terms[0].data):
        terms[1:] = [term._replace(F=_for_complex(term.F), adjoint=_for_complex(term.adjoint)) for term in terms[1:]]
    dims = tuple(getattr(Op, "dims", forward.shape[1:]))
    equations = NormalEquations(terms, dims)
    b, precision = equations.pulled_back(equations.misfits(None)), equations.dtype
    if not all_finite(b):
        raise ValueError("the product of Op's adjoint and y is not finite: Op or Weight contains NaN or infinity")
    if options.get("nullspace") is None and not is_device_array(b):
        options["M"] = _preconditioner(equations, options.get("M"), damping > 0, options.get("maxiter"))
    if equations.dtype != precision:
        equations.terms = [term.in_precision(equations.dtype) for term in terms]
        b = equations.pulled_back(equations.misfits(None))
    return cg(equations, namespace(b).reshape(b, dims), x0, **options)


def _preconditioner(equations: NormalEquations, M: MatrixLike, is_definite: bool, maxiter: object) -> MatrixLike:
    if isinstance(M, str) and (built := named_preconditioner(equations, M, is_definite)) is not None:
        return built
    if M is None or (isinstance(M, str) and M == "auto"):
        return column_scaling(equations, is_definite, math.inf if maxiter is None else count(maxiter, "maxiter")) or M
    return M


class _ByParts(Operator):
    """A real operator, applied to the real and the imaginary part apart: PyLops' real operators take nothing else."""

    def __init__(self, real: Operator) -> None:
        super().__init__(real.dtype, real.shape, real._like)
        self.real = real

    def apply(self, X: Array) -> Array:
        xp = namespace(X)
        return self.real.apply(xp.real(X)) + 1j * self.real.apply(xp.imag(X)) if is_complex(X) else self.real.apply(X)


def _for_complex(operator: Operator) -> Operator:
    return _ByParts(operator) if isinstance(operator, Opaque) and operator.dtype.kind != "c" else operator


def _data(values: Array, operator: Operator, name: str) -> Array:
    values = values if is_device_array(values) else numeric(np.asarray(values))
    if math.prod(values.shape) != operator.shape[0]:
        raise ValueError(f"{name} has shape {tuple(values.shape)}, but its operator has {operator.shape[0]} rows")
    if not all_finite(values):
        raise ValueError(f"{name} contains NaN or infinity")
    return namespace(values).reshape(
        values if is_device_array(values) else values.astype(floating(values.dtype)), (-1,)
    )
