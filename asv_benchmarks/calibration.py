"""Measure the error bars, family by family, against direct solves: python -m asv_benchmarks.calibration"""

import argparse

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla

import scipy_probsolve as ps

from .families import FAMILIES

RTOLS, XTOLS = (1e-2, 1e-4, 1e-6), (1e-2, 1e-5)
ORACLE = 1e-10  # a smaller relative error may be the direct solve's own

# The heading of each column, how it sums up a family, and which end is the worst.
COLUMNS = {
    "error within 3×": (np.mean, min),
    "10× too low": (np.mean, max),
    "95% intervals cover": (np.mean, min),
    "their half-width": (np.median, max),
    "extra products": (np.median, max),
    "`xtol` missed": (np.mean, max),
}


def sides(A, rng):
    n = A.shape[0]
    return np.ones(n), rng.standard_normal(n), A @ rng.standard_normal(n), np.eye(1, n, rng.integers(n))[0]


def measurements(A, form, M, rng):
    solve = sla.splu(sp.csc_array(A)).solve
    for b in sides(A, rng):
        exact = solve(b)
        exact += solve(b - A @ exact)
        for rtol in RTOLS:
            x, _, posterior = ps.cg(form(A), b, M=M, rtol=rtol)
            if (error := np.linalg.norm(x - exact)) > ORACLE * np.linalg.norm(exact):
                low, high = posterior.x.interval(0.95)
                yield "error within 3×", 1 / 3 <= posterior.error() / error <= 3
                yield "10× too low", posterior.error() < error / 10
                yield "95% intervals cover", np.mean((low <= exact) & (exact <= high))
                yield "their half-width", np.linalg.norm(high - low) / 2 / error
                yield "extra products", posterior.matvecs - posterior.iterations - 1
        for xtol in XTOLS:
            x, info, _ = ps.cg(form(A), b, M=M, xtol=xtol)
            yield "`xtol` missed", info == 0 and np.linalg.norm(x - exact) > xtol * np.linalg.norm(exact)


def show(name, figures):
    formats = {"their half-width": "{:.1f}×", "extra products": "{:.0f}"}
    cells = (formats.get(column, "{:.0%}").format(figure) for column, figure in zip(COLUMNS, figures, strict=True))
    print("", name, *cells, "", sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    rng, rows = np.random.default_rng(parser.parse_args().seed), []
    print("", "family", *COLUMNS, "", sep=" | ")
    for name, family in FAMILIES.items():
        found = [pair for system in family(rng) for pair in measurements(*system, rng)]
        rows.append([summary([v for key, v in found if key == column]) for column, (summary, _) in COLUMNS.items()])
        show(name, rows[-1])
    show("**average**", np.mean(rows, axis=0))
    show(
        "**worst**", [worst(figures) for (_, worst), figures in zip(COLUMNS.values(), np.transpose(rows), strict=True)]
    )


if __name__ == "__main__":
    main()
