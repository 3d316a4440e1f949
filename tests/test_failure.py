"""Solves that fail, or only seem to succeed."""

import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import hilbert
from systems import Counted, distance, exact, gram, laplacian, neumann, noise, residual, tridiagonal, varied

import scipy_probsolve as ps

T, B = tridiagonal(), np.arange(1.0, 9)


def with_kronecker_prior(A, b, *args, **options):
    identity = sp.eye_array(A.shape[0])
    return ps.problinsolve(
        A, b, *args, prior=ps.MatrixNormal(0 * identity, ps.Kronecker(identity, identity)), **options
    )


def with_normal_prior(A, b, *args, **options):
    return ps.bayescg(A, b, *args, prior=ps.Normal(np.zeros(A.shape[0]), 1.0), **options)


SOLVERS = {
    "cg": ps.cg,
    "problinsolve": ps.problinsolve,
    "pivoted": partial(ps.problinsolve, policy="pivoted"),
    "kronecker": with_kronecker_prior,
    "bayescg": with_normal_prior,
}


@pytest.fixture(params=SOLVERS)
def solver(request):
    return SOLVERS[request.param]


def test_single_precision_stalls_soon_and_says_why(form, solver):
    A, b = tridiagonal(50, 2).astype("f"), np.sqrt(np.arange(1, 51, dtype="f"))
    x, info, posterior = solver(form(A), b)
    assert 0 < info < 200
    assert "float32" in posterior.message
    error = np.linalg.norm(x - exact(A, b))
    assert error < 1e-4 * np.linalg.norm(x)
    if solver is ps.cg:
        assert error / 3 < posterior.error() < 1000 * error


@pytest.mark.parametrize("rtol", [1e-6, 1e-8, 1e-10, 1e-12])
def test_success_means_that_the_true_residual_passes(form, solver, rtol):
    A, b = hilbert(8), np.eye(8)[-1]
    x, info, _ = solver(operator := form(A), b, rtol=rtol)
    assert (info == 0) == (residual(operator, x, b) <= rtol)
    assert np.all(np.isfinite(x))


@settings(max_examples=250)
@given(
    st.sampled_from([Counted, np.array, sp.csr_array]),
    st.sampled_from([None, 0.0, 1e-12, 1e-9, 1e-6, 1e-2]),
    st.sampled_from([1e-2, 1e-5, 1e-8]),
    st.sampled_from([(), (2,)]),
    st.sampled_from([None, sp.csr_array, Counted]),
    st.fixed_dictionaries(
        {}, optional={"memory": st.sampled_from([0, 40, "all"]), "lookahead": st.just(3), "maxiter": st.integers(0, 40)}
    ),
    st.sampled_from([None, 0.0, 1.0, 1e6]),
    st.booleans(),
    st.integers(0, 3),
)
def test_no_combination_of_options_succeeds_falsely(form, change, rtol, columns, M, options, start, resumed, seed):
    """`change` is how far the matrix of a prior is from A, and `start` how far x0 is from that prior's solution."""
    points = np.linspace(0, 1, 310)
    A, b = np.exp(-10 * (points - points[:, None]) ** 2) + 1e-4 * np.eye(310), noise((310, *columns), seed)
    M = M and M(sp.diags_array(1 + points))
    earlier, _, prior = ps.cg(form(A), b, M=M, rtol=rtol)
    A = A + np.diag((change or 0) * np.random.default_rng(seed).random(310))
    x0, operator = None if start is None else earlier + start, form(A)
    x, info, posterior = ps.cg(operator, b, x0, M=M, rtol=rtol, prior=None if change is None else prior, **options)
    if resumed:
        x, info, posterior = posterior.resume()
    norms = np.linalg.norm(b - A @ x, axis=0)
    rounding = 2e-16 * np.linalg.norm(abs(A) @ abs(x), axis=0)
    assert np.all(abs(posterior.residual_norms[-1] - norms) <= 1e-9 * norms + rounding)
    assert info or np.all(norms <= rtol * np.linalg.norm(b, axis=0) + rounding)
    assert info == 0 or "maxiter" in options or rtol == 1e-8
    assert_array_equal(posterior.x.mean, x)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("M", [None, np.eye(300, dtype="f") + np.float32(1e-3)])
def test_rounding_is_no_proof_of_indefiniteness(seed, M):
    rng = np.random.default_rng(seed)
    F = rng.standard_normal((300, 40))
    A, sides = (F @ F.T + np.eye(300)).astype("f"), rng.standard_normal((300, 4)).astype("f")
    assert np.all(np.isfinite(ps.cg(A, sides, M=M)[2].x.std))


def test_only_a_plain_change_of_sign_shows_an_indefinite_preconditioner():
    """The last ρ is all that is left of the second entry of b, which M gives the weight `weight`."""
    for weight, doubt in [(-1e-18, ""), (-1e-3, "M is not positive definite")]:
        assert ps.cg(np.eye(2), [1.0, 1e-9], M=np.diag([1.0, weight]))[2].doubt == doubt


def test_drift_is_repaired_by_a_restart(backend):
    A = varied(laplacian(20, 20), spread=3)
    b = np.ones(400)
    theirs, claimed = sla.cg(A, b, rtol=2e-12, maxiter=10**5)
    assert claimed == 0
    assert residual(A, theirs, b) > 2e-12
    x, info, _ = ps.cg(A, b, rtol=2e-12, maxiter=10**5)
    assert info == 0
    assert residual(A, x, b) <= 2e-12


@pytest.mark.parametrize(("dtype", "start"), [("d", 1e18), ("d", 1e100), ("f", 1e18)])
def test_a_start_that_is_far_off(form, solver, dtype, start):
    x, info, posterior = solver(form(T.astype(dtype)), B.astype(dtype), np.full(8, start, dtype))
    assert info == 0
    assert residual(T, x, B) <= 1.1e-5
    assert np.all(np.isfinite(posterior.x.std))


@pytest.mark.parametrize("n", [8, 400])
def test_singular_and_inconsistent(form, solver, n):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ps.ConvergenceWarning)
        x, info, _ = solver(form(neumann(n)), np.arange(1.0, n + 1))
    assert info != 0
    assert np.all(np.isfinite(x))


def test_no_steps_allowed(form, solver):
    x, info, _ = solver(form(T), B, B / 2, maxiter=0)
    assert info > 0
    assert_array_equal(x, B / 2)
    assert solver(form(T), B, exact(T, B), maxiter=0)[1] == 0


def test_convergence_on_the_last_allowed_step_counts(form, solver):
    assert solver(form(np.diag([1.0, 2, 3])), np.ones(3), maxiter=3)[1] == 0


@pytest.mark.parametrize("A", [T, sp.eye_array(8), sp.diags_array(B)])
def test_zero_tolerance_past_the_solution(form, solver, A):
    x, info, posterior = solver(form(A), B, rtol=0, maxiter=500)
    assert info >= 0
    assert distance(x, exact(A, B)) < 1e-14
    if solver is with_normal_prior:  # its prior is taken at its word: what was not observed keeps its variance
        unobserved = max(8 - posterior.iterations, 0)
        assert posterior.x.var.sum() == pytest.approx(unobserved, abs=1e-13)
    else:
        assert np.all(posterior.x.std < 1e-13)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["A", "b", "x0", "M"])
@pytest.mark.parametrize("explicit", [np.array, sp.csr_array, sp.coo_array])
def test_values_that_are_not_finite(backend, solver, explicit, name, bad):
    if name == "M" and solver is not ps.cg:
        explicit = sp.csr_array
    given = {"A": T.toarray(), "b": B.copy(), "x0": B.copy(), "M": np.eye(8)}
    given[name].flat[1] = bad
    with pytest.raises(ValueError, match=f"^{name} contains NaN"):
        solver(explicit(given["A"]), given["b"], given["x0"], M=explicit(given["M"]), callback=pytest.fail)


def test_nan_in_a_is_found_even_with_nothing_to_solve():
    with pytest.raises(ValueError, match="^A contains NaN"):
        ps.cg(T * np.nan, 0 * B)


@pytest.mark.parametrize("name", ["A", "M"])
def test_an_operator_that_turns_bad(backend, name):
    matrices, seen = {"A": laplacian(9, 9), "M": sp.eye_array(81)}, []
    good = matrices[name]
    bad = sla.LinearOperator(good.shape, lambda v: good @ v * (np.nan if len(seen) >= 4 else 1), dtype=float)
    x, info, posterior = ps.cg(b=noise(81), callback=seen.append, **{**matrices, name: bad})
    assert info < 0
    assert posterior.iterations <= 5
    assert_array_equal(x, seen[-1])
    assert f"{name} is not finite" in posterior.message


def test_a_product_of_the_wrong_size_is_named(backend):
    class Short(ps.Operator):
        def apply(self, X):
            return X[1:]

    for A in (Short(float, (8, 8)), SimpleNamespace(shape=(8, 8), dtype=float, matvec=lambda v: v[1:])):
        with pytest.raises(ValueError, match=r"^A .* shape \(7,\)"):
            ps.cg(A, B)


def test_a_solution_beyond_the_range_of_the_type(form):
    x, info, _ = ps.cg(form(T * 1e-200), B * 1e200)
    assert info < 0
    assert np.all(np.isfinite(x))


def test_nan_in_the_padding_of_a_dia_matrix(backend):
    A = tridiagonal(3000, 2).todia()
    A.data[0, -1] = A.data[2, 0] = np.nan
    x, info, _ = ps.cg(A, np.ones(3000))
    assert info == 0


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"rtol": -1}, ValueError, "rtol"),
        ({"rtol": np.nan}, ValueError, "rtol"),
        ({"atol": None}, ValueError, "atol"),
        ({"atol": "legacy"}, ValueError, "atol"),
        ({"maxiter": -1}, ValueError, "maxiter"),
        ({"maxiter": 2.5}, TypeError, "maxiter"),
        ({"x0": "mb"}, ValueError, "x0"),
        ({"x0": np.ones(7)}, ValueError, "x0"),
        ({"M": np.eye(7)}, ValueError, "M"),
        ({"M": lambda v: v}, TypeError, "M must be"),
        ({"callback": 3}, TypeError, "callback"),
        ({"tol": 1e-3}, TypeError, "use 'rtol'"),
        ({"rtoll": 1e-3}, TypeError, "rtoll"),
        ({"xtol": 0}, ValueError, "xtol"),
        ({"xtol": -1}, ValueError, "xtol"),
        ({"xtol": 0.1, "quantity": np.ones((2, 7))}, ValueError, "quantity"),
        ({"quantity": np.ones(8)}, ValueError, "xtol"),
    ],
)
def test_bad_arguments_are_named_before_any_product(solver, options, error, match):
    A = Counted(T)
    with pytest.raises(error, match=match):
        solver(A, B, **options)
    assert A.products == 0


@pytest.mark.parametrize(
    ("A", "b", "options", "match"),
    [
        (np.ones((8, 7)), B, {}, "square"),
        (np.ones(8), B, {}, "expected 2-D A"),
        (T, B[:7], {}, "do not fit"),
        (T, ["a"] * 8, {}, "b must be"),
        ("A", B, {}, "A must be"),
        (T, B, {"memory": -1}, "memory"),
        (T, B, {"memory": "some"}, "memory"),
        (T, B, {"lookahead": -1}, "lookahead"),
        (T, B, {"prior": 1}, "prior"),
    ],
)
def test_bad_systems(A, b, options, match):
    with pytest.raises((ValueError, TypeError), match=match):
        ps.cg(A, b, **options)


@pytest.mark.parametrize(("sign_A", "sign_M"), [(-1, 1), (1, -1), (-1, -1)])
def test_negative_definite(form, sign_A, sign_M):
    A, b = laplacian(18, 18), noise(324)
    x, info, posterior = ps.cg(form(sign_A * A), b, M=sign_M * sp.eye_array(324))
    expected, _, reference = ps.cg(form(A), b)
    assert info == 0
    assert_allclose(sign_A * x, expected, atol=1e-10)
    assert_allclose(posterior.x.std, reference.x.std, rtol=1e-5)
    S, Y = posterior.observations
    assert distance(posterior.Ainv.mean @ Y, S) < 1e-8
    assert distance(posterior.A.mean @ S, Y) < 1e-8


@pytest.mark.parametrize("n", [8, 320])
def test_indefinite_solves_but_has_no_beliefs(form, n):
    A, b = tridiagonal(n, 0.5), np.arange(1.0, n + 1)
    x, info, posterior = ps.cg(form(A), b)
    assert info == 0
    assert residual(A, x, b) <= 1e-5
    assert "no error estimate" in repr(posterior)
    for read in (lambda: posterior.x, posterior.error, lambda: posterior.Ainv, lambda: posterior.error_bound(1e-3)):
        with pytest.raises(np.linalg.LinAlgError, match="A is not positive definite"):
            read()


def dirichlet_rows(n):
    A = tridiagonal(n).tolil()
    A[[0, -1]] = np.eye(n)[[0, -1]]
    return A.tocsr(), np.r_[0.0, np.arange(2, n), 0.0]


@pytest.mark.parametrize("n", [8, 320])
@pytest.mark.parametrize(
    "make",
    [
        dirichlet_rows,
        lambda n: (tridiagonal(n) + 1e-3 * sp.eye_array(n, k=1), np.arange(1.0, n + 1)),
        lambda n: (neumann(n), np.arange(n) - (n - 1) / 2),
        lambda n: (tridiagonal(n) * np.exp(1j), np.arange(1.0, n + 1)),
    ],
)
def test_what_scipy_solves_is_solved(form, make, n):
    A, b = make(n)
    assert sla.cg(A, b)[1] == 0
    x, info, _ = ps.cg(form(A), b)
    assert info == 0
    assert residual(A, x, b) <= 1e-5


@pytest.mark.parametrize("A", [np.diag([1.0, -1]), np.zeros((2, 2))])
def test_no_curvature(form, A):
    x, info, posterior = ps.cg(form(A), np.ones(2))
    assert info < 0
    assert posterior.iterations == 0
    assert_array_equal(x, 0)


@pytest.mark.parametrize(
    ("A", "cause"),
    [
        (sp.csr_array(np.tril(gram(40))), "not symmetric"),
        (laplacian(7, 7) + 3 * sp.eye_array(49, k=1), "not symmetric"),
        (laplacian(7, 7) + sp.diags_array(5j * noise(49)), "complex symmetric"),
    ],
)
def test_the_cause_of_a_failure_is_named(form, A, cause):
    with pytest.warns(ps.ConvergenceWarning, match=cause) as caught:
        x, info, posterior = ps.cg(form(A), np.ones(A.shape[0]))
    assert caught[0].filename == __file__
    assert info != 0
    assert np.all(np.isfinite(x))
    with pytest.raises(np.linalg.LinAlgError, match=cause):
        posterior.error()


def test_asymmetry_is_seen_within_the_callers_budget():
    A = Counted(laplacian(7, 7) + 3 * sp.eye_array(49, k=1))
    with pytest.warns(ps.ConvergenceWarning, match="not symmetric"):
        ps.cg(A, np.ones(49), maxiter=30)
    assert A.products == 31


def test_an_asymmetric_preconditioner_is_named():
    with pytest.warns(ps.ConvergenceWarning, match="M is not symmetric"):
        ps.cg(laplacian(7, 7), np.ones(49), M=np.eye(49) + noise((49, 49)))
