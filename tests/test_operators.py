"""Every operator against its dense matrix, and the Kronecker identities."""

from functools import reduce
from types import SimpleNamespace

import numpy as np
import pylops
import pytest
import scipy.linalg as la
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pylops.utils import dottest
from systems import Counted, laplacian, noise, spd

import scipy_probsolve as ps

FORMS = [np.array, sp.csr_array, sp.coo_matrix, sla.aslinearoperator, lambda A: pylops.MatrixMult(A, dtype=A.dtype)]


def close(actual, expected):
    assert_allclose(actual, expected, atol=1e-10 * max(np.abs(expected).max(initial=0), 1e-3), rtol=0)


def projection(n, parity):
    """Π from its entries: ½(δ_ik δ_jl ± δ_il δ_jk)."""
    eye = np.eye(n)
    return (np.einsum("ik,jl->ijkl", eye, eye) + parity * np.einsum("il,jk->ijkl", eye, eye)).reshape(n * n, -1) / 2


def restricted(C, D, parity):
    return projection(C.shape[0], parity) @ np.kron(C, D) @ projection(C.shape[1], parity)


def assert_is(operator, matrix):
    assert isinstance(operator, sla.LinearOperator)
    assert operator.shape == matrix.shape
    x, y = noise((matrix.shape[1], 3), 5, complex), noise((matrix.shape[0], 3), 6)
    close(operator.todense(), matrix)
    close(operator @ x, matrix @ x)
    close(operator @ x[:, 0], matrix @ x[:, 0])
    close(operator.H @ y, matrix.conj().T @ y)
    close(operator.rmatvec(y[:, 0]), matrix.conj().T @ y[:, 0])
    close(operator.T @ y, matrix.T @ y)
    close(y.T @ operator, y.T @ matrix)
    close(operator.diagonal(), matrix.diagonal())
    rows, columns = (np.random.default_rng(side).integers(side, size=9) for side in matrix.shape)
    close(operator.entries(rows, columns), matrix[rows, columns])
    if matrix.shape[0] == matrix.shape[1]:
        close(operator.trace(), matrix.trace())


sides = st.integers(1, 4)
dtypes = st.sampled_from([float, complex])
forms = st.sampled_from(FORMS)


@given(st.lists(st.tuples(sides, sides, dtypes, forms), min_size=1, max_size=4))
def test_kronecker_is_numpys(factors):
    matrices = [noise((m, n), i, dtype) for i, (m, n, dtype, _) in enumerate(factors)]
    operator = ps.Kronecker(*(factor[3](matrix) for factor, matrix in zip(factors, matrices, strict=True)))
    assert_is(operator, reduce(np.kron, matrices))


@given(sides, sides, dtypes, forms, forms, st.booleans(), st.sampled_from([1, -1]))
def test_restricted_products_are_projected_on_both_sides(m, n, dtype, first, second, equal, parity):
    C, D = noise((m, n), 0, dtype), noise((m, n), 0 if equal else 1, dtype)
    kind = ps.SymmetricKronecker if parity > 0 else ps.SkewKronecker
    assert_is(kind(first(C)) if equal else kind(first(C), second(D)), restricted(C, D, parity))


@given(sides, sides, dtypes, forms, st.integers(0, 3))
def test_low_rank_update(m, n, dtype, form, rank):
    base, U, V, w = noise((m, n), 0, dtype), noise((m, rank), 1, dtype), noise((n, rank), 2, dtype), noise(rank)
    operator = ps.LowRankUpdate(form(base), U, V, w)
    assert_is(operator, base + (U * w) @ V.conj().T)
    assert_is(2j * operator, 2j * (base + (U * w) @ V.conj().T))


def test_a_kronecker_product_maps_a_matrix_between_its_factors():
    C, D, X = noise((2, 3)), noise((4, 5), 1), noise((3, 5), 2)
    close(ps.Kronecker(C, D) @ X.ravel(), (C @ X @ D.T).ravel())
    close(ps.Kronecker(C, D).todense().reshape(2, 4, 3, 5), np.einsum("ik,jl->ijkl", C, D))


def test_projections_split_the_space():
    symmetric, skew, X, W = ps.SymmetricProjection(4), ps.SkewProjection(4), noise((4, 4)), noise((4, 4), 1)
    assert_is(symmetric, projection(4, 1))
    assert_is(skew, projection(4, -1))
    close(symmetric @ X.ravel(), (X + X.T).ravel() / 2)
    close(skew @ X.ravel(), (X - X.T).ravel() / 2)
    assert_is(symmetric @ symmetric, projection(4, 1))
    assert_is(skew @ skew, projection(4, -1))
    assert_is(symmetric @ skew, np.zeros((16, 16)))
    assert_is(symmetric + skew, np.eye(16))
    assert_is(ps.SymmetricKronecker(W) + ps.SkewKronecker(W), np.kron(W, W))
    assert (symmetric @ X.ravel().astype("f")).dtype == "f"


@pytest.mark.parametrize(("parity", "project"), [(1, ps.SymmetricProjection), (-1, ps.SkewProjection)])
def test_the_product_projected_on_one_side(parity, project):
    C, D, X = noise((3, 3, 3))
    one_sided = ps.Kronecker(C, D) @ project(3)
    entries = np.einsum("ik,jl->ijkl", C, D) + parity * np.einsum("il,jk->ijkl", C, D)
    assert_is(one_sided, entries.reshape(9, 9) / 2)
    close(one_sided @ X.ravel(), (C @ X @ D.T + parity * C @ X.T @ D.T).ravel() / 2)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("form", FORMS)
def test_linear_algebra_from_the_factors(form, dtype):
    factors = [spd(3, 0, dtype=dtype), -spd(2, 1), -spd(4, 2)]
    operator, matrix = ps.Kronecker(*map(form, factors)), reduce(np.kron, factors)
    assert isinstance(operator.inv(), ps.Kronecker)
    assert isinstance(operator.sqrt(), ps.Kronecker)
    assert_is(operator.inv(), la.inv(matrix))
    assert_is(operator.sqrt(), la.sqrtm(matrix))
    root = operator.root().todense()
    close(root @ root.conj().T, matrix)
    assert operator.logdet() == pytest.approx(np.linalg.slogdet(matrix)[1])


@given(st.integers(1, 6), st.integers(0, 99), forms)
def test_signs_of_determinants(n, seed, form):
    matrix = noise((n, n), seed)
    assert_allclose(ps.Kronecker(form(matrix), -np.eye(3)).slogdet(), np.linalg.slogdet(np.kron(matrix, -np.eye(3))))


@pytest.mark.parametrize(("parity", "kind"), [(1, ps.SymmetricKronecker), (-1, ps.SkewKronecker)])
@pytest.mark.parametrize("form", FORMS)
def test_linear_algebra_on_the_subspace(form, kind, parity):
    W = spd(4)
    operator, matrix = 3 * kind(form(W)), 3 * restricted(W, W, parity)
    assert np.linalg.matrix_rank(matrix) == 4 * (4 + parity) // 2
    assert_is(operator.inv(), la.pinvh(matrix, rtol=1e-10))
    assert_is(operator.sqrt() @ operator.sqrt(), matrix)
    values = la.eigvalsh(matrix)
    assert operator.logdet() == pytest.approx(np.log(values[values > 1e-9]).sum())
    assert_is(kind(W, W.copy()).inv(), 3 * la.pinvh(matrix, rtol=1e-10))


def test_linear_algebra_of_a_low_rank_update():
    U = noise((6, 2))
    for base in (spd(6), 2 * np.eye(6)):
        operator, matrix = ps.LowRankUpdate(base, U), base + U @ U.T
        assert_is(operator.inv(), la.inv(matrix))
        assert_is(operator.sqrt(), la.sqrtm(matrix))
        assert operator.logdet() == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert_is(ps.LowRankUpdate(np.diag([0.0, 1]), [1.0, 0]).inv(), np.eye(2))


def test_structure_survives():
    A, B, C, D = noise((4, 3, 3))
    for operator, kind, matrix in [
        (ps.Kronecker(A, B) @ ps.Kronecker(C, D), ps.Kronecker, np.kron(A @ C, B @ D)),
        (ps.Kronecker(A, B).T, ps.Kronecker, np.kron(A.T, B.T)),
        (ps.Kronecker(A, B).inv(), ps.Kronecker, np.kron(la.inv(A), la.inv(B))),
        (np.float64(2) * ps.Kronecker(A, B) / 4, ps.Kronecker, np.kron(A, B) / 2),
        (-ps.SymmetricKronecker(A, B).T, ps.SymmetricKronecker, -restricted(A, B, 1).T),
        (ps.SymmetricKronecker(A) @ ps.SymmetricKronecker(B, C), ps.SymmetricKronecker, restricted(A @ B, A @ C, 1)),
        (ps.SkewKronecker(A, B) @ ps.SkewKronecker(C) * 2, ps.SkewKronecker, 2 * restricted(A @ C, B @ C, -1)),
    ]:
        assert isinstance(operator, kind)
        assert_is(operator, matrix)
    assert_is(ps.SymmetricKronecker(A, B) @ ps.SymmetricKronecker(C, D), restricted(A, B, 1) @ restricted(C, D, 1))


@pytest.mark.parametrize(
    ("request_", "why"),
    [
        (lambda: ps.SymmetricKronecker(spd(3), spd(3, 1)).inv(), "C equals D"),
        (lambda: ps.SkewKronecker(spd(3), spd(3, 1)).logdet(), "C equals D"),
        (lambda: ps.SymmetricKronecker(spd(3), spd(4)), "same shape"),
        (lambda: ps.Kronecker(noise((2, 3)), noise((3, 2))).inv(), "rectangular factors"),
        (lambda: ps.Kronecker(noise((2, 3)), spd(2)).trace(), "square"),
        (lambda: ps.Kronecker(np.ones((3, 3)), spd(2)).inv(), "singular"),
        (lambda: ps.Kronecker(sp.csr_array(np.arange(9.0).reshape(3, 3) / 7), spd(2)).inv(), "singular"),
        (lambda: ps.Kronecker(np.arange(9.0).reshape(3, 3) / 7, spd(2)).inv(), "singular"),
        (lambda: ps.Kronecker(np.diag([1.0, -1]), spd(3)).logdet(), "sign"),
        (lambda: ps.Kronecker(np.diag([2.0, -1]), spd(3)).sqrt(), "semidefinite"),
        (lambda: ps.Kronecker(noise((3, 3)), spd(3)).sqrt(), "semidefinite"),
        (lambda: (-ps.SymmetricKronecker(spd(3))).sqrt(), "semidefinite"),
        (lambda: ps.Kronecker(), "at least one"),
        (lambda: ps.Kronecker(spd(2), spd(2)) @ np.ones(5), "dimension mismatch"),
        (lambda: ps.Kronecker(laplacian(400), laplacian(400)).todense(), "190.7 GiB"),
        (lambda: ps.Kronecker(Counted(laplacian(10**5)), spd(2)).trace(), "74.5 GiB"),
    ],
)
def test_what_cannot_be_done_says_why(request_, why):
    with pytest.raises(ValueError, match=why):
        request_()


@pytest.mark.parametrize("foreign", [sla.aslinearoperator, pylops.MatrixMult])
def test_with_foreign_operators_on_either_side(foreign):
    C, other, x = noise((3, 3)), noise((9, 9), 1), noise((9, 2), 2)
    for ours in (ps.Kronecker(C, C.T), ps.SkewKronecker(C), ps.SymmetricProjection(3), ps.LowRankUpdate(other, x)):
        matrix, theirs = ours.todense(), foreign(other)
        for operator, expected in [
            (ours @ theirs, matrix @ other),
            (theirs @ ours, other @ matrix),
            (ours + theirs, matrix + other),
            (theirs + ours, matrix + other),
            (ours - theirs, matrix - other),
            (theirs - ours, other - matrix),
        ]:
            close(operator @ x, expected @ x)
            close(operator.H @ x[:, 0], expected.T @ x[:, 0])
        assert dottest(ours, 9, 9)
        stacked = pylops.VStack([ours.to_pylops(), pylops.MatrixMult(other)])
        assert dottest(stacked)
        close(stacked @ x[:, 0], np.vstack([matrix, other]) @ x[:, 0])


def test_a_factor_with_only_a_matvec():
    C = noise((3, 3))
    operator = ps.Kronecker(SimpleNamespace(shape=(3, 3), matvec=C.dot), C)
    close(operator.todense(), np.kron(C, C))
    with pytest.raises(NotImplementedError, match="rmatvec"):
        operator.rmatvec(np.ones(9))


def test_a_thousand_updates_stay_flat():
    U, operator = noise((5, 1000)), np.eye(5)
    for u in U.T:
        operator = ps.LowRankUpdate(operator, u)
    assert not isinstance(operator.base, ps.LowRankUpdate)
    close(operator.todense(), np.eye(5) + U @ U.T)


def test_huge_products_cost_only_their_factors():
    n, thin = 10**5, np.ones((10**5, 1))
    line = laplacian(n)
    assert ps.Kronecker(line, line).logdet() == pytest.approx(2 * n * np.log(n + 1))
    assert ps.SymmetricKronecker(line).trace() == ((2 * n) ** 2 + 6 * n - 2) / 2
    close(ps.Kronecker(thin, thin.T) @ np.ones(n), np.full(n, n))
