"""Tiles, and the renumbering of a matrix in the middle of a solve."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from systems import changed, distance, jacobi, laplacian, noise, residual, shuffled, spd, varied

import scipy_probsolve as ps
from scipy_probsolve._backends import costs
from scipy_probsolve._backends.compiled import formats, renumbering, team, tiling
from scipy_probsolve._backends.compiled.matrix import PreparedMatrix

pytestmark = pytest.mark.usefixtures("compiled")


def masked(m):
    """The points of a grid that lie in a disc."""
    inside = np.flatnonzero(np.hypot(*np.meshgrid(*[np.linspace(-1, 1, m)] * 2)) < 1)
    return varied(laplacian(m, m)[inside][:, inside])


def with_nodes(A, unknowns):
    return varied(sp.kron(A, spd(unknowns), format="csr"))


def in_halves(A):
    """Store each entry as two, out of order."""
    order = np.repeat(np.concatenate([np.arange(*ends)[::-1] for ends in zip(A.indptr, A.indptr[1:], strict=False)]), 2)
    return sp.csr_array((A.data[order] / 2, A.indices[order], 2 * A.indptr), A.shape)


def crew(threads):
    threaded = team.Team()
    threaded.limit = threads
    return threaded


DISC = masked(151)
IRREGULAR = sp.csr_array(sp.random_array((900, 900), density=0.004, rng=0) + sp.eye_array(900))
IRREGULAR = sp.csr_array(IRREGULAR + IRREGULAR.T)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("A", "height"),
    [
        (DISC, 8),
        (DISC.astype("f"), 8),
        (in_halves(DISC), 8),
        (varied(DISC, spread=40), 8),
        (sp.block_diag([DISC, sp.csr_array((5, 5))], format="csr"), 8),
        *[(with_nodes(IRREGULAR[:200, :200], unknowns), unknowns) for unknowns in (3, 4, 6)],
        (changed(DISC, 777, 778, 1e-11), None),
        (changed(DISC, 9000, 5, 1e-11), None),
        (changed(DISC, 5, 9000, 1e-11), None),
        (changed(varied(DISC, spread=40), 778, 777, 1e-9 * varied(DISC, spread=40)[778, 777]), None),
        (sp.triu(DISC, format="csr"), None),
        (varied(DISC, spread=1j), None),
    ],
)
def test_only_a_symmetric_matrix_is_tiled(A, height, threads):
    rows, p, threaded = PreparedMatrix.from_csr(A), noise(A.shape[0], dtype=A.dtype), crew(threads)
    rows.work = 10**9
    prepared = rows.fastest(threaded)
    q = prepared.times(p, threaded)
    threaded.dismiss()
    assert (len(prepared.form.lanes) if isinstance(prepared.form, formats.Tiles) else None) == height
    assert np.all(abs(q - A @ p) <= 20 * np.finfo(A.dtype).eps * (abs(A) @ abs(p)))


@given(st.sampled_from([3, 4, 6, 8]), st.integers(3, 90), st.integers(0, 7), st.floats(0.01, 0.9), st.integers(0, 99))
def test_tiles_of_any_symmetric_pattern_multiply_as_scipy_does(height, groups, extra, density, seed):
    n = height * groups + extra * (height == 8)
    A = sp.random_array((n, n), density=density, rng=seed) + sp.eye_array(n)
    A, p = sp.csr_array(A + A.T), noise(n)
    rows = PreparedMatrix.from_csr(A)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiling, "MOST_COST", np.inf)
        tiles, diagonal = tiling.as_tiles(rows.form, height, lambda task: [task(0, n // 3), task(n // 3, n)])
    assert_array_equal(diagonal, A.diagonal())
    assert distance(PreparedMatrix(tiles, A.shape, rows.work, rows.bounds).times(p, crew(1)), A @ p) < 1e-14


GRID = varied(laplacian(180, 180), spread=0.2) + 0.004 * sp.eye_array(32400)
SCATTERED = shuffled(sp.csr_array(GRID))


@pytest.fixture
def numberings(monkeypatch):
    """List the numberings that solves have applied."""
    applied, apply = [], renumbering.Numbering.applied
    monkeypatch.setattr(renumbering.Numbering, "applied", lambda *parts: applied.append(parts[0]) or apply(*parts))
    return applied


def scattered_nodes():
    order = np.random.default_rng(0).permutation(11025)
    A = laplacian(105, 105)[order][:, order] + 0.01 * sp.eye_array(11025)
    return sp.kron(A, spd(3, condition=2.0), format="csr")


@pytest.mark.parametrize(
    ("A", "options"),
    [
        (SCATTERED, {}),
        (SCATTERED, {"M": jacobi(SCATTERED), "x0": noise(32400, 1)}),
        (SCATTERED.tocsc(), {"memory": 30}),
        (varied(SCATTERED, spread=1j), {}),
        (shuffled(sp.block_diag([GRID, laplacian(30, 30), sp.eye_array(7)], format="csr")), {}),
        (scattered_nodes(), {}),
    ],
    ids=["plain", "jacobi", "csc", "complex", "in parts", "nodes"],
)
def test_a_renumbered_solve_is_the_same_to_the_caller(monkeypatch, numberings, A, options):
    def solve():
        seen = []

        def watch(intermediate_result):
            if intermediate_result.iteration % 50 == 0:
                seen.append(intermediate_result.x)

        x, info, posterior = ps.cg(A, b, rtol=1e-9, callback=watch, **options)
        assert info == 0 and residual(A, x, b) <= 1e-9
        return x, np.array(seen), posterior

    b = noise(A.shape[0], dtype=A.dtype)
    x, seen, posterior = solve()
    monkeypatch.setattr(costs, "STEPS_THAT_REPAY_RENUMBERING", np.inf)
    plain_x, plain_seen, plain = solve()
    assert len(numberings) == 1
    assert_array_equal(np.sort(numberings[0].old), np.arange(len(b)))
    assert distance(x, plain_x) < 1e-7 and distance(seen, plain_seen) < 1e-7  # other sums round otherwise
    assert distance(posterior.x.std, plain.x.std) < 0.1  # one may take a step more
    S, Y = posterior.observations
    assert distance(A @ S, Y) < 1e-12


def test_a_renumbered_matrix_serves_other_columns_later_solves_and_the_error_rule(numberings):
    B = noise((32400, 3))
    truth = sla.splu(SCATTERED.tocsc()).solve(B)
    X, info, posterior = ps.cg(SCATTERED, B, xtol=1e-7)
    assert info == 0 and len(numberings) == 1 and distance(X, truth) < 1e-7
    assert distance(posterior.resume(xtol=1e-10)[0], truth) < 1e-10
    inverse, before = ps.InverseOperator(SCATTERED, rtol=1e-9), len(numberings)
    assert all(residual(SCATTERED, inverse @ b, b) <= 1e-9 for b in B.T)
    assert len(numberings) == before + 1


def test_a_renumbered_matrix_serves_a_solve_that_climbs_to_another_M(numberings, monkeypatch):
    monkeypatch.setattr(costs, "STEPS_THAT_REPAY_RENUMBERING", 0)
    A, b = shuffled(laplacian(300, 300)), noise(90000)
    x, info, posterior = ps.cg(A, b, M="auto", rtol=1e-10)
    assert numberings and posterior.preconditioner.startswith("multigrid")
    assert info == 0 and residual(A, x, b) <= 1e-10


def test_no_renumbered_result_depends_on_the_threads(monkeypatch):
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(team, "thread_limit", lambda threads=threads: threads)
        results.append(ps.cg(SCATTERED, noise(32400), rtol=1e-9)[0])
    assert_array_equal(*results)


def test_what_would_not_gain_is_not_renumbered(numberings):
    links = sp.random_array((40000, 40000), density=1e-4, rng=0)
    expander = sp.csr_array(sp.csgraph.laplacian(links + links.T) + 1e-3 * sp.eye_array(40000))
    for A, steps in ((SCATTERED, 100), (masked(220), 300), (expander, 300)):
        assert ps.cg(A, noise(A.shape[0]), rtol=0, maxiter=steps)[1] == steps
    assert not numberings
