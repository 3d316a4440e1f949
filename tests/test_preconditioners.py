"""Every method by name, and the choice that "auto" makes, through each interface."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pylops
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
    dense,
    distance,
    energy,
    exact,
    gram,
    laplacian,
    neumann,
    noise,
    residual,
    shuffled,
    spd,
    varied,
    with_spectrum,
)

import scipy_probsolve as ps
from scipy_probsolve.pylops import CG

METHODS = ["auto", "jacobi", "multigrid", "cholesky", "low_rank", "sparse_inverse"]
GRID, SIDE = varied(laplacian(24, 25), spread=0.2), noise(600)
LARGE = laplacian(300, 300)


@pytest.fixture(params=METHODS)
def method(request):
    return request.param


@pytest.mark.parametrize("dtype", ["d", "f", "D", "F"])
@pytest.mark.parametrize("convert", [sp.csr_array, dense])
def test_each_method_is_definite_and_solves(method, convert, dtype):
    A = varied(laplacian(14, 15), spread=1 + 2j if dtype in "DF" else 1).astype(dtype)
    M, b = ps.preconditioner(convert(A), method), noise(210, dtype=dtype)
    matrix = M.todense()
    assert matrix.dtype == M.dtype == dtype
    assert_allclose(matrix, matrix.conj().T, atol=1e-5 * abs(matrix).max())
    assert la.eigvalsh(matrix)[0] > 0
    x, info, posterior = ps.cg(convert(A), b, M=method, rtol=1e-4)
    assert (info, x.dtype) == (0, dtype)
    assert residual(A, x, b) <= 1e-4
    assert coverage(posterior.x, exact(A, b)) > 0.9
    assert posterior.iterations < 0.8 * ps.cg(A, b, rtol=1e-4)[2].iterations
    assert method == "auto" or (method in repr(M) and method in repr(posterior))


@given(
    st.integers(0, 40),
    st.sampled_from(METHODS),
    st.sampled_from([np.array, np.asfortranarray, sp.csr_array, sp.csc_matrix, sp.coo_array]),
    st.sampled_from([1.0, 1e-150, 1e150]),
    st.sampled_from([(), (3,)]),
    st.sampled_from([float, complex]),
)
def test_any_small_system(n, method, convert, unit, columns, dtype):
    A, b = spd(n, n, 1e4), noise((n, *columns), 1, dtype)
    x, info, _ = ps.cg(convert(A * unit), b, M=method, rtol=1e-10, maxiter=1000)
    assert info == 0
    assert_allclose(x * unit, np.linalg.solve(A, b), atol=1e-8)


def test_untidy_sparse_matrices(method):
    """Duplicates, unsorted columns, wide indices, integers and arrays that may not be written."""
    tidy = sp.csr_array(sp.kron(laplacian(12, 12), [[2, 1], [1, 2]]).astype(int))
    rows = [(np.tile(row.indices[::-1], 2), np.r_[row.data[::-1] + 1, -np.ones_like(row.data)]) for row in tidy]
    columns, values = map(np.concatenate, zip(*rows, strict=True))
    A = sp.csr_array((values, columns.astype(np.int64), 2 * tidy.indptr.astype(np.int64)), shape=tidy.shape)
    for part in (A.data, A.indices, A.indptr):
        part.flags.writeable = False
    x, info, posterior = ps.cg(A, noise(288), M=method, rtol=1e-10)
    assert info == 0
    assert distance(x, exact(tidy, noise(288))) < 1e-8
    assert posterior.iterations <= 2 * ps.cg(tidy, noise(288), M=method, rtol=1e-10)[2].iterations


@pytest.mark.parametrize("convert", [sp.csr_array, dense])
def test_a_null_space(method, convert):
    A = neumann(20, 20, contrast=30)
    x, info, _ = ps.cg(convert(A), noise(400), M=method, nullspace=np.ones(400), xtol=1e-8)
    assert info == 0
    assert distance(x, la.pinvh(A.toarray()) @ noise(400)) < 1e-8


def test_a_consistent_singular_system_needs_no_null_space(method):
    A = neumann(20, 20, contrast=30)
    x, info, _ = ps.cg(A, b := A @ noise(400), M=method, rtol=1e-9)
    assert info == 0
    assert residual(A, x, b) <= 1e-9


def test_jacobi_inverts_the_blocks():
    block = spd(3, condition=100)
    M = ps.preconditioner(sp.csr_array(sp.kron(laplacian(9, 9), block)), "jacobi")
    assert_allclose(M.todense(), np.kron(np.eye(81), la.inv(4 * block)), atol=1e-12)


@pytest.mark.parametrize(("A", "library"), [(shuffled(GRID), "banded"), (gram(200), "dense"), (None, "SuperLU")])
@pytest.mark.parametrize("phase", [0, 2j])
def test_cholesky_is_exact(A, library, phase):
    if A is None:  # a tree has wide fronts and no fill
        edges = sp.coo_array((np.ones(19999), (np.arange(1, 20000), np.arange(1, 20000) // 3)), shape=(20000,) * 2)
        A = sp.csr_array(sp.csgraph.laplacian(edges + edges.T) + sp.eye_array(20000))
    A = (dense if library == "dense" else sp.csr_array)(varied(sp.csr_array(A), spread=0.5 + phase))
    M, X = ps.preconditioner(A, "cholesky"), noise((A.shape[0], 2))
    assert library in repr(M)
    assert_allclose(M @ (A @ X), X, atol=1e-9)
    assert_allclose(M @ (A @ X[:, 0]), X[:, 0], atol=1e-9)


def test_a_ruinous_factor_is_not_started():
    edges = sp.random_array((100_000, 100_000), density=4e-5, rng=0)
    with pytest.raises(ValueError, match=r"Cholesky factor of A would take about .* GiB"):
        ps.preconditioner(edges + edges.T + 20 * sp.eye_array(100_000), "cholesky")


def test_low_rank_and_a_sparse_inverse_help_each_other():
    A, b = gram(1200, nugget=1e-4), noise(1200)
    built = [
        ps.preconditioner(A, name, rank=rank)
        for name, rank in [("low_rank", 100), ("sparse_inverse", None), ("sparse_inverse", 100)]
    ]
    low_rank, sparse, both = (ps.cg(Counted(A), b, M=M, rtol=1e-8)[2].iterations for M in built)
    assert both < sparse < 30 < low_rank < ps.cg(Counted(A), b, rtol=1e-8)[2].iterations / 2


def test_low_rank_removes_an_operators_outliers():
    A = Counted(with_spectrum(np.r_[np.linspace(1, 4, 560), np.geomspace(1e2, 1e7, 40)]))
    assert ps.cg(A, SIDE, M=ps.preconditioner(A, "low_rank", rank=60), rtol=1e-8)[2].iterations < 25


# The choice.


def shell():
    """Multigrid cannot find the smooth vectors of this fourth-order problem in rotated unknowns."""
    turns = sp.block_diag([la.qr(noise((3, 3), i))[0] for i in range(4900)], format="csr")
    return sp.csr_array(turns.T @ sp.kron(laplacian(70, 70) @ laplacian(70, 70), np.eye(3)) @ turns)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda: LARGE, "multigrid"),
        (lambda: sp.csr_array(LARGE + 5 * sp.eye_array(90000)), "jacobi"),
        (lambda: laplacian(30, 30), "cholesky"),
        (shell, "cholesky"),
        (lambda: gram(600, nugget=1e-6), "cholesky"),
        (lambda: gram(3000) * 1e60, "cholesky, dense, in single"),
        (lambda: gram(3000, nugget=1e-6).astype(complex), "cholesky"),
        (lambda: gram(7000), "sparse_inverse and low_rank"),
        (lambda: Counted(gram(500, nugget=1e-5)), "low_rank"),
        (lambda: Counted(laplacian(60, 60)), "none"),
    ],
)
def test_what_is_chosen(compiled, build, expected):
    A, seen = build(), []
    x, info, posterior = ps.cg(A, b := noise(A.shape[0]), M="auto", rtol=1e-7, callback=seen.append)
    assert (info, len(seen)) == (0, posterior.iterations)
    assert residual(A, x, b) <= 1e-7
    assert posterior.preconditioner.startswith(expected)
    assert not isinstance(A, Counted) or A.products == posterior.matvecs + 1


def test_fixed_rows_do_not_make_a_large_solid_pass_for_a_tree():
    A = sp.block_diag([laplacian(75, 75, 75), sp.eye_array(1_000_000)], format="csr")
    with pytest.raises(ValueError, match="GiB"):
        ps.preconditioner(A, "cholesky")


def test_many_factors_bring_a_process_to_load_multigrid(fresh_python):
    chosen = fresh_python("""
        for _ in range(12):
            print(ps.cg(laplacian(250, 250), np.ones(62500), M="auto", rtol=1e-9)[2].preconditioner)
    """).splitlines()
    assert "multigrid" not in chosen[0] and "multigrid" in chosen[-1]


def test_a_small_budget_is_not_spent_on_a_trial():
    assert ps.cg(LARGE, noise(90000), M="auto", maxiter=12)[1] == 0


def test_a_small_system_does_not_wait_for_numba(fresh_python):
    code = """
        for A in (laplacian(60, 60), laplacian(10, 10, 10), gram(900)):
            assert ps.cg(A, noise(A.shape[0]), M="auto", xtol=1e-8)[1] == ps.cg(A, noise(A.shape[0]), xtol=1e-3)[1] == 0
        print("numba" in sys.modules)
    """
    assert fresh_python(code) == "False"


@pytest.mark.parametrize("convert", [sp.csr_array, dense, Counted])
def test_several_columns_climb_together(convert):
    A, B = varied(laplacian(20, 20), spread=2), noise((400, 4)) * [1, 0, 1e-9, 1]
    B[:, 3] = A.diagonal() * la.eigh(A.toarray(), np.diag(A.diagonal()))[1][:, -1]  # done after one step
    X, info, posterior = ps.cg(convert(A), B, M="auto", rtol=1e-9, maxiter=9000)
    assert info == 0
    assert_allclose(X, exact(A, B), rtol=1e-4, atol=1e-11)
    assert posterior.x.std.shape == B.shape


# The rest of the library.


@pytest.mark.parametrize("first", [{"maxiter": 2}, {"rtol": 1e-2}])
def test_resume_save_and_load(method, first, tmp_path):
    _, _, posterior = ps.cg(GRID, SIDE, M=method, **first)
    posterior.save(tmp_path / "saved")
    x, info, resumed = posterior.resume(rtol=1e-10)
    assert info == 0
    assert distance(x, exact(GRID, SIDE)) < 1e-8
    assert pickle.loads(pickle.dumps(posterior)).preconditioner == posterior.preconditioner
    for M in (None, method):
        again, _, loaded = ps.Posterior.load(tmp_path / "saved", GRID, M).resume(rtol=1e-10)
        assert (loaded.iterations, loaded.preconditioner) == (resumed.iterations, resumed.preconditioner)
        assert distance(again, x) < 1e-10


def test_the_bound_is_about_a_alone(method):
    x, _, posterior = ps.cg(GRID, SIDE, M=method, rtol=1e-3)
    assert posterior.error_bound(la.eigvalsh(GRID.toarray())[0]) >= energy(GRID, x - exact(GRID, SIDE))


def test_an_inverse_builds_once(method):
    inverse, built = ps.InverseOperator(GRID, M=method, rtol=1e-10), set()
    for b in noise((4, 600)):
        assert distance(inverse @ b, exact(GRID, b)) < 1e-8
        built.add(inverse.posterior._sources[1].M)
    assert len(built) == 1


def test_a_prior_lends_its_preconditioner_for_as_long_as_it_works(tmp_path):
    b = noise(90000)
    prior = ps.cg(LARGE, b, M="auto")[2]
    for spread, is_kept in ((0.001, True), (1.0, False)):
        A = varied(LARGE, spread=spread)
        x, info, posterior = ps.cg(A, b + 1, M="auto", prior=prior)
        assert (info, posterior._sources[1].M is prior._sources[1].M) == (0, is_kept)
        assert residual(A, x, b + 1) <= 1e-5
        assert posterior.iterations < 60
        posterior.save(tmp_path / "saved")
        assert ps.Posterior.load(tmp_path / "saved", A).resume(rtol=1e-9, maxiter=30)[1] == 0


def test_a_named_method_is_built_again_for_another_matrix():
    prior = ps.cg(GRID, SIDE, M="cholesky")[2]
    assert ps.cg(varied(GRID), noise(600, 1), M="cholesky", prior=prior)[2].iterations == 1


def test_the_other_solvers(method):
    A, b = varied(laplacian(13, 13)), noise(169)
    identity = sp.eye_array(169)
    results = [
        ps.problinsolve(A, b, M=method, rtol=1e-9),
        ps.problinsolve(
            A, b, M=method, rtol=1e-9, prior=ps.MatrixNormal(0 * identity, ps.SymmetricKronecker(identity))
        ),
        ps.bayescg(A, b, "Mb", M=method, rtol=1e-9),
        ps.scipy_style(ps.cg, M=method)(A, b, rtol=1e-9),
        sla.cg(A, b, M=ps.preconditioner(A, method), rtol=1e-9),
        sla.minres(A, b, M=ps.preconditioner(A, method), rtol=1e-12),
    ]
    for x, info, *_ in results:
        assert info == 0
        assert distance(x, exact(A, b)) < 1e-6
    product = ps.preconditioner(A, method).to_pylops() @ pylops.MatrixMult(A)
    assert_allclose(product @ b, ps.preconditioner(A, method) @ (A @ b))


def test_the_pylops_class_climbs_too():
    A = gram(500, nugget=1e-5)
    x, info, posterior = CG(pylops.MatrixMult(A)).solve(noise(500), M="auto", rtol=1e-7)
    assert info == 0
    assert residual(A, x, noise(500)) <= 1e-7
    assert posterior.preconditioner != "none"


@pytest.mark.parametrize("dependent", [False, True])
@pytest.mark.parametrize("convert", [sp.csr_array, dense])
def test_least_squares(method, convert, dependent):
    step = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(19, 20))
    F = sp.vstack([sp.kron(step, sp.eye_array(20)), sp.kron(sp.eye_array(20), step), sp.eye_array(1 - dependent, 400)])
    y = noise(F.shape[0])
    x, info, posterior = ps.least_squares(convert(F), y, M=method, xtol=1e-7)
    assert info == 0
    assert distance(x, la.lstsq(F.toarray(), y, cond=1e-10)[0]) < 1e-6
    assert method == "auto" or ("singular values" if dependent else method) in posterior.preconditioner
    assert posterior.resume(xtol=1e-9)[1] == 0


@pytest.mark.parametrize("method", ["auto", "low_rank"])
def test_least_squares_on_an_operator(method):
    F, y = noise((200, 300)) * np.geomspace(1, 1e-3, 200)[:, None], noise(200, 1)
    x, info, _ = ps.least_squares(Counted(F), y, M=method, xtol=1e-6)
    assert info == 0
    assert distance(x, la.lstsq(F, y)[0]) < 1e-6


def test_threads_share_one():
    M, sides = ps.preconditioner(LARGE, "multigrid"), noise((4, 90000))
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(M.matvec, sides)), [M @ b for b in sides])


def test_a_setup_shows_progress(capsys):
    ps.cg(LARGE, noise(90000), M="auto", progress=True)
    assert "building multigrid" in capsys.readouterr().err


# Bad input.


def with_entry(A, i, j, value):
    A = A.tolil()
    A[i, j] = value
    return A.tocsr()


@pytest.mark.parametrize("convert", [sp.csr_array, dense])
@pytest.mark.parametrize(
    ("A", "why"),
    [
        (with_entry(GRID, 7, 7, 0), "diagonal of A is zero in row 7"),
        (with_entry(GRID, 7, 7, -1), "diagonal is negative in row 7"),
        (with_entry(GRID, 7, 8, np.nan), "A contains NaN"),
        (with_entry(GRID, 7, 7, np.inf), "A contains NaN or infinity"),
        (with_entry(with_entry(GRID, 0, 0, 1e30), 7, 8, -0.5), "not symmetric"),
        (-GRID, "diagonal is negative. Give −A"),
    ],
)
def test_an_unfit_matrix_is_refused(method, convert, A, why):
    with pytest.raises(ValueError, match=why):
        ps.cg(convert(A), SIDE, M=method)
    with pytest.raises(ValueError, match=why):
        ps.preconditioner(convert(A), method)


@pytest.mark.parametrize("convert", [sp.csr_array, dense])
def test_an_indefinite_matrix_is_refused(method, convert):
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        ps.cg(convert(laplacian(24, 25) - 0.3 * sp.eye_array(600)), SIDE, M=method)


@pytest.mark.parametrize(
    ("arguments", "options", "error", "why"),
    [
        ((GRID, "amg"), {}, ValueError, "must be one of 'auto'"),
        ((Counted(GRID), "multigrid"), {}, TypeError, "needs the entries"),
        ((Counted(GRID), "jacobi"), {}, TypeError, "needs the entries"),
        ((GRID[:5],), {}, ValueError, "square"),
        ((GRID, "low_rank"), {"rank": -1}, ValueError, "rank must not be negative"),
        ((GRID, "jacobi"), {"rank": 5}, ValueError, "rank is for"),
        ((GRID, "cholesky"), {"near_nullspace": SIDE}, ValueError, "near_nullspace is for"),
        ((GRID, "multigrid"), {"near_nullspace": SIDE[1:]}, ValueError, "near_nullspace has shape"),
        ((GRID, "multigrid"), {"near_nullspace": SIDE * np.nan}, ValueError, "NaN"),
    ],
)
def test_bad_arguments_are_named(arguments, options, error, why):
    with pytest.raises(error, match=why):
        ps.preconditioner(*arguments, **options)


@pytest.mark.parametrize("seed", range(4))
def test_climbing_to_a_factor_in_single_precision_ends_at_its_limit(seed):
    A, b = gram(1000, nugget=3e-4).astype("f"), noise(1000, seed, "f")
    x, _, posterior = ps.cg(A, b, M="auto")
    assert posterior.iterations < 30
    assert distance(x, exact(A, b)) < 0.1
    assert 0.1 < posterior.error() / np.linalg.norm(x - exact(A, b)) < 30


def test_an_inverse_rebuilds_everything_for_a_matrix_that_was_changed_in_place(compiled):
    A, b = laplacian(200, 200), noise(40000)
    seen = []
    inverse = ps.InverseOperator(A, M="multigrid", rtol=1e-10, maxiter=500, callback=seen.append)
    for seed in range(3):
        inverse @ noise(40000, seed + 1)
    A.data[:] = varied(A, spread=4).sorted_indices().data
    seen.clear()
    assert residual(A, inverse @ b, b) < 1e-10
    assert len(seen) < 60


@pytest.mark.parametrize("M", [None, "auto", "sparse_inverse", "multigrid", "cholesky"])
def test_nearly_dependent_columns_are_not_taken_for_dependent(M):
    F, y = np.vander(np.linspace(0, 1, 500), 13), noise(500)
    assert distance(ps.least_squares(F, y, M=M)[0], la.lstsq(F, y)[0]) < 1e-3


def test_an_exact_step_whose_two_residuals_agree_to_the_last_bit_has_a_tiny_error():
    posteriors = [ps.cg(laplacian(9, 9), noise(81, seed), M="cholesky")[2] for seed in range(60)]
    assert any(posterior._columns[0].outcome.gap == 0 for posterior in posteriors)
    assert max(posterior.error() for posterior in posteriors) < 1e-11
