"""Uncertainty and learning that go from one solve to the next."""

import io
import pickle
import tracemalloc

import array_api_strict
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from chains import SCHEMES
from numpy.testing import assert_allclose
from systems import Counted, coverage, distance, exact, gram, laplacian, neumann, noise, varied

import scipy_probsolve as ps

A = sp.csr_array(laplacian(15, 15) + 0.1 * sp.eye_array(225))
H = np.linalg.inv(A.toarray())


@pytest.mark.parametrize("steps", [50, 500])
@pytest.mark.parametrize("name", SCHEMES)
def test_the_error_of_a_whole_simulation(name, steps):
    products = {True: 0, False: 0}

    def solver(carries):
        def solve(A, b, x0):
            x, _, posterior = ps.cg(A, b, x0)
            products[carries] += posterior.matvecs
            return posterior.x if carries else x

        return solve

    truth = SCHEMES[name](lambda A, b, x0: sla.spsolve(A.tocsc(), b), 16, steps)
    state, plain = (SCHEMES[name](solver(carries), 16, steps) for carries in (True, False))
    low, high = state.interval(0.95)
    widest = 60 if name == "increments" else 10  # there, the doubt about the first, plain solve outlasts its error
    assert distance(state.mean, plain) < 1e-6  # their rounding differs if Numba loads in between
    assert coverage(state, truth) > 0.9
    assert np.linalg.norm(high - low) / 2 < widest * np.linalg.norm(state.mean - truth)
    assert products[True] <= 2 * products[False]


def test_one_loose_solve_is_not_forgotten_by_exact_ones():
    state, truth = ps.cg(A, noise(225), rtol=1e-2)[2].x, H @ noise(225)
    for _ in range(5):
        state, truth = ps.cg(A, state, rtol=1e-12)[2].x, H @ truth
    assert coverage(state, truth) > 0.9


@pytest.mark.parametrize(("rank", "error"), [(3, 0.05), (225, 0.2)])
@pytest.mark.parametrize("dense", [False, True])
def test_the_callers_own_noise(form, rank, error, dense):
    F = noise((225, rank))
    b = ps.Normal(np.ones(225), F @ F.T if dense else ps.LowRankUpdate(sp.csr_array((225, 225)), F))
    x, info, posterior = ps.cg(form(A), b, rtol=1e-8)
    assert info == 0 and distance(x, H.sum(axis=1)) < 1e-6
    assert distance(posterior.x.std, np.linalg.norm(H @ F, axis=1)) < error
    assert posterior.error() == pytest.approx(np.linalg.norm(posterior.x.std))
    assert posterior.error("energy") == pytest.approx(np.trace(F.T @ H @ F) ** 0.5, rel=error)
    assert np.linalg.norm((A @ posterior.x - b).std) < 0.3 * np.linalg.norm(b.std)


def test_every_product_is_counted_and_an_inverse_takes_no_solve_for_each_entry(product_seconds):
    product_seconds[0] = 1e-5
    operator = Counted(sp.csr_array(laplacian(3000) + sp.eye_array(3000)))
    inverse, b = ps.InverseOperator(operator), ps.Normal(np.ones(3000), 1e-2)
    x = inverse @ b
    assert x.std.mean() == pytest.approx(0.1 * (3 / 5**1.5) ** 0.5, rel=0.1)
    assert operator.products == inverse.posterior.matvecs < 1500
    for same in (inverse.solve(b), b.transform(inverse), (2 * inverse @ ps.as_operator(sp.eye_array(3000) / 2)) @ b):
        assert (same - x).std.max() < 0.02 * x.std.min() * 5


def test_fresh_noise_at_each_step_keeps_memory_bounded():
    state, cov, held, inverse = np.zeros(225), np.zeros((225, 225)), [], ps.InverseOperator(A + sp.eye_array(225))
    step = np.linalg.inv(A.toarray() + np.eye(225))
    tracemalloc.start()
    for i in range(18):
        F = noise((225, 8), i)
        state = inverse @ (state + ps.Normal(np.ones(225), ps.LowRankUpdate(sp.csr_array((225, 225)), F)))
        cov = step @ (cov + F @ F.T) @ step
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert distance(state.var, cov.diagonal()) < 0.4
    assert held[-1] < 1.5 * held[12]


@pytest.mark.parametrize("kind", ["columns", "complex", "single", "singular", "device"])
def test_other_systems(kind):
    matrix, b, options, convert = A, noise(225), {"rtol": 1e-3}, np.asarray
    if kind == "columns":
        b = noise((225, 3)) * [1, 1e-6, 0]
    elif kind == "complex":
        matrix = varied(A, spread=1j)
    elif kind == "single":
        matrix, b = A.astype("f"), b.astype("f")
    elif kind == "singular":
        matrix, options["nullspace"] = neumann(15, 15), np.ones(225)
    else:
        convert = array_api_strict.asarray
    state, truth, inverse = (
        convert(b),
        b,
        np.linalg.pinv(matrix.toarray().astype(np.result_type(matrix.dtype, float)), 1e-10),
    )
    for _ in range(4):
        state = ps.cg(convert(matrix.toarray()) if kind == "device" else matrix, state * 0.5, **options)[2].x
        truth = inverse @ truth / 2
    mean, std = np.from_dlpack(state.mean), np.from_dlpack(state.std)
    assert np.mean(abs(mean - truth) <= 3 * std) > 0.9
    assert np.linalg.norm(std) < 10 * np.linalg.norm(mean - truth)


def test_a_chain_is_saved_and_resumed():
    first, extra = (
        ps.cg(A, noise(225), rtol=1e-4)[2],
        ps.Normal(np.zeros(225), ps.LowRankUpdate(sp.csr_array((225, 225)), 1e-9 * noise(225))),
    )
    posterior = ps.cg(A, ps.cg(A, first.x, rtol=1e-4)[2].x + extra, rtol=1e-1)[2]
    posterior.save(file := io.BytesIO())
    file.seek(0)
    loaded = ps.Posterior.load(file, A)
    for copy in (loaded, pickle.loads(pickle.dumps(posterior))):
        assert_allclose(copy.x.std, posterior.x.std)
    sharper = loaded.resume(rtol=1e-12)[2]
    truth = H @ H @ H @ noise(225)
    assert coverage(sharper.x, truth) > 0.9
    assert sharper.error() < min(posterior.error() / 5, 5 * np.linalg.norm(sharper.x.mean - truth))


def test_other_solvers_refuse_a_belief():
    b = ps.Normal(np.ones(225), 1.0)
    for request in (lambda: ps.problinsolve(A, b), lambda: ps.InverseOperator(A, ps.bayescg) @ b):
        with pytest.raises(TypeError, match="only cg"):
            request()
    with pytest.raises(ValueError, match="infinitely"):
        ps.cg(A, ps.cg(A, np.ones(225), maxiter=0)[2].x)


# Reuse.


def test_only_a_dear_operator_is_deflated(product_seconds):
    spent = []
    for product_seconds[0] in (1e-5, 1e-2):
        operator = Counted(varied(laplacian(30, 30)))
        inverse = ps.InverseOperator(operator)
        for b in noise((8, 900)):
            inverse @ b
        spent.append(operator.products)
    plain = sum(ps.cg(operator, b)[2].matvecs for b in noise((8, 900)))
    assert spent[1] < 0.6 * plain and plain <= spent[0] <= plain + 3


def test_the_columns_of_an_operator_share_their_directions(product_seconds):
    K, B = gram(1000), noise((1000, 17))
    X, info, posterior = ps.cg(Counted(K), B)
    assert info == 0 and distance(X, exact(K, B)) < 1e-3
    assert posterior.matvecs < ps.cg(K, B)[2].matvecs + 5
    product_seconds[0] = 1e-6
    assert ps.cg(Counted(K), B)[2].matvecs > 5 * posterior.matvecs


@pytest.mark.parametrize(("speed", "most"), [(0.003, 0.7), (0.1, 1.0), (3.0, 1.12)])
def test_a_drifting_matrix_gains_on_a_warm_start(form, speed, most):
    weights, x, posterior, ours, warm = np.sin(np.arange(400) / 30) ** 2, None, None, 0, 0
    for k in range(15):
        matrix = form(sp.csr_array(laplacian(20, 20) + sp.diags_array(0.01 + 0.05 * weights * np.sin(k * speed) ** 2)))
        b = np.cos(weights * (1 + k * speed))
        posterior, (x, _, plain) = ps.cg(matrix, b, prior=posterior, rtol=1e-8)[2], ps.cg(matrix, b, x, rtol=1e-8)
        ours, warm = ours + posterior.matvecs, warm + plain.matvecs
    assert ours < most * warm


def test_a_newton_loop_loses_only_a_few_products(form):
    L, u, posterior = laplacian(20, 20), np.zeros(400), None
    for _ in range(7):
        J, b = form(sp.csr_array(L + sp.diags_array(3 * u**2))), 1 - L @ u - u**3
        step, _, posterior = ps.cg(J, b, prior=posterior)
        assert posterior.matvecs <= ps.cg(J, b)[2].matvecs + 8
        u += step


def test_a_preconditioner_is_kept_while_it_works_and_built_again_when_it_does_not(compiled):
    L, b, posterior, kept = laplacian(300, 300), noise(90_000), None, []
    for spread in (0, 1e-5, 2e-5, 3e-5, 2.0):
        posterior = ps.cg(varied(L, spread=spread), noise(90_000, len(kept)) + b / 9, M="auto", prior=posterior)[2]
        kept.append(posterior._findings.built.is_inherited)
        assert posterior.info == 0 and posterior.iterations < 60
    assert kept == [False, True, True, True, False]


@pytest.mark.parametrize("as_belief", [False, True])
def test_a_correction_shrinks_the_error_bars(as_belief):
    f = noise(225)
    u = ps.cg(A, ps.Normal(f, 0.0) if as_belief else f, rtol=1e-3)[2].x
    first = np.linalg.norm(u.std)
    for _ in range(3):
        u = u + ps.cg(A, f - A @ u, rtol=1e-3)[2].x
        assert coverage(u, H @ f) > 0.9
    assert np.linalg.norm(u.std) < 1e-3 * first


def test_an_uncertain_amplitude():
    f = noise(225)
    x = ps.cg(A, ps.Normal(1.0, 0.01) * f + ps.Normal(0 * f, 1e-16), rtol=1e-9)[2].x
    assert distance(x.std, 0.1 * abs(H @ f)) < 0.02
    assert x.sum().std == pytest.approx(0.1 * abs(np.sum(H @ f)), rel=0.1)
    assert ps.Normal(np.ones((2, 3)), np.full((2, 3), 4.0)).std.shape == (2, 3)
