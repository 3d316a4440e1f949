"""Many solves with one matrix: one after another, and together."""

import numpy as np
import scipy.sparse.linalg as sla

import scipy_probsolve as ps

from . import systems

SYSTEMS = {
    "sparse": lambda: systems.diffusion(100, 100),
    "dense": lambda: systems.kernel(1000),
    "operator": lambda: systems.matrix_free(systems.diffusion(40, 40, contrast=1e3)),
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
