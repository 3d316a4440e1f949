"""Time `cg` beside SciPy's, MKL's and PETSc's in one run: python -m asv_benchmarks.peers [--petsc ENVIRONMENT]

MKL comes from `pip install mkl`, and ENVIRONMENT from `micromamba create -p ENVIRONMENT -c conda-forge petsc4py scipy`.
Each peer runs with general and with symmetric storage, and the faster counts. Its matrix is built and optimised
before the clock starts, while ours and SciPy's are whole calls.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import scipy_probsolve as ps

from .benchmarks import systems

STEPS = 300
CASES = {
    "diffusion 300²": partial(systems.diffusion, 300, 300),
    "diffusion 1000²": partial(systems.diffusion, 1000, 1000),
    "diffusion 100³": partial(systems.diffusion, 100, 100, 100),
    "elasticity 300²": partial(systems.elasticity, 300),
    "mesh 10⁵": partial(systems.mesh, 10**5),
    "mesh 10⁶": partial(systems.mesh, 10**6),
}


class Description(ctypes.Structure):
    _fields_ = [("type", ctypes.c_int), ("fill", ctypes.c_int), ("diagonal", ctypes.c_int)]


def mkl_solver(A, symmetric):
    """Return conjugate gradients on MKL's inspector-executor product, fused with its dot product, and its BLAS."""
    mkl = ctypes.CDLL(str(next(Path(sys.prefix, "lib").glob("libmkl_rt.so*"))))
    mkl.cblas_ddot.restype = real = ctypes.c_double
    stored, n, handle = sp.triu(A, format="csr") if symmetric else A, A.shape[0], ctypes.c_void_p()
    pointers, columns = stored.indptr.astype(np.int32), stored.indices.astype(np.int32)
    untransposed, description = 10, Description(21 if symmetric else 20, 41, 50)
    arrays = (pointers, pointers[1:], columns, stored.data)
    assert mkl.mkl_sparse_d_create_csr(ctypes.byref(handle), 0, n, n, *(a.ctypes for a in arrays)) == 0
    assert mkl.mkl_sparse_set_mv_hint(handle, untransposed, description, 10**5) == mkl.mkl_sparse_optimize(handle) == 0

    def solve(b, keep_alive=arrays):
        vectors = np.zeros(n), b.copy(), b.copy(), np.empty(n)
        x, r, p, q = (v.ctypes for v in vectors)
        rho, curvature = mkl.cblas_ddot(n, r, 1, r, 1), real()
        for _ in range(STEPS):
            mkl.mkl_sparse_d_dotmv(untransposed, real(1), handle, description, p, real(0), q, ctypes.byref(curvature))
            mkl.cblas_daxpy(n, real(rho / curvature.value), p, 1, x, 1)
            mkl.cblas_daxpy(n, real(-rho / curvature.value), q, 1, r, 1)
            rho, previous = mkl.cblas_ddot(n, r, 1, r, 1), rho
            mkl.cblas_daxpby(n, real(1), r, 1, real(rho / previous), p, 1)
        return vectors

    return solve


def timed(solve, b):
    runs = []
    for _ in range(3):
        time.sleep(0.3)  # lets the last solver's spinning threads go to sleep
        start = time.perf_counter()
        x = solve(b)[0]
        runs.append(time.perf_counter() - start)
    return min(runs), x


def petsc(environment, A, b):
    with tempfile.TemporaryDirectory() as folder:
        sp.save_npz(f"{folder}/A.npz", A, compressed=False)
        np.save(f"{folder}/b.npy", b)
        ranks = ["-n", str(len(os.sched_getaffinity(0)))]
        script = [environment / "bin/python", Path(__file__).with_name("petsc_ranks.py"), folder, str(STEPS)]
        single_threaded = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        seconds = subprocess.check_output([environment / "bin/mpiexec", *ranks, *script], env=single_threaded)
        return float(seconds.split()[-1]), np.load(f"{folder}/x.npy")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--petsc", type=Path, help="a conda environment with petsc4py")
    environment = parser.parse_args().petsc
    systems.load_kernels()
    for name, build in CASES.items():
        A = build()
        b, options = systems.noise(A.shape[0]), {"rtol": 1e-30, "maxiter": STEPS}
        baseline, expected = timed(partial(sla.cg, A, **options), b)
        results = {
            "ours": timed(partial(ps.cg, A, **options), b),
            "MKL": min((timed(mkl_solver(A, symmetric), b) for symmetric in (False, True)), key=lambda run: run[0]),
        }
        if environment:
            results["PETSc"] = petsc(environment, A, b)
        for _, x in results.values():
            assert np.linalg.norm(x - expected) < 1e-2 * np.linalg.norm(expected)
        print(f"{name:17}", *(f"{who} {baseline / seconds:.1f}×" for who, (seconds, _) in results.items()), flush=True)


if __name__ == "__main__":
    main()
