"""Reading from a sparse matrix what its unknowns are: how they form nodes, and which vector is smoothest."""

import numpy as np
import scipy.sparse as sp

BLOCK_SIZES = (6, 5, 4, 3, 2)  # the largest first, since its divisors fit too; shells have six unknowns at a node
SAMPLED, GOLDEN = 48, 0.6180339887  # nodes; multiples of the golden ratio fall in step with no grid
LONGEST_SAMPLED = 1000  # entries; a longer row is a hub's, and says nothing of the rest
SHARED_NEIGHBOURS = 0.97  # of a node's neighbours that each of its rows must reach; a scalar stencil has about 2/3
SOME = 0.3  # of the rows; in a body with two unknowns at a node, half have the same neighbours as the next row
SMOOTH = 0.02  # of the diagonal: a vector that a typical row takes under this is smooth enough
RELAXATIONS = 20  # sweeps, which fit a vector to the scales of the rows nearby


def sample(count: int, size: int = SAMPLED) -> np.ndarray:
    return np.unique((np.arange(size) * GOLDEN % 1 * count).astype(np.intp))


def _entries(A: sp.csr_array, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each entry of `rows` which of them it is in, and where it is stored."""
    starts = A.indptr[rows].astype(np.intp)
    lengths = np.minimum(A.indptr[rows + 1] - starts, LONGEST_SAMPLED)
    owners = np.repeat(np.arange(len(rows)), lengths)
    return owners, np.arange(len(owners)) + (starts - np.cumsum(lengths) + lengths)[owners]


def _forms_nodes(A: sp.csr_array, size: int, interleaved: bool) -> bool:
    """Tell whether the rows of each node reach the same nodes."""
    count = A.shape[0] // size
    nodes, within = sample(count)[:, None], np.arange(size)
    rows = (nodes * size + within if interleaved else nodes + within * count).ravel()
    owners, at = _entries(A, rows)
    columns = A.indices[at].astype(np.int64)
    if not interleaved and np.mean(columns // count != owners % size) < SOME:  # as any grid's far rows look alike
        return False
    reached = columns // size if interleaved else columns % count
    by_row, by_node = (len(np.unique(owner * count + reached)) for owner in (owners, owners // size))
    return by_row >= SHARED_NEIGHBOURS * size * by_node


def block_size(A: sp.csr_array) -> int:
    """Return how many consecutive unknowns form a node."""
    n = A.shape[0]
    if A.nnz < 3 * n:
        return 2 if n and n % 2 == 0 and _forms_nodes(A, 2, True) else 1
    return next((size for size in BLOCK_SIZES if n % size == 0 and _forms_nodes(A, size, True)), 1)


def components(A: sp.csr_array) -> np.ndarray:
    n = A.shape[0]
    if (size := block_size(A)) > 1:
        return np.tile(np.arange(size, dtype=np.uint8), n // size)
    for size in (3, 2):  # all of one displacement may come before all of the next
        if n % size == 0 and n and _forms_nodes(A, size, False):
            return np.repeat(np.arange(size, dtype=np.uint8), n // size)
    if n > 1 and A.nnz > 3 * n:
        rows = sample(n - 1)
        if np.mean(np.all(_extremes(A[rows]) == _extremes(A[rows + 1]), axis=0)) > SOME:
            return _of_uneven_nodes(A)
    return np.zeros(n, np.uint8)


def nodes(components: np.ndarray) -> np.ndarray:
    """Return the number of each unknown's node."""
    count = int(components.max(initial=0)) + 1
    if count > 1 and np.all(np.diff(components.astype(int)) >= 0):
        return np.arange(len(components)) % (len(components) // count)
    return np.cumsum(np.append(0, np.diff(components.astype(int)) <= 0))


def _extremes(A: sp.csr_array) -> np.ndarray:
    starts, columns = A.indptr[:-1], np.append(A.indices[: A.nnz], A.indices[A.nnz - 1 : A.nnz] if A.nnz else 0)
    return np.array([np.minimum.reduceat(columns, starts), np.maximum.reduceat(columns, starts)])


def _of_uneven_nodes(A: sp.csr_array) -> np.ndarray:
    """Some nodes have lost unknowns, as on rollers. Rows with the same first and last neighbour form a node."""
    n = A.shape[0]
    starts = np.flatnonzero(np.append(True, np.any(np.diff(_extremes(A)), axis=0)))
    sizes = np.diff(np.append(starts, n))
    size = int(np.argmax(np.bincount(sizes, sizes)))
    if size not in BLOCK_SIZES:
        return np.zeros(n, np.uint8)
    found, unknown = np.arange(n) - np.repeat(starts, sizes), np.flatnonzero(np.repeat(sizes != size, sizes))
    found[unknown] = size
    for _ in range(3):  # a row sums to zero over each other component, and to minus its diagonal over its own
        pulls = -(A[unknown] @ (found[:, None] == np.arange(size))).real
        is_plain = pulls.max(axis=1) > SMOOTH * A.diagonal()[unknown].real
        found[unknown[is_plain]], unknown = pulls.argmax(axis=1)[is_plain], unknown[~is_plain]
    return (found % size).astype(np.uint8)


def roughness(A: sp.csr_array, diagonal: np.ndarray, components: np.ndarray, vector: np.ndarray) -> float:
    """Return what a typical row makes of `vector` within its own component, over what its diagonal does."""
    rows = sample(A.shape[0], 5 * SAMPLED)
    owners, at = _entries(A, rows)
    columns, sums = A.indices[at], np.zeros(len(rows), np.result_type(A.dtype, vector.dtype))
    np.add.at(sums, owners, A.data[at] * vector[columns] * (components[columns] == components[rows][owners]))
    return float(np.sort(abs(sums / vector[rows]) / diagonal[rows])[len(rows) // 2])


def smoothest(A: sp.csr_array, diagonal: np.ndarray, components: np.ndarray) -> np.ndarray:
    """Return a vector with no zero that A nearly takes to zero. It is constant unless the rows have been rescaled."""
    ones = np.ones(len(diagonal))
    if (usual := roughness(A, diagonal, components, ones)) < SMOOTH:
        return ones
    guess = 1 / np.sqrt(diagonal)
    if not components.any():
        sizes = abs(sp.csr_array((A.data.copy(), A.indices.copy(), A.indptr.copy()), A.shape))
        for _ in range(RELAXATIONS):
            guess = sizes @ guess / (2 * diagonal)
            guess = np.maximum(guess, SMOOTH * np.max(guess * diagonal**0.5) / diagonal**0.5)
        guess = guess * _phases(A, sizes)
    return guess if roughness(A, diagonal, components, guess) < usual / 2 else ones


def _phases(A: sp.csr_array, graph: sp.csr_array) -> np.ndarray:
    """Return the signs, or complex phases, that make the couplings along a spanning tree negative."""
    phases, nodes = np.ones(A.shape[0], A.dtype), np.arange(A.shape[0])
    parents = sp.csgraph.breadth_first_order(graph, int(np.argmax(np.diff(A.indptr))))[1]
    parents = np.where(parents < 0, nodes, parents)
    couplings = A[nodes, parents]
    np.divide(-couplings, abs(couplings), out=phases, where=(parents != nodes) & (couplings != 0))
    while np.any(parents != parents[parents]):
        phases, parents = phases * phases[parents], parents[parents]
    return phases
