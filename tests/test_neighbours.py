"""PyLops' own arguments, and the arrays of other libraries."""

import numpy as np
import pandas as pd
import pylops
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pylops.optimization.cls_basic import CG as TheirCG
from pylops.optimization.leastsquares import normal_equations_inversion
from systems import dense, laplacian, noise, spd

import scipy_probsolve as ps
from scipy_probsolve._operators import Opaque
from scipy_probsolve.pylops import CG

OP, Y = pylops.MatrixMult(spd(30, condition=100)), noise(30)


@pytest.mark.parametrize("arguments", [(None, 5, 0.7, 1e-20), (noise(30, 1), 99, 0.7, 1e-3, True, False, (1, 1, 1))])
def test_the_solver_class_takes_pylops_arguments(arguments):
    expected, steps, cost = TheirCG(OP).solve(Y, *arguments)
    x, _, posterior = (solver := CG(OP)).solve(Y, *arguments)
    assert posterior.iterations == steps
    assert_allclose(x, expected, atol=1e-7)
    assert_allclose(solver.cost, cost, rtol=1e-4)


def test_run_overrides_niter_and_shows_the_same_steps(capsys):
    shown = []
    for solver in (TheirCG(OP), CG(OP)):
        solver.run(solver.setup(Y, None, 3, 0.0, 1e-30), 14, True, (2, 3, 5))
        shown.append([line.split()[0] for line in capsys.readouterr().out.splitlines()])
        assert solver.iiter == 14
    assert shown[0] == shown[1]
    with pytest.raises(TypeError, match="damp"):
        CG(OP).solve(Y, None, 5, True)


@pytest.mark.parametrize(
    ("engine", "options"),
    [("scipy", {"rtol": 1e-12, "tol": 1e-11}), ("pylops", {"niter": 200, "tol": 1e-22, "damp": 0.3})],
)
def test_least_squares_takes_every_argument(engine, options, capsys):
    F, D, W = pylops.MatrixMult(noise((30, 12))), pylops.FirstDerivative(12), pylops.Diagonal(np.linspace(1, 2, 30))
    arguments = F, Y, [D], noise(12), W, [noise(12, 1)], 0.2, [0.5], [D.H @ D], [3.0], engine, True
    x, info, _ = ps.least_squares(*arguments, **options)
    assert info == 0 and "residual" in capsys.readouterr().err
    assert_allclose(x, normal_equations_inversion(*arguments, **options)[0], atol=1e-8)


def test_forceflat():
    assert ps.least_squares(pylops.Identity((3, 4), forceflat=True), np.ones(12))[0].shape == (12,)
    assert ps.least_squares(pylops.Identity((3, 4)), np.ones(12))[0].shape == (3, 4)


@pytest.mark.parametrize("convert", [np.array, sp.csr_array, pd.DataFrame, np.ndarray.tolist])
@pytest.mark.parametrize("count", [1, 3])
def test_least_squares_takes_any_y(convert, count):
    F, data = noise((30, 12)), noise((30, count), 1)
    expected = np.linalg.lstsq(F, data)[0].squeeze()
    posterior = ps.least_squares(F, convert(data), maxiter=4, lookahead=2)[2]
    assert posterior.x.std.shape == expected.shape
    assert_allclose(posterior.resume(rtol=1e-12)[0], expected, atol=1e-9)


def test_least_squares_carries_the_noise_of_a_belief():
    F = noise((30, 12))
    posterior = ps.least_squares(F, ps.Normal(Y, 0.01), rtol=1e-9)[2]
    assert_allclose(posterior.x.var, 0.01 * np.linalg.inv(F.T @ F).diagonal(), rtol=0.1)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"x0": np.ones(3)}, "x0 has shape .* Op has"),
        ({"M": np.eye(3)}, "M has shape .* Op has"),
        ({"NRegs": [np.eye(3)]}, "NRegs"),
        ({"NRegs": [OP], "epsNRs": [1, 2]}, "epsNRs"),
        ({"Regs": OP}, "Regs must be a list"),
        ({"Weight": np.tril(np.ones((30, 30)))}, "Weight is not symmetric"),
        ({"Weight": -np.ones(30)}, "Weight has a negative"),
        ({"engine": "best"}, "engine"),
        ({"niter": 3}, "least_squares.* engine='pylops'"),
        ({"niter": 3, "maxiter": 4, "engine": "pylops"}, "not both"),
        ({"niter": -1, "engine": "pylops"}, "niter must"),
        ({"tol": 1.0, "atol": 0.1}, "not both"),
        ({"Regs": [np.full((1, OP.shape[1]), np.nan)]}, r"Regs\[0\] contains NaN"),
        ({"NRegs": [np.tril(np.ones((OP.shape[1],) * 2))]}, r"NRegs\[0\] is not symmetric"),
        ({"nullspace": np.ones(OP.shape[1])}, "Here A and b are .* normal equations"),
        ({"xtol": 0.1, "quantity": np.sum}, "quantity .* not a function"),
    ],
)
def test_least_squares_names_its_own_arguments(options, why):
    with pytest.raises((ValueError, TypeError), match=why):
        ps.least_squares(OP, Y, **options)


@pytest.mark.parametrize(("library", "name"), [("jax.numpy", "asarray"), ("sparse", "COO"), ("sparse", "DOK")])
def test_arrays_that_cannot_change_are_solved_as_numpys(library, name):
    convert, A, b = getattr(pytest.importorskip(library), name), laplacian(300) + sp.eye_array(300), noise(300)
    for matrix, side in ((convert(dense(A)), convert(b)), (A, convert(b)), (convert(dense(A)), b)):
        x, info, _ = ps.cg(matrix, side)
        assert info == 0 and type(x) is np.ndarray
        assert_allclose(A @ x, b, atol=1e-3)


def test_a_matrix_that_requires_a_gradient():
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="A requires a gradient"):
        ps.cg(torch.eye(3, requires_grad=True), torch.ones(3))


def test_tables_and_beliefs():
    belief = ps.Normal(np.ones(3), pd.Series([4.0, 4, 4]))
    assert (belief @ pd.Series([1.0, 0, 0])).std == 2
    assert_allclose((pd.Series([1.0, 2, 3]) * belief).std, [2, 4, 6])
    assert_allclose(belief.transform(pd.DataFrame(np.eye(3))).std, 2)
    with pytest.raises(TypeError, match="transform"):
        pd.DataFrame(np.eye(3)) @ belief


def test_a_matmat_is_told_from_a_loop_whatever_it_raises():
    def own(X):
        raise ValueError("need at least one array to concatenate")

    def takes_blocks(**products):
        return Opaque(sla.LinearOperator((2, 2), lambda x: x, dtype=float, **products))._takes_blocks(np.ones(2))

    assert takes_blocks(matmat=own) and not takes_blocks()


def test_operators_take_batches():
    C, D, X = noise((2, 3)), noise((4, 5), 1), noise((6, 7, 15, 2), 2)
    operator, matrix = ps.Kronecker(C, D), np.kron(C, D)
    assert_allclose(operator @ X, matrix @ X)
    assert_allclose(operator.matvec(X[..., 0]), X[..., 0] @ matrix.T)
    assert_allclose(operator.rmatmat(matrix @ X), matrix.T @ matrix @ X)
    assert_allclose((matrix @ X).mT @ operator, (matrix @ X).mT @ matrix)


def test_a_volume_shows_a_slice_with_both_errors_on_one_scale():
    belief = ps.Normal(noise((5, 3, 4)), 0.01)
    ax = ps.plot.solution(belief, belief.mean + 3, ax=Figure().subplots(1, 3))
    assert_allclose(ax[0].images[0].get_array(), belief.mean[2])
    assert ax[1].images[0].get_clim() == ax[2].images[0].get_clim() == pytest.approx((0, 3))


def test_a_step_updates_x_in_place():
    x = (solver := CG(OP)).setup(Y)
    for _ in range(4):
        solver.step(x)
    assert_allclose(x, ps.cg(OP, Y, maxiter=4)[0])


def test_transposed_images_are_refused():
    with pytest.raises(ValueError, match="y has shape"):
        ps.least_squares(pylops.Identity((3, 4)), np.ones((4, 3)))
    with pytest.raises(ValueError, match="truth has shape"):
        ps.plot.solution(ps.Normal(np.ones((3, 4)), 1.0), np.ones((4, 3)), ax=Figure().subplots(1, 3))


@pytest.mark.parametrize(
    ("call", "why"),
    [
        (lambda: CG(pylops.Identity(3)).finalize(), "call setup first"),
        (lambda: CG(pylops.Identity(3)).solve(np.ones(4)), "Here A is Op, and b is y"),
        (lambda: CG(pylops.Identity(3)).solve(np.ones(3), tol=1.0, atol=1e-9), "not both"),
        (lambda: ps.least_squares(np.eye(3), np.ones(3), [sla.LinearOperator((3, 3), np.copy)]), r"Regs\[0\] cannot"),
        (lambda: ps.InverseOperator(np.eye(3), sla.cg) @ np.ones(3), "solver must return .* a posterior"),
        (lambda: ps.cg(np.eye(3), ps.cg(np.eye(3), np.ones(3))[2]), "b is a Posterior; give .*posterior.x"),
        (lambda: ps.Normal(np.ones(3), np.ones(2)), "cov holds 2 variances, but there are 3"),
    ],
)
def test_a_mistake_is_named_in_the_callers_words(call, why):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=why):
        call()


def test_niter_may_be_none():
    assert_allclose(ps.least_squares(np.eye(3), np.ones(3), engine="pylops", niter=None)[0], 1)
