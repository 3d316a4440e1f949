"""Random compositions of operators with singular and ill-conditioned parts. An answer is right, or an error."""

import pickle

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from systems import distance, kernel, laplacian, neumann, noise, spd, with_spectrum

import scipy_probsolve as ps


def part(n, rng, depth):
    """Return a semidefinite operator and its matrix."""
    kind, seed = rng.integers(6 if depth else 2), int(rng.integers(10**6))
    if kind < 2:
        values = np.append(rng.choice([0, 1e-17, 1e-12, 1e-8, 1e-3, 1]), rng.uniform(1, 2, n - 1))
        matrix = np.diag(values) if kind else with_spectrum(values, seed)
        return ps.as_operator(sp.csr_array(matrix) if rng.integers(2) else matrix), matrix
    if kind == 2 and n % 2 == 0:
        (left, C), (right, D) = part(2, rng, depth - 1), part(n // 2, rng, depth - 1)
        return ps.Kronecker(left, right), np.kron(C, D)
    inner, matrix = part(n, rng, depth - 1)
    if kind == 3:
        return inner + (shift := rng.choice([1e-9, 1.0])) * sp.eye_array(n), matrix + shift * np.eye(n)
    if kind == 4:
        return (factor := rng.choice([1e-8, 3.0])) * inner, factor * matrix
    F = noise((n, rng.integers(1, n + 2)), seed)
    return ps.LowRankUpdate(inner, F), matrix + F @ F.T


@settings(max_examples=400)
@given(st.sampled_from([2, 4, 6, 8]), st.integers(0, 10**9))
def test_compositions(n, seed):
    operator, matrix = part(n, np.random.default_rng(seed), 3)
    root, values = operator.root().todense(), la.eigvalsh(matrix)
    assert_allclose(root @ root.T, matrix, atol=1e-9 * values[-1])
    if values[0] > 1e-10 * values[-1]:
        error = 1e-9 + 1e-13 * values[-1] / values[0]
        assert distance(operator.inv().todense(), la.inv(matrix)) < error
        assert operator.logdet() == pytest.approx(np.log(values).sum(), abs=error)


def test_a_large_laplacian_made_definite_stays_sparse():
    n, b = 40_000, noise(40_000)
    operator = ps.LowRankUpdate(neumann(200, 200), np.ones(n) / n**0.5)
    assert distance(operator @ (operator.inv() @ b), b) < 1e-8
    line = 2 - 2 * np.cos(np.arange(200) * np.pi / 200)
    assert operator.logdet() == pytest.approx(np.log(np.add.outer(line, line).ravel()[1:]).sum())


@given(st.sampled_from([1, -1]), st.sampled_from([1e-13, 1.0]), st.integers(0, 99))
def test_updates_within_and_outside_a_subspace(parity, least, seed):
    W, U = with_spectrum([least, 1, 2], seed), noise((9, 9), seed)
    kind, project = (
        (ps.SymmetricKronecker, ps.SymmetricProjection) if parity > 0 else (ps.SkewKronecker, ps.SkewProjection)
    )
    P = project(3).todense()
    within, Q = ps.LowRankUpdate(kind(W), P @ U), la.orth(P)
    assert_allclose(within.inv().todense(), Q @ la.inv(Q.T @ within.todense() @ Q) @ Q.T, atol=1e-7)
    assert within.logdet() == pytest.approx(np.linalg.slogdet(Q.T @ within.todense() @ Q)[1], abs=1e-7)
    assert ps.Kronecker(within, 2 * np.eye(1)).logdet() == pytest.approx(within.logdet() + Q.shape[1] * np.log(2))
    outside = ps.LowRankUpdate(kind(W), U)
    assert_allclose(outside.inv().todense() @ outside.todense(), np.eye(9), atol=1e-6)
    assert outside.logdet() == pytest.approx(np.linalg.slogdet(outside.todense())[1])
    with pytest.raises(np.linalg.LinAlgError):
        ps.LowRankUpdate(kind(W), U[:, 0]).inv()


@pytest.mark.parametrize("convert", [np.array, sp.csr_array, sp.coo_matrix])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.int32])
def test_integers_and_booleans_do_not_overflow(convert, dtype):
    G = (np.array([[100, 1], [1, 100]]) * (1000 if dtype is np.int32 else 1)).astype(dtype)
    operator, whole = ps.Kronecker(convert(G), convert(G)), np.kron(G * 1.0, G)
    assert_array_equal(operator.todense(), whole)
    assert_array_equal(operator.diagonal(), whole.diagonal())
    assert_array_equal(operator @ np.full(4, 100, dtype), whole @ np.full(4, 100, dtype))
    assert_array_equal((operator @ operator - operator).todense(), whole @ whole - whole)
    assert operator.trace() == whole.trace()


@given(st.floats(0.2, 30), st.booleans(), st.sampled_from([1, 1e8]), st.integers(0, 3))
def test_a_beliefs_own_samples_have_a_density(length, symmetric, spread, observed):
    units = np.geomspace(1, spread, 10)
    W = np.exp(-(np.subtract.outer(*[np.linspace(0, 1, 10) / length] * 2) ** 2)) * units * units[:, None]
    belief = ps.MatrixNormal(np.zeros((10, 10)), ps.SymmetricKronecker(W) if symmetric else ps.Kronecker(W, W))
    if observed and length < 1:
        belief = belief.condition(S := noise((10, observed)) / units[:, None], belief.sample(rng=1) @ S)
    assert np.isfinite(belief.logpdf(belief.sample(20, rng=0))).all()


def test_a_density_does_not_depend_on_the_units_of_rows():
    V, W, X, units = spd(3), kernel(noise((2, 1))), noise((3, 2)), np.array([1, 1e-9, 1e12])
    plain = ps.MatrixNormal(np.zeros((3, 2)), ps.Kronecker(V, W)).logpdf(X)
    scaled = ps.MatrixNormal(np.zeros((3, 2)), ps.Kronecker(V * units * units[:, None], W))
    assert scaled.logpdf(X * units[:, None]) == pytest.approx(plain - 2 * np.log(1e3))


@pytest.mark.parametrize("n", [5, 3000])
def test_a_sparse_inverse_pickles_and_keeps_its_matrix(n):
    A, b = laplacian(n), noise(n)
    inverse = ps.as_operator(A).inv()
    A.data *= 2
    assert distance(A @ (pickle.loads(pickle.dumps(inverse)) @ b), 2 * b) < 1e-8


@pytest.mark.parametrize("seed", range(6))
def test_an_update_that_leaves_the_base_singular(seed):
    F = noise((100, 2), seed)
    operator = ps.LowRankUpdate(neumann(10, 10), F - F.mean(axis=0))
    for request in (operator.inv, operator.logdet):
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            request()


def test_a_large_base_whose_null_vector_hides_from_the_update():
    base = sp.block_diag([laplacian(2999) + sp.eye_array(2999), [[0.0]]], format="csr")
    operator, b = ps.LowRankUpdate(base, np.linspace(2, 1, 3000)), noise(3000)
    assert distance(operator @ (operator.inv() @ b), b) < 1e-8
