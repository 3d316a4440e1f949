"""The systems that the benchmarks solve."""

import math

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from scipy.ndimage import gaussian_filter
from scipy.spatial import Delaunay, cKDTree
from scipy.spatial.distance import cdist

import scipy_probsolve as ps


def graph_laplacian(first, second, weights, diagonal):
    n = len(diagonal)
    upper = sp.csr_array((-weights, (first.astype(np.int32), second.astype(np.int32))), shape=(n, n))
    both = upper + upper.T
    return sp.csr_array(both + sp.diags_array(diagonal - both.sum(axis=1)))


def diffusion(*shape, contrast=10.0):
    """Finite differences on a grid, with a random conductivity on each edge and one fixed face."""
    nodes = np.arange(math.prod(shape)).reshape(shape)
    first = np.concatenate([np.delete(nodes, -1, axis).ravel() for axis in range(len(shape))])
    second = np.concatenate([np.delete(nodes, 0, axis).ravel() for axis in range(len(shape))])
    weights = contrast ** np.random.default_rng(0).uniform(size=len(first))
    return graph_laplacian(first, second, weights, 1.0 * (nodes.ravel() < nodes[0].size))


def smooth_diffusion(m, contrast):
    """The same on a square, with a conductivity that varies over about ten cells."""
    edges, field = sp.triu(diffusion(m, m), 1).tocoo(), gaussian_filter(noise(m, m), 4).ravel()
    weights = contrast ** ((field[edges.row] + field[edges.col]) / field.std() / 8)
    return graph_laplacian(edges.row, edges.col, weights, 1.0 * (np.arange(m * m) < m))


def anisotropy(m):
    from pyamg.gallery import diffusion_stencil_2d, stencil_grid

    return sp.csr_array(stencil_grid(diffusion_stencil_2d(epsilon=0.01, theta=0.5), (m, m)))


def disc(refinements):
    """Linear elements on a mesh whose repeated refinement has scattered the numbers of neighbours."""
    import skfem
    from skfem.models.poisson import laplace, mass

    basis = skfem.Basis(skfem.MeshTri.init_circle(refinements), skfem.ElementTriP1())
    return sp.csr_array(laplace.assemble(basis) + mass.assemble(basis))


def solid(m):
    """An elastic cube of m³ elements, clamped at one face."""
    import skfem
    from skfem.models.elasticity import linear_elasticity

    cube = skfem.MeshHex.init_tensor(*[np.linspace(0, 1, m + 1)] * 3)
    basis = skfem.Basis(cube, skfem.ElementVector(skfem.ElementHex1()), intorder=2)
    free = basis.complement_dofs(basis.get_dofs(lambda x: x[0] == 0))
    return sp.csr_array(linear_elasticity(1.5, 1.0).assemble(basis)[free][:, free])


def mesh(n):
    """A weighted graph Laplacian on a Delaunay triangulation of random points, numbered along a k-d tree."""
    rng = np.random.default_rng(0)
    points = rng.uniform(size=(n, 2))
    triangles = Delaunay(points[cKDTree(points).indices]).simplices
    first, second = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    return graph_laplacian(first, second, rng.uniform(0.5, 2, len(first)), np.full(n, 10 / n))


def shuffled(A):
    order = np.random.default_rng(0).permutation(A.shape[0])
    return A[order][:, order]


def masked(m):
    """The points of a grid that lie in a disc."""
    inside = np.flatnonzero(np.hypot(*np.meshgrid(*[np.linspace(-1, 1, m)] * 2)) < 1)
    return diffusion(m, m)[inside][:, inside]


def elasticity(m):
    from pyamg.gallery import linear_elasticity

    return sp.csr_array(linear_elasticity((m, m))[0])


def kernel(n):
    """The Gram matrix of a Matérn Gaussian process in three dimensions."""
    points = np.random.default_rng(0).uniform(size=(n, 3))
    r = cdist(points, points) * 4
    return (1 + r) * np.exp(-r) + 0.01 * np.eye(n)


def matrix_free(A):
    return sla.LinearOperator(A.shape, A.dot, A.dot, A.dot, dtype=A.dtype)


def jacobi(A):
    return sp.diags_array(1 / A.diagonal()).tocsr()


def noise(*shape):
    return np.random.default_rng(1).standard_normal(shape)


def load_kernels():
    """Bring the process to the state of one that has already done some large solves."""
    ps.cg(sp.eye_array(10**6, format="csr"), np.ones(10**6))
