"""PETSc's side of peers.py, which starts it on each rank. It prints the best time, and saves x."""

import sys
import time

import numpy as np
import scipy.sparse as sp
from petsc4py import PETSc


def main(folder, steps):
    A, b, times = sp.load_npz(f"{folder}/A.npz"), np.load(f"{folder}/b.npy"), []
    side = PETSc.Vec().createMPI(len(b))
    own = slice(*side.getOwnershipRange())
    side.array[:], rows, x = b[own], A[own], side.duplicate()
    general = PETSc.Mat().createAIJ(
        A.shape, csr=(rows.indptr.astype(PETSc.IntType), rows.indices.astype(PETSc.IntType), rows.data)
    )
    general.setOption(PETSc.Mat.Option.SPD, True)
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
    scatter, whole = PETSc.Scatter.toZero(x)
    scatter.scatter(x, whole)
    if PETSc.COMM_WORLD.rank == 0:
        np.save(f"{folder}/x.npy", whole.array)
        print(min(times))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
