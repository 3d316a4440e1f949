"""Beliefs against dense Gaussian algebra."""

import tracemalloc

import numpy as np
import pylops
import pytest
import scipy.linalg as la
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from systems import Counted, distance, jacobi, laplacian, noise, spd, varied

import scipy_probsolve as ps


def conditioned(mean, cov, observation, values):
    """Condition a dense Gaussian on ``observation @ x == values``."""
    gain = cov @ observation.T @ la.pinvh(observation @ cov @ observation.T, rtol=1e-11)
    return mean + gain @ (values - observation @ mean), cov - gain @ observation @ cov


def moments(belief):
    return belief.mean.todense().ravel(), belief.cov.todense()


def assert_moments(belief, expected, atol=1e-7):
    for ours, theirs in zip(moments(belief), expected, strict=True):
        assert_allclose(ours, theirs, atol=atol)


def prior_and_truth(symmetric, n=5, k=4, seed=0, form=np.array):
    if symmetric:
        return ps.MatrixNormal(form(spd(n, seed)), ps.SymmetricKronecker(form(spd(n, seed + 1)))), spd(n, seed + 2)
    cov = ps.Kronecker(form(spd(n, seed)), form(spd(k, seed + 1)))
    return ps.MatrixNormal(form(noise((n, k), seed)), cov), noise((n, k), seed + 2)


@given(
    st.booleans(),
    st.integers(1, 5),
    st.integers(1, 5),
    st.integers(0, 7),
    st.integers(0, 99),
    st.sampled_from([np.array, sp.csr_array, sla.aslinearoperator]),
)
def test_conditioning_is_the_dense_gaussians(symmetric, n, k, count, seed, form):
    prior, X = prior_and_truth(symmetric, n, k, seed, form)
    S = noise((X.shape[1], count), seed + 3)
    expected = conditioned(*moments(prior), np.kron(np.eye(n), S.T), (X @ S).ravel()) if count else moments(prior)
    at_once, in_steps = prior.condition(S, X @ S), prior
    for s in S.T:
        in_steps = in_steps.condition(s, X @ s)
    for posterior in (at_once, in_steps):
        assert_moments(posterior, expected)
        assert_allclose(posterior.mean @ S, X @ S, atol=1e-9)
        assert_allclose(posterior.sample(2, rng=0) @ S, [X @ S] * 2, atol=1e-8)


@pytest.mark.parametrize("symmetric", [False, True])
def test_dependent_observations_add_nothing_and_contradictory_ones_raise(symmetric):
    prior, X = prior_and_truth(symmetric)
    S = noise((X.shape[1], 2))
    once = prior.condition(S, X @ S)
    repeated = S @ np.array([[1, 0, 1e-30, 1, 0], [0, 1e30, 0, 1, 0]])
    assert_moments(prior.condition(repeated, X @ repeated), moments(once))
    assert_moments(once.condition(repeated, X @ repeated), moments(once))
    for column in (2, 3, 4):
        wrong = X @ repeated
        wrong[:, column] = 1.1 * wrong[:, column] + (column == 4)
        for belief in (prior, once):
            with pytest.raises(ValueError, match="contradict"):
                belief.condition(repeated, wrong)


def test_asymmetric_observations_contradict_a_symmetric_belief():
    prior, S = prior_and_truth(True)[0], noise((5, 2))
    Y = noise((5, 5), 9) @ S
    with pytest.raises(ValueError, match="contradict"):
        prior.condition(S, Y)
    with pytest.raises(ValueError, match="contradict"):
        prior.condition(S[:, 0], Y[:, 0]).condition(S[:, 1], Y[:, 1])


@pytest.mark.parametrize("dtype", ["d", "f"])
@pytest.mark.parametrize("memory", [None, "all"])
@pytest.mark.parametrize("cov", [ps.SymmetricKronecker, lambda W: ps.Kronecker(W, W)])
@pytest.mark.parametrize("spread", [0, 2, 4])
def test_a_solvers_record_is_no_contradiction(spread, cov, memory, dtype):
    A, eye = varied(laplacian(12, 12), spread=spread).astype(dtype), sp.eye_array(144)
    S, Y = ps.cg(A, np.ones(144, dtype), rtol=0, maxiter=600, memory=memory)[2].observations
    for inputs, outputs in ((S, Y), (Y, S)):
        posterior = ps.MatrixNormal(0 * eye, cov(eye)).condition(inputs, outputs)
        assert distance(posterior.mean @ inputs, outputs) < (1e-2 if dtype == "d" else 0.3)


def test_conditioning_takes_one_product_with_w_for_each_observation():
    W, X, S = Counted(spd(30)), spd(30, 1), noise((30, 7))
    ps.MatrixNormal(np.eye(30), ps.SymmetricKronecker(W)).condition(S[:, :3], X @ S[:, :3]).condition(
        S[:, 3:], X @ S[:, 3:]
    )
    assert W.products == 7


@pytest.mark.parametrize("scale", [1, 2.5])
def test_conditioning_on_symmetry_gives_the_symmetric_kronecker_prior(scale):
    W = spd(4)
    prior = ps.MatrixNormal(noise((4, 4)), scale * ps.Kronecker(W, W))
    posterior = prior.symmetrize()
    assert isinstance(posterior.cov, ps.SymmetricKronecker)
    assert_moments(posterior, conditioned(*moments(prior), ps.SkewProjection(4).todense(), 0))
    sample = posterior.sample(rng=0)
    assert_allclose(sample, sample.T)
    with pytest.raises(ValueError, match="W ⊗ W"):
        ps.MatrixNormal(W, ps.Kronecker(W, spd(4, 1))).symmetrize()


@pytest.mark.parametrize("observed", [0, 2])
@pytest.mark.parametrize("symmetric", [False, True])
def test_readings_of_a_matrix_belief(symmetric, observed):
    prior, X = prior_and_truth(symmetric)
    S, v = noise((X.shape[1], observed)), noise(X.shape[1], 4)
    belief = prior.condition(S, X @ S)
    mean, cov = moments(belief)

    image, picker = belief @ v, np.kron(np.eye(5), v)
    assert_allclose(image.mean, picker @ mean)
    assert_allclose(image.cov.todense(), picker @ cov @ picker.T, atol=1e-9)
    assert distance(np.cov(image.sample(20_000, rng=0).T), picker @ cov @ picker.T) < 0.05

    rows, columns = np.indices(X.shape)
    assert_allclose(belief.variance(rows, columns).ravel(), cov.diagonal())
    assert_allclose(belief.covariance((1, -1), (rows, columns)).ravel(), cov[2 * X.shape[1] - 1], atol=1e-10)

    samples = belief.sample(20_000, rng=1)
    assert samples.shape == (20_000, *X.shape)
    assert distance(np.cov(samples.reshape(20_000, -1).T), cov) < 0.05
    density = stats.multivariate_normal(mean, cov, allow_singular=True)
    assert_allclose(belief.logpdf(samples[:3]), density.logpdf(samples[:3].reshape(3, -1)))
    assert (belief.logpdf(samples[0] + noise(X.shape)) == -np.inf) == (symmetric or observed > 0)


def test_kronecker_covariances_of_entries_factorise():
    V, W = spd(3), spd(4, 1)
    belief = ps.MatrixNormal(np.zeros((3, 4)), ps.Kronecker(V, W))
    assert belief.covariance((0, 1), (2, 3)) == pytest.approx(V[0, 2] * W[1, 3])
    assert belief.logpdf(X := noise((3, 4))) == pytest.approx(stats.matrix_normal(None, V, W).logpdf(X))


@pytest.mark.parametrize(
    ("request_", "why"),
    [
        (lambda: ps.MatrixNormal(np.eye(2), np.eye(4)), "Kronecker"),
        (lambda: ps.MatrixNormal(1j * np.eye(2), ps.SymmetricKronecker(np.eye(2))), "real"),
        (lambda: ps.MatrixNormal(np.eye(2), ps.Kronecker(np.eye(2), np.eye(3))), "sides 2 and 2"),
        (lambda: ps.MatrixNormal(np.eye(2), ps.Kronecker(-np.eye(2), np.eye(2))), "negative variance"),
        (lambda: ps.MatrixNormal(np.eye(2), ps.SymmetricKronecker(np.tri(2))), "not symmetric"),
        (lambda: ps.MatrixNormal(np.nan * np.eye(2), ps.SymmetricKronecker(np.eye(2))), "mean contains NaN"),
        (lambda: prior_and_truth(True)[0].condition(np.ones(4), np.ones(5)), "S must have 5 rows"),
        (lambda: prior_and_truth(True)[0].condition(np.ones(5), 1j * np.ones(5)), "Y must be real"),
        (lambda: prior_and_truth(True)[0].variance(5, 0), "indices"),
        (lambda: ps.Normal(np.ones(3), np.eye(2)), "shape"),
        (lambda: ps.Normal(np.ones(2), [1, -1]), "negative variance"),
        (lambda: ps.Normal(np.ones(2), 1.0).interval(95), "confidence"),
        (lambda: np.ones((2, 3)) @ ps.Normal(np.ones(2), 1.0), "2 columns"),
        (lambda: ps.Normal(np.ones(10**6), 1.0).sample(10**4), "74.5 GiB"),
        (lambda: ps.cg(np.eye(2), [1j, 1])[2].Ainv, "real systems"),
        (lambda: ps.cg(np.eye(2), [1, 1], maxiter=0)[2].A, "no observation"),
    ],
)
def test_bad_requests_say_why(request_, why):
    with pytest.raises((ValueError, TypeError, IndexError), match=why):
        request_()


def matvec_only(W):
    return sla.LinearOperator(W.shape, W.dot, dtype=W.dtype)


@pytest.mark.parametrize(
    "form", [np.array, sp.csr_array, sp.coo_matrix, Counted, matvec_only, pylops.MatrixMult, ps.as_operator]
)
def test_linear_maps_of_a_belief(form):
    W, belief = noise((3, 64)), ps.cg(laplacian(8, 8), noise(64), maxiter=9)[2].x
    image, cov = belief.transform(form(W)) + np.ones(3), W @ belief.cov.todense() @ W.T
    assert_allclose(image.mean, W @ belief.mean + 1)
    assert_allclose(image.var, cov.diagonal())
    low, high = image.interval(0.8)
    samples = image.sample(5000, rng=0)
    assert_allclose(np.mean((low < samples) & (samples < high), axis=0), 0.8, atol=0.03)
    scalar = W[0] @ belief
    assert scalar.std.shape == ()
    assert scalar.var == pytest.approx(cov[0, 0])


@pytest.mark.parametrize("form", [np.array, sp.csr_array, sp.coo_array, sp.dia_matrix, sp.lil_array, ps.as_operator])
def test_matrices_and_our_operators_multiply_a_belief(form):
    W, belief = noise((3, 5)), ps.Normal(noise(5), spd(5))
    assert_allclose((form(W) @ belief).var, np.diag(W @ spd(5) @ W.T))


@pytest.mark.parametrize("form", [Counted, sla.aslinearoperator, pylops.MatrixMult])
@pytest.mark.parametrize("columns", [(), (2,)])
def test_other_libraries_operators_point_to_transform(form, columns):
    belief = ps.cg(spd(5), noise((5, *columns)), maxiter=2)[2].x
    for request in (lambda: form(spd(5)) @ belief, lambda: form(spd(5)) * belief, lambda: np.asarray(belief)):
        with pytest.raises(TypeError, match=r"belief\.transform\(W\)"):
            request()
    assert not hasattr(belief, "ndim")


def test_other_libraries_classes_are_left_alone(fresh_python):
    code = """
        import pylops
        classes = pylops.LinearOperator, sla.LinearOperator
        before = [dict(vars(one)) for one in classes]
        np.ones(9) @ ps.cg(laplacian(9), noise(9))[2].x
        print(before == [dict(vars(one)) for one in classes])
    """
    assert fresh_python(code) == "True"


@pytest.mark.parametrize("form", [np.array, sp.csr_array, sla.aslinearoperator])
def test_a_plain_normal(form):
    mean, cov = noise(4), spd(4)
    belief = ps.Normal(mean, form(cov))
    assert_allclose(belief.interval(0.9), stats.norm(mean, np.sqrt(cov.diagonal())).interval(0.9))
    assert distance(np.cov(belief.sample(20_000, rng=0).T), cov) < 0.05
    assert_allclose((np.ones(4) + belief - 2).mean, mean - 1)


def test_a_complex_map_of_a_real_belief_stays_in_its_line():
    image = (1j * np.eye(2)) @ ps.Normal(np.zeros(2), 4.0)
    samples, high = image.sample(4000, rng=0), image.interval(0.9)[1]
    assert_allclose(samples.real, 0)
    assert np.mean(abs(samples.imag) < high.imag) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("preconditioner", [lambda A: None, jacobi, lambda A: Counted(jacobi(A))])
@pytest.mark.parametrize("memory", [None, "all"])
def test_the_matrix_beliefs_of_cg(form, preconditioner, memory):
    A, b = varied(laplacian(9, 9)), noise(81)
    x, _, posterior = ps.cg(form(A), b, M=preconditioner(A), maxiter=25, memory=memory)
    S, Y = posterior.observations
    H, matrix = posterior.Ainv.mean.todense(), posterior.A.mean.todense()
    assert distance(H @ Y, S) < 1e-8
    assert distance(matrix @ S, Y) < 1e-8
    assert_allclose(H @ matrix, np.eye(81), atol=1e-7)
    assert_allclose(H, H.T, atol=1e-10)
    assert la.eigvalsh(H)[0] > 0
    assert np.all((posterior.Ainv @ Y[:, 0]).std < 1e-6 * np.linalg.norm(S[:, 0]))
    assert distance(posterior.Ainv.sample(rng=0) @ Y, S) < 1e-8
    v = noise(81, 1)
    for belief, truth in ((posterior.Ainv @ v, np.linalg.solve(A.toarray(), v)), (posterior.A @ v, A @ v)):
        assert 0.3 < np.linalg.norm(belief.std) / np.linalg.norm(belief.mean - truth) < 30
    more = posterior.Ainv.condition(A @ v, v)
    assert distance(more.mean @ np.column_stack([Y, A @ v]), np.column_stack([S, v])) < 1e-7

    scaled = ps.cg(form(A * 2.0**300), b, M=preconditioner(A), maxiter=25, memory=memory)[2]
    assert_allclose((scaled.Ainv @ v).std * 2.0**300, (posterior.Ainv @ v).std, rtol=1e-6)
    assert_allclose((scaled.A @ v).mean / 2.0**300, (posterior.A @ v).mean, rtol=1e-6)


def test_large_beliefs_stay_within_n_times_m():
    n, m = 10**5, 20
    A, S, eye = laplacian(n), noise((n, m)), sp.eye_array(n)
    tracemalloc.start()
    for belief in (
        ps.MatrixNormal(eye, ps.SymmetricKronecker(eye)).condition(A @ S, S),
        ps.cg(A, S[:, 0], maxiter=m, memory="all")[2].Ainv,
    ):
        assert np.all(np.isfinite((belief @ S[:, 1]).std))
        assert belief.cov.trace() > 0
        with pytest.raises(ValueError, match="74.5 GiB"):
            belief.sample(1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * S.nbytes
