"""The compiled loops in which threads share out the chunks of a task.

The threads meet on a board of 64-bit words. The leader posts a task there and starts a round. Any thread may claim
any chunk, so none waits for one that the system has not scheduled. The chunks' sums are added in order, so no result
depends on the threads.
"""

import numpy as np

from .caching import Compiled, inner
from .intrinsics import Pointer, atomic_add, atomic_load, atomic_max, atomic_swap, call, pointer, yield_processor

MOST_CHUNKS = 128  # enough to balance a few dozen threads
LINE = 16  # words. Slots that different threads write are this far apart, since processors fetch cache lines in pairs

# The words of a task: the addresses of a kernel, of its two operands and of the chunks' bounds, and their number.
KERNEL, FIRST, SECOND, BOUNDS, CHUNKS, TASK_WORDS = range(6)

# The slots of the board. ROUND holds the round's number and its count of chunks in one word, so that a helper that
# comes late never pairs an old round with a new count. Each chunk has a line: its claim, then its two sums.
ROUND, TASK, DISMISSED, THREADS, SCALARS = range(5)
FINISHED, CLAIMS, SUMS = LINE, 2 * LINE, 2
BOARD_WORDS = CLAIMS + LINE * MOST_CHUNKS
NEXT_ROUND = 2 * MOST_CHUNKS

SPINS_BEFORE_YIELDING = 20_000  # some microseconds: about the pause that Python makes between two phases
IDLE_YIELDS = 20_000  # some milliseconds, after which a helper leaves
LEADERS_PATIENCE = 50 * SPINS_BEFORE_YIELDING  # a leader that yields may lose its processor for a whole time slice


@inner
def _sums(address: int, chunk: int) -> int:
    return address + 8 * (CLAIMS + LINE * chunk + SUMS)


@inner
def _run_chunk(address: int, task: Pointer, chunk: int) -> None:
    bounds = pointer(task[BOUNDS], np.int64(0))
    scalars, sums = address + 8 * SCALARS, _sums(address, chunk)
    call(task[KERNEL], (task[FIRST], task[SECOND], scalars, sums, bounds[chunk], bounds[chunk + 1]))


@inner
def _work(address: int, thread: int, round_: int) -> None:
    """Do this thread's own chunks, then take others' from the far end."""
    board = pointer(address, np.int64(0))
    chunks, threads = round_ % NEXT_ROUND, board[THREADS]
    first = thread * chunks // threads
    own, done = (thread + 1) * chunks // threads - first, 0
    for attempt in range(chunks):
        chunk = (first + attempt if attempt < own else first + own - 1 - attempt + chunks) % chunks
        if attempt == own and done:
            if atomic_add(board, FINISHED, done) + done == chunks:
                return
            done = 0
        claim = CLAIMS + LINE * chunk
        if atomic_load(board, claim) < round_ and atomic_max(board, claim, round_) < round_:
            # The round cannot end while this chunk is open, so the task on the board stands still.
            _run_chunk(address, pointer(board[TASK], np.int64(0)), chunk)
            done += 1
    if done:
        atomic_add(board, FINISHED, done)


@Compiled
def lead(address: int, tasks: int, count: int, first: complex, second: complex, third: complex) -> tuple[complex, ...]:
    """Run `count` tasks in turn, all with the same three scalars, and return the two sums of the last."""
    board, scalars = pointer(address, np.int64(0)), pointer(address + 8 * SCALARS, 0j)
    scalars[0], scalars[1], scalars[2] = first, second, third
    chunks = 0
    for at in range(tasks, tasks + 8 * TASK_WORDS * count, 8 * TASK_WORDS):
        task = pointer(at, np.int64(0))
        chunks = task[CHUNKS]
        if chunks == 1 or board[THREADS] == 1:
            for chunk in range(chunks):
                _run_chunk(address, task, chunk)
            continue
        board[TASK], board[FINISHED] = at, 0
        round_ = (board[ROUND] // NEXT_ROUND + 1) * NEXT_ROUND + chunks
        atomic_swap(board, ROUND, round_)
        _work(address, 0, round_)
        waited = 0
        while atomic_load(board, FINISHED) < chunks:
            waited += 1
            if waited > LEADERS_PATIENCE:
                yield_processor()
    one = other = 0j
    for chunk in range(chunks):
        sums = pointer(_sums(address, chunk), 0j)
        one, other = one + sums[0], other + sums[1]
    return one, other


@Compiled
def assist(address: int, thread: int) -> None:
    """Take part in each round, until dismissed or left idle."""
    board, round_, waited = pointer(address, np.int64(0)), 0, 0
    while not atomic_load(board, DISMISSED) and waited < SPINS_BEFORE_YIELDING + IDLE_YIELDS:
        latest = atomic_load(board, ROUND)
        if latest != round_:
            round_, waited = latest, 0
            _work(address, thread, round_)
        waited += 1
        if waited > SPINS_BEFORE_YIELDING:
            yield_processor()
