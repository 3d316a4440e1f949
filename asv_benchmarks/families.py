"""Kinds of system on which error bars behave differently. Each yields A, the form in which it is given, and M."""

import itertools

import numpy as np
import pyamg
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from .benchmarks import systems


def with_each_M(A):
    cycle = pyamg.smoothed_aggregation_solver(sp.csr_matrix(A)).aspreconditioner()
    return [(A, sp.csr_array, M) for M in (None, systems.jacobi(A), cycle)]


def sizes(rng, count):
    return rng.integers(25, 55, count).tolist()


def diffusion(rng):
    for m, contrast in zip(sizes(rng, 3), (1, 30, 1000), strict=True):
        yield from with_each_M(systems.diffusion(m, m, contrast=contrast))


def anisotropy(rng):
    for m in sizes(rng, 3):
        stencil = pyamg.gallery.diffusion_stencil_2d(10 ** rng.uniform(-3, -1), rng.uniform(0, 1.5))
        yield from with_each_M(sp.csr_array(pyamg.gallery.stencil_grid(stencil, (m, m))))


def elasticity(rng):
    for m in sizes(rng, 3):
        yield from with_each_M(systems.elasticity(m // 2))


def graphs(rng):
    for m in sizes(rng, 3):
        yield from with_each_M(systems.mesh(m * m))


def time_steps(rng):
    for m, step in zip(sizes(rng, 3), (0.03, 1, 30), strict=True):
        yield from with_each_M(sp.csr_array(sp.eye_array(m * m) + step * systems.diffusion(m, m)))


def penalised_rows(rng):
    for m, penalty in zip(sizes(rng, 3), (1e4, 1e8, 1e12), strict=True):
        penalties = sp.diags_array(penalty * (np.arange(m * m) < m))
        yield from with_each_M(sp.csr_array(systems.diffusion(m, m) + penalties))


def islands(rng):
    for m, contrast in zip(sizes(rng, 3), (1e3, 1e4, 1e6), strict=True):
        points = np.indices((m, m)).reshape(2, -1).T
        inside = cdist(points, rng.uniform(3, m, (6, 2))).min(axis=1) < m / 12
        edges = sp.triu(systems.diffusion(m, m, contrast=1), 1).tocoo()
        weights = np.where(inside[edges.row] & inside[edges.col], contrast, 1.0)
        yield from with_each_M(systems.graph_laplacian(edges.row, edges.col, weights, 1.0 * (points[:, 0] == 0)))


def kernels(rng):
    for dimensions, noise, form in itertools.product((1, 3), (1e-2, 1e-5), (np.asarray, systems.matrix_free)):
        points = rng.uniform(size=(400, dimensions))
        yield np.exp(-cdist(points, points, "sqeuclidean") * rng.uniform(5, 30)) + noise * np.eye(400), form, None


def deblurring(rng):
    for damping in np.geomspace(1e-6, 1e-2, 8):
        blur = np.exp(-(np.subtract.outer(*[np.arange(300)] * 2) ** 2) / rng.uniform(4, 30))
        yield blur @ blur / blur.sum(axis=1).max() ** 2 + damping * np.eye(300), systems.matrix_free, None


def clusters(rng):
    for condition in np.geomspace(1e2, 1e6, 8):
        values = np.outer(np.geomspace(1, condition, rng.integers(2, 5)), rng.uniform(1, 1.5, 100))
        yield sp.diags_array(values.ravel()).tocsr(), systems.matrix_free, None


FAMILIES = {
    "diffusion": diffusion,
    "anisotropic diffusion": anisotropy,
    "elasticity": elasticity,
    "graph Laplacians": graphs,
    "implicit time steps": time_steps,
    "penalised boundary rows": penalised_rows,
    "islands of high conductivity": islands,
    "Gaussian kernels": kernels,
    "deblurring, as an operator": deblurring,
    "clustered spectra, as an operator": clusters,
}
