"""What each command would do to a file and its state. Nothing here writes: the scope commits a Change, or drops it."""

from __future__ import annotations

import os
import time
from typing import TYPE_CHECKING, NamedTuple
from unicodedata import normalize

from evalbot import Result
from evalbot.definitions.format import Addition, Document, add_entry, normalized, take_back
from evalbot.definitions.loading import Loaded, Rules, bind, load, names_in
from evalbot.definitions.media import Stamp
from evalbot.definitions.outcomes import DefinitionsError, Entry, Outcome
from evalbot.protocol.messages import Define, FindUsers, Inspect

if TYPE_CHECKING:
    from evalbot import Stop

AUTHOR_CHARACTERS = 130  # Telegram's longest first and last name
NAMES_CHARACTERS = 100_000  # of one entry, since they are stored with it; `from sympy import *` takes a tenth
FORK_SECONDS = 0.05  # of a definition's measured time, at most this is overhead that a reload does not pay


class View(NamedTuple):
    """A file at one moment, and the last state made for it."""

    stamp: Stamp
    document: Document
    loaded: Loaded


class Change(NamedTuple):
    outcome: Outcome
    addition: Addition | None = None  # None if it failed
    loaded: Loaded | None = None  # None if the state is to be rebuilt afterwards


def inspect(
    rules: Rules, code: str, reading: dict[str, bool], author: str, owner: str, stop: Stop | None
) -> tuple[Result, Entry | None]:
    """Draft an entry. This asks the base state, so no earlier definition can change the text or hide its names."""
    result = rules.box.send(Inspect(normalized(code), **reading), stop=stop)
    if not result.ok:
        return result, None
    binds, deletes = names_in(result.data.binds), names_in(result.data.deletes)
    return result, _draft(normalized(result.data.code), author, owner)._replace(binds=binds, deletes=deletes)


def define(rules: Rules, view: View, draft: Entry, read_as: str | None, room: float, stop: Stop | None) -> Change:
    old = view.loaded
    if old.failure:
        return Change(Outcome(old.failure))
    number = _fit(view.document, draft, room).document.last_number  # now, and again once its names are known
    request = Define(draft.code, number, draft.seed, checked=rules.chat)
    result, state = rules.box.advance(request, old.state, evictable=rules.chat, stop=stop)
    result.read_as = read_as
    if state is None:
        return Change(Outcome(result))
    try:
        reply = result.data
        binds = tuple(dict.fromkeys(draft.binds + names_in(reply.bound)))
        if reply.bound is None or sum(map(len, binds)) > NAMES_CHARACTERS:
            raise DefinitionsError("that binds more names than one definition may")
        seconds = max(result.seconds - FORK_SECONDS, min(result.seconds, reply.seconds), 0)
        if old.seconds + seconds > rules.load_seconds:
            raise DefinitionsError(f"the definitions would take more than {rules.load_seconds:g} s to load")
        addition = _fit(view.document, draft._replace(binds=binds), room)
    except BaseException:
        state.close()
        raise
    entry = addition.document.entries[-1]
    names = dict(old.names)
    bind(names, entry, binds)
    for name in names_in(reply.absent):
        names.pop(name, None)
    shown = tuple(name for name in binds if name in names)
    loaded = Loaded(addition.document.entries, names, state, old.skipped, old.seconds + seconds)
    done = Result("ok", output=result.output, seconds=result.seconds, read_as=read_as)
    return Change(Outcome(done, entry, shown), addition, loaded)


def undefine(rules: Rules, view: View, name: str, author: str, owner: str, room: float) -> Change:
    name = normalize("NFKC", name.strip())  # as Python reads identifiers
    if name not in view.loaded.names and not view.loaded.failure:
        raise DefinitionsError(f"{name[:80]} is not defined here")
    draft = _draft(f"del {name}", author, owner)._replace(deletes=(name,))
    # Asked of the old state, which is the caller's to close whatever happens.
    found = rules.box.send(FindUsers(name), view.loaded.state)
    users = names_in(found.data.names) if found.ok else ()
    change = define(rules, view, draft, None, room, None)
    if change.loaded is None:
        return change
    used_by = tuple(user for user in dict.fromkeys(users) if user in change.loaded.names)
    return change._replace(outcome=change.outcome._replace(names=(name,), used_by=used_by))


def undo(rules: Rules, view: View, author: str, owner: str) -> Change:
    entry = next((entry for entry in reversed(view.document.entries) if owner and entry.owner == owner), None)
    if entry is None:
        raise DefinitionsError("you have no entry here to take back")
    outcome, addition = _take_back(view, entry, author, owner)
    loaded = load(rules, addition.document.entries)
    if loaded.failure:
        return Change(Outcome(loaded.failure, entry))
    failing = {skipped.entry for skipped in view.loaded.skipped}
    broken = tuple(skipped for skipped in loaded.skipped if skipped.entry not in failing)
    if not broken:
        return Change(outcome, addition, loaded)
    if loaded.state is not None:
        loaded.state.close()
    why = f"without {entry.label}, {broken[0].entry.label} would fail: {broken[0].reason}"
    return Change(outcome._replace(result=Result("rejected", error=why), broken=broken))


def revert(view: View, number: int, author: str, owner: str) -> Change:
    if not 1 <= number <= view.document.last_number:
        raise DefinitionsError("there is no entry with that number here")
    entry = next((entry for entry in reversed(view.document.entries) if entry.number == number), None)
    if entry is None:
        raise DefinitionsError(f"entry {number} has already been taken back")
    return Change(*_take_back(view, entry, author, owner))


def _take_back(view: View, entry: Entry, author: str, owner: str) -> tuple[Outcome, Addition]:
    addition = take_back(view.document, entry, author[:AUTHOR_CHARACTERS], owner, _now())
    return Outcome(Result("ok"), entry, entry.binds or entry.deletes), addition


def _draft(code: str, author: str, owner: str) -> Entry:
    seed = int.from_bytes(os.urandom(4))  # the widest that numpy.random.seed takes
    return Entry(0, 0, code, author[:AUTHOR_CHARACTERS], owner, _now(), seed, edited=False)


def _fit(document: Document, entry: Entry, room: float) -> Addition:
    addition = add_entry(document, entry)
    if addition.document.size > room:
        raise DefinitionsError(f"the definitions would pass their size limit of {room / 2**20:g} MB")
    return addition


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
