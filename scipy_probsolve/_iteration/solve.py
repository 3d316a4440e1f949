"""A solve: its right-hand sides, stepped until each has stopped."""

from collections.abc import Callable, Sequence

from .column import Column
from .sweeps import Sweep, one_by_one


class Solve:
    def __init__(self, columns: Sequence[Column], sweep: Sweep = one_by_one) -> None:
        self.columns, self.sweep = columns, sweep

    def running(self) -> list[Column]:
        return [column for column in self.columns if column.record.info is None]

    def step(self) -> bool:
        """Move every running column one step on, and tell whether any x has moved."""
        running = self.running()
        before = sum(len(column.record.norms) for column in running)
        if running:
            self.sweep(running)
        return sum(len(column.record.norms) for column in running) > before

    def halt(self, why: str) -> None:
        for column in self.running():
            column.halt(why)

    def run(self, watch: Callable[[], None] | None = None) -> None:
        """Step to the end. `watch` is called after each step, and may raise StopIteration."""
        distributed = any(column.system.space.distributed for column in self.columns)  # another rank may watch
        try:
            if watch is None and self.sweep is one_by_one and not distributed:
                # Nobody sees the order, so each column has the cache to itself.
                for column in self.columns:
                    record, step = column.record, column.step
                    while record.info is None:
                        step()
            else:
                self._run_watched(watch)
        finally:
            self.rest()

    def rest(self) -> None:
        for column in self.columns:
            column.rest()

    def _run_watched(self, watch: Callable[[], None] | None) -> None:
        if not self.columns:
            return
        space, stop = self.columns[0].system.space, "stopped by the callback"
        try:
            while self.running():
                if self.step() and watch is not None:
                    try:
                        watch()
                    except Exception as error:
                        space.defer(error)
            space.total(0.0)  # raises what the last call deferred
        except StopIteration:
            self.halt(stop)
