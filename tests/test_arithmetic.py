"""Arithmetic on beliefs, against the same on the dense joint Gaussian of their sources."""

import pickle

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from systems import Counted, laplacian, noise, spd

import scipy_probsolve as ps


def random_step(u, F, v, G, rng):
    n = len(F)
    W, c, index = rng.standard_normal((n, n)) / 2, rng.standard_normal(), rng.integers(n, size=n)
    shift = np.outer(W[0], np.eye(1, 1 + 3 * n))
    steps = [
        lambda: (u + v, F + G),
        lambda: (u - c * v, F - c * G),
        lambda: (W[0] - u / 2, shift - F / 2),
        lambda: (W @ u, W @ F),
        lambda: (u @ sp.csr_array(W), W.T @ F),
        lambda: (W[1] * -u, -W[1][:, None] * F),
        lambda: (u[index] + v[0], F[index] + G[0]),
        lambda: (pickle.loads(pickle.dumps(u)), F),
    ]
    return steps[rng.integers(len(steps))]()


@settings(max_examples=150)
@given(st.integers(0, 10**9), st.sampled_from([3, 8, 30]))
def test_random_programs(seed, length):
    """Beside each belief goes the matrix that takes 1 and the sources' standard noise to it."""
    rng, n, pool = np.random.default_rng(seed), 5, []
    for i, cov in enumerate([spd(n, 1), np.diag(np.arange(1.0, 6)), spd(n, 2)]):
        F = np.zeros((n, 1 + 3 * n))
        F[:, 0], F[:, 1 + i * n : 1 + (i + 1) * n] = noise(n, i), la.cholesky(cov, lower=True)
        pool.append((ps.Normal(F[:, 0], [cov, cov.diagonal(), Counted(cov)][i]), F))
    for _ in range(length):
        (u, F), (v, G) = (pool[i] for i in rng.integers(len(pool), size=2))
        pool.append(random_step(u, F, v, G, rng))
    belief, F = pool[-1]
    cov = F[:, 1:] @ F[:, 1:].T
    assert_allclose(belief.mean, F[:, 0], atol=1e-9)
    assert_allclose(belief.cov.todense(), cov, atol=1e-9 * (1 + cov.max()))
    assert_allclose(belief.var, cov.diagonal(), atol=1e-9 * (1 + cov.max()))


def solved():
    return ps.cg(laplacian(10, 10), noise(100), maxiter=8)[2].x


def columns():
    return ps.cg(laplacian(10, 10), noise((100, 3)), maxiter=8)[2].x


def chained():
    return ps.cg(laplacian(10, 10), solved() + ps.Normal(np.zeros(100), 1.0))[2].x


@pytest.mark.parametrize("make", [solved, columns, chained, lambda: ps.Normal(noise((100, 3), 0, complex), 2.0)])
def test_every_kind_of_belief_has_all_of_it(make):
    x, W = make(), noise((4, 100))
    assert not (x - x).std.any() and not (W @ x - W @ x).std.any()
    assert_allclose((x + x).std, 2 * x.std)
    assert np.all((1 - x * 3).interval()[1].real >= 1 - 3 * x.interval()[0].real - 1e-12)
    assert_allclose(x[3:20:2].std, x.std[3:20:2])
    assert_allclose(x[x.mean.real > 0].std, x.std[x.mean.real > 0])
    assert_allclose(x.T.std, x.std.T)
    assert_allclose((x.T @ W.T).std, (W @ x).std.T)
    assert_allclose(np.median((2 * x)[5].sample(3000, rng=0).real, axis=0), 2 * x.mean[5].real, atol=x.std[5].max() / 2)
    assert np.all(x.scale > 0) and np.all(x.dof > 0)
    assert (np.ones(x.mean.size) @ x).shape == ()


def test_a_complex_multiple_of_a_real_belief():
    x = 1j * ps.Normal(np.ones(2), 4.0)
    assert not x.sample(5, rng=0).real.any()
    assert_allclose(x.interval()[1].imag, 1 + 2 * 1.959964)


def test_single_precision_stays():
    x = ps.Normal(np.ones(3, "f"), np.ones(3, "f"))
    assert {y.std.dtype for y in (2 * x, x + 1, x[1:], x - x, np.float64(2) * x)} == {np.dtype("f")}


def test_a_long_explicit_loop_stays_bounded():
    L, u = laplacian(200), ps.Normal(np.zeros(200), 1.0)
    for _ in range(300):
        u = u - 0.2 * (L @ u)
    expected = np.linalg.norm(np.linalg.matrix_power(np.eye(200) - 0.2 * L.toarray(), 300), axis=1)
    assert_allclose(u.std, expected, rtol=0.35)


def test_what_is_not_linear_or_does_not_fit_is_refused():
    x = ps.Normal(np.ones(3), 1.0)
    for request, error in [
        (lambda: x * x, TypeError),
        (lambda: 1 / x, TypeError),
        (lambda: x + "a", TypeError),
        (lambda: x + x[:2], ValueError),
        (lambda: x * np.ones((2, 3)), ValueError),
        (lambda: x * np.nan, ValueError),
        (lambda: x @ np.ones(4), ValueError),
        (lambda: x[3], IndexError),
    ]:
        with pytest.raises(error):
            request()


MATRICES = {
    "kronecker": lambda: ps.MatrixNormal(noise((4, 4)), ps.Kronecker(spd(4, 1), spd(4, 2))),
    "symmetric": lambda: ps.MatrixNormal(spd(4), ps.SymmetricKronecker(spd(4, 1))),
    "learnt": lambda: ps.cg(Counted(spd(4)), noise(4), maxiter=1)[2].Ainv,
}
L, R, V = noise((3, 4), 1), noise((4, 2), 2), noise(4, 3)


@pytest.mark.parametrize(
    "program",
    [
        lambda X: X @ R,
        lambda X: L @ X,
        lambda X: sp.csr_array(L) @ X @ R,
        lambda X: V @ X,
        lambda X: V @ X @ V,
        lambda X: (np.eye(4) - 3 * X.T) @ V,
        lambda X: X @ V - (2 * X) @ L[0],
        lambda X: X @ V + X.T @ L[0],
        lambda X: X + X.T / 2,
        lambda X: X[1, 2],
        lambda X: X[1:3],
        lambda X: X[[0, 3], [0, 3]],
        lambda X: -X[:, 2] + X @ V,
    ],
)
@pytest.mark.parametrize("kind", MATRICES)
def test_beliefs_over_matrices(kind, program):
    X = MATRICES[kind]()
    zero = np.ravel(program(np.zeros((4, 4))))
    F = np.transpose([np.ravel(program(unit)) - zero for unit in np.eye(16).reshape(16, 4, 4)])
    belief, cov = program(X), F @ X.cov.todense() @ F.T
    assert_allclose(belief.mean, program(X.mean.todense()), atol=1e-12)
    assert_allclose(belief.cov.todense(), cov, atol=1e-10)
    assert_allclose(np.ravel(belief.var), cov.diagonal(), atol=1e-10)
    assert belief.sample(2, rng=0).shape == (2, *belief.shape)


def test_a_large_matrix_is_never_formed():
    H, b = ps.cg(laplacian(300, 300), noise(90_000), maxiter=10)[2].Ainv, noise(90_000, 1)
    assert_array_equal((H @ b - H @ b).std, 0)
    assert_allclose((b @ H).std, (H @ b).std)
    assert H[5, 7].var == pytest.approx(H.variance(5, 7))
    assert (H @ noise((90_000, 2))).std.shape == (90_000, 2)
