"""Kronecker products, beliefs over matrices, and the solvers that take a prior."""

from functools import partial

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import scipy_probsolve as ps

from . import systems


class KroneckerProduct:
    params, param_names = [[100, 1000], ["two matmuls", "pylops", "ours"]], ["side", "by"]

    def setup(self, side, by):
        C, D, X = systems.noise(3, side, side)
        if by == "pylops":
            import pylops

            self.product = partial(pylops.Kronecker(pylops.MatrixMult(C), pylops.MatrixMult(D)).dot, X.ravel())
        else:
            self.product = partial(ps.Kronecker(C, D).dot, X.ravel()) if by == "ours" else lambda: C @ X @ D.T

    def time_product(self, side, by):
        self.product()


class Conditioning:
    def setup(self):
        identity = sp.eye_array(10**6)
        self.prior, self.S = ps.MatrixNormal(identity, ps.SymmetricKronecker(identity)), systems.noise(10**6, 50)
        self.Y = systems.diffusion(1000, 1000) @ self.S

    def time_condition_and_read(self):
        belief = self.prior.condition(self.Y, self.S)
        return (belief @ self.S[:, 0]).std, belief.cov.trace()

    def peakmem_condition_and_read(self):
        self.time_condition_and_read()


class FiftySteps:
    params, param_names = ["scipy", "problinsolve", "random policy", "own prior", "bayescg"], ["solver"]

    def setup(self, solver):
        identity = sp.eye_array(10_000)
        solve = {
            "scipy": sla.cg,
            "problinsolve": ps.problinsolve,
            "random policy": partial(ps.problinsolve, policy="random"),
            "own prior": partial(ps.problinsolve, prior=ps.MatrixNormal(identity, ps.SymmetricKronecker(identity))),
            "bayescg": partial(ps.bayescg, prior=ps.Normal(np.zeros(10_000), 1.0)),
        }[solver]
        self.solve = partial(solve, systems.diffusion(100, 100), systems.noise(10_000), maxiter=50)

    def time_solve(self, solver):
        self.solve()
