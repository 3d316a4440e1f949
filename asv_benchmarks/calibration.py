"""Measure the error bars on families of systems: python -m asv_benchmarks.calibration"""

import numpy as np
import pyamg
import scipy.sparse as sp

import scipy_probsolve as ps

from .benchmarks import systems


def families():
    rng, grid = np.random.default_rng(5), systems.diffusion(60, 50, contrast=100)
    yield "diffusion", grid, {}
    yield "diffusion, multigrid M", grid, {"M": pyamg.smoothed_aggregation_solver(grid).aspreconditioner()}
    yield "diffusion, warm start", grid, {"x0": systems.noise(3000)}
    yield "diffusion, float32, Jacobi", grid.astype("f"), {"M": systems.jacobi(grid)}
    phases = sp.diags_array(np.exp(1j * systems.noise(3000)))
    yield "diffusion, complex", sp.csr_array(phases @ grid @ phases.conj()), {}
    yield "elasticity", systems.elasticity(40), {}
    yield "graph Laplacian", systems.mesh(5000), {}
    rows = sp.random_array((2400, 2000), density=3e-3, rng=rng, data_sampler=rng.standard_normal)
    yield "normal equations", sp.csr_array(rows.T @ rows + 1e-4 * sp.eye_array(2000)), {}
    yield "kernel", systems.kernel(800), {}
    yield "geometric spectrum", sp.diags_array(np.geomspace(1, 1e5, 2000)), {}
    yield "five hidden eigenvalues", sp.diags_array(np.r_[np.geomspace(1e-6, 1e-4, 5), np.linspace(1, 100, 2000)]), {}


def summary(reports):
    within = (np.mean([abs(report.log_ratios[norm]) <= np.log10(3) for report in reports]) for norm in ("energy", "l2"))
    return " | ".join(f"{share:.0%}" for share in (*within, np.mean([report.coverage[0.95] for report in reports])))


def main():
    print("| family | energy within 3× | l2 within 3× | 95% intervals cover |")
    by_lookahead = {0: [], 10: [], 40: []}
    for name, A, options in families():
        for lookahead, reports in by_lookahead.items():
            tolerances = (1e-2, 1e-3, 1e-4, 1e-5)
            reports += [
                ps.check_calibration(A, rng=0, rtol=rtol, lookahead=lookahead, **options) for rtol in tolerances
            ]
        print(f"| {name} | {summary(by_lookahead[0][-4:])} |", flush=True)
    for lookahead, reports in by_lookahead.items():
        print(f"| all, `lookahead={lookahead}` | {summary(reports)} |")


if __name__ == "__main__":
    main()
