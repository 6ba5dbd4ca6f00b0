"""From entries to a state in the jail: running them in batches, and keeping the state in step with the file."""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from typing import NamedTuple

from evalbot import Result, Sandbox, State, StateLost
from evalbot.definitions.format import DefinitionsError, Document, Entry, as_names, parse
from evalbot.definitions.storage import EMPTY, MB, File, Memory, Stamp
from evalbot.protocol.messages import EntriesLoaded, EntryStarted, FindBindings, LoadEntries, Progress

BATCH_CHARACTERS = 1_000_000  # a request counts against the child's memory limit
PIECE_CHARACTERS = 3_500_000
BATCH_SECONDS = 1  # after this a child starts no further entry, so a failure costs no more than this to run again
CAUTIOUS_WIDTH = 64  # entries in the batch after a failure: failures tend to be adjacent, and each reruns its batch
REASON_CHARACTERS = 300  # reasons are kept, logged and shown, and the jail chooses them
LONGEST_ENTRY_SECONDS = 60  # what the child's CPU rlimit allows
ATTEMPTS = 4  # at a step that an eviction or another writer can spoil
RETRY_SECONDS = 60  # a load that failed as a whole is not repeated for every request
LIVE_TEXT_BYTES = 64 * MB  # of all loaded files; parsed, they take a few times this in the trusted process
UNSTABLE = "the definitions' process or file kept changing; try again"


class Skipped(NamedTuple):
    """An entry that stays in the file but does not load."""

    entry: Entry
    reason: str


class Rules(NamedTuple):
    """How one scope's entries are run and bounded."""

    box: Sandbox
    file_mb: float
    load_seconds: float
    filename: str  # for tracebacks
    chat: bool  # definitions are checked, states are evictable, and hand-written code that fails is skipped


class Loaded(NamedTuple):
    """The effect of running `entries`. Never changed once made, so any thread may use it."""

    entries: tuple[Entry, ...]
    names: dict[str, Entry]  # each name in the state, and the last entry to bind it
    state: State | None = None  # None is the sandbox's base state
    skipped: tuple[Skipped, ...] = ()
    seconds: float = 0.0  # that running the entries takes
    failure: Result | None = None  # why there is no state to use

    def close(self) -> None:
        if self.state is not None:
            self.state.close()


def load(rules: Rules, entries: tuple[Entry, ...], start: Loaded | None = None) -> Loaded:
    """Go on from `start`, whose entries must be the first of `entries`. Its state is left open."""
    loader = _Loader(rules, entries, start or Loaded((), {}))
    try:
        failure = loader.run()
    except BaseException:
        loader.replace_state(None)
        raise
    if failure:
        loader.replace_state(None)
        return Loaded(entries, {}, None, tuple(loader.skipped), failure=failure)
    return Loaded(entries, loader.names, loader.state, tuple(loader.skipped), loader.seconds)


def names_in(text: str | None) -> tuple[str, ...]:
    """A list of names from the jail. A hostile entry may have written any of it."""
    return as_names((text or "").split())


def bind(names: dict[str, Entry], entry: Entry, bound: tuple[str, ...]) -> None:
    for name in bound:
        names.pop(name, None)  # so that the newest comes last
        names[name] = entry


class _Loader:
    def __init__(self, rules: Rules, entries: tuple[Entry, ...], start: Loaded) -> None:
        self.state = start.state
        self.names = dict(start.names)
        self.skipped = list(start.skipped)
        self.seconds = start.seconds
        self._rules = rules
        self._entries = entries
        self._borrowed = start.state
        self._next = len(start.entries)
        self._to_drop: set[str] = set()  # names of skipped entries that the state may still have
        self._width = len(entries)
        self._suspect: tuple[int, Result] | None = None  # to be skipped once the entries before it have loaded
        self._last_crash = -1
        self._spent = 0.0  # seconds, on failed batches too

    def replace_state(self, state: State | None) -> None:
        if self.state is not None and self.state is not self._borrowed:
            self.state.close()
        self.state = state

    def run(self) -> Result | None:
        """Returns the failure of the load as a whole, if any."""
        while self._next < len(self._entries):
            entry = self._entries[self._next]
            if self._suspect and self._suspect[0] == self._next:
                failure = self._skip(self._suspect[1])
                self._suspect, self._width = None, CAUTIOUS_WIDTH
            elif fault := _fault(entry):
                failure = self._skip(Result("rejected", error=fault))
            elif self._spent > 2 * self._rules.load_seconds:  # twice, since the machine may be busier now
                self.seconds = float("inf")
                late = f"loading the definitions took more than {2 * self._rules.load_seconds:g} s"
                failure = self._skip(Result("timeout", error=late))
            else:
                failure = self._try(self._batch())
            if failure:
                return failure
        while self._to_drop:
            if failure := self._try([]):
                return failure
        return None

    def _batch(self) -> list[Entry]:
        batch: list[Entry] = []
        size = 0
        for entry in self._entries[self._next : self._suspect[0] if self._suspect else self._next + self._width]:
            size += len(entry.code)
            if batch and (size > BATCH_CHARACTERS or entry.fault):
                break
            batch.append(entry)
        return batch

    def _try(self, batch: list[Entry]) -> Result | None:
        rules, time_limit = self._rules, self._rules.box.settings.time_limit
        # Stored entries get longer than when they were defined, since the host may be busier.
        limit = min(time_limit * (2 if any(e.number for e in batch) else 1), max(LONGEST_ENTRY_SECONDS, time_limit))
        request = LoadEntries(
            [(e.code, e.line, e.seed if e.number or rules.chat else None, e.edited) for e in batch],
            drop=list(self._to_drop),
            filename=rules.filename,
            seconds=min(limit / 4, BATCH_SECONDS),
            wants_names=rules.chat,
        )
        progress: list[Progress] = []
        result, state = rules.box.advance(
            request, self.state, evictable=rules.chat, time_limit=limit, on_progress=progress.append
        )
        self._spent += result.seconds
        started = sum(isinstance(each, EntryStarted) for each in progress)
        if state is None:
            return self._blame(started, len(progress) > started, result)
        self.replace_state(state)
        self._record(batch[: max(1, started)], result.data)
        self.seconds += result.seconds
        return None

    def _record(self, done: list[Entry], reply: EntriesLoaded) -> None:
        bound = iter((reply.bound or "").split("\n"))
        for entry in done:
            bind(self.names, entry, names_in(next(bound, "")) if entry.edited else entry.binds)
        if reply.present is not None:
            for name in self.names.keys() - reply.present.split():
                del self.names[name]
        self._to_drop.clear()
        self._next += len(done)
        self._width *= 2

    def _blame(self, started: int, finished: bool, result: Result) -> Result | None:
        """Narrow down a failed batch. Whatever the child reported, the next one is smaller or starts later."""
        culprit = self._next + max(0, started - 1)
        if result.status == "crashed" and self._last_crash < culprit:
            self._last_crash = culprit  # once more, as it may have been killed from outside
        elif not started:
            after = f" after {self._entries[self._next - 1].label}" if self._next else ""
            return Result(result.status, error=f"the definitions cannot be loaded{after}: {_reason(result)}")
        elif finished and started > 1:  # all ran, but left a state that is not fit to keep
            self._suspect, self._width = None, started // 2
        else:
            self._suspect = culprit, result
        return None

    def _skip(self, result: Result) -> Result | None:
        entry = self._entries[self._next]
        if not entry.number and not self._rules.chat:
            return Result(result.status, error=result.error, traceback=result.traceback)
        names = {*entry.binds, *entry.deletes}
        if entry.edited and len(entry.code) <= PIECE_CHARACTERS and self.seconds < float("inf"):
            found = self._rules.box.send(FindBindings(entry.code))
            names.update(names_in(found.data.names) if found.ok else ())
        self._to_drop |= names
        for name in names:
            self.names.pop(name, None)
        self.skipped.append(Skipped(entry, _reason(result)))
        self._next += 1
        return None


def _fault(entry: Entry) -> str:
    too_long = len(entry.code) > PIECE_CHARACTERS
    return f"{entry.label} is longer than {PIECE_CHARACTERS:,} characters" if too_long else entry.fault


def _reason(result: Result) -> str:
    return (result.error or result.status)[:REASON_CHARACTERS]


class View(NamedTuple):
    """A file at one moment, and the last state made for it."""

    stamp: Stamp = EMPTY
    document: Document = Document()
    loaded: Loaded = Loaded((), {})

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        torn = self.document.unfinished
        tail = (Skipped(torn.entry, "it has no end marker: its write was cut short"),) if torn else ()
        return self.loaded.skipped + tail


class Cache:
    """One file, parsed and loaded. It is read and loaded again when it changes, or its state is lost."""

    def __init__(self, rules: Rules, medium: File | Memory, name: str) -> None:
        self.rules, self.medium, self.name = rules, medium, name
        self.lock = threading.Lock()  # held to replace `view`, and so during a load; never while new code runs
        self.view = View()
        self.unreported: list[Skipped] = []
        self._reported: set[tuple[int, str]] = set()
        self._retry_at = 0.0

    def current(self) -> View:
        """The file as it is now, loaded."""
        view = self.view
        if view.stamp != self._stamp() or not self._is_loaded(view):
            with self.lock:
                view = self._load(self._reread())
                self.install(view)
                self._note_skipped(view)
        return view

    def read(self) -> View:
        """The file as it is now, loaded or not."""
        with self.lock:
            return self._reread()

    def install(self, view: View) -> None:
        """Needs the lock."""
        old, self.view = self.view.loaded.state, view
        if old is not None and old is not view.loaded.state:
            old.close()

    def clear(self) -> None:
        """The file is gone. Needs the lock."""
        self.install(View())
        self._reported, self.unreported = set(), []

    def lose(self, loaded: Loaded) -> None:
        """Its state has died or was evicted."""
        with self.lock:
            if self.view.loaded is loaded:
                self.install(self.view._replace(loaded=View().loaded))

    def release(self) -> None:
        """Free the state and the text until they are next needed, unless they are being replaced right now."""
        if self.lock.acquire(blocking=False):
            try:
                self.install(View())
            finally:
                self.lock.release()

    def cannot(self, verb: str, error: OSError) -> DefinitionsError:
        """Chat is not told the host's paths."""
        return DefinitionsError(
            f"cannot {verb} {'the definitions' if self.rules.chat else self.name}: {error.strerror}"
        )

    def warn(self, text: str) -> None:
        if self.rules.chat:
            import logging  # slow to import, and pyeval prints its own warnings

            logging.getLogger(__package__).warning("%s: %s", self.name, text)

    def _stamp(self) -> Stamp:
        try:
            return self.medium.stamp()
        except OSError as error:
            raise self.cannot("read", error) from None

    def _reread(self) -> View:
        if self.view.stamp != self._stamp():
            # Far above the limit on adding, so that a file still opens after that limit is lowered.
            limit = int(max(64, 4 * self.rules.file_mb) * MB)
            try:
                stamp, data = self.medium.read(limit + 1)
            except OSError as error:
                raise self.cannot("read", error) from None
            if len(data) > limit:
                raise DefinitionsError(f"the definitions are larger than {limit // MB} MB")
            self.view = View(stamp, parse(data), self.view.loaded)
        return self.view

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
                loaded = load(self.rules, entries, start)
            except StateLost:
                start = None
            else:
                self._retry_at = time.monotonic() + RETRY_SECONDS
                return view._replace(loaded=loaded)
        raise DefinitionsError(UNSTABLE)

    def _note_skipped(self, view: View) -> None:
        current = {(skipped.entry.number, skipped.entry.code): skipped for skipped in view.skipped}
        new = [skipped for key, skipped in current.items() if key not in self._reported]
        self.unreported = [s for s in self.unreported if (s.entry.number, s.entry.code) in current] + new
        self._reported = set(current)
        for entry, reason in new:
            self.warn(f"skipped {entry.label}: {reason!r}")


class LiveCaches:
    """Keeps the most recently used caches loaded, and releases the rest."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._lock = threading.Lock()
        self._sizes: OrderedDict[Cache, int] = OrderedDict()  # the least recently used first
        self._bytes = 0

    def touch(self, cache: Cache) -> None:
        idle = []
        with self._lock:
            self._bytes -= self._sizes.pop(cache, 0)
            if size := cache.view.document.size:
                self._sizes[cache] = size
                self._bytes += size
            while len(self._sizes) > self._most or (self._bytes > LIVE_TEXT_BYTES and len(self._sizes) > 1):
                oldest, size = self._sizes.popitem(last=False)
                self._bytes -= size
                idle.append(oldest)
        for oldest in idle:
            oldest.release()
