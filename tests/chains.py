"""Time steppers that take any way of solving. Each returns its last state."""

import numpy as np
import scipy.sparse as sp
from systems import laplacian

import scipy_probsolve as ps


def mean(state):
    return state.mean if isinstance(state, ps.Normal) else state


def bump(m):
    line = np.linspace(0, 1, m)
    return np.exp(-40 * np.add.outer((line - 0.4) ** 2, (line - 0.6) ** 2)).ravel()


def heat(solve, m, steps):
    A, u = sp.csr_array(sp.eye_array(m * m) + 5 * laplacian(m, m)), np.ones(m * m)
    for _ in range(steps):
        u = solve(A, u + 0.01 * bump(m), mean(u))
    return u


def crank_nicolson(solve, m, steps):
    mass, K = sp.csr_array(sp.eye_array(m * m) - laplacian(m, m) / 12), 2 * laplacian(m, m)
    A, B, u = sp.csr_array(mass + K), sp.csr_array(mass - K), bump(m)
    for step in range(steps):
        u = solve(A, B @ u + np.sin(step / 10) * bump(m)[::-1], mean(u))
    return u


def wave(solve, m, steps):
    """Newmark's rule as a two-step scheme, which damps nothing."""
    A, before, u = sp.csr_array(sp.eye_array(m * m) + 2 * laplacian(m, m)), bump(m), bump(m)
    B = sp.csr_array(2 * sp.eye_array(m * m) - 4 * laplacian(m, m))
    for _ in range(steps):
        before, u = u, solve(A, B @ u - A @ before, 2 * mean(u) - mean(before))
    return u


def drifting(solve, m, steps):
    L, u = laplacian(m, m), bump(m)
    for step in range(steps):
        weights = sp.diags_array(1 + 0.5 * np.sin(step / 20) * bump(m))
        u = solve(sp.csr_array(sp.eye_array(m * m) + 3 * weights @ L @ weights), u + 0.01, mean(u))
    return u


def increments(solve, m, steps):
    """Implicit Euler, in which the state itself never passes through a solve."""
    K, u = 5 * laplacian(m, m), np.ones(m * m)
    A = sp.csr_array(sp.eye_array(m * m) + K)
    for step in range(steps):
        u = u + solve(A, np.cos(step / 30) * bump(m) - K @ u, None)
    return u


def accumulated(solve, m, steps):
    """Similar solves of plain arrays, whose errors add up."""
    A, total = sp.csr_array(sp.eye_array(m * m) + 5 * laplacian(m, m)), 0.0
    for step in range(steps):
        total = total + solve(A, bump(m) + step / steps, None)
    return total


SCHEMES = {scheme.__name__: scheme for scheme in (heat, crank_nicolson, wave, drifting, increments, accumulated)}
