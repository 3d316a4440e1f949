"""Multigrid on each kind of matrix that it claims, judged by its steps and against direct solves."""

import gc
import tracemalloc

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp
import skfem
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pyamg.gallery import diffusion_stencil_2d, linear_elasticity, stencil_grid
from scipy.ndimage import gaussian_filter
from skfem.models.elasticity import linear_elasticity as elastic_form
from skfem.models.poisson import laplace, mass
from systems import distance, exact, laplacian, neumann, noise, residual, shuffled, varied

import scipy_probsolve as ps
from scipy_probsolve._backends.compiled import team


def islands(m, contrast):
    inside = gaussian_filter(noise((m, m)), 2).ravel() > 0.1
    edges = sp.triu(-laplacian(m, m), 1).tocoo()
    edges.data = np.where(inside[edges.row] & inside[edges.col], contrast, 1.0)
    return sp.csr_array(sp.csgraph.laplacian((edges + edges.T).tocsr()) + sp.diags_array(1.0 * (np.arange(m * m) < m)))


def disc():
    basis = skfem.Basis(skfem.MeshTri.init_circle(5), skfem.ElementTriP2())
    return laplace.assemble(basis) + mass.assemble(basis)


def solid(rollers=False):
    """Return the stiffness matrix and the rigid motions."""
    mesh = skfem.MeshHex.init_tensor(np.linspace(0, 3, 19), *[np.linspace(0, 1, 7)] * 2)
    basis = skfem.Basis(mesh, skfem.ElementVector(skfem.ElementHex1()), intorder=2)
    fixed = [basis.get_dofs(lambda x, k=k: x[k] == 0).nodal[f"u^{k + 1}"] for k in range(3)]
    free = basis.complement_dofs(np.concatenate(fixed) if rollers else basis.get_dofs(lambda x: x[0] == 0))
    motions = [np.broadcast_to(axis, mesh.p.T.shape) for axis in np.eye(3)] + [np.cross(a, mesh.p.T) for a in np.eye(3)]
    return elastic_form(1.5, 1.0).assemble(basis)[free][:, free], np.column_stack([m.ravel() for m in motions])[free]


def by_components(A):
    order = np.arange(A.shape[0]).reshape(-1, 2).T.ravel()
    return A[order][:, order]


def social_graph(n=6000):
    ends = np.random.default_rng(0).integers(n, size=(2, 5 * n))
    ends[0, :n] %= 3
    edges = sp.coo_array((np.ones(5 * n), tuple(ends)), shape=(n, n)).tocsr()
    return sp.csgraph.laplacian(edges + edges.T) + 1e-3 * sp.eye_array(n)


PLATE = sp.csr_array(linear_elasticity((50, 50))[0])
GRID = laplacian(80, 80)
MATRICES = {  # and the most steps to 1e-8
    "line": (lambda: laplacian(20000), 30),
    "cube": (lambda: laplacian(22, 23, 24), 16),
    "islands": (lambda: islands(90, 1e5), 26),
    "anisotropy": (lambda: stencil_grid(diffusion_stencil_2d(0.01, 0.5), (90, 90)), 26),
    "shuffled": (lambda: shuffled(GRID), 22),
    "disc": (disc, 25),
    "penalty": (lambda: neumann(80, 80) + sp.diags_array(1e30 * (np.arange(6400) < 80)), 20),
    "identity rows": (lambda: sp.block_diag([1e11 * GRID, sp.eye_array(50)]), 20),
    "rescaled": (lambda: varied(GRID, spread=8), 30),
    "complex": (lambda: varied(GRID, spread=0.5 + 3j), 22),
    "signless": (lambda: abs(GRID), 22),
    "time step": (lambda: sp.eye_array(6400) + 0.01 * GRID, 12),
    "diagonal": (lambda: sp.diags_array(np.geomspace(1, 1e9, 500)), 2),
    "hubs": (social_graph, 25),
    "plate": (lambda: PLATE, 28),
    "plate by components": (lambda: by_components(PLATE), 28),
    "solid": (lambda: solid()[0], 60),
    "solid on rollers": (lambda: solid(rollers=True)[0], 45),
}


@pytest.mark.parametrize("name", MATRICES)
def test_few_steps(name):
    build, most = MATRICES[name]
    A = sp.csr_array(build())
    b, before = A.diagonal() ** 0.5 * noise(A.shape[0]), A.copy()
    x, info, posterior = ps.cg(A, b, M="multigrid", rtol=1e-8)
    assert info == 0
    assert residual(A, x, b) <= 1e-8
    assert posterior.iterations <= most
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(A, part), getattr(before, part))


def test_rigid_motions_save_steps():
    A, motions = solid()
    b = noise(A.shape[0])
    unaided, aided = (ps.preconditioner(A, "multigrid", near_nullspace=vectors) for vectors in (None, motions))
    assert "blocks of 3" in repr(unaided)
    assert ps.cg(A, b, M=aided, rtol=1e-8)[2].iterations < 0.7 * ps.cg(A, b, M=unaided, rtol=1e-8)[2].iterations


def test_one_given_vector():
    scales = np.exp(3 * noise(6400)) * np.sign(noise(6400, 1))
    A = sp.csr_array(sp.diags_array(scales) @ islands(80, 1e3) @ sp.diags_array(scales))
    M = ps.preconditioner(A, "multigrid", near_nullspace=1 / scales)
    assert ps.cg(A, scales * noise(6400, 2), M=M, rtol=1e-8)[2].iterations < 30


@pytest.mark.parametrize("dtype", ["d", "f"])
def test_a_null_space(dtype):
    A = sp.block_diag([neumann(60, 60, contrast=30), neumann(3), np.zeros((1, 1))], format="csr").astype(dtype)
    parts, b = np.eye(3)[np.repeat([0, 1, 2], [3600, 3, 1])], noise(3604, dtype=dtype)
    x, info, posterior = ps.cg(A, b, M="multigrid", nullspace=parts, rtol=1e-4)
    assert (info, x.dtype) == (0, dtype)
    assert posterior.iterations < 15
    assert distance(x, ps.cg(A.astype(float), b, nullspace=parts, rtol=1e-8)[0]) < 1e-3


def test_a_free_body():
    basis = skfem.Basis(skfem.MeshQuad().refined(5), skfem.ElementVector(skfem.ElementQuad1()))
    A, (X, Y) = elastic_form(1.5, 1.0).assemble(basis), basis.mesh.p
    motions = np.column_stack([np.c_[u + 0 * X, v + 0 * X].ravel() for u, v in ((1, 0), (0, 1), (-Y, X))])
    x, info, posterior = ps.cg(A, noise(basis.N), M="multigrid", nullspace=motions, rtol=1e-9)
    assert info == 0
    assert posterior.iterations < 45
    assert distance(x, ps.cg(A, noise(basis.N), nullspace=motions, rtol=1e-11)[0]) < 1e-6


@given(st.integers(101, 260), st.floats(0.01, 0.2), st.booleans(), st.sampled_from([0, 2]), st.integers(0, 99))
def test_the_cycle_is_definite_for_any_definite_matrix(n, density, is_laplacian, vectors, seed):
    F = sp.random_array((n, n), density=density / 4, rng=seed, data_sampler=lambda size: noise(size, seed))
    A = sp.csr_array((sp.csgraph.laplacian(abs(F + F.T)) if is_laplacian else F.T @ F) + 1e-3 * sp.eye_array(n))
    M = ps.preconditioner(A, "multigrid", near_nullspace=noise((n, vectors)) if vectors else None).todense()
    assert_allclose(M, M.T, atol=1e-5 * abs(M).max())
    values = la.eigvalsh(A.toarray(), la.inv((M + M.T) / 2))
    assert 0 < values[0] <= values[-1] < 1.01


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_any_units(unit):
    M, b = ps.preconditioner(GRID * unit, "multigrid"), noise(6400)
    expected = ps.preconditioner(GRID, "multigrid") @ b
    for size in (1.0, 1e-90, 1e90):
        assert distance(M @ (b * size) * (unit / size), expected) < 1e-5
    assert_array_equal(M @ np.zeros(6400), 0)


@pytest.mark.parametrize(
    "A", [lambda: shuffled(islands(420, 1e3)), lambda: sp.csr_array(linear_elasticity((200, 200))[0])]
)
def test_no_result_depends_on_the_threads(A, monkeypatch):
    A, results = A(), []
    for threads in (1, 3):
        monkeypatch.setattr(team, "thread_limit", lambda threads=threads: threads)
        results.append(ps.cg(A, noise(A.shape[0]), M="multigrid")[0])
    assert_array_equal(*results)


def test_the_hierarchy_takes_at_most_twice_the_memory_of_a():
    A = islands(400, 30)
    ps.preconditioner(A, "multigrid")
    tracemalloc.start()
    M = ps.preconditioner(A, "multigrid")
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert "multigrid" in repr(M)
    assert held < 2 * (12 * A.nnz + 4 * A.shape[0])


def test_a_hidden_eigenvalue_is_found_before_success():
    layered = np.where((np.arange(149) >= 90) & (np.arange(149) < 93), 1e-6, 1.0)
    D, eye = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(149, 150)), sp.eye_array(150)
    K = sp.csr_array(
        sp.kron(D.T @ sp.diags_array(layered) @ D, eye) + sp.kron(sp.diags_array(np.r_[1, layered]), D.T @ D)
    )
    A, b = K[150:, 150:], -K[150:, :150] @ np.full(150, 300.0)
    x, info, _ = ps.cg(A, b, M=sp.diags_array(1 / A.diagonal()), xtol=1e-2)
    assert info == 0
    assert distance(x, exact(A, b)) < 1e-2
