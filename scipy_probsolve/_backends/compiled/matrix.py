"""A sparse matrix, square or not, that is ready for the kernels."""

from array import array
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from . import conversion
from .caching import Function, inner
from .formats import Bands, Rows, Slices, multiply
from .intrinsics import Pointer, Scalar, narrowed
from .tasks import Operands, Program, Task, split_rows
from .team import Team


class _Product(NamedTuple):
    x: np.ndarray
    out: np.ndarray

    def finish(self, row: int, value: Scalar) -> Scalar:
        self.out[row] = value
        return narrowed(0j, self.x)


@inner
def _product(matrix: Rows, target: _Product, scalars: Pointer, low: int, high: int) -> tuple[Scalar, Scalar]:
    return multiply(matrix, target.x, target, low, high), 0.0


class PreparedMatrix:
    """It is never changed, so solves and threads may share it. Its chunks depend on the matrix alone."""

    def __init__(self, form: Rows | Slices | Bands, shape: tuple[int, int], work: int, bounds: array) -> None:
        self.form, self.shape, self.work, self.bounds = form, shape, work, bounds
        self._operands = Operands(form)

    @classmethod
    def from_csr(cls, csr: sp.csr_array) -> Self:
        """View the matrix's own arrays."""
        return cls.from_rows(Rows(*map(np.ascontiguousarray, (csr.indptr, csr.indices, csr.data))), csr.shape[1])

    @classmethod
    def from_rows(cls, rows: Rows, width: int) -> Self:
        height = len(rows.pointers) - 1
        work = 2 * height + len(rows.values)
        return cls(rows, (height, width), work, split_rows(height, work, rows.pointers))

    def fastest(self, team: Team, may_copy: bool = True, may_be_banded: bool = True) -> Self:
        """Convert compressed rows to bands, which are smaller, or else to slices, if `may_copy` allows their size."""
        assert isinstance(self.form, Rows)
        if not len(self.form.values):
            return self
        share = partial(team.share, bounds=self.bounds, work=self.work)
        bands = conversion.as_bands(self.form, share) if may_be_banded and self.shape[0] == self.shape[1] else None
        form = bands or (conversion.as_slices(self.form, self.shape[1], share) if may_copy else None)
        return self if form is None else type(self)(form, self.shape, self.work, self.bounds)

    def task(self, kernel: Function, target: Operands) -> Task:
        """Return the task in which `kernel` gets this matrix and `target`."""
        return Task(kernel, self._operands, target, self.bounds)

    def apply_into(self, x: np.ndarray, out: np.ndarray, team: Team) -> None:
        """Set `out` to the product with `x`. Both are contiguous, and of the matrix's dtype."""
        assert (len(out), len(x)) == self.shape and x.flags.c_contiguous and out.flags.c_contiguous
        team.gather(self.work, len(self.bounds) - 1)
        team.run(Program([self.task(_product, Operands(_Product(x, out)))]))
