"""Ritz values and the condition number, against dense eigenvalues."""

import numpy as np
import pytest
import scipy.linalg as la
import scipy.sparse as sp
from numpy.testing import assert_allclose
from systems import Counted, gram, jacobi, laplacian, noise, spd, tridiagonal, varied

import scipy_probsolve as ps


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("preconditioner", [None, sp.csr_array, Counted])
@pytest.mark.parametrize(("scale_A", "scale_M"), [(1, 1), (-1e80, 1e-30), (1e-80, -1)])
def test_ritz_values_are_those_of_the_krylov_space(form, preconditioner, dtype, scale_A, scale_M):
    A, b = spd(40, condition=50, dtype=dtype), noise(40, dtype=dtype)
    root = np.exp(noise(40, 1) / 4) if preconditioner else np.ones(40)
    symmetric, V = root[:, None] * A * root, (root * b)[:, None]
    for _ in range(7):
        V = la.qr(np.column_stack([V, symmetric @ V[:, -1]]), mode="economic")[0]
    expected = la.eigvalsh(V.conj().T @ symmetric @ V)
    M = preconditioner and preconditioner(np.diag(scale_M * root**2))
    posterior = ps.cg(form(scale_A * A), b, M=M, maxiter=8)[2]
    assert_allclose(posterior.ritz_values, np.sort(expected * scale_A * (scale_M if preconditioner else 1)))
    assert posterior.condition_number == pytest.approx(expected[-1] / expected[0])


GRID = varied(laplacian(18, 18))
SOLVES = {
    "plain": lambda b: ps.cg(GRID, b, rtol=1e-9),
    "restarted": lambda b: ps.cg(GRID, b, 1e5 * b, rtol=1e-13),
    "columns": lambda b: ps.cg(GRID, np.c_[0 * b, b, b + 1], rtol=1e-9),
    "block": lambda b: ps.cg(GRID.toarray(), noise((324, 2)), rtol=1e-9, memory="all"),
    "deflated": lambda b: ps.cg(Counted(GRID), b, rtol=1e-9, prior=ps.cg(GRID, b + 1, rtol=1e-9, memory=100)[2]),
    "policy": lambda b: ps.problinsolve(GRID, b, policy="unit", rtol=1e-9),
    "prior": lambda b: ps.bayescg(GRID, b, prior=ps.Normal(0 * b, la.inv(GRID.toarray())), rtol=1e-9),
}


@pytest.mark.parametrize("name", SOLVES)
def test_a_converged_solve_finds_the_condition_number(name):
    posterior, eigenvalues = SOLVES[name](noise(324))[2], la.eigvalsh(GRID.toarray())
    assert 0.8 < posterior.condition_number / (eigenvalues[-1] / eigenvalues[0]) < 1 + 1e-6
    assert (
        eigenvalues[0] * (1 - 1e-6)
        < posterior.ritz_values[0]
        < posterior.ritz_values[-1]
        < eigenvalues[-1] * (1 + 1e-6)
    )


def test_without_a_lanczos_matrix_those_of_m_a_are_refused():
    A, B = gram(320), noise((320, 3))
    for posterior in (ps.cg(A, B, M=jacobi(A))[2], ps.problinsolve(A, B[:, 0], M=jacobi(A), policy="unit")[2]):
        with pytest.raises(NotImplementedError, match="one right-hand side"):
            _ = posterior.condition_number


def test_with_nothing_seen_or_an_indefinite_matrix():
    posterior = ps.cg(GRID, noise(324), maxiter=0)[2]
    assert posterior.ritz_values.shape == (0,)
    assert np.isnan(posterior.condition_number)
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        _ = ps.cg(tridiagonal(8, 0.5), np.arange(8.0))[2].ritz_values
