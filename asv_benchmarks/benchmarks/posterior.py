"""What the error bars cost, and how well they are calibrated."""

import tempfile
from pathlib import Path

import scipy_probsolve as ps

from . import systems


class Readings:
    number = 1  # a posterior remembers what it has worked out

    def setup(self):
        A, self.b = systems.diffusion(300, 300), systems.noise(90_000)
        self.posterior = ps.cg(A, self.b, maxiter=100)[2]

    def time_std(self):
        return self.posterior.x.std

    def time_interval(self):
        self.posterior.x.interval(0.95)

    def time_sample(self):
        self.posterior.x.sample(10)

    def time_inverse(self):
        return (self.posterior.Ainv @ self.b).std

    def time_save_and_load(self):
        with tempfile.TemporaryDirectory() as folder:
            self.posterior.save(Path(folder) / "posterior.npz")
            ps.Posterior.load(Path(folder) / "posterior.npz")


class StoppingOnTheError:
    params, param_names = ["xtol", "as many plain steps"], ["rule"]

    def setup(self, rule):
        systems.load_kernels()
        self.A, self.b = systems.diffusion(200, 200), systems.noise(40_000)
        steps = ps.cg(self.A, self.b, xtol=1e-6)[2].iterations
        self.options = {"xtol": 1e-6} if rule == "xtol" else {"rtol": 0, "maxiter": steps}

    def time_solve(self, rule):
        ps.cg(self.A, self.b, **self.options)


class Calibration:
    params, param_names = [["grid", "kernel"], [0, 20]], ["system", "lookahead"]

    def setup(self, system, lookahead):
        A = systems.diffusion(40, 40) if system == "grid" else systems.kernel(500)
        self.report = ps.check_calibration(A, trials=10, rng=0, rtol=1e-4, lookahead=lookahead)

    def track_coverage(self, system, lookahead):
        return self.report.coverage[0.95]

    def track_log_ratio_mean(self, system, lookahead):
        return self.report.mean()

    def track_log_ratio_spread(self, system, lookahead):
        return self.report.spread()
