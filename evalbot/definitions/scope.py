"""One channel's, chat's or file's definitions: keeps a state in step with the file, and changes both or neither."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING

from evalbot import Result, SandboxBusy, StateLost
from evalbot.definitions import changes
from evalbot.definitions.changes import Change, View
from evalbot.definitions.format import Addition, Document, parse
from evalbot.definitions.loading import Loaded, Rules, load
from evalbot.definitions.media import EMPTY, File, Memory
from evalbot.definitions.outcomes import DefinitionsError, Entry, Outcome, Skipped

if TYPE_CHECKING:
    from evalbot import Sandbox, State, Stop
    from evalbot.protocol.messages import Request

MB = 2**20
ATTEMPTS = 4  # a state can be evicted, or an editor can save, between any two steps; but not time after time
RETRY_SECONDS = 60  # a load that failed as a whole is not repeated for every request
_UNSTABLE = "the definitions' process or file kept changing; try again"


class Keeper:
    """What a scope asks of whoever holds it. This one holds a lone file; a Store's holds many."""

    file_mb: float = 16
    load_seconds: float = 30

    def room(self, scope: Scope, growth: int) -> AbstractContextManager[object]:
        """Surrounds a write that adds so many bytes, or refuses it."""
        return nullcontext()

    def used(self, scope: Scope) -> None:
        pass

    def report(self, scope: Scope, skipped: Skipped) -> None:
        pass

    def archive(self, scope: Scope) -> None:
        """Leave the scope's medium empty. It is locked."""
        raise DefinitionsError("only a store's scopes can be reset")


def open_file(box: Sandbox, path: str | os.PathLike[str], *, missing_ok: bool = False) -> Scope:
    """The definitions in one file, without chat's guards. If hand-written code in it fails, so does every request."""
    return Scope(box, File(os.fspath(path), 0o666, missing_ok), Keeper(), os.fspath(path), chat=False)


class Scope:
    """Get one from `Store.scope` or `open_file`. Nothing is read or run until it is first used."""

    def __init__(self, box: Sandbox, medium: File | Memory, keeper: Keeper, name: str, *, chat: bool) -> None:
        self.medium = medium
        self.name = name
        filename = "<definitions>" if chat else name
        self._rules = Rules(box, keeper.load_seconds, filename, chat)
        self._keeper = keeper
        self._lock = threading.Lock()  # held to replace `_view`; never while somebody's new code runs
        self._view = _blank()
        self._retry_at = 0.0
        self._reported: set[tuple[int, str]] = set()
        self._unreported: list[Skipped] = []

    @property
    def persistent(self) -> bool:
        """False if the definitions are kept in memory only."""
        return isinstance(self.medium, File)

    @property
    def size(self) -> int:
        """Bytes of the file that are held in memory now."""
        return self._view.document.size

    def ask(self, request: Request, *, stop: Stop | None = None) -> Result:
        """Answer any request in a throw-away child of the scope's state. Costs one stat if the file is unchanged."""
        for _ in range(ATTEMPTS):
            try:
                loaded = self._current().loaded
            except DefinitionsError as error:
                return self._refusal(error)
            try:
                return loaded.failure or self._rules.box.send(request, loaded.state, stop=stop)
            except StateLost:
                self._lose(loaded)
        return Result("crashed", error=_UNSTABLE)

    def load(self) -> Result:
        """Load now, and say whether that worked. Skipped entries do not count against it."""
        try:
            return self._current().loaded.failure or Result("ok")
        except DefinitionsError as error:
            return self._refusal(error)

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
        return _skipped_in(self._current())

    def take_unreported(self) -> tuple[Skipped, ...]:
        """The skipped entries that have not been handed out before. Never waits."""
        taken, self._unreported = self._unreported, []
        return tuple(taken)

    def take_state(self) -> State | None:
        """Hand over the loaded state, for a session to start from and close. None stands for the base state."""
        self.names()
        with self._lock:
            state, self._view = self._view.loaded.state, _blank()
        return state

    def release(self) -> None:
        """Free the state and the text until they are next needed, unless they are being replaced right now."""
        if self._lock.acquire(blocking=False):
            try:
                self._install(_blank())
            finally:
                self._lock.release()

    def define(
        self,
        code: str,
        *,
        author: str = "",
        owner: str = "",
        repair: bool = False,
        escaped_newlines: bool = False,
        stop: Stop | None = None,
    ) -> Outcome:
        """Run `code` and, only if it succeeds, keep it. It is on disk when this returns `ok`."""
        reading = {"repair": repair, "escaped_newlines": escaped_newlines}
        inspected, draft = changes.inspect(self._rules, code, reading, author, owner, stop)
        if draft is None:
            return Outcome(inspected)
        room = self._keeper.file_mb * MB
        return self._change(lambda view: changes.define(self._rules, view, draft, inspected.read_as, room, stop))

    def undefine(self, name: str, *, author: str = "", owner: str = "") -> Outcome:
        """Append `del name`, and say which definitions still use the name."""
        room = self._keeper.file_mb * MB
        return self._change(lambda view: changes.undefine(self._rules, view, name, author, owner, room))

    def undo(self, *, author: str = "", owner: str) -> Outcome:
        """Take back the owner's last entry, unless a later one would then fail."""
        return self._change(lambda view: changes.undo(self._rules, view, author, owner))

    def revert(self, number: int, *, author: str = "", owner: str = "") -> Outcome:
        """Take back any entry, whatever then fails. The old state is not needed, so no entry can prevent this."""
        failing = {skipped.entry for skipped in self._view.loaded.skipped}
        outcome = self._change(lambda view: changes.revert(view, number, author, owner), self._read)
        if not outcome.ok or outcome.entry is None:
            return outcome
        try:
            skipped = self._current().loaded.skipped
        except (DefinitionsError, SandboxBusy):  # the revert stands; the next request will load
            return outcome
        broken = tuple(s for s in skipped if s.entry not in failing and s.entry.line > outcome.entry.line)
        told = set(broken)
        self._unreported = [s for s in self._unreported if s not in told]
        return outcome._replace(broken=broken)

    def reset(self) -> Outcome:
        """Start afresh. The old file, which need not be readable, goes to the store's archive."""
        try:
            with self.medium.locked(), self._lock:
                if self.medium.stamp() != EMPTY:
                    self._keeper.archive(self)
                self._install(_blank())
                self._reported, self._unreported = set(), []
        except (DefinitionsError, OSError) as error:
            return Outcome(self._refusal(error))
        self._keeper.used(self)
        return Outcome(Result("ok"))

    def _change(self, prepare: Callable[[View], Change], look: Callable[[], View] | None = None) -> Outcome:
        """Prepare without the file's lock, so that failing code delays nobody. If outrun, do it again with the lock."""
        with ExitStack() as held:
            locked = False
            for _ in range(ATTEMPTS):
                try:
                    view = (look or self._current)()
                    change = prepare(view)
                except StateLost:
                    self._lose(view.loaded)
                    continue
                except DefinitionsError as error:
                    return Outcome(self._refusal(error))
                if change.addition is None:
                    return change.outcome
                try:
                    if not locked:
                        held.enter_context(self.medium.locked())
                        locked = True
                    if self._commit(view, change.addition, change.loaded):
                        self._keeper.used(self)
                        return change.outcome
                except (DefinitionsError, OSError) as error:
                    return Outcome(self._refusal(error))
                finally:
                    if change.loaded and change.loaded.state and change.loaded is not self._view.loaded:
                        change.loaded.state.close()
        return Outcome(Result("crashed", error=_UNSTABLE))

    def _commit(self, view: View, addition: Addition, loaded: Loaded | None) -> bool:
        with self._lock:
            if self.medium.stamp() != view.stamp:
                return False
            # Taking back is how a full scope is mended, so it is never refused. It happens once to an entry at most.
            adds_entry = addition.document.last_number > view.document.last_number
            growth = addition.document.size - view.document.size
            with self._keeper.room(self, growth) if adds_entry else nullcontext():
                stamp = self.medium.write(addition.offset, addition.data)
            self._install(View(stamp, addition.document, loaded or self._view.loaded))
        return True

    def _current(self) -> View:
        """The file as it is now, loaded."""
        view = self._view
        if view.stamp != self._stamp() or not self._is_loaded(view):
            with self._lock:
                view = self._load(self._reread())
                self._install(view)
                self._note_skipped(view)
        self._keeper.used(self)
        return view

    def _read(self) -> View:
        """The file as it is now, loaded or not."""
        with self._lock:
            view = self._reread()
        self._keeper.used(self)
        return view

    def _stamp(self) -> tuple[int, ...]:
        try:
            return self.medium.stamp()
        except OSError as error:
            raise DefinitionsError(self._cannot("read", error)) from None

    def _reread(self) -> View:
        if self._view.stamp != self._stamp():
            # Far above the limit on adding, so that lowering that limit shuts nobody out of their file.
            limit = int(max(64, 4 * self._keeper.file_mb) * MB)
            try:
                stamp, data = self.medium.read(limit + 1)
            except OSError as error:
                raise DefinitionsError(self._cannot("read", error)) from None
            if len(data) > limit:
                raise DefinitionsError(f"the definitions are larger than {limit // MB} MB")
            self._view = View(stamp, parse(data), self._view.loaded)
        return self._view

    def _is_loaded(self, view: View) -> bool:
        fresh = view.loaded.failure is None or time.monotonic() < self._retry_at
        return fresh and view.loaded.entries is view.document.entries

    def _load(self, view: View) -> View:
        if self._is_loaded(view):
            return view
        entries, old = view.document.entries, view.loaded
        start = old if not old.failure and entries[: len(old.entries)] == old.entries else None
        for _ in range(ATTEMPTS):
            try:
                loaded = load(self._rules, entries, start)
            except StateLost:
                start = None
            else:
                self._retry_at = time.monotonic() + RETRY_SECONDS
                return view._replace(loaded=loaded)
        raise DefinitionsError(_UNSTABLE)

    def _install(self, view: View) -> None:
        old, self._view = self._view.loaded.state, view
        if old is not None and old is not view.loaded.state:
            old.close()

    def _lose(self, loaded: Loaded) -> None:
        with self._lock:
            if self._view.loaded is loaded:
                self._install(self._view._replace(loaded=_blank().loaded))

    def _note_skipped(self, view: View) -> None:
        current = {(skipped.entry.number, skipped.entry.code): skipped for skipped in _skipped_in(view)}
        new = [skipped for key, skipped in current.items() if key not in self._reported]
        self._unreported = [s for s in self._unreported if (s.entry.number, s.entry.code) in current] + new
        self._reported = set(current)
        for skipped in new:
            self._keeper.report(self, skipped)

    def _refusal(self, error: DefinitionsError | OSError) -> Result:
        return Result("rejected", error=self._cannot("write", error) if isinstance(error, OSError) else str(error))

    def _cannot(self, verb: str, error: OSError) -> str:
        """Chat is not told the host's paths."""
        return f"cannot {verb} {'the definitions' if self._rules.chat else self.name}: {error.strerror}"


def _blank() -> View:
    return View(EMPTY, Document(), Loaded((), {}))


def _skipped_in(view: View) -> tuple[Skipped, ...]:
    torn = view.document.unfinished
    tail = (Skipped(torn.entry, "it has no end marker: its write was cut short"),) if torn else ()
    return view.loaded.skipped + tail
