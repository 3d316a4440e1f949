"""Time `cg` beside its peers in one run: python -m asv_benchmarks.peers {solutions,steps} [--peers ENVIRONMENT]

ENVIRONMENT comes from `micromamba create -p ENVIRONMENT -c conda-forge petsc4py scikit-sparse`, and MKL from
`pip install mkl`. Each peer's matrix is built before the clock starts, while ours and SciPy's are whole calls.

"solutions" times setup and solve beside PyAMG, hypre, GAMG and CHOLMOD. The multigrid codes are told the block size,
and the better of two settings counts. "steps" times plain iterations beside SciPy, MKL and PETSc, each with the faster
of general and symmetric storage.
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
import pyamg
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import scipy_probsolve as ps
from scipy_probsolve._backends.compiled.team import thread_limit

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
RTOL = 1e-8
SOLUTIONS = {  # with the unknowns at a node
    "diffusion 1000², contrast 10⁴": (partial(systems.smooth_diffusion, 1000, 1e4), 1),
    "Poisson 100³": (partial(systems.diffusion, 100, 100, 100, contrast=1), 1),
    "anisotropy 700²": (partial(systems.anisotropy, 700), 1),
    "disc, 525,000": (partial(systems.disc, 9), 1),
    "graph, 300,000": (partial(systems.mesh, 300_000), 1),
    "plate 300²": (partial(systems.elasticity, 300), 2),
    "solid 28³": (partial(systems.solid, 28), 3),
}
SETTINGS = {"hypre": ("hypre", "hypre, lean"), "GAMG": ("GAMG", "GAMG, filtered"), "CHOLMOD": ("CHOLMOD",)}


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


def timed(solve, b, repeats=3):
    runs = []
    for _ in range(repeats):
        time.sleep(0.3)  # lets the last solver's spinning threads go to sleep
        start = time.perf_counter()
        x = solve(b)[0]
        runs.append(time.perf_counter() - start)
    return min(runs), x


def elsewhere(environment, script, A, b, *arguments, on_ranks=True):
    """Run a script of this folder on every core, and return its time and its x."""
    with tempfile.TemporaryDirectory() as folder:
        sp.save_npz(f"{folder}/A.npz", A, compressed=False)
        np.save(f"{folder}/b.npy", b)
        command, settings = [environment / "bin/python", Path(__file__).with_name(script), folder], os.environ
        if on_ranks:
            command = [environment / "bin/mpiexec", "-n", str(thread_limit()), *command]
            settings = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        seconds = subprocess.check_output([*command, *map(str, arguments)], env=settings)
        return float(seconds.split()[-1]), np.load(f"{folder}/x.npy")


def pyamg_solution(A, block, setup, b):
    M = setup(A.tobsr((block, block)) if block > 1 else A, max_coarse=100).aspreconditioner()
    return sla.cg(A, b, rtol=RTOL, M=M, maxiter=200)


def solutions(environment):
    ratios = []
    for name, (build, block) in SOLUTIONS.items():
        A = build()
        b = systems.noise(A.shape[0])
        setups = [pyamg.smoothed_aggregation_solver] + [pyamg.ruge_stuben_solver] * (block == 1)
        runs = {"PyAMG": [timed(partial(pyamg_solution, A, block, setup), b, 1) for setup in setups]}
        for peer, settings in SETTINGS.items() if environment else ():
            run = partial(elsewhere, environment, "solution_ranks.py", A, b, on_ranks=peer != "CHOLMOD")
            runs[peer] = [run(setting, RTOL, block) for setting in settings]
        runs["ours"] = [timed(partial(ps.cg, A, rtol=RTOL, M="auto"), b)]
        seconds = {
            who: min([t for t, x in found if np.linalg.norm(b - A @ x) < 2 * RTOL * np.linalg.norm(b)], default=np.inf)
            for who, found in runs.items()
        }
        ours = seconds.pop("ours")
        ratios.append(min(seconds.values()) / ours)
        print(
            f"{name:30} ours {ours:.2f}",
            *(f"{who} {t:.2f}" for who, t in seconds.items()),
            f"{ratios[-1]:.1f}×",
            flush=True,
        )
    print(f"geometric mean {np.exp(np.mean(np.log(ratios))):.1f}×")


def steps(environment):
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
            results["PETSc"] = elsewhere(environment, "petsc_ranks.py", A, b, STEPS)
        for _, x in results.values():
            assert np.linalg.norm(x - expected) < 1e-2 * np.linalg.norm(expected)
        print(f"{name:17}", *(f"{who} {baseline / seconds:.1f}×" for who, (seconds, _) in results.items()), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("solutions", "steps"))
    parser.add_argument("--peers", type=Path, help="a conda environment with petsc4py and scikit-sparse")
    arguments = parser.parse_args()
    (solutions if arguments.what == "solutions" else steps)(arguments.peers)


if __name__ == "__main__":
    main()
