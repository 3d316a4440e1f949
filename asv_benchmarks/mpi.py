"""Time `cg` beside pylops-mpi's: OPENBLAS_NUM_THREADS=1 mpiexec -n 2 python -m asv_benchmarks.mpi"""

import time

import pylops
import pylops_mpi
from mpi4py import MPI

import scipy_probsolve as ps

from .benchmarks import systems

STEPS = 300


def seconds(solve):
    times = []
    for _ in range(3):
        MPI.COMM_WORLD.Barrier()
        start = time.perf_counter()
        solve()
        times.append(MPI.COMM_WORLD.allreduce(time.perf_counter() - start, MPI.MAX))
    return min(times)


def compare(name, A):
    b = pylops_mpi.DistributedArray.to_dist(systems.noise(A.shape[0]))
    assert ps.cg(A, b, rtol=0, maxiter=STEPS)[2].iterations == STEPS
    theirs = seconds(lambda: pylops_mpi.cg(A, b, b.zeros_like(), niter=STEPS, tol=0))
    ours = seconds(lambda: ps.cg(A, b, rtol=0, maxiter=STEPS))
    products = seconds(lambda: [A.matvec(b).size for _ in range(STEPS)])
    if MPI.COMM_WORLD.rank == 0:
        print(f"{name:15}N = {A.shape[0]:<9,} {theirs / ours:.2f}×; with free vector work {theirs / products:.2f}×")


def main():
    for side in (30, 300, 700):
        compare("block diagonal", pylops_mpi.MPIBlockDiag([pylops.MatrixMult(systems.diffusion(side, side))]))
        derivative = pylops_mpi.MPIFirstDerivative(side * side * MPI.COMM_WORLD.size, kind="forward")
        compare("halo", derivative.H @ derivative + 1e-4 * pylops_mpi.MPIBlockDiag([pylops.Identity(side * side)]))


if __name__ == "__main__":
    main()
