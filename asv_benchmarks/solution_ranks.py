"""The peers' side of peers.py for whole solutions. It prints the best time of one of them, and saves x."""

import sys
import time

import numpy as np
import scipy.sparse as sp


def cholmod(A, b, rtol, block):
    from sksparse import cholmod

    columns, start = sp.csc_matrix(A), time.perf_counter()
    x = cholmod.cho_factor(columns).solve(b) if hasattr(cholmod, "cho_factor") else cholmod.cholesky(columns)(b)
    return time.perf_counter() - start, x


def multigrid(kind, options):
    def solve(A, b, rtol, block):
        from petsc4py import PETSc
        from petsc_ranks import distributed, gathered

        matrix, side = distributed(A, b, block)
        for name, value in options.items():
            PETSc.Options()[name] = value
        x, solver = side.duplicate(), PETSc.KSP().create()
        solver.setOperators(matrix)
        solver.setType("cg")
        solver.getPC().setType(kind)
        solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)
        solver.setTolerances(rtol=rtol, max_it=500)
        solver.setFromOptions()
        PETSc.COMM_WORLD.barrier()
        start = time.perf_counter()
        solver.solve(side, x)
        return time.perf_counter() - start, gathered(x)

    return solve


# hypre's defaults in PETSc suit two dimensions; the second set is the one that its manual advises for three.
LEAN = {"coarsen_type": "HMIS", "interp_type": "ext+i", "P_max": 4, "agg_nl": 1, "strong_threshold": 0.5}
PEERS = {
    "hypre": multigrid("hypre", {}),
    "hypre, lean": multigrid("hypre", {f"pc_hypre_boomeramg_{name}": value for name, value in LEAN.items()}),
    "GAMG": multigrid("gamg", {}),
    "GAMG, filtered": multigrid("gamg", {"pc_gamg_threshold": 0.02}),
    "CHOLMOD": cholmod,
}


def main(folder, peer, rtol, block):
    A, b = sp.load_npz(f"{folder}/A.npz"), np.load(f"{folder}/b.npy")
    seconds, x = min((PEERS[peer](A, b, float(rtol), int(block)) for _ in range(2)), key=lambda run: run[0])
    if x is not None:
        np.save(f"{folder}/x.npy", x)
        print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
