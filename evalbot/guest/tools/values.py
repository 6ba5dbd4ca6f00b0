"""Values that came from the clock or from entropy: noticing them, writing them as text, and putting them back."""

from __future__ import annotations

import _ast
import sys
from types import CodeType

from evalbot.guest.compiler import parse
from evalbot.guest.whitelist import load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from types import FrameType
    from typing import Any

# The C functions at the bottom of every reading of the clock, of entropy, or of the process's identity.
_SOURCES = frozenset(
    {
        *("time", "monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime", "times"),
        *("time_ns", "monotonic_ns", "perf_counter_ns", "process_time_ns", "thread_time_ns", "clock_gettime_ns"),
        *("now", "utcnow", "today", "localtime", "gmtime", "ctime", "asctime", "strftime"),
        *("urandom", "getrandom", "generate_time_safe", "getpid"),
    }
)
_METHODS_OF_A_DATE = ("time", "ctime", "strftime")  # these read the date that they are called on
# Names in code that may lead to one of those. A wrong guess only stores a value that needed no storing.
_HINTS = _SOURCES | {
    *("secrets", "token_bytes", "token_hex", "token_urlsafe", "randbelow", "randbits", "uuid1", "uuid4", "uuid6"),
    *("uuid7", "uuid8", "Random", "SystemRandom", "default_rng", "seed", "timeit", "tempfile", "id"),
    "datetime64",
}
_TIMEKEEPERS = ("asyncio", "threading", "queue", "concurrent", "selectors", "sched")  # they read the clock only to wait
_MAX_EVENTS = 20_000  # profiling slows calls severalfold, so it stops after about 10 ms

# Stored values name these, so none may ever be removed. Each has the module that it is in.
_BY_REPR = {
    **dict.fromkeys(("range", "bytearray"), "builtins"),
    **dict.fromkeys(("date", "time", "datetime", "timedelta", "timezone"), "datetime"),
    **{"UUID": "uuid", "Decimal": "decimal", "Fraction": "fractions", "ZoneInfo": "zoneinfo"},
}
_CONSTRUCTORS = {
    **_BY_REPR,
    **dict.fromkeys(("float", "complex", "set", "frozenset"), "builtins"),
    **dict.fromkeys(("Counter", "OrderedDict", "deque"), "collections"),
    "struct_time": "time",
}


class Watch:
    """Profiles code, to see whether it reads the clock or entropy. It is `complete` if it saw every call."""

    def __init__(self) -> None:
        self.saw_source = False
        self._events = 0

    @property
    def complete(self) -> bool:
        return self._events < _MAX_EVENTS

    def __enter__(self) -> None:
        sys.setprofile(self._see)

    def __exit__(self, *exception: object) -> None:
        sys.setprofile(None)

    def _see(self, frame: FrameType, event: str, function: Any) -> None:
        self._events += 1
        if event == "c_call":
            name = function.__name__
            if name in _SOURCES:
                is_source = name not in _METHODS_OF_A_DATE or function.__module__ == "time"
            else:  # a generator that is given no seed takes one from the system
                is_source = name == "seed" and frame.f_locals.get("a", 0) is None
            self.saw_source = is_source and not _is_incidental(frame)
        if self.saw_source or not self.complete:
            sys.setprofile(None)


def _is_incidental(frame: FrameType | None) -> bool:
    if frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _TIMEKEEPERS:
        return True
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame is not None  # a module is being imported


def may_read_source(reached: Iterable[object]) -> bool:
    """A guess from the code and the objects that a definition can reach."""
    for each in reached:
        if type(each) is CodeType:
            if not _HINTS.isdisjoint(each.co_names):
                return True
        elif type(each) is type(len) and each.__name__ in _HINTS:
            return True
    return False


class _NotPlain(Exception):
    pass


def spell(value: object, most: int) -> str | None:
    """Plain data as an ASCII expression that `read` takes. None for anything else, or past `most` characters."""
    left = most

    def items(values: Iterable[object]) -> str:
        return ", ".join(map(text_of, values))

    def text_of(value: Any) -> str:
        nonlocal left
        kind, name = type(value), type(value).__name__
        left -= len(value) if kind in (str, bytes, bytearray) else value.bit_length() // 4 if kind is int else 1
        left -= 2
        if left < 0:
            raise _NotPlain
        if value is None or kind in (bool, str, bytes):
            return ascii(value)
        if kind is int:
            return repr(value) if value.bit_length() < 1000 else hex(value)  # decimal has a limit on its length
        if kind is float:
            return repr(value) if value - value == 0 else f"float('{value}')"
        if kind is list:
            return f"[{items(value)}]"
        if kind is tuple:
            return f"({items(value)}{',' * (len(value) == 1)})"
        if kind is dict:
            return "{" + ", ".join(f"{text_of(key)}: {text_of(item)}" for key, item in value.items()) + "}"
        if kind is not getattr(sys.modules.get(_CONSTRUCTORS.get(name, "")), name, None):
            raise _NotPlain
        if name in _BY_REPR:
            return ascii(value)
        if name in ("Counter", "OrderedDict"):
            return f"{name}({text_of(dict(value))})"
        if name == "deque":
            return f"deque([{items(value)}], {value.maxlen})"
        if name == "complex":
            return f"complex({items((value.real, value.imag))})"
        if name == "struct_time":
            return f"struct_time({items(value.__reduce__()[1])})"
        return f"{name}([{items(value)}])"

    try:
        text = text_of(value)
    except (_NotPlain, RecursionError, ValueError):
        return None
    return text if len(text) <= most else None


def read(text: str, default: object) -> Any:
    """Not by eval: the text is as untrusted as any code, and the user's names may hide the constructors.

    It gives `default` for a damaged text, or for a datetime with a time zone of the user's own class.
    """
    try:
        return _evaluate(parse(text).body[0].value)
    except (SyntaxError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        return default


def _evaluate(node: _ast.expr | None) -> Any:
    match node:
        case _ast.Constant():
            return node.value
        case _ast.UnaryOp(op=_ast.USub()):
            return -_evaluate(node.operand)
        case _ast.List():
            return [*map(_evaluate, node.elts)]
        case _ast.Tuple():
            return (*map(_evaluate, node.elts),)
        case _ast.Dict():
            return dict(zip(map(_evaluate, node.keys), map(_evaluate, node.values), strict=True))
        case _ast.Attribute(attr="utc"):
            return load("datetime").timezone.utc
        case _ast.Call(func=_ast.Name(id=name) | _ast.Attribute(attr=name)):
            keywords = {str(keyword.arg): _evaluate(keyword.value) for keyword in node.keywords}
            return getattr(load(_CONSTRUCTORS[name]), name)(*map(_evaluate, node.args), **keywords)
    raise ValueError("a stored value is not plain data")


def restore(current: Any, stored: Any, fixed: set[int]) -> Any:
    """A value equal to `stored`. It is `current`, changed in place, where that keeps what other names share with it.

    `fixed` has the ids of the containers that may not change, and gains those that this has changed.
    """
    kind = type(stored)
    if type(current) is not kind:
        return stored
    if kind is tuple:
        return tuple(_restore_items(current, stored, fixed))
    if not hasattr(kind, "clear"):
        return stored
    if id(current) in fixed:
        return current if spell(current, sys.maxsize) == spell(stored, sys.maxsize) else stored
    fixed.add(id(current))
    if isinstance(stored, dict):
        stored = {key: restore(current.get(key), item, fixed) for key, item in stored.items()}
    elif kind is list:
        stored = _restore_items(current, stored, fixed)
    current.clear()
    (current.extend if hasattr(kind, "extend") else current.update)(stored)
    return current


def _restore_items(current: Any, stored: Any, fixed: set[int]) -> list[Any]:
    return [restore(old, item, fixed) for old, item in zip(current, stored, strict=False)] + [*stored[len(current) :]]
