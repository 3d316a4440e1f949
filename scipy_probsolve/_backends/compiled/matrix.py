"""A sparse matrix, square or not, that is ready for the kernels."""

from array import array
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from ..._arrays import SYMMETRY_ULPS, epsilon
from .. import halves
from . import conversion, tiling
from .caching import Function, inner
from .formats import Bands, Rows, Slices, Tiles, multiply
from .intrinsics import Pointer, Scalar, narrowed
from .lanes import RUN
from .renumbering import Numbering, misses_cache, reaches_far, would_gain
from .tasks import Operands, Program, Task, split_rows
from .team import Team

# In eps, for a row of the product with tiles: the asymmetry of a few entries, and rounding.
MOST_MISMATCH = 8 * SYMMETRY_ULPS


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

    numbering: Numbering | None = None  # of its rows and columns, if it is not the caller's

    def __init__(self, form: Rows | Slices | Tiles | Bands, shape: tuple[int, int], work: int, bounds: array) -> None:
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

    def fastest(self, team: Team, may_copy: bool = True, may_be_banded: bool = True, may_be_tiled: bool = True) -> Self:
        """Convert compressed rows to bands, which are smaller, or else, if `may_copy`, to tiles or slices."""
        rows, (height, width) = self._rows, self.shape
        if not len(rows.values):
            return self
        if may_be_banded and height == width and (bands := conversion.as_bands(rows, self._share(team))):
            return self._in_form(bands)
        if may_copy and may_be_tiled and height == width and (tiled := self._tiled(team)):
            return tiled
        slices = conversion.as_slices(rows, width, self._share(team)) if may_copy else None
        return self._in_form(slices) if slices else self

    def _tiled(self, team: Team) -> Self | None:
        rows = self._rows
        height = tiling.best_height(rows)
        if not height or (height != RUN and misses_cache(rows, height)):  # the mirrors would miss it too
            return None
        if not (found := tiling.as_tiles(rows, height, self._share(team))):
            return None
        tiled, diagonal = self._in_form(found[0]), found[1]
        diagonal[diagonal == 0] = 1  # an isolated node
        mismatch = halves.compare(partial(self.times, team=team), partial(tiled.times, team=team), diagonal)[0]
        return tiled if mismatch <= MOST_MISMATCH * epsilon(diagonal) else None

    def renumbered(self, team: Team) -> Self | None:
        """Return the fastest form of compressed rows in a better order, if theirs scatters neighbours."""
        rows = self._rows
        if not reaches_far(rows):
            return None
        node = tiling.best_height(rows) or 1
        if node == RUN or not would_gain(rows, node) or not (numbering := Numbering.breadth_first(rows, node)):
            return None
        matrix = self.from_rows(numbering.applied(rows, self._share(team)), self.shape[1]).fastest(team)
        matrix.numbering = numbering
        return matrix

    @property
    def _rows(self) -> Rows:
        assert isinstance(self.form, Rows)
        return self.form

    def _share(self, team: Team) -> conversion.Share:
        return partial(team.share, bounds=self.bounds, work=self.work)

    def _in_form(self, form: Slices | Tiles | Bands) -> Self:
        return type(self)(form, self.shape, self.work, self.bounds)

    def task(self, kernel: Function, target: Operands) -> Task:
        """Return the task in which `kernel` gets this matrix and `target`."""
        return Task(kernel, self._operands, target, self.bounds)

    def times(self, x: np.ndarray, team: Team) -> np.ndarray:
        """Return the product with `x`, which is contiguous and of the matrix's dtype."""
        assert len(x) == self.shape[1] and x.flags.c_contiguous
        out = np.empty(self.shape[0], x.dtype)
        team.gather(self.work, len(self.bounds) - 1)
        team.run(Program([self.task(_product, Operands(_Product(x, out)))]))
        return out
