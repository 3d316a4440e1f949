"""CuPy vectors, with the fused kernels of cuda.cu."""

from functools import cache
from importlib.resources import files
from typing import Any

import cupy
import cupyx
import numpy as np

from .._arrays import Array
from .._operators import DeviceSparse
from .dense import SYMMETRY_ULPS
from .fused import FusedBackend
from .system import System

BLOCK = 256
BLOCKS_PER_PROCESSOR = 8
ENTRIES_PER_LANE = 3  # of a row; with fewer, lanes idle
STEPS_THAT_REPAY_CONVERSION = 50
NULL = np.uint64(0)
C_TYPES = {"f": "float", "d": "double", "F": "complex<float>", "D": "complex<double>"}


@cache
def kernel(name: str, dtype: np.dtype, index_bytes: int, device: int) -> Any:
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
        self.lanes = min(32, 1 << max(share, 1).bit_length() - 1)
        self.blocks = max(1, min(-(-n * self.lanes // BLOCK), BLOCKS_PER_PROCESSOR * processors(self.device)))
        # Kernels write the sums that the loop waits for straight into pinned host memory, which spares a copy.
        self.sums, self.device_sums = (
            cupyx.zeros_pinned((2, self.blocks), system.dtype),
            cupy.empty(2 * self.blocks, system.dtype),
        )
        self.sums_address = np.uint64(self.sums.ctypes.data)
        self.diagonal = system.M.values if system.M is not None and self.cheap_M else NULL
        self.own_q = cupy.empty(n, system.dtype)

    def launch(self, name: str, *arguments: Any) -> None:
        kernel(name, self.system.dtype, self.index_bytes, self.device)((self.blocks,), (BLOCK,), (self.n, *arguments))

    def read_sums(self) -> list[complex]:
        """Wait for the device, and return the two sums that a kernel has left."""
        cupy.cuda.get_current_stream().synchronize()
        return self.sums.sum(axis=1).tolist()

    def run_turn(self, step: complex, gain: float, beta: complex, z: Array) -> None:
        source = (self.r, self.diagonal) if z is None else (cupy.ascontiguousarray(z), NULL)
        self.launch("turn", self.scalar(step), self.scalar(gain), self.scalar(beta), *source, self.p, self.s)

    def run_advance(self, step: complex) -> Any:
        awaited = self.cheap_M and self.basis is None
        self.launch(
            "advance",
            self.scalar(step),
            self.q,
            self.diagonal,
            self.r,
            self.sums_address if awaited else self.device_sums,
        )
        return self.read_sums() if awaited else (self.device_sums[: self.blocks].sum(), None)

    def accept(self, q: Array) -> complex:
        self.q = cupy.ascontiguousarray(q)
        self.launch("dot", self.p, self.q, self.sums_address)
        return self.read_sums()[0]

    def expect(self, steps: float) -> None:
        large = self.csr is not None and self.csr.nnz > 2**21  # smaller ones wait on the host, not on memory
        if large and steps > STEPS_THAT_REPAY_CONVERSION and "bands" not in self.system.cache:
            self.system.cache["bands"] = self.upper_bands(self.csr)

    def observe(self) -> complex:
        self.flush()
        if self.csr is None:
            return super().observe()
        cache, csr, self.q = self.system.cache, self.csr, self.own_q
        if bands := cache.get("bands"):
            self.launch("banded_product", *bands, self.p, self.q, self.sums_address)
        else:
            self.launch(
                "product", np.int32(self.lanes), csr.indptr, csr.indices, csr.data, self.p, self.q, self.sums_address
            )
        return self.read_sums()[0]

    def upper_bands(self, csr: Any) -> tuple[Any, ...] | None:
        """Return the main and upper diagonals, if the matrix is Hermitian and they hold it compactly."""
        n = int(self.n)
        used = cupy.zeros(2 * n + 1, bool)
        self.launch("mark_diagonals", csr.indptr, csr.indices, used)
        offsets = cupy.flatnonzero(used) - n
        count = len(offsets) // 2 + 1
        if len(offsets) * n > 1.5 * csr.nnz or len(offsets) % 2 == 0:
            return None
        on_host = offsets.get()
        if np.any(on_host != -on_host[::-1]):
            return None
        slots = cupy.empty(2 * n + 1, np.int32)
        slots[offsets + n] = cupy.arange(len(offsets), dtype=np.int32)
        bands = cupy.zeros((len(offsets), n), csr.dtype)
        self.launch("fill_diagonals", csr.indptr, csr.indices, csr.data, slots, bands)
        sizes = cupy.sqrt(abs(bands[count - 1])) * float(SYMMETRY_ULPS * np.finfo(csr.dtype).eps) ** 0.5
        matches = [
            _matches(bands[count - 1 + k, : n - d], bands[count - 1 - k, d:], sizes[: n - d], sizes[d:]).all()
            for k, d in enumerate(on_host[count - 1 :].tolist())
        ]
        return (np.int32(count), offsets[count - 1 :], bands[count - 1 :]) if cupy.stack(matches).all() else None


def _matches(upper: Array, lower: Array, row_sizes: Array, column_sizes: Array) -> Array:
    return abs(upper - lower.conj()) <= row_sizes * column_sizes
