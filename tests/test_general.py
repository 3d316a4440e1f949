"""The solvers that take a prior or a policy, as theorems."""

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from systems import Counted, distance, exact, gram, laplacian, noise, residual, spd

import scipy_probsolve as ps

POLICIES = ["posterior", "unit", "pivoted", "random", lambda state: state.residual, lambda state: np.ones_like(state.x)]


def prior_of(kind, n, seed=0):
    W = spd(n, seed + 1)
    cov = {"symmetric": ps.SymmetricKronecker(W), "kronecker": ps.Kronecker(spd(n, seed + 2), W)}.get(kind)
    return cov and ps.MatrixNormal(spd(n, seed + 3), cov)


def iterates(solver, *args, **options):
    seen = []
    solver(*args, callback=lambda x: seen.append(x.copy()), **options)
    return np.array(seen)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("model", ["A", "Ainv"])
@pytest.mark.parametrize("kind", ["default", "symmetric", "kronecker"])
@given(st.integers(1, 20), st.integers(0, 99), st.sampled_from([1.5, 1e5]))
def test_every_policy_ends_in_n_steps(kind, model, policy, n, seed, condition):
    A, b = spd(n, seed, condition), noise(n, seed)
    options = {"prior": prior_of(kind, n, seed), "model": model, "policy": policy, "rng": seed}
    x, info, posterior = ps.problinsolve(A, b, rtol=1e-8, **options)
    assert info == 0
    assert posterior.iterations <= n
    assert residual(A, x, b) <= 1e-8
    assert_array_equal(posterior.x.mean, x)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("model", ["A", "Ainv"])
@pytest.mark.parametrize("A", [noise((12, 12)), np.eye(12)[::-1]])
def test_a_kronecker_prior_needs_no_symmetry_or_pivots(A, model, policy):
    b = noise(12, 1)
    x, info, posterior = ps.problinsolve(A, b, prior=prior_of("kronecker", 12), model=model, policy=policy, rng=0)
    assert (info, posterior.iterations <= 12) == (0, True)
    assert residual(A, x, b) <= 1e-5
    S, Y = posterior.observations
    assert_allclose(posterior.A.mean @ S, Y, atol=1e-7)
    assert_allclose(posterior.Ainv.mean @ Y, S, atol=1e-7)


@pytest.mark.parametrize("M", [None, spd(30, 5)])
@pytest.mark.parametrize(("beta", "gamma"), [(1, 0), (0, 1), (2, 3)])
def test_these_priors_give_conjugate_gradients(M, beta, gamma):
    A, b, metric = spd(30), noise(30), np.eye(30) if M is None else M
    prior = ps.MatrixNormal(0.7 * metric, ps.SymmetricKronecker(beta * metric + gamma * la.inv(A)))
    expected = iterates(sla.cg, A, b, M=M, maxiter=10)
    assert_allclose(iterates(ps.problinsolve, A, b, np.zeros(30), prior=prior, maxiter=10), expected, atol=1e-9)
    for solver in (ps.problinsolve, ps.bayescg):
        assert_allclose(iterates(solver, A, b, M=M, maxiter=10), expected, atol=1e-9)
    normal = ps.Normal(np.zeros(30), la.inv(A))
    assert_allclose(iterates(ps.bayescg, A, b, M=M, prior=normal, maxiter=10), expected, atol=1e-9)


def test_another_prior_does_not():
    A, b = spd(30), noise(30)
    prior = ps.MatrixNormal(np.eye(30), ps.SymmetricKronecker(spd(30, 4)))
    assert distance(ps.problinsolve(A, b, np.zeros(30), prior=prior, maxiter=4)[0], sla.cg(A, b, maxiter=4)[0]) > 1e-3


@pytest.mark.parametrize("model", ["A", "Ainv"])
@pytest.mark.parametrize("kind", ["symmetric", "kronecker"])
def test_the_skeleton_starts_at_the_prior_and_takes_the_best_step_along_its_direction(kind, model):
    A, b, prior = spd(9), noise(9), prior_of(kind, 9)
    H = prior.mean.todense() if model == "Ainv" else la.inv(prior.mean.todense())
    start = H @ b
    gradient = A @ start - b
    d = -H @ gradient
    x, _, first = ps.problinsolve(A, b, prior=prior, model=model, maxiter=1)
    assert_allclose(x, start - (d @ gradient) / (d @ A @ d) * d)
    assert d @ (A @ x - b) == pytest.approx(0, abs=1e-9)
    assert first.matvecs == 3  # the start, the step and the true residual

    # The next direction is the updated inverse times the residual, and the quadratic falls.
    H = first.Ainv.mean.todense() if model == "Ainv" else la.inv(first.A.mean.todense())
    following, _, second = first.resume(maxiter=1)
    S = second.observations[0]
    assert distance(S @ S.T @ H @ (b - A @ x), H @ (b - A @ x)) < 1e-9
    assert following @ A @ following / 2 - following @ b < x @ A @ x / 2 - x @ b


@pytest.mark.parametrize("model", ["A", "Ainv"])
@pytest.mark.parametrize("kind", ["default", "symmetric", "kronecker"])
@pytest.mark.parametrize("policy", ["posterior", "random"])
def test_the_posterior_is_consistent_with_the_observations(policy, kind, model):
    A, b = spd(12), noise(12)
    posterior = ps.problinsolve(A, b, prior=prior_of(kind, 12), model=model, policy=policy, maxiter=5, rng=0)[2]
    S, Y = posterior.observations
    assert S.shape == (12, 5)
    assert_allclose(A @ S, Y, atol=1e-12)
    assert_allclose(posterior.Ainv.mean @ Y, S, atol=1e-9)
    assert_allclose(posterior.A.mean @ S, Y, atol=1e-9)
    assert posterior.error("energy") > 0


@pytest.mark.parametrize("kind", ["symmetric", "kronecker"])
def test_the_callers_prior_is_taken_at_its_word(kind):
    A, b, prior = spd(7), noise(7), prior_of(kind, 7)
    posterior = ps.problinsolve(A, b, np.zeros(7), prior=prior, maxiter=3)[2]
    S, Y = posterior.observations
    assert_allclose(posterior.x.cov.todense(), (prior.condition(Y, S) @ b).cov.todense(), atol=1e-9)

    posterior = ps.problinsolve(A, b, np.zeros(7), prior=prior, model="A", maxiter=3)[2]
    belief = prior.condition(*posterior.observations)
    inverse = la.inv(belief.mean.todense())
    jacobian = -inverse @ np.kron(np.eye(7), inverse @ b)
    assert_allclose(posterior.x.cov.todense(), jacobian @ belief.cov.todense() @ jacobian.T, atol=1e-9)
    assert posterior.x.sample(2).shape == (2, 7)


@pytest.mark.parametrize("k", [1, 4, 9])
def test_unit_directions_solve_the_leading_block(form, k):
    A, b = spd(9), noise(9)
    x = ps.problinsolve(form(A), b, policy="unit", maxiter=k)[0]
    assert_allclose(x, np.r_[la.cho_solve(la.cho_factor(A[:k, :k]), b[:k]), np.zeros(9 - k)], atol=1e-12)


def test_the_pivots_are_lapacks():
    A = spd(15, condition=1e3)
    first = ps.problinsolve(A, noise(15), policy="pivoted", maxiter=4)[2]
    S = first.resume(maxiter=6)[2].observations[0]
    assert_array_equal(S.argmax(axis=0), la.lapack.dpstrf(A)[1][:10] - 1)


def test_a_unit_direction_reads_one_column():
    class Watched(sp.csr_array):
        products = 0

        def __matmul__(self, other):
            Watched.products += 1
            return super().__matmul__(other)

    ps.problinsolve(Watched(laplacian(30)), noise(30), policy="unit", maxiter=20)
    assert Watched.products == 1  # the true residual


@pytest.mark.parametrize("policy", ["unit", "pivoted", "random"])
@pytest.mark.parametrize("A", [laplacian(12, 12), spd(144, condition=3), gram(144)])
def test_default_error_bars_come_from_the_run(A, policy):
    for b in (np.ones(144), noise(144)):
        for steps in (10, 70, 130):
            x, _, posterior = ps.problinsolve(A, b, policy=policy, maxiter=steps, rng=0)
            low, high = posterior.x.interval(0.95)
            assert np.mean((low <= exact(A, b)) & (exact(A, b) <= high)) > 0.9
    scaled = ps.problinsolve(A * 1e100, b * 1e-100, policy=policy, maxiter=130, rng=0)[2]
    assert scaled.error() * 1e200 == pytest.approx(posterior.error(), rel=0.5)


def test_a_policy_sees_the_belief_and_its_mistakes_are_named():
    A, b, prior = spd(9), noise(9), prior_of("symmetric", 9)
    by_hand = iterates(ps.problinsolve, A, b, prior=prior, policy=lambda state: state.belief.mean @ state.residual)
    assert_allclose(by_hand, iterates(ps.problinsolve, A, b, prior=prior))
    for options, why in [
        ({"policy": lambda state: np.ones(3)}, "policy must return"),
        ({"policy": "best"}, "policy must be"),
        ({"model": "H"}, "model"),
        ({"prior": prior_of("symmetric", 8)}, "prior has shape"),
        ({"prior": ps.Normal(b, 1.0)}, "MatrixNormal"),
        ({"x0": 1j * b}, "real"),
    ]:
        with pytest.raises((ValueError, TypeError), match=why):
            ps.problinsolve(A, b, **options)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("form", [np.array, Counted])
def test_bayescg_is_gaussian_conditioning(form, dtype):
    A, b = noise((9, 9), 0, dtype) + 4 * np.eye(9), noise(9, 1, dtype)
    mean, cov = noise(9, 2, dtype), spd(9, 3, dtype=dtype)
    x, _, posterior = ps.bayescg(form(A), b, prior=ps.Normal(mean, cov), maxiter=4)
    r, outer = b - A @ mean, A @ cov @ A.conj().T
    S = la.orth(np.column_stack([np.linalg.matrix_power(outer, k) @ r / 40**k for k in range(4)])).conj().T
    gain = cov @ A.conj().T @ S.conj().T @ la.inv(S @ outer @ S.conj().T)
    assert_allclose(x, mean + gain @ S @ r)
    assert_allclose(posterior.x.cov.todense(), cov - gain @ S @ A @ cov, atol=1e-8)
    assert_allclose(S @ A @ posterior.x.sample(rng=0), S @ b)
    x, info, posterior = posterior.resume(rtol=1e-9)
    assert (info, posterior.iterations) == (0, 9)
    assert residual(A, x, b) <= 1e-9
