"""Bounded per-user tables, since anyone can add a key: a mapping that forgets, and a rate limit built on it."""

import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

# More people than are active within a minute on any network, in a few megabytes.
MAX_KEYS = 10_000


class Recent(Generic[K, V]):
    """A mapping that forgets what was put in longest ago once its values weigh more than `capacity`."""

    def __init__(self, capacity: int = MAX_KEYS, weigh: Callable[[V], int] = lambda _: 1) -> None:
        self._room, self._weigh = capacity, weigh
        self._items: OrderedDict[K, V] = OrderedDict()

    def get(self, key: K, default: V) -> V:
        return self._items.get(key, default)

    def pop(self, key: K) -> V | None:
        if key not in self._items:
            return None
        value = self._items.pop(key)
        self._room += self._weigh(value)
        return value

    def put(self, key: K, value: V) -> None:
        self.pop(key)
        self._items[key] = value
        self._room -= self._weigh(value)
        while self._room < 0:
            self.pop(next(iter(self._items)))

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class RateLimit:
    """Allows each key a burst of `per_minute` requests, and that many a minute from then on."""

    def __init__(self, per_minute: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_minute, self._clock = per_minute, clock
        self._allowances: Recent[Hashable, tuple[float, float]] = Recent()  # what was left, and when

    def take(self, key: Hashable) -> float:
        """Count one request and return 0, or refuse it and return the seconds until one would be allowed."""
        now = self._clock()
        left, then = self._allowances.get(key, (self.per_minute, now))
        left = min(self.per_minute, left + (now - then) * self.per_minute / 60)
        allowed = left >= 1
        self._allowances.put(key, (left - 1 if allowed else left, now))
        return 0 if allowed else (1 - left) * 60 / self.per_minute
