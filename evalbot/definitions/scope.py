"""The commands on one channel's, chat's or file's definitions. Each changes both the file and the state, or neither."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple
from unicodedata import normalize

from evalbot import Result, SandboxBusy, StateLost
from evalbot.definitions.format import Addition, DefinitionsError, Document, Entry, add_entry, normalized, take_back
from evalbot.definitions.loading import (
    ATTEMPTS,
    UNSTABLE,
    Cache,
    LiveCaches,
    Loaded,
    Rules,
    Skipped,
    View,
    bind,
    load,
    names_in,
)
from evalbot.definitions.storage import EMPTY, MB, File, Storage, StorageFull
from evalbot.protocol.messages import Define, FindUsers, Inspect

if TYPE_CHECKING:
    from evalbot import Sandbox, State, Stop
    from evalbot.protocol.messages import Request

LOAD_SECONDS = 30  # what one scope's entries may take in all by default, since its first request waits for them
LONE_FILE_MB = 16  # the limit on a file that is in no store
AUTHOR_CHARACTERS = 130  # Telegram's longest first and last name
NAMES_CHARACTERS = 100_000  # of one entry, since they are stored with it; `from sympy import *` takes a tenth
FORK_SECONDS = 0.05  # of a definition's measured time, at most this is overhead that a reload does not pay


class Change(NamedTuple):
    """What a command did to the definitions. Unless it is `ok`, it did nothing. Its text is users' text."""

    result: Result  # of the code, or `rejected` with the reason for a refusal
    entry: Entry | None = None  # the one added or taken back
    names: tuple[str, ...] = ()  # that were defined or undefined, or that the entry taken back had
    used_by: tuple[str, ...] = ()  # definitions that still use a name that was just deleted
    broken: tuple[Skipped, ...] = ()  # later entries that fail after a revert, or would after a refused undo

    @property
    def ok(self) -> bool:
        return self.result.ok


def open_file(box: Sandbox, path: str | os.PathLike[str], *, missing_ok: bool = False) -> Scope:
    """The definitions in one file, without chat's guards. If hand-written code in it fails, so does every request."""
    name = os.fspath(path)
    rules = Rules(box, LONE_FILE_MB, LOAD_SECONDS, name, chat=False)
    return Scope(Cache(rules, File(name, 0o666, missing_ok), name), None, LiveCaches(1))


class Scope:
    """Get one from `Store.scope` or `open_file`. Nothing is read or run until it is first used.

    A command runs its code without the file's lock, so that slow or failing code delays nobody. If another writer
    got in first, it runs again, and then holds the lock.
    """

    def __init__(self, cache: Cache, storage: Storage | None, live: LiveCaches) -> None:
        self.medium, self.name = cache.medium, cache.name
        self.persistent = isinstance(cache.medium, File)  # or else it is kept in memory only
        self._cache, self._rules, self._storage, self._live = cache, cache.rules, storage, live

    def ask(self, request: Request, *, stop: Stop | None = None) -> Result:
        """Answer any request in a throw-away child of the scope's state. Costs one stat if the file is unchanged."""
        for _ in range(ATTEMPTS):
            try:
                loaded = self._current().loaded
                return loaded.failure or self._rules.box.send(request, loaded.state, stop=stop)
            except DefinitionsError as error:
                return _refusal(error)
            except StateLost:
                self._cache.lose(loaded)
        return Result("crashed", error=UNSTABLE)

    def load(self) -> Result:
        """Load now, and say whether that worked. Skipped entries do not count against it."""
        try:
            return self._current().loaded.failure or Result("ok")
        except DefinitionsError as error:
            return _refusal(error)

    def names(self) -> dict[str, Entry]:
        """Each defined name and its entry, oldest first. Raises DefinitionsError if the file cannot be loaded.

        A scope from `open_file` knows only the names that its entries record, and not those of hand-written code.
        """
        loaded = self._current().loaded
        if loaded.failure:
            raise DefinitionsError(loaded.failure.error)
        return dict(loaded.names)

    def skipped(self) -> tuple[Skipped, ...]:
        """The entries that do not load. Raises DefinitionsError if the file cannot be read."""
        return self._current().skipped

    def take_unreported(self) -> tuple[Skipped, ...]:
        """The skipped entries that have not been handed out before. Never waits."""
        taken, self._cache.unreported = self._cache.unreported, []
        return tuple(taken)

    def take_state(self) -> State | None:
        """Hand over the loaded state, for a session to start from and close. None stands for the base state."""
        self.names()
        with self._cache.lock:
            state, self._cache.view = self._cache.view.loaded.state, View()
        return state

    def release(self) -> None:
        """Free the state and the text until they are next needed."""
        self._cache.release()
        self._live.touch(self._cache)

    def define(
        self,
        code: str,
        *,
        author: str = "",
        owner: str = "",
        repair: bool = False,
        escaped_newlines: bool = False,
        stop: Stop | None = None,
    ) -> Change:
        """Run `code` and, only if it succeeds, keep it. It is on disk when this returns `ok`."""
        # The base state reads the code, so that no earlier definition can change its text or hide its names.
        read = self._rules.box.send(Inspect(normalized(code), repair, escaped_newlines), stop=stop)
        if not read.ok:
            return Change(read)
        draft = _draft(normalized(read.data.code), author, owner)
        change = self._add(draft._replace(binds=names_in(read.data.binds), deletes=names_in(read.data.deletes)), stop)
        change.result.read_as = read.read_as
        return change

    def undefine(self, name: str, *, author: str = "", owner: str = "") -> Change:
        """Append `del name`, and say which definitions still use the name."""
        name = normalize("NFKC", name.strip())  # as Python reads identifiers
        try:
            if name not in self.names():
                raise DefinitionsError(f"{name[:80]} is not defined here")
        except DefinitionsError as error:
            return Change(_refusal(error))
        found = self.ask(FindUsers(name))
        change = self._add(_draft(f"del {name}", author, owner)._replace(deletes=(name,)), None)
        if not change.ok:
            return change
        users = dict.fromkeys(names_in(found.data.names) if found.ok else ())
        defined = self._cache.view.loaded.names
        return change._replace(names=(name,), used_by=tuple(user for user in users if user in defined))

    def undo(self, *, author: str = "", owner: str) -> Change:
        """Take back the owner's last entry, unless a later one would then fail."""
        try:
            with ExitStack() as lock:
                for attempt in range(ATTEMPTS):
                    view = self._current()
                    entry = next((e for e in reversed(view.document.entries) if owner and e.owner == owner), None)
                    if entry is None:
                        raise DefinitionsError("you have no entry here to take back")
                    addition = take_back(view.document, entry, author[:AUTHOR_CHARACTERS], owner, _now())
                    loaded = load(self._rules, addition.document.entries)
                    if loaded.failure:
                        return Change(loaded.failure, entry)
                    if broken := _newly_skipped(view.loaded, loaded):
                        loaded.close()
                        why = f"without {entry.label}, {broken[0].entry.label} would fail: {broken[0].reason}"
                        return Change(Result("rejected", error=why), entry, broken=broken)
                    if self._commit(view, addition, loaded, None if attempt else lock):
                        return Change(Result("ok"), entry, entry.binds or entry.deletes)
        except DefinitionsError as error:
            return Change(_refusal(error))
        return Change(Result("crashed", error=UNSTABLE))

    def revert(self, number: int, *, author: str = "", owner: str = "") -> Change:
        """Take back any entry, whatever then fails. The old state is not needed, so no entry can prevent this."""
        try:
            with ExitStack() as lock:
                for attempt in range(ATTEMPTS):
                    view = self._cache.read()
                    entry = _numbered(view.document, number)
                    addition = take_back(view.document, entry, author[:AUTHOR_CHARACTERS], owner, _now())
                    if self._commit(view, addition, None, None if attempt else lock):
                        break
                else:
                    return Change(Result("crashed", error=UNSTABLE))
        except DefinitionsError as error:
            return Change(_refusal(error))
        try:
            broken = tuple(s for s in _newly_skipped(view.loaded, self._current().loaded) if s.entry.line > entry.line)
        except (DefinitionsError, SandboxBusy):  # the revert stands; the next request will load
            broken = ()
        told = set(broken)
        self._cache.unreported = [skipped for skipped in self._cache.unreported if skipped not in told]
        return Change(Result("ok"), entry, entry.binds or entry.deletes, broken=broken)

    def reset(self) -> Change:
        """Start afresh. The old file, which need not be readable, goes to the store's archive."""
        try:
            if self._storage is None:
                raise DefinitionsError("only a store's scopes can be reset")
            with self.medium.locked(), self._cache.lock:
                if self.medium.stamp() != EMPTY:
                    self._storage.archive(self.medium, self.name)
                self._cache.clear()
        except DefinitionsError as error:
            return Change(_refusal(error))
        except OSError as error:
            return Change(_refusal(self._cache.cannot("write", error)))
        self._live.touch(self._cache)
        return Change(Result("ok"))

    def _current(self) -> View:
        view = self._cache.current()
        self._live.touch(self._cache)
        return view

    def _add(self, draft: Entry, stop: Stop | None) -> Change:
        try:
            with ExitStack() as lock:
                is_locked = False
                for _ in range(ATTEMPTS):
                    view = self._current()
                    if view.loaded.failure:
                        return Change(Result(**vars(view.loaded.failure)))
                    number = self._append(view.document, draft).document.last_number  # so a full file runs nothing
                    request = Define(draft.code, number, draft.seed, checked=self._rules.chat)
                    try:
                        result, state = self._rules.box.advance(
                            request, view.loaded.state, evictable=self._rules.chat, stop=stop
                        )
                    except StateLost:
                        self._cache.lose(view.loaded)
                        continue
                    if state is None:
                        return Change(result)
                    try:
                        addition, loaded = self._record(view, draft, result, state)
                    except BaseException:
                        state.close()
                        raise
                    if self._commit(view, addition, loaded, None if is_locked else lock):
                        entry = loaded.entries[-1]
                        done = Result("ok", output=result.output, seconds=result.seconds)
                        return Change(done, entry, tuple(name for name in entry.binds if name in loaded.names))
                    is_locked = True
        except DefinitionsError as error:
            return Change(_refusal(error))
        return Change(Result("crashed", error=UNSTABLE))

    def _record(self, view: View, draft: Entry, result: Result, state: State) -> tuple[Addition, Loaded]:
        """What a definition that has run adds to the file and to the loaded names, if it is within the limits."""
        old, reply = view.loaded, result.data
        binds = tuple(dict.fromkeys(draft.binds + names_in(reply.bound)))
        if reply.bound is None or sum(map(len, binds)) > NAMES_CHARACTERS:
            raise DefinitionsError("that binds more names than one definition may")
        seconds = old.seconds + max(result.seconds - FORK_SECONDS, min(result.seconds, reply.seconds), 0)
        if seconds > self._rules.load_seconds:
            raise DefinitionsError(f"the definitions would take more than {self._rules.load_seconds:g} s to load")
        addition = self._append(view.document, draft._replace(binds=binds))
        names = dict(old.names)
        bind(names, addition.document.entries[-1], binds)
        for name in names_in(reply.absent):
            names.pop(name, None)
        return addition, Loaded(addition.document.entries, names, state, old.skipped, seconds)

    def _append(self, document: Document, entry: Entry) -> Addition:
        addition = add_entry(document, entry)
        if addition.document.size > self._rules.file_mb * MB:
            raise DefinitionsError(f"the definitions would pass their size limit of {self._rules.file_mb:g} MB")
        return addition

    def _commit(self, view: View, addition: Addition, loaded: Loaded | None, lock: ExitStack | None) -> bool:
        """Write the addition and switch to `loaded`, unless the file has changed since `view`; then close `loaded`.

        The file's lock is taken and left in `lock`. None means that the caller has it already.
        """
        try:
            if lock:
                lock.enter_context(self.medium.locked())
            with self._cache.lock:
                if self.medium.stamp() != view.stamp:
                    return False
                # Taking back is how a full scope is mended, so the storage's limits do not apply to it.
                if self._storage and addition.document.last_number > view.document.last_number:
                    stamp = self._storage.write(self.medium, addition.offset, addition.data)
                else:
                    stamp = self.medium.write(addition.offset, addition.data)
                self._cache.install(View(stamp, addition.document, loaded or self._cache.view.loaded))
                loaded = None
        except StorageFull as error:
            self._cache.warn(str(error))
            raise
        except OSError as error:
            raise self._cache.cannot("write", error) from None
        finally:
            if loaded:
                loaded.close()
        self._live.touch(self._cache)
        return True


def _numbered(document: Document, number: int) -> Entry:
    if not 1 <= number <= document.last_number:
        raise DefinitionsError("there is no entry with that number here")
    entry = next((entry for entry in reversed(document.entries) if entry.number == number), None)
    if entry is None:
        raise DefinitionsError(f"entry {number} has already been taken back")
    return entry


def _newly_skipped(before: Loaded, after: Loaded) -> tuple[Skipped, ...]:
    failing = {skipped.entry for skipped in before.skipped}
    return tuple(skipped for skipped in after.skipped if skipped.entry not in failing)


def _draft(code: str, author: str, owner: str) -> Entry:
    seed = int.from_bytes(os.urandom(4))  # the widest that numpy.random.seed takes
    return Entry(0, 0, code, author[:AUTHOR_CHARACTERS], owner, _now(), seed, edited=False)


def _refusal(error: DefinitionsError) -> Result:
    return Result("rejected", error=str(error))


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
