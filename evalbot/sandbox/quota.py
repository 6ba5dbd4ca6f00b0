"""The bounds on a whole sandbox: how many evaluations run at once, and how many states are kept."""

from __future__ import annotations

import threading
from collections import deque, namedtuple
from time import monotonic

from evalbot.sandbox.errors import SandboxBusy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.sandbox.state import State
    from evalbot.sandbox.stop import Stop

_LEAST_STATE_BYTES = 4 << 20  # so that a small state's ups and downs never matter, even when the quota is full


class Stats(namedtuple("Stats", "running waiting states state_bytes")):
    running: int
    waiting: int
    states: int
    state_bytes: int


class RunQueue:
    """Lets a few evaluations run at once. The others wait, in order."""

    def __init__(self, most: float) -> None:
        self._most = most
        self._lock = threading.Lock()
        self._threads: set[int] = set()  # that hold a place
        self.running = 0
        self.waiting: deque[threading.Event] = deque()

    def place(self, stop: Stop) -> _Place:
        """Use it with `with`. A caller that is stopped goes ahead at once, and must then run nothing."""
        return _Place(self, stop, is_shared=threading.get_ident() in self._threads)

    def resume(self, stop: Stop) -> None:
        """Wait for a place. It has to be left even if this raises."""
        self._threads.add(threading.get_ident())
        with self._lock:
            if self.running < self._most:
                self.running += 1
                return
            self.waiting.append(called := threading.Event())
        stop.watch(called.set)
        try:
            called.wait()
        finally:
            stop.unwatch(called.set)
            with self._lock:
                if called in self.waiting:
                    self.waiting.remove(called)
                    self.running += 1

    def leave(self) -> None:
        self._threads.discard(threading.get_ident())
        with self._lock:
            if self.waiting and self.running <= self._most:
                self.waiting.popleft().set()
            else:
                self.running -= 1


class _Place:
    """A host function that evaluates would wait for itself, so it shares the place that its thread has."""

    def __init__(self, queue: RunQueue, stop: Stop, is_shared: bool) -> None:
        self._queue, self._stop, self._is_shared = queue, stop, is_shared

    def __enter__(self) -> None:
        if not self._is_shared:
            try:
                self._queue.resume(self._stop)
            except BaseException:
                self._queue.leave()
                raise

    def __exit__(self, *exception: object) -> None:
        if not self._is_shared:
            self._queue.leave()


class StateQuota:
    """Counts parked processes and their memory, and drops the states that can be rebuilt when it runs short."""

    def __init__(self, max_states: float, max_bytes: float) -> None:
        self._max_states, self._max_bytes = max_states, max_bytes
        self._lock = threading.RLock()
        self.bytes = 0
        self.sizes: dict[object, int] = {}
        self._evictable: dict[State, float] = {}  # when each was last used, the longest idle first

    def admit(self, holder: object, size: int, replacing: State | None = None) -> None:
        """`replacing` is about to be closed, so its share counts as free. What needs no more than that always fits."""
        size = max(size, _LEAST_STATE_BYTES)
        with self._lock:
            freed = [self.sizes[old] for old in {holder, replacing} if old in self.sizes]
            while (not freed and len(self.sizes) >= self._max_states) or (
                size > sum(freed) and self.bytes - sum(freed) + size > self._max_bytes
            ):
                idlest = next((state for state in self._evictable if state not in (holder, replacing)), None)
                if idlest is None:
                    raise SandboxBusy(
                        f"no room for another state: the limit is {self._max_states} states "
                        f"and {self._max_bytes / 2**20:g} MB in all"
                    )
                idlest.close()
            self.bytes += size - self.sizes.get(holder, 0)
            self.sizes[holder] = size

    def resize(self, holder: object, size: int) -> bool:
        """A hostile state can grow each time that it forks. False if it has outgrown the quota, and must be closed."""
        with self._lock:
            try:
                if size > self.sizes.get(holder, size) + _LEAST_STATE_BYTES:  # any state may gain a little
                    self.admit(holder, size)
            except SandboxBusy:
                return False
        return True

    def release(self, holder: object) -> None:
        with self._lock:
            self.bytes -= self.sizes.pop(holder, 0)
            self._evictable.pop(holder, None)  # type: ignore[call-overload]

    def mark_used(self, state: State, *, evictable: bool = False) -> None:
        with self._lock:
            if self._evictable.pop(state, None) or evictable:
                self._evictable[state] = monotonic()

    def drop_idle(self, seconds: float) -> None:
        with self._lock:
            for state, last_used in list(self._evictable.items()):
                if monotonic() - last_used < seconds:
                    break
                state.close()
