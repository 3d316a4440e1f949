"""Learning from one solve for the next, and the libraries that call our solvers."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyamg
import pylops
import pytest
import scipy.linalg as la
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import skfem
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from skfem.models.poisson import laplace, unit_load
from systems import Counted, distance, exact, gram, jacobi, laplacian, noise, residual, spd, varied

import scipy_probsolve as ps

GRID = varied(laplacian(20, 20))


@pytest.mark.parametrize(
    ("matrix", "M"),
    [(GRID, None), (GRID, jacobi(GRID)), (gram(400), None), (-varied(laplacian(20, 20), spread=1 + 1j), None)],
)
def test_later_solves_need_far_fewer_products_and_stay_calibrated(matrix, M):
    ours, theirs, ratios = Counted(matrix), Counted(matrix), []
    inverse = ps.InverseOperator(ours, rtol=1e-7, M=M)
    for b in noise((20, 400)):
        x = inverse @ b
        sla.cg(theirs, b, rtol=1e-7, M=M)
        assert residual(matrix, x, b) <= 1e-7
        ratios.append(inverse.posterior.error() / np.linalg.norm(x - exact(matrix, b)))
    assert ours.products < theirs.products / 2.5
    assert np.mean(abs(np.log(ratios)) < np.log(3)) >= 0.8


def test_a_prior_by_hand_does_the_same(form):
    A, posterior = form(GRID), None
    inverse = ps.InverseOperator(A)
    for b in noise((4, 400)):
        x, _, posterior = ps.cg(A, b, prior=posterior)
        assert residual(GRID, inverse @ b, b) <= 1e-5
    assert posterior.matvecs <= 1.3 * inverse.posterior.matvecs
    _, info, again = ps.cg(A, 3 * b, prior=posterior, rtol=2e-5)
    assert (info, again.iterations) == (0, 0)
    assert 0.1 < again.error() / np.linalg.norm(3 * x - exact(GRID, 3 * b)) < 10


@pytest.mark.parametrize("rtol", [1e-5, 1e-9])
def test_time_stepping_gains_on_a_sparse_matrix_too(backend, rtol):
    A, u, products = sp.csr_array(30 * laplacian(30, 30) + sp.eye_array(900)), np.zeros(900), []
    inverse = ps.InverseOperator(A, rtol=rtol)
    for step in range(40):
        u = inverse @ (u + np.exp(-((np.linspace(-3, 3, 900) - step / 100) ** 2)))
        products.append((inverse.posterior.iterations, inverse.posterior.matvecs))
    assert np.all(np.max(products[-10:], axis=0) < np.divide(products[0], (4, 2)))


@given(
    st.sampled_from([1e-12, 1e-7, 1e-5, 1e-3, 1.0]),
    st.sampled_from([1.0, -1.0, 1e100, 1e-100]),
    st.sampled_from([Counted, sp.csr_array, sp.csr_array.toarray]),
    st.sampled_from([None, 0.0, 1.0]),
)
def test_a_prior_from_another_matrix_misleads_nobody(change, scale, form, reused):
    prior = ps.cg(form(GRID), noise(400, 1), rtol=1e-10)[2]
    prior = ps.cg(form(GRID), noise(400, 2), rtol=1e-10, prior=prior)[2]
    A, b = scale * varied(GRID, 1, spread=change), noise(400, 3) if reused is None else noise(400, 2) + reused
    x, info, posterior = ps.cg(form(A), b, rtol=1e-8, prior=prior)
    assert info == 0
    assert residual(A, x, b) <= 1e-8
    assert posterior.error() > np.linalg.norm((x - exact(A, b)) * scale) / abs(scale) / 10

    alone = ps.cg(form(A), b, rtol=1e-8)[2].iterations
    assert posterior.iterations < 1.1 * alone
    if scale == 1 and reused == 0 and change < 1:  # its solution still helps
        assert posterior.iterations < 0.8 * alone


@pytest.mark.parametrize("form", [Counted, sp.csr_array])
def test_a_prior_from_a_nearby_matrix_saves_most_steps(form):
    A, b = varied(GRID, 1, spread=1e-7), noise(400)
    prior = ps.cg(form(GRID), b, rtol=1e-10)[2]
    assert ps.cg(form(A), b, rtol=1e-8, prior=prior)[2].iterations < prior.iterations / 4


@pytest.mark.parametrize("change", [1e-5, 1e-2, 1.0])
def test_a_stale_basis_that_passes_the_check_is_given_up(change):
    ours, other, b = Counted(GRID), varied(GRID, 1, spread=change), noise(400, 1)
    prior = ps.cg(ours, noise(400), memory=100)[2]
    switching = sla.LinearOperator(GRID.shape, lambda v: (ours if ours.products < checked else other) @ v, dtype=float)
    checked = ours.products + 1
    x, info, posterior = ps.cg(switching, b, prior=prior, rtol=1e-9)
    assert info == 0
    assert residual(other, x, b) <= 1e-9
    assert posterior.error() > np.linalg.norm(x - exact(other, b)) / 10
    # Beyond the steps: the check, the start, the restart without the basis, and the last residual.
    assert posterior.matvecs >= posterior.iterations + (4 if change < 1 else 3)
    assert posterior.iterations < 1.1 * ps.cg(Counted(other), b, rtol=1e-9)[2].iterations


def test_a_matrix_that_changes_in_place(compiled):
    A = varied(laplacian(100, 100), spread=0.1)
    inverse = ps.InverseOperator(A, rtol=1e-8)
    for b in noise((3, 10_000)):
        assert residual(A, inverse @ b, b) <= 1e-8
        A.setdiag(A.diagonal() * 2)


@pytest.mark.parametrize(
    ("solve", "helps"),
    [
        (lambda b: ps.cg(GRID.astype("f"), b.astype("f"), rtol=1e-3), "none"),
        (lambda b: ps.cg(GRID, 1j * b), "complex"),
        (lambda b: ps.cg(GRID * 1e200, b, prior=ps.cg(GRID * 1e200, b + 0.1)[2]), "none"),
        (lambda b: ps.cg(GRID, noise((400, 3))), "all"),
        (lambda b: ps.cg(GRID, 0 * b), "none"),
        (lambda b: ps.cg(GRID - sp.eye_array(400), b, maxiter=3000), "none"),
        (lambda b: ps.problinsolve(GRID, b, policy="pivoted", maxiter=20), "all"),
    ],
)
def test_priors_of_other_types_and_solvers(solve, helps):
    A, b = Counted(GRID), noise(400)
    prior = solve(b)[2]
    for side in (noise(400, 1), noise(400, 1, complex), noise((400, 2), 1)):
        x, info, posterior = ps.cg(A, side, prior=prior, rtol=1e-9)
        assert info == 0
        assert residual(GRID, x, side) <= 1e-9
        uninformed = ps.cg(A, side, prior=ps.cg(GRID, 0 * b)[2], rtol=1e-9)[2]
        # A basis that does not fit this A to rounding is dropped, and these sides are unlike the earlier one.
        is_used = helps == "all" or (helps == "complex" and np.iscomplexobj(side))
        assert (posterior.iterations < 0.96 * uninformed.iterations) == is_used
    assert ps.cg(Counted(GRID.astype("f")), b.astype("f"), prior=prior, rtol=1e-3)[1] == 0
    with pytest.raises(ValueError, match="400 unknowns"):
        ps.cg(np.eye(3), np.ones(3), prior=prior)


def test_a_zero_right_hand_side_forgets_nothing():
    inverse, steps = ps.InverseOperator(Counted(GRID)), []
    for b in [*noise((3, 400)), np.zeros(400), noise(400, 1)]:
        inverse @ b
        steps.append(inverse.posterior.iterations)
    assert steps[-1] < min(1.2 * steps[2], steps[0] / 2)


def test_memory_stops_growing():
    inverse, held = ps.InverseOperator(Counted(laplacian(40, 40))), []
    tracemalloc.start()
    for b in noise((12, 1600)):
        inverse @ b
        held.append(tracemalloc.get_traced_memory()[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert held[-1] < 1.1 * max(held[:4])
    assert peak < 3000 * b.nbytes


@pytest.mark.parametrize("solver", [ps.cg, ps.problinsolve, ps.bayescg])
def test_it_is_a_linear_operator(solver):
    A, X = spd(12), noise((12, 3))
    inverse, H = ps.InverseOperator(A, solver, rtol=1e-11), la.inv(A)
    assert inverse.posterior is None
    for operator, expected in [
        (inverse, H),
        (inverse.H, H),
        (sla.aslinearoperator(A) @ inverse, np.eye(12)),
        (pylops.MatrixMult(A) @ inverse, np.eye(12)),
        (inverse @ pylops.MatrixMult(A) + inverse, np.eye(12) + H),
        (pickle.loads(pickle.dumps(inverse)), H),
    ]:
        assert_allclose(operator @ X, expected @ X, atol=1e-9)
        assert_allclose(operator @ X[:, 0], expected @ X[:, 0], atol=1e-9)
    assert_allclose(ps.Kronecker(inverse, inverse) @ A.ravel(), H.ravel(), atol=1e-9)


def test_the_adjoint_of_an_asymmetric_inverse():
    A, v = noise((9, 9)), noise(9, 1)
    assert_allclose(ps.InverseOperator(A, ps.problinsolve, policy="unit", rtol=1e-10).H @ v, la.solve(A.T, v))


def test_a_failed_solve_raises_and_bad_options_do_so_at_once():
    with pytest.raises(np.linalg.LinAlgError, match="limit of 2 iterations"):
        ps.InverseOperator(GRID, maxiter=2) @ noise(400)
    with pytest.raises(TypeError, match="rtol"):
        ps.InverseOperator(GRID, tol=1e-3)


def test_in_eigsh(form):
    mass, start = sp.csr_array(sp.eye_array(400) + 0.1 * laplacian(20, 20)), noise(400)
    lowest = sla.eigsh(GRID, 3, sigma=0, OPinv=ps.InverseOperator(form(GRID), rtol=1e-10), v0=start)[0]
    assert_allclose(np.sort(lowest), la.eigvalsh(GRID.toarray())[:3])
    highest = sla.eigsh(GRID, 3, mass, Minv=ps.InverseOperator(form(mass), rtol=1e-10), v0=start)[0]
    assert_allclose(np.sort(highest), la.eigvalsh(GRID.toarray(), mass.toarray())[-3:])


def test_shared_between_threads(form):
    inverse, sides = ps.InverseOperator(form(GRID), rtol=1e-9), noise((16, 400))
    with ThreadPoolExecutor(4) as pool:
        assert distance(np.transpose(list(pool.map(inverse.matvec, sides))), exact(GRID, sides.T)) < 1e-7


def test_in_and_with_pyamg():
    A, b, residuals = pyamg.gallery.poisson((40, 40), format="csr"), noise(1600), []
    levels, solver = pyamg.smoothed_aggregation_solver(A), ps.scipy_style(ps.cg)
    x = levels.solve(b, tol=1e-9, accel=solver, residuals=residuals)
    assert residual(A, x, b) <= 1e-9
    assert len(residuals) == solver.posterior.iterations + 1
    assert_allclose(ps.cg(A, b, M=levels.aspreconditioner(), rtol=1e-9)[0], x)


def test_in_scikit_fem():
    basis = skfem.Basis(skfem.MeshTri().refined(4), skfem.ElementTriP1())
    system = skfem.condense(laplace.assemble(basis), unit_load.assemble(basis), D=basis.get_dofs())
    x = skfem.solve(*system, solver=skfem.solver_iter_krylov(ps.scipy_style(ps.cg), rtol=1e-10))
    assert_allclose(x, skfem.solve(*system), atol=1e-10)


def test_in_a_pylops_inversion():
    from pylops.optimization.cls_leastsquares import NormalEquationsInversion

    inversion = NormalEquationsInversion(pylops.MatrixMult(noise((30, 20))))
    inversion.setup(noise(30, 1), [pylops.FirstDerivative(20)], epsI=0.1)
    x, info = ps.scipy_style(ps.cg, rtol=1e-10)(inversion.Op_normal, inversion.y_normal)
    assert info == 0
    assert_allclose(x, inversion.run(None, rtol=1e-10)[0], atol=1e-8)
