"""The size of the error, the rule that stops on it, and the bound, against direct solves."""

import numpy as np
import pyamg
import pytest
import scipy.linalg as la
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from systems import (
    Counted,
    coverage,
    distance,
    energy,
    exact,
    gram,
    jacobi,
    kernel,
    laplacian,
    noise,
    spd,
    varied,
    with_spectrum,
)

import scipy_probsolve as ps

GRID, SIDE = varied(laplacian(20, 20), spread=0.3), noise(400)


def graph():
    edges = sp.random_array((800, 800), density=4e-3, rng=3)
    edges = edges + edges.T
    return sp.csr_array(sp.diags_array(edges.sum(axis=1) + 1e-2) - edges), {}


def normal_equations():
    rows = sp.random_array((700, 600), density=1e-2, rng=4)
    return sp.csr_array(rows.T @ rows + 1e-3 * sp.eye_array(600)), {}


def multigrid():
    A = pyamg.gallery.poisson((40, 40), format="csr")
    return A, {"M": pyamg.smoothed_aggregation_solver(A, smooth=None).aspreconditioner()}


def incomplete_factor():
    A = varied(laplacian(30, 30))
    upper = sla.spilu(sp.csc_array(A), 0.05, permc_spec="NATURAL", diag_pivot_thresh=0).U
    factor = sla.splu(sp.csc_array(sp.diags_array(upper.diagonal() ** -0.5) @ upper), "NATURAL")
    return A, {"M": sla.LinearOperator(A.shape, lambda r: factor.solve(factor.solve(r, "T")))}


FAMILIES = {
    "graph": graph,
    "normal equations": normal_equations,
    "linear spectrum": lambda: (with_spectrum(np.linspace(1, 1e3, 250)), {}),
    "kernel": lambda: (gram(500), {}),
    "multigrid": multigrid,
    "incomplete factor": incomplete_factor,
    "warm start": lambda: (GRID, {"x0": noise(400, 9)}),
    "single precision": lambda: (GRID.astype("f"), {"M": jacobi(GRID)}),
    "complex": lambda: (varied(laplacian(25, 25), spread=0.5 + 2j), {}),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_calibration(family):
    A, options = FAMILIES[family]()
    reports = [ps.check_calibration(A, trials=8, rng=0, rtol=rtol, **options) for rtol in (1e-3, 1e-4, 1e-5)]
    assert np.mean([report.coverage[0.95] for report in reports]) > 0.9
    assert np.mean([report.coverage[0.5] for report in reports]) > 0.25
    assert np.median([report.half_widths for report in reports]) < 8
    assert np.mean([abs(report.log_ratios["energy"]) < np.log10(3) for report in reports]) > 0.85
    assert np.mean([abs(report.log_ratios["l2"]) < np.log10(3) for report in reports]) > 0.6


def test_the_diagnostic_reports_a_prior_that_is_too_confident():
    prior, solutions = ps.Normal(np.zeros(60), 1e-6), noise((6, 60))
    report = ps.check_calibration(spd(60), solver=ps.bayescg, prior=prior, maxiter=5, solutions=solutions)
    errors = [np.linalg.norm(ps.bayescg(spd(60), spd(60) @ x, prior=prior, maxiter=5)[0] - x) for x in solutions]
    assert_allclose(report.log_ratios["l2"], np.log10(np.sqrt(55e-6) / np.array(errors)))
    assert report.coverage[0.95] < 0.05


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("lookahead", [0, 8])
def test_the_readings_agree(dtype, lookahead):
    posterior = ps.cg(GRID, noise(400, dtype=dtype), rtol=1e-3, lookahead=lookahead)[2]
    belief = posterior.x
    assert_allclose(belief.var, belief.cov.todense().diagonal().real)
    assert np.linalg.norm(belief.std) == pytest.approx(posterior.error("l2"))
    samples = belief.sample(4000, rng=0)
    for confidence in (0.5, 0.95):
        assert coverage(belief, samples, confidence) == pytest.approx(confidence, abs=0.02)


@pytest.mark.parametrize("steps", [0, 1, 2])
@pytest.mark.parametrize("A", [laplacian(40, 40), laplacian(200), gram(200), varied(laplacian(20, 20))])
def test_a_short_solve_claims_no_precision(A, steps):
    n = A.shape[0]
    for b, x0 in [(np.ones(n), None), (noise(n), None), (A @ noise(n), None), (noise(n), 0.9 * exact(A, noise(n)))]:
        x, _, posterior = ps.cg(A, b, x0, maxiter=steps)
        assert posterior.error() > np.linalg.norm(x - exact(A, b)) / 5
        assert coverage(posterior.x, exact(A, b)) > 0.95


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("A", [laplacian(30, 30), laplacian(300), sp.csr_array(laplacian(12, 12) @ laplacian(12, 12))])
def test_a_stalled_solve_claims_no_precision(A, dtype):
    # Small integers make b exact, so the solution is known beyond rounding.
    solution = np.random.default_rng(0).integers(-99, 99, A.shape[0]) + 1000.0
    smallest = la.eigvalsh(A.toarray())[0]

    def bound_holds(intermediate_result):
        if intermediate_result.iteration % 10 == 0:
            assert intermediate_result.posterior.error_bound(smallest) >= energy(A, intermediate_result.x - solution)

    x, _, posterior = ps.cg(A.astype(dtype), (A @ solution).astype(dtype), rtol=0, callback=bound_holds)
    assert 0.2 < posterior.error() / np.linalg.norm(x - solution) < 1000
    assert coverage(posterior.x, solution) > 0.95
    assert posterior.error_bound(smallest) >= energy(A, x - solution)


@pytest.mark.parametrize("xtol", [1e-2, 1e-6])
@pytest.mark.parametrize("family", ["graph", "kernel", "incomplete factor", "complex", "warm start"])
def test_stopping_on_the_error(family, xtol):
    A, options = FAMILIES[family]()
    b, seen = noise(A.shape[0]), []
    x, info, posterior = ps.cg(A, b, xtol=xtol, callback=seen.append, **options)
    errors = np.array([distance(iterate, exact(A, b)) for iterate in seen[:: max(1, len(seen) // 20)]])
    assert info == 0
    assert distance(x, exact(A, b)) <= xtol
    assert np.mean(errors > xtol) > 0.35


def test_an_unreachable_error_tolerance_is_no_success(form):
    _, info, posterior = ps.cg(form(laplacian(200).astype("f")), np.sqrt(np.arange(200, dtype="f")), xtol=1e-9)
    assert info > 0
    assert "float32" in posterior.message


def test_a_meaningless_belief_meets_no_error_tolerance():
    with pytest.warns(ps.ConvergenceWarning, match="not positive definite"):
        assert ps.cg(GRID - sp.eye_array(400), SIDE, xtol=1e-3)[1] > 0


@pytest.mark.parametrize("convert", [np.array, sp.csr_array, Counted, np.ravel])
def test_a_quantity_stops_sooner_when_it_is_known_sooner(convert):
    A, b, W = laplacian(40, 40), np.ones(1600), np.ones((1, 1600))
    x, info, posterior = ps.cg(A, b, xtol=1e-5, quantity=convert(W))
    assert info == 0
    assert distance(W @ x, W @ exact(A, b)) <= 1e-5
    assert posterior.iterations < ps.cg(A, b, xtol=1e-5)[2].iterations


@pytest.mark.parametrize("options", [{}, {"policy": "pivoted"}, {"quantity": np.ones(30), "policy": "unit"}])
def test_the_other_solvers_stop_on_the_error_too(options):
    A, b = spd(30), noise(30)
    x, info, _ = ps.problinsolve(A, b, xtol=1e-4, **options)
    assert info == 0
    assert distance(x, exact(A, b)) < 1e-4


def test_lookahead_sharpens_the_posterior_and_keeps_x(form):
    misses = []
    for lookahead in (0, 20):
        x, _, posterior = ps.cg(form(GRID), GRID @ SIDE, maxiter=20, lookahead=lookahead)
        assert (posterior.iterations, posterior.matvecs) == (20, 21 + lookahead)
        assert_array_equal(x, ps.cg(form(GRID), GRID @ SIDE, maxiter=20)[0])
        ratios = posterior.error("energy") / energy(GRID, x - SIDE), posterior.error() / np.linalg.norm(x - SIDE)
        misses.append([*abs(np.log(ratios)), 1 / posterior.x.dof])
        assert coverage(posterior.x, SIDE) > 0.95
    assert np.all(np.less(misses[1], misses[0]))


@given(
    st.integers(2, 40), st.floats(1.1, 1e8), st.integers(0, 200), st.integers(0, 99), st.sampled_from([None, "d", "o"])
)
def test_the_bound_holds(n, condition, steps, seed, preconditioner):
    A, b, d = spd(n, seed, condition), noise(n, seed), np.exp(noise(n, 1)) if preconditioner else np.ones(n)
    M = {None: None, "d": sp.diags_array(d), "o": Counted(np.diag(d))}[preconditioner]
    x, _, posterior = ps.cg(A, b, M=M, rtol=0, maxiter=steps)
    residual = (b - A.astype(np.longdouble) @ x).astype(float)
    assert posterior.error_bound(la.eigvalsh(A, np.diag(1 / d))[0]) >= np.sqrt(residual @ la.solve(A, residual))


def test_the_bound_is_gauss_radaus():
    A, b, steps = spd(40, condition=50), noise(40), 9
    V = [b / np.linalg.norm(b)]
    for _ in range(steps):
        V = list(la.qr(np.column_stack([*V, A @ V[-1]]), mode="economic")[0].T)
    T = np.array(V) @ A @ np.transpose(V)
    T[-1, -1] = 0.9 + T[-1, -2] ** 2 * la.inv(T[:-1, :-1] - 0.9 * np.eye(steps))[-1, -1]  # makes 0.9 a node
    expected = np.sqrt(b @ b * (la.inv(T)[0, 0] - la.inv(T[:-1, :-1])[0, 0]))
    assert ps.cg(A, b, maxiter=steps)[2].error_bound(0.9) == pytest.approx(expected, rel=1e-8)


def test_the_bound_holds_for_blocks_reuse_and_other_solvers():
    A, B = gram(400), noise((400, 3))
    X, _, block = ps.cg(A, B, rtol=1e-3)
    assert np.all(block.error_bound(0.01) >= [energy(A, e) for e in (X - exact(A, B)).T])
    for x, _, posterior in (ps.cg(A, SIDE, prior=block), ps.problinsolve(A, SIDE, policy="pivoted", maxiter=50)):
        assert posterior.error_bound(0.01) >= energy(A, x - exact(A, SIDE))


@pytest.mark.parametrize("lambda_min", [1.1, 0, -1, np.nan])
def test_a_bad_lower_bound_raises(lambda_min):
    with pytest.raises(ValueError, match="lambda_min"):
        ps.cg(spd(40), noise(40), rtol=1e-10)[2].error_bound(lambda_min)


@pytest.mark.parametrize("M", [None, jacobi(GRID), Counted(jacobi(GRID))])
@pytest.mark.parametrize("first", [{"maxiter": 0}, {"maxiter": 13}, {"rtol": 0.1}, {"maxiter": 30, "lookahead": 4}])
def test_resume_loses_no_step(form, first, M):
    expected, _, whole = ps.cg(form(GRID), SIDE, M=M, rtol=1e-9)
    x, _, posterior = ps.cg(form(GRID), SIDE, M=M, **first)
    for _ in range(2):
        resumed, info, rest = posterior.resume(rtol=1e-9)
        assert (info, rest.iterations) == (0, whole.iterations)
        assert distance(resumed, expected) < 1e-11
        assert distance(rest.x.std, whole.x.std) < 1e-2
    assert_array_equal(posterior.x.mean, x)
    assert_array_equal(posterior.x.std, ps.cg(form(GRID), SIDE, M=M, **first)[2].x.std)


def test_resume_keeps_the_tolerance_and_counts_further_steps():
    posterior = ps.cg(GRID, SIDE, xtol=1e-8, maxiter=5)[2]
    assert posterior.resume(maxiter=7)[2].iterations == 12
    assert distance(posterior.resume()[0], exact(GRID, SIDE)) < 1e-8
    assert "residual" in posterior.resume(rtol=1e-2)[2].message
    with pytest.raises(TypeError, match="'M'"):
        posterior.resume(M=None)


def test_the_history_of_the_error():
    seen = [np.zeros(400)]
    posterior = ps.cg(GRID, SIDE, callback=seen.append)[2]
    low, median, high = posterior.error_history()
    errors = np.array([energy(GRID, x - exact(GRID, SIDE)) for x in seen])
    assert np.all((low <= errors * (1 + 1e-9)) & (errors <= high))
    assert_allclose(median[:-10], errors[:-10], rtol=0.05)
    assert median[-1] == pytest.approx(posterior.error("energy"))


@pytest.mark.parametrize("dtype", ["d", "f"])
@pytest.mark.parametrize("memory", [None, "all"])
def test_the_predictive_variance_is_never_too_small(form, memory, dtype):
    train, test = np.random.default_rng(0).uniform(size=(2, 320, 2))
    A, cross = (kernel(train) + 1e-2 * np.eye(320)).astype(dtype), kernel(test, train)
    exact_variance, excess = 1 - np.sum(cross.T * exact(A, cross.T), axis=0), []
    for steps in (0, 5, 30, 400):  # by the last, plain conjugate gradients has long lost conjugacy
        posterior = ps.cg(form(A), SIDE[:320].astype(dtype), rtol=0, maxiter=steps, memory=memory)[2]
        excess.append(posterior.predictive_variance(cross, 1.0) - exact_variance)
        if steps == 5:
            S = posterior.observations[0].astype(float)
            formula = 1 - np.diag(cross @ S @ la.solve(S.T @ A @ S, S.T @ cross.T))
            assert_allclose(excess[-1] + exact_variance, formula, atol=1e-2 if dtype == "f" else 1e-8)
    assert np.min(excess) > -1e-12
    if memory == "all" and dtype == "d":
        assert np.all(np.diff(np.mean(excess, axis=1)) < 0)
        assert np.mean(excess[-1]) < 0.01
