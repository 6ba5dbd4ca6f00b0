"""The handlers behind definitions. The trusted side, in evalbot/definitions/, believes none of their replies."""

from __future__ import annotations

import sys
from io import TextIOWrapper
from itertools import islice
from time import monotonic

from evalbot.guest import randomness
from evalbot.guest.compiler import parse
from evalbot.guest.forbidden import Rejected
from evalbot.guest.tools.bindings import deleted_by, stored_by, users_of
from evalbot.guest.whitelist import load
from evalbot.protocol import messages
from evalbot.protocol.messages import Done

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import CodeType

    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward

_STORED = "<definitions>"  # one name for all and no source, so that 5,000 entries leave a state that forks quickly
_ABSENT = object()
# The name in a line that starts a function, a class or an assignment.
_OPENING = r"^(?:(?:async +)?def +|class +|(?=\w+ *(?::[^=]+)?=(?!=)))(\w+)"


def inspect(interpreter: Interpreter, request: messages.Inspect) -> list[Outward]:
    source = interpreter.read(request)
    tree = parse(source)
    if not tree.body:
        raise Rejected("there is nothing to define")
    _compile(interpreter, source, "<input>")
    return [messages.Inspected(source, " ".join(stored_by(tree)), " ".join(deleted_by(tree))), Done("ok")]


def find_bindings(interpreter: Interpreter, request: messages.FindBindings) -> list[Outward]:
    """The entry is only parsed, so the policy need not pass it."""
    names = _names_in(request.text)
    if names is None:  # one slip in an editor must not bring back older values of all the names around it
        lines = [line for line in request.text.split("\n") if line[:1].strip()]
        names = [name for line in lines for name in _names_in(line) or load("re").findall(_OPENING, line)]
    return [messages.Names(_joined(names) or ""), Done("ok")]


def _names_in(source: str) -> list[str] | None:
    try:
        tree = parse(source)
    except SyntaxError:
        return None
    return stored_by(tree) + deleted_by(tree)


def define(interpreter: Interpreter, request: messages.Define) -> list[Outward]:
    source, filename, namespace = request.code, f"<entry {request.number}>", interpreter.namespace
    code = _compile(interpreter, source, filename)
    snapshot = None
    if request.checked:
        from evalbot.guest.tools.definition_checks import Snapshot

        snapshot = Snapshot(interpreter)
    before = namespace.copy()
    randomness.seed(request.seed)
    interpreter.sources[filename] = source
    started = monotonic()
    interpreter.execute((code, None))
    seconds = monotonic() - started
    del interpreter.sources[filename]
    changed = _names(name for name, value in namespace.items() if before.get(name, _ABSENT) is not value)
    tree = parse(source)
    if snapshot:
        snapshot.check(tree, changed)
    stored = stored_by(tree)
    absent = _names(name for name in (*before, *stored) if name not in namespace)
    return [messages.Defined(_joined(_asked_for(changed, stored)), _joined(absent), seconds), Done("ok")]


def load_entries(interpreter: Interpreter, request: messages.LoadEntries) -> list[Outward]:
    namespace = interpreter.namespace
    for name in request.drop:
        namespace.pop(name, None)
    deadline = monotonic() + request.seconds
    bound = []
    streams = {stream for stream in (sys.stdout, sys.stderr) if type(stream) is TextIOWrapper}
    for stream in streams:
        vars(stream)["write"] = len  # unlike another stream in its place, this can be undone for code that keeps it
    for index, (source, line, seed, edited) in enumerate(request.entries):
        interpreter.link.send(messages.EntryStarted(index))
        if seed is None:
            code = _compile_in_place(interpreter, source, request.filename, line)
        else:
            code = _compile(interpreter, source, _STORED, stored=True)
        randomness.seed(seed)
        count = len(namespace)
        interpreter.execute((code, None))
        if edited and request.wants_names:
            added = [*islice(reversed(namespace), max(0, len(namespace) - count))]
            stored = stored_by(parse(source))
            bound.append(" ".join(stored + _asked_for(_names(reversed(added)), stored)))
        if monotonic() > deadline:
            break
    for stream in streams:
        del vars(stream)["write"]
    present = _joined(_names(namespace)) if request.wants_names else None
    return [messages.EntriesFinished(), messages.EntriesLoaded(_joined(bound, "\n"), present), Done("ok")]


def find_users(interpreter: Interpreter, request: messages.FindUsers) -> list[Outward]:
    return [messages.Names(_joined(_names(users_of(request.name, interpreter.namespace))) or ""), Done("ok")]


def _compile(interpreter: Interpreter, source: str, filename: str, *, stored: bool = False) -> CodeType:
    code, _ = interpreter.compiler.compile_statements(source, filename, stored=stored)
    return code


def _compile_in_place(interpreter: Interpreter, source: str, filename: str, line: int) -> CodeType:
    """Hand-written code, whose tracebacks show the file's own lines."""
    earlier = interpreter.sources.get(filename, "")
    interpreter.sources[filename] = earlier + "\n" * (line - 1 - earlier.count("\n")) + source
    return _compile(interpreter, "\n" * (line - 1) + source, filename, stored=True)


def _names(keys: Iterable[object]) -> list[str]:
    """A hostile entry can put any key into its namespace."""
    return [key for key in keys if type(key) is str and key.isidentifier()]


def _asked_for(names: list[str], stored: list[str]) -> list[str]:
    """Without those that Python binds by itself, such as __doc__ and __annotate__. Each version has its own."""
    return [name for name in names if not (name.startswith("__") and name.endswith("__")) or name in stored]


def _joined(names: list[str], separator: str = " ") -> str | None:
    return separator.join(names) if sum(map(len, names)) + len(names) <= messages.MAX_NAMES_LENGTH else None
