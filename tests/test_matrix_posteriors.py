"""The default beliefs over A and its inverse, the variances of a Gaussian process, and the error bars of policies."""

import io
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from systems import Counted, coverage, dense, exact, gram, kernel, laplacian, noise, spd, tridiagonal, varied

import scipy_probsolve as ps

FAMILIES = {
    "grid": laplacian(20, 20),
    "chain": tridiagonal(400, 2.01),
    "uneven": varied(laplacian(20, 20)),
    "kernel": gram(400, nugget=0.05),
}


@pytest.mark.parametrize("options", [{}, {"maxiter": 20}, {"maxiter": 100, "memory": "all"}, {"M": "auto"}])
@pytest.mark.parametrize("convert", [lambda A: A, Counted])
@pytest.mark.parametrize("name", FAMILIES)
def test_products_and_entries_are_covered(name, convert, options):
    A, v = dense(FAMILIES[name]), noise(400, 1)
    posterior = ps.cg(convert(FAMILIES[name]), noise(400), **options)[2]
    for belief, truth in ((posterior.A, A), (posterior.Ainv, np.linalg.inv(A))):
        product = belief @ v
        assert coverage(product, truth @ v) > 0.85
        assert np.linalg.norm(product.std) < 30 * np.linalg.norm(product.mean - truth @ v)
        units = np.eye(400)[::50]
        assert np.mean([coverage(e @ (belief @ e), e @ truth @ e) for e in units]) > 0.7
        assert belief.variance(50, 50) == pytest.approx((belief @ units[1]).var[50], rel=1e-6)


@pytest.mark.parametrize("x0", [None, noise(400, 3)])
@pytest.mark.parametrize("rtol", [1e-2, 1e-6, 1e-10])
def test_the_inverse_times_b_agrees_with_x(rtol, x0):
    A, b = FAMILIES["chain"], noise(400)
    posterior = ps.cg(A, b, x0, rtol=rtol)[2]
    product = posterior.Ainv @ b
    assert product.std.min() > 0
    assert coverage(product, exact(A, b)) > 0.9
    assert 0.1 < np.linalg.norm(product.std) / posterior.error() < 10


def test_the_common_scale_is_in_the_covariance_the_samples_and_the_density():
    learnt = ps.cg(Counted(spd(4)), noise(4), maxiter=2)[2].Ainv
    belief = ps.MatrixNormal(learnt.mean, learnt.cov)  # the same, with no uncertain size
    cov, X = belief.cov.todense(), belief.sample(20_000, rng=0)
    assert not np.allclose(cov, ps.SymmetricKronecker(belief.cov.C).todense())
    assert_allclose(np.cov(X.reshape(-1, 16).T), cov, atol=0.05 * cov.max())
    assert_allclose(belief.cov.diagonal(), cov.diagonal(), atol=1e-12)
    assert belief.cov.trace() == pytest.approx(cov.trace())
    F = np.kron(np.eye(4), v := noise(4, 1))
    assert_allclose((belief @ v).cov.todense(), F @ cov @ F.T, atol=1e-12)
    oracle = stats.multivariate_normal(belief.mean.todense().ravel(), cov, allow_singular=True)
    assert belief.logpdf(X[0]) == pytest.approx(oracle.logpdf(X[0].ravel()))


def test_the_diagnostic_tests_them_too():
    report = ps.check_calibration(FAMILIES["grid"], trials=3, rng=0)
    assert set(report.matrix_coverage) == {"A", "Ainv", "diagonal of A", "diagonal of Ainv"}
    assert min(report.matrix_coverage.values()) > 0.8
    assert "diagonal of Ainv" in str(report)

    def of_another_matrix(A, b):
        return ps.cg(A, b)[0], 0, ps.cg(1e4 * A, 1e4 * b)[2]

    assert (
        ps.check_calibration(FAMILIES["grid"], solver=of_another_matrix, trials=2, rng=0).matrix_coverage["Ainv"] < 0.5
    )


POINTS = np.random.default_rng(0).uniform(size=(520, 2))
K, CROSS = kernel(POINTS[:500], length=1) + 0.05 * np.eye(500), kernel(POINTS[500:], POINTS[:500], length=1)
VARIANCE = 1 - np.sum(CROSS.T * np.linalg.solve(K, CROSS.T), axis=0)


@pytest.mark.parametrize(
    ("convert", "M"), [(Counted, "low_rank"), (np.array, "low_rank"), (np.array, "cholesky"), (np.array, "auto")]
)
def test_a_prediction_gains_from_the_preconditioner(convert, M):
    posterior = ps.cg(convert(K), noise(500), M=M)[2]
    variance = posterior.predictive_variance(CROSS, 1.0)
    assert np.all(variance >= VARIANCE - 1e-12)
    assert np.median(variance / VARIANCE) < 2
    if M == "low_rank":
        posterior.save(file := io.BytesIO())
        file.seek(0)
        for copy in (ps.Posterior.load(file), pickle.loads(pickle.dumps(posterior))):
            assert_allclose(copy.predictive_variance(CROSS, 1.0), variance)


@pytest.mark.parametrize("method", ["low_rank", "cholesky"])
@pytest.mark.parametrize("other", [K - 0.04 * np.eye(500), 0.99 * K])
def test_a_preconditioner_of_another_matrix_never_lowers_it(method, other):
    posterior = ps.cg(K, noise(500), M=ps.preconditioner(other, method))[2]
    assert np.all(posterior.predictive_variance(CROSS, 1.0) >= VARIANCE - 1e-12)


@pytest.mark.parametrize("x0", [None, noise(400, 3)])
@pytest.mark.parametrize("name", ["grid", "chain", "uneven"])
def test_the_same_iterates_get_the_same_error_bars(name, x0):
    A, b = FAMILIES[name], noise(400)
    theirs = ps.cg(A, b, x0, maxiter=30)[2]
    ours = ps.problinsolve(A, b, x0, maxiter=30, policy=lambda state: state.residual)[2]
    for norm in ("l2", "energy"):
        assert ours.error(norm) == pytest.approx(theirs.error(norm), rel=0.05)
    assert pickle.loads(pickle.dumps(ours)).error() == ours.error()


@pytest.mark.parametrize("policy", ["unit", "pivoted", "random"])
def test_a_look_ahead_serves_any_policy(policy):
    A, b = FAMILIES["grid"], noise(400)
    x, _, posterior = ps.problinsolve(A, b, maxiter=30, policy=policy, lookahead=15, rng=0)
    assert 0.4 < posterior.error() / np.linalg.norm(x - exact(A, b)) < 2.5


def test_predictions_in_single_precision_and_on_a_grid():
    single = ps.cg(K.astype("f"), noise(500, 0, "f"), M="low_rank", rtol=1e-3)[2].predictive_variance(CROSS, 1.0)
    assert np.all(single > VARIANCE) and np.median(single) < 0.02
    line = kernel(np.linspace(0, 1, 20)[:, None])
    cross, A = np.kron(line[:3], line[:3]), ps.Kronecker(line, line) + 0.01 * np.eye(400)
    expected = 1 - np.sum(cross.T * np.linalg.solve(A.todense(), cross.T), axis=0)
    assert_allclose(ps.cg(A, noise(400), M="auto")[2].predictive_variance(cross, 1.0), expected, rtol=1e-6)
