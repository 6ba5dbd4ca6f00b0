"""Work done ahead, so that no caller waits for it: imports in the base state, and page faults in a fresh child."""

from __future__ import annotations

import sys

from evalbot.guest.compiler import Quietly
from evalbot.guest.whitelist import load
from evalbot.protocol import frames
from evalbot.protocol.messages import PROBE_CODE, Evaluate
from evalbot.protocol.modules import ALLOWED, PRELOADED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from evalbot.guest.interpreter import Interpreter

PROBE = Evaluate(PROBE_CODE, wants_data=True)

# What whitelisted modules import on first use. Rarer ones, such as most codecs, are cheaper to load when asked for.
_LAZY = ("_strptime", "encodings.ascii", "encodings.latin_1", "encodings.unicode_escape", "encodings.utf_16")
_OURS = ("event_loop", "files", "lexer", "policy", "repair", "session_input", "tracebacks", "tools.script")

# For preload_everything.
_SUBMODULES = (
    *("concurrent.futures.thread", "email.message", "email.parser", "html.parser", "http.cookies", "importlib.util"),
    *("logging.config", "logging.handlers", "unittest.mock", "xml.dom.minidom", "xml.etree.ElementTree", "xml.sax"),
    *("encodings.cp437", "encodings.cp1252", "encodings.idna", "encodings.utf_32", "encodings.utf_8_sig"),
    *("encodings.utf_16_be", "encodings.utf_16_le", "encodings.raw_unicode_escape", "encodings.rot_13", "_pylong"),
)
_TOOLS = (
    "bindings",
    "completion",
    "definition_checks",
    "definitions",
    "documentation",
    "export",
    "timing",
    "quickcheck",
)

# These name nothing, so they neither see nor change what the user has defined.
_COMMON = (
    "{k: [v / 3, -v**70 // 9, f'{v:>3} {k!r}', None] for k, v in [('a', 2), ('é', 3)] if v > 1 and k not in 'x'}",
    "(lambda *a, k=1: (*(x.upper().split() for x in a), {k} if k else b'', '%s' % 1.5, ''.join(a)[1:]))('a', k=2)",
    "pass; 'text'.replace('t', 'x') * 2",
)
_RARE = ("(lambda: 1 / 0)()", "1 +", "(x for x in 'ab')")
_BODIES = {code: Evaluate(code, wants_data=True).pack()[frames.HEADER_BYTES :] for code in (*_COMMON, *_RARE)}


def preload(interpreter: Interpreter) -> None:
    for name in (*PRELOADED, *_LAZY, *(f"evalbot.guest.{name}" for name in _OURS)):
        _load_lean(name)
    if interpreter.settings.modules:
        from evalbot.guest import science

        science.warm()


def _load_lean(name: str) -> None:
    if name != "asyncio" or "ssl" in sys.modules:
        load(name)
        return
    # There is nothing to connect to, and ssl would make every fork dearer.
    sys.modules["ssl"] = None  # type: ignore[assignment]
    try:
        load(name)
    finally:
        del sys.modules["ssl"]


def preload_everything(interpreter: Interpreter) -> None:
    """For a host on which no file can be opened once the sandbox has started."""
    for name in interpreter.settings.modules:
        load(name)
    preload(interpreter)
    listed = [name for name in (*ALLOWED, *_SUBMODULES) if name != "this"]  # which prints
    if interpreter.settings.policy == "strict":
        listed = [name for name in listed if interpreter.whitelist.allows(name) or name.startswith("encodings.")]
    ours = (
        "evalbot.protocol.data",
        "evalbot.guest.rows",
        "evalbot.guest.files",
        *(f"evalbot.guest.tools.{name}" for name in _TOOLS),
    )
    with Quietly():  # some are deprecated
        for name in (*listed, *ours):
            try:
                load(name)
            except ImportError:  # this Python lacks it
                pass


def exercise(answer: Callable[[Any], list[frames.Outward]], *, with_errors: bool = False) -> None:
    """Take the path of a request. A fork owns no page at first, and each first write to one is a fault."""
    _call_builtins()
    for code in _BODIES if with_errors else _COMMON:
        answer(frames.unpack_inward(_BODIES[code]))[-1].pack()


def _call_builtins() -> object:
    numbers = list(map(abs, filter(None, range(-2, 3))))
    pairs = dict(zip(sorted(set(numbers), key=str), enumerate(reversed(numbers)), strict=False))
    return sum(numbers), min(pairs), all(pairs), round(float(len(pairs)), 1), pow(int("2"), 3), isinstance(pairs, tuple)
