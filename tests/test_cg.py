"""Conjugate gradients against SciPy's and a direct solve."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from systems import Counted, distance, exact, gram, jacobi, laplacian, noise, residual, spd, varied

import scipy_probsolve as ps
from scipy_probsolve._krylov import checkpoints


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "preconditioner", [lambda A: None, jacobi, lambda A: Counted(jacobi(A)), lambda A: spd(360, 3, 2)]
)
def test_iterates_are_scipys(form, preconditioner, dtype):
    A = varied(laplacian(18, 20), spread=0.1 + 1j if dtype is complex else 0.1)
    b, x0, M = noise(360, 0, dtype), noise(360, 1, dtype), preconditioner(A)
    ours, theirs = [], []
    _, info, posterior = ps.cg(form(A), b, x0, M=M, maxiter=25, callback=ours.append)
    assert info == sla.cg(A, b, x0, M=M, maxiter=25, callback=lambda x: theirs.append(x.copy()))[1] == 25
    assert_allclose(ours, theirs, atol=1e-9)
    assert_allclose(posterior.residual_norms, [np.linalg.norm(b - A @ x) for x in [x0, *theirs]])


@given(st.integers(1, 30), st.floats(1, 1e6), st.sampled_from([float, complex]), st.integers(1, 11), st.integers(0, 99))
def test_any_definite_system_is_solved(n, condition, dtype, digits, seed):
    A, b = spd(n, seed, condition, dtype), noise(n, seed + 1, dtype)
    x, info, posterior = ps.cg(A, b, rtol=10.0**-digits, maxiter=10**4)
    assert info == 0 or 10.0**-digits < 1e-15 * condition
    assert info or residual(A, x, b) <= 1.001 * 10.0**-digits
    assert_array_equal(posterior.x.mean, x)
    assert np.all(np.isfinite(posterior.x.std) & (posterior.x.std >= 0))


@pytest.mark.parametrize("x0", [None, np.zeros(400)])
@pytest.mark.parametrize("options", [{}, {"maxiter": 7}, {"xtol": 1e-4, "lookahead": 0}, {"maxiter": 0}])
def test_k_steps_cost_k_plus_one_products(backend, x0, options):
    A = Counted(laplacian(20, 20))
    _, _, posterior = ps.cg(A, noise(400), x0, **options)
    repr(posterior), posterior.x.std, posterior.observations, posterior.error_bound(1e-3)
    assert A.products == posterior.matvecs <= posterior.iterations + 1


def test_without_lookahead_a_costly_preconditioner_is_applied_once_more_than_by_scipy(backend):
    A = laplacian(12, 12)
    M = Counted(np.linalg.inv(A.toarray() + 0.1 * np.eye(144)))
    _, info, posterior = ps.cg(A, noise(144), M=M, lookahead=0)
    assert info == 0
    assert M.products == posterior.iterations + 1


@pytest.mark.parametrize("memory", [0, 1, 3, 20, 1000, "all", None])
def test_observations(form, memory):
    A, b = varied(laplacian(18, 18), spread=0.3), noise(324)
    x, _, posterior = ps.cg(form(A), b, rtol=1e-9, memory=memory)
    S, Y = posterior.observations
    if memory is not None:
        assert S.shape == Y.shape == (324, min(posterior.iterations, np.inf if memory == "all" else memory))
    assert np.all(np.linalg.norm(A @ S - Y, axis=0) <= 1e-11 * np.linalg.norm(Y, axis=0))
    if memory != 0:
        S = S / np.linalg.norm(S, axis=0)
        assert distance(S @ np.linalg.lstsq(S, x)[0], x) < 1e-8
    assert 0.2 < posterior.error() / np.linalg.norm(x - exact(A, b)) < 5


@pytest.mark.parametrize("convert", [sp.csr_array, sp.coo_array, Counted])
def test_memory_is_bounded(backend, convert):
    A, b = convert(laplacian(300, 300)), noise(90_000)
    ps.cg(A, b, maxiter=60)[2].x.interval()  # compiles and imports
    peaks = []
    for steps in (60, 600):
        tracemalloc.start()
        _, info, posterior = ps.cg(A, b, rtol=1e-13, maxiter=steps)
        assert (info, posterior.x.std.shape) == (steps, b.shape)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
    assert max(peaks) < 60 * b.nbytes


@pytest.mark.parametrize(("columns", "maxiter"), [(1, 20_000), (60, None)])
def test_a_small_dense_matrix_needs_little_memory(columns, maxiter):
    A = spd(290, condition=1e9 if maxiter else 1e5)
    tracemalloc.start()
    _, _, posterior = ps.cg(A, noise((290, columns)), maxiter=maxiter)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert posterior.iterations * columns >= 20_000
    assert peak < 40 * A.nbytes
    S, Y = posterior.observations
    assert distance(A @ S, Y) < 1e-6


@pytest.mark.parametrize(("columns", "steps"), [((), 40), ((2,), 20)])
def test_keeping_all_is_refused_at_the_limit(monkeypatch, columns, steps):
    A, b = laplacian(30, 30), noise((900, *columns))
    monkeypatch.setattr(checkpoints, "DENSE_LIMIT_BYTES", 80 * 900 * 8)
    posterior = ps.cg(A, b, memory="all", maxiter=steps)[2]
    for request in (lambda: ps.cg(A, b, memory="all"), posterior.resume):
        with pytest.raises(ValueError, match=f"memory={steps}"):
            request()
    assert ps.cg(A, b, memory=1000)[1] == 0


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("memory", [None, 40])
def test_a_dense_matrix_needs_fewer_steps(layout, dtype, memory):
    phases = np.exp(1j * noise(500)) if dtype is complex else np.ones(500)
    A, b, steps = layout(phases[:, None] * gram(500) * phases.conj()), noise(500, 1), []
    x, info, posterior = ps.cg(A, b, rtol=1e-9, memory=memory)
    sla.cg(A, b, rtol=1e-9, callback=steps.append)
    assert info == 0
    assert residual(A, x, b) <= 1e-9
    assert posterior.matvecs == posterior.iterations + 1 < len(steps) / 2


@pytest.mark.parametrize("entry", [(3, 400), (400, 3)])
def test_one_triangle_is_read_only_if_every_entry_is_symmetric(entry):
    A, b = gram(500, nugget=1.0), noise(500)
    A[entry] += 1e-4
    x, info, posterior = ps.cg(A, b, rtol=1e-11, lookahead=0)
    assert info == 0
    assert posterior.matvecs == posterior.iterations + 1  # the wrong matrix would have forced a restart


@pytest.mark.parametrize("dtype", [float, complex])
def test_many_right_hand_sides(form, dtype):
    A, v = varied(laplacian(18, 20), spread=0.3), noise((360, 3), dtype=dtype)
    B = np.column_stack([v[:, 0], 0 * v[:, 0], v[:, 0], 1e-100 * v[:, 1], 1e100 * v[:, 2], v[:, 0] + v[:, 1]])
    seen = []
    X, info, posterior = ps.cg(form(A), B, M=jacobi(A), rtol=1e-8, callback=seen.append)
    assert info == 0
    assert np.all(np.linalg.norm(B - A @ X, axis=0) <= 1e-8 * np.linalg.norm(B, axis=0))
    assert len(seen) == posterior.iterations
    assert_array_equal(seen[-1], X)
    assert_array_equal(posterior.x.mean, X)
    assert posterior.x.std.shape == posterior.x.interval(0.9)[0].shape == posterior.x.sample(2).shape[1:] == B.shape
    assert posterior.residual_norms.shape == (posterior.iterations + 1, 6)
    assert_allclose(np.linalg.norm(posterior.x.std, axis=0), posterior.error())
    assert_allclose(posterior.x.cov.diagonal().real.reshape(B.shape), posterior.x.var)
    errors = np.linalg.norm(X - exact(A, B), axis=0)
    assert np.all((errors / 10 <= posterior.error()) & (posterior.error() <= 10 * errors))
    assert (np.ones((2, 360)) @ posterior.x).std.shape == (2, 6)
    S, Y = posterior.observations
    assert np.all(np.linalg.norm(A @ S - Y, axis=0) <= 1e-9 * np.linalg.norm(Y, axis=0))


def test_a_column_gets_the_error_bars_that_it_would_alone(backend):
    A, B = laplacian(40, 40), noise((1600, 2))
    assert_allclose(ps.cg(A, B, rtol=1e-9)[2].x.std[:, 1], ps.cg(A, B[:, 1], rtol=1e-9)[2].x.std, rtol=1e-4)


def test_columns_of_an_operator_share_each_product():
    A = Counted(laplacian(20, 20))
    _, _, posterior = ps.cg(A, noise((400, 8)))
    assert A.calls <= posterior.iterations + 11  # and the true residuals, two timed products, and a trial of matmat
    assert A.products == posterior.matvecs


@pytest.mark.parametrize("sign", [1, -1])
def test_columns_of_a_dense_matrix_share_their_directions(sign):
    A, B = sign * gram(900), noise((900, 8))
    X, info, posterior = ps.cg(A, B, rtol=1e-6)
    assert info == 0
    assert residual(A, X, B) <= 1e-6
    assert posterior.iterations < ps.cg(A, B[:, 0], rtol=1e-6)[2].iterations / 2
    X, info, _ = posterior.resume(rtol=1e-10)
    assert info == 0
    assert residual(A, X, B) <= 1e-10


def test_info_is_zero_only_if_every_column_passes():
    A = sp.diags_array(np.arange(1.0, 51))
    X, info, posterior = ps.cg(A, np.column_stack([np.eye(50)[0], np.ones(50)]), maxiter=5)
    assert info == 5
    assert posterior.message.startswith("column 1")
    assert_allclose(X[:, 0], np.eye(50)[0])
    assert ps.cg(A, np.ones((50, 0)))[0].shape == (50, 0)
