"""The ops behind definitions. The trusted side, in evalbot/definitions/, believes none of their answers."""

from __future__ import annotations

import os
import sys
from io import TextIOWrapper
from itertools import islice
from time import monotonic

from evalbot.guest.bindings import deleted_by, stored_by, users_of
from evalbot.guest.compiler import parse
from evalbot.guest.forbidden import Rejected
from evalbot.guest.whitelist import load
from evalbot.protocol.progress import FINISHED, STARTED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import CodeType

    from evalbot.guest.interpreter import Interpreter, Message

_STORED = "<definitions>"  # one name for all and no source, so that 5,000 entries leave a state that forks quickly
_ABSENT = object()
# The name in a line that starts a function, a class or an assignment.
_OPENING = r"^(?:(?:async +)?def +|class +|(?=\w+ *(?::[^=]+)?=(?!=)))(\w+)"


def _inspect(interpreter: Interpreter, request: Message) -> Message:
    """The code as it will be stored, and the names that it spells out. Nothing runs."""
    source = interpreter.read(request)
    tree = parse(source)
    if not tree.body:
        raise Rejected("there is nothing to define")
    _compile(interpreter, source, "<input>")
    return {"status": "ok", "data": {"code": source, "binds": stored_by(tree), "deletes": deleted_by(tree)}}


def _would_bind(interpreter: Interpreter, request: Message) -> Message:
    """The names of an entry that does not load. It is only parsed, so the policy need not pass it."""
    text = request["text"]
    names = _names_in(text)
    if names is None:  # one slip in an editor must not bring back older values of all the names around it
        lines = [line for line in text.split("\n") if line[:1].strip()]
        names = [name for line in lines for name in _names_in(line) or load("re").findall(_OPENING, line)]
    return {"status": "ok", "data": {"names": names}}


def _names_in(source: str) -> list[str] | None:
    try:
        tree = parse(source)
    except SyntaxError:
        return None
    return stored_by(tree) + deleted_by(tree)


def _define(interpreter: Interpreter, request: Message) -> Message:
    source, filename, namespace = request["code"], f"<entry {request['number']}>", interpreter.namespace
    code = _compile(interpreter, source, filename)
    watch = None
    if request["guards"]:
        from evalbot.guest.courtesy import Watch

        watch = Watch(interpreter)
    before = namespace.copy()
    _seed(request["seed"], source)
    interpreter.sources[filename] = source
    started = monotonic()
    interpreter.execute((code, None))
    seconds = monotonic() - started
    del interpreter.sources[filename]
    changed = _names(name for name, value in namespace.items() if before.get(name, _ABSENT) is not value)
    tree = parse(source)
    if watch:
        watch.check(tree, changed)
    stored = stored_by(tree)
    absent = _names(name for name in (*before, *stored) if name not in namespace)
    return {"status": "ok", "data": {"bound": _asked_for(changed, stored), "absent": absent, "seconds": seconds}}


def _load(interpreter: Interpreter, request: Message) -> Message:
    """Run steps until they are done or it is time to pause. Only progress is printed."""
    namespace, wants_names = interpreter.namespace, request["names"]
    for name in request["drop"]:
        namespace.pop(name, None)
    pause = monotonic() + request["pause"]
    done, found = 0, []
    streams = {stream for stream in (sys.stdout, sys.stderr) if type(stream) is TextIOWrapper}
    for stream in streams:
        vars(stream)["write"] = len  # unlike another stream in its place, this can be undone for code that keeps it
    for source, line, seed, edited in request["steps"]:
        if request["progress"]:
            os.write(1, STARTED.encode())
        if seed is None:
            code = _compile_in_place(interpreter, source, request["file"], line)
        else:
            code = _compile(interpreter, source, _STORED)
        _seed(seed, source)
        count = len(namespace)
        interpreter.execute((code, None))
        if edited and wants_names:
            added = [*islice(reversed(namespace), max(0, len(namespace) - count))]
            stored = stored_by(parse(source))
            found.append(stored + _asked_for(_names(reversed(added)), stored))
        done += 1
        if monotonic() > pause:
            break
    for stream in streams:
        del vars(stream)["write"]
    os.write(1, FINISHED.encode())
    names = {"found": found, "present": _names(namespace)} if wants_names else None
    return {"status": "ok", "value": str(done), "data": names}


def _users(interpreter: Interpreter, request: Message) -> Message:
    return {"status": "ok", "data": {"users": users_of(request["name"], interpreter.namespace)}}


def _compile(interpreter: Interpreter, source: str, filename: str) -> CodeType:
    code, _ = interpreter.compiler.compile_statements(source, filename)
    assert code
    return code


def _compile_in_place(interpreter: Interpreter, source: str, filename: str, line: int) -> CodeType:
    """Hand-written code, whose tracebacks show the file's own lines."""
    earlier = interpreter.sources.get(filename, "")
    interpreter.sources[filename] = earlier + "\n" * (line - 1 - earlier.count("\n")) + source
    return _compile(interpreter, "\n" * (line - 1) + source, filename)


def _seed(seed: int | None, source: str) -> None:
    """Seed the libraries' global generators, or with None draw them afresh. Stored values depend on exactly this."""
    modules = sys.modules
    if seed is not None:
        if "random" not in modules:
            load("random")
        # numpy imports its generator on first use, which would be too late.
        imports_numpy = "random" in source and ("import numpy" in source or "from numpy" in source)
        if "numpy.random" not in modules and ("numpy" in modules or imports_numpy):
            try:
                load("numpy.random")
            except ImportError:
                pass
    for name in "random", "numpy.random", "sympy.core.random":
        if name in modules:
            modules[name].seed(seed)


def _names(keys: Iterable[object]) -> list[str]:
    """A hostile entry can put any key into its namespace."""
    return [key for key in keys if type(key) is str and key.isidentifier()]


def _asked_for(names: list[str], stored: list[str]) -> list[str]:
    """Without those that Python binds by itself, such as __doc__ and __annotate__. Each version has its own."""
    return [name for name in names if not (name.startswith("__") and name.endswith("__")) or name in stored]


OPS: dict[str, Callable[[Interpreter, Message], Message]] = {
    "inspect": _inspect,
    "would_bind": _would_bind,
    "define": _define,
    "load": _load,
    "users": _users,
}
