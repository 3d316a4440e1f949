"""Runs that look better than they are: penalised rows, mixed units, and short or erratic convergence."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
import skfem
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.spatial.distance import cdist
from skfem.models.poisson import laplace, unit_load
from systems import Counted, coverage, distance, exact, jacobi, laplacian, noise, residual, spd, varied

import scipy_probsolve as ps


def poisson():
    """Return the stiffness matrix and the load, the values on the boundary, and its nodes."""
    basis = skfem.Basis(skfem.MeshTri().refined(4), skfem.ElementTriP1())
    return laplace.assemble(basis), unit_load.assemble(basis), 1 + basis.doflocs[0], basis.get_dofs().all()


K, LOAD, VALUES, BOUNDARY = poisson()
SOLUTION = skfem.solve(*skfem.condense(K, LOAD, x=VALUES, D=BOUNDARY))


def penalised(penalty):
    return skfem.penalize(K, LOAD, x=VALUES, D=BOUNDARY, epsilon=1 / penalty)


@pytest.mark.parametrize("penalty", [1e10, 1e30])
@pytest.mark.parametrize("has_M", [False, True])
def test_a_penalty_does_not_fool_the_error_tolerance(form, penalty, has_M):
    A, b = penalised(penalty)
    x, info, _ = ps.cg(form(A), b, M=jacobi(A) if has_M else None, xtol=1e-8)
    assert info == 0
    assert distance(x, SOLUTION) < 1e-8


@pytest.mark.parametrize("penalty", [1e10, 1e30])
@pytest.mark.parametrize("options", [{}, {"lookahead": 0}, {"maxiter": 1}])
def test_a_penalty_does_not_fool_the_error_bars(form, penalty, options):
    A, b = penalised(penalty)
    x, _, posterior = ps.cg(form(A), b, **options)
    assert distance(x, SOLUTION) > 0.5
    assert coverage(posterior.x, SOLUTION) > 0.9 or options
    assert coverage(posterior.x, SOLUTION, 0.99) > 0.9
    assert posterior.error() > np.linalg.norm(x - SOLUTION) / 4 or options


def test_a_penalty_is_no_reason_to_stall(form):
    A, b = penalised(1e30)
    assert distance(ps.cg(form(A), b, M=jacobi(A), rtol=0)[0], SOLUTION) < 1e-13


def test_a_start_that_meets_the_penalty_is_not_taken_for_the_solution(form):
    A, b = penalised(1e20)
    start = np.zeros_like(b)
    start[BOUNDARY] = VALUES[BOUNDARY]
    x, info, _ = ps.cg(form(A), b, start, xtol=1e-6)
    assert info == 0
    assert distance(x, SOLUTION) < 1e-6


@given(st.floats(0, 11), st.sampled_from([1e-3, 1e-6]), st.integers(0, 9))
def test_identity_rows_beside_a_stiff_material(decades, rtol, seed):
    A = sp.block_diag([10**decades * laplacian(15, 15), sp.eye_array(60)], format="csr")
    x, _, posterior = ps.cg(A, A @ (solution := noise(285, seed)), rtol=rtol)
    assert 0.2 < posterior.error() / np.linalg.norm(x - solution) < 5
    assert coverage(posterior.x, solution, 0.99) > 0.9


def test_a_kernel_with_little_noise():
    covered = []
    for seed in range(6):
        points = np.random.default_rng(seed).uniform(size=(300, 1))
        A = np.exp(-cdist(points, points, "sqeuclidean") / 0.02) + 1e-6 * np.eye(300)
        b = np.sin(20 * points[:, 0] ** 2)
        covered.append(coverage(ps.cg(Counted(A), b)[2].x, exact(A, b)))
    assert np.mean(covered) > 0.9


@pytest.mark.parametrize("columns", [(), (3,)])
@pytest.mark.parametrize("A", [varied(laplacian(12, 12), spread=3), spd(144, condition=2)])
def test_scrutiny_leaves_x_and_the_callback_alone(form, A, columns):
    b, seen = noise((144, *columns)), []
    x, _, posterior = ps.cg(form(A), b, rtol=1e-2, callback=seen.append)
    plain, _, unexamined = ps.cg(form(A), b, rtol=1e-2, lookahead=0, callback=lambda x: None)
    assert_array_equal(x, plain)
    assert len(seen) == np.max(posterior.iterations)
    assert np.sum(posterior.matvecs) > np.sum(unexamined.matvecs)


@pytest.mark.parametrize("A", [laplacian(70, 70), laplacian(25, 25, 25)])
def test_a_long_and_steady_solve_spends_almost_nothing(A):
    posterior = ps.cg(A, noise(A.shape[0]), rtol=1e-8)[2]
    assert posterior.matvecs - 1 <= 1.03 * posterior.iterations


@pytest.mark.parametrize("lookahead", [0, 1, 5])
def test_a_given_lookahead_is_spent_exactly(form, lookahead):
    posterior = ps.cg(form(varied(laplacian(14, 14), spread=3)), noise(196), rtol=0.1, lookahead=lookahead)[2]
    assert posterior.matvecs == posterior.iterations + 1 + lookahead


@pytest.mark.parametrize("n", [1, 2, 3, 10])
def test_a_small_system_solved_to_rounding_has_tight_intervals(n):
    low, high = ps.cg(spd(n), noise(n), rtol=1e-12)[2].x.interval(0.95)
    assert np.all(high - low < 1e-12)


def test_samples_stay_finite_when_next_to_nothing_is_known():
    posterior = ps.cg(Counted(penalised(1e30)[0]), penalised(1e30)[1], lookahead=0)[2]
    assert posterior.x.dof < 0.1
    assert np.all(np.isfinite(posterior.x.sample(2000, rng=0)))


@pytest.mark.parametrize("steps", [2, 5, 20, 100])
@pytest.mark.parametrize("drop", [1e-1, 1e-2])
def test_an_asymmetric_preconditioner_leaves_no_confident_error_bars(steps, drop):
    A, b = varied(laplacian(50, 50), spread=0.5), np.ones(2500)
    M = sla.LinearOperator(A.shape, sla.spilu(sp.csc_array(A), drop, fill_factor=2).solve)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        posterior = ps.cg(A, b, M=M, maxiter=steps)[2]
    if caught:
        with pytest.raises(np.linalg.LinAlgError, match="M is not symmetric"):
            posterior.error()
    else:
        assert coverage(posterior.x, exact(A, b)) > 0.9


def test_replaced_rows_end_soon_with_advice():
    A, b = skfem.enforce(K, LOAD, x=VALUES, D=BOUNDARY)
    with pytest.warns(ps.ConvergenceWarning, match="put those values in x0"):
        x, _, posterior = ps.cg(A, b, rtol=1e-10)
    assert posterior.iterations < len(b)
    assert residual(A, x, b) <= 1
    start = np.zeros_like(b)
    start[BOUNDARY] = VALUES[BOUNDARY]
    assert distance(ps.cg(A, b, start, xtol=1e-8)[0], SOLUTION) < 1e-8


@pytest.mark.parametrize("form", [np.array, Counted])
def test_a_stalled_kernel_solve_is_about_as_accurate_as_scipys(form):
    ratios = []
    for seed in range(5):
        points = np.random.default_rng(seed).uniform(size=(200, 2))
        A, b = (
            (np.exp(-cdist(points, points, "sqeuclidean") / 0.1) + 1e-3 * np.eye(200)).astype("f"),
            noise(200, 0, "f"),
        )
        ours, theirs = (solver(form(A), b, rtol=1e-7)[0] for solver in (ps.cg, sla.cg))
        ratios.append(distance(ours, exact(A, b)) / distance(theirs, exact(A, b)))
    assert np.median(ratios) < 1.5


def test_the_diagnostic_takes_the_callers_own_b():
    A, B = varied(laplacian(20, 20)), np.c_[np.ones(400), noise(400)]
    report = ps.check_calibration(A, B, rtol=1e-3)
    X, _, posterior = ps.cg(A, B, rtol=1e-3, memory=7)
    errors = np.linalg.norm(X - exact(A, B), axis=0)
    assert 10 ** report.log_ratios["l2"] == pytest.approx(posterior.error() / errors, rel=1e-3)
    assert ps.check_calibration(Counted(penalised(1e10)[0]), penalised(1e10)[1], lookahead=0).mean() < -3
    with pytest.raises(ValueError, match="b or solutions"):
        ps.check_calibration(A, B, solutions=B.T)


def test_a_penalty_whose_rounding_outlasts_several_steps():
    edge = np.arange(900) < 30
    A, b = laplacian(30, 30) + sp.diags_array(4e30 * edge), 1 + 4e30 * edge * (300 + noise(900))
    x, _, posterior = ps.cg(Counted(sp.csr_array(A)), b)
    assert posterior.error() > np.linalg.norm(x - exact(A, b)) / 5


def test_a_nearly_singular_kernel_keeps_its_best_x():
    points = np.random.default_rng(1).random((1000, 2))
    A = np.exp(-cdist(points, points, "sqeuclidean") / 0.18) + 1e-10 * np.eye(1000)
    b = np.sin(5 * points[:, 0]) + 0.05 * noise(1000)
    assert distance(ps.cg(A, b, xtol=1e-5, maxiter=500)[0], exact(A, b)) < 1e-3


def test_the_diagnostic_starts_its_reference_from_the_callers_x0():
    A, b = skfem.enforce(K, LOAD, x=VALUES, D=BOUNDARY)
    start = np.where(np.isin(np.arange(len(b)), BOUNDARY), VALUES, 0)
    assert ps.check_calibration(A, b, x0=start, rtol=1e-3).coverage[0.95] > 0.9
