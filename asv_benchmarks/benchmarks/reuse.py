"""Many solves with one matrix: one after another, and together."""

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import scipy_probsolve as ps

from . import systems

SYSTEMS = {
    "sparse": lambda: systems.diffusion(100, 100),
    "dense": lambda: systems.kernel(1000),
    "cheap operator": lambda: systems.matrix_free(systems.diffusion(40, 40, contrast=1e3)),
    "dear operator": lambda: systems.matrix_free(systems.kernel(1500)),
}


def scipy_products(A, sides, **options):
    steps = []
    for b in sides:
        sla.cg(A, b, callback=lambda _: steps.append(None), **options)
    return len(steps)


class Sequence:
    params = [list(SYSTEMS), ["random", "drifting"], ["scipy", "InverseOperator"]]
    param_names = ["system", "sides", "solver"]

    def setup(self, system, sides, solver):
        self.A = SYSTEMS[system]()
        self.sides = systems.noise(20, self.A.shape[0])
        if sides == "drifting":
            self.sides = np.cos(self.sides[0] * np.linspace(1, 1.2, 20)[:, None])

    def track_products(self, system, sides, solver):
        if solver == "scipy":
            return scipy_products(self.A, self.sides)
        inverse, products = ps.InverseOperator(self.A), 0
        for b in self.sides:
            inverse @ b
            products += inverse.posterior.matvecs
        return products

    def time_solves(self, system, sides, solver):
        self.track_products(system, sides, solver)


class Together:
    params, param_names = [["dense", "sparse"], ["scipy", "ours"]], ["system", "solver"]
    timeout = 300

    def setup(self, system, solver):
        systems.load_kernels()
        self.A = systems.kernel(3000) if system == "dense" else systems.diffusion(400, 400)
        self.B, self.options = (
            systems.noise(self.A.shape[0], 16),
            {"rtol": 1e-6, "maxiter": 1000 if system == "dense" else 200},
        )

    def track_products(self, system, solver):
        if solver == "scipy":
            return scipy_products(self.A, self.B.T.copy(), **self.options)
        return ps.cg(self.A, self.B, **self.options)[2].matvecs

    def time_solves(self, system, solver):
        self.track_products(system, solver)


class InPyAMG:
    params, param_names = ["scipy", "ours"], ["solver"]

    def setup(self, solver):
        import pyamg

        self.levels = pyamg.smoothed_aggregation_solver(pyamg.gallery.poisson((300, 300), format="csr"))
        self.accel = sla.cg if solver == "scipy" else ps.scipy_style(ps.cg)

    def track_products(self, solver):
        residuals = []
        self.levels.solve(systems.noise(90_000), tol=1e-8, accel=self.accel, residuals=residuals)
        return len(residuals)

    def time_solve(self, solver):
        self.track_products(solver)


class Drifting:
    """A changes from each solve to the next. PyAMG's hierarchy is built for each, or only once."""

    params = [["Newton", "time steps"], ["PyAMG each time", "PyAMG once", "ours"]]
    param_names, timeout = ["loop", "solver"], 300

    def setup(self, loop, solver):
        systems.load_kernels()
        self.L = systems.smooth_diffusion(300, 100)
        line = np.linspace(0, 1, 300)
        self.bump = np.exp(-30 * np.add.outer((line - 0.4) ** 2, (line - 0.6) ** 2)).ravel()
        ps.cg(self.L, self.bump, M="multigrid")
        # The matrices are those of the exact loop, made ahead so that only the solves are timed.
        self.systems, u = [], np.zeros(len(self.bump))
        for step in range(8 if loop == "Newton" else 20):
            if loop == "Newton":
                A, b = self.L + sp.diags_array(3e-4 * u**2), 0.02 * self.bump - self.L @ u - 1e-4 * u**3
            else:
                A, b = 100 * self.L + sp.diags_array(1 + 0.5 * np.sin(step / 10) * self.bump), u + self.bump
            self.systems.append((sp.csr_array(A), b))
            u = ps.cg(A, b, M="multigrid", rtol=1e-9)[0] + (u if loop == "Newton" else 0)

    def time_loop(self, loop, solver):
        import pyamg

        x = M = posterior = None
        for A, b in self.systems:
            if solver == "ours":
                x, info, posterior = ps.cg(A, b, M="auto", prior=posterior, rtol=1e-8)
            else:
                if M is None or solver == "PyAMG each time":
                    M = pyamg.smoothed_aggregation_solver(A, max_coarse=100).aspreconditioner()
                x, info = sla.cg(A, b, None if loop == "Newton" else x, M=M, rtol=1e-8)
            assert info == 0
