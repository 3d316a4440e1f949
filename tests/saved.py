"""The solves behind the files in data/, and what a file stores of each.

When a new format is released, `python tests/saved.py` writes its folder. The files of a released format are never
written again.
"""

import pickle
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from systems import Counted, gram, jacobi, laplacian, noise, spd, varied

import scipy_probsolve as ps
from scipy_probsolve._storage import FORMAT

DATA = Path(__file__).parent / "data"
A, B, EYE = laplacian(6, 6), noise(36), sp.eye_array(36)
COMPLEX, ROUGH = varied(A, spread=0.3 + 1j), varied(A, spread=3)


def at_step(step, solver, *arguments, **options):
    """Return the posterior that a callback sees."""
    seen = []

    def watch(intermediate_result):
        if intermediate_result.iteration == step:
            seen.append(intermediate_result.posterior)

    solver(*arguments, callback=watch, **options)
    return seen[0]


def learnt():
    return ps.problinsolve(A, B, policy="unit", maxiter=3)[2].Ainv


def six_steps(solver=ps.cg, **options):
    """Return a solve of six steps. An option that is a function is called for its value."""
    return lambda A, b, M: solver(A, b, M=M, maxiter=6, **{k: v() if callable(v) else v for k, v in options.items()})[2]


# The name of a file: A, b, M, and the solve.
CASES = {
    "preconditioned": (A, B, jacobi(A), six_steps(lookahead=2)),
    "reused": (Counted(A), B, None, six_steps(prior=lambda: ps.cg(A, B + 1)[2])),
    "on_A": (A, B, None, six_steps(ps.problinsolve, prior=ps.MatrixNormal(EYE, ps.SymmetricKronecker(A)), model="A")),
    "learnt_prior": (A, B, None, six_steps(ps.problinsolve, prior=learnt)),
    "on_x": (A, B, None, six_steps(ps.bayescg, prior=ps.Normal(0 * B, spd(36)))),
    "block": (gram(300), noise((300, 2)), None, six_steps()),
    "columns": (A, noise((36, 3)) * [1, 0, 1e-9], None, six_steps()),
    "complex": (COMPLEX, noise(36, dtype=complex), jacobi(COMPLEX), six_steps()),
    "every_step": (A, B, None, six_steps(memory="all")),
    "restarted": (ROUGH, B, None, lambda A, b, M: ps.cg(A, b, 1e4 * B[::-1], rtol=1e-12, maxiter=400)[2]),
    "costly_M": (A, B, Counted(spd(36, condition=2)), lambda A, b, M: ps.cg(A, b, M=M, rtol=0.1)[2]),
    "rescaled": (A * 1e60, B * 1e-60, Counted(jacobi(A) * 1e20), six_steps()),
    "single": (A.astype("f"), B.astype("f"), None, six_steps(xtol=1e-3)),
    "running": (A, B, None, lambda A, b, M: at_step(5, ps.cg, A, b)),
    "no_step": (A, B, None, lambda A, b, M: ps.cg(A, b, B / 4, maxiter=0)[2]),
    "low_rank": (gram(36), B, "low_rank", lambda A, b, M: ps.cg(A, b, M=M, maxiter=3)[2]),
    "chained": (A, B, None, lambda A, b, M: ps.cg(A, ps.Normal(b, ps.LowRankUpdate(0 * EYE, 1e-3 * b)), maxiter=6)[2]),
    "random_policy": (A, B, None, six_steps(ps.problinsolve, policy="random", rng=0)),
}


def stored(posterior):
    """Return what a posterior holds, as opposed to the error bars that are worked out from it."""
    S, Y = posterior.observations
    names = ("residual_norms", "iterations", "matvecs", "info", "message")
    return {"x": posterior.x.mean, "S": S, "Y": Y, **{name: getattr(posterior, name) for name in names}}


def write(folder):
    folder.mkdir(exist_ok=True)
    expected, pickled = {}, {}
    for name, (matrix, b, M, solve) in CASES.items():
        path = folder / f"{name}.npz"
        if not path.exists():
            solve(matrix, b, M).save(path)
        posterior = ps.Posterior.load(path, matrix, M)
        values = {**stored(posterior), "resumed": posterior.resume(maxiter=3)[0]}
        expected |= {f"{name} {key}": value for key, value in values.items()}
        if name in ("preconditioned", "columns", "on_A"):
            pickled[name] = posterior
    np.savez_compressed(folder / "expected.npz", **expected)
    (folder / "posteriors.pickle").write_bytes(pickle.dumps(pickled))


if __name__ == "__main__":
    write(DATA / f"format_{FORMAT}")
