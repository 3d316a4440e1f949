"""The threads that help with one solve.

They are plain threads that run `kernels.run` without the GIL, and end with the solve. Numba's own pools are
global to the process, and each of those that every installation has aborts after a fork or under nested use.
"""

import contextlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from . import kernels

ENTRIES_PER_CHUNK = 24_000
MOST_CHUNKS = 128
ENTRIES_THAT_REPAY_A_THREAD = 1_500_000
_compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}


def thread_limit() -> int:
    """Return the threads that the user's settings allow."""
    limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    with contextlib.suppress(ValueError):  # set_num_threads starts Numba's pool; only then is there more to ask
        numba.threading_layer()
        limit = numba.get_num_threads()
    return min(limit, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else limit


def split_rows(n: int, entries: int, pointers: np.ndarray | None) -> np.ndarray:
    """Return the bounds of chunks of equal work. Without row pointers, all rows count alike."""
    if entries < 2 * ENTRIES_PER_CHUNK:
        return np.array([0, n])
    chunks = min(MOST_CHUNKS, 2 * (entries // ENTRIES_PER_CHUNK // 2))
    starts = np.arange(0, n, kernels.WINDOW)
    work = starts * (entries / n) if pointers is None else 2 * starts + pointers[starts].astype(np.intp)
    cuts = np.searchsorted(work + entries / len(starts) / 2, np.arange(1, chunks) * (entries / chunks))
    return np.concatenate([[0], np.minimum(cuts * kernels.WINDOW, n), [n]])


class Team:
    def __init__(self, n: int, nonzeros: int, pointers: np.ndarray | None, dtype: np.dtype, alone: bool) -> None:
        self.entries = 2 * n + nonzeros  # the work of an iteration
        self.bounds = split_rows(n, self.entries, pointers)
        self.chunks = len(self.bounds) - 1
        self.threads = 1 if alone or self.chunks == 1 else min(thread_limit(), self.chunks)
        self.scalars = np.zeros((self.chunks + 1, 128 // dtype.itemsize), dtype)
        self.q = np.empty(n, dtype)  # a product is used up within its step, so columns share one
        self.zero = 0j if dtype.kind == "c" else 0.0
        self.helpers: list[threading.Thread] = []
        self._steps = self._next_look = 0
        self._new_board()

    def _new_board(self) -> None:
        self.board = np.zeros(kernels.CLAIMS + kernels.LINE * self.chunks, np.int64)
        self.board[kernels.THREADS] = 1

    def use(self, matrix: Any, is_final: bool) -> None:
        self.dismiss()
        self.matrix, self.is_final = matrix, is_final
        # Numba would work out the types of all these arrays at each call, which takes as long as a small product.
        kinds = [(part.dtype, part.flags.writeable) if isinstance(part, np.ndarray) else len(part) for part in matrix]
        key = (type(matrix), self.scalars.dtype, *kinds)
        if key not in _compiled:
            arguments = (0, self.zero, self.zero, self.zero, self.board, self.board, self.bounds, self.scalars, matrix)
            _compiled[key] = kernels.run.compile(tuple(map(numba.typeof, arguments)))
        self.run = _compiled[key]

    def gather(self, addresses: np.ndarray) -> None:
        """Note an iteration, and start helpers once the work would repay them or after they have left."""
        self._steps += 1
        if self._steps < self._next_look:
            return
        self._next_look = self._steps + max(1, ENTRIES_THAT_REPAY_A_THREAD // self.entries // 2)
        wanted = min(self.threads, 1 + self._steps * self.entries // ENTRIES_THAT_REPAY_A_THREAD)
        if len(self.helpers) + 1 >= wanted and (not self.helpers or self.helpers[0].is_alive()):
            return
        if self.helpers and not self.helpers[0].is_alive():
            self.dismiss()
        arguments = (self.zero, self.zero, self.zero, addresses, self.board, self.bounds, self.scalars, self.matrix)
        self.board[kernels.THREADS] = wanted
        for thread in range(len(self.helpers) + 1, wanted):
            self.helpers.append(
                threading.Thread(target=self.run, name="scipy_probsolve", args=(kernels.ASSIST * thread, *arguments))
            )
            self.helpers[-1].start()

    def dismiss(self) -> None:
        if self.helpers:
            self.board[kernels.DISMISSED] = 1
            self._new_board()  # a helper that is slow to leave sees no further round
            self.helpers.pop().join(timeout=0.001)
            self.helpers, self._next_look = [], 0

    def share(self, task: Callable[[int, int], Any]) -> list[Any]:
        """Run ``task(low, high)`` on one range of rows for each thread."""
        threads = min(self.threads, 1 + self.entries // ENTRIES_THAT_REPAY_A_THREAD)
        cuts = self.bounds[np.arange(threads + 1) * self.chunks // threads].tolist()
        if threads == 1:
            return [task(*cuts)]
        with ThreadPoolExecutor(threads - 1) as pool:
            others = pool.map(task, cuts[1:-1], cuts[2:])
            return [task(cuts[0], cuts[1]), *others]
