"""The same solves on other array libraries. CuPy and torch are skipped without their library or device."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from systems import distance, exact, gram, jacobi, laplacian, neumann, noise, residual, shuffled, spd, varied

import scipy_probsolve as ps
from scipy_probsolve._arrays import is_dense


def _strict():
    xp = pytest.importorskip("array_api_strict")
    device = xp.Device("device1")  # it refuses to become a NumPy array, as a GPU's does
    return SimpleNamespace(
        array=lambda a: xp.asarray(a, device=device),
        sparse=lambda A: xp.asarray(A.toarray(), device=device),
        host=lambda a: np.asarray(a.to_device(xp.Device("CPU_DEVICE"))),
    )


def _torch(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    return SimpleNamespace(
        array=lambda a: torch.asarray(np.array(a), device=device),
        sparse=lambda A: torch.asarray(A.toarray(), device=device).to_sparse_csr(),
        host=lambda a: a.cpu().resolve_conj().numpy(),
    )


def _cupy():
    cupy = pytest.importorskip("cupy")
    if not cupy.is_available():
        pytest.skip("no GPU")
    from cupyx.scipy.sparse import csr_matrix

    return SimpleNamespace(array=cupy.asarray, sparse=csr_matrix, host=cupy.asnumpy)


LIBRARIES = {"strict": _strict, "torch": lambda: _torch("cpu"), "torch-cuda": lambda: _torch("cuda"), "cupy": _cupy}


@pytest.fixture(params=LIBRARIES)
def library(request):
    return LIBRARIES[request.param]()


@pytest.fixture
def cupy():
    return _cupy()


def assert_beside(result, b):
    assert type(result) is type(b)
    assert result.device == b.device


def opaque(matrix):
    return SimpleNamespace(shape=tuple(matrix.shape), dtype=matrix.dtype, matvec=lambda v: matrix @ v)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
@pytest.mark.parametrize("preconditioner", [None, "diagonal", "opaque"])
@pytest.mark.parametrize("form", ["sparse", "opaque"])
def test_solution_and_error_bars_equal_those_on_the_host(library, form, preconditioner, dtype):
    A = varied(laplacian(16, 17), spread=0.2 + 1j if np.dtype(dtype).kind == "c" else 0.2).astype(dtype)
    b, M = noise(272, dtype=dtype), jacobi(A) if preconditioner else None
    there = library.sparse(A), None if M is None else library.sparse(M)
    x, info, posterior = ps.cg(
        opaque(there[0]) if form == "opaque" else there[0],
        library.array(b),
        M=opaque(there[1]) if preconditioner == "opaque" else there[1],
        rtol=1e-3,
    )
    expected, _, reference = ps.cg(A, b, M=opaque(M) if preconditioner == "opaque" else M, rtol=1e-3)
    assert info == 0
    assert residual(A, library.host(x), b) <= 1e-3
    assert library.host(x).dtype == dtype
    tolerance = float(np.finfo(dtype).eps) ** 0.35
    assert distance(library.host(x), expected) < tolerance
    assert distance(library.host(posterior.x.std), reference.x.std) < 10 * tolerance
    assert posterior.error("energy") == pytest.approx(reference.error("energy"), rel=10 * tolerance)
    for result in (x, posterior.x.std, posterior.x.var, *posterior.x.interval(0.9), posterior.x.sample(2, rng=0)):
        assert_beside(result, library.array(b))


@pytest.mark.parametrize("columns", [(), (4,)])
@pytest.mark.parametrize("form", ["dense", "sparse", "opaque"])
def test_one_or_many_right_hand_sides(library, form, columns):
    A = gram(320) if form == "dense" else laplacian(16, 20)
    b = noise((320, *columns))
    there = library.array(A) if form == "dense" else library.sparse(A)
    x, info, posterior = ps.cg(opaque(there) if form == "opaque" else there, library.array(b), rtol=1e-9)
    assert info == 0
    assert distance(library.host(x), exact(A, b)) < 1e-6
    assert tuple(posterior.x.std.shape) == b.shape
    S, Y = map(library.host, posterior.observations)
    assert distance(A @ S, Y) < 1e-8


@pytest.mark.parametrize("has_M", [False, True])
def test_a_null_space(library, has_M):
    A, b = neumann(12, 13, contrast=10), noise(156)
    M = library.sparse(jacobi(A)) if has_M else None
    x, info, posterior = ps.cg(library.sparse(A), library.array(b), M=M, nullspace=np.ones(156), xtol=1e-6)
    assert info == 0
    assert distance(library.host(x), np.linalg.pinv(A.toarray()) @ b) < 1e-6
    assert abs(library.host(posterior.x.sample(2, rng=0)).mean()) < 1e-3 * posterior.error()


def test_a_second_opinion_on_rows_in_other_units(library):
    A, solution = sp.block_diag([1e8 * laplacian(12, 12), sp.eye_array(30)], format="csr"), noise(174)
    x, _, posterior = ps.cg(library.sparse(A), library.array(A @ solution))
    assert 0.5 < posterior.error() / np.linalg.norm(library.host(x) - solution) < 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("method", ["auto", "jacobi", "multigrid", "cholesky", "low_rank", "sparse_inverse"])
def test_preconditioners_by_name(library, method, dtype):
    A = varied(laplacian(30, 31), spread=0.1 + 1j if np.dtype(dtype).kind == "c" else 0.1).astype(dtype)
    there, b = library.sparse(A), noise(930, dtype=dtype)
    if method == "multigrid" and is_dense(there):
        pytest.skip("the library has no sparse matrices")
    x, info, posterior = ps.cg(there, library.array(b), M=method, rtol=1e-4)
    assert info == 0
    assert residual(A, library.host(x), b) <= 1e-4
    assert posterior.iterations < {"multigrid": 20, "cholesky": 3}.get(method, 150)
    assert_beside(ps.preconditioner(there, method) @ library.array(b), library.array(b))


def test_least_squares(library):
    F, y = noise((60, 20)), noise(60, 1)
    x, info, _ = ps.least_squares(library.array(F), library.array(y), epsI=0.5, rtol=1e-10)
    assert info == 0
    assert distance(library.host(x), exact(F.T @ F + np.eye(20) / 4, F.T @ y)) < 1e-9


def test_callback_start_resume_and_functionals(library):
    A, b = laplacian(12, 12), noise(144)
    there, seen = library.array(b), []
    _, info, first = ps.cg(library.sparse(A), there, x0=library.array(b / 4), maxiter=10, callback=seen.append)
    assert info == len(seen) == 10
    assert_beside(seen[0], there)
    x, info, posterior = first.resume(xtol=1e-7, lookahead=3)
    assert info == 0
    assert distance(library.host(x), exact(A, b)) < 1e-7
    W = noise((3, 144), 1)
    image = posterior.x.transform(library.array(W))
    covariance = library.host(posterior.x.cov.todense())
    assert_allclose(library.host(image.var), np.diag(W @ covariance @ W.T))
    assert posterior.error_bound(0.1) >= np.sqrt((e := library.host(x) - exact(A, b)) @ A @ e)


def test_reuse_and_matrix_beliefs(library):
    A = varied(laplacian(12, 12))
    operator, posterior, steps = opaque(library.sparse(A)), None, []
    for seed in range(5):
        b = noise(144, seed)
        x, info, posterior = ps.cg(operator, library.array(b), rtol=1e-8, prior=posterior)
        assert info == 0
        assert residual(A, library.host(x), b) <= 1e-8
        steps.append(posterior.iterations)
    assert steps[-1] < steps[0] / 2
    S, Y = posterior.observations
    assert distance(library.host(posterior.Ainv.mean @ Y), library.host(S)) < 1e-5
    assert_beside((posterior.Ainv @ x).std, x)


@pytest.mark.parametrize("preconditioned", [False, True])
def test_two_waits_an_iteration(monkeypatch, preconditioned):
    library, A, waits, counts = _strict(), laplacian(16, 16), [], []
    to_host = np.from_dlpack
    monkeypatch.setattr(np, "from_dlpack", lambda x, **options: waits.append(x.size) or to_host(x, **options))
    M = opaque(library.sparse(jacobi(A))) if preconditioned else None
    for steps in (10, 30):
        waits.clear()
        ps.cg(opaque(library.sparse(A)), library.array(noise(256)), M=M, rtol=0, maxiter=steps)
        counts.append(len(waits))
    assert counts[1] - counts[0] == 2 * 20
    assert max(waits) <= 2  # scalars, never a vector


def test_bad_input(library):
    A, b = laplacian(5, 5), noise(25)
    with pytest.raises(TypeError, match="one library"):
        ps.cg(A, library.array(b))
    with pytest.raises(TypeError, match="one library"):
        ps.cg(library.sparse(A), b)
    with pytest.raises(ValueError, match="b contains NaN"):
        ps.cg(library.sparse(A), library.array(b * np.nan))
    with pytest.raises(ValueError, match="A contains NaN"):
        ps.cg(library.sparse(A * np.nan), library.array(b))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_units_and_mixed_precision(library, scale):
    A, b = laplacian(6, 6), noise(36)
    x, info, posterior = ps.cg(library.sparse(A.astype(np.float32)), library.array(b * scale), rtol=1e-9)
    assert info == 0
    assert distance(library.host(x) / scale, exact(A, b)) < 1e-7
    assert 0 < library.host(posterior.x.std).min() < np.inf


def test_kronecker_factors(library):
    C, D, v = spd(4), spd(4, 1), noise(16)
    product = ps.Kronecker(library.array(C), library.array(D))
    reference, there = np.kron(C, D), library.array(v)
    assert_beside(product @ there, there)
    assert_allclose(library.host(product @ there), reference @ v)
    assert_allclose(library.host(product.inv() @ there), np.linalg.solve(reference, v))
    assert_allclose(library.host(product.sqrt() @ (product.sqrt().H @ there)), reference @ v)
    assert_allclose(library.host(product.diagonal()), np.diag(reference))
    assert float(product.trace()) == pytest.approx(np.trace(reference))
    assert product.logdet() == pytest.approx(np.linalg.slogdet(reference)[1])
    symmetric, on_host = ps.SymmetricKronecker(library.array(C), library.array(D)), ps.SymmetricKronecker(C, D)
    assert_allclose(library.host(symmetric.todense()), on_host.todense())
    assert_allclose(library.host(symmetric.diagonal()), on_host.diagonal())
    sparse = ps.Kronecker(library.sparse(laplacian(4)), library.array(D))
    assert_allclose(library.host(sparse.H @ there), np.kron(laplacian(4).toarray(), D) @ v)


@pytest.mark.parametrize("kind", ["banded", "complex", "scattered", "one entry off"])
def test_large_cupy_matrices_in_each_storage(cupy, kind):
    A = varied(laplacian(80, 80, 80), spread=0.2 + 1j if kind == "complex" else 0.2)
    if kind == "scattered":
        A = shuffled(A)
    if kind == "one entry off":
        A.data[A.indptr[1000]] *= 1.001
    b = noise(A.shape[0], dtype=A.dtype)
    x, info, posterior = ps.cg(cupy.sparse(A), cupy.array(b), M=cupy.sparse(jacobi(A)), rtol=1e-9, lookahead=0)
    assert info == 0
    assert residual(A, cupy.host(x), b) <= 1e-9
    assert posterior.matvecs == posterior.iterations + 1  # a wrong shortcut would have forced a restart


def test_pylops_operator_on_cupy(cupy):
    pylops = pytest.importorskip("pylops")
    gradient = pylops.Gradient((12, 10), kind="forward")
    A = gradient.H @ gradient + pylops.Diagonal(cupy.array(np.full((12, 10), 0.1)))
    b = cupy.array(noise((12, 10)))
    x, info, posterior = ps.cg(A, b, rtol=1e-9)
    assert info == 0
    assert x.shape == posterior.x.std.shape == (12, 10)
    assert distance(cupy.host(A @ x), cupy.host(b)) <= 1e-9
