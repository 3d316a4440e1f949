"""Test systems, and the dense oracles that solutions are checked against."""

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from scipy.spatial.distance import cdist


def tridiagonal(n=8, diagonal=3.0):
    return sp.diags_array([-1.0, float(diagonal), -1.0], offsets=[-1, 0, 1], shape=(n, n)).tocsr()


def laplacian(*shape):
    total = tridiagonal(shape[0], 2)
    for n in shape[1:]:
        total = sp.kronsum(total, tridiagonal(n, 2))
    return sp.csr_array(total)


def varied(A, seed=0, spread=1.0):
    """Scale rows and columns at random, with complex phases if `spread` is complex."""
    scales = sp.diags_array(np.exp(spread * np.random.default_rng(seed).uniform(-1, 1, A.shape[0])))
    return sp.csr_array(scales @ A @ scales.conj())


def shuffled(A, seed=0):
    order = np.random.default_rng(seed).permutation(A.shape[0])
    return sp.csr_array(A[order][:, order])


def changed(A, row, column, by):
    return sp.csr_array(A + sp.coo_array(([by], ([row], [column])), shape=A.shape))


def with_spectrum(values, seed=0, dtype=float):
    Q = np.linalg.qr(noise((len(values), len(values)), seed, dtype))[0]
    A = (Q * values) @ Q.conj().T
    return (A + A.conj().T) / 2


def spd(n, seed=0, condition=10.0, dtype=float):
    return with_spectrum(np.geomspace(1, condition, n), seed, dtype)


def kernel(points, others=None, length=0.3):
    r = np.sqrt(3) * cdist(points, points if others is None else others) / length
    return (1 + r) * np.exp(-r)


def gram(n, seed=0, nugget=1e-2):
    return kernel(np.random.default_rng(seed).uniform(size=(n, 2))) + nugget * np.eye(n)


def noise(shape, seed=0, dtype=float):
    rng = np.random.default_rng([seed, 7])
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def jacobi(A):
    return sp.diags_array(1 / A.diagonal()).tocsr()


def dense(A):
    return A.toarray() if sp.issparse(A) else np.asarray(A)


def exact(A, b):
    dtype = np.result_type(A.dtype, np.asarray(b).dtype, float)
    A, b = A.astype(dtype), np.asarray(b, dtype)
    solve = sla.splu(sp.csc_array(A)).solve if sp.issparse(A) else lambda r: np.linalg.solve(A, r)
    x = solve(b)
    return x + solve(b - A @ x)


def residual(A, x, b):
    return np.linalg.norm(b - A @ x) / np.linalg.norm(b)


def distance(x, y):
    return np.linalg.norm(x - y) / np.linalg.norm(y)


class Counted(sla.LinearOperator):
    """A matrix-free view of a matrix that counts its products with vectors."""

    def __init__(self, matrix):
        super().__init__(matrix.dtype, matrix.shape)
        self.matrix, self.products, self.calls = matrix, 0, 0

    def _matvec(self, x):
        return self._matmat(x.reshape(-1, 1))[:, 0]

    def _matmat(self, X):
        self.products, self.calls = self.products + X.shape[1], self.calls + 1
        return self.matrix @ X

    def _adjoint(self):
        return Counted(self.matrix.conj().T)


def neumann(*shape, contrast=1.0, seed=0):
    """The Laplacian of a grid graph with random weights. Its null space is the constant vector."""
    edges = sp.triu(-laplacian(*shape), 1).tocoo()
    edges.data = contrast ** np.random.default_rng(seed).uniform(size=edges.nnz)
    return sp.csr_array(sp.csgraph.laplacian((edges + edges.T).tocsr()))


def energy(A, error):
    return np.sqrt(abs(np.vdot(error, A @ error)))


def coverage(belief, truth, confidence=0.95):
    low, high = belief.interval(confidence)
    return np.mean((low.real <= truth.real) & (truth.real <= high.real))
