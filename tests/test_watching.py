"""Callbacks, progress, pictures, and PyLops' habits."""

import tracemalloc
from functools import partial

import matplotlib
import numpy as np
import pylops
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from pylops.optimization.callback import CostToDataCallback, MetricsCallback
from systems import exact, laplacian, noise

import scipy_probsolve as ps
from scipy_probsolve.pylops import CG

matplotlib.use("agg")
A, B = laplacian(8, 8), noise(64)


@pytest.fixture(
    params=[
        ps.cg,
        ps.problinsolve,
        partial(ps.problinsolve, policy="pivoted"),
        partial(ps.bayescg, prior=ps.Normal(0 * B, 1.0)),
    ]
)
def solver(request, backend):
    return request.param


def test_each_call_gets_its_own_copy(solver):
    seen = []
    x, _, posterior = solver(A, B, callback=seen.append)
    assert len(seen) == posterior.iterations
    assert_array_equal(seen[2], solver(A, B, maxiter=3)[0])
    assert_array_equal(seen[-1], x)
    assert_array_equal(solver(A, B, callback=lambda x: x.fill(np.nan))[0], x)


def test_intermediate_results(solver):
    kept = []

    def watch(intermediate_result):
        kept.append(intermediate_result)
        if intermediate_result.iteration == 5:
            assert intermediate_result.residual_norm == pytest.approx(np.linalg.norm(B - A @ intermediate_result.x))
            assert intermediate_result.posterior.iterations == 5
        if intermediate_result.iteration == 9:
            raise StopIteration

    x, info, posterior = solver(A, B, callback=watch)
    assert (info, posterior.iterations, posterior.message) == (9, 9, "stopped by the callback")
    assert_array_equal(x, solver(A, B, maxiter=9)[0])
    assert_allclose(kept[4].posterior.x.std, solver(A, B, maxiter=5)[2].x.std)
    assert kept[4].posterior.resume()[1] == posterior.resume()[1] == 0
    for name in ("x", "posterior"):
        with pytest.raises(RuntimeError, match="inside the callback"):
            getattr(kept[0], name)


def test_a_callback_that_reads_scalars_copies_no_vector(compiled):
    matrix, b, growth = laplacian(200, 200), noise(40_000), []

    def watch(intermediate_result):
        held, peak = tracemalloc.get_traced_memory()
        growth.append(peak - held)
        tracemalloc.reset_peak()

    ps.cg(matrix, b, maxiter=100)
    tracemalloc.start()
    ps.cg(matrix, b, maxiter=100, callback=watch)
    tracemalloc.stop()
    assert np.median(growth) < b.nbytes / 10


def test_progress_and_summary(solver, capsys):
    x, _, posterior = solver(A, B, progress=True)
    bar = capsys.readouterr().err
    assert f"{posterior.iterations}it" in bar
    assert str(posterior).splitlines()[-1].strip(" >") in bar
    for fact in (posterior.message, f"{posterior.matvecs} products", f"{posterior.error() / np.linalg.norm(x):.1e}"):
        assert fact in str(posterior)


def test_pictures_draw_what_the_posterior_holds():
    x, _, posterior = ps.cg(A, B, maxiter=12)
    ax = Figure().subplots()
    assert ps.plot.convergence(posterior, np.ones(12), ax=ax) is ax
    assert_array_equal(ax.lines[0].get_ydata(), posterior.residual_norms)
    assert ax.lines[1].get_ydata()[-1] == pytest.approx(posterior.error("energy"))

    ax = ps.plot.solution(posterior, exact(A, B), ax=Figure().subplots())
    assert_array_equal(ax.lines[0].get_ydata(), x)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == posterior.x.interval()[1].max()

    image = ps.Normal(B.reshape(8, 8), posterior.x.var)
    assert_allclose(ps.plot.solution(image, ax=Figure().subplots(1, 2))[1].images[0].get_array(), image.std)

    axes = ps.plot.matrix_belief(posterior.Ainv, 1, ax=Figure().subplots(1, 3))
    assert_allclose(axes[1].images[0].get_array()[3, 5] ** 2, posterior.Ainv.variance(3, 5))

    report = ps.check_calibration(A, trials=2, rng=0)
    assert_array_equal(
        ps.plot.calibration(report, ax=Figure().subplots()).lines[1].get_ydata(), [*report.coverage.values()]
    )


def test_the_pylops_solver_is_cg_and_tells_its_callbacks(backend):
    operator, metrics = pylops.MatrixMult(A), MetricsCallback(exact(A, B), which=("mse",))
    solver = CG(operator, callbacks=[metrics])
    x = solver.run(solver.step(solver.setup(B, rtol=1e-9)), niter=4)
    assert_array_equal(x, ps.cg(operator, B, maxiter=4)[0])
    solver.run(x)
    x, info, posterior = solver.finalize()
    assert info == 0
    assert_array_equal(x, ps.cg(operator, B, rtol=1e-9)[0])
    assert len(metrics.metrics["mse"]) == solver.iiter == posterior.iterations

    _, info, posterior = CG(operator, callbacks=[CostToDataCallback(0.1)]).solve(B, rtol=1e-9)
    assert info > 0
    assert posterior.residual_norms[-1] < 0.1 * np.linalg.norm(B) < posterior.residual_norms[-2]
