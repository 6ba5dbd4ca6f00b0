"""From entries to a state in the jail: running them in batches, and keeping the state in step with the file."""

from __future__ import annotations

import sys
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Collection
from typing import NamedTuple

from evalbot import Result, Sandbox, State, StateLost, Stop
from evalbot.definitions.format import DefinitionsError, Document, Entry, TakenBack, as_names, parse
from evalbot.definitions.storage import EMPTY, MB, File, Memory, Stamp
from evalbot.protocol.messages import EntriesLoaded, EntryStarted, FindBindings, LoadEntries, Progress

BATCH_CHARACTERS = 1_000_000  # a request counts against the child's memory limit
PIECE_CHARACTERS = 3_500_000
BATCH_SECONDS = 1  # after this a child starts no further entry, so a failure costs no more than this to run again
CAUTIOUS_WIDTH = 64  # entries in the batch after a failure: failures tend to be adjacent, and each reruns its batch
REASON_CHARACTERS = 300  # reasons are kept, logged and shown, and the jail chooses them
LONGEST_ENTRY_SECONDS = 60  # what the child's CPU rlimit allows
SHARES = 3  # one author may have a third of what the others leave free, of the file and of the time to load
SLOWDOWN = 4  # an entry may take this many times as long as when it was made, and a little more:
LEAST_GRACE_SECONDS = 0.03  # this much always,
GRACE_SECONDS = 1  # and half of what is left of this, which all the entries of one load share
HUNG_SECONDS = 3600  # for which an entry that hung is skipped without a try
CHECKPOINT_SECONDS = 0.2  # of loading, between the states that are kept so that @undo need not start from nothing
CHECKPOINTS = 4  # for one scope, the newest
ATTEMPTS = 4  # at a step that an eviction or another writer can spoil
RETRY_SECONDS = 60  # a load that failed as a whole is not repeated for every request
LIVE_TEXT_BYTES = 64 * MB  # of all loaded files; parsed, they take a few times this in the trusted process
UNSTABLE = "the definitions' process or file kept changing; try again"


Key = tuple[int, str]  # see Entry.key


class Skipped(NamedTuple):
    """An entry that stays in the file but does not load."""

    entry: Entry
    reason: str
    hung: bool = False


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

    hiding: tuple[str, ...] = ()  # the names that hide a module
    checkpoints: tuple[Loaded, ...] = ()  # the effects of fewer entries, the shortest first

    def close(self, *in_use: Loaded) -> None:
        """Close its state and its checkpoints', except those that the others have too."""
        spared = {each.state for other in in_use for each in (other, *other.checkpoints)}
        for each in self, *self.checkpoints:
            if each.state is not None and each.state not in spared:
                each.state.close()

    def as_checkpoints(self) -> tuple[Loaded, ...]:
        """The checkpoints for whatever is built on this: its own, and itself if it took long enough to be one."""
        if self.seconds - (self.checkpoints[-1].seconds if self.checkpoints else 0) < CHECKPOINT_SECONDS:
            return self.checkpoints
        return (*self.checkpoints, self._replace(checkpoints=()))[-CHECKPOINTS:]

    def start_for(self, entries: tuple[Entry, ...]) -> Loaded:
        """The latest of its states that was made from the first of these entries, or else the base state."""
        if self._leads_to(entries):
            return self
        for index, checkpoint in reversed([*enumerate(self.checkpoints)]):
            if checkpoint._leads_to(entries):
                return checkpoint._replace(checkpoints=self.checkpoints[:index])
        return NOTHING

    def _leads_to(self, entries: tuple[Entry, ...]) -> bool:
        return self.failure is None and not self.is_lost and entries[: len(self.entries)] == self.entries

    @property
    def is_lost(self) -> bool:
        return self.state is not None and self.state.closed


NOTHING = Loaded((), {})


def load(
    rules: Rules,
    document: Document,
    earlier: Loaded = NOTHING,
    hung: Collection[Key] = (),
    may_skip: Collection[Key] | None = None,
    stop: Stop | None = None,
) -> Loaded:
    """Run the document's entries, going on from a state of `earlier` where that can be done. It closes none of those.

    The entries in `hung` are skipped without a try. If one outside `may_skip` is skipped, the load fails at once.
    """
    for _ in range(ATTEMPTS + CHECKPOINTS):
        loader = _Loader(rules, document, earlier.start_for(document.entries), hung, may_skip, stop)
        try:
            return loader.run()
        except StateLost:  # and so closed, which start_for sees
            pass
    raise DefinitionsError(UNSTABLE)


def names_in(text: str | None) -> tuple[str, ...]:
    """A list of names from the jail. A hostile entry may have written any of it."""
    return as_names((text or "").split())


def bind(names: dict[str, Entry], entry: Entry, bound: tuple[str, ...]) -> None:
    for name in bound:
        names.pop(name, None)  # so that the newest comes last
        names[name] = entry


class _Allowance:
    """How long each entry may run. It follows from what the entry took when it was made, so hanging costs little."""

    def __init__(self, rules: Rules, document: Document) -> None:
        self._time_limit = time_limit = rules.box.settings.time_limit
        self.longest = min(2 * time_limit, max(LONGEST_ENTRY_SECONDS, time_limit))  # twice: the host may be busier now
        self._share = max(rules.load_seconds / SHARES, self.longest)
        self._grace: float = GRACE_SECONDS
        self._overrun: Counter[str] = Counter()  # seconds, by owner
        self._has_hung: set[str] = set()  # owners
        self._granted: dict[Key, float] = {}  # to entries that have run, and may have to again
        # An entry may have to import or compute what a missing entry did for it.
        self._missing = [gone for gone in document.taken_back if gone.seconds > LEAST_GRACE_SECONDS][-CHECKPOINTS:]

    def limit(self, entry: Entry) -> float:
        if entry.key in self._granted:
            return self._granted[entry.key]
        if entry.owner in self._has_hung:
            return min(self.longest, SLOWDOWN * (entry.seconds or 0) + LEAST_GRACE_SECONDS)
        if entry.seconds is None:
            return self.longest
        inherited = sum(gone.seconds for gone in self._missing if gone.number < entry.number <= gone.last_number)
        grace = self._grace / 2 + min(SLOWDOWN * inherited, self._time_limit) * self._grace / GRACE_SECONDS
        return min(self.longest, SLOWDOWN * entry.seconds + LEAST_GRACE_SECONDS + grace)

    def is_spent(self, entry: Entry) -> bool:
        """Whether its author's entries have run so much longer than they did that they have had their share."""
        return self._overrun[entry.owner] > self._share

    def charge(self, entry: Entry, limit: float, seconds: float) -> None:
        if entry.seconds is not None and entry.key not in self._granted:
            overrun = max(0, min(seconds, limit) - SLOWDOWN * entry.seconds)
            self._overrun[entry.owner] += overrun  # type: ignore[assignment]
            if overrun > LEAST_GRACE_SECONDS:
                self._grace = max(0, self._grace - overrun)
        self._granted[entry.key] = limit

    def note_skipped(self, skipped: Skipped) -> None:
        entry = skipped.entry
        if skipped.hung and entry.owner:
            self._has_hung.add(entry.owner)
        if entry.seconds and entry.seconds > LEAST_GRACE_SECONDS:
            self._missing = [*self._missing, TakenBack(entry.number, sys.maxsize, entry.seconds)][-CHECKPOINTS:]


class _Loader:
    """Runs many entries in each child. After a failure it runs those before the culprit again, and goes round it."""

    def __init__(
        self,
        rules: Rules,
        document: Document,
        start: Loaded,
        hung: Collection[Key],
        may_skip: Collection[Key] | None,
        stop: Stop | None,
    ) -> None:
        self._rules, self._entries, self._start = rules, document.entries, start
        self._hung, self._may_skip, self._stop = hung, may_skip, stop
        self._allowance = _Allowance(rules, document)
        self._loaded = start  # as of the last batch that succeeded
        self._names = dict(start.names)
        self._skipped = list(start.skipped)
        self._next = len(start.entries)
        self._to_drop: set[str] = set()  # names of skipped entries that the state may still have
        self._width = len(self._entries)
        self._suspect: tuple[int, Result] | None = None  # to be skipped once the entries before it have loaded
        self._crashes: Counter[int] = Counter()  # by the index of the entry that was running
        self._crashed_seconds = 0.0
        self._spent = 0.0  # seconds, on failed batches too
        self._is_late = False

    def run(self) -> Loaded:
        try:
            failure = self._run()
        except BaseException:
            self._loaded.close(self._start)
            raise
        if failure is not None:
            self._loaded.close(self._start)
            return Loaded(self._entries, {}, None, tuple(self._skipped), failure=failure)
        seconds = float("inf") if self._is_late else self._loaded.seconds
        return self._loaded._replace(
            entries=self._entries, names=self._names, skipped=tuple(self._skipped), seconds=seconds
        )

    def _run(self) -> Result | None:
        """Returns the failure of the load as a whole, if any."""
        while self._next < len(self._entries):
            if self._suspect and self._suspect[0] == self._next:
                failure = self._skip(self._suspect[1], hung=self._suspect[1].status == "timeout")
                self._suspect, self._width = None, CAUTIOUS_WIDTH
            elif reason := self._why_not(entry := self._entries[self._next]):
                failure = self._skip(Result("rejected", error=reason), hung=entry.key in self._hung)
            elif self._spent > 2 * self._rules.load_seconds:  # twice, since the machine may be busier now
                self._is_late = True
                late = f"loading the definitions took more than {2 * self._rules.load_seconds:g} s"
                failure = self._skip(Result("timeout", error=late))
            else:
                failure = self._try(self._batch())
            if failure is not None:
                return failure
        while self._to_drop:
            if (failure := self._try([])) is not None:
                return failure
        return None

    def _why_not(self, entry: Entry) -> str:
        """The reason for not even trying it, if there is one."""
        if len(entry.code) > PIECE_CHARACTERS:
            return f"{entry.label} is longer than {PIECE_CHARACTERS:,} characters"
        if entry.key in self._hung:
            return "it passed its time limit at an earlier load"
        if self._allowance.is_spent(entry):
            return "its author's entries have had their share of the time to load"
        return entry.fault

    def _batch(self) -> list[Entry]:
        batch: list[Entry] = []
        size, seconds = 0, 0.0
        for entry in self._entries[self._next : self._suspect[0] if self._suspect else self._next + self._width]:
            size += len(entry.code) + len(entry.values)
            is_checkpoint = self._rules.chat and seconds > CHECKPOINT_SECONDS
            if batch and (size > BATCH_CHARACTERS or is_checkpoint or self._why_not(entry)):
                break
            batch.append(entry)
            seconds += entry.seconds or 0
        return batch

    def _try(self, batch: list[Entry]) -> Result | None:
        rules = self._rules
        limit = self._allowance.longest if any(e.number for e in batch) else rules.box.settings.time_limit
        request = LoadEntries(
            [(e.code, e.line, e.seed if e.number or rules.chat else None, e.edited, e.values) for e in batch],
            limits=[self._allowance.limit(entry) for entry in batch],
            drop=list(self._to_drop),
            filename=rules.filename,
            seconds=min(limit / 4, BATCH_SECONDS),
            wants_names=rules.chat,
        )
        progress: list[tuple[Progress, float]] = []
        result, state = rules.box.advance(
            request,
            self._loaded.state,
            evictable=rules.chat,
            stop=self._stop,
            time_limit=limit,
            on_progress=lambda message: progress.append((message, time.monotonic())),
        )
        if state is None and self._stop and self._stop.is_set():
            raise DefinitionsError("loading the definitions was stopped")
        self._spent += result.seconds
        started = sum(isinstance(message, EntryStarted) for message, _ in progress)
        times = [*(when for _, when in progress), time.monotonic()]
        for index, entry in enumerate(batch[:started]):
            self._allowance.charge(entry, request.limits[index], times[index + 1] - times[index])
        if state is None:
            if result.status == "timeout" and started and (took := batch[started - 1].seconds) is not None:
                result.error = f"time limit exceeded (it took {took:g} s when it was made)"
            if result.status == "output_limit":  # output can overtake the news of who started
                if len(batch) > 1:
                    self._suspect, self._width = None, len(batch) // 2
                    return None
                started = len(batch)
            return self._blame(started, len(progress) > started, result)
        self._record(batch[: max(1, started)], result, state)
        return None

    def _record(self, done: list[Entry], result: Result, state: State) -> None:
        reply: EntriesLoaded = result.data
        bound = iter((reply.bound or "").split("\n"))
        for entry in done:
            bind(self._names, entry, names_in(next(bound, "")) if entry.edited else entry.binds)
        if reply.present is not None:
            for name in self._names.keys() - reply.present.split():
                del self._names[name]
        self._to_drop.clear()
        self._next += len(done)
        self._width *= 2
        old = self._loaded
        self._loaded = Loaded(
            self._entries[: self._next],
            dict(self._names),
            state,
            tuple(self._skipped),
            old.seconds + result.seconds,
            hiding=names_in(reply.hiding),
            checkpoints=old.as_checkpoints() if self._rules.chat else (),
        )
        old.close(self._loaded, self._start)

    def _blame(self, started: int, finished: bool, result: Result) -> Result | None:
        """Narrow down a failed batch. Whatever the child reports, there is only a bounded number of tries."""
        culprit = self._next + max(0, started - 1)
        if result.status == "crashed":
            self._crashes[culprit] += 1
            self._crashed_seconds += result.seconds
            # It may have been killed from outside, so it gets another try, and more while tries are cheap.
            if self._crashes[culprit] < (ATTEMPTS if self._crashed_seconds < BATCH_SECONDS else 2):
                return None
        if not started:
            after = f" after {self._entries[self._next - 1].label}" if self._next else ""
            return Result(result.status, error=f"the definitions cannot be loaded{after}: {_reason(result)}")
        if finished and started > 1:  # all ran, but left a state that is not fit to keep
            self._suspect, self._width = None, started // 2
        else:
            self._suspect = culprit, result
        return None

    def _skip(self, result: Result, *, hung: bool = False) -> Result | None:
        entry = self._entries[self._next]
        if not entry.number and not self._rules.chat:
            return Result(result.status, error=result.error, traceback=result.traceback)
        self._skipped.append(skipped := Skipped(entry, _reason(result), hung))
        if self._may_skip is not None and entry.key not in self._may_skip:
            return Result("rejected", error=f"{entry.label} would fail: {skipped.reason}")
        self._allowance.note_skipped(skipped)
        names = {*entry.binds, *entry.deletes}
        if entry.edited and len(entry.code) <= PIECE_CHARACTERS and not self._is_late:
            found = self._rules.box.send(FindBindings(entry.code))
            names.update(names_in(found.data.names) if found.ok else ())
        self._to_drop |= names
        for name in names:
            self._names.pop(name, None)
        self._next += 1
        return None


def _reason(result: Result) -> str:
    return (result.error or result.status)[:REASON_CHARACTERS]


class View(NamedTuple):
    """A file at one moment, and the last state made for it."""

    stamp: Stamp = EMPTY
    document: Document = Document()
    loaded: Loaded = NOTHING

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        torn = self.document.unfinished
        tail = (Skipped(torn.entry, "it has no end marker: its write was cut short"),) if torn else ()
        return self.loaded.skipped + tail


class Cache:
    """One file, parsed and loaded. It is read and loaded again when it changes, or its state is lost."""

    def __init__(self, rules: Rules, medium: File | Memory, name: str, default: Cache | None = None) -> None:
        self.rules, self.medium, self.name = rules, medium, name
        self.default = default  # the same file's cache under the default Python, if this is under another
        self._others: dict[Sandbox, Cache] = {}
        self.lock = threading.Lock()  # held to replace `view`, and so during a load; never while new code runs
        self.view = View()
        self.unreported: list[Skipped] = []
        self._reported: set[Key] = set()
        self._hung: dict[Key, float] = {}  # until when each is skipped without a try
        self._retry_at = 0.0

    @property
    def hung(self) -> set[Key]:
        own = {key for key, until in self._hung.copy().items() if time.monotonic() < until}
        return own | self.default.hung if self.default else own

    def under(self, python: str) -> Cache:
        """The same file, loaded under another of the sandbox's Pythons."""
        if self.default:
            return self.default.under(python)
        if (box := self.rules.box.under(python)) is self.rules.box:
            return self
        cache = Cache(self.rules._replace(box=box), self.medium, f"{self.name} under {python}", self)
        return self._others.setdefault(box, cache)

    def is_current(self) -> bool:
        """Whether `current` would return at once."""
        view = self.view
        return view.stamp == self._stamp() and self._is_loaded(view)

    def current(self, stop: Stop | None = None) -> View:
        """The file as it is now, loaded."""
        view = self.view
        if view.stamp != self._stamp() or not self._is_loaded(view):
            with self.lock:
                view = self._reread()
                if not self._is_loaded(view):
                    view = view._replace(loaded=load(self.rules, view.document, view.loaded, self.hung, stop=stop))
                self.install(view)
        return view

    def read(self) -> View:
        """The file as it is now, loaded or not."""
        with self.lock:
            return self._reread()

    def install(self, view: View) -> None:
        """Needs the lock."""
        old, self.view = self.view, view
        old.loaded.close(view.loaded)
        if view.loaded.entries is view.document.entries and view.stamp != EMPTY:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            self._note_skipped(view)

    def clear(self) -> None:
        """The file is gone. Needs the lock."""
        self.install(View())
        self._reported, self.unreported, self._hung = set(), [], {}

    def release(self) -> None:
        """Free the state and the text until they are next needed, unless they are being replaced right now."""
        for other in self._others.copy().values():
            other.release()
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
            if self.view.stamp != EMPTY:  # an edit may have mended them
                self._hung = {}
            self.view = View(stamp, parse(data), self.view.loaded)
        return self.view

    def _is_loaded(self, view: View) -> bool:
        fresh = view.loaded.failure is None or time.monotonic() < self._retry_at
        return fresh and not view.loaded.is_lost and view.loaded.entries is view.document.entries

    def _note_skipped(self, view: View) -> None:
        current = {skipped.entry.key: skipped for skipped in view.skipped}
        new = [skipped for key, skipped in current.items() if key not in self._reported]
        self.unreported = [skipped for skipped in self.unreported if skipped.entry.key in current] + new
        self._reported = set(current)
        known, until = self.hung, time.monotonic() + HUNG_SECONDS
        self._hung = {
            key: self._hung.get(key, until) if key in known else until for key, each in current.items() if each.hung
        }
        for skipped in new:
            self.warn(f"skipped {skipped.entry.label}: {skipped.reason!r}")


class LiveCaches:
    """Keeps the most recently used caches loaded, and releases the rest."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._lock = threading.Lock()
        self._sizes: OrderedDict[Cache, int] = OrderedDict()  # the least recently used first
        self._bytes = 0
        self._with_hung: set[Cache] = set()  # held even once released, so that they remember which entries hung

    def touch(self, cache: Cache) -> None:
        idle = []
        with self._lock:
            if cache not in self._with_hung and cache.hung:
                self._with_hung = {other for other in self._with_hung if other.hung} | {cache}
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
