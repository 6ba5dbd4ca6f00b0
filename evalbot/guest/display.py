"""A value as text: its repr, made only as far as the limit, so that a huge value costs no more than a long one."""

from __future__ import annotations

import sys

from evalbot.guest.typenames import name_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

CUT_MARK = "..."
ITERATOR_ITEMS = 100  # enough to see the pattern, and a few pages in chat
DIGITS = 2000  # shown of a longer integer: a screenful, and a few milliseconds
_GUARD = 30  # further digits, of which rounding may spoil the last few
_SMALL = 1 << 64
_SHORT_ITEMS, _SHORT_DEPTH = 20, 2
_BATCH = 256  # items that one call of the built-in repr may take
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


def cut(text: str, limit: int) -> tuple[str, bool]:
    """At most `limit` bytes of UTF-8, and whether that took a cut."""
    if len(text) <= limit and text.isascii():
        return text, False
    encoded = text[: limit + 1].encode(errors="backslashreplace")
    if len(encoded) <= limit:
        return encoded.decode(), False
    return (encoded[: max(0, limit - len(CUT_MARK))].decode(errors="ignore") + CUT_MARK)[:limit], True


def show(value: object, limit: int) -> tuple[str, bool]:
    """The repr, and whether it was cut."""
    if _is_short(value, _SHORT_DEPTH):
        return cut(repr(value), limit)
    writer = _Writer(limit)
    try:
        writer.value(value)
    except _Full:
        return cut("".join(writer.parts) + CUT_MARK, limit)[0], True
    return cut("".join(writer.parts), limit)


def _is_short(value: Any, depth: int) -> bool:
    """Whether the built-in repr is sure to be quick. Most values are, and in a fresh fork the _Writer is not."""
    kind = type(value)
    if kind is int:
        return bool(value.bit_length() < 512)
    if kind is str:
        return len(value) < 256
    if kind is list or kind is tuple or kind is dict or kind is set:
        if not depth or len(value) > _SHORT_ITEMS:
            return False
        for item in (*value, *value.values()) if kind is dict else value:  # noqa: SIM110 (a generator costs more)
            if not _is_short(item, depth - 1):
                return False
        return True
    return kind is float or kind is bool or value is None


def is_lazy(value: object) -> bool:
    """Whether to show items in place of the repr. Files, and classes that wrote their own repr, have chosen."""
    kind = type(value)
    return (
        hasattr(kind, "__next__")
        and hasattr(kind, "__iter__")
        and not hasattr(kind, "readline")
        and not hasattr(kind.__repr__, "__code__")
    )


def show_items(iterator: Iterator[object], limit: int, seconds: float) -> tuple[str, bool]:
    """An iterator's first items, as in `<generator: 0, 1, 4>`, and whether that is not all."""
    stdout, sys.stdout = sys.stdout, None  # `map(print, xs)` prints nothing in Python, which draws no item
    try:
        items, more = _first_items(iterator, seconds)
    finally:
        sys.stdout = stdout
    text, truncated = show(items, limit)
    ending = "" if truncated else f", {CUT_MARK}>" if more else ">"
    listed = text[1:] if truncated else text[1:-1] or "empty"
    text, was_cut = cut(f"<{name_of(type(iterator))}: {listed}{ending}", limit)
    return text, truncated or more or was_cut


def _first_items(iterator: Iterator[object], seconds: float) -> tuple[list[object], bool]:
    """Some items, and whether there may be more. After the first, it waits for them no longer than `seconds`."""
    from time import monotonic

    def watch(*event: object) -> Any:
        # Under every policy, a tracer can interrupt a search for an item that never comes.
        if monotonic() > deadline:
            raise _Full
        return watch

    items: list[object] = []
    tracer = sys.gettrace()
    try:
        for item in iterator:
            if not items:
                deadline = monotonic() + seconds
                sys.settrace(watch)
            if len(items) == ITERATOR_ITEMS:
                return items, True
            items.append(item)
            if monotonic() > deadline:
                return items, True
    except _Full:
        return items, True
    finally:
        sys.settrace(tracer)
    return items, False


class _Full(BaseException):
    """There is no room, or no time, for more."""


class _Writer:
    def __init__(self, limit: int) -> None:
        self.parts: list[str] = []
        self._room = limit
        self._open: set[int] = set()

    def value(self, value: Any) -> None:
        kind = type(value)
        method: object = kind.__repr__
        if kind is str or kind is bytes or kind is bytearray:
            self._write(repr(value[: self._room + 1]))
        elif method is int.__repr__:
            self._integer(int.__index__(value))
        elif method is list.__repr__:
            self._container(value, "[", list.__iter__(value), "]", "[...]")
        elif method is tuple.__repr__:
            self._container(value, "(", tuple.__iter__(value), ",)" if tuple.__len__(value) == 1 else ")", "(...)")
        elif method is dict.__repr__:
            self._container(value, "{", dict.items(value), "}", "{...}", pairs=True)
        elif kind is set and value:
            self._container(value, "{", value, "}", "set(...)")
        elif kind is frozenset and value:
            self._container(value, "frozenset({", value, "})", "frozenset(...)")
        elif type(kind) is type and kind in _DICT_VIEWS:
            self._container(value, f"{kind.__name__}([", value, "])", "...")
        elif (collections := sys.modules.get("collections")) and kind is collections.deque:
            closing = "])" if value.maxlen is None else f"], maxlen={value.maxlen})"
            self._container(value, "deque([", value, closing, "[...]")
        elif collections and kind is collections.defaultdict:
            self._write(f"defaultdict({value.default_factory!r}, ")
            self._container(value, "{", value.items(), "}", "{...}", pairs=True)
            self._write(")")
        else:
            self._write(repr(value))

    def _write(self, text: str) -> None:
        self.parts.append(str.__getitem__(text, slice(self._room + 1)))
        self._room -= len(self.parts[-1])
        if self._room < 0:
            raise _Full

    def _integer(self, number: int) -> None:
        if number.bit_length() * 0.3 <= self._room + 20:  # a bit is 0.301 digits
            self._write(repr(number))
        else:
            self._write("-" * (number < 0) + _leading_digits(abs(number)))
            raise _Full

    def _container(
        self, value: object, opening: str, items: Iterable[Any], closing: str, cycle: str, pairs: bool = False
    ) -> None:
        if id(value) in self._open:
            self._write(cycle)
            return
        self._open.add(id(value))
        self._write(opening)
        remaining, separator = iter(items), ""
        while batch := [item for _, item in zip(range(_BATCH), remaining, strict=False)]:
            if not pairs and _are_short(batch):
                self._write(separator + repr(batch)[1:-1])
                separator = ", "
                continue
            for item in batch:
                self._write(separator)
                separator = ", "
                if pairs:
                    self.value(item[0])
                    self._write(": ")
                self.value(item[1] if pairs else item)
        self._write(closing)
        self._open.remove(id(value))


def _are_short(items: list[Any]) -> bool:
    kind = type(items[0])
    if any(type(item) is not kind for item in items):
        return False
    if kind is int:
        return bool(min(items) > -_SMALL and max(items) < _SMALL)
    return kind is float or kind is bool or (kind is str and max(map(len, items)) < 256)


def _leading_digits(number: int) -> str:
    """Of an integer that is too long to convert whole: str() takes quadratic time."""
    import decimal

    precision = DIGITS + _GUARD
    shift = number.bit_length() - 4 * precision
    if shift <= 0:
        return str(number)
    context = decimal.Context(prec=precision, Emax=decimal.MAX_EMAX, traps=[])
    estimate = context.multiply(number >> shift, context.power(2, shift))
    digits = "".join(map(str, estimate.as_tuple().digits)).ljust(precision, "0")
    head, guard = digits[:DIGITS], digits[DIGITS : DIGITS + _GUARD // 2]
    if guard.strip("0") and guard.strip("9"):
        return head
    # Too near a round number to tell 1000... from 999..., so compare exactly.
    nearest, scale = int(head) + (guard[0] == "9"), estimate.adjusted() + 1 - DIGITS
    return str(nearest if number >> scale >= nearest * 5**scale else nearest - 1)
