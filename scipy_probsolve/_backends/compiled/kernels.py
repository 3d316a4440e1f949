"""The fused CPU kernels, and the loop in which threads share them out.

All compiled code is in this one file, because Numba's cache notices a change only in the file of the
function that was called. Indices are unsigned, which spares a test for negative ones at each access.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import carray, uintp
from numba.extending import overload, register_jitable

from .intrinsics import LANES, atomic_add, atomic_load, atomic_max, lane_sums, pointer, yield_processor

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
OPTIONS: Any = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy"}
inner = register_jitable(**OPTIONS)


def entry(function: Any) -> Any:
    try:
        return numba.njit(nogil=True, cache=True, **OPTIONS)(function)
    except RuntimeError:  # no folder is writable, not even the user's cache
        return numba.njit(nogil=True, **OPTIONS)(function)


# Storage formats, and q = A p over a range of rows. Each product returns its share of pᴴq.

WINDOW = 128  # rows that `Slices` sorts together; every range starts at a multiple of it
AHEAD, ENTRIES_IN_CACHE = 1024, 2_500_000  # prefetching gains 15% from main memory, and costs 10% from cache


class External(NamedTuple):
    """No matrix: the caller has put the product in q."""

    unused: tuple[int] = (0,)


class Rows(NamedTuple):
    """Compressed sparse rows, in the caller's own arrays."""

    pointers: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class Slices(NamedTuple):
    """Rows of like length, interleaved four at a time: four independent sums, and few mispredicted branches."""

    pointers: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    rows: np.ndarray  # the row of each lane, counted from the start of its window


class Bands(NamedTuple):
    """The main and upper diagonals of a Hermitian matrix. No indices, and each value serves twice."""

    offsets: tuple[int, ...]  # a tuple, so that the loop over it unrolls
    values: np.ndarray


def _external(matrix: Any, p: Any, q: Any, low: Any, high: Any) -> Any:
    total = q.dtype.type(0)
    for i in range(low, high):
        total += np.conj(p[i]) * q[i]
    return total


def _rows(matrix: Any, p: Any, q: Any, low: Any, high: Any) -> Any:
    pointers, columns, values = matrix
    total = q.dtype.type(0)
    for i in range(low, high):
        value = q.dtype.type(0)
        k, end = uintp(pointers[i]), uintp(pointers[i + uintp(1)])
        while k < end:
            value += values[k] * p[columns[k]]
            k += uintp(1)
        q[i] = value
        total += np.conj(p[i]) * value
    return total


def _slices(matrix: Any, p: Any, q: Any, low: Any, high: Any) -> Any:
    pointers, columns, values, rows = matrix
    ahead = AHEAD if len(values) > ENTRIES_IN_CACHE else 0
    total = q.dtype.type(0)
    for lane in range(np.intp(low), np.intp(high), LANES):
        group, window = uintp(lane) // uintp(LANES), uintp(lane) - uintp(lane) % uintp(WINDOW)
        sums = lane_sums(values, columns, p, pointers[group], pointers[group + uintp(1)], ahead)
        for j in range(LANES):
            if uintp(lane + j) < high:
                row = window + uintp(rows[uintp(lane + j)])
                q[row] = sums[j]
                total += np.conj(p[row]) * sums[j]
    return total


def _bands(matrix: Any, p: Any, q: Any, low: Any, high: Any) -> Any:
    offsets, values = matrix
    n, reach = uintp(len(p)), uintp(offsets[-1])
    first = min(max(low, reach), high)
    last = max(min(high, n - reach), first)
    total = q.dtype.type(0)
    for i in range(first, last):
        value = values[0, i] * p[i]
        for k in range(len(offsets)):
            d = uintp(offsets[k])
            value += values[k + 1, i] * p[i + d] + np.conj(values[k + 1, i - d]) * p[i - d]
        q[i] = value
        total += np.conj(p[i]) * value
    for start, stop in ((low, first), (last, high)):  # rows where some diagonal leaves the matrix
        for i in range(start, stop):
            value = values[0, i] * p[i]
            for k in range(len(offsets)):
                d = uintp(offsets[k])
                if i + d < n:
                    value += values[k + 1, i] * p[i + d]
                if i >= d:
                    value += np.conj(values[k + 1, i - d]) * p[i - d]
            q[i] = value
            total += np.conj(p[i]) * value
    return total


def product(matrix: Any, p: Any, q: Any, low: Any, high: Any) -> Any:
    raise NotImplementedError("only compiled code calls this")


@overload(product, jit_options=OPTIONS)
def _product_for(matrix: Any, p: Any, q: Any, low: Any, high: Any) -> Any:
    return {External: _external, Rows: _rows, Slices: _slices, Bands: _bands}[matrix.instance_class]


# The vector phases.


@inner
def _turn(step: Any, gain: Any, beta: Any, z: Any, m: Any, p: Any, s: Any, low: Any, high: Any) -> None:
    for i in range(low, high):
        old = p[i]
        s[i] += step * old
        p[i] = gain * (m[i] * z[i] if len(m) else z[i]) + beta * old


@inner
def _advance(step: Any, q: Any, m: Any, r: Any, low: Any, high: Any) -> Any:
    square = rho = r.dtype.type(0)
    for i in range(low, high):
        value = r[i] - step * q[i]
        r[i] = value
        size = np.conj(value) * value
        square += size
        rho += m[i] * size if len(m) else size
    return square, rho


# Sharing the work. Rows are cut into chunks that depend on the matrix alone, and the chunks' sums are added in
# order, so no result depends on the threads. Any thread may claim any chunk, so none waits for one that the
# system has not scheduled. Slots of `board` that different threads write are a cache line apart.

TURN, PRODUCT, ADVANCE, ASSIST = 1, 2, 4, 8
R, P, S, Q, Z, M, VECTORS = range(7)  # slots that hold the addresses of the vectors
PHASE, ROUND, DISMISSED, THREADS = 8, 9, 10, 11
FINISHED, CLAIMS, LINE = 24, 40, 16
SPINS_BEFORE_YIELDING = 20_000
IDLE_YIELDS = 20_000  # after which a helper leaves: some milliseconds


@inner
def _work(thread: int, round_: int, board: Any, bounds: Any, scalars: Any, matrix: Any) -> None:
    """Do this thread's own chunks, then take others' from the far end."""
    chunks, threads, n = len(bounds) - 1, board[THREADS], bounds[-1]
    first, own = thread * chunks // threads, (thread + 1) * chunks // threads - thread * chunks // threads
    done = 0
    for attempt in range(chunks):
        chunk = first + attempt if attempt < own else (first + own - 1 - attempt + chunks) % chunks
        if attempt == own and done:
            if atomic_add(board, FINISHED, done) + done >= round_ * chunks:
                return
            done = 0
        claim = CLAIMS + LINE * chunk
        if atomic_load(board, claim) >= round_ or atomic_max(board, claim, round_) >= round_:
            continue
        # The round cannot end while this chunk is open, so its phase and vectors stand still.
        low, high, phase = uintp(bounds[chunk]), uintp(bounds[chunk + 1]), board[PHASE]
        step, gain, beta = scalars[chunks, 0], scalars[chunks, 1], scalars[chunks, 2]
        p, q = carray(pointer(board[P], scalars), n), carray(pointer(board[Q], scalars), n)
        m = carray(pointer(board[M], scalars), n if board[M] else 0)
        if phase == TURN:
            z, s = carray(pointer(board[Z], scalars), n), carray(pointer(board[S], scalars), n)
            _turn(step, gain, beta, z, m, p, s, low, high)
        elif phase == PRODUCT:
            scalars[chunk, 0] = product(matrix, p, q, low, high)
        else:
            scalars[chunk, 0], scalars[chunk, 1] = _advance(
                step, q, m, carray(pointer(board[R], scalars), n), low, high
            )
        done += 1
    if done:
        atomic_add(board, FINISHED, done)


@entry
def run(
    phases: int, step: Any, gain: Any, beta: Any, addresses: Any, board: Any, bounds: Any, scalars: Any, matrix: Any
) -> Any:
    """Lead the given phases and return the last one's two sums, or with ASSIST·thread, help until dismissed."""
    chunks, thread = len(bounds) - 1, phases // ASSIST
    if not thread:
        for slot in range(VECTORS):
            board[slot] = addresses[slot]
        scalars[chunks, 0], scalars[chunks, 1], scalars[chunks, 2] = step, gain, beta
    round_ = 0
    while phases:
        waited = 0
        if thread:
            while atomic_load(board, ROUND) == round_:
                waited += 1
                if waited > SPINS_BEFORE_YIELDING:
                    yield_processor()
                if atomic_load(board, DISMISSED) or waited > SPINS_BEFORE_YIELDING + IDLE_YIELDS:
                    return 0.0 * step, 0.0 * step
            round_ = atomic_load(board, ROUND)
        else:
            board[PHASE] = phases & -phases
            phases -= board[PHASE]
            round_ = atomic_add(board, ROUND, 1) + 1
        _work(thread, round_, board, bounds, scalars, matrix)
        while not thread and atomic_load(board, FINISHED) < round_ * chunks:
            waited += 1
            if waited > 50 * SPINS_BEFORE_YIELDING:
                yield_processor()
    first = second = 0.0 * beta
    for chunk in range(chunks):
        first += scalars[chunk, 0]
        second += scalars[chunk, 1]
    return first, second


@entry
def point(addresses: Any, slot: int, vector: Any) -> None:
    addresses[slot] = vector.ctypes.data


# Conversions from compressed rows.

FILLED, UNKNOWN_DIAGONAL, INEXACT, NOT_HERMITIAN = range(4)


@entry
def mark_diagonals(pointers: Any, columns: Any, chosen: Any, used: Any) -> None:
    for i in chosen:
        for k in range(uintp(pointers[i]), uintp(pointers[i + 1])):
            used[uintp(abs(np.intp(columns[k]) - i))] = True


@entry
def fill_bands(rows: Any, offsets: Any, bands: Any, tolerance: float, low: int, high: int, filled_from: int) -> int:
    """Fill rows of `bands`, and compare each entry under the diagonal with its mirror in a filled row.

    `offsets` lists every diagonal in increasing order, the lower ones too.
    """
    pointers, columns, values = rows
    count, middle = uintp(len(offsets)), uintp(len(offsets) // 2)
    row = np.zeros(count, values.dtype)
    for i in range(low, high):
        slot = uintp(0)
        for k in range(uintp(pointers[i]), uintp(pointers[i + 1])):
            offset = np.intp(columns[k]) - i
            if slot == count or offsets[slot] > offset:  # the columns are not sorted
                slot = uintp(0)
            while offsets[slot] != offset:
                slot += uintp(1)
                if slot == count:
                    return UNKNOWN_DIAGONAL
            row[slot] += values[k]
            slot += uintp(1)
        for d in range(middle + uintp(1)):
            bands[d, uintp(i)] = row[middle + d]
            if bands[d, uintp(i)] != row[middle + d]:
                return INEXACT
            lower, j = row[middle - d], i - offsets[middle + d]
            row[middle + d] = row[middle - d] = 0
            if j >= filled_from and lower != np.conj(bands[d, uintp(j)]):
                size = np.sqrt(abs(bands[0, i])) * np.sqrt(abs(bands[0, j]))
                if not abs(lower - np.conj(bands[d, j])) <= tolerance * size:
                    return NOT_HERMITIAN
    return FILLED


@inner
def _length(pointers: Any, row: int) -> Any:
    return np.intp(pointers[row + 1]) - np.intp(pointers[row])


@entry
def sort_windows(pointers: Any, rows: Any, widths: Any, low: int, high: int) -> None:
    """Order the rows of each window by falling length, and note the entries in each slice."""
    starts = np.empty(257, np.intp)
    for window in range(low, high, WINDOW):
        end = min(window + WINDOW, high)
        starts[:] = 0
        for i in range(window, end):
            starts[256 - min(_length(pointers, i), 255)] += 1
        for length in range(256):
            starts[length + 1] += starts[length]
        for i in range(window, end):
            length = _length(pointers, i)
            lane = window + starts[255 - min(length, 255)]
            starts[255 - min(length, 255)] += 1
            rows[lane] = i - window
            widths[lane // LANES] = max(widths[lane // LANES], LANES * length)


@entry
def fill_slices(source: Any, slices: Any, low: int, high: int) -> None:
    """Copy rows into their lanes. The padding is the zero that the arrays already hold."""
    pointers, columns, values = source
    for lane in range(uintp(low), uintp(high)):
        row = lane - lane % uintp(WINDOW) + uintp(slices.rows[lane])
        at = uintp(slices.pointers[lane // uintp(LANES)]) + lane % uintp(LANES)
        for k in range(uintp(pointers[row]), uintp(pointers[row + uintp(1)])):
            slices.columns[at], slices.values[at] = columns[k], values[k]
            at += uintp(LANES)
