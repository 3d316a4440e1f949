"""Least squares, against NumPy's and PyLops'."""

import numpy as np
import pylops
import pytest
import scipy.linalg as la
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pylops.optimization.leastsquares import normal_equations_inversion
from systems import Counted, coverage, distance, energy, noise, spd

import scipy_probsolve as ps

FORMS = [np.array, sp.csr_array, Counted]


def with_singular_values(values, rows):
    U, V = (la.qr(noise((k, len(values)), k), mode="economic")[0] for k in (rows, len(values)))
    return U * values @ V.T


@pytest.mark.parametrize("dtype", [float, complex])
def test_least_squares_is_pylops(dtype):
    forward = pylops.MatrixMult(noise((7, 5), 0, dtype), otherdims=(4,), dtype=dtype)
    y, smooth = noise((7, 4), 1, dtype), pylops.Laplacian((5, 4), dtype=dtype)
    options = {
        "Regs": [smooth],
        "dataregs": [noise(20, 2, dtype)],
        "epsRs": [0.7],
        "epsI": 0.3,
        "Weight": pylops.MatrixMult(spd(28, dtype=dtype), dtype=dtype),
        "rtol": 1e-12,
    }
    x, info, posterior = ps.least_squares(forward, y, **options)
    assert (info, x.shape, posterior.x.std.shape) == (0, (5, 4), (5, 4))
    assert_allclose(x.ravel(), normal_equations_inversion(forward, y.ravel(), **options)[0].ravel(), atol=1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_least_squares_is_numpys(form):
    F, y = noise((30, 10)), noise(30, 1)
    assert_allclose(ps.least_squares(form(F), y, rtol=1e-12)[0], np.linalg.lstsq(F, y)[0])
    for arguments, why in [((y[:5],), "y has shape"), ((y * np.nan,), "y contains"), ((y, [np.eye(3)]), "Regs")]:
        with pytest.raises(ValueError, match=why):
            ps.least_squares(form(F), *arguments)


@pytest.mark.parametrize("form", FORMS)
def test_a_line_through_the_years(form):
    years = np.arange(2000, 2020)
    x, info, _ = ps.least_squares(form(np.c_[np.ones(20), years]), 3 + (years - 2000) / 2)
    assert info == 0
    assert_allclose(x, [-997, 0.5], rtol=1e-8)


@pytest.mark.parametrize("condition", [1e4, 1e7])
def test_as_accurate_as_lsqr(condition):
    F, solution = with_singular_values(np.geomspace(1, 1 / condition, 12), 60), noise(12)
    x = ps.least_squares(Counted(F), F @ solution, M=np.eye(12), rtol=0, maxiter=1000)[0]
    theirs = sla.lsqr(F, F @ solution, atol=0, btol=0, conlim=0, iter_lim=1000)[0]
    assert distance(x, solution) < max(5 * distance(theirs, solution), 1e-16 * condition)


@given(
    st.integers(1, 25),
    st.integers(0, 3),
    st.sampled_from([0, 1, 3]),
    st.sampled_from(FORMS),
    st.sampled_from([float, complex]),
    st.integers(0, 9),
)
def test_any_units_and_rank_give_the_fit_of_least_norm(rank, lacking, decades, form, dtype, seed):
    units = 10 ** np.random.default_rng(seed).uniform(-decades, decades, rank + lacking)
    left = noise((40, rank), seed, dtype)
    right = np.c_[np.eye(rank), noise((rank, lacking), seed + 1, dtype)] * units
    y, start = noise(40, seed + 2, dtype), noise(rank + lacking, 3) * (seed % 2)
    expected = start + la.pinv(right) @ (la.lstsq(left, y)[0] - right @ start)
    x, info, _ = ps.least_squares(form(left @ right), y, x0=start, xtol=1e-6)
    assert info == 0
    assert distance(x, expected) < 1e-5


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("lacking", [0, 2])
@pytest.mark.parametrize("dtype", [float, complex])
def test_many_columns_in_different_units(form, lacking, dtype):
    F = noise((900, 300), 0, dtype)
    F = np.c_[F, F[:, :lacking] + F[:, 5 : 5 + lacking]] * 10 ** np.random.default_rng(0).uniform(-2, 2, 300 + lacking)
    x, info, posterior = ps.least_squares(form(F), y := noise(900, 1))
    expected = la.lstsq(F, y, cond=1e-11)[0]
    assert info == 0
    assert distance(x, expected) < 1e-4
    assert 0.2 < posterior.error() / np.linalg.norm(x - expected) < 5


def test_many_columns_of_an_operator_in_different_units():
    F, y = noise((900, 300)) * 10 ** np.random.default_rng(0).uniform(-2, 2, 300), noise(900, 1)
    x, info, _ = ps.least_squares(Counted(F), y)
    assert info == 0
    assert distance(x, la.lstsq(F, y)[0]) < 1e-3


def test_more_unknowns_than_data_in_different_units():
    F, y = noise((100, 400)) * 10 ** np.random.default_rng(0).uniform(-2, 2, 400), noise(100, 1)
    assert distance(ps.least_squares(F, y, xtol=1e-6)[0], la.lstsq(F, y)[0]) < 1e-6


@pytest.mark.parametrize("columns", [8, 300])
def test_weights_and_damping_in_different_units(columns):
    F = noise((700, columns)) * np.geomspace(1e-3, 1e3, columns)
    y, weights = noise(700, 1), np.geomspace(1, 100, 700)
    normal = F.T * weights @ F + 0.01 * np.eye(columns)
    expected = la.cho_solve(la.cho_factor(normal), F.T @ (weights * y))
    x, _, posterior = ps.least_squares(F, y, Weight=sp.diags_array(weights), epsI=0.1)
    assert distance(x, expected) < 1e-4
    assert posterior.error_bound(0.01) >= energy(normal, x - expected)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("decades", [0, 4])
def test_resume_files_and_priors(form, decades, tmp_path):
    F = with_singular_values(np.geomspace(1, 1e-2, 280), 500) * np.logspace(0, decades, 280)
    y, other = noise((2, 500))
    _, _, first = ps.least_squares(form(F), y, rtol=1e-2)
    assert coverage(first.x, la.lstsq(F, y)[0]) > 0.9
    first.save(tmp_path / "first")
    assert_allclose(ps.Posterior.load(tmp_path / "first").x.std, first.x.std)
    x, info, posterior = first.resume(xtol=1e-8)
    assert info == 0
    assert distance(x, la.lstsq(F, y)[0]) < 1e-8
    x, info, _ = ps.least_squares(form(F), other, prior=posterior, xtol=1e-8)
    assert info == 0
    assert distance(x, la.lstsq(F, other)[0]) < 1e-8


def test_a_small_budget_gives_the_plain_iterates_and_wide_intervals():
    F, y = noise((500, 280)) * np.logspace(0, 4, 280), noise(500, 1)
    x, _, posterior = ps.least_squares(F, y, maxiter=5)
    assert posterior.matvecs == 6
    assert_allclose(x, sla.lsqr(F, y, iter_lim=5)[0], rtol=1e-6)
    assert coverage(posterior.x, la.lstsq(F, y)[0]) > 0.9


@pytest.mark.parametrize("form", FORMS)
def test_single_precision_is_raised_where_the_fit_needs_it(form):
    years = np.arange(1990, 2024, dtype="f")
    F, y = np.vander(years, 3).astype("f"), np.sin(years / 9)
    sizes = np.linalg.norm(F, axis=0).astype(float)
    assert_allclose(ps.least_squares(form(F), y)[0], la.lstsq(F / sizes, y.astype(float))[0] / sizes, rtol=1e-6)
    assert ps.least_squares(form(noise((50, 3), 0, "f")), noise(50, 1, "f"))[0].dtype == np.float32


def test_a_table_with_many_categories_and_mixed_types():
    rng = np.random.default_rng(0)
    dummies = [np.eye(15, dtype=bool)[rng.integers(15, size=900)].astype(object) for _ in range(20)]
    table, y = np.hstack([*dummies, noise((900, 3)) * [1e4, 1, 1e-3]]), noise(900, 1)
    assert distance(ps.least_squares(table, y)[0], la.lstsq(table.astype(float), y, cond=1e-11)[0]) < 1e-5


def test_a_real_regulariser_of_a_complex_problem_and_a_vector_of_weights():
    F, y, weights = noise((30, 20), 0, complex), noise(30, 1, complex), np.arange(1.0, 31)
    smooth = pylops.SecondDerivative(20)
    x = ps.least_squares(F, y, [smooth], Weight=weights, rtol=1e-12)[0]
    normal = F.conj().T * weights @ F + smooth.todense().T @ smooth.todense()
    assert_allclose(x, la.solve(normal, F.conj().T @ (weights * y)))


def test_noisy_deblurring_with_little_damping_has_wide_intervals():
    blur = pylops.signalprocessing.Convolve1D(400, np.exp(-(np.arange(-15, 16) ** 2) / 20), offset=15)
    y = blur @ np.cumsum(noise(400)) + 0.01 * noise(400, 1)
    expected = la.lstsq(np.r_[blur.todense(), 1e-3 * np.eye(400)], np.r_[y, np.zeros(400)])[0]
    assert coverage(ps.least_squares(blur, y, epsI=1e-3)[2].x, expected) > 0.9


@pytest.mark.parametrize("n", [20, 300])
@pytest.mark.parametrize("spread", [0, 3])
@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array, pylops.MatrixMult])
@pytest.mark.parametrize("options", [{"rtol": 1e-10}, {"xtol": 1e-7}, {"rtol": 1e-10, "M": "auto"}])
def test_a_singular_NReg_leaves_the_fit_of_least_norm(n, spread, wrap, options):
    F, R, y = noise((n // 2, n)) * np.logspace(0, spread, n), noise((n // 2 - 7, n), 1), noise(n // 2, 2)
    if n > 20 and not spread and "xtol" in options:  # nothing needs evening out, so the null space is never found
        options = {"rtol": 1e-10}
    x, info, _ = ps.least_squares(F, y, NRegs=[wrap(R.T @ R)], **options)
    assert info == 0 and distance(x, np.linalg.lstsq(np.r_[F, R], np.r_[y, np.zeros(len(R))])[0]) < 1e-4


def test_a_singular_weight_leaves_the_fit_of_least_norm():
    F, R, y = noise((30, 12)) * np.logspace(0, 2, 12), noise((8, 30), 1), noise(30, 2)
    assert distance(ps.least_squares(F, y, Weight=R.T @ R, rtol=1e-10)[0], np.linalg.lstsq(R @ F, R @ y)[0]) < 1e-6


def test_a_wrong_adjoint_is_named():
    F = abs(noise((80, 50)))
    Op = sla.LinearOperator(F.shape, lambda v: F @ v, lambda u: F[::-1].T @ u * 2)
    with pytest.warns(ps.ConvergenceWarning, match="rmatvec of Op is not the adjoint"):
        assert ps.least_squares(Op, noise(80))[1]
