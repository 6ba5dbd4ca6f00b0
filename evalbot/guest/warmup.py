"""Does once, in the base state, the imports and first calls that every child would otherwise repeat."""

from __future__ import annotations

from evalbot.guest.whitelist import SCIENCE, load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalbot.guest.interpreter import Interpreter

# What whitelisted modules import on first use. Rarer ones, such as most codecs, are cheaper to load when asked for.
_LAZY = ("_strptime", "encodings.ascii", "encodings.latin_1", "encodings.unicode_escape", "encodings.utf_16")
_OURS = ("awaiting", "blocks", "policy", "repair", "tracebacks")
# None binds a name. CPython rewrites code as it gets hot, and a child that did so would have to copy the page.
_REHEARSAL = ("pass; [1, 2], {'a': 1.5}", "'a'.upper()", "(lambda: 1 / 0)()", "1 +", "map(str, 'ab')")


def warm(interpreter: Interpreter) -> None:
    for name in interpreter.whitelist.names:
        interpreter.load_module(name)
    interpreter.auto_import.bind(list(interpreter.auto_import.unbound))
    for name in (*_LAZY, *(f"evalbot.guest.{name}" for name in _OURS)):
        load(name)
    for code in _REHEARSAL * 10:
        interpreter.handle({"op": "evaluate", "code": code})
    interpreter.sources.clear()
    if libraries := SCIENCE & {name.partition(".")[0] for name in interpreter.whitelist.names}:
        from evalbot.guest import science

        science.warm(libraries, interpreter.load_module)
