"""The threads that help with one solve.

They are plain threads that run compiled code without the GIL, and end with the solve. Numba's own pools are global to
the process, and each of those that every installation has aborts after a fork or under nested use.
"""

import contextlib
import os
import threading
from array import array
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

import numba

from . import board
from .caching import Function
from .tasks import Program

Result = TypeVar("Result")

WORK_THAT_REPAYS_A_THREAD = 1_500_000  # entries; they take several times as long as starting one
LEAVING_SECONDS = 0.001  # a helper that is running leaves at once, and one that is not is not worth waiting for
CGROUP = Path("/sys/fs/cgroup")
_EMPTY_BOARD = array("q", [int(slot == board.THREADS) for slot in range(board.BOARD_WORDS)])


def thread_limit() -> int:
    """Return the threads that the user's settings, the CPU affinity and a container's quota allow."""
    limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    with contextlib.suppress(ValueError):  # set_num_threads starts Numba's pool; only then is there more to ask
        numba.threading_layer()
        limit = numba.get_num_threads()
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if outermost.isdecimal() and "NUMBA_NUM_THREADS" not in os.environ:  # as in BLAS, the specific setting wins
        limit = min(limit, int(outermost) or limit)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else limit
    return min(limit, allowed, _quota() or limit)


@cache
def _quota() -> int | None:
    """Return the processors that a container may keep busy. joblib knows too, but cannot be imported at shutdown."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroups version 2 and 1
        with contextlib.suppress(OSError, ValueError):  # "max" stands for no quota, and so does −1
            quota, period = map(int, " ".join((CGROUP / name).read_text() for name in names).split())
            return max(1, quota // period) if quota > 0 else None  # rounded down, since a waiting helper spins
    return None


@cache
def _lead() -> Function:
    return board.lead.specialised(0, 0, 0, 0j, 0j, 0j)


def _started(work: Callable[[], object]) -> threading.Thread | None:
    thread = threading.Thread(target=work, name="scipy_probsolve")
    try:
        thread.start()
    except RuntimeError:  # the system has no thread to give, or the interpreter is shutting down
        return None
    return thread


class Team:
    """The calling thread, and helpers that join it once the work so far would have repaid them."""

    def __init__(self, alone: bool = False) -> None:
        if alone:
            self.limit = 1
        self.lead = _lead()  # called with `address`, it runs tasks: see board.py
        self._helpers: list[threading.Thread] = []
        self._work = self._next_look = 0
        self._new_board()

    @cached_property
    def limit(self) -> int:
        return thread_limit()

    def _new_board(self) -> None:
        self._board = _EMPTY_BOARD[:]
        self.address = self._board.buffer_info()[0]

    def _threads_for(self, work: int, chunks: int) -> int:
        threads = min(chunks, 1 + work // WORK_THAT_REPAYS_A_THREAD)
        return threads if threads == 1 else min(threads, self.limit)

    def run(self, program: Program) -> tuple[complex, complex]:
        """Run every task, and return the two sums of the last."""
        return self.lead(self.address, program.address, len(program.tasks), 0j, 0j, 0j)

    def gather(self, work: int, chunks: int) -> None:
        """Hear of work to come. Start helpers if they are due, or have left for want of any."""
        self._work += work
        if self._work < self._next_look:
            return
        if not all(helper.is_alive() for helper in self._helpers):
            self.dismiss()
        self._next_look = self._work + WORK_THAT_REPAYS_A_THREAD // 2
        while len(self._helpers) + 1 < self._threads_for(self._work, chunks):
            self._board[board.THREADS] = len(self._helpers) + 2
            if helper := self._helper(len(self._helpers) + 1):
                self._helpers.append(helper)
            else:
                self.limit = self._board[board.THREADS] = len(self._helpers) + 1

    def _helper(self, number: int) -> threading.Thread | None:
        assist, words = board.assist.specialised(0, 0), self._board  # the thread keeps its board alive
        return _started(lambda: assist(words.buffer_info()[0], number))

    def dismiss(self) -> None:
        if self._board[board.THREADS] > 1:
            self._board[board.DISMISSED] = 1
            helpers, self._helpers, self._next_look = self._helpers, [], 0
            self._new_board()  # a helper that is slow to leave sees no further round
            for helper in helpers[-1:]:
                helper.join(LEAVING_SECONDS)

    def share(self, task: Callable[[int, int], Result], bounds: Sequence[int], work: int) -> list[Result]:
        """Call ``task(low, high)``, which releases the GIL, on ranges of whole chunks that cover all rows."""
        chunks = len(bounds) - 1
        threads = self._threads_for(work, chunks)
        if threads == 1:
            return [task(bounds[0], bounds[-1])]
        self.dismiss()
        cuts = [bounds[i * chunks // threads] for i in range(threads + 1)]
        unclaimed, results, errors = iter(range(threads)), {}, []

        def take_ranges() -> None:
            try:
                for i in unclaimed:
                    results[i] = task(cuts[i], cuts[i + 1])
            except BaseException as error:
                errors.append(error)

        helpers = [_started(take_ranges) for _ in range(threads - 1)]
        take_ranges()
        for helper in filter(None, helpers):
            helper.join()
        if errors:
            raise errors[0]
        return [results[i] for i in range(threads)]
