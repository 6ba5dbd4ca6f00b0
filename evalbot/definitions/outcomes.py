"""What a scope hands to its callers. Code, authors and reasons are users' text."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from evalbot import Result


class DefinitionsError(Exception):
    """A request was refused and nothing was changed. The text is a sentence for the user."""


class Entry(NamedTuple):
    """A stored definition, or a stretch of hand-written code between such."""

    number: int  # 0 for hand-written code
    line: int  # of the file, where the code starts
    code: str
    author: str = ""  # to show
    owner: str = ""  # stable: decides who may undo it
    time: str = ""
    seed: int = 0
    binds: tuple[str, ...] = ()
    deletes: tuple[str, ...] = ()
    edited: bool = True  # by hand, so `binds` and `deletes` may be out of date
    fault: str = ""  # why its text cannot be read

    @property
    def label(self) -> str:
        return f"entry {self.number}" if self.number else f"the code at line {self.line}"


class Skipped(NamedTuple):
    """An entry that stays in the file but does not load."""

    entry: Entry
    reason: str


class Outcome(NamedTuple):
    """How a change went. Unless it is `ok`, the file and the state are as they were."""

    result: Result  # of the code, or `rejected` with the reason for a refusal
    entry: Entry | None = None  # the one added or taken back
    names: tuple[str, ...] = ()  # that were defined or undefined, or that the entry taken back had
    used_by: tuple[str, ...] = ()  # definitions that still use a name that was just deleted
    broken: tuple[Skipped, ...] = ()  # later entries that fail after a revert, or would after a refused undo

    @property
    def ok(self) -> bool:
        return self.result.ok
