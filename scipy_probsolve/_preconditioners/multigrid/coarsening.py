"""Choosing the unknowns of the next level: from one smooth vector for each component, or from several vectors."""

from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from ..._backends.compiled.formats import Rows
from ..._backends.compiled.team import Team
from . import prolongation
from .aggregation import aggregate
from .rows import as_csr, as_rows, height, sharing
from .scaling import Scaled

INDEPENDENT = 1e-10  # an eigenvalue of the vectors' Gram matrix on an aggregate; with less, one of them is left out
NODAL_DAMPING = 1.6  # of the step that smooths P, on a matrix whose eigenvalues are under 1 and mostly far under


class Coarser(NamedTuple):
    P: Rows
    coarsening: "Coarsening"  # of the next level
    representatives: np.ndarray  # an unknown of this level for each of the next


class ByComponents(NamedTuple):
    smooth: np.ndarray
    components: np.ndarray

    def coarsen(self, level: Scaled, is_smoothed: bool, team: Team) -> Coarser:
        share = sharing(level.matrix, team)
        aggregates = aggregate(level.matrix, level.smooth, self.components, share)
        P, smooth = prolongation.smoothed(level.matrix, level.smooth, self.components, aggregates, is_smoothed, share)
        following = ByComponents(smooth.astype(level.scale.dtype, copy=False), self.components[aggregates.roots])
        return Coarser(P, following, aggregates.roots)


class ByNodes(NamedTuple):
    """Whole nodes are grouped, and each group gets an unknown for each vector, such as the rigid motions."""

    vectors: np.ndarray
    nodes: np.ndarray  # that of each unknown

    @property
    def smooth(self) -> np.ndarray:
        return np.ones(len(self.nodes), self.vectors.dtype)

    def coarsen(self, level: Scaled, is_smoothed: bool, team: Team) -> Coarser:
        n, k = self.vectors.shape
        A = as_csr(level.matrix, n)
        groups = self._groups(A, team)[self.nodes]
        kept = np.flatnonzero(groups >= 0)
        groups, vectors = groups[kept], (self.vectors / level.scale[:, None])[kept]
        count = int(groups.max(initial=-1)) + 1
        members = sp.csr_array((np.ones(len(kept)), (groups, np.arange(len(kept)))), shape=(count, len(kept)))
        grams = (members @ (vectors.conj()[:, :, None] * vectors[:, None, :]).reshape(-1, k * k)).reshape(-1, k, k)
        sizes = np.sqrt(grams.diagonal(axis1=1, axis2=2).real)
        sizes[sizes == 0] = 1
        values, bases = np.linalg.eigh(grams / sizes[:, :, None] / sizes[:, None, :])
        is_used, roots = values > INDEPENDENT, np.sqrt(np.maximum(values, INDEPENDENT))
        entries = np.einsum("ia,iab->ib", vectors, (bases / sizes[:, :, None] / roots[:, None, :])[groups])
        positions = np.repeat(kept, k), (groups[:, None] * k + np.arange(k)).ravel()
        P = sp.csr_array((entries.ravel().astype(A.dtype), positions), shape=(n, count * k))[:, is_used.ravel()]
        if is_smoothed:
            P = P - (A @ P) * NODAL_DAMPING
        owners, representatives = np.nonzero(is_used)[0], np.empty(count, np.intp)
        representatives[groups] = kept
        following = ByNodes((roots[:, :, None] * bases.conj().mT * sizes[:, None, :])[is_used], owners)
        return Coarser(as_rows(P, A.dtype), following, representatives[owners])

    def _groups(self, A: sp.csr_array, team: Team) -> np.ndarray:
        """Aggregate the graph of the nodes, in which a coupling is the norm of a block."""
        n = len(self.nodes)
        owners = sp.csr_array((np.ones(n, np.float32), self.nodes, np.arange(n + 1)))
        graph = sp.csr_array(owners.T @ (sp.csr_array((abs(A.data) ** 2, A.indices, A.indptr), A.shape) @ owners))
        is_own = graph.indices == np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
        graph.data = np.sqrt(graph.data) * np.where(is_own, 1, -1)
        rows = as_rows(graph, A.dtype)
        return aggregate(rows, np.ones(height(rows)), np.zeros(height(rows), np.uint8), sharing(rows, team)).of


Coarsening: TypeAlias = ByComponents | ByNodes
