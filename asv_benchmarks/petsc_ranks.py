"""PETSc's side of peers.py, which starts it on each rank. It prints the best time, and saves x."""

import sys
import time

import numpy as np
import scipy.sparse as sp
from petsc4py import PETSc


def distributed(A, b, block=1):
    side = PETSc.Vec().createMPI(len(b), block)
    own = slice(*side.getOwnershipRange())
    side.array[:], rows = b[own], A[own]
    parts = rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data
    matrix = PETSc.Mat().createAIJ([side.getSizes()] * 2, block, csr=parts)
    matrix.setOption(PETSc.Mat.Option.SPD, True)
    return matrix, side


def gathered(x):
    """Return all of x on the first rank, and None on the others."""
    scatter, whole = PETSc.Scatter.toZero(x)
    scatter.scatter(x, whole)
    return None if PETSc.COMM_WORLD.rank else whole.array.copy()


def main(folder, steps):
    general, side = distributed(sp.load_npz(f"{folder}/A.npz"), np.load(f"{folder}/b.npy"))
    x, times = side.duplicate(), []
    for matrix in (general, general.convert("sbaij", PETSc.Mat())):
        solver = PETSc.KSP().create()
        solver.setOperators(matrix)
        solver.setType("cg")
        solver.getPC().setType("none")
        solver.setNormType(PETSc.KSP.NormType.NATURAL)  # the one that costs no extra reduction
        solver.setTolerances(rtol=1e-30, divtol=1e30, max_it=steps)
        for _ in range(3):
            PETSc.COMM_WORLD.barrier()
            start = time.perf_counter()
            solver.solve(side, x)
            times.append(time.perf_counter() - start)
    if (whole := gathered(x)) is not None:
        np.save(f"{folder}/x.npy", whole)
        print(min(times))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
