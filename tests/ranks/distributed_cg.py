"""Run by every rank at once; test_mpi.py starts them."""

import io

import numpy as np
import pylops
import pylops_mpi
import pytest
import scipy.sparse as sp
from mpi4py import MPI
from numpy.testing import assert_allclose
from systems import Counted, distance, exact, laplacian, neumann, noise, spd

import scipy_probsolve as ps

COMM, N = MPI.COMM_WORLD, 90
DIAGONAL = 2.02 + np.linspace(0, 0.3, N)
MATRIX, SIDE = laplacian(N) + sp.diags_array(DIAGONAL - 2), noise(N)


class CountingComm(MPI.Intracomm):
    reductions = 0

    def Allreduce(self, *arguments):
        CountingComm.reductions += 1
        super().Allreduce(*arguments)

    def allreduce(self, *arguments, **options):
        CountingComm.reductions += 1
        return super().allreduce(*arguments, **options)


class Partition:
    def __init__(self, sizes):
        self.sizes = sizes
        self.own = slice(sum(sizes[: COMM.rank]), sum(sizes[: COMM.rank + 1]))
        holders = [rank for rank, size in enumerate(sizes) if size]
        self.left = max((rank for rank in holders if rank < COMM.rank), default=MPI.PROC_NULL)
        self.right = min((rank for rank in holders if rank > COMM.rank), default=MPI.PROC_NULL)

    def scatter(self, whole, comm=COMM):
        return pylops_mpi.DistributedArray(N, comm, local_array=whole[self.own].copy(), local_shapes=self.sizes)


class Tridiagonal(pylops_mpi.MPILinearOperator):
    """Couples neighbouring ranks through a halo of one entry."""

    def __init__(self, partition, diagonal=DIAGONAL, coupling=1.0):
        super().__init__(shape=(N, N), dtype=np.dtype(float))
        self.partition, self.diagonal, self.coupling = partition, diagonal[partition.own], coupling
        self.out, self.calls, self.spoil = partition.scatter(SIDE), 0, lambda y: y

    def _matvec(self, x):
        v, left, right = x.local_array, self.partition.left, self.partition.right
        halo = [0.0, 0.0]
        if len(v):
            halo = [COMM.sendrecv(v[-1], right, source=left) or 0.0, COMM.sendrecv(v[0], left, source=right) or 0.0]
        padded = np.r_[halo[0], v, halo[1]]
        if self.out.dtype != v.dtype:
            self.out = self.partition.scatter(SIDE.astype(v.dtype))
        self.calls += 1
        self.out[:] = self.spoil(self.diagonal * v - self.coupling * (padded[:-2] + padded[2:]))
        return self.out


@pytest.fixture(params=["uneven", "an empty rank"])
def partition(request):
    uneven = {2: [25, 65], 3: [50, 7, 33]}
    return Partition((uneven if request.param == "uneven" else {2: [0, 90], 3: [40, 0, 50]})[COMM.size])


def whole(array):
    assert isinstance(array, pylops_mpi.DistributedArray)
    return np.concatenate(COMM.allgather(array.local_array))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("preconditioned", [False, True])
@pytest.mark.parametrize("options", [{"rtol": 1e-6}, {"xtol": 1e-4}, {"maxiter": 25, "lookahead": 3}])
def test_equals_the_serial_solve(backend, partition, options, preconditioned, dtype):
    b, x0 = noise(N, 0, dtype) * 1e-200, noise(N, 1, dtype) * 1e-200
    M = (Tridiagonal(partition, 1 / DIAGONAL, 0), sp.diags_array(1 / DIAGONAL)) if preconditioned else (None, None)
    x, info, posterior = ps.cg(Tridiagonal(partition), partition.scatter(b), partition.scatter(x0), M=M[0], **options)
    expected, expected_info, serial = ps.cg(Counted(MATRIX), b, x0, M=M[1], **options)
    assert (info, posterior.iterations) == (expected_info, serial.iterations)
    assert x.local_shape == (partition.sizes[COMM.rank],)
    assert_allclose(whole(x), expected, rtol=1e-9)
    assert_allclose(whole(posterior.x.std), serial.x.std, rtol=1e-6)
    assert_allclose(whole(posterior.x.interval(0.9)[1]), serial.x.interval(0.9)[1], rtol=1e-8)
    assert_allclose(posterior.error("energy"), serial.error("energy"), rtol=1e-6)
    assert_allclose(posterior.error_bound(1e-3), serial.error_bound(1e-3), rtol=1e-5)


def test_a_null_space(partition):
    ends = np.r_[1.0, np.full(N - 2, 2.0), 1.0]
    A, constant = Tridiagonal(partition, ends), partition.scatter(np.ones(N))
    x, info, posterior = ps.cg(A, partition.scatter(SIDE), nullspace=constant, rtol=0.3)
    serial = ps.cg(Counted(neumann(N)), SIDE, nullspace=np.ones(N), rtol=0.3)[2]
    assert info == 0
    assert_allclose(whole(x), serial.x.mean)
    assert_allclose(whole(posterior.x.std), serial.x.std, rtol=1e-4)
    assert abs(whole(posterior.x.sample(1, rng=0)[0]).mean()) < 1e-6 * posterior.error()
    assert distance(whole(posterior.resume(rtol=1e-12)[0]), np.linalg.pinv(neumann(N).toarray()) @ SIDE) < 1e-9
    with pytest.raises(ValueError, match="not the null space"):
        ps.cg(A, partition.scatter(SIDE), nullspace=[constant, partition.scatter(SIDE)])


def test_preconditioners_by_name(partition):
    A, b = Tridiagonal(partition, DIAGONAL + 1e4 * (np.arange(N) % 18 == 0) * np.arange(N)), partition.scatter(SIDE)
    matrix = MATRIX + sp.diags_array(1e4 * (np.arange(N) % 18 == 0) * np.arange(N))
    for method in ("auto", "low_rank"):
        x, info, posterior = ps.cg(A, b, M=method, rtol=1e-10)
        assert info == 0
        assert distance(whole(x), exact(matrix, SIDE)) < 1e-8
    assert posterior.iterations < 0.8 * ps.cg(A, b, rtol=1e-10)[2].iterations
    with pytest.raises(TypeError, match="needs the entries"):
        ps.cg(A, b, M="multigrid")


def test_two_reductions_an_iteration(partition):
    A, M, b = (
        Tridiagonal(partition),
        Tridiagonal(partition, 1 / DIAGONAL, 0),
        partition.scatter(SIDE, CountingComm(COMM)),
    )
    counts = []
    for steps in (10, 30):
        CountingComm.reductions = 0
        ps.cg(A, b, M=M, rtol=0, maxiter=steps, callback=lambda x: None)
        counts.append(CountingComm.reductions)
    assert counts[1] - counts[0] == 2 * 20


def test_callbacks_resume_samples_and_reuse(partition):
    A, seen = Tridiagonal(partition), []

    def stop_on_one_rank(intermediate_result):
        seen.append(intermediate_result.x)
        if COMM.rank == 1 and intermediate_result.iteration == 6:
            raise StopIteration

    x, info, posterior = ps.cg(A, partition.scatter(SIDE), callback=stop_on_one_rank)
    assert info == len(seen) == 6
    assert_allclose(whole(seen[-1]), whole(x))
    samples, (low, high) = (
        [whole(sample) for sample in posterior.x.sample(300, rng=0)],
        map(whole, posterior.x.interval(0.5)),
    )
    assert np.mean((low < samples) & (samples < high)) == pytest.approx(0.5, abs=0.08)
    x, info, posterior = posterior.resume(rtol=1e-10)
    assert (info, posterior.iterations) == (0, ps.cg(MATRIX, SIDE, rtol=1e-10)[2].iterations)

    inverse, serial = ps.InverseOperator(A, rtol=1e-10), ps.InverseOperator(Counted(MATRIX), rtol=1e-10)
    for b in noise((4, N)):
        assert distance(whole(inverse @ partition.scatter(b)), serial @ b) < 1e-8
    assert inverse.posterior.iterations < posterior.iterations / 2


def test_trouble_on_one_rank_ends_the_solve_on_all(partition):
    last, b = COMM.rank == COMM.size - 1, partition.scatter(SIDE)
    with pytest.raises(ValueError, match="b contains NaN"):
        ps.cg(Tridiagonal(partition), partition.scatter(np.r_[SIDE[:-1], np.nan]))
    with pytest.raises(ValueError, match="rtol"):
        ps.cg(Tridiagonal(partition), b, rtol=-1 if last else 1e-5)
    with pytest.raises(ValueError, match="memory"):
        ps.cg(Tridiagonal(partition), b, memory=-1 if last else 5)
    with pytest.raises(ValueError, match="same on every rank"):
        ps.cg(Tridiagonal(partition), b, maxiter=5 if last else 9)
    with pytest.raises(ValueError, match="not partitioned as b"):
        ps.cg(Tridiagonal(partition), b, Partition([N - COMM.size + 1] + [1] * (COMM.size - 1)).scatter(SIDE))
    with pytest.raises(ZeroDivisionError):
        ps.cg(Tridiagonal(partition), b, callback=lambda x: 1 / (not last))

    A = Tridiagonal(partition)
    A.spoil = lambda y: y * (np.nan if last and A.calls > 4 else 1)
    x, info, posterior = ps.cg(A, b)
    assert (info, posterior.iterations) == (-1, 4)
    assert np.all(np.isfinite(whole(x)))
    A.spoil = lambda y: y * (1 / (not last))
    with pytest.raises(ZeroDivisionError):
        ps.cg(A, b)


def test_nothing_is_gathered(partition):
    A, b = Tridiagonal(partition), partition.scatter(SIDE)
    posterior = ps.cg(A, b)[2]
    for request in (
        lambda: posterior.Ainv,
        lambda: posterior.x.cov,
        lambda: np.ones(N) @ posterior.x,
        lambda: posterior.save(io.BytesIO()),
        lambda: ps.cg(A, b, xtol=0.1, quantity=np.ones(N)),
        lambda: ps.problinsolve(A, b, policy="unit"),
    ):
        with pytest.raises(NotImplementedError):
            request()
    for arguments in ((A, SIDE), (MATRIX, b)):
        with pytest.raises(TypeError, match="pylops-mpi operator"):
            ps.cg(*arguments)


def test_pylops_mpis_own_operators():
    n = 12 * COMM.size
    derivative = pylops_mpi.MPIFirstDerivative(n, kind="forward")
    A = derivative.H @ derivative + pylops_mpi.MPIBlockDiag([pylops.MatrixMult(spd(12))])
    D = pylops.FirstDerivative(n, kind="forward").todense()
    x, info, _ = ps.cg(A, pylops_mpi.DistributedArray.to_dist(noise(n)), rtol=1e-10)
    assert info == 0
    assert_allclose(whole(x), exact(D.T @ D + np.kron(np.eye(COMM.size), spd(12)), noise(n)), atol=1e-8)


@pytest.mark.parametrize("stacked", [False, True])
def test_least_squares(stacked):
    blocks, data = [noise((9, 5), rank) for rank in range(COMM.size)], noise(9 * COMM.size)
    Op = (pylops_mpi.MPIVStack if stacked else pylops_mpi.MPIBlockDiag)([pylops.MatrixMult(blocks[COMM.rank])])
    y = pylops_mpi.DistributedArray.to_dist(data)
    x, info, posterior = ps.least_squares(Op, y, [Op], epsRs=[0.5], epsI=0.3, rtol=1e-11)
    F = np.vstack(blocks) if stacked else sp.block_diag(blocks).toarray()
    assert info == 0
    assert_allclose(x.asarray(), np.linalg.solve(1.25 * F.T @ F + 0.09 * np.eye(F.shape[1]), F.T @ data))
    assert posterior.error() < 1e-8


def stacked_problem():
    blocks, data = [noise((30, 20), rank) for rank in range(COMM.size)], noise(30 * COMM.size)
    Op = pylops_mpi.MPIVStack([pylops.MatrixMult(blocks[COMM.rank])])
    return Op, pylops_mpi.DistributedArray.to_dist(data), np.linalg.lstsq(np.vstack(blocks), data)[0]


def test_a_callback_on_one_rank_ends_a_broadcast_fit_on_all():
    Op, y, _ = stacked_problem()

    def raising(error):
        def callback(x):
            raise error

        return callback if COMM.rank == COMM.size - 1 else None

    assert ps.least_squares(Op, y, callback=raising(StopIteration))[2].message == "stopped by the callback"
    with pytest.raises(KeyError, match="mine"):
        ps.least_squares(Op, y, callback=raising(KeyError("mine")))


def test_a_broadcast_fit_takes_distributed_options_and_names_bad_ones():
    Op, y, truth = stacked_problem()
    start = pylops_mpi.DistributedArray.to_dist(noise(20), partition=pylops_mpi.Partition.BROADCAST)
    M = pylops_mpi.MPILinearOperator(pylops.Diagonal(np.linspace(1, 2, 20)))
    x, info, _ = ps.least_squares(Op, y, x0=start, M=M, xtol=1e-9, quantity=start)
    assert info == 0
    assert_allclose(x.asarray(), truth, atol=1e-6)
    for options, why in [
        ({"x0": noise(20, COMM.rank)}, "x0 must be the same on every rank"),
        ({"Weight": np.ones(y.global_shape)}, "Weight must be an operator"),
        ({"Regs": [Op], "dataregs": [np.ones(y.global_shape)]}, r"dataregs\[0\] must be"),
        ({"y": y * np.nan}, "y contains NaN"),
        ({"y": pylops_mpi.DistributedArray.to_dist(np.ones(7))}, "y does not fit Op"),
    ]:
        with pytest.raises((TypeError, ValueError), match=why):
            ps.least_squares(Op, **{"y": y, **options})
