"""The compiled backend's storage formats and threads, and what a process pays for them."""

import math
import os
import shutil
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from systems import changed, distance, gram, jacobi, laplacian, noise, residual, shuffled, varied

import scipy_probsolve as ps
from scipy_probsolve._backends.compiled import formats, team
from scipy_probsolve._backends.compiled.matrix import PreparedMatrix

pytestmark = pytest.mark.usefixtures("compiled")
GRID = laplacian(130, 150)


def product(A, p, threads=1):
    """Multiply through the storage that the backend would choose."""
    crew, rows = team.Team(), PreparedMatrix.from_csr(A)
    crew.limit, rows.work = threads, 10**9
    prepared = rows.fastest(crew)
    q = prepared.times(p, crew)
    crew.dismiss()
    return type(prepared.form), q


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("A", "form"),
    [
        (GRID, formats.Bands),
        (varied(GRID), formats.Bands),
        (varied(GRID).astype("f"), formats.Bands),
        (varied(GRID, spread=1 + 1j), formats.Bands),
        (changed(GRID, 777, 777, 1e-12), formats.Bands),  # one value that single precision would round
        (changed(changed(GRID, 5, 9000, 0.5), 9000, 5, 0.5), formats.Bands),  # a diagonal of one entry
        (changed(GRID, 777, 778, 1e-12), formats.Slices),
        (changed(GRID, 19499, 19498, 1e-12), formats.Slices),
        (sp.tril(GRID, format="csr"), formats.Slices),
        (sp.triu(GRID, format="csr"), formats.Slices),
        (sp.csr_array(GRID * (1 + 1j)), formats.Slices),
        (shuffled(varied(GRID)), formats.Slices),
        (shuffled(varied(GRID)).astype("f"), formats.Slices),
        (shuffled(varied(GRID, spread=1 + 1j)).astype("F"), formats.Slices),
        (shuffled(laplacian(801, 801)), formats.Slices),  # wide indices, prefetching, and a last slice of one row
    ],
)
def test_each_storage_multiplies_as_scipy_does(A, form, threads):
    p = noise(A.shape[0], dtype=A.dtype)
    chosen, q = product(A, p, threads)
    assert chosen is form
    assert distance(q, A @ p) < 10 * np.finfo(A.dtype).eps


def test_asymmetry_is_found_where_two_threads_meet():
    bounds = PreparedMatrix.from_csr(GRID).bounds
    row = bounds[len(bounds) // 2]
    assert product(changed(GRID, row, row - 130, 1e-9), noise(19500), threads=2)[0] is formats.Slices


@given(st.integers(20, 700), st.integers(20, 700), st.floats(0.01, 0.9), st.integers(0, 99))
def test_any_pattern_of_any_shape_multiplies_as_scipy_does(rows, columns, density, seed):
    A, p = sp.random_array((rows, columns), density=density, rng=seed, format="csr"), noise(columns)
    assert distance(product(A, p, threads=2)[1], A @ p) < 1e-14


def test_one_team_serves_matrices_of_any_size_and_type():
    crew, matrices = team.Team(), [varied(GRID), shuffled(GRID)[:7000].astype("f"), laplacian(400, 400), GRID[:9]]
    crew.limit = 4
    prepared = [PreparedMatrix.from_csr(A).fastest(crew) for A in matrices]
    for seed in range(60):
        for A, ours in zip(matrices, prepared, strict=True):
            x = noise(A.shape[1], seed, A.dtype)
            assert distance(ours.times(x, crew), A @ x) < 10 * np.finfo(A.dtype).eps
    crew.dismiss()


@pytest.mark.parametrize("A", [varied(GRID), shuffled(GRID), sp.csc_array(varied(GRID)), sp.dia_array(GRID)])
def test_no_result_depends_on_the_threads(monkeypatch, A):
    b, results = noise(19500), []
    for threads in (1, 2, 5, 2):
        monkeypatch.setattr(team, "thread_limit", lambda threads=threads: threads)
        x, info, posterior = ps.cg(A, b, M=jacobi(A), rtol=1e-9)
        assert (info, posterior.matvecs) == (0, posterior.iterations + 1)
        results.append(x)
    assert residual(A, results[0], b) <= 1e-9
    assert_array_equal(results[1:], results[:-1])


@pytest.mark.parametrize(
    "A", [varied(GRID), shuffled(GRID), sp.csc_array(GRID), gram(600)], ids=["bands", "slices", "csc", "dense"]
)
@pytest.mark.parametrize("steps", [6, 120])
def test_only_a_long_solve_reads_a_converted_matrix(A, steps):
    """Halfway, some entries are spoilt. A converted copy, or one triangle, does not see that."""
    b, spoilt = noise(A.shape[0]), A.copy()
    norms = ps.cg(A, b, rtol=0, maxiter=steps)[2].residual_norms[:-1]

    def spoil(intermediate_result):
        seen.append(intermediate_result.residual_norm)
        if intermediate_result.iteration == steps // 2:
            if sp.issparse(A):
                spoilt.data[::2] *= 1.001
            else:
                spoilt[np.tril_indices(600, -1)] *= 1.001

    seen = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ps.ConvergenceWarning)
        ps.cg(spoilt, b, rtol=0, maxiter=steps, callback=spoil)
    assert np.array_equal(seen[:-1], norms[1:]) == (steps > 6)


@pytest.mark.skipif(team.thread_limit() < 2, reason="one processor")
@pytest.mark.parametrize(
    ("settings", "threads"),
    [
        ({"NUMBA_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "2,1"}, 2),
        ({"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "2"}, 2),
    ],
)
def test_threads_follow_the_users_setting(fresh_python, monkeypatch, settings, threads):
    code = """
        import threading, scipy_probsolve._backends.compiled
        counts = []
        ps.cg(laplacian(130, 150), noise(19500), callback=lambda _: counts.append(threading.active_count()))
        print(max(counts), int(np.median(counts)))
    """
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    most, usual = map(int, fresh_python(code).split())
    assert usual <= threads <= most
    assert threads > 1 or most == 1


@pytest.mark.parametrize(
    ("files", "processors"),
    [
        ({"cpu.max": "150000 100000\n"}, 1),
        ({"cpu.max": "20000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, math.inf),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
    ],
)
def test_threads_follow_a_containers_quota(monkeypatch, tmp_path, files, processors):
    monkeypatch.setattr(team, "CGROUP", tmp_path)
    monkeypatch.setattr(team, "_quota", team._quota.__wrapped__)
    unlimited = team.thread_limit()
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert team.thread_limit() == min(processors, unlimited)


@pytest.mark.parametrize("error", [RuntimeError("can't start new thread"), KeyboardInterrupt()])
@pytest.mark.parametrize("A", [GRID, laplacian(600, 600)], ids=["helper", "conversion"])
def test_a_thread_that_does_not_start(monkeypatch, error, A):
    b = noise(A.shape[0])
    expected = ps.cg(A, b, maxiter=99)[0]
    monkeypatch.setattr(team, "thread_limit", lambda: 3)

    def refuse(thread):
        raise error

    monkeypatch.setattr(threading.Thread, "start", refuse)
    if isinstance(error, RuntimeError):
        assert_array_equal(ps.cg(A, b, maxiter=99)[0], expected)
    else:
        with pytest.raises(KeyboardInterrupt):
            ps.cg(A, b, maxiter=99)


def test_an_interrupt_while_numba_loads_leaves_it_whole(fresh_python):
    code = """
        import signal
        def interrupt(event, arguments):
            if event == "import" and arguments[0] == "numba.core.ir":
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(interrupt)
        for _ in range(2):
            try:
                print(ps.cg(laplacian(700, 700), np.ones(490_000), rtol=0.1)[1])
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert fresh_python(code).split() == ["interrupted", "0"]


def test_a_solve_in_a_thread_that_outlives_the_main_one(fresh_python):
    code = """
        import threading
        def solve():
            threading.main_thread().join()
            print(ps.cg(laplacian(700, 700), np.ones(490_000), rtol=0.1)[1])
        threading.Thread(target=solve).start()
    """
    assert fresh_python(code) == "0"


def test_it_solves_with_numba_switched_off(fresh_python, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert fresh_python("import scipy_probsolve._backends.compiled; print(ps.cg(laplacian(9, 9), noise(81))[1])") == "0"


def test_solves_from_several_threads():
    sides = noise((6, 19500))
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda b: ps.cg(GRID, b)[0], sides))
    assert_array_equal(together, [ps.cg(GRID, b)[0] for b in sides])


def test_a_solve_inside_a_solve():
    nearby = GRID + 0.01 * sp.eye_array(19500)
    M, b = sla.LinearOperator(GRID.shape, lambda r: ps.cg(nearby, r, rtol=1e-10)[0], dtype=float), noise(19500)
    x, info, _ = ps.cg(GRID, b, M=M)
    assert info == 0
    assert residual(GRID, x, b) <= 1e-5


def test_an_interrupt_ends_the_solve_and_its_threads():
    def interrupt(intermediate_result):
        if intermediate_result.iteration == 100:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ps.cg(GRID, noise(19500), callback=interrupt)
    for thread in threading.enumerate():
        if thread.name == "scipy_probsolve":
            thread.join(5)
            assert not thread.is_alive()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_fork_after_a_threaded_solve(fresh_python):
    code = """
        import multiprocessing, scipy_probsolve._backends.compiled
        def solve(seed):
            return ps.cg(laplacian(130, 150), noise(19500, seed))
        expected = solve(0)[0]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(np.array_equal(pool.map(solve, range(3))[0][2].x.mean, expected))
    """
    assert fresh_python(code) == "True"


def test_a_small_solve_loads_nothing_heavy_and_many_load_numba(fresh_python):
    code = """
        ps.cg(laplacian(30, 30), noise(900))[2].x.std
        print([name for name in ("numba", "pylops", "matplotlib", "tqdm") if name in sys.modules])
        for _ in range(200):
            ps.cg(laplacian(100, 100), noise(10000))
        print("numba" in sys.modules)
    """
    assert fresh_python(code).split() == ["[]", "True"]


SOLVE = """
    import scipy_probsolve._backends.compiled
    print(ps.cg(laplacian(9, 9), noise(81))[1], ps.__file__)
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A copy of the package with no compiled code, which `fresh_python` imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return shutil.copytree(Path(ps.__file__).parent, tmp_path / "scipy_probsolve", ignore=lambda *_: ["__pycache__"])


def test_it_solves_where_no_cache_can_be_written(fresh_python, package, tmp_path, monkeypatch):
    # Files where the folders should be stop even a user who may write anywhere.
    (package / "_backends" / "compiled" / "__pycache__").touch()
    (tmp_path / "home").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    assert fresh_python(SOLVE) == f"0 {package / '__init__.py'}"


def test_fresh_and_cached_code_give_the_same_bits(fresh_python, package):
    code = """
        import scipy_probsolve._backends.compiled
        print(ps.cg(laplacian(130, 150), noise(19500))[0].tolist())
    """
    assert fresh_python(code) == fresh_python(code)


def test_the_cache_is_used_mended_and_never_stale(fresh_python, package):
    def solve():
        assert fresh_python(SOLVE) == f"0 {package / '__init__.py'}"
        return {path: path.stat().st_mtime_ns for path in package.rglob("*.nb?")}

    first = solve()
    assert solve() == first != {}

    for i, index in enumerate(sorted(package.rglob("*.nbi"))):
        damaged = index if i % 2 else index.with_suffix(".1.nbc")
        damaged.write_bytes(damaged.read_bytes()[: 40 * i])
    assert solve() == {}
    assert solve().keys() == first.keys()

    with open(package / "_backends" / "compiled" / "intrinsics.py", "a") as source:
        source.write("# an upgrade\n")
    assert len(solve()) == 2 * len(first)
