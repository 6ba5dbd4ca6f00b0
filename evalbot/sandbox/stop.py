"""Ending an evaluation from outside."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Stop:
    """Give it to an evaluation, and call set() from any thread to end that evaluation."""

    def __init__(self) -> None:
        self._is_set = False
        self._watchers: list[Callable[[], object]] = []

    def set(self) -> None:
        self._is_set = True
        for watcher in self._watchers.copy():
            watcher()

    def is_set(self) -> bool:
        return self._is_set

    def watch(self, watcher: Callable[[], object]) -> None:
        """Call `watcher`, perhaps twice, when this is set or if it already is."""
        self._watchers.append(watcher)
        if self._is_set:
            watcher()

    def unwatch(self, watcher: Callable[[], object]) -> None:
        self._watchers.remove(watcher)
