"""Many scopes, each apart from the others, and the limits that they share."""

from __future__ import annotations

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from evalbot import Result
from evalbot.definitions.folder import Folder, name_of
from evalbot.definitions.format import add_entry, parse
from evalbot.definitions.limits import Limits
from evalbot.definitions.media import EMPTY, File, Memory, size_of
from evalbot.definitions.outcomes import DefinitionsError, Outcome, Skipped
from evalbot.definitions.scope import MB, Keeper, Scope

if TYPE_CHECKING:
    from evalbot import Sandbox

log = logging.getLogger(__name__)

LIVE_TEXT_BYTES = 64 * MB  # the parsed files of live scopes take a few times this in the trusted process
RECOUNT_SECONDS = 10  # how long other processes' files can go unnoticed; counting 10,000 takes too long to do each time


class Store:
    """With no folder, every scope is kept in memory only. Raises OSError if the folder cannot be made."""

    def __init__(self, box: Sandbox, folder: Path | None, limits: Limits = Limits()) -> None:  # noqa: B008 - frozen
        self.limits = limits
        self._box = box
        self._folder = None if folder is None else Folder(Path(folder))
        self._keeper = _SharedKeeper(self._folder, limits)
        self._lock = threading.Lock()
        # Weak, so that a scope with no definitions costs nothing once its request is answered.
        self._scopes: WeakValueDictionary[tuple[tuple[str, ...], bool], Scope] = WeakValueDictionary()

    def scope(self, key: tuple[str, ...], persistent: bool = True) -> Scope:
        """Any strings make a key, and they are compared exactly. A memory-only scope shares nothing with a file."""
        with self._lock:
            scope = self._scopes.get((key, persistent))
            if scope is None:
                name = name_of(key)
                medium = self._folder.file(name) if persistent and self._folder else Memory()
                scope = self._scopes[key, persistent] = Scope(self._box, medium, self._keeper, name, chat=True)
            return scope

    def move(self, old_key: tuple[str, ...], new_key: tuple[str, ...]) -> Outcome:
        """Give a scope a new key. Entries that the new key already has come after its own. Safe to repeat."""
        old, new = self.scope(old_key), self.scope(new_key)
        first, second = sorted((old, new), key=lambda scope: scope.name)  # one order of locking, so no deadlock
        try:
            if old is not new and old.medium.stamp() != EMPTY:
                with first.medium.locked(), second.medium.locked():
                    _move(old.medium, new.medium)
        except DefinitionsError as error:
            return Outcome(Result("rejected", error=str(error)))
        except OSError as error:
            return Outcome(Result("rejected", error=f"cannot move the definitions: {error.strerror}"))
        for scope in old, new:
            scope.release()
            self._keeper.used(scope)
        return Outcome(Result("ok"))

    def forget(self, key: tuple[str, ...]) -> None:
        """End the memory-only scope with this key: even a definition that is still running is not kept."""
        with self._lock:
            scope = self._scopes.pop((key, False), None)
        if scope is not None and isinstance(scope.medium, Memory):
            scope.medium.close()
            scope.release()
            self._keeper.used(scope)

    def close(self) -> None:
        """Free every state. The files need no closing."""
        with self._lock:
            scopes = list(self._scopes.values())
        for scope in scopes:
            scope.release()


def _move(old: File | Memory, new: File | Memory) -> None:
    if old.stamp() == EMPTY:  # another mover was quicker
        return
    if later := parse(new.read(-1)[1]).entries:
        document = parse(old.read(-1)[1])
        additions = []
        for entry in later:
            if entry.fault:
                raise DefinitionsError(entry.fault)
            _, data, document = addition = add_entry(document, entry)
            additions.append((addition.offset, data))
        old.write(additions[0][0], b"".join(data for _, data in additions))
    if isinstance(old, File) and isinstance(new, File):
        old.move_to(new)
    else:
        new.write(0, old.read(-1)[1])
        old.write(0, b"")


class _SharedKeeper(Keeper):
    def __init__(self, folder: Folder | None, limits: Limits) -> None:
        self.file_mb, self.load_seconds = limits.file_mb, limits.load_seconds
        self._folder = folder
        self._limits = limits
        self._lock = threading.Lock()  # for the next three; never held during I/O
        self._live: OrderedDict[Scope, int] = OrderedDict()  # with their sizes, least recently used first
        self._live_bytes = 0
        self._in_memory: set[Scope] = set()  # holds those that have definitions and nowhere else to keep them
        self._writing = threading.Lock()  # for the next three
        self._files = self._disk_bytes = 0
        self._recount_at = 0.0

    def used(self, scope: Scope) -> None:
        idle = []
        with self._lock:
            if not scope.persistent:
                (self._in_memory.discard if scope.medium.stamp() == EMPTY else self._in_memory.add)(scope)
            self._live_bytes -= self._live.pop(scope, 0)
            if size := scope.size:
                self._live[scope] = size
                self._live_bytes += size
            while len(self._live) > self._limits.live_scopes or (
                self._live_bytes > LIVE_TEXT_BYTES and len(self._live) > 1
            ):
                oldest, size = self._live.popitem(last=False)
                self._live_bytes -= size
                idle.append(oldest)
        for oldest in idle:
            oldest.release()

    @contextmanager
    def room(self, scope: Scope, growth: int) -> Iterator[None]:
        is_new = scope.medium.stamp() == EMPTY
        with self._writing:
            if time.monotonic() > self._recount_at or self._refusal(scope, growth, is_new):
                self._files, self._disk_bytes = self._folder.usage() if self._folder else (0, 0)
                self._recount_at = time.monotonic() + RECOUNT_SECONDS
                if refusal := self._refusal(scope, growth, is_new):
                    log.warning("%s: %s", scope.name, refusal)
                    raise DefinitionsError(refusal)
            yield
            if scope.persistent:
                self._files += is_new
                self._disk_bytes += growth
            else:
                with self._lock:
                    self._in_memory.add(scope)

    def _refusal(self, scope: Scope, growth: int, is_new: bool) -> str | None:
        limits = self._limits
        with self._lock:
            in_memory = [] if scope.persistent else list(self._in_memory)
            count = self._files + len(self._in_memory)
        if is_new and count >= limits.scopes:
            return f"{limits.scopes} channels and chats have definitions already, which is the limit"
        if scope.persistent and self._disk_bytes + growth > limits.disk_mb * MB:
            return f"all definitions together would pass their limit of {limits.disk_mb:g} MB on disk"
        held = sum(size_of(other.medium.stamp()) for other in in_memory)
        if not scope.persistent and held + growth > limits.memory_only_mb * MB:
            return f"all definitions together would pass their limit of {limits.memory_only_mb:g} MB in memory"
        return None

    def report(self, scope: Scope, skipped: Skipped) -> None:
        log.warning("%s: skipped %s: %r", scope.name, skipped.entry.label, skipped.reason)

    def archive(self, scope: Scope) -> None:
        if self._folder is None or isinstance(scope.medium, Memory):
            scope.medium.write(0, b"")
            return
        archived = self._folder.archived_bytes(scope.name)
        if archived and archived + size_of(scope.medium.stamp()) > self._limits.archive_mb * MB:
            raise DefinitionsError(
                f"the archives of earlier resets are at their limit of {self._limits.archive_mb:g} MB:"
                " ask whoever runs the bot to clear them"
            )
        scope.medium.move_to(self._folder.new_archive(scope.name))
