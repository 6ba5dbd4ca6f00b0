"""Many scopes, each apart from the others, and the limits that they share."""

from __future__ import annotations

import threading
from dataclasses import asdict, dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from evalbot import Result, Sandbox
from evalbot.definitions.format import DefinitionsError
from evalbot.definitions.loading import Cache, LiveCaches, Rules
from evalbot.definitions.scope import LOAD_SECONDS, Change, Scope
from evalbot.definitions.storage import EMPTY, Memory, Storage, name_of


@dataclass(frozen=True)
class Limits:
    """Reaching one of these refuses new definitions. None of them ever deletes a stored one."""

    file_mb: float = 4  # one scope's file: about 15,000 short entries
    load_seconds: float = LOAD_SECONDS
    scopes: int = 10_000  # that have definitions, on disk or in memory
    disk_mb: float = 1024  # the whole folder, archives too
    archive_mb: float = 32  # one scope's archives, so that one user's resets cannot fill the folder
    memory_only_mb: float = 64  # the text of all the scopes that have no file
    live_scopes: int = 256  # kept loaded; half of a default sandbox's states, which leaves the rest for sessions

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < float("inf"):
                raise ValueError(f"{name} must be a positive number, not {value}")


class Store:
    """With no folder, every scope is kept in memory only. Raises OSError if the folder cannot be made."""

    def __init__(self, box: Sandbox, folder: Path | None, limits: Limits = Limits()) -> None:
        self.limits = limits
        self._rules = Rules(box, limits.file_mb, limits.load_seconds, "<definitions>", chat=True)
        self._storage = Storage(folder, limits.scopes, limits.disk_mb, limits.archive_mb, limits.memory_only_mb)
        self._live = LiveCaches(limits.live_scopes)
        self._lock = threading.Lock()
        # Weak, so that a scope that is not loaded costs nothing once its request is answered.
        self._caches: WeakValueDictionary[tuple[str, bool], Cache] = WeakValueDictionary()

    def scope(self, key: tuple[str, ...], persistent: bool = True) -> Scope:
        """Any strings make a key, and they are compared exactly. A memory-only scope shares nothing with a file."""
        name = name_of(key)
        with self._lock:
            cache = self._caches.get((name, persistent))
            if cache is None:
                cache = self._caches[name, persistent] = Cache(self._rules, self._storage.open(name, persistent), name)
        return Scope(cache, self._storage, self._live)

    def move(self, old_key: tuple[str, ...], new_key: tuple[str, ...]) -> Change:
        """Give a scope a new key. Entries that the new key already has come after its own. Safe to repeat."""
        old, new = self.scope(old_key), self.scope(new_key)
        first, second = sorted((old, new), key=lambda scope: scope.name)  # one order of locking, so no deadlock
        try:
            if old.name != new.name and old.medium.stamp() != EMPTY:
                with first.medium.locked(), second.medium.locked():
                    self._storage.move(old.medium, new.medium)
        except DefinitionsError as error:
            return Change(Result("rejected", error=str(error)))
        except OSError as error:
            return Change(Result("rejected", error=f"cannot move the definitions: {error.strerror}"))
        old.release()
        new.release()
        return Change(Result("ok"))

    def forget(self, key: tuple[str, ...]) -> None:
        """End the memory-only scope with this key: even a definition that is still running is not kept."""
        scope = self.scope(key, persistent=False)
        assert isinstance(scope.medium, Memory)
        with self._lock:
            self._storage.discard(scope.medium)
            self._caches.pop((scope.name, False), None)
        scope.release()

    def close(self) -> None:
        """Free every state. The files need no closing."""
        with self._lock:
            caches = list(self._caches.values())
        for cache in caches:
            cache.release()
