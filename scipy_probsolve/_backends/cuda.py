"""CuPy vectors, with the fused kernels of cuda.cu."""

from functools import cache
from importlib.resources import files

import cupy
import cupyx
import numpy as np
from cupyx.scipy.sparse import csr_matrix

from .._arrays import SYMMETRY_ULPS, Array
from .._operators import DeviceSparse
from .costs import MOST_BAND_PADDING
from .fused import FusedBackend
from .system import System

BLOCK, BLOCKS_PER_PROCESSOR = 256, 8  # together they fill a multiprocessor with its 2,048 threads
WARP = 32  # threads that can add up a row without shared memory
ENTRIES_PER_LANE = 3  # of a row; with fewer, lanes idle
NULL = np.uint64(0)
C_TYPES = {"f": "float", "d": "double", "F": "complex<float>", "D": "complex<double>"}


@cache
def kernel(name: str, dtype: np.dtype, index_bytes: int, device: int) -> cupy.RawKernel:
    header = (
        "#include <cupy/complex.cuh>\n"
        f"#define BLOCK {BLOCK}\ntypedef {C_TYPES[dtype.char]} T;\n"
        f"typedef {'int' if index_bytes == 4 else 'long long'} I;\n"
    )
    return cupy.RawModule(code=header + files(__package__).joinpath("cuda.cu").read_text()).get_function(name)


@cache
def processors(device: int) -> int:
    return cupy.cuda.Device(device).attributes["MultiProcessorCount"]


class CudaBackend(FusedBackend):
    def __init__(self, system: System) -> None:
        super().__init__(system)
        n, self.scalar = system.space.size, system.dtype.type
        self.n, self.device = np.int64(n), cupy.cuda.Device().id
        self.csr = system.A.matrix if isinstance(system.A, DeviceSparse) else None
        self.index_bytes = 4 if self.csr is None else self.csr.indices.itemsize
        share = 0 if self.csr is None else self.csr.nnz // (max(n, 1) * ENTRIES_PER_LANE)
        self.lanes = min(WARP, 1 << max(share, 1).bit_length() - 1)
        self.blocks = max(1, min(-(-n * self.lanes // BLOCK), BLOCKS_PER_PROCESSOR * processors(self.device)))
        # Kernels write the sums that the loop waits for straight into pinned host memory, which spares a copy.
        self.sums, self.device_sums = (
            cupyx.zeros_pinned((2, self.blocks), system.dtype),
            cupy.empty(2 * self.blocks, system.dtype),
        )
        self.sums_address = np.uint64(self.sums.ctypes.data)
        self.diagonal = NULL if system.diagonal_M is None else system.diagonal_M
        self.own_q = cupy.empty(n, system.dtype)

    def launch(self, name: str, *arguments: Array) -> None:
        kernel(name, self.system.dtype, self.index_bytes, self.device)((self.blocks,), (BLOCK,), (self.n, *arguments))

    def read_sums(self) -> tuple[complex, complex]:
        """Wait for the device, and return the two sums that a kernel has left."""
        cupy.cuda.get_current_stream().synchronize()
        first, second = self.sums.sum(axis=1).tolist()
        return first, second

    def run_turn(self, alpha: complex, gain: float, beta: complex, z: Array) -> None:
        source = (self.r, self.diagonal) if z is None else (cupy.ascontiguousarray(z), NULL)
        self.launch("turn", self.scalar(alpha), self.scalar(gain), self.scalar(beta), *source, self.p, self.s)

    def run_advance(self, alpha: complex) -> tuple[Array, Array]:
        sums = self.device_sums if self.needs_z else self.sums_address
        self.launch("advance", self.scalar(alpha), self.q, self.diagonal, self.r, sums)
        return (self.device_sums[: self.blocks].sum(), None) if self.needs_z else self.read_sums()

    def expect(self, steps: float) -> bool:
        memo = self.system.memo
        if memo.converted is None and self.csr is not None:
            if not self.system.cost.conversion_repays(steps + memo.steps, on_gpu=True):
                return True
            memo.converted = self.upper_bands(self.csr)
        return False

    def multiply(self, product: Array = None) -> complex:
        self.flush()
        csr, self.q = self.csr, self.own_q
        if csr is None:
            self.q = cupy.ascontiguousarray(self.system.times(self.p) if product is None else product)
            self.launch("dot", self.p, self.q, self.sums_address)
        elif bands := self.system.memo.converted:
            self.launch("banded_product", *bands, self.p, self.q, self.sums_address)
        else:
            self.launch(
                "product", np.int32(self.lanes), csr.indptr, csr.indices, csr.data, self.p, self.q, self.sums_address
            )
        return self.read_sums()[0]

    def upper_bands(self, csr: csr_matrix) -> tuple[Array, ...]:
        """Return the main and upper diagonals, if the matrix is Hermitian and they hold it compactly; else ()."""
        n = int(self.n)
        used = cupy.zeros(2 * n + 1, bool)
        self.launch("mark_diagonals", csr.indptr, csr.indices, used)
        offsets = cupy.flatnonzero(used) - n
        count = len(offsets) // 2 + 1
        if len(offsets) * n > MOST_BAND_PADDING * csr.nnz or len(offsets) % 2 == 0:
            return ()
        on_host = offsets.get()
        if np.any(on_host != -on_host[::-1]):
            return ()
        slots = cupy.empty(2 * n + 1, np.int32)
        slots[offsets + n] = cupy.arange(len(offsets), dtype=np.int32)
        bands = cupy.zeros((len(offsets), n), csr.dtype)
        self.launch("fill_diagonals", csr.indptr, csr.indices, csr.data, slots, bands)
        sizes = cupy.sqrt(abs(bands[count - 1])) * float(SYMMETRY_ULPS * np.finfo(csr.dtype).eps) ** 0.5
        matches = [
            _matches(bands[count - 1 + k, : n - d], bands[count - 1 - k, d:], sizes[: n - d], sizes[d:]).all()
            for k, d in enumerate(on_host[count - 1 :].tolist())
        ]
        return (np.int32(count), offsets[count - 1 :], bands[count - 1 :]) if cupy.stack(matches).all() else ()


def _matches(upper: Array, lower: Array, row_sizes: Array, column_sizes: Array) -> Array:
    return abs(upper - lower.conj()) <= row_sizes * column_sizes
