"""Log-determinants, traces and diagonals of the inverse, and large Gaussians, against dense NumPy."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from systems import Counted, coverage, dense, distance, gram, laplacian, neumann, noise, shuffled, spd, varied

import scipy_probsolve as ps
from scipy_probsolve._functions import probes, readings

SYSTEMS = {
    "grid": laplacian(15, 15),
    "uneven": varied(shuffled(laplacian(6, 6, 6)), spread=3),
    "complex": varied(laplacian(12, 12), spread=1 + 1j),
    "single": laplacian(12, 12).astype("f"),
    "kernel": gram(200),
    "tiny units": laplacian(12, 12) * 1e-140,
}


def truths(A, B):
    matrix = dense(A).astype(np.result_type(A.dtype, float))
    H = np.linalg.inv(matrix)
    return np.linalg.slogdet(matrix)[1], np.array([np.trace(H), np.trace(H @ B)]), H.diagonal().real


def half_width(belief):
    low, high = belief.interval(0.95)
    return np.linalg.norm(np.ravel(high.real - low.real) / abs(belief.mean).max()) / 2 * abs(belief.mean).max()


def grid_spectrum(*shape):
    return sum(np.ix_(*(2 - 2 * np.cos(np.arange(1, m + 1) * np.pi / (m + 1)) for m in shape))).ravel()


@pytest.mark.parametrize("M", ["auto", "cholesky"])
@pytest.mark.parametrize("name", SYSTEMS)
def test_a_factor_gives_them_exactly(name, M):
    A = SYSTEMS[name]
    B = sp.csr_array(sp.triu(A))
    options = {"M": M, "rtol": 1e-6}
    found = ps.logdet(A, **options), ps.inverse_trace(A, [None, B], **options), ps.inverse_diagonal(A, **options)
    for belief, truth in zip(found, truths(A, B), strict=True):
        assert belief.shape == np.shape(truth)
        assert_allclose(belief.mean, truth, rtol=1e-6 if name == "single" else 1e-9)


@pytest.mark.parametrize("M", [None, "jacobi", "low_rank", "sparse_inverse", "multigrid"])
@pytest.mark.parametrize("name", SYSTEMS)
def test_probes_meet_their_tolerance_and_cover(name, M):
    A, covered = SYSTEMS[name], []
    B = sp.eye_array(A.shape[0], k=1) + sp.eye_array(A.shape[0])
    if name == "uneven" and M in (None, "low_rank"):
        A = varied(laplacian(6, 6, 6), spread=0.5)
    for rng in range(3):
        found = [
            ps.logdet(A, M=M, atol=12, rng=rng),
            ps.inverse_trace(A, [None, B], M=M, rtol=0.3, rng=rng),
            ps.inverse_diagonal(A, M=M, rtol=0.5, rng=rng),
        ]
        sizes = [np.linalg.norm(belief.mean / abs(belief.mean).max()) * abs(belief.mean).max() for belief in found]
        for belief, truth, most in zip(found, truths(A, B), (12, 0.3 * sizes[1], 0.5 * sizes[2]), strict=True):
            assert 0 < half_width(belief) <= most * 1.001
            covered.append(coverage(belief, truth, 0.99))
    assert np.mean(covered) > 0.85


def test_the_intervals_are_neither_narrow_nor_wide():
    A, truth = laplacian(20, 20), np.log(grid_spectrum(20, 20)).sum()
    beliefs = [ps.logdet(A, M="jacobi", atol=3, rng=rng) for rng in range(60)]
    assert np.mean([coverage(belief, truth) for belief in beliefs]) > 0.88
    assert np.median([half_width(one) for one in beliefs]) < 3 * np.std([one.mean - truth for one in beliefs])


def test_the_errors_of_the_diagonal_add_up_as_they_should():
    A, truth = laplacian(20, 20), np.sum(1 / grid_spectrum(20, 20))
    sums = [np.ones(400) @ ps.inverse_diagonal(A, M="jacobi", rtol=0.5, rng=rng) for rng in range(15)]
    assert np.mean([coverage(total, truth) for total in sums]) > 0.8


@pytest.mark.parametrize("function", range(3))
def test_a_run_that_is_cut_short_warns_and_holds(function):
    A = Counted(laplacian(30, 30))
    with pytest.warns(ps.ConvergenceWarning, match="5 steps"):
        belief = (ps.logdet, ps.inverse_trace, ps.inverse_diagonal)[function](A, rtol=1e-3, maxiter=5)
    truth = truths(A.matrix, np.eye(900))[function]
    assert coverage(belief, truth[0] if function == 1 else truth) == 1
    assert A.products < 900


def test_a_tolerance_that_is_out_of_reach_ends_soon():
    A = Counted(laplacian(70, 70) + sp.eye_array(4900))
    with pytest.warns(ps.ConvergenceWarning, match="probes"):
        belief = ps.logdet(A, rtol=1e-9)
    assert coverage(belief, np.log(grid_spectrum(70, 70) + 1).sum(), 0.999) == 1
    assert A.products < 10_000


def test_a_small_eigenvalue_is_not_missed():
    values = np.append(1e-9, np.linspace(1, 2, 4999))
    A = Counted(sp.diags_array(values))
    assert ps.logdet(A, atol=1).mean == pytest.approx(np.log(values).sum(), abs=1)
    assert ps.inverse_trace(A).mean == pytest.approx(1e9, rel=0.01)


def test_a_preconditioner_saves_probes_and_one_of_another_matrix_does_no_harm():
    K, spent = gram(600), []
    for M in (None, ps.preconditioner(K, "sparse_inverse", rank=50), ps.preconditioner(2 * K, "sparse_inverse")):
        belief = ps.logdet(A := Counted(K), M=M, atol=25, maxiter=500)
        assert coverage(belief, np.linalg.slogdet(K)[1], 0.999) == 1
        spent.append(A.products)
    assert spent[1] < spent[0] / 5
    assert ps.logdet(K, M=ps.preconditioner(2 * K, "cholesky")).mean == pytest.approx(np.linalg.slogdet(K)[1])


def test_the_trace_of_a_preconditioner_with_a_matrix():
    K, B = spd(60, dtype=complex), noise((60, 60), 1, complex)
    M = ps.preconditioner(K, "sparse_inverse", rank=10)
    whole = M.todense()
    assert_allclose(M.diagonal(), whole.diagonal())
    assert_allclose(M._trace_with(ps.as_operator(B)), np.trace(whole @ B))
    assert M.whitening().logdet == pytest.approx(np.linalg.slogdet(whole)[1])


def test_a_run_too_long_to_keep_is_repeated(monkeypatch):
    A = laplacian(20, 20)
    kept = ps.inverse_diagonal(A, M="jacobi", rtol=0.5).mean
    monkeypatch.setattr(probes, "KEPT_BYTES", 10_000)
    assert_allclose(ps.inverse_diagonal(A, M="jacobi", rtol=0.5).mean, kept, rtol=1e-6)


@given(st.integers(0, 10**6), st.sampled_from([float, complex]), st.sampled_from([0.01, 0.05]))
def test_selected_entries_of_the_inverse(seed, dtype, density):
    from scipy_probsolve._functions.selected_inverse import selected_inverse

    rng = np.random.default_rng(seed)
    L = np.tril(rng.choice([-1, 1], (40, 40)) * (rng.random((40, 40)) < density), -1) + 2 * np.eye(40, dtype=dtype)
    L = L * (np.exp(1j * rng.random(40))[:, None] if dtype is complex else 1)
    A, order = L @ L.conj().T, rng.permutation(40)  # whose factor has exact zeros within its pattern
    mixed = A[np.argsort(order)][:, np.argsort(order)]
    found = selected_inverse(sp.csr_array(mixed), sp.csc_array(np.linalg.cholesky(A)), order)
    assert_allclose(found.toarray(), np.linalg.inv(mixed) * (mixed != 0), atol=1e-12)


@pytest.mark.parametrize("A", [laplacian(1500), laplacian(12, 400), varied(shuffled(laplacian(70, 70)), spread=1j)])
def test_a_large_sparse_inverse_is_read_from_its_factor(A):
    belief, columns = ps.inverse_diagonal(A, M="cholesky"), np.arange(0, A.shape[0], 331)
    solved = sla.splu(A.tocsc()).solve(np.eye(A.shape[0], dtype=A.dtype)[:, columns])
    assert_allclose(belief.mean[columns], solved[columns].diagonal().real, rtol=1e-8)
    assert ps.inverse_trace(A, A, M="cholesky").mean == pytest.approx(A.shape[0])


@pytest.mark.parametrize("function", [ps.logdet, ps.inverse_trace, ps.inverse_diagonal])
def test_bad_input_is_named(function):
    A, negative = laplacian(30), -np.eye(2)
    for matrix, options, error, why in [
        (np.tril(np.ones((5, 5))), {}, np.linalg.LinAlgError, "symmetric"),
        (A - sp.eye_array(30), {}, np.linalg.LinAlgError, "positive definite"),
        (Counted(A - sp.eye_array(30)), {"M": None}, np.linalg.LinAlgError, "positive definite"),
        (neumann(5, 5), {}, np.linalg.LinAlgError, "singular"),
        (ps.Kronecker(negative, np.eye(2)), {}, np.linalg.LinAlgError, "positive definite"),
        (np.diag([1, np.nan]), {}, ValueError, "NaN"),
        (np.ones((2, 3)), {}, ValueError, "square"),
        (A, {"rtol": -1}, ValueError, "rtol"),
        (A, {"maxiter": 0}, ValueError, "maxiter"),
        (A, {"M": "best"}, ValueError, "must be one of"),
    ]:
        with pytest.raises(error, match=why):
            function(matrix, **options)


def test_edges(capsys):
    assert ps.logdet(np.empty((0, 0))).mean == 0
    assert ps.inverse_trace(np.eye(2), []).shape == (0,)
    assert ps.inverse_trace([[2, 0], [0, 4]], [[2, 0], [0, 2]]).mean == pytest.approx(1.5)
    assert ps.logdet(Counted(3 * sp.eye_array(5000)), progress=True).mean == pytest.approx(5000 * np.log(3))
    assert "probes" in capsys.readouterr().err
    assert ps.logdet(ps.InverseOperator(laplacian(9))).mean == pytest.approx(-np.log(10))
    for B, why in ((np.eye(3), "B has shape"), (np.diag([1, np.inf]), "B contains")):
        with pytest.raises(ValueError, match=why), np.errstate(invalid="ignore"):
            ps.inverse_trace(np.eye(2), B)


# Structure.


@pytest.mark.parametrize("identity", [np.eye, sp.eye_array, lambda n: Counted(sp.eye_array(n))])
def test_a_kronecker_product_plus_noise(identity):
    C, D, E = gram(6, nugget=0), spd(5, dtype=complex), spd(6, 1)
    A, whole = 2 * (ps.Kronecker(C, D) + 0.1 * identity(30)), 2 * (np.kron(C, D) + 0.1 * np.eye(30))
    assert A._has_closed_forms
    assert_allclose(A.inv().todense(), np.linalg.inv(whole), atol=1e-10)
    assert_allclose(np.sort(A.eigh()[0]), np.linalg.eigvalsh(whole))
    for root in (A.root().todense(), A.sqrt().todense()):
        assert_allclose(root @ root.conj().T, whole, atol=1e-10)
    found = ps.logdet(A), ps.inverse_trace(A, [None, ps.Kronecker(E, D)]), ps.inverse_diagonal(A)
    for belief, truth in zip(found, truths(whole, np.kron(E, D)), strict=True):
        assert_allclose(belief.mean, truth)


def test_auto_uses_the_structure():
    K, n = gram(200, nugget=0), 40_000
    product, b = ps.Kronecker(K, K), noise(n)
    for A, most in [
        (product + 0.01 * sp.eye_array(n), 2),
        (product + sp.diags_array(np.linspace(0.01, 0.02, n)), 10),
        (ps.Kronecker(gram(200), gram(200)), 2),
        (ps.LowRankUpdate(sp.diags_array(np.geomspace(1e-2, 1, n)), noise((n, 5))), 2),
    ]:
        x, info, posterior = ps.cg(A, b, M="auto")
        assert (info, "structure" in posterior.preconditioner) == (0, True)
        assert posterior.iterations <= most
        assert distance(A @ x, b) < 1e-5


# Gaussians.


@given(st.integers(1, 6), st.integers(1, 6), st.sampled_from([3.0, np.inf]), st.integers(0, 99))
def test_the_density_is_scipys(n, rank, dof, seed):
    F, mean = noise((n, rank), seed), noise(n, seed + 1)
    belief = ps.Normal(mean, F @ F.T, scale=2.0, dof=dof)
    x = belief.sample((2, 3), rng=seed)
    if dof == np.inf:
        expected = stats.multivariate_normal(mean, 4 * F @ F.T, allow_singular=True).logpdf(x)
        assert_allclose(belief.logpdf(x), expected.reshape(2, 3), rtol=1e-5, atol=1e-6)
        assert rank >= n or belief.logpdf(mean + noise(n, 500)) == -np.inf
    elif rank >= n:
        shape = 4 * F @ F.T * stats.chi2(dof).median() / dof
        assert_allclose(belief.logpdf(x), stats.multivariate_t(mean, shape, dof).logpdf(x).reshape(2, 3), rtol=1e-5)


def test_densities_of_complex_beliefs_of_columns_and_in_any_units():
    assert ps.Normal([0j], 2.0).logpdf([1 + 1j]) == pytest.approx(2 * stats.norm.logpdf(1))
    C, units, x = spd(4), np.array([1e-12, 1, 1e3, 1e12]), noise(4)
    belief = ps.Normal(np.zeros(4), C * units * units[:, None])
    assert belief.logpdf(x * units) == pytest.approx(stats.multivariate_normal(cov=C).logpdf(x) - np.log(1e3))
    assert_allclose(belief.sample(4000, rng=0).std(axis=0), belief.std, rtol=0.06)
    B = noise((20, 2))
    both = ps.cg(laplacian(20), B, maxiter=5)[2].x
    alone = [ps.cg(laplacian(20), b, maxiter=5)[2].x.logpdf(np.ones(20)) for b in B.T]
    assert both.logpdf(np.ones((20, 2))) == pytest.approx(sum(alone))


@pytest.mark.parametrize("factored", [True, False])
@pytest.mark.parametrize("invert", [lambda Q: ps.as_operator(Q).inv(), ps.InverseOperator])
def test_a_markov_random_field(invert, factored, monkeypatch):
    monkeypatch.setattr(readings, "PATIENCE", 30 * factored)
    Q, values = sp.csr_array(laplacian(50, 50) + 0.5 * sp.eye_array(2500)), grid_spectrum(50, 50) + 0.5
    belief = pickle.loads(pickle.dumps(ps.Normal(np.ones(2500), 4 * invert(Q))))
    assert belief.var.mean() == pytest.approx(np.mean(4 / values), rel=0.01 if not factored else 1e-9)
    x = belief.sample(4, rng=0)
    energies = np.vecdot(x - 1, (x - 1) @ Q) / 4
    assert_allclose(energies, 2500, rtol=0.1)
    assert_allclose(belief.logpdf(x), -(energies + np.log(8 * np.pi / values).sum()) / 2, atol=1e-6 if factored else 2)


def test_a_large_covariance_that_is_only_an_operator():
    n = 30_000
    cov = Counted(sp.csr_array(sp.eye_array(n) + laplacian(n) / 2))
    belief, values = ps.Normal(np.zeros(n), cov), 1 + grid_spectrum(n) / 2
    x = belief.sample(rng=0)
    assert (np.mean(x * x), np.mean(x[1:] * x[:-1])) == pytest.approx((2, -0.5), abs=0.06)
    assert distance(belief.var, np.full(n, 2.0)) < 0.04
    expected = -(x @ sla.spsolve(cov.matrix.tocsc(), x) + np.log(2 * np.pi * values).sum()) / 2
    assert belief.logpdf(x) == pytest.approx(expected, abs=6)
    assert cov.products < n


def test_a_large_singular_covariance_has_samples():
    F = noise((3000, 3))
    x = ps.Normal(np.zeros(3000), sla.aslinearoperator(F) @ sla.aslinearoperator(F.T)).sample(rng=0)
    assert distance(F @ np.linalg.lstsq(F, x)[0], x) < 0.02


def test_nothing_costly_happens_unannounced():
    A = Counted(laplacian(5000) + sp.eye_array(5000))
    with pytest.raises(ValueError, match="inverse_diagonal"):
        ps.InverseOperator(A).diagonal()
    with pytest.raises(sp.SparseEfficiencyWarning, match="dense"):
        ps.as_operator(A).logdet()
    assert A.products < 20


def test_an_intrinsic_field_is_read_from_the_factor_of_its_base():
    A, line = ps.LowRankUpdate(neumann(70, 70), np.ones(4900) / 70), 2 - 2 * np.cos(np.arange(70) * np.pi / 70)
    values = np.append(np.add.outer(line, line).ravel()[1:], 1)
    assert ps.logdet(A).mean == pytest.approx(np.log(values).sum(), rel=1e-9)
    assert ps.inverse_trace(A).mean == pytest.approx(np.sum(1 / values), rel=1e-8)
    assert ps.inverse_diagonal(A).mean.sum() == pytest.approx(np.sum(1 / values), rel=1e-8)


def test_probes_in_tiny_units():
    assert ps.inverse_trace(laplacian(30) * 1e-170, M=None, rtol=0.2).mean * 1e-170 == pytest.approx(160, rel=0.3)
