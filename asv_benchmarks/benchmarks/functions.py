"""Log-determinants and traces, beside imate and Cholesky. imate is skipped unless it is installed."""

import importlib.util

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import scipy_probsolve as ps

from . import systems


class SparseLogDeterminant:
    """Poisson's matrix on 60³ points, with 95% intervals of 3e-4 of the result."""

    params, param_names = ["imate", "ours"], ["by"]

    def setup(self, by):
        if by == "imate" and importlib.util.find_spec("imate") is None:
            raise NotImplementedError
        line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(60, 60))
        self.A = sp.csr_matrix(sp.kronsum(sp.kronsum(line, line), line))
        systems.load_kernels()

    def time_logdet(self, by):
        if by == "ours":
            ps.logdet(self.A, rtol=3e-4)
        else:
            import imate

            imate.logdet(self.A, method="slq", error_rtol=3e-4, max_num_samples=500)


class MarginalLikelihood:
    """That of a Matérn kernel on 10⁴ points to within two nats, and its gradient by the length scale and the noise."""

    params, param_names, timeout = [[2, 3], ["cholesky", "ours"]], ["dimensions", "by"], 300

    def setup(self, dimensions, by):
        points = np.random.default_rng(0).uniform(size=(10_000, dimensions))
        r = cdist(points, points) * (17 / dimensions)
        decay = np.exp(-r)
        self.K, self.by_length, self.y = (1 + r) * decay, r * r * decay, np.sin(5 * points[:, 0])
        self.K[np.diag_indices(10_000)] += 0.01
        ps.preconditioner(self.K[:500, :500], "sparse_inverse", rank=10)

    def time_with_gradient(self, dimensions, by):
        K, y = self.K, self.y
        if by == "ours":
            M = ps.preconditioner(K, "sparse_inverse", rank=300)
            weights, logdet = ps.cg(K, y, M=M)[0], ps.logdet(K, M=M, atol=4).mean  # the likelihood has half of it
            traces = ps.inverse_trace(K, [self.by_length, None], M=M).mean
        else:
            L = scipy.linalg.cholesky(K.T, lower=True, check_finite=False)
            weights, logdet = scipy.linalg.cho_solve((L, True), y, check_finite=False), 2 * np.log(L.diagonal()).sum()
            half = scipy.linalg.lapack.dpotri(L, lower=True, overwrite_c=True)[0]
            traces = np.array([2 * np.vdot(half.T, self.by_length), half.trace()])
        return y @ weights + logdet, traces - [weights @ self.by_length @ weights, weights @ weights]


class MarginalVariances:
    params, param_names = ["316²", "30³"], ["grid"]

    def setup(self, grid):
        self.Q = systems.diffusion(316, 316) if grid == "316²" else systems.diffusion(30, 30, 30)
        systems.load_kernels()

    def time_inverse_diagonal(self, grid):
        ps.inverse_diagonal(self.Q, rtol=0.2)
