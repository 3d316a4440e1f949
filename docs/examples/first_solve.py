"""
A first solve
=============

Plane elasticity with finite elements, solved by SciPy's ``cg`` and by ours with ``M="auto"``. The residual passes the
same test in both, but only the posterior says how wrong the displacement is.
"""

import time

import numpy as np
import scipy.sparse.linalg as sla
from pyamg.gallery import linear_elasticity

import scipy_probsolve as ps

A = linear_elasticity((300, 300))[0].tocsr()
b = np.tile([0.0, -1.0], A.shape[0] // 2)  # the plate's own weight


def timed(solver, **options):
    start = time.perf_counter()
    return solver(A, b, **options), time.perf_counter() - start


_, scipy_seconds = timed(sla.cg)
_, first_seconds = timed(ps.cg, M="auto")  # this loads our kernels, and compiles them once after installation
(x, info, posterior), our_seconds = timed(ps.cg, M="auto")
true_error = np.linalg.norm(x - sla.spsolve(A.tocsc(), b, permc_spec="MMD_AT_PLUS_A"))

print(posterior)
print(f"error: {posterior.error():.1e} estimated, {true_error:.1e} true")
print(f"time:  {our_seconds:.2f} s ({first_seconds:.2f} s the first time), SciPy {scipy_seconds:.2f} s")
assert info == 0 and 1 / 5 < posterior.error() / true_error < 5
