"""The handlers behind definitions. The trusted side, in evalbot/definitions/, believes none of their replies."""

from __future__ import annotations

import sys
from _ast import PyCF_ALLOW_TOP_LEVEL_AWAIT
from binascii import crc32
from io import TextIOWrapper
from itertools import islice
from operator import is_
from time import monotonic
from types import FunctionType, ModuleType

from evalbot.guest import randomness
from evalbot.guest.compiler import parse
from evalbot.guest.forbidden import Rejected
from evalbot.guest.tools import values
from evalbot.guest.tools.bindings import deleted_by, looks_up, parts_of, reach, stored_by, users_of
from evalbot.guest.tools.definition_checks import Snapshot, check_nothing_is_left, open_descriptors
from evalbot.guest.whitelist import load
from evalbot.protocol import messages
from evalbot.protocol.messages import Done

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import CodeType
    from typing import Any

    from evalbot.guest.interpreter import Interpreter
    from evalbot.protocol.frames import Outward

_STORED = "<definitions>"  # one name for all and no source, so that 5,000 entries leave a state that forks quickly
_ABSENT = object()
_COMPARED_CHARACTERS = 200_000  # of one value's text; a longer one gets no checksum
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
    started = monotonic()
    code = _compile(interpreter, source, filename)
    seconds = monotonic() - started  # compiling imports the modules that need no import
    snapshot = Snapshot(interpreter) if request.checked else None
    before, reached, watch = namespace.copy(), reach(code, namespace), values.Watch()
    descriptors = open_descriptors()
    randomness.seed(request.seed)
    interpreter.sources[filename] = source
    started = monotonic()
    with watch:
        interpreter.execute((code, None))
    seconds += monotonic() - started
    del interpreter.sources[filename]

    check_nothing_is_left(descriptors)
    tree = parse(source)
    stored = stored_by(tree)
    changed = _names(name for name, value in namespace.items() if before.get(name, _ABSENT) is not value)
    if snapshot:
        snapshot.check(tree, changed)
    bound = _asked_for(changed, stored)
    absent = _names(name for name in (*before, *stored) if name not in namespace)

    suspected = values.may_read_source(part for parts in reached.values() for part in parts)
    known = watch.saw_source or (suspected and not watch.complete) or not reached.keys().isdisjoint(request.varying)
    touched = [*stored, *bound, *_mutated(reached, namespace)] if suspected or known else []
    lines, varies = _spell_all(touched, namespace, request.max_values)
    reply = messages.Defined(
        _joined(bound),
        _joined(absent),
        seconds,
        "\n".join(lines),
        " ".join(varies if known else ()),
        _hiding(interpreter),
    )
    return [reply, Done("ok")]


def _mutated(reached: dict[str, list[object]], namespace: dict[str, Any]) -> list[str]:
    """Functions are left out, since their caches fill by being used."""
    names = []
    for name, before in reached.items():
        if name in namespace and not callable(namespace[name]):
            after = parts_of(namespace[name], namespace)
            if len(before) != len(after) or not all(map(is_, before, after)):
                names.append(name)
    return names


def _spell_all(names: list[str], namespace: dict[str, Any], most: int) -> tuple[list[str], list[str]]:
    """A line for each value that can be stored, and the names of those that cannot."""
    lines, others = [], []
    for name in dict.fromkeys(names):
        if name in namespace and not _is_only_code(namespace[name]):
            text = values.spell(namespace[name], most - len(name) - 4)
            if text is not None and values.read(text, _ABSENT) is not _ABSENT:
                lines.append(f"{name} = {text}")
                most -= len(lines[-1]) + 1
            else:
                others.append(name)
    return lines, others


def _is_only_code(value: Any) -> bool:
    if type(value) is FunctionType and not (value.__closure__ or value.__defaults__ or value.__kwdefaults__):
        return True
    is_imported = isinstance(value, type | FunctionType | type(len)) and value.__module__ != "__main__"
    return is_imported or type(value) is ModuleType


def _hiding(interpreter: Interpreter) -> str:
    modules, namespace = interpreter.auto_import.modules, interpreter.namespace
    taken = sorted(modules.keys() & namespace.keys())
    return " ".join(name for name in taken if namespace[name] is not sys.modules.get(modules[name], _ABSENT))


def load_entries(interpreter: Interpreter, request: messages.LoadEntries) -> list[Outward]:
    namespace = interpreter.namespace
    for name in request.drop:
        namespace.pop(name, None)
    deadline = monotonic() + request.seconds
    bound = []
    streams = {stream for stream in (sys.stdout, sys.stderr) if type(stream) is TextIOWrapper}
    for stream in streams:
        vars(stream)["write"] = len  # unlike another stream in its place, this can be undone for code that keeps it
    for index, (source, line, seed, edited, kept) in enumerate(request.entries):
        interpreter.link.send(messages.EntryStarted(index))
        if seed is None:
            code = _compile_in_place(interpreter, source, request.filename, line)
        else:
            code = _compile(interpreter, source, _STORED, stored=True)
        randomness.seed(seed)
        count = len(namespace)
        if kept:
            _run_and_restore(interpreter, code, kept)
        else:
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
    reply = messages.EntriesLoaded(_joined(bound, "\n"), present, _hiding(interpreter))
    return [messages.EntriesFinished(), reply, Done("ok")]


def _run_and_restore(interpreter: Interpreter, code: CodeType, lines: str) -> None:
    namespace = interpreter.namespace
    spelt = (line.partition(" = ") for line in lines.split("\n"))
    kept = {name: value for name, _, text in spelt if (value := values.read(text, _ABSENT)) is not _ABSENT}
    # The code may pick another object this time, as in `x = secrets.choice([a, b])`, and `b` must not become `a`.
    others = [parts for name, parts in reach(code, namespace).items() if name not in kept]
    interpreter.execute((code, None))
    fixed = {id(part) for parts in others for part in parts}
    for name, value in kept.items():
        namespace[name] = values.restore(namespace.get(name), value, fixed)


def find_users(interpreter: Interpreter, request: messages.FindUsers) -> list[Outward]:
    return [messages.Names(_joined(_names(users_of(request.name, interpreter.namespace))) or ""), Done("ok")]


def find_used(interpreter: Interpreter, request: messages.FindUsed) -> list[Outward]:
    source, used = interpreter.read(request), []
    for part in source.split(";;"):  # the snippets of @timeit
        try:
            own = stored_by(parse(part := part.strip()))
            code = compile(part, "<input>", "exec", PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        except SyntaxError:
            continue
        codes: list[Any] = reach(code, interpreter.namespace)[""]
        used += [name for name in request.names.split() if name not in own and any(looks_up(c, name) for c in codes)]
    return [messages.Names(" ".join(used)), Done("ok")]


def checksum_values(interpreter: Interpreter, request: messages.ChecksumValues) -> list[Outward]:
    checksums, deadline = [], monotonic() + interpreter.patience
    for name in request.names:
        text = values.spell(interpreter.namespace.get(name, _ABSENT), _COMPARED_CHARACTERS)
        if text is not None:
            checksums.append(f"{name}:{crc32(text.encode())}")
        if monotonic() > deadline:
            break
    return [messages.Checksums(_joined(checksums) or ""), Done("ok")]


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
