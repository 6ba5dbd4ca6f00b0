"""The commands on one channel's, chat's or file's definitions. Each changes both the file and the state, or neither."""

from __future__ import annotations

import json
import os
import time
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple
from unicodedata import normalize

from evalbot import Result, SandboxBusy, StateLost
from evalbot.definitions.format import (
    Addition,
    DefinitionsError,
    Document,
    Entry,
    add_entry,
    compacted,
    normalized,
    parse,
    take_back,
)
from evalbot.definitions.loading import (
    ATTEMPTS,
    NOTHING,
    SHARES,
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
from evalbot.protocol.messages import ChecksumValues, Define, FindUsed, FindUsers, Inspect

if TYPE_CHECKING:
    from collections.abc import Iterator

    from evalbot import Sandbox, State, Stop
    from evalbot.protocol.messages import Request

LOAD_SECONDS = 30  # what one scope's entries may take in all by default, since its first request waits for them
LONE_FILE_MB = 16  # the limit on a file that is in no store
AUTHOR_CHARACTERS = 130  # Telegram's longest first and last name
# An entry's names and values may take this many bytes in the file, and four more for each byte of its code.
EXTRA_BYTES = 16_384  # `from sympy import *` takes most of it
LONE_EXTRA_BYTES = MB
TAKE_BACK_ATTEMPTS = 8  # each only has to run the entries that were added during the one before
FORK_SECONDS = 0.05  # of a definition's measured time, at most this is overhead that a reload does not pay


class Change(NamedTuple):
    """What a command did to the definitions. Unless it is `ok`, it did nothing. Its text is users' text."""

    result: Result  # of the code, or `rejected` with the reason for a refusal
    entry: Entry | None = None  # the one added or taken back
    names: tuple[str, ...] = ()  # that were defined or undefined, or that the entry taken back had
    used_by: tuple[str, ...] = ()  # definitions that still use a name that was just deleted
    broken: tuple[Skipped, ...] = ()  # later entries that fail after a revert
    altered: tuple[str, ...] = ()  # names of later entries that have other values after a revert
    displaced: tuple[tuple[str, Entry], ...] = ()  # other people's names that it replaced or removed
    hiding: tuple[str, ...] = ()  # those of `names` that hide a module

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

    A command runs code without any lock, so that it delays nobody. If another writer got in first, it runs again.
    """

    def __init__(self, cache: Cache, storage: Storage | None, live: LiveCaches) -> None:
        self.medium, self.name = cache.medium, cache.name
        self.persistent = isinstance(cache.medium, File)  # or else it is kept in memory only
        self._cache, self._rules, self._storage, self._live = cache, cache.rules, storage, live

    def under(self, python: str) -> Scope:
        """The same definitions under another of the sandbox's Pythons, which loads them for itself but changes none.

        Raises ValueError if there is no such Python.
        """
        return Scope(self._cache.under(python), self._storage, self._live)

    def ask(self, request: Request, *, stop: Stop | None = None, **options: Any) -> Result:
        """Answer any request in a throw-away child of the scope's state. Costs one stat if the file is unchanged."""
        for _ in range(ATTEMPTS):
            try:
                loaded = self._current(stop).loaded
                if loaded.failure is not None:
                    return loaded.failure
                return self._rules.box.send(request, loaded.state, stop=stop, **options)
            except DefinitionsError as error:
                return _refusal(error)
            except StateLost:  # and so closed, which the cache sees
                pass
        return Result("crashed", error=UNSTABLE)

    def is_loaded(self) -> bool:
        """Whether a request could start at once. It costs one stat, and never waits."""
        try:
            return self._cache.is_current()
        except DefinitionsError:  # the request is refused at once
            return True

    def hiding(self, code: str, *, repair: bool = False, escaped_newlines: bool = False) -> dict[str, Entry]:
        """The definitions that hide a module and that this code may use. It is only read, not run."""
        loaded = self._current().loaded
        if not (hiding := [name for name in loaded.hiding if name in loaded.names]):
            return {}
        found = self.ask(FindUsed(code, repair, escaped_newlines, " ".join(hiding)))
        used = names_in(found.data.names) if found.ok else ()
        return {name: loaded.names[name] for name in hiding if name in used}

    def load(self, *, stop: Stop | None = None) -> Result:
        """Load now, and say whether that worked. Skipped entries do not count against it."""
        try:
            failure = self._current(stop).loaded.failure
        except DefinitionsError as error:
            return _refusal(error)
        return Result("ok") if failure is None else failure

    def names(self) -> dict[str, Entry]:
        """Each defined name and its entry, oldest first. Raises DefinitionsError if the file cannot be loaded.

        A scope from `open_file` knows only the names that its entries record, and not those of hand-written code.
        """
        loaded = self._current().loaded
        if loaded.failure is not None:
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
        alone: bool = False,
        stop: Stop | None = None,
        time_limit: float | None = None,
    ) -> Change:
        """Run `code` and, only if it succeeds, keep it. It is on disk when this returns `ok`.

        An `owner` is held to a share of the limits, unless they are `alone` in this scope.
        `time_limit` can only lower the sandbox's, under which the entry has to load again.
        """
        if self._cache.default:
            return _only_default()
        # The base state reads the code, so that no earlier definition can change its text or hide its names.
        read = self._rules.box.send(Inspect(normalized(code), repair, escaped_newlines), stop=stop)
        if not read.ok:
            return Change(read)
        draft = _draft(normalized(read.data.code), author, owner)
        draft = draft._replace(binds=names_in(read.data.binds), deletes=names_in(read.data.deletes))
        change = self._add(
            draft, alone or not owner, stop, time_limit and min(time_limit, self._rules.box.settings.time_limit)
        )
        change.result.read_as = read.read_as
        return change

    def undefine(self, name: str, *, author: str = "", owner: str = "", alone: bool = False) -> Change:
        """Append `del name`, and say which definitions still use the name."""
        if self._cache.default:
            return _only_default()
        name = normalize("NFKC", name.strip())  # as Python reads identifiers
        try:
            if name not in self.names():
                raise DefinitionsError(f"{name[:80]} is not defined here")
        except DefinitionsError as error:
            return Change(_refusal(error))
        found = self.ask(FindUsers(name))
        change = self._add(_draft(f"del {name}", author, owner)._replace(deletes=(name,)), alone or not owner)
        if not change.ok:
            return change
        users = dict.fromkeys(names_in(found.data.names) if found.ok else ())
        defined = self._cache.view.loaded.names
        return change._replace(names=(name,), used_by=tuple(user for user in users if user in defined))

    def undo(self, *, author: str = "", owner: str, stop: Stop | None = None) -> Change:
        """Take back the owner's last entry, unless a later one would then fail, or another's value would change."""
        return self._take_back(None, author, owner, stop)

    def revert(self, number: int, *, author: str = "", owner: str = "", stop: Stop | None = None) -> Change:
        """Take back any entry, whatever then fails. The old state is not needed, so no entry can prevent this."""
        return self._take_back(number, author, owner, stop)

    def reset(self) -> Change:
        """Start afresh. The old file, which need not be readable, goes to the store's archive."""
        if self._cache.default:
            return _only_default()
        try:
            if self._storage is None:
                raise DefinitionsError("only a store's scopes can be reset")
            with self._writing():
                if self.medium.stamp() != EMPTY:
                    self._storage.archive(self.medium, self.name)
                self._cache.clear()
        except DefinitionsError as error:
            return Change(_refusal(error))
        self._live.touch(self._cache)
        return Change(Result("ok"))

    def _current(self, stop: Stop | None = None) -> View:
        view = self._cache.current(stop)
        self._live.touch(self._cache)
        return view

    def _add(self, draft: Entry, alone: bool, stop: Stop | None = None, time_limit: float | None = None) -> Change:
        """Run the entry on top of the others, check it against the limits, and write it."""
        rules = self._rules
        try:
            with ExitStack() as held:
                for attempt in range(ATTEMPTS):
                    if attempt == 1:  # so that it cannot be overtaken for ever
                        self._lock_file(held)
                    view = self._make_space(self._current(stop), draft, is_locked=attempt > 0)
                    old = view.loaded
                    if old.failure is not None:
                        return Change(Result(**vars(old.failure)))
                    self._append(view.document, draft, alone)  # so that nothing runs if the code cannot fit
                    number, max_values = view.document.last_number + 1, self._extra_bytes(draft) * 3 // 4
                    request = Define(draft.code, number, draft.seed, rules.chat, _varying(old), max_values)
                    try:
                        result, state = rules.box.advance(
                            request, old.state, evictable=rules.chat, stop=stop, time_limit=time_limit
                        )
                    except StateLost:
                        continue
                    if state is None:
                        return Change(result)
                    try:
                        addition = self._append(view.document, self._complete(draft, old, result, alone), alone)
                        new = _extended(old, addition.document, result, state, rules.chat)
                        if self._commit(view, addition, new, is_locked=attempt > 0):
                            state = None
                            return _defined(old, new, result)
                    finally:
                        if state:
                            state.close()
        except DefinitionsError as error:
            return Change(_refusal(error))
        return Change(Result("crashed", error=UNSTABLE))

    def _extra_bytes(self, entry: Entry) -> int:
        return (EXTRA_BYTES if self._rules.chat else LONE_EXTRA_BYTES) + 4 * len(entry.code.encode(errors="replace"))

    def _complete(self, draft: Entry, old: Loaded, result: Result, alone: bool) -> Entry:
        """Add to a draft what running it has shown, and check that against the limits."""
        reply, most = result.data, self._rules.load_seconds
        seconds = round(max(result.seconds - FORK_SECONDS, min(result.seconds, reply.seconds), 0), 4)
        binds = tuple(dict.fromkeys(draft.binds + names_in(reply.bound)))
        values = {name: line for line in reply.values.split("\n") if (name := line.partition(" = ")[0]).isidentifier()}
        varies = names_in(reply.varies)
        entry = draft._replace(binds=binds, seconds=seconds, values="\n".join(values.values()), varies=varies)
        if len(json.dumps([binds, entry.values, varies])) > self._extra_bytes(draft):
            entry = entry._replace(values="", varies=(*varies, *values))
        if reply.bound is None or len(json.dumps([entry.binds, entry.varies])) > self._extra_bytes(draft):
            raise DefinitionsError("that binds more names, or longer ones, than one definition may")
        if old.seconds + seconds > most:
            raise DefinitionsError(f"the definitions would take more than {most:g} s to load")
        if not alone:
            own = sum(each.seconds or 0 for each in old.entries if each.owner == entry.owner)
            share = _share(most, max(0, old.seconds - own), self._rules.box.settings.time_limit)
            if own + seconds > share:
                raise DefinitionsError(f"your definitions would take more than your share of {share:.1f} s to load")
        return entry

    def _append(self, document: Document, entry: Entry, alone: bool) -> Addition:
        addition, most = add_entry(document, entry), self._rules.file_mb * MB
        if addition.document.size > most:
            raise DefinitionsError(f"the definitions would pass their size limit of {self._rules.file_mb:g} MB")
        if not alone and addition.document.size > most / SHARES:
            entries = addition.document.entries
            own = sum(each.size for each in entries if each.owner == entry.owner)
            share = _share(most, sum(each.size for each in entries) - own, self._rules.box.settings.source_limit)
            if own > share:
                raise DefinitionsError(f"your definitions would pass your share of {share / 1024:,.0f} KB here")
        return addition

    def _make_space(self, view: View, draft: Entry, *, is_locked: bool) -> View:
        """If the file may be too full for the draft, rewrite it without the entries that were taken back."""
        if not (self._rules.chat and view.document.taken_back):
            return view
        if add_entry(view.document, draft).document.size + self._extra_bytes(draft) <= self._rules.file_mb * MB:
            return view
        with self._writing(is_locked):
            stamp, data = self.medium.read(-1)
            if stamp == view.stamp and self._cache.view.loaded is view.loaded:
                self.medium.replace(data := compacted(data))
                document = parse(data)  # the same entries, on other lines
                view = View(self.medium.stamp(), document, view.loaded._replace(entries=document.entries))
                self._cache.install(view)
        return view

    def _take_back(self, number: int | None, author: str, owner: str, stop: Stop | None) -> Change:
        """Build the state without the entry while everybody goes on using the old one, and then switch.

        With no `number` it is an undo, which gives up as soon as it would harm a later entry.
        """
        if self._cache.default:
            return _only_default()
        is_undo, new = number is None, NOTHING
        try:
            for attempt in range(TAKE_BACK_ATTEMPTS):
                view = self._current(stop) if is_undo else self._cache.read()
                old = view.loaded
                entry = _last_of(view.document, owner) if number is None else _numbered(view.document, number)
                addition = take_back(view.document, entry, author[:AUTHOR_CHARACTERS], owner, _now())
                failing = {skipped.entry.key for skipped in old.skipped}
                if not is_undo and attempt >= TAKE_BACK_ATTEMPTS - 2:  # a revert has to succeed, so load afterwards
                    if self._commit(view, addition, NOTHING, is_locked=False):
                        return Change(Result("ok"), entry, entry.binds or entry.deletes)
                    continue
                entries, last = addition.document.entries, new
                earlier = max(last, old, key=lambda loaded: len(loaded.start_for(entries).entries))
                try:
                    if is_undo:
                        new = load(self._rules, addition.document, earlier, self._cache.hung, failing, stop)
                    else:  # the entry may be why others hung, so they get another try
                        new = load(self._rules, addition.document, earlier, stop=stop)
                except SandboxBusy:
                    if is_undo:
                        raise
                    continue
                last.close(new, old, self._cache.view.loaded)
                altered = self._altered(entry, old, new)
                if is_undo and (harm := _harm(entry, altered) if new.failure is None else new.failure.error):
                    raise DefinitionsError(f"without {entry.label}, {harm}")
                if self._commit(view, addition, new, is_locked=False):
                    broken = tuple(s for s in new.skipped if s.entry.key not in failing and s.entry.line > entry.line)
                    self._cache.unreported = [skipped for skipped in self._cache.unreported if skipped not in broken]
                    names, new = entry.binds or entry.deletes, NOTHING
                    return Change(Result("ok"), entry, names, broken=broken, altered=tuple(altered))
        except DefinitionsError as error:
            return Change(_refusal(error))
        finally:
            new.close(self._cache.view.loaded)
        return Change(Result("crashed", error=UNSTABLE))

    def _altered(self, gone: Entry, old: Loaded, new: Loaded) -> dict[str, Entry]:
        """The names of later entries whose plain values differ in the two states."""
        later = [name for name, entry in new.names.items() if entry.number > gone.number and name not in entry.varies]
        if not later:
            return {}
        try:
            results = [self._rules.box.send(ChecksumValues(later), each.state) for each in (old, new)]
        except StateLost:
            return {}
        before, after = (
            dict(item.partition(":")[::2] for item in result.data.checksums.split()) if result.ok else {}
            for result in results
        )
        both = before.keys() & after.keys()
        return {name: new.names[name] for name in later if name in both and before[name] != after[name]}

    def _commit(self, view: View, addition: Addition, loaded: Loaded, *, is_locked: bool) -> bool:
        """Write the addition and switch to `loaded`, unless the file has changed since `view`."""
        with self._writing(is_locked):
            if self.medium.stamp() != view.stamp:
                return False
            # Taking back is how a full scope is mended, so the storage's limits do not apply to it.
            if self._storage and addition.document.last_number > view.document.last_number:
                stamp = self._storage.write(self.medium, addition.offset, addition.data)
            else:
                stamp = self.medium.write(addition.offset, addition.data)
            self._cache.install(View(stamp, addition.document, loaded))
        self._live.touch(self._cache)
        return True

    @contextmanager
    def _writing(self, is_locked: bool = False) -> Iterator[None]:
        """Hold the file's lock and the cache's, and turn a failure of the disk into a refusal."""
        try:
            with ExitStack() as held:
                if not is_locked:
                    self._lock_file(held)
                with self._cache.lock:
                    yield
        except StorageFull as error:
            self._cache.warn(str(error))
            raise
        except OSError as error:
            raise self._cache.cannot("write", error) from None

    def _lock_file(self, held: ExitStack) -> None:
        try:
            held.enter_context(self.medium.locked())
        except OSError as error:
            raise self._cache.cannot("write", error) from None


def _share(total: float, others: float, least: float) -> float:
    """What one author may use. It shrinks as the others use more, so that no few authors can use up the total."""
    return max((total - others) / SHARES, least - others)


def _varying(loaded: Loaded) -> list[str]:
    """The names whose present values change at each load."""
    marked = ((name, entry) for entry in loaded.entries if entry.varies for name in entry.varies)
    return [name for name, entry in marked if name in loaded.names and loaded.names[name].number <= entry.number]


def _extended(old: Loaded, document: Document, result: Result, state: State, checkpoint: bool) -> Loaded:
    entry, names = document.entries[-1], dict(old.names)
    bind(names, entry, entry.binds)
    for name in names_in(result.data.absent):
        names.pop(name, None)
    return Loaded(
        document.entries,
        names,
        state,
        old.skipped,
        old.seconds + (entry.seconds or 0),
        hiding=names_in(result.data.hiding),
        checkpoints=old.as_checkpoints() if checkpoint else (),
    )


def _defined(old: Loaded, new: Loaded, result: Result) -> Change:
    entry = new.entries[-1]
    names = tuple(name for name in entry.binds if name in new.names)
    displaced = tuple(
        (name, theirs)
        for name, theirs in old.names.items()
        if theirs.owner != entry.owner and new.names.get(name) is not theirs
    )
    done = Result("ok", output=result.output, seconds=result.seconds)
    return Change(done, entry, names, displaced=displaced, hiding=tuple(name for name in names if name in new.hiding))


def _harm(gone: Entry, altered: dict[str, Entry]) -> str:
    theirs = ((name, entry) for name, entry in altered.items() if entry.owner != gone.owner)
    return next((f"{name} from {entry.label} would change its value" for name, entry in theirs), "")


def _last_of(document: Document, owner: str) -> Entry:
    entry = next((entry for entry in reversed(document.entries) if owner and entry.owner == owner), None)
    if entry is None:
        raise DefinitionsError("you have no entry here to take back")
    return entry


def _numbered(document: Document, number: int) -> Entry:
    if not 1 <= number <= document.last_number:
        raise DefinitionsError("there is no entry with that number here")
    entry = next((entry for entry in reversed(document.entries) if entry.number == number), None)
    if entry is None:
        raise DefinitionsError(f"entry {number} has already been taken back")
    return entry


def _draft(code: str, author: str, owner: str) -> Entry:
    seed = int.from_bytes(os.urandom(4))  # the widest that numpy.random.seed takes
    return Entry(0, 0, code, author[:AUTHOR_CHARACTERS], owner, _now(), seed, edited=False)


def _only_default() -> Change:
    return Change(Result("rejected", error="only the default Python may change the definitions"))


def _refusal(error: DefinitionsError) -> Result:
    return Result("rejected", error=str(error))


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
