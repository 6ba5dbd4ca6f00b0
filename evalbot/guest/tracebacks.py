"""An exception as the user should see it: their own lines, and none of ours or a library's."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from evalbot.guest.display import cut
from evalbot.guest.paths import without_folders
from evalbot.guest.typenames import name_of

# Together these fit in one reply, however long the message or deep the stack.
ERROR_LIMIT = 4096
TRACEBACK_LIMIT = 16384
_MAX_LINE = 500  # a longer source line is left out: its carets would help nobody
_END_FRAMES = 15


def error_line(error: Any) -> str:
    """As in `ZeroDivisionError: division by zero`."""
    kind = type(error)
    try:
        name = kind.__qualname__
        if kind.__module__ not in ("builtins", "__main__"):
            name = f"{kind.__module__}.{name}"
        text = str(error.msg if issubclass(kind, SyntaxError) and error.msg else error)
        line = f"{name}: {text[: ERROR_LIMIT + 1]}" if text else f"{name}"
    except BaseException:
        line = f"{name_of(kind)}: <exception str() failed>"
    return cut(without_folders(line), ERROR_LIMIT)[0]


def format_traceback(error: BaseException, sources: Mapping[str, str]) -> str:
    """`sources` holds the user's code by file name. Only its frames are shown."""
    try:
        text = "".join(_Report(error, sources).summary.format())
    except BaseException:  # the exception's own class may be hostile
        return error_line(error) + "\n"
    text = without_folders(text)
    if len(text) > TRACEBACK_LIMIT // 4:
        text = "".join(cut(line, ERROR_LIMIT)[0] + "\n" for line in text[: 1 << 20].splitlines())
    if len(text.encode(errors="backslashreplace")) > TRACEBACK_LIMIT:
        ending = error_line(error)
        return f"{cut(text, TRACEBACK_LIMIT - ERROR_LIMIT - 2)[0]}\n{ending}\n"
    return text


class _Stack(traceback.StackSummary):
    """Leaves out the middle of a deep stack. Python does that only for a function that calls itself."""

    def format(self, **options: Any) -> list[str]:
        middle = self[_END_FRAMES:-_END_FRAMES]
        if len({(frame.filename, frame.lineno) for frame in middle}) < 2:
            return super().format(**options)
        first, last = _Stack(self[:_END_FRAMES]), _Stack(self[-_END_FRAMES:])
        return [*first.format(**options), f"  [{len(middle)} more frames]\n", *last.format(**options)]


class _Report:
    def __init__(self, error: BaseException, sources: Mapping[str, str]) -> None:
        self._sources = sources
        self._cached: set[str] = set()
        self.summary = traceback.TracebackException.from_exception(
            error, limit=sys.maxsize, lookup_lines=False, compact=True
        )
        pending = [self.summary]
        while pending:
            summary = pending.pop()
            summary.stack = _Stack(frame for frame in summary.stack if frame.filename in sources)
            self._cache_lines({frame.filename for frame in summary.stack})
            if len(getattr(summary, "text", None) or "") > _MAX_LINE:  # a SyntaxError's line
                summary.text = None  # type: ignore[assignment]
            pending += filter(None, [summary.__cause__, summary.__context__, *(summary.exceptions or ())])

    def _cache_lines(self, filenames: set[str]) -> None:
        for filename in filenames - self._cached:
            self._cached.add(filename)
            lines = self._sources[filename].replace("\r\n", "\n").replace("\r", "\n").split("\n")
            shown = [line + "\n" if len(line) <= _MAX_LINE else "\n" for line in lines]
            linecache.cache[filename] = (0, None, shown, filename)
