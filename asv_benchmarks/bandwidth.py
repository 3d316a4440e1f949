"""Compare each storage's memory traffic with what the machine can move: python -m asv_benchmarks.bandwidth"""

import time

import numba
import numpy as np
import scipy.sparse as sp

import scipy_probsolve as ps

from .benchmarks import systems

VECTOR_BYTES = 8 * 10  # for an unknown: five words in the turn, two in the product, three in the advance


@numba.njit(parallel=True)
def update(x, y, z):
    for i in numba.prange(len(x)):
        x[i] += y[i] * z[i]


def machine():
    arrays, times = np.ones((3, 3 * 10**7)), []
    for _ in range(8):
        start = time.perf_counter()
        update(*arrays)
        times.append(time.perf_counter() - start)
    return 4 * arrays[0].nbytes / min(times)


def seconds_per_step(A, steps):
    stamps = []
    ps.cg(
        A,
        systems.noise(A.shape[0]),
        rtol=0,
        maxiter=steps,
        callback=lambda intermediate_result: stamps.append(time.perf_counter()),
    )
    return np.median(np.diff(stamps))


def main():
    limit = machine()
    print(f"machine: {limit / 1e9:.0f} GB/s")
    grid, mesh = systems.diffusion(2500, 2500), sp.block_diag([systems.mesh(500_000)] * 10, format="csr")
    disc = systems.masked(2800)
    for name, A, matrix_bytes, steps in [
        ("rows", grid, 12 * grid.nnz + 4 * grid.shape[0], 20),  # too few steps to convert
        ("bands", grid, 3 * 8 * grid.shape[0], 60),
        ("tiles", disc, (3 * 8 + 5.5) * disc.shape[0], 60),  # three runs and two mirrors for eight rows
        ("slices", mesh, 12 * mesh.nnz + 3 * mesh.shape[0], 60),
    ]:
        traffic = matrix_bytes + VECTOR_BYTES * A.shape[0]
        rate = traffic / min(seconds_per_step(A, steps) for _ in range(3))
        print(f"{name:7}{traffic / A.shape[0]:4.0f} bytes an unknown, {rate / 1e9:.0f} GB/s, {rate / limit:.0%}")


if __name__ == "__main__":
    main()
