"""Time `cg` beside CuPy's on a GPU: python -m asv_benchmarks.gpu"""

import time
from functools import partial

import cupy
import cupyx.scipy.sparse as device_sparse
import cupyx.scipy.sparse.linalg as device_linalg
import numpy as np

import scipy_probsolve as ps

from .benchmarks import systems

STEPS = 300
CASES = {
    "diffusion 316²": partial(systems.diffusion, 316, 316),
    "diffusion 1000²": partial(systems.diffusion, 1000, 1000),
    "diffusion 3162²": partial(systems.diffusion, 3162, 3162),
    "diffusion 215³": partial(systems.diffusion, 215, 215, 215),
    "mesh 10⁵": partial(systems.mesh, 10**5),
    "mesh 10⁶": partial(systems.mesh, 10**6),
    "mesh 4·10⁶": partial(systems.mesh, 4 * 10**6),
}


def seconds(solver, *args, **options):
    times = []
    for _ in range(4):  # the first call compiles
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        solver(*args, **options)
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def main():
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "CuPy", cupy.__version__)
    for name, build in CASES.items():
        host = build()
        A, b = device_sparse.csr_matrix(host), cupy.asarray(np.random.default_rng(0).standard_normal(host.shape[0]))
        for label, M in (("plain", None), ("Jacobi", device_sparse.diags(1 / A.diagonal()).tocsr())):
            options = {"rtol": 1e-30, "maxiter": STEPS, "M": M}
            assert ps.cg(A, b, **options)[2].iterations == STEPS
            theirs, ours = (seconds(solver, A, b, **options) / STEPS * 1e6 for solver in (device_linalg.cg, ps.cg))
            print(f"{name:17}{label:8}CuPy {theirs:6.0f} µs a step, ours {ours:6.0f}: {theirs / ours:.2f}×", flush=True)


if __name__ == "__main__":
    main()
