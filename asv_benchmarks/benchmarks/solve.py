"""One solve, beside SciPy's."""

import tracemalloc
from functools import partial

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import scipy_probsolve as ps

from . import systems

SOLVERS = {"scipy": sla.cg, "ours": ps.cg}
SYSTEMS = {
    "10 unknowns": partial(systems.diffusion, 10),
    "small grid": partial(systems.diffusion, 32, 32),
    "large grid": partial(systems.diffusion, 1000, 1000),
    "mesh": partial(systems.mesh, 100_000),
    "small dense": partial(systems.kernel, 200),
    "large dense": partial(systems.kernel, 3000),
    "small operator": lambda: systems.matrix_free(systems.diffusion(32, 32)),
    "large operator": lambda: systems.matrix_free(systems.diffusion(300, 300)),
}


class Solve:
    params = [list(SYSTEMS), list(SOLVERS)]
    param_names = ["system", "solver"]

    def setup(self, system, solver):
        A = SYSTEMS[system]()
        limit = 100 if A.shape[0] > 10_000 else None
        self.solve = partial(SOLVERS[solver], A, systems.noise(A.shape[0]), rtol=1e-6, maxiter=limit)
        systems.load_kernels()

    def track_peak_bytes(self, system, solver):
        """Count the solve's own memory. The process's peak is that of building the matrix."""
        self.solve()
        tracemalloc.start()
        self.solve()
        return tracemalloc.get_traced_memory()[1]

    track_peak_bytes.unit = "bytes"

    def time_solve(self, system, solver):
        self.solve()


MESHES = {
    "refined disc": partial(systems.disc, 8),
    "shuffled mesh": lambda: systems.shuffled(systems.mesh(200_000)),
    "masked grid": partial(systems.masked, 500),
    "solid": partial(systems.solid, 16),
}


class Meshes:
    """Long solves, which repay tiles and renumbering."""

    params = [list(MESHES), list(SOLVERS)]
    param_names = ["system", "solver"]

    def setup(self, system, solver):
        self.A = MESHES[system]()
        systems.load_kernels()

    def time_solve(self, system, solver):
        SOLVERS[solver](self.A, systems.noise(self.A.shape[0]), rtol=1e-30, maxiter=600)


def _multigrid(A):
    import pyamg

    return {"M": pyamg.smoothed_aggregation_solver(sp.csr_matrix(A)).aspreconditioner()}


VARIANTS = {
    "csc": lambda A: {"A": A.tocsc()},
    "float32": lambda A: {"A": A.astype("f"), "b": systems.noise(A.shape[0]).astype("f")},
    "complex": lambda A: {"A": A.astype(complex)},
    "jacobi": lambda A: {"M": systems.jacobi(A)},
    "multigrid": _multigrid,
    "callback": lambda A: {"callback": np.size},
    "three steps": lambda A: {"maxiter": 3},
}


class Variants:
    params = [list(VARIANTS), list(SOLVERS)]
    param_names = ["variant", "solver"]

    def setup(self, variant, solver):
        systems.load_kernels()
        A = systems.diffusion(300, 300)
        self.arguments = {"A": A, "b": systems.noise(A.shape[0]), "maxiter": 200, **VARIANTS[variant](A)}

    def time_solve(self, variant, solver):
        SOLVERS[solver](**self.arguments)


class ColdStart:
    params = [[30, 600], ["scipy.sparse.linalg", "scipy_probsolve"]]
    param_names = ["side", "module"]

    def timeraw_import_and_solve(self, side, module):
        return f"""
        import numpy as np, scipy.sparse as sp
        from {module} import cg
        line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=({side}, {side}))
        cg(sp.kronsum(line, line, format="csr"), np.ones({side}**2))
        """


PRECONDITIONED = {
    "small grid": partial(systems.diffusion, 32, 32),
    "diffusion": partial(systems.smooth_diffusion, 500, 1e4),
    "mesh": partial(systems.mesh, 100_000),
    "plate": partial(systems.elasticity, 200),
    "kernel": partial(systems.kernel, 3000),
}


class Auto:
    """The time to a solution, setup included."""

    params = list(PRECONDITIONED)
    param_names = ["system"]

    def setup(self, system):
        self.A = PRECONDITIONED[system]()
        self.b = systems.noise(self.A.shape[0])
        systems.load_kernels()

    def time_solve(self, system):
        ps.cg(self.A, self.b, rtol=1e-8, M="auto")
