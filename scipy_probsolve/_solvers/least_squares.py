"""Regularised least squares, by conjugate gradients."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import (
    Array,
    all_finite,
    by_parts,
    cast,
    floating,
    is_complex,
    is_device_array,
    namespace,
    numpy_dtype,
    on_device_of,
)
from .._beliefs.derived import Derived
from .._beliefs.normal import Normal
from .._operators import Diagonal, MatrixLike, Opaque, Operator, Stored, as_operator
from .._operators.base import is_operator
from .._operators.normal_equations import NormalEquations, Term
from .._operators.structure import require_hermitian
from .assembled import named_preconditioner
from .cg import cg
from .column_scaling import column_scaling
from .options import count, naming, reject_unknown, tolerance, with_pylops_tol
from .posterior import Result
from .problem import checked_array

NORMAL_EQUATIONS = "Here A and b are the matrix and the right-hand side of the normal equations."
PLAIN_ASYMMETRY = 1e-3  # a weight whose product is an inexact solve has less


def least_squares(
    Op: MatrixLike,
    y: Array,
    Regs: Sequence[MatrixLike] | None = None,
    x0: Array = None,
    Weight: MatrixLike = None,
    dataregs: Sequence[Array] | None = None,
    epsI: float = 0.0,
    epsRs: Sequence[float] | None = None,
    NRegs: Sequence[MatrixLike] | None = None,
    epsNRs: Sequence[float] | None = None,
    engine: str = "scipy",
    show: bool = False,
    **options: Any,
) -> Result:
    """Minimise ``‖Op x − y‖² + epsI² ‖x‖² + Σ epsR² ‖Reg x − datareg‖² + Σ epsNR² xᴴ NReg x`` with `cg`.

    The arguments are those of PyLops' ``normal_equations_inversion``. The posterior describes the distance from x
    to the exact minimiser, which is the solver's error. It says nothing of the noise in the data, unless y is a belief.

    Columns in different units are evened out, unless `M` is given. Where the minimiser is not unique, x is the one
    nearest to `x0`: by default, the one of least norm.

    Parameters
    ----------
    Op : array, sparse matrix or operator with an adjoint, shape (K, N)
        The forward map. If it has ``dims``, x and its error bars come in that shape, unless it has ``forceflat``.
    y : array with K entries or of shape (K, k), or Normal
        The data, or k sets of them. Of a belief, ``posterior.x`` includes the uncertainty.
    Regs : sequence of operators, optional
        The regularisers.
    x0 : array with N entries, optional
        Where to start.
    Weight : array, sparse matrix or operator, shape (K, K), optional
        Makes the first term ``(Op x − y)ᴴ Weight (Op x − y)``. On one process, a vector stands for its
        diagonal matrix.
    dataregs : sequence of arrays, optional
        What each regulariser should give. The default is zero.
    epsI : float, optional
        The damping.
    epsRs : sequence of float, optional
        The weight of each regulariser. The default is 1.
    NRegs, epsNRs : sequences, optional
        Hermitian, positive semidefinite operators to add to the normal equations, and their weights. The default is 1.
    engine : {"scipy", "pylops"}, optional
        It only says whose keywords `options` may hold: SciPy's ``tol``, which is `atol`; or PyLops' ``niter``, ``damp``
        and ``tol``, which bounds the squared residual. With either, the defaults are those of `cg`.
    show : bool, optional
        Show a progress bar.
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
    for name, value in {"Regs": Regs, "NRegs": NRegs, "epsRs": epsRs, "epsNRs": epsNRs}.items():
        if is_operator(value) or np.isscalar(value):
            raise TypeError(f"{name} must be a list, even of one")
    Regs, NRegs, damping = list(Regs or ()), list(NRegs or ()), tolerance(epsI, "epsI")
    weights, normal_weights = _squares(epsRs, "epsRs", Regs, "Regs"), _squares(epsNRs, "epsNRs", NRegs, "NRegs")
    dataregs = [None] * len(Regs) if dataregs is None else dataregs
    if len(dataregs) != len(Regs):
        raise ValueError(f"there are {len(Regs)} Regs and {len(dataregs)} dataregs")
    options, damp = _in_own_words(options, engine, show)
    shift = damping**2 + damp
    if hasattr(Op, "base_comm") or hasattr(y, "base_comm"):
        from . import ranks

        misfits = [ranks.Misfit(Op, Weight, 1.0, y, ("Op", "Weight", "y"))]
        for i, (Reg, weight, target) in enumerate(zip(Regs, weights, dataregs, strict=True)):
            misfits.append(ranks.Misfit(Reg, None, weight, target, (f"Regs[{i}]", "", f"dataregs[{i}]")))
        for i, (NReg, weight) in enumerate(zip(NRegs, normal_weights, strict=True)):
            misfits.append(ranks.Misfit(None, NReg, weight, None, ("", f"NRegs[{i}]", "")))
        with naming(NORMAL_EQUATIONS):
            return ranks.solve(misfits + [ranks.Misfit(None, None, shift, None)] * bool(shift), x0, options)

    forward, belief = as_operator(Op, "Op"), y if isinstance(y, Normal) else None
    n, data = forward.shape[1], _data(y if belief is None else belief.mean, forward, "y", may_be_many=True)
    shape, expected = tuple(np.shape(y)), tuple(getattr(Op, "dimsd", ()))
    if data.ndim == 1 and len(expected) > 1 and sum(n > 1 for n in shape) > 1 and shape != expected:
        raise ValueError(f"y has shape {shape}, but Op gives data of shape {expected}")
    terms = [Term(forward, forward.H, _weight(Weight, forward), data)]
    if isinstance(terms[0].weight, Operator) and not is_device_array(data):
        require_hermitian(terms[0].weight, "Weight", PLAIN_ASYMMETRY)
    for i, (Reg, weight, target) in enumerate(zip(Regs, weights, dataregs, strict=True)):
        regulariser = as_operator(Reg, f"Regs[{i}]")
        if regulariser.shape[1] != n:
            raise ValueError(f"Regs[{i}] has {regulariser.shape[1]} columns, but Op has {n}")
        if isinstance(regulariser, Stored) and not all_finite(regulariser.stored_values()):
            raise ValueError(f"Regs[{i}] contains NaN or infinity")
        target = None if target is None else _data(target, regulariser, f"dataregs[{i}]")
        terms.append(Term(regulariser, regulariser.H, weight, target))
    identity, is_real = (
        Diagonal(on_device_of(data, np.ones(n, np.float32))),
        not (is_complex(data) or is_complex(forward)),
    )
    for i, (NReg, weight) in enumerate(zip(NRegs, normal_weights, strict=True)):
        if (normal := as_operator(NReg, f"NRegs[{i}]")).shape != (n, n):
            raise ValueError(f"NRegs[{i}] has shape {normal.shape}, but Op has {n} columns")
        if not is_device_array(data):
            require_hermitian(normal, f"NRegs[{i}]", PLAIN_ASYMMETRY)
        terms.append(Term(identity, identity, (normal if is_real else _for_complex(normal))._scaled(weight), None))
    terms += [Term(identity, identity, shift, None)] * bool(shift)
    if not is_real:
        terms[1:] = [term._replace(F=_for_complex(term.F), adjoint=_for_complex(term.adjoint)) for term in terms[1:]]
    equations = NormalEquations(terms, (n,) if getattr(Op, "forceflat", None) else tuple(getattr(Op, "dims", (n,))))
    b, precision = equations.right_hand_side(), equations.dtype
    if not all_finite(b):
        raise ValueError("the product of Op's adjoint and y is not finite: Op or Weight contains NaN or infinity")
    if not (x0 is None or isinstance(x0, str)) and math.prod(np.shape(x0)) not in (n, math.prod(b.shape)):
        raise ValueError(f"x0 has shape {np.shape(x0)}, but Op has {n} columns")
    if not isinstance(M := options.get("M"), str | None) and tuple(np.shape(M)) != (n, n):
        raise ValueError(f"M has shape {np.shape(M)}, but Op has {n} columns")
    if options.get("nullspace") is None and not is_device_array(b):
        with naming(NORMAL_EQUATIONS):
            options["M"] = _preconditioner(equations, M, shift > 0, options.get("maxiter"))
    if equations.dtype != precision:
        equations.terms = [term.in_precision(equations.dtype) for term in terms]
        b = equations.right_hand_side()
    if belief is not None:
        back = forward.H if Weight is None else forward.H @ terms[0].weight
        b = Derived(b, belief.transform(back)._terms)
    with naming(NORMAL_EQUATIONS):
        return cg(equations, b, x0, **options)


def _squares(values: Sequence[float] | None, name: str, operators: Sequence[MatrixLike], of: str) -> list[float]:
    if values is not None and len(values) != len(operators):
        raise ValueError(f"there are {len(operators)} {of} and {len(values)} {name}")
    return [1.0 if values is None else tolerance(values[i], f"{name}[{i}]") ** 2 for i in range(len(operators))]


def _in_own_words(options: dict[str, Any], engine: str, show: bool) -> tuple[dict[str, Any], float]:
    """Return the keywords for `cg`, and what PyLops' ``damp`` adds to the diagonal."""
    if engine not in ("scipy", "pylops"):
        raise ValueError(f"engine must be 'scipy' or 'pylops', not {engine!r}")
    options, damp = {"progress": show, **options}, 0.0
    if engine == "pylops":
        damp, tol = tolerance(options.pop("damp", 0.0), "damp"), options.pop("tol", None)
        options = with_pylops_tol(tol, {k: v for k, v in options.items() if k not in ("preallocate", "itershow")})
        if "niter" in options:
            if "maxiter" in options:
                raise TypeError("give niter or maxiter, not both")
            niter = options.pop("niter")
            options["maxiter"] = None if niter is None else count(niter, "niter")
    elif theirs := sorted(options.keys() & {"niter", "damp"}):
        raise TypeError(f"least_squares() takes {theirs[0]} only with engine='pylops'")
    elif "tol" in options:
        if "atol" in options:
            raise TypeError("give tol or atol, not both")
        options["atol"] = options.pop("tol")
    reject_unknown("least_squares", dict.fromkeys(options.keys() - inspect.signature(cg).parameters.keys()))
    return options, damp


def _weight(Weight: MatrixLike, forward: Operator) -> Operator | float:
    if Weight is None:
        return 1.0
    weight = Diagonal(_data(Weight, forward, "Weight")) if np.ndim(Weight) == 1 else as_operator(Weight, "Weight")
    if weight.shape != forward.shape[:1] * 2:
        raise ValueError(f"Weight has shape {weight.shape}, but Op has {forward.shape[0]} rows")
    if isinstance(weight, Diagonal) and weight._like is None and np.any(weight.values.real < 0):
        raise ValueError("Weight has a negative entry")
    return weight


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
        return by_parts(self.real.apply, X) if is_complex(X) else self.real.apply(X)


def _for_complex(operator: Operator) -> Operator:
    return _ByParts(operator) if isinstance(operator, Opaque) and operator.dtype.kind != "c" else operator


def _data(values: Array, operator: Operator, name: str, may_be_many: bool = False) -> Array:
    values, rows = checked_array(values, name), operator.shape[0]
    is_many = may_be_many and values.ndim == 2 and values.shape[0] == rows and values.shape[1] > 1
    if not is_many and math.prod(values.shape) != rows:
        raise ValueError(f"{name} has shape {tuple(values.shape)}, but its operator has {rows} rows")
    if not all_finite(values):
        raise ValueError(f"{name} contains NaN or infinity")
    values = cast(values, floating(numpy_dtype(values)), copy=True)
    return values if is_many else namespace(values).reshape(values, (-1,))
