"""Builds a state from entries: many to a child, and around those that fail, hang or crash."""

from __future__ import annotations

from typing import NamedTuple

from evalbot import Result, Sandbox, State
from evalbot.definitions.format import as_names
from evalbot.definitions.outcomes import Entry, Skipped
from evalbot.protocol.messages import EntriesLoaded, EntryStarted, FindBindings, LoadEntries, Progress

BATCH_CHARACTERS = 1_000_000  # a request counts against the child's memory limit
PIECE_CHARACTERS = 3_500_000
BATCH_SECONDS = 1  # after this a child starts no further entry, so a failure costs no more than this to run again
CAUTIOUS_WIDTH = 64  # failures tend to be adjacent, and each one costs running its batch twice
REASON_CHARACTERS = 300  # reasons are kept, logged and shown, and the jail chooses them
LONGEST_ENTRY_SECONDS = 60  # what the child's CPU rlimit allows


class Rules(NamedTuple):
    """How one scope's entries are run."""

    box: Sandbox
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
        self._suspect: tuple[int, Result] | None = None  # guilty once the entries before it have loaded without it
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
