"""Builds a state from entries: many to a child, and around those that fail, hang or crash."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from evalbot.definitions.format import as_names
from evalbot.definitions.outcomes import Entry, Skipped
from evalbot.sandbox.result import Result
from evalbot.protocol.progress import FINISHED, STARTED

if TYPE_CHECKING:
    from evalbot.sandbox.state import State
    from evalbot.sandbox.supervisor import Supervisor

BATCH_CHARACTERS = 1_000_000  # with PIECE_CHARACTERS, keeps a request under the 16 MB that the jail accepts
PIECE_CHARACTERS = 3_500_000
CAUTIOUS_WIDTH = 64  # failures come in flocks, and each one costs sending its batch twice
QUIET_WIDTH = 256  # printing progress slows a load by a fifth, so longer batches print none until one has failed
REASON_CHARACTERS = 300  # reasons are kept, logged and shown, and the jail chooses them
LONGEST_BATCH_SECONDS = 60  # what the supervisor allows


class Rules(NamedTuple):
    """How one scope's entries are run."""

    supervisor: Supervisor
    time_limit: float
    output_limit: int
    load_seconds: float
    filename: str  # for tracebacks
    chat: bool  # guards on, states evictable, and hand-written code is skipped like any entry if it fails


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


def answer_of(result: Result) -> dict[str, Any]:
    """An op's structured answer. A hostile entry may have written any of it."""
    return result.data if isinstance(result.data, dict) else {}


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
        self._widest = max(1, rules.output_limit - 1)  # each entry prints a byte of progress
        self._width = self._widest
        self._suspect: tuple[int, Result] | None = None  # guilty once the entries before it have loaded without it
        self._last_crash = -1
        self._has_failed = False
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
                self._suspect, self._width = None, min(CAUTIOUS_WIDTH, self._widest)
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
        rules = self._rules
        # A child starts no entry after "pause", so each has longer than when it was defined: the host may be busier.
        limit = rules.time_limit * (2 if any(entry.number for entry in batch) else 1)
        limit = min(limit, max(LONGEST_BATCH_SECONDS, rules.time_limit))
        steps = [(e.code, e.line, e.seed if e.number or rules.chat else None, e.edited) for e in batch]
        progress = self._has_failed or len(batch) <= QUIET_WIDTH
        pause = min(limit / 4, 1.0)
        if not progress:  # if it hangs, nobody can be blamed until it has hung again
            limit = 1.5 * pause
        request = {
            "op": "load",
            "steps": steps,
            "drop": list(self._to_drop),
            "file": rules.filename,
            "pause": pause,
            "progress": progress,
            "names": rules.chat,  # pyeval has no use for them, and structured answers cost it slow imports
        }
        result, state = rules.supervisor.advance(request, self.state, evictable=rules.chat, time_limit=limit)
        self._spent += result.seconds
        if state is None:
            self._has_failed = True
            return self._blame(batch, result) if progress else None
        self.replace_state(state)
        self._record(batch, result)
        return None

    def _record(self, batch: list[Entry], result: Result) -> None:
        answer = answer_of(result)
        count, found = (result.value or "")[:9], answer.get("found")
        done = batch[: max(1, int(count))] if count.isdecimal() else batch
        found = iter(found if isinstance(found, list) else ())
        for entry in done:
            bind(self.names, entry, as_names(next(found, None)) if entry.edited else entry.binds)
        if "present" in answer:
            for name in self.names.keys() - set(as_names(answer["present"])):
                del self.names[name]
        self._to_drop.clear()
        self._next += len(done)
        self._width = min(2 * self._width, self._widest)
        self.seconds += result.seconds

    def _blame(self, batch: list[Entry], result: Result) -> Result | None:
        """Narrow down a failed batch. Whatever the child printed, the next one is smaller or starts later."""
        started = min(result.output.count(STARTED), len(batch))
        culprit = self._next + max(0, started - 1)
        if result.status == "crashed" and self._last_crash < culprit:
            self._last_crash = culprit  # once more, as it may have been killed from outside
        elif not started:
            after = f" after {self._entries[self._next - 1].label}" if self._next else ""
            return Result(result.status, error=f"the definitions cannot be loaded{after}: {_reason(result)}")
        elif result.output.endswith(FINISHED) and started > 1:  # all ran, but left a state that is not fit to keep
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
            answer = answer_of(self._rules.supervisor.run({"op": "would_bind", "text": entry.code}))
            names.update(as_names(answer.get("names")))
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
