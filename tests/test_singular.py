"""Semidefinite systems, with and without their null space, against the pseudo-inverse."""

import pickle

import numpy as np
import pyamg
import pytest
import scipy.linalg as la
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from systems import (
    Counted,
    coverage,
    dense,
    distance,
    energy,
    exact,
    jacobi,
    laplacian,
    neumann,
    noise,
    residual,
    spd,
    with_spectrum,
)

import scipy_probsolve as ps

A, ONES, B = neumann(18, 20, contrast=30), np.ones(360), noise(360) + 0.5
PSEUDO_INVERSE = la.pinvh(A.toarray())
LEAST_NORM = PSEUDO_INVERSE @ B

PRECONDITIONERS = {
    "none": lambda: None,
    "jacobi": lambda: jacobi(A),
    "multigrid": lambda: pyamg.smoothed_aggregation_solver(sp.csr_matrix(A)).aspreconditioner(),
    "nearly singular": lambda: sla.LinearOperator(A.shape, sla.splu(sp.csc_array(A + 1e-7 * sp.eye_array(360))).solve),
}


@pytest.mark.parametrize("M", PRECONDITIONERS)
@pytest.mark.parametrize("stop", [{"rtol": 1e-3}, {"xtol": 1e-9}])
def test_the_solution_of_least_norm(form, M, stop):
    x, info, posterior = ps.cg(form(A), B, noise(360, 1) + 1e3, M=PRECONDITIONERS[M](), nullspace=ONES, **stop)
    assert info == 0
    assert residual(A, x, B - B.mean()) <= 1e-3
    assert distance(x, LEAST_NORM) <= stop.get("xtol", 0.1)
    if distance(x, LEAST_NORM) > 1e-11:  # the oracle is no better
        assert 0.2 < posterior.error() / np.linalg.norm(x - LEAST_NORM) < 5
        assert coverage(posterior.x, LEAST_NORM) > 0.9


def test_the_belief_keeps_out_of_the_null_space():
    x, _, posterior = ps.cg(A, B, nullspace=ONES, rtol=1e-2)
    assert (ONES @ posterior.x).std < 1e-6 * posterior.error()
    assert abs(posterior.x.sample(5, rng=0).mean(axis=1)).max() < 1e-6 * posterior.error()
    assert np.linalg.norm(posterior.x.std) == pytest.approx(posterior.error())
    assert posterior.error_bound(la.eigvalsh(A.toarray())[1]) >= energy(A, x - LEAST_NORM)


@given(
    st.integers(2, 30),
    st.integers(1, 4),
    st.sampled_from([float, complex]),
    st.sampled_from([np.array, sp.csr_array, Counted]),
    st.sampled_from([1.0, -1e-120, 1e120]),
    st.booleans(),
    st.sampled_from([(), (3,)]),
)
def test_any_basis_of_any_null_space(rank, lacking, dtype, form, unit, has_M, columns):
    n = rank + lacking
    matrix = with_spectrum(np.r_[np.zeros(lacking), np.geomspace(1, 100, rank)], n, dtype)
    basis = la.null_space(matrix, 1e-10) @ noise((lacking, lacking + 1), 1) * np.geomspace(1e-9, 1e9, lacking + 1)
    b, given_basis = noise((n, *columns), 2, dtype), basis.copy()
    M = spd(n, 3, dtype=dtype) if has_M else None
    x, info, _ = ps.cg(form(matrix * unit), b, M=M, nullspace=given_basis, rtol=1e-10)
    assert info == 0
    assert distance(x * unit, la.pinvh(matrix, rtol=1e-10) @ b) < 1e-7
    assert_array_equal(given_basis, basis)


def test_a_graph_with_several_components_and_an_isolated_node(form):
    matrix = sp.block_diag([neumann(200), neumann(10, 12, contrast=1e3), np.zeros((1, 1))], format="csr")
    parts = sp.csr_array(np.eye(3, dtype=bool)[np.repeat([0, 1, 2], [200, 120, 1])])
    x, info, _ = ps.cg(form(matrix), noise(321), nullspace=parts, xtol=1e-7)
    assert info == 0
    assert distance(x, la.pinvh(dense(matrix), rtol=1e-12) @ noise(321)) < 1e-7


def test_b_within_the_null_space_has_the_solution_zero():
    x, info, posterior = ps.cg(A, ONES / 3, nullspace=ONES)
    assert (info, posterior.error()) == (0, 0)
    assert_array_equal(x, 0)


def test_single_precision(form):
    x, info, _ = ps.cg(form(A.astype("f")), B.astype("f"), nullspace=ONES, rtol=1e-4)
    assert (info, x.dtype) == (0, np.float32)
    assert distance(x, LEAST_NORM) < 1e-3


def test_files_resume_and_reuse_keep_the_null_space(form, tmp_path):
    first = ps.cg(form(A), B, nullspace=ONES, maxiter=20)[2]
    first.save(tmp_path / "first")
    assert_array_equal(pickle.loads(pickle.dumps(first)).x.std, first.x.std)
    for posterior in (first, ps.Posterior.load(tmp_path / "first", form(A))):
        assert distance(posterior.resume(rtol=1e-10)[0], LEAST_NORM) < 1e-8
    inverse = ps.InverseOperator(form(A), nullspace=ONES, rtol=1e-10)
    for b in (B, noise(360, 5), 2 * B + 1, noise((360, 3))):
        assert distance(inverse @ b, PSEUDO_INVERSE @ b) < 1e-8


def test_a_prior_without_the_null_space_adds_nothing_in_it(form):
    prior = ps.cg(form(A + 1e-9 * sp.eye_array(360)), B, rtol=1e-3)[2]
    x, info, _ = ps.cg(form(A), B, nullspace=ONES, prior=prior, rtol=1e-10)
    assert info == 0
    assert distance(x, LEAST_NORM) < 1e-8


def test_calibration_with_a_null_space():
    assert ps.check_calibration(A, nullspace=ONES, trials=4, rng=0).coverage[0.95] > 0.9


@pytest.mark.parametrize(
    ("nullspace", "error", "why"),
    [
        (np.ones(359), ValueError, "nullspace has shape"),
        (np.ones((1, 360)), ValueError, "nullspace has shape"),
        (ONES * np.nan, ValueError, "nullspace contains NaN"),
        (np.arange(360), ValueError, "not the null space of A"),
        (np.c_[ONES, noise(360)], ValueError, "not the null space of A"),
        (ONES * 1j, TypeError, "nullspace is complex"),
        ("constant", TypeError, "nullspace must be an array"),
    ],
)
def test_a_bad_null_space_is_named(nullspace, error, why):
    with pytest.raises(error, match=why):
        ps.cg(A, B, nullspace=nullspace)


@pytest.mark.parametrize("M", ["none", "jacobi", "multigrid"])
@pytest.mark.parametrize("offset", [1e-3, 1.0])
def test_an_inconsistent_system_ends_soon_with_advice(form, M, offset):
    b = B - B.mean() + offset
    with pytest.warns(ps.ConvergenceWarning, match="nullspace="):
        x, info, posterior = ps.cg(form(A), b, M=PRECONDITIONERS[M](), rtol=1e-8)
    assert info != 0
    assert posterior.iterations < 2 * 360
    assert residual(A, x, b) <= 1
    assert np.linalg.norm(x) < 1e3 * np.linalg.norm(LEAST_NORM)


def test_a_shifted_matrix_has_no_null_space():
    with pytest.raises(ValueError, match="not the null space"):
        ps.cg(A + 1e-4 * sp.eye_array(360), B, nullspace=ONES)


def test_a_part_of_the_null_space_is_not_enough():
    with pytest.warns(ps.ConvergenceWarning, match="do not span all"):
        ps.cg(sp.block_diag([A, A], format="csr"), np.r_[B, B + 1], nullspace=np.ones(720))


def test_a_consistent_system_needs_no_null_space(form):
    x, info, _ = ps.cg(form(A), B - B.mean(), rtol=1e-10)
    assert info == 0
    assert_allclose(x, LEAST_NORM, atol=1e-8)


def test_a_nearly_singular_system_in_single_precision_keeps_its_solution():
    """Its rounding swamps the residual, as a singular matrix's would, but x is right."""
    A, b = laplacian(6000).astype("f"), np.ones(6000, "f")
    A = sp.csr_array(A - sp.coo_array(([1], ([0], [0])), A.shape), dtype="f")  # one end is free
    with pytest.warns(ps.ConvergenceWarning, match="double precision"):
        x, info, _ = ps.cg(A, b, rtol=1e-4)
    assert info > 0 and distance(x, exact(A, b)) < 0.01
