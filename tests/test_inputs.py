"""Input in any ordinary form gives the same result as a clean one, and is left as it was."""

import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pylops
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from systems import Counted, distance, exact, jacobi, laplacian, noise, residual, spd, tridiagonal, varied

import scipy_probsolve as ps

T, B = tridiagonal(), np.arange(1.0, 9)
GRID, SIDE = varied(laplacian(9, 11), spread=0.3), noise(99)


def assert_same_solve(result, expected, scale=1.0, rtol=1e-6):
    assert result[1] == expected[1] == 0
    assert distance(result[0] / scale, expected[0]) < rtol
    assert distance(result[2].x.std / scale, expected[2].x.std) < 100 * rtol


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_sparse_formats(backend, format, kind):
    convert = getattr(sp, f"{format}_{kind}")
    assert_same_solve(ps.cg(convert(GRID), SIDE, M=convert(jacobi(GRID))), ps.cg(GRID, SIDE, M=jacobi(GRID)))


def untidy(A, index=np.int32):
    """Split each entry in two, and reverse the order within rows."""
    rows = np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))
    order = np.lexsort((-A.indices, rows)).repeat(2)
    return sp.csr_array((A.data[order] / 2, A.indices[order].astype(index), 2 * A.indptr.astype(index)), A.shape)


@pytest.mark.parametrize("index", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", ["d", "f"])
@pytest.mark.parametrize("grid", [GRID, laplacian(150, 160)])
def test_unsorted_and_duplicate_indices(backend, grid, dtype, index):
    grid, b = grid.astype(dtype), noise(grid.shape[0])
    A, M = untidy(grid, index), untidy(jacobi(grid), index)
    before = pickle.dumps([(m.data, m.indices, m.indptr) for m in (A, M)])
    x, info, posterior = ps.cg(A, b, M=M, rtol=1e-8)
    assert posterior.Ainv.variance(0, 0) >= 0
    assert pickle.dumps([(m.data, m.indices, m.indptr) for m in (A, M)]) == before
    assert info == 0
    assert residual(grid, x, b) <= 1e-8


def read_only(array):
    array = np.array(array)
    array.flags.writeable = False
    return array


def as_matrix(array):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PendingDeprecationWarning)
        return np.asmatrix(array.reshape(len(array), -1))


@pytest.mark.parametrize(
    "change",
    [
        np.ndarray.tolist,
        read_only,
        as_matrix,
        np.asfortranarray,
        lambda a: a.astype(">f8"),
        lambda a: a.astype(np.longdouble),
        lambda a: a.repeat(2, axis=-1)[..., ::2],
        lambda a: a.reshape(len(a), -1),
    ],
)
def test_array_layouts(backend, change):
    A, M, x0 = GRID.toarray(), jacobi(GRID).toarray(), noise(99, 1)
    expected = ps.cg(GRID, SIDE, x0, M=jacobi(GRID))
    for matrix in (change(A), GRID):
        result = ps.cg(matrix, change(SIDE), change(x0), M=change(M))
        assert type(result[0]) is np.ndarray
        assert result[0].shape == (99,)
        assert_same_solve(result, expected)


def test_read_only_sparse_arrays(backend):
    A = sp.csr_array((read_only(GRID.data), read_only(GRID.indices), read_only(GRID.indptr)))
    assert_same_solve(ps.cg(A, SIDE), ps.cg(GRID, SIDE))


@pytest.mark.parametrize("n", [0, 1])
def test_tiny_systems(form, n):
    x, info, posterior = ps.cg(form(2 * np.eye(n)), np.ones(n))
    assert info == 0
    assert_array_equal(x, np.full(n, 0.5))
    assert np.all(posterior.x.std < 1e-15)
    assert posterior.x.sample(2).shape == (2, n)
    assert "Posterior" in repr(posterior)


@pytest.mark.parametrize("b_type", ["?", "i", "e", "f", "d", "F", "D"])
@pytest.mark.parametrize("A_type", ["?", "i", "e", "f", "d", "F", "D"])
def test_result_type_is_scipys(A_type, b_type):
    A, b = (np.eye(8) if A_type == "?" else T.toarray()).astype(A_type), B.astype(b_type)
    expected = sla.cg(A, b)[0]
    for matrix in [A, Counted(A)] + ([] if A_type == "e" else [sp.csr_array(A)]):
        x, info, posterior = ps.cg(matrix, b)
        assert (info, x.dtype) == (0, expected.dtype)
        assert_allclose(x, expected, rtol=1e-3)
        assert posterior.x.std.dtype == x.real.dtype


def test_single_precision_matrix_with_double_precision_b(form):
    x, info, _ = ps.cg(form(GRID.astype("f")), SIDE, rtol=1e-10)
    assert info == 0
    assert residual(GRID.astype("f"), x, SIDE) <= 1e-10


def test_complex_preconditioner_or_start_promotes(form):
    for options in ({"M": spd(8, dtype=complex)}, {"x0": 1j * B}, {"M": sp.eye_array(8, dtype=complex)}):
        x, info, _ = ps.cg(form(T), B, rtol=1e-10, **options)
        assert (info, x.dtype) == (0, complex)
        assert_allclose(x, exact(T, B))


def test_special_arguments_of_scipy(form):
    for options in ({"rtol": np.inf}, {"atol": np.inf}, {"x0": "Mb", "M": 1e3 * jacobi(T), "atol": np.inf}):
        x, info, _ = ps.cg(form(T), B, **options)
        assert info == 0
        assert_allclose(x, sla.cg(T, B, **options)[0])
    A = Counted(T)
    A.psolve = lambda v: exact(T, v)
    assert ps.cg(A, B)[2].iterations == 1


def test_zero_right_hand_side(form):
    b = np.zeros(8)
    x, info, posterior = ps.cg(form(T), b, x0=B, rtol=np.inf)
    assert info == 0
    assert not np.shares_memory(x, b)
    assert_array_equal(x, 0)
    assert_array_equal(posterior.x.var, 0)
    assert_array_equal(posterior.x.interval(0.95), 0)
    assert posterior.error_bound(1) == 0


@pytest.mark.parametrize(
    ("dtype", "A", "b", "M"),
    [
        ("d", 1, 1e-200, 1),
        ("d", 1, 1e200, 1),
        ("d", 1e120, 1e120, 1),
        ("d", 1e-120, 1e-120, 1),
        ("d", 1e120, 1e-120, 1),
        ("d", 1e-120, 1e120, 1e-200),
        ("d", 1e250, 1, 1e200),
        ("d", 1, 1, 1e200),
        ("d", 1, 1, 1e-200),
        ("f", 1, 1e-25, 1),
        ("f", 1e-30, 1e-20, 1),
        ("f", 1e30, 1e30, 1e-20),
    ],
)
@pytest.mark.parametrize("preconditioner", [sp.csr_array, Counted])
def test_units(form, preconditioner, dtype, A, b, M):
    def solve(A, b, M):
        scaled = preconditioner((jacobi(GRID) * M).astype(dtype))
        return ps.cg(form((GRID * A).astype(dtype)), (SIDE * b).astype(dtype), M=scaled, rtol=1e-3)

    result, expected = solve(A, b, M), solve(1, 1, 1)
    assert_same_solve(result, expected, b / A, rtol=1e-9 if dtype == "d" else 1e-3)
    assert result[2].error("energy") / b * A**0.5 == pytest.approx(expected[2].error("energy"), rel=0.01)
    assert np.all(np.isfinite(result[2].x.interval(0.95)))


@given(st.integers(-400, 400), st.integers(-400, 400), st.integers(0, 99), st.integers(1, 30))
def test_powers_of_two_change_nothing(log_A, log_b, seed, steps):
    b = noise(99, seed)
    x, _, posterior = ps.cg(GRID * 2.0**log_A, b * 2.0**log_b, maxiter=steps)
    expected, _, reference = ps.cg(GRID, b, maxiter=steps)
    assert_allclose(x * 2.0 ** (log_A - log_b), expected, rtol=1e-9)
    assert_allclose(posterior.x.std * 2.0 ** (log_A - log_b), reference.x.std, rtol=1e-9)


@pytest.mark.parametrize("columns", [(), (3,)])
def test_awkward_matvecs(backend, columns):
    buffer, b = np.empty(8), noise((8, *columns))

    def buffered(matrix):
        return lambda v: np.matmul(matrix, v.ravel(), out=buffer)

    def operator(matvec):
        return sla.LinearOperator((8, 8), matvec, dtype=float)

    identity = operator(lambda v: v)
    assert_allclose(ps.cg(identity, b, M=identity)[0], b)
    for A, M in [
        (operator(buffered(T.toarray())), operator(buffered(spd(8)))),
        (operator(lambda v: np.convolve(v, [-1, 3, -1], "same")), identity),
        (SimpleNamespace(shape=(8, 8), matvec=lambda v: list(T @ v)), None),
        (SimpleNamespace(shape=(8, 8), dtype=float, matvec=lambda v: read_only(T @ v).repeat(2)[::2]), None),
    ]:
        x, info, _ = ps.cg(A, b, M=M, rtol=1e-10, callback=lambda _: buffer.fill(np.nan))
        assert info == 0
        assert_allclose(x, exact(T, b), rtol=1e-8)


def test_pylops_operator_with_dims(backend):
    gradient = pylops.Gradient((6, 7), kind="forward")
    A, b, seen = gradient.H @ gradient + pylops.Identity((6, 7)), noise((6, 7)), []
    x, info, posterior = ps.cg(A, b, x0=b, rtol=1e-9, callback=seen.append)
    assert info == 0
    assert_allclose(x.ravel(), exact(A.todense(), b.ravel()), atol=1e-8)
    belief = posterior.x
    for result in (x, seen[0], belief.mean, belief.std, belief.var, *belief.interval(0.9), belief.sample(2)[0]):
        assert result.shape == (6, 7)
    assert belief.transform(gradient).std.shape == (2, 6, 7)
    assert ps.cg(A, b.ravel())[0].shape == (42,)
    assert ps.cg(A, noise((42, 2)))[0].shape == (42, 2)


def test_the_posterior_is_safe_from_later_changes(form):
    matrix, b, M = GRID.copy(), SIDE.copy(), jacobi(GRID)
    A = form(matrix)
    x, _, posterior = ps.cg(A, b, M=M)
    expected, _, reference = ps.cg(form(GRID), SIDE, M=jacobi(GRID))
    for array in (x, b, M.data, matrix.data, posterior.x.mean, posterior.x.std, *posterior.observations):
        array[:] = np.nan
    assert_array_equal(posterior.x.mean, expected)
    assert_array_equal(posterior.x.std, reference.x.std)
    assert_array_equal(posterior.Ainv.mean @ SIDE, reference.Ainv.mean @ SIDE)
